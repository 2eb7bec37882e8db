"""The genetic search of Zeng et al., with the population as one tensor, and its repair."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from torchbelief.rough.systems import System

_STEEPNESS, _THRESHOLD = 15, 0.9


class Settings(NamedTuple):
    population: int = 30
    generations: int = 50
    patience: int = 10
    mutation: float = 0.03
    n_repaired: int = 16


class Outcome(NamedTuple):
    reduct: np.ndarray
    fittest: np.ndarray  # before repair
    history: pd.DataFrame


def fitness_of(dependency: Any, share_of_attributes: Any) -> Any:
    """Of arrays: ``2 (1 - k / m) / (1 + exp(15 (0.9 - dependency)))``."""
    return 2 * (1 - share_of_attributes) / (1 + np.exp(_STEEPNESS * (_THRESHOLD - dependency)))


def evolve(
    system: System,
    required: np.ndarray,
    core: np.ndarray,
    settings: Settings,
    generator: torch.Generator,
    verbose: bool,
) -> Outcome:
    """The bits of `required` and `core` stay set. The best chromosomes of the run are repaired."""
    fixed, size = torch.from_numpy(required | core), settings.population

    def chance(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, device="cpu")

    population = (chance(size, len(fixed)) < 0.5) | fixed
    seen: dict[bytes, float] = {}
    history: list[dict[str, Any]] = []
    sketch = system.sketch()
    for generation in tqdm(
        range(settings.generations),
        desc="searching",
        unit="generation",
        disable=not verbose,
        delay=1,
    ):
        masks = population.numpy()
        dependency = sketch.counts(masks) / len(system.region)
        fitness = fitness_of(dependency, masks.mean(1))
        seen.update(zip(map(np.ndarray.tobytes, masks), fitness, strict=True))
        best = int(fitness.argmax())
        history.append(
            {
                "chromosome": "".join("01"[bit] for bit in masks[best].tolist()),
                "fitness": fitness[best],
                "dependency": dependency[best],
                "n_columns": masks[best].sum(),
                "total_fitness": fitness.sum(),
            }
        )
        if (
            generation >= settings.patience
            and fitness[best] <= history[-1 - settings.patience]["fitness"]
        ):
            break
        odds = torch.from_numpy(fitness if fitness.any() else fitness + 1)
        parents = population[
            torch.multinomial(odds, 2 * (size // 2), replacement=True, generator=generator)
        ]
        mothers, fathers = parents.chunk(2)
        crossing = chance(len(mothers), 1) < 0.4 + 0.5 * np.exp(-generation / 10)
        swapped = crossing & (chance(*mothers.shape) < 0.5)
        children = torch.cat([fathers.where(swapped, mothers), mothers.where(swapped, fathers)])
        children = (children ^ (chance(*children.shape) < settings.mutation)) | fixed
        population = torch.cat([population[best, None], children[: size - 1]])

    ranked = [np.frombuffer(key, bool) for key in sorted(seen, key=lambda key: -seen[key])]
    repaired = [_repair(sketch, required | core, own) for own in ranked[: settings.n_repaired]]
    if sketch is not system:
        repaired = [system.completed(required | core, own) for own in repaired]
    frame = pd.DataFrame(history, index=pd.RangeIndex(1, len(history) + 1, name="generation"))
    return Outcome(min(repaired, key=np.sum), ranked[0], frame)


def _repair(system: System, fixed: np.ndarray, subset: np.ndarray) -> np.ndarray:
    """Add attributes until the system is preserved; then drop any, those missed least first."""
    subset = subset.copy()
    subset[system.greedy_order(subset)] = True
    free = np.flatnonzero(subset & ~fixed)
    without = system.counts(subset & (free[:, None] != np.arange(len(subset))))
    return system.pruned(fixed, free[without.argsort(kind="stable")].tolist())
