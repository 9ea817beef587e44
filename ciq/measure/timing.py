"""Runtime: device events around graph launches, back to back.

A graph holds enough launches for the cost of starting it not to count. Each launch gets the next
copy of the arrays, so L2 is cold without a flush, whose energy would be counted. Arrays that are
changed in place are restored after each graph, outside its events. Memory that has one copy for
good is restored after each launch instead, and the time of restoring alone is taken off.

At the board's power limit the clock remembers the load of the last tenth of a second, whatever
kernel made it. There a kernel must first run for that long, or it is timed at another's clock.
"""

import math
import statistics
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ciq.core.errors import TrialError
from ciq.measure.device import Device
from ciq.measure.memory import Memory

_GRAPH_SECONDS = 1e-3
_MOST_LAUNCHES = 256
_LOSER = 1.1  # A candidate this much slower than the best so far gets no closer look.
_PLAIN_LOSER = 2.0
_LONG_LAUNCH = 1e-3  # Beside this, the cost of starting a launch is about 1%.
_MOST_SAMPLES = 200
_WALL_TIME = 5  # Times the most seconds of sampling, since restoring can take longer than the work.
_STABLE = 0.001  # The relative standard error at which sampling stops.


@dataclass(frozen=True)
class Sample:
    start: Any
    end: Any
    seconds: float
    """The time of one launch."""


class Loop:
    """Keeps the GPU busy with `work(copy)`, of which one takes about `seconds`. `between` is the
    time of restoring, if that must be done between launches."""

    def __init__(
        self,
        memory: Memory,
        work: Callable[[int], None],
        seconds: float,
        restore: bool,
        between: float = 0.0,
    ) -> None:
        self.device = memory.device
        self._memory = memory
        self._work = work
        self._between = between
        self._restore = restore and bool(memory.in_place) and not memory.restores_between
        seconds += between
        wanted = min(_GRAPH_SECONDS / max(seconds, 1e-7), _MOST_LAUNCHES)
        self.launches = 2 ** max(0, math.ceil(math.log2(wanted)))
        """In each graph. Like the number of copies it is a power of two, so rotation is even."""
        if self._restore:
            self.launches = min(self.launches, max(memory.copies // 2, 1))
        self._graph_seconds = seconds * self.launches
        self._graphs: dict[int, list[Callable[[], None]]] = {}
        self._flying: deque[tuple[Any, Any]] = deque()
        self._next = 0
        self.samples: list[Sample] = []
        self.used: set[int] = set()
        """The copies that launches have been given."""

    def feed(self, ahead: float) -> None:
        """Collect what has ended, and queue about `ahead` seconds of work."""
        while self._flying and self.device.reached(self._flying[0][1]):
            self._collect()
        while len(self._flying) < 2 + min(ahead / max(self._graph_seconds, 1e-6), 500):
            self._enqueue()

    def step(self) -> None:
        """Wait for one more sample, with the next already queued."""
        while len(self._flying) < 2:
            self._enqueue()
        self._collect()

    def settle(self, seconds: float, best: float = math.inf) -> None:
        """Run until a graph would end after `seconds`, or clearly loses, and keep no sample."""
        end = self.device.now() + seconds
        while self.device.now() + self._graph_seconds < end and not _loses(self.samples[1:], best):
            self.step()
        self.samples.clear()

    def drain(self) -> None:
        while self._flying:
            self._collect()

    def _collect(self) -> None:
        start, end = self._flying.popleft()
        self.device.wait(end)
        self._graph_seconds = self.device.between(start, end)
        seconds = self._graph_seconds / self.launches - self._between
        if seconds <= 0:
            raise TrialError("error", "its time is lost in that of restoring its memory")
        self.samples.append(Sample(start, end, seconds))

    def _enqueue(self) -> None:
        first, memory = self._next, self._memory
        self._next = (first + self.launches) % memory.copies
        if first not in self._graphs:
            copies = [(first + i) % memory.copies for i in range(self.launches)]
            self.used.update(copies)
            actions = [self._work, *([memory.restore] if self._restore else [])]
            self._graphs[first] = [self._capture(action, copies) for action in actions]
        timed, *untimed = self._graphs[first]
        start = self.device.mark()
        timed()
        self._flying.append((start, self.device.mark()))
        for graph in untimed:
            graph()

    def _capture(self, action: Callable[[int], None], copies: list[int]) -> Callable[[], None]:
        def enqueue() -> None:
            for copy in copies:
                action(copy)
                if self._between:
                    self._memory.restore(copy)

        return self.device.capture(enqueue)


def once(device: Device, action: Callable[[], None]) -> float:
    """The time of an action, without a graph."""
    start = device.mark()
    action()
    end = device.mark()
    device.wait(end)
    return device.between(start, end)


def restoring(memory: Memory) -> float:
    """The time that goes between two launches, if the memory is restored there."""
    if not (memory.restores_between and memory.in_place):
        return 0.0
    loop = Loop(memory, memory.restore, once(memory.device, lambda: memory.restore(0)), False)
    seconds = runtime(loop, 3 * _GRAPH_SECONDS, 8 * _GRAPH_SECONDS)
    loop.drain()
    return seconds


def plainly_loses(seconds: float, best: float) -> bool:
    """Whether one launch, timed without a graph, is all that a candidate deserves."""
    return seconds > max(_PLAIN_LOSER * best, _LONG_LAUNCH)


def _loses(samples: list[Sample], best: float) -> bool:
    return len(samples) >= 2 and all(sample.seconds > _LOSER * best for sample in samples)


def typical(samples: list[Sample]) -> float:
    return statistics.median(sample.seconds for sample in samples)


def runtime(loop: Loop, least: float, most: float, best: float = math.inf) -> float:
    """The median time of a launch, sampled for `least` to `most` seconds, until it is stable."""
    deadline = loop.device.now() + _WALL_TIME * most
    loop.step()  # The first graph starts on an idle GPU, and is not counted.
    while True:
        loop.step()
        times = [sample.seconds for sample in loop.samples[1:]]
        spent, median = sum(times) * loop.launches, statistics.median(times)
        if _loses(loop.samples[1:], best):
            return median
        if len(times) >= _MOST_SAMPLES or (len(times) >= 5 and loop.device.now() > deadline):
            return median
        if len(times) >= 3 and spent >= least:
            # The median's standard error, from the median absolute deviation.
            error = 1.86 * statistics.median(abs(t - median) for t in times) / math.sqrt(len(times))
            if spent >= most or error <= _STABLE * median:
                return median
