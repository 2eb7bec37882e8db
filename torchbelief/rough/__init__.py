"""Rough sets: which columns decide the class, exactly.

X is a DataFrame, an array or a tensor, and is taken as given: the estimators scale and discretise.
With ``radius=None`` rows are alike where they are equal (Pawlak's model); with a number, within
that distance (the neighborhood model). The functions share these keyword options:

metric : {"l2", "l1", "chebyshev"}
missing : {"value", "any", "drop"}
    A gap is one more value, matches anything, or removes its row. The default is "value", but with
    a radius a missing number needs a choice.
inconsistent : {"positive", "generalized", "pairs"}
    What a reduct keeps: the positive region; each row's set of possible classes; or every pair of
    rows with two classes that the whole table tells apart.
tolerance : float
    A reduct's dependency may fall this far below the whole table's.
device, backend
    With a radius: where to count, by default where X is; and "auto", "fused" or "torch".
"""

from torchbelief.rough.measures import (
    approximations,
    dependency,
    discernibility_matrix,
    distances,
    fitness,
    positive_count,
    positive_region,
    significance,
)
from torchbelief.rough.reduction import core, greedy_reduct, johnson_reduct, reducts

__all__ = [
    "approximations",
    "core",
    "dependency",
    "discernibility_matrix",
    "distances",
    "fitness",
    "greedy_reduct",
    "johnson_reduct",
    "positive_count",
    "positive_region",
    "reducts",
    "significance",
]
