"""The training loop that the rule bases share."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor
from tqdm import tqdm

from torchbelief import ranks
from torchbelief.devices import keep_freed_memory

_WARM_UP = 0.03
_curves: ContextVar[list[list[float]] | None] = ContextVar("curves", default=None)

# A loss for each restart, and the gradients of their sum.
Slope = tuple[Tensor, Sequence[Tensor]]


def slope_of(loss: Callable[[], Tensor], tensors: Sequence[Tensor]) -> Slope:
    """By autograd."""
    with torch.enable_grad():
        value = loss()
        found = torch.autograd.grad(value, tensors, torch.ones_like(value), materialize_grads=True)
    return value.detach(), found


@contextmanager
def recorded() -> Iterator[list[list[float]]]:
    """The losses of each `descend` inside this block, for its best restart."""
    curves: list[list[float]] = []
    token = _curves.set(curves)
    try:
        yield curves
    finally:
        _curves.reset(token)


@torch.no_grad()
def descend(
    slope: Callable[[], Slope],
    rates: Mapping[Tensor, float],
    n_steps: int,
    *,
    after_step: Callable[[float], None] | None = None,
    verbose: bool = False,
) -> None:
    """Minimise a loss by Adam, with rates that fall to zero along a cosine.

    Adam treats each number on its own, so restarts along a batch dimension do not interact.

    Parameters
    ----------
    slope : callable
        Gives the gradients in the order of `rates`.
    rates : dict
        The tensors to change in place, and the largest step of each.
    after_step : callable, optional
        Called with the share of the steps that is done.
    """
    keep_freed_memory()
    states = [([p], [torch.zeros_like(p)], [torch.zeros_like(p)], rates[p]) for p in rates]
    count, losses = next(iter(rates)).new_zeros((), dtype=torch.float32), []
    for step in tqdm(range(n_steps), desc="learning", unit="step", disable=not verbose, delay=1):
        value, found = slope()
        value, *gradients = ranks.means([value, *found])
        losses.append(value)
        count.fill_(step + 1)
        pace = min(
            1, (step + 1) / (_WARM_UP * n_steps), 0.5 + math.cos(math.pi * step / n_steps) / 2
        )
        for (own, mean, square, rate), gradient in zip(states, gradients, strict=True):
            if gradient.stride() != own[0].stride():  # the fused step pairs numbers by address
                gradient = torch.empty_like(own[0]).copy_(gradient)
            # The optimiser classes import torch's compiler, which takes longer than most fits.
            torch._fused_adam_(
                own, [gradient], mean, square, [], [count], amsgrad=False, maximize=False,
                lr=rate * pace, beta1=0.9, beta2=0.99, eps=1e-8, weight_decay=0.0,
            )  # fmt: skip
        if after_step:
            after_step((step + 1) / n_steps)
    if losses and (curves := _curves.get()) is not None:
        curves.append(torch.stack(losses).view(n_steps, -1).amin(1).tolist())
