"""A Triton kernel with its arguments."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ciq.controls.hints import NO_ALIAS
from ciq.core.architectures import capability
from ciq.core.errors import CiqError, KilledError, TrialError
from ciq.core.space import Constraint, Control, Genes, Space, spelling
from ciq.kernels.compiler import Compiler
from ciq.kernels.cuda.description import Shape
from ciq.kernels.description import ASSUMED_ARCH, NO_ARCH, Description, Parameters, Plan
from ciq.kernels.triton import autotune, constants, inputs, internals, pickling, stages, versions
from ciq.kernels.triton.call import Layers
from ciq.kernels.triton.first_tries import first_tries
from ciq.kernels.triton.language import TritonLanguage
from ciq.kernels.triton.launches import Launches
from ciq.measure.arguments import Signature
from ciq.measure.case import Case, Reference
from ciq.measure.hardware import Gpu
from ciq.measure.tensors import address_bytes
from ciq.ptx.entry import slots
from ciq.toolchain.cache import StageCache

_LEAST_SCRATCH, _SCRATCH_MARGIN = 32 << 20, 16  # Smaller blocks mean more programs.
_PRUNES, _WIDENS = "autotune_pruning", "autotune_neighbours"
_ALWAYS_WIDENED = ("num_warps", "num_stages")
_MOST_SUGGESTED = 64  # A full grid of configs would leave no budget for the compiler's controls.


@dataclass(kw_only=True)
class TritonDescription(Description):
    """`configs` are autotune's, and `from_autotune` names the params that only they give.
    Those in `neighbours` also get the values beside theirs."""

    layers: Layers
    shapes: list[Shape]
    configs: list[Parameters]
    from_autotune: list[str]
    neighbours: Sequence[str] = ()
    prunes: bool = True
    widens: bool = True
    least_limit: float = 5.0  # Larger blocks take longer to assemble, and are no worse for it.

    is_cuda = False

    def language(
        self, gpu: Gpu | None, driver: str | None, cache: StageCache, notes: list[str]
    ) -> TritonLanguage:
        if not (self.arch or gpu):
            notes.append(NO_ARCH)
        if doubt := versions.untested(internals.VERSION):
            notes.append(doubt)
        self._capability = capability(self.arch or (gpu.arch if gpu else ASSUMED_ARCH))
        arch = internals.architecture(self._capability)
        if gpu and driver and capability(gpu.arch) != self._capability:
            raise CiqError(f"Triton does not compile for {arch} on {gpu.name} ({gpu.arch})")
        self._launches = launches = Launches(self.layers, self.shapes, self._capability)
        if both := {name for given in launches.given for name in given} & self.params.keys():
            raise CiqError(f"{min(both)} is in both args and params (or triton.autotune's configs)")
        self._prunings: list[autotune.Pruning] = []
        if self.prunes and len(self.configs) > 1:
            self._prune(notes)
        if self.from_autotune:
            self._choose_default(cache, notes)
        self.params = {n: [*values, *self._beside(n)] for n, values in self.params.items()}
        plan = self.plan(self.defaults)
        computed = dict(self.layers.heuristics)  # The host's guard runs before the heuristics.
        language = stages.language(plan.variant, cache, launches.bound, computed)
        set_scratch_aside(language, plan)
        return language

    @property
    def rule(self) -> Constraint | None:
        prunings, hooks = self._prunings, self.layers.hooks
        if not (prunings or hooks.of_configs):
            return self.constraint
        chosen = {spelling(self.defaults), *(spelling(self._under(c)) for c in self.configs)}
        return lambda parameters: (
            (self.constraint is None or self.constraint(parameters))
            and bool(hooks.candidates(parameters))
            and (spelling(parameters) in chosen or all(p.allows(parameters) for p in prunings))
        )

    @property
    def holds_the_gpu(self) -> bool:
        return inputs.holds_the_gpu()

    def recorded(self, parameters: Parameters) -> Parameters:
        return {name: constants.recorded(name, value) for name, value in parameters.items()}

    def plan(self, parameters: Parameters) -> Plan:
        return self._launches.plan(parameters)

    def signature(self, language: TritonLanguage, notes: list[str]) -> Signature:
        return signature_of(language, self._launches.passed)

    def cases(self, language: TritonLanguage) -> tuple[list[Case], Reference]:
        call = pickling.dumps((replace(self.layers, autotuner=None), self.defaults))
        cases: list[Case] = [
            inputs.TritonCase(
                name=shape.name,
                inputs=shape.args if callable(shape.args) else inputs.Saved(shape.args),
                share=shape.weight / sum(each.weight for each in self.shapes),
                call=call,
                capability=self._capability,
                key=language.handle.key,
                scratch=language.scratch,
                reference=self.reference,
                no_alias=NO_ALIAS in self.assume,
            )
            for shape in self.shapes
        ]
        return cases, inputs.as_laid_out if self.reference else None

    def sizes(self, language: TritonLanguage) -> dict[str, Any]:
        return {"sizes": {each.name: list(each.values) for each in language.outline.integers}}

    def identity(self, language: TritonLanguage) -> dict[str, Any]:
        weights = {shape.name: shape.weight for shape in self.shapes if shape.name}
        return {name: v for name, v in {"weights": weights, "assume": self.assume}.items() if v}

    def details(self, language: TritonLanguage) -> dict[str, Any]:
        return {_PRUNES: self.prunes, _WIDENS: self.widens}

    def as_searched(self, details: Mapping[str, Any]) -> Description | None:
        """A search that began without pruning or neighbours keeps its baseline and its space."""
        tuner = self.layers.autotuner
        pruned = tuner and (tuner.early_config_prune or tuner.perf_model)
        prunes, widens = bool(details.get(_PRUNES) or not pruned), bool(details.get(_WIDENS))
        return (
            replace(self, prunes=prunes, widens=widens) if tuner and not prunes & widens else None
        )

    def authors(self, space: Space) -> list[Genes]:
        """Autotune's configs, as far as the space has all their values."""
        own = [control for control in space.controls if not control.optional]
        rows = ((self._genes(space, config), config) for config in self.configs)
        return [
            genes
            for genes, config in rows
            if all(
                spelling(control.choices[gene])
                == spelling(config.get(control.name, control.choices[0]))
                for control, gene in zip(own, genes, strict=False)
            )
        ]

    def suggested(self, space: Space, notes: list[str]) -> tuple[Genes, ...]:
        """Autotune's configs. A value that `params` leaves out gives way to the first there."""
        rows = dict.fromkeys(self._genes(space, config) for config in self.configs)
        found = [genes for genes in rows if genes != space.default and space.allows(genes)]
        if len(found) > _MOST_SUGGESTED:
            notes.append(
                f"the search starts with {_MOST_SUGGESTED} of autotune's {len(rows)} configs"
            )
            found = random.Random(0).sample(found, _MOST_SUGGESTED)
        return (*found, *first_tries(space))

    def _genes(self, space: Space, config: Parameters) -> Genes:
        def gene(control: Control) -> int:
            if control.optional or control.name not in config:
                return 0
            choices, value = list(map(spelling, control.choices)), spelling(config[control.name])
            return choices.index(value) if value in choices else 0

        return tuple(map(gene, space.controls))

    def _beside(self, name: str) -> list[Any]:
        usual = self.widens and name in _ALWAYS_WIDENED and name in self.from_autotune
        if not (usual or name in self.neighbours):
            return []
        constants = self.plan(self.defaults).variant.open().constant_arguments()
        constants += [value for values in self.params.values() for value in values]
        return autotune.neighbours(self.layers.function, name, self.params[name], constants)

    def _prune(self, notes: list[str]) -> None:
        """Keep the configs that autotune would time for every shape. Its functions may have made
        new ones."""
        calls = zip(self._launches.given, self._launches.by_keyword, strict=True)
        prunings = [autotune.Pruning(self.layers, *call) for call in calls]
        said: list[str] = []
        kept, *others = (pruning.kept(self.defaults, said) for pruning in prunings)
        notes += dict.fromkeys(said)
        kept = [c for c in kept if all(spelling(c) in map(spelling, other) for other in others)]
        if not kept:
            raise CiqError("autotune's pruning leaves no config for these arguments")
        if len(kept) < len(self.configs):
            notes.append(f"autotune's pruning keeps {len(kept)} of its {len(self.configs)} configs")
        listed = autotune.values([*self.configs, *kept])
        self.params = {**self.params, **{name: listed[name] for name in self.from_autotune}}
        self.configs = kept
        self._prunings = [pruning for pruning in prunings if pruning.forbids]

    def _choose_default(self, cache: StageCache, notes: list[str]) -> None:
        """The first config that fits, since autotune passes over those that do not."""
        failures = []
        for parameters in map(self._under, self.configs):
            if self.constraint and not self.constraint(parameters):
                continue
            misfit = _misfit(stages.language(self.plan(parameters).variant, cache))
            if misfit is None:
                break
            failures.append(misfit)
            self._launches.forget()
        else:
            raise failures[0] if failures else CiqError("the constraints forbid all of the configs")
        first = spelling(parameters) == spelling(self.defaults)
        which = "the first config's {}" if first else "the {} of the first config that fits"
        notes.append(
            f"the default has {which.format(', '.join(self.from_autotune))}, which need "
            "not be what triton.autotune would choose"
        )
        self.params = {
            name: sorted(values, key=lambda value: spelling(value) != spelling(parameters[name]))
            for name, values in self.params.items()
        }

    def _under(self, config: Parameters) -> Parameters:
        """The defaults, with a config's values for the names that `params` does not give."""
        return self.defaults | {name: config[name] for name in self.from_autotune}


def set_scratch_aside(language: TritonLanguage, plan: Plan) -> None:
    needed = max(map(language.scratch_for, plan.launches))
    language.scratch = max(_LEAST_SCRATCH, _SCRATCH_MARGIN * needed)


def signature_of(language: TritonLanguage, passed: Sequence[tuple[str, str]]) -> Signature:
    """`passed` has the name and type of each argument that goes to the GPU."""
    found = slots(language.untouched().entry)
    sizes = [address_bytes(kind) or _bytes(kind) for _, kind in passed]
    if [slot.size for slot in found] != [*sizes, 8, 8]:  # With the two scratch addresses.
        raise CiqError(f"Triton {internals.VERSION} passes arguments in an unknown way")
    labels = [name for name, _ in passed] + ["scratch", "profile"]
    return Signature(language.handle.open().function.__name__, found, None, labels=labels)


def _misfit(language: TritonLanguage) -> TrialError | None:
    """Why autotune would pass over a config: a static assert, a lack of room, or ptxas.

    Any other failure is raised, so that no accident changes the baseline.
    """
    lowered = None
    try:
        lowered = language.lowered
        Compiler(language).compile({})
    except KilledError:
        raise
    except TrialError as error:
        if lowered is None and not any(name in error.reason for name in internals.PASSED_OVER):
            raise
        return error
    return None


def _bytes(kind: str) -> int:
    """The size of a scalar of Triton's type `u1`, `i32`, `bf16` and so on."""
    return max(int(kind.lstrip("iubfp")) // 8, 1)
