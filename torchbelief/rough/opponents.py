"""The one place that chooses how rows of another class are sought within a radius."""

from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbelief.devices import as_device
from torchbelief.kernels import use_kernel
from torchbelief.rough import metrics


class Opponents:
    """Each kernel's layout of the table is made when it is first needed."""

    def __init__(
        self,
        values: np.ndarray,
        nominal: np.ndarray,
        labels: np.ndarray,
        radius: float,
        metric: str,
        device: Any,
        backend: str,
    ) -> None:
        self._table, self._radius, self._metric = (values, nominal, labels), radius, metric
        self._device = as_device(device)
        lacks_triton = self._device.type == "cuda" and find_spec("triton") is None
        self._fused = use_kernel(backend, "Triton is not installed" if lacks_triton else None)
        self.uses_index = self._fused and self._device.type == "cpu"

    def exist(self, subsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(P, len(rows))."""
        if self.uses_index:
            return self._index.opponents(subsets, rows) >= 0
        given = (torch.tensor(own, device=self._device) for own in (subsets, rows))
        return (self.on_cuda if self._fused else self.by_definition)(*given).numpy(force=True)

    def find(self, subset: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """An opponent of each row, or -1. Only the CPU kernel says which row it is."""
        return self._index.opponents(subset[None], rows)[0]

    def by_definition(self, subsets: Tensor, rows: Tensor) -> Tensor:
        return metrics.has_opponent(self._points, subsets, self._radius, self._metric, rows)

    def on_cuda(self, subsets: Tensor, rows: Tensor) -> Tensor:
        """In float32. Rows that rounding leaves in doubt are done again."""
        found, doubtful = self._screen(subsets, rows)
        if len(redone := doubtful.any(0).nonzero()[:, 0]):
            found[:, redone] = self.by_definition(subsets, rows[redone])
        return found

    @cached_property
    def _index(self) -> Any:
        from torchbelief.kernels.neighbors_cpu import Index

        return Index(*self._table, self._radius * metrics.CLOSED, self._metric)

    @cached_property
    def _screen(self) -> Any:
        from torchbelief.kernels.neighbors_cuda import Screen

        values, nominal, labels = self._points
        return Screen(values, nominal, labels, self._radius * metrics.CLOSED, self._metric)

    @cached_property
    def _points(self) -> metrics.Points:
        return metrics.Points(*(torch.tensor(own, device=self._device) for own in self._table))
