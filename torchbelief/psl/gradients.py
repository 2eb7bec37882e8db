"""Autograd through inference, by the envelope theorem and by nudging the minimiser."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchbelief.psl.matrix import Matrix
from torchbelief.psl.program import Program
from torchbelief.psl.response import pushed
from torchbelief.psl.solver import Solution

_LEAST_NUDGE, _MOST_NUDGE = 1e-5, 1e-2
_LEAST_RESPONSE, _MOST_EXCESS, _MOST_ATTEMPTS = 0.01, 8, 6


@dataclass
class Solved:
    """A solution, and what it takes to solve again nearby."""

    program: Program
    weights: Tensor
    evidence: Callable[[], Matrix]  # (rows, observed atoms)
    solution: Solution
    solve_again: Callable[..., Solution]
    smoothing: float | None

    def derivatives(self, solution: Solution, by_observed: bool) -> tuple[Tensor, Any]:
        """Of the least objective, by the weights and by the observed values."""
        by_values = self.evidence().T @ self.multipliers(solution) if by_observed else 0
        return solution.penalties, by_values

    def nudged(self, gradient: Tensor) -> list[tuple[float, Solution]]:
        """Two solutions, each with its factor in a central difference."""
        reach = float((gradient / self.solution.stiffness).abs().max())
        is_quadratic = self.program.is_smooth and not len(self.program.hard)
        if (
            is_quadratic
            and not self.smoothing
            and (pair := pushed(self.program, self.solution, gradient / reach))
        ):
            return [(0.5 * reach, pair[0]), (-0.5 * reach, pair[1])]
        nudge = min(max(math.sqrt(self.solution.error), _LEAST_NUDGE), _MOST_NUDGE)
        nudge = self.smoothing or nudge
        for _ in range(_MOST_ATTEMPTS):
            size = nudge / reach
            down, up = (self.solve_again(gradient * own, nudge) for own in (size, -size))
            response = up.x - down.x
            # Linear hinges hold a target in place until the push outweighs them.
            stuck = gradient @ response < _LEAST_RESPONSE * gradient.abs().sum()
            if stuck and self.smoothing and nudge < 1 and not self.program.is_smooth:
                nudge *= 2
            elif (
                not self.smoothing
                and self.program.is_smooth
                and (excess := float(response.abs().max()) / (2 * nudge)) > _MOST_EXCESS
            ):
                reach *= excess  # a long chain gives way far more than each link suggests
            else:
                break
        return [(0.5 / size, down), (-0.5 / size, up)]

    def multipliers(self, solution: Solution) -> Tensor:
        return self.program.multipliers(solution.x, solution.z * solution.scale, self.weights)


class Minimum(torch.autograd.Function):
    r"""The minimiser and the minimum, as functions of the weights and the observed values.

    The minimum :math:`V` has its derivatives in closed form. Adding :math:`\lambda g \cdot x` to
    the objective makes :math:`g \cdot x^* = \partial V / \partial \lambda`, so the gradient of
    :math:`g \cdot x^*` is a difference of those derivatives at two values of :math:`\lambda`.
    They are piecewise linear in it, so the difference is exact unless it spans a kink.
    With squared hinges alone, one linear solve gives both.
    """

    @staticmethod
    def forward(ctx: Any, weights: Tensor, observed: Tensor, solved: Solved) -> Any:
        ctx.solved, ctx.n_observed = solved, len(observed)
        ctx.set_materialize_grads(False)
        return solved.solution.x.clone(), weights.new_tensor(solved.solution.objective)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, by_x: Tensor | None, by_minimum: Tensor | None) -> Any:
        solved, by_observed = ctx.solved, ctx.needs_input_grad[1]
        solution = solved.solution
        parts: Any = [] if by_minimum is None else [(by_minimum, solution)]
        if by_x is not None and by_x.any():
            parts += solved.nudged(by_x)
        weights = solution.x.new_zeros(len(solved.weights))
        observed = solution.x.new_zeros(ctx.n_observed * by_observed)
        for factor, own in parts:
            by_weights, by_values = solved.derivatives(own, by_observed)
            weights, observed = weights + factor * by_weights, observed + factor * by_values
        return weights, observed if by_observed else None, None
