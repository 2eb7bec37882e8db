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
    from torchbelief.estimators import (
        BRBClassifier,
        BRBRegressor,
        CloudClassifier,
        CompactBRBClassifier,
        CompactBRBRegressor,
        CPSLClassifier,
        Discretizer,
        EBRBClassifier,
        EBRBRegressor,
        NeighborhoodReducer,
        RoughReducer,
        RoughRuleClassifier,
    )
    from torchbelief.evidence import Belief
    from torchbelief.ranks import data_parallel
    from torchbelief.store import load, save
    from torchbelief.tables import read_table

# torch and scikit-learn take seconds to import, so each name loads on first use.
_PACKAGE_OF = {
    **{name: "estimators" for name in __all__ if name[0].isupper()},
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
