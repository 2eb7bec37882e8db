"""The branches that a GPU takes, run on the CPU: their answers, and how often the host waits."""

import pytest
import torch
from reference import assert_close
from sklearn.base import clone
from test_laws import BELIEF_MODELS, fit, name, table
from torch import Tensor
from torch.overrides import TorchFunctionMode

import torchbelief as tb
from torchbelief.rules import chunks

TRANSFERS = {
    *("__bool__", "__int__", "__float__", "__index__", "item", "tolist", "numpy", "cpu"),
    *("nonzero", "unique", "bincount", "repeat_interleave", "tensor", "new_tensor"),
}


class Elsewhere(TorchFunctionMode):
    """Tensors deny being on the CPU, and calls that would make the host wait are counted."""

    n_waits = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function == Tensor.is_cpu.__get__:
            return False
        called = getattr(function, "__name__", "")
        index = arguments[1] if called in ("__getitem__", "__setitem__") else ()
        masks = [
            own
            for own in (index if isinstance(index, tuple) else [index])
            if isinstance(own, list) or (isinstance(own, Tensor) and own.dtype == torch.bool)
        ]
        self.n_waits += called in TRANSFERS or bool(masks)
        return function(*arguments, **options or {})


@pytest.mark.parametrize(
    "model", [*BELIEF_MODELS, tb.BRBClassifier(connective="or", n_steps=5)], ids=name
)
def test_the_host_waits_no_more_for_many_chunks(model, monkeypatch):
    model, X, waits = fit(model, "cpu"), table(1, 200, gaps=0)[0], []
    rows, expected = torch.tensor(model.columns_.encode(X)), model.predict_belief(X).belief
    for cells in 2**30, 2**30, 1:
        monkeypatch.setitem(chunks._CELLS, "cpu", cells)
        with torch.no_grad(), Elsewhere() as mode:
            found = model.module_(rows).belief
            model.module_.strongest_rules(rows, 3)
        assert_close(found, expected, 1e-4)
        waits.append(mode.n_waits)
    assert 0 < waits[1] == waits[2]


@pytest.mark.parametrize(
    ("model", "per_step"), [(tb.CloudClassifier(), 0), (tb.BRBClassifier(2, n_restarts=2), 2)]
)
def test_how_often_the_host_waits_in_a_step_of_training(model, per_step):
    (X, y), waits = table(0, 2000, gaps=0), []
    for n_steps in 3, 9:
        with Elsewhere() as mode:
            clone(model).set_params(n_steps=n_steps).fit(X, y > 0)
        waits.append(mode.n_waits)
    assert waits[1] - waits[0] == 6 * per_step
