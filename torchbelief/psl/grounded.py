"""A model's ground rules on some data, to be solved under any weights and observed values."""

import warnings
from collections.abc import Mapping
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbelief.kernels import use_kernel
from torchbelief.psl import solver
from torchbelief.psl.atoms import ABSENT, Frames, parts_of
from torchbelief.psl.explanation import GroundRules
from torchbelief.psl.gradients import Minimum, Solved
from torchbelief.psl.grounding import Grounder
from torchbelief.psl.inference import Inference
from torchbelief.psl.matrix import Matrix, as_sparse_tensor
from torchbelief.psl.program import Program, on_targets
from torchbelief.psl.solver import Infeasible, Solution
from torchbelief.psl.steps import HARD, LINEAR, SQUARED, TWO_SIDED

if TYPE_CHECKING:
    from torchbelief.psl.model import Model

Observed = Mapping[str, Any] | None
TOLERANCE, MAX_ITERATIONS = 1e-4, 25_000


class Truth(NamedTuple):
    """Known values, by the numbers of their atoms; NaN for any other."""

    values: np.ndarray
    # For each predicate, how many of its true atoms are neither targets nor observed.
    n_unlisted: dict[str, int]


class Grounded:
    """What `Model.ground` returns. It always uses the model's present weights and device.

    Attributes
    ----------
    n_targets : int
    n_terms : int
        The ground rules that hold a target. A weighted equality counts as two.
    """

    def __init__(self, model: "Model", grounder: Grounder) -> None:
        self.model, self.atoms, self._grounder = model, grounder.atoms, grounder
        self.ground_rules = GroundRules(model.rules, self.atoms, *grounder.ground(model.rules))
        self._kinds = np.array(
            [
                (HARD if rule.weight is None else SQUARED if rule.squared else LINEAR)
                + TWO_SIDED * rule.equality
                for rule in model.rules
            ],
            np.uint8,
        )
        self.n_targets = self.atoms.n_targets
        self._programs: dict[bool, tuple[Any, np.ndarray, Program]] = {}
        self._on_observed: dict[Any, Matrix] = {}

    @property
    def n_terms(self) -> int:
        holds = np.diff(self.ground_rules.matrix[:, : self.n_targets].indptr) > 0
        kinds = np.repeat(self._kinds, self.ground_rules.counts)[holds]
        return len(kinds) + int(((kinds & TWO_SIDED > 0) & (kinds < HARD)).sum())

    @property
    def matrix(self) -> Tensor:
        """Sparse (ground rules, targets): each ground rule's coefficients."""
        return as_sparse_tensor(
            on_targets(self.ground_rules.matrix, self.n_targets), self.model.weights.device
        )

    def solve(
        self,
        observed: Observed = None,
        *,
        start: Inference | None = None,
        tolerance: float = TOLERANCE,
        max_iterations: int = MAX_ITERATIONS,
        smoothing: float | None = None,
        fixed: Frames | Truth | None = None,
    ) -> Inference:
        """The most probable values of the targets.

        Parameters
        ----------
        observed : dict, optional
            For a predicate, a tensor of new values for its observations, in their rows' order.
            Gradients flow to it.
        start : Inference, optional
            An earlier result of this grounding, to start from.
        tolerance : float
            On the relative duality gap and on the violation of hard rules.
        max_iterations : int
        smoothing : float, optional
            How hard the backward pass nudges a target. Linear hinges make the values a step
            function of the weights, so they need about 0.1 for a gradient that is not zero.
        fixed : dict, optional
            Tables of targets with values, at which they are held.
        """
        if not (isinstance(tolerance, Real) and 0 < tolerance < 1):
            raise ValueError(f"tolerance must be between 0 and 1; found {tolerance!r}")
        if not (isinstance(max_iterations, Integral) and max_iterations > 0):
            raise ValueError(f"max_iterations must be a positive integer; found {max_iterations!r}")
        if start is not None and start.grounded is not self:
            raise ValueError("start must be a result of the same grounding")
        result = self.minimum(
            self.model.rule_weights(),
            observed,
            start,
            None if fixed is None else self.truth(fixed),
            smoothing,
            tolerance=tolerance,
            max_iterations=max_iterations,
        )
        if fixed is None:
            self._warn(result.solved.program)
        if not result.converged:
            warnings.warn(
                f"inference did not converge in {max_iterations:,} iterations: its error is "
                f"{result.solved.solution.error:.2g}, against a tolerance of {tolerance:g}",
                stacklevel=2,
            )
        return result

    def minimum(
        self,
        weights: Tensor,
        observed: Observed = None,
        start: Inference | None = None,
        fixed: Truth | None = None,
        smoothing: float | None = None,
        parabola: tuple[Any, Any] = (0.0, 0.0),
        **options: Any,
    ) -> Inference:
        """`solve` without its checks and warnings, under float64 weights for every rule."""
        device, plain = weights.device, weights.detach()
        on_host = use_kernel(self.model.backend, None if device.type == "cpu" else "it is on CUDA")
        values, dtype = self._observed_values(observed, device)
        held = np.full(self.n_targets, np.nan) if fixed is None else fixed.values[: self.n_targets]
        given = values.numpy(force=True) if observed else self.atoms.values[self.n_targets :]
        known = np.concatenate([held, given])
        program = self._program(known, fixed is not None, device, on_host)
        options = {"tolerance": TOLERANCE, "max_iterations": MAX_ITERATIONS, **options}
        try:
            earlier = None if start is None else start.solved.solution
            solution = solver.solve(program, plain, earlier, parabola=parabola, **options)
        except Infeasible as error:
            known_from = "the observations" if fixed is None else "the observations and the truth"
            raise ValueError(
                f"the hard rules cannot all hold, given {known_from} and values from 0 to 1: "
                f"{self.ground_rules.conflict(error.rows)}"
            ) from None

        def solve_again(push: Tensor, nudge: float) -> Solution:
            own = {
                "tolerance": min(nudge**2 / 10, options["tolerance"]),
                "max_iterations": max(2 * solution.iterations, 100)
                if smoothing
                else options["max_iterations"],
                "polish": False,
            }
            pushed = parabola[0], parabola[1] + push
            again = solver.solve(program, plain, solution, parabola=pushed, **own)
            if not smoothing and again.error > max(nudge / 10, options["tolerance"]):
                warnings.warn(
                    "the backward pass did not converge, so the gradient is rough", stacklevel=1
                )
            return again

        evidence = partial(self._evidence, device, on_host)
        solved = Solved(program, plain, evidence, solution, solve_again, smoothing)
        x, energy = Minimum.apply(weights, values, solved)
        if fixed is not None:
            x = torch.where((truth := torch.from_numpy(held).to(device)).isnan(), x, truth)
        return Inference(self, solved, x.to(dtype), energy.to(dtype), known)

    def truth(self, frames: Frames | Truth) -> Truth:
        """Match tables of true values to the atoms, once for any number of uses."""
        if isinstance(frames, Truth):
            return frames
        relations = self.atoms.relations
        truth = Truth(np.full(self.atoms.n_atoms, np.nan), {})
        arities = {key: len(relation.codes) for key, relation in relations.items()}
        for key, part in parts_of(frames, "truth", arities).items():
            if key not in relations:
                raise ValueError(f"{part.name} has truth, but neither targets nor observations")
            listed = (ids := self.atoms.find(part)) != ABSENT
            truth.values[ids[listed]] = part.values[listed]
            truth.n_unlisted[key] = int((part.values[~listed] == 1).sum())
        return truth

    def _evidence(self, *place: Any) -> Matrix:
        if place not in self._on_observed:
            self._on_observed[place] = Matrix(self.ground_rules.matrix[:, self.n_targets :], *place)
        return self._on_observed[place]

    def _program(self, known: np.ndarray, held: bool, device: Any, on_host: bool) -> Program:
        """The last one serves again while the known values stay the same."""
        key, last, program = self._programs.get(held, (None, known, None))
        if program is None or key != (device, on_host) or not np.array_equal(last, known, True):
            program = Program(self.ground_rules, self._kinds, known, device, on_host)
            self._programs[held] = (device, on_host), known, program
        return program

    def _observed_values(self, observed: Observed, device: Any) -> tuple[Tensor, torch.dtype]:
        """Of all atoms after the targets, or of none if none is new; and the dtype for results."""
        before, dtype = self.atoms.values, self.model.weights.dtype
        if not observed:
            return torch.empty(0, dtype=torch.float64, device=device), dtype
        if self._grounder.prune:
            raise ValueError("a pruned grounding cannot take new observed values")
        values = torch.tensor(before[self.n_targets :], device=device)
        for name, given in observed.items():
            if (part := self.atoms.observations.get(name.upper())) is None:
                raise ValueError(f"{name} had no observations when the model was grounded")
            given = given if isinstance(given, Tensor) else torch.tensor(np.asarray(given, float))
            if given.numel() != len(part.values):
                raise ValueError(
                    f"{name} has {len(part.values)} observations; found {given.numel()} values"
                )
            dtype = given.dtype if given.is_floating_point() else dtype
            given = given.flatten().to(values)
            part.check_values(given.numpy(force=True))
            span = self.atoms.spans[name.upper(), "observations"]
            values[span.start - self.n_targets : span.stop - self.n_targets] = given
        self._refuse_other_grounding(
            np.concatenate([before[: self.n_targets], values.numpy(force=True)])
        )
        return values, dtype

    def _refuse_other_grounding(self, after: np.ndarray) -> None:
        before = self.atoms.values
        changed = [ids[(after[ids] > 0) != (before[ids] > 0)] for ids in self._grounder.filtered_on]
        changed += [ids[after[ids] != value] for ids, value in self._grounder.assumed]
        if len(ids := np.concatenate([np.empty(0, int), *changed])):
            raise ValueError(
                f"the value of {self.atoms.describe(ids[:1])[0]} decided which ground rules "
                "there are, in a filter or beside an unlisted target; ground again to change it"
            )

    def _warn(self, program: Program) -> None:
        if len(program.unmet):
            warnings.warn(
                f"the observations alone break {len(program.unmet):,} hard ground rules, such as "
                f"{self.ground_rules.texts(program.unmet[:1])[0]}; these are passed over",
                stacklevel=3,
            )
        if len(idle := np.flatnonzero(~program.used)):
            warnings.warn(
                f"{len(idle):,} targets are in no ground rule and get the value 0, such as "
                f"{self.atoms.describe(idle[:1])[0]}; a prior like `0.01: !P(X) ^2` settles them",
                stacklevel=3,
            )
