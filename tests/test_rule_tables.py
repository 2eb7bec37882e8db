"""Rule tables: an expert's, and a learned model's."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close, fold
from sklearn.model_selection import cross_val_score

import torchbelief as tb
from torchbelief.tables import delimited, rule_sheet

PUMP = """\
rule,if heat,if oil,then fine,then worn,weight
references,cool = 20; warm = 50; hot = 80,,,,
categories,,clean; dirty,,,
A,cool,,1,,
B,warm,clean,0.8,0.2,0.5
C,warm,dirty,0.3,0.6,
D,hot,,0,1,
"""
SHORT = """\
rule,if heat,if oil,then fine,then worn
references,0; 100,,,
categories,,clean; dirty,,
A,below 50 (fully 30),,1,0
B,about 60 (45 to 75),dirty; clean = 0.1,0.2,0.8
C,above 70 (fully 90),,0,1
"""
READINGS = pd.DataFrame(
    {"heat": [20, 50, 50, 65, 80], "oil": ["clean", "clean", "dirty", "dirty", "clean"]}
)


def table(text):
    return pd.read_csv(io.StringIO(text))


@pytest.fixture(scope="module")
def pumps():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"heat": random.uniform(20, 80, 400), "oil": random.choice(["clean", "dirty"], 400)}
    )
    return X, np.where(X.heat > np.where(X.oil == "clean", 74, 58), "worn", "fine")


def test_predicting_without_training(device):
    model = tb.BRBClassifier.from_table(table(PUMP), device=str(device))
    between = fold([[0.3, 0.6], [0, 1]], [0.5, 0.5])[0]
    assert_close(
        model.predict_belief(READINGS).belief,
        [[1, 0], [0.8, 0.2], [0.3, 0.6], between, [0, 1]],
        1e-6,
    )
    assert (
        model.rules_.text[2]
        == "IF heat is warm (50) AND oil is dirty THEN worn 0.60, fine 0.30 (ignorance 0.10)"
    )
    assert model.rules_.name.tolist() == list("ABCD")


def test_a_regression_table_gives_the_worked_case(cases):
    inputs, expected = (cases["brb-conjunctive"][part] for part in ("inputs", "expected"))
    named = np.array(inputs["antecedent_indices"]).T
    rules = pd.DataFrame(
        {f"if x{i}": np.array(grid)[named[i]] for i, grid in enumerate(inputs["refs"])}
    )
    rules[[f"then {value}" for value in inputs["utilities"]]] = inputs["beliefs"]
    rules["weight"] = inputs["rule_weights"]
    weights = pd.DataFrame(
        [["attribute weights", *inputs["attribute_weights"]]], columns=["rule", "if x0", "if x1"]
    )
    rules = pd.concat([rules, weights])
    for listed in (
        rules,
        rules.iloc[::-1][["then 5.0", "weight", "if x0", "then 10.0", "if x1", "rule", "then 0.0"]],
    ):
        model = tb.BRBRegressor.from_table(listed, dtype="float64")
        assert_close(model.predict([inputs["x"]]), expected["output"])


def test_uncertain_cells(pumps):
    model = tb.BRBClassifier.from_table(table(PUMP))
    crisp = model.predict_belief(READINGS[3:4]).belief[0]
    heat = [{"warm": 0.5, "hot": 0.5}, "Hot = 50%; warm = 0,5", {50: 0.25, 80: 0.25}, "65", "warm"]
    X = pd.DataFrame({"heat": heat, "oil": ["dirty", {"dirty": 1}, "dirty", "dirty", "clean=1"]})
    assert_close(
        model.predict_belief(X).belief, [crisp, crisp, 0.75 * crisp, crisp, [0.8, 0.2]], 1e-6
    )
    for cell, message in ("tepid", "unknown term 'tepid'"), ({"hot": 0.7, "warm": 0.7}, "above 1"):
        with pytest.raises(ValueError, match=f"column 'heat', row 1: .*{message}"):
            model.predict(pd.DataFrame({"heat": [20, cell], "oil": "clean"}))
    assert set(model.fit(X, ["fine"] * 5).predict(X[:2])) == {"fine"}


@pytest.mark.parametrize(
    ("kind", "text"),
    [(tb.BRBClassifier, PUMP), (tb.CompactBRBClassifier, SHORT)],
    ids=["grid", "compact"],
)
def test_refining_with_frozen_rules(pumps, device, tmp_path, kind, text):
    written = kind.from_table(table(text))
    model = kind(rules=table(text), frozen=["A"], n_steps=150, device=str(device)).fit(*pumps)
    assert model.score(*pumps) > max(0.9, written.score(*pumps) + 0.05)
    before, after = written.to_table(), model.to_table(tmp_path / "rules.csv")
    pd.testing.assert_series_equal(after.iloc[0].drop("frozen"), before.iloc[0])
    assert after.rule.tolist()[:3] == list("ABC")
    again = kind.from_table(tmp_path / "rules.csv")
    assert_close(again.predict_belief(pumps[0]).belief, model.predict_belief(pumps[0]).belief, 1e-4)

    held = kind(rules=table(text), frozen=list(written.rules_.name), n_steps=5).fit(*pumps)
    assert_close(held.predict_proba(pumps[0]), written.predict_proba(pumps[0]), 1e-6)
    assert cross_val_score(model.set_params(n_steps=30), *pumps, cv=2).min() > 0.75
    tb.save(model, tmp_path / "model")
    pd.testing.assert_frame_equal(tb.load(tmp_path / "model").to_table(), after)


@pytest.mark.parametrize(
    "kind", [tb.CompactBRBClassifier, tb.CompactBRBRegressor, tb.BRBClassifier, tb.BRBRegressor]
)
@pytest.mark.parametrize("file", ["rules.csv", "rules.parquet"])
def test_a_learned_model_comes_back_whole(plots, tmp_path, kind, file):
    X, y = plots
    X = X.assign(
        soil=X.soil.map({"clay": "=a; b", "sand": "?", "loam": 'NA "x" = 1'}), depth=X.depth - 1e6
    )
    X = X.rename(columns={"trees": "weight", "zone": "-zone, or (area)"})
    y = (
        y.map({"wet": "1", "dry": "2"})
        if "Classifier" in kind.__name__
        else (y == "wet") * 3 + X.depth
    )
    model = kind(n_steps=60).fit(X, y)
    strange = pd.concat([X, X.assign(depth=X.depth + 4), X.assign(soil=None, depth=np.nan)])
    for source in model.to_table(tmp_path / file), tmp_path / file:
        read = kind.from_table(source)
        pd.testing.assert_frame_equal(
            read.predict_table(strange), model.predict_table(strange), atol=1e-4, rtol=0
        )


def test_the_table_alone_gives_a_compact_models_answers(plots, tmp_path):
    X, y = plots
    model = tb.CompactBRBClassifier().fit(X[["depth", "soil", "trees"]], y)
    model.to_table(tmp_path / "rules.csv")
    rules = pd.read_csv(tmp_path / "rules.csv", index_col="rule")
    references, rules = rules.loc["references"], rules[rules.weight.notna()]

    def match(cell, column):
        x = X[column[3:]]
        degrees = {"?": 0.5} | {
            k: float(v or 1) for k, _, v in (i.partition(" = ") for i in cell.split("; "))
        }
        if pd.isna(references[column]):
            return x.map(degrees).to_numpy(float)
        grid = np.array(references[column].split(";"), float)
        x, steps = x.to_numpy(float, na_value=np.nan), np.arange(len(grid))
        at = np.interp(np.array(re.findall(r"-?[\d.]+", cell.split(";")[0]), float), grid, steps)
        sides = {"about": at, "above": [*at[1::-1], np.inf], "below": [*at[1:2], -np.inf, *at[:1]]}
        centre, low, high = sides.get(cell[:5], [0, -np.inf, np.inf])
        offset = np.interp(x, grid, steps) - centre
        known = 0.5 ** (offset / np.where(offset < 0, centre - low, high - centre)) ** 2
        return np.where(np.isnan(x), degrees["?"], known)

    activation = np.array(
        [
            rule.weight
            * np.prod(
                [np.ones(len(X))]
                + [match(c, n) for n, c in rule.filter(like="if ").dropna().items()],
                0,
            )
            for _, rule in rules.iterrows()
        ]
    ).T
    w, beliefs = (
        (activation / activation.sum(1, keepdims=True))[..., None],
        rules.filter(like="then ").to_numpy(),
    )
    joint = (1 - w + w * beliefs).prod(1) - (1 - w).prod(1)
    assert_close(model.predict_proba(X), joint / joint.sum(1, keepdims=True), 1e-4)


def test_an_edit_changes_the_answers(plots):
    X, y = plots
    rules = tb.CompactBRBClassifier(n_steps=100).fit(X, y).to_table()
    new = {"rule": "fence", "if fenced": "True", "then dry": 1, "weight": 1e30}
    edited = tb.CompactBRBClassifier.from_table(pd.concat([rules, pd.DataFrame([new])]))
    assert set(edited.predict(X[X.fenced])) == {"dry"}
    assert edited.score(X[~X.fenced], y[~X.fenced]) > 0.9


def test_spelling_and_order_change_nothing(tmp_path):
    (tmp_path / "typed.csv").write_text(
        "Pump rules;;;;;;\n\nTHEN worn;Rule;Weight;IF oil;If heat;then fine;Notes\n"
        "100%;D;;;HOT;;seen in July\n"
        "0,6;C;1;Dirty;50;0,3;\n;;;;;;\n0,2;B;0,5;clean; warm ;0,8;\n0;A;;;cool;1;\n"
        ";Reference;;;hot = 80;;\n;reference;;;warm=50, cool=20;;\n"
        ";category;;dirty;;;\n;category;;clean;;;\n"
    )
    typed, clean = (
        tb.BRBClassifier.from_table(own) for own in (tmp_path / "typed.csv", table(PUMP))
    )
    pd.testing.assert_frame_equal(typed.predict_table(READINGS), clean.predict_table(READINGS))


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (PUMP, "B,warm", "B,tepid", r"row 3 .*'B'.*column 'if heat': unknown term 'tepid'"),
        (PUMP, "warm,dirty", "warm,dusty", r"row 4 .*column 'if oil': unknown term 'dusty'"),
        (PUMP, "0.3,0.6", "0.5,0.6", r"row 4 .*column 'then worn': .* sum to 1\.1"),
        (PUMP, "0.3,0.6", "1.3,0", r"row 4 .*column 'then fine': '1\.3' is not between"),
        (PUMP, "0.3,0.6", ",", r"row 4 .*no beliefs"),
        (
            PUMP,
            "hot = 80",
            "hot = 50",
            r"row 0 .*column 'if heat': the reference value 50 is repeated",
        ),
        (PUMP, "hot = 80", "warm = 80", r"row 0 .*the term 'warm' is repeated"),
        (PUMP, "hot = 80", "hot", r"row 0 .*'hot' is not a number"),
        (PUMP, "0.2,0.5", "0.2,-1", r"row 3 .*column 'weight': '-1' is negative"),
        (PUMP, "0.2,0.5", '0.2,"1,500"', r"row 3 .*decimals or for thousands"),
        (PUMP, "D,hot", "A,hot", r"row 5 .*already called 'A'"),
        (PUMP, "if oil", "oil", r"column 'oil': a rule table's columns are"),
        (PUMP, "if oil", "IF heat", r"column 'IF heat': it is there twice"),
        (SHORT, "(45 to 75)", "(65 to 75)", r"row 3 .*column 'if heat': .*out of order"),
        (SHORT, "below 50 (fully 30)", "low", r"row 2 .*unknown term 'low'; a numeric condition"),
        (SHORT, "0; 100", "0; 65", r"row 4 .*outside the references"),
        (SHORT, "0; 100", "", r"row 2 .*lowest and highest"),
        (SHORT, "clean = 0.1", "clean = 2", r"row 3 .*column 'if oil': .*not between"),
    ],
    ids=lambda value: value[:12],
)
def test_a_mistake_is_named_with_its_cell(text, old, new, message):
    kind = tb.BRBClassifier if text is PUMP else tb.CompactBRBClassifier
    with pytest.raises(ValueError, match=message):
        kind.from_table(table(text.replace(old, new)))


def test_data_must_suit_the_table(pumps):
    X, y = pumps
    model = tb.BRBClassifier(rules=table(PUMP))
    with pytest.raises(ValueError, match="holds 'broken', but the rules conclude only"):
        model.fit(X, ["broken", *y[1:]])
    with pytest.raises(ValueError, match="lacks the fitted column 'oil'"):
        model.fit(X[["heat"]], y)
    with pytest.raises(ValueError, match="frozen names the rule 'Z'"):
        model.set_params(frozen=["Z"]).fit(X, y)
    with pytest.raises(ValueError, match="a regression needs each grade's value"):
        tb.BRBRegressor.from_table(table(PUMP))


def test_a_table_past_the_limit_of_cells_is_refused_unread(tmp_path, monkeypatch):
    cells = np.broadcast_to(np.int8(0), (10_000_001, 5))
    with pytest.raises(ValueError, match="the rule table has over 50,000,000 cells"):
        tb.BRBClassifier.from_table(pd.DataFrame(cells, copy=False))
    # The last row is of another length, which reading on would report instead.
    monkeypatch.setattr(rule_sheet, "_MOST_CELLS", 100)
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 100)
    (path := tmp_path / "rules.csv").write_text(PUMP + "E,hot,,0,1,\n" * 500 + "F,hot\n")
    with pytest.raises(ValueError, match=r"rules\.csv has over 100 cells"):
        tb.BRBClassifier.from_table(path)


@given(st.data(), st.sampled_from([(tb.BRBClassifier, PUMP), (tb.CompactBRBClassifier, SHORT)]))
def test_any_cell_gives_a_model_or_a_clear_error(data, case):
    rules = table(case[1]).astype(object)
    words = st.sampled_from(
        [
            *'=;"?,()0-',
            "1e999",
            " to ",
            "about ",
            "warm",
            "usual",
            " +/- ",
            "clean",
            "0.5",
            "sharpness",
        ]
    )
    row, column = (data.draw(st.integers(0, size - 1)) for size in rules.shape)
    rules.iloc[row, column] = "".join(data.draw(st.lists(words, max_size=4)))
    try:
        result = case[0].from_table(rules).predict_belief(READINGS)
    except ValueError as error:
        message = str(error)
        assert "rule table" in message
    else:
        assert_close(result.belief.sum(1) + result.ignorance, 1, 1e-5)
