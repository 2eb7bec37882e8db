"""The extended belief rule base: one rule per row of data."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from torchbelief.evidence._checks import check_weights, require
from torchbelief.evidence.belief import Belief
from torchbelief.evidence.transform import locate
from torchbelief.rules import reliability
from torchbelief.rules.activation import check_share
from torchbelief.rules.attributes import Attributes, checked_grid
from torchbelief.rules.base import RuleBase, as_data, checked_rows, shaped
from torchbelief.rules.ebrb_definition import Definition
from torchbelief.rules.ebrb_fused import check_backend, engine_for, search_for
from torchbelief.rules.ebrb_tiled import TiledRules
from torchbelief.rules.matching import (
    Antecedents,
    check_matching,
    check_sigma,
    relative_weights,
    to_features,
)

_CALIBRATION_ROWS = 1024
_MOST_KEPT_CELLS = 2**23
# The options that are plain attributes of the module.
_OPTIONS = (
    "matching",
    "activation",
    "min_activation",
    "second_pass",
    "second_sigma",
    "honest_ignorance",
    "backend",
    "skip_tolerance",
)


class EBRB(RuleBase):
    """An extended belief rule base. Calling it maps rows (..., T) to a `Belief`.

    It is differentiable in the input, sigma, and the attribute and rule weights. A float32 module
    runs a fused kernel, which under Gaussian and cumulative matching on the CPU has gradients too.

    Parameters
    ----------
    rows : Tensor of shape (R, T)
        The rules' conditions, in the user's units. NaN is missing.
    targets : Tensor of shape (R,)
        Class numbers from 0; with `utilities`, values.
    references : sequence of T sequences of numbers
        None marks a categorical attribute, whose values are codes from 0.
    n_classes : int, optional
    utilities : sequence of N numbers, optional
        The grades of a regression, increasing.
    rule_weights, attribute_weights : Tensors of shape (R,) and (T,), optional
    counts : Tensor of shape (R,), optional
        How many identical rules each one stands for.
    second_pass : int or None
        How many rules answer a row that fires none. With None such a row has ignorance 1.
    usual_distance : float, optional
        The weighted squared distance to the nearest rule beyond which ignorance rises. By default
        it is measured on the rules.
    dtype : torch.dtype
        Of the parameters and the result. Data stay in float64.
    matching, sigma, activation, min_activation, second_sigma, honest_ignorance, backend, \
skip_tolerance
        As in `torchbelief.EBRBClassifier`.

    Examples
    --------
    >>> rule_base = EBRB([[0.0], [1.0], [2.0]], [0, 0, 1], [[0, 1, 2]], sigma=0.5)
    >>> rule_base(torch.tensor([[0.2], [1.9]])).belief.argmax(-1)
    tensor([0, 1])
    """

    rows: Tensor
    targets: Tensor
    counts: Tensor
    utilities: Tensor | None
    usual_distance: Tensor

    def __init__(
        self,
        rows: Any,
        targets: Any,
        references: Sequence[Any],
        *,
        n_classes: int | None = None,
        utilities: Any = None,
        matching: str = "gaussian",
        sigma: float = 0.3,
        attribute_weights: Any = None,
        rule_weights: Any = None,
        counts: Any = None,
        activation: str = "static",
        min_activation: float = 0.0,
        second_pass: int | None = 5,
        second_sigma: float = 1.0,
        honest_ignorance: bool = True,
        usual_distance: float | None = None,
        backend: str = "auto",
        skip_tolerance: float = 1e-6,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.matching = matching
        self.activation = activation
        self.min_activation = min_activation
        self.second_pass = second_pass
        self.second_sigma = second_sigma
        self.honest_ignorance = honest_ignorance
        self.backend = backend
        self.skip_tolerance = skip_tolerance
        self._check_options()
        check_sigma(sigma)

        rows = as_data(rows).clone(memory_format=torch.contiguous_format)
        self.attributes = Attributes(references, rows.device)
        if rows.ndim != 2 or 0 in rows.shape:
            raise ValueError(f"rows must have shape (R, T), not empty; found {tuple(rows.shape)}")
        codes = self.attributes.split(self._checked(rows))[1].nan_to_num()
        require((codes >= 0) & (codes % 1 == 0), codes, "category codes must be 0, 1, 2, ...")
        self.register_buffer("rows", rows)
        self.register_buffer("targets", self._per_rule(targets, "targets"))
        self.register_buffer("counts", self._per_rule(counts, "counts"))
        require(self.counts >= 1, self.counts, "counts must be at least 1")
        self._set_grades(n_classes, utilities)

        rule_weights = self._per_rule(rule_weights, "rule_weights")
        check_weights(rule_weights, "rule_weights")
        if not rule_weights.any():
            raise ValueError("rule_weights are all zero, so no rule can fire")
        attribute_weights = relative_weights(attribute_weights, rows.new_ones(rows.shape[1]))
        self.log_sigma = nn.Parameter(rows.new_tensor(sigma).log().to(dtype))
        self.log_attribute_weights = nn.Parameter(attribute_weights.detach().log().to(dtype))
        self.log_rule_weights = nn.Parameter(rule_weights.log().to(dtype))

        self.register_buffer("usual_distance", rows.new_tensor(usual_distance or 0.0))
        if usual_distance is None:
            self.calibrate()

    @property
    def sigma(self) -> Tensor:
        return self.log_sigma.double().exp()

    @property
    def attribute_weights(self) -> Tensor:
        """Divided by the largest, in the user's order."""
        logs = self.log_attribute_weights.double()
        return (logs - logs.max()).exp()

    @property
    def rule_weights(self) -> Tensor:
        return self.log_rule_weights.double().exp()

    @property
    def n_rules(self) -> int:
        return len(self.rows)

    def infer(self, x: Tensor, rated: bool) -> tuple[Belief[Tensor], Tensor | None]:
        rows, weights = self.queries(x)
        joint, nearest = engine_for(self, rows).infer(rows, weights)
        if not rated:
            return joint, None
        beyond = self.attributes.overshoot(rows).square() * self.attributes.split(weights)[0]
        distance, known = nearest + beyond.sum(1), self._completeness(weights)
        rate = reliability.discount_rate(distance, known, self.usual_distance)
        return joint, rate.to(joint.belief.dtype)

    @torch.no_grad()
    def strongest_rules(self, x: Tensor, k: int) -> Sequence[Tensor]:
        rows, weights = self.queries(x)
        return engine_for(self, rows).strongest_rules(rows, weights, min(k, len(self.rows)))

    @torch.no_grad()
    def activation_rate(self, x: Tensor) -> Tensor:
        """The share of the rules that fire for each row in the first pass, (Q,)."""
        return Definition(self).activation_rate(*self.queries(x))

    @torch.no_grad()
    def calibrate(self) -> None:
        """Measure `usual_distance`, leaving rules out in turn. Call it after training."""
        generator = torch.Generator().manual_seed(0)
        sample = torch.randperm(len(self.rows), generator=generator, device="cpu")
        rows, weights = self.queries(self.rows[sample[:_CALIBRATION_ROWS].to(self.rows.device)])
        k = min(2, len(self.rows))
        search = search_for(self, k)
        scores = search(rows, weights, torch.zeros_like(self.counts), k, gaussian=True)[0]
        distance = -2 * scores[:, -1]  # the first is the row's own rule
        self.usual_distance = reliability.usual_distance(distance / self._completeness(weights))

    def tiled(self) -> TiledRules:
        """The rules laid out for the kernels, which is done once."""
        sources = self.rows, self.targets, self.counts, self.utilities, self.attributes.references
        return self.memo.get("tiled", lambda: TiledRules(self), self.matching, *sources)

    def antecedents(self) -> Antecedents:
        """The rules laid out for the definition. Unless they are large, that is done once."""

        def build() -> Antecedents:
            return Antecedents(*self.attributes.antecedents(self.rows), self.matching)

        references = self.attributes.references
        if len(self.rows) * references.numel() > _MOST_KEPT_CELLS:
            return build()
        return self.memo.get("antecedents", build, self.matching, self.rows, references)

    def consequents(self) -> tuple[Tensor, Tensor | None]:
        """Each rule's grade and, in a regression, its belief in the next grade."""
        if self.utilities is None:
            return self.targets.long(), None
        return locate(self.targets, self.utilities)

    def queries(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Checked rows in matching order, and the weight of each cell: 0 where it is missing."""
        rows = self._checked(x)
        return rows, self.attributes.arrange(self.attribute_weights) * ~rows.isnan()

    def encode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Rows in matching order, as `Antecedents` takes them."""
        distributions, codes = self.attributes.inputs(rows)
        return to_features(distributions, self.matching), codes

    def arguments(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "targets": self.targets,
            "references": self.attributes.to_lists(),
            "n_classes": self.n_grades if self.utilities is None else None,
            "utilities": self.utilities,
            "sigma": self.sigma.item(),
            "attribute_weights": self.attribute_weights.detach(),
            "rule_weights": self.rule_weights.detach(),
            "counts": self.counts,
            "usual_distance": self.usual_distance.item(),
            "dtype": self.log_sigma.dtype,
            **{name: getattr(self, name) for name in _OPTIONS},
        }

    def extra_repr(self) -> str:
        n_rules, n_attributes = self.rows.shape
        return (
            f"{n_rules} rules, {n_attributes} attributes, {self.n_grades} grades, {self.matching}"
        )

    @property
    def can_fire_nothing(self) -> bool:
        has_cutoff = self.min_activation > 0 or self.activation == "dynamic"
        return has_cutoff or self.matching in ("clipped", "scaled")

    def _completeness(self, weights: Tensor) -> Tensor:
        return reliability.completeness(weights, self.attributes.arrange(self.attribute_weights))

    def _checked(self, x: Tensor) -> Tensor:
        attributes = self.attributes
        return attributes.arrange(checked_rows(x, len(attributes), attributes.order.device))

    def _per_rule(self, values: Any, name: str) -> Tensor:
        values = shaped(values, self.rows.new_ones(len(self.rows)), name)
        require(values.isfinite(), values, f"{name} must be finite")
        return values

    def _set_grades(self, n_classes: int | None, utilities: Any) -> None:
        targets = self.targets
        if utilities is None:
            self.n_grades = int(targets.max()) + 1 if n_classes is None else n_classes
            valid = (targets >= 0) & (targets < self.n_grades) & (targets % 1 == 0)
            require(valid, targets, "without utilities, targets must be class numbers from 0")
        else:
            utilities = targets.new_tensor(checked_grid(utilities, "the grades"))
            self.n_grades = len(utilities)
            if self.n_grades < 2:
                raise ValueError("a regression needs at least 2 grades")
        self.register_buffer("utilities", utilities)

    def _check_options(self) -> None:
        check_matching(self.matching)
        check_share(self.min_activation, "min_activation")
        check_backend(self)
        check_sigma(self.second_sigma, "second_sigma")
        if self.activation not in ("static", "dynamic"):
            raise ValueError(f"activation must be 'static' or 'dynamic'; found {self.activation!r}")
        kept = self.second_pass
        if kept is not None and (not isinstance(kept, Integral) or kept is True or kept < 1):
            raise ValueError(f"second_pass must be a number of rules, or None; found {kept!r}")
