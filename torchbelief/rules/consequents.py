"""The output side of a trainable rule base: rule weights and beliefs."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from torchbelief.evidence._checks import check_beliefs, check_weights, sum_slack
from torchbelief.rules.attributes import ExactBuffers, checked_grid
from torchbelief.rules.base import as_data, finite_log, shaped

# A belief or weight of exactly zero has no gradient, so training starts it here.
_LEAST_START = 0.01


class Consequents(ExactBuffers):
    """R rules' weights, and their beliefs over N grades. Training keeps each rule's total belief.

    The parameters may be given leading batch dimensions.
    """

    totals: Tensor  # (R,)
    utilities: Tensor | None  # (N,)

    def __init__(self, beliefs: Any, rule_weights: Any, utilities: Any, dtype: torch.dtype) -> None:
        super().__init__()
        beliefs = as_data(beliefs).contiguous()
        if beliefs.ndim != 2 or 0 in beliefs.shape:
            raise ValueError(f"beliefs must have shape (R, N); found {tuple(beliefs.shape)}")
        totals = check_beliefs(beliefs)
        weights = shaped(rule_weights, torch.ones_like(totals), "rule_weights")
        check_weights(weights, "rule_weights")
        if not weights.any():
            raise ValueError("rule_weights are all zero, so no rule can fire")
        if utilities is not None:
            utilities = shaped(checked_grid(utilities, "the grades"), beliefs[0], "utilities")
        self.log_weights = nn.Parameter(finite_log(weights).to(dtype))
        self.log_beliefs = nn.Parameter(finite_log(beliefs.where(totals[:, None] > 0, 1)).to(dtype))
        self.register_buffer("totals", totals.masked_fill(totals > 1 - sum_slack(totals), 1))
        self.register_buffer("utilities", utilities)

    @property
    def beliefs(self) -> Tensor:
        return self.log_beliefs.softmax(-1) * self.totals[:, None].to(self.log_beliefs.dtype)

    @property
    def plausibilities(self) -> Tensor:
        """(R, N + 1): each belief plus the rule's ignorance, and last that ignorance."""
        ignorance = (1 - self.totals[:, None]).to(self.log_beliefs.dtype)
        return nn.functional.pad(self.beliefs, (0, 1)) + ignorance

    @property
    def weights(self) -> Tensor:
        return self.log_weights.double().exp()

    def arguments(self, rules: Tensor | slice = slice(None)) -> dict[str, Any]:
        proportions = self.log_beliefs.detach()[rules].double().softmax(-1)
        return {
            "beliefs": proportions * self.totals[rules, None],
            "rule_weights": self.log_weights.detach()[rules].double().exp(),
            "utilities": self.utilities,
            "dtype": self.log_weights.dtype,
        }

    @torch.no_grad()
    def loosen(self, free: Tensor) -> None:
        """Let the zero beliefs of the `free` rules grow."""
        logs = self.log_beliefs[free].log_softmax(-1)
        self.log_beliefs[free] = logs.clamp(min=math.log(_LEAST_START / logs.shape[-1]))
