"""The classic belief rule base, whose rules name reference values."""

import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchbelief.evidence._checks import check_beliefs, require
from torchbelief.evidence.belief import Belief
from torchbelief.evidence.transform import to_beliefs
from torchbelief.kernels import use_kernel
from torchbelief.rules import backends, grid_fused, reliability
from torchbelief.rules.attributes import Attributes
from torchbelief.rules.base import RuleBase, as_data, checked_rows, finite_log, shaped
from torchbelief.rules.consequents import Consequents
from torchbelief.rules.grid_definition import Definition
from torchbelief.rules.grid_layout import all_combinations, cell_index
from torchbelief.rules.matching import relative_weights

# A row is familiar while the training rows near it add up to this share of one row like it.
_USUAL_SUPPORT = 0.02


class BRB(RuleBase):
    """A belief rule base (RIMER). Calling it maps its inputs to a `Belief`.

    The inputs are rows (..., T), or a list of T inputs. Each of those is a tensor of values (...),
    or a `Belief` over that attribute's references or categories: an uncertain reading, or the
    answer of another rule base. It is differentiable in the inputs, the beliefs, the rule and
    attribute weights, the sharpness and the inner reference values.

    Parameters
    ----------
    antecedents : integer Tensor of shape (R, T)
        The reference or category that each rule names, from 0. -1 is no condition.
    beliefs : Tensor of shape (R, N)
        What a rule leaves of 1 is its ignorance. The module is made on this tensor's device.
    references : sequence of T
        Increasing reference values, or for a categorical attribute its number of categories.
    disjunctive : bool, or one per rule
        Join the conditions by a weighted mean, not a weighted product.
    rule_weights, attribute_weights : Tensors of shape (R,) and (T,), optional
    sharpness : float
        A power on every match. Below 1, answers change more gently between references.
    utilities : sequence of N numbers, optional
        The grades of a regression, increasing.
    support : Tensor of shape (R,), optional
        The training rows behind each rule. Ignorance rises where the rules that fire have none.
    completeness_factor, honest_ignorance, backend, dtype
        As in `torchbelief.BRBClassifier`.

    Examples
    --------
    >>> heat = BRB([[0], [1]], [[1, 0], [0, 1]], [[20, 80]])
    >>> alarm = BRB([[0, -1], [1, 0], [1, 1]], [[1, 0], [0.7, 0.3], [0, 1]], [2, [0, 10]])
    >>> alarm([heat(torch.tensor([80.0])), torch.tensor(0.0)]).belief.detach()
    tensor([0.7000, 0.3000])
    """

    antecedents: Tensor  # in matching order, like `sizes`
    size_tensor: Tensor
    disjunctive: Tensor
    support: Tensor
    rule_of_cell: Tensor | None

    def __init__(
        self,
        antecedents: Any,
        beliefs: Any,
        references: Sequence[Any],
        *,
        disjunctive: Any = False,
        rule_weights: Any = None,
        attribute_weights: Any = None,
        sharpness: float = 1.0,
        utilities: Any = None,
        support: Any = None,
        completeness_factor: bool = False,
        honest_ignorance: bool = True,
        backend: str = "auto",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.completeness_factor, self.honest_ignorance = completeness_factor, honest_ignorance
        self.backend = backend
        use_kernel(backend, None)
        self.consequents = Consequents(beliefs, rule_weights, utilities, dtype)
        self.n_grades, ones = (
            self.consequents.log_beliefs.shape[1],
            torch.ones_like(self.consequents.totals),
        )
        grids = [None if isinstance(own, Integral) else own for own in references]
        self.attributes = attributes = Attributes(grids, ones.device)
        self.sizes = [_size(references[column]) for column in attributes.order.tolist()]

        named = shaped(antecedents, ones.new_empty(len(ones), len(grids)), "antecedents")
        named = attributes.arrange(named)
        valid = (named >= -1) & (named < named.new_tensor(self.sizes)) & (named % 1 == 0)
        require(valid, named, "antecedents must number their attribute's references, or be -1")
        disjunctive = as_data(disjunctive)
        disjunctive = disjunctive.expand(len(ones)) if disjunctive.ndim == 0 else disjunctive
        self.register_buffer("antecedents", named.long())
        sizes = self.antecedents.new_tensor(self.sizes)
        self.register_buffer("size_tensor", sizes, persistent=False)
        self.register_buffer("disjunctive", shaped(disjunctive, ones, "disjunctive") != 0)
        self.register_buffer("support", shaped(support, ones * torch.inf, "support"))
        require(self.support >= 0, self.support, "support must not be negative")
        self._index_cells()

        weights = relative_weights(attribute_weights, ones.new_ones(len(grids)))
        self.log_attribute_weights = nn.Parameter(finite_log(weights).to(dtype))
        if not 0 < sharpness < math.inf:
            raise ValueError(f"sharpness must be a positive number; found {sharpness!r}")
        self.log_sharpness = nn.Parameter(ones.new_full((1,), math.log(sharpness), dtype=dtype))
        # Logarithms of factors on the steps between references, whose ends stay where they are.
        self.stretch = nn.Parameter(torch.zeros_like(attributes.references[:, 1:], dtype=dtype))

    @classmethod
    def grid(
        cls,
        references: Sequence[Any],
        grades: int | Sequence[float],
        function: Callable[[Tensor], Any] | None = None,
        **options: Any,
    ) -> Self:
        """A rule for every combination of references. The first attribute changes slowest.

        Parameters
        ----------
        grades : int or sequence of numbers
            A number of classes, which start with equal beliefs; or a regression's utilities.
        function : callable, optional
            From the rules' points (R, T) to their values (R,). By default, the weighted sum of
            the references, scaled onto the range of the grades.
        **options
            The constructor's keywords.

        Examples
        --------
        >>> BRB.grid([[0, 1, 2], [0, 2]], [0, 8])(torch.tensor([2.0, 0.0])).belief.detach()
        tensor([0.5000, 0.5000])
        """
        references = [own if isinstance(own, Integral) else np.sort(own) for own in references]
        sizes, n_numeric = list(map(_size, references)), sum(np.ndim(own) for own in references)
        named = all_combinations(sizes, n_numeric, _size(grades))
        if isinstance(grades, int):
            return cls(named, np.full((len(named), grades), 1 / grades), references, **options)
        axes = [as_data(np.arange(own) if isinstance(own, int) else own) for own in references]
        points = torch.stack([axis[own] for axis, own in zip(axes, named.T, strict=True)], 1)
        utilities = as_data(grades).sort().values
        if function is None:
            sums = points @ relative_weights(options.get("attribute_weights"), points[0] * 0 + 1)
            level = ((sums - sums.min()) / (sums.max() - sums.min())).nan_to_num(0.5)
            values = utilities[0].lerp(utilities[-1], level)
        else:
            values = shaped(function(points), points[:, 0], "the function's result")
        return cls(named, to_beliefs(values, utilities), references, utilities=utilities, **options)

    @property
    def n_rules(self) -> int:
        return len(self.antecedents)

    @property
    def utilities(self) -> Tensor | None:
        return self.consequents.utilities

    @property
    def can_fire_nothing(self) -> bool:
        return True

    @property
    def attribute_weights(self) -> Tensor:
        """Divided by the largest, in the user's order."""
        logs = self.log_attribute_weights.double()
        return (logs - logs.amax(-1, keepdim=True)).exp()

    @property
    def sharpness(self) -> Tensor:
        return self.log_sharpness.double().exp()

    @property
    def references(self) -> Tensor:
        """(numeric, J), padded with infinity."""
        given = self.attributes.references
        steps = given.diff().nan_to_num(0, 0)

        def edges(steps: Tensor) -> Tensor:
            sums = steps.cumsum(-1)
            return nn.functional.pad(sums / sums[..., -1:].clamp(min=1e-300), (1, 0))

        # As a difference, no stretch gives back exactly the references that were given.
        shift = edges(steps * self.stretch.double().exp()) - edges(steps)
        return given + shift * steps.sum(-1, keepdim=True)

    def forward(self, x: Tensor | Sequence[Tensor | Belief[Tensor]]) -> Belief[Tensor]:
        return super().forward(x if isinstance(x, Tensor) else self.pack(x))

    def pack(self, inputs: Sequence[Tensor | Belief[Tensor]]) -> Tensor:
        """A list of inputs as *wide rows*: T values, then beliefs for each attribute in turn.

        Beliefs count where the value is NaN. Every method takes wide rows as well as plain ones.
        """
        if len(inputs) != len(self.sizes):
            raise ValueError(f"expected {len(self.sizes)} inputs; found {len(inputs)}")
        values, beliefs = [], []
        for index, (given, size) in enumerate(zip(inputs, self._sizes_by_column(), strict=True)):
            if isinstance(given, Tensor):
                values.append(given.double()[..., None])
                beliefs.append(values[-1].new_zeros(size))
                continue
            if not isinstance(given, Belief) or given.belief.shape[-1:] != (size,):
                raise ValueError(f"input {index} must be a tensor, or a Belief over {size} terms")
            check_beliefs(given.belief.detach().reshape(-1, size))
            beliefs.append(given.belief.double())
            values.append(beliefs[-1].new_full((1,), torch.nan))
        shape = np.broadcast_shapes(*(part.shape[:-1] for part in values + beliefs))
        return torch.cat([part.expand(*shape, -1) for part in values + beliefs], -1)

    def infer(self, x: Tensor, rated: bool) -> tuple[Belief[Tensor], Tensor | None]:
        rows, given = self.queries(x)
        wanted = backends.wants_gradients(self, rows)
        obstacle = backends.NO_GRADIENTS if wanted else grid_fused.obstacle(self, rows, given)
        if use_kernel(self.backend, obstacle):
            output = torch.from_numpy(grid_fused.Fused(self).infer(rows)[0])
            belief, ignorance, support = output[:, :-2], output[:, -2], output[:, -1]
        else:
            belief, ignorance, support = Definition(self).infer(rows, given)
        dtype = self.stretch.dtype
        joint = Belief(belief.to(dtype), ignorance.to(dtype))
        return joint, self._rate(rows, given, support).to(dtype) if rated else None

    @torch.no_grad()
    def strongest_rules(self, x: Tensor, k: int) -> Sequence[Tensor]:
        return Definition(self, joins=False).strongest_rules(*self.queries(x), min(k, self.n_rules))

    def queries(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """In matching order: values (Q, T), and the inputs' beliefs (Q, T, J), or J = 0."""
        wide = len(self.sizes) + sum(self.sizes)
        n_columns = wide if x.shape[-1:] == (wide,) else len(self.sizes)
        return self.unpack(checked_rows(x, n_columns, self.antecedents.device))

    def unpack(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """`queries` of rows that have been checked."""
        n_attributes, order = len(self.sizes), self.attributes.order
        values = self.attributes.arrange(rows[:, :n_attributes])
        if rows.shape[1] == n_attributes:
            return values, values.new_empty(*values.shape, 0)
        parts = rows[:, n_attributes:].split(self._sizes_by_column(), 1)
        width = max(2, *self.sizes)
        padded = [
            nn.functional.pad(parts[c], (0, width - parts[c].shape[1])) for c in order.tolist()
        ]
        return values, torch.stack(padded, 1) * values.isnan()[..., None]

    def reference_lists(self) -> list[list[float] | None]:
        """Each attribute's references as they are now, or None for a categorical one."""
        return self.attributes.to_lists(self.references)

    def arguments(self) -> dict[str, Any]:
        pairs = zip(self.reference_lists(), self._sizes_by_column(), strict=True)
        return {
            "antecedents": self.antecedents[:, self.attributes.order.argsort()],
            "references": [grid or size for grid, size in pairs],
            "attribute_weights": self.attribute_weights.detach(),
            "sharpness": self.sharpness.item(),
            **{
                name: getattr(self, name)
                for name in (
                    "disjunctive",
                    "support",
                    "completeness_factor",
                    "honest_ignorance",
                    "backend",
                )
            },
            **self.consequents.arguments(),
        }

    def exact_state(self) -> dict[str, Tensor]:
        # The arguments hold the references after their stretch.
        return {name: p for name, p in super().exact_state().items() if name != "stretch"}

    def extra_repr(self) -> str:
        return f"{self.n_rules} rules, {len(self.sizes)} attributes, {self.n_grades} grades"

    def _index_cells(self) -> None:
        index = None if self.disjunctive.any() else cell_index(self.antecedents, self.sizes)
        self.register_buffer("rule_of_cell", index, persistent=False)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._index_cells()

    def _sizes_by_column(self) -> list[int]:
        return [self.sizes[place] for place in self.attributes.order.argsort().tolist()]

    def _rate(self, rows: Tensor, given: Tensor, support: Tensor) -> Tensor:
        attributes, named = self.attributes, self.antecedents
        tested = self.memo.get("tested", lambda: (named >= 0).any(0), named)
        weights = attributes.arrange(self.attribute_weights) * tested
        is_number = torch.arange(len(tested), device=rows.device) < attributes.n_numeric
        is_code = (rows >= 0) & (rows < self.size_tensor)
        present = ((~rows.isnan()).where(is_number, is_code) + given.sum(-1)).clamp(max=1)
        known = reliability.completeness(weights * present, weights).nan_to_num(1)
        if self.completeness_factor:  # the joint belief has paid for gaps already
            known = torch.ones_like(known)
        beyond = attributes.overshoot(rows) * attributes.split(weights[None] > 0)[0]
        distance = beyond.square().sum(1) + _USUAL_SUPPORT / support.detach().clamp(min=1e-30)
        return reliability.discount_rate(distance * known, known, 1.0)


def _size(references: Any) -> int:
    return int(references) if isinstance(references, Integral) else len(references)
