"""The device's fused kernel against the float64 definition.

test_triton.py runs this file again in Triton's interpreter, so sizes are small.
"""

import copy

import numpy as np
import pytest
import torch
from reference import assert_close

from torchbelief.rules import EBRB, ebrb_fused
from torchbelief.rules.matching import MATCHINGS

GRID = [0, 0.25, 0.5, 0.75, 1]
GRADES = {"utilities": [0, 0.3, 0.5, 1]}


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def rule_base(tensor, n_rules, references, regression=False, **options):
    random = np.random.default_rng(0)
    targets = random.random(n_rules) if regression else random.choice([0, 1, 3], n_rules)
    rows = tensor(draw(0, n_rules, references))
    return EBRB(
        rows, targets, references, backend="fused", **(GRADES if regression else {}), **options
    )


def draw(seed, n_rows, references):
    random = np.random.default_rng(seed)
    columns = [
        random.integers(0, 3, n_rows) if grid is None else random.uniform(-0.05, 1.05, n_rows)
        for grid in references
    ]
    rows = np.array(columns, dtype=float).T
    rows[random.random(rows.shape) < 0.04] = np.nan
    return rows


def assert_agrees(module, queries, tolerance=2e-5):
    definition = copy.deepcopy(module).double()
    definition.backend = "torch"
    fused, exact = module(queries), definition(queries)
    assert fused.belief.dtype == torch.float32
    assert_close(fused.belief, exact.belief, tolerance)
    assert_close(fused.ignorance, exact.ignorance, tolerance)
    assert fused.second_pass.equal(exact.second_pass)
    return fused


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("matching", MATCHINGS)
def test_mixed_columns_gaps_weights_and_counts(tensor, matching, regression):
    references, random = [None, GRID, [0, 1], [0.5], [0, 0.1, 1]], np.random.default_rng(1)
    module = rule_base(
        tensor,
        211,
        references,
        regression,
        matching=matching,
        attribute_weights=[0.2, 1, 0, 0.5, 0.7],
        rule_weights=random.random(211) * (random.random(211) > 0.1),
        counts=random.integers(1, 4, 211),
    )
    strided = tensor(draw(1, 26, references))[::2]
    strided[0] = torch.nan
    assert_agrees(module, strided)


@pytest.mark.parametrize("sigma", [1e-6, 0.02, 0.1, 5.0])
@pytest.mark.parametrize("regression", [False, True])
def test_from_sharp_to_flat(tensor, sigma, regression):
    module = rule_base(tensor, 150, [GRID] * 2, regression, sigma=sigma)
    assert_agrees(module, torch.cat([tensor(draw(1, 7, [GRID] * 2)), module.rows[:2]]), 1e-4)


def test_near_ties_far_from_every_rule(tensor):
    """Costs in the thousands, which float32 rounds by 1e-3, shared by two rules."""
    rows = np.random.default_rng(0).random((1, 16)).repeat(2, 0)
    rows[:, 0] = 0.3, 0.301
    queries = np.random.default_rng(1).random((8, 16))
    queries[:, 0] = np.linspace(0.26, 0.34, 8)
    module = EBRB(
        tensor(rows), [0, 1], [GRID] * 16, sigma=0.02, honest_ignorance=False, backend="fused"
    )
    assert assert_agrees(module, tensor(queries), 1e-4).belief.min() > 1e-5


@pytest.mark.parametrize("second_pass", [None, 3])
def test_cutoff_and_second_pass(tensor, second_pass):
    module = rule_base(
        tensor, 90, [GRID] * 2, sigma=0.15, min_activation=0.05, second_pass=second_pass
    )
    result = assert_agrees(module, tensor(draw(1, 20, [GRID] * 2)))
    silent = result.second_pass if second_pass else result.ignorance == 1
    assert 0 < silent.sum() < 20


@pytest.mark.parametrize("references", [[GRID], [None]])
@pytest.mark.parametrize(("n_rules", "n_rows"), [(1, 1), (65, 0), (3, 33)])
def test_odd_sizes(tensor, references, n_rules, n_rows):
    result = assert_agrees(
        rule_base(tensor, n_rules, references), tensor(draw(1, n_rows, references))
    )
    assert len(result.belief) == n_rows


def test_many_tiles_of_one_class(tensor):
    rows = np.random.default_rng(0).random((4500, 2))
    module = EBRB(tensor(rows), rows[:, 0] > 0.9, [GRID] * 2, sigma=0.1, backend="fused")
    assert_agrees(module, tensor([[0.9, 0.5], [0.89, 0.1], [0.2, 0.2]]))


def test_changes_to_the_module_are_seen(tensor):
    module, queries = rule_base(tensor, 40, [GRID] * 2), tensor(draw(1, 5, [GRID] * 2))
    module(queries)
    module.log_sigma.data += 0.5
    module.log_attribute_weights.data[0] = -1
    module.log_rule_weights.data[::2] = -2
    assert_agrees(module, queries)
    module.rows.mul_(0.9)
    assert_agrees(module, queries)
    module.matching = "cumulative"
    assert_agrees(module, queries)


def test_the_kernel_runs_by_default_and_only_where_it_can(tensor, monkeypatch, device):
    module, queries = rule_base(tensor, 40, [GRID] * 2), tensor(draw(1, 5, [GRID] * 2))
    kernel, calls = ebrb_fused.kernel_for(device), []
    monkeypatch.setattr(kernel, "infer", lambda *a, run=kernel.infer: calls.append(1) or run(*a))
    module.matching = "reciprocal"
    with torch.enable_grad(), pytest.raises(ValueError, match="no gradients"):
        module(queries)
    with pytest.raises(ValueError, match="float32"):
        copy.deepcopy(module).double()(queries)

    module.backend = "auto"
    with torch.enable_grad():
        assert module(queries).belief.requires_grad
    assert not calls
    monkeypatch.setattr(ebrb_fused, "Definition", None)
    module(queries)
    assert calls == [1]
