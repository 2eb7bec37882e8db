"""The backward pass of `ebrb_cpu.infer` under Gaussian matching. It keeps nothing per pair.

With w a rule's activation weight, c its count and h the derivative of the result by w, the
derivative by the rule's log activation is ``c * w * (h - sum(c * w * h))``. These sum to zero. That
gives the derivative of a *leader*, whose weight is too near 1 for float32 to hold ``1 - w``.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbelief.kernels.bits import count_bits, pop_bit
from torchbelief.kernels.costs_cpu import Block, gap_and_square, in_blocks, tile_costs
from torchbelief.kernels.ebrb_cpu import LIFT, activations
from torchbelief.kernels.lanes import (
    lanes_below,
    load,
    multiply_add,
    splat,
    store,
    total,
    where_below,
)
from torchbelief.kernels.runtime import aligned, as_arrays, helper, kernel
from torchbelief.kernels.tiles import WIDTH, Activation, Output, Queries, Tiles

_LEADING = np.float32(0.75)
# As in the forward pass.
_LEAST_REST = 1e-9


class _Scratch(NamedTuple):
    """One query's state."""

    distance: Any  # (G, WIDTH)
    share: Any  # (G, WIDTH): c * w, but 0 for a leader
    pull: Any  # (G, WIDTH): c * w * h
    sums: Any  # (T, 2, WIDTH): towards the offset's gradient, and the weight's


class Gradient(NamedTuple):
    offset: Any  # (Q, T)
    weight: Any  # (Q, T)
    bias: Any  # (G, WIDTH)
    scale: Any  # (1,)


def gradient(
    tiles: Tiles, queries: Queries, activation: Activation, output: Output, *upstream: Tensor
) -> Gradient:
    """`upstream` holds the gradients of `output.support` and of `output.nearest`."""
    rules, settings, found = map(as_arrays, (tiles, activation, output))
    offset, weight = np.empty((2, *queries.slot.shape), np.float32)
    pulls = [own.contiguous().numpy() for own in upstream]
    parts = {-1: (np.zeros_like(settings.bias), np.zeros(1))}

    def task(block: Block, span: slice) -> None:
        own = Gradient(offset[span], weight[span], np.zeros_like(settings.bias), np.zeros(1))
        scratch = _Scratch._make([*aligned(3, *own.bias.shape), aligned(offset.shape[1], 2, WIDTH)])
        given = Output(*(field[span] for field in found)), *(pull[span] for pull in pulls)
        _pull_back(rules, block, settings, *given, scratch, own)
        parts[span.start] = own.bias, own.scale

    in_blocks(task, rules, queries, len(offset) + 1)
    sums = map(sum, zip(*(parts[start] for start in sorted(parts)), strict=True))
    return Gradient(*(torch.from_numpy(own).float() for own in (offset, weight, *sums)))


@helper
def _slope(pull: Any, grade: int, fraction: Any, weight: Any, rest: Any) -> Any:
    """h times `rest`, which is ``1 - weight``, for a rule between `grade` and the next."""
    lower = 1.0 - fraction
    upper = pull[min(grade + 1, len(pull) - 1)] * fraction / (rest + weight * fraction)
    return pull[grade] * lower / (rest + weight * lower) + upper


@helper
def _first_pass(
    tiles: Tiles,
    block: Block,
    activation: Activation,
    output: Output,
    pull: Any,
    row: int,
    scratch: _Scratch,
) -> tuple[float, int]:
    """Fill the scratch. Returns the sum of c * w * h, and how many rules are the nearest."""
    unit = np.float32(2.0 ** -float(LIFT) / output.mass[row] if output.mass[row] > 0 else 0.0)
    shares = pulls = np.float64(0)
    leader, n_nearest = -1, 0
    for tile in range(len(tiles.grade)):
        distance, cost = tile_costs(tiles, block, activation, row, tile)
        n_nearest += WIDTH - count_bits(lanes_below(output.nearest[row], distance))
        weight = activations(cost, output.best[row], activation.cutoff) * unit
        leading = lanes_below(_LEADING, weight)
        if leading:
            leader = tile * WIDTH + pop_bit(leading)[0]
            weight = where_below(_LEADING, weight, 0.0, weight)
        share, rest, grade = weight * load(tiles.count, tile), 1.0 - weight, tiles.grade[tile]
        slope = splat(pull[grade])
        if tiles.graded:
            slope = _slope(pull, grade, load(tiles.fraction, tile), weight, rest)
        own = share * slope / rest
        store(scratch.distance, tile, distance)
        store(scratch.share, tile, share)
        store(scratch.pull, tile, own)
        shares, pulls = shares + total(share), pulls + total(own)
    if leader < 0:
        return pulls, n_nearest
    tile, lane, least = leader // WIDTH, leader % WIDTH, max(shares, _LEAST_REST)
    leading_slope = _slope(pull, tiles.grade[tile], tiles.fraction[tile, lane], 1 - least, least)
    mean = pulls + leading_slope * (1 - least) / least
    scratch.pull[tile, lane] = shares * mean - pulls
    return mean, n_nearest


@kernel
def _pull_back(
    tiles: Tiles,
    block: Block,
    activation: Activation,
    output: Output,
    of_support: Any,
    of_nearest: Any,
    scratch: _Scratch,
    gradient: Gradient,
) -> None:
    sums, n_attributes = scratch.sums, block.slot.shape[1]
    for row in range(len(block.slot)):
        mean, n_nearest = _first_pass(
            tiles, block, activation, output, of_support[row], row, scratch
        )
        for index in range(2 * n_attributes):
            store(sums, index, splat(0.0))
        of_scale, nearest = splat(0.0), of_nearest[row] / max(n_nearest, 1)
        for tile in range(len(tiles.grade)):
            distance = load(scratch.distance, tile)
            of_cost = (load(scratch.share, tile) * mean - load(scratch.pull, tile)) * math.log(2)
            of_distance = of_cost * activation.scale[0]
            of_distance = of_distance + where_below(output.nearest[row], distance, 0.0, nearest)
            if not lanes_below(0.0, of_distance) | lanes_below(of_distance, 0.0):
                continue
            store(gradient.bias, tile, load(gradient.bias, tile) + of_cost)
            of_scale = multiply_add(of_cost, distance, of_scale)
            for attribute in range(n_attributes):
                gap, square = gap_and_square(tiles, block, row, attribute, tile)
                place = 2 * attribute
                store(sums, place, multiply_add(of_distance, gap, load(sums, place)))
                store(sums, place + 1, multiply_add(of_distance, square, load(sums, place + 1)))
        gradient.scale[0] += total(of_scale)
        for attribute in range(n_attributes):
            factor = -2 * block.weight[row, attribute] * (attribute < tiles.n_numeric)
            gradient.offset[row, attribute] = factor * total(load(sums, 2 * attribute))
            gradient.weight[row, attribute] = total(load(sums, 2 * attribute + 1))
