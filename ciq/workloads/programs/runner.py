"""The exclusive stage of a Command: running a built program, checking it, and timing it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ciq.analysis.intervals import median
from ciq.core.errors import TrialError, describe
from ciq.core.workload import Build
from ciq.measure.energy import SpanMeter
from ciq.measure.hardware import Gpu
from ciq.workloads.programs.builder import Program, ProgramBuilder
from ciq.workloads.programs.output import Metrics, difference
from ciq.workloads.programs.process import Ended, Supervisor, supervised

_LEAST_SECONDS, _MOST_RUNS = 0.1, 5  # A short program runs again, and its median counts.


@dataclass
class Runner:
    """`expected` is the default's output, if that is the check. `gpu` is given for its energy."""

    builder: ProgramBuilder
    metrics: Metrics
    check: Callable[[str], Any] | None
    expected: str | None = None
    gpu: Gpu | None = None

    def start(self) -> dict[str, Any]:
        self._meter = SpanMeter(self.gpu.counter()) if self.gpu else None
        return {"energy_window": self._meter.window} if self._meter else {}

    def renew(self) -> None:
        """A program's inputs are its own."""

    def measure(self, build: Build, confirming: bool) -> dict[str, float]:
        program, builder = build.artifact, self.builder
        with (
            builder.store.lent(program.key, needed_again=confirming) as out,
            supervised(builder.cwd, out) as supervisor,
        ):
            try:
                if self._meter:
                    return self._with_energy(supervisor, program, self._meter)
                start, readings = time.monotonic(), [self.once(supervisor, program)[1]]
                while len(readings) < _MOST_RUNS and time.monotonic() - start < _LEAST_SECONDS:
                    readings.append(self.once(supervisor, program)[1])
                return _medians(readings)
            finally:
                builder.sources.require_unchanged()

    def comparable(self, program: Program, stdout: str) -> str:
        """An output without what may differ between right ones."""
        out = self.builder.store.out(program.key)
        return self.metrics.masked(stdout.replace(str(out), "{out}"))

    def once(
        self, supervisor: Supervisor, program: Program, limit: float | None = None
    ) -> tuple[Ended, dict[str, float]]:
        """Run a program and check it."""
        self.builder.stored(program, limit)
        ended = self._run(supervisor, program, limit)
        self._check(supervisor, program, ended, limit)
        return ended, self._values(ended)

    def _with_energy(
        self, supervisor: Supervisor, program: Program, meter: SpanMeter
    ) -> dict[str, float]:
        """Only the last run's output is checked, since the GPU would idle during a check."""
        readings: list[dict[str, float]] = []
        last: list[Ended] = []
        self.builder.stored(program)

        def run() -> None:
            if last and not self.builder.store.tidy(program.key):
                raise TrialError("error", "for energy, a run must not change what the build left")
            last[:] = [self._run(supervisor, program)]
            readings.append(self._values(last[0]))

        joules = meter.read(run)
        self._check(supervisor, program, last[0])
        return _medians(readings) | {"energy": joules}

    def _run(self, supervisor: Supervisor, program: Program, limit: float | None = None) -> Ended:
        ended = supervisor.run(program.run.within(self.builder.store.out(program.key)), limit)
        ended.require_success("crash")
        return ended

    def _values(self, ended: Ended) -> dict[str, float]:
        return {"runtime": ended.seconds} | self.metrics.read(ended.stdout, ended.stderr)

    def _check(
        self, supervisor: Supervisor, program: Program, ended: Ended, limit: float | None = None
    ) -> None:
        if program.check:
            command = program.check.within(self.builder.store.out(program.key))
            supervisor.run(command, limit).require_success("wrong_output")
        elif self.check:
            try:
                verdict = self.check(ended.stdout)
            except Exception as error:
                raise TrialError("wrong_output", f"the check raised {describe(error)}") from None
            if not verdict:
                reason = f"the check returned {verdict!r}; the output ends: {ended.stdout[-200:]!r}"
                raise TrialError("wrong_output", reason)
        elif self.expected is not None:
            self._values(ended)  # A missing metric is the better reason.
            if problem := difference(self.comparable(program, ended.stdout), self.expected):
                raise TrialError("wrong_output", problem)


def _medians(readings: list[dict[str, float]]) -> dict[str, float]:
    return {name: median([values[name] for values in readings]) for name in readings[0]}
