"""A `CompactBRB` through the CPU kernel, with gradients for its parameters."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

if TYPE_CHECKING:
    from torchbelief.rules.compact import CompactBRB


def obstacle(module: "CompactBRB", rows: Tensor) -> str | None:
    if torch.is_grad_enabled() and rows.requires_grad:
        return "it has no gradient for the input"
    if module.consequents.log_weights.dtype != torch.float32:
        return "it needs dtype float32"
    return None if rows.is_cpu else f"there is no kernel for device {rows.device}"


class Fused:
    """Follows the module's parameters, for the conditions that it has now."""

    def __init__(self, module: "CompactBRB") -> None:
        from torchbelief.kernels.compact_cpu import Layout, Plan

        self._conditions, self._consequents = module.conditions, module.consequents
        attributes = self._conditions.attributes
        layout = attributes.order, attributes.references, self._conditions.first_slot
        self._plan = Plan(Layout(*map(Tensor.numpy, layout)), self._conditions.active.numpy())

    def __call__(self, rows: Tensor, strain: Tensor | None = None) -> Tensor:
        """(N + 1, Q): beliefs, and last the ignorance, for float64 rows in the user's order.

        With `strain` (Q,), the backward pass also draws conditions towards the rows that their
        rules answer: see `Plan.gradient`.
        """
        conditions, consequents = self._conditions, self._consequents
        return _Kernel.apply(
            self._plan,
            rows.detach(),
            strain,
            conditions.centres,
            conditions.slopes.square(),
            conditions.slot_roots.square(),
            consequents.log_weights / -math.log(2),
            consequents.plausibilities,
        )


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, plan: Any, rows: Tensor, strain: Any, *rules: Tensor) -> Tensor:
        context.plan, context.strain = plan, strain
        context.save_for_backward(rows, *rules)
        return torch.from_numpy(plan.beliefs(_arrays(rules), rows.numpy()))

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> Any:
        rows, *rules = context.saved_tensors
        strain = upstream.new_zeros(len(rows)) if context.strain is None else context.strain
        found = context.plan.gradient(_arrays(rules), rows.numpy(), *_arrays([upstream, strain]))
        return None, None, None, *map(torch.from_numpy, found)


def _arrays(tensors: Any) -> list[Any]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]
