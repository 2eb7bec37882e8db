"""Results go to a file, or else to standard output."""

import sys
from pathlib import Path

from torchbelief.files import write_text
from torchbelief.tables.writing import Tables, write_csv, write_table


def emit_table(table: Tables, path: Path | None) -> None:
    if path is None:
        write_csv(table, sys.stdout)
    else:
        write_table(table, path)


def emit_text(text: str, path: Path | None) -> None:
    if path is None:
        sys.stdout.write(text)
    else:
        write_text(text, path)
