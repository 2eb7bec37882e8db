"""What the rules of a `CloudBRB` say of some rows: in plain torch, and through the CPU kernel."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from torchbelief.rules.cloud import CloudBRB

# A rule fires above this: a cloud's membership three entropies out; or all but zero, in a product.
_THRESHOLDS = {"average": math.exp(-4.5), "geometric": math.exp(-59)}


class Evidence:
    """A module's rules, laid out for many chunks of rows. Weights may have leading batch axes."""

    def __init__(self, module: "CloudBRB") -> None:
        self._module, self._sets = module, module.memberships
        self._dtype = dtype = module.rule_logits.dtype
        named, owner = module.antecedents, self._sets.owner
        self._tests = (named.T >= 0).to(dtype)
        self._tests_all = bool(self._tests.all())
        # Most rules believe in one class, so only the beliefs that are not zero are listed.
        self._rule, self._grade = module.beliefs.nonzero().unbind(1)
        self._belief = module.beliefs[self._rule, self._grade].to(dtype)
        self._totals = module.beliefs.sum(1).to(dtype)
        self.cells_per_row = len(self._rule) + len(owner)

    @cached_property
    def _names(self) -> Tensor:
        """(S, R)"""
        named = self._module.antecedents.T[self._sets.owner]
        return (named == self._sets.number[:, None]).to(self._dtype)

    def nearest(self, rows: Tensor, weights: Tensor) -> Tensor:
        """The weighted squared distance to the nearest rule."""
        squared = self._sets.squared_distances(rows).to(weights.dtype)
        return self.per_rule(squared, weights, unnamed=1).amin(1)

    def per_rule(self, by_set: Tensor, weights: Tensor, unnamed: float = 0) -> Tensor:
        """Each rule's weighted sum (..., Q, R) of a value (Q, S) of its sets, or else `unnamed`."""
        sums = (by_set * weights[..., None, self._sets.owner]) @ self._names
        return sums + unnamed * weights[..., None, :] @ (1 - self._tests) if unnamed else sums

    def matches(self, rows: Tensor, weights: Tensor) -> Tensor:
        """(..., Q, R); zero where a rule does not fire."""
        logs = self._sets.logs(rows).to(self._dtype)
        present = ~rows.isnan()
        if self._module.matching == "average":
            match = self.per_rule(logs.exp() * present[:, self._sets.owner], weights)
        else:
            mean = self.per_rule(logs, weights)
            if not (self._tests_all and present.all()):
                share = (weights[..., None, :] * present) @ self._tests
                mean = (mean / share.masked_fill(share == 0, 1)).masked_fill(share == 0, -torch.inf)
            match = mean.clamp(min=-60).exp()
        return nn.functional.threshold(match, _THRESHOLDS[self._module.matching], 0)

    def support(self, rows: Tensor, rule_weights: Tensor, attribute_weights: Tensor) -> Tensor:
        """(..., Q, N): each class's sum of log(1 + mass / ignorance) over the discounted rules."""
        activation = self.matches(rows, attribute_weights) * rule_weights[..., None, :]
        odds = activation / (1 - activation * self._totals).clamp(min=torch.finfo(self._dtype).eps)
        terms = (odds.index_select(-1, self._rule) * self._belief).log1p()
        return terms.new_zeros(*terms.shape[:-1], self._module.n_grades).index_add(
            -1, self._grade, terms
        )


def obstacle(module: "CloudBRB", rows: Tensor) -> str | None:
    if torch.is_grad_enabled() and any(own.requires_grad for own in (rows, *module.parameters())):
        return "it has no gradients; call the module under torch.no_grad()"
    if module.rule_logits.dtype != torch.float32:
        return "it needs dtype float32"
    return None if rows.is_cpu else f"there is no kernel for device {rows.device}"


class Fused(Evidence):
    """A table has a column for each set, and then one for each attribute that a rule leaves out."""

    def __init__(self, module: "CloudBRB") -> None:
        super().__init__(module)
        named, sizes = module.antecedents, self._sets.sizes
        unnamed = len(self._sets.owner) + torch.arange(len(sizes), device=sizes.device)
        self._slots = (named + (sizes.cumsum(0) - sizes)).where(named >= 0, unnamed).int().numpy()
        self.cells_per_row = len(self._sets.owner) + module.n_grades

    def nearest(self, rows: Tensor, weights: Tensor) -> Tensor:
        from torchbelief.kernels import cloud_cpu

        squared = self._sets.squared_distances(rows).float() * weights[self._sets.owner]
        table = torch.cat([squared, weights.expand(len(rows), -1)], 1)
        return torch.from_numpy(cloud_cpu.least_sums(self._slots, table.numpy(force=True)))

    def support(self, rows: Tensor, rule_weights: Tensor, attribute_weights: Tensor) -> Tensor:
        from torchbelief.kernels import cloud_cpu

        module, n_columns = self._module, rows.shape[1]
        geometric, logs = module.matching == "geometric", self._sets.logs(rows).float()
        present = attribute_weights * ~rows.isnan()
        weights, shares = present[:, self._sets.owner], None
        table = (logs if geometric else logs.exp()) * weights
        if geometric and self._tests_all:
            table = (table / present.sum(1, keepdim=True)).nan_to_num_(-60)
        elif geometric:
            shares = nn.functional.pad(weights, (0, n_columns)).numpy(force=True)
        starts = torch.searchsorted(
            self._rule.contiguous(), torch.arange(module.n_rules + 1, device="cpu")
        )
        fields = rule_weights, self._totals, starts, self._grade, self._belief
        rules = cloud_cpu.Rules._make(
            [
                self._slots,
                *(own.contiguous().numpy(force=True) for own in fields),
                geometric,
                _THRESHOLDS[module.matching],
            ]
        )
        table = nn.functional.pad(table, (0, n_columns))
        return torch.from_numpy(
            cloud_cpu.support(rules, table.numpy(force=True), shares, module.n_grades)
        )
