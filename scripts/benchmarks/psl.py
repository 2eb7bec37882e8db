"""PSL beside Java PSL, and the miner beside C5.0. Each side of PSL runs in a process of its own."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from lark import Lark
from sklearn.model_selection import StratifiedKFold

import torchbelief as tb
from benchmarks import psl_plain as plain
from benchmarks.measure import COMMAND, beside, process, read_uci, show
from benchmarks.psl_models import MODELS, make_problem, write_problem
from benchmarks.timings import Timing, best_time, summary

# After a small run has loaded the kernels, as in a notebook or a service.
_IN_PROCESS = """
import sys, time, torchbelief as tb
tb.psl.run(sys.argv[1], device=sys.argv[3])
start = time.perf_counter()
tb.psl.run(sys.argv[2], device=sys.argv[3])
print(time.perf_counter() - start)
"""
_C50 = """
suppressMessages(library(C50)); arguments = commandArgs(TRUE)
table = read.csv(arguments[1], stringsAsFactors = TRUE, na.strings = "")
X = Filter(function(column) length(unique(na.omit(column))) > 1, table[, -(1:2)])
for (fold in 0:4) {
  test = table$fold == fold; start = Sys.time()
  model = C5.0(X[!test, ], table$y[!test], rules = TRUE, trials = as.integer(arguments[2]))
  taken = as.numeric(Sys.time() - start, units = "secs")
  cat(mean(predict(model, X[test, ]) == table$y[test]), taken, "\\n")
}
"""


def _java(options, config):
    jar = options.peer / "pslpython" / "psl-runtime.jar"
    return process("java", "-cp", jar, "org.linqs.psl.runtime.Runtime", config)


def _ours(options, config):
    small = write_problem(config.parent / "small", "links", 1, True)
    _, memory, output = process(sys.executable, "-c", _IN_PROCESS, small, config, options.device)
    return float(output.split()[-1]), memory


def _judge(result, folder):
    """The objective and the violation of the values in a folder of output files."""
    grounded = result.grounded
    frames = {
        name: pd.read_csv(folder / f"{name.upper()}.txt", sep="\t", header=None)
        for name in result.values
    }
    held = grounded.solve(fixed=frames)
    table = grounded.ground_rules
    level = table.matrix @ held.atom_values + table.constants
    hard, equality = np.repeat(
        [(r.weight is None, r.equality) for r in table.rules], table.counts, 0
    ).T
    return f"{held.objective:,.2f}", f"{np.where(equality, abs(level), level)[hard].max():.0e}"


def _problems(options, sizes, kinds=(True, False)):
    for size in sizes:
        for name in MODELS:
            for squared in kinds:
                with tempfile.TemporaryDirectory() as folder:
                    yield Path(folder), name, max(int(size * options.scale), 1000), squared


def psl_inference(options):
    """Load, ground, solve and evaluate; with --peer, beside Java PSL's defaults."""
    for folder, name, size, squared in _problems(options, (10**4, 10**5, 10**6)):
        written = {"runtime.inference.output.results.dir": str(folder / "java")}
        config = write_problem(folder, name, size, squared, options=written)
        taken, memory = _ours(options, config)
        command = *COMMAND, "psl", config, "--device", options.device
        whole = process(*command, "--output", folder / "ours")[0]
        result = tb.psl.run(config, device=options.device).result
        row = {
            "model": f"{name}, {'squared' if squared else 'linear'}",
            "terms": f"{result.grounded.n_terms:,}",
            "ours": show(taken),
            "command": show(whole),
            "MB": f"{memory:,.0f}",
            "objective": f"{result.objective:,.2f}",
            "violation": f"{result.violation:.0e}",
        }
        if options.peer:
            theirs, their_memory, _ = _java(options, config)
            row["command"] += f" ({theirs / whole:.1f}x)"
            row |= {"Java": beside(theirs, taken), "its MB": f"{their_memory:,.0f}"}
            row["its objective"], row["its violation"] = _judge(result, folder / "java")
        yield row


def psl_large(options):
    """Ten million terms."""
    for folder, name, size, _ in _problems(options, [10**7], [True]):
        taken, memory = _ours(options, write_problem(folder, name, size * 1.1, True))
        yield {"model": name, "ours": show(taken), "MB": f"{memory:,.0f}"}


def psl_learning(options):
    """Weight learning on 100,000 squared terms, and the evaluator's score on another problem."""
    for folder, name, size, squared in _problems(options, [10**5], [True]):
        test = write_problem(folder / "test", name, size, squared, seed=1)
        settings = {"runtime.learn": True, "runtime.learn.output.model.path": str(folder / "w.psl")}
        config = write_problem(folder, name, size, squared, options=settings)

        def score(rules, test=test):
            return f"{next(iter(tb.psl.run(test, rules).evaluations[0][2].values())):.4f}"

        row, times = {"model": name}, []
        row["score as written"] = score(None)
        for method in ("StructuredPerceptron", "SquaredError"):
            start = time.perf_counter()
            run = tb.psl.run(
                config, options={"runtime.learn.method": method}, device=options.device
            )
            times.append(time.perf_counter() - start)
            (folder / "ours.psl").write_text(str(run.learned))
            row[method] = f"{show(times[-1])}, {score(folder / 'ours.psl')}"
        if options.peer:
            taken = _java(options, config)[0]
            row["Java's perceptron"] = f"{beside(taken, times[0])}, {score(folder / 'w.psl')}"
        yield row


def _calls(n_terms, device):
    """Each path's name and its peer's, and the two calls."""
    rules, data, _ = make_problem("links", n_terms, squared=True, hard=False)
    seen, asked, truth = (
        {name: own for (name, part), own in data.items() if part == role}
        for role in ("observations", "targets", "truth")
    )
    frames, model = (*seen.values(), asked["Knows"]), tb.psl.Model(rules).to(device)
    grounded = model.ground(seen, asked, prune=True)
    atoms, ground_rules = plain.ground(*frames)
    problem = plain.hinges(atoms, ground_rules)
    result, (x, objective) = grounded.solve(), plain.solve(*problem)
    if abs(result.objective / objective - 1) > 1e-3:
        raise RuntimeError(f"the objectives differ: {result.objective} and {objective}")
    wanted, first = truth["Knows"].value.to_numpy(), asked["Knows"].iloc[0]
    loss = (result.x - result.x.new_tensor(wanted)).square().sum()
    grammar = Path(tb.psl.__file__).with_name("grammar.lark").read_text()
    parser = Lark(grammar, start="rule", parser="lalr", lexer="basic")
    program = rules * (n_terms // 5000 + 1)

    def explain():
        atom = ((atoms.p == first.p) & (atoms.p2 == first.p2)).argmax()
        return plain.describe(atoms, [ids[(ids == atom).any(1)] for ids in ground_rules], x)

    def evaluate():
        both = asked["Knows"].assign(found=x).merge(truth["Knows"])
        return ((both.found - both.value) ** 2).mean()

    return {
        ("psl.Model", "Lark's parse trees"): (
            lambda: tb.psl.Model(program),
            lambda: list(map(parser.parse, program)),
        ),
        ("psl.Model.ground", "pandas merges"): (
            lambda: model.ground(seen, asked, prune=True),
            lambda: plain.hinges(*plain.ground(*frames)),
        ),
        ("psl.Model.infer", "merges, then accelerated gradient"): (
            lambda: model.infer(seen, asked).values,
            lambda: plain.solve(*plain.hinges(*plain.ground(*frames))),
        ),
        ("psl.Grounded.solve", "accelerated gradient"): (
            grounded.solve,
            lambda: plain.solve(*problem),
        ),
        ("psl.Grounded.solve, backward", "conjugate gradients"): (
            lambda: torch.autograd.grad(loss, model.weights, retain_graph=True),
            lambda: plain.backward(*problem, x, 2 * (x - wanted)),
        ),
        ("psl.Inference.explain", "pandas"): (lambda: result.explain("Knows", *first), explain),
        ("psl.Inference.ground_rules", "pandas"): (
            result.ground_rules,
            lambda: plain.describe(atoms, ground_rules, x),
        ),
        ("psl.Inference.evaluate", "a pandas merge"): (
            lambda: result.evaluate(truth, "Continuous"),
            evaluate,
        ),
    }


def psl_calls(options):
    """`links` without its hard rule, at 50,000 squared terms, beside code written for it alone."""
    timings = []
    for kind, size in {"usual": 50_000, "ten times": 500_000}.items():
        calls = _calls(max(int(size * options.scale), 1000), options.device)
        for (path, peer), (ours, theirs) in calls.items():
            if any(word in path for word in options.only or [""]):
                taken, peak = best_time(ours)
                timings.append(Timing(path, peer, kind, taken, best_time(theirs)[0], peak))
    yield from summary(timings, "psl_calls", options.every_input)


def _c50(X, y, folds, n_rounds):
    """Needs Rscript with the package C50 on the PATH."""
    renamed = {
        f"x{index}": column
        if column.dtype.kind in "if"
        else column.map(lambda v: "c" + str(v).encode().hex(), "ignore")
        for index, (_, column) in enumerate(X.items())
    }
    labels = [f"c{code}" for code in pd.factorize(y)[0]]
    with tempfile.TemporaryDirectory() as folder:
        table, script = Path(folder, "table.csv"), Path(folder, "c50.R")
        pd.DataFrame({"fold": folds, "y": labels, **renamed}).to_csv(table, index=False)
        script.write_text(_C50)
        output = process("Rscript", script, table, str(n_rounds))[2]
    return np.loadtxt(output.splitlines()).mean(0)


def miner(options):
    """Accuracy and fit time over five folds, beside R's C50 rule sets."""
    tables = pd.read_csv(options.data / "baselines.csv").query("task == 'classification'")
    scores = []
    for name in tables["dataset"]:
        X, y = read_uci(options, name)
        folds = np.zeros(len(y), int)
        for fold, (_, test) in enumerate(
            StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)
        ):
            folds[test] = fold
        row = {"table": name}
        for n_rounds in (1, 10):
            runs, model = [], tb.CPSLClassifier(n_rounds=n_rounds).fit(X[::3], y[::3])
            for test in folds == np.arange(5)[:, None]:
                start = time.perf_counter()
                model.fit(X[~test], y[~test])
                runs.append((time.perf_counter() - start, model.score(X[test], y[test])))
            (taken, ours), (theirs, their_time) = np.mean(runs, 0), _c50(X, y, folds, n_rounds)
            scores.append((ours, theirs))
            row[f"{n_rounds} round{'s' * (n_rounds > 1)}"] = f"{ours:.3f}, {show(taken)}"
            row[f"C5.0, {n_rounds}"] = f"{theirs:.3f}, {beside(their_time, taken)}"
        yield row
    yield dict(zip(row, ["mean", *np.reshape(scores, (-1, 4)).mean(0).round(4)], strict=True))


BENCHMARKS = {
    run.__name__: run for run in (psl_inference, psl_large, psl_learning, psl_calls, miner)
}
