"""A `CloudBRB` through the CPU kernel."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torchbelief.rules import backends
from torchbelief.rules.cloud_definition import THRESHOLDS, Layout
from torchbelief.rules.cloud_membership import NEVER, OTHER_CATEGORY

if TYPE_CHECKING:
    from torchbelief.rules.cloud import CloudBRB


def obstacle(module: "CloudBRB", rows: Tensor) -> str | None:
    if backends.wants_gradients(module, rows):
        return backends.NO_GRADIENTS
    return backends.obstacle(rows, module.rule_logits.dtype)


class Fused:
    """Methods of `Definition`. For training, `support` has gradients for the weights.

    A table has a column for each set, one for each attribute that a rule leaves out, one of zeros,
    and then those of the coded attributes.
    """

    def __init__(self, module: "CloudBRB") -> None:
        self._module, self._sets, self._layout = module, module.memberships, Layout.of(module)
        sources = module.antecedents, module.beliefs
        self._conditions, self._starts = module.memo.get("slots", self._lay_out, *sources)
        # A chunk must hold a few blocks of rows for each thread.
        self.cells_per_row = (len(self._sets.owner) + module.n_grades) // 4 + 1

    def nearest(self, rows: Tensor, weights: Tensor) -> Tensor:
        from torchbelief.kernels import cloud_cpu

        squared, present = self._sets.squared_distances(rows).float(), weights * ~rows.isnan()
        table = self._table(rows, squared, present, 0, OTHER_CATEGORY**2, unnamed=weights)
        return cloud_cpu.least_sums(self._conditions, table)

    def support(self, rows: Tensor, rule_weights: Tensor, attribute_weights: Tensor) -> Tensor:
        from torchbelief.kernels import cloud_cpu

        module, layout, order = self._module, self._layout, None
        if self._sets.coded and len(rows) > 1:  # a block then skips most other categories' rules
            rows = rows[order := rows[:, self._sets.coded[0]].argsort()]
        logs, present = self._sets.logs(rows).float(), attribute_weights * ~rows.isnan()
        geometric, shares = module.matching == "geometric", None
        if not geometric:
            table = self._table(rows, logs.exp(), present, 1, 0)
        elif layout.tests_all and (total := present.sum(1, keepdim=True)).all():
            table = self._table(rows, logs, present / total, 0, NEVER)
        else:
            table = self._table(rows, logs, present, 0, NEVER)
            shares = self._table(rows, torch.ones_like(logs), present, 1, 1)
        fields = layout.totals, self._starts, layout.grade, layout.belief
        rules = cloud_cpu.Rules._make(
            [
                *(own.numpy(force=True) for own in (rule_weights, *fields)),
                geometric,
                THRESHOLDS[module.matching],
            ]
        )
        given = self._conditions, rules, table, shares, module.n_grades
        wanted = torch.is_grad_enabled()
        found = _Kernel.apply(*given, rule_weights) if wanted else cloud_cpu.support(*given)
        return found if order is None else torch.empty_like(found).index_copy_(0, order, found)

    def _table(
        self,
        rows: Tensor,
        by_set: Tensor,
        weights: Tensor,
        same: float,
        other: float,
        unnamed: Tensor | None = None,
    ) -> Tensor:
        """As in `Definition._per_rule`, with `weights` (Q, T) that are zero for a gap."""
        rest = weights.new_zeros(len(rows), rows.shape[1] + 1)
        if unnamed is not None:
            rest[:, :-1] = unnamed
        parts = [by_set.mul_(self._sets.by_set(weights)), rest]
        for attribute in self._sets.coded[::-1]:
            codes, weight = rows[:, attribute, None], weights[:, attribute, None]
            parts += [codes.where(codes % 1 == 0, -1).float(), weight * same, weight * other]
        return torch.cat([part.T for part in parts]).T

    def _lay_out(self) -> tuple[Any, Tensor]:
        from torchbelief.kernels.cloud_cpu import Conditions

        named, sets = self._module.antecedents.numpy(), self._sets
        n_sets, attributes = len(sets.owner), np.arange(named.shape[1])
        slots = named + np.searchsorted(sets.owner.numpy(), attributes)
        slots[:, sets.coded] = n_sets + len(attributes)
        slots = np.where(named >= 0, slots, n_sets + attributes)
        rules = torch.arange(len(named) + 1, device="cpu")
        conditions = slots.astype(np.uint32, "C"), named[:, sets.coded].astype(np.float32, "C")
        return Conditions(*conditions), torch.searchsorted(self._layout.rule, rules)


class _Kernel(torch.autograd.Function):
    """From the arguments of `cloud_cpu.support`, and the rule weights that are in them."""

    @staticmethod
    def forward(context: Any, *arguments: Any) -> Tensor:
        from torchbelief.kernels import cloud_cpu

        context.arguments = arguments[:4]
        return cloud_cpu.support(*arguments[:5])

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        from torchbelief.kernels.cloud_gradient_cpu import gradient

        conditions, rules, table, shares = context.arguments
        of_table, of_shares, of_weights = gradient(conditions, rules, table, shares, upstream)
        return None, None, of_table, of_shares, None, of_weights
