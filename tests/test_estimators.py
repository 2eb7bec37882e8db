"""What every estimator does with the tables that users bring."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from reference import assert_close
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import torchbelief as tb
from torchbelief.estimators import base

# Short training keeps these quick.
FAMILIES = {
    "EBRB": {},
    "CompactBRB": {"n_steps": 60, "distill": False},
    "BRB": {"n_steps": 30, "n_restarts": 1},
    "Cloud": {"n_steps": 40},
}
QUICK = [
    getattr(tb, name + task)(**parameters)
    for name, parameters in FAMILIES.items()
    for task in ("Classifier", "Regressor")
    if hasattr(tb, name + task)
]


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def any_classifier(family, device):
    return partial(getattr(tb, f"{family}Classifier"), device=str(device), **FAMILIES[family])


@pytest.fixture(params=QUICK, ids=lambda model: type(model).__name__)
def any_model(request, device, plots):
    """An estimator, with a table and a target for it."""
    X, y = plots
    model = clone(request.param).set_params(device=str(device))
    return model, X, y if is_classifier(model) else X.depth**2


def _too_wide_for_a_grid(estimator):
    if not isinstance(estimator, tb.BRBClassifier | tb.BRBRegressor):
        return {}
    return {"check_sample_weight_equivalence_on_dense_data": "a grid over 30 columns is refused"}


@parametrize_with_checks(
    [clone(model).set_params(dtype="float64") for model in QUICK],
    expected_failed_checks=_too_wide_for_a_grid,
)
def test_scikit_learn_checks(estimator, check, device):
    check(clone(estimator).set_params(device=str(device)))


def test_pipeline_search_and_pickle(classifier):
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), classifier())
    search = GridSearchCV(pipeline, {"ebrbclassifier__sigma": [0.7, 1000.0]}, cv=3).fit(X, y)
    assert search.best_score_ > 0.9
    assert_close(pickle.loads(pickle.dumps(search)).predict_proba(X), search.predict_proba(X), 0)


def test_a_mixed_table_as_it_is(any_classifier, plots):
    X, y = plots
    before = X.copy()
    model = any_classifier().fit(X[:180], y[:180])
    assert model.score(X[180:], y[180:]) > 0.85
    assert list(model.feature_names_in_) == list(X.columns)
    result = model.predict_belief(X)
    assert_close(result.belief.sum(1) + result.ignorance, 1, 1e-6)
    assert_close(model.predict_proba(X).sum(1), 1, 1e-6)
    pd.testing.assert_frame_equal(X, before)


def test_columns_are_found_by_name(any_classifier, plots):
    X, y = plots
    model = any_classifier().fit(X, y)
    other = X.iloc[:, ::-1].assign(state=y, soil=X.soil.str.upper(), zone=X.zone.astype(float))
    assert_close(model.predict_proba(other), model.predict_proba(X), 0)
    assert_close(model.predict_proba(X.to_numpy()), model.predict_proba(X), 0)
    with pytest.raises(ValueError, match="lacks the fitted column 'depth'"):
        model.predict(X.drop(columns="depth"))


def test_categories_that_differ_only_in_case_stay_apart(classifier):
    X = pd.DataFrame({"gene": ["AA", "Aa", "aa"] * 5})
    assert list(classifier().fit(X, [0, 1, 2] * 5).predict(X[:3])) == [0, 1, 2]


def test_tensors_in_give_tensors_out(tensor, device):
    X, y = load_iris(return_X_y=True)
    rows = tensor(X, torch.float32).requires_grad_()
    model = tb.EBRBClassifier().fit(rows, tensor(y).long())
    values = tb.EBRBRegressor().fit(rows, tensor(y))
    assert model.module_.rows.device == device
    outputs = model.predict(rows), model.predict_proba(rows), model.predict_belief(rows).ignorance
    assert all(
        out.device == device
        for out in (*outputs, values.predict(rows), *values.predict_bounds(rows))
    )
    assert model.predict(rows.cpu()).device.type == "cpu"
    assert model.score(rows, tensor(y)) > 0.95
    assert values.score(rows, tensor(y)) > 0.9
    assert len(model.explain(rows[:2], top=1)) == 2


@pytest.mark.parametrize(
    "parameters", [{}, {"matching": "clipped", "rule_weights": "liu"}, {"activation": "dynamic"}]
)
def test_no_tensor_is_made_on_the_default_device(classifier, regressor, plots, parameters):
    X, y = plots
    for kind, target in (classifier, y), (regressor, X.depth):
        expected = kind(**parameters).fit(X, target).predict_table(X)
        with torch.device("meta"):
            model = kind(**parameters).fit(X, target)
            pd.testing.assert_frame_equal(model.predict_table(X), expected)
            assert len(model.explain(X[:1], top=1)) == 1


def test_fits_with_gradients_off(any_classifier, plots):
    expected = any_classifier().fit(*plots).predict_proba(plots[0])
    for context in torch.no_grad, torch.inference_mode:
        with context():
            assert_close(any_classifier().fit(*plots).predict_proba(plots[0]), expected, 0)


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a"],
        [True, False],
        [10, -3],
        [2.0, 1.0],
        ["x", 1],
        [pd.Timestamp("2026-01-01"), pd.Timestamp("2025-01-01")],
        [(1, 2), (0, 5)],
    ],
)
def test_labels_of_any_type(any_classifier, labels):
    X, y = np.arange(8.0)[:, None], pd.Series([labels[0]] * 4 + [labels[1]] * 4)
    for target in y, y.astype("category"):
        model = any_classifier().fit(X, target)
        assert list(model.predict([[0], [7]])) == labels
        assert model.score(X, target) == 1


def test_large_offsets_and_tiny_scales_survive_float32(regressor):
    x = np.linspace(0, 1, 200)[:, None]
    expected = regressor().fit(x, np.sin(6 * x[:, 0])).predict(x)
    for shifted in 1.7e9 + 10 * x, 1e-30 * x:
        model = regressor().fit(shifted, 1e9 + np.sin(6 * x[:, 0]))
        assert_close(model.predict(shifted) - 1e9, expected, 1e-3)
        assert model.rules_.text.is_unique


def test_degenerate_tables(classifier, regressor):
    X = pd.DataFrame({"same": 3.0, "empty": np.nan, "x": [0.0, 1, 2, 3]})
    assert list(classifier().fit(X, list("aabb")).predict(X)) == list("aabb")
    assert_close(regressor().fit(X, [5.0] * 4).predict(X), 5, 1e-6)
    assert_close(regressor().fit(X[:1], [2.0]).predict(X), 2, 1e-6)
    assert classifier().fit(X[["same"]], list("abbb")).predict(X).tolist() == list("bbbb")
    assert classifier().fit(X, list("aabb")).predict_proba(X[:0]).shape == (0, 2)


def test_batches_are_joined_in_order(any_classifier, plots, monkeypatch):
    X, y = plots
    model = any_classifier().fit(X, y)
    table, explanation = model.predict_table(X), model.explain(X, top=1)
    monkeypatch.setattr(base, "_CELLS_PER_BATCH", {"cpu": 200, "cuda": 200})
    pd.testing.assert_frame_equal(model.predict_table(X), table)
    pd.testing.assert_frame_equal(model.explain(X, top=1), explanation)
    with pytest.raises(ValueError, match=r"'depth'.*row 200"):
        model.predict(X.assign(depth=X.depth.mask(X.index == 200, np.inf)))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (X[:0], y[:0]), "no rows"),
        (lambda X, y: (X[[]], y), "no columns"),
        (lambda X, y: (X, y.str[:0]), "'state' has only one class"),
        (lambda X, y: (X, None), "y is None"),
        (lambda X, y: (X, y[:5]), "240 rows, but the target 'state' has 5"),
        (lambda X, y: (X, y.mask(y.index == 3)), "'state' is missing .* in row 3"),
        (lambda X, y: (X, X.depth), "continuous"),
        (lambda X, y: (X.assign(depth=-np.inf), y), "column 'depth' holds an infinite"),
        (lambda X, y: (X.assign(day=pd.Timestamp(0)), y), "column 'day' holds dates"),
        (lambda X, y: (X[["depth", "depth"]], y), "more than one column is named 'depth'"),
        (lambda X, y: (X, y, np.zeros(240)), "every sample_weight is zero"),
        (lambda X, y: (X, y, -np.ones(240)), "not negative"),
    ],
)
def test_a_bad_table_is_named_and_the_model_is_kept(any_classifier, plots, spoil, message):
    model = any_classifier().fit(*plots)
    expected = model.predict_proba(plots[0])
    with pytest.raises(ValueError, match=message):
        model.fit(*spoil(*plots))
    assert_close(model.predict_proba(plots[0]), expected, 0)


def test_bad_queries(any_classifier, plots, tensor):
    X, y = plots
    with pytest.raises(NotFittedError):
        any_classifier().explain(X)
    with pytest.raises(ValueError, match=r"column 'depth'.* row 0.*'deep'"):
        any_classifier().fit(X, y).predict(X.assign(depth="deep"))
    with pytest.raises(ValueError, match="column 'depth' holds an infinite"):
        any_classifier().fit(X[["depth"]], y).predict(tensor([[1], [np.inf]]))


@pytest.mark.parametrize(
    "parameters",
    [
        {"matching": "nearest"},
        {"sigma": -1},
        {"sigma": "wide"},
        {"sigma": None},
        {"references": 1},
        {"references": 10**6},
        {"references": {"depth": [0, 1, 1]}},
        {"references": {"height": 3}},
        {"spacing": "log"},
        {"attribute_weights": [0] * 5},
        {"attribute_weights": [1]},
        {"rule_weights": "best"},
        {"activation": "lazy"},
        {"min_activation": 2},
        {"second_pass": 0},
        {"learn_weights": "no"},
        {"class_weight": {"damp": 2}},
        {"class_weight": {"wet": 0, "dry": 0}},
        {"backend": "numba"},
        {"skip_tolerance": None},
        {"device": "abacus"},
        {"device": "cuda:99"},
        {"dtype": "int8"},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(classifier, plots, parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        classifier(**parameters).fit(*plots)


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        (tb.CompactBRBClassifier, [{"max_rules": 0}, {"max_conditions": "few"}, {"distill": "no"}]),
        (
            tb.CompactBRBClassifier,
            [{"n_steps": 0}, {"frozen": [0]}, {"rules": 3}, {"backend": "c"}],
        ),
        (tb.BRBClassifier, [{"connective": "xor"}, {"learn": ["all", 1]}, {"n_restarts": 0}]),
        (tb.BRBClassifier, [{"spacing": "log"}, {"references": {"depth": [1, 1]}}]),
        (
            tb.CloudClassifier,
            [{"partition": "k"}, {"separation": 0}, {"min_share": 2}, {"k_en": 0}],
        ),
        (tb.CloudClassifier, [{"k_he": -1}, {"matching": "max"}, {"learning": 1}, {"n_sets": 1}]),
    ],
)
def test_a_bad_parameter_of_a_trained_model_is_named(plots, kind, parameters):
    for own in parameters:
        with pytest.raises(ValueError, match=next(iter(own))):
            kind(**own).fit(*plots)


def test_row_order_and_repeats_do_not_matter(any_model):
    model, X, y = any_model
    counts = np.arange(len(X)) % 3
    order = np.random.default_rng(0).permutation(X.index.repeat(counts))
    expected = clone(model).fit(X, y, counts).predict_belief(X).belief
    assert_close(model.fit(X.loc[order], y.loc[order]).predict_belief(X).belief, expected, 1e-5)


def test_every_model_is_saved_whole(any_model, tmp_path, device):
    model, X, y = any_model
    tb.save(model.fit(X, y), tmp_path / "model")
    loaded = tb.load(tmp_path / "model", str(device))
    pd.testing.assert_frame_equal(loaded.predict_table(X), model.predict_table(X), check_exact=True)
    pd.testing.assert_frame_equal(loaded.explain(X), model.explain(X))


def test_every_model_keeps_to_its_device(any_model, tensor, device):
    model, X, y = any_model
    if "distill" in model.get_params():
        model.set_params(distill=True)
    expected = clone(model).fit(X, y).predict_table(X)
    with torch.device("meta"):
        pd.testing.assert_frame_equal(model.fit(X, y).predict_table(X), expected)
        assert len(model.explain(X[:1], top=1)) == 1
    rows = tensor(X[["depth"]], torch.float32).requires_grad_()
    assert model.fit(rows, y).predict_belief(rows).belief.device == device


def test_every_model_takes_degenerate_tables(any_model):
    model = any_model[0]
    X = pd.DataFrame({"same": 3.0, "empty": np.nan, "one": "a", "x": [0.0, 1, 2, 3]})
    targets = [[0, 0, 1, 1]] + [[5.0] * 4] * (not is_classifier(model))
    for y in targets:
        for table in X, X[["same"]], X[["empty"]], X[["one"]], 1.7e9 + X[["x"]], 1e-30 * X[["x"]]:
            result = model.fit(table, y).predict_belief(table)
            assert_close(result.belief.sum(1) + result.ignorance, 1, 1e-5)
            assert len(model.rules_) >= 1
            assert len(model.predict_table(table[:0])) == 0
        assert_close(model.predict(table), y, 0.49)


ROUGH = [tb.RoughReducer(), tb.NeighborhoodReducer(), tb.Discretizer(), tb.RoughRuleClassifier()]


@parametrize_with_checks(ROUGH)
def test_scikit_learn_checks_of_the_rough_family(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", ROUGH, ids=lambda model: type(model).__name__)
def test_the_rough_family_is_saved_whole(model, plots, tmp_path):
    X, y = plots
    tb.save(model := clone(model).fit(X, y), tmp_path / "model")
    loaded = tb.load(tmp_path / "model")
    method = "predict_table" if is_classifier(model) else "transform"
    pd.testing.assert_frame_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    for name in {"rules_", "history_"}.intersection(dir(model)):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(model, name))


def test_an_empty_column_and_a_wild_reading_do_little_harm(any_classifier):
    X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=300), "empty": np.nan})
    y = X.x > 0
    X.loc[0, "x"] = 999
    model = any_classifier().fit(X, y)
    assert model.score(X, y) > 0.85
    without = any_classifier().fit(X[["x"]], y)
    ours, expected = (np.median(own.predict_belief(X).ignorance) for own in (model, without))
    assert ours < expected + 0.05
