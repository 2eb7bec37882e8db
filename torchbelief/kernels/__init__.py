"""Private fused replacements for hot functions: Numba on the CPU, Triton on CUDA.

No kernel is imported here, so that each compiler loads only when its device is used.
"""

import torch


def under_transform() -> bool:
    """Whether `torch.func`, forward-mode autograd or a trace is at work. No kernel serves those."""
    return (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._is_tracing()
    )


def use_kernel(backend: str, obstacle: str | None) -> bool:
    """A backend that is requested by name runs or raises."""
    if backend not in ("auto", "fused", "torch"):
        raise ValueError(f"backend must be 'auto', 'fused' or 'torch'; found {backend!r}")
    if obstacle and backend == "fused":
        raise ValueError(f"backend='fused' cannot run: {obstacle}")
    return backend != "torch" and not obstacle
