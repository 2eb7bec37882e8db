"""The solver's iteration: reflected, anchored primal-dual hybrid gradient steps."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchbelief.psl.matrix import Matrix

# A row's kind is one of the first three, plus TWO_SIDED for an equality.
LINEAR, SQUARED, HARD, TWO_SIDED = 0, 2, 4, 1
# For each kind: the least and the greatest dual value, and the curvature of the conjugate.
LIMITS = (
    (0.0, 1.0, 0.0),
    (-1.0, 1.0, 0.0),
    (0.0, math.inf, 1.0),
    (-math.inf, math.inf, 1.0),
    (0.0, math.inf, 0.0),
    (-math.inf, math.inf, 0.0),
)


class State(NamedTuple):
    x: Tensor  # (n,) the targets
    z: Tensor  # (m,) each row's multiplier, over its scale
    force: Tensor  # (n,) what the multipliers add to the gradient


class Terms(NamedTuple):
    constant: Tensor  # (m,)
    scale: Tensor  # (m,)
    z_step: Tensor  # (m,)
    kind: Tensor  # (m,)
    limits: Tensor  # (kinds, 3)
    slope: Tensor  # (n,)
    x_step: Tensor  # (n,)
    x_shrink: Tensor  # (n,)


def take_steps(
    matrix: Matrix, terms: Terms, state: State, anchor: State, first: int, n_steps: int
) -> State:
    r"""Advance `state` in place, and return the last plain step, which lies within all bounds.

    With :math:`T` one preconditioned PDHG step, this is Halpern's iteration on its reflection:

    .. math:: s_{k+1} = \frac{k+1}{k+2} (2 T(s_k) - s_k) + \frac{1}{k+2} s_0
    """
    least, most, curvature = terms.limits[terms.kind.int()].T.contiguous()
    z_shrink = 1 / (1 + terms.z_step * curvature)
    for step in range(first, first + n_steps):
        share = (step + 1) / (step + 2)
        x = state.x.addcmul(terms.x_step, state.force + terms.slope, value=-1)
        x = x.mul_(terms.x_shrink).clamp_(0, 1)
        ahead = state.x.lerp(x, 2.0)
        z = state.z.addcmul(terms.z_step, (matrix @ ahead).add_(terms.constant))
        z = z.mul_(z_shrink).clamp_(least, most)
        torch.lerp(anchor.x, ahead, share, out=state.x)
        torch.lerp(anchor.z, state.z.lerp(z, 2.0), share, out=state.z)
        state.force.copy_(matrix.T @ (terms.scale * state.z))
    return State(x, z, matrix.T @ (terms.scale * z))
