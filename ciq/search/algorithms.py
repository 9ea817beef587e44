"""Algorithms by name, and running one until its budget is spent."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from importlib import import_module
from typing import Any, Protocol, TypeAlias, runtime_checkable

from pymoo.core.algorithm import Algorithm

from ciq.core import errors
from ciq.core.errors import CiqError, unknown
from ciq.core.fingerprint import place_in_users_code
from ciq.execution.futures import OutOfTime
from ciq.search import stock
from ciq.search.ga import PoolCullGA
from ciq.search.listing import ListedEvaluator
from ciq.search.log import BudgetSpent
from ciq.search.operators import OwnAlgorithm
from ciq.search.problem import SearchProblem

ALGORITHMS = {
    "nsga2": "nsga2",
    "nsga3": "Nsga3",
    "smsemoa": "SmsEmoa",
    "ga": "PoolCullGA",
    "random": "RandomSearch",
    "surrogate": "Surrogate",
    "tpe": "Tpe",
}
"""For each name, what makes the algorithm in the module of that name, imported when needed."""

DEFAULT_BUDGET = 488
EXHAUSTED = "the space is exhausted"
OUT_OF_PATIENCE = "its patience ran out"

STALLED = 200  # Steps in a row in which an algorithm asks for nothing new.
HOPELESS = 32  # Trials that may all fail before the search gives up.


@runtime_checkable
class Sampler(Protocol):
    """One of Optuna's, which is imported only for those who have it."""

    def sample_independent(self, *args: Any, **kwargs: Any) -> Any: ...


Given: TypeAlias = str | Algorithm | Sampler


def create(algorithm: Given) -> Algorithm:
    """A new algorithm from its name, or a copy of the user's."""
    if isinstance(algorithm, Algorithm):
        if algorithm.is_initialized:
            raise CiqError("this algorithm object has already run; pass a new one")
        return copy.deepcopy(algorithm)
    if isinstance(algorithm, Sampler) and not isinstance(algorithm, type):
        return import_module("ciq.search.sampler").Sampled(algorithm)
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        raise unknown("algorithm", algorithm, ALGORITHMS)
    return getattr(import_module(f"ciq.search.{algorithm}"), ALGORITHMS[algorithm])()


def as_begun(given: Given, recorded: Any) -> Given:
    """What a name meant when a search of it was `recorded`, so that it goes on as it began."""
    if given == "surrogate" and recorded == {"name": given}:
        return import_module("ciq.search.surrogate").FirstSurrogate()
    return given


def describe(given: Given, algorithm: Algorithm) -> dict[str, Any]:
    """The name and the plain settings of an algorithm that has not started."""
    if isinstance(algorithm, OwnAlgorithm) and (own := algorithm.settings()):
        return own
    if isinstance(given, str):
        return {"name": given}
    if isinstance(given, Sampler):
        return _plain_settings(given) | {"name": type(given).__name__}
    common = vars(Algorithm())
    settings = {
        name: value
        for name, value in vars(algorithm).items()
        if name not in common and isinstance(value, bool | int | float | str)
    }
    return settings | {"name": type(algorithm).__name__}


def _plain_settings(sampler: object) -> dict[str, Any]:
    named = {name.lstrip("_"): value for name, value in vars(sampler).items()}
    return {n: v for n, v in named.items() if isinstance(v, int | float | str) and n != "seed"}


def default_budget(algorithm: Algorithm) -> int:
    if isinstance(algorithm, PoolCullGA):
        return algorithm.pool_size + algorithm.cull_size * (algorithm.generations - 1)
    return DEFAULT_BUDGET


def solve(
    algorithm: Algorithm, problem: SearchProblem, seed: int, too_late: Callable[[], bool]
) -> str:
    """Search until the budget of the problem's log is spent. Returns why the search ended."""
    log, space = problem.log, problem.space
    size, budget = log.size, log.budget or math.inf
    if space.listed:
        algorithm.evaluator = ListedEvaluator(space, seed)
    if size == 1:
        log.require_a_success()
        return EXHAUSTED
    stalled, checked = 0, False
    with stock.seeded(seed), contextlib.suppress(BudgetSpent):
        with _blaming(algorithm, problem):
            stock.set_up(algorithm, problem, seed)
        while len(log) < min(budget, size) and stalled < STALLED:
            if too_late():
                raise OutOfTime  # A resume's recorded trials never reach the pipeline.
            before = len(log)
            with _blaming(algorithm, problem):
                algorithm.next()
            if algorithm.termination.force_termination:
                break
            stalled = 0 if len(log) > before else stalled + 1
            log.generation = algorithm.n_iter or 1
            if not checked and len(log) >= HOPELESS:
                checked = True
                log.require_a_success()
    log.require_a_success()
    if len(log) >= budget:
        return "the budget is spent"
    if log.out_of_patience:
        return OUT_OF_PATIENCE
    vary = algorithm.data.get("variation")
    if len(log) >= size or (vary and vary.exhausted and not vary.sparse):
        return EXHAUSTED
    if vary and vary.exhausted:
        return "no further configuration was found that the constraints allow"
    return "the algorithm proposed nothing new"


@contextlib.contextmanager
def _blaming(algorithm: Algorithm, problem: SearchProblem) -> Iterator[None]:
    """Says whether an algorithm failed in the user's code, and where, or in a library's."""
    try:
        yield
    except (CiqError, OutOfTime, CancelledError):
        raise
    except Exception as error:
        given = getattr(algorithm, "sampler", getattr(algorithm, "loop", algorithm))
        name = getattr(given, "__name__", type(given).__name__)
        reason = errors.describe(error)
        if place := place_in_users_code(error):
            if not isinstance(error, AssertionError | ValueError):
                raise
            raise CiqError(f"{name} failed {place}: {reason}") from error
        what = f"this problem of {problem.n_obj} objective{'s' * (problem.n_obj > 1)}"
        if problem.n_obj > 1 and ".soo." in type(algorithm).__module__:
            reason = f"it is an algorithm for one ({reason})"
        elif not isinstance(error, AssertionError | ImportError):
            raise CiqError(f"{name} failed inside its library, on {what}: {reason}") from error
        raise CiqError(f"{name} cannot solve {what}: {reason}") from error
