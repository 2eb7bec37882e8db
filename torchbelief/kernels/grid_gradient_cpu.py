"""The backward pass of `grid_cpu.infer`, for its beliefs and ignorance."""

import math
from typing import Any, NamedTuple

import numpy as np

from torchbelief.kernels.grid_cpu import (
    LEAST_REST,
    PLAUSIBILITY,
    WEIGHT,
    Grid,
    Scratch,
    begin_model,
    excess,
    gather,
    join,
    locate,
)
from torchbelief.kernels.runtime import helper, kernel, reducing_helper


class Gradient(NamedTuple):
    """Of the first fields of a `Grid`."""

    references: Any
    powers: Any
    log_weights: Any
    log_beliefs: Any


class _Sums(NamedTuple):
    """Gradients of the fields of `Scratch`, with a weight's logarithm in place of the weight."""

    entries: Any
    columns: Any
    log_activation: Any


def gradient(grid: Grid, rows: np.ndarray, upstream: np.ndarray) -> Gradient:
    """`upstream` has shape (M, Q, N + 1)."""
    found, scratch = Gradient(*(np.zeros(a.shape, a.dtype) for a in grid[:4])), Scratch.of(grid)
    sums = _Sums(*map(np.empty_like, (scratch.entries, scratch.columns, scratch.odds)))
    _pull_back(grid, rows, upstream, scratch, sums, found)
    return found


@helper
def _scatter(scratch: Scratch, sums: _Sums) -> None:
    for index in range(scratch.counts[1]):
        for column in range(len(sums.columns)):
            sums.entries[scratch.fired[index], column] += sums.columns[column, index]


@reducing_helper
def _pull_back_product(scratch: Scratch, sums: _Sums, column: int, pull: float) -> None:
    """From the gradient `pull` of a product's logarithm to the plausibilities and log odds."""
    plausibility, own = scratch.columns[column], sums.columns[column]
    for index in range(scratch.counts[1]):
        odds = scratch.odds[index]
        slope = pull * odds / (1 + odds * plausibility[index])
        own[index] += slope
        sums.log_activation[index] += slope * plausibility[index]


@reducing_helper
def _pull_back_odds(scratch: Scratch, sums: _Sums, mass: float) -> None:
    slope, shared = sums.log_activation, 0.0
    for index in range(scratch.counts[1]):
        rest = mass - scratch.activation[index]
        slope[index] = slope[index] / rest if rest > mass * LEAST_REST else 0.0
        shared += slope[index]
    for index in range(scratch.counts[1]):
        slope[index] = slope[index] * mass - scratch.activation[index] * shared
        sums.columns[WEIGHT, index] += slope[index]


@helper
def _pull_back_join(
    scratch: Scratch, sums: _Sums, upstream: Any, mass: float, scale: float
) -> None:
    products, mean = scratch.products, 0.0
    last = len(products) - 1
    for column in range(last + 1):
        mean += upstream[column] * excess(products, column) * scale
    for index in range(scratch.counts[1]):
        sums.log_activation[index] = 0
    of_ignorance = upstream[last] - mean
    for column in range(last + 1):
        own = of_ignorance if column == last else upstream[column] - mean
        _pull_back_product(scratch, sums, PLAUSIBILITY + column, own * scale * products[column])
        of_ignorance -= own
    _pull_back_odds(scratch, sums, mass)


@reducing_helper
def _pull_back_matches(
    grid: Grid, model: int, scratch: Scratch, slope: Any, found: Gradient
) -> None:
    """Fold the cells up again, an attribute at a time."""
    n_fired = scratch.counts[1]
    for attribute in range(len(grid.sizes) - 1, -1, -1):
        step, count = scratch.spans[attribute, 0], scratch.spans[attribute, 1]
        n_fired, of_upper, fraction = n_fired // count, 0.0, scratch.fractions[attribute]
        for copy in range(1, count):
            copied = slope[copy * n_fired :]
            for old in range(n_fired):
                of_upper += copied[old]
                slope[old] += copied[old]
        if fraction > 0:
            references = grid.references[model, attribute]
            pull = (
                of_upper * grid.powers[model, attribute] / (references[step + 1] - references[step])
            )
            found.powers[model, attribute] += of_upper * math.log(fraction / (1 - fraction))
            found.references[model, attribute, step] -= pull / fraction
            found.references[model, attribute, step + 1] -= pull / (1 - fraction)


@helper
def _pull_back_entries(model: int, scratch: Scratch, sums: _Sums, found: Gradient) -> None:
    for index in range(1, scratch.counts[0]):
        entry, own, rule = scratch.entries[index], sums.entries[index], scratch.rule_of_entry[index]
        ignorance, mean = entry[len(entry) - 1], 0.0
        for column in range(PLAUSIBILITY, len(entry) - 1):
            mean += own[column] * (entry[column] - ignorance) / max(1 - ignorance, 1e-300)
        for column in range(PLAUSIBILITY, len(entry) - 1):
            slope = (entry[column] - ignorance) * (own[column] - mean)
            found.log_beliefs[model, rule, column - PLAUSIBILITY] = slope
        found.log_weights[model, rule] = own[WEIGHT]


@helper
def _clear(values: Any, first_row: int, last_row: int, n_columns: int) -> None:
    for row in range(first_row, last_row):
        for column in range(n_columns):
            values[row, column] = 0


@kernel
def _pull_back(
    grid: Grid, rows: Any, upstream: Any, scratch: Scratch, sums: _Sums, found: Gradient
) -> None:
    width = len(sums.columns)
    for model in range(len(upstream)):
        begin_model(scratch)
        n_cleared = 0
        for row in range(len(rows)):
            if locate(grid, model, rows[row], scratch):
                _scatter(scratch, sums)
                gather(grid, model, scratch)
                _clear(sums.entries, n_cleared, scratch.counts[0], width)
                _clear(sums.columns, 0, width, scratch.counts[1])
                n_cleared = scratch.counts[0]
            mass, scale = join(grid, model, scratch)
            _pull_back_join(scratch, sums, upstream[model, row], mass, scale)
            _pull_back_matches(grid, model, scratch, sums.log_activation, found)
        _scatter(scratch, sums)
        _pull_back_entries(model, scratch, sums, found)
