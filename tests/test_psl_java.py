"""Java PSL's files, against its recorded answers."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from reference import assert_close

import torchbelief as tb
from torchbelief.cli import main

DATA = Path(__file__).parent / "data" / "psl"
CASES = json.loads((DATA / "cases.json").read_text())
SOCIAL = json.loads((DATA / "social" / "expected.json").read_text())
REFUSED = {
    "duplicate-row": r"Hint\('a'\) is listed twice.*line 1.*line 2",
    "empty-filter": r"Score\(X, \+K\).*divides by zero for X = 'c'",
    "infeasible": "cannot all hold",
    "missing-target": r"needs Wet\('c'\)",
    "mixed-columns": "line 2: found 2 tab-separated columns",
    "negated-conjunction": "line 1, column 6",
    "negative-weight": "cannot be negative",
    "no-variables": "needs a variable",
    "observed-and-target": r"Wet\('a'\) is both a target and observed",
    "unbound-variable": "the variable X must occur",
}
# Worked by hand from the hints 0.9, 0.6 and 0.2.
CORRECTED = {
    "scaled-single-atom": [0.5, 0.5, 0.2],
    "duplicate-rule": [0.72, 0.48, 0.16],
    "repeated-atom": [1.9 / 11, 1.6 / 11, 1.2 / 11],
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DATA / "social", tmp_path, dirs_exist_ok=True)


@pytest.fixture
def case(folder, device):
    def run(name):
        for file, text in CASES[name]["files"].items():
            Path(file).write_text(text)
        return tb.psl.run("config.json", device=device).result

    return run


@pytest.fixture
def command(folder, monkeypatch, capsys, device):
    def run(arguments, fails=False):
        line = ["torchbelief", "psl", *shlex.split(arguments), "--device", str(device)]
        monkeypatch.setattr(sys, "argv", line)
        with pytest.raises(SystemExit) as exit_:
            main()
        assert bool(exit_.value.code) == fails, exit_.value.code
        return exit_.value.code if fails else capsys.readouterr().out

    return run


def as_dict(text):
    return {line.rpartition("\t")[0]: float(line.split("\t")[-1]) for line in text.splitlines()}


@pytest.mark.parametrize("name", [n for n in CASES if n.startswith("lang") or "not-equal" in n])
def test_the_language(case, command, name):
    assert case(name).objective == pytest.approx(CASES[name]["objective"], abs=1e-5)
    command("config.json --output out")
    for predicate, text in CASES[name]["values"].items():
        written = Path("out", f"{predicate}.txt").read_text()
        assert as_dict(written) == pytest.approx(as_dict(text), abs=1e-5)


@pytest.mark.parametrize("name", REFUSED)
def test_refused_cases(case, name):
    with pytest.raises(ValueError, match=REFUSED[name]):
        case(f"edge-{name}")


@pytest.mark.parametrize("name", CORRECTED)
def test_cases_that_java_gets_wrong(case, name):
    assert_close(case(f"edge-{name}").values["Wet"]["value"], CORRECTED[name], 1e-6)


def test_cases_that_warn_and_the_union_of_a_filter(case):
    with pytest.warns(UserWarning, match=r"break 2 hard ground rules, such as Hint\('a'\) <= 0.5"):
        case("edge-observed-only")
    with pytest.warns(UserWarning, match="2 targets are in no ground rule"):
        assert case("edge-untouched-target").values["Wet"]["value"].tolist()[1:] == [0, 0]
    sums = case("edge-filter-or").ground_rules().query("rule == 1")["atoms"]
    assert [sum(atoms.values()) for atoms in sums] == pytest.approx([0.5, 0.3])


@pytest.mark.parametrize("name", ["acquaintances", "student-cpsl", "cora", "citeseer", "pubmed"])
def test_the_larger_cases(request, device, name):
    if (data := request.config.getoption("--data")) is None:
        pytest.skip("needs --data=FOLDER, with cases/psl beside it")
    folder = data.parent / "cases" / "psl" / name
    result = tb.psl.run(folder / "config.json", device=device).result
    optimum = json.loads((folder / "check.json").read_text())["objective"]
    assert result.objective == pytest.approx(optimum, rel=1e-5)
    assert result.violation < 1e-4


@pytest.mark.parametrize("method", ["StructuredPerceptron", "Energy", "GridSearch"])
def test_learning_from_yaml_reaches_javas_weights(command, method):
    output = command(f"learn.yaml --output out -D runtime.learn.method={method}")
    if method != "GridSearch":  # grid points that differ by a factor are equally good
        assert_close(tb.psl.Model("out/learned.psl").weights, SOCIAL[method]["weights"], 2e-3)
    for metric in ("mse", "f1"):
        found = float(re.search(rf" {metric} ([\d.]+)", output)[1])
        assert found == pytest.approx(SOCIAL[method][metric], abs=1e-3)


@pytest.mark.parametrize("files", ["model.data", "model.psl model.data", "model.psl"])
def test_the_older_pair_of_files(command, files):
    assert "auroc" in command(f"{files} --output out --eval AUCEvaluator --groundrules rules.txt")
    written = as_dict(Path("out/SMOKES.txt").read_text())
    assert written == pytest.approx(SOCIAL["model.data"], abs=1e-4)
    assert "2.0\ttrue\tStress('007') -> Smokes('007')" in Path("rules.txt").read_text()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("\n \n" + text.replace("\n", "\t\n\n").replace("\t", " \t ", 1)).encode(),
        lambda text: text.replace(".", ",").rstrip().encode(),
    ],
)
def test_data_as_people_save_it(command, save):
    clean = command("model.data")
    assert "SMOKES('NA') = 0." in clean
    Path("stress.txt").write_bytes(save(Path("stress.txt").read_text()))
    assert command("model.data") == clean


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("stress.txt", "007,0.5\nNA,1\n", "has no tab"),
        ("friends.txt", "007,NA\n", "line 1: found 1 tab-separated"),
        ("stress.txt", "who\tvalue\nNA\t1\n", "line 1: found 'value'.*no header"),
        ("stress.txt", "007\t1\n\nNA\tNaN\n", r"Stress, stress.txt, line 3: Stress\('NA'\)"),
        ("model.psl", "1: Stres(A) -> Smokes(A)", "STRES with 1 arguments, but it is not declared"),
        ("model.data", "predicates: {../x/1: open}", "should be a predicate such as"),
        ("model.data", "predicates: " + "[" * 5000, "nested too deeply"),
        ("model.data", "predicate: {}", "has the key 'predicate'"),
    ],
    ids=lambda text: text[:25],
)
def test_faulty_files(command, file, text, message):
    Path(file).write_text(text)
    assert re.search(message, command("model.data", fails=True))


@pytest.mark.parametrize(
    "option",
    ["inference.skip=true", "gradientdescent.extension=NONE", "runtime.learn.method=Hyperband"],
)
def test_unsupported_options_are_refused_by_name(command, option):
    message = command(f"learn.yaml -D {option}", fails=True)
    assert re.search(f"({option}|'Hyperband').* not supported", message)


def test_lenient_json_with_inline_rows_and_phases(folder):
    Path("c.json").write_text("""{  # a comment, with "quotes"
        'rules': ["1: Hint(X) -> Wet(X) ^2 # it's fine", 'Wet(X) <= 0.2 .',],  // another
        "infer": {"rules": ["1: Wet(X) = 0 ^2"], "options": {"inference.relax": true, "a.b": 1}},
        "options": {"inference.relax.multiplier": 2, "pam.throw": false},
        "predicates": {
            "Hint": {"arity": 1, "observations": {"infer": [[007, 0.8], ["NA"], ["#"]]}},
            "Wet/1": {"targets": [["007"], ['NA'], /* no more */ ]},
        },
    }""")
    with pytest.warns(UserWarning, match=r"no option a\.b"):
        values = tb.psl.run("c.json").result.values["Wet"]
    assert dict(values.to_numpy()) == pytest.approx({"007": 1.2 / 4, "NA": 1.4 / 4})
