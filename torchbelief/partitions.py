"""Dask DataFrames. Dask is imported only once a user has passed one."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import pandas as pd

Method = TypeVar("Method", bound=Callable[..., Any])


def is_dask(table: Any) -> bool:
    return hasattr(type(table), "__dask_graph__")


def gathered(table: Any) -> Any:
    return table.compute() if is_dask(table) else table


def client_for(table: Any) -> Any:
    """The cluster that a dask table is computed on, or None."""
    if not is_dask(table):
        return None
    from distributed import get_client

    try:
        return get_client()
    except ValueError:
        return None


def check_rows_apart(model: Any, remedy: str) -> None:
    """A table can be answered in parts only if no row's answer depends on another's."""
    if model._joins_rows:
        raise ValueError(f"this model's rows inform each other, so {remedy}")


def per_partition(method: Method) -> Method:
    """Given a dask DataFrame, an estimator's method returns a lazy one with the same index."""

    @wraps(method)
    def answer(self: Any, X: Any) -> Any:
        if not is_dask(X):
            return method(self, X)
        import dask

        if not hasattr(X, "columns"):
            raise TypeError("pass a dask DataFrame; dask.dataframe.from_dask_array makes one")
        check_rows_apart(self, "predict on X.compute()")
        # The graph must not change when the estimator is fitted again.
        model, name = copy.deepcopy(self), method.__name__
        model.__dict__.update({"verbose": False} if hasattr(model, "verbose") else {})
        empty = _answer(X._meta, model, name)
        return X.map_partitions(_answer, dask.delayed(model, traverse=False), name, meta=empty)

    return cast(Method, answer)


def _answer(part: pd.DataFrame, model: Any, name: str) -> Any:
    result = getattr(model, name)(part)
    if isinstance(result, pd.DataFrame):
        return result
    if result.ndim == 1:
        return pd.Series(result, part.index, name="prediction")
    return pd.DataFrame(result, part.index, model.classes_)
