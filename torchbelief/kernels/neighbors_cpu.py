"""For many subsets at once, a row of another class within a radius, on the CPU.

Rows are sorted by class and cut into *chunks* of 2,048: one bit each in a value of lanes. For each
attribute, a bitmap holds the rows that are near on it alone. The AND over a subset leaves few
candidates. Their tiles are screened in float32, and what passes is confirmed in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from torchbelief.kernels.bits import pack, pop_bit
from torchbelief.kernels.lanes import (
    bits_and,
    bits_and_not,
    bits_or,
    lanes_below,
    lanes_with_bits,
    load,
    maximum,
    multiply_add,
    splat,
    store,
)
from torchbelief.kernels.runtime import helper, kernel, run_in_parts
from torchbelief.kernels.tiles import WIDTH

_TILES, _CHUNK = 32, 32 * WIDTH
_BINS = 62
# An attribute's bitmaps: the rows below each edge of a bin, and then those with a gap.
_MAPS, _GAPS = _BINS + 2, _BINS + 1
_L1, _L2, _CHEBYSHEV = range(3)
_METRICS = {"l1": _L1, "l2": _L2, "chebyshev": _CHEBYSHEV}
# Screening values reach at most this many radii, so that float32 keeps some of their differences.
_SPAN = 1e4
_WORK_PER_TASK = 2**31


class _Data(NamedTuple):
    values: Any  # (n, m) float64
    nominal: Any  # (m,)
    labels: Any  # (n,)
    class_start: Any
    screening: Any  # (tiles, m, WIDTH) float32: no difference exceeds the true one by much
    bitmaps: Any  # (chunks, m, _MAPS, WIDTH) float32, as bits
    bins: Any  # (n, m, 2): the bitmaps between which a row's near rows lie
    radius: float
    limit: Any  # on a screened distance, as its power
    metric: int
    has_gaps: bool


class Index:
    def __init__(
        self,
        values: np.ndarray,
        nominal: np.ndarray,
        labels: np.ndarray,
        radius: float,
        metric: str,
    ) -> None:
        self._order = labels.argsort(kind="stable")
        self._place = self._order.argsort()
        values, labels = np.ascontiguousarray(values[self._order]), labels[self._order]
        (n_rows, n_attributes), n_chunks = values.shape, -(-len(values) // _CHUNK)
        screening = np.zeros((n_chunks * _TILES, n_attributes, WIDTH), np.float32)
        bitmaps = np.zeros((n_chunks, n_attributes, _MAPS, _TILES), np.uint64)
        bins = np.empty((n_rows, n_attributes, 2), np.uint8)
        for index in range(n_attributes):
            column, reach = values[:, index].copy(), 0.0 if nominal[index] else radius
            own = np.zeros(n_chunks * _CHUNK, np.float32)
            own[:n_rows] = _screening(column, reach)
            screening[:, index] = own.reshape(-1, WIDTH)
            bitmaps[:, index], bins[:, index] = _bitmaps(column, reach, n_chunks)
        code = _METRICS[metric]
        rounding = (
            4
            * np.finfo(np.float32).eps
            * (_SPAN + n_attributes)
            * (n_attributes if code == _L1 else n_attributes**0.5)
        )
        self._data = _Data(
            values,
            nominal,
            labels,
            labels.searchsorted(np.arange(labels[-1] + 2)),
            screening,
            bitmaps.view(np.float32),
            bins,
            radius,
            np.float32((1 + rounding) ** (2 if code == _L2 else 1)),
            code,
            not np.isfinite(values).all(),
        )

    def opponents(self, subsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(P, len(rows)): a row of another class within the radius, or -1."""
        queries, (n_rows, n_attributes) = self._place[rows], self._data.values.shape
        start = np.concatenate([[0], subsets.sum(1).cumsum()])
        chosen = subsets.nonzero()[1].astype(np.uint32), np.flatnonzero(subsets.any(0))
        found = np.full((len(rows), len(subsets)), -1, np.int32)

        def task(first: int, last: int) -> None:
            scratch = (
                np.empty((n_attributes, WIDTH), np.float32),
                np.empty(n_attributes, np.float32),
            )
            words = np.empty(_TILES, np.uint64)
            given = self._data, start, *chosen, *scratch, words, words.view(np.float32)
            _search(*given, queries[first:last], found[first:last])

        work = n_rows * (len(chosen[0]) + len(subsets)) // 8 + 1
        run_in_parts(task, len(rows), work, max(16, min(2048, _WORK_PER_TASK // work)))
        return np.append(self._order, -1).astype(np.int32)[found.T]


def _screening(column: np.ndarray, reach: float) -> np.ndarray:
    """In radii from the median. Without a radius, two values are mostly well over one apart."""
    finite = column[np.isfinite(column)]
    if reach == 0:
        ranks = np.unique(finite).searchsorted(column)
        return np.where(np.isnan(column), np.nan, 2 * (ranks % (_SPAN // 2)))
    with np.errstate(over="ignore"):
        return ((column - (np.median(finite) if len(finite) else 0)) / reach).clip(-_SPAN, _SPAN)


def _bitmaps(column: np.ndarray, reach: float, n_chunks: int) -> tuple[np.ndarray, np.ndarray]:
    known = ~np.isnan(column)
    ordered = np.sort(column[known])
    edges = (
        np.unique(ordered[np.arange(1, _BINS) * len(ordered) // _BINS]) if len(ordered) else ordered
    )
    own = np.full(n_chunks * _CHUNK, _MAPS, np.uint8)
    own[: len(column)] = np.where(known, edges.searchsorted(column, "right"), _GAPS)
    maps = [pack(own < edge) for edge in range(_GAPS)] + [pack(own == _GAPS)]
    # The slack covers the rounding of the two sums.
    reach = reach * (1 + 1e-12) + 2 * np.spacing(np.abs(np.nan_to_num(column, posinf=0))) * (
        reach > 0
    )
    low, high = (edges.searchsorted(column + side * reach, "right") for side in (-1, 1))
    bins = np.where(known, [low, high + 1], [[0], [_BINS]]).T
    return np.reshape(maps, (_MAPS, n_chunks, _TILES)).transpose(1, 0, 2), bins


@helper
def _is_near(data: _Data, attributes: Any, row: int, other: int) -> bool:
    """`rough.metrics.costs`, for one pair."""
    total = 0.0
    for attribute in attributes:
        gap = abs(data.values[row, attribute] - data.values[other, attribute])
        if gap > 0:  # not for NaN
            if data.nominal[attribute] or gap > data.radius:
                return False
            if data.metric != _CHEBYSHEV:
                total += gap / data.radius if data.metric == _L1 else (gap / data.radius) ** 2
    return total <= 1


@helper
def _screened(data: _Data, attributes: Any, own: Any, tile: int) -> Any:
    """A bit for each row of the tile that may be near."""
    others, total = data.screening[tile], splat(0.0)
    if data.metric == _L2 and not data.has_gaps:
        for attribute in attributes:
            gap = load(others, attribute) - own[attribute]
            total = multiply_add(gap, gap, total)
    else:
        for attribute in attributes:
            gap = load(others, attribute) - own[attribute]
            gap = maximum(maximum(gap, 0.0 - gap), 0.0)  # NaN becomes 0
            if data.metric == _CHEBYSHEV:
                total = maximum(total, gap)
            else:
                total = multiply_add(gap, gap, total) if data.metric == _L2 else total + gap
    return lanes_below(total, data.limit)


@helper
def _first_opponent(
    data: _Data, attributes: Any, own: Any, row: int, chunk: int, halves: Any, words: Any
) -> int:
    """Among the candidates in `words`. `halves` has a bit for each half word that has any."""
    tiles = (halves | halves >> np.uint64(1)) & np.uint64(0x5555555555555555)
    while tiles:
        half, tiles = pop_bit(tiles)
        tile = chunk * _TILES + half // 2
        candidates = words[half // 2] & _screened(data, attributes, own, tile)
        while candidates:
            lane, candidates = pop_bit(candidates)
            if _is_near(data, attributes, row, tile * WIDTH + lane):
                return tile * WIDTH + lane
    return -1


@helper
def _bits_below(count: int) -> Any:
    if count >= WIDTH:
        return ~np.uint64(0)
    return (np.uint64(1) << np.uint64(max(count, 0))) - np.uint64(1)


@kernel
def _search(
    data: _Data,
    start: Any,
    attribute: Any,
    used: Any,
    near: Any,
    own: Any,
    words: Any,
    lanes: Any,
    queries: Any,
    found: Any,
) -> None:
    """`lanes` is `words` as float32."""
    for chunk in range(len(data.bitmaps)):
        first, last = chunk * _CHUNK, min((chunk + 1) * _CHUNK, len(data.values))
        for query in range(len(queries)):
            row, n_open = queries[query], 0
            allies = data.class_start[data.labels[row]], data.class_start[data.labels[row] + 1]
            for subset in range(found.shape[1]):
                n_open += found[query, subset] < 0
            if n_open == 0 or (allies[0] <= first and last <= allies[1]):
                continue
            for tile in range(_TILES):
                base = first + tile * WIDTH
                allied = _bits_below(allies[1] - base) & ~_bits_below(allies[0] - base)
                words[tile] = _bits_below(last - base) & ~allied
            opponents = load(lanes, 0)
            for index in used:
                maps, (low, high) = data.bitmaps[chunk, index], data.bins[row, index]
                between = bits_and_not(load(maps, high), load(maps, low))
                store(
                    near, index, bits_or(between, load(maps, _GAPS)) if data.has_gaps else between
                )
                own[index] = data.screening[row // WIDTH, index, row % WIDTH]
            for subset in range(found.shape[1]):
                if found[query, subset] >= 0:
                    continue
                attributes, candidates = attribute[start[subset] : start[subset + 1]], opponents
                for chosen in attributes:
                    candidates = bits_and(candidates, load(near, chosen))
                halves = lanes_with_bits(candidates)
                if halves:
                    store(lanes, 0, candidates)
                    found[query, subset] = _first_opponent(
                        data, attributes, own, row, chunk, halves, words
                    )
