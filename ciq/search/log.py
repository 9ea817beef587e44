"""The trials of one search: numbering, budget, and no configuration evaluated twice."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from itertools import islice
from typing import Any

from ciq.core.errors import CiqError
from ciq.core.space import Config, Genes, Space
from ciq.core.trial import Outcome, Trial
from ciq.execution.futures import OutOfTime, completed, then
from ciq.search.patience import Patience


class BudgetSpent(BaseException):
    """The algorithm asked for more distinct configurations than budget or patience allow.

    It must pass through the `except Exception` of a user's loop.
    """


class TrialLog:
    """Turns configurations into trials.

    Trials are numbered in the order in which they are asked for, so neither timing nor the number
    of workers changes a search. A search resumes by running the algorithm again from its seed,
    and answering from the recorded trials.
    """

    def __init__(self, space: Space, evaluate: Callable[[Config], Future[Outcome]]) -> None:
        self.space = space
        self.size = len(space.listed) if space.listed else space.size
        self._evaluate = evaluate
        self._asked: dict[Genes, Future[Trial]] = {}
        self._recorded: dict[Genes, Trial] = {}
        self._unasked: set[Genes] = set()
        self._taken: set[int] = set()
        self._next = 0
        self._lock = threading.Lock()
        self._origin = time.monotonic()
        self.budget: int | None = None
        self.patience: Patience | None = None
        self.out_of_patience = False
        self.generation = 1
        self.waited = 0.0
        """Seconds for which `evaluate` has waited."""
        self.on_trial: Callable[[Trial], None] = lambda trial: None
        """Called once for each new trial as it ends, on some thread, one call at a time."""

    def __len__(self) -> int:
        return len(self._asked)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._origin

    def restore(self, trials: Iterable[Trial]) -> None:
        """Take over the trials of an earlier part of this search."""
        latest = 0.0
        for trial in trials:
            self._recorded[trial.genes] = trial
            self._unasked.add(trial.genes)
            self._taken.add(trial.number)
            latest = max(latest, trial.elapsed)
        self._origin -= latest

    def begin(self, needs_default: bool) -> None:
        """Start on the default and on all that is suggested, for which an algorithm may not ask."""
        space = self.space
        first = self.request(space.default) if space.allows(space.default) else None
        if needs_default and first and not (trial := first.result()).ok:
            raise CiqError(f"the default build failed: {trial.outcome.reason}")
        for genes in filter(space.allows, map(space.canonical, space.suggested)):
            self.request(genes)

    def evaluate(self, batch: Sequence[Genes]) -> dict[Genes, Trial]:
        """The trials of those that the space allows. Raises BudgetSpent once the others end."""
        futures = {genes: self.request(genes) for genes in batch if self.space.allows(genes)}
        start = time.monotonic()
        trials = {genes: future.result() for genes, future in futures.items() if future}
        self.waited += time.monotonic() - start
        if len(trials) < len(futures):
            raise BudgetSpent
        return trials

    def request(self, genes: Genes, ahead: int = 0) -> Future[Trial] | None:
        """Start a trial of the generation `ahead` of this one. None if the budget is spent."""
        if genes not in self._asked:
            if genes in self._unasked:
                self._unasked.remove(genes)
                self._asked[genes] = completed(self._recorded[genes])
            elif self._has_room():
                self._asked[genes] = self._start(genes, self.generation + ahead)
            else:
                # Recorded trials count even if the algorithm takes another course this time.
                self._asked |= {other: completed(self._recorded[other]) for other in self._unasked}
                self._unasked.clear()
                return None
        return self._asked[genes]

    def any_ok(self) -> bool:
        """Whether some trial worked. Waits only until one has."""
        return any(future.result().ok for future in self._asked.values())

    def require_a_success(self) -> None:
        if self.any_ok():
            return
        if not (trials := self.trials()):
            raise CiqError("the constraints allow no configuration")
        reason, count = Counter(trial.outcome.reason for trial in trials).most_common(1)[0]
        raise CiqError(f"all {len(trials)} trials failed, {count} of them with: {reason}")

    def trials(self) -> list[Trial]:
        """Every trial, in order. Waits for those in flight."""
        found = dict(self._recorded)
        for genes, future in self._asked.items():
            with contextlib.suppress(OutOfTime):
                found[genes] = future.result()
        return sorted(found.values(), key=lambda trial: trial.number)

    def _has_room(self) -> bool:
        """At the end of its patience, this waits for the trials in flight, which may renew it."""
        if self.budget is not None and len(self._asked) + len(self._unasked) >= self.budget:
            return False
        if self.patience and not self.out_of_patience and len(self) >= self.patience.until:
            start, unseen = time.monotonic(), islice(self._asked.values(), self.patience.seen, None)
            self.patience.see(future.result() for future in unseen)
            self.waited += time.monotonic() - start
            self.out_of_patience = len(self) >= self.patience.until
        return not self.out_of_patience

    def _start(self, genes: Genes, generation: int) -> Future[Trial]:
        while self._next in self._taken:
            self._next += 1
        number, self._next = self._next, self._next + 1

        def record(outcome: Any) -> Trial:
            with self._lock:
                trial = Trial(number, generation, genes, outcome, self.elapsed)
                self.on_trial(trial)
            return trial

        return then(self._evaluate(self.space.config(genes)), record)
