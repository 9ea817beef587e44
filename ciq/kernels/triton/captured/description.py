"""A captured Triton kernel, with the launches that its program made."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ciq.capture import triton
from ciq.capture.folder import Capture
from ciq.capture.format import Kernel
from ciq.capture.store import Store
from ciq.controls.hints import NO_ALIAS
from ciq.controls.keys import parameter_settings
from ciq.core.architectures import capability
from ciq.core.errors import CiqError
from ciq.core.space import Constraint, Control, Genes, Space, spelling
from ciq.kernels.description import Description, Parameters, Plan
from ciq.kernels.triton import autotune, constants, inputs, internals, pickling, stages, versions
from ciq.kernels.triton.call import require_supported
from ciq.kernels.triton.captured import storages
from ciq.kernels.triton.captured.case import SavedCase
from ciq.kernels.triton.captured.forms import Form, Source
from ciq.kernels.triton.captured.saved import Saved
from ciq.kernels.triton.description import set_scratch_aside, signature_of
from ciq.kernels.triton.first_tries import first_tries
from ciq.kernels.triton.language import Handle, TritonLanguage
from ciq.kernels.triton.launches import launch_of
from ciq.kernels.triton.traffic import Traffic, traffic
from ciq.measure.arguments import Signature
from ciq.measure.case import Case, Reference
from ciq.measure.hardware import Gpu
from ciq.toolchain.cache import StageCache

_WARPS, _STAGES = _OPTIONS = "num_warps", "num_stages"
_INDUCTORS_WARPS = (1, 2, 4, 8, 16, 32)


@dataclass(kw_only=True)
class CapturedTritonDescription(Description):
    """Its constants are always those of one form, since nobody has vouched for a mixture. Its warps
    and stages are free. `turns` is the lock by which several searches share the GPU.

    Where its swap can test that what it reads lies apart from what it writes, it has the promise
    `no_alias`. `apart` then has the names of both.
    """

    capture: Capture
    kernel: Kernel
    turns: Path | None = None
    least_limit: float = 5.0
    saved: list[Saved] = field(default_factory=list)

    is_cuda = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._record = triton.read(self.capture.folder, self.kernel.triton or "")
        self._memory = self.capture.folder / triton.FOLDER / triton.MEMORY
        store = Store(self._memory)
        self.saved = self.saved or [Saved.get(store, each.content) for each in self._record.samples]
        self._forms = self._common_forms()
        self.params = self._choices()
        self._plans: dict[str, Plan] = {}
        variant = self.plan(self.defaults).variant.open()
        self._traffic = found = traffic(
            variant.function, variant.pointers(), variant.constant_arguments()
        )
        is_apart = found.is_one_way and all(_are_apart(found, saved) for saved in self.saved)
        self.apart = (sorted(found.read), sorted(found.written)) if is_apart else ([], [])
        self.assume = [NO_ALIAS] if is_apart else self.assume

    @property
    def source(self) -> Source:
        return self.saved[0].source

    @property
    def rule(self) -> Constraint | None:
        return lambda parameters: self._forms_for(parameters) is not None

    def controls(self) -> list[Control]:
        """The program's own parameters were chosen for this launch, and most others spill."""
        own = super().controls()
        return [replace(c, costly=frozenset(range(1, len(c.choices)))) for c in own]

    def form(self, parameters: Parameters) -> Form:
        return self._required(parameters)[0]

    def language(
        self, gpu: Gpu | None, driver: str | None, cache: StageCache, notes: list[str]
    ) -> TritonLanguage:
        if gpu and driver and capability(gpu.arch) != self.source.capability:
            raise CiqError(f"it was captured on {self.kernel.arch}, and this GPU is {gpu.arch}")
        ours, theirs = internals.compiler(), self.source.compiler
        for name in (name for name in theirs | ours if ours.get(name) != theirs.get(name)):
            values = f"{theirs.get(name, 'unset')} in the program, and {ours.get(name, 'unset')}"
            raise CiqError(f"{name} is {values} for ciq; they must agree")
        if doubt := versions.untested(internals.VERSION):
            notes.append(doubt)
        plan, shapes = self.plan(self.defaults), [each.arguments for each in self.saved]
        require_supported(plan.variant.open(), list(shapes[0].values()))
        language = stages.language(plan.variant, cache, shapes, self._unrepresented())
        if language.lowered.metadata["shared"] != self.source.shared_bytes:
            raise CiqError("built again, the kernel has other shared memory than the program's")
        set_scratch_aside(language, plan)
        return language

    def plan(self, parameters: Parameters) -> Plan:
        if (key := spelling(sorted(parameters.items()))) not in self._plans:
            forms = self._required(parameters)
            variant = self._variant(forms[0], parameters)
            launches = tuple(
                launch_of(form.grid, variant.passed(list(saved.arguments.values())))
                for form, saved in zip(forms, self.saved, strict=True)
            )
            handle = Handle(variant.key, variant, pickling.dumps(variant))
            self._plans[key] = Plan(handle, None, launches)
        return self._plans[key]

    def recorded(self, parameters: Parameters) -> Parameters:
        return {name: constants.recorded(name, value) for name, value in parameters.items()}

    def signature(self, language: TritonLanguage, notes: list[str]) -> Signature:
        return signature_of(language, [(name, kind) for name, kind, _ in self._passed(0)])

    def cases(self, language: TritonLanguage) -> tuple[list[Case], Reference]:
        weights = [max(1, sample.launches) for sample in self._record.samples]
        cases: list[Case] = [
            SavedCase(
                *(f"launch {at + 1}", (), weights[at] / sum(weights)),
                passed=self._passed(at),
                before=saved.before,
                after=saved.after,
                memory=self._memory,
                traffic=self._traffic,
                scratch=language.scratch,
                no_alias=NO_ALIAS in self.assume and not any(self.apart),
            )
            for at, saved in enumerate(self.saved)
        ]
        return cases, inputs.as_laid_out

    def sizes(self, language: TritonLanguage) -> dict[str, Any]:
        return {"sizes": {each.name: list(each.values) for each in language.outline.integers}}

    def identity(self, language: TritonLanguage) -> dict[str, Any]:
        weights = {sample.content: sample.launches for sample in self._record.samples}
        return {"module": self._record.identity, "assume": self.assume, "weights": weights}

    def details(self, language: TritonLanguage) -> dict[str, Any]:
        """`captured` holds the arguments of a CapturedKernel that measures alike."""
        settings = {name: getattr(self, name) for name in ("rtol", "atol", "families", "assume")}
        settings["kernel"] = self.capture.kernels.index(self.kernel) + 1
        return {"captured": {"capture": str(self.capture.folder.absolute()), **settings}}

    def authors(self, space: Space) -> list[Genes]:
        configs = self._forms if self.source.autotune_key else []
        return [space.nearest(parameter_settings(own)) for own, _ in configs]

    def suggested(self, space: Space, notes: list[str]) -> tuple[Genes, ...]:
        return (*self.authors(space), *first_tries(space, self.params))

    def _common_forms(self) -> list[tuple[Parameters, list[Form]]]:
        """The parameters of each form that every saved launch has, with each launch's form."""
        first, *others = (saved.source.forms for saved in self.saved)
        names = dict.fromkeys(name for form in first for name in form.parameters)
        keyed = [{_key(form): form for form in forms} for forms in others]
        return [
            ({n: constants.unwrapped(form.parameters.get(n)) for n in names}, [form, *rest])
            for form in first
            for rest in [[_like(form, each, form is first[0]) for each in keyed]]
            if all(rest)
        ]

    def _choices(self) -> dict[str, list[Any]]:
        listed = autotune.values([own for own, _ in self._forms])
        variants = (self._variant(forms[0], own) for own, forms in self._forms)
        constants = [value for variant in variants for value in variant.constant_arguments()]
        for name in self._free():
            near = autotune.neighbours(self.source.function, name, listed[name], constants)
            if name == _WARPS and self.source.by_inductor and self._forms[1:]:
                near = list(_INDUCTORS_WARPS)  # Its coordinate descent may come to any.
            elif name == _WARPS:  # Many a launcher has one guess for all sizes.
                near += autotune.neighbours(self.source.function, name, [*listed[name], *near])
            listed[name] += [n for n in near if n not in listed[name]]
        return {n: values for n, values in listed.items() if len(values) > 1 or n in _OPTIONS}

    def _free(self) -> list[str]:
        """A kernel can take either option as a constant too."""
        taken = [*self.source.function.arg_names, *[_WARPS] * self.source.keeps_warps]
        return [name for name in _OPTIONS if name not in taken]

    def _forms_for(self, parameters: Parameters) -> list[Form] | None:
        def agree(own: Parameters, but: Collection[str]) -> bool:
            return all(n in but or spelling(own[n]) == spelling(v) for n, v in parameters.items())

        for but in ((), self._free()):
            for own, forms in self._forms:
                if agree(own, but):
                    return forms
        return None

    def _required(self, parameters: Parameters) -> list[Form]:
        if parameters.keys() - self.params.keys() or not (forms := self._forms_for(parameters)):
            raise CiqError(f"none of the kernel's configs has the constants of {parameters}")
        return forms

    def _variant(self, form: Form, parameters: Parameters) -> stages.Variant:
        given = form.options | {name: parameters[name] for name in _OPTIONS}
        options = internals.parsed_options(given, self.source.capability)
        fields = form.signature, form.constants, form.attributes, options
        return stages.Variant(self.source.function, self.source.capability, *fields)

    def _passed(self, at: int) -> list[tuple[str, str, Any]]:
        variant = self.plan(self.defaults).variant.open()
        return list(variant.passed(list(self.saved[at].arguments.values())))

    def _unrepresented(self) -> list[str]:
        """The integers of which the saved launches suggest more than held for all launches."""
        found = []
        for name, known in self._record.integers.items():
            values = {saved.arguments.get(name) or 0 for saved in self.saved}
            common = math.gcd(*values)
            if known.varies and (len(values) == 1 or known.divisor % (common & -common)):
                found.append(name)
        return found


def _are_apart(found: Traffic, saved: Saved) -> bool:
    read, written = ([saved.storages.get(n, storages.ANYWHERE) for n in each] for each in found)
    return storages.are_apart(read, written)


def _key(form: Form) -> tuple[str, str]:
    return spelling(form.parameters), form.original


def _like(form: Form, others: dict[tuple[str, str], Form], is_first: bool) -> Any:
    """A launch's first form is the same kernel in every launch, whatever config led to it."""
    return next(iter(others.values())) if is_first else others.get(_key(form))
