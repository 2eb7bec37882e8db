"""The classic belief rule base: published cases, the kernel, hierarchies and training."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close, distribution, fold
from sklearn.datasets import load_iris

import torchbelief as tb
from torchbelief.rules import BRB
from torchbelief.rules.descent import descend, slope_of
from torchbelief.rules.examples import Examples
from torchbelief.rules.grid_definition import Definition
from torchbelief.rules.grid_training import PARTS, Misfit
from torchbelief.rules.loss import Loss


@pytest.mark.parametrize(
    "name", ["brb-conjunctive", "brb-disjunctive-sum", "brb-missing-attribute"]
)
@pytest.mark.parametrize("gradients", [True, False])
def test_worked_cases(cases, tensor, name, gradients):
    inputs, expected = cases[name]["inputs"], cases[name]["expected"]
    module = BRB(
        inputs["antecedent_indices"],
        tensor(inputs["beliefs"]),
        inputs["refs"],
        disjunctive="disjunctive" in name,
        completeness_factor=True,
        dtype=torch.float64,
        **{key: inputs[key] for key in ("rule_weights", "attribute_weights", "utilities")},
    )
    with torch.set_grad_enabled(gradients):
        result = module(tensor(inputs["x"]))
    assert_close(result.belief, expected["beliefs"])
    assert_close(result.ignorance, expected["ignorance"])
    assert_close(tb.evidence.utility(result, module.utilities), expected["output"])
    shares, rules = module.strongest_rules(tensor(inputs["x"]), 6)
    assert_close(torch.zeros_like(shares).scatter_add(1, rules, shares)[0], expected["activation"])


def test_initial_beliefs(cases):
    case = cases["initial-rule-base-linear"]
    inputs = case["inputs"]
    module = BRB.grid(
        inputs["refs"],
        inputs["grades_low_to_high"],
        attribute_weights=inputs["attribute_weights"],
        dtype=torch.float64,
    )
    points = torch.tensor(list(itertools.product(*inputs["refs"])))
    assert_close(module(points).belief, case["expected"]["beliefs"])
    known = BRB.grid([[0, 1, 2]], [4, 0], lambda points: points[:, 0] ** 2)
    assert_close(known.consequents.beliefs, [[1, 0], [0.75, 0.25], [0, 1]], 1e-7)


@pytest.mark.parametrize("completeness_factor", [True, False])
def test_incomplete_inputs(cases, tensor, completeness_factor):
    case = cases["brb-incomplete-input"]
    given = tensor([*case["inputs"]["input_distributions"], [0, 0]])
    module = BRB(
        [[0], [1]],
        tensor(np.eye(2)),
        [2],
        completeness_factor=completeness_factor,
        dtype=torch.float64,
    )
    result = module([tb.Belief(given, 1 - given.sum(1))])
    assert_close(result.belief, [*case["expected"]["beliefs"], [0, 0]], case["abs_tol"])


@given(st.integers(0, 10**6), st.sampled_from(["full", "holes", "sparse", "mixed"]))
def test_every_path_is_recursive_er(tensor, device, seed, kind):
    random = np.random.default_rng(seed)
    references, sizes = [[0, 1, 3, 4], 3, [-1, 1], [5.0]], [4, 3, 2, 1]
    named = random.permutation(list(itertools.product(*map(range, sizes))))[
        : 24 if kind == "full" else 16
    ]
    if kind in ("sparse", "mixed"):
        named[random.random(named.shape) < 0.3] = -1
    either = random.random(len(named)) < (kind == "mixed") / 2
    beliefs = random.dirichlet(np.ones(3), len(named)) * random.choice([1, 0.6], (len(named), 1))
    weights, deltas = (
        random.uniform(0.1, 1, len(named)),
        random.permutation([1, 0.4, 0.7, random.choice([0, 1])]),
    )
    rows = random.uniform([-1, 0, -1.5, 4], [5, 3, 1.5, 6], (6, 4)).round(1)
    rows[:, 1], rows[random.random(rows.shape) < 0.15] = rows[:, 1].astype(int) % 3, np.nan

    expected = []
    for row in rows:
        degrees = [
            np.full(size, 1 / size)
            if np.isnan(x)
            else distribution(x, range(own) if own == 3 else own)
            for x, own, size in zip(row, references, sizes, strict=True)
        ]
        matches = []
        for rule, is_or in zip(named, either, strict=True):
            own, delta = (
                np.array([degrees[i][j] for i, j in enumerate(rule) if j >= 0]),
                deltas[rule >= 0],
            )
            matches.append(
                own @ delta / delta.sum() if is_or and delta.any() else np.prod(own**delta)
            )
        activation = weights * matches
        expected.append(
            fold(beliefs, activation / activation.sum())[0] if activation.any() else np.zeros(3)
        )

    backends = (
        ["torch", "fused"] if kind in ("full", "holes") and device.type == "cpu" else ["torch"]
    )
    options = {
        "rule_weights": weights,
        "attribute_weights": deltas,
        "support": weights / 50,
        "dtype": torch.float64,
    }
    with torch.no_grad():
        answers = [
            BRB(
                named, tensor(beliefs), references, disjunctive=either, backend=backend, **options
            ).infer(tensor(rows), rated=True)
            for backend in backends
        ]
    for joint, rate in answers:
        assert_close(joint.belief, expected, 1e-7)
        assert_close(rate, answers[0][1], 1e-7)


def test_only_the_rules_that_can_fire_are_evaluated():
    module = BRB.grid([range(8)] * 4, 2)
    weights = Definition(module).joint(True, *module.queries(torch.rand(5, 4) * 7))[1]
    assert (module.n_rules, weights.shape[-1]) == (4096, 16)


def test_gradients(tensor, device):
    module = BRB.grid(
        [[0, 1, 2], [0, 3, 4, 9]], [0, 1, 5], attribute_weights=[1, 0.5], dtype=torch.float64
    ).to(device)
    module.consequents.loosen(torch.ones(12, dtype=torch.bool, device=device))
    names, values = zip(*module.named_parameters(), strict=True)

    def answer(rows, *values):
        return torch.func.functional_call(
            module, dict(zip(names, values, strict=True)), rows
        ).belief

    assert torch.autograd.gradcheck(
        answer, (tensor([[0.3, 3.5], [1.7, 8]]).requires_grad_(), *values)
    )
    module(tensor([[1, 3], [np.nan, 0], [7, 20]])).belief[:, 0].sum().backward()
    assert all(value.grad.isfinite().all() for value in values)


def test_a_hierarchy_trains_with_a_network(device):
    torch.manual_seed(0)
    x = torch.rand(256, 4, device=device) * 2 - 1
    y = ((x[:, 0] + x[:, 1] > 0) & (x[:, 2] > 0)).long()
    network = torch.nn.Linear(2, 1)
    low, top = BRB.grid([[-1, 0, 1]], [0, 1]), BRB.grid([2, [-1, 0, 1]], 2)
    parts = torch.nn.ModuleList([network, low, top]).to(device)
    before = network.weight.detach().clone()

    def beliefs():
        return top([low(network(x[:, :2]).tanh()), x[:, 2]]).belief

    rates = dict.fromkeys(parts.parameters(), 0.2)

    def loss():
        return torch.nn.functional.nll_loss((beliefs() + 1e-6).log(), y)

    descend(lambda: slope_of(loss, list(rates)), rates, 120)
    assert (beliefs().argmax(1) == y).float().mean() > 0.95
    assert not torch.equal(network.weight, before)


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([24, 16]))
def test_the_training_kernel_has_the_definitions_gradients(seed, regression, n_rules):
    random = np.random.default_rng(seed)
    references = [3, [0, 1, 3, 4], [-1, 1], [5.0]]
    named = random.permutation(list(np.ndindex(3, 4, 2, 1)))[:n_rules]
    beliefs = random.dirichlet(np.ones(3), n_rules) * random.choice([1, 0.6], (n_rules, 1))
    grades = [0, 1, 2] if regression else None
    copies = BRB(named, beliefs, references, utilities=grades, dtype=torch.float64)
    for name, *_ in PARTS.values():
        owner, _, leaf = name.rpartition(".")
        own = copies.get_parameter(name).detach()
        noise = random.normal(size=(2, *own.shape)) * 0.3
        noise[0] = 0  # so that the attribute weights tie for the largest
        setattr(copies.get_submodule(owner), leaf, torch.nn.Parameter(own + torch.tensor(noise)))
    rows = random.uniform([0, -1, -1.5, 4], [3, 5, 1.5, 6], (30, 4))
    rows[:, 0], rows[random.random(rows.shape) < 0.1] = rows[:, 0].astype(int), np.nan
    fields = rows, random.integers(0, 3, 30), np.ones(30), random.random(30)
    examples = Examples(*(torch.tensor(own, dtype=torch.float64) for own in fields))
    loss = Loss(examples, copies, torch.float64)
    misfit, batch = Misfit(copies, loss, examples.rows), loss.lesson(examples).take(slice(None))
    assert misfit.fused
    with torch.no_grad():
        value, gradients = misfit.slope(batch)
    misfit.fused = False
    exact = misfit.slope(batch)
    for own, expected in zip([value, *gradients], [exact[0], *exact[1]], strict=True):
        assert_close(own, expected, 1e-5)


def test_seven_rules_fit_x_sin_x_squared(device):
    x = np.linspace(0, 3, 1000)[:, None]
    between = (x[1:] + x[:-1]) / 2
    model = tb.BRBRegressor([np.linspace(0, 3, 7)], grades=[3, 2, 1, -1, -2.5], device=str(device))
    model.fit(x, (x * np.sin(x**2))[:, 0])
    assert len(model.rules_) == 7
    assert np.mean((model.predict(between) - (between * np.sin(between**2))[:, 0]) ** 2) < 0.0011


@pytest.mark.parametrize("connective", ["and", "or"])
def test_classifying(device, connective):
    X, y = load_iris(return_X_y=True, as_frame=True)
    model = tb.BRBClassifier(connective=connective, n_steps=100, device=str(device)).fit(
        X[::2], y[::2]
    )
    assert model.score(X[1::2], y[1::2]) > 0.9
    assert model.rules_.text.str.contains(f" {connective.upper()} ").all()


def test_only_what_is_asked_for_is_learned(plots, device):
    X, y = plots
    model = tb.BRBClassifier(
        {"depth": [8, 0, 4]}, learn=["beliefs"], n_steps=20, device=str(device)
    )
    model.fit(X[["depth", "soil"]], y)
    assert model.references_ == {"depth": [0, 4, 8]}
    assert_close(model.attribute_weights_, 1)
    assert_close(model.rules_.weight, 1)


def test_cells_without_rows_are_unfamiliar(device):
    x = np.linspace(0, 1, 200)
    model = tb.BRBRegressor(5, learn="beliefs", n_steps=20, device=str(device)).fit(np.c_[x, x], x)
    ignorance = model.predict_belief(
        [[0.4, 0.4], [0.05, 0.95], [11, 1], [np.nan, np.nan]]
    ).ignorance
    assert_close(ignorance, [0, 1, 1, 1], 0.01)


@pytest.mark.parametrize(
    "X",
    [np.random.default_rng(0).random((9, 40)), pd.DataFrame([list(c * 9) for c in "abcdefghi"])],
)
def test_a_huge_grid_is_refused(X):
    with pytest.raises(ValueError, match=r"rules\. The limits .* CompactBRBClassifier"):
        tb.BRBClassifier().fit(X, np.arange(9) % 2)


def test_zero_beliefs_survive_weight_decay():
    module = BRB.grid([[20, 50, 80], [0, 1]], [0, 1, 2], attribute_weights=[1, 0])
    for parameter in module.parameters():
        parameter.data -= 1e-3 * parameter.data
    assert_close(module(torch.tensor([20.0, 1.0])).belief, [1, 0, 0], 1e-6)
