"""scikit-learn estimators. They validate, convert and call; the mathematics is in the modules."""

from torchbelief.estimators.ebrb import EBRBClassifier, EBRBRegressor

__all__ = ["EBRBClassifier", "EBRBRegressor"]
