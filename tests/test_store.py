import datetime
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close
from sklearn.exceptions import NotFittedError

import torchbelief as tb
from torchbelief.store import file as model_file

DATA = Path(__file__).parent / "data"


@pytest.fixture(scope="module")
def saved(tmp_path_factory, classifier):
    path = tmp_path_factory.mktemp("store") / "model.safetensors"
    tb.save(classifier().fit([[0], [1], [2]], list("aab")), path)
    return path


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"matching": "clipped", "rule_weights": "liu", "dtype": torch.float64},
        {"references": {"depth": np.arange(9.0)}, "attribute_weights": (1, 2, 0, 1, 1)},
        {"random_state": np.random.RandomState(1), "dtype": np.float32, "sigma": np.float32(0.5)},
    ],
)
def test_a_round_trip_changes_nothing(classifier, regressor, plots, tmp_path, device, parameters):
    X, y = plots
    for kind, target in (classifier, y), (regressor, X.depth):
        model = kind(**parameters).fit(X, target, np.arange(240) % 3)
        tb.save(model, tmp_path / "model")
        loaded = tb.load(tmp_path / "model", str(device))
        assert vars(loaded).keys() == vars(model).keys()
        pd.testing.assert_frame_equal(
            loaded.predict_table(X), model.predict_table(X), check_exact=True
        )
        pd.testing.assert_frame_equal(loaded.rules_, model.rules_)
        grown = (m.partial_fit(X[:9], target[:9]).predict_table(X) for m in (loaded, model))
        pd.testing.assert_frame_equal(*grown)


@pytest.mark.parametrize(
    "labels",
    [
        ["007", "NA"],
        [1, "1"],
        [False, True],
        [(0, "a"), (1, "b")],
        [datetime.date.min, datetime.date.max],
    ],
)
def test_labels_keep_their_types(classifier, tmp_path, labels):
    model = classifier(class_weight={labels[0]: 2}).fit([[0], [1]], pd.Series(labels))
    tb.save(model, tmp_path / "model")
    loaded = tb.load(tmp_path / "model")
    assert loaded.classes_.tolist() == labels
    assert loaded.class_weight == {labels[0]: 2}


def test_a_trained_module(tensor, tmp_path, device):
    module = tb.rules.EBRB(tensor([[0, 1], [1, 0], [2, 1]]), [0, 1, 1], [[0, 2], None])
    module.log_attribute_weights.data += tensor([0.3, 0.1], torch.float32)
    tb.save(module, tmp_path / "module")
    rows = tensor([[0.5, 1]])
    assert_close(tb.load(tmp_path / "module", device)(rows).belief, module(rows).belief, 0)


def test_a_model_fitted_on_a_gpu_opens_on_the_cpu(saved, tmp_path):
    tb.save(tb.load(saved).set_params(device="cuda:3"), tmp_path / "model")
    assert tb.load(tmp_path / "model").predict([[2]]) == ["b"]


@pytest.mark.parametrize("file", sorted(DATA.glob("*-v1.safetensors")), ids=lambda file: file.stem)
def test_files_of_format_1_still_open(device, file):
    model, expected = tb.load(file, device), pd.read_csv(file.with_suffix(".csv"))
    if hasattr(model, "transform"):
        answers = model.transform(expected).add_prefix("new_")
    else:
        answers = model.predict_table(expected)
    pd.testing.assert_frame_equal(answers, expected[answers.columns], check_dtype=False, atol=1e-5)


@given(st.data())
def test_any_damage_is_noticed(saved, data):
    content = bytearray(saved.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[place:]
    else:
        content[place] ^= 1 << data.draw(st.integers(0, 7))
    saved.with_name("damaged").write_bytes(content)
    with pytest.raises(ValueError, match=r"is damaged|not a torchbelief model|newer"):
        tb.load(saved.with_name("damaged"))


def test_foreign_missing_and_newer_files(saved, tmp_path, monkeypatch):
    path = tmp_path / "model"
    with pytest.raises(FileNotFoundError, match="no model file"):
        tb.load(path)
    for content in pickle.dumps(tb.load(saved)), safetensors.torch.save({"w": torch.ones(1)}):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a torchbelief model"):
            tb.load(path)
    with monkeypatch.context() as future:
        model = tb.load(saved)
        future.setattr(model_file, "VERSION", 2)
        tb.save(model, path)
    with pytest.raises(ValueError, match="format version 2, from a newer torchbelief"):
        tb.load(path)


@pytest.mark.parametrize(
    "model", [{"os.system": "true"}, [1], {"EBRBClassifier": {"arguments": {}, "state": {}}}]
)
def test_only_known_models_are_built(tmp_path, model):
    text = json.dumps(model)
    metadata = {"format": "torchbelief", "version": "1", "model": text}
    safetensors.torch.save_file(
        {}, tmp_path / "m", metadata | {"sha256": model_file._checksum(text, {})}
    )
    with pytest.raises(ValueError, match="not written by torchbelief"):
        tb.load(tmp_path / "m")


def test_a_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    path, model = tmp_path / "model", tb.load(saved)
    path.write_text("old")
    with pytest.raises(NotFittedError):
        tb.save(tb.EBRBClassifier(), path)
    with pytest.raises(TypeError, match="cannot save a dict"):
        tb.save({}, path)

    def full_disk(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        tb.save(model, path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]
