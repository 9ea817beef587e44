"""Checking and measuring builds of one kernel on the GPU, in the worker that owns it."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ciq.core.conditions import DRIFT, POWER_CAPPED
from ciq.core.errors import CiqError, SpoiltError, TrialError
from ciq.core.workload import Build
from ciq.measure import timing
from ciq.measure.arena import Arena, copies_for
from ciq.measure.arguments import Arguments, Signature
from ciq.measure.check import POISONS, Checker, Tolerance
from ciq.measure.energy import Meter, Reading
from ciq.measure.hardware import Gpu, Launch, selecting

Inputs = Callable[[np.random.Generator], Sequence[Any]] | Sequence[Any]

_DRIFT_EVERY = 10.0  # Seconds between timings of the default during a search.
_WATCH_EVERY = 0.15  # Seconds for which NVML's word on throttling and sharing stands.
_LONGEST_RETIMED = 0.25  # A slower default is not timed again, since that is on a trial's clock.
_INSPECTED = 4  # Copies whose state is checked after a timing.
_EXTRA_CHECKS, _EXTRA_SECONDS = 12, 0.01  # More checked launches for each confirming reading.
_BASELINE_READINGS = 3
_SETTLING = 0.1  # Seconds until a clock at the power limit has forgotten the kernel before.
_PROBING = 0.25  # Seconds for which the default runs, to see whether it reaches that limit.
_LEAST_SHARE = 0.2  # Of a period that a kernel must take, for its energy to be told from restoring.


@dataclass(frozen=True)
class Effort:
    """Seconds of timing, least and most, and the least window for energy."""

    least: float
    most: float
    window: float


SEARCHING = Effort(0.004, 0.02, 0.09)
CONFIRMING = Effort(0.03, 0.06, 0.19)


@dataclass(frozen=True)
class Case:
    """One input shape. `share` is its part of the score."""

    name: str
    inputs: Inputs
    share: float

    def arguments(self, signature: Signature, seed: int) -> Arguments:
        if not callable(self.inputs):
            return Arguments(self.inputs, signature)
        try:
            values = self.inputs(np.random.default_rng(seed))
        except Exception as error:
            raise CiqError(f"args raised {error!r}") from error
        return Arguments(values, signature)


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
    arena: Arena
    checker: Checker
    best: float = math.inf
    restoring: Reading | None = None
    restored_at: float = 0.0


@dataclass
class Bench:
    """The measurer of a CUDA kernel. Everything on the GPU is made in `start`."""

    gpu: Gpu
    default: Runnable
    signature: Signature
    cases: Sequence[Case]
    reference: Callable[..., Any] | None
    tolerance: Tolerance
    energy: bool
    cold: bool

    def places(self, count: int | None) -> list[dict[str, str]]:
        gpus = self.gpu.visible()[:count]
        if count and count > len(gpus):
            raise CiqError(f"{count} GPUs are asked for, but CUDA lists {len(gpus)}")
        for gpu in gpus:
            self._require_alike(gpu)
        return [selecting(ordinal) for ordinal in range(len(gpus))]

    def start(self) -> dict[str, Any]:
        self.gpu = self._require_alike(self.gpu.visible()[0])
        self._device = self.gpu.open()
        self._meter = Meter(self.gpu.counter()) if self.energy else None
        self._watch = self.gpu.watch()
        self._watched = -math.inf
        self._flags: list[str] = []
        self._rigs: list[_Rig] = []
        self._capped = self._sustained = False
        facts = self._set_up(seed=0)
        # The search's readings must compare, so the default decides for all of them. With energy,
        # they are long anyway.
        self._sustained = self._meter is None and self._reaches_power_limit()
        self._capped |= self._sustained
        self._default_runtime = self._time_default()
        return facts | {"gpu": asdict(self.gpu)}

    def baseline(self) -> dict[str, float]:
        readings = [self._scores(self.default, True) for _ in range(_BASELINE_READINGS)]
        return {name: statistics.median(r[name] for r in readings) for name in readings[0]}

    def renew(self) -> None:
        if self._seed == 0:
            self._set_up(seed=1)

    def measure(self, build: Build, confirming: bool) -> dict[str, float]:
        for rig in self._rigs:
            rig.arena.move(build.round)
        values = self._scores(build.artifact, confirming)
        due = self._device.now() - self._timed_default > _DRIFT_EVERY
        if due and not confirming and self._default_runtime < _LONGEST_RETIMED:
            values[DRIFT] = self._time_default() / self._default_runtime - 1
        return values | dict.fromkeys(self._flags, 1.0)

    def _require_alike(self, gpu: Gpu) -> Gpu:
        if gpu.name != self.gpu.name:
            raise CiqError(
                f"the GPUs are of two models, {self.gpu.name} and {gpu.name}, whose results do not "
                "compare; keep to one model with CUDA_VISIBLE_DEVICES"
            )
        return gpu

    def _scores(self, runnable: Runnable, confirming: bool) -> dict[str, float]:
        kernel = self._load(runnable)
        values: dict[str, float] = {}
        for rig, launch in zip(self._rigs, runnable.launches, strict=True):
            for name, value in self._measure(rig, kernel, launch, confirming).items():
                values[name] = values.get(name, 0.0) + rig.case.share * value
                if len(self._rigs) > 1:
                    values[f"{name}[{rig.case.name}]"] = value
        return values

    def _set_up(self, seed: int) -> dict[str, Any]:
        for rig in self._rigs:
            rig.arena.release()
            rig.checker.release()
        self._rigs, self._seed = [], seed
        facts: dict[str, Any] = {"inputs": [], "copies": [], "tolerances": []}
        try:
            kernel = self._load(self.default)
            for case, launch in zip(self.cases, self.default.launches, strict=True):
                arguments = case.arguments(self.signature, seed)
                facts["inputs"].append(arguments.checksum())
                copies = copies_for(arguments, self.gpu.l2_bytes) if self.cold else 1
                arena = Arena(self._device, arguments, copies)
                run = self._runner(arena, kernel, launch)
                checker = Checker(arena, run, self._expected(arguments), self.tolerance)
                self._rigs.append(_Rig(case, arena, checker))
                if self._meter and arena.in_place:  # The default's time decides if that can work.
                    self._measure(self._rigs[-1], kernel, launch, False)
                facts["copies"].append(copies)
                facts["tolerances"].append(checker.tolerances())
        except TrialError as error:
            inputs = " on new inputs" if seed else ""
            raise CiqError(f"the default build failed{inputs}: {error.reason}") from None
        return facts

    def _expected(self, arguments: Arguments) -> Any:
        if self.reference is None:
            return None
        # The reference may work in place, and a list of arguments is used again.
        values = arguments.values
        outputs = {id(buffer.array) for buffer in arguments.buffers if buffer.is_output}
        try:
            expected = self.reference(*(v.copy() if id(v) in outputs else v for v in values))
        except Exception as error:
            raise CiqError(f"the reference raised {error!r}") from error
        if expected is None:
            raise CiqError("the reference must return the expected outputs, but returned None")
        return expected

    def _load(self, runnable: Runnable) -> Any:
        return self._device.load(runnable.cubin, runnable.entry, runnable.constants)

    def _runner(self, arena: Arena, kernel: Any, launch: Launch) -> Callable[[int], None]:
        return lambda copy: self._device.launch(kernel, launch, arena.arguments(copy))

    def _measure(
        self, rig: _Rig, kernel: Any, launch: Launch, confirming: bool
    ) -> dict[str, float]:
        effort = CONFIRMING if confirming else SEARCHING
        run = self._runner(rig.arena, kernel, launch)
        seconds = self._checked_launch(rig, run, POISONS[0])
        best = math.inf if confirming or self._meter else rig.best
        if timing.plainly_loses(seconds, best):  # A first launch can be slow, so look again.
            seconds = self._checked_launch(rig, run, POISONS[1])
            if timing.plainly_loses(seconds, best):
                return {"runtime": seconds}
        loop = timing.Loop(rig.arena, run, seconds, restore=True)
        if sustained := self._capped if confirming else self._sustained:
            loop.settle(_SETTLING, best)
        if self._meter is None:
            least = effort.most if sustained else effort.least  # The clock never stands still.
            values = {"runtime": timing.runtime(loop, least, effort.most, best)}
            rig.best = min(rig.best, values["runtime"])
        else:
            reading = self._meter.read(loop, effort.window, bool(rig.arena.in_place))
            values = {"runtime": reading.seconds, "energy": reading.watts * reading.period}
        # While the kernel still runs.
        if confirming or self._device.now() - self._watched > _WATCH_EVERY:
            self._flags, self._watched = self._watch(), self._device.now()
            self._capped |= POWER_CAPPED in self._flags
        loop.drain()
        # A race or a stray write may show only after many launches, or only in some.
        self._inspect(rig, loop.used)
        if confirming and self._capped and not sustained:  # The limit has only now shown.
            return self._measure(rig, kernel, launch, confirming)
        extra = min(_EXTRA_CHECKS, int(_EXTRA_SECONDS / max(seconds, 1e-6))) if confirming else 0
        for number in range(1 + extra):
            self._checked_launch(rig, run, POISONS[(number + 1) % 2])
        if self._meter and rig.arena.in_place:
            values["energy"] = self._without_restoring(rig, reading)
        return values

    def _inspect(self, rig: _Rig, used: set[int]) -> None:
        """Check what the timed launches left behind."""
        for copy in sorted(used)[:: -(-len(used) // _INSPECTED)]:
            if trespass := rig.arena.trespass(copy):
                # Where not every copy is inspected, an earlier candidate may have done it.
                kind = TrialError if rig.arena.copies <= _INSPECTED else SpoiltError
                raise kind("fault", f"the kernel {trespass}")
            if problem := rig.checker.problem(copy, POISONS[0], restored=True):
                self._reject(rig, problem)

    def _without_restoring(self, rig: _Rig, reading: Reading) -> float:
        """The rest of each period went to restoring, whose power is measured by itself."""
        assert self._meter is not None
        if rig.restoring is None and reading.seconds < _LEAST_SHARE * reading.period:
            raise CiqError(
                "restoring the ciq.InOut arrays takes so much longer than the kernel that its "
                "energy cannot be measured; leave energy out of the objectives, or use less data"
            )
        if rig.restoring is None or self._device.now() - rig.restored_at > _DRIFT_EVERY:
            seconds = self._timed(lambda: rig.arena.restore(0))
            loop = timing.Loop(rig.arena, rig.arena.restore, seconds, restore=False)
            rig.restoring = self._meter.read(loop, 2 * CONFIRMING.window)
            rig.restored_at = self._device.now()
            loop.drain()
        rest = reading.period - reading.seconds
        joules = reading.watts * reading.period - rig.restoring.watts * rest
        if joules <= 0:
            raise TrialError("error", "its energy is lost in that of restoring its arrays")
        return joules

    def _timed(self, action: Callable[[], None]) -> float:
        start = self._device.mark()
        action()
        end = self._device.mark()
        self._device.wait(end)
        return self._device.between(start, end)

    def _checked_launch(self, rig: _Rig, run: Callable[[int], None], poison: int) -> float:
        """Launch once on poisoned outputs, check all that it did, and return its time."""
        seconds, problem = self._trial_run(rig, run, poison)
        if problem:
            self._reject(rig, problem)
        return seconds

    def _reject(self, rig: _Rig, problem: str) -> NoReturn:
        rig.arena.reset()
        self._require_sound(problem)
        shape = f"in shape {rig.case.name!r}, " if rig.case.name else ""
        raise TrialError("wrong_output", shape + problem)

    def _trial_run(
        self, rig: _Rig, run: Callable[[int], None], poison: int
    ) -> tuple[float, str | None]:
        rig.arena.restore(0)
        rig.arena.poison(0, poison)
        seconds = self._timed(lambda: run(0))
        if trespass := rig.arena.trespass(0):
            # Who knows what else it wrote to. A fault ends this worker.
            raise TrialError("fault", f"the kernel {trespass}")
        problem = rig.checker.problem(0, poison)
        rig.arena.restore(0)
        return seconds, problem

    def _require_sound(self, problem: str) -> None:
        """Before a wrong answer is blamed on a candidate, the default must still be right."""
        kernel = self._load(self.default)
        for rig, launch in zip(self._rigs, self.default.launches, strict=True):
            if self._trial_run(rig, self._runner(rig.arena, kernel, launch), POISONS[0])[1]:
                raise SpoiltError("fault", f"{problem}; and then the default was wrong too")

    def _default_loops(self) -> Iterator[tuple[_Rig, timing.Loop]]:
        kernel = self._load(self.default)
        for rig, launch in zip(self._rigs, self.default.launches, strict=True):
            run = self._runner(rig.arena, kernel, launch)
            loop = timing.Loop(rig.arena, run, self._checked_launch(rig, run, POISONS[0]), True)
            yield rig, loop
            loop.drain()

    def _reaches_power_limit(self) -> bool:
        flags = []
        for _, loop in self._default_loops():
            loop.settle(_PROBING)
            flags += self._watch()
        return POWER_CAPPED in flags

    def _time_default(self) -> float:
        total = 0.0
        for rig, loop in self._default_loops():
            if self._sustained:
                loop.settle(_SETTLING)
            total += rig.case.share * timing.runtime(loop, SEARCHING.most, SEARCHING.most)
        self._timed_default = self._device.now()
        return total
