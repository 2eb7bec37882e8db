"""A `CompactBRB` through the CPU kernel, with gradients for its parameters."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torchbelief.rules import backends
from torchbelief.rules.backends import as_array
from torchbelief.rules.compact_definition import Definition

if TYPE_CHECKING:
    from torchbelief.kernels.compact_cpu import Plan
    from torchbelief.rules.compact import CompactBRB


def obstacle(module: "CompactBRB", rows: Tensor) -> str | None:
    if torch.is_grad_enabled() and rows.requires_grad:
        return "it has no gradient for the input"
    return backends.obstacle(rows, module.consequents.log_weights.dtype)


def infer(module: "CompactBRB", rows: Tensor) -> Sequence[Tensor]:
    """Beliefs and ignorance, for float64 rows in the user's order."""
    fused = Fused(module)
    if not backends.wants_gradients(module, rows):
        shares = torch.from_numpy(fused.shares(rows))
        return shares[:-1].T, shares[-1]
    shares, arranged = (
        _Kernel.apply(fused, rows, *fused.parameters),
        module.conditions.attributes.arrange,
    )
    return backends.twice_differentiable(
        [shares[:-1].T, shares[-1]],
        lambda: fused.definition.infer(arranged(rows)),
        *fused.parameters,
    )


class Fused:
    """The module as it is now. Methods take float64 rows in the user's order."""

    def __init__(self, module: "CompactBRB") -> None:
        conditions, consequents = module.conditions, module.consequents
        self.definition = Definition(module)
        self.parameters = (
            conditions.centres,
            conditions.slopes,
            conditions.slot_roots,
            consequents.log_weights,
            consequents.log_beliefs,
        )
        sources = conditions.active, conditions.attributes.references
        self._plan = module.memo.get("plan", lambda: _plan(module), *sources)
        self._rules = list(map(as_array, self.definition.rules))

    def shares(self, rows: Tensor) -> np.ndarray:
        """(N + 1, Q): beliefs, and last the ignorance."""
        return self._plan.beliefs(self._rules, rows.numpy(force=True))

    def pull_back(self, rows: Tensor, upstream: np.ndarray, strain: np.ndarray) -> list[np.ndarray]:
        """From the gradient of `shares` to those of `parameters`.

        `strain` (Q,) also draws conditions towards the rows that their rules answer: see
        the kernel's `gradient`.
        """
        from torchbelief.kernels.compact_gradient_cpu import gradient

        given = rows.numpy(force=True), upstream, strain
        found, plausibility = gradient(self._plan, self._rules, *given), self._rules[-1]
        beliefs = plausibility[:, :-1] - plausibility[:, -1:]
        pull = found.plausibility[:, :-1] * beliefs
        mean = pull.sum(1, keepdims=True) / np.maximum(beliefs.sum(1, keepdims=True), 1e-30)
        return [
            found.centre,
            2 * as_array(self.parameters[1]) * found.sharpness,
            2 * as_array(self.parameters[2]) * found.slots,
            found.bias / -math.log(2),
            pull - beliefs * mean,
        ]


def _plan(module: "CompactBRB") -> "Plan":
    from torchbelief.kernels.compact_cpu import Layout, Plan

    conditions = module.conditions
    layout = conditions.attributes.order, conditions.attributes.references, conditions.first_slot
    return Plan(Layout(*map(Tensor.numpy, layout)), conditions.active.numpy())


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, fused: Fused, rows: Tensor, *parameters: Tensor) -> Tensor:
        context.fused = fused
        context.save_for_backward(rows, *parameters)  # so that a change to them is noticed
        return torch.from_numpy(fused.shares(rows))

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        rows = context.saved_tensors[0]
        found = context.fused.pull_back(rows, as_array(upstream), np.zeros(len(rows), np.float32))
        return None, None, *map(torch.from_numpy, found)
