"""Learning compact rules, and refining written ones."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbelief.rules.compact import CompactBRB
from torchbelief.rules.compact_finish import finish
from torchbelief.rules.compact_fused import Fused
from torchbelief.rules.compact_pruning import Pruner
from torchbelief.rules.compact_start import first_rules
from torchbelief.rules.descent import Slope, descend
from torchbelief.rules.distillation import distilled
from torchbelief.rules.examples import Examples, batches
from torchbelief.rules.loss import Lesson, Loss

# The lasso's strength in units of one row's loss, for classes and for values.
_LASSO = 0.07, 0.2
_RATES = {
    "conditions.centres": 0.03,
    "conditions.slopes": 0.25,
    "conditions.slot_roots": 0.08,
    "consequents.log_weights": 0.2,
    "consequents.log_beliefs": 0.15,
}
_TINY_TABLE, _SMALL_TABLE = 30, 5000
_STEPS, _MOST_STEPS, _ROWS_FOR_MORE_STEPS = 600, 4000, 20_000
_SMALL_BATCH, _LARGE_BATCH = 256, 768
_LARGE_PACE = 1.6
# Rules only compete, so without this a rule could answer rows that fail its printed conditions.
# It is shared among a rule's conditions.
_STRAIN = 0.24
_LEAST_GAPS = 10
# Refining takes smaller steps, and its prior lets a value move by about this many of the usual.
_REFINING_PACE, _REFINING_REACH = 0.3, 5

# Adds its gradient to those of the parameters, in the order of _RATES, and returns its value.
Penalty = Callable[[list[np.ndarray]], float]


def learn_rules(
    examples: Examples,
    references: Sequence[Any],
    n_categories: Sequence[int],
    grades: int | Tensor,
    *,
    n_rules: int,
    n_conditions: float,
    distill: bool | None,
    n_steps: int | None,
    generator: torch.Generator,
    verbose: bool,
) -> tuple[dict[str, Any], Tensor]:
    """The arguments of a `CompactBRB`, and each rule's coverage. Everything is on the CPU.

    `grades` are the number of classes, or the utilities. None leaves a setting to the table's size.
    """
    n_rows = examples.n_independent
    module = first_rules(examples, references, n_categories, grades, n_rules, generator)
    loss = Loss(examples, module, torch.float32)
    gaps = examples.counts @ examples.rows.isnan().double() >= _LEAST_GAPS
    if _TINY_TABLE <= n_rows < _SMALL_TABLE if distill is None else distill:
        lesson = distilled(examples, references, grades, gaps, loss, generator)
    else:
        lesson = loss.lesson(examples)
    gaps = module.conditions.attributes.arrange(gaps)
    pruner = Pruner(module, lesson, loss, gaps, n_conditions, n_rows, generator)
    lasso = sparsity(module, _LASSO[module.utilities is not None] / n_rows)
    pace = 1.0 if n_rows < _SMALL_TABLE else _LARGE_PACE
    _train(module, lesson, loss, lasso, pruner, pace, n_rows, n_steps, generator, verbose)
    return finish(module, examples, gaps, generator)


def refine_rules(
    written: CompactBRB,
    examples: Examples,
    frozen: Tensor,
    n_steps: int | None,
    generator: torch.Generator,
    verbose: bool,
) -> dict[str, Any]:
    """The arguments of a CPU module after training, in which only `frozen` rules have not moved.

    No condition is added or dropped, and a prior holds each rule near what was written.
    """
    given = written.arguments()
    if n_steps == 0:
        return given
    module, n_rows = CompactBRB(**given).float(), examples.n_independent
    conditions = module.conditions
    module.consequents.loosen(~frozen)
    conditions.slot_roots[~frozen] = conditions.slot_roots[~frozen].clamp(0.05, 4)
    starts = [
        (module.get_parameter(name), module.get_parameter(name).clone(), rate)
        for name, rate in _RATES.items()
    ]
    is_open = conditions.slopes == 0

    def prior(gradients: list[np.ndarray]) -> float:
        value = 0.0
        for (now, start, rate), gradient in zip(starts, gradients, strict=True):
            move, strength = (now - start).nan_to_num().numpy(), (_REFINING_REACH * rate) ** -2
            gradient += move * (strength / n_rows)
            value += np.square(move).sum() * strength / (2 * n_rows)
        return value

    def hold(done: float) -> None:
        conditions.slopes.abs_().clamp_(min=0.01).masked_fill_(is_open, 0)
        for now, start, _ in starts:
            now.copy_(start.where(frozen if now.ndim == 1 else frozen[:, None], now))

    loss = Loss(examples, module, torch.float32)
    lesson = loss.lesson(examples)
    _train(module, lesson, loss, prior, hold, _REFINING_PACE, n_rows, n_steps, generator, verbose)
    refined = module.arguments()
    pairs = zip(given["premises"], conditions.premises(0.01), frozen.tolist(), strict=True)
    refined["premises"] = [old if held else new for old, new, held in pairs]
    return refined


def sparsity(module: CompactBRB, strength: float) -> Penalty:
    """A group lasso on each condition's slopes or categories. A gap is drawn to a match of 1/2."""
    conditions = module.conditions
    slopes, roots = conditions.slopes.detach().numpy(), conditions.slot_roots.detach().numpy()
    gaps, owner, n_numeric = (
        conditions.first_slot[:-1].numpy(),
        conditions.owner.numpy(),
        slopes.shape[2],
    )
    neutral = np.isin(np.arange(len(owner)), gaps).astype(np.float32)

    def penalty(gradients: list[np.ndarray]) -> float:
        offsets = roots - neutral
        sizes = 2 * np.square(offsets)
        sizes = (sizes if len(gaps) == len(owner) else np.add.reduceat(sizes, gaps, 1)) + 1e-2
        sizes[:, :n_numeric] += np.square(slopes[0]) + np.square(slopes[1])
        factors = strength / np.sqrt(sizes, out=sizes)
        gradients[1] += slopes * factors[:, :n_numeric]
        gradients[2] += 2 * offsets * factors.take(owner, 1)
        return strength * sizes.sum()

    return penalty


def _train(
    module: CompactBRB,
    lesson: Lesson,
    loss: Loss,
    penalty: Penalty,
    after_step: Callable[[float], None],
    pace: float,
    n_rows: float,
    n_steps: int | None,
    generator: torch.Generator,
    verbose: bool,
) -> None:
    if n_steps is None:
        growth = math.sqrt(max(1, len(lesson.rows) / _ROWS_FOR_MORE_STEPS))
        n_steps = min(_MOST_STEPS, int(_STEPS * growth))
    size = _SMALL_BATCH if n_rows < _SMALL_TABLE else _LARGE_BATCH
    stream = batches(len(lesson.rows), size, generator, lesson.rows.device)
    active = module.conditions.active

    def strain() -> float:
        sizes = active.sum(1)
        return _STRAIN * max(1, int(sizes.count_nonzero())) / max(1, int(sizes.sum()))

    def slope() -> Slope:
        batch, fused = lesson.take(next(stream)).own_part(), Fused(module)
        value, upstream = loss.slope(fused.shares(batch.rows), batch)
        strains = batch.weights.numpy() * module.memo.get("strain", strain, active)
        gradients = fused.pull_back(batch.rows, upstream, strains)
        value = np.asarray(value + penalty(gradients), np.float32)
        return torch.from_numpy(value), list(map(torch.from_numpy, gradients))

    rates: dict[Tensor, float] = {
        module.get_parameter(name): pace * rate for name, rate in _RATES.items()
    }
    descend(slope, rates, n_steps, after_step=after_step, verbose=verbose)
