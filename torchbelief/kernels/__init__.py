"""Private fused replacements for hot functions: Numba on the CPU, Triton on CUDA.

Nothing is imported here, so that each compiler loads only when its device is used.
"""


def use_kernel(backend: str, obstacle: str | None) -> bool:
    """A backend that is requested by name runs or raises."""
    if backend not in ("auto", "fused", "torch"):
        raise ValueError(f"backend must be 'auto', 'fused' or 'torch'; found {backend!r}")
    if obstacle and backend == "fused":
        raise ValueError(f"backend='fused' cannot run: {obstacle}")
    return backend != "torch" and not obstacle
