"""A whole search in one call."""

import contextlib
import os
import time
from collections.abc import Iterable
from typing import Any

from ciq.core.errors import CiqError, as_path, positive_number, whole_number
from ciq.core.objective import Limits, Objectives
from ciq.core.workload import Workload
from ciq.runs.record import Record
from ciq.search import algorithms
from ciq.tuning.loop import Given, as_algorithm
from ciq.tuning.starts import Start, read_starts
from ciq.tuning.tuner import Plan, Tuner
from ciq.views.run import Run


def tune(
    workload: Workload,
    algorithm: Given = "surrogate",
    *,
    objectives: Objectives | None = None,
    budget: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    time_limit: float | None = None,
    workers: int | None = None,
    gpus: int | str | None = None,
    ray: str | None = None,
    progress: bool = True,
    start_from: Start | Iterable[Start] | None = None,
    patience: int | None = None,
    limits: Limits | None = None,
) -> Run:
    """Search a workload, confirm the best that was found, and save it all in `out`.

    `algorithm` is a name, a pymoo algorithm, an Optuna sampler, or a function of a tuner that loops
    over its `evaluate`. `budget` counts distinct configurations, failed ones included. `timeout` is
    the seconds that a trial may take to build, and again to measure.
    `time_limit` is the seconds that this call may take. `workers` is how many builds run at once.
    `gpus` is how many GPUs measure, or "all". `ray` is the address of a Ray cluster, or "auto".
    The same call with the same `out` resumes, and a larger budget extends. Without `out`, a new
    folder is made under `runs/`.

    `start_from` holds runs, ACFs and dicts, which are tried right after the default. `patience`
    ends the search after that many trials without a better front. `limits` are the worst
    acceptable values by objective, and no point of the front breaks one.

    Ctrl-C and SIGTERM save the front so far, as unconfirmed, and then raise KeyboardInterrupt and
    SystemExit.
    """
    started = time.monotonic()
    algorithm = algorithms.as_begun(as_algorithm(algorithm), _recorded_algorithm(out))
    searcher = algorithms.create(algorithm)
    plan = Plan(
        algorithms.describe(algorithm, searcher),
        whole_number("budget", algorithms.default_budget(searcher) if budget is None else budget),
        None if time_limit is None else positive_number("time_limit", time_limit),
        started,
        [] if start_from is None else read_starts(start_from),
        None if patience is None else whole_number("patience", patience),
        {} if limits is None else limits,
    )
    settings: dict[str, Any] = {"timeout": timeout, "workers": workers, "gpus": gpus, "ray": ray}
    with Tuner(
        workload, objectives, seed=seed, out=out, progress=progress, plan=plan, **settings
    ) as tuner:
        return tuner.search(searcher)


def _recorded_algorithm(out: Any) -> dict[str, Any] | None:
    with contextlib.suppress(CiqError):  # The tuner says what is wrong with a folder.
        return Record.read(as_path("out", out)).algorithm
    return None
