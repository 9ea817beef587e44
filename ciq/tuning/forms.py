"""Confirming the best point in the form that a build ships, where it was searched in another."""

from concurrent.futures import CancelledError

from ciq.analysis.intervals import ALPHA
from ciq.core.space import Space, option
from ciq.runs import results
from ciq.runs.directory import Directory
from ciq.tuning.confirm import Confirmation, verdict
from ciq.tuning.evaluator import Evaluator
from ciq.tuning.guards import check_guards
from ciq.tuning.rounds import Contender, Referee
from ciq.tuning.schedule import end_of_rounds


def write_build_form(
    evaluator: Evaluator, directory: Directory, outcome: Confirmation
) -> list[str]:
    """Gives the record's first finalist a `build_acf`, if that form gains too. Returns notes."""
    job, best = evaluator.job, outcome.front[0] if outcome.front else None
    config = best and best.build and job.for_a_build(evaluator.space.config(best.genes), best.build)
    if not (best and config):
        return []
    names = {control.key: control.name for control in evaluator.space.controls}
    space = Space(tuple(option(names.get(k, k), [v], "", 1, k) for k, v in config.items()))
    form, default = Contender(best.trial, (1,) * len(config)), Contender(0, space.default)
    referee = Referee(job, space, evaluator.pipeline, until=end_of_rounds(evaluator.pipeline))
    try:
        referee.build([default, form])
        referee.read([default, form], sharpen=False)
        notes = [] if form.failure else check_guards(evaluator.within(space), [form])
    except CancelledError:
        return ["there is no ACF for ciq nvcc, since the time limit was reached"]
    if failure := form.failure or default.failure:
        return [f"there is no ACF for ciq nvcc, since that form failed: {failure}"]
    verdicts = {g.name: verdict(referee, form, default, g, ALPHA) for g in job.objectives}
    if verdicts[job.objectives[0].name] != "better":
        return ["there is no ACF for ciq nvcc, since that form does not beat the default"]
    assert form.build is not None
    figures = results.measurements(form.readings, default.readings, job.objectives, verdicts)
    shipment = job.ship(space, config, form.build)
    path = results.write_acf(directory, f"{best.trial:04d}-build", shipment, figures)
    directory.record.finalists[0].build_acf = path
    gain = figures[job.objectives[0].name].ratio
    figure = (
        f", at {gain.value:.3f} of the default ({gain.low:.3f} to {gain.high:.3f})" if gain else ""
    )
    return [f"the ACF for ciq nvcc is {path}{figure}", *notes]
