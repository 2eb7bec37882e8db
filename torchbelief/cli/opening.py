"""Opening a saved model, and reading tables as it needs them."""

from pathlib import Path
from typing import Any

import torchbelief as tb
from torchbelief.cli.models import choose_family, set_if_known
from torchbelief.cli.problems import worded_columns
from torchbelief.tables.formats import PARQUET_SUFFIXES, SPREADSHEET_SUFFIXES
from torchbelief.tables.options import Reading

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *PARQUET_SUFFIXES, *SPREADSHEET_SUFFIXES)


def open_model(path: Path, device: str) -> Any:
    if path.suffix.lower() in _TABLE_SUFFIXES:
        return choose_family(None, path, None)[1].set_params(device=device, verbose=True)
    model = tb.load(path, device)
    if not hasattr(model, "explain"):
        raise ValueError(
            f"{path} holds a {type(model).__name__}; the commands need a rule estimator"
        )
    return set_if_known(model, verbose=True)


def reading_for(model: Any, reading: dict[str, Any]) -> Reading:
    if getattr(model, "relations", None):
        raise ValueError("this model links rows by their index labels, so predict in Python")
    return Reading(**reading, like=model.columns_, worded=worded_columns(model))
