"""Training a `BRB`, with restarts as a batch dimension."""

import copy
import math
from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor, nn

from torchbelief.rules.base import LOG_ZERO
from torchbelief.rules.grid import BRB
from torchbelief.rules.grid_definition import Definition, fired_rules
from torchbelief.rules.loss import Lesson, Loss
from torchbelief.rules.training import Examples, batches, descend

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
    return fired_rules(module) * (module.n_grades + 1)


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
        values[part].register_hook(lambda gradient, own=free[part]: gradient.where(own, 0))
        owner, _, leaf = name.rpartition(".")
        setattr(copies.get_submodule(owner), leaf, values[part])

    loss = Loss(examples, module.utilities, module.stretch.dtype)
    lesson = loss.lesson(examples)
    strengths = lesson.weights.new_tensor(cautions) / examples.n_independent

    def misfit(batch: Lesson) -> Tensor:
        definition = Definition(copies)

        def of_chunk(rows: Tensor, given: Tensor) -> Sequence[Tensor]:
            return [loss.shared_out(definition.joint(rows, given)[0]).transpose(0, 1)]

        (beliefs,) = definition.by_kind(of_chunk, *copies.queries(batch.rows))
        return loss(beliefs.permute(1, 2, 0), batch.goals, batch.weights)

    def objective() -> Tensor:
        total = misfit(lesson.take(next(stream)).own_part())
        for part in learn:
            moves = (values[part] - starts[part]).where(free[part], 0).square().flatten(1).sum(1)
            total = total.addcmul(moves, strengths, value=PARTS[part][3])
        return total

    stream = batches(len(lesson.rows), _batch_size(module, examples), generator, frozen.device)
    rates: dict[Tensor, float] = {values[part]: PARTS[part][1] for part in learn}
    descend(objective, rates, n_steps, verbose=verbose)
    best = int(misfit(loss.lesson(judges).take(slice(_JUDGED_ROWS))).nan_to_num(math.inf).argmin())
    for part, (name, *_) in PARTS.items():
        module.get_parameter(name).copy_(values[part][best])
    return best
