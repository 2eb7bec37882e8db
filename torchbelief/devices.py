"""Checking the device that a user names."""

from typing import Any

import torch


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
