"""Dropping conditions and rules during training, until what is left is needed and can be read."""

import math
from collections import deque

import torch
from torch import Tensor

from torchbelief.rules.chunks import in_chunks
from torchbelief.rules.compact import CompactBRB
from torchbelief.rules.compact_definition import Definition
from torchbelief.rules.loss import Lesson, Loss

# Shares of training: the rounds of pruning lie between the first two, and sides open at the last.
_FIRST, _LAST, _SETTLED = 0.1, 0.55, 0.65
_ROUNDS, _ROUNDS_THAT_DROP_RULES = 10, (4, 7, 10)
_ROWS_TO_JUDGE_CONDITIONS = 384
# A rule must gain one row's log likelihood; as a mean over the rows, within these bounds.
_GAINS = 5e-4, 0.02
_LOG_2 = math.log(2)
# Where a condition must exclude something, it does so by this margin, which outlasts rounding.
_MARGIN = 1.03
_CELLS_TO_JUDGE_RULES = 2**19
_MOST_ROWS_TO_JUDGE_RULES = 2048


class Pruner:
    """Called after each step, with the share of training that is done.

    Conditions fall in rounds to `n_conditions` a rule, and rules that change no answer go. Then a
    side of an interval that runs off the range is opened, and a condition that excludes nothing is
    dropped. The steps that remain mend the loss. A dropped rule has weight zero.
    """

    def __init__(
        self,
        module: CompactBRB,
        lesson: Lesson,
        loss: Loss,
        learned_gaps: Tensor,
        n_conditions: float,
        n_independent: float,
        generator: torch.Generator,
    ) -> None:
        self._module, self._conditions, self._learned_gaps = module, module.conditions, learned_gaps
        self._lesson, self._loss, self._generator = lesson, loss, generator
        self._least_gain = min(max(1 / n_independent, _GAINS[0]), _GAINS[1])
        n_attributes = len(module.conditions.attributes)
        ratio = n_attributes / min(n_conditions, n_attributes)
        # When each round comes, the conditions a rule that it leaves, and whether it drops rules.
        self._rounds = deque(
            (
                _FIRST + (_LAST - _FIRST) * round_ / _ROUNDS,
                n_conditions * ratio ** (1 - round_ / _ROUNDS),
                round_ in _ROUNDS_THAT_DROP_RULES,
            )
            for round_ in range(1, _ROUNDS + 1)
        )
        self._closed: Tensor | None = None  # (2, R, numeric): the sides that have an edge

    def __call__(self, done: float) -> None:
        self._conditions.centres.clamp_(0, 1)
        while self._rounds and done >= self._rounds[0][0]:
            _, per_rule, drops_rules = self._rounds.popleft()
            if drops_rules:
                self._drop_rules()
            self._drop_conditions(per_rule)
        if self._closed is None and done >= _SETTLED:
            self._closed = self._conditions.slopes.abs() * self._room() > 1
            self._drop_idle_conditions(self._closed)
            self._merge_default_rules()
        if self._closed is not None:
            least = self._room().clamp_(min=1e-3).reciprocal_().mul_(_MARGIN)
            self._conditions.slopes.abs_().clamp_(min=least).mul_(self._closed)
            if done == 1:
                self._drop_idle_conditions(self._closed)

    def _room(self) -> Tensor:
        """The distance from each centre to the two ends of the range."""
        centres = self._conditions.centres
        return torch.stack([centres, 1 - centres])

    def _drop_idle_conditions(self, closed: Tensor) -> None:
        conditions, gaps = self._conditions, self._learned_gaps
        least, most = conditions.cost_span(torch.zeros_like(gaps))
        least[:, : closed.shape[2]] = 0
        kept = most - least > _MARGIN
        kept[:, : closed.shape[2]] = closed.any(0)
        # A gap starts at cost 1, so only more than that shows that it is evidence.
        gap_costs = conditions.slot_roots[:, conditions.first_slot[:-1]].square()
        kept |= gaps & least.isfinite() & ((gap_costs - least).abs() > 2)
        self._keep(kept, self._saliency()[1])

    def _merge_default_rules(self) -> None:
        """Rules with no condition become one."""
        consequents = self._module.consequents
        logs = consequents.log_weights
        bare = (~self._conditions.active.any(1) & logs.isfinite()).nonzero()[:, 0]
        if len(bare) > 1:
            mean = logs[bare].softmax(0) @ consequents.beliefs[bare]
            consequents.log_beliefs[bare[0]], logs[bare[0]] = (
                mean.clamp(min=1e-12).log(),
                logs[bare].logsumexp(0),
            )
            logs[bare[1:]] = -torch.inf

    def _drop_conditions(self, per_rule: float) -> None:
        active = self._conditions.active
        budget = per_rule * self._module.consequents.log_weights.isfinite().sum().item()
        if active.sum() > budget:
            saliency, mean_costs = self._saliency()
            best = saliency.masked_fill(~active, -1).flatten().topk(int(budget)).indices
            kept = torch.zeros_like(active).flatten().index_fill_(0, best, True)
            self._keep(kept.view_as(active), mean_costs)

    def _keep(self, kept: Tensor, mean_costs: Tensor) -> None:
        """A rule's weight takes over the mean cost of the conditions that it loses."""
        dropped = self._conditions.active & ~kept
        self._module.consequents.log_weights.sub_((mean_costs * dropped).sum(1) * _LOG_2)
        self._conditions.active &= kept

    def _saliency(self) -> tuple[Tensor, Tensor]:
        """How far answers would move if each cost gave way to its mean; and that mean. (R, T)."""
        rules = Definition(self._module)
        rows = self._lesson.sample(_ROWS_TO_JUDGE_CONDITIONS, self._generator).rows
        costs = rules.costs(self._conditions.attributes.arrange(rows))
        weights, outcomes = rules.activations(costs).clamp(min=1e-9), self._outcomes()
        dissent = torch.cdist(outcomes, weights @ outcomes).square()
        weights = weights.T.contiguous()
        mean = costs @ (weights / weights.sum(1, keepdim=True))[..., None]
        gain = costs.sub_(mean).mul_(_LOG_2).clamp_(max=20).expm1_().mul_(weights[:, None])
        saliency = gain.div_((1 + gain).clamp_(min=0.01)).square_() @ dissent[..., None]
        return rules.by_attribute(saliency[..., 0]), rules.by_attribute(mean[..., 0])

    def _outcomes(self) -> Tensor:
        """Each rule's beliefs (R, N), or its value (R, 1)."""
        beliefs, utilities = self._module.consequents.beliefs, self._loss.utilities
        return beliefs if utilities is None else beliefs @ utilities[:, None]

    def _drop_rules(self) -> None:
        """One at a time, the rule that the others miss least. Each class keeps its last rule."""
        module, outcomes = self._module, self._outcomes().double()
        size = min(_MOST_ROWS_TO_JUDGE_RULES, _CELLS_TO_JUDGE_RULES // outcomes.numel())
        # A sample may have missed the rows that need a rule.
        allowance = self._least_gain - 0.5 / max(size, 1)
        if allowance <= 0:
            return
        rows, goals, _ = self._lesson.sample(size, self._generator)
        definition = Definition(module)
        (weights,) = in_chunks(
            lambda part: [definition.activations(definition.costs(part).double())],
            definition.cells_per_row,
            self._conditions.attributes.arrange(rows),
        )
        log_weights = module.consequents.log_weights
        rules = log_weights.isfinite().nonzero()[:, 0]
        weights, outcomes = weights.T[rules, None].clamp(min=1e-12), outcomes[rules, :, None]
        if self._loss.utilities is not None:
            errors = module.infer(rows, rated=False)[0].belief @ self._loss.utilities - goals
            outcomes = outcomes / (2 * errors.square().log1p().mean() + 1e-7).sqrt()
        while len(rules) > 1:
            votes, mass = weights * outcomes, weights.sum(0)
            total = votes.sum(0)
            answer, without = total / mass, (total - votes) / (mass - weights)
            if self._loss.utilities is None:
                # Near zero, this is the loss of log likelihood.
                losses = 2 * (without.clamp(min=0).sqrt() - answer.sqrt()).square().sum(1).mean(1)
                top = outcomes[..., 0].argmax(1)
                losses[top.bincount()[top] == 1] = torch.inf
            else:
                losses = (without - answer).square().mean((1, 2))
            if not losses.min() < allowance:
                break
            kept = torch.arange(len(rules), device=rules.device) != losses.argmin()
            log_weights[rules[~kept]], self._conditions.active[rules[~kept]] = -torch.inf, False
            rules, weights, outcomes = rules[kept], weights[kept], outcomes[kept]
