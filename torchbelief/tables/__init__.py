"""Reading and writing tables, and turning their columns into numbers."""

from torchbelief.tables.columns import Columns
from torchbelief.tables.reading import read_table

__all__ = ["Columns", "read_table"]
