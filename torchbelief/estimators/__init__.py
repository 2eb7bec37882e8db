"""scikit-learn estimators. They validate, convert and call; the mathematics is in the modules."""

from torchbelief.estimators.cloud import CloudClassifier
from torchbelief.estimators.compact import CompactBRBClassifier, CompactBRBRegressor
from torchbelief.estimators.cpsl import CPSLClassifier
from torchbelief.estimators.discretizer import Discretizer
from torchbelief.estimators.ebrb import EBRBClassifier, EBRBRegressor
from torchbelief.estimators.grid import BRBClassifier, BRBRegressor
from torchbelief.estimators.reducers import NeighborhoodReducer, RoughReducer
from torchbelief.estimators.rough_rules import RoughRuleClassifier

__all__ = [
    "BRBClassifier",
    "BRBRegressor",
    "CPSLClassifier",
    "CloudClassifier",
    "CompactBRBClassifier",
    "CompactBRBRegressor",
    "Discretizer",
    "EBRBClassifier",
    "EBRBRegressor",
    "NeighborhoodReducer",
    "RoughReducer",
    "RoughRuleClassifier",
]
