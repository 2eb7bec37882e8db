"""Time and memory of the extended belief rule base."""

import copy
import multiprocessing
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import torchbelief as tb
from benchmarks.ebrb_peers import ChunkedTorch, desdeo_predictor
from benchmarks.measure import beside, make_table, seconds, show

PLAIN = {"matching": "gaussian", "sigma": 0.3, "references": 5, "learn_weights": False}
# Attributes and classes; None is a regression.
SHAPES = [(4, 2), (4, 26), (10, 5), (16, 2), (16, 26), (10, None)]


def _problems(options: Namespace, n_rows: int = 10_000) -> Iterator[tuple]:
    for n_attributes, n_classes in SHAPES:
        X, y = make_table(int(20_000 * options.scale), n_attributes, n_classes)
        rows = make_table(int(n_rows * options.scale), n_attributes, n_classes, seed=1)[0]
        kind = partial(tb.EBRBClassifier if n_classes else tb.EBRBRegressor, device=options.device)
        yield {"attributes": n_attributes, "classes": n_classes or "regression"}, kind, X, y, rows


def predict(options: Namespace, n_rows: int = 10_000) -> Iterator[dict]:
    """20,000 rules x 10,000 rows; in brackets, the peer's time over ours."""
    for shape, kind, X, y, rows in _problems(options, n_rows):
        tensor = torch.tensor(rows, dtype=torch.float32, device=options.device)
        for label, model in ("plain Gaussian", kind(**PLAIN)), ("default", kind()):
            model.fit(X, y)
            run = partial(model.predict, tensor if tensor.is_cuda else rows)
            chunked, product = ChunkedTorch(model.module_).fastest(tensor)
            theirs = chunked().cpu().numpy()
            theirs = theirs if y.dtype.kind == "f" else model.classes_[theirs]
            agrees = np.isclose(theirs, model.predict(rows), atol=1e-2).mean()
            assert agrees > 0.99, "the baseline computes something else"
            ours = seconds(run)
            row = shape | {"model": label, "ours": show(ours)}
            row["chunked torch"] = beside(seconds(chunked, 3), ours)
            row["bare product"] = beside(seconds(product, 3), ours)
            if not tensor.is_cuda:
                peer = KNeighborsRegressor if y.dtype.kind == "f" else KNeighborsClassifier
                neighbours = peer(n_jobs=torch.get_num_threads()).fit(X, y)
                row["5 nearest neighbours"] = beside(
                    seconds(partial(neighbours.predict, rows), 2), ours
                )
            yield row


def predict_large(options: Namespace) -> Iterator[dict]:
    """As predict, with 100,000 rows."""
    return predict(options, 100_000)


def _each(function: Callable, batches: list) -> list:
    return [function(batch) for batch in batches]


def desdeo(options: Namespace) -> Iterator[dict]:
    """20,000 rules x 10,000 rows; desdeo-brb is timed on 64 rows at its best batch, and scaled."""
    if find_spec("desdeo_brb") is None:
        yield {"skipped": "desdeo-brb is not installed; it comes with the extra 'bench'"}
        return
    for shape, kind, X, y, rows in _problems(options):
        same = kind(matching="scaled", learn_weights=False, honest_ignorance=False).fit(X, y)
        peer = desdeo_predictor(same.module_)
        difference = np.abs(peer(rows[:16]) - same.predict_belief(rows[:16]).belief).max(1)
        assert np.median(difference) < 1e-4, "the peer computes something else"
        batched = (partial(_each, peer, np.split(rows[:64], n)) for n in (1, 8, 32))
        theirs = min(seconds(run, 1, warm=False) for run in batched) * len(rows) / 64
        scaled = seconds(partial(same.predict, rows), 2)
        default = seconds(partial(kind().fit(X, y).predict, rows), 2)
        yield shape | {
            "desdeo-brb": show(theirs),
            "ours, same matching": f"{show(scaled)} ({theirs / scaled:,.0f}x)",
            "ours, default": f"{show(default)} ({theirs / default:,.0f}x)",
        }


def skipping(options: Namespace) -> Iterator[dict]:
    """200,000 rules x 10,000 rows, with and without skipping."""
    cases = [
        (4, 2, 0.1, {}),
        (4, 2, 0.5, {}),
        (4, 26, 0.1, {}),
        (4, None, 0.1, {}),
        (4, 2, 0.1, {"sigma": 10.0, "learn_weights": False}),
        (16, 2, 0.1, PLAIN),
    ]
    for n_attributes, n_classes, noise, parameters in cases:
        X, y = make_table(int(200_000 * options.scale), n_attributes, n_classes, noise)
        rows = make_table(int(10_000 * options.scale), n_attributes, n_classes, seed=1)[0]
        kind = tb.EBRBClassifier if n_classes else tb.EBRBRegressor
        model = kind(**parameters, device=options.device).fit(X, y)
        beliefs = model.predict_belief(rows).belief
        whole = copy.copy(model).set_params(skip_tolerance=0)
        # In turns, since a difference of 10% is within the machine's drift.
        turns = [
            [seconds(partial(own.predict, rows), 1, False) for own in (model, whole)]
            for _ in range(6)
        ]
        ours, dense = np.min(turns, 0)
        yield {
            "attributes": n_attributes,
            "classes": n_classes or "regression",
            "noise": noise,
            "sigma": f"{model.sigma_:.2f}" + ("" if parameters else ", learned"),
            "skipping": show(ours),
            "dense": f"{show(dense)} ({dense / ours:.2f}x)",
            "largest change": f"{np.abs(beliefs - whole.predict_belief(rows).belief).max():.0e}",
        }


def fit(options: Namespace) -> Iterator[dict]:
    """Default fit on 10 attributes and 5 classes, beside a forest of 100 trees."""
    tb.EBRBClassifier(device=options.device).fit(*make_table(2_000, 10, 5))  # load the kernels
    for n_rows in (int(size * options.scale) for size in (2_000, 20_000, 200_000)):
        X, y = make_table(n_rows, 10, 5)
        ours = seconds(partial(tb.EBRBClassifier(device=options.device).fit, X, y), 1, warm=False)
        forest = RandomForestClassifier(n_jobs=torch.get_num_threads(), random_state=0)
        yield {
            "rows": f"{n_rows:,}",
            "ours": show(ours),
            "per row": f"{ours / n_rows * 1e6:.0f} µs",
            "forest": beside(seconds(partial(forest.fit, X, y), 1, warm=False), ours),
        }


def _memory_status(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def _peak_of(method: str, scale: float, device: str) -> dict:
    model = tb.EBRBClassifier(**PLAIN, device=device).fit(*make_table(int(20_000 * scale), 16, 26))
    rows = np.random.default_rng(1).normal(size=(int(1_000_000 * scale), 16))
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before, results = _memory_status("VmRSS"), []
    taken = seconds(lambda: results.append(getattr(model, method)(rows)), 1, warm=False)
    arrays = vars(results[0]).values() if method == "predict_belief" else results[:1]
    output = sum(array.nbytes for array in arrays if array is not None) / 1e6
    extra = _memory_status("VmHWM") - before - output
    return {"method": method, "time": show(taken), "beyond input and output": f"{extra:.0f} MB"}


def memory(options: Namespace) -> Iterator[dict]:
    """Peak memory of a new process's first call: 1,000,000 rows x 20,000 rules, 16 x 26 (Linux)."""
    for method in "predict", "predict_belief":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            yield pool.apply(_peak_of, (method, options.scale, options.device))


def interfaces(options: Namespace) -> Iterator[dict]:
    """One default model of 5,000 rules, 8 attributes and 3 classes, through each interface."""
    X, y = make_table(int(5_000 * options.scale), 8, 3)
    frame = partial(pd.DataFrame, columns=[f"x{index}" for index in range(8)])
    model = tb.EBRBClassifier(device=options.device).fit(frame(X), y)
    forest = RandomForestClassifier(n_jobs=torch.get_num_threads(), random_state=0).fit(frame(X), y)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        saved, file = Path(folder, "model"), Path(folder, "rows.csv")
        tb.save(model, saved)
        command = [sys.executable, "-m", "torchbelief", "predict", saved, file]
        command += ["--device", options.device]
        for n_rows in (max(1, int(size * options.scale)) for size in (1, 1_000, 300_000)):
            rows = frame(make_table(n_rows, 8, 3, seed=1)[0])
            rows.to_csv(file, index=False)
            tensor = torch.tensor(rows.to_numpy(), device=options.device)
            ours = seconds(partial(model.predict, rows), 3)
            yield {
                "rows": f"{n_rows:,}",
                "module": show(seconds(partial(model.module_, tensor), 3)),
                "predict": show(ours),
                "explain": show(seconds(partial(model.explain, rows), 1, warm=n_rows < 10_000)),
                "command": show(
                    seconds(partial(subprocess.run, command, check=True, capture_output=True), 1)
                ),
                "forest's predict": beside(seconds(partial(forest.predict, rows), 3), ours),
            }


def agreement(options: Namespace) -> Iterator[dict]:
    """The largest difference in belief from the float64 definition, 20,000 rules x 2,000 rows."""
    for n_attributes, n_classes in (4, 2), (16, 26), (60, 3), (10, None):
        X, y = make_table(int(20_000 * options.scale), n_attributes, n_classes, noise=1.0)
        rows = make_table(int(2_000 * options.scale), n_attributes, n_classes, seed=1)[0]
        kind = tb.EBRBClassifier if n_classes else tb.EBRBRegressor
        row = {"attributes": n_attributes, "classes": n_classes or "regression"}
        for sigma in 0.3, 0.1, 0.05, 0.02:
            parameters = PLAIN | {
                "sigma": sigma,
                "device": options.device,
                "honest_ignorance": False,
            }
            fused, exact = (
                kind(**parameters, **own).fit(X, y).predict_belief(rows).belief
                for own in ({"backend": "fused"}, {"dtype": "float64"})
            )
            row[f"sigma {sigma}"] = f"{np.abs(fused - exact).max():.0e}"
        yield row


BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (predict, predict_large, desdeo, skipping, fit, agreement, memory, interfaces)
}
