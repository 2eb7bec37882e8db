"""The product over many sources that lies under every conjunctive rule."""

from typing import Literal

import torch
from torch import Tensor

from torchbelief.evidence._checks import check_per_source, check_unit, require

OnTotalConflict = Literal["raise", "ignorance"]

# While the largest product is above this, those that underflow float64 are negligible beside it.
_SAFE_PRODUCT = 1e-250
# Leaves room below float32's largest number, for the gradient at a zero factor.
_LARGEST_LOG = 60.0


def check_on_total_conflict(choice: OnTotalConflict) -> None:
    if choice not in ("raise", "ignorance"):
        raise ValueError(f"on_total_conflict must be 'raise' or 'ignorance'; found {choice!r}")


def scaled_product(factors: Tensor, on_total_conflict: OnTotalConflict) -> tuple[Tensor, Tensor]:
    """The products of float64 factors (..., K, M) over K, divided by a scale; and that scale.

    The factors lie in [0, 1]. Where every product is zero, the sources are in total conflict.
    """
    product = factors.prod(-2)
    largest = product.detach().amax(-1, keepdim=True)
    if (largest > _SAFE_PRODUCT).all():
        return product / largest, largest

    is_zero = factors == 0
    n_zeros = is_zero.sum(-2)
    log_product = factors.masked_fill(is_zero, 1).log().sum(-2)
    shift = log_product.detach().masked_fill(n_zeros > 0, -torch.inf).amax(-1, keepdim=True)
    if on_total_conflict == "raise":
        require(
            shift[..., 0].isfinite(),
            torch.ones_like(shift[..., 0]),
            "the sources are in total conflict, where the rule is undefined "
            "(on_total_conflict='ignorance' answers with ignorance): conflict must be below 1",
        )
    shift = shift.nan_to_num(neginf=0)
    # A lone zero factor is multiplied back in, which keeps its gradient.
    zero_factor = torch.where(n_zeros == 1, (factors * is_zero).sum(-2), n_zeros == 0)
    return (log_product - shift).clamp(max=_LARGEST_LOG).exp() * zero_factor, shift.exp()


def weighted_product(
    factors: Tensor, weights: Tensor, reliabilities: Tensor, on_total_conflict: OnTotalConflict
) -> tuple[Tensor, Tensor]:
    """`scaled_product` under the ER rule, where a source gives only w / (1 + w - r) of its mass.

    Returns the products (..., M), and on their scale the mass (..., 1) that every source withheld.
    """
    for name, values in ("weights", weights), ("reliabilities", reliabilities):
        check_per_source(values, factors, name)
        check_unit(values, name)
    # A fully reliable source of weight zero gives 0 / 0, and is left out.
    divisor = weights + (1 - reliabilities)
    share = (weights / divisor.masked_fill(divisor == 0, 1))[..., None]
    # What a source withholds lies on no subset, and agrees with all: one more column.
    factors = share * torch.nn.functional.pad(factors, (0, 1)) + (1 - share)
    product = scaled_product(factors, on_total_conflict)[0]
    return product[..., :-1], product[..., -1:]


def without_rounding(values: Tensor, rounding: float = 0.0) -> Tensor:
    """Values below `rounding` become zero, but keep their gradient."""
    cleaned = torch.nn.functional.threshold(values.detach(), rounding, 0.0)
    return values + (cleaned - values.detach()) if values.requires_grad else cleaned
