"""What joins the parts of a search: evaluating, the journal, and the confirmation."""

import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, Literal, Self

from pymoo.core.algorithm import Algorithm

from ciq.core.errors import CiqError, as_path, whole_number
from ciq.core.objective import Limits, Objectives, as_limits
from ciq.core.space import Genes, plain
from ciq.core.trial import Trial
from ciq.core.workload import Workload
from ciq.execution.futures import OutOfTime
from ciq.runs import results
from ciq.runs.directory import Directory, new_folder, require_free
from ciq.runs.record import RECORD, Record
from ciq.search import algorithms
from ciq.search.patience import Patience
from ciq.tuning import saving
from ciq.tuning.confirm import confirm
from ciq.tuning.evaluator import Evaluator
from ciq.tuning.forms import write_build_form
from ciq.tuning.gains import gains
from ciq.tuning.loop import Loop
from ciq.tuning.problem import TuningProblem
from ciq.tuning.schedule import Schedule
from ciq.tuning.starts import Earlier, fit_starts
from ciq.tuning.stopping import Signals, time_limited
from ciq.views.progress import Display
from ciq.views.run import Run

_OUT_OF_TIME = "the time limit was reached"


@dataclass(frozen=True)
class Plan:
    """The algorithm of a search, as its record describes it, and what ends that search."""

    algorithm: dict[str, Any]
    budget: int | None = None
    time_limit: float | None = None
    started: float | None = None
    starts: list[Earlier | Mapping[str, Any]] = field(default_factory=list)
    patience: int | None = None
    limits: Limits = field(default_factory=dict)


_OWN_LOOP = Plan({"name": "own loop"})


class Tuner(Loop):
    """Gives a search loop of your own the workers, the run directory and the confirmation.

    The settings are those of `ciq.tune`, which alone gives a `plan`. With the same `out`, trials on
    record are not evaluated again. A `with` block that ends without `finish`, or by Ctrl-C or
    SIGTERM, saves the front so far as unconfirmed.
    """

    def __init__(
        self,
        workload: Workload,
        objectives: Objectives | None = None,
        *,
        seed: int = 0,
        out: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        workers: int | None = None,
        gpus: int | str | None = None,
        ray: str | None = None,
        progress: bool = False,
        plan: Plan = _OWN_LOOP,
    ) -> None:
        self._started, self._budget = plan.started or time.monotonic(), plan.budget
        self._patience = plan.patience
        seed = whole_number("seed", seed, least=0)
        folder = None if out is None else as_path("out", out)
        if folder is not None:
            require_free(folder)
        if plan.time_limit:  # Most of the cost of saving, while there is time to make up for it.
            import_module("ciq.views.static")
        with ExitStack() as stack:
            self._signals = stack.enter_context(Signals())
            self._display = stack.enter_context(Display(progress))
            self._display.stage("Building the default, and finding the controls")
            self.evaluator = evaluator = Evaluator(
                workload,
                objectives,
                workers=workers,
                timeout=timeout,
                gpus=gpus,
                ray=ray,
                earlier=Record.read(folder) if folder and (folder / RECORD).exists() else None,
                on_probe=self._display.probe,
            )
            stack.callback(evaluator.close)
            record = saving.new_record(
                evaluator,
                workload,
                algorithm=plan.algorithm,
                seed=seed,
                budget=plan.budget or 0,
                limits=as_limits(plan.limits, evaluator.job.objectives),
                start_from=self._suggest(plan.starts),
            )
            folder = folder or new_folder(record.name)
            saving.make_paths_portable(record.environment, folder)
            directory = stack.enter_context(closing(Directory(folder, record, evaluator.space)))
            self._directory, self._record = directory, directory.record
            self._pipeline = evaluator.pipeline
            super().__init__(evaluator.log, directory.space, evaluator.job.objectives, seed)
            stack.callback(self._pipeline.close)  # Before the journal, to which its threads write.
            stack.enter_context(time_limited(self._pipeline, self._started, plan.time_limit))
            self._seconds = {"prepare": time.monotonic() - self._started}
            self._restore()
            self._resources = stack.pop_all()

    def finish(self) -> Run:
        """Confirm the front, write its ACFs, and close the tuner."""
        with self._searching():
            self._log.require_a_success()
            count = len(self._log.trials())
        with self:
            if self._record.state == "finished":  # It was resumed, and no trial is new.
                return Run(self._directory.folder)
            self._record.budget = count
            return self._confirm("its loop ended")

    def search(self, algorithm: Algorithm) -> Run:
        """Follow the plan with an algorithm, and confirm what it finds."""
        assert self._budget is not None
        record, count = self._record, len(self._directory.trials)
        finished = record.state == "finished" and record.confirmed_trials == count
        more_patient = record.ended == algorithms.OUT_OF_PATIENCE and (
            self._patience is None or self._patience > (record.patience or 0)
        )
        if finished and ((count < record.budget and not more_patient) or self._budget <= count):
            more = "patience" if record.ended == algorithms.OUT_OF_PATIENCE else "budget"
            self._display.stage(f"{self._directory.folder} is finished; a larger {more} extends it")
            return Run(self._directory.folder)
        record.state, record.budget, record.patience = "searching", self._budget, self._patience
        self._directory.save()
        try:
            try:
                with self._searching():
                    problem = TuningProblem(self.evaluator)
                    problem.limits = record.limits
                    if self._patience:
                        goals = problem.objectives
                        self._log.patience = Patience(self._patience, goals, record.limits)
                    ended = algorithms.solve(
                        algorithm, problem, record.seed, self._pipeline.past_deadline
                    )
            except OutOfTime:
                ended = _OUT_OF_TIME
            if len(self._log.trials()) < len(self._log):  # It waits for those in flight.
                ended = _OUT_OF_TIME
            return self._confirm(ended)
        except CancelledError:
            return self._stop(_OUT_OF_TIME)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._resources:
            if self._record.state != "searching" or self.evaluator.closed:
                return
            if error is None:
                self._stop("its loop ended without finish()")
            elif isinstance(error, KeyboardInterrupt | SystemExit):
                self._signals.saving = True
                self._stop("it was interrupted")
                count, folder = len(self._directory.trials), self._directory.folder
                error.add_note(
                    f"{count} trials and their front are in {folder}, which can be resumed"
                )

    def _trials(self, batch: list[Genes]) -> dict[Genes, Trial]:
        with self._searching():
            return self._log.evaluate(batch)

    def _restore(self) -> None:
        """Take over what an earlier part of this search has recorded."""
        self._log.restore(self._directory.trials)
        self._log.on_trial = self._on_trial
        self._earlier_seconds = self._log.elapsed
        self._search_start: float | None = None
        for trial in self._directory.trials:
            self._pipeline.remember(trial.outcome)
        if self._pipeline.measurers:
            self._pipeline.measurers.restore(saving.earlier_gpus(self._directory))

    def _suggest(self, starts: list[Earlier | Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Put the starts before the workload's own suggestions. Returns them for the record."""
        evaluator, space = self.evaluator, self.evaluator.space
        found = fit_starts(space, starts, evaluator.job.notes)
        suggested = tuple(dict.fromkeys([*found, *space.suggested]))
        space = replace(space, suggested=suggested, earlier=tuple(found))
        evaluator.space = evaluator.log.space = space
        return [
            {c.key: plain(c.choices[g]) for c, g in zip(space.controls, genes, strict=True) if g}
            for genes in found
        ]

    @contextmanager
    def _searching(self) -> Iterator[None]:
        """Begins with the default. An error ends the search, and removes one that found nothing."""
        directory = self._directory
        if self.evaluator.closed:
            raise CiqError("this Tuner is closed")
        try:
            if self._search_start is None:
                self._begin()
            yield
        except CiqError:
            with self._resources:
                self._pipeline.close()
                only_default = directory.is_new and len(directory.trials) <= 1
                if not directory.failure and (only_default or not self._worked()):
                    directory.discard()
            raise

    def _begin(self) -> None:
        earlier, controls = list(self._directory.trials), len(self.evaluator.space.controls)
        where = f"{self._directory.folder}" + (f", after {len(earlier)} trials" if earlier else "")
        self._display.stage(f"Searching {controls} controls of {self._record.name} ({where})")
        total = self._budget and min(self._budget, self._log.size)
        self._display.search(self.evaluator.job.objectives, total, earlier)
        self._search_start, self._busy_before = time.monotonic(), self._pipeline.busy_seconds()
        self._schedule = Schedule(self.evaluator.job, self._pipeline, self._search_start)
        space = self.evaluator.space
        if default := next((t for t in earlier if t.ok and t.genes == space.default), None):
            self._pipeline.keep_scale(space.config(space.default), default.outcome.values)
        self._schedule.update()
        self.evaluator.begin(self._record.seed, self._budget)

    def _on_trial(self, trial: Trial) -> None:
        if self._record.state != "searching":
            self._record.state = "searching"
            self._directory.save()
        self._record_gpus()
        self._directory.append(trial)
        self._display.trial(trial)
        self._schedule.update()
        if self._signals.received:
            raise self._signals.received

    def _record_gpus(self) -> None:
        """Put new GPUs on record, before any trial that refers to one."""
        cards = self._pipeline.measurers and self._pipeline.measurers.cards
        if cards and cards != self._record.environment.get("gpus"):
            self._record.environment["gpus"] = cards
            self._directory.save()

    def _confirm(self, ended: str) -> Run:
        """If the GPU that confirms, or the node that compiles, is lost, all is measured again."""
        record, pipeline, start = self._record, self._pipeline, time.monotonic()
        assert self._search_start is not None
        busy = pipeline.busy_seconds()
        self._seconds |= {
            "search": start - self._search_start,
            **{f"search_{stage}": busy[stage] - self._busy_before[stage] for stage in busy},
            "search_waiting": self._log.waited,
        }
        if not self._worked():
            return self._stop(_OUT_OF_TIME)
        self._display.stage("Confirming the finalists")
        record.ended, moves = ended, None
        while moves != pipeline.moves:
            moves = pipeline.moves
            confirmation = confirm(self.evaluator, self._log.trials(), record.limits)
        record.gains = gains(self.evaluator, self._log.trials(), confirmation.front)
        self._record_gpus()
        record.environment.pop("confirming_gpu", None)
        if pipeline.measurers and pipeline.measurers.confirmer is not None:
            record.environment["confirming_gpu"] = pipeline.measurers.confirmer
        record.finalists = saving.write_finalists(self.evaluator, self._directory, confirmation)
        record.notes = [*self.evaluator.job.notes, *confirmation.notes]
        record.notes += write_build_form(self.evaluator, self._directory, confirmation)
        record.unconfirmed = {}
        record.confirmed_trials = len(self._directory.trials)
        self._seconds["confirm"] = time.monotonic() - start
        return self._save("stopped" if ended == _OUT_OF_TIME else "finished")

    def _stop(self, why: str) -> Run:
        """End all work, and save the front so far."""
        self._pipeline.close()
        self._display.stage("Stopping, and saving the front so far")
        self._record.ended = why
        saving.write_unconfirmed(self.evaluator, self._directory)
        return self._save("stopped")

    def _save(self, state: Literal["stopped", "finished"]) -> Run:
        from ciq.views.static import png  # Half a second that a refusal can skip.

        total = time.monotonic() - self._started + self._earlier_seconds
        self._record.seconds = self._seconds | {"total": total}
        run = Run(self._directory.folder, self._record)
        results.finish(self._directory, run, state, lambda: png(run.plot()))
        return run

    def _worked(self) -> bool:
        return any(trial.ok for trial in self._directory.trials)
