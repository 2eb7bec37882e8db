"""Gradients, weight learning and the evaluators."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close
from sklearn import metrics
from test_psl import NETWORK, network

from torchbelief.psl import Loss, Model

CLUES = "1: Good(X) = Wet(X) ^{0}  1: Bad(X) = Wet(X) ^{0}  1: !Wet(X) ^{0}"


@pytest.fixture
def clues():
    random, items = np.random.default_rng(0), pd.DataFrame({"item": range(300)})
    truth = random.integers(2, size=300) * 1.0
    observations = {
        "Good": items.assign(value=abs(truth - random.uniform(0, 0.2, 300))),
        "Bad": items.assign(value=random.random(300)),
    }
    return observations, {"Wet": items}, {"Wet": items.assign(value=truth)[:250]}


@pytest.mark.parametrize(
    "method", ["StructuredPerceptron", "Energy", "SquaredError", "BinaryCrossEntropy"]
)
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_gradients_match_finite_differences(method, backend, device):
    observations, targets = network(4)
    grounded = Model(NETWORK.format("^2"), backend=backend).to(device).ground(observations, targets)
    truth = {"Kind": [(0, "x", 0.7), (1, "y", 0.2), (2, "z", 0.4)]}
    loss = Loss(grounded, truth, method, smoothing=1e-4, tolerance=1e-10)
    guess = torch.tensor(
        observations["Guess"]["value"].to_numpy(), device=device, requires_grad=True
    )
    weights = grounded.model.weights.detach().clone().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda g, w: loss({"Guess": g}, w),
        (guess, weights),
        eps=1e-4,
        atol=1e-4,
        nondet_tol=1e-4,
        fast_mode=True,
    )


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_squared_hinges_alone_need_no_further_solve(backend, device, monkeypatch):
    observations, targets = network(4)
    rules = [rule for rule in Model(NETWORK.format("^2")).rules if rule.weight is not None]
    grounded = Model(rules, backend=backend).to(device).ground(observations, targets)

    def values(guess, weights):
        result = grounded.minimum(weights, {"Guess": guess}, tolerance=1e-11)
        monkeypatch.setattr(result.solved, "solve_again", None)
        return result.x

    guess = torch.tensor(observations["Guess"]["value"].to_numpy(), device=device)
    given = guess.requires_grad_(), grounded.model.weights.detach().clone().requires_grad_()
    assert torch.autograd.gradcheck(
        values, given, eps=1e-4, atol=1e-4, nondet_tol=1e-4, fast_mode=True
    )


def test_gradients_in_a_flat_valley():
    # Only the sum of the two targets is settled.
    grounded = Model("1: A(X) + B(X) = Total(X) ^2").ground({"Total": [1]}, {"A": [1], "B": [1]})
    total = torch.tensor([0.8], requires_grad=True)
    x = grounded.solve({"Total": total}).x
    assert_close(torch.autograd.grad(x.sum(), total, retain_graph=True)[0], [1], 1e-3)
    assert 0 <= torch.autograd.grad(x[0], total)[0] <= 1.01


def test_gradients_by_hand():
    # Wet = 3 Hint / (3 + 1), and the hard rule makes Cold equal Hint.
    model = Model("3: Hint(X) -> Wet(X) ^2  1: !Wet(X) ^2  Hint(X) -> Cold(X) .  2: !Cold(X)")
    hint = torch.tensor([0.8], requires_grad=True)
    result = model.ground({"Hint": ["a"]}, {"Wet": ["a"], "Cold": ["a"]}).solve({"Hint": hint})
    (result.tensors["Wet"] + 2 * result.tensors["Cold"]).backward()
    assert_close(hint.grad, [0.75 + 2], 1e-3)
    assert_close(model.weights.grad, [0.8 / 16, -2.4 / 16, 0], 1e-3)


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize(
    "method",
    [
        "SquaredError",
        "BinaryCrossEntropy",
        "StructuredPerceptron",
        "Energy",
        "GridSearch",
        "RandomGridSearch",
        "ContinuousRandomGridSearch",
    ],
)
def test_every_method_trusts_the_good_clue(clues, method, power, device):
    model = Model(CLUES.format(power)).to(device)
    before = model.infer(*clues[:2]).evaluate(clues[2], "Continuous")["mse"]
    trials = {"n_trials": 20} if "Random" in method else {"grid": (0.1, 1)}
    assert model.learn(*clues, method, **trials).weights.argmax() == 0
    if (method, power) != ("StructuredPerceptron", 1):  # it stops at a tie between two clues
        assert model.infer(*clues[:2]).evaluate(clues[2], "Continuous")["mse"] < before / 2


@pytest.mark.parametrize("method", ["SquaredError", "StructuredPerceptron", "GridSearch"])
def test_frozen_weights_stay(clues, method):
    good, bad, prior = Model(CLUES.format(2)).learn(*clues, method, frozen=[0]).weights.tolist()
    assert good == 1
    assert max(bad, prior) < 0.5


def test_a_failure_leaves_the_weights(clues):
    model = Model(CLUES.format(2))
    with pytest.raises(ValueError, match="no target has a true value"):
        model.learn(*clues[:2], {"Wet": [(999, 1.0)]})
    with pytest.raises(ValueError, match="'Hyperband' is not supported"):
        model.learn(*clues, "Hyperband")
    assert model.weights.tolist() == [1, 1, 1]
    model.weights.data[1] = -0.1
    with pytest.raises(ValueError, match=r"Bad\(X\) = Wet\(X\)` is -0.1"):
        model.infer(*clues[:2])


@given(st.integers(0, 999))
def test_evaluators_agree_with_scikit_learn(seed):
    random, atoms = np.random.default_rng(seed), network(12)[1]["Kind"]
    values, labels = random.integers(11, size=36) / 10, random.integers(3, size=12)
    true = np.eye(3)[labels].ravel()
    result = Model("1: Kind(A, K) = Guess(A, K) ^2").infer(
        {"Guess": atoms.assign(v=values)}, {"Kind": atoms}
    )
    truth, guess = {"Kind": atoms.assign(v=true)[::-1]}, values >= 0.5
    found = {
        name: result.evaluate(truth, name)
        for name in ("Discrete", "Continuous", "AUCEvaluator", "categorical")
    }
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(true, guess, zero_division=0)
    expected = [f1[1], np.mean(true == guess), precision[1], recall[1], precision[0], recall[0]]
    assert_close(list(found["Discrete"].values()), expected, 1e-9)
    assert found["Continuous"]["mae"] == pytest.approx(metrics.mean_absolute_error(true, values))
    curves = (metrics.precision_recall_curve(*own) for own in [(true, values), (1 - true, -values)])
    expected = [metrics.roc_auc_score(true, values), *(metrics.auc(r, p) for p, r, _ in curves)]
    assert_close(list(found["AUCEvaluator"].values()), expected, 1e-9)
    best = values.reshape(12, 3) == values.reshape(12, 3).max(1, keepdims=True)
    assert found["categorical"]["accuracy"] == pytest.approx(
        np.mean(best[range(12), labels] / best.sum(1))
    )


@pytest.mark.parametrize("start", [1, 100_000])
def test_frozen_weights_of_any_size_set_no_scale(start):
    model = Model(f"{start}: Rain(X) -> Wet(X) ^2  1: !Wet(X) ^2  1e6: Wet(X) <= 0.9")
    data = (
        {"Rain": [("a", 0.8), ("b", 0.2)]},
        {"Wet": ["a", "b"]},
        {"Wet": [("a", 0.4), ("b", 0.1)]},
    )
    assert_close(model.learn(*data, frozen=[1, 2]).weights, [1, 1, 1e6], 0.1)
