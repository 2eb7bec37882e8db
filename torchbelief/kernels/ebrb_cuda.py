"""Matching, activation and ER for an extended rule base, on CUDA.

The first kernel reduces each query and tile to a few power sums of the activations. The second
joins a query's tiles, and revisits the few that hold a heavy rule for ER's exact logarithm.

Loops with a bound known only at run time use `while`: Triton 3.6's interpreter needs that.
"""

import torch
import triton
import triton.language as tl

from torchbelief.kernels import tiles as layout
from torchbelief.kernels.tiles import Activation, Output, Queries, Tiles

WIDTH = tl.constexpr(layout.WIDTH)
GAUSSIAN = tl.constexpr(layout.GAUSSIAN)
CLIPPED = tl.constexpr(layout.CLIPPED)
RECIPROCAL = tl.constexpr(layout.RECIPROCAL)
ZERO_MATCH = tl.constexpr(layout.ZERO_MATCH)
NEVER = tl.constexpr(layout.NEVER)
MISMATCH = tl.constexpr(layout.MISMATCH)
HEAVY = tl.constexpr(layout.HEAVY)

# A summary fills one 32-byte sector: the least cost and distance, and three power sums per side.
FIELDS = tl.constexpr(8)

ROWS_PER_PROGRAM = 32
WARPS = 2
TILES_PER_STEP = 32
_SUMMARY_CELLS = 2**26


def infer(tiles: Tiles, queries: Queries, activation: Activation, tolerance: float) -> Output:
    """Run the kernels. They visit every tile, which meets any `tolerance`."""
    n_rows, n_attributes = queries.slot.shape
    n_tiles, n_slots = tiles.table.shape[:2]
    result = Output.empty(tiles, queries)
    step = max(1, _SUMMARY_CELLS // (FIELDS.value * n_tiles))
    summary = queries.offset.new_empty(min(step, n_rows), n_tiles, FIELDS.value)
    shared = (
        tiles.table,
        tiles.fraction,
        tiles.count,
        *queries,
        activation.bias,
        activation.scale,
        summary,
        activation.cutoff,
        n_slots,
        n_tiles,
    )
    constants = {
        "ATTRIBUTES": n_attributes,
        "NUMERIC": tiles.n_numeric,
        "MATCHING": activation.matching,
        "GRADED": tiles.graded,
    }
    with torch.cuda.device_of(summary):
        for first in range(0, n_rows, step):
            size = min(step, n_rows - first)
            summarise_tiles[(triton.cdiv(size, ROWS_PER_PROGRAM) * n_tiles,)](
                *shared, first, size, **constants, ROWS=ROWS_PER_PROGRAM, num_warps=WARPS
            )
            join_tiles[(size,)](
                *shared,
                first,
                tiles.grade_start,
                result.support.shape[1],
                *result,
                **constants,
                TILES=TILES_PER_STEP,
                num_warps=1,
            )
    return result


def summands(n_attributes: int) -> float:
    """The length of a plain sum that rounds as much as a distance does here."""
    return n_attributes


@triton.jit
def _costs(
    table: tl.tensor,
    slot: tl.tensor,
    offset: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    rows: tl.tensor,
    tile: tl.tensor,
    n_slots: tl.tensor,
    ATTRIBUTES: tl.constexpr,
    NUMERIC: tl.constexpr,
    MATCHING: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The weighted squared distance from each row to each rule of a tile, and the rule's cost."""
    lanes = tl.arange(0, WIDTH)[None, :]
    table += tile.to(tl.int64) * n_slots * (2 * WIDTH)
    cells = rows.to(tl.int64)[:, None] * ATTRIBUTES
    distance = tl.zeros((rows.shape[0], WIDTH), tl.float32)
    cost = distance + tl.load(bias + tile * WIDTH + lanes)
    for attribute in range(ATTRIBUTES):
        centre = table + tl.load(slot + cells + attribute) * (2 * WIDTH) + lanes
        gap = tl.load(centre) - tl.load(offset + cells + attribute)
        if NUMERIC == ATTRIBUTES or attribute < NUMERIC:
            squared = gap * gap + tl.load(centre + WIDTH)
        else:
            squared = tl.minimum(gap * gap, MISMATCH)
        share = tl.load(weight + cells + attribute)
        distance += share * squared
        if MATCHING == RECIPROCAL:
            cost += share * tl.log2(1 + tl.sqrt_rn(squared))
        elif MATCHING != GAUSSIAN:
            degree = 1 - tl.sqrt_rn(squared * (1.0 if MATCHING == CLIPPED else 0.5))
            mismatch = -tl.log2(tl.maximum(degree, ZERO_MATCH))
            cost += share * tl.where(degree < ZERO_MATCH, NEVER, mismatch)
    if MATCHING == GAUSSIAN:
        cost += distance * tl.load(scale)
    return distance, cost


@triton.jit
def _powers(activation: tl.tensor, belief: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """``a**m * (1 - (1 - belief)**m)`` for m = 1, 2, 3."""
    first = activation * belief
    other = activation - first
    pair = activation + other
    return first, first * pair, first * (pair * other + activation * activation)


@triton.jit(do_not_specialize=["n_slots", "n_tiles", "first", "size"])
def summarise_tiles(
    table: tl.tensor,
    fraction: tl.tensor,
    count: tl.tensor,
    slot: tl.tensor,
    offset: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    summary: tl.tensor,
    cutoff: tl.tensor,
    n_slots: tl.tensor,
    n_tiles: tl.tensor,
    first: tl.tensor,
    size: tl.tensor,
    ATTRIBUTES: tl.constexpr,
    NUMERIC: tl.constexpr,
    MATCHING: tl.constexpr,
    GRADED: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    # Consecutive programs share a tile, and so find its table in the cache.
    n_blocks = tl.cdiv(size, ROWS)
    tile = tl.program_id(0) // n_blocks
    local = tl.program_id(0) % n_blocks * ROWS + tl.arange(0, ROWS)
    rows = first + tl.minimum(local, size - 1)
    distance, cost = _costs(
        table, slot, offset, weight, bias, scale, rows, tile, n_slots, ATTRIBUTES, NUMERIC, MATCHING
    )
    lowest = tl.min(cost, 1)[:, None]
    activation = tl.where(cost < cutoff, tl.exp2(lowest - cost), 0.0)

    rules = tile * WIDTH + tl.arange(0, WIDTH)[None, :]
    copies = tl.load(count + rules)
    belief = 1 - tl.load(fraction + rules) if GRADED else 1.0
    field = tl.arange(0, FIELDS)[None, :]
    fields = tl.where(field == 0, lowest, tl.min(distance, 1)[:, None])
    for side in tl.static_range(2 if GRADED else 1):
        powers = _powers(activation, belief)
        for power in tl.static_range(3):
            total = tl.sum(copies * powers[power], 1)[:, None]
            fields = tl.where(field == 2 + 3 * side + power, total, fields)
        belief = 1 - belief
    place = summary + (local[:, None] * n_tiles + tile) * FIELDS + field
    tl.store(place, fields, mask=local[:, None] < size)


@triton.jit
def _series(place: tl.tensor, mask: tl.tensor, unit: tl.tensor) -> tl.tensor:
    """Three terms of ER's logarithm over some tiles, from their power sums at `place`."""
    first = tl.load(place, mask, other=0.0)
    second = tl.load(place + 1, mask, other=0.0)
    third = tl.load(place + 2, mask, other=0.0)
    return tl.sum(unit * (first + unit * (second / 2 + unit * third / 3)))


@triton.jit
def _logarithm(weight: tl.tensor, belief: tl.tensor) -> tl.tensor:
    """ER's ``log(1 + weight * belief / (1 - weight))``. Triton has no log1p for the light rules."""
    first, second, third = _powers(weight, belief)
    exact = tl.log(1 + first / tl.maximum(1 - weight, 1e-9))
    return tl.where(weight < HEAVY, first + second / 2 + third / 3, exact)


@triton.jit(
    do_not_specialize=["n_slots", "n_tiles", "first", "n_grades"],
    do_not_specialize_on_alignment=["best_out", "mass_out", "concentration_out"],
)
def join_tiles(
    table: tl.tensor,
    fraction: tl.tensor,
    count: tl.tensor,
    slot: tl.tensor,
    offset: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    summary: tl.tensor,
    cutoff: tl.tensor,
    n_slots: tl.tensor,
    n_tiles: tl.tensor,
    first: tl.tensor,
    grade_start: tl.tensor,
    n_grades: tl.tensor,
    support_out: tl.tensor,
    nearest_out: tl.tensor,
    best_out: tl.tensor,
    mass_out: tl.tensor,
    concentration_out: tl.tensor,
    ATTRIBUTES: tl.constexpr,
    NUMERIC: tl.constexpr,
    MATCHING: tl.constexpr,
    GRADED: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    row = first + tl.program_id(0)
    summary += tl.program_id(0) * n_tiles * FIELDS
    steps = tl.arange(0, TILES)

    lowest = tl.full((TILES,), NEVER, tl.float32)
    nearest, masses = lowest, tl.zeros((TILES,), tl.float32)
    start = 0
    while start < n_tiles:
        place, exists = summary + (start + steps) * FIELDS, start + steps < n_tiles
        cost = tl.load(place, exists, other=NEVER)
        nearest = tl.minimum(nearest, tl.load(place + 1, exists, other=NEVER))
        mass = tl.load(place + 2, exists, other=0.0)
        if GRADED:
            mass += tl.load(place + 5, exists, other=0.0)
        lower = tl.minimum(lowest, cost)
        masses = masses * tl.exp2(lower - lowest) + mass * tl.exp2(lower - cost)
        lowest = lower
        start += TILES
    best = tl.min(lowest)
    total = tl.sum(masses * tl.exp2(best - lowest))
    best_weight = tl.where(total > 0, 1 / tl.maximum(total, 1e-30), 0.0)
    tl.store(best_out + row, best)
    tl.store(mass_out + row, total)
    tl.store(nearest_out + row, tl.min(nearest))

    concentration, carried = 0.0, 0.0
    grade = 0
    while grade < n_grades:
        support, carried = carried, 0.0
        start, stop = tl.load(grade_start + grade), tl.load(grade_start + grade + 1)
        while start < stop:
            place, exists = summary + (start + steps) * FIELDS, start + steps < stop
            top_weight = best_weight * tl.exp2(best - tl.load(place, exists, other=NEVER))
            light = top_weight < HEAVY
            support += _series(place + 2, exists & light, top_weight)
            if GRADED:
                carried += _series(place + 5, exists & light, top_weight)

            pending = tl.where(exists & ~light, steps, TILES)
            step = tl.min(pending)
            while step < TILES:
                tile = start + step
                rows = row + tl.zeros((1,), tl.int32)
                costs = _costs(
                    table,
                    slot,
                    offset,
                    weight,
                    bias,
                    scale,
                    rows,
                    tile,
                    n_slots,
                    ATTRIBUTES,
                    NUMERIC,
                    MATCHING,
                )[1]
                relative = tl.exp2(tl.minimum(best - costs, 0.0))
                weights = tl.where(costs < cutoff, best_weight * relative, 0.0)
                rules = tile * WIDTH + tl.arange(0, WIDTH)[None, :]
                copies, upper = tl.load(count + rules), tl.load(fraction + rules)
                concentration += tl.sum(copies * weights * copies * weights)
                support += tl.sum(copies * _logarithm(weights, 1 - upper))
                if GRADED:
                    carried += tl.sum(copies * _logarithm(weights, upper))
                pending = tl.where(steps == step, TILES, pending)
                step = tl.min(pending)
            start += TILES
        tl.store(support_out + row.to(tl.int64) * n_grades + grade, support)
        grade += 1
    tl.store(concentration_out + row, concentration)
