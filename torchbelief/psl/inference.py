"""The result of inference: values, how good they are, and why."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import Tensor

from torchbelief.psl.atoms import ABSENT, Part
from torchbelief.psl.evaluators import Evaluator
from torchbelief.psl.gradients import Solved
from torchbelief.tables.columns import listing

if TYPE_CHECKING:
    from torchbelief.psl.grounded import Grounded


class ByPredicate(dict[str, Any]):
    """Names ignore case."""

    def __missing__(self, name: str) -> Any:
        for known, value in self.items():
            if known.upper() == str(name).upper():
                return value
        raise KeyError(f"{name!r} has no targets; these have: {listing(list(self))}")


@dataclass(repr=False, eq=False)
class Inference:
    """The most probable state.

    Attributes
    ----------
    values : dict of DataFrame
        For each predicate, its targets as they were given, then the column `value`.
    tensors : dict of Tensor
        The same values, with gradients to the weights and the observed values.
    objective : float
        The weighted sum of hinges, under the weights as written.
    energy : Tensor
        The objective, with gradients.
    violation : float
        How far the worst hard ground rule is from holding.
    converged : bool
    iterations : int
    """

    grounded: "Grounded"
    solved: Solved
    x: Tensor
    energy: Tensor
    known: np.ndarray

    def __post_init__(self) -> None:
        solution = self.solved.solution
        self.objective, self.violation = max(solution.objective, 0.0), solution.violation
        self.converged, self.iterations = solution.converged, solution.iterations

    def __repr__(self) -> str:
        return (
            f"Inference(targets={len(self.x)}, objective={self.objective:.6g}, "
            f"violation={self.violation:.2g}, converged={self.converged})"
        )

    @cached_property
    def tensors(self) -> ByPredicate:
        atoms = self.grounded.atoms
        return ByPredicate(
            {part.name: self.x[atoms.spans[key, "targets"]] for key, part in atoms.targets.items()}
        )

    @cached_property
    def values(self) -> ByPredicate:
        atoms, frames = self.grounded.atoms, ByPredicate()
        for key, part in atoms.targets.items():
            frame = frames[part.name] = part.arguments.copy()
            own = self.atom_values[atoms.spans[key, "targets"]]
            frame.insert(frame.shape[1], "value", own, allow_duplicates=True)
        return frames

    @cached_property
    def atom_values(self) -> np.ndarray:
        values = self.known.copy()
        inferred = values[: len(self.x)]
        np.copyto(inferred, self.solved.solution.x.numpy(force=True), where=np.isnan(inferred))
        return values

    def explain(self, predicate: str, *arguments: Any) -> pd.DataFrame:
        """The ground rules that hold an atom, those that pull hardest on it first.

        The columns are `rule` (its place in the model), `weight`, `squared`, `text`, `distance`
        to satisfaction, `penalty`, `atoms` (a dict of values) and `pull`, which is positive
        towards 1. On a target strictly between 0 and 1, the pulls sum to 0.
        """
        atoms, solved = self.grounded.atoms, self.solved
        if (relation := atoms.relations.get(predicate.upper())) is None:
            names = [relation.name for relation in atoms.relations.values()]
            raise ValueError(f"{predicate!r} is not one of the predicates {listing(names)}")
        if len(arguments) != len(relation.codes):
            raise ValueError(f"{predicate} has {len(relation.codes)} arguments; found {arguments}")
        part = Part.of(predicate, "arguments", [arguments], len(arguments))
        if (atom := int(atoms.find(part)[0])) == ABSENT:
            raise ValueError(f"{part.atom(0)} is neither a target nor observed")
        rows, coefficients = self.grounded.ground_rules.holding(atom)
        multipliers = solved.multipliers(solved.solution)
        table = self._table(rows).assign(
            pull=0 - coefficients * multipliers.numpy(force=True)[rows]
        )
        return table.sort_values(
            "pull", key=lambda pull: -abs(pull), kind="stable", ignore_index=True
        )

    def ground_rules(self) -> pd.DataFrame:
        """All of them, as in `explain`."""
        return self._table(np.arange(self.solved.program.n_rows))

    def evaluate(self, truth: Any, evaluator: Evaluator | str, **options: Any) -> dict[str, float]:
        """An evaluator's metrics against tables of true values. `options` go to `Evaluator`."""
        if not isinstance(evaluator, Evaluator):
            evaluator = Evaluator(evaluator, **options)
        return evaluator.metrics(self.grounded.atoms, self.atom_values, self.grounded.truth(truth))

    def _table(self, rows: np.ndarray) -> pd.DataFrame:
        weights = self.solved.weights.numpy(force=True)
        return self.grounded.ground_rules.table(rows, self.atom_values, weights)
