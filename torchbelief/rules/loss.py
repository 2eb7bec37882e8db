"""How badly beliefs fit their targets."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbelief import ranks
from torchbelief.evidence.belief import Belief
from torchbelief.rules.training import Examples, draw_rows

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

    def __init__(self, examples: Examples, utilities: Tensor | None, dtype: torch.dtype) -> None:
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

    def shared_out(self, joint: Belief[Tensor]) -> Tensor:
        """Beliefs (..., N), with the ignorance on all classes evenly, or on the two end grades."""
        shares = joint.belief.new_ones(joint.belief.shape[-1])
        if self.utilities is not None:
            shares[1:-1] = 0
        return joint.belief + joint.ignorance[..., None] * (shares / shares.sum())

    def __call__(self, beliefs: Tensor, goals: Tensor, weights: Tensor) -> Tensor:
        """From `beliefs` (..., N, Q), with the ignorance shared out, to shape (...).

        `goals` (Q,) are from `lesson`, or are class probabilities (Q, N). `weights` sum to one.
        """
        if self.utilities is not None:
            errors = (self.utilities @ beliefs - goals).square().log1p()
            return (ranks.mean_value(errors @ weights) + _RESOLUTION**2).log() / 2
        if goals.ndim == 2:
            return ((beliefs + _LEAST_BELIEF).log() * goals.T).sum(-2) @ -weights
        own = beliefs.gather(-2, goals.expand(*beliefs.shape[:-2], 1, -1)).squeeze(-2)
        return (own + _LEAST_BELIEF).log() @ -weights
