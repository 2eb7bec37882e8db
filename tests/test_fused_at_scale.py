"""What only large inputs show: skipping, blocks, threads, forks."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_close
from test_kernels import GRID, draw, rule_base

from torchbelief.kernels import tiles
from torchbelief.rules.ebrb_definition import Definition
from torchbelief.rules.ebrb_fused import Fused, squared_distances

PLAIN = {"matching": "gaussian", "learn_weights": False, "honest_ignorance": False}


def table(n_rows, n_attributes, seed=0):
    random = np.random.default_rng(seed)
    return random.random((n_rows, n_attributes)), random.integers(0, 5, n_rows)


@pytest.mark.parametrize("sigma", [0.02, 0.3])
@pytest.mark.parametrize("n_attributes", [2, 16])
def test_agrees_with_float64(classifier, regressor, sigma, n_attributes):
    (X, y), rows = table(9000, n_attributes), table(1000, n_attributes, 1)[0]
    for kind, target in (classifier, y), (regressor, y + X[:, 0]):
        fused, exact = (
            kind(**PLAIN, sigma=sigma, **own).fit(X, target).predict_belief(rows).belief
            for own in ({"backend": "fused"}, {"dtype": "float64"})
        )
        assert_close(fused, exact, 1e-4)


def test_agrees_on_a_wide_table(classifier):
    X = np.random.default_rng(0).normal(size=(1000, 500))
    model = classifier(sigma=0.5, learn_weights=False).fit(X[:500], X[:500, 0] > 0)
    assert_close(
        model.predict_proba(X[500:]), model.set_params(backend="torch").predict_proba(X[500:]), 1e-4
    )


@settings(max_examples=12)
@given(st.integers(0, 100), st.floats(0.03, 0.5), st.sampled_from([1e-6, 1e-3, 0.1]))
def test_skipping_keeps_its_bound_and_the_nearest_rule(classifier, seed, sigma, tolerance):
    X, y = table(6000, 3, seed)
    weights = np.random.default_rng(seed).lognormal(0, 3, len(X))
    model = classifier(sigma=sigma, learn_weights=False, skip_tolerance=tolerance).fit(
        X, y, weights
    )
    rows = table(200, 3, seed + 1)[0]
    rows[::7, 0] = np.nan
    skipping = model.predict_belief(rows)
    dense = model.set_params(skip_tolerance=0).predict_belief(rows)
    assert_close(skipping.belief, dense.belief, 2 * tolerance + 1e-6)
    assert_close(skipping.ignorance, dense.ignorance, 1e-7)


@pytest.mark.parametrize("matching", ["cumulative", "reciprocal", "clipped"])
def test_the_search_kernel_finds_the_definitions_rules(classifier, matching):
    X, y = table(2000, 3)
    model = classifier(matching, sigma=0.5, learn_weights=False, device="cpu").fit(X, y, y + 1)
    module, rows = model.module_, table(300, 3, 1)[0]
    with torch.no_grad():
        arguments = *module.queries(torch.tensor(rows)), torch.tensor(X[:, 0]).log(), 120
        (scores, rules), exact = (
            engine(module).search(*arguments) for engine in (Fused, Definition)
        )
    fires = exact[0].isfinite()
    assert scores.isfinite().equal(fires)
    assert_close(scores[fires].exp(), exact[0][fires].exp(), 1e-6)
    assert (rules == exact[1])[fires].float().mean() > 0.999
    pd.testing.assert_frame_equal(
        model.explain(rows), model.set_params(backend="torch").explain(rows), atol=1e-5
    )


@pytest.mark.parametrize("order", "CF")
def test_the_kernels_that_place_rows_and_measure_chosen_rules(order):
    references = [None, GRID, [0, 1], [0.5], [0, 0.1, 1]]
    module = rule_base(torch.tensor, 600, references)
    rows = module.queries(torch.tensor(draw(1, 50, references)))[0]
    rows, tiled = torch.from_numpy(rows.numpy().copy(order)), module.tiled()
    rows[0, -1] = 1e30
    queries = tiled.differentiable_queries(rows, ~rows.isnan())
    for fused, exact in zip(tiled.queries(rows, ~rows.isnan()), queries, strict=True):
        assert_close(fused, exact, 1e-7)
    rules = torch.randint(600, (50, 9), generator=torch.Generator().manual_seed(0))
    exact = tiles.squared_distances(tiled.tiles, queries, tiled.places(rules))
    assert_close(squared_distances(module, rows, rules), exact, 1e-6)


def test_the_search_breaks_ties_alike_in_any_batch(classifier):
    X, y = table(3000, 3)
    model = classifier(sigma=0.5, learn_weights=False, device="cpu").fit(X.round(), y)
    rows = table(300, 3, 1)[0]
    together = model.explain(rows, top=20).rule
    assert together[-20:].tolist() == model.explain(rows[-1:], top=20).rule.tolist()


@pytest.mark.parametrize("decimals", [0, 1, 6])
def test_the_second_pass_agrees_also_on_ties(regressor, decimals):
    X, y = table(1500, 3)
    model = regressor(**PLAIN, sigma=0.02, min_activation=0.5, second_pass=4, second_sigma=0.5)
    model.fit(X.round(decimals), y, 1 + (y == 0))
    rows = table(200, 3, 1)[0].round(2)
    fused, exact = (
        model.predict_belief(rows),
        model.set_params(backend="torch").predict_belief(rows),
    )
    assert fused.second_pass.mean() > 0.8
    assert_close(fused.second_pass * 1, exact.second_pass * 1, 0)
    assert_close(fused.belief, exact.belief, 1e-4)


def test_the_backend_has_no_say_in_what_is_learned(classifier):
    X, y = table(2000, 3)
    fused, plain = (classifier(backend=name).fit(X, X[:, 0] > y / 4) for name in ("fused", "torch"))
    assert_close(fused.attribute_weights_, plain.attribute_weights_, 0)


def test_the_cpu_kernel_does_skip(classifier):
    X = np.linspace(0, 1, 6400)[:, None]
    model = classifier(**PLAIN, sigma=0.05, device="cpu").fit(X, X[:, 0] > 0.5)
    assert model.predict_proba([[0.425]])[0, 1] == 0
    assert 0 < model.set_params(skip_tolerance=0).predict_proba([[0.425]])[0, 1] < 1e-6


@pytest.fixture(scope="module")
def fitted(classifier):
    model = classifier(sigma=0.5, learn_weights=False).fit(*table(3000, 4))
    rows = table(9000, 4, 1)[0]
    return model, rows, model.predict_proba(rows)


def test_answers_depend_on_neither_batch_nor_threads(fitted):
    model, rows, expected = fitted
    assert_close(model.predict_proba(rows[::-7]), expected[::-7], 2e-7)
    assert_close(model.predict_proba(rows[[4321]]), expected[[4321]], 2e-7)
    n_threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        assert_close(model.predict_proba(rows), expected, 2e-7)
        assert torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(n_threads)


def test_several_callers_at_once(fitted):
    model, rows, expected = fitted
    with ThreadPoolExecutor(4) as pool:
        assert_close(
            np.concatenate(list(pool.map(model.predict_proba, np.split(rows, 6)))), expected, 2e-7
        )


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork(fitted, device):
    if device.type == "cuda":
        pytest.skip("CUDA does not survive a fork")
    model, rows, expected = fitted
    # torch's own OpenMP threads hang in a forked child, whatever calls them.
    with multiprocessing.get_context("fork").Pool(1, torch.set_num_threads, (1,)) as pool:
        assert_close(pool.apply_async(model.predict_proba, (rows,)).get(60), expected, 2e-7)
