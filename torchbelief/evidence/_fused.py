"""The one place that sends tensor functions to the CPU kernels.

Each function returns None where the definition must answer, or must say what is wrong.
"""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbelief.evidence._checks import sum_slack
from torchbelief.evidence.belief import Belief
from torchbelief.kernels import under_transform

_DTYPES = {torch.float32: np.float32, torch.float64: np.float64}
_NO_ROWS = np.empty((0, 0))


def _suits(first: Tensor, *others: Tensor) -> bool:
    if first.dtype not in _DTYPES or under_transform():
        return False
    return all(own.is_cpu and own.numel() and not own.requires_grad for own in (first, *others))


@cache
def _kernels(name: str) -> Any:
    return import_module(f"torchbelief.kernels.{name}")


def _rows(values: Tensor, n_axes: int) -> np.ndarray:
    """With one axis before the last `n_axes`."""
    array = values.contiguous().numpy()
    return array.reshape(-1, *array.shape[-n_axes:])


def _per_source(sources: Tensor, given: tuple[Tensor, ...]) -> list[np.ndarray] | None:
    """Weights and reliabilities (Q, K), each with no rows if it is not given."""
    shape = sources.shape[:-1]
    if any(own.shape not in (shape, shape[-1:]) for own in given):
        return None
    arrays = [_rows(own if own.shape == shape else own.expand(shape), 1) for own in given]
    return [*arrays, _NO_ROWS, _NO_ROWS][:2]


def _shaped(found: np.ndarray | None, batch: tuple[int, ...]) -> Tensor | None:
    return None if found is None else torch.from_numpy(found.reshape(*batch, -1))


def join(beliefs: Tensor, *given: Tensor) -> Belief[Tensor] | None:
    """`dempster`; given float64 weights, `combine`; and given reliabilities too, `er_rule`."""
    if beliefs.ndim < 2 or not _suits(beliefs, *given):
        return None
    if (shares := _per_source(beliefs, given)) is None:
        return None
    rounding = 0.0 if len(given) == 1 else 2 * torch.finfo(beliefs.dtype).eps
    found = _kernels("evidence_cpu").join(_rows(beliefs, 2), *shares, sum_slack(beliefs), rounding)
    if found is None:
        return None
    found = found.reshape(*beliefs.shape[:-2], -1)
    fields = found[..., :-2], found[..., -2], found[..., -1]
    return Belief(*map(torch.from_numpy, fields[: 2 if given else 3]))


def distribute(values: Tensor, references: Tensor, dtype: torch.dtype) -> Tensor | None:
    if not (dtype in _DTYPES and _suits(values, references)):
        return None
    grids = _rows(references, 1)
    rows = values.contiguous().numpy().reshape(-1, len(grids))
    return _shaped(_kernels("evidence_cpu").distribute(rows, grids, _DTYPES[dtype]), values.shape)


def _suits_masses(masses: Tensor, n_axes: int, *given: Tensor) -> bool:
    return (
        masses.ndim >= n_axes
        and _suits(masses, *given)
        and masses.shape[-1] in _kernels("masses_cpu").SIZES
    )


def are_masses(masses: Tensor) -> bool:
    """False if a kernel cannot vouch for them."""
    return _suits_masses(masses, 1) and _kernels("masses_cpu").are_masses(
        _rows(masses, 1), sum_slack(masses)
    )


def measure(name: str, mass: Tensor) -> Tensor | None:
    if not _suits_masses(mass, 1):
        return None
    found = _kernels("masses_cpu").measure(name, _rows(mass, 1), sum_slack(mass))
    return _shaped(found, mass.shape[:-1])


def join_masses(name: str, masses: Tensor, *given: Tensor) -> Tensor | None:
    if not _suits_masses(masses, 2, *given) or (shares := _per_source(masses, given)) is None:
        return None
    found = _kernels("masses_cpu").join(name, _rows(masses, 2), *shares, sum_slack(masses))
    return _shaped(found, masses.shape[:-2])


def log_match(
    inputs: Tensor, antecedents: Tensor, weights: Tensor, sigma: float | Tensor, cumulative: bool
) -> Tensor | None:
    """Gaussian matching. In float64, torch's matrix product does as well."""
    given = antecedents, weights, *([sigma] if isinstance(sigma, Tensor) else [])
    if inputs.dtype != torch.float32 or not _suits(inputs, *given):
        return None
    scales = weights.numpy() * (-0.5 / float(sigma) ** 2)
    found = _kernels("matching_cpu").log_match(
        _rows(inputs, 2), _rows(antecedents, 2), scales, cumulative, sum_slack(inputs)
    )
    return _shaped(found, inputs.shape[:-2])
