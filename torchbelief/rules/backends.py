"""Where a module's kernel cannot run, and derivatives that it does not have."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchbelief.kernels import under_transform

NO_GRADIENTS = "it has no gradients; call the module under torch.no_grad()"


def wants_gradients(module: nn.Module, rows: Tensor) -> bool:
    return torch.is_grad_enabled() and any(t.requires_grad for t in (rows, *module.parameters()))


def obstacle(rows: Tensor, dtype: torch.dtype | None, cuda: bool = False) -> str | None:
    """What stops any kernel. `dtype` is the module's, unless its kernel serves all."""
    if dtype not in (None, torch.float32):
        return "it needs dtype float32"
    if under_transform():
        return "it serves neither torch.func, forward-mode derivatives nor tracing"
    if not (rows.is_cpu or (cuda and rows.is_cuda)):
        return f"there is no kernel for device {rows.device}"
    return None


def as_array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy(force=True))


def twice_differentiable(
    fused: Sequence[Tensor], definition: Callable[[], Sequence[Tensor]], *inputs: Tensor
) -> Sequence[Tensor]:
    """A kernel's outputs. A backward pass that is batched or builds a graph takes `definition`."""
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    return _Detour.apply(definition, len(fused), *fused, *leaves)


class _Detour(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, definition: Any, n_outputs: int, *tensors: Tensor) -> Any:
        context.definition = definition
        context.save_for_backward(*tensors[n_outputs:])
        return tuple(tensor.clone() for tensor in tensors[:n_outputs])

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        leaves, graph = context.saved_tensors, torch.is_grad_enabled()
        batched = any(map(torch._C._functorch.is_legacy_batchedtensor, upstream))
        if not (graph or batched or under_transform()):
            return None, None, *upstream, *[None] * len(leaves)
        with torch.enable_grad():
            pairs = zip(context.definition(), upstream, strict=True)
        outputs, pulls = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
        found = torch.autograd.grad(
            outputs, leaves, pulls, retain_graph=True, create_graph=graph, materialize_grads=True
        )
        return None, None, *[None] * len(upstream), *found
