"""`ciq explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import ciq
from ciq.cli.common import load_workload, output
from ciq.core.errors import CiqError

if TYPE_CHECKING:
    from ciq.controls.acf import Acf
    from ciq.inspection.explain import Explanation
    from ciq.runs.record import Record


def explain(
    path: Annotated[Path, Argument(help="An ACF, or a run directory for its best point.")],
    workload: Annotated[
        Path | None, Option(help="The workload's .py file. By default, the one that was tuned.")
    ] = None,
    objective: Annotated[str | None, Option(help="By default, the run's first.")] = None,
    save: Annotated[Path | None, Option(help="Write the shrunk ACF to this new file.")] = None,
) -> None:
    """Shrink a winner to the controls that matter, and show what each is worth."""
    from ciq.core.files import write_whole
    from ciq.inspection import explain as method
    from ciq.inspection.fitting import fit
    from ciq.workloads.cuda_job import ON_THE_GPU

    if save and save.exists():
        raise CiqError(f"{save} exists; choose a new file")
    acf, record = _find(path)
    goals = {goal.name: goal for goal in record.objectives} if record else {}
    name = objective or next(iter(goals or acf.measurements), "registers")
    file = workload or (record and record.environment.get("workload_file"))
    source = _workload(Path(file) if file else None, acf, record, required=workload is not None)
    if objective is None and name in ON_THE_GPU and (obstacle := _cannot_run(source)):
        typer.echo(f"{name} cannot be measured: {obstacle}. Showing what compiling tells.")
        name = "code_bytes"
    with fit(source, [acf], goals.get(name, name)) as fitting:
        explanation = method.explain(fitting, acf)
    _print(explanation)
    if save:
        write_whole(save, explanation.acf.dumps())


def _find(path: Path) -> tuple["Acf", "Record | None"]:
    from ciq.controls.acf import Acf
    from ciq.runs.record import RECORD, Record

    if not path.is_dir():
        folder = path.absolute().parent.parent
        return Acf.read(path), Record.read(folder) if (folder / RECORD).exists() else None
    record = Record.read(path)
    if not record.finalists or not record.finalists[0].acf:
        raise CiqError(f"{path} has no confirmed front yet")
    return Acf.read(path / record.finalists[0].acf), record


def _workload(file: Path | None, acf: "Acf", record: "Record | None", required: bool) -> Any:
    if file and (required or file.is_file()):
        typer.echo(f"Running {file} for its workload", err=True)
        workload = load_workload(file)
        if isinstance(workload, ciq.CudaKernel) and acf.target.kind == "cuda":
            workload._arch = workload._arch or acf.target.arch
        return workload
    if record is None or "recipe" not in record.environment:
        raise CiqError("name the file that defines this ACF's workload, with --workload")
    return ciq.CudaKernel(**record.environment["recipe"], block=acf.promises.block)


def _cannot_run(workload: Any) -> str:
    from ciq.measure.hardware import find_gpu

    if not isinstance(workload, ciq.CudaKernel):
        return ""
    try:
        find_gpu()
    except CiqError as error:
        return str(error)
    return "" if workload._shapes else "name the workload's file with --workload"


def _print(explanation: "Explanation") -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    from ciq.analysis.intervals import estimate
    from ciq.core.objective import show

    goal, shrunk = explanation.goal, explanation.shrunk
    shown = {goal.name: goal.unit, "registers": "", "spill_bytes": "B"}
    shown = {name: unit for name, unit in shown.items() if name in shrunk.readings}

    def change(before: Any, name: str) -> str:
        values = (estimate(contender.readings[name]).value for contender in (before, shrunk))
        return " -> ".join(show(value, shown[name]) for value in values)

    if not explanation.worths:
        output(Text(f"No control makes a difference to {goal.name}."))
        return
    table = Table(box=box.SIMPLE_HEAD, title="Each control: without it -> with it")
    table.title_justify = "left"
    for name in ("control", "value", f"{goal.name} without it", *shown):
        table.add_column(Text(name), overflow="fold")
    for worth in explanation.worths:
        cost = worth.cost
        text = f"{cost.value:.3f}x" if cost else worth.without.failure[:60]
        text += f" ({cost.low:.3f} to {cost.high:.3f})" if cost and cost.high > cost.low else ""
        changes = [] if worth.without.failure else [change(worth.without, name) for name in shown]
        table.add_row(*map(Text, (worth.control.name, str(worth.value), text, *changes)))
    table.add_row("all together", "", "", *(change(explanation.default, name) for name in shown))
    output(table)
    if explanation.dropped:
        output(Text(f"Dropped, as ties in {goal.name}: {', '.join(explanation.dropped)}"))
