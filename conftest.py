"""Options of the test suite. They stand at the root so that pytest sees them for any path."""

from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where tensors and models live: cpu or cuda")
    parser.addoption("--data", type=Path, help="--data=FOLDER, whose uci/ has ecoli and glass")
