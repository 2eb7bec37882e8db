"""Belief distributions, evidential reasoning (ER) and Dempster's rule, batched and differentiable.

Axes: K sources, N grades, T attributes, J reference values.
"""

from torchbelief.evidence.belief import Belief, discount, utility, utility_bounds
from torchbelief.evidence.combination import combine, dempster
from torchbelief.evidence.transform import to_beliefs

__all__ = ["Belief", "combine", "dempster", "discount", "to_beliefs", "utility", "utility_bounds"]
