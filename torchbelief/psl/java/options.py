"""What each of Java PSL's options means here."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from torchbelief.psl import learning
from torchbelief.psl.evaluators import Evaluator, java_name
from torchbelief.psl.java.config import flag

Given = Mapping[str, str]
DEFAULTS = {
    "runtime.db.intids": "false",
    "runtime.learn": "",
    "runtime.validation": "",
    "runtime.inference": "",
    "runtime.learn.method": "StructuredPerceptron",
    "runtime.learn.output.model.path": "",
    "runtime.inference.method": "ADMM",
    "runtime.inference.clearrules": "false",
    "runtime.inference.output.results": "true",
    "runtime.inference.output.results.dir": "",
    "runtime.inference.output.groundrules": "false",
    "runtime.inference.output.groundrules.path": "",
    "pam.throw": "true",
    "inference.normalize": "true",
    "inference.relax": "false",
    "inference.relax.multiplier": "100",
    "inference.relax.squared": "true",
    "eval.includeobs": "false",
    "eval.closetruth": "false",
    "categoricalevaluator.categoryindexes": "-1",
    "discreteevaluator.threshold": "0.5",
    "aucevaluator.threshold": "0.5",
    **{
        f"{k}evaluator.representative": "" for k in ("discrete", "continuous", "categorical", "auc")
    },
    "gradientdescent.clipweightgradient": "true",
    "gradientdescent.movementbreak": "true",
    "gradientdescent.runfulliterations": "false",
    "randomgridsearch.maxlocations": "150",
    "continuousrandomgridsearch.maxlocations": "250",
    "search.dirichlet": "true",
}
_LEARNING: dict[str, tuple[str, Callable[[str], Any]]] = {
    "gradientdescent.numsteps": ("n_steps", int),
    "gradientdescent.stepsize": ("step_size", float),
    "gradientdescent.scalestepsize": ("decay", lambda text: flag(text, "it")),
    "gradientdescent.maxgradientmagnitude": ("max_gradient", float),
    "gradientdescent.movementtolerance": ("min_movement", float),
    "gradientdescent.l2regularization": ("l2", float),
    "gradientdescent.negativelogregularization": ("barrier", float),
    "gradientdescent.negativeentropyregularization": ("entropy", float),
    "gridsearch.weights": ("grid", lambda text: [float(own) for own in text.split(":")]),
    "search.dirichletalpha": ("concentration", float),
    "random.seed": ("random_state", lambda text: abs(int(text))),
}
# Other values of these would change the answer.
_FIXED = {"inference.skip": "false", "runtime.inference.commit": "true"}
_FIXED_FOR_LEARNING = {
    "gradientdescent.extension": "mirror_descent",
    "gradientdescent.maxgradientnorm": "infinity",
    "gradientdescent.normbreak": "false",
    "gradientdescent.objectivebreak": "false",
    "gradientdescent.savevalidationweights": "false",
    "weightlearning.randomweights": "false",
}
# Storage, logging, the inner workings of Java's solvers, and settings of what is refused anyway.
_HARMLESS = (
    *(
        "runtime.db.",
        "runtime.log.",
        "runtime.output.",
        "runtime.help",
        "runtime.version",
        "log4j.",
    ),
    *("postgres.", "rdbmsdatabase.", "atomstore.", "memory", "streamingtermstore.", "parallel."),
    *("grounding.", "runtimestats.", "admmreasoner.", "duallcqp.", "sgd.", "reasoner."),
    *("inference.initialvalue", "weightlearning.inference", "minimizer."),
    *("gpp", "hyperband.", "guidedrandomgridsearch.", "categoricalevaluator.defaultpredicate"),
    *(f"gradientdescent.{name}" for name in ("normtol", "objectivetol", "stoppinggradientnorm")),
)
# They all seek the same optimum.
_SOLVERS = ("ADMM", "MPE", "SGD", "SGDStreaming", "DualBCD", "DistributedDualBCD")


def get(given: Given, name: str, read: Callable[[str], Any] = str) -> Any:
    try:
        return read(given[name] if name in given else DEFAULTS[name])
    except ValueError:
        raise ValueError(f"the option {name} cannot be {given[name]!r}") from None


def is_on(given: Given, name: str) -> bool:
    return flag(get(given, name), f"the option {name}")


def check(given: Given, learns: bool) -> None:
    refused = [
        name
        for name, value in (_FIXED | _FIXED_FOR_LEARNING if learns else _FIXED).items()
        if given.get(name, value).lower() != value
    ]
    refused += [name for name in given if learns and name.startswith("votedperceptron.")]
    if refused:
        raise ValueError(
            f"the option {refused[0]}={given[refused[0]]} would change the answer, "
            "and is not supported"
        )
    java_name(get(given, "runtime.inference.method"), _SOLVERS, "inference method", "Inference")
    known = DEFAULTS | _LEARNING | _FIXED | _FIXED_FOR_LEARNING
    for name in given:
        if name not in known and not name.startswith(_HARMLESS):
            warnings.warn(f"PSL 2.4 has no option {name}, so it has no effect", stacklevel=1)


def evaluator(kind: str, predicate: str, given: Given) -> Evaluator:
    prefix = f"{Evaluator(kind).kind.lower()}evaluator"
    threshold = f"{prefix}.threshold"
    return Evaluator(
        kind,
        predicate,
        get(given, f"{prefix}.representative") or None,
        get(given, threshold, float) if threshold in DEFAULTS else 0.5,
        get(given, "categoricalevaluator.categoryindexes", lambda t: [*map(int, t.split(":"))]),
        is_on(given, "eval.includeobs"),
        is_on(given, "eval.closetruth"),
    )


def for_learning(given: Given, primary: Evaluator | None) -> learning.Options:
    own = {key: get(given, name, read) for name, (key, read) in _LEARNING.items() if name in given}
    options = learning.Options(get(given, "runtime.learn.method"), **own)
    if options.method in learning.SEARCHES:
        if primary is None:
            raise ValueError(f"{options.method} needs an evaluation of some predicate")
        options.evaluator = primary
        if (name := f"{options.method.lower()}.maxlocations") in DEFAULTS:
            options.n_trials = get(given, name, int)
    if not is_on(given, "gradientdescent.clipweightgradient"):
        options.max_gradient = float("inf")
    if is_on(given, "gradientdescent.runfulliterations") or not is_on(
        given, "gradientdescent.movementbreak"
    ):
        options.min_movement = 0.0
    if not is_on(given, "search.dirichlet"):
        options.concentration = None
    return options
