"""Runs each notebook."""

import nbformat
import pytest
from nbclient import NotebookClient

from helpers import ROOT

pytestmark = pytest.mark.one_build


def output_kinds(notebook):
    shown = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return [sorted(output["data"]) for output in shown if output["output_type"] == "execute_result"]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_it_runs_and_shows_what_was_saved(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    saved = output_kinds(notebook)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert output_kinds(notebook) == saved != []


def test_progress_shows_in_a_cell():
    code = "from kvsim_base import progress as p\np._QUIET_S = 0\nwith p.ProgressMeter('Work') as m: m.update(0.5)"
    notebook, seen = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), []

    class Watching(NotebookClient):
        def process_message(self, message, *place):
            seen.append(message["content"].get("data", {}).get("text/html", ""))
            return super().process_message(message, *place)

    Watching(notebook).execute()
    assert any('<progress value="0.500">' in page for page in seen)
