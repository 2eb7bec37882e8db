"""Models and the values inside them, as JSON and tensors.

Text, numbers, booleans, None and lists are plain JSON. Any other value is ``{kind: content}``,
where the kind is one of those named here, so a file cannot make the reader call anything else.
"""

import datetime
import decimal
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn

import torchbelief
from torchbelief.estimators.base import BeliefEstimator
from torchbelief.estimators.inputs import as_dtype
from torchbelief.tables import Columns

# Where each is found in the package. Only those that a file names are imported.
MODELS = {name: name for name in torchbelief._ESTIMATORS}
MODELS |= {name: f"rules.{name}" for name in ("BRB", "CloudBRB", "CompactBRB", "EBRB")}
MODELS["Model"] = "psl.Model"


def _model_class(name: str) -> Any:
    return attrgetter(MODELS[name])(torchbelief)


def is_model(value: Any) -> bool:
    name = type(value).__name__
    return name in MODELS and type(value) is _model_class(name)


def _random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _cells(table: pd.DataFrame) -> list[Any]:
    cells = table.astype(object).where(table.notna(), None).to_dict("list")
    return [cells, table.index.tolist(), table.index.name]


def _table(parts: list[Any]) -> pd.DataFrame:
    return pd.DataFrame(parts[0], pd.Index(parts[1], name=parts[2]))


# kind: the type, what stands for it in the file, and the way back. A subclass precedes its parent.
_SIMPLE: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (tuple, list, tuple),
    "range": (range, list, list),
    "dict": (Mapping, lambda mapping: [list(item) for item in mapping.items()], dict),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "timestamp": (datetime.datetime, lambda time: time.isoformat(), pd.Timestamp),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "timedelta": (datetime.timedelta, str, pd.Timedelta),
    "interval": (pd.Interval, lambda i: [i.left, i.right, i.closed], lambda p: pd.Interval(*p)),
    "dtype": (torch.dtype | np.dtype | type, lambda dtype: str(as_dtype(dtype)), as_dtype),
    "device": (torch.device, str, torch.device),
    "random_state": (np.random.RandomState, lambda state: state.get_state(), _random_state),
    "set": (set, sorted, set),
    "path": (os.PathLike, os.fspath, Path),
    "table": (pd.DataFrame, _cells, _table),
    "columns": (Columns, asdict, lambda fields: Columns(**fields)),
}


class Encoder:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, Tensor):
            return {"tensor": self._keep(value.detach().cpu())}
        if isinstance(value, np.ndarray | pd.Series):
            if (array := np.asarray(value)).dtype.kind in "iufb":
                return {"array": self._keep(torch.from_numpy(array.copy()))}
            return {"objects": self.encode(array.tolist())}
        if is_model(value):
            return {type(value).__name__: self._encode_model(value)}
        for kind, (type_, simplify, _) in _SIMPLE.items():
            if isinstance(value, type_):
                return {kind: self.encode(simplify(value))}
        if callable(value):
            raise TypeError(
                f"a model file holds no code, such as {value!r}; give a function's values as a "
                "table, or use pickle"
            )
        raise TypeError(
            f"a model file cannot hold {value!r}, of type {type(value).__name__}; "
            "use text or numbers for labels and parameters"
        )

    def _encode_model(self, model: Any) -> dict[str, Any]:
        if isinstance(model, BaseEstimator):
            arguments = model.get_params(deep=False)
            state = {name: value for name, value in vars(model).items() if _is_fitted_name(name)}
        else:
            arguments, state = model.arguments(), model.exact_state()
        parts = {"arguments": arguments, "state": state}
        return {
            part: {name: self.encode(value) for name, value in values.items()}
            for part, values in parts.items()
        }

    def _keep(self, tensor: Tensor) -> str:
        name = str(len(self.tensors))
        self.tensors[name] = tensor.clone(memory_format=torch.contiguous_format)
        return name


class Decoder:
    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind in ("tensor", "array"):
            tensor = self.tensors[content].clone()  # the original may map the file
            return tensor if kind == "tensor" else tensor.numpy()
        if kind == "objects":
            return pd.Series(self.decode(content), dtype=object).to_numpy(copy=True)
        if kind in MODELS:
            return self._decode_model(_model_class(kind), content)
        if kind not in _SIMPLE:
            raise ValueError(f"unknown kind of value {kind!r}, perhaps from a newer release")
        return _SIMPLE[kind][2](self.decode(content))

    def _decode_model(self, kind: Any, content: dict[str, Any]) -> Any:
        arguments, state = (
            {name: self.decode(value) for name, value in content[part].items()}
            for part in ("arguments", "state")
        )
        model = kind(**arguments)
        if isinstance(model, nn.Module):
            # The constructor took logarithms again; the saved ones are exact.
            model.load_state_dict(state, strict=False)
        else:
            vars(model).update({name: v for name, v in state.items() if _is_fitted_name(name)})
            if not isinstance(model.columns_, Columns):
                raise TypeError("the estimator has no columns")
            if isinstance(model, BeliefEstimator) and not isinstance(model.module_, nn.Module):
                raise TypeError("the estimator has no module")
        return model


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
