"""Losses on a grounding, with gradients to the weights and to the observed values."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbelief.psl.evaluators import java_name
from torchbelief.psl.grounded import Grounded, Observed
from torchbelief.psl.inference import Inference

ON_ENERGY = ("StructuredPerceptron", "Energy")
LOSSES = (*ON_ENERGY, "SquaredError", "BinaryCrossEntropy")
_SMOOTHING = {True: 0.03, False: 0.3}  # with squared hinges alone, and with linear ones
# Inferred values reach 0 and 1 exactly, where the logarithm has no slope to follow.
_MARGIN = 0.01


class Loss:
    """A loss to call once for each step of training. Each call starts from the last one's answer.

    Parameters
    ----------
    grounded : Grounded
    truth : dict of DataFrame
        Targets that it does not list are latent.
    method : str
        "Energy" is the least objective with the labelled targets at their truth, and
        "StructuredPerceptron" that less the least objective of all. "SquaredError" and
        "BinaryCrossEntropy" compare the inferred values with the truth. All are sums.
    **options
        `tolerance`, `max_iterations` and `smoothing`, as in `Grounded.solve`.
    """

    def __init__(
        self, grounded: Grounded, truth: Any, method: str = "SquaredError", **options: Any
    ) -> None:
        self.grounded, self.truth = grounded, grounded.truth(truth)
        self.method = java_name(method, LOSSES, "loss")
        self._labelled = np.flatnonzero(~np.isnan(self.truth.values[: grounded.n_targets]))
        rules = grounded.model.rules
        smooth = all(rule.squared or rule.weight is None for rule in rules)
        self.options = {"smoothing": _SMOOTHING[smooth], **options}
        self._last: dict[bool, Inference] = {}

    def __call__(self, observed: Observed = None, weights: Tensor | None = None) -> Tensor:
        """With new `observed` values as in `Grounded.solve`, and `weights` for the model's."""
        every = self.grounded.model.rule_weights(weights)
        if self.method in ON_ENERGY:
            energy = self._solve(every, observed, True).energy
            return (
                energy if self.method == "Energy" else energy - self._solve(every, observed).energy
            )
        x = self._solve(every, observed).x
        found = x[torch.from_numpy(self._labelled).to(x.device)]
        wanted = x.new_tensor(self.truth.values[self._labelled])
        if self.method == "SquaredError":
            return (found - wanted).square().sum()
        found = _MARGIN + (1 - 2 * _MARGIN) * found
        return torch.nn.functional.binary_cross_entropy(found, wanted, reduction="sum")

    def _solve(self, weights: Tensor, observed: Observed, held: bool = False) -> Inference:
        fixed, start = self.truth if held else None, self._last.get(held)
        self._last[held] = self.grounded.minimum(weights, observed, start, fixed, **self.options)
        return self._last[held]
