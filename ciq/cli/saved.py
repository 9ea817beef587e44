"""Finding a saved ACF, its run and its workload, for the commands that measure it again."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from ciq.acf.model import Acf, FunctionTarget
from ciq.cli.common import load_workload
from ciq.core.errors import CiqError
from ciq.core.objective import Objective
from ciq.kernels.captured.kernel import CapturedKernel
from ciq.kernels.cuda.kernel import CudaKernel
from ciq.kernels.job import Kernel
from ciq.measure import hardware
from ciq.runs.record import RECORD, Record


@dataclass(frozen=True)
class Saved:
    """An ACF, and the record of its run if it is still where that run wrote it, in `folder`."""

    path: Path
    acf: Acf
    folder: Path
    record: Record | None

    @classmethod
    def find(cls, path: Path) -> "Saved":
        """`path` is an ACF, or a run directory for the best point of its front."""
        if not path.is_dir():
            acf, front = Acf.read(path), path.absolute().parent
            inside = front.name == "front" and (front.parent / RECORD).exists()
            run = Record.read(front.parent) if inside else None
            return cls(path, acf, front.parent, run if run and _wrote(run, path, acf) else None)
        record = Record.read(path)
        if not record.finalists or not record.finalists[0].acf:
            raise CiqError(
                f"{path} has no confirmed front yet; resume its search, or name an ACF in front/"
            )
        return cls.find(path / record.finalists[0].acf)

    @property
    def cwd(self) -> Path:
        """Where the relative paths in its flags start: as in its search, if that is known."""
        then = self.record and self.record.environment.get("cwd")
        known = isinstance(then, str) and (self.folder / then).is_dir()
        return (self.folder / str(then)).resolve() if known else Path.cwd()

    def objective(self, name: str | None) -> Objective:
        """By default, the first of the search."""
        goals = {goal.name: goal for goal in self.record.objectives} if self.record else {}
        judged = [name for name, figure in self.acf.measurements.items() if figure.verdict]
        judged.sort(key=lambda name: name != "runtime")
        name = name or next(iter(goals or judged), "registers")
        return goals.get(name, Objective(name))

    def workload(self, file: Path | None) -> Any:
        """From `file`, or the file that was tuned. Failing that, one that can only be compiled,
        or None."""
        environment = self.record.environment if self.record else {}
        recorded = not file
        if recorded and (tuned := environment.get("workload_file")):
            file = self.folder / tuned if (self.folder / tuned).is_file() else None
            if file:
                typer.echo(f"Running {file.resolve()} for its workload", err=True)
        if file:
            workload = load_workload(file)
            if isinstance(workload, CudaKernel) and recorded:
                workload = workload.changed(cwd=self.cwd)
            if isinstance(workload, Kernel) and not isinstance(self.acf.target, FunctionTarget):
                workload = workload.changed(arch=workload.description.arch or self.acf.target.arch)
            return workload
        if settings := environment.get("captured"):
            return CapturedKernel(**settings | {"capture": self.folder / settings["capture"]})
        if recipe := environment.get("recipe"):
            settings = recipe | {"source": self.folder / recipe["source"]}
            return CudaKernel(**settings, block=self.acf.promises.block).changed(cwd=self.cwd)
        return None


def _wrote(record: Record, path: Path, acf: Acf) -> bool:
    """Whether the run lists a file of this name, and tuned what the ACF is for."""
    listed = {*(finalist.acf for finalist in record.finalists), *record.unconfirmed.values()}
    target = acf.target.model_dump(include={"source", "arch", "kernel", "tokens"})
    if acf.parameters:  # They may be macros, or template arguments.
        target = {key: value for key, value in target.items() if key not in ("kernel", "tokens")}
    same = all(record.workload.get(key) == value for key, value in target.items())
    named = not isinstance(acf.target, FunctionTarget) or acf.target.name == record.name
    return f"front/{path.name}" in listed and same and named


def why_not_timed(workload: Any) -> str:
    """What keeps a workload from being measured on a GPU, if anything."""
    if workload is not None and not isinstance(workload, Kernel):
        return ""
    try:
        hardware.find_gpu()
    except CiqError as error:
        return str(error)
    launched = workload and workload.description.is_launched
    return "" if launched else "name the workload's file with --workload"
