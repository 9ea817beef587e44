"""The program with and without its swaps, in turn."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from ciq.acf.model import Measurement
from ciq.analysis.intervals import ALPHA, clearly_less, median
from ciq.core.errors import CiqError
from ciq.core.objective import Objective
from ciq.measure import hardware
from ciq.measure.energy import SpanMeter
from ciq.programs.launcher import Launcher, Ran
from ciq.runs.results import measurements

GPU_TIME, WALL_TIME, ENERGY = "gpu_time", "wall_time", "energy"
LEAST_ROUNDS, MOST_ROUNDS = 3, 10

_GOALS = Objective(GPU_TIME, unit="s"), Objective(WALL_TIME, unit="s"), Objective(ENERGY)
_RESOLUTION = 0.005
_TIMING_A_LAUNCH = 2e-6  # Seconds, at the most.
_LONG_RUN = 4.0
_ENERGY_SECONDS = 2.0  # About the least that a reading of energy takes.
_MOST_SHOWN = 3


@dataclass
class _Side:
    label: str
    variables: Mapping[str, str]
    readings: dict[str, list[float]] = field(default_factory=dict)
    outputs: list[Path] = field(default_factory=list)
    launches: list[int] = field(default_factory=list)

    def add(self, name: str, value: float) -> None:
        self.readings.setdefault(name, []).append(value)


@dataclass(frozen=True)
class Comparison:
    """`changed` has lines of output that were the same in every run of the original, each with
    what the tuned program printed there. Each run of the original made at least `saved_launches`
    more launches than any of the tuned program."""

    figures: dict[str, Measurement]
    readings: dict[str, dict[str, list[float]]]
    saved_launches: int
    varying_lines: int
    changed: list[tuple[str, str]]


def seconds_needed(first: Ran, rounds: int) -> float:
    """For choosing and comparing. `first` is a timed run of the original."""
    reading = first.seconds + _ENERGY_SECONDS * (first.seconds < _ENERGY_SECONDS)
    a_round = 2 * (reading + first.seconds * _timing_shows(first))
    return rounds * a_round + (2 * _choosing_rounds(first) - 1) * first.seconds


def in_program(
    launcher: Launcher, swapping: Mapping[str, str], first: Ran
) -> tuple[dict[str, float], Ran]:
    """Each kernel's time for a launch with the swaps over that without, and one of the tuned runs.
    These runs only choose the swaps."""
    before, after = [first], [launcher.timed("choosing-tuned", swapping)]
    for _ in range(1, _choosing_rounds(first)):
        before.append(launcher.timed("choosing-original", {}))
        after.append(launcher.timed("choosing-tuned", swapping))

    def least(runs: list[Ran], name: str) -> float:
        return min(ran.kernels.get(name, 0.0) / (ran.counts.get(name) or 1) for ran in runs)

    timed = (name for name in first.kernels if least(before, name) and least(after, name))
    return {name: least(after, name) / least(before, name) for name in timed}, after[0]


def compare(
    launcher: Launcher, swapping: Mapping[str, str], first: Ran, until: float
) -> Comparison:
    """Where timing the kernels would show in the wall time, it gets runs of its own."""
    original, tuned = sides = _Side("original", {}), _Side("tuned", swapping)
    meter, start, apart = _meter(), time.monotonic(), _timing_shows(first)
    for number in range(MOST_ROUNDS):
        now = time.monotonic()
        if number >= LEAST_ROUNDS and now + (now - start) / number > until:
            break
        for side in _in_turn(sides, number):
            runs = _read(launcher.run if apart else launcher.timed, side, meter)
            timed = [launcher.timed(f"timed-{side.label}", side.variables)] if apart else runs
            side.add(GPU_TIME, median([sum(ran.kernels.values()) for ran in timed]))
            side.launches += [ran.launches for ran in timed]
            side.outputs += dict.fromkeys(ran.output for ran in (*runs, *timed))
    verdicts = {
        name: _verdict(tuned.readings[name], original.readings[name]) for name in tuned.readings
    }
    figures = measurements(tuned.readings, original.readings, _GOALS, verdicts)
    readings = {side.label: side.readings for side in sides}
    saved = max(min(original.launches) - max(tuned.launches), 0)
    return Comparison(figures, readings, saved, *differences(original.outputs, tuned.outputs))


def differences(
    original: Sequence[Path], tuned: Sequence[Path]
) -> tuple[int, list[tuple[str, str]]]:
    """How many lines vary among the original's outputs, and some others that the swaps changed."""
    texts = (file.read_text(errors="replace").splitlines() for file in (*original, *tuned))
    varying, changed = 0, []
    for lines in zip_longest(*texts, fillvalue=""):
        usual = set(lines[: len(original)])
        varying += len(usual) > 1
        if len(usual) == 1 and (others := set(lines) - usual):
            changed.append((lines[0], min(others)))
    return varying, changed[:_MOST_SHOWN]


def _timing_shows(ran: Ran) -> bool:
    return ran.launches * _TIMING_A_LAUNCH > _RESOLUTION * ran.seconds


def _choosing_rounds(first: Ran) -> int:
    return 2 if first.seconds < _LONG_RUN else 1


def _read(
    run: Callable[[str, Mapping[str, str]], Ran], side: _Side, meter: SpanMeter | None
) -> list[Ran]:
    """A short program runs several times for one reading of energy."""
    runs: list[Ran] = []

    def once() -> None:
        runs.append(run(side.label, side.variables))

    if meter:
        side.add(ENERGY, meter.read(once))
    else:
        once()
    side.add(WALL_TIME, median([ran.seconds for ran in runs]))
    return runs


def _meter() -> SpanMeter | None:
    with suppress(CiqError):
        return SpanMeter(hardware.find_gpu().counter())
    return None


def _in_turn(sides: tuple[_Side, _Side], number: int) -> tuple[_Side, ...]:
    return sides[::-1] if number % 2 else sides


def _verdict(tuned: list[float], original: list[float]) -> str:
    if clearly_less(tuned, original, ALPHA, _RESOLUTION):
        return "better"
    return "worse" if clearly_less(original, tuned, ALPHA, _RESOLUTION) else "tie"
