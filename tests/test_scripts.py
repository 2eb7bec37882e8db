"""The scripts and the manual's examples run."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "scripts")

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(ROOT / "scripts" / script), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_reproduction_gives_the_independently_measured_errors(run, tmp_path):
    pytest.importorskip("matplotlib")
    inputs = np.random.default_rng(0).uniform([-10, -0.04], [3, 0.04], (520, 2))
    np.savetxt("TrainData2008.txt", np.column_stack([inputs, (-inputs[:, 0]).clip(0, 8)]))
    function, pipeline = run("reproduce_ebrb.py", "--data", ".").split("Pipeline leak")
    # From a separate NumPy implementation.
    expected = {"Liu": 0.366, "Zhuang": 0.687, "Lin": 0.860, "sigma 0.3": 0.245, "sigma 0.1": 0.056}
    for method, error in expected.items():
        assert float(
            re.search(rf"{method}\D+(\S+)", function.replace("al.", ""))[1]
        ) == pytest.approx(error, abs=2e-3)
    assert "the paper" in pipeline
    assert (tmp_path / "results" / "ebrb.png").stat().st_size > 10_000


def test_the_cloud_reproduction_shows_the_papers_partition(run):
    output = run("reproduce_cloud.py", "--shuffles", "1", "--runs", "2")
    assert float(re.search(r"^average +4,3,4,4 +(\S+)", output, re.MULTILINE)[1]) > 93
    assert output.count("The paper: ") == 8


def test_benchmarks_run_at_a_small_scale(run, device):
    names = [
        "predict",
        "skipping",
        "fit",
        "agreement",
        "compact_predict",
        "families",
        "psl_learning",
    ]
    output = run("benchmark.py", *names, "--scale", "0.01", "--device", str(device))
    assert re.findall(r"^## (\w+)", output, re.MULTILINE) == names


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_examples_and_links_in_the_docs(page, run):
    text = page.read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_the_rough_reproductions(run):
    assert "IF a2 is 1 AND a4 is 1 THEN 0" in run("reproduce_rough.py")
    rotor = ROOT / "tests" / "data" / "rotor-faults.csv"
    output = run("reproduce_neighborhood.py", "--rotor", str(rotor))
    assert "16 reducts" in output
    assert "0.9344" in output
