"""A fixed sparse matrix that multiplies vectors on any device."""

import warnings
from functools import cached_property
from typing import Any

import torch
from torch import Tensor


def as_sparse_tensor(host: Any, device: torch.device) -> Tensor:
    """A SciPy matrix as a torch CSR tensor."""
    host = host.tocsr()
    starts, columns, entries = (
        torch.from_numpy(part).to(device) for part in (host.indptr, host.indices, host.data)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        return torch.sparse_csr_tensor(starts, columns, entries, host.shape, device=device)


class Matrix:
    """With `on_host`, SciPy multiplies: it needs no transposed copy."""

    def __init__(self, host: Any, device: torch.device, on_host: bool) -> None:
        self.host, self.device, self.on_host = host, device, on_host

    def __matmul__(self, vector: Tensor) -> Tensor:
        if self.on_host:
            return torch.from_numpy(self.host @ vector.numpy())
        return self._tensor @ vector if self.host.nnz else vector.new_zeros(self.host.shape[0])

    @cached_property
    def T(self) -> "Matrix":
        return Matrix(self.host.T, self.device, self.on_host)

    @cached_property
    def _tensor(self) -> Tensor:
        return as_sparse_tensor(self.host, self.device)
