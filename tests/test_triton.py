"""The CUDA kernels without a GPU. The interpreter accepts what the compiler may reject."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from torchbelief.kernels import tiles

triton = pytest.importorskip("triton")

SCALARS = dict.fromkeys(["n_slots", "n_tiles", "first", "size", "n_grades"], "i32")
TYPES = SCALARS | {"cutoff": "fp32", "slot": "*i32", "grade_start": "*i32"}


@pytest.mark.parametrize("tests", ["test_kernels.py", "test_neighbors_cuda.py"])
def test_in_the_interpreter(tests):
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name(tests)],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-5000:]


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("matching", "graded", "n_numeric"),
    [
        (tiles.GAUSSIAN, False, 3),
        (tiles.CLIPPED, True, 2),
        (tiles.RECIPROCAL, False, 0),
        (tiles.SCALED, True, 3),
    ],
)
def test_compiles(capability, matching, graded, n_numeric):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from torchbelief.kernels import ebrb_cuda

    constants = {"ATTRIBUTES": 3, "NUMERIC": n_numeric, "MATCHING": matching, "GRADED": graded}
    for kernel, own in (
        (ebrb_cuda.summarise_tiles, {"ROWS": ebrb_cuda.ROWS_PER_PROGRAM}),
        (ebrb_cuda.join_tiles, {"TILES": ebrb_cuda.TILES_PER_STEP}),
    ):
        signature = {
            name: "constexpr" if name.isupper() else TYPES.get(name, "*fp32")
            for name in kernel.arg_names
        }
        source = ASTSource(kernel, signature, constants | own)
        compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32))
        assert f"sm_{capability}" in compiled.asm["ptx"]
        assert compiled.asm["cubin"]


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("metric", range(3))
def test_the_neighborhood_kernel_compiles(capability, metric):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from torchbelief.kernels import neighbors_cuda

    kernel = neighbors_cuda.least_sums
    types = {"allies": "*i32", "n_rows": "i32", "depth": "i32", "rounding": "fp32"}
    signature = {n: "constexpr" if n.isupper() else types.get(n, "*fp32") for n in kernel.arg_names}
    sizes = {name: getattr(neighbors_cuda, name) for name in ("OPPONENTS", "SUBSETS", "ATTRIBUTES")}
    source = ASTSource(kernel, signature, sizes | {"WIDTH": 32, "METRIC": metric})
    assert triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]
