"""Showing how a search is going: a live line in a terminal, plain lines otherwise."""

import time
from collections.abc import Iterable, Sequence
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from ciq.core.objective import Objective, show
from ciq.core.trial import Trial

_SECONDS_A_LINE = 5.0


class Display:
    """Writes to standard error, unless it is not `enabled`."""

    def __init__(self, enabled: bool) -> None:
        self._console = Console(stderr=True, quiet=not enabled, markup=False, highlight=False)
        self._live = enabled and self._console.is_terminal
        text = TextColumn("{task.description}", markup=False)
        columns = SpinnerColumn(), TimeElapsedColumn(), BarColumn(20), text
        self._bar = Progress(*columns, console=self._console, transient=True, refresh_per_second=4)
        self._task = self._bar.add_task("", total=None)
        self._objectives: Sequence[Objective] = ()
        self._best: dict[str, float] = {}
        self._done = self._failed = self._total = 0
        self._printed = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._bar.stop()

    def stage(self, text: str) -> None:
        self._bar.update(self._task, description=text)
        if not self._live:
            self._console.print(text, soft_wrap=True)

    def search(self, objectives: Sequence[Objective], total: int, earlier: Iterable[Trial]) -> None:
        self._objectives, self._total = objectives, total
        for trial in earlier:
            self._count(trial)
        self._bar.update(self._task, total=total + 1, completed=self._done)  # 1: the confirmation.

    def trial(self, trial: Trial) -> None:
        self._count(trial)
        if self._live:
            self._bar.update(self._task, completed=self._done, description=self._status())
        elif time.monotonic() - self._printed > _SECONDS_A_LINE:
            self._printed = time.monotonic()
            self._console.print(self._status(), soft_wrap=True)

    def _count(self, trial: Trial) -> None:
        self._done += 1
        self._failed += not trial.ok
        for objective in self._objectives if trial.ok else ():
            value = trial.outcome.values[objective.name]
            pick = max if objective.maximize else min
            self._best[objective.name] = pick(value, self._best.get(objective.name, value))

    def _status(self) -> str:
        best = [
            f"{o.name} {show(self._best[o.name], o.unit)}" for o in self._objectives if self._best
        ]
        counts = f"{self._done}/{self._total} trials, {self._failed} failed"
        return counts + (f"; best {', '.join(best)}" if best else "")
