"""For many subsets at once, a row of another class within a radius, on the CPU.

Rows are sorted by class and cut into *chunks* of 2,048: one bit each in a value of lanes. For each
attribute, a bitmap holds the rows that are near on it alone. The AND over a subset leaves few
candidates. Their tiles are screened in float32, and what passes is confirmed in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from torchbelief.kernels.bits import count_bits, pack, pop_bit
from torchbelief.kernels.distances_cpu import CHEBYSHEV, L1, L2, METRIC_CODES
from torchbelief.kernels.lanes import (
    Lanes,
    bits_and,
    bits_and_not,
    bits_or,
    lanes_below,
    lanes_with_bits,
    load,
    maximum,
    splat,
    store,
)
from torchbelief.kernels.runtime import helper, kernel, run_in_parts
from torchbelief.kernels.tiles import WIDTH

_TILES, _CHUNK = 32, 32 * WIDTH
_FIRST_TILES = 3
# After so many, the screening of a tile stops if all its rows are already too far.
_ATTRIBUTES_PER_LOOK = 32
_EVEN_BITS = np.uint64(0x5555555555555555)
_BINS = 62
# An attribute's bitmaps: the rows below each edge of a bin, and then those with a gap.
_MAPS, _GAPS = _BINS + 2, _BINS + 1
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


class _Subsets(NamedTuple):
    start: Any  # (P + 1,): where each subset's attributes begin
    attribute: Any
    used: Any  # the attributes that any subset has


class _Scratch(NamedTuple):
    """One row's work on one chunk."""

    near: Any  # (m, WIDTH): each attribute's bitmap, and later its costs in one tile
    own: Any  # (m,): the row's screening values
    words: Any  # (P, _TILES): each subset's candidates
    lanes: Any  # the same, as float32
    tiles: Any  # (P,): bit 2 t is set while tile t has candidates to check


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
        code = METRIC_CODES[metric]
        rounding = (
            4
            * np.finfo(np.float32).eps
            * (_SPAN + n_attributes)
            * (n_attributes if code == L1 else n_attributes**0.5)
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
            np.float32((1 + rounding) ** (2 if code == L2 else 1)),
            code,
            not np.isfinite(values).all(),
        )

    def opponents(self, subsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(P, len(rows)): a row of another class within the radius, or -1."""
        queries, (n_rows, n_attributes) = self._place[rows], self._data.values.shape
        start = np.concatenate([[0], subsets.sum(1).cumsum()])
        chosen = _Subsets(
            start, subsets.nonzero()[1].astype(np.uint32), np.flatnonzero(subsets.any(0))
        )
        found = np.full((len(rows), len(subsets)), -1, np.int32)

        def task(first: int, last: int) -> None:
            near, own = (
                np.empty((n_attributes, WIDTH), np.float32),
                np.empty(n_attributes, np.float32),
            )
            words, tiles = (
                np.empty((len(subsets) + 1, _TILES), np.uint64),
                np.empty(len(subsets), np.uint64),
            )
            scratch = _Scratch(near, own, words, words.view(np.float32), tiles)
            _search(self._data, chosen, scratch, queries[first:last], found[first:last])

        work = n_rows * (len(chosen.attribute) + len(subsets)) // 8 + 1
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
    maps = pack(own < np.arange(_MAPS, dtype=np.uint8)[:, None])
    maps[_GAPS] = pack(own == _GAPS)
    # The slack covers the rounding of the two sums.
    reach = reach * (1 + 1e-12) + 2 * np.spacing(np.abs(np.nan_to_num(column, posinf=0))) * (
        reach > 0
    )
    low, high = (edges.searchsorted(column + side * reach, "right") for side in (-1, 1))
    bins = np.where(known, [low, high + 1], [[0], [_BINS]]).T
    return maps.reshape(_MAPS, n_chunks, _TILES).transpose(1, 0, 2), bins


@helper
def _is_near(data: _Data, attributes: Any, row: int, other: int) -> bool:
    """`rough.metrics.costs`, for one pair."""
    total = 0.0
    for attribute in attributes:
        gap = abs(data.values[row, attribute] - data.values[other, attribute])
        if gap > 0:  # not for NaN
            if data.nominal[attribute] or gap > data.radius:
                return False
            if data.metric != CHEBYSHEV:
                total += gap / data.radius if data.metric == L1 else (gap / data.radius) ** 2
    return total <= 1


@helper
def _cost(data: _Data, own: Any, tile: int, attribute: int) -> Lanes:
    gap = load(data.screening[tile], attribute) - own[attribute]
    if data.metric == L2:
        return maximum(gap * gap, 0.0)  # NaN becomes 0
    return maximum(maximum(gap, 0.0 - gap), 0.0)


@helper
def _opponent_in(
    data: _Data,
    attributes: Any,
    scratch: _Scratch,
    shared: bool,
    row: int,
    tile: int,
    candidates: Any,
) -> int:
    """Screen a tile's candidates, perhaps by costs `shared` in the scratch; then confirm."""
    total = splat(0.0)
    if shared:
        for attribute in attributes:
            total = total + load(scratch.near, attribute)
    else:
        for first in range(0, len(attributes), _ATTRIBUTES_PER_LOOK):
            if first and not candidates & lanes_below(total, data.limit):
                return -1
            for attribute in attributes[first : first + _ATTRIBUTES_PER_LOOK]:
                cost = _cost(data, scratch.own, tile, attribute)
                total = maximum(total, cost) if data.metric == CHEBYSHEV else total + cost
    candidates &= lanes_below(total, data.limit)
    while candidates:
        lane, candidates = pop_bit(candidates)
        if _is_near(data, attributes, row, tile * WIDTH + lane):
            return tile * WIDTH + lane
    return -1


@helper
def _check_each(
    data: _Data, subsets: _Subsets, scratch: _Scratch, row: int, chunk: int, found: Any, most: int
) -> int:
    """Check up to `most` of each subset's tiles. Returns the screening that is left to do."""
    left = 0
    for subset in range(len(found)):
        tiles, n_checked = scratch.tiles[subset], 0
        attributes = subsets.attribute[subsets.start[subset] : subsets.start[subset + 1]]
        while tiles and found[subset] < 0 and n_checked < most:
            (half, tiles), n_checked = pop_bit(tiles), n_checked + 1
            word, tile = scratch.words[subset, half // 2], chunk * _TILES + half // 2
            found[subset] = _opponent_in(data, attributes, scratch, False, row, tile, word)
        scratch.tiles[subset] = tiles if found[subset] < 0 else np.uint64(0)
        left += count_bits(scratch.tiles[subset]) * len(attributes)
    return left


@helper
def _check_together(
    data: _Data, subsets: _Subsets, scratch: _Scratch, row: int, chunk: int, found: Any
) -> None:
    """Tile by tile, so that all subsets share each attribute's costs."""
    for place in range(_TILES):
        tile = chunk * _TILES + place
        for index in subsets.used:
            store(scratch.near, index, _cost(data, scratch.own, tile, index))
        for subset in range(len(found)):
            if scratch.tiles[subset] >> np.uint64(2 * place) & np.uint64(1) and found[subset] < 0:
                attributes = subsets.attribute[subsets.start[subset] : subsets.start[subset + 1]]
                word = scratch.words[subset, place]
                found[subset] = _opponent_in(data, attributes, scratch, True, row, tile, word)


@helper
def _bits_below(count: int) -> Any:
    if count >= WIDTH:
        return ~np.uint64(0)
    return (np.uint64(1) << np.uint64(max(count, 0))) - np.uint64(1)


@kernel
def _search(data: _Data, subsets: _Subsets, scratch: _Scratch, queries: Any, found: Any) -> None:
    (start, attribute, used), (near, own, words, lanes, tiles) = subsets, scratch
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
                words[0, tile] = _bits_below(last - base) & ~allied
            opponents = load(lanes, 0)
            for index in used:
                maps, (low, high) = data.bitmaps[chunk, index], data.bins[row, index]
                between = bits_and_not(load(maps, high), load(maps, low))
                store(
                    near, index, bits_or(between, load(maps, _GAPS)) if data.has_gaps else between
                )
                own[index] = data.screening[row // WIDTH, index, row % WIDTH]
            for subset in range(found.shape[1]):
                tiles[subset], candidates = 0, opponents
                if found[query, subset] < 0:
                    for chosen in attribute[start[subset] : start[subset + 1]]:
                        candidates = bits_and(candidates, load(near, chosen))
                    store(lanes, subset, candidates)
                    halves = lanes_with_bits(candidates)
                    tiles[subset] = (halves | halves >> np.uint64(1)) & _EVEN_BITS
            # Where a row has opponents at all, one of the first tiles mostly has one.
            left = _check_each(data, subsets, scratch, row, chunk, found[query], _FIRST_TILES)
            if left > 2 * _TILES * len(used) and data.metric != CHEBYSHEV:
                _check_together(data, subsets, scratch, row, chunk, found[query])
            elif left:
                _check_each(data, subsets, scratch, row, chunk, found[query], _TILES)
