"""Energy: NVML's counter, read from the edge of one of its steps to the edge of a later one.

The counter does not rise smoothly. It steps, every 100 ms on an H100, so a reading before and
after a run is wrong by up to a step at each end. Instead the kernel runs without a pause while
the counter is polled. The rise between two edges, over the time between them, is the power, and
the energy of a launch is that power times the time from one launch to the next.

A whole program has no steady power, so there the rise itself counts, over many steps.
"""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ciq.core.errors import CiqError, TrialError
from ciq.measure.device import Counter
from ciq.measure.memory import Memory
from ciq.measure.timing import Loop, once, typical

_AHEAD = 0.025  # Seconds of work kept in the queue. A read of the counter takes 2 to 20 ms.
_SETTLE = 0.005  # An edge this soon after the start may belong to the kernel before.
_PATIENCE = 3.0
_BUSY = 0.97
_TRIES = 3
_LEAST_STEPS, _LEAST_SPAN = 20, 0.5
_POLL = 0.001
_LEAST_SHARE = 0.2  # Of a period that a kernel must take, for its energy to be told from restoring.
_RESTORING_WINDOW, _RESTORING_EVERY = 0.38, 10.0


@dataclass(frozen=True)
class Reading:
    """`period` is the time from launch to launch; `seconds`, the time of the launch itself."""

    watts: float
    period: float
    seconds: float


class _Edge(NamedTuple):
    time: float
    joules: float


def _edge(counter: Counter, now: Callable[[], float], meanwhile: Callable[[], None]) -> _Edge:
    """Wait until the counter steps.

    The edge is dated by the start of the read that shows it. Now and then a read takes several
    times as long as usual, and its value is that of its start.
    """
    start, before = now(), counter()
    while True:
        meanwhile()
        asked, joules = now(), counter()
        if joules != before:
            return _Edge(asked, joules)
        if asked - start > _PATIENCE:
            raise TrialError("error", f"the energy counter stood still for {_PATIENCE:g} s")


class Meter:
    def __init__(self, counter: Counter) -> None:
        self._counter = counter
        self._restoring: WeakKeyDictionary[Memory, tuple[float, float]] = WeakKeyDictionary()

    def read(self, loop: Loop, window: float, gaps_expected: bool = False) -> Reading:
        """Measure over whole steps that add up to at least `window` seconds.

        If the host fell behind and left the GPU idle, the reading is taken again.
        """
        device = loop.device
        edge = partial(_edge, self._counter, device.now, lambda: loop.feed(_AHEAD))
        loop.feed(_AHEAD)
        settled = device.now() + _SETTLE
        last = edge()
        while last.time < settled:
            last = edge()
        for _ in range(_TRIES):
            first, before = last, len(loop.samples)
            while last.time - first.time < window or len(loop.samples) - before < 2:
                last = edge()
            samples = loop.samples[before:]
            span = device.between(samples[0].start, samples[-1].start)
            period = span / (len(samples) - 1) / loop.launches
            watts = (last.joules - first.joules) / (last.time - first.time)
            reading = Reading(watts, period, typical(samples))
            if gaps_expected or reading.seconds >= _BUSY * period:
                break
        return reading

    def without_restoring(self, memory: Memory, reading: Reading) -> float:
        """The joules of a launch. The rest of each period went to restoring, whose power is
        measured by itself."""
        device = memory.device
        watts, measured = self._restoring.get(memory, (0.0, -math.inf))
        if memory not in self._restoring and reading.seconds < _LEAST_SHARE * reading.period:
            raise CiqError(
                "restoring the arrays that change in place takes so much longer than the kernel "
                "that its energy cannot be measured; leave energy out of the objectives, or use "
                "less data"
            )
        if device.now() - measured > _RESTORING_EVERY:
            seconds = once(device, lambda: memory.restore(0))
            loop = Loop(memory, memory.restore, seconds, restore=False)
            watts = self.read(loop, _RESTORING_WINDOW).watts
            self._restoring[memory] = watts, device.now()
            loop.drain()
        joules = reading.watts * reading.period - watts * (reading.period - reading.seconds)
        if joules <= 0:
            raise TrialError("error", "its energy is lost in that of restoring its arrays")
        return joules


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
        self._now, self._edge = now, partial(_edge, counter, now, lambda: sleep(_POLL))
        edges = [self._edge().time for _ in range(4)]
        step = statistics.median(later - earlier for earlier, later in pairwise(edges))
        self.window = max(_LEAST_STEPS * step, _LEAST_SPAN)

    def read(self, work: Callable[[], None]) -> float:
        """The joules of one `work()`."""
        (start, before), count = self._edge(), 0
        while not count or self._now() - start < self.window:
            work()
            count += 1
        return (self._edge().joules - before) / count
