"""The CUDA kernel for neighborhoods: on a GPU, or on CPU tensors in Triton's interpreter."""

import os

import numpy as np
import pytest
import torch
from test_neighborhood import hard_table

from torchbelief.rough import metrics
from torchbelief.rough.options import prepare


@pytest.mark.parametrize("metric", metrics.METRICS)
@pytest.mark.parametrize(
    ("seed", "missing", "radius"),
    [(1, "any", 0.3), (2, "value", 0.5), (4, "any", 0), (5, "value", 0.1)],
)
def test_it_agrees_with_the_definition(device, metric, seed, missing, radius):
    if device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("test_triton.py runs this in the interpreter")
    X, y = hard_table(seed, 110)
    X = X.assign(**{f"more{index}": X.x4 * 0.1 for index in range(12)})
    opponents = prepare(X, y, radius, metric=metric, missing=missing, device=device)[1].opponents
    subsets = torch.tensor(np.random.default_rng(0).random((70, 19)) < 0.4, device=device)
    given = subsets, torch.arange(0, 110, 11, device=device)
    assert torch.equal(opponents.on_cuda(*given), opponents.by_definition(*given))
