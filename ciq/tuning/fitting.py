"""Fitting ACFs to a workload, so that they can be measured beside its default."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from ciq.acf.fingerprint import Fingerprint
from ciq.acf.model import Acf, FunctionTarget, KernelTarget, Measurement, TritonTarget
from ciq.acf.staleness import Tuned, TunedTriton, check_arch, check_launch, check_tokens
from ciq.analysis.intervals import ALPHA
from ciq.controls.keys import with_distinct_names
from ciq.core.errors import CiqError
from ciq.core.objective import Objectives
from ciq.core.space import Control, Genes, Space, option, spelling
from ciq.core.workload import Shipment, Workload
from ciq.kernels.job import Kernel
from ciq.ptx.names import readable
from ciq.runs import results
from ciq.tuning.confirm import verdict
from ciq.tuning.evaluator import Evaluator
from ciq.tuning.rounds import Contender, Referee

_COMPILE_SECONDS = 60.0  # An ACF that was near a search's limit must not fail on a slower machine.


class Fitting:
    """A workload whose space is its own parameters and the controls that the ACFs set."""

    def __init__(self, evaluator: Evaluator, acfs: Sequence[Acf]) -> None:
        self.job, self.pipeline = evaluator.job, evaluator.pipeline
        own = evaluator.space
        self.space = Space((*own.controls, *_controls(acfs)), own.constraint)
        self.referee = Referee(self.job, self.space, self.pipeline)

    def genes(self, acf: Acf) -> Genes:
        """The configuration of one of the ACFs, once it is known to be for this workload."""
        wanted = dict(acf.parameters if isinstance(acf.target, FunctionTarget) else acf.config)
        genes = []
        for control in self.space.controls:
            value = spelling(wanted.pop(control.key, control.choices[0]))
            choices = list(map(spelling, control.choices))
            if value not in choices:
                raise _misfit(f"{control.name} cannot be {value}")
            genes.append(choices.index(value))
        if wanted:
            raise _misfit(f"there is no {min(wanted).replace('@', ' ')}")
        contender = Contender(0, tuple(genes))
        self.referee.build([contender])
        if contender.build is None:
            raise CiqError(f"the ACF fails here: {contender.failure}")
        here = self.acf(contender)
        if not isinstance(here.target, FunctionTarget):
            _check_target(acf, here.target, acf.machine_code == here.machine_code)
        elif acf.machine_code not in (None, here.machine_code):
            raise _misfit("its program now builds to other code than was measured")
        return contender.genes

    def measure(self, candidates: Sequence[Genes]) -> list[Contender]:
        """Build, check and measure configurations in turn, as a confirmation does."""
        contenders = [Contender(number, genes) for number, genes in enumerate(candidates)]
        for contender in contenders:
            if not self.space.allows(contender.genes):
                contender.failure = "a constraint forbids it"
        self.referee.build([contender for contender in contenders if not contender.failure])
        self.referee.read(contenders)
        return contenders

    def verify(self, acf: Acf) -> tuple[Measurement | None, str]:
        """An ACF's figure in the first objective, and why it does not hold, if it does not.

        It holds unless it is wrong, or is worse than the default where it did not say so, or has
        lost the whole gain that it claims.
        """
        name = self.job.objectives[0].name
        tuned, default = self.measure([self.genes(acf), self.space.default])
        if default.failure:
            raise CiqError(f"the default build failed: {default.failure}")
        if tuned.failure:
            return None, f"the tuned build failed: {tuned.failure}"
        figure = self.figures(tuned, default, ALPHA)[name]
        claimed = acf.measurements[name].verdict if name in acf.measurements else None
        if figure.verdict == "worse" != claimed:
            return figure, f"it is worse than the default in {name}"
        if figure.verdict == "tie" and claimed == "better":
            return figure, f"it no longer beats the default in {name}"
        return figure, ""

    def figures(self, ours: Contender, default: Contender, alpha: float) -> dict[str, Measurement]:
        goals = self.job.objectives
        verdicts = {g.name: verdict(self.referee, ours, default, g, alpha) for g in goals}
        return results.measurements(ours.readings, default.readings, goals, verdicts)

    def acf(self, contender: Contender, figures: dict[str, Measurement] | None = None) -> Acf:
        return results.acf_of(self.shipment(contender), figures or {})

    def shipment(self, contender: Contender) -> Shipment:
        assert contender.build is not None
        return self.job.ship(self.space, self.space.config(contender.genes), contender.build)


@contextmanager
def fit(
    workload: Workload, acfs: Sequence[Acf], objectives: Objectives | None
) -> Iterator[Fitting]:
    if isinstance(workload, Kernel):
        promised = {promise for acf in acfs for promise in acf.promises.assume}
        if missing := promised - set(workload.description.assume):
            raise _misfit(f"it relies on {min(missing)}, which the workload does not assume")
        workload = workload.changed(families=[], least_limit=_COMPILE_SECONDS)
    with closing(Evaluator(workload, objectives)) as evaluator:
        yield Fitting(evaluator, acfs)


def _check_target(acf: Acf, here: KernelTarget, same_code: bool) -> None:
    acf = acf.model_copy(update={"swap": None})
    tuned = TunedTriton.of(acf) if isinstance(here, TritonTarget) else Tuned.of(acf)
    entry = getattr(tuned.target, "entry", None)  # Beside it, `kernel` may hold a return type.
    if here.kernel not in (tuned.target.kernel, entry and readable(entry)):
        raise _misfit(f"it is for {tuned.target.kernel}, not {here.kernel}")
    check_arch(tuned, [here.arch])
    if not same_code or isinstance(here, TritonTarget):  # A new overload changes only the tokens.
        check_tokens(tuned, Fingerprint(here.tokens, here.parts), getattr(here, "defines", {}))
    if isinstance(here, TritonTarget):
        check_launch(TunedTriton.of(acf), here.arguments, here.options)


def _controls(acfs: Sequence[Acf]) -> list[Control]:
    names: dict[str, str] = {}
    values: dict[str, dict[Any, None]] = {}
    for setting in (setting for acf in acfs for setting in acf.controls):
        names[setting.key] = f"{setting.control}@{setting.label}" if setting.label else setting.key
        values.setdefault(setting.key, {})[setting.value] = None
    return with_distinct_names(option(names[key], values[key], "acf", 1, key) for key in names)


def _misfit(reason: str) -> CiqError:
    return CiqError(f"the ACF does not fit this workload: {reason}")
