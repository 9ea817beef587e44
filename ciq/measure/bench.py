"""Checking and measuring builds of one kernel on the GPU, in the worker that owns it."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ciq.core.conditions import DRIFT, POWER_CAPPED
from ciq.core.errors import CiqError, SpoiltError, TrialError
from ciq.core.workload import Build
from ciq.measure import bandwidth, timing
from ciq.measure.arguments import Signature
from ciq.measure.case import Case, Reference
from ciq.measure.check import POISONS, Checker, Tolerance
from ciq.measure.device import Device
from ciq.measure.energy import Meter
from ciq.measure.hardware import Gpu, selecting
from ciq.measure.launch import Launch
from ciq.measure.memory import Memory

Run = Callable[[int], None]
"""Launches a kernel on one copy of its memory."""

_DRIFT_EVERY = 10.0  # Seconds between timings of the default during a search.
_WATCH_EVERY = 0.15  # Seconds for which NVML's word on throttling and sharing stands.
_LONGEST_RETIMED = 0.25  # A slower default is not timed again, since that is on a trial's clock.
_EXTRA_CHECKS, _EXTRA_SECONDS = 12, 0.01  # More checked launches for each confirming reading.
_BASELINE_READINGS = 3
_SLOWEST_START, _HOPELESS = 0.1, 4  # Seconds that loading may add to a launch, and times the best.
_SETTLING = 0.1  # Seconds until a clock at the power limit has forgotten the kernel before.
_PROBING = 0.25  # Seconds for which the default runs, to see whether it reaches that limit.
_SLOWED = 1.01


@dataclass(frozen=True)
class Effort:
    """Seconds of timing, least and most, and the least window for energy."""

    least: float
    most: float
    window: float


SEARCHING = Effort(0.004, 0.02, 0.09)
CONFIRMING = Effort(0.03, 0.06, 0.19)


@dataclass(frozen=True)
class Runnable:
    """A build's artifact. `launches` has one for each case; `constants` is by symbol."""

    cubin: bytes
    entry: str
    launches: tuple[Launch, ...]
    constants: dict[str, NDArray[np.uint8]]


@dataclass
class _Rig:
    """One case on the GPU."""

    case: Case
    memory: Memory
    checker: Checker
    restoring: float
    best: float = math.inf


@dataclass
class Bench:
    """The measurer of a CUDA kernel. Everything on the GPU is made in `start`."""

    gpu: Gpu
    default: Runnable
    signature: Signature
    cases: Sequence[Case]
    reference: Reference
    tolerance: Tolerance
    energy: bool
    cold: bool
    idle: int = field(default=0, kw_only=True)
    """How many of ciq's other processes have the GPU open."""

    def places(self, count: int | None) -> list[dict[str, str]]:
        gpus = self.gpu.visible()[:count]
        if count and count > len(gpus):
            raise CiqError(f"{count} GPUs are asked for, but CUDA lists {len(gpus)}")
        for gpu in gpus:
            self._require_alike(gpu)
        return [selecting(ordinal) for ordinal in range(len(gpus))]

    def start(self) -> dict[str, Any]:
        self.gpu = self._require_alike(self.gpu.visible()[0])
        self._device = self._open()
        self._meter = Meter(self.gpu.counter()) if self.energy else None
        self._watch = self.gpu.watch(self.idle)
        self._watched = -math.inf
        self._flags: list[str] = []
        self._rigs: list[_Rig] = []
        self._capped = self._sustained = False
        # Before the arrays take the room that it needs.
        rate = bandwidth.copy_rate(self._device, self.gpu.l2_bytes) if self.cold else None
        facts = self._set_up(seed=0)
        shapes = [
            {"name": rig.case.name, "share": rig.case.share} | bandwidth.traffic(rig.memory)
            for rig in self._rigs
        ]
        facts["memory"] = {"copy_rate": rate, "shapes": shapes}
        # The search's readings must compare, so the default decides for all of them. With energy,
        # they are long anyway.
        self._sustained = self._meter is None and self._slows_at_the_power_limit()
        self._default_runtime = self._time_default()
        return facts | {"gpu": asdict(self.gpu), POWER_CAPPED: self._capped}

    def baseline(self) -> dict[str, float]:
        readings = [self._scores(self.default, True) for _ in range(_BASELINE_READINGS)]
        return {name: statistics.median(r[name] for r in readings) for name in readings[0]}

    def renew(self) -> None:
        if self._seed == 0:
            self._set_up(seed=1)

    def measure(self, build: Build, confirming: bool) -> dict[str, float]:
        for rig in self._rigs:
            rig.memory.move(build.round)
        values = self._scores(build.artifact, confirming)
        due = self._device.now() - self._timed_default > _DRIFT_EVERY
        if due and not confirming and self._default_runtime < _LONGEST_RETIMED:
            values[DRIFT] = self._time_default() / self._default_runtime - 1
        return values | dict.fromkeys(self._flags, 1.0)

    def _open(self) -> Device:
        return self.gpu.open()

    def _require_alike(self, gpu: Gpu) -> Gpu:
        if gpu.name != self.gpu.name:
            raise CiqError(
                f"the GPUs are of two models, {self.gpu.name} and {gpu.name}, whose results do not "
                "compare; keep to one model with CUDA_VISIBLE_DEVICES"
            )
        return gpu

    def _scores(self, runnable: Runnable, confirming: bool) -> dict[str, float]:
        values: dict[str, float] = {}
        for rig, run in self._runs(runnable):
            for name, value in self._measure(rig, run, confirming).items():
                values[name] = values.get(name, 0.0) + rig.case.share * value
                if len(self._rigs) > 1:
                    values[f"{name}[{rig.case.name}]"] = value
        return values

    def _set_up(self, seed: int) -> dict[str, Any]:
        for rig in self._rigs:
            rig.memory.release()
            rig.checker.release()
        self._rigs, self._seed = [], seed
        facts: dict[str, Any] = {"inputs": [], "copies": [], "tolerances": []}
        l2_bytes = self.gpu.l2_bytes if self.cold else 0
        try:
            kernel = self._load(self.default)
            for case, launch in zip(self.cases, self.default.launches, strict=True):
                memory, expected, checksum = case.lay_out(
                    self._device, self.signature, self.reference, seed, l2_bytes
                )
                run = self._runner(memory, kernel, launch)
                checker = Checker(memory, run, expected, self.tolerance)
                self._rigs.append(_Rig(case, memory, checker, timing.restoring(memory)))
                if self._meter and memory.in_place:  # The default's time decides if that can work.
                    self._measure(self._rigs[-1], run, False)
                facts["inputs"].append(checksum)
                facts["copies"].append(memory.copies)
                facts["tolerances"].append(checker.tolerances())
        except TrialError as error:
            inputs = " on new inputs" if seed else ""
            raise CiqError(f"the default build failed{inputs}: {error.reason}") from None
        return facts

    def _load(self, runnable: Runnable) -> Any:
        return self._device.load(runnable.cubin, runnable.entry, runnable.constants)

    def _runner(self, memory: Memory, kernel: Any, launch: Launch) -> Run:
        memory.attach()
        if launch.tilings:
            encode = cache(self._device.tensor_map)
            return lambda at: self._device.launch(kernel, memory.bind(launch, at).with_maps(encode))
        return lambda copy: self._device.launch(kernel, memory.bind(launch, copy))

    def _runs(self, runnable: Runnable) -> Iterator[tuple[_Rig, Run]]:
        """Load a build, for each case that has been set up."""
        kernel = self._load(runnable)
        for at, rig in enumerate(self._rigs):
            yield rig, self._runner(rig.memory, kernel, runnable.launches[at])

    def _measure(self, rig: _Rig, run: Run, confirming: bool) -> dict[str, float]:
        effort = CONFIRMING if confirming else SEARCHING
        seconds = self._checked_launch(rig, run, POISONS[0])
        best = math.inf if confirming or self._meter else rig.best
        if timing.plainly_loses(seconds, best):  # A first launch can be slow, so look again.
            if seconds < _SLOWEST_START + _HOPELESS * best:
                seconds = self._checked_launch(rig, run, POISONS[1])
            if timing.plainly_loses(seconds, best):
                return {"runtime": seconds}
        restoring = timing.restoring(rig.memory) if confirming else rig.restoring
        loop = timing.Loop(rig.memory, run, seconds, True, restoring)
        if sustained := self._capped if confirming else self._sustained:
            loop.settle(_SETTLING, best)
        if self._meter is None:
            least = effort.most if sustained else effort.least  # The clock never stands still.
            values = {"runtime": timing.runtime(loop, least, effort.most, best)}
            rig.best = min(rig.best, values["runtime"])
        else:
            reading = self._meter.read(loop, effort.window, bool(rig.memory.in_place))
            values = {"runtime": reading.seconds, "energy": reading.watts * reading.period}
        # While the kernel still runs.
        if confirming or self._device.now() - self._watched > _WATCH_EVERY:
            self._flags, self._watched = self._watch(), self._device.now()
            self._capped |= POWER_CAPPED in self._flags
        loop.drain()
        # A race or a stray write may show only after many launches, or only in some.
        if problem := rig.checker.inspect(loop.used):
            self._reject(rig, problem)
        if confirming and self._capped and not sustained:  # The limit has only now shown.
            return self._measure(rig, run, confirming)
        extra = min(_EXTRA_CHECKS, int(_EXTRA_SECONDS / max(seconds, 1e-6))) if confirming else 0
        for number in range(1 + extra):
            self._checked_launch(rig, run, POISONS[(number + 1) % 2])
        if self._meter and rig.memory.in_place:
            values["energy"] = self._meter.without_restoring(rig.memory, reading)
        return values

    def _checked_launch(self, rig: _Rig, run: Run, poison: int) -> float:
        """Launch once on poisoned outputs, check all that it did, and return its time."""
        seconds, problem = rig.checker.trial(run, poison)
        if problem:
            self._reject(rig, problem)
        return seconds

    def _reject(self, rig: _Rig, problem: str) -> NoReturn:
        """Before a wrong answer is blamed on a candidate, the default must still be right."""
        rig.memory.fill()
        if any(each.checker.trial(run, POISONS[0])[1] for each, run in self._runs(self.default)):
            raise SpoiltError("fault", f"{problem}; and then the default was wrong too")
        shape = f"in shape {rig.case.name!r}, " if rig.case.name else ""
        raise TrialError("wrong_output", shape + problem)

    def _default_loops(self) -> Iterator[tuple[_Rig, timing.Loop]]:
        for rig, run in self._runs(self.default):
            seconds = self._checked_launch(rig, run, POISONS[0])
            loop = timing.Loop(rig.memory, run, seconds, True, rig.restoring)
            yield rig, loop
            loop.drain()

    def _slows_at_the_power_limit(self) -> bool:
        """A kernel that waits for memory can reach the limit, and lose nothing with the clock. A
        long one has no rested reading."""
        slows = False
        for _, loop in self._default_loops():
            rested = timing.runtime(loop, SEARCHING.least, SEARCHING.least)
            loop.settle(_PROBING)
            settled = timing.runtime(loop, SEARCHING.most, SEARCHING.most)
            capped = POWER_CAPPED in self._watch()
            self._capped |= capped
            slows |= capped and (settled > _SLOWED * rested or rested > SEARCHING.most)
        return slows

    def _time_default(self) -> float:
        total = 0.0
        for rig, loop in self._default_loops():
            if self._sustained:
                loop.settle(_SETTLING)
            total += rig.case.share * timing.runtime(loop, SEARCHING.most, SEARCHING.most)
        self._timed_default = self._device.now()
        return total
