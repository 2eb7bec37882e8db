"""The solver's iteration: reflected, anchored primal-dual hybrid gradient steps."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbelief.psl.matrix import Matrix

# A row's kind is one of the first three, plus TWO_SIDED for an equality.
LINEAR, SQUARED, HARD, TWO_SIDED = 0, 2, 4, 1
# For each kind: the least and the greatest dual value, the conjugate's curvature, and the power.
LIMITS = (
    (0.0, 1.0, 0.0, 1.0),
    (-1.0, 1.0, 0.0, 1.0),
    (0.0, math.inf, 1.0, 2.0),
    (-math.inf, math.inf, 1.0, 2.0),
    (0.0, math.inf, 0.0, 0.0),
    (-math.inf, math.inf, 0.0, 0.0),
)


def distance(level: Any, kind: Any) -> Any:
    """How far rows are from satisfaction, for arrays or tensors."""
    return abs(level) * ((level > 0) | (kind & TWO_SIDED > 0))


class State(NamedTuple):
    x: Tensor  # (n,) the targets
    z: Tensor  # (m,) each row's multiplier, over its scale
    force: Tensor  # (n,) what the multipliers add to the gradient


class Terms(NamedTuple):
    constant: Tensor  # (m,)
    scale: Tensor  # (m,)
    size: Tensor  # (m,) the sum of a row's absolute coefficients
    kind: Tensor  # (m,)
    rule: Tensor  # (m,)
    runs: Tensor  # where rows of one rule and length start, and last m
    limits: Tensor  # (kinds, 4)
    n_rules: int
    balance: float  # it lengthens the dual steps, and shortens the primal ones as much
    slope: Tensor  # (n,)
    x_step: Tensor  # (n,)
    x_shrink: Tensor  # (n,)


def take_steps(
    matrix: Matrix, terms: Terms, state: State, anchor: State, first: int, n_steps: int
) -> tuple[Tensor, Tensor]:
    r"""Advance `state` in place, and return the last plain step's x and z, which are in bounds.

    With :math:`T` one preconditioned PDHG step, this is Halpern's iteration on its reflection:

    .. math:: s_{k+1} = \frac{k+1}{k+2} (2 T(s_k) - s_k) + \frac{1}{k+2} s_0
    """
    least, most, curvature, _ = terms.limits[terms.kind.int()].T.contiguous()
    z_step = terms.balance / terms.size
    z_shrink = 1 / (1 + z_step * curvature)
    for step in range(first, first + n_steps):
        share = (step + 1) / (step + 2)
        x = state.x.addcmul(terms.x_step, state.force + terms.slope, value=-1)
        x = x.mul_(terms.x_shrink).clamp_(0, 1)
        ahead = state.x.lerp(x, 2.0)
        z = state.z.addcmul(z_step, (matrix @ ahead).add_(terms.constant))
        z = z.mul_(z_shrink).clamp_(least, most)
        torch.lerp(anchor.x, ahead, share, out=state.x)
        torch.lerp(anchor.z, state.z.lerp(z, 2.0), share, out=state.z)
        state.force.copy_(matrix.T @ (terms.scale * state.z))
    return x, z


def measure(
    matrix: Matrix, terms: Terms, x: Tensor, z: Tensor, z_state: Tensor, z_anchor: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The force of z; each rule's hinges at x; and four numbers.

    They are the largest violation, the rows' part of the dual objective, and the squared
    distances of z from the two others.
    """
    _, _, curvature, power = terms.limits[terms.kind.int()].T
    apart, push = distance(matrix @ x + terms.constant, terms.kind), terms.scale * z
    hinges = x.new_zeros(terms.n_rules).index_add_(0, terms.rule, apart**power * (power > 0))
    sums = [
        torch.cat([apart * (power == 0), x.new_zeros(1)]).max(),
        push @ (terms.constant - curvature * z / 2),
        *((terms.scale * terms.size) @ (z - other) ** 2 for other in (z_state, z_anchor)),
    ]
    return matrix.T @ push, hinges, torch.stack(sums)
