"""Splitting one feature into sets. Values are normalised to run from 0 to 1."""

from typing import NamedTuple

import numpy as np

from torchbelief.rules.attributes import without_strays

PARTITIONS = ("inclusion", "frequency", "even")
# Rounding must not decide whether a value lies exactly at a threshold.
_TIE = 1e-12


class Partition(NamedTuple):
    """A method and its thresholds: see `torchbelief.CloudClassifier`."""

    method: str
    separation: float
    min_share: float
    n_sets: int
    k_en: float

    def sets(self, values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Centres and widths, in the units of `values`. A value may be NaN."""
        values, known = without_strays(values), ~np.isnan(values)
        distinct, which = np.unique(values[known], return_inverse=True)
        if len(distinct) < 2:
            return np.append(distinct, 0)[:1], np.full(1, self.k_en / 3)
        low, span = distinct[0], distinct[-1] - distinct[0]
        if self.method == "even":
            return np.linspace(low, distinct[-1], self.n_sets), np.full(
                self.n_sets, span / (self.n_sets - 1)
            )
        scaled, shares = (
            (distinct - low) / span,
            np.bincount(which, counts[known]) / counts[known].sum(),
        )
        find = _by_inclusion if self.method == "inclusion" else _by_frequency
        centres = np.array(
            find(scaled, shares, self.separation - _TIE, self.min_share - _TIE) or [scaled @ shares]
        )
        gaps = np.pad(np.diff(centres), 1, constant_values=0 if len(centres) > 1 else 1)
        return low + span * centres, span * self.k_en * np.maximum(gaps[:-1], gaps[1:]) / 3


def _by_frequency(
    values: np.ndarray, shares: np.ndarray, separation: float, least: float
) -> list[float]:
    """Frequent values that lie far enough from the last one kept."""
    centres: list[float] = []
    for value in values[shares >= least]:
        if not centres or value - centres[-1] >= separation:
            centres.append(value)
    return centres


def _by_inclusion(
    values: np.ndarray, shares: np.ndarray, separation: float, least: float
) -> list[float]:
    """The means of large enough groups, each of the values near its first."""
    centres, start = [], 0
    while start < len(values):
        stop = int(np.searchsorted(values, values[start] + separation))
        if shares[start:stop].sum() >= least:
            centres.append(float(np.average(values[start:stop], weights=shares[start:stop])))
        start = stop
    return centres
