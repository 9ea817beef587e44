"""The exclusive stage, on one GPU or several.

Cards of one model still differ by a few percent. So each of several GPUs measures the default
build, and its readings in a search are scaled by how that compares with the first GPU's. Confirming
readings are never scaled: they all come from one GPU.
"""

import itertools
import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import AbstractContextManager
from typing import Any

from ciq.core.conditions import GPU_INDEX
from ciq.core.errors import CiqError, KilledError, SpoiltError, TrialError
from ciq.core.workload import Build
from ciq.execution.futures import OutOfTime
from ciq.execution.pool import MOST_LOSSES, Caller, Lost, Pool
from ciq.execution.worker import START_SECONDS

Values = dict[str, float]
GpuRecord = dict[str, Any]
"""A GPU for the record, with the default's readings there as its "baseline"."""

_log = logging.getLogger("ciq")


def _finite(values: Values) -> Values:
    for name, value in values.items():
        if not math.isfinite(value):
            raise TrialError("error", f"its {name} was measured as {value}")
    return {name: float(value) for name, value in values.items()}


class _Slot:
    """A measurer's worker. `number` is the place of its GPU among those of this call."""

    def __init__(self, worker: Caller) -> None:
        self.worker = worker
        self.lock = threading.RLock()
        self.ready = False
        self.number = 0

    def stop(self) -> None:
        with self.lock:
            self.worker.stop()

    def close(self) -> None:
        self.worker.close()


class MeasurerPool:
    """Workers that `roam` may change their GPU, and the search starts once one of them has one."""

    def __init__(
        self,
        workers: Sequence[Caller],
        roam: bool,
        timeout: float,
        turn: Callable[[bool], AbstractContextManager[None]],
    ) -> None:
        self._turn = turn
        self._several = roam or len(workers) > 1
        self._awaited = 1 if roam else len(workers)
        self._timeout = timeout
        self._lock = threading.Lock()
        self._earlier: list[GpuRecord] = []
        self._cards: list[GpuRecord] = []
        self._failure: BaseException | None = None
        self._confirmer: int | None = None
        self.moves = 0
        """How often the confirming readings have gone to another GPU."""
        self.facts: Future[dict[str, Any]] = Future()
        self._slots = [_Slot(worker) for worker in workers]
        self._home = self._slots[0]
        self._searching = Pool(self._slots, self._prepare)
        self._confirming = Pool(self._slots[:1])  # One thread, so that turns keep their order.

    @property
    def busy_seconds(self) -> float:
        return self._searching.busy_seconds + self._confirming.busy_seconds

    @property
    def cards(self) -> list[GpuRecord]:
        """Every GPU that has had a part in the search, by GPU_INDEX."""
        return self._earlier + self._cards

    @property
    def confirmer(self) -> int | None:
        """The index of the card that takes the confirming readings."""
        known = self._several and self._confirmer is not None
        return len(self._earlier) + (self._confirmer or 0) if known else None

    def restore(self, cards: list[GpuRecord]) -> None:
        """Take over the GPUs of an earlier part of the same search, and with them its scale."""
        gpu = self.facts.result().get("gpu")
        stays = len(cards) == 1 and gpu and gpu["uuid"] == cards[0]["uuid"] and not self._several
        if cards and gpu and not stays:
            self._earlier = list(cards)
            if not self._several:
                with self._home.lock:
                    self._several, self._home.ready = True, False  # It needs a baseline after all.

    def search(self, build: Build, too_late: Callable[[], bool], place: float) -> Future[Values]:
        losses = itertools.count(1)

        def task(slot: _Slot) -> Values:
            if too_late():
                raise OutOfTime
            values, number = self._measure(slot, build, False, losses)
            return self._scaled(values, len(self._earlier) + number) if self._several else values

        return self._searching.submit(task, place)

    def confirm(self, build: Build) -> Future[Values]:
        losses = itertools.count(1)

        def task(_: _Slot) -> Values:
            slots = sorted([self._home, *self._slots], key=lambda slot: not slot.ready)
            self._home = next(filter(self._settle, itertools.cycle(slots)))
            values, number = self._measure(self._home, build, True, losses)
            self.moves += self._confirmer not in (None, number)
            self._confirmer = number
            return values

        return self._confirming.submit(task)

    def close(self) -> None:
        self._fail(CancelledError())
        self._searching.close()
        self._confirming.close()

    def _prepare(self, slot: _Slot) -> None:
        """Wait until a slot has its GPU. An error is kept for the tasks to raise."""
        try:
            while not self._settle(slot):
                pass
        except BaseException as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        with self._lock:
            self._failure = self._failure or error
            if not self.facts.done():
                self.facts.set_exception(error)

    def _settle(self, slot: _Slot) -> bool:
        """Whether a slot is ready, after a moment's wait for a GPU if it has none."""
        if self._failure is not None:
            raise self._failure
        with slot.lock:
            try:
                if not slot.ready and slot.worker.placed():
                    self._enrol(slot)
            except Lost:
                pass
            return slot.ready

    def _enrol(self, slot: _Slot) -> None:
        facts = slot.worker.start()
        try:
            baseline = self._several and _finite(slot.worker.call("baseline", (), START_SECONDS))
        except TrialError as error:
            raise CiqError(f"the default build failed: {error.reason}") from None
        with self._lock:
            if baseline:
                slot.number = len(self._cards)
                self._cards.append(facts["gpu"] | {"baseline": baseline})
            slot.ready = True
            if sum(other.ready for other in self._slots) >= self._awaited and not self.facts.done():
                self.facts.set_result(facts)

    def _measure(
        self, slot: _Slot, build: Build, confirming: bool, losses: Iterator[int]
    ) -> tuple[Values, int]:
        def attempt() -> Values:
            if confirming:  # New inputs and their reference are not on a trial's clock.
                slot.worker.call("renew", (), START_SECONDS)
            with self._turn(True):
                return _finite(slot.worker.call("measure", (build, confirming), self._timeout))

        with slot.lock:
            if not self._settle(slot):
                raise Lost
            try:
                try:
                    return attempt(), slot.number
                except (SpoiltError, KilledError):
                    return attempt(), slot.number  # In a new process, where the blame is certain.
            except Lost as error:
                slot.ready = False
                if (count := next(losses)) > MOST_LOSSES + len(self._slots):
                    raise CiqError(f"{count} GPUs were lost under one trial: {error}") from None
                left = sum(other.ready for other in self._slots)
                rest = f"{left} left" if left else "waiting for another"
                _log.warning("A GPU was lost; %s", rest)
                raise

    def _scaled(self, values: Values, index: int) -> Values:
        cards = self.cards
        first, own = cards[0]["baseline"], cards[index]["baseline"]
        scaled = {name: values[name] * (first[name] / own[name]) for name in values.keys() & own}
        return values | scaled | {GPU_INDEX: index}
