"""Input past each stated limit is refused, in a process whose memory and time are capped."""

import subprocess
import sys
from pathlib import Path

import pytest

SETUP = """
import resource, sys, numpy as np, pandas as pd, torch, torchbelief as tb
from pathlib import Path
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (200, 200))
normal = np.random.default_rng(0).normal
labels = lambda n, k=2: np.arange(n) % k
def written(name, text):
    Path(name).write_text(text)
    return name
for line in sys.stdin:
    try:
        exec(line)
        print("accepted")
    except ValueError as error:
        print(" ".join(str(error).split()))
"""
COLUMN = "normal(size=(10**5, 1))"
ITEMS = "{'A': range(10**6)}"
PAST_THE_LIMIT = {
    "tb.read_table(written('t.csv', 'a' * (2**24 + 9)))": "16,777,216",
    "tb.EBRBClassifier().fit(normal(size=(10_001, 2)), range(10_001))": "10,000",
    "tb.EBRBRegressor(references=257).fit(normal(size=(999, 2)), normal(size=999))": "256",
    "tb.EBRBClassifier().fit([[1e301], [0]], [0, 1])": "too large",
    "tb.CompactBRBClassifier(10**4).fit(normal(size=(10**4, 500)), labels(10**4))": "16,777,216",
    "tb.BRBClassifier(2).fit(normal(size=(99, 15)), labels(99))": "14",
    "tb.BRBClassifier(33).fit(normal(size=(9999, 4)), labels(9999))": "1,048,576",
    "tb.BRBClassifier(30).fit(normal(size=(9999, 4)), labels(9999, 30))": "16,777,216",
    "tb.CloudClassifier().fit(normal(size=(10**5, 20)), labels(10**5, 9000))": "268,435,456",
    "tb.evidence.mass.from_belief(tb.evidence.dempster(torch.zeros(2, 25)))": "24",
    "tb.rough.core(np.zeros((3, 4097)), labels(3))": "4,096",
    "tb.rough.distances(normal(size=(20_000, 2)))": "268,435,456",
    "tb.rough.reducts(normal(size=(200, 40)) > 0, labels(200))": "10,000",
    "tb.rough.reducts(normal(size=(2000, 60)) > 0, labels(2000), method='pairs')": "200,000",
    "tb.rough.johnson_reduct(normal(size=(20_000, 64)) > 0, labels(20_000))": "16,777,216",
    f"tb.RoughRuleClassifier(None, discretize=False).fit({COLUMN}, labels(10**5))": "8,589,934,592",
    "tb.psl.Model(' ' * 10_000_001)": "10,000,000",
    "tb.psl.Model('A(X)' + ' + A(X)' * 10**5 + ' <= 1 .')": "5,000",
    "tb.psl.Model('1: ' + '(' * 10**6)": "50 deep",
    "tb.psl.Model('1: ' + '!' * 10**6)": "50 deep",
    f"tb.psl.Model('1: A(X) & A(Y) -> B(X)').infer({ITEMS}, {{'B': [1]}})": "1,000,000,000,000",
    "tb.psl.run(written('c.json', '[' * 10**6))": "too deeply",
    "tb.psl.run(written('c.yaml', 'predicates: {P/101: {}}'))": "1 to 100",
}


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the cap on memory needs Linux")
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            f"import sys; sys.path.append({str(Path(__file__).parent.parent)!r}){SETUP}",
        ],
        input="\n".join(PAST_THE_LIMIT),
        cwd=tmp_path_factory.mktemp("limits"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return dict(zip(PAST_THE_LIMIT, done.stdout.splitlines(), strict=True))


@pytest.mark.parametrize("line", PAST_THE_LIMIT)
def test_the_message_names_the_limit(messages, line):
    assert PAST_THE_LIMIT[line] in messages[line]
