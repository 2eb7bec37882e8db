"""What an `EBRB` computes, in plain float64 torch: on any device, and with autograd."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torchbelief.evidence.belief import Belief
from torchbelief.evidence.combination import combine_adjacent
from torchbelief.rules.activation import activate_dynamically, cut_off, keep_strongest, share_out
from torchbelief.rules.chunks import in_chunks
from torchbelief.rules.matching import Antecedents, log_similarity

if TYPE_CHECKING:
    from torchbelief.rules.ebrb import EBRB


class Definition:
    """A module's rules and weights as they are now. Methods take what `EBRB.queries` gives."""

    def __init__(self, module: "EBRB") -> None:
        self._module = module
        self.sigma = module.sigma
        self.log_weight = module.log_rule_weights.to(torch.float64, copy=True)
        self._grade, self._fraction = module.consequents()

    @cached_property
    def _rules(self) -> Antecedents:
        return self._module.antecedents()

    def infer(self, rows: Tensor, weights: Tensor) -> tuple[Belief[Tensor], Tensor]:
        """The joint belief, and the weighted squared distance to the nearest rule."""
        module = self._module

        def of_chunk(rows: Tensor, weights: Tensor) -> Sequence[Tensor]:
            score, distance, second_pass = self._scores(rows, weights)
            joint = self._combine(score, slice(None))
            return joint.belief, joint.ignorance, second_pass, distance.amin(1)

        belief, ignorance, second_pass, nearest = in_chunks(
            of_chunk, len(module.rows), rows, weights
        )
        dtype = module.log_sigma.dtype
        return Belief(belief.to(dtype), ignorance.to(dtype), second_pass=second_pass), nearest

    def second_pass_among(self, rows: Tensor, weights: Tensor, rules: Tensor) -> Sequence[Tensor]:
        """The second pass's beliefs from `rules` (Q, K) alone; and whether it kept the last."""

        def of_chunk(rows: Tensor, weights: Tensor, rules: Tensor) -> Sequence[Tensor]:
            distance = self._rules.distance_to(*self._module.encode(rows), weights, rules)
            score = self._second_pass(distance, rules)
            return self._combine(score, rules).belief, score[:, -1].isfinite()

        cells = rules.shape[1] * (self._rules.vectors[0].numel() + rows.shape[1]) // 4 + 1
        return in_chunks(of_chunk, cells, rows, weights, rules)

    def strongest_rules(self, rows: Tensor, weights: Tensor, k: int) -> Sequence[Tensor]:
        log_counts = self._module.counts.log()

        def of_chunk(rows: Tensor, weights: Tensor) -> Sequence[Tensor]:
            return share_out(self._scores(rows, weights)[0] + log_counts).topk(k)

        return in_chunks(of_chunk, len(log_counts), rows, weights)

    def activation_rate(self, rows: Tensor, weights: Tensor) -> Tensor:
        counts = self._module.counts

        def of_chunk(rows: Tensor, weights: Tensor) -> Sequence[Tensor]:
            score, _, second_pass = self._scores(rows, weights)
            return [(score.isfinite() & ~second_pass[:, None]).double() @ counts / counts.sum()]

        return in_chunks(of_chunk, len(counts), rows, weights)[0]

    def search(
        self, rows: Tensor, weights: Tensor, log_weight: Tensor, k: int, gaussian: bool = False
    ) -> Sequence[Tensor]:
        """Each row's `k` largest log activations at sigma 1, descending, and their rules.

        With `gaussian`, the module's own matching gives way to that of the second pass.
        """

        def of_chunk(rows: Tensor, weights: Tensor) -> Sequence[Tensor]:
            inputs = *self._module.encode(rows), weights
            if gaussian:
                log_match = log_similarity(self._rules.distance(*inputs), "gaussian", 1.0)
            else:
                log_match = self._rules.log_match(*inputs, 1.0)[0]
            return (log_match + log_weight).topk(k)

        return in_chunks(of_chunk, len(log_weight), rows, weights)

    def _scores(self, rows: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log activations and distances, both (Q, R), and which rows took the second pass."""
        module, inputs = self._module, (*self._module.encode(rows), weights)
        if module.activation == "dynamic":
            log_match, distance = self._rules.log_match(*inputs, self.sigma)
            top_grade = (
                self._grade if self._fraction is None else self._grade + (self._fraction > 0.5)
            )
            score = activate_dynamically(
                log_match, self.log_weight, module.counts, top_grade, module.n_grades
            )
        else:
            score, distance = self._rules.log_match(*inputs, self.sigma, self.log_weight)
        score = cut_off(score, module.min_activation)
        if module.second_pass is None or not module.can_fire_nothing:
            return score, distance, rows.new_zeros(len(rows), dtype=torch.bool)
        silent = score.amax(1).isneginf()
        wide = self._second_pass(distance[silent], slice(None))
        return score.index_put((silent,), wide), distance, silent

    def _second_pass(self, distance: Tensor, rules: Tensor | slice) -> Tensor:
        module = self._module
        score = log_similarity(distance, "gaussian", module.second_sigma) + self.log_weight[rules]
        return keep_strongest(score, module.counts[rules], module.second_pass or 1)

    def _combine(self, score: Tensor, rules: Tensor | slice) -> Belief[Tensor]:
        module, counts = self._module, self._module.counts[rules]
        fraction = None if self._fraction is None else self._fraction[rules]
        copied = module.memo.get("copied", lambda: bool(module.counts.max() > 1), module.counts)
        shares = share_out(score, counts) if copied or module.can_fire_nothing else score.softmax(1)
        return combine_adjacent(shares, self._grade[rules], fraction, counts, module.n_grades)
