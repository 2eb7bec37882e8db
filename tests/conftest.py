import json
import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings

import torchbelief as tb
from torchbelief.rules import ebrb_fused

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

if os.environ.get("TRITON_INTERPRET") == "1":  # then Triton's kernels run on CPU tensors
    ebrb_fused._KERNELS["cpu"] = ebrb_fused._KERNELS["cuda"]


@pytest.fixture(scope="session")
def device(request):
    return torch.empty(0, device=request.config.getoption("--device")).device


@pytest.fixture(scope="session")
def tensor(device):
    def make(values, dtype=torch.float64):
        return torch.tensor(np.array(values, dtype=float), dtype=dtype, device=device)

    return make


@pytest.fixture(scope="session")
def classifier(device):
    return partial(tb.EBRBClassifier, device=str(device))


@pytest.fixture(scope="session")
def regressor(device):
    return partial(tb.EBRBRegressor, device=str(device))


@pytest.fixture(scope="session")
def cases():
    return json.loads((Path(__file__).parent / "data" / "belief.json").read_text())


@pytest.fixture(scope="session")
def uci(request):
    def read(name):
        folder = request.config.getoption("--data")
        if folder is None:
            pytest.skip(f"needs --data=FOLDER, a folder with uci/{name}.csv")
        table = pd.read_csv(folder / "uci" / f"{name}.csv")
        return table.iloc[:, :-1], table.iloc[:, -1]

    return read


@pytest.fixture
def plots():
    """A table with every kind of column and some gaps, and labels that depend on two columns."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "soil": random.choice(["clay", "sand", "loam"], 240),
            "depth": random.uniform(0, 8, 240).round(3),
            "fenced": random.random(240) > 0.5,
            "zone": pd.Categorical(random.choice([1, 2, 7], 240)),
            "trees": pd.array(random.integers(0, 50, 240), dtype="Int64"),
        }
    )
    y = pd.Series(np.where((X.depth > 3) & (X.soil != "sand"), "wet", "dry"), name="state")
    X.loc[10::17, "trees"] = pd.NA
    X.loc[11::23, "zone"] = None
    return X, y


@pytest.fixture(scope="session")
def rough_cases():
    return json.loads((Path(__file__).parent / "data" / "rough.json").read_text())


@pytest.fixture(scope="session")
def rotor():
    table = pd.read_csv(Path(__file__).parent / "data" / "rotor-faults.csv")
    return table.iloc[:, :-1], table["fault"]
