"""The `reduce` command."""

from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

import torchbelief as tb
from torchbelief.cli import cluster
from torchbelief.cli.messages import note, plain
from torchbelief.cli.problems import Problem
from torchbelief.estimators.discretizer import holds_measurements
from torchbelief.tables import Columns
from torchbelief.tables.columns import to_numbers
from torchbelief.tables.writing import write_table

_FEW_CLASSES = 30


def choose_reducer(kind: str | None, problem: Problem) -> Any:
    if problem.y.nunique() > max(_FEW_CLASSES, len(problem.y) / 2):
        raise ValueError(
            f"{problem.y.name!r} has {problem.y.nunique():,} values in {len(problem.y):,} rows; "
            "a reduct needs classes, so group the target's values first"
        )
    if kind is None:
        pairs = zip(problem.X.items(), Columns.of(problem.X).categories, strict=True)
        numbers = (to_numbers(cells, name) for (name, cells), known in pairs if known is None)
        kind = "neighborhood" if any(map(holds_measurements, numbers)) else "rough"
        note(f"model: {kind}, guessed from the columns; --model overrides")
    return tb.RoughReducer() if kind == "rough" else tb.NeighborhoodReducer()


def reduce(
    problem: Problem, model: Any, limit: int | None, output: Path | None, scheduler: str | None
) -> None:
    """With a `limit`, all reducts are listed."""
    X = problem.X
    with ExitStack() as stack:
        if scheduler is not None:
            if not isinstance(model, tb.NeighborhoodReducer):
                raise ValueError("--scheduler is for --model neighborhood")
            stack.enter_context(cluster.connected(scheduler))
            X = import_module("dask.dataframe").from_pandas(X, npartitions=1, sort=False)
        if limit is None or output is not None:
            model.fit(X, problem.y)
        found = None if limit is None else model.reducts(X, problem.y, limit=limit)
    if found is None:
        size = f"{len(model.reduct_)} of {problem.X.shape[1]} columns"
        print(f"reduct ({size}): {_listed(model.reduct_)}\ncore: {_listed(model.core_)}")
        print(f"dependency: {model.dependency_:.4f}")
        if hasattr(model, "radius_"):
            print(f"radius: {model.radius_:g}")
    else:
        note(f"{len(found):,} reducts")
        print(*map(_listed, found), sep="\n")
    if output is not None:
        write_table(model.transform(problem.X).join(problem.y), output)


def _listed(names: tuple[str, ...]) -> str:
    return plain(", ".join(names)) or "(none)"
