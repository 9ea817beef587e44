"""The commands that measure an ACF again: `ciq verify` and `ciq explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from ciq.cli.common import AcfOrRun, output, warn
from ciq.core.errors import CiqError
from ciq.core.objective import show

if TYPE_CHECKING:
    from ciq.acf.model import Measurement
    from ciq.cli.saved import Saved
    from ciq.tuning.explain import Explanation

WorkloadFile = Annotated[
    Path | None, Option(help="The workload's .py file. By default, the one that was tuned.")
]
Goal = Annotated[str | None, Option(help="By default, the run's first.")]

_NO_WORKLOAD = "name the file that defines this ACF's workload, with --workload"


def verify(
    path: AcfOrRun,
    source: Annotated[
        Path | None, Argument(help="Its .cu or .ptx, to rebuild it without a workload.")
    ] = None,
    workload: WorkloadFile = None,
    objective: Goal = None,
    require_gpu: Annotated[
        bool, Option("--require-gpu", help="Fail if the ACF can be rebuilt but not timed.")
    ] = False,
) -> None:
    """Rebuild an ACF, check it, and measure it against the default.

    Exit status: 0 if it holds, 1 if it is wrong or has lost its gain, 2 if it is stale.
    """
    from ciq.cli.saved import Saved, why_not_timed
    from ciq.kernels.captured.kernel import CapturedKernel
    from ciq.kernels.job import ON_THE_GPU
    from ciq.tuning.fitting import fit

    saved = Saved.find(path)
    if source and (workload or saved.acf.target.kind != "cuda"):
        raise CiqError("a source file is for a CUDA kernel's ACF, in the place of --workload")
    subject, goal = None if source else saved.workload(workload), saved.objective(objective)
    if saved.acf.target.kind == "cuda" and not isinstance(subject, CapturedKernel):
        _report(*_rebuild(saved, subject, source))
    elif subject is None:
        raise CiqError(_NO_WORKLOAD)
    elif saved.acf.target.kind == "triton" and not isinstance(subject, CapturedKernel):
        _report(*_rebuild_triton(saved, subject))
    obstacle = why_not_timed(subject) if goal.name in ON_THE_GPU or require_gpu else ""
    if obstacle and require_gpu:
        raise CiqError(f"the ACF cannot be timed: {obstacle}")
    if obstacle or subject is None:
        typer.echo(f"{goal.name} was not measured: {obstacle or 'no workload is named'}")
        return
    with fit(subject, [saved.acf], goal) as fitting:
        now, failure = fitting.verify(saved.acf)
    for when, figure in (("saved", saved.acf.measurements.get(goal.name)), ("now", now)):
        if figure:
            typer.echo(f"{goal.name} {when}: {_described(figure)}")
    typer.echo(f"FAILED: {failure}" if failure else "The ACF holds.")
    raise typer.Exit(bool(failure))


def _rebuild(saved: "Saved", workload: Any, source: Path | None) -> tuple[bool, list[str]]:
    from ciq.kernels.cuda.description import CudaDescription
    from ciq.shipping.rebuild import Setup, find_source, rebuild

    if isinstance(kernel := getattr(workload, "description", None), CudaDescription):
        source, setup = kernel.source, Setup(kernel.flags, kernel.compiler, kernel.cwd)
    else:
        source, setup = source or find_source(saved.path), Setup(cwd=saved.cwd)
    rebuilt = rebuild(saved.path, source, setup)
    return rebuilt.exact, rebuilt.warnings


def _rebuild_triton(saved: "Saved", workload: Any) -> tuple[bool, list[str]]:
    from ciq.acf.staleness import TunedTriton
    from ciq.kernels.triton.kernel import TritonKernel

    if not isinstance(workload, TritonKernel):
        raise CiqError(f"{saved.path} is for a Triton kernel, but the workload is not one")
    from ciq.shipping.triton_build import rebuild_for

    compiled, warnings = rebuild_for(TunedTriton.of(saved.path), workload.description)
    return compiled.machine_code == saved.acf.machine_code, warnings


def _report(exact: bool, warnings: list[str]) -> None:
    for warning in warnings:
        warn(warning)
    if exact:
        typer.echo("Rebuilt: the machine code is what was measured.")


def _described(figure: "Measurement") -> str:

    text = show(figure.value, figure.unit)
    if ratio := figure.ratio:
        text += f", {ratio.value:.4f} of the default's ({ratio.low:.4f} to {ratio.high:.4f})"
    return text


def explain(
    path: AcfOrRun,
    workload: WorkloadFile = None,
    objective: Goal = None,
    save: Annotated[Path | None, Option(help="Write the shrunk ACF to this new file.")] = None,
) -> None:
    """Shrink a winner to the controls that matter, and show what each is worth."""
    from ciq.cli.saved import Saved, why_not_timed
    from ciq.core.files import write_whole
    from ciq.kernels.job import ON_THE_GPU
    from ciq.shipping.run import swap_of
    from ciq.tuning import explain as method
    from ciq.tuning.fitting import fit

    if save and save.exists():
        raise CiqError(f"{save} exists; choose a new file")
    if save and not save.absolute().parent.is_dir():
        raise CiqError(f"cannot write {save}: there is no folder {save.parent}")
    saved = Saved.find(path)
    if save and saved.acf.swap and swap_of(save).exists():
        raise CiqError(f"{swap_of(save)} exists; choose a new file")
    source, goal = saved.workload(workload), saved.objective(objective)
    if source is None:
        raise CiqError(_NO_WORKLOAD)
    if objective is None and goal.name in ON_THE_GPU and (obstacle := why_not_timed(source)):
        if save:
            raise CiqError(f"an ACF is shrunk by measuring {goal.name}, which fails: {obstacle}")
        typer.echo(f"{goal.name} cannot be measured: {obstacle}. Showing what compiling tells.")
        goal = saved.objective("code_bytes")
    with fit(source, [saved.acf], goal) as fitting:
        explanation = method.explain(fitting, saved.acf)
    _print(explanation)
    if save:
        if explanation.swap:
            write_whole(swap_of(save), explanation.swap)
        write_whole(save, explanation.acf.dumps())


def _print(explanation: "Explanation") -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    from ciq.analysis.intervals import estimate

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
