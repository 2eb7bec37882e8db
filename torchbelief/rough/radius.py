"""Scaling a table for the neighborhood model, and choosing its radius."""

from collections.abc import Callable

import numpy as np

from torchbelief.rough.rivals import to_opponents
from torchbelief.rough.systems import System

_ROWS_FOR_RADIUS = 256
# The automatic radius is this share of this quantile of the distances to another class.
_SHARE, _QUANTILE = 0.48, 0.1
# In a table of ranges from 0 to 1 where classes never come near, or always coincide.
_PLAIN_RADIUS = 0.1
_NARROWING = 1, 0.8, 0.65, 0.5


def scaled_to_range(values: np.ndarray, nominal: np.ndarray) -> np.ndarray:
    """Numeric columns from 0 to 1. A constant one becomes 0."""
    finite = np.isfinite(values) & ~nominal
    low, high = (
        values.min(0, where=finite, initial=np.inf),
        values.max(0, where=finite, initial=-np.inf),
    )
    low = np.where(finite.any(0), low, 0)
    return (values - low) / np.where(high > low, high - low, 1)


def at_suitable_radius(
    system_at: Callable[[float], System],
    values: np.ndarray,
    nominal: np.ndarray,
    labels: np.ndarray,
    metric: str,
) -> System:
    """A margin that only all columns together keep is narrowed a little."""
    radius, others = _margin(values, nominal, labels, metric), ~np.eye(len(nominal), dtype=bool)
    for share in _NARROWING:
        system = system_at(float(f"{radius * share:.3g}"))
        if any(map(system.preserves, others)):
            return system
    return system_at(radius)


def _margin(values: np.ndarray, nominal: np.ndarray, labels: np.ndarray, metric: str) -> float:
    """A share of the distance, on all columns, from the harder rows to another class."""
    rows = np.random.default_rng(0).permutation(len(labels))[:_ROWS_FOR_RADIUS]
    batches = to_opponents(values, nominal, labels, metric, rows)
    nearest = np.concatenate([np.where(own > 0, own, np.inf).min(1) for own in batches])
    usable = nearest[nearest < np.inf]
    return float(f"{_SHARE * np.quantile(usable, _QUANTILE):.3g}") if len(usable) else _PLAIN_RADIUS
