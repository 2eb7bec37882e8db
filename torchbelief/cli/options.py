"""The options that several commands share."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


class Family(StrEnum):
    compact = "compact"
    ebrb = "ebrb"
    brb = "brb"
    cloud = "cloud"
    rough = "rough"
    cpsl = "cpsl"


class Reducer(StrEnum):
    rough = "rough"
    neighborhood = "neighborhood"


Table = Annotated[
    Path, typer.Argument(metavar="TABLE", help="A CSV, Excel, Parquet, ARFF or KEEL file.")
]
Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A file written by 'fit', or a rule table (.csv).")
]
Target = Annotated[
    str, typer.Option(metavar="COLUMN", help="To predict: a name, a number, or last.")
]
FamilyOption = Annotated[
    Family | None,
    typer.Option("--model", help="By default compact, or the kind that --rules holds."),
]
Rules = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A rule table to start from, or a .psl file of hand rules."),
]
TaskOption = Annotated[Task | None, typer.Option(help="By default it is guessed from the target.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="PARAMETER=VALUE", help="An estimator parameter. Repeatable."),
]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]
Output = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write a CSV or .parquet file instead.")
]


Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask cluster.")
]


def _option(kind: Any, metavar: str | None, text: str, *flags: str) -> Any:
    return Annotated[
        kind | None, typer.Option(*flags, metavar=metavar, help=text, show_default=False)
    ]


_GROUPS = {
    "choices": {
        "drop": _option(list[str], "COLUMN", "Leave a column out. Repeatable."),
        "keep": _option(list[str], "COLUMN", "Learn from it, though it looks like an identifier."),
        "categorical": _option(list[str], "COLUMN", "Read it as categories."),
        "numeric": _option(list[str], "COLUMN", "Read it as numbers."),
    },
    "reading": {
        "separator": _option(str, "MARK", "Between cells: a character, tab or space."),
        "decimal": _option(str, "MARK", "The decimal mark."),
        "encoding": _option(str, "NAME", "Such as utf-8, cp1252 or gbk."),
        "header": _option(bool, None, "Whether the file has one.", "--header/--no-header"),
        "names": _option(str, "A,B,C", "Names for the columns."),
        "skip_lines": _option(int, "N", "Lines above the table."),
        "missing": _option(list[str], "TEXT", "What a gap is, in place of ? and NA. Repeatable."),
        "sheet": _option(str, "NAME", "Of a spreadsheet; by default the largest."),
    },
}


def with_table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameters `choices` and `reading` by their options, and pass them as dicts."""
    given = inspect.signature(command).parameters
    groups = {name: group for name, group in _GROUPS.items() if name in given}

    @wraps(command)
    def run(**options: Any) -> None:
        from torchbelief.tables.reading import rereadable

        for name, group in groups.items():
            values = {key: options.pop(key) for key in group}
            options[name] = {key: own for key, own in values.items() if own is not None}
        if names := options["reading"].get("names"):
            options["reading"]["names"] = [name.strip() for name in names.split(",")]
        with ExitStack() as stack:
            command(**options | {"table": rereadable(options["table"], stack)})

    parameters = [own for name, own in given.items() if name not in groups] + [
        inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for group in groups.values()
        for key, kind in group.items()
    ]
    run.__annotations__ = {own.name: own.annotation for own in parameters}
    run.__dict__["__signature__"] = inspect.Signature(parameters)
    return run
