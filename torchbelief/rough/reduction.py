"""Cores and reducts. Every function takes the options that `torchbelief.rough` describes."""

from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np

from torchbelief.rough.johnson import johnson_order
from torchbelief.rough.options import prepare
from torchbelief.rough.pawlak import Partitions
from torchbelief.rough.search import METHODS, all_reducts
from torchbelief.rough.systems import System
from torchbelief.tables.columns import check_choice


class Reducts(list[tuple[Any, ...]]):
    """A list of reducts. `complete` is False if the search stopped at its limit."""

    complete = True

    def __repr__(self) -> str:
        return super().__repr__() + " (and more)" * (not self.complete)


def core(X: Any, y: Any, radius: float | None = None, **options: Any) -> tuple[Any, ...]:
    """The columns that every reduct has: their names, or positions for an array."""
    table, system = prepare(X, y, radius, **options)
    return table.named(system.core())


def reducts(
    X: Any,
    y: Any,
    radius: float | None = None,
    *,
    required: Any = (),
    method: str = "auto",
    limit: int = 10_000,
    on_limit: str = "raise",
    **options: Any,
) -> Reducts:
    """All reducts, the shortest first, and then in the order of the columns.

    Parameters
    ----------
    required : list of column names
        Every answer has these, and no other column that it could do without.
    method : {"auto", "pairs", "lazy"}
        Both are exact. "pairs" compares all pairs of rows once. "lazy" tests each candidate on
        the rows, in linear time, and wins on all but small tables.
    limit : int
    on_limit : {"raise", "stop"}
        With more than `limit` reducts: raise a `ValueError`; or return that many, not necessarily
        the shortest, with `complete` False.

    Examples
    --------
    >>> reducts([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]], [0, 1, 1, 0])
    [(2,), (0, 1)]
    """
    table, system = prepare(X, y, radius, **options)
    mask = table.subset(required, "required")
    return listed_reducts(system, table.names, mask, method=method, limit=limit, on_limit=on_limit)


def listed_reducts(
    system: System,
    names: list[Any],
    required: np.ndarray,
    *,
    method: str = "auto",
    limit: int = 10_000,
    on_limit: str = "raise",
) -> Reducts:
    check_choice(method, "method", METHODS)
    check_choice(on_limit, "on_limit", ("raise", "stop"))
    if not isinstance(limit, Integral) or limit < 1:
        raise ValueError(f"limit must be a positive whole number; found {limit!r}")
    masks = all_reducts(system, required, method, limit + 1)
    if len(masks) > limit and on_limit == "raise":
        raise ValueError(
            f"there are more than {limit:,} reducts. Raise the limit, ask to stop at it, "
            "or take one greedy reduct"
        )
    order = np.lexsort([*~masks.T[::-1], masks.sum(1)])
    found = Reducts(tuple(compress(names, mask)) for mask in masks[order[:limit]].tolist())
    found.complete = len(masks) <= limit
    return found


def greedy_reduct(
    X: Any, y: Any, radius: float | None = None, *, required: Any = (), **options: Any
) -> tuple[Any, ...]:
    """One reduct: add the best column until none is needed, then drop any that no longer is.

    The best is by the Gini criterion; or with a radius, by the size of the positive region.
    """
    table, system = prepare(X, y, radius, **options)
    return table.named(system.greedy_reduct(table.subset(required, "required")))


def johnson_reduct(X: Any, y: Any, *, required: Any = (), **options: Any) -> tuple[Any, ...]:
    """One reduct by Johnson's heuristic, pruned. It takes time quadratic in the rows."""
    table, system = prepare(X, y, None, **options)
    return table.named(_johnson(system, table.subset(required, "required")))


def find_reduct(system: System, method: str, required: np.ndarray) -> np.ndarray:
    check_choice(method, "method", ("greedy", "johnson", "shortest"))
    if method == "shortest":
        positions = np.arange(len(required))
        return np.isin(positions, listed_reducts(system, positions.tolist(), required)[0])
    return system.greedy_reduct(required) if method == "greedy" else _johnson(system, required)


def _johnson(system: System, required: np.ndarray) -> np.ndarray:
    if not isinstance(system, Partitions):
        raise ValueError("Johnson's reducer takes no tolerance; use the greedy reduct")
    return system.pruned(required, johnson_order(system, required))
