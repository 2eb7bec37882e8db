"""What a `BRB` computes, in plain torch: on any device, and with autograd.

The module's parameters may have a leading axis of M restarts. Here they always do.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from torchbelief.evidence.belief import Belief
from torchbelief.evidence.combination import combine_normalised
from torchbelief.evidence.transform import distribute
from torchbelief.rules.activation import share_out
from torchbelief.rules.chunks import in_chunks

if TYPE_CHECKING:
    from torchbelief.rules.grid import BRB


class Kind(NamedTuple):
    rows: Tensor | slice
    plain: bool
    cells_per_row: int


class Definition:
    """A module's parameters as they are now. Methods take what `BRB.queries` gives."""

    def __init__(self, module: "BRB", joins: bool = True) -> None:
        """Without `joins` it gives only activations, and does not read the beliefs."""
        self._module, self._dtype = module, module.stretch.dtype
        logs = module.consequents.log_weights.reshape(-1, module.n_rules)
        self._log_weights = logs.masked_fill(module.consequents.weights == 0, -torch.inf)
        if joins:
            self._plausibilities = module.consequents.plausibilities.view(*logs.shape, -1)
        self._references = module.references.reshape(len(logs), *module.attributes.references.shape)
        weights = module.attributes.arrange(module.attribute_weights)
        self._attribute_weights = weights.reshape(len(logs), 1, -1).to(self._dtype)
        self._sharpness = module.sharpness.reshape(len(logs), 1, 1).to(self._dtype)
        self._sizes = module.size_tensor
        self._exists = (
            torch.arange(max(2, *module.sizes), device=logs.device) < self._sizes[:, None]
        )
        self._widths = fired_references(module)
        # A known category names one cell, so a plain row needs no place for each category.
        self._can_narrow = module.rule_of_cell is not None and all(
            width == 1 for width in self._widths[module.attributes.n_numeric :]
        )

    def infer(self, rows: Tensor, given: Tensor) -> Sequence[Tensor]:
        """Beliefs, ignorance, and how many training rows like each row stand behind it."""

        def of_chunk(*chunk: Any) -> Sequence[Tensor]:
            joint, weights, rules = self.joint(*chunk)
            weights = weights[0].double()
            support = (weights * self._module.support[rules[0]].clamp(max=1e30)).sum(1)
            return (
                joint.belief[0],
                joint.ignorance[0],
                support / weights.square().sum(1).clamp(min=1e-30),
            )

        return self.by_kind(of_chunk, rows, given)

    def strongest_rules(self, rows: Tensor, given: Tensor, k: int) -> Sequence[Tensor]:
        def of_chunk(*chunk: Any) -> Sequence[Tensor]:
            weights, rules, _ = self.activations(*chunk)
            shares, places = weights[0].topk(min(k, weights.shape[2]))
            rules = rules[0].expand_as(weights[0]).gather(1, places)
            return [pad(part, (0, k - part.shape[1])) for part in (shares, rules)]

        return self.by_kind(of_chunk, rows, given)

    def kinds(self, rows: Tensor) -> list[Kind]:
        """Rows with gaps fire more rules, and so go apart from the *plain* ones."""
        module, gaps = self._module, rows.isnan()
        codes, n_numeric = module.attributes.split(rows)[1], module.attributes.n_numeric
        gaps[:, n_numeric:] |= (codes < 0) | (codes >= self._sizes[n_numeric:])
        per_rule = len(self._log_weights) * (module.n_grades + 1)
        width = self._references.shape[2] if self._can_narrow else None
        plain = per_rule * fired_rules(module, self._widths) + self._exists[:, :width].numel()
        if not any(wide := gaps.any(0).tolist()):
            return [Kind(slice(None), True, plain)]
        widths = [s if g else w for s, g, w in zip(module.sizes, wide, self._widths, strict=True)]
        widest, has_gap = per_rule * fired_rules(module, widths) + self._exists.numel(), gaps.any(1)
        return [
            Kind((~has_gap).nonzero()[:, 0], True, plain),
            Kind(has_gap.nonzero()[:, 0], False, widest),
        ]

    def by_kind(
        self, function: Callable[..., Sequence[Tensor]], rows: Tensor, given: Tensor
    ) -> Sequence[Tensor]:
        """``function(plain, rows, given)`` in chunks."""
        kinds = self.kinds(rows)
        parts = [
            in_chunks(partial(function, plain), cells, rows[index], given[index])
            for index, plain, cells in kinds
        ]
        if len(parts) == 1:
            return parts[0]
        back = torch.cat([cast(Tensor, kind.rows) for kind in kinds]).argsort()
        return [torch.cat(field)[back] for field in zip(*parts, strict=True)]

    def joint(
        self, plain: bool, rows: Tensor, given: Tensor
    ) -> tuple[Belief[Tensor], Tensor, Tensor]:
        """The joint belief (M, Q, N); activation weights (M, Q, K); and their rules."""
        module, (weights, rules, present) = self._module, self.activations(plain, rows, given)
        if module.rule_of_cell is None:
            plausibilities = self._plausibilities[:, None]
        else:
            plausibilities = _pick(self._plausibilities, rules)
        if module.completeness_factor:
            named = module.antecedents[: module.n_rules if module.rule_of_cell is None else 1]
            tested = (named >= 0).to(self._dtype)
            lost = (1 - present) @ (tested / tested.sum(1, keepdim=True).clamp(min=1)).T
            plausibilities = plausibilities + lost[..., None] * (1 - plausibilities)
        return combine_normalised(plausibilities, weights), weights, rules

    def activations(
        self, plain: bool, rows: Tensor, given: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Activation weights (M, Q, K); their rules; and how much of each input is known."""
        module, (values, codes) = self._module, self._module.attributes.split(rows)
        width, offsets = self._exists.shape[1], None
        if plain and self._can_narrow:
            width, offsets = (
                self._references.shape[2],
                pad(codes.detach().long(), (values.shape[1], 0)),
            )
            rows = torch.cat([values, codes * 0], 1)
        degrees = self._degrees(rows, given[..., :0] if plain else given, width)
        present = degrees.sum(-1)
        # A missing input is equally near every reference, and so favours no rule.
        even = self._exists[:, :width] / self._sizes[:, None].clamp(min=1).to(self._dtype)
        filled = degrees if plain else degrees.where(present[..., None] > 0, even)
        if module.rule_of_cell is None:
            log_match = self._match_all(degrees if module.completeness_factor else filled)
            rules = torch.arange(module.n_rules, device=rows.device)[None, None]
            return share_out(log_match + self._log_weights[:, None]), rules, present
        log_match, rules = self._match_cells(plain, filled, module.rule_of_cell, offsets)
        return share_out(log_match + _pick(self._log_weights, rules)), rules, present

    def _degrees(self, rows: Tensor, given: Tensor, width: int) -> Tensor:
        """Each input's belief in each reference or category, (M, Q, T, J)."""
        n_models, n_numeric, size = self._references.shape
        values, codes = self._module.attributes.split(rows)
        degrees = distribute(values.repeat(1, n_models), self._references.flatten(0, 1))
        degrees = degrees.view(len(rows), n_models, n_numeric, size).transpose(0, 1)
        degrees = pad(degrees, (0, width - size))
        if codes.shape[1]:
            known = (codes >= 0) & (codes < self._sizes[n_numeric:])
            hot = one_hot(codes.detach().where(known, width).long(), width + 1)[..., :width]
            degrees = torch.cat([degrees, hot.expand(n_models, -1, -1, -1)], 2)
        return (degrees + given if given.shape[2] else degrees).to(self._dtype)

    def _log_powers(self, degrees: Tensor) -> Tensor:
        """log(degree ** attribute weight), with 0 ** 0 = 1."""
        weights, zero = (self._attribute_weights * self._sharpness)[..., None], degrees <= 0
        # Masking before the logarithm keeps its infinite slope out of the gradient.
        logs = degrees.masked_fill(zero, 1).log() * weights
        return logs.masked_fill(
            (zero & (weights > 0)) | ~self._exists[:, : logs.shape[-1]], -torch.inf
        )

    def _match_cells(
        self, plain: bool, degrees: Tensor, rule_of_cell: Tensor, offsets: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Log matches and rules (M, Q, K), of only the cells that can fire."""
        logs, widths = self._log_powers(degrees), self._widths
        if (
            not plain
        ):  # the host waits here, to leave out the many cells that these rows do not fire
            counts = logs.isfinite().sum(-1).flatten(0, 1)
            widths = pad(counts, (0, 0, 0, 1), value=1).amax(0).tolist()
        logs, places = logs.topk(max(widths))
        places = (places if offsets is None else places + offsets[..., None]).minimum(
            self._sizes[:, None] - 1
        )
        log_match, cells = logs[:, :, 0, : widths[0]], places[:, :, 0, : widths[0]]
        for index, (size, width) in enumerate(zip(self._module.sizes, widths, strict=True)):
            if index:
                log_match = (logs[:, :, index, :width, None] + log_match[:, :, None]).flatten(2)
                cells = (places[:, :, index, :width, None] + cells[:, :, None] * size).flatten(2)
        rules = rule_of_cell.take(cells)
        return log_match.masked_fill(rules < 0, -torch.inf), rules.clamp(min=0)

    def _match_all(self, degrees: Tensor) -> Tensor:
        """Log matches (M, Q, R). An input whose degrees are all zero is left out of a product."""
        module = self._module
        # A rule without a condition on an attribute takes one more, neutral, column.
        columns = module.antecedents.T.where(module.antecedents.T >= 0, degrees.shape[-1])

        def per_rule(terms: Tensor) -> Tensor:
            parts = zip(pad(terms, (0, 1)).unbind(2), columns, strict=True)
            return sum((own.index_select(2, named) for own, named in parts), terms.new_zeros(()))

        product = per_rule(self._log_powers(degrees).where(degrees.any(-1, keepdim=True), 0))
        if not module.memo.get(
            "any OR", lambda: bool(module.disjunctive.any()), module.disjunctive
        ):
            return product
        weights = self._attribute_weights
        total = weights @ (module.antecedents.T >= 0).to(self._dtype)
        mean = per_rule(degrees * weights[..., None]) / total.masked_fill(total == 0, 1)
        log_mean = (mean.masked_fill(mean <= 0, 1).log() * self._sharpness).masked_fill(
            mean <= 0, -torch.inf
        )
        return log_mean.where(module.disjunctive & (total > 0), product)


def _pick(values: Tensor, rules: Tensor) -> Tensor:
    """From each model's `values` (M, R, ...), those of its `rules` (M, Q, K)."""
    models = torch.arange(len(rules), device=rules.device)[:, None, None]
    picked = values.flatten(0, 1).index_select(0, (rules + models * values.shape[1]).flatten())
    return picked.view(*rules.shape, *values.shape[2:])


def fired_references(module: "BRB") -> list[int]:
    """For each attribute, the most references or categories that a plain row fires."""
    weights = module.attributes.arrange(module.attribute_weights).reshape(-1, len(module.sizes))
    idle = (weights.to(module.stretch.dtype) == 0).any(0).tolist()
    return [
        size if all_fire else min(size, 1 + (index < module.attributes.n_numeric))
        for index, (size, all_fire) in enumerate(zip(module.sizes, idle, strict=True))
    ]


def fired_rules(module: "BRB", widths: Sequence[int]) -> int:
    """How many rules are evaluated for a row that fires so many references."""
    return module.n_rules if module.rule_of_cell is None else math.prod(widths)
