"""The notebooks hold plain Python, so they run here without the weight of a Jupyter kernel."""

import ast
import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
QUICKER = {"BUDGET": 4, "SEEDS": 2}
DISPLAYS = {
    "_repr_png_": "image/png",
    "_repr_html_": "text/html",
    "to_plotly_json": "application/vnd.plotly.v1+json",
}


def cells(path, kind):
    return [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == kind]


def execute(cell, names):
    """Run a cell, and return the value of its last line."""
    source = "".join(cell["source"])
    for name, value in QUICKER.items():
        source = re.sub(rf"^{name} = \d+", f"{name} = {value}", source, flags=re.MULTILINE)
    tree = ast.parse(source)
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.Constant(None)
    exec(compile(tree, cell["id"], "exec"), names)
    return eval(compile(ast.fix_missing_locations(ast.Expression(last)), cell["id"], "eval"), names)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_without_a_gpu_and_shows_what_is_saved_in_it(path, monkeypatch, no_gpu):
    monkeypatch.setattr("cupy.cuda.is_available", lambda: False)
    monkeypatch.setattr("ciq.studies.output._DOTS_AN_INCH", 50)
    Path("benchmarks").symlink_to(ROOT / "benchmarks")
    Path("notebooks").mkdir()
    monkeypatch.chdir("notebooks")
    names = {"__name__": "__main__"}
    for cell in cells(path, "code"):
        value = execute(cell, names)
        saved = {kind for output in cell["outputs"] for kind in output.get("data", ())}
        assert (value is not None) == bool(saved), cell["id"]
        for method, kind in DISPLAYS.items():
            assert kind not in saved or getattr(value, method)(), cell["id"]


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
