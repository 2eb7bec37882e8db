"""The rules of least cost for each query, on the CPU."""

from typing import Any

import torch
from torch import Tensor

from torchbelief.kernels.bits import pop_bit
from torchbelief.kernels.costs_cpu import tile_costs, work_per_row
from torchbelief.kernels.lanes import lanes_below, store
from torchbelief.kernels.runtime import as_arrays, helper, kernel, run_in_parts
from torchbelief.kernels.tiles import WIDTH, Activation, Queries, Tiles

_BLOCK = 256
# Tiles are visited this many apart, a prime. In order, each would outdo its neighbour before it.
_STRIDE = 1_000_003


def cheapest_rules(
    tiles: Tiles, queries: Queries, activation: Activation, k: int
) -> tuple[Tensor, Tensor]:
    """The `k` least costs, ascending, and their lanes. Past the rules that fire, infinity."""
    costs = queries.offset.new_full((len(queries.slot), k), activation.cutoff)
    lanes = torch.zeros_like(costs, dtype=torch.int64)
    arrays = *map(as_arrays, (tiles, queries, activation)), costs.numpy(), lanes.numpy()

    def task(first: int, last: int) -> None:
        _search_block(*arrays, first, last, costs.new_empty(WIDTH).numpy())

    run_in_parts(task, len(costs), work_per_row(tiles, queries), _BLOCK)
    costs, order = costs.masked_fill(costs >= activation.cutoff, torch.inf).sort(stable=True)
    return costs, lanes.gather(1, order)


@helper
def _replace_dearest(costs: Any, lanes: Any, cost: float, lane: int) -> None:
    """`costs` is a heap with its largest first."""
    place, child = 0, 1
    while child < len(costs):
        child += child + 1 < len(costs) and costs[child + 1] > costs[child]
        if costs[child] <= cost:
            break
        costs[place], lanes[place] = costs[child], lanes[child]
        place, child = child, 2 * child + 1
    costs[place], lanes[place] = cost, lane


@kernel
def _search_block(
    tiles: Tiles,
    queries: Queries,
    activation: Activation,
    costs: Any,
    lanes: Any,
    first: int,
    last: int,
    scratch: Any,
) -> None:
    n_tiles = len(tiles.grade)
    for step in range(n_tiles):
        tile = step * _STRIDE % n_tiles if n_tiles < _STRIDE else step
        for row in range(first, last):
            cost = tile_costs(tiles, queries, activation, row, tile)[1]
            cheaper = lanes_below(cost, costs[row, 0])
            if cheaper:
                store(scratch, 0, cost)
            while cheaper:
                lane, cheaper = pop_bit(cheaper)
                if scratch[lane] < costs[row, 0]:
                    _replace_dearest(costs[row], lanes[row], scratch[lane], tile * WIDTH + lane)
