"""The CPU kernel's backward pass, against autograd through the float64 definition."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close
from test_kernels import GRID, draw, rule_base

from torchbelief.rules import About, CompactBRB

REFERENCES = [None, GRID, [0, 1], [0.5], [0, 0.1, 1]]


def on_cpu(values):
    return torch.tensor(values)


def both(module):
    definition = copy.deepcopy(module).double()
    definition.backend = "torch"
    return module, definition


def gradients(module, rows, loss):
    rows = torch.tensor(rows, requires_grad=True)
    return torch.autograd.grad(loss(module(rows)), [rows, *module.parameters()])


def assert_agree(module, rows, loss):
    for fused, exact in zip(*(gradients(own, rows, loss) for own in both(module)), strict=True):
        assert_close(fused, exact, 2e-3 * max(0.1, float(exact.abs().max())))


@given(
    st.integers(0, 999),
    st.booleans(),
    st.sampled_from(["gaussian", "cumulative"]),
    st.sampled_from([0.03, 0.2, 2.0]),
    st.sampled_from([1, 70, 600]),
    st.sampled_from([0, 0.05]),
)
def test_every_gradient(seed, regression, matching, sigma, n_rules, cutoff):
    random = np.random.default_rng(seed)
    module = rule_base(
        on_cpu,
        n_rules,
        REFERENCES,
        regression,
        matching=matching,
        sigma=sigma,
        min_activation=cutoff,
        attribute_weights=[0.2, 1, 0, 0.5, 0.7],
        rule_weights=random.random(n_rules) * (np.arange(n_rules) % 9 != 1),
        counts=random.integers(1, 3, n_rules),
    )
    pull = torch.tensor(random.normal(size=(9, module.n_grades)))
    assert_agree(
        module,
        draw(seed + 1, 9, REFERENCES),
        lambda result: (result.belief * pull).sum() + result.ignorance.sum(),
    )


def test_a_log_loss_reaches_rules_far_behind_the_leader():
    module = rule_base(on_cpu, 20, [GRID] * 2, sigma=0.2, honest_ignorance=False)
    rows = np.random.default_rng(1).random((40, 2))
    assert module(torch.tensor(rows)).belief.amax(1).max() > 1 - 1e-6
    assert_agree(module, rows, lambda result: (result.belief[:, 0] + 1e-6).log().mean())


def test_a_wide_table_on_several_threads():
    references = [GRID] * 140
    module = rule_base(on_cpu, 600, references, sigma=2.0)
    assert_agree(module, draw(1, 300, references), lambda result: result.belief[:, 0].sum())


def test_batched_and_partly_frozen_backward_passes():
    rows, found = torch.tensor([[0.3], [0.6]]), []
    for own in both(rule_base(on_cpu, 30, [GRID], honest_ignorance=False)):
        own.backend = own.backend.replace("fused", "auto")
        own(rows).ignorance.sum().backward()
        own.log_attribute_weights.requires_grad_(False)
        first = torch.autograd.grad(own(rows).belief[:, 0].sum(), own.log_sigma, create_graph=True)
        jacobian = torch.autograd.functional.jacobian
        found.append([*first, jacobian(lambda x, own=own: own(x).belief, rows, vectorize=True)])
    for fused, exact in zip(*found, strict=True):
        assert_close(fused, exact, 1e-4)


@pytest.mark.parametrize(
    "module",
    [
        rule_base(on_cpu, 30, [GRID]),
        CompactBRB([{0: About(0.2, 0, 0.5)}, {0: About(0.8, 0.4, 1)}], np.eye(2), [GRID]),
    ],
    ids=["extended", "compact"],
)
def test_second_derivatives_and_torch_func_take_the_definition(module):
    rows, found = torch.tensor([[0.3], [0.6]]), []
    for own in both(module):
        own.backend, parameters = own.backend.replace("fused", "auto"), list(own.parameters())

        def loss(values, own=own):
            return torch.func.functional_call(own, values, rows).belief[:, 0].square().sum()

        first = torch.autograd.grad(loss({}), parameters, create_graph=True)
        second = torch.autograd.grad(sum(part.square().sum() for part in first), parameters)
        found.append(
            [*first, *second, *torch.func.grad(loss)(dict(own.named_parameters())).values()]
        )
    for fused, exact in zip(*found, strict=True):
        assert_close(fused, exact, 1e-3)
