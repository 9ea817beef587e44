"""The loop that joins the parts: prepare, search, confirm, save."""

import os
import platform
import time
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pymoo.core.algorithm import Algorithm

import ciq
from ciq.core.errors import CiqError, whole_number
from ciq.core.objective import Objectives
from ciq.core.space import plain
from ciq.core.trial import Trial
from ciq.core.workload import Workload
from ciq.progress import Display
from ciq.runs import results
from ciq.runs.directory import Directory, new_folder, require_usable
from ciq.runs.record import ControlRecord, Finalist, Record
from ciq.runs.run import Run
from ciq.search import algorithms
from ciq.search.confirm import Confirmation, confirm
from ciq.search.problem import TuningProblem


def tune(
    workload: Workload,
    algorithm: str | Algorithm = "nsga2",
    *,
    objectives: Objectives | None = None,
    budget: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Run:
    """Search a workload, confirm the best that was found, and save it all in `out`.

    `algorithm` is a name or any pymoo algorithm. `budget` counts distinct configurations, failed
    ones included. `timeout` is the seconds that a trial may take to build, and again to measure.
    `workers` is how many builds run at once. The same call with the same `out` resumes, and a
    larger budget extends. Without `out`, a new folder is made under `runs/`.
    """
    started = time.monotonic()
    searcher = algorithms.create(algorithm)
    settings = {
        "algorithm": algorithms.describe(algorithm, searcher),
        "seed": whole_number("seed", seed, least=0),
        "budget": whole_number(
            "budget", algorithms.default_budget(searcher) if budget is None else budget
        ),
    }
    if out is not None:
        require_usable(Path(out))
    with Display(progress) as display:
        display.stage("Building the default, and finding the controls")
        with TuningProblem(workload, objectives, workers=workers, timeout=timeout) as problem:
            record = _new_record(problem, workload, settings)
            folder = new_folder(record.name) if out is None else Path(out)
            with closing(Directory(folder, record, problem._space)) as directory:
                if (
                    directory.record.state == "finished"
                    and record.budget <= directory.record.budget
                ):
                    return Run(folder)
                directory.record.state, directory.record.budget = "searching", record.budget
                directory.save()
                try:
                    return _search(problem, searcher, directory, display, started)
                finally:
                    problem.close()  # Before the journal, to which its threads write.


def _new_record(problem: TuningProblem, workload: Workload, settings: dict[str, Any]) -> Record:
    job, facts = problem._job, dict(problem._facts)
    inputs = {"inputs": facts.pop("inputs")} if "inputs" in facts else {}
    environment = {
        "ciq": ciq.__version__,
        "python": platform.python_version(),
        "pymoo": version("pymoo"),
        "numpy": version("numpy"),
        "system": platform.platform(),
        "workers": problem._pipeline.workers,
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "workload_file": getattr(workload, "_file", None),
    }
    return Record(
        name=job.name,
        workload=plain(job.identity() | inputs),
        objectives=list(job.objectives),
        space=[
            ControlRecord(name=c.name, key=c.key, family=c.family, choices=plain(c.choices))
            for c in problem._space.controls
        ],
        environment=environment | job.details() | facts,
        notes=list(job.notes),
        **settings,
    )


def _search(
    problem: TuningProblem,
    searcher: Algorithm,
    directory: Directory,
    display: Display,
    started: float,
) -> Run:
    record, ledger, space = directory.record, problem._ledger, problem._space
    worked = [trial for trial in directory.trials if trial.ok]

    def on_trial(trial: Trial) -> None:
        directory.append(trial)
        display.trial(trial)
        if trial.ok and not worked:
            worked.append(trial)

    ledger.on_trial = on_trial
    ledger.restore(directory.trials)
    resumed = f", resuming after {len(directory.trials)} trials" if directory.trials else ""
    display.stage(f"Searching {len(space.controls)} controls of {record.name}{resumed}")
    display.search(problem.objectives, min(record.budget, space.size), directory.trials)
    prepared, before = time.monotonic(), problem._pipeline.busy_seconds()
    earlier = ledger.elapsed
    try:
        record.ended = algorithms.run(searcher, problem, record.seed, record.budget)
    except CiqError:
        if directory.is_new and not worked:
            problem.close()
            directory.discard()
        raise
    trials = ledger.trials()
    searched, after = time.monotonic(), problem._pipeline.busy_seconds()
    display.stage("Confirming the finalists")
    confirmation = confirm(problem, trials)
    finalists = _finalists(problem, directory, confirmation)
    record.notes = [*problem._job.notes, *confirmation.notes]
    record.seconds = {
        "prepare": prepared - started,
        "search": searched - prepared,
        **{f"search_{stage}": after[stage] - before[stage] for stage in after},
        "search_waiting": problem._waited,
        "confirm": time.monotonic() - searched,
        "total": time.monotonic() - started + earlier,
    }
    return results.finish(directory, finalists)


def _finalists(
    problem: TuningProblem, directory: Directory, outcome: Confirmation
) -> list[Finalist]:
    """The front in its order, then the other finalists. The ACFs are written on the way."""
    space, default = problem._space, outcome.default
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
                problem.objectives,
                verdicts,
            )
        if contender.trial in on_front and contender.build:
            shipment = problem._job.ship(space, space.config(contender.genes), contender.build)
            results.write_point(directory, finalist, shipment)
        finalists.append(finalist)
    return finalists
