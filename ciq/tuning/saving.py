"""What a tuner puts in its run directory, apart from the trials."""

import os
import platform
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ciq.core import conditions
from ciq.core.errors import CiqError, TrialError
from ciq.core.space import plain
from ciq.core.version import __version__
from ciq.core.workload import Build, Workload
from ciq.execution.measurers import GpuRecord
from ciq.runs import results
from ciq.runs.directory import Directory
from ciq.runs.record import ControlRecord, Finalist, Record
from ciq.runs.run import SavedRun
from ciq.tuning.confirm import Confirmation
from ciq.tuning.evaluator import Evaluator

_SAVING_SECONDS = 2.0  # For the ACFs of a search that is stopped.


def new_record(evaluator: Evaluator, workload: Workload, **settings: Any) -> Record:
    job, facts = evaluator.job, dict(evaluator.facts)
    inputs = {"inputs": facts.pop("inputs")} if "inputs" in facts else {}
    environment = {
        "ciq": __version__,
        "python": platform.python_version(),
        "pymoo": version("pymoo"),
        "numpy": version("numpy"),
        "system": platform.platform(),
        "workers": evaluator.pipeline.workers,
        "timeout": evaluator.pipeline.timeout,
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "workload_file": getattr(workload, "_file", None),
    }
    return Record(
        name=job.name,
        workload=plain(job.identity() | inputs),
        objectives=list(job.objectives),
        space=list(map(ControlRecord.of, evaluator.space.controls)),
        environment=environment | job.details() | facts,
        notes=list(job.notes),
        **settings,
    )


def earlier_gpus(directory: Directory) -> list[GpuRecord]:
    """Those of the recorded trials. A lone GPU's baseline is its reading of the default."""
    environment = directory.record.environment
    first = next((trial for trial in directory.trials if trial.number == 0 and trial.ok), None)
    if "gpus" in environment or not (first and environment.get("gpu")):
        return list(environment.get("gpus", []))
    return [environment["gpu"] | {"baseline": first.outcome.values}]


def make_paths_portable(environment: dict[str, Any], folder: Path) -> None:
    """Within a project, record files by their path from the run, so that all can move together."""
    project, start = Path.cwd().resolve(), folder.resolve()
    recipe = environment.get("recipe", {})
    own = (environment, "workload_file"), (environment, "cwd")
    for holder, key in (*own, (recipe, "source"), (environment.get("captured", {}), "capture")):
        file = holder.get(key) and Path(holder[key])
        if file and file.is_relative_to(project) and start.is_relative_to(project):
            holder[key] = os.path.relpath(file, start)


def write_finalists(
    evaluator: Evaluator, directory: Directory, outcome: Confirmation
) -> list[Finalist]:
    """The front in its order, then the other finalists. The ACFs are written on the way."""
    space, default = evaluator.space, outcome.default
    on_front = {contender.trial for contender in outcome.front}
    finalists = []
    for contender in outcome.front + [c for c in outcome.finalists if c.trial not in on_front]:
        finalist = Finalist(
            trial=contender.trial,
            controls=directory.space.changes(contender.genes),
            is_default=contender.genes == space.default,
            failure=contender.failure,
            readings=contender.readings,
        )
        if not contender.failure:
            verdicts = outcome.verdicts.get(contender.trial, {})
            finalist.measurements = results.measurements(
                contender.readings,
                default.readings if default else None,
                evaluator.job.objectives,
                verdicts,
            )
        if contender.trial in on_front and contender.build:
            shipment = evaluator.job.ship(space, space.config(contender.genes), contender.build)
            label = "default" if finalist.is_default else f"{finalist.trial:04d}"
            finalist.acf = results.write_acf(directory, label, shipment, finalist.measurements)
        finalists.append(finalist)
    return finalists


def write_unconfirmed(evaluator: Evaluator, directory: Directory) -> None:
    """Save the front of the search's own readings, unless a confirmed one is up to date."""
    run = SavedRun(directory.folder, directory.record)
    if run.confirmed:
        return
    trials = {trial.number: trial for trial in directory.trials}
    deadline = time.monotonic() + _SAVING_SECONDS
    job, space = evaluator.job, evaluator.space
    readings = [trial.outcome.values for trial in directory.trials]
    directory.record.notes = [*job.notes, *conditions.notes(readings, [])]
    directory.record.unconfirmed = {}
    for number in run.front["trial"]:
        outcome, config = trials[number].outcome, space.config(trials[number].genes)
        with suppress(CiqError, TrialError):
            build = Build(outcome.values)
            if outcome.machine_code:  # There is code to put beside the ACF, most often cached.
                build = job.builder.build(job.pack(config), False)
            # It was not measured afresh. Its name says so, and it states no figures.
            label, shipment = f"{number:04d}-unconfirmed", job.ship(space, config, build)
            directory.record.unconfirmed[number] = results.write_acf(directory, label, shipment, {})
        if time.monotonic() > deadline:
            break
