"""The language, grounding and inference."""

import contextlib
import pickle
import re
from itertools import product

import numpy as np
import pandas as pd
import psl_reference
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from reference import assert_close

import torchbelief as tb
from torchbelief.kernels import hinges_cpu
from torchbelief.psl import Model, grounding, program
from torchbelief.psl.joins import Index

HINTS, WET = {"Hint": [("a", 0.9), ("b", 0.4)]}, {"Wet": ["a", "b"]}


def wet(rules, observations=HINTS, targets=WET, **options):
    return Model(rules, **options).infer(observations, targets).values["wet"]["value"]


def network(n, seed=0):
    random = np.random.default_rng(seed)
    atoms = pd.DataFrame(product(range(n), "xyz"))
    links = pd.DataFrame(np.unique(random.integers(n, size=(5 * n, 2)), axis=0))
    observations = {
        "Link": links.assign(value=random.uniform(0.5, 1, len(links))),
        "Guess": atoms.assign(value=random.uniform(0.05, 0.95, len(atoms))),
    }
    return observations, {"Kind": atoms}


NETWORK = """
    1: Link(A, B) & Kind(A, K) -> Kind(B, K) {0}
    2: Guess(A, K) -> Kind(A, K) {0}
    0.3: Kind(A, K) = 0.2 ^2
    Kind(A, +K) = 1 .
"""


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("Wet(X) = 0.1 + 0.5 * Hint(X)", [0.55, 0.3]),
        ("Wet(X) = 1 - 0.5 Hint(X)", [0.55, 0.8]),
        ("Wet(X) = Hint(X) / 2 + 0.1", [0.55, 0.3]),
        ("Wet(X) = 1 - (Hint(X) - 0.2)", [0.3, 0.8]),
        ("(1 + 1) (Wet(X)) = -1 * Hint(X) + @Max(1, 2e-1) * 3 / 2", [0.3, 0.55]),
        ("Wet(X) = Hint(+Y) / |Y| ^2 {Y: Y != X}", [0.4, 0.9]),
        ("Wet(X) = Hint(+Y) + 0.1 ^2 {Y: (X % Y | Y == 'c') & !!Hint(Y)}", [0.5, 0.1]),
    ],
)
def test_arithmetic(rule, expected):
    assert_close(wet(f"1: {rule}"), expected, 1e-6)


@pytest.mark.parametrize("gap", ["\n", " "])
@pytest.mark.parametrize(
    "rules",
    [
        ["1.0: Wet(X) = 0.5", "Wet(+X) <= 0.6 ."],
        ["1.0: Hint(X) -> Wet(X)", "(Hint(X) & Hint(Y)) -> Wet(X) ."],
        ["1.0: !Wet(X)", "|X| Wet(+X) >= 1 . {X: Hint(X)}", "!Wet(X) | Hint(X) .", "2.0: !Wet(X)"],
        ["1.0: !Wet(X)", "-1 * Wet(X) <= 0 ."],
    ],
)
def test_a_linear_rule_needs_no_terminator(rules, gap):
    assert str(Model(gap.join(rules))).splitlines() == rules


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "1: !A(X) ^2\n1: A(X) & -> B(X)",
            r"line 2, column 11.*found '->', expected one of a name",
        ),
        ("1: A(X) -> B(X) ^3", r"line 1, column 17.*expected.*'\^2'"),
        ("A(X) -> B(X)", r"column 13.*found the end of the rule, expected.*'\.'"),
        ("1: A(X, 3) -> B(X)", r"column 9.*a quoted constant"),
        ("1: A(X) -> B('x)", "column 14.*closing quote"),
        ("1: A(X) → B(X)", "column 9.*found '→'"),
        ("1: A(X) | B(X) -> C(X)", "only & in a rule's body"),
        ("1: A(X) -> B(X) & C(X)", r"only \| in its head"),
        ("1: A(X) * B(X) <= 1", "linear in atoms"),
        ("1: A(X) -> B(X)\nA(X) -> C(X)", "line 2"),
        ("1: A(+X) -> B(Y)", "needs a rule with <="),
        ("A(+X) + B(X) <= 1 .", "only once"),
        ("A(X) <= |K| .", r"no atom has \+K"),
        ("A(+K) <= 1 . {K: B(J)}", "found J"),
        ("A(+K) <= 1 . {K: B(+K)}", "cannot sum"),
        ("A(X) <= 1 / (2 - 2) .", "divides by zero"),
        ("1 <= 2 .", "at least one atom"),
        ("1: A(X) -> A(X, X)", "2 arguments"),
        ("1: " + "(" * 60 + "!A(X)" + ")" * 60, "nested at most 50"),
        ("A(X)" + " + A(X)" * 2000 + " <= 1 .", "at most 5,000 tokens"),
        ("# nothing", "at least one rule"),
    ],
    ids=lambda text: text[:30],
)
def test_faulty_rules(text, message):
    with pytest.raises(ValueError, match=message):
        Model(text)


WORDS = "1: A(X) B(X,+K) |K| X Y 'c' ( ) ( ) & | ! -> <- <= = != - + * / 2 . ^2 {K: } @Min[ , ] \n"


@given(st.lists(st.lists(st.sampled_from(WORDS.split(" ")), max_size=9), min_size=50, max_size=50))
def test_any_text_is_read_or_refused(programs):
    for words in programs:
        for text in (" ".join(words), f"1: A(X) {' '.join(words)}", f"{' '.join(words)} <= 1 ."):
            model = None
            with contextlib.suppress(ValueError):
                model = Model(text)
            assert model is None or str(Model(str(model))) == str(model)


@given(st.integers(0, 3), st.sampled_from([2, 5, 3000]), st.integers(0, 400), st.integers(0, 99))
def test_joins_agree_with_pandas(width, n_values, n_rows, seed):
    random = np.random.default_rng(seed)
    right = random.integers(n_values, size=(width, n_rows), dtype=np.int32)
    left = np.c_[right[:, :20], random.integers(n_values + 2, size=(width, 20), dtype=np.int32)]
    index = Index(right, n_rows)
    pairs = zip(*index.expand(index.find(left, left.shape[1])), strict=True)
    frames = (pd.DataFrame(own.T).assign(same=0).reset_index() for own in (left, right))
    merged = pd.merge(*frames, on=[*range(width), "same"])
    assert sorted(pairs) == sorted(zip(merged.index_x, merged.index_y, strict=True))


def literals(least):
    unary = st.tuples(st.booleans(), st.sampled_from("PU"), st.tuples(st.sampled_from("XY")))
    binary = st.tuples(
        st.booleans(), st.sampled_from("RV"), st.tuples(*[st.sampled_from("XY")] * 2)
    )
    return st.lists(unary | binary, min_size=least, max_size=2)


@pytest.mark.filterwarnings("ignore:.*in no ground rule")
@given(
    st.lists(st.tuples(literals(0), literals(1), st.sampled_from([1, 2])), min_size=1, max_size=3),
    st.sampled_from(["auto", "torch"]),
    st.booleans(),
    st.integers(0, 999),
)
def test_random_programs_reach_the_brute_force_optimum(device, clauses, backend, prune, seed):
    random, listed = np.random.default_rng(seed), {}
    for name, arity in {"P": 1, "R": 2, "U": 1, "V": 2}.items():
        for own in product("abc", repeat=arity):
            if name == "U" or (name == "V" and (own == ("a", "b") or random.random() < 0.6)):
                listed[name, own] = None
            elif name == "V" or random.random() < 0.7:
                listed[name, own] = random.choice([0, 0.3, 0.8, 1])
    targets = [atom for atom, value in listed.items() if value is None]
    texts, terms = ["U(+X) = 1 ."], []
    for body, head, power in [*clauses, ([], [(True, "V", ("X", "Y"))], 2)]:
        body = (
            [(False, "R", ("X", "Y")), *body]
            if head[0][1:] != ("V", ("X", "Y"))
            else [(False, "V", ("X", "Y")), *body]
        )
        weight = round(random.uniform(0.1, 3), 2)
        sides = ([f"{'!' * n}{p}({', '.join(own)})" for n, p, own in side] for side in (body, head))
        texts.append(f"{weight}: {' & '.join(next(sides))} -> {' | '.join(next(sides))} ^{power}")
        terms += [
            (*row, weight, power) for row in psl_reference.clause_rows(body, head, listed, targets)
        ]
    assume(terms)
    observations = {
        name: [
            (*own, value) for (p, own), value in listed.items() if p == name and value is not None
        ]
        for name in "PRV"
    }
    asked = {name: [own for p, own in targets if p == name] for name in "UV"}
    model = Model(texts, backend=backend).to(device)
    result = model.ground(observations, asked, prune=prune).solve()
    sums = [np.array([name == "U" for name, _ in targets]) * 1.0]
    expected = psl_reference.least_objective(*zip(*terms, strict=True), sums)
    assert result.converged
    assert result.objective == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert result.ground_rules()["penalty"].sum() == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("power", ["", "^2"])
@pytest.mark.parametrize("entries_per_part", [10**9, 500])
def test_the_kernel_follows_the_torch_definition(power, entries_per_part, monkeypatch):
    monkeypatch.setattr(hinges_cpu, "_ENTRIES_PER_PART", entries_per_part)
    monkeypatch.setattr(program, "_ROWS_PER_CHUNK", 1000)
    rules = NETWORK.format(power) + "1: Kind(+A, K) / |A| = 0.1  Kind(A, 'x') <= 0.7 ."
    with pytest.warns(UserWarning, match="did not converge"):
        fused, plain = (
            Model(rules, backend=backend).infer(*network(301), max_iterations=35, tolerance=1e-12)
            for backend in ("fused", "torch")
        )
    assert (fused.solved.program.on_host, plain.solved.program.on_host) == (True, False)
    assert not fused.converged
    assert_close(fused.x, plain.x, 1e-9)
    assert (fused.objective, fused.violation) == pytest.approx((plain.objective, plain.violation))


def test_no_tensor_is_made_on_the_default_device():
    grounded = Model(NETWORK.format("^2"), backend="torch").ground(*network(20))
    guess = torch.full((60,), 0.4, requires_grad=True)
    with torch.device("meta"):
        result = grounded.solve({"Guess": guess}, start=grounded.solve())
        (result.x.square().sum() + result.energy).backward()
    assert guess.grad.abs().sum() > 0


def test_new_observed_values_equal_a_new_grounding(device):
    model, (observations, targets) = Model(NETWORK.format("^2")).to(device), network(40)
    zeros = {**observations, "Guess": observations["Guess"].assign(value=0.0)}
    grounded = model.ground(zeros, targets)
    values = torch.tensor(observations["Guess"]["value"].to_numpy(), dtype=torch.float32)
    again = grounded.solve({"guess": values}, start=grounded.solve())
    assert again.x.dtype == torch.float32
    assert_close(again.x, model.infer(observations, targets).x, 1e-5)
    assert grounded.solve({"Guess": values}, start=again).iterations < again.iterations
    assert grounded.matrix.shape[1] == 120
    with pytest.raises(ValueError, match=r"Guess, row 3: Guess\('1', 'x'\) has the value nan"):
        grounded.solve({"Guess": values.index_fill(0, torch.tensor(3), torch.nan)})


@pytest.mark.parametrize("rule", ["Wet(+X) <= 1 . {X: Hint(X)}", "1: Hint(X) -> Wet(X)"])
def test_values_that_decided_the_grounding_cannot_change(rule):
    targets = {"Wet": ["a", "b"][: 1 + ("+" in rule)]}
    grounded = Model([rule, "1: !Wet(X)"]).ground({"Hint": [("a", 1), ("b", 0)]}, targets)
    assert grounded.solve({"Hint": [0.5, 0]}).converged
    with pytest.raises(ValueError, match=r"Hint\('b'\) decided which ground rules"):
        grounded.solve({"Hint": [1, 0.5]})


def test_explain_balances_the_pulls(device):
    result = Model(NETWORK.format("^2")).to(device).infer(*network(15))
    for row in result.values["Kind"].query("0.01 < value < 0.99").head(5).itertuples(index=False):
        assert result.explain("kind", *row[:2])["pull"].sum() == pytest.approx(0, abs=1e-6)
    table = Model("3: Hint(X) -> Wet(X) ^2 1: !Wet(X) ^2").infer(HINTS, WET).explain("Wet", "a")
    rule = table.set_index("text").loc["Hint('a') -> Wet('a')"]
    assert rule["atoms"] == pytest.approx({"Hint('a')": 0.9, "Wet('a')": 0.675})
    assert (rule.distance, rule.pull) == pytest.approx((0.225, 1.35))


def test_functions_get_distinct_atoms_in_batches():
    calls = []

    def old(ages):
        calls.append(ages.tolist())
        return ages / 100

    ages = {"Age": [("a", 30), ("b", 30), ("c", 80)]}
    rules = "1: Age(X, N) & Old(N) -> Wet(X) ^2  1: !Wet(X) ^2"
    assert_close(
        wet(rules, ages, {"Wet": list("abc")}, functions={"old": old}), [0.15, 0.15, 0.4], 1e-6
    )
    assert calls == [[30, 80]]
    with pytest.raises(ValueError, match=r"gave OLD\('30'\) the value 30"):
        wet(rules, ages, functions={"Old": lambda n: n})


def test_the_papers_cosine():
    loans = [
        {"G": 4, "H": 2, "I": 2, "O": 3, "TP": 4},
        {"H": 1, "I": 4, "O": 2, "TM": 1, "TN": 1, "TP": 3},
    ]
    similar = tb.psl.cosine(pd.DataFrame(loans))
    assert similar(np.array([0]), np.array(["1"])) == pytest.approx(0.7071067811865476)


def test_identifiers_stay_text():
    names = ["007", "7", "NA", "it's", "7.0"]
    hints = {"Hint": pd.DataFrame({"id": names, "value": [0.1, 0.2, 0.3, 0.4, 0.5]})}
    assert_close(wet("1: Wet(X) = Hint(X)", hints, {"Wet": names}), hints["Hint"]["value"], 1e-6)
    assert_close(wet("1: Wet(X) = Hint(X)", hints, {"Wet": [7]}), [0.2], 1e-6)
    assert_close(wet(r"1: Wet(X) = Hint('it\'s')", hints, {"Wet": [7]}), [0.4], 1e-6)


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        ({"Hint": [("a", 0.5), ("b", 1.5)]}, "Hint, row 1: Hint('b') has the value 1.5"),
        ({"Hint": [("a", np.nan)]}, "Hint, row 0: Hint('a') has the value nan"),
        ({"Hint": [("a", "high")]}, "row 0 holds 'high'"),
        ({"Hint": [(None, 1)]}, "row 0: argument 1 is missing"),
        ({"Hint": [("a", "b", 1)]}, "found 3"),
        ({"Hints": ["a"]}, "HINT has no observations"),
        ({**HINTS, "wet": ["c", "b"]}, "Wet, row 1, and the observations of wet, row 1"),
    ],
)
def test_faulty_data(observations, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        wet("1: Hint(X) -> Wet(X)", observations)


@pytest.mark.parametrize(
    "hard",
    ["Wet(+X) >= 2.01 .", "Wet(+X) = 1 . Hint(X) -> Wet(X) .", "Wet(X) >= 0.501 . Wet(+X) <= 1 ."],
)
def test_contradictions(hard):
    with pytest.raises(ValueError, match="hard rules cannot all hold"):
        wet(f"1: !Wet(X) ^2 {hard}")


def test_a_join_beyond_memory_is_refused():
    items = {"Item": pd.DataFrame(range(300_000))}
    with pytest.raises(ValueError, match=r"Item\(A\) & Item\(B\).*90,000,000,000 rows"):
        wet("1: Item(A) & Item(B) -> Wet(A)", items)


def test_the_join_order_avoids_the_cross_product(monkeypatch):
    monkeypatch.setattr(grounding, "free_memory", lambda: 10**7)
    items = pd.DataFrame({"a": range(5000)})
    data = {"Item": items, "Next": items.assign(b=items.a + 1)}
    grounded = Model("1: Item(A) & Item(B) & Next(A, B) -> Wet(B)").ground(data, {"Wet": items})
    assert grounded.n_terms == 4999


def test_saving_and_pickling(tmp_path):
    model = Model(NETWORK.format("^2") + "Kind(A, +K) <= 2 . {K: K != 'a#b'}")
    model.weights.data = torch.tensor([1e22, 1e-9, 1 / 3], dtype=torch.float64)
    tb.save(model, tmp_path / "model")
    for other in (tb.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert str(other) == str(model)
        assert other.weights.tolist() == [1e22, 1e-9, 1 / 3]


CHAIN = "1: Next(A, B) & P(A) -> P(B) ^2  1: Next(A, B) & P(B) -> P(A) ^2"


def chain(n):
    links = pd.DataFrame({"a": range(n), "b": range(1, n + 1)})
    return {"Next": links, "P": [(0, 0.9), (n, 0.1)]}, {"P": range(1, n)}


def test_a_long_chain_is_not_hidden_by_a_large_objective():
    (observations, targets), others = chain(400), range(20_000)
    model = Model(f"{CHAIN} 1: O(A) = Q(A) ^2  1: !Q(A) ^2")
    result = model.infer({**observations, "O": others}, {**targets, "Q": others})
    assert_close(result.tensors["P"], np.linspace(0.9, 0.1, 401)[1:-1], 2e-3)


def test_gradients_reach_along_a_long_chain():
    ends = torch.tensor([0.9, 0.1], requires_grad=True)
    Model(CHAIN).ground(*chain(300)).solve({"P": ends}).x[149].backward()
    assert_close(ends.grad, [0.5, 0.5], 0.02)


def test_a_sum_over_neighbours_costs_as_much_as_its_links(monkeypatch):
    monkeypatch.setattr(grounding, "free_memory", lambda: 10**7)
    nodes = pd.DataFrame({"a": range(3000)})
    data = {"O": nodes.assign(v=nodes.a / 3000), "Next": nodes.assign(b=nodes.a + 1, v=nodes.a % 2)}
    found = wet("1: Wet(A) = O(+B) ^2 {B: Next(A, B)}", data, {"Wet": nodes})
    assert_close(found, (nodes.a + 1) % 3000 / 3000 * (nodes.a % 2), 1e-6)
