"""How badly beliefs fit their targets."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbelief import ranks
from torchbelief.rules.base import RuleBase
from torchbelief.rules.examples import Examples, draw_rows

_LEAST_BELIEF = 1e-4
# A regression error is damped beyond this many median deviations of the target.
_WILD_DEVIATIONS = 12
# Errors under this share of that no longer matter.
_RESOLUTION = 5e-4


def wild_error(targets: Tensor) -> Tensor:
    deviations = (targets - targets.median()).abs()
    # A level that a hundredth of the rows share is no outlier, however far it lies.
    shared = deviations.kthvalue(max(1, len(targets) - 1 - len(targets) // 100)).values
    return shared.maximum(_WILD_DEVIATIONS * deviations[deviations > 0].median().nan_to_num(1.0))


class Lesson(NamedTuple):
    """Rows, with what a `Loss` takes for them."""

    rows: Tensor
    goals: Tensor
    weights: Tensor

    def take(self, index: Tensor | slice) -> "Lesson":
        """These rows, with weights that sum to one."""
        rows, goals, weights = (
            field[index] if isinstance(index, slice) else field.index_select(0, index)
            for field in self
        )
        return Lesson(rows, goals, weights / weights.sum())

    def own_part(self) -> "Lesson":
        """This process's rows of a batch, weighted so that the mean over processes is the whole."""
        rank, n_ranks = ranks.place()
        if not 1 < n_ranks <= len(self.rows):
            return self
        rows, goals, weights = (field.tensor_split(n_ranks)[rank] for field in self)
        return Lesson(rows, goals, weights * n_ranks)

    def sample(self, size: int, generator: torch.Generator) -> "Lesson":
        drawn = self.take(draw_rows(self.weights, size, generator))
        return drawn._replace(weights=torch.full_like(drawn.weights, 1 / size))


class Loss:
    """Minus the mean log likelihood, up to a constant: priors are set against that scale."""

    def __init__(self, examples: Examples, module: RuleBase, dtype: torch.dtype) -> None:
        utilities, n_grades = getattr(module, "utilities", None), module.n_grades
        # Ignorance goes to all classes evenly, or to the two end grades.
        self._parts = examples.targets.new_ones(n_grades, 1, dtype=dtype)
        self._parts[1:-1] = utilities is None
        self._parts /= self._parts.sum()
        self._dtype = dtype
        self._origin, self._unit = examples.targets.median(), wild_error(examples.targets)
        self.utilities = None if utilities is None else self.scaled(utilities)

    def scaled(self, values: Tensor) -> Tensor:
        """A regression's values in the units of `utilities`."""
        return ((values - self._origin) / self._unit).clamp(-1e12, 1e12).to(self._dtype)

    def lesson(self, examples: Examples) -> Lesson:
        targets = examples.targets
        goals = targets.long() if self.utilities is None else self.scaled(targets)
        return Lesson(examples.rows, goals, examples.weights.to(self._dtype))

    def __call__(self, shares: Tensor, batch: Lesson) -> Tensor:
        """From beliefs and last the ignorance, (..., N + 1, Q), to shape (...).

        A batch's goals may also be class probabilities (Q, N). Its weights sum to one.
        """
        _, goals, weights = batch
        beliefs = shares[..., :-1, :] + shares[..., -1:, :] * self._parts
        if self.utilities is not None:
            errors = (self.utilities @ beliefs - goals).square().log1p()
            return (ranks.mean_value(errors @ weights) + _RESOLUTION**2).log() / 2
        if goals.ndim == 2:
            return ((beliefs + _LEAST_BELIEF).log() * goals.T).sum(-2) @ -weights
        own = beliefs.gather(-2, goals.expand(*beliefs.shape[:-2], 1, -1)).squeeze(-2)
        return (own + _LEAST_BELIEF).log() @ -weights

    def slope(self, shares: np.ndarray, batch: Lesson) -> tuple[np.ndarray, np.ndarray]:
        """The loss and its gradient, for a CPU kernel, which takes less time than autograd."""
        goals, weights = batch.goals.numpy(), batch.weights.numpy()
        parts, pull = self._parts.numpy(), np.zeros(shares.shape, shares.dtype)
        beliefs, of_beliefs = shares[..., :-1, :] + shares[..., -1:, :] * parts, pull[..., :-1, :]
        if self.utilities is not None:
            utilities = self.utilities.numpy()
            errors = utilities @ beliefs - goals
            (mean,) = ranks.means([torch.from_numpy(np.asarray(np.log1p(errors**2) @ weights))])
            total = mean.numpy() + _RESOLUTION**2
            slopes = errors / (1 + errors**2) * weights / total[..., None]
            value, of_beliefs[:] = np.log(total) / 2, utilities[:, None] * slopes[..., None, :]
        elif goals.ndim == 2:
            beliefs, masses = beliefs + _LEAST_BELIEF, goals.T * -weights
            value, of_beliefs[:] = (np.log(beliefs) * masses).sum((-2, -1)), masses / beliefs
        else:
            own = beliefs[place := (..., goals, np.arange(len(goals)))] + _LEAST_BELIEF
            value, of_beliefs[place] = np.log(own) @ -weights, -weights / own
        pull[..., -1, :] = parts[:, 0] @ of_beliefs
        return value, pull
