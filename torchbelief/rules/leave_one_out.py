"""An extended rule base's own rows as validation data, each answered by the other rules."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbelief.evidence import Belief
from torchbelief.evidence.combination import combine_adjacent
from torchbelief.rules.activation import share_out
from torchbelief.rules.ebrb import EBRB
from torchbelief.rules.ebrb_fused import search_for, squared_distances
from torchbelief.rules.examples import Examples, copies_are_evidence
from torchbelief.rules.loss import wild_error

_MANY_COPIES = 10
_ROWS_PER_DRAW = 128


def merge_copies(module: EBRB) -> EBRB:
    """The same rule base with identical rules as one, in an order that depends only on content.

    So what is learned from it is the same for repeated, weighted or shuffled rows.
    """
    rows, targets, counts, mass = Examples.merged(
        module.rows, module.targets, module.counts, module.rule_weights.detach()
    )
    merged: dict[str, Any] = {
        "rows": rows,
        "targets": targets,
        "counts": counts,
        "rule_weights": mass / counts,
    }
    return EBRB(**module.arguments() | merged)


def draw(
    find_largest: Callable[[Tensor, int], Sequence[Tensor]],
    log_mass: Tensor,
    size: int,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Sample `size` items, favouring the heavy; and the chance that each had.

    Dividing by that chance makes sums over the sample unbiased (priority sampling).
    `find_largest` is `torch.topk`, or a search that first adds log factors of its own.
    """
    uniform = torch.rand(len(log_mass), generator=generator, dtype=torch.float64, device="cpu")
    luck = -(1 - uniform).log().to(log_mass.device)
    priority, items = find_largest(log_mass + luck, size + 1)
    items, threshold = items[..., :-1], priority[..., -1:]
    log_chance = (priority[..., :-1] - luck[items] - threshold).nan_to_num(torch.inf)
    # Items of mass zero only fill the sample up; an infinite chance makes them count for nothing.
    return items, log_chance.clamp(max=0).exp().masked_fill(
        priority[..., :-1].isneginf(), torch.inf
    )


class Neighbourhood(NamedTuple):
    """K rules for each of Q held-out rows."""

    squared: Tensor  # (T, Q, K): squared distances, 0 where the row has no value
    log_weight: Tensor  # (Q, K): minus infinity for a rule that is left out
    copies: Tensor  # (Q, K): the number of rules that each stands for
    grade: Tensor  # (Q, K)
    fraction: Tensor | None  # (Q, K)

    def belief(self, score: Tensor, n_grades: int, rows: slice = slice(None)) -> Belief[Tensor]:
        copies, fraction = self.copies[rows], None if self.fraction is None else self.fraction[rows]
        shares = share_out(score, copies)
        return combine_adjacent(shares, self.grade[rows], fraction, copies, n_grades)


class LeaveOneOut:
    """A sample of the rows of a module without identical rules, drawn by their weight."""

    def __init__(self, module: EBRB, n_rows: int, twins: bool, generator: torch.Generator) -> None:
        self.module, self.generator = module, generator
        self.log_weight = module.log_rule_weights.detach().double()
        self.log_mass = log_mass = self.log_weight + module.counts.log()
        self.own = log_mass.isfinite().nonzero()[:, 0]
        chance = torch.ones_like(log_mass[self.own])
        if len(self.own) > n_rows:
            self.own, chance = draw(torch.topk, log_mass, n_rows, generator)
        self.rows = module.attributes.arrange(module.rows[self.own])
        self.targets = module.targets[self.own].cpu()
        self.importance = (log_mass[self.own] - chance.log()).softmax(0).cpu()
        self.left_in = (module.counts[self.own] - 1) * twins
        self.spread = wild_error(self.targets)

    @property
    def n_effective(self) -> float:
        """How many independent rows the sample is worth."""
        return 1 / float((self.importance.square() / (1 + self.left_in.cpu())).sum())

    @torch.no_grad()
    def neighbourhood(
        self, factors: Tensor, size: int, sampled: bool = False, gaussian: bool = False
    ) -> Neighbourhood:
        """Each row's `size` strongest rules, or with `sampled`, a sample that stands for all rules.

        `factors` weigh the attributes' log matching degrees at sigma 1. The result is on the CPU,
        where sums have a fixed order, so that a seed gives one model.
        """
        module, n_rules = self.module, len(self.log_mass)
        search = search_for(module, size)

        def choose(rows: Tensor, own: Tensor, left_in: Tensor) -> Sequence[Tensor]:
            weights = factors.to(rows.device) * ~rows.isnan()
            strongest = partial(search, rows, weights, gaussian=gaussian)
            if size >= n_rules:
                rules = torch.arange(n_rules, device=rows.device).expand(len(rows), -1)
                chance = rows.new_ones(())
            elif sampled:
                rules, chance = draw(strongest, self.log_mass, size, self.generator)
            else:
                score, rules = strongest(self.log_mass, size)
                chance = torch.ones_like(score).masked_fill(score.isneginf(), torch.inf)
            copies = left_in[:, None].where(rules == own[:, None], module.counts[rules]) / chance
            return rules, copies

        # Rows that are searched together share their luck, so it is drawn anew for each part.
        parts = (tensor.split(_ROWS_PER_DRAW) for tensor in (self.rows, self.own, self.left_in))
        rules, copies = map(torch.cat, zip(*map(choose, *parts), strict=True))
        grade, fraction = module.consequents()
        return Neighbourhood(
            squared_distances(module, self.rows, rules).cpu(),
            self.log_weight[rules].masked_fill(copies == 0, -torch.inf).float().cpu(),
            copies.float().cpu(),
            grade[rules].cpu(),
            None if fraction is None else fraction[rules].float().cpu(),
        )

    def errors(self, result: Belief[Tensor], rows: slice = slice(None)) -> Tensor:
        """Each row's Brier score or, in a regression, its squared error.

        Beyond the targets' usual spread that grows only as a logarithm, so no outlier dominates.
        """
        if self.module.utilities is None:
            own = result.belief.gather(1, self.targets[rows, None].long())[:, 0]
            return (result.belief.square().sum(1) - 2 * own + 1).double()
        utilities = self.module.utilities.cpu()
        centre = self.targets.median()
        predicted = result.belief.double() @ (utilities - centre)
        return ((predicted - (self.targets[rows] - centre)) / self.spread).square().log1p()


def twins_are_evidence(module: EBRB, merged: EBRB) -> bool:
    """Whether new rows will have identical twins among the rules, as the training rows do.

    If so, a held-out row keeps its other copies. Copies that come from weights or resampling must
    be held out with it, or learning would do nothing but memorise.
    """
    often_repeated = len(module.rows) >= _MANY_COPIES * len(merged.rows)
    return often_repeated or copies_are_evidence(merged.rows, merged.counts)
