"""The command line. Each command imports its work when it runs, so that --help is instant."""

import io
import sys
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import torchbelief

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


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


Table = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV or Parquet file.")]
Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A file written by 'fit', or a rule table (.csv).")
]
Target = Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")]
FamilyOption = Annotated[
    Family | None,
    typer.Option("--model", help="By default compact, or the kind that --rules holds."),
]
Rules = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A rule table to start from, or a .psl file of hand rules."),
]
TaskOption = Annotated[Task | None, typer.Option(help="By default it is guessed from the target.")]
Drop = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave a column out. Repeatable.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="PARAMETER=VALUE", help="An estimator parameter. Repeatable."),
]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]
Decimal = Annotated[
    str | None, typer.Option(metavar="MARK", help="The decimal mark, if the file leaves it open.")
]
Output = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write a CSV or .parquet file instead.")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(torchbelief.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Fit readable belief rules to a table, predict with them, and explain each answer."""


@app.command()
def fit(
    table: Table,
    target: Target,
    output: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    family: FamilyOption = None,
    rules: Rules = None,
    task: TaskOption = None,
    drop: Drop = None,
    settings: Settings = None,
    device: Device = "cpu",
    decimal: Decimal = None,
) -> None:
    """Fit a rule base and save it."""
    from torchbelief.cli import training

    _check_output(output, table, *filter(None, [rules]))
    kind, expert = training.choose_family(family, rules, task)
    problem = training.read_problem(table, target, task, drop or [], decimal, expert)
    training.fit(problem, training.make_model(kind, problem, settings or [], device, rules), output)


@app.command()
def predict(
    model: Model,
    table: Table,
    output: Output = None,
    device: Device = "cpu",
    decimal: Decimal = None,
) -> None:
    """Print each row's prediction, ignorance and beliefs, as CSV."""
    from torchbelief.cli import answers

    _check_output(output, model, table)
    answers.predict(*answers.open_both(model, table, device, decimal), output)


@app.command()
def evaluate(
    table: Table,
    target: Target,
    family: FamilyOption = None,
    rules: Rules = None,
    task: TaskOption = None,
    drop: Drop = None,
    settings: Settings = None,
    folds: Annotated[int, typer.Option(min=2, help="The number of folds.")] = 5,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Keep rows that share it in one fold.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Test only on rows later than training.")
    ] = None,
    device: Device = "cpu",
    decimal: Decimal = None,
) -> None:
    """Cross-validate a rule base, beside a random forest and a constant guess."""
    from torchbelief.cli import evaluation, training

    if group and time:
        raise ValueError("give --group or --time, not both")
    kind, expert = training.choose_family(family, rules, task)
    problem = training.read_problem(table, target, task, drop or [], decimal, expert, group or time)
    model = training.make_model(kind, problem, settings or [], device, rules)
    evaluation.evaluate(problem, model, kind, folds, by_time=time is not None)


@app.command()
def rules(
    model: Model,
    limit: Annotated[int | None, typer.Option(min=1, help="Show only the first rules.")] = None,
    as_table: Annotated[
        bool, typer.Option("--table", help="As a rule table, which can be edited and read back.")
    ] = False,
    as_psl: Annotated[
        bool, typer.Option("--psl", help="As the PSL program that a cpsl model built.")
    ] = False,
    output: Output = None,
) -> None:
    """Print a model's rules."""
    from torchbelief.cli import answers

    _check_output(output, model)
    if as_table + as_psl + bool(limit) > 1:
        raise ValueError("--table and --psl each hold the whole model, and take no --limit")
    if as_psl:
        answers.program(answers.open_model(model, "cpu"), output)
    elif as_table:
        answers.rule_table(answers.open_model(model, "cpu"), output)
    else:
        answers.rules(answers.open_model(model, "cpu"), limit, output)


@app.command()
def explain(
    model: Model,
    table: Table,
    row: Annotated[int, typer.Option(metavar="N", help="The row of data, counted from 0.")] = 0,
    top: Annotated[int, typer.Option(min=1, help="The most rules to show.")] = 5,
    device: Device = "cpu",
    decimal: Decimal = None,
) -> None:
    """Show one row's answer and the rules behind it."""
    from torchbelief.cli import answers

    answers.explain(*answers.open_both(model, table, device, decimal), row, top)


@app.command()
def reduce(
    table: Table,
    target: Target,
    kind: Annotated[
        Reducer | None,
        typer.Option("--model", help="By default neighborhood if a column holds measurements."),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="List all reducts, one to a line.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="With --all, fail beyond this many.")] = 10_000,
    drop: Drop = None,
    settings: Settings = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the reduct's columns and the target.")
    ] = None,
    device: Device = "cpu",
    decimal: Decimal = None,
) -> None:
    """Find the columns that decide the class as well as all of them do."""
    from torchbelief.cli import reduction, training

    _check_output(output, table)
    problem = training.read_problem(table, target, "classification", drop or [], decimal)
    model = training.configured(reduction.choose_reducer(kind, problem), settings or [], device)
    reduction.reduce(problem, model, limit if every else None, output)


@app.command("psl")
def run_psl(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="CONFIG [RULES]",
            help="A .json or .yaml configuration; or a .data file and a .psl file.",
        ),
    ],
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a file for each open predicate.")
    ] = None,
    learn: Annotated[bool, typer.Option("--learn", help="Learn the weights.")] = False,
    infer: Annotated[bool, typer.Option("--infer", help="Infer, also after --learn.")] = False,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="Learn with this method, by Java's name.")
    ] = None,
    evaluators: Annotated[
        list[str] | None,
        typer.Option("--eval", metavar="NAME", help="Discrete, Continuous, Categorical or AUC."),
    ] = None,
    ground_rules: Annotated[
        Path | None, typer.Option("--groundrules", metavar="FILE", help="Write the ground rules.")
    ] = None,
    int_ids: Annotated[bool, typer.Option("--int-ids", help="Identifiers are integers.")] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option("-D", "--set", metavar="OPTION=VALUE", help="A Java PSL option. Repeatable."),
    ] = None,
    tolerance: Annotated[float, typer.Option(help="On the objective and the hard rules.")] = 1e-4,
    device: Device = "cpu",
) -> None:
    """Run a Probabilistic Soft Logic program from Java PSL's files."""
    from torchbelief.cli import psl

    _check_output(ground_rules, *files)
    flags = {
        "runtime.learn": learn or bool(method),
        "runtime.learn.method": method,
        "runtime.inference": infer,
        "runtime.db.intids": int_ids,
        "runtime.inference.output.groundrules": bool(ground_rules),
        "runtime.inference.output.groundrules.path": ground_rules,
    }
    settings = [*(settings or []), *(f"{name}={own}" for name, own in flags.items() if own)]
    psl.execute(psl.prepare(files, settings, evaluators or [], device, tolerance), output)


def _check_output(output: Path | None, *inputs: Path) -> None:
    """Fail before the work, not after it."""
    from torchbelief.files import check_destination

    if output is not None:
        check_destination(output)
        if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
            raise ValueError(f"--output would overwrite the input file {output}")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app(prog_name="torchbelief")
    except (ValueError, OSError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
