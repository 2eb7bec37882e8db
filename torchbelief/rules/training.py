"""The training loop that the rule bases share, and the examples that they learn from."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.optim.adam import adam
from tqdm import tqdm

from torchbelief import ranks

_WARM_UP = 0.03
_FEW_ROWS = 20
_curves: ContextVar[list[list[float]] | None] = ContextVar("curves", default=None)


class Examples(NamedTuple):
    """Distinct training rows. All fields are float64."""

    rows: Tensor  # (Q, T), in the user's units; NaN is missing
    targets: Tensor  # (Q,): class numbers, or values
    counts: Tensor  # (Q,): how many rows of the table each stands for
    weights: Tensor  # (Q,): its part in the loss, on the scale of `counts`

    @classmethod
    def merged(cls, rows: Tensor, targets: Tensor, counts: Tensor, weights: Tensor) -> "Examples":
        """Identical rows become one, in a shuffled order that depends only on content.

        So the same is learned from repeated, weighted or reordered rows. `weights` are per copy.
        """
        table = torch.cat([rows, targets[:, None]], 1).cpu().numpy()
        keys = pd.util.hash_pandas_object(pd.DataFrame(table + 0.0, copy=False), index=False)
        _, first, group = np.unique(keys.to_numpy(), return_index=True, return_inverse=True)
        kept = torch.as_tensor(first, device=rows.device)
        sums = (np.bincount(group, part.numpy(force=True)) for part in (counts, counts * weights))
        return cls(rows[kept], targets[kept], *map(rows.new_tensor, sums))

    def take(self, index: Tensor | slice) -> "Examples":
        return Examples(*(field[index] for field in self))

    def sample(self, size: int, generator: torch.Generator) -> "Examples":
        """At most `size` rows, whose weights stand for the whole table's."""
        if len(self.rows) <= size:
            return self
        index = draw_rows(self.weights, size, generator)
        return self.take(index)._replace(weights=self.weights.new_ones(size))

    @property
    def n_independent(self) -> float:
        """How many rows count as evidence: large weights and resampling add none."""
        if copies_are_evidence(self.rows, self.counts):
            return float(self.counts.sum())
        return len(self.rows)


def copies_are_evidence(rows: Tensor, counts: Tensor) -> bool:
    """Whether distinct `rows` have so few values that copies of them must arise by chance."""
    if not (counts > 1).any():
        return False
    if len(rows) < _FEW_ROWS:
        return True
    shares = [
        column.nan_to_num(torch.inf).unique(return_counts=True)[1] / len(rows) for column in rows.T
    ]
    by_chance = len(rows) * math.prod(float(share.square().sum()) for share in shares)
    return by_chance >= 0.5 and max(map(len, shares)) <= len(rows) / 2


def draw_rows(weights: Tensor, size: int, generator: torch.Generator) -> Tensor:
    """Row numbers in proportion to `weights`, at even steps so that few repeat; shuffled."""
    shift = torch.rand((), generator=generator, dtype=torch.float64, device="cpu")
    marks = (torch.randperm(size, generator=generator, device="cpu") + shift) / size
    edges = weights.double().cumsum(0)
    return torch.searchsorted(edges, marks.to(edges.device) * edges[-1]).clamp(max=len(edges) - 1)


def batches(
    n_rows: int, size: int, generator: torch.Generator, device: torch.device
) -> Iterator[Tensor | slice]:
    """Endless batches of row numbers, reshuffled after each pass; or all rows, if they fit."""
    while True:
        if n_rows <= size:
            yield slice(None)
        else:
            order = torch.randperm(n_rows, generator=generator, device="cpu").to(device)
            yield from order[: n_rows - n_rows % size].split(size)


@contextmanager
def recorded() -> Iterator[list[list[float]]]:
    """The losses of each `descend` inside this block, for its best restart."""
    curves: list[list[float]] = []
    token = _curves.set(curves)
    try:
        yield curves
    finally:
        _curves.reset(token)


def descend(
    loss: Callable[[], Tensor],
    rates: Mapping[Tensor, float],
    n_steps: int,
    *,
    after_step: Callable[[float], None] | None = None,
    verbose: bool = False,
) -> None:
    """Minimise the sum of `loss()` by Adam, with rates that fall to zero along a cosine.

    Adam treats each number on its own, so restarts along a batch dimension do not interact.

    Parameters
    ----------
    rates : dict
        The tensors to change in place, and the largest step of each.
    after_step : callable, optional
        Called without gradients, with the share of the steps that is done.
    """
    # The optimiser classes import torch's compiler, which takes longer than most fits.
    parameters = list(rates)
    states = [
        ([torch.zeros_like(p)], [torch.zeros_like(p)], [p.new_zeros((), dtype=torch.float32)])
        for p in parameters
    ]
    losses = []
    for step in tqdm(range(n_steps), desc="learning", unit="step", disable=not verbose, delay=1):
        with torch.enable_grad():
            value = loss()
            found = torch.autograd.grad(
                value, parameters, torch.ones_like(value), materialize_grads=True
            )
        value, *gradients = ranks.means([value, *found])
        losses.append(value.detach())
        pace = min(
            1, (step + 1) / (_WARM_UP * n_steps), 0.5 + math.cos(math.pi * step / n_steps) / 2
        )
        with torch.no_grad():
            for p, gradient, (mean, square, count) in zip(
                parameters, gradients, states, strict=True
            ):
                if gradient.stride() != p.stride():  # the fused step pairs numbers by address
                    gradient = torch.empty_like(p).copy_(gradient)
                adam(
                    [p], [gradient], mean, square, [], count,
                    fused=True, amsgrad=False, maximize=False, weight_decay=0.0,
                    lr=rates[p] * pace, beta1=0.9, beta2=0.99, eps=1e-8,
                )  # fmt: skip
            if after_step:
                after_step((step + 1) / n_steps)
    if losses and (curves := _curves.get()) is not None:
        curves.append(torch.stack(losses).view(n_steps, -1).amin(1).tolist())
