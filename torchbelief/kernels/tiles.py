"""The layout of an extended rule base that both fused kernels read.

A query's value lies in one interval between reference values, its *slot*, at some *offset*. Within
a slot, the squared distance to any rule's antecedent is ``(offset - centre)**2 + rest``. The
kernels look those two numbers up, so that an attribute costs the same whatever the number of
references, and they add only terms that are not negative, so that nothing cancels. A categorical
attribute has one slot, whose centres are category codes.

Rules stand in tiles of `WIDTH` neighbours that conclude the same grade. A *cost* is minus the
base-2 logarithm of an activation.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

WIDTH = 64
GAUSSIAN, CLIPPED, RECIPROCAL, SCALED = range(4)

# Rounding must not decide whether a rule fires, so a matching degree below this is zero.
ZERO_MATCH = 1e-6
# The cost of a rule that cannot fire: finite, so that a weight of zero cancels it.
NEVER = 1e30
NO_CUTOFF = 1e18
# The squared distance between two different categories.
MISMATCH = 2.0
# Codes stand this far apart, so that the squared gap between two reaches MISMATCH.
CODE_STEP = 2.0
# A code outside this range matches no rule, like one at its end, which float32 holds exactly.
CODE_RANGE = -2.0, 2.0**23
# A rule heavier than this gets ER's logarithm. For the others three terms of its series are
# summed, which is wrong by less than HEAVY**3 / 4 = 4e-6 in all.
HEAVY = 1 / 40


class Tiles(NamedTuple):
    """What depends on the rules alone. G is the number of tiles, and S of slots."""

    table: Any  # (G, S, 2, WIDTH): centre and rest
    boxes: Any  # (ceil(G / WIDTH), S, 3, WIDTH): per tile, the centres' range and the least rest
    grade: Any  # (G,), ascending
    grade_start: Any  # (N + 1,): each grade's first tile
    fraction: Any  # (G, WIDTH): the belief in the next grade
    count: Any  # (G, WIDTH)
    n_numeric: int  # the attributes after these are categorical
    graded: bool  # whether any fraction is above 0
    counted: bool  # whether any count is above 1


class Queries(NamedTuple):
    slot: Any  # (Q, T)
    offset: Any  # (Q, T)
    weight: Any  # (Q, T): the attribute's weight, or 0 where the value is missing


class Activation(NamedTuple):
    """What training may change between calls."""

    bias: Any  # (G, WIDTH): the cost of the rule's weight
    scale: Any  # (1,): the cost of a unit of weighted squared distance, for GAUSSIAN
    matching: int
    cutoff: float  # a rule fires if its cost is lower


class Output(NamedTuple):
    support: Any  # (Q, N): ER's sum of logarithms for each grade
    nearest: Any  # (Q,): the least weighted squared distance to a rule
    best: Any  # (Q,): the least cost
    mass: Any  # (Q,): the total activation, in units of the best rule's
    concentration: Any  # (Q,): the sum of the heavy rules' squared shares

    @classmethod
    def empty(cls, tiles: Tiles, queries: Queries) -> "Output":
        n_rows, n_grades = len(queries.slot), len(tiles.grade_start) - 1
        return cls(queries.offset.new_empty(n_rows, n_grades), *queries.offset.new_empty(4, n_rows))


def squared_distances(tiles: Tiles, queries: Queries, centres: Tensor) -> Tensor:
    """(T, Q, K), to the rules whose first slot has its centre at these places in the table."""
    slot, offset, present = (field.T[..., None] for field in queries)
    centres = centres + slot * tiles.table.stride(1)
    squared = (tiles.table.take(centres) - offset).square_() + tiles.table.take(centres + WIDTH)
    squared[tiles.n_numeric :].clamp_(max=MISMATCH)
    return squared.mul_(present).contiguous()


def arrange(points: np.ndarray, grade: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group rules into tiles: by grade, then by halving along the widest axis, as in a k-d tree.

    Returns the rule in each lane, (G, WIDTH), and which lanes only pad a tile with a repeat.
    """
    by_grade = np.argsort(grade, kind="stable")
    pending = np.split(by_grade, np.flatnonzero(np.diff(grade[by_grade])) + 1)[::-1]
    tiles, sizes = [], []
    while pending:
        rules = pending.pop()
        if len(rules) <= WIDTH:
            tiles.append(np.resize(rules, WIDTH))
            sizes.append(len(rules))
            continue
        axis = points[rules[:: max(1, len(rules) // (4 * WIDTH))]].var(0).argmax()
        half = (len(rules) + 2 * WIDTH - 1) // (2 * WIDTH) * WIDTH
        rules = rules[np.argpartition(points[rules, axis], half)]
        pending += [rules[half:], rules[:half]]
    return np.array(tiles), np.arange(WIDTH) >= np.array(sizes)[:, None]


def tabulate(
    slots: Iterable[Tensor], n_slots: int, n_tiles: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """`Tiles.table` and `Tiles.boxes`, from each attribute's (slots, 2, G * WIDTH) values."""
    table = torch.empty(n_tiles, n_slots, 2, WIDTH, dtype=torch.float32, device=device)
    first = 0
    for own in slots:
        table[:, first : first + len(own)] = own.unflatten(2, (-1, WIDTH)).permute(2, 0, 1, 3)
        first += len(own)
    centre, rest = table.unbind(2)
    boxes = torch.stack([centre.amin(-1), centre.amax(-1), rest.amin(-1)], -1)
    boxes = torch.cat([boxes, boxes[-1:].expand(-n_tiles % WIDTH, -1, -1)])
    return table, boxes.unflatten(0, (-1, WIDTH)).permute(0, 2, 3, 1).contiguous()
