"""Any program as a workload: a command that builds it, and one that runs it."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from ciq.core.errors import CiqError, as_path
from ciq.core.objective import Objective, Objectives, as_objectives
from ciq.core.workload import Job
from ciq.workloads.constraints import Constraint
from ciq.workloads.parameters import chosen_among, space_of
from ciq.workloads.programs import template
from ciq.workloads.programs.output import Metrics
from ciq.workloads.programs.template import OUT, Template

PathLike = str | os.PathLike[str]
Arguments = Sequence[PathLike | int | float]

_QUANTITIES = ("runtime", "compile_time", "energy", "code_bytes")


class Command:
    """Tune the program that `build` makes and `run` runs. docs/commands.md has the details.

    Each is a list of arguments, and `build` may be a list of such lists. In an argument, `{NAME}`
    is the value of a parameter of `space`, and `{out}` is the build's own folder. `metrics` gives,
    by name, a regular expression whose group is a number that the program prints. `check` is a
    function of what it prints, or a command; without one, it must print what the default does.
    """

    def __init__(
        self,
        build: Arguments | Sequence[Arguments],
        run: Arguments,
        space: Mapping[str, Iterable[Any]],
        objectives: Objectives = "runtime",
        *,
        constraints: Iterable[Constraint] = (),
        metrics: Mapping[str, str] | None = None,
        check: Callable[[str], Any] | Arguments | None = None,
        sources: Sequence[PathLike] = (),
        keep: Sequence[PathLike] = (),
        cwd: PathLike | None = None,
    ) -> None:
        self._space = space_of(space, constraints)
        for control in self._space.controls:
            template.require_usable(control.name, control.choices)
        names = [control.name for control in self._space.controls]
        self._build = template.steps("build", build, names)
        self._run = Template.of("run", run, names)
        self._check = (
            check if check is None or callable(check) else Template.of("check", check, names)
        )
        used = self._run.names.union(*(step.names for step in self._build))
        if unused := [name for name in names if name not in used]:
            raise CiqError(f"neither build nor run uses the parameter {{{unused[0]}}}")
        if not any(OUT in step.names for step in self._build):
            raise CiqError("build must write to its own folder, {out}: builds run side by side")
        self._default = self._space.config(self._space.default)
        if not self._space.allows(self._space.default):
            raise CiqError(f"the constraints forbid the default {self._default}: each first value")
        self._metrics = Metrics({} if metrics is None else metrics, names)
        self._offered = [Objective(name) for name in (*_QUANTITIES, *self._metrics.names)]
        self._objectives = chosen_among(self._offered, as_objectives(objectives))
        self._sources = _paths("sources", sources)
        self._keep = [_within_out(path) for path in _paths("keep", keep)]
        self._cwd = self._home(cwd, sys._getframe(1).f_globals.get("__file__"))

    def prepare(self, objectives: Objectives | None, scratch: Path) -> Job:
        from ciq.workloads.programs.job import CommandJob

        wanted = self._objectives if objectives is None else objectives
        return CommandJob(self, chosen_among([*self._offered, *self._objectives], wanted), scratch)

    def _home(self, cwd: PathLike | None, script: str | None) -> Path:
        """The working directory; or the calling script's, if the build's files are only there."""
        if cwd is not None:
            if not os.path.isdir(folder := as_path("cwd", cwd)):
                raise CiqError(f"cwd must be a folder, and there is none at {folder}")
            return folder.absolute()
        words = [word for step in self._build for word in step.fill(self._default).without_out()]
        relative = [name for name in words + list(map(str, self._sources)) if name[:1] != os.sep]
        for folder in [Path.cwd(), *([Path(script).absolute().parent] if script else [])]:
            if any(os.path.isfile(folder / name) for name in relative):
                return folder
        return Path.cwd()


def _paths(name: str, given: Any) -> list[Path]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return [as_path(f"each of {name}", path) for path in (given if several else [given])]


def _within_out(path: PurePath) -> str:
    parts = path.parts[path.parts[:1] == (f"{{{OUT}}}",) :]
    if path.is_absolute() or ".." in parts or not parts:
        raise CiqError(f"keep names files within {{out}}, such as 'app' or 'lib/*.so', not {path}")
    return "/".join(parts)
