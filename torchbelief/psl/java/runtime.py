"""Running a configuration: learning, then inference, then evaluation."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from torchbelief.psl import learning
from torchbelief.psl.evaluators import Evaluator
from torchbelief.psl.grounded import TOLERANCE, Grounded
from torchbelief.psl.inference import Inference
from torchbelief.psl.java import options
from torchbelief.psl.java.config import PHASES, Config, read_config
from torchbelief.psl.java.data import read_atoms
from torchbelief.psl.model import Model, read_rules
from torchbelief.psl.syntax import Rule

_SWITCHES = dict(
    zip(PHASES, ("runtime.learn", "runtime.validation", "runtime.inference"), strict=True)
)


@dataclass
class Run:
    """What a configuration gave.

    Attributes
    ----------
    learned : Model or None
    result : Inference or None
    evaluations : list
        The phase, the `Evaluator` and its metrics.
    """

    learned: Model | None = None
    result: Inference | None = None
    evaluations: list[tuple[str, Evaluator, dict[str, float]]] = field(default_factory=list)


class Runtime:
    """A configuration, with the options that override it. Its options are checked at once."""

    def __init__(
        self, config: Config, overrides: Mapping[str, Any], device: Any, tolerance: float
    ) -> None:
        self.config, self.device, self.tolerance = config, torch.device(device), tolerance
        self._overrides = {name: str(value) for name, value in overrides.items()}
        general = self.options("all")
        wanted = {phase: config.mentions(phase) for phase in PHASES}
        if not (wanted["learn"] or "runtime.learn" in general):
            wanted["infer"] = True
        for phase, name in _SWITCHES.items():
            wanted[phase] = options.is_on(general, name) if name in general else wanted[phase]
        self.phases = [phase for phase in PHASES if wanted[phase]]
        if not self.phases:
            raise ValueError("the options turn off both learning and inference")
        for phase in self.phases:
            options.check(self.options(phase), phase == "learn")
            self.evaluators(phase)

    def options(self, phase: str) -> dict[str, str]:
        return self.config.options["all"] | self.config.options.get(phase, {}) | self._overrides

    def evaluators(self, phase: str) -> list[Evaluator]:
        """The primary one first."""
        listed = [(own, p.name) for p in self.config.predicates for own in p.evaluations]
        if sum(own["primary"] for own, _ in listed) > 1:
            raise ValueError("at most one evaluation can be primary")
        return [
            options.evaluator(own["evaluator"], name, self.options(phase) | own["options"])
            for own, name in sorted(listed, key=lambda pair: not pair[0]["primary"])
        ]

    def frames(self, role: str, phase: str) -> dict[str, pd.DataFrame]:
        whole = options.is_on(self.options(phase), "runtime.db.intids")
        default = ["UniqueIntID" if whole else "UniqueStringID"]
        return {
            own.name: read_atoms(
                own.name, own.types or default * own.arity, own.sources(role, phase)
            )
            for own in self.config.predicates
            if own.sources(role, phase)
            or role == "observations"
            or (role == "targets" and own.is_open)
        }

    def ground(self, rules: Sequence[Rule], phase: str) -> Grounded:
        given = self.options(phase)
        model = Model(_relaxed(rules, given)).to(self.device)
        declared = {own.name.upper(): own.arity for own in self.config.predicates}
        for name, arity in model.arities.items():
            if declared.get(name) != arity:
                found = (
                    f"is declared with {declared[name]}" if name in declared else "is not declared"
                )
                raise ValueError(f"the rules use {name} with {arity} arguments, but it {found}")
        data = self.frames("observations", phase), self.frames("targets", phase)
        grounded = model.ground(
            *data, skip_unlisted=not options.is_on(given, "pam.throw"), prune=True
        )

        _warn_of_counts(grounded)
        return grounded

    def run(self, verbose: bool = False) -> Run:
        run, rules = Run(), self.config.rules.get("all", [])
        for phase in self.phases:
            given, evaluators = self.options(phase), self.evaluators(phase)
            if phase == "infer" and options.is_on(given, "runtime.inference.clearrules"):
                rules = []
            own = [*rules, *self.config.rules.get(phase, [])]
            if phase == "learn":
                settings = options.for_learning(given, next(iter(evaluators), None))
                grounded = self.ground(own, phase)
                learning.learn(
                    grounded, self.frames("truth", phase), replace(settings, verbose=verbose)
                )
                run.learned = grounded.model
                rules = read_rules(str(run.learned))
                continue
            grounded = self.ground(own, phase)
            if not grounded.n_targets:
                raise ValueError(f"no predicate has targets for the phase {phase!r}")
            with torch.no_grad():
                result = grounded.solve(tolerance=self.tolerance)
            run.result = result if phase == "infer" else None
            truth = grounded.truth(self.frames("truth", phase) if evaluators else {})
            for evaluator in evaluators:
                try:
                    run.evaluations.append((phase, evaluator, result.evaluate(truth, evaluator)))
                except ValueError as error:  # the inferred values are still worth having
                    warnings.warn(f"{evaluator.predicate} is not evaluated: {error}", stacklevel=1)
        return run


def _warn_of_counts(grounded: Grounded) -> None:
    for rule in grounded.model.rules:
        steps = {*rule.constant, *(step for item in rule.items for step in item.coefficient)}
        for atom in (item.atom for item in rule.items if steps & set(item.atom.names("summed"))):
            relation = grounded.atoms.relations[atom.predicate]
            n_possible = math.prod(len(pd.unique(column)) for column in relation.codes)
            if atom.predicate not in grounded.atoms.targets and len(relation.ids) < n_possible:
                warnings.warn(
                    f"`{rule}` counts the listed atoms of {relation.name}; Java PSL also counts "
                    "the unlisted ones, so its answer may differ",
                    stacklevel=1,
                )


def _relaxed(rules: Sequence[Rule], given: options.Given) -> Sequence[Rule]:
    if not options.is_on(given, "inference.relax"):
        return rules
    largest = max((rule.weight or 0.0 for rule in rules), default=0.0)
    factor = options.get(given, "inference.relax.multiplier", float)
    unit = largest if largest and options.is_on(given, "inference.normalize") else 1.0
    weight = max(1.0, largest * factor / unit) * unit
    squared = options.is_on(given, "inference.relax.squared")
    return [
        replace(rule, weight=weight, squared=squared) if rule.weight is None else rule
        for rule in rules
    ]


def run(
    config: str | os.PathLike[str],
    rules: str | os.PathLike[str] | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    device: Any = "cpu",
    tolerance: float = TOLERANCE,
) -> Run:
    """Learn, infer and evaluate as a Java PSL configuration says. No file is written.

    Parameters
    ----------
    config : path
        A ``.json`` or ``.yaml`` configuration, or a ``.data`` file.
    rules : path, optional
        A rule file. For a ``.data`` file it is by default the ``.psl`` file of the same name.
    options : dict, optional
        Java's options, which override those of the file.
    """
    parsed = read_config(Path(config), None if rules is None else Path(rules))
    return Runtime(parsed, options or {}, device, tolerance).run()
