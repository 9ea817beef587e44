"""What each control of a winner is worth, found by leaving it out."""

from dataclasses import dataclass

from ciq.acf.model import Acf
from ciq.analysis.intervals import ALPHA, Estimate, estimate, ratio
from ciq.capture.plan import SUFFIX
from ciq.core.errors import CiqError
from ciq.core.objective import Objective
from ciq.core.space import Control, Genes, plain
from ciq.runs.results import acf_of
from ciq.tuning.fitting import Fitting
from ciq.tuning.rounds import Contender
from ciq.tuning.shrink import shrink, without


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
    swap: bytes | None
    """The file that belongs beside the ACF of a captured kernel."""


def explain(fitting: Fitting, acf: Acf) -> Explanation:
    """Shrink an ACF to the controls that matter for the first objective, and weigh each.

    Controls interact, so their worths do not multiply up to the whole gain.
    """
    space, goal = fitting.space, fitting.job.objectives[0]
    whole = fitting.genes(acf)
    genes = _needed(fitting, whole, goal)
    kept = _changed(genes)
    shrunk, default, *each = _measured(
        fitting, [genes, space.default, *(without(genes, [at]) for at in kept)]
    )
    if default.failure:
        raise CiqError(f"the default build failed: {default.failure}")
    worths = []
    for at, c in zip(kept, each, strict=True):
        control = space.controls[at]
        cost = None if c.failure else ratio(c.readings[goal.name], shrunk.readings[goal.name])
        worths.append(Worth(control, plain(control.choices[genes[at]]), c, cost))
    worths.sort(key=lambda worth: -goal.sign * worth.cost.value if worth.cost else 0)
    shipment = fitting.shipment(shrunk)
    smaller = acf_of(shipment, fitting.figures(shrunk, default, ALPHA))
    dropped = [name for name in space.changes(whole) if name not in space.changes(genes)]
    return Explanation(goal, default, shrunk, worths, dropped, smaller, shipment.files.get(SUFFIX))


def _needed(fitting: Fitting, genes: Genes, goal: Objective) -> Genes:
    """`genes` without the controls that leave the machine code, or else the objective, alone."""

    def loses(contender: Contender, against: Contender) -> bool:
        return bool(contender.failure) or fitting.referee.beats(against, contender, goal, ALPHA)

    build = fitting.pipeline.build(fitting.space.config(genes)).result()
    if build.machine_code:
        genes = shrink(fitting.space, genes, build.machine_code, fitting.pipeline.build_all)
    changed = _changed(genes)
    if not changed:
        return genes
    winner, *each = _measured(fitting, [genes, *(without(genes, [at]) for at in changed)])
    idle = [(at, c) for at, c in zip(changed, each, strict=True) if not loses(c, winner)]
    if not idle:
        return genes
    idle.sort(key=lambda pair: goal.sign * estimate(pair[1].readings[goal.name]).value)
    # Small losses add up. Drop the longest run of the least useful that still ties.
    runs = [without(genes, [at for at, _ in idle[:n]]) for n in range(len(idle), 0, -1)]
    winner, *shorter = _measured(fitting, [genes, *runs])
    return next((c.genes for c in shorter if not loses(c, winner)), genes)


def _measured(fitting: Fitting, candidates: list[Genes]) -> list[Contender]:
    contenders = fitting.measure(candidates)
    if contenders[0].failure:
        raise CiqError(f"the ACF fails here: {contenders[0].failure}")
    return contenders


def _changed(genes: Genes) -> list[int]:
    return [at for at, gene in enumerate(genes) if gene]
