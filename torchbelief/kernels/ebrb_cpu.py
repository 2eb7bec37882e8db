"""Matching, activation and ER for an extended rule base in one pass, on the CPU.

A block of queries meets each tile of rules while that is in the cache. ER needs weights that are
normalised over all rules, so the pass keeps the first three power sums of the activations, and the
few heavy rules are revisited once the total is known.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torchbelief.kernels.lanes import (
    Lanes,
    exp2,
    lanes_up_to,
    least,
    load,
    log2,
    maximum,
    minimum,
    multiply_add,
    pop_lane,
    splat,
    sqrt,
    store,
    total,
    where_below,
)
from torchbelief.kernels.runtime import helper, kernel, run_in_parts
from torchbelief.kernels.tiles import (
    CLIPPED,
    GAUSSIAN,
    HEAVY,
    MISMATCH,
    NEVER,
    RECIPROCAL,
    WIDTH,
    ZERO_MATCH,
    Activation,
    Fused,
    Queries,
    Tiles,
)

_BLOCK = 256
# The best rule's activation is held at 2**_LIFT and those under 2**_FLUSH become 0, so that every
# cube is a normal float32. Subnormal arithmetic is very slow on some processors.
_LIFT, _FLUSH = np.float32(20), np.float32(-40)


class _Scratch(NamedTuple):
    """One thread's state for a block of B queries."""

    floor: Any  # (B, G rounded up): a lower bound on each tile's costs; once visited, the least
    sums: Any  # (N, B, 3): power sums of the activations, per grade
    visitors: Any  # (WIDTH, B): the queries that need each of a run of WIDTH tiles
    n_visitors: Any  # (WIDTH,)
    lanes: Any  # (WIDTH,)


class _Skipping(NamedTuple):
    lightest: Any  # the least cost of a rule's weight
    margin: Any  # tiles that cost this much more than the best rule are skipped


def infer(tiles: Tiles, queries: Queries, activation: Activation, tolerance: float) -> Fused:
    """Run the kernel. Skipped tiles hold less than `tolerance` of a query's total activation."""
    n_rows, n_attributes = queries.slot.shape
    n_tiles, n_grades = len(tiles.grade), len(tiles.grade_start) - 1
    result = Fused.empty(tiles, queries)
    rules, rows, settings, output = map(_as_arrays, (tiles, queries, activation, result))
    skipping = _skipping(rules, settings, tolerance)

    def task(start: int, stop: int) -> None:
        block = min(_BLOCK, stop - start)
        scratch = _Scratch(
            np.empty((block, len(rules.boxes) * WIDTH), np.float32),
            np.empty((n_grades, block, 3)),
            np.empty((WIDTH, block), np.int32),
            np.empty(WIDTH, np.int32),
            np.empty(WIDTH, np.float32),
        )
        for first in range(start, stop, _BLOCK):
            last = min(first + _BLOCK, stop)
            _infer_block(rules, rows, settings, skipping, first, last, scratch, output)

    run_in_parts(task, n_rows, n_tiles * WIDTH * (n_attributes + 8))
    return result


def _skipping(tiles: Tiles, activation: Activation, tolerance: float) -> _Skipping:
    """A margin such that all rules beyond it together weigh under `tolerance` of the best one.

    A rule k beyond it has ``scale * distance + lightest > best + margin``, and so an activation
    under ``2**(lightest - bias[k]) * 2**(-best - margin)``. The margin makes the sum of these
    ``tolerance * 2**-best``. The nearest rule is never beyond it.
    """
    if tolerance == 0 or activation.matching != GAUSSIAN:
        return _Skipping(np.float32(0), np.float32(np.inf))
    lightest = activation.bias.min()
    weight = (tiles.count * np.exp2(np.maximum(lightest - activation.bias, _FLUSH))).sum()
    return _Skipping(lightest, np.float32(math.log2(weight / tolerance)))


def _as_arrays(fields: Any) -> Any:
    return type(fields)(*(f.numpy() if isinstance(f, Tensor) else f for f in fields))


@helper
def _squared_distance(tiles: Tiles, queries: Queries, row: int, attribute: int, tile: int) -> Lanes:
    place = 2 * (tile * tiles.table.shape[1] + queries.slot[row, attribute])
    gap = load(tiles.table, place) - queries.offset[row, attribute]
    if attribute >= tiles.n_numeric:
        return minimum(gap * gap, MISMATCH)
    return multiply_add(gap, gap, load(tiles.table, place + 1))


@helper
def _costs(
    tiles: Tiles, queries: Queries, activation: Activation, row: int, tile: int
) -> tuple[Lanes, Lanes]:
    """The weighted squared distance from a query to each rule of a tile, and the rule's cost."""
    distance, cost = splat(0.0), load(activation.bias, tile)
    attributes = range(queries.slot.shape[1])
    for attribute in attributes:
        squared = _squared_distance(tiles, queries, row, attribute, tile)
        distance = multiply_add(queries.weight[row, attribute], squared, distance)
    if activation.matching == GAUSSIAN:
        return distance, multiply_add(distance, activation.scale[0], cost)
    for attribute in attributes:
        length = sqrt(_squared_distance(tiles, queries, row, attribute, tile))
        if activation.matching == RECIPROCAL:
            mismatch = log2(1.0 + length)
        else:
            degree = 1.0 - length * (1.0 if activation.matching == CLIPPED else math.sqrt(0.5))
            mismatch = where_below(degree, ZERO_MATCH, NEVER, 0.0 - log2(degree))
        cost = multiply_add(queries.weight[row, attribute], mismatch, cost)
    return distance, cost


@helper
def _bound(tiles: Tiles, queries: Queries, row: int, run: int) -> Lanes:
    """For each of a run of WIDTH tiles, a distance that none of its rules is nearer than."""
    bound = splat(0.0)
    for attribute in range(queries.slot.shape[1]):
        place = 3 * (run * tiles.boxes.shape[1] + queries.slot[row, attribute])
        offset = queries.offset[row, attribute]
        gap = offset - minimum(
            maximum(load(tiles.boxes, place), offset), load(tiles.boxes, place + 1)
        )
        squared = multiply_add(gap, gap, load(tiles.boxes, place + 2))
        if attribute >= tiles.n_numeric:
            squared = minimum(squared, MISMATCH)
        bound = multiply_add(queries.weight[row, attribute], squared, bound)
    return bound


@helper
def _activations(cost: Lanes, best: float, cutoff: float) -> Lanes:
    power = (best - cost) + _LIFT
    return where_below(max(np.float32(best - cutoff) + _LIFT, _FLUSH), power, exp2(power), 0.0)


@helper
def _tiles_in(tiles: Tiles, run: int) -> Any:
    """A bit for each tile of a run that exists."""
    return ~np.uint64(0) >> np.uint64(max(0, (run + 1) * WIDTH - len(tiles.grade)))


@helper
def _most_promising_tile(
    tiles: Tiles, queries: Queries, scale: float, lightest: float, row: int, floor: Any
) -> int:
    """Fill `floor` with each tile's lower bound, and return the tile whose bound is least."""
    lowest, tile = np.float32(np.inf), 0
    for run in range(len(tiles.boxes)):
        bound = multiply_add(_bound(tiles, queries, row, run), scale, lightest)
        store(floor, run, bound)
        if least(bound) < lowest:
            lowest = least(bound)
            tile = run * WIDTH + pop_lane(lanes_up_to(bound, lowest))[0]
    return tile


@helper
def _add(sums: Any, grade: int, query: int, first: Lanes, second: Lanes, third: Lanes) -> None:
    sums[grade, query, 0] += total(first)
    sums[grade, query, 1] += total(second)
    sums[grade, query, 2] += total(third)


@helper
def _accumulate(tiles: Tiles, tile: int, activation: Lanes, sums: Any, query: int) -> None:
    """Add ``a**m * (1 - (1 - belief)**m)`` for m = 1, 2, 3 to the sums of the tile's grades."""
    grade = tiles.grade[tile]
    mass = activation * load(tiles.count, tile) if tiles.counted else activation
    if not tiles.graded:
        second = mass * activation
        _add(sums, grade, query, mass, second, second * activation)
        return
    fraction = load(tiles.fraction, tile)
    square = activation * activation
    for side in range(2):
        fraction = 1.0 - fraction
        first = mass * fraction
        other = activation - activation * fraction
        pair = activation + other
        _add(
            sums,
            grade + side,
            query,
            first,
            first * pair,
            first * multiply_add(pair, other, square),
        )


@helper
def _series_error(weight: float, belief: float) -> float:
    """What three terms leave out of ER's ``log(1 + weight * belief / (1 - weight))``."""
    exact = math.log1p(weight * belief / max(1 - weight, 1e-9))
    other = weight * (1 - belief)
    return exact - (weight - other) - (weight**2 - other**2) / 2 - (weight**3 - other**3) / 3


@helper
def _finish(
    tiles: Tiles,
    queries: Queries,
    activation: Activation,
    row: int,
    query: int,
    scratch: _Scratch,
    output: Fused,
) -> None:
    sums, support, best = scratch.sums, output.support[row], output.best[row]
    mass = 0.0
    for grade in range(len(support)):
        mass += sums[grade, query, 0]
    unit = 1 / mass if mass > 0 else 0.0
    for grade in range(len(support)):
        first, second, third = sums[grade, query, 0], sums[grade, query, 1], sums[grade, query, 2]
        support[grade] = unit * (first + unit * (second / 2 + unit * third / 3))
    output.concentration[row] = 0
    if mass == 0:
        return

    heavy_cost = best + _LIFT - math.log2(HEAVY * mass)
    for run in range(len(tiles.boxes)):
        heavy_tiles = lanes_up_to(load(scratch.floor[query], run), heavy_cost) & _tiles_in(
            tiles, run
        )
        while heavy_tiles:
            tile, heavy_tiles = pop_lane(heavy_tiles)
            tile += run * WIDTH
            cost = _costs(tiles, queries, activation, row, tile)[1]
            store(scratch.lanes, 0, _activations(cost, best, activation.cutoff))
            heavy_rules = lanes_up_to(cost, heavy_cost)
            while heavy_rules:
                lane, heavy_rules = pop_lane(heavy_rules)
                weight, count = min(scratch.lanes[lane] * unit, 1.0), tiles.count[tile, lane]
                grade, fraction = tiles.grade[tile], tiles.fraction[tile, lane]
                output.concentration[row] += (count * weight) ** 2
                support[grade] += count * _series_error(weight, 1.0 - fraction)
                if fraction > 0:
                    support[grade + 1] += count * _series_error(weight, np.float64(fraction))


@kernel
def _infer_block(
    tiles: Tiles,
    queries: Queries,
    activation: Activation,
    skipping: _Skipping,
    first: int,
    last: int,
    scratch: _Scratch,
    output: Fused,
) -> None:
    floor, sums, visitors, n_visitors, _ = scratch
    best, nearest = output.best[first:last], output.nearest[first:last]
    for query in range(last - first):
        best[query] = nearest[query] = NEVER
        for grade in range(len(sums)):
            sums[grade, query, 0] = sums[grade, query, 1] = sums[grade, query, 2] = 0
        if skipping.margin < np.inf:
            tile = _most_promising_tile(
                tiles, queries, activation.scale[0], skipping.lightest, first + query, floor[query]
            )
            best[query] = least(_costs(tiles, queries, activation, first + query, tile)[1])

    for run in range(len(tiles.boxes)):
        for lane in range(WIDTH):
            n_visitors[lane] = 0
        for query in range(last - first):
            needed = _tiles_in(tiles, run)
            if skipping.margin < np.inf:
                needed &= lanes_up_to(load(floor[query], run), best[query] + skipping.margin)
            while needed:
                lane, needed = pop_lane(needed)
                visitors[lane, n_visitors[lane]] = query
                n_visitors[lane] += 1

        for lane in range(WIDTH):
            tile = run * WIDTH + lane
            for visit in range(n_visitors[lane]):
                query = visitors[lane, visit]
                distance, cost = _costs(tiles, queries, activation, first + query, tile)
                nearest[query] = min(nearest[query], least(distance))
                floor[query, tile] = lowest = least(cost)
                if lowest < best[query]:
                    shrink = np.exp2(np.float64(lowest) - best[query])
                    for grade in range(len(sums)):
                        sums[grade, query, 0] *= shrink
                        sums[grade, query, 1] *= shrink**2
                        sums[grade, query, 2] *= shrink**3
                    best[query] = lowest
                fired = _activations(cost, best[query], activation.cutoff)
                _accumulate(tiles, tile, fired, sums, query)

    for query in range(last - first):
        _finish(tiles, queries, activation, first + query, query, scratch, output)
