"""The miner and the C-PSL classifier."""

import operator
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close
from scipy.stats import beta, entropy
from sklearn.datasets import load_digits, load_wine
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import torchbelief as tb
from torchbelief.psl.mining import Levels, splits, tree

FRIENDS = "1: Friends(A, B) & Class(A, C) -> Class(B, C) ^2"


@parametrize_with_checks([tb.CPSLClassifier(n_rounds=3)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture
def school():
    """A weak column, and friends who are mostly of one's own class."""
    random = np.random.default_rng(0)
    names, y = np.array([f"s{n}" for n in range(300)]), np.arange(300) % 3
    X = pd.DataFrame({"mark": random.normal(y, 1.2), "shoe size": random.random(300)}, names)
    a = np.arange(1200) % 300
    b = (a + np.where(random.random(1200) < 0.9, 3, 1) * random.integers(1, 90, 1200)) % 300
    pairs = pd.DataFrame({"a": names[np.r_[a, b]], "b": names[np.r_[b, a]]}).drop_duplicates()
    return X, pd.Series(y, names), {"Friends": pairs}


@given(st.integers(0, 999))
def test_the_root_has_the_best_gain_ratio_by_brute_force(seed):
    random = np.random.default_rng(seed)
    values = random.integers(6, size=(60, 4)) * 1.0
    labels = (values[:, :2] @ random.random(2) + random.normal(size=60)).astype(int) % 9 // 3
    values[random.random(values.shape) < 0.1] = np.nan
    tests = []
    for index, column in enumerate(values.T):
        known, cuts = ~np.isnan(column), []
        bits = lambda rows: rows.sum() * entropy(np.bincount(labels[rows]), base=2)  # noqa: E731
        for cut in np.unique(column[known])[:-1]:
            left, right = column <= cut, column > cut
            if min(left.sum(), right.sum()) >= 2:
                spread = 60 * entropy([left.sum(), right.sum(), (~known).sum()], base=2)
                cuts.append((bits(known) - bits(left) - bits(right), spread))
        gain, spread = max(cuts)
        if (gain := gain - np.log2(len(cuts))) > 0:
            tests.append((gain / spread, gain, index))
    mean = np.mean([gain for _, gain, _ in tests] or [0])
    expected = max((own for own in tests if own[1] >= mean - 1e-9), default=[-1])[-1]
    levels, counts = (
        Levels.of(values, np.zeros(4, bool)),
        np.bincount(labels, minlength=3)[None] * 1.0,
    )
    rows = np.arange(60, dtype=np.uint32)
    level = splits.Level(np.array([0, 60]), rows, labels.astype(np.uint32), np.ones(60), counts)
    found = splits.best_splits(
        levels.codes(values), levels.sizes, levels.nominal, level, 2, np.ones((1, 4), bool)
    )
    assert found.column[0] == expected


@pytest.mark.parametrize(("errors", "total"), [(0, 1), (0, 6), (0, 9), (1, 16), (7, 40), (50, 900)])
def test_pessimistic_error_is_the_binomial_limit(errors, total):
    found = tree.pessimistic_error.py_func(errors, total, *tree.strictness(0.25))
    assert found == pytest.approx(beta.ppf(0.75, errors + 1, total - errors), abs=5e-3)


def meets(condition, X):
    if match := re.fullmatch(r"(\w+) is (not )?(.*)", condition):
        return X[match[1]].notna() & (
            X[match[1]].astype(str).isin(match[3].split(" or ")) != bool(match[2])
        )
    low, name, sign, bound = re.fullmatch(r"(?:(\S+) < )?(\w+) (<=|>) (\S+)", condition).groups()
    compare = operator.le if sign == "<=" else operator.gt
    return (compare(X[name], float(bound)) & (X[name] > float(low or "-inf"))).fillna(False)


@given(st.integers(0, 999), st.sampled_from([4, 90]))
def test_printed_rules_are_the_rules_that_fire(seed, n_kinds):
    random = np.random.default_rng(seed)
    kind = random.integers(n_kinds, size=500)
    X = pd.DataFrame(
        {
            "a": random.normal(size=500),
            "b": random.integers(5, size=500),
            "c": [f"k{k}" for k in kind],
        }
    )
    y = (X.a.abs() > 0.7) + (kind % 2) * (X.b > 1) + (random.random(500) < 0.1)
    X = X.mask(random.random(X.shape) < 0.05)
    model = tb.CPSLClassifier(n_rounds=2).fit(X, y)
    fired = model.explain(X, top=None).groupby("rule")["row"].agg(set)
    for rule in model.rules_.itertuples():
        conditions = rule.text[3:].split(" THEN ")[0].split(" AND ")
        rows = np.logical_and.reduce([meets(own, X) for own in conditions])
        assert set(np.flatnonzero(rows)) == fired[rule.Index]
        assert rule.confidence == pytest.approx(
            ((y[rows] == rule.conclusion).sum() + 1) / (rows.sum() + 2)
        )


def test_rules_are_simplified():
    bits = pd.DataFrame(np.random.default_rng(0).random((800, 6)) < 0.5, columns=list("abcdef"))
    rules = tb.CPSLClassifier(n_rounds=1).fit(bits, bits.a & bits.b | bits.c & bits.d).rules_
    assert set(rules.query("conclusion")["text"]) == {
        "IF a is True AND b is True THEN True",
        "IF c is True AND d is True THEN True",
    }


def test_boosting_helps():
    X, y = load_digits(return_X_y=True)
    one, ten = (
        tb.CPSLClassifier(n_rounds=n).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) for n in (1, 10)
    )
    assert one > 0.8
    assert ten > one + 0.06


def test_more_numbers_than_levels():
    x = np.random.default_rng(0).normal(size=(20_000, 1))
    assert tb.CPSLClassifier().fit(x, x[:, 0] > 0.3).score(-x, -x[:, 0] > 0.3) > 0.999


@pytest.mark.parametrize(
    "rules",
    [
        None,
        "0.5: alcohol(S) -> Class(S, '0') ^2"
        "1: od280_od315_of_diluted_wines(S) -> !Class(S, '2') ^2",
    ],
)
def test_the_printed_program_gives_the_same_values(rules, device):
    X, y = load_wine(return_X_y=True, as_frame=True)
    model = tb.CPSLClassifier(rules, device=str(device)).fit(X[::2], y[::2])
    X = X[1::2].mask(np.random.default_rng(0).random((89, 13)) < 0.3)
    program, *data = model.to_psl(X)
    assert_close(program.infer(*data, tolerance=1e-7).x.view(-1, 3), model.predict_proba(X), 1e-4)
    assert len(program.rules) == model.rules_.predicate.nunique() + 2 + 2 * bool(rules)
    assert_close(model.predict_proba(X[:1]), model.predict_proba(X)[:1], 1e-6)


def test_relations_help_in_cross_validation(school, device):
    X, y, relations = school
    models = (
        tb.CPSLClassifier(),
        tb.CPSLClassifier(FRIENDS, relations=relations, device=str(device)),
    )
    alone, linked = (
        cross_val_score(m, X, y, cv=KFold(3, shuffle=True, random_state=0)).mean() for m in models
    )
    assert alone < 0.6 < 0.9 < linked


def test_a_misleading_hand_rule_loses_its_weight(school, tmp_path):
    X, y, relations = school
    rules = [FRIENDS, "1: shoe_size(S) -> Class(S, '1') ^2"]
    model = tb.CPSLClassifier(rules, relations=relations).fit(X[:200], y[:200])
    friends, shoes = model.rules_["weight"][-2:]
    assert friends > 3 * shoes
    top = model.explain(X[200:], top=1)
    assert top["text"].str.contains("Friends").mean() > 0.8
    program, *data = model.to_psl(X[200:])
    assert_close(
        program.infer(*data, skip_unlisted=True).x.view(-1, 3), model.predict_proba(X[200:]), 1e-3
    )
    tb.save(model, tmp_path / "model")
    loaded = tb.load(tmp_path / "model")
    assert loaded.program_ == model.program_
    assert_close(loaded.predict_proba(X[200:]), model.predict_proba(X[200:]), 0)


def test_a_predicted_training_row_does_not_see_its_own_class(school):
    X, y, _ = school
    selves = {"Friends": pd.DataFrame({"a": X.index, "b": X.index})}
    model = tb.CPSLClassifier(FRIENDS, relations=selves, n_rounds=0).fit(X, y)
    assert model.score(X, y) < 0.4
    with pytest.raises(ValueError, match="'s0' differs from the training row"):
        model.predict(X + 1)
    with pytest.raises(ValueError, match="whose index labels each row once"):
        model.predict(X.to_numpy())


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"rules": "1: dept(S) -> Class(S, 'wet')"}, "DEPT should be.*'depth'"),
        ({"rules": "1: depth(S) -> Class(S, 'Wet')"}, "only 'dry', 'wet'"),
        ({"rules": "1: soil(S) -> Class(S, 'wet')"}, "holds categories"),
        ({"rules": FRIENDS, "relations": {"Friends": [("x", "y")]}}, "names no training row"),
        ({"relations": {"Friends": [(0, 1)]}}, "no hand rule uses"),
        ({"confidence": 25}, "confidence must be"),
    ],
)
def test_faulty_parameters(plots, parameters, message):
    with pytest.raises(ValueError, match=message):
        tb.CPSLClassifier(**parameters).fit(*plots)


def test_users_text_cannot_add_a_rule():
    X = pd.DataFrame({"a\n9: !Class(S, C)": ["x\r*/", "y"] * 5})
    model = tb.CPSLClassifier().fit(X, ["it's\n", "b\\"] * 5)
    program, *data = model.to_psl(X)
    assert len(program.rules) == 4
    assert_close(program.infer(*data).x.view(-1, 2), model.predict_proba(X), 1e-6)


def test_rules_that_join_rows_by_a_column_need_no_labels(plots):
    X, y = plots
    rule = "1: zone(S, Z) & zone(T, Z) & Class(S, C) -> Class(T, C) ^2"
    model = tb.CPSLClassifier(rule, learn_weights=False).fit(X[:200], y[:200])
    assert_close(
        model.predict_proba(X[200:].reset_index(drop=True)), model.predict_proba(X[200:]), 1e-6
    )


def test_a_gap_is_no_evidence_and_a_rare_category_is_no_error(plots):
    rules = "1: soil(S, K) & !depth(S) -> Class(S, 'wet') ^2  1: soil(S, 'silt') -> Class(S, 'wet')"
    with pytest.warns(UserWarning, match="only 'clay'"):
        model = tb.CPSLClassifier(rules, n_rounds=0, learn_weights=False).fit(*plots)
    shares = model.predict_proba(plots[0][:2].assign(depth=[np.nan, 0]))[:, 1]
    assert shares[0] == pytest.approx(np.mean(plots[1] == "wet"))
    assert shares[1] > 0.85


def test_a_column_splits_just_when_its_gain_pays_for_naming_the_cut():
    random, verdicts = np.random.default_rng(0), []
    for _ in range(80):
        labels, weights = random.integers(3, size=60), random.uniform(0.5, 2, 60)
        values = (random.normal(size=60) + 0.25 * labels).round(1)
        values[:6] = np.nan
        by_class = weights[:, None] * np.eye(3)[labels]
        known, gains = by_class[6:].sum(0), []
        for cut in np.unique(values[6:])[:-1]:
            sides = (left := by_class[values <= cut].sum(0)), (known - left).clip(0)
            if min(map(sum, sides)) >= max(2, 0.1 * known.sum() / 3):
                bits = [own.sum() * entropy(own, base=2) for own in (known, *sides)]
                gains.append(bits[0] - bits[1] - bits[2])
        levels = Levels.of(values[:, None], np.array([False]))
        rows = np.arange(60, dtype=np.uint32), labels.astype(np.uint32), weights
        level = splits.Level(np.array([0, 60]), *rows, by_class.sum(0)[None])
        given = levels.codes(values[:, None]), levels.sizes, levels.nominal
        verdicts.append(splits.best_splits(*given, level, 2, np.array([[True]])).column[0] == 0)
        assert verdicts[-1] == (max(gains) > np.log2(len(gains)))
    assert 0 < sum(verdicts) < len(verdicts)
