"""More examples than a small table has: blends of its rows, labelled by an extended rule base.

A few rules fitted to few rows learn their noise. The extended rule base does not, since it is tuned
on leave-one-out error, and it can label as many rows as the compact rules need.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchbelief.rules.attributes import place_references
from torchbelief.rules.ebrb import EBRB
from torchbelief.rules.ebrb_tuning import learn_matching
from torchbelief.rules.examples import Examples, copies_are_evidence, draw_rows
from torchbelief.rules.loss import Lesson, Loss

_BLENDS, _LONGEST_BLEND = 8192, 0.3
# A classifier's own rows count as much as the blends when there are this many.
_TRUSTED_ROWS = 2000
_OWN_SHARE_IN_REGRESSION = 0.6
_TEACHER_GRADES = 11


def distilled(
    examples: Examples,
    references: Sequence[Any],
    grades: int | Tensor,
    gaps: Tensor,
    loss: Loss,
    generator: torch.Generator,
) -> Lesson:
    """The table's own rows and blends of them. The more rows it has, the more they count.

    `gaps` marks the columns in which a missing value may itself be evidence.
    """
    numeric = examples.rows.new_tensor([grid is not None for grid in references])
    blends = _blends(examples, numeric, generator)
    own = loss.lesson(examples)
    seen, queries = (torch.cat([rows, rows[:, gaps].isnan()], 1) for rows in (own.rows, blends))
    given = examples._replace(rows=seen), [*references, *[None] * int(gaps.sum())], generator
    if isinstance(grades, int):
        goals = _teacher(*given, n_classes=grades)(queries).belief
        truth = torch.nn.functional.one_hot(own.goals, grades).float()
        share = 1 / (1 + (_TRUSTED_ROWS / examples.n_independent) ** 2)
    else:
        targets = examples.targets.clamp(grades[0], grades[-1]).numpy()
        finer = place_references(targets, examples.counts.numpy(), _TEACHER_GRADES, "adaptive")
        if len(finer) < 2:
            return own
        goals = _teacher(*given, utilities=finer)(queries).belief @ loss.scaled(
            grades.new_tensor(finer)
        )
        truth = own.goals
        share = _OWN_SHARE_IN_REGRESSION
    # Rows are repeated rather than weighted, so that every batch has its share of them.
    drawn = draw_rows(examples.weights, int(len(blends) * min(share / (1 - share), 8)), generator)
    rows, goals = torch.cat([blends, examples.rows[drawn]]), torch.cat([goals, truth[drawn]])
    return Lesson(rows, goals, goals.new_ones(len(rows)))


def _blends(examples: Examples, numeric: Tensor, generator: torch.Generator) -> Tensor:
    """Each is a row that takes some cells from another, and moves its numbers towards it."""
    size = _BLENDS
    own, other = (examples.rows[draw_rows(examples.weights, size, generator)] for _ in range(2))
    rate, way = torch.rand(2, size, 1, generator=generator, device="cpu")
    swapped = torch.rand(own.shape, generator=generator, device="cpu") < rate
    rows = other.where(swapped, own)
    return rows + way * _LONGEST_BLEND * numeric * (other - rows).nan_to_num()


def _teacher(
    examples: Examples, references: Sequence[Any], generator: torch.Generator, **grades: Any
) -> EBRB:
    """`grades` are the module's `n_classes` or `utilities`."""
    module = EBRB(
        examples.rows,
        examples.targets,
        references,
        matching="cumulative",
        rule_weights=examples.weights / examples.counts,
        counts=examples.counts,
        honest_ignorance=False,
        usual_distance=1.0,
        **grades,
    )
    twins = copies_are_evidence(examples.rows, examples.counts)
    learn_matching(module, twins, generator, sigma=True, weights=True, verbose=False)
    return module
