"""What each control of a winner is worth, found by leaving it out."""

from dataclasses import dataclass

from ciq.analysis.intervals import ALPHA, Estimate, estimate, ratio
from ciq.controls.acf import Acf
from ciq.core.errors import CiqError
from ciq.core.objective import Objective
from ciq.core.space import Control, Genes, Space, plain, spelling
from ciq.runs import results
from ciq.search.confirm import verdict
from ciq.search.problem import TuningProblem
from ciq.search.rounds import Contender, Referee
from ciq.search.shrink import shrink, without


@dataclass(frozen=True)
class Worth:
    """One control. `cost` is the objective without it, over the objective with it."""

    control: Control
    value: object
    without: Contender
    cost: Estimate | None


@dataclass(frozen=True)
class Explanation:
    """`dropped` names the controls whose loss makes no difference that can be measured."""

    goal: Objective
    default: Contender
    shrunk: Contender
    worths: list[Worth]
    dropped: list[str]
    acf: Acf


def explain(problem: TuningProblem, acf: Acf) -> Explanation:
    """Shrink an ACF to the controls that matter for the problem's first objective, and weigh each.

    Controls interact, so their worths do not multiply up to the whole gain.
    """
    job, space, goal = problem._job, problem._space, problem.objectives[0]
    referee = Referee(job, space, problem._pipeline)

    def measured(candidates: list[Genes]) -> list[Contender]:
        contenders = [Contender(number, genes) for number, genes in enumerate(candidates)]
        for contender in contenders:
            contender.failure = "" if space.allows(contender.genes) else "a constraint forbids it"
        referee.build([contender for contender in contenders if not contender.failure])
        referee.read(contenders)
        if contenders[0].failure:
            raise CiqError(f"the ACF fails here: {contenders[0].failure}")
        return contenders

    def loses(contender: Contender, against: Contender) -> bool:
        return bool(contender.failure) or referee.beats(against, contender, goal, ALPHA)

    whole = _fitted(problem, referee, acf)
    genes = whole
    if changed := _changed(whole):
        winner, *each = measured([whole, *(without(whole, [at]) for at in changed)])
        idle = [(at, c) for at, c in zip(changed, each, strict=True) if not loses(c, winner)]
        idle.sort(key=lambda pair: goal.sign * estimate(pair[1].readings[goal.name]).value)
        # Small losses add up. Drop the longest run of the least useful that still ties.
        runs = [without(whole, [at for at, _ in idle[:n]]) for n in range(len(idle), 0, -1)]
        if runs:
            winner, *shorter = measured([whole, *runs])
            genes = next((c.genes for c in shorter if not loses(c, winner)), whole)

    kept = _changed(genes)
    shrunk, default, *each = measured(
        [genes, space.default, *(without(genes, [at]) for at in kept)]
    )
    if default.failure:
        raise CiqError(f"the default build failed: {default.failure}")
    worths = []
    for at, c in zip(kept, each, strict=True):
        control = space.controls[at]
        cost = None if c.failure else ratio(c.readings[goal.name], shrunk.readings[goal.name])
        worths.append(Worth(control, plain(control.choices[genes[at]]), c, cost))
    worths.sort(key=lambda worth: -goal.sign * worth.cost.value if worth.cost else 0)
    verdicts = {o.name: verdict(referee, shrunk, default, o, ALPHA) for o in problem.objectives}
    figures = results.measurements(shrunk.readings, default.readings, problem.objectives, verdicts)
    assert shrunk.build is not None
    smaller = results.acf_of(job.ship(space, space.config(genes), shrunk.build), figures)
    dropped = [name for name in space.changes(whole) if name not in space.changes(genes)]
    return Explanation(goal, default, shrunk, worths, dropped, smaller)


def _changed(genes: Genes) -> list[int]:
    return [at for at, gene in enumerate(genes) if gene]


def _fitted(problem: TuningProblem, referee: Referee, acf: Acf) -> Genes:
    """The ACF as genes, without inert controls, once it is known to be for this workload."""
    space = problem._space
    contender = Contender(0, _genes(space, acf))
    referee.build([contender])
    if contender.build is None:
        raise CiqError(f"the ACF fails here: {contender.failure}")
    target = problem._job.ship(space, space.config(contender.genes), contender.build).fields[
        "target"
    ]
    for field, name in (("tokens", "source"), ("arch", "architecture"), ("defines", "defines")):
        if target.get(field) != getattr(acf.target, field, None):
            raise CiqError(f"the ACF does not fit this workload: its {name} differs")
    code = contender.build.machine_code
    build_all = problem._pipeline.build_all
    return shrink(space, contender.genes, code, build_all) if code else contender.genes


def _genes(space: Space, acf: Acf) -> Genes:
    wanted = dict(acf.config if acf.target.kind == "cuda" else acf.parameters)
    genes = []
    for control in space.controls:
        value = spelling(wanted.pop(control.key, control.choices[0]))
        choices = list(map(spelling, control.choices))
        if value not in choices:
            raise CiqError(f"the ACF does not fit this workload: {control.name} cannot be {value}")
        genes.append(choices.index(value))
    if wanted:
        raise CiqError(f"the ACF does not fit this workload, which has no control {min(wanted)}")
    return tuple(genes)
