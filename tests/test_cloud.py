"""The cloud classifier, against the paper's partition and a row-by-row Dempster fold."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close, fold
from sklearn.datasets import load_iris
from sklearn.model_selection import StratifiedKFold, cross_val_score

import torchbelief as tb
from torchbelief.rules import CloudBRB, cloud_membership
from torchbelief.rules.cloud_definition import Definition
from torchbelief.rules.cloud_fused import Fused
from torchbelief.rules.cloud_membership import Memberships
from torchbelief.rules.cloud_training import make_rules
from torchbelief.rules.examples import Examples


@pytest.fixture(scope="module")
def cloud(device):
    return partial(tb.CloudClassifier, device=str(device))


@pytest.fixture(scope="module")
def iris():
    return load_iris(return_X_y=True)


def test_the_papers_partition_of_iris(cloud, iris):
    X, y = iris
    sets = (
        cloud(separation=0.13, min_share=0.12, learning=None)
        .fit(X, y)
        .sets_.groupby("column")
        .centre
    )
    expected = [
        [0.195, 0.347, 0.469, 0.605],
        [0.242, 0.398, 0.554],
        [0.075, 0.547, 0.667, 0.802],
        [0.056, 0.452, 0.583, 0.759],
    ]
    for (_, centres), values, own in zip(sets, X.T, expected, strict=True):
        assert_close((centres - values.min()) / np.ptp(values), own, 6e-4)
    by_frequency = cloud("frequency", min_share=0.03, learning=None).fit(X, y)
    assert by_frequency.sets_.groupby("column").size().tolist() == [3, 3, 3, 4]


@pytest.mark.parametrize(
    ("correct", "expected"), [(True, [0.92054461, 0.01887066]), (False, [0.89228007, 0.10233393])]
)
def test_a_cells_beliefs(tensor, device, correct, expected):
    rows = (-2 * tensor([[0.9], [0.8], [0.7], [0.95]]).log()).sqrt()
    examples = Examples(rows, tensor([0, 0, 0, 1]), tensor([1] * 4), tensor([1] * 4))
    beliefs = make_rules(examples, Memberships([([0], [1])], "cloud", 0, None, device), 2, correct)[
        1
    ]
    assert_close(beliefs[0], expected, 1e-8)


@given(
    st.integers(0, 10**6),
    st.sampled_from(["average", "geometric"]),
    st.sampled_from(["cloud", "triangle"]),
)
def test_inference_is_dempsters_rule(tensor, seed, matching, shape):
    random = np.random.default_rng(seed)
    centres, width = np.array([0, 0.5, 1]), 0.5 if shape == "triangle" else 0.2
    named = random.integers(-1, 3, (9, 3))
    beliefs = random.dirichlet(np.ones(4), 9)[:, :3] * (random.random((9, 3)) < 0.6)
    theta, delta = random.random(9), random.dirichlet(np.ones(3))
    row = np.where(
        random.random(3) < 0.2, np.nan, [*random.uniform(-0.2, 1.2, 2), random.integers(3)]
    )
    module = CloudBRB(
        [(centres, [width] * 3)] * 2 + [3],
        named,
        tensor(beliefs),
        matching=matching,
        shape=shape,
        rule_weights=theta,
        attribute_weights=delta,
        honest_ignorance=False,
        dtype=torch.float64,
    )

    def membership(index, own):
        if index == 2:
            return float(row[2] == own)
        if shape == "triangle":
            return max(0, 1 - abs(np.clip(row[index], 0, 1) - centres[own]) / width)
        return np.exp(-((row[index] - centres[own]) ** 2) / (2 * width**2))

    activations = []
    for rule, weight in zip(named, theta, strict=True):
        used = np.flatnonzero((rule >= 0) & ~np.isnan(row))
        degrees = np.array([membership(index, rule[index]) for index in used])
        match = degrees @ delta[used]
        if matching == "geometric" and len(used):
            match = np.prod(degrees ** (delta[used] / delta[used].sum()))
        activations.append(
            weight * match * (match > (np.exp(-4.5) if matching == "average" else 0))
        )
    belief, ignorance = fold(beliefs * np.array(activations)[:, None], np.ones(9))
    result = module(tensor(row))
    assert_close(result.belief, belief)
    assert_close(result.ignorance, ignorance)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"matching": "average"}, {"matching": "average", "learning": "population", "n_steps": 15}],
)
def test_accuracy_on_iris(cloud, iris, parameters):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    assert cross_val_score(cloud(**parameters), *iris, cv=folds).mean() > 0.93


@pytest.mark.parametrize("learning", ["gradient", "population"])
def test_learning_mends_a_lopsided_rule_base(cloud, learning):
    X = np.random.default_rng(0).random((300, 3))
    y = X[:, 0] > 0.82
    assert cloud(matching="average", learning=None).fit(X, y).score(X, y) < 0.9
    model = cloud(matching="average", learning=learning).fit(X, y)
    assert model.score(X, y) > 0.95
    assert model.attribute_weights_.argmax() == 0


def test_random_clouds_are_seeded_and_ignore_the_batch(cloud, iris):
    X, y = iris
    first, again, other = (
        cloud(random_clouds=True, k_he=0.2, learning=None, random_state=seed).fit(X, y)
        for seed in (0, 0, 1)
    )
    assert_close(first.predict_proba(X)[::-7], again.predict_proba(X[::-7]), 1e-6)
    assert np.abs(first.predict_proba(X) - other.predict_proba(X)).max() > 0.01
    sets = Memberships([([0], [1])], "cloud", 0.1, 5, torch.device("cpu"))
    x = torch.linspace(1, 2, 20_000, dtype=torch.float64)[:, None]
    entropies = x / (-2 * sets.logs(x)).sqrt()
    assert_close([entropies.mean(), entropies.std()], [1, 0.1], 3e-3)


def test_gaps_and_wild_readings_raise_ignorance(cloud, iris):
    X, y = iris
    for model in cloud().fit(X[::2], y[::2]), cloud(matching="average").fit(X[::2], y[::2]):
        assert np.median(model.predict_belief(X[1::2]).ignorance) < 0.05
        assert_close(model.predict_belief(X * np.nan).ignorance, 1, 0)
        assert model.predict_belief(X + np.array([0, 0, 60, 0])).ignorance.min() > 0.5
        assert model.score(X * [np.nan, 1, 1, 1], y) > 0.9


@pytest.mark.parametrize("n_rows", [1, 130])
@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("matching", ["geometric", "average"])
def test_the_training_kernel_has_the_definitions_gradients(matching, gaps, n_rows):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(300, 18))).add_prefix("x")
    X["x1"], X["x5"] = (random.integers(0, n, 300).astype(str) for n in (40, 3))
    y, X = random.integers(0, 3, 300), X.mask(random.random(X.shape) < gaps)
    model = tb.CloudClassifier(matching=matching, n_steps=3).fit(X, y)
    rows, found = torch.tensor(model.columns_.encode(X[:n_rows])), []
    pull = torch.tensor(random.normal(size=(n_rows, 3)))
    for engine, dtype in (Fused, torch.float32), (Definition, torch.float64):
        module = model.module_.to(dtype)
        support = engine(module).support(rows, module.rule_weights, module.attribute_weights)
        found.append(torch.autograd.grad((support * pull).sum(), list(module.parameters())))
    for fused, exact in zip(*found, strict=True):
        assert_close(fused, exact, 1e-4 * float(exact.abs().max()))


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize(
    "options", [{}, {"matching": "average"}, {"partition": "even"}, {"random_clouds": True}]
)
def test_coded_categories_answer_as_listed_ones_do(monkeypatch, device, options, gaps):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(900, 19))).add_prefix("x")
    X["x1"], X["x5"] = (random.integers(0, n, 900).astype(str) for n in (40, 35))
    y, X = X.x0 > 0, X.mask(random.random(X.shape) < gaps)
    X.loc[899] = None
    found = []
    for most in 32, 99:
        monkeypatch.setattr(cloud_membership, "_MOST_LISTED_CATEGORIES", most)
        model = tb.CloudClassifier(learning=None, device=str(device), **options)
        for own in model.fit(X[:600], y[:600]).module_.parameters():
            own.data.copy_(torch.linspace(-1, 1, len(own)))
        assert len(model.module_.memberships.coded) == 2 * (most == 32)
        for backend in "auto", "torch":
            table = model.set_params(backend=backend).predict_table(X[500:]).iloc[:, 1:]
            assert_close(model.predict_table(X[500:501]).iloc[:, 1:], table[:1], 1e-6)
            found.append(table)
    for table in found[:-1]:
        assert_close(table, found[-1], 1e-4)
