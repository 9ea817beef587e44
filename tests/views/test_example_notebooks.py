"""The notebooks, as they are saved, and run by a Jupyter kernel with a smaller budget."""

import json
import re
import tempfile
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
QUICKER = {"BUDGET": 4, "SEEDS": 2}
COARSER = "from ciq.studies import output\noutput._DOTS_AN_INCH = 50\ndel output._IMAGES['pdf']"
# Screening every family's controls would take most of the time, and is tested elsewhere.
FEWER_CONTROLS = 'assume=["no_alias"]', 'assume=["no_alias"], families=["registers"]'


def cells(path, kind):
    return [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == kind]


def shown(cell):
    """The kinds of a cell's outputs, such as image/png or stdout."""
    return {kind for output in cell["outputs"] for kind in output.get("data") or [output["name"]]}


def execute(notebook):
    """In this Python, whatever other kernels are installed, and with no network port."""
    with tempfile.TemporaryDirectory() as sockets:  # A socket's path must be short.
        manager = AsyncKernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            transport="ipc",
            ip=f"{sockets}/kernel",
        )
        client = NotebookClient(notebook, manager, timeout=300)
        client.execute(cleanup_kc=True)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_without_a_gpu_and_shows_what_is_saved_in_it(path, monkeypatch):
    Path("benchmarks").symlink_to(ROOT / "benchmarks")
    Path("notebooks").mkdir()
    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").absolute()))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("PLOTLY_RENDERER", "plotly_mimetype")
    monkeypatch.chdir("notebooks")
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in code:
        cell.source = cell.source.replace(*FEWER_CONTROLS)
        for name, value in QUICKER.items():
            cell.source = re.sub(rf"(?m)^{name} = \d+", f"{name} = {value}", cell.source)
    if any("ciq.compare" in cell.source for cell in code):
        notebook.cells.insert(0, nbformat.v4.new_code_cell(COARSER))
    execute(notebook)
    assert list(map(shown, code)) == list(map(shown, cells(path, "code")))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_saved_run_through_small_and_with_working_links(path):
    code = cells(path, "code")
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert path.stat().st_size < 2_000_000
    for output in (output for cell in code for output in cell["outputs"]):
        assert output["output_type"] != "error" and output.get("name") != "stderr"
        text = "".join([*output.get("text", ()), *output.get("data", {}).get("text/plain", ())])
        assert not re.search(r"(?<![\w./])/\w+/\w", text), "it shows an absolute path"
    prose = "".join(line for cell in cells(path, "markdown") for line in cell["source"])
    for link in re.findall(r"\]\(([^)#]+)", prose):
        assert (path.parent / link).exists(), link
