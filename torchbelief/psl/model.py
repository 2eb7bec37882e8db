"""A PSL program as a module whose parameters are its rules' weights."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchbelief.psl import learning
from torchbelief.psl.atoms import Atoms, Frames
from torchbelief.psl.bindings import Functions
from torchbelief.psl.grounded import MAX_ITERATIONS, TOLERANCE, Grounded
from torchbelief.psl.grounding import Grounder
from torchbelief.psl.inference import Inference
from torchbelief.psl.parsing import parse
from torchbelief.psl.syntax import Rule
from torchbelief.tables.text import read_text

Rules = str | os.PathLike[str] | Iterable[str | Rule]


def read_rules(rules: Rules) -> list[Rule]:
    """From the text of a program, a `Path` to one, or a list of rules."""
    if isinstance(rules, os.PathLike) or (isinstance(rules, str) and _names_a_file(rules)):
        return parse(read_text(Path(rules)), str(rules))
    if isinstance(rules, str):
        return parse(rules)
    return [
        rule
        for number, own in enumerate(rules, 1)
        for rule in ([own] if isinstance(own, Rule) else parse(own, f"rule {number}"))
    ]


def _names_a_file(text: str) -> bool:
    return text.lower().endswith(".psl") and "\n" not in text and "#" not in text


def arities_of(rules: Sequence[Rule]) -> dict[str, int]:
    arities: dict[str, int] = {}
    for rule in rules:
        for atom in rule.atoms():
            if (arity := arities.setdefault(atom.predicate, len(atom.terms))) != len(atom.terms):
                raise ValueError(
                    f"{atom.predicate} has {len(atom.terms)} arguments in `{rule}`, "
                    f"but {arity} where it first occurs"
                )
    return arities


class Model(nn.Module):
    r"""Probabilistic Soft Logic: weighted rules over atoms with values from 0 to 1.

    Each ground rule is an affine function :math:`\ell_j` of the targets. Inference finds

    .. math:: \arg\min_{0 \le x \le 1} \sum_j w_j \max(0, \ell_j(x))^{p_j}

    subject to the hard rules (Bach, Broecheler, Huang and Getoor, JMLR 18, 2017).

    Parameters
    ----------
    rules : str, path or list of str
        A program in PSL's rule language, or a ``.psl`` file.
    functions : dict, optional
        Predicates to compute. Each gets one array for each argument, and returns their values.
    backend : {"auto", "fused", "torch"}

    Attributes
    ----------
    weights : Parameter
        One for each weighted rule, in order. ``str(model)`` is the program with these weights.

    Examples
    --------
    >>> model = Model("3: Rain(X) -> Wet(X) ^2   1: !Wet(X) ^2")
    >>> result = model.infer({"Rain": [("lawn", 0.8)]}, {"Wet": ["lawn"]})
    >>> result.values["Wet"].round(3).to_numpy().tolist()
    [['lawn', 0.6]]
    """

    def __init__(
        self, rules: Rules, functions: Functions | None = None, *, backend: str = "auto"
    ) -> None:
        super().__init__()
        self.rules = read_rules(rules)
        if not self.rules:
            raise ValueError("a model needs at least one rule")
        self.arities, self.backend = arities_of(self.rules), backend
        self.functions = {name.upper(): function for name, function in (functions or {}).items()}
        self.weighted = [place for place, rule in enumerate(self.rules) if rule.weight is not None]
        weights = [self.rules[place].weight for place in self.weighted]
        self.weights = nn.Parameter(torch.tensor(weights, dtype=torch.float64))

    def __str__(self) -> str:
        weights = dict(zip(self.weighted, self.weights.tolist(), strict=True))
        return "".join(f"{rule.write(weights.get(i))}\n" for i, rule in enumerate(self.rules))

    def extra_repr(self) -> str:
        return str(self).rstrip()

    def arguments(self) -> dict[str, Any]:
        return {"rules": str(self), "functions": self.functions, "backend": self.backend}

    def exact_state(self) -> dict[str, Tensor]:
        return {}

    def rule_weights(self, weights: Tensor | None = None) -> Tensor:
        """In float64 and for every rule, with 0 for a hard one."""
        weights = (self.weights if weights is None else weights).double()
        if (wrong := ~((weights >= 0) & weights.isfinite())).any():
            place = int(wrong.int().argmax())
            raise ValueError(
                f"the weight of `{self.rules[self.weighted[place]].body_text}` is "
                f"{weights[place].item()}; weights must be finite and not negative, so clamp "
                "them after each step of an optimiser"
            )
        places = torch.tensor(self.weighted, dtype=torch.int64, device=weights.device)
        return weights.new_zeros(len(self.rules)).index_copy(0, places, weights)

    def ground(
        self,
        observations: Frames,
        targets: Frames,
        *,
        skip_unlisted: bool = False,
        memory: float | None = None,
        prune: bool = False,
    ) -> Grounded:
        """Ground once, to solve under other weights and observed values.

        Parameters
        ----------
        observations, targets : dict of DataFrame
            For each predicate a column for each argument, then optionally the value (else 1).
        skip_unlisted : bool
            Drop a ground rule that needs an unlisted atom of an open predicate, and don't raise.
        memory : float, optional
            The most bytes to plan for; by default what is free.
        prune : bool
            Drop ground rules that the present observed values satisfy. Those values are then final.
        """
        atoms = Atoms(observations, targets, self.arities)
        if both := set(self.functions) & set(atoms.relations):
            raise ValueError(f"{min(both)} is a function, so it cannot have data too")
        return Grounded(self, Grounder(atoms, self.functions, prune, skip_unlisted, memory))

    def infer(
        self,
        observations: Frames,
        targets: Frames,
        *,
        tolerance: float = TOLERANCE,
        max_iterations: int = MAX_ITERATIONS,
        **options: Any,
    ) -> Inference:
        """`ground`, which takes the other options, and then `Grounded.solve`."""
        grounded = self.ground(observations, targets, prune=True, **options)
        return grounded.solve(tolerance=tolerance, max_iterations=max_iterations)

    forward = infer

    def learn(
        self,
        observations: Frames,
        targets: Frames,
        truth: Frames,
        method: str = "SquaredError",
        *,
        skip_unlisted: bool = False,
        memory: float | None = None,
        **options: Any,
    ) -> Self:
        """Set the weights from true values of the targets. Targets without one are latent.

        Parameters
        ----------
        method : str
            "SquaredError", "BinaryCrossEntropy", "StructuredPerceptron", "Energy", "GridSearch",
            "RandomGridSearch" or "ContinuousRandomGridSearch".
        **options
            The fields of `psl.learning.Options`, such as ``frozen=[0, 2]``.
        """
        settings = learning.Options(method, **options)
        grounded = self.ground(
            observations, targets, skip_unlisted=skip_unlisted, memory=memory, prune=True
        )
        learning.learn(grounded, truth, settings)
        return self
