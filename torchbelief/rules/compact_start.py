"""Where compact rules start: on clusters of the rows, with a condition on every attribute."""

import heapq
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchbelief.evidence.transform import distribute, locate
from torchbelief.rules.clusters import clusters
from torchbelief.rules.compact import CompactBRB
from torchbelief.rules.conditions import Among
from torchbelief.rules.examples import Examples

_ROWS_PER_CLUSTER = 40
# A change of category counts as this much of a numeric range.
_CATEGORY_SCALE = 0.4
_TARGET_SCALE = 1.0
# On few attributes a condition starts with a half-width of one over this; on many, wider.
_SLOPE, _FEW_ATTRIBUTES = 2.0, 8
_DOUBT = 0.05


def first_rules(
    examples: Examples,
    references: Sequence[Any],
    n_categories: Sequence[int],
    grades: int | Tensor,
    n_rules: int,
    generator: torch.Generator,
) -> CompactBRB:
    """`grades` are the number of classes, or the utilities."""
    utilities = None if isinstance(grades, int) else grades
    n_grades = grades if isinstance(grades, int) else len(grades)
    categorical = {
        column: Among([1.0] * size)
        for column, size in enumerate(n_categories)
        if references[column] is None
    }
    module = CompactBRB(
        [categorical] * n_rules,
        examples.rows.new_ones(n_rules, n_grades) / n_grades,
        references,
        utilities=utilities,
    )
    conditions, owner = module.conditions, module.conditions.owner
    n_numeric, n_attributes = conditions.attributes.n_numeric, len(references)

    def cluster_means(group: Examples, k: int) -> list[Tensor]:
        group = group.sample(_ROWS_PER_CLUSTER * k, generator)
        rows = conditions.attributes.arrange(group.rows)
        positions = conditions.positions(rows).masked_fill(rows[:, :n_numeric].isnan(), 0.5)
        slots = rows.new_zeros(len(rows), len(owner)).scatter_(1, conditions.slots(rows), 1)
        slots[:, :n_numeric] = 0
        features = [positions, slots * _CATEGORY_SCALE]
        if utilities is None:
            beliefs = torch.nn.functional.one_hot(group.targets.long(), n_grades)
        else:
            level = torch.add(*locate(group.targets, utilities)) / (n_grades - 1)
            features.append(level[:, None] * _TARGET_SCALE * math.sqrt(n_attributes))
            beliefs = distribute(group.targets, utilities)
        members = clusters(torch.cat(features, 1), group.weights, k, generator)
        return [members @ part.double() for part in (positions, slots, beliefs)]

    if utilities is None:
        masses = examples.targets.long().bincount(examples.weights).tolist()
        found = [
            cluster_means(examples.take(examples.targets == grade), k)
            for grade, k in enumerate(_apportion(masses, n_rules))
            if k
        ]
    else:
        found = [cluster_means(examples, n_rules)]
    centres, shares, beliefs = (torch.cat(part) for part in zip(*found, strict=True))

    slope = _SLOPE * math.sqrt(_FEW_ATTRIBUTES / max(n_attributes, _FEW_ATTRIBUTES))
    commonest = shares.scatter_reduce(
        1, owner.expand_as(shares), shares, "amax", include_self=False
    )
    conditions.active.fill_(True)
    conditions.centres.copy_(centres)
    conditions.slopes.fill_(slope)
    behind = commonest[:, owner] - shares
    conditions.slot_roots.copy_((behind + _DOUBT).sqrt() * slope * _CATEGORY_SCALE)
    conditions.slot_roots[:, conditions.first_slot[:-1]] = 1
    module.consequents.log_beliefs.copy_((beliefs + _DOUBT / n_grades).log())
    return module


def _apportion(masses: Sequence[float], n_rules: int) -> list[int]:
    """A rule for each class, the largest first; then in proportion to the root of its size."""
    shares = [0] * len(masses)
    queue = [(False, -math.sqrt(mass), grade) for grade, mass in enumerate(masses) if mass > 0]
    heapq.heapify(queue)
    for _ in range(n_rules):
        grade = queue[0][2]
        shares[grade] += 1
        heapq.heapreplace(queue, (True, -math.sqrt(masses[grade]) / (shares[grade] + 0.5), grade))
    return shares
