"""From trained parameters to the rules that are printed: sorted, rounded, and no more than that."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbelief.rules.chunks import rows_per_chunk
from torchbelief.rules.compact import CompactBRB
from torchbelief.rules.compact_definition import Definition
from torchbelief.rules.examples import Examples
from torchbelief.rules.familiarity import learn_familiarity
from torchbelief.rules.rounding import to_digits, to_precision

# Edges and centres are rounded by up to this share of a condition's width.
_PRECISION = 0.04
_SAMPLE = 1024
_USUAL_ROWS_PER_RULE = 3


def finish(
    module: CompactBRB, examples: Examples, learned_gaps: Tensor, generator: torch.Generator
) -> tuple[dict[str, Any], Tensor]:
    """The arguments of the finished module, and each rule's share of the activation.

    `learned_gaps` (T,) marks the attributes whose match of a missing value has been trained.
    """
    conditions, consequents = module.conditions, module.consequents
    attributes, owner, gaps = conditions.attributes, conditions.owner, conditions.first_slot[:-1]
    coverage, mean_match, say = _survey(module, examples.sample(_SAMPLE, generator))

    # The best category matches fully, and the rule's weight makes up for that.
    least = conditions.cost_span(learned_gaps)[0].nan_to_num(posinf=0) * conditions.active
    least[:, : attributes.n_numeric] = 0
    costs = (conditions.slot_roots.square() - least[:, owner]).clamp(min=0)
    log_weights = consequents.log_weights.double() - math.log(2) * least.sum(1)
    # Any other missing value matches as well as a value does on average, but is never "in".
    costs[:, gaps] = costs[:, gaps].where(learned_gaps, -mean_match.clamp(1e-3, 0.5).log2().float())
    conditions.slot_roots.copy_(costs.sqrt())

    beliefs = _rounded_beliefs(consequents.beliefs.double().numpy(), module.utilities is not None)
    if module.utilities is None:
        order = np.lexsort([-coverage.numpy(), beliefs.argmax(1)])
    else:
        order = np.argsort(beliefs @ module.utilities.numpy(), kind="stable")
    order = order[log_weights.isfinite().numpy()[order]]
    premises = conditions.premises(_PRECISION)
    weights = to_digits((log_weights - log_weights.max()).exp().numpy(), 2)

    back, used = attributes.order.argsort(), conditions.active.any(0)
    importance = ((say / say.max()).nan_to_num().clamp(min=0.01) * used if used.any() else say + 1)[
        back
    ]
    n_usual = _USUAL_ROWS_PER_RULE * len(order)
    familiarity = learn_familiarity(examples, attributes, importance, n_usual, generator)
    spreads = familiarity.spreads.numpy()
    is_numeric = [grid is not None for grid in attributes.to_lists()]
    arguments = {
        "premises": [premises[rule] for rule in order],
        "beliefs": beliefs[order],
        "references": attributes.to_lists(),
        "rule_weights": weights[order],
        "utilities": module.utilities,
        "attribute_weights": to_precision(importance.numpy(), np.array(0.01)),
        "usual_rows": to_precision(
            familiarity.usual_rows.numpy(), np.where(is_numeric, spreads / 30, 1)
        ),
        "spreads": to_digits(spreads, 2),
    }
    return arguments, coverage[order]


def _survey(module: CompactBRB, sample: Examples) -> tuple[Tensor, Tensor, Tensor]:
    """Each rule's coverage (R,); each condition's mean match (R, T); each attribute's say (T,)."""
    conditions, rules = module.conditions, Definition(module)
    size = rows_per_chunk(rules.cells_per_row, sample.rows.device)
    rows, shares = conditions.attributes.arrange(sample.rows), sample.weights / sample.weights.sum()
    coverage, matched = rows.new_zeros(module.n_rules), rows.new_zeros(rules.attribute.shape)
    for part, weights in zip(rows.split(size), shares.float().split(size), strict=True):
        costs = rules.costs(part)
        coverage += weights @ rules.activations(costs)
        matched += costs.clamp(max=30).neg().exp2() @ weights
    matched = rules.by_attribute(matched).where(conditions.active, 1)
    # An attribute has a say where it keeps rules of wide coverage from matching.
    return coverage, matched, coverage @ ((1 - matched).clamp(min=0) * conditions.active)


def _rounded_beliefs(beliefs: np.ndarray, regression: bool) -> np.ndarray:
    """None becomes zero, and the largest takes up the rounding."""
    places = 3 + math.ceil(math.log10(beliefs.shape[1])) + regression
    rounded = beliefs.round(places).clip(10.0**-places)
    rounded[np.arange(len(beliefs)), beliefs.argmax(1)] += 1 - rounded.sum(1)
    return rounded
