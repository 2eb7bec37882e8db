from functools import reduce
from operator import and_, or_

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close
from test_evidence import backend  # noqa: F401

from torchbelief import evidence
from torchbelief.evidence import _fused, mass

seeds, sizes = st.integers(0, 2**32 - 1), st.integers(1, 6)
RULES = [mass.conjunctive, mass.disjunctive, mass.dempster, mass.yager, mass.murphy, mass.cautious]


def sources(seed, n_sources, n_elements, sparse=True):
    random = np.random.default_rng(seed)
    masses = random.random((n_sources, 2**n_elements)) + 0.05
    if sparse:
        masses[:, :-1] *= random.random((n_sources, 2**n_elements - 1)) < 0.4
    return masses / masses.sum(1, keepdims=True)


def pairwise(masses, join):
    def step(first, second):
        sets = np.arange(len(first))
        return np.bincount(join(sets[:, None], sets).ravel(), np.outer(first, second).ravel())

    return reduce(step, masses)


@pytest.fixture
def case(cases, device):
    def read(name):
        inputs, expected = cases[name]["inputs"], cases[name]["expected"]

        def make(*focal):
            options = {"dtype": torch.float64, "device": device}
            return torch.stack(
                [mass.from_dict(m, inputs["frame"], **options) for m in focal]
            ).squeeze(0)

        return inputs, expected, make

    return read


@pytest.mark.parametrize("name", ["ds-two-sources", "ds-cautious", "ds-zadeh"])
def test_two_source_cases(case, name):
    inputs, expected, make = case(name)
    for rule, focal in expected.items():
        assert_close(getattr(mass, rule)(make(inputs["m1"], inputs["m2"])), make(focal))


def test_measure_case(case):
    inputs, expected, make = case("ds-transforms")
    m = make(inputs["m"])
    for key, measure in ("bel", mass.belief), ("pl", mass.plausibility), ("q", mass.commonality):
        places = [mass.subset(elements, "abcd") for elements in expected[key]]
        assert_close(measure(m)[places], list(expected[key].values()), 1e-12)
    assert_close(mass.pignistic(m), list(expected["pignistic"].values()), 1e-12)
    assert_close(
        mass.condition(m, mass.subset("ad", "abcd")), make(expected["conditioned_on_ad"]), 1e-12
    )


def test_discounting_case(case):
    inputs, expected, make = case("ds-discounting")
    m, by_context = make(inputs["m"]), list(inputs["contextual_reliability"].values())
    assert_close(mass.discount(m, inputs["reliability"]), make(expected["discounted"]), 1e-12)
    assert_close(mass.contextual_discount(m, by_context), make(expected["contextual"]), 1e-12)


def test_many_source_cases(case):
    inputs, expected, make = case("ds-five-sensors")
    for rule, answers in expected.items():
        for n, answer in zip(inputs["first_n"], answers, strict=True):
            assert_close(getattr(mass, rule)(make(*inputs["masses"][:n]))[[1, 2, 4]], answer, 1e-4)
    inputs, expected, make = case("ds-hundred-sources")
    assert_close(mass.dempster(make(*[inputs["m"]] * 100)), make(expected["dempster"]))
    inputs, expected, make = case("er-rule-power-set")
    combined = mass.er_rule(make(*inputs["masses"]), inputs["weights"], inputs["reliabilities"])
    assert_close(combined, make(expected["combined"]))


@given(seeds, st.integers(1, 4), sizes)
def test_rules_equal_sums_over_pairs(tensor, seed, n_sources, n_elements):
    masses = sources(seed, n_sources, n_elements)
    meet, mean = pairwise(masses, and_), pairwise([masses.mean(0)] * n_sources, and_)
    assert_close(mass.conjunctive(tensor(masses)), meet)
    assert_close(mass.disjunctive(tensor(masses)), pairwise(masses, or_))
    assert_close(mass.dempster(tensor(masses)), [0, *meet[1:] / meet[1:].sum()])
    assert_close(mass.murphy(tensor(masses)), [0, *mean[1:] / mean[1:].sum()])
    assert_close(mass.yager(tensor(masses)), [0, *meet[1:-1], meet[-1] + meet[0]])


@given(seeds, sizes)
def test_measures_equal_their_definitions(tensor, seed, n_elements):
    (m,), sets = sources(seed, 1, n_elements), np.arange(2**n_elements)
    common = sets[:, None] & sets
    assert_close(mass.belief(tensor(m)), ((common == sets) & (sets > 0)) @ m)
    assert_close(mass.plausibility(tensor(m)), (common > 0) @ m)
    assert_close(mass.commonality(tensor(m)), (common == sets[:, None]) @ m)
    members = sets >> np.arange(n_elements)[:, None] & 1
    assert_close(mass.pignistic(tensor(m)), members / members.sum(0).clip(1) @ m / (1 - m[0]))


@given(seeds, sizes)
def test_the_cautious_rule_ignores_repeats_and_order(tensor, seed, n_elements):
    masses = tensor(sources(seed, 2, n_elements))
    assert_close(mass.cautious(masses[[0, 0]]), masses[0])
    assert_close(mass.cautious(masses[[1, 0, 1]]), mass.cautious(masses))


def test_single_grades_agree_with_their_own_functions_at_10_000_sources(tensor):
    shares = tensor(np.random.default_rng(0).dirichlet([50, 50, 50, 800], 10_000))
    beliefs, weights = shares[:, :3], 3 * shares[:, 0]
    masses = mass.from_belief(evidence.Belief(beliefs, shares[:, 3]))
    assert_close(mass.dempster(masses), mass.from_belief(evidence.dempster(beliefs)))
    assert_close(mass.dempster(masses.float()), mass.dempster(masses), 1e-4)
    expected = mass.from_belief(evidence.er_rule(beliefs, weights, weights))
    assert_close(mass.er_rule(masses, weights, weights), expected)
    for rule in RULES:
        assert_close(rule(masses.float()).sum(), 1, 1e-5)


def test_batches_and_gradients(tensor):
    def er_rule(masses):
        return mass.er_rule(masses, [0.3, 0.9], [0.5, 0.2])

    def conditioned(masses):
        return mass.condition(masses, torch.tensor([3, 6]))

    def discounted(masses):
        return mass.contextual_discount(mass.discount(masses, [0.9, 0.5]), [0.2, 0.7, 1])

    scores = tensor(sources(0, 4, 3, sparse=False).reshape(2, 2, 8)).log().requires_grad_()
    measures = mass.belief, mass.plausibility, mass.commonality, mass.pignistic
    for function in *RULES, *measures, er_rule, conditioned, discounted:
        masses = scores.softmax(-1)
        assert_close(function(masses)[1], function(masses[1]))
        assert function(masses.float()).dtype == torch.float32
        assert len(function(masses[:0])) == 0
        assert torch.autograd.gradcheck(
            lambda s, f=function: f(s.softmax(-1)), scores, nondet_tol=1e-12
        )


@pytest.mark.parametrize("n_elements", [3, 4, 11])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_kernels_follow_the_definition(request, n_elements, dtype):
    masses = torch.tensor(sources(0, 30, n_elements), dtype=dtype).view(2, 5, 3, -1)[:, ::2]
    shares = torch.tensor([[0, 0.3, 1], [1, 0.5, 0.9]], dtype=torch.float64)
    calls = dict.fromkeys(("belief", "plausibility", "commonality"), (_fused.measure, ()))
    calls |= dict.fromkeys(("pignistic", "normalize"), (_fused.measure, ()))
    calls |= {rule.__name__: (_fused.join_masses, ()) for rule in RULES[:-1]}
    for name, (kernel, given_) in (calls | {"er_rule": (_fused.join_masses, shares)}).items():
        fused = kernel(name, masses, *given_)
        if request.getfixturevalue("backend") == "definition":
            assert fused is None
            continue
        plain = getattr(mass, name)(masses.clone().requires_grad_(), *given_).detach()
        torch.testing.assert_close(
            fused, plain, rtol=0, atol=2e-7 if dtype.itemsize == 4 else 1e-13
        )


@pytest.mark.parametrize("function", [*RULES, mass.belief, mass.pignistic, mass.normalize])
@pytest.mark.parametrize(
    ("wrong", "message"), [(-0.125, "negative"), (np.nan, "nan"), (0.2, "sum")]
)
def test_one_bad_mass_in_a_batch(tensor, function, wrong, message):
    masses = tensor(np.full((3, 2, 8), 0.125))
    masses[2, 1, 3], masses[2, 1, 4] = wrong, 0.375 if wrong < 0 else 0.125
    with pytest.raises(ValueError, match=rf"{message}.*\[2, 1"):
        function(masses)


def test_discounts_broadcast_and_have_gradients(tensor):
    m, trust = tensor(sources(0, 1, 3)[0]), tensor([[0.2, 0.7, 0.9], [0.5, 0.1, 0.4]])
    assert_close(mass.contextual_discount(m, trust)[1], mass.contextual_discount(m, trust[1]))
    assert_close(mass.discount(m, trust)[1, 2], mass.discount(m, 0.4))
    for function in mass.discount, mass.contextual_discount:
        assert torch.autograd.gradcheck(
            lambda own, f=function: f(m, own), trust.requires_grad_(), check_forward_ad=True
        )


def test_words_as_elements():
    frame = ["car", "truck", "bike"]
    m = mass.from_dict({"car": 0.5, ("bike", "car"): 0.25, frozenset(frame): 0.25}, frame)
    assert mass.to_dict(m, frame) == {("car",): 0.5, ("car", "bike"): 0.25, tuple(frame): 0.25}


def test_total_conflict(tensor):
    opposed = tensor(np.eye(8)[[1, 6]])
    assert_close(mass.dempster(opposed, on_total_conflict="ignorance"), np.eye(8)[7])
    for undefined in mass.dempster, lambda m: mass.pignistic(mass.conjunctive(m)):
        with pytest.raises(ValueError, match="total conflict"):
            undefined(opposed)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mass.belief([0.5, 0.25, 0.25]), r"2\*\*N"),
        (lambda: mass.belief([0, 0.5, 0.2, 0.2]), "sum to 1"),
        (lambda: mass.belief([0, np.nan, 0.5, 0.5]), "found nan"),
        (lambda: mass.dempster([0, 0.5, 0.2, 0.3]), "K, 2"),
        (lambda: mass.murphy(torch.empty(0, 4)), "at least one source"),
        (lambda: mass.cautious([[0, 1, 0, 0]]), "whole frame"),
        (lambda: mass.condition([0, 1, 0, 0], 2), "impossible"),
        (lambda: mass.condition([0, 1, 0, 0], 4), "from 1 to 3"),
        (lambda: mass.discount([0, 1, 0, 0], 1.5), "between 0 and 1"),
        (lambda: mass.er_rule([[0, 1, 0, 0]], [2], [1]), "weights must lie between"),
        (lambda: mass.from_dict({"boat": 1}, ["car"]), "'boat' is not in the frame"),
        (lambda: mass.from_dict({0: 1}, range(40)), "1 to 24 elements"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_normalising_near_total_conflict_has_a_finite_gradient():
    given = torch.tensor([1, 1e-22, 2e-22, 0], requires_grad=True)
    (gradient,) = torch.autograd.grad(mass.normalize(given)[1], given)
    assert_close(gradient / 1e22, [0, 2 / 9, -1 / 9, -1 / 9], 1e-6)
