"""Joining sources whose mass lies on single grades and on the whole frame."""

from typing import Any

import torch
from torch import Tensor

from torchbelief.evidence import _fused
from torchbelief.evidence._checks import (
    as_doubles,
    as_floats,
    check_beliefs,
    check_per_source,
    check_weights,
)
from torchbelief.evidence._products import (
    OnTotalConflict,
    check_on_total_conflict,
    scaled_product,
    weighted_product,
    without_rounding,
)
from torchbelief.evidence.belief import Belief


def combine(beliefs: Any, weights: Any) -> Belief[Tensor]:
    r"""Join weighted sources by analytic evidential reasoning (ER).

    With normalised weights :math:`w_k` and :math:`s_k = \sum_n \beta_{kn}`:

    .. math::
        \beta_n \propto \prod_k (1 - w_k s_k + w_k \beta_{kn}) - \prod_k (1 - w_k s_k), \quad
        \beta_H \propto \prod_k (1 - w_k s_k) - \prod_k (1 - w_k)

    Parameters
    ----------
    beliefs : Tensor of shape (..., K, N)
        Each source sums to at most 1; what it leaves is its ignorance.
    weights : Tensor of shape (..., K)
        Not negative, on any scale. Where all are zero there is no evidence, and ignorance is 1.

    Examples
    --------
    >>> result = combine(0.9 * torch.eye(3), [10, 8, 5])
    >>> result.belief, result.ignorance
    (tensor([0.4332, 0.3071, 0.1639]), tensor(0.0959))
    """
    beliefs = as_floats(beliefs)
    weights = as_doubles(weights, beliefs)
    if (fused := _fused.join(beliefs, weights)) is not None:
        return fused
    check_beliefs(beliefs)
    dtype = beliefs.dtype
    beliefs = beliefs.to(torch.promote_types(dtype, torch.float32))
    check_per_source(weights, beliefs, "weights")
    check_weights(weights, "weights")
    if beliefs.shape[-2] == 0:
        beliefs, weights = beliefs.sum(-2, keepdim=True), weights.sum(-1, keepdim=True)

    largest, leader = weights.detach().max(-1, keepdim=True)
    silent = largest == 0
    weights = weights / largest.masked_fill(silent, 1)
    weights = (weights / weights.sum(-1, keepdim=True).masked_fill(silent, 1)).to(beliefs.dtype)
    mass = weights[..., None] * beliefs
    unassigned = weights * without_rounding(1 - beliefs.sum(-1))
    held = 1 - weights + unassigned

    # Sums of logarithms stay accurate over many sources, but a factor can be 0 at weight 1.
    # Only the heaviest source can weigh over 1/2, so it alone is multiplied in directly.
    is_leader = torch.arange(weights.shape[-1], device=weights.device) == leader
    divisor = held.masked_fill(is_leader, 1)
    support = torch.log1p(mass * (~is_leader / divisor)[..., None]).sum(-2)
    closure = torch.log1p(-unassigned * ~is_leader / divisor).sum(-1)

    def of_leader(values: Tensor) -> Tensor:
        return (values * is_leader).sum(-1)

    leader_mass = (mass * is_leader[..., None]).sum(-2)
    belief = of_leader(held)[..., None] * support.expm1() + leader_mass * support.exp()
    ignorance = of_leader(unassigned) - of_leader(1 - weights) * closure.expm1()
    return _normalise(belief, ignorance).map(lambda field: field.to(dtype))


def dempster(beliefs: Any, *, on_total_conflict: OnTotalConflict = "raise") -> Belief[Tensor]:
    r"""Join independent sources by Dempster's rule.

    With :math:`o_k = 1 - \sum_n \beta_{kn}` on the whole frame:

    .. math::
        \beta_n \propto \prod_k (\beta_{kn} + o_k) - \prod_k o_k, \quad
        \beta_H \propto \prod_k o_k

    Parameters
    ----------
    beliefs : Tensor of shape (..., K, N)
    on_total_conflict : {"raise", "ignorance"}
        The rule is undefined where the sources rule out every grade between them.

    Returns
    -------
    Belief
        With `conflict` set.

    Examples
    --------
    >>> result = dempster(torch.tensor([[0.6, 0.0], [0.0, 0.5]]))
    >>> result.belief, result.ignorance, result.conflict
    (tensor([0.4286, 0.2857]), tensor(0.2857), tensor(0.3000))
    """
    beliefs = as_floats(beliefs)
    check_on_total_conflict(on_total_conflict)
    if (fused := _fused.join(beliefs)) is not None:
        return fused
    product, scale = scaled_product(_plausibilities(beliefs), on_total_conflict)
    ignorance = product[..., -1]
    belief = without_rounding(product[..., :-1] - ignorance[..., None])
    conflict = without_rounding(1 - (belief.sum(-1) + ignorance) * scale[..., 0])
    result = _normalise(belief, ignorance)
    return Belief(result.belief, result.ignorance, conflict).map(lambda f: f.to(beliefs.dtype))


def er_rule(
    beliefs: Any, weights: Any, reliabilities: Any, *, on_total_conflict: OnTotalConflict = "raise"
) -> Belief[Tensor]:
    """The ER rule with weight and reliability (Yang and Xu, 2013).

    It is `combine` with the weights ``w / (1 + w - r)``, not normalised. With every reliability 1
    it is `dempster`; with ``r = w`` and weights that sum to one, `combine`.

    Parameters
    ----------
    beliefs : Tensor of shape (..., K, N)
    weights, reliabilities : Tensors of shape (..., K)
        Between 0 and 1. A source of weight 0 is left out.

    Examples
    --------
    >>> er_rule(torch.tensor([[0.6, 0.0], [0.0, 0.5]]), [1, 1], [1, 0.5]).belief
    tensor([0.5000, 0.1667])
    """
    beliefs = as_floats(beliefs)
    weights, reliabilities = as_doubles(weights, beliefs), as_doubles(reliabilities, beliefs)
    check_on_total_conflict(on_total_conflict)
    if (fused := _fused.join(beliefs, weights, reliabilities)) is not None:
        return fused
    factors = _plausibilities(beliefs)
    product, withheld = weighted_product(factors, weights, reliabilities, on_total_conflict)
    belief, ignorance = product[..., :-1] - product[..., -1:], product[..., -1] - withheld[..., 0]
    result = _normalise(without_rounding(belief), without_rounding(ignorance))
    return result.map(lambda field: field.to(beliefs.dtype))


def _plausibilities(beliefs: Tensor) -> Tensor:
    """Each grade's belief plus the source's ignorance, and last that ignorance, in float64."""
    # Rounding must not pass for ignorance, which would hide a total conflict.
    ignorance = without_rounding(1 - check_beliefs(beliefs), 2 * torch.finfo(beliefs.dtype).eps)
    # With the short axis of the grades outermost in memory, each pass is vectorised.
    by_grade = ignorance.new_zeros(beliefs.shape[-1] + 1, *ignorance.shape)
    by_grade[:-1] = beliefs.movedim(-1, 0)
    return by_grade.add_(ignorance).movedim(0, -1)


def combine_normalised(plausibilities: Tensor, weights: Tensor) -> Belief[Tensor]:
    """`combine` in few operations, for training. Unchecked.

    Parameters
    ----------
    plausibilities : Tensor of shape (..., K, N + 1)
        Each belief plus its source's ignorance, and last that ignorance.
    weights : Tensor of shape (..., K)
        They sum to one, or are all zero.
    """
    # Capping the odds moves a belief by about the square of this: the dtype's precision.
    odds = weights / (1 - weights).clamp(min=torch.finfo(weights.dtype).eps ** 0.5)
    excess = (odds[..., None] * plausibilities).log1p().sum(-2).expm1()
    return _normalise(excess[..., :-1] - excess[..., -1:], excess[..., -1])


def combine_adjacent(
    weights: Tensor, grade: Tensor, fraction: Tensor | None, counts: Tensor, n_grades: int
) -> Belief[Tensor]:
    """`combine` for complete sources that each believe in one grade, or in two adjacent ones.

    The cost per source does not depend on N. Unchecked.

    Parameters
    ----------
    weights : Tensor of shape (Q, K)
        The weight of one copy of each source, normalised over all copies.
    grade, fraction, counts : Tensors of shape (K,) or (Q, K)
        Belief `fraction` goes to ``grade + 1``, and the rest to `grade`.
    """
    least = torch.finfo(weights.dtype).eps

    def by_grade(terms: Tensor, grade: Tensor, factors: Tensor) -> Tensor:
        if grade.ndim == 1 and 2 * n_grades <= len(terms):  # then a matrix product is quicker
            members = factors.new_zeros(n_grades, len(grade)).scatter_(
                0, grade[None], factors[None]
            )
            return (members @ terms.T).T
        sums = terms.new_zeros(len(terms), n_grades)
        return sums.scatter_add(1, grade.expand_as(terms), factors * terms)

    if fraction is None:
        return from_support(by_grade((weights * (least - 1)).log1p(), grade, -counts))
    odds = weights / (1 - weights).clamp(min=least)
    lower, upper = ((odds * belief).log1p() for belief in (1 - fraction, fraction))
    return from_support(by_grade(lower, grade, counts) + by_grade(upper, grade + 1, counts))


def from_support(support: Tensor) -> Belief[Tensor]:
    """ER's last step for complete sources, from each grade's sum of log(1 + w β / (1 - w))."""
    return _normalise(support.expm1(), support.new_zeros(support.shape[:-1]))


def from_dempster_support(support: Tensor) -> Belief[Tensor]:
    """Dempster's last step, from each grade's sum of log(1 + mass / ignorance), of any size."""
    peak = support.detach().amax(-1, keepdim=True)
    return _normalise((support - peak).exp() * -(-support).expm1(), (-peak[..., 0]).exp())


def _normalise(belief: Tensor, ignorance: Tensor) -> Belief[Tensor]:
    """Divide by the computed total. Where there is no mass at all, ignorance is 1."""
    total = belief.sum(-1) + ignorance
    empty = total == 0
    total = total + empty
    return Belief(belief / total[..., None], (ignorance + empty) / total)
