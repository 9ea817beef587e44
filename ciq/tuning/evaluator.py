"""A workload with its workers, ready to evaluate configurations."""

import copy
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Self

from ciq.core.cleanup import temporary_folder
from ciq.core.errors import CiqError, positive_number, whole_number
from ciq.core.gpu_host import answered_by
from ciq.core.objective import Objectives
from ciq.core.space import Space
from ciq.core.trial import require_distinct_columns
from ciq.core.workload import Workload
from ciq.execution.backends import gpu_count, open_backend
from ciq.execution.pipeline import Pipeline
from ciq.runs.record import Record
from ciq.search.log import TrialLog


class Evaluator:
    """Prepares a workload's `job`, finds its `space`, and keeps its trials in `log`.

    It saves nothing. Its worker processes end with `close`, when it is collected, or at exit.
    """

    def __init__(
        self,
        workload: Workload,
        objectives: Objectives | None = None,
        *,
        workers: int | None = None,
        timeout: float | None = None,
        gpus: int | str | None = None,
        ray: str | None = None,
        earlier: Record | None = None,
        on_probe: Callable[[int], None] | None = None,
    ) -> None:
        if not isinstance(workload, Workload) or isinstance(workload, type):
            raise CiqError(
                f"a workload is needed, such as ciq.CudaKernel or ciq.Function, not {workload!r}"
            )
        workers = None if workers is None else whole_number("workers", workers)
        timeout = None if timeout is None else positive_number("timeout", timeout)
        gpus = gpu_count(gpus)
        with ExitStack() as resources:
            scratch = resources.enter_context(temporary_folder())
            backend = resources.enter_context(open_backend(ray))
            with answered_by(backend.ask):
                self.job = job = workload.prepare(objectives, scratch)
                if earlier:
                    job.resume([each.as_control() for each in earlier.space], earlier.environment)
            self.pipeline = Pipeline(job, backend, workers, gpus, timeout or job.timeout)
            resources.callback(self.pipeline.close)
            self.space = job.discover(partial(self.pipeline.probe_all, report=on_probe))
            self.facts = self.pipeline.facts.result()
            names = [c.name for c in self.space.controls] + [o.name for o in job.objectives]
            require_distinct_columns(names)
            self._finalizer = weakref.finalize(self, resources.pop_all().close)
        self.log = TrialLog(self.space, self.pipeline.evaluate)

    @property
    def closed(self) -> bool:
        return not self._finalizer.alive

    def close(self) -> None:
        self._finalizer()

    def begin(self, seed: int, budget: int | None) -> None:
        """Start a search, with the default configuration."""
        self.log.budget = budget
        self.job.seed(seed)
        self.log.begin(self.job.needs_default)

    def within(self, space: Space, apart: str = "") -> Self:
        """An evaluator for another search, of `space`, that shares this one's workers. It also
        shares its readings and its compiler stages, unless it has a name to keep them `apart`."""
        other, pipeline = copy.copy(self), self.pipeline.apart(apart) if apart else self.pipeline
        other.space, other.log = space, TrialLog(space, pipeline.evaluate)
        return other
