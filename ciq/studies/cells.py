"""One search of a study: a workload, an algorithm and a seed. Each is kept in a file."""

import contextlib
import json
import platform
import time
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from ciq.analysis.pareto import Matrix, non_dominated
from ciq.core.cleanup import temporary_folder
from ciq.core.errors import CiqError, TrialError, describe
from ciq.core.fingerprint import hash_of, place_in_users_code
from ciq.core.hashing import digest
from ciq.core.objective import Objective, Objectives
from ciq.core.space import plain
from ciq.core.version import __version__
from ciq.core.workload import Workload
from ciq.search.algorithms import Given
from ciq.search.surrogate import FirstSurrogate, Surrogate
from ciq.tuning.problem import TuningProblem
from ciq.tuning.tune import tune
from ciq.workloads.replay.workload import ReplayJob

Point = list[float]


class Cell(BaseModel):
    """Values are signed, so that all are to be minimised. A failed trial has None.

    `readings` are what the algorithm was told, and `truths` the same without replayed noise.
    `seconds` is the tuning time up to each trial, and `front` what the search hands back.
    `configs` are each trial's changes from the `defaults`. Release 0.1.0 kept no configurations.
    """

    format: Literal["ciq-study-run"] = "ciq-study-run"
    version: Literal[1] = 1
    readings: list[Point | None]
    truths: list[Point | None]
    seconds: list[float] | None
    front: list[Point]
    ended: str
    wall_seconds: float
    defaults: dict[str, Any] = {}
    configs: list[dict[str, Any]] | None = None
    statuses: list[str] | None = None
    environment: dict[str, str] = {}


@cache
def environment() -> dict[str, str]:
    """What the course of a search may depend on."""
    found = {"ciq": __version__, "python": platform.python_version()}
    for name in ("pymoo", "numpy", "scipy", "moocore", "pandas", "optuna"):
        with contextlib.suppress(PackageNotFoundError):
            found[name] = version(name)
    return found | {"system": platform.platform()}


@dataclass(frozen=True)
class Subject:
    """A workload of a study. `known` holds every configuration's values, for a recording."""

    name: str
    workload: Workload
    objectives: tuple[Objective, ...]
    in_process: bool
    key: str
    known: Matrix | None
    data: dict[str, Any] = field(default_factory=dict)
    """What identifies it, with hashes of its code or its data."""

    @classmethod
    def of(cls, workload: Workload, objectives: Objectives | None) -> "Subject":
        if not isinstance(workload, Workload) or isinstance(workload, type):
            raise CiqError(f"a workload is needed, such as ciq.Replay, not {workload!r:.100}")
        with temporary_folder() as scratch:
            job = workload.prepare(objectives, scratch)
            key = digest(json.dumps(plain([job.identity(), *map(asdict, job.objectives)])))
            data = job.identity() | (job.details() if job.in_process else {})
        if not isinstance(job, ReplayJob):
            return cls(job.name, workload, job.objectives, job.in_process, key, None, data)
        known = []
        for genes in job.landscape.entries:
            with contextlib.suppress(TrialError):
                known.append(_signed(job.recorded(genes), job.objectives))
        if not known:
            raise CiqError("no configuration of the recording has all of these objectives")
        return cls(job.name, workload, job.objectives, True, key, np.array(known), data)


def _signed(values: dict[str, float], objectives: tuple[Objective, ...]) -> Point:
    return [objective.sign * values[objective.name] for objective in objectives]


@dataclass(frozen=True)
class Runner:
    """Runs cells, here or in a worker."""

    subjects: dict[str, Subject]
    algorithms: dict[str, Given]
    budget: int

    def replay(self, workload: str, algorithm: str, seed: int) -> Cell:
        """The loop of `ciq.tune`, without its confirmation and its run directory."""
        subject = self.subjects[workload]
        with TuningProblem(subject.workload, subject.objectives) as problem:
            start, log, job = time.monotonic(), problem.log, problem.evaluator.job
            try:
                ended = problem.search(self.algorithms[algorithm], seed, self.budget)
            except CiqError as error:
                if len(log) < 2 or log.any_ok():
                    raise
                ended = str(error)  # A search that finds nothing is a result too.
            except Exception as error:  # A worker would name only the last line, a library's.
                raise CiqError(f"{describe(error)} {place_in_users_code(error)}".strip()) from error
            trials, wall_seconds = log.trials(), time.monotonic() - start
        goals = subject.objectives
        truths = readings = [_signed(t.outcome.values, goals) if t.ok else None for t in trials]
        if recorded := getattr(job, "recorded", None):
            truths = [_signed(recorded(t.genes), goals) if t.ok else None for t in trials]
        seconds = None
        if isinstance(job, ReplayJob) and "compile_time" in job.landscape.quantities:
            seconds = np.cumsum([job.landscape.seconds(t.genes) for t in trials]).tolist()
        worked = [(r, t) for r, t in zip(readings, truths, strict=True) if r and t]
        front = [worked[row][1] for row in non_dominated(np.array([r for r, _ in worked]))]
        return Cell(
            readings=readings,
            truths=truths,
            seconds=seconds,
            front=front,
            ended=ended,
            wall_seconds=wall_seconds,
            defaults={control.name: plain(control.choices[0]) for control in log.space.controls},
            configs=[log.space.changes(trial.genes) for trial in trials],
            statuses=[trial.outcome.status for trial in trials],
            environment=environment(),
        )

    def tune(self, workload: str, algorithm: str, seed: int, out: Path, **scale: Any) -> Cell:
        """A whole `ciq.tune`, whose confirmed front is the result."""
        subject = self.subjects[workload]
        run = tune(
            subject.workload,
            self.algorithms[algorithm],
            objectives=subject.objectives,
            budget=self.budget,
            seed=seed,
            out=out,
            progress=False,
            **scale,
        )
        goals, rows = subject.objectives, run.rows
        readings = [
            _signed(row["values"], goals) if row["status"] == "ok" else None for row in rows
        ]
        return Cell(
            readings=readings,
            truths=readings,
            seconds=np.maximum.accumulate([row["elapsed"] for row in rows]).tolist(),
            front=[_signed(point, goals) for point in run.front.to_dict("records")],
            ended=run.record.ended,
            wall_seconds=run.record.seconds["total"],
            defaults={control.name: control.choices[0] for control in run.record.space},
            configs=[row["controls"] for row in rows],
            statuses=[row["status"] for row in rows],
            environment=environment(),
        )


def fingerprint(algorithm: Any) -> str:
    """A hash of an algorithm's settings, its operators' too, and of the user's code behind it."""
    if isinstance(algorithm, FirstSurrogate):  # The bare name is the key of its saved searches.
        algorithm = "surrogate"
    elif algorithm == "surrogate":
        algorithm = Surrogate()
    return hash_of(_opened(algorithm, set()))


def _opened(value: Any, visited: set[int]) -> Any:
    """`value` with algorithms' parts as class and settings, since a library's count by type."""
    packages = {base.__module__.partition(".")[0] for base in type(value).__mro__}
    if not (packages & {"pymoo", "optuna"} or isinstance(value, dict | list | tuple)):
        return value
    if id(value) in visited:  # A cycle.
        return None
    visited = visited | {id(value)}
    if isinstance(value, dict):
        return {key: _opened(member, visited) for key, member in value.items()}
    if isinstance(value, list | tuple) or hasattr(value, "shape"):  # A population is an array.
        return [_opened(member, visited) for member in value]
    settings = getattr(value, "__dict__", None)
    if settings and "optuna" in packages:  # The study's seeds replace it.
        settings = {name: member for name, member in settings.items() if name != "_seed"}
    return [type(value), _opened(settings, visited)]
