"""Matching one query with a tile of rules, for the CPU kernels."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from torchbelief.kernels.lanes import (
    Lanes,
    load,
    log2,
    maximum,
    minimum,
    multiply_add,
    splat,
    sqrt,
    store,
    where_below,
)
from torchbelief.kernels.runtime import as_arrays, helper, kernel, run_in_parts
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

# Attributes are summed in parts of this many, whose slots fit the cache. That also rounds less.
PART = 16
# A tile with more slots than this overflows the cache.
_MANY_SLOTS = 512
_MOST_DISTANCES, _LEAST_ROWS = 2**22, 128


class Block(NamedTuple):
    """Some `Queries`, as arrays."""

    slot: Any
    offset: Any
    weight: Any
    distance: Any  # (Q, G, WIDTH) on a wide table; otherwise empty, and worked out when needed


def in_blocks(
    task: Callable[[Block, slice], None], tiles: Tiles, queries: Queries, most_rows: int
) -> None:
    """Call ``task(block, span)`` over all queries. `tiles` holds arrays."""
    rows, n_lanes = as_arrays(queries), len(tiles.grade) * WIDTH
    wide = tiles.table.shape[1] > _MANY_SLOTS and n_lanes * _LEAST_ROWS <= _MOST_DISTANCES

    def of_block(first: int, last: int) -> None:
        distance = np.zeros(((last - first) * wide, len(tiles.grade), WIDTH), np.float32)
        block = Block._make([*(field[first:last] for field in rows), distance])
        if wide:
            _fill_distances(tiles, block)
        task(block, slice(first, last))

    most_rows = min(most_rows, _MOST_DISTANCES // n_lanes) if wide else most_rows
    run_in_parts(of_block, len(rows.slot), n_lanes * (rows.slot.shape[1] + 8), most_rows)


@helper
def gap_and_square(
    tiles: Tiles, queries: Block, row: int, attribute: int, tile: int
) -> tuple[Lanes, Lanes]:
    """From a query's offset to each rule's centre, and the squared distance on that attribute."""
    place = 2 * (tile * tiles.table.shape[1] + queries.slot[row, attribute])
    gap = load(tiles.table, place) - queries.offset[row, attribute]
    if attribute >= tiles.n_numeric:
        return gap, minimum(gap * gap, MISMATCH)
    return gap, multiply_add(gap, gap, load(tiles.table, place + 1))


@helper
def _part_distance(tiles: Tiles, queries: Block, row: int, tile: int, start: int) -> Lanes:
    distance, stop = splat(0.0), min(start + PART, queries.slot.shape[1])
    # Two loops, so that the test for a categorical attribute is compiled out of each.
    for attribute in range(start, min(stop, tiles.n_numeric)):
        squared = gap_and_square(tiles, queries, row, attribute, tile)[1]
        distance = multiply_add(queries.weight[row, attribute], squared, distance)
    for attribute in range(max(start, tiles.n_numeric), stop):
        squared = gap_and_square(tiles, queries, row, attribute, tile)[1]
        distance = multiply_add(queries.weight[row, attribute], squared, distance)
    return distance


@kernel
def _fill_distances(tiles: Tiles, queries: Block) -> None:
    n_tiles = len(tiles.grade)
    for tile in range(n_tiles):
        for start in range(0, queries.slot.shape[1], PART):
            for row in range(len(queries.slot)):
                place, part = row * n_tiles + tile, _part_distance(tiles, queries, row, tile, start)
                store(queries.distance, place, load(queries.distance, place) + part)


@helper
def tile_costs(
    tiles: Tiles, queries: Block, activation: Activation, row: int, tile: int
) -> tuple[Lanes, Lanes]:
    """The weighted squared distance from a query to each rule of a tile, and the rule's cost."""
    distance, cost = splat(0.0), load(activation.bias, tile)
    if queries.slot.shape[1] <= PART and not len(queries.distance):  # a loop less, for most tables
        distance = _part_distance(tiles, queries, row, tile, 0)
    elif len(queries.distance):
        distance = load(queries.distance, row * len(tiles.grade) + tile)
    else:
        for start in range(0, queries.slot.shape[1], PART):
            distance = distance + _part_distance(tiles, queries, row, tile, start)
    if activation.matching == GAUSSIAN:
        return distance, multiply_add(distance, activation.scale[0], cost)
    for attribute in range(queries.slot.shape[1]):
        length = sqrt(gap_and_square(tiles, queries, row, attribute, tile)[1])
        if activation.matching == RECIPROCAL:
            mismatch = log2(1.0 + length)
        else:
            degree = 1.0 - length * (1.0 if activation.matching == CLIPPED else math.sqrt(0.5))
            mismatch = where_below(degree, ZERO_MATCH, NEVER, 0.0 - log2(degree))
        cost = multiply_add(queries.weight[row, attribute], mismatch, cost)
    return distance, cost


@helper
def distance_bounds(tiles: Tiles, queries: Block, row: int, run: int) -> Lanes:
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
