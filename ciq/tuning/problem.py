"""A workload as a pymoo Problem."""

from typing import Any, Self

from ciq.core.errors import CiqError
from ciq.core.objective import Objectives
from ciq.core.workload import Workload
from ciq.search import algorithms
from ciq.search.problem import SearchProblem
from ciq.tuning.evaluator import Evaluator
from ciq.tuning.loop import Given, as_algorithm


class TuningProblem(SearchProblem):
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
        workload: Workload | Evaluator,
        objectives: Objectives | None = None,
        *,
        workers: int | None = None,
        timeout: float | None = None,
        gpus: int | str | None = None,
        ray: str | None = None,
    ) -> None:
        if not isinstance(workload, Evaluator):
            workload = Evaluator(
                workload, objectives, workers=workers, timeout=timeout, gpus=gpus, ray=ray
            )
        self.evaluator = workload
        super().__init__(self.evaluator.log, self.evaluator.job.objectives)

    def search(self, algorithm: Given, seed: int, budget: int) -> str:
        """The search of `ciq.tune`, whose trials are then in `log`. Returns why it ended."""
        searcher = algorithms.create(as_algorithm(algorithm))
        self.evaluator.begin(seed, budget)
        return algorithms.solve(searcher, self, seed, self.evaluator.pipeline.past_deadline)

    def close(self) -> None:
        """End the worker processes."""
        self.evaluator.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _evaluate(self, *args: Any, **kwargs: Any) -> None:
        if self.evaluator.closed:
            raise CiqError("this TuningProblem is closed")
        super()._evaluate(*args, **kwargs)
