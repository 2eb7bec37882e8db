"""Readable rule-based reasoning under uncertainty, at tensor speed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "BRBClassifier",
    "BRBRegressor",
    "Belief",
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
    "data_parallel",
    "evidence",
    "load",
    "plot",
    "psl",
    "read_table",
    "rough",
    "rules",
    "save",
]

if TYPE_CHECKING:
    from torchbelief import evidence, plot, psl, rough, rules
    from torchbelief.estimators.cloud import CloudClassifier
    from torchbelief.estimators.compact import CompactBRBClassifier, CompactBRBRegressor
    from torchbelief.estimators.cpsl import CPSLClassifier
    from torchbelief.estimators.discretizer import Discretizer
    from torchbelief.estimators.ebrb import EBRBClassifier, EBRBRegressor
    from torchbelief.estimators.grid import BRBClassifier, BRBRegressor
    from torchbelief.estimators.reducers import NeighborhoodReducer, RoughReducer
    from torchbelief.estimators.rough_rules import RoughRuleClassifier
    from torchbelief.evidence import Belief
    from torchbelief.ranks import data_parallel
    from torchbelief.store import load, save
    from torchbelief.tables import read_table

# torch and scikit-learn take seconds to import, so each name loads on first use.
_ESTIMATORS = {
    "BRBClassifier": "grid",
    "BRBRegressor": "grid",
    "CPSLClassifier": "cpsl",
    "CloudClassifier": "cloud",
    "CompactBRBClassifier": "compact",
    "CompactBRBRegressor": "compact",
    "Discretizer": "discretizer",
    "EBRBClassifier": "ebrb",
    "EBRBRegressor": "ebrb",
    "NeighborhoodReducer": "reducers",
    "RoughReducer": "reducers",
    "RoughRuleClassifier": "rough_rules",
}
_PACKAGE_OF = {
    **{name: f"estimators.{module}" for name, module in _ESTIMATORS.items()},
    "Belief": "evidence",
    "data_parallel": "ranks",
    "load": "store",
    "read_table": "tables",
    "save": "store",
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGE_OF:
        return getattr(import_module(f"{__name__}.{_PACKAGE_OF[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
