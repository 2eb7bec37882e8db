from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "notebooks"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_and_shows_something(path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(path, as_version=4)
    nbclient.NotebookClient(
        notebook, timeout=300, resources={"metadata": {"path": FOLDER}}
    ).execute()
    outputs = [own for cell in notebook.cells for own in cell.get("outputs", [])]
    assert outputs
    assert not [own["text"] for own in outputs if "Warning" in own.get("text", "")]
    if any("tb.plot" in cell.source for cell in notebook.cells):
        assert any("image/png" in own.get("data", {}) for own in outputs)
