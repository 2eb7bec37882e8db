"""The rules of least cost for each query, and the distances to them, on the CPU.

A *key* holds a cost's bits above its rule's lane, so that keys sort by cost and never tie.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbelief.kernels.bits import pop_bit
from torchbelief.kernels.costs_cpu import Block, in_blocks, tile_costs
from torchbelief.kernels.lanes import lanes_below, store
from torchbelief.kernels.runtime import as_arrays, helper, kernel, run_in_parts
from torchbelief.kernels.tiles import MISMATCH, WIDTH, Activation, Queries, Tiles

_BLOCK = 256
# Tiles are visited this many apart, a prime. In order, each would outdo its neighbour before it.
_STRIDE = 1_000_003
_LANE_BITS = 32


def cheapest_rules(
    tiles: Tiles, queries: Queries, activation: Activation, k: int
) -> tuple[Tensor, Tensor]:
    """The `k` least costs, ascending, and their lanes. Past the rules that fire, infinity."""
    rules, settings = as_arrays(tiles), as_arrays(activation)
    unfired = np.int64(np.float32(activation.cutoff).view(np.int32))
    found = np.empty((len(queries.slot), k), np.int64)

    def task(block: Block, span: slice) -> None:
        # Candidates gather behind the k best so far, and NumPy's vectorised selection thins them.
        keys = np.full((len(block.slot), 3 * k + 2 * WIDTH), _ordered(unfired) << _LANE_BITS)
        limits, lanes = np.full(len(keys), np.float32(activation.cutoff)), np.empty(WIDTH, "f4")
        sizes, step = np.zeros(len(keys), np.int64), 0
        while step < len(rules.grade):
            step = _collect(rules, block, settings, step, limits, lanes, sizes, keys)
            keys.partition(k - 1)
            sizes[:], limits = k, np.nextafter(_costs(keys[:, k - 1]), np.float32(np.inf))
        found[span] = np.sort(keys[:, :k])

    in_blocks(task, rules, queries, _BLOCK)
    costs = torch.from_numpy(_costs(found))
    lanes = torch.from_numpy(found & 2**_LANE_BITS - 1)
    return costs.masked_fill_(costs >= activation.cutoff, torch.inf), lanes


def _ordered(bits: Any) -> Any:
    """Between a float32's bits and an integer that sorts as it does, in either direction."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


_ordered_in_kernel = helper(_ordered)


def _costs(keys: np.ndarray) -> np.ndarray:
    return _ordered((keys >> _LANE_BITS).astype(np.int32)).view(np.float32)


@kernel
def _collect(
    tiles: Tiles,
    block: Block,
    activation: Activation,
    step: int,
    limits: Any,
    lanes: Any,
    sizes: Any,
    keys: Any,
) -> int:
    """Append the rules that cost under `limits`, until a row is full. Returns the next step."""
    n_tiles, fullest = len(tiles.grade), 0
    while step < n_tiles and fullest + WIDTH <= keys.shape[1]:
        tile = step * _STRIDE % n_tiles if n_tiles < _STRIDE else step
        for row in range(len(keys)):
            cost, size = tile_costs(tiles, block, activation, row, tile)[1], sizes[row]
            cheaper = lanes_below(cost, limits[row])
            store(lanes, 0, cost)
            while cheaper:
                lane, cheaper = pop_bit(cheaper)
                rank = _ordered_in_kernel(np.int64(np.float32(lanes[lane]).view(np.int32)))
                keys[row, np.uint64(size)] = rank << _LANE_BITS | tile * WIDTH + lane
                size += 1
            sizes[row], fullest = size, max(fullest, size)
        step += 1
    return step


def squared_distances(tiles: Tiles, queries: Queries, centres: Tensor) -> Tensor:
    """(T, Q, K), to the rules whose first slot has its centre at these places in the table."""
    rows, places = as_arrays(queries), centres.contiguous().numpy().view(np.uint64)
    output = np.empty((rows.slot.shape[1], *places.shape), np.float32)
    table = tiles.table.numpy().ravel()

    def task(first: int, last: int) -> None:
        _squared_distances(table, tiles.n_numeric, rows, places, first, last, output)

    run_in_parts(task, len(output), 20 * places.size, len(output))
    return torch.from_numpy(output)


@kernel
def _squared_distances(
    table: Any, n_numeric: int, queries: Queries, places: Any, first: int, last: int, output: Any
) -> None:
    # One attribute's part of the table stays in the cache for all rows.
    for attribute in range(first, last):
        most = np.float32(np.inf if attribute < n_numeric else MISMATCH)
        for row in range(len(places)):
            centres = table[2 * WIDTH * queries.slot[row, attribute] :]
            rests = centres[WIDTH:]
            offset, present = queries.offset[row, attribute], queries.weight[row, attribute]
            for index in range(places.shape[1]):
                gap = centres[places[row, index]] - offset
                squared = min(gap * gap + rests[places[row, index]], most)
                output[attribute, row, index] = squared * present
