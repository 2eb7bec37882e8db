"""The most probable state of a `Program`, with restarts and a duality gap to stop on."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbelief.psl import steps
from torchbelief.psl.program import Program, distance
from torchbelief.psl.steps import State, Terms

_LEAST_STEPS_BETWEEN_CHECKS, _MOST_STEPS_BETWEEN_CHECKS = 10, 100
# A hard row's scale, against the stiffness of its targets.
_HARD_SCALE = 0.5
# After it has converged, a small program may go on for this much work, to this accuracy.
_POLISH_ENTRIES, _POLISH_STEPS, _POLISHED = 10_000_000, 1_000, 1e-10


class Infeasible(ValueError):
    """`rows` are the ground rules that contradict each other, the most involved first."""

    def __init__(self, rows: list[int]) -> None:
        super().__init__("the hard rules contradict each other")
        self.rows = rows


@dataclass(frozen=True)
class Solution:
    x: Tensor
    z: Tensor
    multipliers: Tensor  # of the program's kept rows
    rows: Tensor  # which those are
    stiffness: Tensor
    balance: float
    objective: float
    violation: float
    error: float
    converged: bool
    iterations: int


class _Check(NamedTuple):
    objective: float
    gap: float
    violation: float
    movement: float
    residual: float


class _Weighted:
    """A program under given weights, with step sizes that follow from them."""

    def __init__(self, program: Program, weights: Tensor, parabola: tuple[Any, Any]) -> None:
        self.program = program
        self.curvature = program.curvatures @ weights + parabola[0]
        self.slope = program.slopes @ weights + parabola[1]
        self.offset = program.offsets @ weights
        positive = weights[weights > 0]
        self.unit = float(positive.min()) if len(positive) else 1.0
        load, hard = program.loads @ weights, program.hard_matrix.magnitudes
        own = torch.where(self.curvature > 0, self.curvature, self.slope.abs())
        self.stiffness = (load + own).clamp_(min=1e-3 * self.unit)
        self.scale = weights[program.rule] * program.factor
        lengths = torch.from_numpy(hard.host.indptr).to(program.device).diff()
        typical = (hard @ self.stiffness) * lengths / program.size[program.hard] ** 2
        self.scale[program.hard] = _HARD_SCALE * typical
        # A target in no row takes steps so long that it reaches its parabola's minimum at once.
        self.load = load + hard.T @ self.scale[program.hard] + 1e-12 * self.stiffness
        self.inertia = self.scale * program.size
        self.soft = self.scale * (program.factor == 2)
        self.firm = self.scale * (program.factor == 1)

    def terms(self, balance: float) -> Terms:
        """`balance` lengthens the dual steps, and shortens the primal ones as much."""
        own, step = self.program, 1 / (balance * self.load)
        shrink = 1 / (1 + step * self.curvature)
        z_step = balance / own.size
        return Terms(
            own.constant, self.scale, z_step, own.kind, own.limits, self.slope, step, shrink
        )

    def check(self, answer: State, state: State, balance: float) -> _Check:
        own, (x, z, force) = self.program, answer
        apart = distance((own.matrix @ x).add_(own.constant), own.kind)
        objective = self.firm @ apart + self.soft @ (apart * apart) / 2
        objective += self.offset + x @ (self.curvature * x / 2 + self.slope)
        # Any multipliers give a lower bound, because the box keeps the Lagrangian's minimum finite.
        gradient = force + self.slope
        best = (-gradient / self.curvature).nan_to_num_(0).clamp_(0, 1)
        bound = self.offset + (self.scale * z) @ own.constant - self.soft @ (z * z) / 2
        bound += best @ (self.curvature * best / 2 + gradient)
        dx, dz = x - state.x, z - state.z
        pull = gradient + self.curvature * x
        figures = [
            objective,
            (objective - bound).abs() / (objective.abs() + 1e-3 * self.unit),
            _largest(apart[own.hard]),
            _largest(x - (x - pull / self.stiffness).clamp_(0, 1)),
            (balance * self.load @ (dx * dx) + self.inertia @ (dz * dz) / balance).sqrt(),
        ]
        return _Check(*torch.stack(figures).tolist())

    def rebalanced(self, balance: float, answer: State, anchor: State) -> float:
        """Halfway to the ratio of the distances that the two sides have just travelled."""
        primal = float(self.load @ (answer.x - anchor.x) ** 2)
        dual = float(self.inertia @ (answer.z - anchor.z) ** 2)
        ratio = math.sqrt(dual / primal) if min(primal, dual) > 1e-28 * self.unit else balance
        return min(max(math.sqrt(balance * ratio), balance / 4, 1e-4), balance * 4, 1e4)

    def refuse_contradiction(self, answer: State, earlier: State, tolerance: float) -> None:
        """Farkas: a sum of hard rows that is positive on the whole box proves a contradiction."""
        own, rows = self.program, self.program.hard
        growth = (answer.z[rows] - earlier.z[rows]) * self.scale[rows]
        growth = growth.clamp(min=own.limits[own.kind[rows].int(), 0])
        least = growth @ own.constant[rows] + (own.hard_matrix.T @ growth).clamp_(max=0).sum()
        if least > tolerance * growth.abs().sum():
            share = (growth / self.scale[rows]).abs()
            order = share.argsort(descending=True, stable=True)
            raise Infeasible(own.rows[rows[order[share[order] > 0.05 * share.max()]]].tolist())


def _largest(values: Tensor) -> Tensor:
    return values.abs().max() if len(values) else values.new_zeros(())


def solve(
    program: Program,
    weights: Tensor,
    start: Solution | None = None,
    *,
    tolerance: float,
    max_iterations: int,
    polish: bool = True,
    parabola: tuple[Any, Any] = (0.0, 0.0),
) -> Solution:
    """Minimise the weighted hinges, plus ``parabola[0] * x**2 / 2 + parabola[1] * x``.

    It has converged when the relative duality gap and the largest violation are within
    `tolerance`; and, if all hinges are squared, no target is further than that from rest.
    """
    if program.on_host:
        from torchbelief.kernels.hinges_cpu import take_steps
    else:
        take_steps = steps.take_steps
    weighted = _Weighted(program, weights, parabola)
    x, z, balance = _starting_point(program, start, weights)
    anchor = answer = State(x, z, program.matrix.T @ (weighted.scale * z))
    state, terms = State(*(part.clone() for part in anchor)), weighted.terms(balance)
    spare = polish * min(_POLISH_ENTRIES // max(program.matrix.host.nnz, 1), _POLISH_STEPS)
    total = since_restart = 0
    at_restart = previous = math.inf
    best: Solution | None = None
    while True:
        n_steps = min(max(total // 10, _LEAST_STEPS_BETWEEN_CHECKS), _MOST_STEPS_BETWEEN_CHECKS)
        n_steps, earlier = min(n_steps, max_iterations - total), answer
        answer = take_steps(program.matrix, terms, state, anchor, since_restart, n_steps)
        total, since_restart = total + n_steps, since_restart + n_steps
        check = weighted.check(answer, state, balance)
        error = max(check.gap, check.violation)
        if program.is_smooth:  # convergence is then fast, and values matter one by one
            error = max(error, 10 * check.gap, check.movement)
        if best is None or error <= best.error or not best.converged:
            best = Solution(
                x=answer.x,
                z=answer.z,
                multipliers=answer.z * weighted.scale,
                rows=program.rows,
                stiffness=weighted.stiffness,
                balance=balance,
                objective=check.objective,
                violation=check.violation,
                error=error,
                converged=error <= tolerance,
                iterations=total,
            )
        spare -= n_steps * best.converged
        if total >= max_iterations or (best.converged and (spare <= 0 or error <= _POLISHED)):
            return best
        if check.violation > tolerance:
            weighted.refuse_contradiction(answer, earlier, max(tolerance, 1e-9))
        stalled = previous < check.residual < 0.8 * at_restart
        if check.residual < 0.2 * at_restart or stalled or since_restart >= 0.36 * total:
            balance = weighted.rebalanced(balance, answer, anchor)
            anchor, state = answer, State(*(part.clone() for part in answer))
            terms, since_restart, at_restart = weighted.terms(balance), 0, check.residual
        previous = check.residual


def _starting_point(
    program: Program, start: Solution | None, like: Tensor
) -> tuple[Tensor, Tensor, float]:
    if start is None:
        return like.new_zeros(program.n_targets), like.new_zeros(len(program.rows)), 1.0
    z = start.z
    if start.rows is not program.rows:  # other observed values keep other rows
        every = like.new_zeros(program.n_rows).index_copy_(
            0, start.rows.to(like.device), z.to(like)
        )
        z = every[program.rows]
    # The balance of a finished solve suits its last digits, not a new start.
    return start.x.to(like), z, min(max(start.balance, 0.3), 3.0)
