"""Sums over subsets and supersets, along a last axis of 2**N, and their Möbius inverses."""

from functools import cache, reduce

import torch
from torch import Tensor

# Each transform is a Kronecker power of a 2 x 2 matrix. A few elements at a time, as one matrix
# product, take far fewer passes over memory than one element at a time.
_ELEMENTS_PER_PASS = 4


def frame_size(values: Tensor) -> int:
    return values.shape[-1].bit_length() - 1


def sum_over_supersets(values: Tensor, inverse: bool = False) -> Tensor:
    return _transform(values, supersets=True, inverse=inverse)


def sum_over_subsets(values: Tensor, inverse: bool = False) -> Tensor:
    return _transform(values, supersets=False, inverse=inverse)


def singletons(n_elements: int, device: torch.device) -> Tensor:
    return 1 << torch.arange(n_elements, device=device)


def _transform(values: Tensor, supersets: bool, inverse: bool) -> Tensor:
    shape, n_elements = values.shape, frame_size(values)
    for done in range(0, n_elements, _ELEMENTS_PER_PASS):
        size = min(_ELEMENTS_PER_PASS, n_elements - done)
        matrix = _matrix(size, supersets, inverse, values.dtype, values.device)
        if done == 0:
            values = values.reshape(-1, 2**size) @ matrix.T
        else:
            values = matrix @ values.reshape(-1, 2**size, 2**done)
    return values.reshape(shape)


@cache
@torch.inference_mode(False)
def _matrix(
    n_elements: int, supersets: bool, inverse: bool, dtype: torch.dtype, device: torch.device
) -> Tensor:
    step = torch.tensor([[1, -1 if inverse else 1], [0, 1]], dtype=dtype, device=device)
    power = reduce(torch.kron, [step] * n_elements)
    return power if supersets else power.T.contiguous()
