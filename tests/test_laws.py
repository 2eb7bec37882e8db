"""What holds for every estimator, on any table."""

import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_close
from safetensors import safe_open
from safetensors.torch import save_file
from sklearn.base import clone, is_regressor

import torchbelief as tb
from torchbelief.estimators import base
from torchbelief.store import file as model_file

BELIEF_MODELS = [
    tb.CompactBRBClassifier(n_steps=40, distill=False),
    tb.CompactBRBRegressor(n_steps=40),
    tb.EBRBClassifier(),
    tb.EBRBRegressor(),
    tb.BRBClassifier(3, n_steps=10),
    tb.BRBRegressor(3, n_steps=10),
    tb.CloudClassifier(n_steps=10),
    tb.CloudClassifier(matching="average", n_steps=10),
    tb.CloudClassifier.brbcs(),
]
OTHERS = [
    tb.RoughRuleClassifier(),
    tb.CPSLClassifier(n_rounds=3),
    tb.RoughReducer(),
    tb.NeighborhoodReducer(),
    tb.Discretizer(),
]
FIXTURES = sorted((Path(__file__).parent / "data").glob("*-v1.safetensors"))
few = settings(max_examples=8)


def table(seed, n_rows, gaps=0.1, reach=1):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        reach * random.normal(size=(n_rows, 3)) * [1, 1e3, 1e-3], columns=["a", "b", "c"]
    )
    X["kind"] = random.choice(list("pqrstuvw"[: 7 + (reach > 1)]), n_rows)
    return X.mask(random.random(X.shape) < gaps), X.a + X.b / 1e3 + (X.kind < "r")


def fit(model, device):
    X, values = table(0, 300)
    model = clone(model).set_params(
        **({"device": str(device)} if "device" in model.get_params() else {})
    )
    return model.fit(X, values if is_regressor(model) else np.digitize(values, [-0.5, 1]))


def name(model):
    return repr(model).replace(" ", "")


@pytest.fixture(scope="module", params=BELIEF_MODELS, ids=name)
def believer(request, device):
    return fit(request.param, device)


@pytest.fixture(scope="module", params=BELIEF_MODELS[::2] + OTHERS, ids=name)
def fitted(request, device):
    return fit(request.param, device)


def answers(model, X):
    if hasattr(model, "transform"):
        return model.transform(X).astype(str).fillna("").map(hash).to_numpy(float)
    if hasattr(model, "predict_belief"):
        result = model.predict_belief(X)
        return np.c_[result.belief, result.ignorance]
    return model.predict_proba(X)


queries = st.builds(
    lambda *arguments: table(*arguments)[0],
    st.integers(1, 999),
    st.sampled_from([2, 65, 700]),
    st.sampled_from([0, 0.3]),
    st.sampled_from([1, 30]),
)


@few
@given(queries)
def test_beliefs_and_ignorance_sum_to_one_on_each_backend(believer, X):
    found = answers(believer, X)
    assert found.min() >= 0
    assert_close(found.sum(1), np.ones(len(X)), 1e-5)
    plain = pickle.loads(pickle.dumps(believer)).set_params(backend="torch")
    assert_close(answers(plain, X), found, 1e-4)
    assert_close(plain.predict_table(X).iloc[:, 2:], believer.predict_table(X).iloc[:, 2:], 1e-3)


@few
@given(queries, st.integers(0, 99))
def test_order_batches_and_threads_change_nothing(fitted, X, seed):
    random, expected = np.random.default_rng(seed), answers(fitted, X)
    rows, threads = random.permutation(len(X)), torch.get_num_threads()
    assert_close(answers(fitted, X.iloc[rows, random.permutation(4)]), expected[rows], 1e-5)
    assert_close(answers(fitted, X[:1]), expected[:1], 1e-5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "_CELLS_PER_BATCH", {"cpu": 300, "cuda": 300})
        torch.set_num_threads(3)
        try:
            assert_close(answers(fitted, X), expected, 1e-5)
        finally:
            torch.set_num_threads(threads)


@few
@given(queries, st.integers(0, 99))
def test_the_order_of_the_rules_changes_nothing(believer, X, seed):
    module = believer.module_
    order = np.random.default_rng(seed).permutation(module.n_rules).tolist()
    per_rule = (
        "rows",
        "targets",
        "counts",
        "premises",
        "antecedents",
        "beliefs",
        "rule_weights",
        "disjunctive",
        "support",
    )
    shuffled = {
        key: value
        if key not in per_rule
        else [value[i] for i in order]
        if key == "premises"
        else value[order]
        for key, value in module.arguments().items()
    }
    rows = torch.tensor(believer.columns_.encode(X), device=next(module.parameters()).device)
    with torch.no_grad():
        assert_close(type(module)(**shuffled)(rows).belief, module(rows).belief, 1e-4)


def test_changes_to_a_module_are_seen_after_it_has_answered(believer):
    module = pickle.loads(pickle.dumps(believer.module_))
    device, values = next(module.parameters()).device, dict(module.named_parameters())
    rows = torch.tensor(believer.columns_.encode(table(1, 70)[0]), device=device)

    def beliefs(values):
        return torch.func.functional_call(module, values, rows).belief

    torch.func.grad(lambda values: beliefs(values)[:, 0].sum())(values)
    with torch.no_grad():
        moved = {key: own * 0.9 - 0.1 for key, own in values.items()}
        before, expected = beliefs({}), beliefs(moved)
        assert_close(beliefs({}), before, 0)
        for key, own in values.items():
            own.data.copy_(moved[key])
        assert_close(beliefs({}), expected, 1e-6)
        assert_close(pickle.loads(pickle.dumps(module))(rows).belief, expected, 1e-6)


STATES = {
    "CloudBRB": [
        ([([0, 1], [0.4, 0.4])], [[0], [1]], np.eye(2) * 0.9),
        ([([0, 5], [4, 4])], [[1], [0]], np.eye(2) * 0.8),
    ],
    "BRB": [([[0], [1]], np.eye(2), [[0, 1]]), ([[1], [0]], np.eye(2), [[0, 9]])],
    "EBRB": [([[0], [1]], [0, 1], [[0, 1]]), ([[3], [0]], [0, 1], [[0, 9]])],
    "CompactBRB": [
        ([{}, {}], np.eye(2), [[0, 1]]),
        ([{0: (0, -1, 1)}, {0: (4, 2, 6)}], np.eye(2), [[0, 9]]),
    ],
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("family", STATES)
def test_a_loaded_state_replaces_the_whole_model(family, mode):
    with mode():
        module, other = (getattr(tb.rules, family)(*own) for own in STATES[family])
        rows = torch.tensor([[0.5], [3.0]])
        module(rows)
        module.load_state_dict(other.state_dict())
        assert_close(module(rows).belief, other(rows).belief, 0)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_records_the_definition():
    beliefs = torch.rand(4, 3, 2) / 2
    traced = torch.jit.trace(lambda own: tb.evidence.dempster(own).belief, beliefs)
    assert_close(traced(beliefs.flip(0)), tb.evidence.dempster(beliefs).belief.flip(0), 1e-6)


def test_saving_changes_nothing(fitted, tmp_path, device):
    tb.save(fitted, tmp_path / "model")
    loaded, X = tb.load(tmp_path / "model", device), table(1, 200, reach=2)[0]
    assert_close(answers(loaded, X), answers(fitted, X), 0)
    assert not hasattr(fitted, "rules_") or loaded.rules_.equals(fitted.rules_)


def test_each_estimator_has_a_fixture():
    assert {type(tb.load(path)).__name__ for path in FIXTURES} == set(tb._ESTIMATORS)


@pytest.mark.parametrize("model", BELIEF_MODELS + OTHERS, ids=name)
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_no_tensor_is_made_on_the_default_device(model, backend):
    X, model = table(1, 50)[0], clone(model)
    model.set_params(**({"backend": backend} if "backend" in model.get_params() else {}))
    expected = answers(fit(model, "cpu"), X)
    with torch.device("meta"):
        model = fit(model, "cpu")
        assert_close(answers(model, X), expected, 1e-6)
        assert not hasattr(model, "explain") or len(model.explain(X))


def test_tensor_functions_keep_their_device():
    beliefs, weights, X = torch.rand(5, 3, 4) / 4, torch.rand(5, 3), torch.rand(30, 3)
    masses, labels, subsets = torch.rand(5, 8).softmax(1), (X[:, 0] > 0.5).long(), torch.eye(3) > 0
    with torch.device("meta"):
        results = [
            tb.evidence.combine(beliefs, weights).belief,
            tb.evidence.dempster(beliefs).belief,
            tb.evidence.er_rule(beliefs, weights, weights).belief,
            tb.evidence.to_beliefs(X, [0, 0.5, 1]),
            tb.evidence.utility(tb.evidence.dempster(beliefs), [0, 1, 2, 3]),
            tb.evidence.mass.pignistic(masses),
            tb.evidence.mass.plausibility(masses),
            tb.rules.matching_degrees(beliefs, beliefs),
            tb.rules.activation_weights(weights.log(), weights[0].log()),
            tb.rough.distances(X, subsets),
            tb.rough.fitness(X, labels, subsets, radius=0.1, backend="torch"),
        ]
    assert all(own.is_cpu for own in results)


def test_threads_may_share_a_model(fitted):
    model, tables = pickle.loads(pickle.dumps(fitted)), [table(seed, 3000)[0] for seed in range(6)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda X: answers(model, X), tables))
    for X, own in zip(tables, found, strict=True):
        assert_close(own, answers(fitted, X), 1e-5)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_predicts(fitted, device):
    if device.type != "cpu":
        pytest.skip("CUDA does not survive a fork")
    X, threads = table(1, 60_000)[0], torch.get_num_threads()
    torch.set_num_threads(2)
    expected = answers(fitted, X)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_close(answers(fitted, X), expected, 1e-5)
    )
    child.start()
    torch.set_num_threads(threads)
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_an_install_with_nowhere_to_keep_kernels(tmp_path):
    # A file where each cache folder would go stops even the superuser.
    package = tmp_path / "torchbelief"
    shutil.copytree(Path(tb.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for marker in package.rglob("__init__.py"):
        marker.with_name("__pycache__").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull)
    model = Path(__file__).parent / "data" / "cloud-classifier-v1.safetensors"
    line = [sys.executable, "-m", "torchbelief", "predict", model, model.with_suffix(".csv")]
    done = subprocess.run(
        line, cwd=tmp_path, env=os.environ | nowhere, capture_output=True, text=True
    )
    assert done.stdout.startswith("prediction,"), done.stderr


def places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree[:4]):
        yield tree, key
        if isinstance(value, dict | list):
            yield from places(value)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_an_altered_model_file_opens_or_is_refused(path, tmp_path):
    with safe_open(path, "pt") as file:
        metadata, tensors = file.metadata(), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    random, n_refused = np.random.default_rng(0), 0
    others = [
        None,
        -1,
        10**12,
        "x",
        [],
        [[0]],
        {},
        {"tensor": "0"},
        {"array": "none"},
        {"range": [1]},
    ]
    for _ in range(60):
        tree = json.loads(metadata["model"])
        owner, key = (found := list(places(tree)))[random.integers(len(found))]
        owner[key] = others[random.integers(len(others))]
        text = json.dumps(tree)
        save_file(
            tensors,
            tmp_path / "m",
            metadata | {"model": text, "sha256": model_file._checksum(text, tensors)},
        )
        with suppress(ValueError):
            n_refused += 1
            tb.load(tmp_path / "m")
            n_refused -= 1
    assert n_refused > 0


@pytest.mark.parametrize("model", BELIEF_MODELS[:2] + BELIEF_MODELS[4:6], ids=name)
def test_an_altered_rule_table_works_or_is_refused(model):
    written, X = fit(model, "cpu").to_table().astype(object), table(1, 9)[0]
    words = [
        "",
        "?",
        "-1",
        "1e999",
        "nan",
        "x = y",
        ";",
        '"',
        "above 1 (fully 0)",
        "0; 0",
        "9" * 400,
        "or",
        "usual",
    ]
    random, n_refused = np.random.default_rng(0), 0
    for _ in range(60):
        altered = written.copy()
        row, column = random.integers((-6, 0), (6, written.shape[1]))
        altered.iloc[row, column] = random.choice(
            [*words, *map(str, written.iloc[random.integers(len(written))])]
        )
        try:
            found = answers(type(model).from_table(altered), X)
        except ValueError:
            n_refused += 1
        else:
            assert_close(found.sum(1), np.ones(9), 1e-5)
    assert 0 < n_refused < 60
