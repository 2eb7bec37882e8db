"""What a module derives from its tensors, kept until one of them changes."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from torchbelief.kernels import under_transform

Value = TypeVar("Value")


class Memo:
    """A copy or a pickle of it starts empty. It misses a change through a buffer's `data`."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[list[tuple[Any, Any]], Any]] = {}

    def get(self, name: str, build: Callable[[], Value], *sources: Any) -> Value:
        """What `build` gave for the same `sources`: buffers, parameters or plain values."""
        if under_transform():  # its tensors must not outlive it
            return build()
        marks, value = self._entries.get(name, (None, None))
        if marks is None or not all(map(_unchanged, sources, marks)):
            with torch.inference_mode(False), torch.no_grad():
                marks, value = [(source, _state(source)) for source in sources], build()
            self._entries[name] = marks, value
        return value  # type: ignore[return-value]

    def __reduce__(self) -> Any:
        return Memo, ()


def _state(source: Any) -> Any:
    # Optimisers change a parameter without counting a new version.
    if type(source) is nn.Parameter:
        return source.detach().numpy().copy() if _is_comparable(source) else None
    return source._version if isinstance(source, Tensor) and not source.is_inference() else None


def _unchanged(source: Any, mark: tuple[Any, Any]) -> bool:
    old, state = mark
    if type(source) is nn.Parameter:
        if not isinstance(state, np.ndarray) or not _is_comparable(source):
            return False
        values = source.detach().numpy()
        return values.dtype == state.dtype and np.array_equal(values, state)
    if isinstance(source, Tensor):
        return source is old and _state(source) == state
    return not isinstance(old, Tensor) and source == old


def _is_comparable(parameter: Tensor) -> bool:
    """On a GPU, the comparison would make the host wait."""
    return parameter.is_cpu and parameter.dtype != torch.bfloat16
