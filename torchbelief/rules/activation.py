"""Which rules fire for a query, and with what weight."""

import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from torchbelief.evidence._checks import as_floats, require

_DYNAMIC_CUTOFF = 1e-4
_SHARPER = (1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0)
_SOFTER = (0.5, 0.25)
# Log activations closer than this are tied; rounding must not choose among equal rules.
_TIE = 1e-9


def activation_weights(
    log_match: Any, log_weight: Any = None, *, min_activation: float = 0.0
) -> Tensor:
    r"""Share each query's activation among the rules that fire.

    .. math:: w_r = \frac{\theta_r \alpha_r}{\sum_s \theta_s \alpha_s}

    Parameters
    ----------
    log_match : Tensor of shape (..., R)
        :math:`\log \alpha`, as from ``matching_degrees(..., log=True)``.
    log_weight : Tensor of shape (R,), optional
        :math:`\log \theta`, the rule weights.
    min_activation : float
        A rule fires if :math:`\theta \alpha` is above this.

    Returns
    -------
    Tensor of shape (..., R)
        Rows sum to one, or are zero where no rule fires.

    Examples
    --------
    >>> match = torch.tensor([[0.2, 0.6, 0.01], [0.0, 0.0, 0.01]])
    >>> activation_weights(match.log(), min_activation=0.05)
    tensor([[0.2500, 0.7500, 0.0000],
            [0.0000, 0.0000, 0.0000]])
    """
    check_share(min_activation, "min_activation")
    score = as_floats(log_match)
    if log_weight is not None:
        log_weight = as_floats(log_weight, like=score)
        if log_weight.shape[-1:] != score.shape[-1:]:
            raise ValueError(
                f"expected one log weight for each of {score.shape[-1]} rules; "
                f"found shape {tuple(log_weight.shape)}"
            )
        score = score + log_weight
    weights = cut_off(score, min_activation).softmax(-1)
    if weights.numel() and math.isnan(weights.select(-1, 0).sum().item()):
        require(
            score < torch.inf, score, "log_match and log_weight must be finite or minus infinity"
        )
        return share_out(cut_off(score, min_activation))  # some row fires nothing
    return weights


def check_share(value: float, name: str) -> None:
    if not (isinstance(value, Real) and 0 <= value < 1):
        raise ValueError(f"{name} must be at least 0 and below 1; found {value!r}")


def cut_off(score: Tensor, min_activation: float) -> Tensor:
    """Silence the rules whose log activation `score` is not above the cut-off."""
    if min_activation == 0:
        return score
    return score.masked_fill(score <= math.log(min_activation), -torch.inf)


def share_out(score: Tensor, counts: Tensor | None = None) -> Tensor:
    """Activation weights from log activations; with `counts`, the weight of one copy of a rule."""
    peak = score.detach().amax(-1, keepdim=True).nan_to_num(neginf=0)
    activation = (score - peak).exp()
    total = (activation if counts is None else activation * counts).sum(-1, keepdim=True)
    return activation / total.masked_fill(total == 0, 1)


def keep_strongest(score: Tensor, counts: Tensor, n_kept: int) -> Tensor:
    """Silence all but the `n_kept` strongest rules, counting copies, and those tied with them."""
    strongest, rules = score.detach().topk(min(n_kept, score.shape[-1]))
    copies = counts.expand_as(score).gather(-1, rules).cumsum(-1)
    last = (copies < n_kept).sum(-1, keepdim=True).clamp(max=rules.shape[-1] - 1)
    return score.masked_fill(score < strongest.gather(-1, last) - _TIE, -torch.inf)


def activate_dynamically(
    log_match: Tensor, log_weight: Tensor, counts: Tensor, top_grade: Tensor, n_grades: int
) -> Tensor:
    """Log activations under dynamic rule activation.

    Each query raises its matching degrees to the power whose active rules agree most on their top
    grade, the lowest such power on a tie. If nothing is active at power 1, softer powers are tried.
    """

    def score_at(power: float | Tensor) -> Tensor:
        scaled = log_match.nan_to_num(neginf=-1e30) * power
        return cut_off(scaled + log_weight, _DYNAMIC_CUTOFF)

    best = log_match.new_zeros(len(log_match))
    chosen = torch.ones_like(best)
    with torch.no_grad():
        for power in _SHARPER + _SOFTER:
            active = score_at(power).isfinite() * counts
            votes = active.new_zeros(len(active), n_grades).index_add_(1, top_grade, active)
            consistency = votes.amax(1) / votes.sum(1).clamp(min=1)
            better = consistency > best if power >= 1 else best == 0
            chosen, best = chosen.masked_fill(better, power), consistency.where(better, best)
    return score_at(chosen[:, None])
