"""Belief rule bases, as tensor functions and as modules.

Axes: Q queries, R rules, T attributes, J reference values, N grades.
"""

from torchbelief.rules.activation import activation_weights
from torchbelief.rules.ebrb import EBRB
from torchbelief.rules.matching import matching_degrees

__all__ = ["EBRB", "activation_weights", "matching_degrees"]
