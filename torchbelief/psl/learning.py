"""Weights from true values: by descent on a loss, or by search on an evaluator."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from torchbelief.psl.evaluators import Evaluator, java_name
from torchbelief.psl.grounded import Grounded
from torchbelief.psl.losses import LOSSES, ON_ENERGY, Loss

SEARCHES = {"GridSearch": 100_000, "RandomGridSearch": 150, "ContinuousRandomGridSearch": 250}
_ALIASES = {"MaxLikelihoodMPE": "StructuredPerceptron", "Likelihood": "StructuredPerceptron"}
# Learning needs the direction of a gradient, not its digits.
SOLVER: dict[str, Any] = {"tolerance": 1e-3, "polish": False, "max_iterations": 2_000}
_LEAST_WEIGHT = 1e-8
_SIGN_REACH, _FIRST_STEP = 1e6, 0.7
# A descent by signs ends after this many steps that each lower the loss by less than this share.
_PATIENCE, _LEAST_GAIN = 4, 2e-3


@dataclass
class Options:
    r"""How to learn.

    "StructuredPerceptron" and "Energy" take Java PSL's steps, with its defaults. Over weights
    :math:`w` that sum to 1, they minimise the loss plus

    .. math:: \sum_r l_2 w_r^2 - b \log w_r + e \, w_r \log w_r

    "SquaredError" and "BinaryCrossEntropy" follow the sign of the gradient, and keep the best
    weights that they meet. Their factors b and e are 0.01 and 0 by default.

    Parameters
    ----------
    method : str
    frozen : sequence of int
        Rules that keep their weight, by their places in `Model.weights`. They set the scale, so
        the weights then do not sum to 1.
    n_steps : int
        At most.
    step_size, decay, max_gradient, min_movement
        Step t multiplies w by ``exp(-step_size / t * gradient)``, without the t unless `decay`.
        The gradient is scaled down to `max_gradient`. Less movement than the last ends it.
    l2, barrier, entropy : float
        The factors above.
    evaluator : Evaluator or str
        What a search maximises.
    grid : sequence of float
        The weights that a grid search tries for each rule.
    n_trials : int, optional
        For a random search.
    concentration : float or None
        Of the Dirichlet distribution that a continuous search draws from; None for uniform weights.
    random_state : int
    verbose : bool
    """

    method: str = "SquaredError"
    frozen: Sequence[int] = ()
    n_steps: int = 500
    step_size: float = 0.1
    decay: bool = True
    max_gradient: float = 25.0
    min_movement: float = 1e-3
    l2: float = 0.0
    barrier: Any = None
    entropy: Any = None
    evaluator: Evaluator | str = "Continuous"
    grid: Sequence[float] = (0.001, 0.01, 0.1, 1.0, 10.0)
    n_trials: int | None = None
    concentration: float | None = 0.05
    random_state: int = 0
    verbose: bool = False

    def __post_init__(self) -> None:
        method = java_name(self.method, [*LOSSES, *SEARCHES, *_ALIASES], "learning method")
        self.method = _ALIASES.get(method, method)
        defaults = (1.0, 10.0) if self.method in ON_ENERGY else (0.01, 0.0)
        self.barrier = defaults[0] if self.barrier is None else self.barrier
        self.entropy = defaults[1] if self.entropy is None else self.entropy
        for name in ("n_steps", "step_size", "max_gradient", "l2", "barrier", "entropy"):
            if not getattr(self, name) >= 0:
                raise ValueError(f"{name} cannot be negative; found {getattr(self, name)}")


def learn(grounded: Grounded, frames: Any, options: Options) -> None:
    """The model's weights change only if learning succeeds."""
    model, truth = grounded.model, grounded.truth(frames)
    if np.isnan(truth.values[: grounded.n_targets]).all():
        raise ValueError("no target has a true value, so there is nothing to learn from")
    weights = model.weights.detach().double()
    free = torch.ones_like(weights, dtype=torch.bool)
    if not all(0 <= place < len(free) for place in options.frozen):
        raise ValueError(f"frozen must list places from 0 to {len(free) - 1}: {options.frozen}")
    free[list(options.frozen)] = False
    if not free.any():
        raise ValueError("there is no weight to learn: each rule is hard or frozen")
    if options.method in LOSSES:
        loss = Loss(grounded, truth, options.method, **SOLVER)
        if options.method in ON_ENERGY:
            total = float(weights.sum()) or 1.0
            shares = _mirror_descent(lambda own: loss(weights=own), weights / total, free, options)
            learned = shares if free.all() else torch.where(free, shares * total, weights)
        else:
            learned = sign_descent(lambda own: loss(weights=own), weights, free, options)
    else:
        learned = _search(grounded, truth, weights, free, options)
    with torch.no_grad():
        model.weights.copy_(learned)


def _slope(
    loss: Callable[[Tensor], Tensor], weights: Tensor, free: Tensor, options: Options
) -> tuple[float, Tensor]:
    """The loss with its penalty, and the gradient."""
    with torch.enable_grad():
        own = (weights := weights.detach().requires_grad_())[free]
        penalty = options.l2 * own**2 + (options.entropy * own - options.barrier) * own.log()
        total = loss(weights) + penalty.sum()
        return total.item(), torch.autograd.grad(total, weights)[0] * free


def _steps(options: Options) -> Any:
    return tqdm(range(options.n_steps), "learning weights", disable=not options.verbose)


def _mirror_descent(
    loss: Callable[[Tensor], Tensor], weights: Tensor, free: Tensor, options: Options
) -> Tensor:
    weights = torch.where(free, weights.clamp(min=_LEAST_WEIGHT), weights)
    for step in _steps(options):
        gradient, before = _slope(loss, weights, free, options)[1], weights
        gradient *= (options.max_gradient / gradient.abs().max()).nan_to_num(1).clamp(max=1)
        logs = before.log() - options.step_size / (step * options.decay + 1) * gradient
        moved = logs.softmax(0) if free.all() else logs.exp()
        weights = torch.where(free, moved.clamp(_LEAST_WEIGHT, 1 / _LEAST_WEIGHT), before)
        if (weights - before).abs().sum() < options.min_movement * weights[free].sum():
            break
    return weights


def sign_descent(
    loss: Callable[[Tensor], Tensor],
    weights: Tensor,
    free: Tensor,
    options: Options,
    scaled: bool = False,
) -> Tensor:
    """Rprop on the logarithms, which needs no scale. `scaled` says that the loss sets the unit."""
    weights = torch.where(
        free & (weights == 0), (weights.max().item() or 1) / _SIGN_REACH**0.5, weights
    )
    steps, before = torch.full_like(weights, _FIRST_STEP), torch.zeros_like(weights)
    if not (on_simplex := free.all() and not scaled):
        options = replace(options, barrier=0.0)  # nothing would hold the weights down
    bounds = weights / _SIGN_REACH, weights * _SIGN_REACH
    best, least, last_gain, n_idle = weights, math.inf, math.inf, 0
    for _ in _steps(options):
        shares = weights / weights.sum() if on_simplex else weights
        value, gradient = _slope(loss, shares, free, options)
        # Far from the optimum the loss is flat, and gains are small but growing.
        gain = least - value
        promising = gain > _LEAST_GAIN * abs(value) or gain > 1.5 * last_gain > 0
        n_idle, last_gain = 0 if promising else n_idle + 1, gain
        if gain > 0:
            best, least = shares, value
        if n_idle >= _PATIENCE:
            break
        sign = (gradient - gradient @ shares if on_simplex else gradient).sign()
        steps *= torch.where(sign * before < 0, 0.5, 1.0)
        weights, before = (weights * (-sign * steps).exp()).clamp(*bounds), sign
    return best


def _search(grounded: Grounded, truth: Any, weights: Tensor, free: Tensor, options: Options) -> Any:
    evaluator = options.evaluator
    evaluator = evaluator if isinstance(evaluator, Evaluator) else Evaluator(evaluator)
    best, best_score, result = weights, -math.inf, None
    candidates = _candidates(int(free.sum()), options)
    for candidate in tqdm(candidates, "searching weights", disable=not options.verbose):
        own = weights.masked_scatter(free, weights.new_tensor(candidate))
        result = grounded.minimum(grounded.model.rule_weights(own), start=result, **SOLVER)
        if (score := evaluator.score(result.evaluate(truth, evaluator))) > best_score:
            best, best_score = own, score
    if best_score == -math.inf:
        raise ValueError(f"{evaluator.metric} is undefined on this truth, which has only one class")
    return best


def _candidates(n_weights: int, options: Options) -> Iterator[Sequence[float]]:
    random, grid = np.random.default_rng(options.random_state), list(dict.fromkeys(options.grid))
    n_trials, size = options.n_trials or SEARCHES[options.method], len(grid) ** n_weights
    if options.method == "ContinuousRandomGridSearch":
        if options.concentration is None:
            yield from random.random((n_trials, n_weights)).tolist()
        else:
            drawn = random.dirichlet([options.concentration] * n_weights, n_trials)
            yield from drawn.clip(_LEAST_WEIGHT).tolist()
    elif size <= n_trials:
        yield from itertools.product(grid, repeat=n_weights)
    elif options.method == "GridSearch":
        raise ValueError(
            f"a grid of {len(grid)} values for {n_weights} weights has over {n_trials:,} points; "
            "use RandomGridSearch, or freeze some rules"
        )
    else:
        seen: set[tuple[float, ...]] = set()
        while len(seen) < n_trials:
            if (point := tuple(random.choice(grid, n_weights).tolist())) not in seen:
                seen.add(point)
                yield point
