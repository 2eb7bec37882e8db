"""How the minimiser of squared hinges gives way to a push, by one linear solve."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from torchbelief.psl.matrix import Matrix
from torchbelief.psl.program import Program
from torchbelief.psl.solver import Solution
from torchbelief.psl.steps import TWO_SIDED

_LEAST_ERROR, _MOST_ERROR = 1e-10, 1e-4
_STEPS_BETWEEN_CHECKS = 4
# Conjugate gradients need fewer steps than the solver did, unless the minimum is a flat valley.
_PATIENCE, _LEAST_STEPS = 4, 200


def pushed(program: Program, solution: Solution, push: Tensor) -> list[Solution] | None:
    """The solution under `push` and under its opposite, if the same hinges and bounds were active.

    All rows must be squared hinges. None means that the minimum is not unique along the push.
    """
    x, level = solution.x, program.matrix @ solution.x + program.constant
    rows = ((level > 0) | (program.kind & TWO_SIDED > 0)).nonzero()[:, 0]
    host = program.matrix.host[rows.numpy(force=True)]
    active, squares = (Matrix(own, x.device, program.on_host) for own in (host, host.power(2)))
    scale, level = solution.scale[rows], level[rows]
    diagonal = squares.T @ scale + solution.curvature
    free = (x > 0) & (x < 1) & (diagonal > 0)
    shift = _conjugate_gradients(
        lambda own: (active.T @ (scale * (active @ own)) + solution.curvature * own) * free,
        -push * free,
        torch.where(free, 1 / diagonal, 0),
        min(max(solution.error, _LEAST_ERROR), _MOST_ERROR),
        max(_PATIENCE * solution.iterations, _LEAST_STEPS),
    )
    if shift is None:
        return None
    rise, found = active @ shift, []
    for sign in (1, -1):
        moved, levels = x + sign * shift, level + sign * rise
        penalties = program.folded_penalties(moved).index_add_(0, program.rule[rows], levels**2)
        z = torch.zeros_like(solution.z).index_copy_(0, rows, levels)
        found.append(replace(solution, x=moved, z=z, penalties=penalties))
    return found


def _conjugate_gradients(
    times: Callable[[Tensor], Tensor], target: Tensor, inverse: Tensor, error: float, most: int
) -> Tensor | None:
    """`inverse` is that of the matrix's diagonal."""
    x, residual, direction = torch.zeros_like(target), target.clone(), inverse * target
    first = size = residual @ direction
    for _ in range(0, most, _STEPS_BETWEEN_CHECKS):
        if size <= error**2 * first:
            # In a flat valley the running residual can drift from the true one.
            return x if inverse @ (times(x) - target) ** 2 <= _MOST_ERROR * first else None
        for _ in range(_STEPS_BETWEEN_CHECKS):
            step = (size / (direction @ (image := times(direction)))).nan_to_num(0)
            x.addcmul_(direction, step)
            scaled = inverse * residual.addcmul_(image, step, value=-1)
            size, before = residual @ scaled, size
            direction = scaled.addcmul_(direction, (size / before).nan_to_num(0))
    return None
