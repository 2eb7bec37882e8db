"""Numbers short enough to read and to edit."""

import numpy as np


def to_precision(values: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
    """Each value, rounded to the largest power of ten that is within its tolerance."""
    values, tolerances = np.broadcast_arrays(values, tolerances)
    usable = np.isfinite(tolerances) & (tolerances > 0)
    places = -np.floor(np.log10(np.where(usable, tolerances, 1e-320))).astype(int)
    pairs = zip(values.ravel().tolist(), places.ravel().tolist(), strict=True)
    return np.reshape([round(value, n) + 0.0 for value, n in pairs], values.shape)


def to_digits(values: np.ndarray, digits: int) -> np.ndarray:
    return to_precision(values, np.abs(values) * 10.0 ** (1 - digits))


def shortened(grid: np.ndarray) -> np.ndarray:
    """Increasing values, with the inner ones rounded to a hundredth of their steps."""
    steps = np.diff(grid)
    inner = to_precision(grid[1:-1], 0.01 * np.minimum(steps[:-1], steps[1:]))
    return np.concatenate([grid[:1], inner, grid[1:][-1:]])


def widened(grid: np.ndarray) -> np.ndarray:
    """`shortened`, with the two ends rounded outwards."""
    if len(grid) < 2:
        return grid
    ends, tolerances = grid[[0, -1]], 0.01 * np.diff(grid)[[0, -1]]
    near, outwards = to_precision(ends, tolerances), np.array([-1, 1])
    beyond = to_precision(near + outwards * 10 ** np.floor(np.log10(tolerances)), tolerances)
    first, last = np.where((near - ends) * outwards < 0, beyond, near)
    return np.concatenate([[first], shortened(grid)[1:-1], [last]])
