"""Measuring builds of a captured kernel on its saved launches."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ciq.core.conditions import SHARED
from ciq.core.errors import CiqError, TrialError
from ciq.core.workload import Build
from ciq.measure.addresses import Span
from ciq.measure.bench import Bench, Runnable
from ciq.measure.device import Device


@dataclass
class ReplayBench(Bench):
    """A Runnable with no cubin stands for `original`, the module that the program loaded.

    Searches that have the same file for `turns` use the GPU one at a time.
    """

    original: bytes
    rebuilt: Runnable
    spans: list[Span]
    turns: Path | None

    def start(self) -> dict[str, Any]:
        with self._turn():
            facts = super().start()
            try:
                self._scores(self.rebuilt, False)
            except TrialError as error:
                raise CiqError(
                    f"built again, the kernel does not give the program's result: {error.reason}"
                ) from None
            return facts

    def renew(self) -> None:
        """The program gave no other inputs."""

    def measure(self, build: Build, confirming: bool) -> dict[str, float]:
        with self._turn():
            values = super().measure(build, confirming)
        return {name: v for name, v in values.items() if not (self.turns and name == SHARED)}

    def _open(self) -> Device:
        device = super()._open()
        device.map(self.spans)
        return device

    def _load(self, runnable: Runnable) -> Any:
        return super()._load(replace(runnable, cubin=runnable.cubin or self.original))

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if self.turns is None:
            yield
            return
        with open(self.turns, "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
            self._device.wait(self._device.mark())
