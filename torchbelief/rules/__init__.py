"""Belief rule bases, as tensor functions and as modules.

Axes: Q queries, R rules, T attributes, J reference values, N grades.
"""

from torchbelief.rules.activation import activation_weights
from torchbelief.rules.cloud import CloudBRB
from torchbelief.rules.compact import CompactBRB
from torchbelief.rules.conditions import About, Among
from torchbelief.rules.ebrb import EBRB
from torchbelief.rules.grid import BRB
from torchbelief.rules.matching import matching_degrees

__all__ = [
    "BRB",
    "EBRB",
    "About",
    "Among",
    "CloudBRB",
    "CompactBRB",
    "activation_weights",
    "matching_degrees",
]
