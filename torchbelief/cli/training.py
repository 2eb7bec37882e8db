"""The `fit` command."""

from pathlib import Path
from typing import Any

import torchbelief as tb
from torchbelief.cli.models import set_if_known
from torchbelief.cli.problems import Problem


def fit(problem: Problem, model: Any, output: Path) -> None:
    with tb.data_parallel() as rank:
        set_if_known(model, verbose=rank == 0).fit(problem.X, problem.y)
    if rank == 0:
        model.target_name_ = problem.y.name
        tb.save(set_if_known(model, verbose=False), output)
        print(
            f"fitted {model.n_rules_:,} rules on {problem.X.shape[1]} columns, and saved {output}"
        )
