"""The torch definition of the extended rule base."""

import copy
from functools import partial

import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close

from torchbelief.evidence import _fused, to_beliefs, utility
from torchbelief.rules import EBRB, activation_weights, chunks, matching_degrees
from torchbelief.rules.inconsistency import inconsistency, liu_weights
from torchbelief.rules.matching import MATCHINGS

REFERENCES = [[0, 0.5, 1], None, [0, 0.2, 0.7, 1], [0, 1]]
EXACT = {"dtype": torch.float64, "honest_ignorance": False}


def table(seed, n_rows):
    random = np.random.default_rng(seed)
    rows = random.uniform(-0.1, 1.1, (n_rows, 4))
    rows[:, 1] = random.integers(0, 2, n_rows)
    rows[random.random(rows.shape) < 0.1] = np.nan
    return rows


def from_case(inputs, tensor, **options):
    rows = tensor(inputs["X"])
    return EBRB(
        rows, inputs["y"], inputs["refs"], utilities=inputs["utilities"], **EXACT, **options
    )


@pytest.mark.parametrize("matching", ["clipped", "scaled", "reciprocal", "gaussian"])
def test_matching_case(cases, tensor, matching):
    case = cases["ebrb-matching-functions"]
    module = from_case(case["inputs"], tensor, matching=matching, sigma=case["inputs"]["sigma"])
    output = utility(module(tensor(case["inputs"]["x"])), module.utilities)
    assert_close(output, case["expected"][f"output_{matching}"])


def test_liu_case(cases, tensor):
    case = cases["ebrb-rule-weights"]
    module = from_case(case["inputs"], tensor)
    assert_close(inconsistency(module), case["expected"]["incons"])
    assert_close(liu_weights(module), case["expected"]["theta"])


def test_liu_weights_of_classes(tensor):
    rows, references = tensor([[0.0], [0.1], [2.0]]), [[0, 1, 2]]
    assert_close(liu_weights(EBRB(rows, [0, 1, 1], references)), [0.5, 0.5, 1])
    assert_close(liu_weights(EBRB(rows[[0, 0, 2]], [0, 0, 1], references)), [1, 1, 1])


@given(st.integers(0, 1000), st.sampled_from(MATCHINGS), st.booleans())
def test_module_equals_loops(tensor, seed, matching, regression):
    random = np.random.default_rng(seed)
    rows, queries, targets = table(seed, 12), table(seed + 1, 3), random.uniform(0, 3, 12)
    theta, delta = random.random(12), random.random(4) * [1, 1, 1, seed % 2]
    targets = targets if regression else targets.round()
    module = EBRB(
        tensor(rows),
        targets,
        REFERENCES,
        n_classes=4,
        utilities=[0, 1, 2, 3] if regression else None,
        matching=matching,
        sigma=0.4,
        rule_weights=theta,
        attribute_weights=delta,
        second_pass=None,
        **EXACT,
    )
    consequents = [reference.distribution(target, [0, 1, 2, 3]) for target in targets]
    for query, belief in zip(queries, module(tensor(queries)).belief, strict=True):
        activation = theta * reference.matches(query, rows, REFERENCES, matching, 0.4, delta)
        assert_close(belief, reference.infer(activation, consequents) if activation.any() else 0)


@pytest.mark.parametrize("matching", MATCHINGS)
def test_public_functions_equal_loops(tensor, matching):
    rows, grid = np.random.default_rng(0).random((9, 3)), [0, 0.4, 1]
    queries, delta = np.array([[[0.3, np.nan, 0.9]], [rows[0]]]), [2, 1, 0.5]
    inputs, antecedents = to_beliefs(tensor(queries), grid), to_beliefs(tensor(rows), grid)
    degrees = matching_degrees(inputs, antecedents, matching, sigma=0.5, attribute_weights=delta)
    expected = np.array(
        [[reference.matches(q[0], rows, [grid] * 3, matching, 0.5, delta)] for q in queries]
    )
    assert_close(degrees, expected)

    fired = expected * np.arange(9) / 8 * (expected * np.arange(9) / 8 > 0.01)
    weights = activation_weights(degrees.log(), tensor(np.arange(9) / 8).log(), min_activation=0.01)
    assert_close(weights, fired / fired.sum(-1, keepdims=True).clip(1e-300))


@pytest.mark.parametrize("matching", ["gaussian", "cumulative"])
@pytest.mark.parametrize(
    ("n_rules", "n_attributes", "n_grades"), [(1, 1, 2), (70, 45, 5), (9, 2, 130)]
)
def test_the_matching_kernel_follows_the_definition(matching, n_rules, n_attributes, n_grades):
    torch.manual_seed(0)
    values, grid = torch.rand(n_rules + 12, n_attributes), torch.linspace(0, 1, n_grades)
    values[::5, -1] = torch.nan
    beliefs, delta = to_beliefs(values, grid), torch.rand(n_attributes)
    inputs, rules = beliefs[:12].unflatten(0, (3, 4))[:, ::2], beliefs[12:]
    assert _fused.log_match(inputs, rules, delta.double(), 0.4, False) is not None
    match = partial(matching_degrees, matching=matching, attribute_weights=delta, log=True)
    exact = match(inputs.double(), rules).float()
    torch.testing.assert_close(match(inputs, rules), exact, rtol=3e-6, atol=1e-6)
    for wrong, given_ in ((-0.5, 0), (1.5, 1), (torch.nan, 1)):
        spoiled = [inputs.clone(), rules.clone()]
        spoiled[given_][-1, -1, -1] = wrong
        with pytest.raises(ValueError, match="beliefs must"):
            match(*spoiled)


def test_matching_in_chunks_keeps_its_gradients(tensor, monkeypatch):
    monkeypatch.setattr(chunks, "_CELLS", {"cpu": 1, "cuda": 1})
    values = tensor(np.random.default_rng(0).random((10, 2))).requires_grad_()

    def degrees(own):
        beliefs = to_beliefs(own, [0, 0.5, 1])
        return matching_degrees(beliefs, beliefs[:3], sigma=0.5)

    assert_close(degrees(values).diagonal(), [1, 1, 1])
    assert torch.autograd.gradcheck(degrees, values, check_forward_ad=True)


@pytest.mark.parametrize("matching", ["gaussian", "scaled"])
def test_beliefs_do_not_drift_at_200_attributes(tensor, matching):
    rows, references = np.random.default_rng(0).random((9, 200)), [[0, 1]] * 200
    module = EBRB(tensor(rows[1:]), [0, 1] * 4, references, matching=matching, sigma=0.5, **EXACT)
    activation = reference.matches(rows[0], rows[1:], references, matching, 0.5)
    assert activation.sum() < 1e-20
    assert_close(module(tensor(rows[0])).belief, reference.infer(activation, np.eye(2)[[0, 1] * 4]))


def test_cutoff_second_pass_and_activation_rate(tensor):
    rows, labels, references = (
        np.array([[0.0], [0.1], [0.2], [0.3], [1]]),
        [0, 0, 1, 1, 2],
        [[0, 1]],
    )
    module = EBRB(
        tensor(rows), labels, references, sigma=0.1, min_activation=0.1, second_pass=3, **EXACT
    )
    near, lonely = [0.02], [0.6]
    result = module(tensor([near, lonely]))
    assert result.second_pass.tolist() == [False, True]
    first = reference.matches(near, rows, references, "gaussian", 0.1)
    second = reference.matches(lonely, rows, references, "gaussian", 1.0) * [0, 0, 1, 1, 1]
    assert_close(result.belief[0], reference.infer(first * (first > 0.1), np.eye(3)[labels]))
    assert_close(result.belief[1], reference.infer(second, np.eye(3)[labels]))
    assert_close(module.activation_rate(tensor([near, lonely])), [(first > 0.1).mean(), 0])
    assert set(module.strongest_rules(tensor([lonely]), 3)[1][0].tolist()) == {2, 3, 4}

    module.second_pass = 1
    assert_close(module(tensor([0.65])).belief, [0, 0.5, 0.5])  # a tie is kept
    module.second_pass = None
    assert_close(module(tensor([near, lonely])).ignorance, [0, 1])


@pytest.mark.parametrize("sigma", [0.02, 0.3])
def test_dynamic_activation_equals_loops(tensor, sigma):
    random = np.random.default_rng(0)
    rows, labels, references = random.random((30, 2)), random.integers(0, 3, 30), [[0, 0.5, 1]] * 2
    module = EBRB(
        tensor(rows),
        labels,
        references,
        sigma=sigma,
        activation="dynamic",
        second_pass=None,
        **EXACT,
    )

    def consistency(activation):
        return np.bincount(labels[activation > 0]).max() / (activation > 0).sum()

    for query in random.random((25, 2)):
        match = reference.matches(query, rows, references, "gaussian", sigma)
        sharper, softer = (
            [a for a in (match**p * (match**p > 1e-4) for p in powers) if a.any()]
            for powers in ([1, 1.5, 2, 3, 4, 6, 8], [0.5, 0.25])
        )
        chosen = [max(sharper, key=consistency)] if sharper else softer
        expected = reference.infer(chosen[0], np.eye(3)[labels]) if chosen else 0
        assert_close(module(tensor(query)).belief, expected)


def test_counts_are_copies(tensor):
    rows, labels, counts = table(0, 6), np.array([0, 1, 0, 1, 2, 2]), [3, 1, 1, 2, 1, 4]
    options = {"min_activation": 0.01, "second_pass": 4, **EXACT}
    counted = EBRB(tensor(rows), labels, REFERENCES, counts=counts, **options)
    copied = EBRB(tensor(rows.repeat(counts, 0)), labels.repeat(counts), REFERENCES, **options)
    assert_close(counted(tensor(table(1, 40))).belief, copied(tensor(table(1, 40))).belief)
    assert_close(liu_weights(counted).cpu().numpy().repeat(counts), liu_weights(copied))


@pytest.mark.parametrize("matching", MATCHINGS)
def test_gradients(tensor, matching):
    rows = np.nan_to_num(table(0, 10))
    module = EBRB(
        tensor(rows),
        np.linspace(0, 1, 10),
        REFERENCES,
        utilities=[0, 0.5, 1],
        matching=matching,
        attribute_weights=[1, 0.5, 0.3, 0.8],
        dtype=torch.float64,
    )
    names = [name for name, _ in module.named_parameters()]

    def beliefs(number, *parameters):
        x = torch.cat([number, tensor([[1, np.nan, 0.3]] * 2)], 1)
        return torch.func.functional_call(
            module, dict(zip(names, parameters, strict=True)), x
        ).belief

    inputs = tensor([[0.3], [1.2]]).requires_grad_(), *module.parameters()
    assert torch.autograd.gradcheck(beliefs, inputs, nondet_tol=1e-12)

    own = tensor([*rows, [np.nan] * 4]).requires_grad_()  # distance 0, and nothing known
    module(own).belief[:, 0].sum().backward()
    assert all(t.grad.isfinite().all() for t in (own, module.log_attribute_weights))


def test_chunks_change_neither_values_nor_gradients(tensor, monkeypatch):
    module = EBRB(tensor(table(0, 30)), np.arange(30) % 3, REFERENCES, dtype=torch.float64)

    def run():
        belief = module(tensor(table(1, 50))).belief
        return belief, *torch.autograd.grad(belief[:, 0].sum(), list(module.parameters()))

    whole = run()
    monkeypatch.setattr(chunks, "_CELLS", {"cpu": 1})
    for chunked, expected in zip(run(), whole, strict=True):
        assert_close(chunked, expected)


def test_trains_behind_a_network(device):
    torch.manual_seed(0)
    x = torch.randn(200, 5).to(device)
    y = (x[:, 0] + x[:, 1] > 0).long()
    rules = EBRB([[-1.0], [1.0]], [0, 1], [[-3, 3]], sigma=0.5, honest_ignorance=False)
    network = torch.nn.Sequential(torch.nn.Linear(5, 1), rules).to(device)
    for _ in range(60):
        network.zero_grad()
        (1 - network(x).belief.gather(1, y[:, None])).square().mean().backward()
        for parameter in network.parameters():
            parameter.data -= parameter.grad
    assert (network(x).belief.argmax(1) == y).float().mean() > 0.95


def test_a_state_dict_carries_the_whole_rule_base(tensor):
    rows = tensor(np.arange(8.0)[:, None])
    first, second = (EBRB(rows * k, np.arange(8) // 4, [[0, 3 * k, 7 * k]]) for k in (1, 10))
    with torch.no_grad():
        first(rows)
        first.load_state_dict(second.state_dict())
        assert_close(first(10 * rows).belief, second(10 * rows).belief, 0)


def test_data_keep_their_precision_when_the_module_is_cast(tensor):
    times = 1.7e9 + np.arange(4.0)[:, None]
    module = EBRB(tensor(times), [0, 1, 0, 1], [times[:, 0]], dtype=torch.float64)
    result = copy.deepcopy(module).float()(tensor(times))
    assert result.belief.dtype == torch.float32
    assert result.belief.argmax(1).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rule_weights": [0, 0]}, "rule_weights are all zero"),
        ({"attribute_weights": [0]}, "attribute_weights are all zero"),
        ({"targets": [0, 0.5]}, "class numbers"),
        ({"targets": [0]}, "targets must have shape"),
        ({"rows": [[0], [np.inf]]}, "infinite"),
        ({"references": [[1, 0]]}, "increasing"),
        ({"references": [[0, 1], [0, 1]]}, "2 attributes"),
        ({"sigma": 0}, "sigma"),
    ],
)
def test_bad_rule_base(change, message):
    with pytest.raises(ValueError, match=message):
        EBRB(**{"rows": [[0], [1]], "targets": [0, 1], "references": [[0, 1]]} | change)
