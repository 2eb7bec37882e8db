"""Belief distributions, evidential reasoning (ER) and Dempster's rule, batched and differentiable.

Axes: K sources, N grades, T attributes, J reference values.
"""

from torchbelief.evidence import mass
from torchbelief.evidence.belief import Belief, discount, utility, utility_bounds
from torchbelief.evidence.combination import combine, dempster, er_rule
from torchbelief.evidence.transform import to_beliefs

__all__ = [
    "Belief",
    "combine",
    "dempster",
    "discount",
    "er_rule",
    "mass",
    "to_beliefs",
    "utility",
    "utility_bounds",
]
