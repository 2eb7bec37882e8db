"""What every rule module does with its rows and its answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbelief.evidence._checks import require
from torchbelief.evidence.belief import Belief, shift_to_ignorance
from torchbelief.rules.attributes import ExactBuffers
from torchbelief.rules.memo import Memo


class RuleBase(ExactBuffers):
    """Maps rows (..., T), in the user's units, to a `Belief`. NaN is a missing value."""

    honest_ignorance: bool
    n_grades: int

    def __init__(self) -> None:
        super().__init__()
        self.memo = Memo()

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self.memo = Memo()  # in inference mode, tensors do not count their changes

    @property
    def n_rules(self) -> int:
        raise NotImplementedError

    @property
    def can_fire_nothing(self) -> bool:
        """Whether the rules' joint belief can hold ignorance of its own."""
        raise NotImplementedError

    def infer(self, x: Tensor, rated: bool) -> tuple[Belief[Tensor], Tensor | None]:
        """The rules' joint belief for Q rows and, if `rated`, how far to discount each."""
        raise NotImplementedError

    def strongest_rules(self, x: Tensor, k: int) -> Sequence[Tensor]:
        """Each row's `k` largest shares of the activation, descending, and their rules."""
        raise NotImplementedError

    def arguments(self) -> dict[str, Any]:
        """Keyword arguments that build this module again."""
        raise NotImplementedError

    def exact_state(self) -> dict[str, Tensor]:
        """Parameters to restore after building from `arguments`, which rounds them."""
        return dict(self.named_parameters())

    def forward(self, x: Tensor) -> Belief[Tensor]:
        joint, rate = self.infer(x, rated=self.honest_ignorance)
        result = joint if rate is None else shift_to_ignorance(joint, rate)
        return result.map(lambda field: field.reshape((*x.shape[:-1], *field.shape[1:])))


def checked_rows(x: Tensor, n_attributes: int, device: torch.device) -> Tensor:
    """Rows (..., T) as float64 (Q, T)."""
    if x.shape[-1:] != (n_attributes,):
        raise ValueError(
            f"expected rows of {n_attributes} attributes; found shape {tuple(x.shape)}"
        )
    if x.device != device:
        raise ValueError(f"rows are on {x.device}, but the rules on {device}")
    rows = x.reshape(-1, n_attributes).double()
    if not rows.detach().nansum().isfinite():  # one quick pass, before the search for the cell
        require(~rows.isinf(), rows, "rows must not hold infinite values")
    return rows


def as_data(values: Any) -> Tensor:
    """A constructor's argument in float64, on its own device or else the CPU."""
    if isinstance(values, Tensor):
        return values.detach().double()
    return torch.tensor(np.array(values), dtype=torch.float64, device="cpu")


def shaped(values: Any, like: Tensor, name: str) -> Tensor:
    """A float64 copy with the shape and device of `like`, which stands in for None."""
    tensor = (like if values is None else as_data(values)).to(like.device, copy=True)
    if tensor.shape != like.shape:
        raise ValueError(f"{name} must have shape {tuple(like.shape)}; found {tuple(tensor.shape)}")
    return tensor


# Its exponential is exactly zero in float64, and unlike minus infinity it survives weight decay.
LOG_ZERO = -1e4


def finite_log(values: Tensor) -> Tensor:
    return values.detach().log().clamp(min=LOG_ZERO)
