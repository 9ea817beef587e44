"""Energy: NVML's counter, read from the edge of one of its steps to the edge of a later one.

The counter does not rise smoothly. It steps, every 100 ms on an H100, so a reading before and
after a run is wrong by up to a step at each end. Instead the kernel runs without a pause while
the counter is polled. The rise between two edges, over the time between them, is the power, and
the energy of a launch is that power times the time from one launch to the next.

A whole program has no steady power, so there the rise itself counts, over many steps.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from ciq.core.errors import TrialError
from ciq.measure.hardware import Counter
from ciq.measure.timing import Loop, typical

_AHEAD = 0.025  # Seconds of work kept in the queue. A read of the counter takes 2 to 20 ms.
_SETTLE = 0.005  # An edge this soon after the start may belong to the kernel before.
_PATIENCE = 3.0
_BUSY = 0.97
_TRIES = 3
_LEAST_STEPS, _LEAST_SPAN = 20, 0.5
_POLL = 0.001
_STILL = f"the energy counter stood still for {_PATIENCE:g} s"


@dataclass(frozen=True)
class Reading:
    """`period` is the time from launch to launch; `seconds`, the time of the launch itself."""

    watts: float
    period: float
    seconds: float


@dataclass(frozen=True)
class _Edge:
    time: float
    joules: float
    samples: int


class Meter:
    def __init__(self, counter: Counter) -> None:
        self._counter = counter

    def read(self, loop: Loop, window: float, gaps_expected: bool = False) -> Reading:
        """Measure over whole steps that add up to at least `window` seconds.

        If the host fell behind and left the GPU idle, the reading is taken again.
        """
        device = loop.device
        loop.feed(_AHEAD)
        settled = device.now() + _SETTLE
        last = self._edge(loop)
        while last.time < settled:
            last = self._edge(loop)
        for _ in range(_TRIES):
            first = last
            while last.time - first.time < window or last.samples - first.samples < 2:
                last = self._edge(loop)
            samples = loop.samples[first.samples : last.samples]
            span = device.between(samples[0].start, samples[-1].start)
            period = span / (len(samples) - 1) / loop.launches
            watts = (last.joules - first.joules) / (last.time - first.time)
            reading = Reading(watts, period, typical(samples))
            if gaps_expected or reading.seconds >= _BUSY * period:
                break
        return reading

    def _edge(self, loop: Loop) -> _Edge:
        """Keep the GPU fed until the counter steps.

        The edge is dated by the start of the read that shows it. Now and then a read takes several
        times as long as usual, and its value is that of its start.
        """
        now = loop.device.now
        start, before = now(), self._counter()
        while True:
            loop.feed(_AHEAD)
            asked, joules = now(), self._counter()
            if joules != before:
                return _Edge(asked, joules, len(loop.samples))
            if asked - start > _PATIENCE:
                raise TrialError("error", _STILL)


class SpanMeter:
    """The energy of work that the host waits for, such as a run of a program.

    The work starts on an edge, and is repeated until it has filled `window`, twenty steps of the
    counter. The reading ends on the next edge, so it holds up to one step of the idle GPU: at most
    a twentieth of its time.
    """

    def __init__(
        self,
        counter: Counter,
        now: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._counter, self._now, self._sleep = counter, now, sleep
        edges = [self._edge()[0] for _ in range(4)]
        step = statistics.median(later - earlier for earlier, later in pairwise(edges))
        self.window = max(_LEAST_STEPS * step, _LEAST_SPAN)

    def read(self, work: Callable[[], None]) -> float:
        """The joules of one `work()`."""
        (start, before), count = self._edge(), 0
        while not count or self._now() - start < self.window:
            work()
            count += 1
        return (self._edge()[1] - before) / count

    def _edge(self) -> tuple[float, float]:
        start, before = self._now(), self._counter()
        while True:
            asked, joules = self._now(), self._counter()
            if joules != before:
                return asked, joules
            if asked - start > _PATIENCE:
                raise TrialError("error", _STILL)
            self._sleep(_POLL)
