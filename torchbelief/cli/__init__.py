"""The command line. Each command imports its work when it runs, so that --help is instant."""

import atexit
import gc
import io
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import torchbelief
from torchbelief.cli.messages import plain
from torchbelief.cli.options import (
    Device,
    FamilyOption,
    Model,
    Output,
    Reducer,
    Rules,
    Scheduler,
    Settings,
    Table,
    Target,
    TaskOption,
    with_table_options,
)

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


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
@with_table_options
def fit(
    table: Table,
    target: Target,
    output: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    family: FamilyOption = None,
    rules: Rules = None,
    task: TaskOption = None,
    settings: Settings = None,
    device: Device = "cpu",
    *,
    choices: Any,
    reading: Any,
) -> None:
    """Fit a rule base and save it."""
    from torchbelief.cli import models, problems, training

    _check_output(output, table, *filter(None, [rules]))
    kind, expert = models.choose_family(family, rules, task)
    problem = problems.read_problem(table, target, task, choices, reading, expert)
    training.fit(problem, models.make_model(kind, problem, settings or [], device, rules), output)


@app.command()
@with_table_options
def predict(
    model: Model,
    table: Table,
    output: Output = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    *,
    reading: Any,
) -> None:
    """Print each row's prediction, ignorance and beliefs, as CSV."""
    from torchbelief.cli import opening, prediction

    _check_output(output, model, table)
    estimator = opening.open_model(model, device)
    prediction.predict(estimator, table, opening.reading_for(estimator, reading), output, scheduler)


@app.command()
@with_table_options
def evaluate(
    table: Table,
    target: Target,
    family: FamilyOption = None,
    rules: Rules = None,
    task: TaskOption = None,
    settings: Settings = None,
    folds: Annotated[int, typer.Option(min=2, help="The number of folds.")] = 5,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Keep rows that share it in one fold.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Test only on rows later than training.")
    ] = None,
    device: Device = "cpu",
    *,
    choices: Any,
    reading: Any,
) -> None:
    """Cross-validate a rule base, beside a random forest and a constant guess."""
    from torchbelief.cli import evaluation, models, problems

    if group and time:
        raise ValueError("give --group or --time, not both")
    kind, expert = models.choose_family(family, rules, task)
    problem = problems.read_problem(table, target, task, choices, reading, expert, group or time)
    model = models.make_model(kind, problem, settings or [], device, rules)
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
    from torchbelief.cli import listing, opening

    _check_output(output, model)
    if as_table + as_psl + bool(limit) > 1:
        raise ValueError("--table and --psl each hold the whole model, and take no --limit")
    estimator = opening.open_model(model, "cpu")
    if as_psl:
        listing.program(estimator, output)
    elif as_table:
        listing.rule_table(estimator, output)
    else:
        listing.rules(estimator, limit, output)


@app.command()
@with_table_options
def explain(
    model: Model,
    table: Table,
    row: Annotated[int, typer.Option(metavar="N", help="The row of data, counted from 0.")] = 0,
    top: Annotated[int, typer.Option(min=1, help="The most rules to show.")] = 5,
    device: Device = "cpu",
    *,
    reading: Any,
) -> None:
    """Show one row's answer and the rules behind it."""
    from torchbelief.cli import explanation, opening

    estimator = opening.open_model(model, device)
    explanation.explain(estimator, table, opening.reading_for(estimator, reading), row, top)


@app.command()
@with_table_options
def report(
    model: Model,
    table: Table,
    output: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The true answers; by default as in 'fit'.")
    ] = None,
    device: Device = "cpu",
    *,
    reading: Any,
) -> None:
    """Write one HTML page with scores, rules, plots and the rows of highest ignorance."""
    from torchbelief.cli import opening, reporting

    _check_output(output, model, table)
    estimator = opening.open_model(model, device)
    reporting.report(
        estimator, model, table, target, opening.reading_for(estimator, reading), output
    )


@app.command()
@with_table_options
def reduce(
    table: Table,
    target: Target,
    kind: Annotated[
        Reducer | None,
        typer.Option("--model", help="By default neighborhood if a column holds measurements."),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="List all reducts, one to a line.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="With --all, fail beyond this many.")] = 10_000,
    settings: Settings = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the reduct's columns and the target.")
    ] = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    *,
    choices: Any,
    reading: Any,
) -> None:
    """Find the columns that decide the class as well as all of them do."""
    from torchbelief.cli import models, problems, reduction

    _check_output(output, table)
    problem = problems.read_problem(table, target, "classification", choices, reading)
    model = models.configured(reduction.choose_reducer(kind, problem), settings or [], device)
    reduction.reduce(problem, model, limit if every else None, output, scheduler)


@app.command("psl")
def run_psl(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="CONFIG [RULES]",
            help="A .json or .yaml configuration; or a .data file and a .psl file.",
        ),
    ] = None,
    named: Annotated[
        list[Path] | None, typer.Option("--config", "--data", "--model", hidden=True)
    ] = None,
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

    files = [*(files or []), *(named or [])]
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


def _skip_last_collections() -> None:
    if "triton" not in sys.modules:  # it would report its uncollected objects as leaks
        gc.freeze()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # Imports make a million objects that live to the end. Searching them for garbage, on the way
    # and at exit, would take a third of a short command's time.
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(_skip_last_collections)
    # As an exception, a request to stop removes a half-written file.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="torchbelief", standalone_mode=False))
    except typer.Abort:
        sys.exit(130)
    except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        sys.exit(f"error: {plain(' '.join(str(error).split())) or 'out of memory'}")
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer does not export its usage errors' class
            raise
        sys.exit(f"error: {error.format_message()} See --help.")
    finally:
        signal.signal(signal.SIGTERM, before)
        gc.set_threshold(*thresholds)
