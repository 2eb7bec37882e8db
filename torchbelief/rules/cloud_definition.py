"""What a `CloudBRB` computes, in plain torch: on any device, and with autograd."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from torchbelief.rules.cloud_membership import NEVER, OTHER_CATEGORY

if TYPE_CHECKING:
    from torchbelief.rules.cloud import CloudBRB

# A rule fires above this: a cloud's membership three entropies out; or all but zero, in a product.
THRESHOLDS = {"average": math.exp(-4.5), "geometric": math.exp(-59)}
# Up to this many, a matrix product adds up terms by class sooner than indexing does.
_FEW_GRADES = 32


class Layout(NamedTuple):
    """Most rules believe in one class, so only the B beliefs that are not zero are listed."""

    rule: Tensor  # (B,)
    grade: Tensor  # (B,)
    belief: Tensor  # (B,)
    totals: Tensor  # (R,)
    tests: Tensor  # (R, T): 1 where a rule has a condition
    tests_all: bool

    @classmethod
    def of(cls, module: "CloudBRB") -> "Layout":
        named, beliefs, dtype = module.antecedents, module.beliefs, module.rule_logits.dtype

        def build() -> "Layout":
            rule, grade = beliefs.nonzero().T.contiguous()
            values = beliefs[rule, grade], beliefs.sum(1), named >= 0
            return cls._make([rule, grade, *(v.to(dtype) for v in values), bool(values[2].all())])

        return module.memo.get("layout", build, named, beliefs, dtype)


class Definition:
    """A module's rules, laid out for many chunks of rows. Weights may have leading batch axes.

    Rows are on the last axis, where picking and adding up rules moves whole lines of memory.
    """

    def __init__(self, module: "CloudBRB") -> None:
        self._module, self._sets, self._layout = module, module.memberships, Layout.of(module)
        self._dtype = module.rule_logits.dtype
        self.cells_per_row = len(self._layout.rule) + len(self._sets.owner)

    def nearest(self, rows: Tensor, weights: Tensor) -> Tensor:
        """The weighted squared distance to the nearest rule."""
        squared = self._sets.squared_distances(rows).to(self._dtype)
        sums = self._per_rule(rows, squared, weights, same=0, other=OTHER_CATEGORY**2)
        return (sums + (1 - self._layout.tests) @ weights[:, None]).amin(0)

    def matches(self, rows: Tensor, weights: Tensor) -> Tensor:
        """(..., R, Q); zero where a rule does not fire."""
        logs, present = self._sets.logs(rows).to(self._dtype), ~rows.isnan()
        if self._module.matching == "average":
            degrees = logs.exp() * present[:, self._sets.owner]
            match = self._per_rule(rows, degrees, weights, same=1, other=0)
        else:
            mean = self._per_rule(rows, logs, weights, same=0, other=NEVER)
            # On a GPU, dividing costs less than waiting to learn whether there is a gap.
            if not (self._layout.tests_all and rows.is_cpu and present.all()):
                share = self._layout.tests @ (weights[..., None] * present.T)
                mean = (mean / share.masked_fill(share == 0, 1)).masked_fill(share == 0, -torch.inf)
            match = mean.clamp(min=-60).exp()
        return nn.functional.threshold(match, THRESHOLDS[self._module.matching], 0)

    def support(self, rows: Tensor, rule_weights: Tensor, attribute_weights: Tensor) -> Tensor:
        """(..., Q, N): each class's sum of log(1 + mass / ignorance) over the discounted rules."""
        layout, least = self._layout, torch.finfo(self._dtype).eps
        activation = self.matches(rows, attribute_weights) * rule_weights[..., None]
        odds = activation / (1 - activation * layout.totals[:, None]).clamp(min=least)
        terms = (odds.index_select(-2, layout.rule) * layout.belief[:, None]).log1p()
        if self._module.n_grades <= _FEW_GRADES:
            grades = torch.arange(self._module.n_grades, device=rows.device)
            return ((layout.grade == grades[:, None]).to(self._dtype) @ terms).mT
        sums = terms.new_zeros(*terms.shape[:-2], self._module.n_grades, len(rows))
        return sums.index_add(-2, layout.grade, terms).mT

    @cached_property
    def _names(self) -> Tensor:
        """(R, S)"""
        named = self._module.antecedents[:, self._sets.owner]
        return (named == self._sets.number).to(self._dtype)

    def _per_rule(
        self, rows: Tensor, by_set: Tensor, weights: Tensor, same: float, other: float
    ) -> Tensor:
        """Each rule's weighted sum (..., R, Q) of a value (Q, S) of its sets.

        A coded attribute's value is `same` in the rule's category, and `other` in any other.
        """
        sums = self._names @ (by_set.T * weights[..., self._sets.owner, None])
        for attribute in self._sets.coded:
            codes, named = rows[:, attribute], self._module.antecedents[:, attribute, None]
            values = sums.new_full((), same).where(codes == named, other)
            values.masked_fill_(codes.isnan() | (named < 0), 0)
            sums = sums.addcmul(values, weights[..., attribute, None, None])
        return sums
