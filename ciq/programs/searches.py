"""The searches of a capture's kernels. They run side by side, each in a process of its own, and
take turns on the GPU: one alone would leave most cores idle while it sets up and confirms."""

import math
import pickle
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ciq.acf.model import Measurement
from ciq.core.cleanup import temporary_folder
from ciq.core.errors import CiqError, TrialError
from ciq.execution.worker import Worker
from ciq.kernels.captured.kernel import CapturedKernel
from ciq.programs.shares import Share
from ciq.runs.record import Record
from ciq.tuning.tune import tune

_SCREENING_SHARE = 0.3  # Of a search's time, at the most.
_GRACE = 8.0  # Seconds past its limit at which a search is killed. It resumes from its journal.


@dataclass(frozen=True)
class Searches:
    """`kernel` has keyword arguments of CapturedKernel, and `search` those of `ciq.tune`."""

    capture: Path
    out: Path
    kernel: Mapping[str, Any]
    search: Mapping[str, Any]

    @property
    def limit(self) -> float | None:
        return self.search.get("time_limit")

    def run(self, share: Share, turns: Path | None = None, sharers: int = 1) -> None:
        workload = CapturedKernel(self.capture, share.place, **self.kernel)
        workload = workload.changed(turns=turns, sharers=sharers)
        if self.limit:
            workload = workload.changed(screening=_SCREENING_SHARE * self.limit * share.workers)
        settings = {**self.search, "workers": share.workers, "progress": turns is None}
        tune(workload, out=self.out / share.folder, **settings)


@dataclass(frozen=True)
class Searched:
    """A kernel's run, or else why it has none. With neither, its time ran out."""

    share: Share
    record: Record | None = None
    failure: str = ""

    @property
    def best(self) -> Measurement | None:
        """The confirmed figure of the best point, in the first objective."""
        if not (self.record and self.record.finalists and self.record.finalists[0].acf):
            return None
        return self.record.finalists[0].measurements[self.record.objectives[0].name]


def search_all(
    searches: Searches, shares: Sequence[Share], ended: Callable[[Searched], None]
) -> list[Searched]:
    """A kernel that fails costs the others nothing. `ended` is told of each as it ends."""

    def outcome(share: Share, run: Callable[[], object]) -> Searched:
        try:
            run()
            searched = Searched(share, Record.read(searches.out / share.folder))
        except (CiqError, TrialError) as error:
            late = isinstance(error, TrialError) and error.status == "timeout"
            searched = Searched(share, failure="" if late else str(error))
        ended(searched)
        return searched

    if len(shares) == 1:
        return [outcome(shares[0], lambda: searches.run(shares[0]))]
    with ExitStack() as stack:
        turns = stack.enter_context(temporary_folder()) / "gpu"
        threads = stack.enter_context(ThreadPoolExecutor(len(shares)))
        workers = [Worker(pickle.dumps(searches)) for _ in shares]
        for worker in workers:
            stack.callback(worker.close)

        most = (searches.limit or math.inf) + _GRACE

        def apart(share: Share, worker: Worker) -> Searched:
            try:
                return outcome(share, lambda: worker.call("run", (share, turns, len(shares)), most))
            finally:
                worker.stop()

        return list(threads.map(apart, shares, workers))
