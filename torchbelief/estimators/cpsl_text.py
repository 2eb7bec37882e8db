"""Mined rules in the user's words, and as a PSL program."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from torchbelief.estimators.rule_text import rule_frame
from torchbelief.kernels.bits import unpack
from torchbelief.psl.cpsl import CLASS, ONE_CLASS, PRIOR, SHARE, Voters
from torchbelief.psl.syntax import quote
from torchbelief.tables.columns import Columns, as_text
from torchbelief.tables.phrases import write_number


def describe(
    voters: Voters, columns: Columns, classes: np.ndarray, rules: np.ndarray
) -> pd.DataFrame:
    own = voters.rules.take(rules)
    phrases = np.empty(len(own.column), object)
    for index in np.unique(own.column):
        places = np.flatnonzero(own.column == index)
        name, values = columns.names[index], voters.levels.values[index]
        if (categories := columns.categories[index]) is None:
            phrases[places] = _ranges(name, values.tolist(), own.low[places], own.high[places])
        else:
            words = np.array(categories, object)[values.astype(int)]
            phrases[places] = _choices(name, words, own.subset[places])
    premises = [" AND ".join(phrases[a:b]) for a, b in pairwise(own.starts.tolist())]
    labels = classes[own.label]
    frame = rule_frame(
        rules, premises, np.diff(own.starts), labels, [*map(str, labels)], voters.weights[rules]
    )
    return frame.assign(
        confidence=own.confidence,
        support=voters.support[rules],
        predicate=[f"Mined{group}" for group in voters.group[rules]],
    )


def _ranges(name: str, values: list[float], lows: np.ndarray, highs: np.ndarray) -> list[str]:
    pairs = list(zip(lows.tolist(), highs.tolist(), strict=True))
    ranks = {rank for low, high in pairs for rank in (low - 1, high)}
    text = {rank: write_number(values[rank - 1]) for rank in ranks}
    return [
        f"{name} > {text[low - 1]}"
        if high >= len(values)
        else f"{text[low - 1]} < " * (low > 1) + f"{name} <= {text[high]}"
        for low, high in pairs
    ]


def _choices(name: str, words: np.ndarray, subsets: np.ndarray) -> list[str]:
    """Many rules come from one node of a tree, so each distinct subset is written once."""
    keys, phrases = [own.tobytes() for own in subsets], {}
    for key, subset in dict(zip(keys, subsets, strict=True)).items():
        chosen = unpack(subset, len(words) + 1)[1:]
        n_chosen = int(np.count_nonzero(chosen))
        negated = max(len(words) - n_chosen, 1) < n_chosen < len(words)
        listed = " or ".join(words[chosen != negated].tolist())
        phrases[key] = f"{name} is {'not ' * int(negated)}{listed}"
    return [phrases[key] for key in keys]


def program(voters: Voters, columns: Columns, classes: np.ndarray, hand_rules: str) -> str:
    frame = describe(voters, columns, classes, np.arange(len(voters.group)))
    lines = [
        f"# MinedK(S, R): row S meets rule R, of those listed above it. {CLASS}(S, C): S is a C."
    ]
    for group, members in frame.groupby(voters.group):
        for rule, text, confidence in members[["text", "confidence"]].itertuples():
            again = f", from {voters.n_repeats[rule]} rounds" * int(voters.n_repeats[rule] > 1)
            lines.append(
                f"# r{rule}: {' '.join(text.split())} (confidence {confidence:.2f}{again})"
            )
        head = f"{CLASS}(S, {quote(as_text(members['conclusion'].tolist()[0]))})"
        lines.append(f"{voters.group_weights[group]}: Mined{group}(S, R) -> {head} ^2")
    if hand_rules:
        lines += ["# Hand rules.", hand_rules.rstrip()]
    shares = ", ".join(f"{c} {share:.2f}" for c, share in zip(classes, voters.shares, strict=True))
    return "\n".join(
        [*lines, f"# Without other evidence: {' '.join(shares.split())}", PRIOR, ONE_CLASS, ""]
    )


def mined_observations(
    voters: Voters, values: np.ndarray, names: np.ndarray, classes: np.ndarray
) -> dict[str, Any]:
    """The atoms of the mined predicates. A rule is listed once for each round that found it."""
    fired = voters.fired(values).tocoo()
    atoms = pd.DataFrame({"row": names[fired.col], "rule": fired.row})
    atoms = atoms.loc[atoms.index.repeat(voters.n_repeats[fired.row])]
    groups, repeat = voters.group[atoms["rule"]], atoms.groupby(level=0).cumcount()
    atoms["rule"] = (
        "r" + atoms["rule"].astype(str) + ("." + repeat.astype(str)).where(repeat > 0, "")
    )
    found = dict(list(atoms.reset_index(drop=True).groupby(groups)))
    return {
        **{f"Mined{own}": found.get(own, atoms[:0]) for own in range(len(voters.group_weights))},
        SHARE: pd.DataFrame({"class": [*map(as_text, classes.tolist())], "value": voters.shares}),
    }
