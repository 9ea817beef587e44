"""From a search's noisy readings to a front that can be trusted.

The best of many noisy readings is biased low. So the readings of the search only choose the
finalists. Those are measured afresh, and a difference within the noise counts as a tie.
"""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Literal

import numpy as np

from ciq.analysis.intervals import ALPHA, median
from ciq.analysis.pareto import non_dominated
from ciq.core import conditions
from ciq.core.errors import CiqError
from ciq.core.objective import Limits, Objective, excess
from ciq.core.space import Genes
from ciq.core.trial import Trial
from ciq.execution.futures import OutOfTime
from ciq.tuning.evaluator import Evaluator
from ciq.tuning.finalists import FINALISTS, distinct, most_finalists, promising, readings
from ciq.tuning.guards import check_guards
from ciq.tuning.rounds import Contender, Referee, build_rounds
from ciq.tuning.schedule import affordable_finalists, end_of_rounds
from ciq.tuning.shrink import shrink

_PASSES = 4
_SHRINKING_SHARE = 0.3  # Of the time that is left, before the rounds or after them.

Verdict = Literal["better", "tie", "worse"]


@dataclass(frozen=True)
class Confirmation:
    """`verdicts` compares each finalist that worked with the default, by trial and objective."""

    finalists: list[Contender]
    default: Contender | None
    front: list[Contender]
    verdicts: dict[int, dict[str, Verdict]]
    notes: list[str]


def confirm(
    evaluator: Evaluator, trials: Sequence[Trial], limits: Limits | None = None
) -> Confirmation:
    job, space, pipeline = evaluator.job, evaluator.space, evaluator.pipeline
    count = affordable_finalists(job, pipeline)
    referee = Referee(job, space, pipeline, until=end_of_rounds(pipeline, job))
    limits = limits or {}
    codes = _within(distinct(trials), space.default, job.objectives, limits)
    baseline = [row for row, trial in enumerate(codes) if trial.genes == space.default]

    def enter(rows: list[int]) -> list[Contender]:
        chosen = [codes[row] for row in dict.fromkeys(baseline + rows)]
        contenders = [Contender(trial.number, trial.genes) for trial in chosen]
        if job.built_objectives:  # A control that changes no code may still cost time.
            _shrink(evaluator, contenders, [trial.outcome.machine_code for trial in chosen])
        referee.build(contenders)
        return contenders

    exact = False
    if not any(o.name in job.resolution for o in job.objectives):
        # Nothing is known to be noisy. If the front repeats to the last digit, it stands whole.
        whole = non_dominated(readings(job, codes))
        hurried = count < most_finalists(job)
        finalists = enter(whole[: count * build_rounds(job)] if hurried else whole)
        searched = {trial.number: trial.outcome.values for trial in codes}
        exact = all(
            c.build and c.build.values.get(o.name) == searched[c.trial][o.name]
            for c in finalists
            for o in job.objectives
        )
    if not exact:
        best = [row for row in promising(job, codes) if row not in baseline]
        finalists = enter(best[:count])
    referee.read(finalists, rebuild=not exact, race=True)

    default = finalists[0] if baseline else None
    if default and default.failure:
        if job.needs_default:
            raise CiqError(f"the default build failed in the confirmation: {default.failure}")
        default = None
    working = [c for c in finalists if not c.failure]
    # Bonferroni's correction: under the null, at most ALPHA of all searches claim any gain.
    alpha = ALPHA / max(1, (len(working) - 1) * len(job.objectives))
    verdicts = {
        c.trial: {o.name: verdict(referee, c, default, o, alpha) for o in job.objectives}
        for c in working
        if default
    }
    working = [c for c in working if not excess(_medians(c), job.objectives, limits)]
    rival = default if any(c is default for c in working) else None
    while True:
        front = _front(referee, working, rival, job.objectives, alpha, exact)
        if not job.built_objectives:  # The readings are of the machine code, which stays the same.
            measured = [c.build.machine_code if c.build else None for c in front]
            referee.build(_shrink(evaluator, front, measured))
        guards = check_guards(evaluator, front)
        if not any(point.failure for point in front):
            break
        working = [c for c in working if not c.failure]
    confirmed = [flags for contender in finalists for flags in contender.conditions]
    notes = conditions.notes([trial.outcome.values for trial in trials], confirmed) + guards
    if default and not rival:
        notes.append("the default breaks a limit, so it is not on the front")
    return Confirmation(finalists, default, front, verdicts, notes)


def _within(
    trials: list[Trial], default: Genes, goals: Sequence[Objective], limits: Limits
) -> list[Trial]:
    """The default, and those that keep to the limits. If none does, those that come nearest."""
    missed = [excess(trial.outcome.values, goals, limits) for trial in trials]
    least = min(missed, default=0)
    return [t for t, by in zip(trials, missed, strict=True) if by == least or t.genes == default]


def _medians(contender: Contender) -> dict[str, float]:
    return {name: median(values) for name, values in contender.readings.items() if values}


def verdict(
    referee: Referee, first: Contender, second: Contender, goal: Objective, alpha: float
) -> Verdict:
    if referee.beats(first, second, goal, alpha):
        return "better"
    return "worse" if referee.beats(second, first, goal, alpha) else "tie"


def _shrink(
    evaluator: Evaluator, contenders: list[Contender], codes: list[str | None]
) -> list[Contender]:
    """Drop the controls that leave their machine code alone, as far as the time allows.

    Returns the contenders that have lost some.
    """
    pipeline = evaluator.pipeline
    now = time.monotonic()
    build_all = partial(pipeline.build_all, until=now + _SHRINKING_SHARE * (pipeline.limit - now))

    def shrinks(contender: Contender, code: str | None) -> bool:
        before = contender.genes
        if code is not None:
            with suppress(OutOfTime):
                contender.genes = shrink(evaluator.space, before, code, build_all)
        return contender.genes != before

    threads = ThreadPoolExecutor(FINALISTS + 1)
    try:
        return list(compress(contenders, threads.map(shrinks, contenders, codes)))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _front(
    referee: Referee,
    working: list[Contender],
    default: Contender | None,
    goals: Sequence[Objective],
    alpha: float,
    exact: bool,
) -> list[Contender]:
    """The contenders that clearly beat every other point of the front in some objective.

    The default is tried first and then the best in the first objective, so they win ties.
    """

    def scores(contender: Contender) -> list[float]:
        return [goal.sign * median(contender.readings[goal.name]) for goal in goals]

    def adds_to(contender: Contender, other: Contender) -> bool:
        return any(referee.beats(contender, other, goal, alpha) for goal in goals)

    if exact:
        return [working[row] for row in non_dominated(np.array([scores(c) for c in working]))]
    front: list[Contender] = []
    order = sorted(working, key=lambda c: (c is not default, scores(c)))
    # Ties are not transitive: one that tied with a point since displaced must be heard again.
    # They can even go round, so the last pass displaces nothing.
    for passes_left in reversed(range(_PASSES)):
        for contender in order:
            rivals = [*front, default] if default and contender is not default else front
            if all(adds_to(contender, other) for other in rivals):
                front = [o for o in front if not passes_left or adds_to(o, contender)] + [contender]
    return sorted(front, key=scores)
