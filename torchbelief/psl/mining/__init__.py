"""Mining weighted rules from a table, in the manner of C5.0.

It follows Quinlan's published descriptions: "C4.5: Programs for Machine Learning" (1993), and
"Improved use of continuous attributes in C4.5" (JAIR 4, 1996).
"""

from torchbelief.psl.mining.boosting import Mined, Settings, mine
from torchbelief.psl.mining.coding import Levels
from torchbelief.psl.mining.ruleset import RuleSet

__all__ = ["Levels", "Mined", "RuleSet", "Settings", "mine"]
