"""The `psl` command: a Java PSL configuration in, and its output files out."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from torchbelief.cli.messages import note
from torchbelief.cli.output import emit_text
from torchbelief.devices import as_device
from torchbelief.files import check_destination, write_text
from torchbelief.psl import Inference
from torchbelief.psl.java import options
from torchbelief.psl.java.config import read_config
from torchbelief.psl.java.data import as_lines
from torchbelief.psl.java.runtime import Runtime

_RESULTS = "runtime.inference.output.results"
_GROUND_RULES = "runtime.inference.output.groundrules"


def prepare(
    files: Sequence[Path],
    settings: Sequence[str],
    evaluators: Sequence[str],
    device: str,
    tolerance: float,
) -> Runtime:
    # Java's command line names a method after --learn or --infer.
    methods = [path for path in files if re.fullmatch(r"(org\.[\w.]+\.)?[A-Z]\w+", str(path))]
    files = [path for path in files if path not in methods]
    for name in map(str, methods):
        phase = "inference" if name.endswith("Inference") else "learn"
        settings = [*settings, f"runtime.{phase}.method={name}"]
    if not files:
        raise ValueError("give a configuration, or a .data file and a .psl file")
    rules = [path for path in files if path.suffix.lower() == ".psl"]
    others = [path for path in files if path not in rules] or [rules[0].with_suffix(".data")]
    if len(others) > 1 or len(rules) > 1:
        raise ValueError("give one configuration or .data file, and at most one .psl file")
    config = read_config(*others, *rules)
    for predicate in config.predicates:
        if predicate.sources("truth", "infer"):
            predicate.evaluations += [
                {"evaluator": name, "options": {}, "primary": False} for name in evaluators
            ]
    if evaluators and not any(predicate.evaluations for predicate in config.predicates):
        raise ValueError("--eval needs a predicate with truth")
    if wrong := [setting for setting in settings if "=" not in setting]:
        raise ValueError(f"-D takes OPTION=VALUE; found {wrong[0]!r}")
    pairs = (setting.partition("=") for setting in settings)
    overrides = {name.strip(): value.strip() for name, _, value in pairs}
    return Runtime(config, overrides, as_device(device), tolerance)


def execute(runtime: Runtime, output: Path | None) -> None:
    given = runtime.options("infer")
    folder = output or _path(given, f"{_RESULTS}.dir")
    model_path = _path(runtime.options("learn"), "runtime.learn.output.model.path")
    rules_path = _path(given, f"{_GROUND_RULES}.path")
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    for path in filter(None, (model_path, rules_path)):
        check_destination(path)
    report = print if folder else note

    run = runtime.run(verbose=sys.stderr.isatty())
    if run.learned is not None:
        report(f"learned:\n{run.learned}".rstrip())
        if model_path := model_path or (folder and folder / "learned.psl"):
            write_text(str(run.learned), model_path)
    if (result := run.result) is not None:
        if options.is_on(given, _GROUND_RULES):
            emit_text(_ground_rules(result), rules_path)
        for name, frame in result.values.items():
            if len(frame) and (output or options.is_on(given, _RESULTS)):
                lines = as_lines(name.upper(), frame, for_file=folder is not None)
                emit_text(lines, folder and folder / f"{name.upper()}.txt")
        report(
            f"{result.grounded.n_targets:,} targets, {result.grounded.n_terms:,} terms, "
            f"{result.iterations:,} iterations; objective {result.objective:.8g}, "
            f"largest violation {result.violation:.2g}"
        )
    for phase, evaluator, metrics in run.evaluations:
        scores = ", ".join(f"{name} {value:.6f}" for name, value in metrics.items())
        where = " (validation)" * (phase == "validation")
        report(f"{evaluator.kind}Evaluator, {evaluator.predicate}{where}: {scores}")
    if result is not None and not result.converged:
        raise ValueError("the values were written, but inference did not converge")


def _path(given: options.Given, name: str) -> Path | None:
    return Path(text) if (text := options.get(given, name)) else None


def _ground_rules(result: Inference) -> str:
    rows = result.ground_rules()[["weight", "squared", "text"]].itertuples(index=False)
    return "Weight\tSquared?\tRule\n" + "".join(
        f"{'.' if weight == float('inf') else weight}\t{str(squared).lower()}\t{text}\n"
        for weight, squared, text in rows
    )
