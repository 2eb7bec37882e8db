"""Timing, and generated data."""

import ctypes
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

COMMAND = sys.executable, "-m", "torchbelief"
# A child starts from its parent's peak memory, so a small process stands between.
_WATCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss, file=sys.stderr)
sys.exit(bool(status))
"""


def seconds(function: Callable[[], object], repeats: int = 5, warm: bool = True) -> float:
    """The least time of some runs. Quick functions are run more often."""

    def once() -> float:
        start = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - start

    if warm:
        once()
    first = once()
    n_runs = repeats * (10 if first < 0.01 and repeats > 1 else 1)
    return min([first, *(once() for _ in range(n_runs - 1))])


def with_peak(function: Callable[[], object]) -> tuple[float, float]:
    """One call's time, and how many MB the process grew by at its peak. It needs Linux."""

    def memory(field: str) -> float:
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024

    ctypes.CDLL(None).malloc_trim(0)  # or memory that was freed earlier would hide the growth
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    return seconds(function, 1, False), memory("VmHWM") - before


def process(*command):
    """Its wall time, its peak memory in MB, and what it printed."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", _WATCHER, *command], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError((done.stdout + done.stderr)[-2000:])
    taken, memory = map(float, done.stderr.split()[-2:])
    return taken, memory / 1024, done.stdout


def show(time_taken: float) -> str:
    return f"{time_taken:.3g} s" if time_taken >= 0.9995 else f"{time_taken * 1e3:.3g} ms"


def beside(theirs: float, ours: float) -> str:
    """A peer's time, and how many times ours it is."""
    ratio = theirs / ours
    return f"{show(theirs)} ({ratio:,.0f}x)" if ratio >= 100 else f"{show(theirs)} ({ratio:.1f}x)"


def ratio(value: float | None) -> str:
    """Bold where we are the slower."""
    if value is None:
        return "refused"
    text = f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
    return text if value >= 1 else f"**{text}**"


def make_table(
    n_rows: int, n_attributes: int, n_classes: int | None, noise: float = 0.1, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Normal attributes, and a target from the noisy outputs of a small random network.

    The network does not depend on `seed`, so that two seeds give training and test rows.
    """
    fixed, random = np.random.default_rng(12345), np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_attributes))
    hidden = np.tanh(X @ fixed.normal(size=(n_attributes, 32)) * 2 / n_attributes**0.5)
    outputs = hidden @ fixed.normal(size=(32, n_classes or 1)) / 32**0.5
    outputs += noise * random.normal(size=outputs.shape)
    return X, outputs.argmax(1) if n_classes else outputs[:, 0]


def read_uci(options: Namespace, name: str) -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(options.data / "uci" / f"{name}.csv")
    return table.iloc[:, :-1], table.iloc[:, -1]
