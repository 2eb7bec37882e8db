"""Honest ignorance: how far an answer is discounted for gaps in its row, and for strangeness."""

import torch
from torch import Tensor

# The share of training rows that count as usual.
_USUAL = 0.95
# Where every training row has a twin, a quarter of a step between references is still near.
LEAST_USUAL_DISTANCE = 0.25**2
# Familiarity is 1/2 at this multiple of the usual squared distance, and 0.98 at that distance.
_HALF_FAMILIAR = 2.5
_STEEPNESS = 4


def usual_distance(nearest: Tensor) -> Tensor:
    """The squared distance within which most training rows have a rule other than their own."""
    known = nearest[nearest.isfinite()]
    usual = known.quantile(_USUAL) if len(known) else nearest.new_zeros(())
    return usual.clamp(min=LEAST_USUAL_DISTANCE)


def completeness(present_weights: Tensor, weights: Tensor) -> Tensor:
    """The weighted share of each row's inputs that are known."""
    present = present_weights.sum(-1)
    return present / (present + (weights - present_weights).sum(-1))  # exact at both ends


def discount_rate(distance: Tensor, known: Tensor, usual: Tensor | float) -> Tensor:
    """One minus completeness times familiarity.

    It rises strictly with `distance`, so that even familiar rows are ranked. The distance covers
    the `known` share of the inputs, and is scaled up to all of them.
    """
    ratio = distance / (known.clamp(min=1e-12) * usual * _HALF_FAMILIAR)
    strangeness = torch.sigmoid(_STEEPNESS * ratio.clamp(min=1e-30).log())
    return (1 - known) + known * strangeness
