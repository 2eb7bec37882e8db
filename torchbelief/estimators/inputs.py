"""Checking and converting what users pass to an estimator."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_array, check_random_state, column_or_1d
from torch import Tensor

from torchbelief.devices import as_device
from torchbelief.partitions import gathered
from torchbelief.ranks import agreed
from torchbelief.tables.columns import to_numbers

_DTYPES = {"float32": torch.float32, "float64": torch.float64}


def as_table(X: Any, least_rows: int = 1) -> Any:
    """A DataFrame, a 2-D array or a 2-D tensor."""
    X = gathered(X)
    if hasattr(X, "to_pandas"):  # Arrow and Polars
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame) or (
        isinstance(X, Tensor) and X.ndim == 2 and not X.is_complex()
    ):
        if len(X) < least_rows or X.shape[1] == 0:
            raise ValueError(f"X has no {'rows' if len(X) < least_rows else 'columns'}")
        return X
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "iufb" and X.size:
        return X  # scikit-learn's checks would take longer than one row's answer
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float if X.dtype.kind in "iufb" else object), np.nan)
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object)  # or one text cell would turn every number into text
    return check_array(
        to_numpy(X), dtype=None, ensure_all_finite=False, ensure_min_samples=least_rows
    )


def to_numpy(values: Any) -> Any:
    """A tensor as an array; anything else as it is."""
    if not isinstance(values, Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def like(X: Any, answer: np.ndarray) -> Any:
    """A tensor on X's device, if X is one."""
    return torch.from_numpy(answer).to(X.device) if isinstance(X, Tensor) else answer


def as_target(y: Any, n_rows: int, owner: str) -> pd.Series:
    """One target per row, none missing. The result's name describes it in messages."""
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None")
    y = gathered(y)
    name = getattr(y, "name", None) if isinstance(y, pd.Series) else None
    if isinstance(y, pd.Series):
        values = y.to_numpy()
    elif isinstance(y, list) and any(isinstance(label, str) for label in y):
        values = pd.Series(y, dtype=object).to_numpy()
    else:
        values = column_or_1d(to_numpy(y), warn=True)
    described = "the target y" if name is None else f"the target {name!r}"
    target = pd.Series(values, dtype=object if values.dtype.kind in "OUS" else None, name=described)
    if len(target) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {described} has {len(target)}")
    if (missing := target.isna().to_numpy()).any():
        raise ValueError(
            f"{described} is missing (NaN) in row {missing.argmax()}, and in {missing.sum()} "
            "in all; drop those rows"
        )
    if values.dtype.kind == "f":
        finite_numbers(target)
    return target


def finite_numbers(target: pd.Series) -> np.ndarray:
    values = to_numbers(target, str(target.name))
    if (infinite := ~(np.abs(values) < 1e300)).any():
        raise ValueError(
            f"{target.name} holds infinity or too large a value in row {infinite.argmax()}"
        )
    return values


def as_sample_weight(sample_weight: Any, n_rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.array(np.asarray(to_numpy(sample_weight)), dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, expected ({n_rows},)")
    if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise ValueError(
            "sample_weight must be finite and not negative; "
            f"row {wrong.argmax()} has {weights[wrong.argmax()]}"
        )
    if not weights.any():
        raise ValueError("every sample_weight is zero; at least one must be a non-zero number")
    return weights


def as_dtype(dtype: Any) -> torch.dtype:
    """From a torch or NumPy dtype, or its name."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name not in _DTYPES:
        raise ValueError(f"dtype must be float32 or float64; found {dtype!r}")
    return _DTYPES[name]


def device_for(device: Any, X: Any) -> torch.device:
    """`device` if it is given; or that of a tensor; or the CPU."""
    return as_device(device or (X.device if isinstance(X, Tensor) else "cpu"))


def split_weights(sample_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sample weights as numbers of copies and as rule weights; one of the two is all ones."""
    ones = np.ones_like(sample_weight)
    repeats = (sample_weight % 1 == 0).all() and sample_weight.max() <= 1e9
    return (sample_weight, ones) if repeats else (ones, sample_weight)


def as_generator(random_state: Any) -> torch.Generator:
    return torch.Generator().manual_seed(as_seed(random_state))


def as_seed(random_state: Any) -> int:
    return agreed(int(check_random_state(random_state).randint(2**31 - 1)))


def check_flag(value: Any, name: str) -> None:
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False; found {value!r}")


def check_range(value: Any, name: str, least: float, most: float) -> None:
    if not (isinstance(value, Real) and least <= float(value) <= most):
        raise ValueError(f"{name} must be a number from {least:g} to {most:g}; found {value!r}")


def as_count(value: Any, name: str, least: int = 1, most: int = 10**9, auto: bool = False) -> Any:
    """A whole number; or None for "auto", where that is allowed."""
    if auto and isinstance(value, str) and value == "auto":
        return None
    if (
        not isinstance(value, Integral)
        or isinstance(value, bool)
        or not least <= int(value) <= most
    ):
        allowed = "'auto' or " * auto + f"a whole number from {least} to {most:,}"
        raise ValueError(f"{name} must be {allowed}; found {value!r}")
    return int(value)
