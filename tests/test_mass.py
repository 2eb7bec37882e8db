from functools import reduce
from operator import and_, or_

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close

from torchbelief import evidence
from torchbelief.evidence import mass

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


def test_words_as_elements():
    frame = ["car", "truck", "bike"]
    m = mass.from_dict({"car": 0.5, ("bike", "car"): 0.25, frozenset(frame): 0.25}, frame)
    assert mass.to_dict(m, frame) == {("car",): 0.5, ("car", "bike"): 0.25, tuple(frame): 0.25}


def test_total_conflict(tensor):
    opposed = tensor([[0, 1, 0, 0], [0, 0, 1, 0]])
    assert_close(mass.dempster(opposed, on_total_conflict="ignorance"), [0, 0, 0, 1])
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
