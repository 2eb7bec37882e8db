"""How well inputs match the antecedents of extended rules."""

import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from torchbelief.evidence import _fused
from torchbelief.evidence._checks import as_floats, check_beliefs, check_weights
from torchbelief.kernels.tiles import MISMATCH, ZERO_MATCH
from torchbelief.rules.chunks import rows_per_chunk

GAUSSIAN_MATCHINGS = ("cumulative", "gaussian")
MATCHINGS = (*GAUSSIAN_MATCHINGS, "clipped", "reciprocal", "scaled")

# What a float64 product can leave of a squared distance of zero.
_ROUNDING = 1e-14


def matching_degrees(
    inputs: Any,
    antecedents: Any,
    matching: str = "gaussian",
    *,
    sigma: float | Tensor = 0.3,
    attribute_weights: Any = None,
    log: bool = False,
) -> Tensor:
    r"""The degree to which each input matches each rule.

    .. math:: \alpha_r = \prod_i S(d_{ri})^{\delta_i / \max \delta}

    :math:`d_{ri}` is the Euclidean distance between two belief distributions on attribute i.

    Parameters
    ----------
    inputs : Tensor of shape (..., T, J)
        As from `to_beliefs`. An attribute that is all zero is missing, and left out.
    antecedents : Tensor of shape (R, T, J)
    matching : {"gaussian", "cumulative", "clipped", "reciprocal", "scaled"}
        S(d) is ``exp(-d**2 / (2 * sigma**2))``, the same on cumulative beliefs, ``max(0, 1 - d)``,
        ``1 / (1 + d)`` or ``1 - d / sqrt(2)``.
    sigma : float or Tensor of shape ()
    attribute_weights : Tensor of shape (T,), optional
    log : bool
        Return logarithms, which do not underflow over many attributes.

    Returns
    -------
    Tensor of shape (..., R)

    Examples
    --------
    >>> from torchbelief.evidence import to_beliefs
    >>> rules = to_beliefs(torch.tensor([[0.0], [0.5], [2.0]]), [0, 1, 2])
    >>> matching_degrees(rules[0], rules, "scaled")
    tensor([1.0000, 0.5000, 0.0000])
    """
    check_matching(matching)
    inputs = as_floats(inputs)
    antecedents = as_floats(antecedents, like=inputs)
    if antecedents.ndim != 3 or inputs.shape[-2:] != antecedents.shape[1:]:
        raise ValueError(
            "inputs and antecedents must have shapes (..., T, J) and (R, T, J); "
            f"found {tuple(inputs.shape)} and {tuple(antecedents.shape)}"
        )
    check_sigma(sigma)
    ones = inputs.new_ones(inputs.shape[-2], dtype=torch.float64)
    weights, log_match = relative_weights(attribute_weights, ones), None
    if matching in GAUSSIAN_MATCHINGS:
        log_match = _fused.log_match(inputs, antecedents, weights, sigma, matching == "cumulative")
    if log_match is None:
        log_match = _log_match(inputs, antecedents, weights, sigma, matching)
    return log_match if log else log_match.exp_()


def _log_match(
    inputs: Tensor, antecedents: Tensor, weights: Tensor, sigma: float | Tensor, matching: str
) -> Tensor:
    is_known = check_beliefs(inputs).reshape(-1, len(weights)) > 0
    check_beliefs(antecedents)
    rows = inputs.reshape(-1, *antecedents.shape[1:]).double()
    rules = Antecedents(antecedents.double(), rows.new_empty(len(antecedents), 0), matching)
    queries = to_features(rows, matching), rows[:, :0, 0], is_known
    size = rows_per_chunk(len(antecedents) + 1, rows.device)
    parts = [
        rules.log_match(own, none, weights * known, sigma)[0].to(inputs.dtype)
        for own, none, known in zip(*(given.split(size) for given in queries), strict=True)
    ]
    return torch.cat(parts).reshape(*inputs.shape[:-2], len(antecedents))


def check_matching(matching: str) -> None:
    if matching not in MATCHINGS:
        raise ValueError(f"matching must be one of {', '.join(MATCHINGS)}; found {matching!r}")


def check_sigma(sigma: float | Tensor, name: str = "sigma") -> None:
    if not (isinstance(sigma, Real | Tensor) and 1e-8 <= sigma <= 1e8):
        raise ValueError(f"{name} must be a positive number from 1e-8 to 1e8; found {sigma!r}")


def relative_weights(attribute_weights: Any, ones: Tensor) -> Tensor:
    """Checked attribute weights, divided by the largest. None gives `ones`."""
    if attribute_weights is None:
        return ones
    weights = as_floats(attribute_weights, like=ones)
    if weights.shape != ones.shape:
        raise ValueError(
            f"expected {len(ones)} attribute_weights, one per attribute; "
            f"found shape {tuple(weights.shape)}"
        )
    check_weights(weights, "attribute_weights")
    if not weights.any():
        raise ValueError("attribute_weights are all zero, so no rule has a condition")
    return weights / weights.max()


def log_similarity(squared: Tensor, matching: str, sigma: float | Tensor) -> Tensor:
    """log S(d) from the squared distance."""
    if matching in GAUSSIAN_MATCHINGS:
        return squared * (-0.5 / sigma**2)
    # Masking before the root and the logarithm keeps their infinite slopes out of the gradient.
    same = squared < _ROUNDING
    distance = squared.masked_fill(same, 1).sqrt().masked_fill(same, 0)
    if matching == "reciprocal":
        return -distance.log1p()
    degree = 1 - distance * (1 if matching == "clipped" else math.sqrt(0.5))
    zero = degree < ZERO_MATCH
    return degree.masked_fill(zero, 1).log().masked_fill(zero, -torch.inf)


def to_features(distributions: Tensor, matching: str) -> Tensor:
    """The vectors between which a matching measures distance."""
    return distributions[..., :-1].cumsum(-1) if matching == "cumulative" else distributions


class Antecedents:
    """The conditions of R rules, prepared for matching with many chunks of queries.

    Numeric attributes come first, as belief distributions, then categorical ones, as codes.
    Everything is float64, since distances are expanded into products that cancel.
    """

    def __init__(self, distributions: Tensor, codes: Tensor, matching: str) -> None:
        self.matching = matching
        self.vectors = to_features(distributions, matching)
        self.codes = codes
        self._codes_by_attribute = codes.T.contiguous()
        self._norms = self.vectors.square().sum(-1)
        self._expanded = torch.cat(
            [self.vectors.flatten(1), self._norms, codes.new_ones(len(codes), 1)], 1
        )

    def distance(self, vectors: Tensor, codes: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum of squared distances over the attributes, (Q, R)."""
        numeric, categorical = weights.split([vectors.shape[1], codes.shape[1]], 1)
        weighted = vectors * numeric[..., None]
        own = (weighted * vectors).sum((1, 2))[:, None]
        distance = torch.cat([-2 * weighted.flatten(1), numeric, own], 1) @ self._expanded.T
        for index, rule_codes in enumerate(self._codes_by_attribute):
            differs = codes[:, index, None] != rule_codes
            distance.addcmul_(differs, categorical[:, index, None], value=MISMATCH)
        return distance.relu_()

    def distance_to(self, vectors: Tensor, codes: Tensor, weights: Tensor, rules: Tensor) -> Tensor:
        """`distance` to K chosen rules per query, (Q, K)."""
        numeric = (vectors[:, None] - self.vectors[rules]).square().sum(-1)
        squared = torch.cat([numeric, (codes[:, None] != self.codes[rules]) * MISMATCH], -1)
        return (squared * weights[:, None]).sum(-1)

    def squared_distance(self, vectors: Tensor, codes: Tensor, attribute: int) -> Tensor:
        """The squared distances on one attribute, (Q, R)."""
        index = attribute - vectors.shape[1]
        if index >= 0:
            differs = codes[:, index, None] != self._codes_by_attribute[index]
            return differs.double() * MISMATCH
        own = vectors[:, attribute]
        norms = own.square().sum(-1, keepdim=True) + self._norms[:, attribute]
        return norms.addmm_(own, self.vectors[:, attribute].T, alpha=-2)

    def log_match(
        self,
        vectors: Tensor,
        codes: Tensor,
        weights: Tensor,
        sigma: float | Tensor,
        bias: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Log matching degrees plus `bias` (R,), and `distance`; both (Q, R)."""
        distance = self.distance(vectors, codes, weights)
        if self.matching in GAUSSIAN_MATCHINGS:
            rate = log_similarity(distance.new_ones(()), self.matching, sigma)
            return distance * rate if bias is None else bias.addcmul(distance, rate), distance
        log_match = torch.zeros_like(distance) if bias is None else bias.expand_as(distance)
        excluded = torch.zeros_like(distance, dtype=torch.bool)
        for attribute, weight in enumerate(weights.T[..., None]):
            squared = self.squared_distance(vectors, codes, attribute)
            term = log_similarity(squared, self.matching, sigma)
            zero = term.isneginf()
            excluded = excluded | (zero & (weight > 0))  # 0**0 is 1
            log_match = log_match.addcmul(term.masked_fill(zero, 0), weight)
        return log_match.masked_fill(excluded, -torch.inf), distance
