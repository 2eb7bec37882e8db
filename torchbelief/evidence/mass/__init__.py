"""Dempster-Shafer theory on full mass functions, batched and differentiable.

A mass function on a frame of N elements is a tensor of shape (..., 2**N) that sums to one. Bit i of
an index says whether the subset holds element i: index 0 is the empty set, and the last the frame.
Rules of combination take K sources, (..., K, 2**N).

Examples
--------
>>> import torch
>>> sources = torch.stack([from_dict({"a": 0.6, "abc": 0.4}, "abc"), from_dict({"bc": 1}, "abc")])
>>> to_dict(dempster(sources), "abc")
{('b', 'c'): 1.0}
"""

from torchbelief.evidence.mass.conversion import from_belief, from_dict, subset, to_dict
from torchbelief.evidence.mass.measures import belief, commonality, pignistic, plausibility
from torchbelief.evidence.mass.revision import condition, contextual_discount, discount, normalize
from torchbelief.evidence.mass.rules import (
    cautious,
    conjunctive,
    dempster,
    disjunctive,
    er_rule,
    murphy,
    yager,
)

__all__ = [
    "belief",
    "cautious",
    "commonality",
    "condition",
    "conjunctive",
    "contextual_discount",
    "dempster",
    "discount",
    "disjunctive",
    "er_rule",
    "from_belief",
    "from_dict",
    "murphy",
    "normalize",
    "pignistic",
    "plausibility",
    "subset",
    "to_dict",
    "yager",
]
