"""The compact belief rule base: a few rules, each with a few conditions of its own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchbelief.evidence.belief import Belief
from torchbelief.kernels import use_kernel
from torchbelief.rules import compact_fused, reliability
from torchbelief.rules.base import RuleBase, checked_rows
from torchbelief.rules.compact_definition import Definition
from torchbelief.rules.conditions import Conditions, Premise
from torchbelief.rules.consequents import Consequents
from torchbelief.rules.familiarity import Familiarity
from torchbelief.rules.matching import relative_weights

# Without usual rows, a row is familiar while some rule matches it to 2 ** -this.
_USUAL_COST = 3.0


class CompactBRB(RuleBase):
    """A compact belief rule base. Calling it maps rows (..., T) to a `Belief`.

    It is differentiable in its input and its parameters. A float32 module on the CPU runs a fused
    kernel, unless the input needs a gradient.

    Parameters
    ----------
    premises : sequence of R dicts
        From an attribute's number to an `About` or an `Among`.
    beliefs : Tensor of shape (R, N)
        What a rule leaves of 1 is its ignorance. The module is made on this tensor's device.
    references : sequence of T sequences of numbers
        An attribute's scale: matches fall off evenly in steps between its references, and values
        beyond them count as the first or the last. None marks a categorical attribute.
    rule_weights : Tensor of shape (R,), optional
    utilities : sequence of N numbers, optional
        The grades of a regression, increasing.
    attribute_weights : Tensor of shape (T,), optional
        How much ignorance each missing input adds. By default, by how many rules test it.
    usual_rows, spreads : Tensors of shape (P, T), optional
        Ignorance rises with the distance to the nearest usual row, in spreads. Without them it
        rises where no rule matches.
    honest_ignorance, backend, dtype
        As in `torchbelief.CompactBRBClassifier`.

    Examples
    --------
    >>> import math
    >>> from torchbelief.rules import About
    >>> premises = [{0: About(10, -math.inf, 20)}, {0: About(30, 20, math.inf)}]
    >>> CompactBRB(premises, [[1, 0], [0, 1]], [[0, 40]])(torch.tensor([28.0])).belief.argmax()
    tensor(1)
    """

    attribute_weights: Tensor

    def __init__(
        self,
        premises: Sequence[Premise],
        beliefs: Any,
        references: Sequence[Any],
        *,
        rule_weights: Any = None,
        utilities: Any = None,
        attribute_weights: Any = None,
        usual_rows: Any = None,
        spreads: Any = None,
        honest_ignorance: bool = True,
        backend: str = "auto",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.honest_ignorance, self.backend = honest_ignorance, backend
        use_kernel(backend, None)
        self.consequents = Consequents(beliefs, rule_weights, utilities, dtype)
        n_rules, self.n_grades = self.consequents.log_beliefs.shape
        if len(premises) != n_rules:
            raise ValueError(f"there are {len(premises)} premises, but beliefs for {n_rules} rules")
        self.conditions = Conditions(premises, references, self.consequents.totals.device, dtype)
        uses = self.conditions.active.sum(0)[self.conditions.attributes.order.argsort()].double()
        if attribute_weights is None:
            attribute_weights = uses if uses.any() else None
        weights = relative_weights(attribute_weights, torch.ones_like(uses))
        self.register_buffer("attribute_weights", weights)
        self.familiarity = (
            None if usual_rows is None else Familiarity(usual_rows, spreads, len(uses), uses.device)
        )

    @property
    def n_rules(self) -> int:
        return len(self.consequents.totals)

    @property
    def utilities(self) -> Tensor | None:
        return self.consequents.utilities

    @property
    def can_fire_nothing(self) -> bool:
        return bool((self.consequents.totals < 1).any())

    def infer(self, x: Tensor, rated: bool) -> tuple[Belief[Tensor], Tensor | None]:
        attributes = self.conditions.attributes
        rows = checked_rows(x, len(attributes), attributes.order.device)
        if use_kernel(self.backend, compact_fused.obstacle(self, rows)):
            joint = Belief(*compact_fused.infer(self, rows))
        else:
            joint = Belief(*Definition(self).infer(attributes.arrange(rows)))
        return joint, self._rate(attributes.arrange(rows)).to(joint.belief.dtype) if rated else None

    @torch.no_grad()
    def strongest_rules(self, x: Tensor, k: int) -> Sequence[Tensor]:
        attributes = self.conditions.attributes
        rows = attributes.arrange(checked_rows(x, len(attributes), attributes.order.device))
        return Definition(self).strongest_rules(rows, min(k, self.n_rules))

    def arguments(self) -> dict[str, Any]:
        return {
            "premises": self.conditions.premises(),
            "references": self.conditions.attributes.to_lists(),
            "attribute_weights": self.attribute_weights,
            "honest_ignorance": self.honest_ignorance,
            "backend": self.backend,
            **self.consequents.arguments(),
            **(dict(self.familiarity.named_buffers()) if self.familiarity else {}),
        }

    def extra_repr(self) -> str:
        n_conditions = int(self.conditions.active.sum())
        return f"{self.n_rules} rules, {n_conditions} conditions, {self.n_grades} grades"

    def _rate(self, rows: Tensor) -> Tensor:
        attributes = self.conditions.attributes
        weights = attributes.arrange(self.attribute_weights)
        present = weights * ~rows.isnan()
        if self.familiarity:
            distance = self.familiarity.distance(rows, attributes)
        else:
            beyond = attributes.overshoot(rows).square() * (attributes.split(present)[0] > 0)
            distance = Definition(self).least_cost(rows) / _USUAL_COST + beyond.sum(1)
        known = reliability.completeness(present, weights)
        return reliability.discount_rate(distance, known, 1.0)
