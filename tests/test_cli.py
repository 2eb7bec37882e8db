import io
import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from reference import assert_close

import torchbelief as tb
from torchbelief.cli import main
from torchbelief.tables import delimited


@pytest.fixture
def run(plots, tmp_path, monkeypatch, capsys, device):
    """Run a command beside plots.csv and a model fitted on it. Gives the output, or the error."""
    monkeypatch.chdir(tmp_path)
    plots[0].assign(state=plots[1]).to_csv("plots.csv", index=False)

    def run(command, fails=False):
        options = [] if command.startswith("rules") else ["--device", str(device)]
        monkeypatch.setattr(sys, "argv", ["torchbelief", *shlex.split(command), *options])
        with pytest.raises(SystemExit) as exit_:
            main()
        run.output, run.notes = capsys.readouterr()
        assert bool(exit_.value.code) == fails, exit_.value.code
        return exit_.value.code if fails else run.output

    run("fit plots.csv --target state --output model")
    return run


def test_predict_gives_the_estimators_answers(run):
    assert "task: classification" in run.notes
    answers = pd.read_csv(io.StringIO(run("predict model plots.csv")))
    assert list(answers) == ["prediction", "ignorance", "belief_dry", "belief_wet"]
    model, table = tb.load("model"), pd.read_csv("plots.csv")
    assert answers.prediction.tolist() == model.predict(table).tolist()
    assert_close(answers.iloc[:, 2:], model.predict_belief(table).belief, 1e-5)
    assert (answers.prediction == table.state).mean() > 0.95


def test_regression_on_parquet_with_options(run, plots):
    plots[0].assign(twice=2 * plots[0].depth).to_parquet("plots.parquet")
    run(
        "fit plots.parquet --target TWICE --drop zone --output m "
        "--model ebrb --set grades=7 --set matching=gaussian"
    )
    assert "task: regression" in run.notes
    model = tb.load("m")
    assert (len(model.grades_), model.matching, model.n_features_in_) == (7, "gaussian", 4)
    run("predict m plots.csv --output answers.parquet")
    answers = pd.read_parquet("answers.parquet")
    assert list(answers) == ["prediction", "ignorance", "lower", "upper"]
    assert np.abs(answers.prediction - 2 * plots[0].depth).mean() < 0.2
    assert "bounds under ignorance" in run("explain m plots.parquet")


def test_rules_and_explain(run):
    model = tb.load("model")
    texts = model.rules_.text
    assert run("rules model --limit 2").splitlines() == [f"0: {texts[0]}", f"1: {texts[1]}"]
    run("rules model --output rules.csv")
    assert pd.read_csv("rules.csv").text.tolist() == texts.tolist()
    explanation = run("explain model plots.csv --row 10 --top 2")
    assert "trees = missing" in explanation
    behind = model.explain(pd.read_csv("plots.csv")[10:11], top=2)
    assert re.findall(r"rule \d+: (.*)", explanation) == behind.text.tolist()


@pytest.mark.parametrize("family", ["compact", "ebrb", "brb", "cloud", "rough"])
def test_every_family(run, family):
    assert isinstance(tb.load("model"), tb.CompactBRBClassifier)
    run(f"fit plots.csv --target state --model {family} --output m")
    assert "prediction: " in run("explain m plots.csv")
    if family not in ("compact", "brb"):
        assert "only compact and brb" in run("rules m --table", fails=True)
        return
    run("rules m --table --output rules.csv")
    saved, written = (
        pd.read_csv(io.StringIO(run(f"predict {m} plots.csv"))) for m in ("m", "rules.csv")
    )
    pd.testing.assert_frame_equal(saved, written, atol=1e-4)


def test_an_experts_rules_predict_and_are_refined(run, tmp_path):
    (tmp_path / "rules.csv").write_text(
        "rule,if depth,then dry,then wet,frozen\n"
        "references,shallow = 2; deep = 4,,,\nA,shallow,1,0,yes\nB,deep,0,1,\n"
    )
    (tmp_path / "new.csv").write_text("depth\n7\nShallow\ndeep = 0.6\n")
    answers = pd.read_csv(io.StringIO(run("predict rules.csv new.csv")))
    assert answers.prediction.tolist() == ["wet", "dry", "wet"]
    assert answers.ignorance[2] == pytest.approx(0.4)
    run("fit plots.csv --target state --rules rules.csv --output m")
    first, second = run("rules m").splitlines()
    assert first == "0: IF depth is shallow (2) THEN dry 1.00"
    assert re.search(r"THEN wet 0\.[5-7]", second)
    assert "\nbrb " in run(
        "evaluate plots.csv --target state --rules rules.csv --folds 2 --set n_steps=5"
    )


def test_reduce(run, rotor, rough_cases):
    assert "soil, depth" in run("reduce plots.csv --target state --model rough --output few.csv")
    assert list(pd.read_csv("few.csv")) == ["soil", "depth", "state"]
    rotor[0].join(rotor[1]).to_csv("rotor.csv", index=False)
    lines = run("reduce rotor.csv --target fault --all --set radius=0.1").splitlines()
    assert [line.split(", ") for line in lines] == rough_cases["neighborhood"][0]["reducts"]
    assert "model: neighborhood" in run.notes
    assert "more than 3 reducts" in run(
        "reduce rotor.csv --target fault --all --limit 3", fails=True
    )
    assert "needs classes" in run("reduce plots.csv --target depth", fails=True)
    assert "\nrough " in run("evaluate plots.csv --target state --model rough --folds 2")


def test_identifiers_are_not_learned_from(run):
    table = pd.read_csv("plots.csv")
    table.assign(name=[f"plot {index}" for index in table.index]).assign(day="2026-01-31").to_csv(
        "named.csv"
    )
    run("fit named.csv --target state --output named")
    assert re.findall(r"not learning from '(.*)'", run.notes) == ["Unnamed: 0", "name", "day"]
    assert run("predict named plots.csv") == run("predict model plots.csv")


def test_labels_stay_as_typed_and_empty_rows_are_noted(run, tmp_path):
    (tmp_path / "versions.csv").write_text("x,version\n0,1.1\n,\n5,1.10\n")
    run("fit versions.csv --target version --task classification --output m")
    assert [line.split(",")[0] for line in run("predict m versions.csv").split()[1:]] == [
        "1.1",
        "1.10",
    ]
    assert "passed over 1 rows" in run.notes


def test_evaluate_by_group_and_time_does_not_flatter(run):
    random = np.random.default_rng(0)
    machine = np.arange(40).repeat(6)
    day = (pd.Timestamp("2026-01-01") + pd.to_timedelta(machine, "D")).strftime("%Y-%m-%d")
    readings = random.normal(size=(40, 2))[machine] + 0.001 * random.normal(size=(240, 2))
    table = pd.DataFrame(readings, columns=["a", "b"]).assign(
        day=day, fault=random.integers(0, 2, 40)[machine]
    )
    table.to_csv("sensors.csv", index=False)

    def accuracy(options):
        output = run(
            f"evaluate sensors.csv --target fault --model ebrb --folds 3 --set sigma=0.1 {options}"
        )
        assert "random forest" in output
        return float(re.search(r"^ebrb +(\S+)", output, re.MULTILINE)[1])

    assert accuracy("--drop day") > 0.95
    assert accuracy("--group day") < 0.75
    assert accuracy("--time day") < 0.75


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --target state --output model", "no file absent.csv"),
        ("fit plots.csv --target height --output model", "'height' is not a column"),
        ("fit plots.csv --target trees --output model", "'trees' is missing in row 10"),
        (
            "fit plots.csv --target state --task regression --output model",
            "'state' should hold numbers",
        ),
        ("fit plots.csv --target state --set width=2 --output model", "found 'width=2'"),
        ("fit plots.csv --target state --set max_rules=[1] --output model", "max_rules must be"),
        ("fit plots.csv --target state --output plots.csv", "would overwrite the input"),
        ("fit plots.csv --target state --output absent/model", "no folder absent"),
        ("fit plots.csv --target depth --model cloud --output model", "only for classification"),
        ("fit plots.csv --target state --model ebrb --rules model --output m", "--rules is for"),
        ("predict plots.csv plots.csv", "a rule table's columns are"),
        ("predict model model", "model"),
        ("explain model plots.csv --row 240", "no row 240"),
        ("evaluate plots.csv --target state --time soil --folds 2", "year first"),
    ],
)
def test_errors_are_one_line_and_lose_nothing(run, tmp_path, command, message):
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    error = run(command, fails=True)
    assert message in error
    assert "\n" not in error
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_column_of_late_remarks_can_be_dropped(run, tmp_path):
    rows = "".join(f"{n % 7}.5,{'ab'[n % 7 > 3]},{'seen' * (n == 400)}\n" for n in range(500))
    (tmp_path / "t.csv").write_text(f"x,k,\n{rows}")
    assert "on 1 columns" in run("fit t.csv --target k --drop 'Unnamed: 2' --model cpsl --output m")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "torchbelief", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "explain" in result.stdout
    assert not re.search(r"\| +(torch|numpy|pandas|sklearn|numba)$", result.stderr, re.MULTILINE)


def test_a_command_imports_only_its_models_family(run):
    command = [sys.executable, "-X", "importtime", "-m", "torchbelief", "rules", "model"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert " THEN " in result.stdout
    assert not re.search(r"\| +(numba|torchbelief\.(psl|rough)\.\w+)$", result.stderr, re.MULTILINE)


def test_cpsl_with_hand_rules(run, tmp_path):
    (tmp_path / "hand.psl").write_text("1: soil(S, 'sand') -> Class(S, 'dry') ^2")
    run("fit plots.csv --target state --rules hand.psl --output m")
    (tmp_path / "hand.psl").unlink()
    assert len(tb.psl.Model(program := run("rules m --psl")).rules) > 3
    assert "soil(S, 'sand')" in program
    assert run("predict m plots.csv").startswith("prediction,value_dry,value_wet")
    assert re.search(r"values: .*rule \d+: IF", run("explain m plots.csv --row 2"), re.DOTALL)
    assert re.search(r"cpsl +0\.9", run("evaluate plots.csv --target state --model cpsl"))


def test_a_headerless_file_with_overrides(run, plots):
    table = plots[0].assign(state=plots[1].replace("dry", "NA"), pump_id=range(240))
    table.to_csv("t.data", header=False, index=False, na_rep="?")
    assert "--missing" in run("fit t.data --target 6 --output m", fails=True)
    names = "--names a,b,c,d,e,state,pump_id --missing ?"
    run(f"fit t.data --target state --output m {names} --categorical d --model rough")
    assert "not learning from 'pump_id'" in run.notes
    assert tb.load("m").columns_.categories[3] == ["1", "2", "7"]
    assert "\nNA," in run(f"predict m t.data {names}")
    assert "6 columns" in run(f"fit t.data --target state --output m {names} --keep pump_id")


def test_evaluate_shows_each_class(run, plots):
    output = run("evaluate plots.csv --target last --model rough")
    assert re.search(rf"wet +{(plots[1] == 'wet').sum()} +[01]\.\d+", output)
    matrix = pd.read_csv(io.StringIO(output.split("predicted across\n")[1]), sep=r"\s+")
    assert matrix.sum(axis=1).to_dict() == plots[1].value_counts().to_dict()


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_late_fault_leaves_the_old_output(run, plots, tmp_path, monkeypatch, output):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 5000)
    table = pd.concat([plots[0]] * 20, ignore_index=True)
    table.to_csv("long.csv", index=False)
    run(f"predict model long.csv --output {output}")
    assert tb.read_table(output).prediction.tolist() == tb.load("model").predict(table).tolist()
    assert "row 4700" in run("explain model long.csv --row 4700")
    before = (tmp_path / output).read_bytes()
    table.assign(depth=table.depth.astype(str).mask(table.index == 4700, "deep")).to_csv("long.csv")
    assert "'depth', row 4700" in run(f"predict model long.csv --output {output}", fails=True)
    assert (tmp_path / output).read_bytes() == before
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("options", ["--model cpsl", "--model rough", "--model ebrb --target 2"])
def test_the_report_is_self_contained_and_keeps_text_as_text(run, plots, tmp_path, options):
    pytest.importorskip("matplotlib")
    name = "<script>alert(1)</script>"
    table = plots[0].rename(columns={"soil": name}).assign(state=plots[1] + '"><img src=x>')
    table.to_csv("t.csv", index=False)
    run(f"fit t.csv --target state --output m {options}")
    run("report m t.csv --output r.html")
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;" in page
    assert not re.search(r'<script|<link|<img (?!src="data:)', page)
    assert float(re.search(r"<b>(\S+)</b>(accuracy|R2)", page)[1]) > 0.5


def test_a_wrong_option_is_one_line(run):
    assert (
        run("fit plots.csv --output m", fails=True)
        == "error: Missing option '--target'. See --help."
    )
