"""The result of reasoning, and what can be read from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from torch import Tensor

from torchbelief.evidence._checks import as_floats, check_unit, require

Array = TypeVar("Array")


@dataclass(frozen=True, eq=False)
class Belief(Generic[Array]):
    """Beliefs over N grades, and the mass that no grade received. Together they sum to one.

    Attributes
    ----------
    belief : shape (..., N)
    ignorance : shape (...)
    conflict : shape (...), or None
        From `dempster`: the mass that the sources' disagreement removed.
    second_pass : boolean, shape (...), or None
        From an extended rule base: the rows that fired no rule and took the second pass.
    """

    belief: Array
    ignorance: Array
    conflict: Array | None = None
    second_pass: Array | None = None

    def map(self, convert: Callable[[Array], Any]) -> "Belief[Any]":
        """Apply `convert` to each field that is set, as in ``result.map(Tensor.cpu)``."""
        fields = {name: convert(value) for name, value in vars(self).items() if value is not None}
        return Belief(**fields)


def discount(result: Belief[Tensor], reliability: Any) -> Belief[Tensor]:
    """Scale the beliefs by `reliability`, and give the rest to ignorance (Shafer's discounting).

    Parameters
    ----------
    result : Belief
    reliability : float or Tensor of shape (...)

    Examples
    --------
    >>> import torch
    >>> discount(Belief(torch.tensor([0.5, 0.5]), torch.tensor(0.0)), 0.6).belief
    tensor([0.3000, 0.3000])
    """
    reliability = as_floats(reliability, like=result.belief)
    check_unit(reliability, "reliability")
    return shift_to_ignorance(result, 1 - reliability)


def shift_to_ignorance(result: Belief[Tensor], rate: Tensor) -> Belief[Tensor]:
    """`discount` by one minus the reliability, which keeps a tiny rate exact. Unchecked."""
    return replace(
        result,
        belief=result.belief * (1 - rate)[..., None],
        ignorance=result.ignorance + rate * (1 - result.ignorance),
    )


def utility_bounds(result: Belief[Any], utilities: Any) -> tuple[Tensor, Tensor]:
    """Expected utility with all the ignorance on the worst grade, and on the best.

    Parameters
    ----------
    result : Belief
    utilities : Tensor of shape (N,)

    Returns
    -------
    lower, upper : Tensors of shape (...)

    Examples
    --------
    >>> import torch
    >>> utility_bounds(Belief(torch.tensor([0.2, 0.6]), torch.tensor(0.2)), [0, 10])
    (tensor(6.), tensor(8.))
    """
    lower, ignorance, spread = _least_utility(result, utilities)
    return lower, lower.addcmul(ignorance, spread)


def utility(result: Belief[Any], utilities: Any) -> Tensor:
    r"""Expected utility, with the ignorance halfway between the worst and the best grade.

    .. math:: y = \sum_n u_n \beta_n + \beta_H (u_{\min} + u_{\max}) / 2

    Examples
    --------
    >>> import torch
    >>> utility(Belief(torch.tensor([0.2, 0.6]), torch.tensor(0.2)), [0, 10])
    tensor(7.)
    """
    lower, ignorance, spread = _least_utility(result, utilities)
    return lower.addcmul(ignorance, spread, value=0.5)


def _least_utility(result: Belief[Any], utilities: Any) -> tuple[Tensor, Tensor, Tensor]:
    """With the ignorance, and the range of the utilities."""
    belief = as_floats(result.belief)
    utilities = as_floats(utilities, like=belief)
    if utilities.shape != belief.shape[-1:]:
        raise ValueError(
            f"expected {belief.shape[-1]} utilities, one per grade; "
            f"found shape {tuple(utilities.shape)}"
        )
    # Measured from the worst grade, a large common offset cannot magnify rounding in the beliefs.
    gains = utilities - (worst := utilities.min())
    if not math.isfinite((spread := gains.max()).item()):
        require(utilities.isfinite(), utilities, "utilities must be finite")
    return worst + belief @ gains, as_floats(result.ignorance, like=belief), spread
