"""The `rules` command."""

import sys
from pathlib import Path
from typing import Any

from torchbelief.cli.messages import plain
from torchbelief.cli.output import emit_table
from torchbelief.files import write_text
from torchbelief.tables.writing import write_table


def rules(model: Any, limit: int | None, output: Path | None) -> None:
    listed = model.rules_[:limit]
    if output is None:
        sys.stdout.writelines(f"{rule}: {plain(text)}\n" for rule, text in listed["text"].items())
    else:
        write_table(listed.reset_index(), output)


def rule_table(model: Any, output: Path | None) -> None:
    if not hasattr(model, "to_table"):
        raise ValueError(
            f"only compact and brb models have a rule table, not {type(model).__name__}"
        )
    emit_table(model.to_table(), output)


def program(model: Any, output: Path | None) -> None:
    if not hasattr(model, "program_"):
        raise ValueError(f"only cpsl models have a PSL program, not {type(model).__name__}")
    if output is None:
        sys.stdout.writelines(f"{plain(line)}\n" for line in model.program_.splitlines())
    else:
        write_text(model.program_, output)
