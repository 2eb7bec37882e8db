"""Matching one query with a tile of rules, for the CPU kernels."""

import math

from torchbelief.kernels.lanes import (
    Lanes,
    load,
    log2,
    maximum,
    minimum,
    multiply_add,
    splat,
    sqrt,
    where_below,
)
from torchbelief.kernels.runtime import helper
from torchbelief.kernels.tiles import (
    CLIPPED,
    GAUSSIAN,
    MISMATCH,
    NEVER,
    RECIPROCAL,
    WIDTH,
    ZERO_MATCH,
    Activation,
    Queries,
    Tiles,
)


def work_per_row(tiles: Tiles, queries: Queries) -> int:
    return len(tiles.grade) * WIDTH * (queries.slot.shape[1] + 8)


@helper
def _squared_distance(tiles: Tiles, queries: Queries, row: int, attribute: int, tile: int) -> Lanes:
    place = 2 * (tile * tiles.table.shape[1] + queries.slot[row, attribute])
    gap = load(tiles.table, place) - queries.offset[row, attribute]
    if attribute >= tiles.n_numeric:
        return minimum(gap * gap, MISMATCH)
    return multiply_add(gap, gap, load(tiles.table, place + 1))


@helper
def tile_costs(
    tiles: Tiles, queries: Queries, activation: Activation, row: int, tile: int
) -> tuple[Lanes, Lanes]:
    """The weighted squared distance from a query to each rule of a tile, and the rule's cost."""
    distance, cost = splat(0.0), load(activation.bias, tile)
    # Two loops, so that the test for a categorical attribute is compiled out of each.
    for attribute in range(tiles.n_numeric):
        squared = _squared_distance(tiles, queries, row, attribute, tile)
        distance = multiply_add(queries.weight[row, attribute], squared, distance)
    for attribute in range(tiles.n_numeric, queries.slot.shape[1]):
        squared = _squared_distance(tiles, queries, row, attribute, tile)
        distance = multiply_add(queries.weight[row, attribute], squared, distance)
    if activation.matching == GAUSSIAN:
        return distance, multiply_add(distance, activation.scale[0], cost)
    for attribute in range(queries.slot.shape[1]):
        length = sqrt(_squared_distance(tiles, queries, row, attribute, tile))
        if activation.matching == RECIPROCAL:
            mismatch = log2(1.0 + length)
        else:
            degree = 1.0 - length * (1.0 if activation.matching == CLIPPED else math.sqrt(0.5))
            mismatch = where_below(degree, ZERO_MATCH, NEVER, 0.0 - log2(degree))
        cost = multiply_add(queries.weight[row, attribute], mismatch, cost)
    return distance, cost


@helper
def distance_bounds(tiles: Tiles, queries: Queries, row: int, run: int) -> Lanes:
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
