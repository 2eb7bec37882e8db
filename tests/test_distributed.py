"""Dask workers and torchrun ranks, as real processes on loopback."""

import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from reference import assert_close

import torchbelief as tb
from torchbelief.cli import cluster as cluster_commands
from torchbelief.cli import main
from torchbelief.rough import neighborhood, spread
from torchbelief.tables.options import Reading

distributed, dd = pytest.importorskip("distributed"), pytest.importorskip("dask.dataframe")

TRAINING = """
import pandas as pd, torchbelief as tb
table = pd.read_parquet("table.parquet")
X, grades = table[["a", "b", "kind"]], table.a * table.b
with tb.data_parallel() as rank:
    for number, (model, y) in enumerate([
        (tb.CompactBRBClassifier(n_steps=100), table.y),
        (tb.CompactBRBRegressor(n_steps=100), grades),
        (tb.BRBRegressor(3, n_steps=40, n_restarts=2), grades),
        (tb.CloudClassifier(n_steps=20), table.y),
    ]):
        tb.save(model.fit(X, y), f"{tb.ranks.place()[1]}-{rank}-{number}")
    try:
        tb.CloudClassifier().fit(X[rank:], table.y[rank:])
    except ValueError as error:
        print(error)
"""


@pytest.fixture(scope="module")
def client():
    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(6001, 2)), columns=["a", "b"])
    table["kind"] = random.choice(list("pqr"), len(table))
    table["y"] = np.where(
        table.a + table.b * (table.kind == "p") > random.normal(0, 0.3, 6001), "up", "down"
    )
    table.to_parquet("table.parquet", row_group_size=200)
    return table


@pytest.fixture
def command(monkeypatch, capsys):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["torchbelief", *line.split()])
        with pytest.raises(SystemExit) as exit_:
            main()
        assert not exit_.value.code
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    "kind", [tb.CompactBRBClassifier, tb.RoughRuleClassifier, tb.CPSLClassifier]
)
def test_a_dask_frame_is_answered_lazily(client, table, kind):
    model = kind().fit(table.iloc[:300, :3], table.y[:300])
    expected, shares = model.predict_table(table), model.predict_proba(table)
    lazy = dd.from_pandas(table, npartitions=7)
    answers = model.predict_table(lazy), model.predict(lazy), model.predict_proba(lazy)
    model.fit(table.iloc[:50, :3], table.kind[:50])  # the graphs have their own copy
    pd.testing.assert_frame_equal(answers[0].compute(), expected, check_dtype=False, atol=1e-6)
    assert answers[1].compute().tolist() == expected.prediction.tolist()
    assert_close(answers[2].compute().to_numpy(), shares, 1e-6)


def test_the_commands_on_a_cluster(client, table, command):
    address = client.scheduler.address
    command("fit table.parquet --target y --output m --set n_steps=50")
    alone = command("predict m table.parquet")
    assert command(f"predict m table.parquet --scheduler {address}") == alone
    dd.from_pandas(table, npartitions=12).to_parquet(os.path.abspath("parts"))
    assert command(f"predict m parts --scheduler {address}") == command("predict m parts") == alone
    line = "reduce table.parquet --target y"
    assert command(f"{line} --scheduler {address}") == command(line)


def test_fitness_is_split_by_rows(client, table, monkeypatch):
    monkeypatch.setattr(neighborhood, "_PAIRS_TO_SPREAD", 0)
    subsets, lazy = (
        np.array([[1, 0, 1], [1, 1, 0], [1, 1, 1]], bool),
        dd.from_pandas(table, npartitions=3),
    )
    with distributed.get_task_stream(client) as stream:
        found = tb.rough.fitness(lazy[["a", "b", "kind"]], lazy.y, subsets, radius=0.05)
    assert_close(found, tb.rough.fitness(table.iloc[:, :3], table.y, subsets, radius=0.05), 0)
    assert sum(spread._judge.__name__ in str(task["key"]) for task in stream.data) == 4


def test_a_killed_worker_changes_nothing(client, table, tmp_path):
    model = tb.EBRBClassifier().fit(table.iloc[:300, :3], table.y[:300])
    parts = cluster_commands.answers(
        model, tmp_path / "table.parquet", Reading(), client.scheduler.address
    )
    first = [next(parts) for _ in range(5)]
    os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
    found = pd.concat([*first, *parts], ignore_index=True)
    pd.testing.assert_frame_equal(found, model.predict_table(table), atol=1e-6)


def torchrun(*arguments):
    launch = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    line = [sys.executable, *launch.split(), *arguments]
    done = subprocess.run(
        line, env=os.environ | loopback, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_two_ranks_reach_the_loss_of_one(table, tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    exec(TRAINING, {})
    assert torchrun("train.py").count("each process must fit the same model") == 2
    for number in range(4):
        alone, first, second = (tb.load(f"{name}-{number}") for name in ("1-0", "2-0", "2-1"))
        assert_close(first.loss_curve_[:5], alone.loss_curve_[:5], 1e-4)
        assert first.loss_curve_[-10:].mean() == pytest.approx(
            alone.loss_curve_[-10:].mean(), abs=0.01
        )
        assert first.rules_.equals(second.rules_)


def test_the_command_line_under_torchrun(table):
    output = torchrun("-m", "torchbelief", "fit", "table.parquet", "--target=y", "--output=m")
    assert output.count("saved m") == 1
    assert tb.load("m").score(table, table.y) > 0.88
