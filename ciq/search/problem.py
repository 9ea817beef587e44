"""A workload as a pymoo Problem."""

import time
import weakref
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
from pymoo.core.problem import Problem
from pymoo.core.variable import Choice

from ciq.core.cleanup import temporary_folder
from ciq.core.errors import CiqError, positive_number, whole_number
from ciq.core.objective import Objectives
from ciq.core.site import answered_by
from ciq.core.space import Genes
from ciq.core.trial import require_distinct_columns
from ciq.core.workload import Workload
from ciq.execution.pipeline import Pipeline
from ciq.execution.sites import gpu_count, open_site
from ciq.search.ledger import BudgetSpent, Ledger

FAILED = 1e30
"""F of a candidate that has no values. NaN can rank first in pymoo, and infinity warns."""


class TuningProblem(Problem):
    """A plain pymoo Problem, with one variable for each control of the workload.

    A variable is the index of the control's choice, and 0 is its default. X may be a matrix,
    which is rounded, or the dicts of pymoo's mixed-variable operators. F holds the objectives,
    negated where they are to be maximised. The one constraint G is 1 for a candidate that failed
    or is not allowed, and 0 otherwise. No configuration is evaluated twice.

    The problem owns worker processes, which end with a `with` block, with `close`, or at exit.
    `gpus` and `ray` are as for `ciq.tune`.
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
            site = resources.enter_context(open_site(ray))
            with answered_by(site.ask):
                self._job = job = workload.prepare(objectives, scratch)
            self._pipeline = Pipeline(job, site, workers, gpus, timeout or job.timeout)
            resources.callback(self._pipeline.close)
            self._space = space = job.discover(self._pipeline.probe_all)
            self._facts = self._pipeline.facts.result()
            names = [c.name for c in space.controls] + [o.name for o in job.objectives]
            require_distinct_columns(names)
            self._finalizer = weakref.finalize(self, resources.pop_all().close)
        self._ledger = Ledger(space, self._pipeline)
        self._waited = 0.0
        self.objectives = job.objectives
        super().__init__(
            n_var=len(space.controls),
            n_obj=len(job.objectives),
            n_ieq_constr=1,
            xl=np.zeros(len(space.controls)),
            xu=np.array(space.sizes) - 1,
            vtype=int,
        )
        self.vars = {c.name: Choice(options=list(range(len(c.choices)))) for c in space.controls}

    def config(self, x: Any) -> dict[str, Any]:
        """The value of each control, by name, for one row of X."""
        pairs = zip(self._space.controls, self._genes(x), strict=True)
        return {control.name: control.choices[gene] for control, gene in pairs}

    def close(self) -> None:
        """End the worker processes."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # pymoo copies the problem along with each entry of an algorithm's history.

    def _prefetch(self, rows: Iterable[Any], ahead: int) -> None:
        """Start on candidates that the algorithm will ask for `ahead` generations from now."""
        for x in rows:
            self._ledger.request(self._genes(x), ahead)

    def _evaluate(self, X: Any, out: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        if not self._finalizer.alive:
            raise CiqError("this TuningProblem is closed")
        rows = [self._genes(x) for x in X]
        futures = {i: self._ledger.request(g) for i, g in enumerate(rows) if self._space.allows(g)}
        out["F"] = np.full((len(rows), self.n_obj), FAILED)
        out["G"] = np.ones((len(rows), 1))
        start = time.monotonic()
        trials = {row: future.result() for row, future in futures.items() if future}
        self._waited += time.monotonic() - start
        if len(trials) < len(futures):
            raise BudgetSpent
        for row, trial in trials.items():
            if trial.ok:
                out["F"][row] = [o.sign * trial.outcome.values[o.name] for o in self.objectives]
                out["G"][row] = 0

    def evaluate(self, X: Any, *args: Any, **kwargs: Any) -> Any:
        X = np.array(self._genes(X)) if isinstance(X, Mapping) else np.asarray(X)
        return super().evaluate(X, *args, **kwargs)

    def _genes(self, x: Any) -> Genes:
        values = [x[name] for name in self.vars] if isinstance(x, Mapping) else x
        row = np.asarray(values, float)
        if row.shape != (self.n_var,) or np.isnan(row).any():
            raise CiqError(f"a row of X needs {self.n_var} indices of choices, not {x!r}")
        return tuple(row.round().clip(self.xl, self.xu).astype(int).tolist())
