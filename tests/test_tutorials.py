"""Each tutorial runs as a script and opens as a notebook."""

import jupytext
import nbformat
import pytest

from tests.documents import TUTORIALS, needs_relax, run_script

#: They compile a published model, and tune for a while.
SLOW = {"1": [pytest.mark.slow], "4": [pytest.mark.slow]}


@pytest.mark.parametrize(
    "script",
    [pytest.param(x, marks=SLOW.get(x.name[0], [])) for x in TUTORIALS if not needs_relax(x)],
    ids=lambda path: path.stem,
)
def test_it_runs(script, tmp_path):
    run_script(script, tmp_path)


@pytest.mark.parametrize("script", TUTORIALS, ids=lambda path: path.stem)
def test_it_is_a_notebook(script):
    notebook = jupytext.read(script)
    nbformat.validate(notebook)
    title = notebook.cells[0]
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    assert title.cell_type == "markdown" and title.source.startswith("# ")
    assert len(code) > 1
    for cell in code:
        compile(cell, script.name, "exec")  # no statement spans two cells
        assert "__file__" not in cell
