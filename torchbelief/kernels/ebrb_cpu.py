"""Matching, activation and ER for an extended rule base in one pass, on the CPU.

A *run* is WIDTH tiles, and a *group* is WIDTH queries: one bit or lane for each.

A block of queries meets each tile of rules while that is in the cache. ER needs weights that are
normalised over all rules, so the pass keeps the first three power sums of the activations, and the
few heavy rules are revisited once the total is known.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from torchbelief.kernels.bits import pop_bit
from torchbelief.kernels.costs_cpu import PART, Block, distance_bounds, in_blocks, tile_costs
from torchbelief.kernels.lanes import (
    Lanes,
    exp2,
    lanes_below,
    least,
    load,
    multiply_add,
    store,
    total,
    where_below,
)
from torchbelief.kernels.runtime import as_arrays, helper, kernel
from torchbelief.kernels.tiles import (
    GAUSSIAN,
    HEAVY,
    NEVER,
    WIDTH,
    Activation,
    Output,
    Queries,
    Tiles,
)

_BLOCK = 2048
# The best rule's activation is held at 2**LIFT and those under 2**_FLUSH become 0, so that every
# cube is a normal float32. Subnormal arithmetic is very slow on some processors.
LIFT, _FLUSH = np.float32(20), np.float32(-40)


class _Scratch(NamedTuple):
    """One thread's state for a block of B queries."""

    sums: Any  # (N, B, 3): power sums of the activations, per grade
    heavy_cost: Any  # (B,): a rule that costs more is neither heavy nor the best
    candidates: Any  # (B, runs): a bit for each tile that may hold a heavy rule
    visitors: Any  # (B / WIDTH, WIDTH): per group and tile of a run, a bit for each query
    lanes: Any  # (WIDTH,)


class _Skipping(NamedTuple):
    lightest: Any  # the least cost of a rule's weight
    margin: Any  # tiles that cost this much more than `heavy_cost` are skipped


_NO_SKIPPING = _Skipping(np.float32(0), np.float32(np.inf))


def infer(tiles: Tiles, queries: Queries, activation: Activation, tolerance: float) -> Output:
    """Run the kernel. Skipped tiles hold less than `tolerance` of a query's total activation."""
    n_grades = len(tiles.grade_start) - 1
    result = Output.empty(tiles, queries)
    rules, settings, output = map(as_arrays, (tiles, activation, result))
    skipping = _skipping(rules, settings, tolerance)

    def task(block: Block, span: slice) -> None:
        n_rows = len(block.slot)
        scratch = _Scratch(
            np.empty((n_grades, n_rows, 3)),
            np.empty(n_rows, np.float32),
            np.empty((n_rows, len(rules.boxes)), np.uint64),
            np.empty((math.ceil(n_rows / WIDTH), WIDTH), np.uint64),
            np.empty(WIDTH, np.float32),
        )
        own = _NO_SKIPPING if len(block.distance) else skipping
        _infer_block(rules, block, settings, own, scratch, Output(*(f[span] for f in output)))

    # With very many classes, smaller blocks keep the sums small.
    in_blocks(task, rules, queries, min(_BLOCK, 2**19 // n_grades + 1))
    return result


def summands(n_attributes: int) -> float:
    """The length of a plain sum that rounds as much as a distance does here."""
    n_parts = math.ceil(n_attributes / PART)
    return max(n_parts, n_attributes / n_parts)


def _skipping(tiles: Tiles, activation: Activation, tolerance: float) -> _Skipping:
    """A margin such that all rules beyond it together hold under `tolerance` of the activation.

    `heavy_cost` is never below ``-log2(HEAVY * S)``, for S the query's total activation. A skipped
    rule k has ``scale * distance + lightest > heavy_cost + margin``, and so an activation under
    ``2**(lightest - bias[k]) * S * tolerance / weight``. These sum to ``S * tolerance``. The
    nearest rule is never skipped, since S is at most `weight` times its match at the best weight.
    """
    if tolerance == 0 or activation.matching != GAUSSIAN:
        return _NO_SKIPPING
    lightest = activation.bias.min()
    weight = (tiles.count * np.exp2(np.maximum(lightest - activation.bias, _FLUSH))).sum()
    return _Skipping(lightest, np.float32(math.log2(HEAVY * weight / tolerance)))


@helper
def activations(cost: Lanes, best: float, cutoff: float) -> Lanes:
    limit = min(np.float32(cutoff), best + (LIFT - _FLUSH))
    return where_below(cost, limit, exp2(best - cost, LIFT), 0.0)


@helper
def _transpose_bits(rows: Any) -> None:
    """Transpose a square matrix of WIDTH bits a side, by swapping ever smaller blocks."""
    size, mask = WIDTH // 2, np.uint64(2 ** (WIDTH // 2) - 1)
    while size:
        for pair in range(WIDTH // 2):
            low = pair + (pair & -size)
            change = (rows[low] >> np.uint64(size) ^ rows[low + size]) & mask
            rows[low] ^= change << np.uint64(size)
            rows[low + size] ^= change
        size //= 2
        mask ^= mask << np.uint64(size)


@helper
def _most_promising_tile(tiles: Tiles, queries: Block, row: int) -> int:
    lowest, tile = np.float32(np.inf), 0
    for run in range(len(tiles.boxes)):
        bound = distance_bounds(tiles, queries, row, run)
        if lanes_below(bound, lowest):
            lowest = least(bound)
            tile = run * WIDTH + pop_bit(~lanes_below(lowest, bound))[0]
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
def _mass(sums: Any, query: int) -> float:
    mass = 0.0
    for grade in range(len(sums)):
        mass += sums[grade, query, 0]
    return mass


@helper
def _heavy_cost(best: float, mass: float) -> Any:
    """The cost below which a rule is heavy, given the activation summed so far."""
    cost = best - math.log2(HEAVY * max(mass * 2.0 ** -float(LIFT), 1.0))
    return np.float32(cost + 1e-6 * abs(cost))  # rounding must not hide the best rule


@helper
def _note_candidate(scratch: _Scratch, best: Any, query: int, tile: int, lowest: float) -> None:
    """Keep a tile that may hold a heavy rule, and rescale the sums if it holds the best so far."""
    sums = scratch.sums
    scratch.candidates[query, tile // WIDTH] |= np.uint64(1) << np.uint64(tile % WIDTH)
    if lowest < best[query]:
        shrink = np.exp2(np.float64(lowest) - best[query])
        for grade in range(len(sums)):
            sums[grade, query, 0] *= shrink
            sums[grade, query, 1] *= shrink**2
            sums[grade, query, 2] *= shrink**3
        best[query] = lowest
    scratch.heavy_cost[query] = max(_heavy_cost(best[query], _mass(sums, query)), best[query])


@helper
def _finish(
    tiles: Tiles,
    queries: Block,
    activation: Activation,
    query: int,
    scratch: _Scratch,
    output: Output,
) -> None:
    sums, support, best = scratch.sums, output.support[query], output.best[query]
    mass = _mass(sums, query)
    unit = 1 / mass if mass > 0 else 0.0
    for grade in range(len(support)):
        first, second, third = sums[grade, query, 0], sums[grade, query, 1], sums[grade, query, 2]
        support[grade] = unit * (first + unit * (second / 2 + unit * third / 3))
    output.mass[query], output.concentration[query] = mass * 2.0 ** -float(LIFT), 0

    heavy_cost = _heavy_cost(best, mass)
    for run in range(len(tiles.boxes) if mass > 0 and heavy_cost > best else 0):
        candidates = scratch.candidates[query, run]
        while candidates:
            tile, candidates = pop_bit(candidates)
            tile += run * WIDTH
            cost = tile_costs(tiles, queries, activation, query, tile)[1]
            store(scratch.lanes, 0, activations(cost, best, activation.cutoff))
            heavy_rules = lanes_below(cost, heavy_cost)
            while heavy_rules:
                lane, heavy_rules = pop_bit(heavy_rules)
                weight, count = min(scratch.lanes[lane] * unit, 1.0), tiles.count[tile, lane]
                grade, fraction = tiles.grade[tile], tiles.fraction[tile, lane]
                output.concentration[query] += (count * weight) ** 2
                support[grade] += count * _series_error(weight, 1.0 - fraction)
                if fraction > 0:
                    support[grade + 1] += count * _series_error(weight, np.float64(fraction))


@kernel
def _infer_block(
    tiles: Tiles,
    queries: Block,
    activation: Activation,
    skipping: _Skipping,
    scratch: _Scratch,
    output: Output,
) -> None:
    sums, heavy_cost, candidates, visitors, _ = scratch
    best, nearest, n_rows = output.best, output.nearest, len(queries.slot)
    for query in range(n_rows):
        best[query] = nearest[query] = NEVER
        for grade in range(len(sums)):
            sums[grade, query, 0] = sums[grade, query, 1] = sums[grade, query, 2] = 0
        if skipping.margin < np.inf:
            tile = _most_promising_tile(tiles, queries, query)
            best[query] = least(tile_costs(tiles, queries, activation, query, tile)[1])
        heavy_cost[query] = _heavy_cost(best[query], 0.0)

    n_groups = (n_rows + WIDTH - 1) // WIDTH
    for run in range(len(tiles.boxes)):
        for query in range(n_groups * WIDTH):
            needed = np.uint64(0)
            if query < n_rows:
                candidates[query, run] = 0
                needed = ~needed
                if skipping.margin < np.inf:
                    bound = distance_bounds(tiles, queries, query, run)
                    floor = multiply_add(bound, activation.scale[0], skipping.lightest)
                    needed = ~lanes_below(heavy_cost[query] + skipping.margin, floor)
            visitors[query // WIDTH, query % WIDTH] = needed
        for group in range(n_groups):
            _transpose_bits(visitors[group])

        for tile in range(run * WIDTH, min((run + 1) * WIDTH, len(tiles.grade))):
            for group in range(n_groups):
                waiting = visitors[group, tile % WIDTH]
                while waiting:
                    query, waiting = pop_bit(waiting)
                    query += group * WIDTH
                    distance, cost = tile_costs(tiles, queries, activation, query, tile)
                    if lanes_below(distance, nearest[query]):
                        nearest[query] = least(distance)
                    if lanes_below(cost, heavy_cost[query]):
                        _note_candidate(scratch, best, query, tile, least(cost))
                    fired = activations(cost, best[query], activation.cutoff)
                    _accumulate(tiles, tile, fired, sums, query)

    for query in range(n_rows):
        _finish(tiles, queries, activation, query, scratch, output)
