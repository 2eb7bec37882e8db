from dataclasses import FrozenInstanceError

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close, distribution, fold

from torchbelief.evidence import (
    Belief,
    _fused,
    combine,
    dempster,
    discount,
    er_rule,
    to_beliefs,
    utility,
    utility_bounds,
)

seeds = st.integers(0, 2**32 - 1)


@pytest.fixture(scope="module", params=["definition", "kernels"], autouse=True)
def backend(request):
    """Every test of a module that has this fixture runs both ways."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param != "kernels":
            patch.setattr(_fused, "_DTYPES", {})
        yield request.param


def sources(seed, n_sources, n_grades):
    return np.random.default_rng(seed).dirichlet(np.ones(n_grades + 1), n_sources)[:, :-1]


def masses(result):
    return torch.cat([result.belief, result.ignorance[..., None]], -1)


def test_published_experts(cases, tensor):
    case = cases["er-three-experts"]
    result = combine(tensor(case["inputs"]["beliefs"]), case["inputs"]["weights"])
    assert_close(
        masses(result), [*case["expected"]["beliefs"], case["expected"]["ignorance"]], 1e-8
    )


def test_published_transform(cases, tensor):
    case = cases["input-transform"]
    alpha = to_beliefs(tensor(case["inputs"]["x"]), case["inputs"]["refs"])
    assert_close(alpha, case["expected"]["alpha"], 1e-12)


@pytest.mark.parametrize(
    ("name", "completeness"),
    [("brb-conjunctive", 1), ("brb-disjunctive-sum", 1), ("brb-missing-attribute", 0.5)],
)
def test_incomplete_rules_at_known_activations(cases, tensor, name, completeness):
    inputs, expected = cases[name]["inputs"], cases[name]["expected"]
    result = combine(tensor(inputs["beliefs"]) * completeness, expected["activation"])
    assert_close(masses(result), [*expected["beliefs"], expected["ignorance"]])
    assert_close(utility(result, inputs["utilities"]), expected["output"], 1e-8)


def test_dempster_cases(cases, tensor):
    sensors = cases["ds-five-sensors"]
    beliefs = tensor([list(mass.values()) for mass in sensors["inputs"]["masses"]])
    for n, expected in zip(
        sensors["inputs"]["first_n"], sensors["expected"]["dempster"], strict=True
    ):
        assert_close(dempster(beliefs[:n]).belief, expected, 1e-4)

    zadeh = cases["ds-zadeh"]["inputs"]
    doctors = dempster(tensor([[zadeh[m].get(grade, 0) for grade in "abc"] for m in ("m1", "m2")]))
    assert_close(doctors.belief, [0, 1, 0])
    assert_close(doctors.conflict, 0.9999)

    hundred = cases["ds-hundred-sources"]
    result = dempster(tensor([list(hundred["inputs"]["m"].values())[:5]] * 100))
    assert_close(masses(result), list(hundred["expected"]["dempster"].values()))


@given(seeds, st.integers(1, 12), st.integers(1, 5))
def test_closed_forms_equal_the_recursion(tensor, seed, n_sources, n_grades):
    beliefs = sources(seed, n_sources, n_grades)
    weights = np.random.default_rng(seed).random(n_sources) ** 8
    expected = fold(beliefs, weights / weights.sum())
    assert_close(masses(combine(tensor(beliefs), weights)), np.append(*expected))
    assert_close(masses(dempster(tensor(beliefs))), np.append(*fold(beliefs, np.ones(n_sources))))


@given(seeds)
def test_order_scale_and_idle_sources_change_nothing(tensor, seed):
    beliefs, weights = tensor(sources(seed, 6, 3)), tensor([3, 1, 0, 2, 5, 0])
    kept = [4, 0, 3, 1]
    assert_close(
        masses(combine(beliefs[kept], weights[kept] * 1e-60)), masses(combine(beliefs, weights))
    )


def test_batches_broadcast(tensor):
    beliefs, weights = tensor(sources(0, 24, 3).reshape(2, 3, 4, 3)), tensor(sources(1, 3, 4))
    assert_close(
        masses(combine(beliefs, weights))[1, 2], masses(combine(beliefs[1, 2], weights[2]))
    )
    assert_close(
        masses(combine(beliefs[1, 2], weights))[2], masses(combine(beliefs[1, 2], weights[2]))
    )
    assert_close(masses(dempster(beliefs))[1, 2], masses(dempster(beliefs[1, 2])))
    assert combine(beliefs[:0], weights).belief.shape == dempster(beliefs[:0]).belief.shape


@pytest.mark.parametrize("complete", [True, False])
def test_float32_with_100_000_sources(tensor, complete):
    beliefs = sources(0, 100_000, 4) * [1, 0.9, 0.8, 0.7]
    beliefs /= beliefs.sum(1, keepdims=True) if complete else 1
    weights = np.random.default_rng(1).random(100_000)
    result = combine(tensor(beliefs, torch.float32), tensor(weights, torch.float32))
    assert result.belief.dtype == torch.float32
    assert_close(masses(result), np.append(*fold(beliefs, weights / weights.sum())), 1e-6)


def test_dempster_in_float32_with_100_000_sources(tensor):
    beliefs = tensor(sources(0, 100_000, 3) / 300, torch.float32)
    expected = fold(beliefs.double().cpu().numpy(), np.ones(100_000))
    assert expected[0].max() < 0.9
    assert_close(masses(dempster(beliefs)), np.append(*expected), 1e-6)


def test_gradients(tensor):
    beliefs, weights = (
        tensor(sources(0, 4, 3)).requires_grad_(),
        tensor([1, 2, 2, 0.5]).requires_grad_(),
    )
    assert torch.autograd.gradcheck(lambda b, w: masses(combine(b, w)), (beliefs, weights))
    assert torch.autograd.gradcheck(lambda b: masses(dempster(b)), beliefs)
    shares = [tensor(sources(seed, 1, 4)[0]).requires_grad_() for seed in (1, 2)]
    assert torch.autograd.gradcheck(lambda *a: masses(er_rule(*a)), (beliefs, *shares))
    values = tensor([0.3, 1.7]).requires_grad_()
    assert torch.autograd.gradcheck(to_beliefs, (values, tensor([0, 1, 3]).requires_grad_()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients_at_weights_0_and_1_are_right(tensor, dtype):
    beliefs, weights = [[0.25, 0.75, 0], [0, 0, 1], [0.5, 0, 0.25]], np.array([1.0, 0, 0])
    inputs = tensor(beliefs, dtype).requires_grad_(), tensor(weights, dtype).requires_grad_()
    result = combine(*inputs)
    assert_close(result.belief, beliefs[0], 1e-7)
    result.belief[0].backward()
    assert inputs[0].grad.isfinite().all()
    nudged = [fold(beliefs, (weights + 1e-7 * step) / (1 + 1e-7))[0][0] for step in np.eye(3)]
    assert_close(inputs[1].grad, (np.array(nudged) - 0.25) / 1e-7, 1e-5)


def test_dempster_gradient_at_a_zero_factor(tensor):
    beliefs = np.array([[0.5, 0.5, 0], [0.2, 0.1, 0.6]])
    inputs = tensor(beliefs).requires_grad_()
    dempster(inputs).belief[2].backward()
    nudged = fold(beliefs - [[1e-7, 0, 0], [0, 0, 0]], [1, 1])[0][2]
    assert_close(inputs.grad[0, 0], -nudged / 1e-7, 1e-5)


def test_no_evidence_is_ignorance(tensor):
    weights = tensor([[0, 0], [1, 0]]).requires_grad_()
    result = combine(tensor([[1, 0], [0, 1]]), weights)
    assert_close(masses(result), [[0, 0, 1], [1, 0, 0]])
    assert torch.autograd.grad(result.belief[:, 0].sum(), weights)[0].isfinite().all()
    assert_close(masses(combine(tensor(np.zeros((0, 2))), [])), [0, 0, 1])
    assert_close(masses(dempster(tensor(np.zeros((0, 2))))), [0, 0, 1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_total_conflict_is_not_hidden_by_rounding(tensor, dtype):
    beliefs = tensor([[0.1, 0.2, 0.7, 0, 0], [0, 0, 0, 0.9, 0.1]], dtype)
    with pytest.raises(ValueError, match="total conflict"):
        dempster(beliefs)
    result = dempster(beliefs, on_total_conflict="ignorance")
    assert (result.ignorance, result.conflict, result.belief.sum()) == (1, 1, 0)


@pytest.mark.parametrize(
    ("beliefs", "weights", "message"),
    [
        ([[0.5, 0.5], [0.7, 0.6]], [1, 1], r"sum to at most 1; found 1.3 at index \[1\]"),
        ([[-0.1, 0.5]], [1], "not negative"),
        ([[np.nan, 0.5]], [1], "found nan"),
        ([[0.5, 0.5]], [-1], "weights must be finite and not negative"),
        ([[0.5, 0.5]], [np.inf], "weights must be finite"),
        ([[0.5, 0.5]], [1, 1], "one value per source"),
        ([0.5, 0.5], [1], "shape"),
    ],
)
def test_bad_sources(tensor, beliefs, weights, message):
    with pytest.raises(ValueError, match=message):
        combine(tensor(beliefs), weights)


@given(st.lists(st.floats(-5, 15), min_size=2, max_size=2))
def test_transform_interpolates_and_clamps(tensor, values):
    references = [[0, 1, 10], [-3, 2, 4]]
    expected = [distribution(*pair) for pair in zip(values, references, strict=True)]
    assert_close(to_beliefs(tensor([values]), references)[0], expected)


@pytest.mark.parametrize(
    ("value", "references", "message"),
    [
        (1, [0, 2, 2], "increasing"),
        (1, [0, np.inf], "finite"),
        (np.inf, [0, 1], "infinite"),
        (1, [0], "at least 2"),
    ],
)
def test_bad_transform(tensor, value, references, message):
    with pytest.raises(ValueError, match=message):
        to_beliefs(tensor([value]), references)


def test_large_whole_values_keep_their_precision(device):
    times = torch.tensor([1_700_000_050], device=device)
    assert_close(to_beliefs(times, [1_700_000_000, 1_700_000_100]), [[0.5, 0.5]])


def test_er_rule_case(cases, tensor):
    inputs, expected = (cases["er-rule-weight-reliability"][key] for key in ("inputs", "expected"))
    result = er_rule(tensor(inputs["beliefs"]), inputs["weights"], inputs["reliabilities"])
    assert_close(masses(result), [*expected["beliefs"], expected["ignorance"]])


@given(seeds)
def test_er_rule_spans_dempster_and_combine(tensor, seed):
    beliefs, weights = (
        tensor(sources(seed, 5, 3)),
        np.random.default_rng(seed).dirichlet(np.ones(5)),
    )
    assert_close(masses(er_rule(beliefs, weights, weights)), masses(combine(beliefs, weights)))
    assert_close(
        masses(er_rule(beliefs, [0, *weights[1:]], [1] * 5)), masses(dempster(beliefs[1:]))
    )
    assert_close(masses(er_rule(beliefs, [0] * 5, weights)), [0, 0, 0, 1])


@pytest.mark.parametrize(
    ("weight", "reliability", "name"), [(2, 1, "weights"), (0, np.nan, "reliabilities")]
)
def test_bad_shares(tensor, weight, reliability, name):
    with pytest.raises(ValueError, match=f"{name} must lie between 0 and 1"):
        er_rule(tensor([[0.5, 0.5]] * 2), [1, weight], [1, reliability])


def test_utility_and_discount(tensor):
    result = Belief(tensor([0.1, 0.2, 0.4]), tensor(0.3))
    assert_close(torch.stack(utility_bounds(result, [5, -10, 10])), [-0.5, 5.5])
    assert_close(utility(result, [5, -10, 10]), 2.5)
    assert_close(masses(discount(result, 0.5)), [0.05, 0.1, 0.2, 0.65])
    with pytest.raises(ValueError, match="3 utilities"):
        utility(result, [0, 1])
    for wrong in np.inf, -np.inf, np.nan:
        with pytest.raises(ValueError, match="utilities must be finite"):
            utility(result, [0, wrong, 1])
    with pytest.raises(FrozenInstanceError):
        result.belief = None


@given(st.integers(0, 999), st.sampled_from([torch.float32, torch.float64]), st.integers(1, 9))
def test_the_kernels_follow_the_definition(backend, seed, dtype, n_sources):
    torch.manual_seed(seed)
    beliefs = (9 * torch.randn(2, 30, n_sources, 4, dtype=dtype)).softmax(-1)[..., :3]
    weights, values = torch.rand(2, 30, n_sources) ** 9 + 1e-30, 2 * beliefs.log()
    values[0, 0] = torch.nan
    grids = torch.tensor([-9.0, -2, -1, -0.5]) - torch.rand(3, 1)
    calls = [
        (beliefs, lambda own: combine(own, weights)),
        (beliefs, lambda own: combine(own, weights[0, 0])),
        (beliefs, dempster),
        (beliefs, lambda own: er_rule(own, weights + (weights < 0.1) / 9, weights[0, 0])),
        (values, lambda own: Belief(to_beliefs(own, grids), to_beliefs(own, grids[0]))),
    ]
    for answer in (
        _fused.join(beliefs),
        _fused.join(beliefs, weights.double()),
        _fused.join(beliefs, weights.double(), weights.double()),
        _fused.distribute(values.double(), grids.double(), dtype),
    ):
        assert (answer is not None) == (backend == "kernels")
    for given_, call in calls:
        fused, plain = call(given_), call(given_.clone().requires_grad_())
        for name, field in vars(plain).items():
            assert field is None or torch.allclose(getattr(fused, name), field, 0, 2e-5)
    beliefs[1, 5, 0, 0] = -0.1
    with pytest.raises(ValueError, match=r"not negative.*\[1, 5, 0, 0\]"):
        combine(beliefs, weights)
