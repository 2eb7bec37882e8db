"""Choosing sigma, the attribute weights and the second pass by leave-one-out error."""

import math
from collections.abc import Callable
from functools import partial
from itertools import cycle, pairwise, starmap

import torch
from torch import Tensor
from tqdm import tqdm

from torchbelief.rules.activation import cut_off, keep_strongest
from torchbelief.rules.descent import descend, slope_of
from torchbelief.rules.ebrb import EBRB
from torchbelief.rules.leave_one_out import LeaveOneOut, Neighbourhood
from torchbelief.rules.matching import GAUSSIAN_MATCHINGS, log_similarity

# The sample has a fixed size, so that tuning takes time linear in the number of rules.
_HELD_OUT_ROWS = 4096
_NEIGHBOURS = 96
_CELLS = 2**23
_ROUNDS = 5
_STEPS_PER_ROUND, _BATCH, _RATE = 20, 600, 0.2
# How far a logarithm may move in a round, before its sample of rules no longer stands for all.
_REACH = 3.0
_SETTLED = 0.4
# Priors on the logarithms, in units of one row's loss.
_WEIGHT_PRIOR = 3.0
_SHARPNESS_PRIOR = 0.5
# Too little to count towards completeness, but a wild reading still shows as unfamiliar.
_TOKEN_WEIGHT = 1e-3
_LEAST_IDENTIFIERS = 20
_SECOND_PASS_SIZES = (1, 2, 3, 5, 8, 12, 20, 30, 50)
_LEAST_SILENT_ROWS = 20


def learn_matching(
    module: EBRB,
    twins: bool,
    generator: torch.Generator,
    *,
    sigma: bool,
    weights: bool,
    verbose: bool,
) -> None:
    """Set sigma, the attribute weights or both, on a module from `merge_copies`.

    Each round draws a neighbourhood under the current values, and minimises the leave-one-out loss
    on it by descent, with gradients from autograd. The activation cut-off plays no part.
    `twins` is from `twins_are_evidence`.
    """
    sigma = sigma and module.matching in GAUSSIAN_MATCHINGS
    n_rules, n_attributes = module.rows.shape
    weights = weights and n_attributes > 1
    if not (sigma or weights) or n_rules < 2:
        return
    n_rows = min(_HELD_OUT_ROWS, max(512, _CELLS // (_NEIGHBOURS * n_attributes)))
    held_out = LeaveOneOut(module, n_rows, twins, generator)
    exhaustive = n_rules <= 4 * _NEIGHBOURS
    size = n_rules if exhaustive else _NEIGHBOURS
    given = module.attributes.arrange(module.log_attribute_weights.detach()).double().cpu()
    if weights:
        given = given + _uninformative(module).cpu() * math.log(_TOKEN_WEIGHT)

    def rates(logs: Tensor) -> Tensor:
        """Each attribute's factor on log S(d) at sigma 1. logs[0] is their common sharpness."""
        own = given + logs[1:]
        return (logs[0] + own - (0 if sigma else own.max())).exp()

    logs = given.new_zeros(1 + n_attributes)
    if module.matching in GAUSSIAN_MATCHINGS and not sigma:
        logs[0] = -2 * module.log_sigma.item()
    free = torch.tensor([sigma] + [weights] * n_attributes, device="cpu")
    start = logs
    for round_ in tqdm(range(_ROUNDS), desc="learning", unit="round", disable=not verbose, delay=1):
        if round_ == 0 or not exhaustive:
            # A sample drawn at half the sharpness also serves the wider matchings nearby.
            near = held_out.neighbourhood(rates(logs) / 2, size, sampled=round_ > 0 or not sigma)
        if round_ == 0 and sigma:
            logs[0] = _first_sharpness(near, rates(logs))
        loss = _loss(held_out, near, rates, start[0].item())
        before, logs = logs, _minimise(loss, logs, free * _REACH)
        if exhaustive or round_ > 0:
            old, new = rates(before), rates(logs)
            if (new - old).abs().sum() < _SETTLED * new.sum():
                break

    learned = rates(logs)
    with torch.no_grad():
        relative = (learned / learned.max()).log().to(module.log_attribute_weights)
        module.log_attribute_weights[module.attributes.order] = relative
        if sigma:
            module.log_sigma.fill_(learned.max().log().clamp(-30, 30).item() / -2)


def _uninformative(module: EBRB) -> Tensor:
    """Attributes that are empty, constant or identifiers, on which the loss has no grip."""
    rows = module.attributes.arrange(module.rows)
    known = (~rows.isnan()).sum(0)
    flat = rows.nan_to_num(torch.inf).amin(0) >= rows.nan_to_num(-torch.inf).amax(0)
    for index in range(module.attributes.n_numeric, rows.shape[1]):
        n_categories = len(rows[:, index].nan_to_num(-1).unique())
        flat[index] |= n_categories >= known[index].clamp(min=_LEAST_IDENTIFIERS)
    return flat


def _weighed(terms: Tensor, factors: Tensor) -> Tensor:
    """The sum of `terms` (T, Q, K) over the attributes."""
    return (factors.float() @ terms.flatten(1)).view(terms.shape[1:])


def _first_sharpness(near: Neighbourhood, rates: Tensor) -> float:
    """The log sharpness at which a typical row has about ten rules of consequence."""
    distance = _weighed(near.squared, rates).masked_fill(near.log_weight.isneginf(), torch.inf)
    ordered = distance.topk(min(11, distance.shape[1] - 1), largest=False).values
    gaps = ordered[:, -1] - ordered[:, 0]
    gaps = gaps[gaps.isfinite() & (gaps > 0)]
    return math.log(4 / gaps.median().item()) if len(gaps) else 0.0


def _loss(
    held_out: LeaveOneOut,
    near: Neighbourhood,
    rates: Callable[[Tensor], Tensor],
    first_sharpness: float,
) -> Callable[[Tensor], Tensor]:
    module, n_rows = held_out.module, held_out.n_effective
    terms, bias, factor = near.squared, near.log_weight, -0.5
    if module.matching not in GAUSSIAN_MATCHINGS:
        terms, factor = log_similarity(terms, module.matching, 1.0), 1.0
        bias = bias.masked_fill(terms.sum(0).isneginf(), -torch.inf)
        terms.nan_to_num_(neginf=0)

    n_batches = min(len(bias), math.ceil(max(len(bias) / _BATCH, terms.numel() / _CELLS)))
    edges = [len(bias) * part // n_batches for part in range(n_batches + 1)]
    batches = cycle(starmap(slice, pairwise(edges)))

    def loss(logs: Tensor) -> Tensor:
        rows = next(batches)
        score = _weighed(terms[:, rows], factor * rates(logs)) + bias[rows]
        # Negligible rules are held at a floor, since subnormal numbers are slow.
        floor = (score.detach().amax(1, keepdim=True) - 30).where(bias[rows].isfinite(), -torch.inf)
        errors = held_out.errors(near.belief(score.maximum(floor), module.n_grades, rows), rows)
        error = (
            errors @ held_out.importance[rows] / held_out.importance[rows].sum().clamp(min=1e-30)
        )
        # Both are on the scale of a log likelihood per row, against which the priors are set.
        misfit = 2 * error if module.utilities is None else (error + 1e-12).log() / 2
        prior = _WEIGHT_PRIOR * logs[1:].square().sum()
        return misfit + (prior + _SHARPNESS_PRIOR * (logs[0] - first_sharpness) ** 2) / n_rows

    return loss


def _minimise(loss: Callable[[Tensor], Tensor], start: Tensor, reach: Tensor) -> Tensor:
    """Descend within `reach` of `start`."""
    logs = start.clone().requires_grad_()

    def stay_within_reach(done: float) -> None:
        logs.clamp_(start - reach, start + reach)

    slope = partial(slope_of, partial(loss, logs), [logs])
    descend(slope, {logs: _RATE}, _STEPS_PER_ROUND, after_step=stay_within_reach)
    return logs.detach()


@torch.no_grad()
def choose_second_pass(module: EBRB, twins: bool, generator: torch.Generator) -> int:
    """The number of rules that best answers the rows that fire nothing once they are left out.

    If few rows do, all rows are used. The module comes from `merge_copies`.
    """
    held_out = LeaveOneOut(module, _HELD_OUT_ROWS // 4, twins, generator)
    weights = module.attributes.arrange(module.attribute_weights).float().cpu()
    factors = weights / (module.sigma.item() ** 2 if module.matching in GAUSSIAN_MATCHINGS else 1)
    best = held_out.neighbourhood(factors, 4)
    terms = log_similarity(best.squared, module.matching, 1.0).clamp(min=-1e30)
    silent = (
        cut_off((_weighed(terms, factors) + best.log_weight).amax(1), module.min_activation) < -1e15
    )
    importance = held_out.importance * (silent if silent.sum() >= _LEAST_SILENT_ROWS else 1)

    factors = weights / module.second_sigma**2
    near = held_out.neighbourhood(factors, _NEIGHBOURS, gaussian=True)
    score = log_similarity(_weighed(near.squared, factors), "gaussian", 1.0) + near.log_weight

    def error(size: int) -> float:
        result = near.belief(keep_strongest(score, near.copies, size), module.n_grades)
        return float(held_out.errors(result) @ importance)

    return min(_SECOND_PASS_SIZES, key=error)
