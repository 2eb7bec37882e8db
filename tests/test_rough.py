"""Pawlak's model, against worked tables and brute force."""

import _thread
import itertools
import signal
import threading

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torchbelief as tb
from torchbelief import rough
from torchbelief.kernels.bits import pack, unpack
from torchbelief.rough import induction, johnson
from torchbelief.rough.absorption import without_supersets
from torchbelief.rough.options import prepare

TABLES = [
    "pawlak_7",
    "literal_algorithm2_unsound",
    "inconsistent",
    "johnson_not_minimal",
    "parity",
    "one_class",
    "one_attribute",
]
SEEDS = st.integers(0, 10**6)


def frame(case):
    table = pd.DataFrame(case["rows"], columns=case["columns"])
    return table.iloc[:, :-1], table["d"]


def random_table(seed, gaps=0.0):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 25), random.integers(1, 7)
    X = random.integers(0, random.integers(2, 5), shape).astype(float)
    return np.where(random.random(shape) < gaps, np.nan, X), random.integers(0, 3, len(X))


def alike(X, subset, missing="value"):
    own, gap = X[:, subset], np.isnan(X[:, subset])
    either = gap[:, None] | gap if missing == "any" else gap[:, None] & gap
    return ((own[:, None] == own) | either).all(2)


def minimal_subsets(n_columns, holds, required=()):
    subsets = [s for k in range(n_columns + 1) for s in itertools.combinations(range(n_columns), k)]
    good = [s for s in subsets if set(required) <= set(s) and holds(list(s))]
    return [s for s in good if not any(set(other) < set(s) for other in good)]


@pytest.mark.parametrize("name", TABLES)
def test_worked_tables(rough_cases, name):
    case = rough_cases["tables"][name]
    X, y = frame(case)
    assert list(np.flatnonzero(rough.positive_region(X, y)) + 1) == case["positive_region"]
    assert list(rough.core(X, y)) == case["core"]
    for method in "pairs", "lazy":
        assert list(map(list, rough.reducts(X, y, method=method))) == case["reducts"]
    assert list(rough.greedy_reduct(X, y)) in case["reducts"]
    order = johnson.johnson_order(prepare(X, y, None)[1], np.zeros(X.shape[1], bool))
    assert list(X.columns[order]) == case["johnson_unpruned"]
    assert list(rough.johnson_reduct(X, y)) == sorted(case["johnson_pruned"])

    names = np.array(case["rules_use"])
    cores = induction.core_values(X[names].to_numpy(np.int32).T.copy(), y.to_numpy(np.int32))
    assert {row: list(names[cores[int(row) - 1]]) for row in case["core_values"]} == case[
        "core_values"
    ]
    assert_rules(
        tb.RoughRuleClassifier(inconsistent="positive").fit(X, y), X, case["certain_rules"]
    )


def assert_rules(model, X, expected):
    found = model.explain(X, top=None).groupby("text").row.agg(lambda rows: list(rows + 1))
    premises = (
        " AND ".join(f"{a} is {v}" for a, v in rule["if"].items()) or "anything"
        for rule in expected
    )
    assert {
        (text.split(" THEN ")[0], *sorted(text.split(" THEN ")[1].split(" or "))): rows
        for text, rows in found.items()
    } == {
        (f"IF {premise}", *map(str, rule["then"])): rule["matches"]
        for premise, rule in zip(premises, expected, strict=True)
    }


def test_the_conventions_for_inconsistent_rows(rough_cases):
    case = rough_cases["tables"]["inconsistent"]
    X, y = frame(case)
    for convention, key in {
        "generalized": "generalized_decision",
        "pairs": "all_unequal_label_pairs",
    }.items():
        assert (
            list(map(list, rough.reducts(X, y, inconsistent=convention))) == case[f"{key}_reducts"]
        )
    model = tb.RoughRuleClassifier().fit(X, y)
    assert_rules(model, X, case["generalized_rules"])
    assert model.predict(X[6:]).tolist() == [2, 2]


@pytest.mark.parametrize("name", ["lenses", "zoo", "vote", "tic-tac-toe", "mushroom", "letter"])
def test_published_counts(rough_cases, uci, name):
    X, y = uci(name)
    policies = {
        "incomplete_rows_dropped": {"missing": "drop"},
        "missing_matches_anything": {"missing": "any", "inconsistent": "pairs"},
    }
    for policy, case in rough_cases["uci_all_reducts"][name].items():
        options = policies.get(policy, {})
        found = rough.reducts(X, y, **options)
        assert (
            pd.Series([str(len(own)) for own in found]).value_counts().to_dict() == case["by_size"]
        )
        assert set(map(tuple, case["shortest"])) <= set(found)
        assert list(rough.core(X, y, **options)) == case["core"]
        assert rough.greedy_reduct(X, y, **options) in found
        assert found == rough.reducts(X, y, method="pairs", **options)


@settings(max_examples=150)
@given(
    SEEDS,
    st.sampled_from(["positive", "generalized", "pairs", "tolerance"]),
    st.sampled_from(["value", "any"]),
    st.sampled_from([(), (0,)]),
)
def test_every_reduct_is_found_and_minimal(seed, convention, missing, required):
    X, y = random_table(seed, gaps=0.15)
    missing = "value" if convention == "generalized" else missing
    everything, opposed = list(range(X.shape[1])), y[:, None] != y

    def kept(subset):
        near = alike(X, subset, missing)
        return {"generalized": near @ np.eye(3)[y] > 0, "pairs": near & opposed}.get(
            convention, ~(near & opposed).any(1)
        )

    def holds(subset):
        if convention == "tolerance":
            return kept(subset).sum() >= kept(everything).sum() - 0.2 * len(y) - 1e-9
        return np.array_equal(kept(subset), kept(everything))

    options = {"missing": missing} | (
        {"tolerance": 0.2} if convention == "tolerance" else {"inconsistent": convention}
    )
    expected = minimal_subsets(X.shape[1], holds, required)
    assert rough.reducts(X, y, required=required, method="lazy", **options) == expected
    assert rough.reducts(X, y, required=required, **options) == expected
    assert rough.greedy_reduct(X, y, required=required, **options) in expected
    if convention != "tolerance":
        assert rough.johnson_reduct(X, y, required=required, **options) in expected
        matrix = rough.discernibility_matrix(X, y, **options)
        assert (
            minimal_subsets(
                X.shape[1], lambda s: (matrix[..., s].any(2) == matrix.any(2)).all(), required
            )
            == expected
        )
    if not required:
        assert set(rough.core(X, y, **options)) == set.intersection(*map(set, expected))


@given(SEEDS)
def test_approximations_and_measures(seed):
    X, y = random_table(seed, gaps=0.1)
    near = alike(X, [0])
    lower, upper = rough.approximations(X, y, [0])
    for label in set(y):
        assert np.array_equal(lower[label], ~near[:, y != label].any(1))
        assert np.array_equal(upper[label], near[:, y == label].any(1))
    assert rough.dependency(X, y, [0]) == lower.to_numpy().sum() / len(y)
    loss = rough.dependency(X, y) - rough.dependency(X, y, range(1, X.shape[1]))
    assert rough.significance(X, y)[0] == rough.significance(X, y, [0]) == pytest.approx(loss)


def test_more_columns_than_a_word_has_bits():
    X, y = random_table(11)
    places = [3, 63, 64, 127, 128, 199][: X.shape[1]]
    wide = np.zeros((len(X), 200))
    wide[:, places] = X
    expected = [tuple(places[index] for index in own) for own in rough.reducts(X, y)]
    assert all(rough.reducts(wide, y, method=method) == expected for method in ("pairs", "lazy"))
    assert {rough.johnson_reduct(wide, y), rough.greedy_reduct(wide, y)} <= set(expected)


@pytest.mark.parametrize("method", ["pairs", "lazy"])
def test_too_many_reducts(method):
    X, y = np.vstack([np.zeros(60), np.eye(20).repeat(3, 1)]), [0] + [1] * 20  # 3 ** 20 reducts
    with pytest.raises(ValueError, match="more than 500 reducts"):
        rough.reducts(X, y, method=method, limit=500)
    some = rough.reducts(X, y, method=method, limit=50, on_limit="stop")
    assert (len(set(some)), some.complete) == (50, False)
    assert rough.reducts(X[:3], y[:3], method=method, limit=9).complete


def test_ctrl_c_stops_a_search(request):
    # A background job ignores the signal, and the search would never end.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    random = np.random.default_rng(0)
    X, y = random.integers(0, 2, (150, 80)), random.integers(0, 2, 150)
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        rough.reducts(X, y, limit=10**12)


def test_any_kind_of_table(device):
    X = pd.DataFrame(
        {"a": ["x", None, "x", "y"], 7: [0.5, 0.5, 1e9, -3], "c": pd.Categorical([1, 1, 2, 2])}
    )
    y = [10, 20, 30, 30]
    assert rough.reducts(X, y) == [("a", 7), ("a", "c")]
    assert rough.reducts(X.to_numpy().tolist(), y) == [(0, 1), (0, 2)]
    codes = torch.tensor([[255, 0], [0, 0]], dtype=torch.uint8, device=device)
    counts = rough.positive_count(codes, codes[:, 0], torch.eye(2, dtype=torch.bool))
    assert (counts.tolist(), counts.device) == ([2, 0], device)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: rough.core(X, y[:2]), "3 rows, but y has shape"),
        (lambda X, y: rough.core(X, [0, None, 1]), "y is missing in row 1"),
        (lambda X, y: rough.core(X[:0], y[:0]), "must be a table"),
        (lambda X, y: rough.core(X, y, missing="mean"), "missing must be"),
        (lambda X, y: rough.core(X, y, tolerance=2), "tolerance must be"),
        (lambda X, y: rough.core(X, y, radius=-1, missing="any"), "radius must be"),
        (lambda X, y: rough.core(X, y, radius=0.1), "'b' is missing in row 2"),
        (lambda X, y: rough.reducts(X, y, required=["z"]), "required names 'z'"),
        (lambda X, y: rough.positive_count(X, y, [[0, 2]]), "subsets must be booleans"),
        (
            lambda X, y: rough.discernibility_matrix(np.zeros((20_000, 1)), np.zeros(20_000)),
            "limit",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(pd.DataFrame({"a": [1, 2, 3], "b": [0.5, 1, None]}), [0, 1, 1])


@settings(max_examples=100)
@given(SEEDS, st.sampled_from(["positive", "generalized"]))
def test_rules_are_sound_minimal_and_cover(seed, inconsistent):
    X, y = random_table(seed, gaps=0.1)
    model = tb.RoughRuleClassifier(inconsistent=inconsistent).fit(X, y)
    possible = alike(X, slice(None)) @ (y[:, None] == model.classes_) > 0
    wanted = possible.sum(1) == 1 if inconsistent == "positive" else np.ones(len(y), bool)
    covered = []
    for rule in model.rules_.itertuples():
        premise, outcome = rule.text[3:].split(" THEN ")
        tests = [
            np.isnan(X[:, int(name[1:])])
            if value == "missing"
            else X[:, int(name[1:])] == float(value)
            for name, _, value in (own.partition(" is ") for own in premise.split(" AND "))
            if value
        ]
        allowed, everything = (
            np.isin(y, list(map(int, outcome.split(" or ")))),
            [np.ones(len(y), bool)],
        )
        rows = np.all(tests + everything, 0)
        assert allowed[rows].all()
        assert all(
            not allowed[np.all(tests[:i] + tests[i + 1 :] + everything, 0)].all()
            for i in range(len(tests))
        )
        hits = (y[rows] == rule.conclusion).sum()
        assert (rule.support, rule.confidence, rule.coverage) == (
            rows.sum(),
            hits / rows.sum(),
            hits / (y == rule.conclusion).sum(),
        )
        covered.append(rows & (possible.sum(1) == len(outcome.split(" or "))))
    times = np.sum(covered, 0) + np.zeros(len(y))
    assert np.array_equal(times > 0, wanted)
    assert all((times[rows] == 1).any() for rows in covered)
    assert (model.predict(X) == y)[possible.sum(1) == 1].all()


def test_unmatched_and_conflicting_rows(rough_cases):
    X, y = frame(rough_cases["tables"]["pawlak_7"])
    rows = pd.DataFrame([[1, 0, 0, 0], [0, 0, 0, 2], [5, 5, 5, 5]], columns=X.columns)
    answers = tb.RoughRuleClassifier().fit(X, y).predict_table(rows)
    assert answers.to_numpy().tolist() == [[1, "matched", 1], [2, "conflict", 2], [2, "no rule", 0]]
    model = tb.RoughRuleClassifier().fit(pd.DataFrame({"a": ["x", "x", None]}), [0, 0, 1])
    assert model.predict_table(pd.DataFrame({"a": [None, "new"]})).status.tolist() == [
        "matched",
        "no rule",
    ]


def test_worked_cuts(rough_cases):
    X, y = frame(rough_cases["discretisation"])
    model = tb.Discretizer().fit(X, y)
    assert model.history_.to_numpy().tolist() == rough_cases["discretisation"]["cuts"]
    assert model.transform(X).a1.tolist() == [0, 0, 1, 2, 2, 3, 1]
    assert model.set_params(encode="interval").transform(X).a1[2] == "above 1.15 up to 1.35"


@given(SEEDS)
def test_each_cut_separates_the_most_pairs(seed):
    X, y = random_table(seed, gaps=0.1)
    X = (
        pd.DataFrame(X * 0.3 + X[::-1].round() * 2)
        .add_prefix("x")
        .assign(kind=y % 2 * (np.arange(len(y)) % 3) > 0)
    )
    model, values = tb.Discretizer().fit(X, y), X.drop(columns="kind").to_numpy()
    left = (y[:, None] != y) & alike(np.c_[np.isnan(values), X.kind] * 1.0, slice(None))
    cuts = [
        (f"x{i}", (a + b) / 2)
        for i, own in enumerate(values.T)
        for a, b in itertools.pairwise(np.unique(own[own == own]))
    ]
    splits = [
        (X[name].to_numpy() > cut)[:, None] != (X[name].to_numpy() > cut) for name, cut in cuts
    ]
    for column, threshold, n_pairs in model.history_.to_numpy():
        best = np.argmax([(left & split).sum() for split in splits])
        assert (column, threshold, 2 * n_pairs) == (
            cuts[best][0],
            pytest.approx(cuts[best][1]),
            (left & splits[best]).sum(),
        )
        left &= ~splits[best]
    assert not any((left & split).any() for split in splits)
    assert rough.dependency(model.transform(X), y) == rough.dependency(X, y)


@pytest.mark.parametrize(("width", "share"), [(22, 0.5), (70, 0.9), (5, 0.5)])
def test_minimal_sets_across_chunks(width, share):
    members = np.random.default_rng(0).random((3500, width)) < share
    distinct = np.unique(members, axis=0)
    is_within = distinct.astype(np.float32) @ ~distinct.T == 0
    found = unpack(without_supersets(pack(members)), width)
    assert (np.diff(found.sum(1)) >= 0).all()
    assert sorted(found.tolist()) == distinct[is_within.sum(0) == 1].tolist()


def test_johnsons_reducer_ignores_how_many_words_a_set_takes():
    random = np.random.default_rng(0)
    X, y = random.integers(0, 2, (90, 12)), random.integers(0, 3, 90)
    padded = np.hstack([np.zeros((90, 58), int), X])
    assert rough.johnson_reduct(padded, y) == tuple(58 + c for c in rough.johnson_reduct(X, y))


@pytest.mark.parametrize("other", [256, -256, 0.5, np.nan, 2.0**40])
def test_values_that_share_a_byte_stay_apart(other):
    for X in np.array([[0], [other]]), pd.DataFrame({"a": [0, other], "b": "same"}):
        assert rough.dependency(X, [0, 1]) == 1
