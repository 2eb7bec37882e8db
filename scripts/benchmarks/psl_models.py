"""Three generated PSL problems of any size, written as Java PSL reads them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd


def _split(name, atoms, truth, hidden):
    return {
        (name, "observations"): atoms[~hidden].assign(value=truth[~hidden]),
        (name, "targets"): atoms[hidden],
        (name, "truth"): atoms[hidden].assign(value=truth[hidden]),
    }


def _atoms(**columns):
    """Each column's name is the prefix of its constants."""
    return pd.DataFrame({k: k[0] + pd.Series(v).astype(str) for k, v in columns.items()})


def collective(n_terms, rng):
    """Papers of five topics; 70% of citations stay in a topic, and 30% of topics are known."""
    n, n_topics = n_terms // 200 * 5, 5
    topic = np.arange(n) % n_topics
    source, cited = rng.integers(n, size=(2, 5 * n))
    cited = np.where(rng.random(5 * n) < 0.62, cited - topic[cited] + topic[source], cited)
    links = np.unique(np.r_[np.c_[source, cited], np.c_[cited, source]], axis=0)
    links = links[links[:, 0] != links[:, 1]]
    paper, label = np.divmod(np.arange(n * n_topics), n_topics)
    atoms, truth = _atoms(p=paper, t=label), (topic[paper] == label) * 1.0
    guess = np.exp(truth + rng.normal(size=len(truth))).reshape(n, n_topics)
    rules = [
        "1.0: Topic(P, T) & Cites(P, Q) -> Topic(Q, T)",
        "2.0: Guess(P, T) -> Topic(P, T)",
        "0.1: !Topic(P, T)",
        "Topic(P, +T) = 1 .",
    ]
    data = {
        ("Cites", "observations"): _atoms(p=links[:, 0], p2=links[:, 1]),
        ("Guess", "observations"): atoms.assign(value=(guess / guess.sum(1)[:, None]).ravel()),
        **_split("Topic", atoms, truth, (rng.random(n) < 0.7)[paper]),
    }
    return rules, data, ("Topic", "CategoricalEvaluator")


def links(n_terms, rng):
    """People in towns of 20, each town with four circles of friends."""
    size = 20
    n = max(1, round(n_terms / 6000)) * size
    a, b = np.divmod(np.arange(n * size), size)
    b += a // size * size
    a, b = a[a != b], b[a != b]
    pair = np.unique(np.minimum(a, b) * n + np.maximum(a, b), return_inverse=True)[1]
    circle = rng.integers(4, size=n)
    truth = (circle[a] == circle[b]) * 1.0
    similar = (0.35 + 0.3 * truth + 0.2 * rng.normal(size=len(a))[pair]).clip(0.01, 1)
    atoms = _atoms(p=a, p2=b)
    rules = [
        "4.0: Similar(A, B) -> Knows(A, B)",
        "0.5: Knows(A, B) & Knows(B, C) & (A != C) -> Knows(A, C)",
        "1.0: !Knows(A, B)",
        "Knows(A, B) = Knows(B, A) .",
    ]
    data = {
        ("Similar", "observations"): atoms.assign(value=similar),
        **_split("Knows", atoms, truth, (rng.random(len(a)) < 0.8)[pair]),
    }
    return rules, data, ("Knows", "ContinuousEvaluator")


def ratings(n_terms, rng):
    """Ratings lie near the means of their user and item; a user has a budget for dear items."""
    n_users = n_terms // 100
    n_items = max(n_users // 2, 60)
    pairs = np.unique(rng.integers(n_users * n_items, size=20 * n_users))
    user, item = np.divmod(pairs, n_items)
    taste, quality = rng.normal(0, 0.15, n_users), rng.normal(0, 0.15, n_items)
    truth = (0.5 + taste[user] + quality[item] + rng.normal(0, 0.08, len(user))).clip(0, 1)
    atoms = _atoms(u=user, i=item)
    rules = [
        "1.0: Rating(U, I) = UserMean(U)",
        "1.0: Rating(U, I) = ItemMean(I)",
        "0.5: Guess(U, I) = Rating(U, I)",
        "5.0: Rating(U, +I) / @Max[1, |I|] = UserMean(U) {I: Trusted(U, I)}",
        "5.0: Rating(+U, I) / |U| = ItemMean(I)",
        "Buys(U, +I) <= 2 . {I: Dear(I) & !Owns(U, I)}",
        "0.7: Rating(U, I) -> Buys(U, I)",
        "0.2: !Buys(U, I)",
    ]
    guess = (truth + rng.normal(0, 0.25, len(user))).clip(0, 1)
    data = {
        ("Guess", "observations"): atoms.assign(value=guess),
        ("Trusted", "observations"): atoms[rng.random(len(user)) < 0.8],
        ("Owns", "observations"): atoms[rng.random(len(user)) < 0.1],
        ("Dear", "observations"): _atoms(i=np.arange(0, n_items, 2)),
        ("UserMean", "targets"): _atoms(u=np.unique(user)),
        ("ItemMean", "targets"): _atoms(i=np.unique(item)),
        ("Buys", "targets"): atoms,
        **_split("Rating", atoms, truth, rng.random(len(user)) < 0.5),
    }
    return rules, data, ("Rating", "ContinuousEvaluator")


MODELS = {"collective": (collective, 1.0), "links": (links, 1.0), "ratings": (ratings, 0.6)}


def make_problem(name, n_terms, squared, seed=0, hard=True):
    """The rules, with or without the `hard` ones; the data; and what to evaluate."""
    make, share = MODELS[name]
    rules, data, judged = make(int(n_terms * share), np.random.default_rng(seed))
    for index, rule in enumerate(rules):
        if squared and rule[0].isdigit():
            body, brace, filters = rule.partition("{")
            rules[index] = f"{body.strip()} ^2 {brace}{filters}".strip()
    return [rule for rule in rules if hard or rule[0].isdigit()], data, judged


def write_problem(folder: Path, name, n_terms, squared, seed=0, options=None, hard=True) -> Path:
    """The path of the configuration."""
    rules, data, (judged, evaluator) = make_problem(name, n_terms, squared, seed, hard)
    folder.mkdir(parents=True, exist_ok=True)
    predicates = {}
    for (predicate, part), frame in data.items():
        file = f"{predicate}_{part}.txt"
        frame.to_csv(folder / file, sep="\t", header=False, index=False, float_format="%.4f")
        arity = frame.shape[1] - ("value" in frame)
        predicates.setdefault(predicate, {"arity": arity})[part] = [file]
    predicates[judged]["evaluations"] = [evaluator]
    config = {
        "rules": rules,
        "predicates": predicates,
        "options": {"random.seed": 4, **(options or {})},
    }
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    return folder / "config.json"
