"""From options to an estimator."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torchbelief as tb
from torchbelief.cli.messages import note
from torchbelief.cli.problems import Problem
from torchbelief.estimators.compact_text import holds_compact_rules
from torchbelief.tables.cells import is_number
from torchbelief.tables.rule_sheet import Sheet
from torchbelief.tables.rule_table import has_utilities

_FAMILIES = {
    "compact": "CompactBRB",
    "ebrb": "EBRB",
    "brb": "BRB",
    "cloud": "Cloud",
    "rough": "RoughRule",
    "cpsl": "CPSL",
}
_TASKS = {"classification": "Classifier", "regression": "Regressor"}


def estimator_class(family: str, task: str) -> Any:
    if (name := _FAMILIES[family] + _TASKS[task]) not in tb.__all__:
        raise ValueError(f"--model {family} is only for classification, and this task is {task}")
    return getattr(tb, name)


def choose_family(family: str | None, rules: Path | None, task: str | None) -> tuple[str, Any]:
    """The kind of model; and with a rule table, the model that it holds."""
    if rules is None:
        return str(family or "compact"), None
    if family == "cpsl" or (family is None and rules.suffix.lower() == ".psl"):
        return "cpsl", None
    if family not in (None, "compact", "brb"):
        raise ValueError(f"--rules is for --model compact, brb or cpsl, not {family}")
    sheet = Sheet(rules)
    family = family or ("compact" if holds_compact_rules(sheet) else "brb")
    if task is None:
        task = "regression" if has_utilities(sheet) else "classification"
        if task == "classification" and all(map(is_number, sheet.grades.values())):
            note(
                f"the grades of {rules} are read as classes; "
                "for a regression, give their values in its 'references' row"
            )
    return str(family), estimator_class(family, task).from_table(rules)


def make_model(
    family: str, problem: Problem, settings: Sequence[str], device: str, rules: Path | None
) -> Any:
    given = {} if rules is None else {"rules": rules if family == "cpsl" else str(rules)}
    return configured(estimator_class(family, problem.task)(**given), settings, device)


def set_if_known(model: Any, **parameters: Any) -> Any:
    """The rough family has no device, and shows no progress."""
    return model.set_params(**{k: v for k, v in parameters.items() if k in model.get_params()})


def configured(model: Any, settings: Sequence[str], device: str) -> Any:
    set_if_known(model, device=device, verbose=True)
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals or name not in model.get_params():
            raise ValueError(
                f"--set takes PARAMETER=VALUE with one of {', '.join(model.get_params())}; "
                f"found {setting!r}"
            )
        model.set_params(**{name: _parse_value(text)})
    return model


def _parse_value(text: str) -> Any:
    words = {"true": True, "false": False, "none": None}
    try:
        return words[text.lower()] if text.lower() in words else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
