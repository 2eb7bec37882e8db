"""The most probable state of a `Program`, with restarts and a duality gap to stop on."""

import math
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbelief.psl import steps
from torchbelief.psl.program import Program
from torchbelief.psl.steps import State, Terms

_LEAST_STEPS_BETWEEN_CHECKS, _MOST_STEPS_BETWEEN_CHECKS = 10, 100
# A hard row's scale, against the stiffness of its targets.
_HARD_SCALE = 0.5
# Since the count of steps was smaller by this factor, targets may move this many tolerances.
_LOOK_BACK, _DRIFT = 1.15, 5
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
    scale: Tensor  # times z, it gives the multipliers
    rows: Tensor  # the program's kept rows
    penalties: Tensor  # for each rule, the sum of its hinges without the weight
    curvature: Tensor  # of each target's parabola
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
    x_travelled: float
    z_travelled: float


class _Weighted:
    """A program under given weights, with step sizes that follow from them."""

    def __init__(self, program: Program, weights: Tensor, parabola: tuple[Any, Any]) -> None:
        self.program, self.weights = program, weights
        self.curvature = program.curvatures @ weights + parabola[0]
        self.slope = program.slopes @ weights + parabola[1]
        self.offset = program.offsets @ weights
        positive = weights[weights > 0]
        self.unit = float(positive.min()) if len(positive) else 1.0
        load, hard = program.loads @ weights, program.hard_magnitudes
        own = torch.where(self.curvature > 0, self.curvature, self.slope.abs())
        self.stiffness = (load + own).clamp_(min=1e-3 * self.unit)
        self.scale = (weights * program.powers).index_select(0, program.rule)
        self.scale[program.hard] = _HARD_SCALE * (hard @ self.stiffness) / program.hard_squares
        # A target in no row takes steps so long that it reaches its parabola's minimum at once.
        self.load = load + hard.T @ self.scale[program.hard] + 1e-12 * self.stiffness

    def terms(self, balance: float) -> Terms:
        own, step = self.program, 1 / (balance * self.load)
        rows = own.constant, self.scale, own.size, own.kind, own.rule, own.runs, own.limits
        shrink = 1 / (1 + step * self.curvature)
        return Terms(*rows, len(self.weights), balance, self.slope, step, shrink)

    def check(
        self,
        answer: State,
        hinges: Tensor,
        sums: Tensor,
        state: State,
        anchor: State,
        balance: float,
    ) -> _Check:
        (x, _, force), (violation, rows_bound, z_residual, z_travelled) = answer, sums
        objective = self.weights @ hinges + self.offset + x @ (self.curvature * x / 2 + self.slope)
        # Any multipliers give a lower bound, because the box keeps the Lagrangian's minimum finite.
        gradient = force + self.slope
        best = (-gradient / self.curvature).nan_to_num_(0).clamp_(0, 1)
        bound = self.offset + rows_bound + best @ (self.curvature * best / 2 + gradient)
        rest = (x - (gradient + self.curvature * x) / self.stiffness).clamp_(0, 1)
        figures = [
            objective,
            (objective - bound).abs() / (objective.abs() + 1e-3 * self.unit),
            violation,
            _largest(x - rest),
            (balance * self.load @ (x - state.x) ** 2 + z_residual / balance).sqrt(),
            self.load @ (x - anchor.x) ** 2,
            z_travelled,
        ]
        return _Check(*torch.stack(figures).tolist())

    def rebalanced(self, balance: float, check: _Check) -> float:
        """Halfway to the ratio of the distances that the two sides have just travelled."""
        if min(check.x_travelled, check.z_travelled) <= 1e-28 * self.unit:
            return balance
        wanted = math.sqrt(balance * math.sqrt(check.z_travelled / check.x_travelled))
        return min(max(wanted, balance / 4, 1e-4), balance * 4, 1e4)

    def refuse_contradiction(self, now: Tensor, earlier: Tensor, tolerance: float) -> None:
        """Farkas: a sum of hard rows that is positive on the whole box proves a contradiction."""
        own, rows = self.program, self.program.hard
        growth = (now - earlier) * self.scale[rows]
        growth = growth.clamp(min=own.limits[own.kind[rows].int(), 0])
        least = growth @ own.constant[rows] + (own.hard_matrix.T @ growth).clamp_(max=0).sum()
        if least > tolerance * growth.abs().sum():
            share = (growth / self.scale[rows]).abs()
            order = share.argsort(descending=True, stable=True)
            raise Infeasible(own.rows[rows[order[share[order] > 0.05 * share.max()]]].tolist())


def _largest(values: Tensor) -> Tensor:
    return torch.cat([values, values.new_zeros(1)]).abs().max()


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
    `tolerance`; and, if all hinges are squared, no target still moves.
    """
    engine: Any = import_module("torchbelief.kernels.hinges_cpu") if program.on_host else steps
    weighted = _Weighted(program, weights, parabola)
    x, z, balance = _starting_point(program, start, weights)
    anchor = State(x, z, program.matrix.T @ (weighted.scale * z))
    state, terms = State(*(part.clone() for part in anchor)), weighted.terms(balance)
    spare = polish * min(_POLISH_ENTRIES // max(program.matrix.host.nnz, 1), _POLISH_STEPS)
    total, since_restart, marks = 0, 0, ((0, x), (0, x))
    at_restart = previous = math.inf
    best: Solution | None = None
    while True:
        n_steps = min(max(total // 10, _LEAST_STEPS_BETWEEN_CHECKS), _MOST_STEPS_BETWEEN_CHECKS)
        n_steps, earlier = min(n_steps, max_iterations - total), z[program.hard]
        x, z = engine.take_steps(program.matrix, terms, state, anchor, since_restart, n_steps)
        total, since_restart = total + n_steps, since_restart + n_steps
        force, hinges, sums = engine.measure(program.matrix, terms, x, z, state.z, anchor.z)
        answer = State(x, z, force)
        check = weighted.check(answer, hinges, sums, state, anchor, balance)
        error = max(check.gap, check.violation)
        if program.is_smooth:  # convergence is then fast, and values matter one by one
            # A long chain creeps: each step is tiny, and a large objective may hide its gap.
            if total >= _LOOK_BACK * marks[1][0]:
                marks = marks[1], (total, x)
            drift = _largest(x - marks[0][1]).item()
            error = max(error, 10 * check.gap, check.movement, drift / _DRIFT)
        if best is None or error <= best.error or not best.converged:
            best = Solution(
                x=x,
                z=z,
                scale=weighted.scale,
                rows=program.rows,
                penalties=hinges,
                curvature=weighted.curvature,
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
            return replace(best, penalties=best.penalties + program.folded_penalties(best.x))
        if check.violation > tolerance:
            weighted.refuse_contradiction(z[program.hard], earlier, max(tolerance, 1e-9))
        stalled = previous < check.residual < 0.8 * at_restart
        if check.residual < 0.2 * at_restart or stalled or since_restart >= 0.36 * total:
            balance = weighted.rebalanced(balance, check)
            anchor = answer
            for part, fresh in zip(state, answer, strict=True):
                part.copy_(fresh)
            terms, since_restart, at_restart = weighted.terms(balance), 0, check.residual
        previous = check.residual


def _starting_point(
    program: Program, start: Solution | None, like: Tensor
) -> tuple[Tensor, Tensor, float]:
    if start is None:
        return like.new_zeros(program.n_targets), like.new_zeros(len(program.rows)), 1.0
    z = start.z
    if start.rows is not program.rows:  # other observed values keep other rows
        every = like.new_zeros(program.n_rows)
        every[start.rows.to(like.device)] = z.to(like)
        z = every[program.rows]
    # The balance of a finished solve suits its last digits, not a new start.
    return start.x.to(like), z, min(max(start.balance, 0.3), 3.0)
