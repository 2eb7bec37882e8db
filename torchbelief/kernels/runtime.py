"""Compiling Numba kernels, and running them on as many threads as torch uses."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np
import torch

# Waking a thread costs about as much as this many multiply-adds.
_WORK_PER_TASK = 4_000_000
# Kernels allocate nothing. Without Numba's runtime, passing an array costs no atomic count.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, without the GIL, and keep the result on disk where that is possible."""
    try:
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package nor the home folder is writable
        return numba.njit(nogil=True, **_OPTIONS)(function)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call, and inline it there."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def reducing_helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `helper` whose sums and products may be reordered, so that their loops are vectorised."""
    options = {**_OPTIONS, "fastmath": {"reassoc", "contract", "nsz"}}
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **options)(function)


# Numba's own thread pool resets torch's thread count and kills forked children.
@cache
def _pool(n_threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_threads, thread_name_prefix="torchbelief")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_in_parts(
    task: Callable[[int, int], None], n_rows: int, work_per_row: int, most_rows: int
) -> None:
    """Call ``task(first, last)`` over all rows: on several threads, or inline for a small job."""
    n_threads = min(torch.get_num_threads(), n_rows, n_rows * work_per_row // _WORK_PER_TASK) or 1
    if n_threads == 1 and 0 < n_rows <= most_rows:
        return task(0, n_rows)
    n_tasks = math.ceil(n_rows / most_rows / n_threads) * n_threads
    edges = [n_rows * part // max(n_tasks, 1) for part in range(n_tasks + 1)]
    run: Any = map if n_threads == 1 else _pool(torch.get_num_threads()).map
    list(run(task, edges[:-1], edges[1:]))


def aligned(*shape: int) -> np.ndarray:
    """An empty float32 array that starts a cache line, so that no load of lanes straddles two."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()


def as_arrays(fields: Any) -> Any:
    """A named tuple with its tensors as arrays, which is what kernels take."""
    return type(fields)(
        *(f.numpy(force=True) if isinstance(f, torch.Tensor) else f for f in fields)
    )
