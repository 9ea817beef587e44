"""Where a winner's speed-up comes from, and how it stands against the author's best configuration.

These are read in rounds of their own, after the winner has been chosen, so none is biased by that.
"""

import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import asdict

from ciq.acf.model import Interval
from ciq.analysis.intervals import median, ratio
from ciq.core.trial import Trial
from ciq.runs.record import Gains
from ciq.tuning.evaluator import Evaluator
from ciq.tuning.rounds import Contender, Referee
from ciq.tuning.schedule import end_of_rounds

_RUNTIME = "runtime"
_AUTHORS_BEST, _NEAR = 3, 1.15  # The search's single readings may put them in the wrong order.


def gains(evaluator: Evaluator, trials: Sequence[Trial], front: list[Contender]) -> Gains | None:
    """None if the job asks for none, or there is no time or no runtime to be read."""
    job, space, pipeline = evaluator.job, evaluator.space, evaluator.pipeline
    until = end_of_rounds(pipeline)
    if not (job.splits_its_gain and front and pipeline.measures) or time.monotonic() > until:
        return None
    authors = job.authors(space)
    tried = {t.genes: t.outcome.values[_RUNTIME] for t in trials if t.ok and t.genes in authors}
    near = [genes for genes in tried if tried[genes] <= _NEAR * min(tried.values())]
    rivals = sorted(near, key=tried.__getitem__)[:_AUTHORS_BEST]
    winner = front[0].genes
    plain = tuple(0 if c.optional else g for c, g in zip(space.controls, winner, strict=True))
    contenders = {genes: Contender(0, genes) for genes in (space.default, winner, plain, *rivals)}
    if len(contenders) == 1:
        return None
    referee = Referee(job, space, pipeline, until=until)
    try:
        referee.build([*contenders.values()])
        referee.read([*contenders.values()], rebuild=False, sharpen=False)
    except CancelledError:  # The time limit must not cost the front, which is confirmed.
        return None
    times = {genes: c.readings[_RUNTIME] for genes, c in contenders.items() if not c.failure}
    best = min(filter(times.get, rivals), key=lambda genes: median(times[genes]), default=None)
    pairs = {"parameters": (space.default, plain), "controls": (plain, winner)}
    pairs |= {"over_best_config": (best, winner)} if best else {}
    found = {n: ratio(times[a], times[b]) for n, (a, b) in pairs.items() if {a, b} <= times.keys()}
    return Gains(
        speed_ups={name: Interval(**asdict(each)) for name, each in found.items() if each},
        best_config=space.changes(best) if best else None,
        configs_tried=len(tried),
    )
