"""Neighborhood rough sets, against the rotor table, SciPy's distances and brute force."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, load_wine
from sklearn.pipeline import make_pipeline
from test_rough import minimal_subsets

import torchbelief as tb
from torchbelief import rough
from torchbelief.kernels import distances_cpu
from torchbelief.rough import metrics
from torchbelief.rough.options import prepare
from torchbelief.rough.rivals import Rivals

METRICS = {"l1": "cityblock", "l2": "euclidean", "chebyshev": "chebyshev"}


def scaled(X):
    return (X - X.min()) / (X.max() - X.min())


@pytest.mark.parametrize("index", range(4))
def test_the_rotor_table(rough_cases, rotor, device, index):
    case, X, y = rough_cases["neighborhood"][index], scaled(rotor[0]), rotor[1]
    options = {"radius": case["radius"], "metric": case["metric"], "device": device}
    assert list(map(list, rough.reducts(X, y, **options))) == case["reducts"]
    assert list(rough.core(X, y, **options)) == case["core"]
    subsets = np.vstack([np.eye(7), [0, 1, 0, 1, 0, 0, 1], np.ones(7)])
    counts = [
        *case["positive_single_attribute"],
        case["positive_C2_C4_C7"],
        case["positive_all_attributes"],
    ]
    assert rough.positive_count(X, y, subsets, **options).tolist() == counts
    everything = (np.arange(128)[:, None] >> np.arange(7) & 1).astype(bool)
    fitness = rough.fitness(X, y, everything, **options)
    assert fitness.max() == pytest.approx(case["best_fitness"], abs=5e-5)
    assert [list(X.columns[own]) for own in everything[fitness == fitness.max()]] == case[
        "best_fitness_subsets"
    ]

    model = tb.NeighborhoodReducer(case["radius"], device=str(device)).fit(*rotor)
    assert list(model.reduct_) in case["reducts"]
    assert list(model.fittest_) in case["best_fitness_subsets"]
    assert model.history_.fitness.is_monotonic_increasing
    assert (
        all(chromosome[-1] == "1" for chromosome in model.history_.chromosome) or not case["core"]
    )


@given(st.integers(0, 10**6), st.sampled_from(list(METRICS)), st.sampled_from([0.0, 0.15]))
def test_every_reduct_is_found(device, seed, metric, tolerance):
    random = np.random.default_rng(seed)
    X, y, radius = random.random((20, 5)), random.integers(0, 3, 20), random.uniform(0, 0.4)

    def count(subset):
        near = cdist(X[:, subset], X[:, subset], METRICS[metric]) <= radius if subset else True
        return (~(near & (y[:, None] != y)).any(1)).sum()

    expected = minimal_subsets(
        5, lambda subset: count(subset) >= count([0, 1, 2, 3, 4]) - 20 * tolerance
    )
    options = {"metric": metric, "tolerance": tolerance, "device": device}
    assert rough.reducts(X, y, radius, **options) == expected
    assert rough.greedy_reduct(X, y, radius, **options) in expected


@pytest.mark.parametrize("metric", METRICS)
def test_distances(tensor, device, metric):
    X = np.random.default_rng(0).normal(size=(30, 4))
    found = rough.distances(tensor(X), [[1, 0, 1, 1], [0, 0, 0, 0]], metric)
    assert found.device == device
    assert_close(
        found, [cdist(X[:, [0, 2, 3]], X[:, [0, 2, 3]], METRICS[metric]), np.zeros((30, 30))]
    )
    mixed = pd.DataFrame({"x": [0, 3, None, None], "kind": list("aaab")})
    assert rough.distances(mixed, metric=metric, missing="any")[0].tolist() == [0, 3, 0, np.inf]
    assert rough.distances(mixed, [[1, 0]], metric, missing="value")[0, 2].tolist() == [
        np.inf,
        np.inf,
        0,
        0,
    ]


def hard_table(seed, n_rows):
    """Ties at the radius, gaps, a category, an offset and a wild value."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.integers(0, 12, (n_rows, 6)) / 10).add_prefix("x")
    X["x0"] += 1e3 * (seed % 2)
    X["x1"] = X.x1.mask(random.random(n_rows) < 0.05)
    X["x2"] = random.normal(size=n_rows) * 10.0 ** (random.random(n_rows) < 0.02 * (seed % 3)) ** 9
    X.loc[0, "x3"] = 1e30 if seed % 5 == 0 else 0
    return X.assign(kind=random.choice(["a", "b", None], n_rows)), random.integers(0, 3, n_rows)


@given(
    st.integers(0, 10**6),
    st.sampled_from(list(METRICS)),
    st.sampled_from(["value", "any"]),
    st.sampled_from([0, 0.1, 0.3, 0.5]),
    st.sampled_from([1, 2, 65, 300]),
)
def test_the_kernel_counts_as_the_definition_does(device, seed, metric, missing, radius, n_rows):
    X, y = hard_table(seed, n_rows)
    subsets = np.random.default_rng(seed).random((9, 7)) < np.linspace(0, 1, 9)[:, None]
    fused, exact = (
        rough.positive_count(
            X, y, subsets, radius, metric=metric, missing=missing, device=device, backend=backend
        )
        for backend in ("fused", "torch")
    )
    assert fused.tolist() == exact.tolist()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("missing", ["value", "any"])
def test_the_distance_kernel_follows_the_definition(metric, missing):
    system = prepare(*hard_table(5, 201), 0.1, missing=missing)[1]
    subsets, rows = np.tri(8, 7, -1, bool)[:, ::-1].copy(), np.arange(0, 201, 7)
    points = metrics.Points(*map(torch.tensor, (system.values, system.nominal, system.labels)))
    expected = metrics.distances(points, torch.tensor(subsets), metric, torch.tensor(rows))
    found = distances_cpu.distances(system.values, system.nominal, subsets, metric, rows)
    np.testing.assert_allclose(found, expected, 1e-14)


def test_the_kernel_across_chunks(device):
    random = np.random.default_rng(0)
    X, y = random.random((4500, 5)), np.sort(random.integers(0, 2, 4500))
    for subset in [0, 1, 2], [0, 1, 2, 3, 4]:
        near = cdist(X[y == 0][:, subset], X[y == 1][:, subset]) <= 0.06
        found = rough.positive_region(X, y, subset, 0.06, device=device)
        assert np.array_equal(found, ~np.concatenate([near.any(1), near.any(0)]))


@pytest.mark.parametrize("metric", ["l1", "l2"])
def test_many_subsets_with_many_candidates(device, metric):
    random = np.random.default_rng(0)
    X, y, subsets = (
        random.normal(size=(2200, 16)),
        random.integers(0, 2, 2200),
        random.random((24, 16)) < 0.7,
    )
    radius, expected = {"l1": 4.5, "l2": 1.8}[metric], []
    for subset in subsets:
        near = cdist(X[y == 0][:, subset], X[y == 1][:, subset], METRICS[metric]) <= radius
        expected.append(2200 - near.any(0).sum() - near.any(1).sum())
    assert (
        rough.positive_count(X, y, subsets, radius, metric=metric, device=device).tolist()
        == expected
    )


def test_a_vanishing_radius_is_pawlaks_model():
    random = np.random.default_rng(0)
    X, y = random.integers(0, 3, (40, 7)), random.integers(0, 2, 40)
    assert rough.reducts(X, y, 0) == rough.reducts(X, y, 0.5) == rough.reducts(X, y)


@pytest.mark.parametrize("search", ["genetic", "greedy"])
def test_the_reducer_ignores_units_and_gives_a_true_reduct(device, search):
    X, y = load_wine(return_X_y=True, as_frame=True)
    model = tb.NeighborhoodReducer(search=search, device=str(device)).fit(X, y)
    assert 2 <= len(model.reduct_) <= 7
    assert model.reduct_ in rough.reducts(scaled(X), y, model.radius_)
    with torch.device("meta"):
        assert (
            model.reduct_
            == tb.NeighborhoodReducer(search=search, device=str(device))
            .fit(X * 2.0 ** np.arange(13), y)
            .reduct_
        )
    assert "ash" in model.set_params(required=["ash"]).fit(X, y).reduct_


@pytest.mark.parametrize("kind", [tb.RoughReducer, tb.NeighborhoodReducer])
def test_reducers_lead_a_pipeline_and_solve_parity(plots, kind):
    X, y = plots
    pipeline = make_pipeline(kind(), tb.RoughRuleClassifier()).fit(X[:180], y[:180])
    assert {"soil", "depth"} <= set(pipeline[0].get_feature_names_out())
    assert pipeline[0].transform(X).dtypes.equals(X.dtypes[pipeline[0].get_support()])
    assert pipeline.score(X[180:], y[180:]) > 0.9
    bits = np.arange(64)[:, None] >> np.arange(6) & 1
    assert kind().fit(bits, bits[:, 1:4].sum(1) % 2).reduct_ == ("x1", "x2", "x3")
    assert kind().fit(bits, np.zeros(64)).reduct_ == ()


@pytest.mark.parametrize("tolerance", [0, 0.05])
def test_a_search_on_a_sample_ends_in_a_reduct_of_all_rows(device, tolerance):
    X = np.random.default_rng(0).random((3000, 8))
    y = X[:, :3].sum(1) > 1.5
    model = tb.NeighborhoodReducer(0.03, tolerance=tolerance, device=str(device)).fit(X, y)
    assert model.reduct_ in model.reducts(X, y)


@pytest.mark.parametrize("search", ["genetic", "greedy"])
@pytest.mark.parametrize(("metric", "tolerance"), [("l2", 0), ("l1", 0.05), ("chebyshev", 0)])
def test_a_search_on_a_wide_table_ends_in_a_true_reduct(device, search, metric, tolerance):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(500, 70)), np.arange(500) % 3
    X[1] = X[0]  # two rows that no column keeps apart
    X = scaled(pd.DataFrame(X)).to_numpy()
    options = {"metric": metric, "tolerance": tolerance, "device": str(device)}
    model = tb.NeighborhoodReducer(search=search, n_repaired=2, **options)
    with torch.device("meta"):
        model.fit(X, y)
    assert isinstance(prepare(X, y, model.radius_)[1].sketch(), Rivals)

    def count(subset):
        near = cdist(X[:, subset], X[:, subset], METRICS[metric]) <= model.radius_
        return (~(near & (y[:, None] != y)).any(1)).sum()

    kept, target = np.flatnonzero(model.support_), count(np.arange(70)) - 500 * tolerance
    assert model.dependency_ * 500 == pytest.approx(count(kept))
    assert count(kept) >= target > max(count(kept[kept != column]) for column in kept)


def test_the_core_of_a_wide_table():
    X = np.zeros((4, 500))
    X[1, 3] = X[2, 499] = X[3, 130] = X[3, 300] = 1
    assert rough.core(X, [0, 1, 1, 1]) == rough.core(X, [0, 1, 1, 1], 0.5) == (3, 499)


def test_the_default_radius_reduces_a_narrow_table():
    assert len(tb.NeighborhoodReducer().fit(*load_iris(return_X_y=True)).reduct_) < 4
