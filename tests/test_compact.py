"""The compact rule base: its module, its kernel, and what it learns."""

import math
import re

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close, fold
from sklearn.datasets import load_wine, make_classification, make_friedman1
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import train_test_split

import torchbelief as tb
from torchbelief.rules import About, Among, CompactBRB
from torchbelief.rules.compact_definition import Definition
from torchbelief.rules.compact_fused import Fused
from torchbelief.rules.compact_training import sparsity
from torchbelief.rules.examples import Examples
from torchbelief.rules.loss import Loss

REFERENCES = [[0.0, 1.0, 5.0], None, [-2.0, 2.0], None]


def random_rules(seed, n_rules=7, n_grades=3):
    random = np.random.default_rng(seed)

    def condition(grid):
        if grid is None:
            return Among(random.uniform(0.05, 1, 3).tolist(), random.uniform(0.1, 1))
        centre, (below, above) = random.uniform(grid[0], grid[-1]), random.uniform(0.5, 3, 2)
        return About(centre, centre - below, centre + random.choice([above, math.inf]), 0.3)

    premises = [
        {
            i: condition(grid)
            for i, grid in enumerate(REFERENCES)
            if rule == 0 or random.random() < 0.6
        }
        for rule in range(n_rules)
    ]
    beliefs = random.dirichlet(np.ones(n_grades), n_rules) * random.choice([1, 0.7], (n_rules, 1))
    return premises, beliefs, random.uniform(0.1, 1, n_rules)


def random_rows(seed, n_rows):
    random = np.random.default_rng(seed)
    rows = random.uniform([-1, 0, -3, 0], [6, 3, 3, 4], (n_rows, 4))
    rows[:, 1::2] = rows[:, 1::2].astype(int)
    return np.where(random.random(rows.shape) < 0.15, np.nan, rows)


def match(condition, value, grid):
    if np.isnan(value) or (grid is None and value >= 3):
        return condition.missing
    if grid is None:
        return condition.degrees[int(value)]

    def steps(x):
        j = min(max(np.searchsorted(grid, x), 1), len(grid) - 1)
        return j + (x - grid[j]) / (grid[j] - grid[j - 1])

    offset = steps(np.clip(value, grid[0], grid[-1])) - steps(condition.centre)
    edge = condition.low if offset < 0 else condition.high
    return 0.5 ** ((offset / (steps(edge) - steps(condition.centre))) ** 2)


@given(st.integers(0, 10**6))
def test_the_definition_is_recursive_er(tensor, seed):
    (premises, beliefs, weights), rows = random_rules(seed), random_rows(seed, 4)
    module = CompactBRB(
        premises, tensor(beliefs), REFERENCES, rule_weights=weights, dtype=torch.float64
    )
    joint = module.infer(tensor(rows), rated=False)[0]
    for row, belief, ignorance in zip(rows, joint.belief, joint.ignorance, strict=True):
        activation = weights * [
            math.prod(match(c, row[i], REFERENCES[i]) for i, c in premise.items())
            for premise in premises
        ]
        expected = fold(beliefs, activation / activation.sum())
        assert_close(belief, expected[0], 1e-7)
        assert_close(ignorance, expected[1], 1e-7)


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 63, 65, 1100]), st.sampled_from([1, 2, 40]))
def test_the_kernel_matches_the_definition_with_its_gradients(seed, n_rows, n_rules):
    premises, beliefs, weights = random_rules(seed, n_rules)
    rows = torch.tensor(random_rows(seed, 2 * n_rows))[::2]
    pull = torch.tensor(np.random.default_rng(seed).normal(size=(n_rows, 4))) / max(n_rows, 1)
    found = []
    for options in {"backend": "fused"}, {"dtype": torch.float64}:
        module = CompactBRB(premises, beliefs, REFERENCES, rule_weights=weights, **options)
        joint = module.infer(rows, rated=False)[0]
        shares = torch.cat([joint.belief, joint.ignorance[:, None]], 1)
        gradients = torch.autograd.grad((shares * pull).sum(), list(module.parameters()))
        found.append((shares, *gradients))
    for fused, exact, tolerance in zip(*found, [3e-6] + 5 * [1e-3], strict=True):
        assert_close(fused, exact, tolerance)


def test_gradients_reach_the_input(tensor):
    premises, beliefs, _ = random_rules(0)
    module = CompactBRB(premises, tensor(beliefs), REFERENCES, dtype=torch.float64)
    numbers = tensor([[0.4, 0.3], [3.0, -1.1]]).requires_grad_()

    def answer(x):
        return module(torch.stack([x[:, 0], x.new_ones(2), x[:, 1], x.new_zeros(2)], 1)).belief

    assert torch.autograd.gradcheck(answer, numbers)
    module.backend = "fused"
    with pytest.raises(ValueError, match="no gradient for the input"):
        answer(numbers)


@pytest.mark.parametrize(
    "premise", [{0: About(1, 2, 3)}, {1: About(1, 0, 2)}, {1: Among([2])}, {9: Among([1])}]
)
def test_a_bad_condition_is_named(premise):
    with pytest.raises(ValueError, match="rule 0"):
        CompactBRB([premise], [[1, 0]], REFERENCES)


@pytest.fixture(scope="module")
def wine(device):
    X, rows, y, truth = train_test_split(*load_wine(return_X_y=True, as_frame=True), random_state=0)
    return tb.CompactBRBClassifier(device=str(device)).fit(X, y), X, y, rows, truth


def test_few_short_rules_predict_well(wine):
    model, _, _, rows, truth = wine
    assert model.score(rows, truth) > 0.93
    rules = model.rules_
    assert len(rules) <= 32
    assert rules.n_conditions.mean() <= 5
    assert (rules.text.str.count(" is ") == rules.n_conditions).all()
    assert rules.coverage.sum() == pytest.approx(1, abs=1e-4)
    number = r"-?[\d.]+"
    condition = rf"\S+ is (about {number} \({number} to {number}\)|(above|below) {number})"
    assert rules.text.str.fullmatch(
        rf"IF (anything|{condition}( AND {condition})*) THEN \d \d\.\d\d.*"
    ).all()
    assert_close(model.explain(rows, top=None).groupby("row").share.sum(), 1, 1e-5)


def test_only_printed_conditions_count(wine, device):
    _, X, y, rows, _ = wine
    model = tb.CompactBRBClassifier(4, max_conditions=1.5, device=str(device)).fit(X, y)
    assert len(model.rules_) <= 4
    assert model.rules_.n_conditions.mean() <= 1.5
    printed = set(re.findall(r"(\S+) is ", " ".join(model.rules_.text)))
    others = rows.assign(**{name: 1e6 for name in X if name not in printed})
    pd.testing.assert_frame_equal(model.predict_table(others), model.predict_table(rows))


def test_ignorance_is_honest(wine, device):
    model, X, y, rows, truth = wine
    assert np.median(model.predict_belief(rows).ignorance) < 0.05
    assert_close(model.predict_belief(rows * np.nan).ignorance, 1, 0)
    important = X.columns[int(model.module_.attribute_weights.argmax())]
    far = rows.assign(**{important: X[important].max() + 10 * np.ptp(X[important])})
    assert model.predict_belief(far).ignorance.min() > 0.5
    partial = tb.CompactBRBClassifier(device=str(device)).fit(X[y != 2], y[y != 2])
    assert roc_auc_score(truth == 2, partial.predict_belief(rows).ignorance) > 0.9


def test_a_rare_class_gets_its_own_rules(device):
    X, y = make_classification(9000, 8, n_informative=5, weights=[0.98], flip_y=0, random_state=1)
    model = tb.CompactBRBClassifier(class_weight="balanced", device=str(device)).fit(
        X[:3000], y[:3000]
    )
    forest = RandomForestClassifier(30, class_weight="balanced", random_state=0).fit(
        X[:3000], y[:3000]
    )
    ours, theirs = (balanced_accuracy_score(y[3000:], m.predict(X[3000:])) for m in (model, forest))
    assert (model.rules_.conclusion == 1).any()
    assert ours > max(theirs, 0.8)


def test_regression_withstands_a_wild_target(device):
    X, y = make_friedman1(1500, noise=0.5, random_state=0)
    for first in y[0], 1e4, -1e12:
        model = tb.CompactBRBRegressor(device=str(device)).fit(X[:500], [first, *y[1:500]])
        assert model.score(X[500:], y[500:]) > 0.9


def test_a_gap_can_be_evidence(device):
    random = np.random.default_rng(0)
    fault = random.random(400) < 0.3
    X = pd.DataFrame(
        {"reading": np.where(fault, np.nan, random.random(400)), "noise": random.random(400)}
    )
    model = tb.CompactBRBClassifier(device=str(device)).fit(X[:300], fault[:300])
    assert model.score(X[300:], fault[300:]) > 0.97
    assert model.rules_.text.str.contains("missing|known").any()


def test_identifiers_are_not_memorised(plots, device):
    X, y = plots
    model = tb.CompactBRBClassifier(device=str(device)).fit(X.assign(name=X.index.astype(str)), y)
    assert not model.rules_.text.str.contains("name").any()


@pytest.mark.parametrize("copies", [1, 10, 1000])
def test_a_tiny_table_is_learned_exactly(device, copies):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    model = tb.CompactBRBClassifier(device=str(device)).fit(X, y, [copies] * 4)
    assert model.predict(X).tolist() == y


def test_the_kernels_strain_is_its_definition():
    module, rows = CompactBRB(*random_rules(3)[:2], REFERENCES), torch.tensor(random_rows(3, 100))
    parameters, strain = list(module.conditions.parameters()), torch.linspace(0, 0.02, 100)
    fused = Fused(module).pull_back(rows, np.zeros((4, 100), np.float32), strain.numpy())[:3]
    rules = Definition(module)
    costs = rules.costs(module.conditions.attributes.arrange(rows))
    each = (rules.activations(costs).detach() * costs.clamp(min=1).log().sum(1).T).sum(1)
    for own, exact in zip(fused, torch.autograd.grad(each @ strain, parameters), strict=True):
        assert_close(own, exact, 1e-5)


@pytest.mark.parametrize("kind", ["classes", "probabilities", "values"])
def test_the_losss_slope_is_autograds(kind):
    torch.manual_seed(0)
    shares, targets = torch.rand(2, 4, 9).softmax(1).requires_grad_(), torch.arange(9.0) % 3
    examples = Examples(torch.empty(9, 0), targets, torch.ones(9), torch.rand(9))
    utilities = [0, 0.5, 2] if kind == "values" else None
    module = CompactBRB(*random_rules(0)[:2], REFERENCES, utilities=utilities)
    loss = Loss(examples, module, torch.float32)
    batch = loss.lesson(examples).take(slice(None))
    if kind == "probabilities":
        batch = batch._replace(goals=torch.rand(9, 3).softmax(1))
    value, gradient = loss.slope(shares.detach().numpy(), batch)
    assert_close(value, loss(shares, batch), 1e-6)
    assert_close(gradient, torch.autograd.grad(loss(shares, batch).sum(), shares)[0], 1e-6)


def test_the_lassos_gradient_is_that_of_its_value():
    module = CompactBRB(*random_rules(3)[:2], REFERENCES, dtype=torch.float64)
    values = [own.detach().numpy() for own in module.conditions.parameters()]
    penalty, gradients = sparsity(module, 0.3), list(map(np.zeros_like, values))
    before, random = penalty(gradients), np.random.default_rng(0)
    for own, gradient in zip(values, gradients, strict=True):
        own += (move := random.normal(size=own.shape) * 1e-7)
        after = penalty(list(map(np.zeros_like, values)))
        assert after - before == pytest.approx((move * gradient).sum(), rel=1e-4, abs=1e-14)
        before = after


def test_a_printed_threshold_is_where_the_answer_changes():
    X = pd.DataFrame({"heat": np.random.default_rng(0).normal(60, 10, 2000)})
    y = X.heat > 75
    X.loc[0, "heat"] = 9999
    model = tb.CompactBRBClassifier().fit(X, y)
    assert model.score(X[y], y[y]) > 0.9
    edge = re.search(r"(above|\()\s*([\d.]+)", model.explain(pd.DataFrame({"heat": [79]})).text[0])
    assert 70 < float(edge[2]) < 80


@pytest.mark.parametrize("kind", [tb.CompactBRBRegressor, tb.BRBRegressor, tb.EBRBRegressor])
def test_a_distant_minority_of_targets_is_no_outlier(kind):
    X = np.random.default_rng(0).normal(size=(600, 2))
    y = np.where(X[:, 0] > 0.5, 1000, 10) + X[:, 1]
    assert kind().fit(X, y).score(X, y) > 0.9
