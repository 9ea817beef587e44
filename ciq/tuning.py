"""The loop that joins the parts: prepare, search, confirm, save."""

import os
import platform
import time
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from pymoo.core.algorithm import Algorithm

import ciq
from ciq.core import conditions
from ciq.core.errors import CiqError, TrialError, as_path, positive_number, whole_number
from ciq.core.objective import Objectives
from ciq.core.space import plain
from ciq.core.trial import Trial
from ciq.core.workload import Build, Workload
from ciq.execution.benches import Card
from ciq.execution.futures import OutOfTime
from ciq.progress import Display
from ciq.runs import results
from ciq.runs.directory import Directory, new_folder, require_free
from ciq.runs.record import ControlRecord, Finalist, Record
from ciq.runs.run import Run
from ciq.search import algorithms
from ciq.search.confirm import Confirmation, confirm
from ciq.search.problem import TuningProblem
from ciq.stopping import Signals, time_limited

_SAVING_SECONDS = 2.0  # For the ACFs of a search that is stopped.
_OUT_OF_TIME = "the time limit was reached"


def tune(
    workload: Workload,
    algorithm: str | Algorithm = "surrogate",
    *,
    objectives: Objectives | None = None,
    budget: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    time_limit: float | None = None,
    workers: int | None = None,
    gpus: int | str | None = None,
    ray: str | None = None,
    progress: bool = True,
) -> Run:
    """Search a workload, confirm the best that was found, and save it all in `out`.

    `algorithm` is a name or any pymoo algorithm. `budget` counts distinct configurations, failed
    ones included. `timeout` is the seconds that a trial may take to build, and again to measure.
    `time_limit` is the seconds that this call may take. `workers` is how many builds run at once.
    `gpus` is how many GPUs measure, or "all". `ray` is the address of a Ray cluster, or "auto".
    The same call with the same `out` resumes, and a larger budget extends. Without `out`, a new
    folder is made under `runs/`.

    Ctrl-C and SIGTERM save the front so far, as unconfirmed, and then raise KeyboardInterrupt and
    SystemExit.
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
    limit = None if time_limit is None else positive_number("time_limit", time_limit)
    folder = None if out is None else as_path("out", out)
    if folder is not None:
        require_free(folder)
    with Signals() as signals, Display(progress) as display, ExitStack() as stack:
        display.stage("Building the default, and finding the controls")
        problem = TuningProblem(
            workload, objectives, workers=workers, timeout=timeout, gpus=gpus, ray=ray
        )
        stack.enter_context(problem)
        record = _new_record(problem, workload, settings)
        folder = folder or new_folder(record.name)
        _make_paths_portable(record.environment, folder)
        directory = Directory(folder, record, problem._space)
        stack.enter_context(closing(directory))
        stack.callback(problem._pipeline.close)  # Before the journal, to which its threads write.
        if _is_complete(directory, record.budget):
            display.stage(f"{directory.folder} is finished; a larger budget extends it")
            return Run(directory.folder)
        directory.record.state, directory.record.budget = "searching", record.budget
        directory.save()
        stack.enter_context(time_limited(problem._pipeline, started, limit))
        return _Search(problem, directory, display, signals, started).run(searcher)


def _is_complete(directory: Directory, budget: int) -> bool:
    record, count = directory.record, len(directory.trials)
    exhausted = count < record.budget
    finished = record.state == "finished" and record.confirmed_trials == count
    return finished and (exhausted or budget <= count)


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
        "timeout": problem._pipeline.timeout,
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


def _earlier_gpus(directory: Directory) -> list[Card]:
    """Those of the recorded trials. A lone GPU's baseline is its reading of the default."""
    environment = directory.record.environment
    first = next((trial for trial in directory.trials if trial.number == 0 and trial.ok), None)
    if "gpus" in environment or not (first and environment.get("gpu")):
        return list(environment.get("gpus", []))
    return [environment["gpu"] | {"baseline": first.outcome.values}]


def _make_paths_portable(environment: dict[str, Any], folder: Path) -> None:
    """Within a project, record files by their path from the run, so that all can move together."""
    project, start = Path.cwd().resolve(), folder.resolve()
    recipe = environment.get("recipe", {})
    for holder, key in ((environment, "workload_file"), (environment, "cwd"), (recipe, "source")):
        file = holder.get(key) and Path(holder[key])
        if file and file.is_relative_to(project) and start.is_relative_to(project):
            holder[key] = os.path.relpath(file, start)


class _Search:
    """One call's part of a search, up to its results however it ends."""

    def __init__(
        self,
        problem: TuningProblem,
        directory: Directory,
        display: Display,
        signals: Signals,
        started: float,
    ) -> None:
        self._problem = problem
        self._directory = directory
        self._display = display
        self._signals = signals
        self._started = started
        self._seconds = {"prepare": time.monotonic() - started}
        problem._ledger.restore(directory.trials)
        problem._ledger.on_trial = self._on_trial
        self._earlier = problem._ledger.elapsed
        self._benches = problem._pipeline.benches
        if self._benches:
            self._benches.restore(_earlier_gpus(directory))

    def run(self, searcher: Algorithm) -> Run:
        try:
            self._search(searcher)
            return self._confirm()
        except CancelledError:
            return self._stop(_OUT_OF_TIME)
        except (KeyboardInterrupt, SystemExit) as signal:
            self._signals.saving = True
            self._stop("it was interrupted")
            count, folder = len(self._directory.trials), self._directory.folder
            signal.add_note(f"{count} trials and their front are in {folder}, which can be resumed")
            raise

    def _on_trial(self, trial: Trial) -> None:
        self._record_gpus()
        self._directory.append(trial)
        self._display.trial(trial)
        if self._signals.received:
            raise self._signals.received

    def _record_gpus(self) -> None:
        """Put new GPUs on record, before any trial that refers to one."""
        environment = self._directory.record.environment
        cards = self._benches and self._benches.cards
        if cards and cards != environment.get("gpus"):
            environment["gpus"] = cards
            self._directory.save()

    def _search(self, searcher: Algorithm) -> None:
        problem, directory, record = self._problem, self._directory, self._directory.record
        space, earlier = problem._space, list(directory.trials)
        where = f"{directory.folder}" + (f", after {len(earlier)} trials" if earlier else "")
        self._display.stage(f"Searching {len(space.controls)} controls of {record.name} ({where})")
        size = len(space.listed) if space.listed else space.size
        self._display.search(problem.objectives, min(record.budget, size), earlier)
        start, before = time.monotonic(), problem._pipeline.busy_seconds()
        try:
            record.ended = algorithms.run(searcher, problem, record.seed, record.budget)
        except OutOfTime:
            record.ended = _OUT_OF_TIME
        except CiqError:
            problem._pipeline.close()
            only_default = directory.is_new and len(directory.trials) <= 1
            if not directory.failure and (only_default or not self._worked()):
                directory.discard()
            raise
        if len(problem._ledger.trials()) < len(problem._ledger):  # It waits for those in flight.
            record.ended = _OUT_OF_TIME
        after = problem._pipeline.busy_seconds()
        self._seconds |= {
            "search": time.monotonic() - start,
            **{f"search_{stage}": after[stage] - before[stage] for stage in after},
            "search_waiting": problem._waited,
        }

    def _confirm(self) -> Run:
        if not self._worked():
            return self._stop(_OUT_OF_TIME)
        self._display.stage("Confirming the finalists")
        record, start = self._directory.record, time.monotonic()
        confirmation = self._confirm_on_one_gpu(self._problem._ledger.trials())
        record.finalists = _finalists(self._problem, self._directory, confirmation)
        record.notes = [*self._problem._job.notes, *confirmation.notes]
        record.unconfirmed = {}
        record.confirmed_trials = len(self._directory.trials)
        self._seconds["confirm"] = time.monotonic() - start
        return self._finish("stopped" if record.ended == _OUT_OF_TIME else "finished")

    def _confirm_on_one_gpu(self, trials: list[Trial]) -> Confirmation:
        """If that GPU, or the node that compiles, is lost on the way, all is measured again."""
        benches, environment = self._benches, self._directory.record.environment
        while True:
            moves = self._problem._pipeline.moves
            confirmation = confirm(self._problem, trials)
            if moves == self._problem._pipeline.moves:
                break
        self._record_gpus()
        environment.pop("confirming_gpu", None)
        if benches and benches.confirmer is not None:
            environment["confirming_gpu"] = benches.confirmer
        return confirmation

    def _stop(self, why: str) -> Run:
        """End all work, and save the front of the search's own readings."""
        problem, directory = self._problem, self._directory
        problem._pipeline.close()
        self._display.stage("Stopping, and saving the front so far")
        directory.record.ended = why
        run = Run(directory.folder, directory.record)
        trials = {trial.number: trial for trial in directory.trials}
        deadline = time.monotonic() + _SAVING_SECONDS
        job, space = problem._job, problem._space
        if run._confirmed:
            return self._finish("stopped")
        readings = [trial.outcome.values for trial in directory.trials]
        directory.record.notes = [*job.notes, *conditions.notes(readings, [])]
        directory.record.unconfirmed = {}
        for number in run.front["trial"]:
            outcome, config = trials[number].outcome, space.config(trials[number].genes)
            with suppress(CiqError, TrialError):
                build = Build(outcome.values)
                if outcome.machine_code:  # There is code to put beside the ACF, most often cached.
                    build = job.builder.build(job.pack(config), False)
                results.write_unconfirmed(directory, number, job.ship(space, config, build))
            if time.monotonic() > deadline:
                break
        return self._finish("stopped")

    def _finish(self, state: Literal["stopped", "finished"]) -> Run:
        record = self._directory.record
        total = time.monotonic() - self._started + self._earlier
        record.seconds = self._seconds | {"total": total}
        return results.finish(self._directory, state)

    def _worked(self) -> bool:
        return any(trial.ok for trial in self._directory.trials)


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
