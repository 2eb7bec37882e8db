"""The cloud belief rule base of Li, Guan and Wang, and the BRBCS baseline beside it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torchbelief.evidence._checks import check_beliefs, check_unit, require
from torchbelief.evidence.belief import Belief
from torchbelief.evidence.combination import from_dempster_support
from torchbelief.kernels import use_kernel
from torchbelief.rules import reliability
from torchbelief.rules.base import LOG_ZERO, RuleBase, as_data, checked_rows, finite_log, shaped
from torchbelief.rules.chunks import in_chunks
from torchbelief.rules.cloud_definition import Definition
from torchbelief.rules.cloud_fused import Fused, obstacle
from torchbelief.rules.cloud_membership import Memberships
from torchbelief.rules.matching import relative_weights

MATCHINGS = ("average", "geometric")


class CloudBRB(RuleBase):
    """Rules over fuzzy sets, discounted and joined by Dempster's rule. Maps (..., T) to a `Belief`.

    It is differentiable in the input, and in the rule and attribute weights.

    Parameters
    ----------
    sets : sequence of T
        A numeric attribute's ``(centres, widths)``, or a categorical one's number of categories.
    antecedents : integer Tensor of shape (R, T)
        The set that each rule names, from 0. -1 is no condition.
    beliefs : Tensor of shape (R, N)
        What a rule leaves of 1 is its ignorance. The module is made on this tensor's device.
    shape : {"cloud", "triangle"}
        A cloud's width is its entropy. A triangle's is the distance at which it reaches zero.
    k_he, seed
        With a seed, each value draws its cloud's entropy with a deviation of `k_he` entropies.
    rule_weights, attribute_weights : Tensors of shape (R,) and (T,), optional
        Rule weights lie between 0 and 1.
    usual_distance : float
        The mean squared distance to the nearest rule, in widths, beyond which ignorance rises.
    matching, honest_ignorance, backend, dtype
        As in `torchbelief.CloudClassifier`.

    Examples
    --------
    >>> rule_base = CloudBRB([([0, 1], [0.4, 0.4])], [[0], [1]], [[0.9, 0], [0, 0.9]])
    >>> rule_base(torch.tensor([0.8])).belief.argmax()
    tensor(1)
    """

    antecedents: Tensor
    beliefs: Tensor
    usual_distance: Tensor

    def __init__(
        self,
        sets: Sequence[Any],
        antecedents: Any,
        beliefs: Any,
        *,
        matching: str = "average",
        shape: str = "cloud",
        k_he: float = 0.001,
        seed: int | None = None,
        rule_weights: Any = None,
        attribute_weights: Any = None,
        usual_distance: float = 1.0,
        honest_ignorance: bool = True,
        backend: str = "auto",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        if matching not in MATCHINGS:
            raise ValueError(f"matching must be 'average' or 'geometric'; found {matching!r}")
        self.matching, self.honest_ignorance, self.backend = matching, honest_ignorance, backend
        use_kernel(backend, None)
        beliefs = as_data(beliefs).clone()
        if beliefs.ndim != 2 or 0 in beliefs.shape:
            raise ValueError(f"beliefs must have shape (R, N); found {tuple(beliefs.shape)}")
        ones, self.n_grades = torch.ones_like(check_beliefs(beliefs)), beliefs.shape[1]
        self.memberships = Memberships(sets, shape, k_he, seed, ones.device)
        named = shaped(antecedents, ones.new_empty(len(ones), len(sets)), "antecedents")
        valid = (named >= -1) & (named < self.memberships.sizes) & (named % 1 == 0)
        require(valid, named, "antecedents must number their attribute's sets, or be -1")
        self.register_buffer("antecedents", named.long())
        self.register_buffer("beliefs", beliefs)
        self.register_buffer("usual_distance", ones.new_tensor(usual_distance))

        rule_weights = shaped(rule_weights, ones, "rule_weights")
        check_unit(rule_weights, "rule_weights")
        attribute_weights = relative_weights(attribute_weights, ones.new_ones(len(sets)))
        self.rule_logits = nn.Parameter(rule_weights.logit().clamp(LOG_ZERO, -LOG_ZERO).to(dtype))
        self.log_attribute_weights = nn.Parameter(finite_log(attribute_weights).to(dtype))

    @property
    def n_rules(self) -> int:
        return len(self.beliefs)

    @property
    def can_fire_nothing(self) -> bool:
        return True

    @property
    def rule_weights(self) -> Tensor:
        return self.rule_logits.sigmoid()

    @property
    def attribute_weights(self) -> Tensor:
        """They sum to one."""
        return self.log_attribute_weights.softmax(-1)

    def infer(self, x: Tensor, rated: bool) -> tuple[Belief[Tensor], Tensor | None]:
        rows = self._checked(x)
        rules, weights = self._engine(rows), (self.rule_weights, self.attribute_weights)
        (support,) = in_chunks(
            lambda own: [rules.support(own, *weights)], rules.cells_per_row, rows
        )
        joint = from_dempster_support(support)
        if not rated:
            return joint, None
        rate = reliability.discount_rate(*self._strangeness(rows), self.usual_distance)
        return joint, rate.to(joint.belief.dtype)

    @torch.no_grad()
    def strongest_rules(self, x: Tensor, k: int) -> Sequence[Tensor]:
        rules = Definition(self)

        def of_chunk(rows: Tensor) -> Sequence[Tensor]:
            activation = (
                rules.matches(rows, self.attribute_weights).T.contiguous() * self.rule_weights
            )
            strongest, which = activation.topk(min(k, self.n_rules))
            total = activation.sum(1, keepdim=True)
            return strongest / total.masked_fill(total == 0, 1), which

        return in_chunks(of_chunk, rules.cells_per_row, self._checked(x))

    @torch.no_grad()
    def calibrate(self, x: Tensor) -> None:
        """Measure `usual_distance` on training rows."""
        distance, known = self._strangeness(self._checked(x))
        # Each of these rows has made a rule for its own cell, which a new row may not find.
        self.usual_distance = 2 * reliability.usual_distance(distance / known)

    def arguments(self) -> dict[str, Any]:
        return {
            **self.memberships.arguments(),
            "antecedents": self.antecedents,
            "beliefs": self.beliefs,
            "matching": self.matching,
            "rule_weights": self.rule_weights.detach(),
            "attribute_weights": self.attribute_weights.detach(),
            "usual_distance": self.usual_distance.item(),
            "honest_ignorance": self.honest_ignorance,
            "backend": self.backend,
            "dtype": self.rule_logits.dtype,
        }

    def extra_repr(self) -> str:
        return f"{self.n_rules} rules, sets {self.memberships.sizes.tolist()}, {self.matching}"

    def _engine(self, rows: Tensor) -> Fused | Definition:
        return (Fused if use_kernel(self.backend, obstacle(self, rows)) else Definition)(self)

    def _checked(self, x: Tensor) -> Tensor:
        return checked_rows(x, self.antecedents.shape[1], self.antecedents.device)

    def _strangeness(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted squared distance to the nearest rule, and the known share of the row."""
        rules, weights = self._engine(rows), self.attribute_weights

        def of_chunk(rows: Tensor) -> Sequence[Tensor]:
            return [rules.nearest(rows, weights)]

        (distance,) = in_chunks(of_chunk, rules.cells_per_row, rows)
        return distance.double(), reliability.completeness(
            weights * ~rows.isnan(), weights
        ).double()
