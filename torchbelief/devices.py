"""Checking the device that a user names, and two mends to the C libraries under torch."""

import ctypes
import os
from contextlib import suppress
from functools import cache
from typing import Any

import torch

_SOFT_PAUSE = 1


def as_device(device: Any) -> torch.device:
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError("device must be 'cpu', 'cuda' or 'cuda:N'")
    if device.type == "cpu":
        return torch.device("cpu")
    if (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device {device} is not available: torch finds no such CUDA device")
    return torch.device(
        "cuda", torch.cuda.current_device() if device.index is None else device.index
    )


@cache
def keep_freed_memory() -> None:
    """Call before a loop whose steps each make and free tensors of a few MB.

    glibc hands such memory back to the system at every step, which makes a loop up to four times
    slower. It stops once it has seen a larger block freed, of up to 32 MB, even an unused one.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def _release_threads() -> None:
    """A forked child would wait for ever on GNU OpenMP's threads. They restart when next needed."""
    with suppress(OSError, AttributeError):  # another OpenMP, which has no such fault
        ctypes.CDLL(torch._C.__file__).omp_pause_resource_all(_SOFT_PAUSE)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_release_threads)
