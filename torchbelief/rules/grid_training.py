"""Training a `BRB`, with restarts as a batch dimension."""

import copy
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torchbelief.rules import grid_fused
from torchbelief.rules.base import LOG_ZERO
from torchbelief.rules.descent import Slope, descend, slope_of
from torchbelief.rules.examples import Examples, batches
from torchbelief.rules.grid import BRB
from torchbelief.rules.grid_definition import Definition, fired_references, fired_rules
from torchbelief.rules.loss import Lesson, Loss

# What can be learned: the parameter's name, its rate, its scatter in restarts, and its prior.
PARTS = {
    "beliefs": ("consequents.log_beliefs", 0.3, 0.3, 0.03),
    "rule_weights": ("consequents.log_weights", 0.1, 0.3, 0.6),
    "attribute_weights": ("log_attribute_weights", 0.05, 0.2, 1.0),
    "references": ("stretch", 0.05, 0.8, 1.0),
    "sharpness": ("log_sharpness", 0.05, 0.2, 10.0),
}
_CELLS_PER_STEP = 2**17
_LEAST_BATCH, _USUAL_BATCH, _BATCHES_PER_PASS = 32, 128, 16
_MOST_RESTARTS = 16
_JUDGED_ROWS = 8192
# With fewer rows per rule than this, held-out rows choose among these factors on the priors.
_ROWS_PER_RULE, _CAUTIONS = 30, (0.5, 3.0, 20.0, 120.0)
_LEAST_HELD_OUT = 8


def train(
    start: Callable[[Examples], BRB],
    examples: Examples,
    frozen: Tensor | None,
    learn: Collection[str],
    *,
    n_restarts: int | None,
    n_steps: int,
    generator: torch.Generator,
    verbose: bool,
) -> BRB:
    """Train what `start` makes of the examples. A prior holds each value near its start.

    A `frozen` rule keeps its beliefs and weight, and the attributes that it tests keep their
    references. Any frozen rule holds the attribute weights and the sharpness.
    """
    module, caution = start(examples), 1.0
    if not (learn and n_steps):
        return module
    shared = frozen, learn, generator, verbose
    n_held_out = len(examples.rows) // 4
    if examples.n_independent < _ROWS_PER_RULE * module.n_rules and n_held_out >= _LEAST_HELD_OUT:
        held_out, rest = examples.take(slice(n_held_out)), examples.take(slice(n_held_out, None))
        best = _train_copies(
            start(rest), rest, held_out, _CAUTIONS, False, n_steps // 3 + 1, *shared
        )
        caution = _CAUTIONS[best]
    if n_restarts is None:
        step = 4 * _cells_per_row(module) * _batch_size(module, examples)
        n_restarts = max(1, min(_MOST_RESTARTS, _CELLS_PER_STEP // step))
    _train_copies(module, examples, examples, [caution] * n_restarts, True, n_steps, *shared)
    return module


def _cells_per_row(module: BRB) -> int:
    return fired_rules(module, fired_references(module)) * (module.n_grades + 1)


def _batch_size(module: BRB, examples: Examples) -> int:
    size = max(_USUAL_BATCH, len(examples.rows) // _BATCHES_PER_PASS)
    affordable = max(_LEAST_BATCH, _CELLS_PER_STEP // _cells_per_row(module))
    return min(size, len(examples.rows), affordable)


def _train_copies(
    module: BRB,
    examples: Examples,
    judges: Examples,
    cautions: Sequence[float],
    scattered: bool,
    n_steps: int,
    frozen: Tensor | None,
    learn: Collection[str],
    generator: torch.Generator,
    verbose: bool,
) -> int:
    """Train a copy for each factor on the priors, and keep the one that fits `judges` best.

    With `scattered`, all but the first start from a random change to the module.
    """
    frozen = torch.zeros_like(module.disjunctive) if frozen is None else frozen
    tested = (module.antecedents[frozen] >= 0).any(0)[: module.attributes.n_numeric]
    held = {
        "beliefs": frozen[:, None],
        "rule_weights": frozen,
        "attribute_weights": frozen.any(),
        "references": tested[:, None],
        "sharpness": frozen.any(),
    }
    if "beliefs" in learn:
        module.consequents.loosen(~frozen)
    starts = {part: module.get_parameter(name).detach() for part, (name, *_) in PARTS.items()}
    free = {part: (starts[part] > LOG_ZERO / 2) & ~held[part] & (part in learn) for part in PARTS}

    copies, values = copy.deepcopy(module), {}
    for part, (name, _, scatter, _) in PARTS.items():
        noise = torch.randn(len(cautions), *starts[part].shape, generator=generator, device="cpu")
        noise[: 1 if scattered else None] = 0
        values[part] = nn.Parameter(starts[part] + scatter * noise.to(starts[part]) * free[part])
        owner, _, leaf = name.rpartition(".")
        setattr(copies.get_submodule(owner), leaf, values[part])

    loss = Loss(examples, module, module.stretch.dtype)
    lesson = loss.lesson(examples)
    strengths = lesson.weights.new_tensor(cautions) / examples.n_independent

    misfit, priors = Misfit(copies, loss, examples.rows), {}
    for part in learn:
        strength = (strengths * PARTS[part][3]).view(-1, *[1] * starts[part].ndim)
        priors[part] = strength, None if free[part].all() else free[part].to(strength)

    def slope() -> Slope:
        value, found = misfit.slope(lesson.take(next(stream)).own_part())
        gradients = []
        for part, (strength, mask) in priors.items():
            move, gradient = values[part] - starts[part], found[list(PARTS).index(part)]
            pull = move * strength
            value = value + torch.linalg.vecdot(move.flatten(1), pull.flatten(1))
            gradient = pull.mul_(2).add_(gradient)
            gradients.append(gradient if mask is None else gradient.mul_(mask))
        return value, gradients

    stream = batches(len(lesson.rows), _batch_size(module, examples), generator, frozen.device)
    rates: dict[Tensor, float] = {values[part]: PARTS[part][1] for part in learn}
    descend(slope, rates, n_steps, verbose=verbose)
    best = int(misfit(loss.lesson(judges).take(slice(_JUDGED_ROWS))).nan_to_num(math.inf).argmin())
    for part, (name, *_) in PARTS.items():
        module.get_parameter(name).copy_(values[part][best])
    return best


class Misfit:
    """The loss of each of the M models in `copies`, by the kernel if that serves all `rows`."""

    def __init__(self, copies: BRB, loss: Loss, rows: Tensor) -> None:
        self._copies, self._loss = copies, loss
        self.fused = grid_fused.obstacle(copies, *copies.queries(rows)) is None

    def __call__(self, batch: Lesson) -> Tensor:
        queries = self._copies.unpack(batch.rows)
        if self.fused:
            found = torch.from_numpy(grid_fused.Fused(self._copies).infer(queries[0]))
            return self._loss(found[..., :-1].mT, batch)
        definition = Definition(self._copies)

        def of_chunk(*chunk: Any) -> Sequence[Tensor]:
            joint = definition.joint(*chunk)[0]
            return [torch.cat([joint.belief, joint.ignorance[..., None]], 2).transpose(0, 1)]

        (shares,) = definition.by_kind(of_chunk, *queries)
        return self._loss(shares.permute(1, 2, 0), batch)

    def slope(self, batch: Lesson) -> Slope:
        """With the gradients of `PARTS`."""
        if not self.fused:
            parameters = [self._copies.get_parameter(name) for name, *_ in PARTS.values()]
            return slope_of(lambda: self(batch), parameters)
        fused, rows = grid_fused.Fused(self._copies), self._copies.unpack(batch.rows)[0]
        # Between steps torch's own threads are still spinning.
        shares = fused.infer(rows, inline=True)[..., :-1].mT
        value, upstream = self._loss.slope(shares, batch)
        return torch.from_numpy(value), fused.pull_back(rows, upstream.mT)
