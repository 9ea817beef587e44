"""A captured kernel, with the launches that its program made."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ciq.capture.folder import Capture
from ciq.capture.format import Kernel, Sample, SavedLaunch
from ciq.capture.outputs import outputs
from ciq.capture.restored import SavedCase
from ciq.controls.family import Argument, Code
from ciq.controls.launch import FIXED
from ciq.core.errors import CiqError, TrialError
from ciq.kernels.captured import arguments, obstacles
from ciq.kernels.captured.language import CapturedLanguage, Rebuilder
from ciq.kernels.description import Description, Parameters, Plan
from ciq.measure.arguments import Signature
from ciq.measure.case import Case, Reference
from ciq.measure.hardware import Gpu
from ciq.measure.launch import Launch
from ciq.ptx import names, traffic
from ciq.ptx.entry import slots
from ciq.toolchain.cache import StageCache
from ciq.toolchain.layout import Member

_ENOUGH_WEIGHT = 0.8


@dataclass(kw_only=True)
class CapturedDescription(Description):
    """It is tuned for a swap, behind guards on the host. So it has the promise `fixed_launch`, and
    no neighbours. `language` takes both back if it cannot be swapped."""

    capture: Capture
    kernel: Kernel
    turns: Path | None = None
    """The lock by which several searches share the GPU."""
    saved: list[tuple[Sample, SavedLaunch]] = field(default_factory=list)
    layouts: list[Member] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.saved = self.saved or self._representative()

    @property
    def is_swapped(self) -> bool:
        return FIXED in self.assume

    @property
    def varying(self) -> set[str]:
        shapes = [use.shape for use in self.kernel.shapes]
        return {n for n in ("grid", "block") if len({getattr(each, n) for each in shapes}) > 1}

    def language(
        self, gpu: Gpu | None, driver: str | None, cache: StageCache, notes: list[str]
    ) -> CapturedLanguage:
        if gpu and driver and gpu.arch != self.kernel.arch:
            raise CiqError(f"it was captured on {self.kernel.arch}, and this GPU is {gpu.arch}")
        self._language = language = Rebuilder(self.capture, self.kernel, driver, cache).language(
            notes
        )
        self.flags, code = language.flags, self._code(language)
        if obstacle := obstacles.to_replaying(code):
            raise CiqError(f"{names.short(code.name)} cannot be replayed: {obstacle}")
        if obstacle := obstacles.to_swapping(code):
            if not language.serves_a_build:
                raise CiqError(
                    f"{names.short(code.name)} cannot be swapped, since {obstacle}; with its "
                    "source, it can be tuned for the program's build"
                )
            notes.append(f"its ACFs are for ciq nvcc, and not for ciq run: {obstacle}")
            self.assume, self.whole_module = [p for p in self.assume if p != FIXED], False
        return language

    def plan(self, parameters: Parameters) -> Plan:
        launches = tuple(_launch(saved) for _, saved in self.saved)
        is_known = self.is_swapped and "block" not in self.varying
        return Plan(parameters, launches[0].block if is_known else None, launches)

    def signature(self, language: CapturedLanguage, notes: list[str]) -> Signature:
        code, sizes = language.untouched(), [each.size for each in self.kernel.parameters]
        if [slot.size for slot in slots(code.entry)] != sizes:
            raise CiqError("built again, the kernel has other parameters than the program's")
        try:
            layouts = language.layouts() if code.outline else []
            self.layouts = layouts if [layout.size for layout in layouts] == sizes else []
        except TrialError as error:
            notes.append(
                f"its arguments are not folded, since a debug build failed: {error.reason}"
            )
        if "no_alias" in self.assume:
            self._require_distinct_pointers()
        labels = [layout.path for layout in self.layouts]
        return Signature(names.readable(code.name), slots(code.entry), None, labels=labels)

    def cases(self, language: CapturedLanguage) -> tuple[list[Case], Reference]:
        code, declared = self._code(language), arguments.pointers(self.layouts)
        accesses = list(traffic.accesses(code.module, code.name))
        used = {item.name for item in obstacles.variables(code)}
        weights = [sample.weight for sample, _ in self.saved]
        weights = weights if any(weights) else [1.0] * len(weights)
        cases: list[Case] = []
        for (sample, launch), weight in zip(self.saved, weights, strict=True):
            if missing := used - launch.variables.keys():
                raise CiqError(f"the capture lacks the variable {names.demangle(min(missing))}")
            variables = {name: launch.variables[name] for name in sorted(used)}
            launch = launch.model_copy(update={"variables": variables})
            packed = self._parameters(launch)
            found = outputs(launch, packed, accesses, declared)
            named = f"launch {sample.name}", (), weight / sum(weights)
            cases.append(SavedCase(*named, launch, packed, found, self.capture.memory_folder))
        return cases, None

    def passed(self, signature: Signature) -> list[Argument]:
        return arguments.passed(self.kernel.parameters, self.layouts)

    def unnamed(self) -> dict[int, dict[int, int]]:
        spans = [span for _, launch in self.saved for span in launch.spans]
        return arguments.unnamed_bytes(self.kernel.parameters, self.layouts, spans)

    def target(self) -> dict[str, Any]:
        return {"source": self._language.source, "flags": list(self.flags)}

    def identity(self, language: CapturedLanguage) -> dict[str, Any]:
        assert self.kernel.code is not None
        return {
            "module": self.kernel.code.image,
            "assume": self.assume,
            "weights": {sample.name: sample.weight for sample, _ in self.saved},
        }

    def details(self, language: CapturedLanguage) -> dict[str, Any]:
        """`captured` holds the arguments of a CapturedKernel that measures alike."""
        settings = {name: getattr(self, name) for name in ("rtol", "atol", "families")}
        settings |= {"kernel": self.kernel.name, "assume": [p for p in self.assume if p != FIXED]}
        return {"captured": {"capture": str(self.capture.folder.absolute()), **settings}}

    def _code(self, language: CapturedLanguage) -> Code:
        return language.with_own_symbols(language.untouched())

    def _parameters(self, launch: SavedLaunch) -> tuple[bytes, ...]:
        packed = bytes.fromhex(launch.parameters)
        return tuple(packed[each.offset :][: each.size] for each in self.kernel.parameters)

    def _representative(self) -> list[tuple[Sample, SavedLaunch]]:
        """The heaviest launches, and among them one that changes memory. A launch that changes
        none gives its weight to its twin that does: it only repeats that one's work."""
        saved = [(sample, self.capture.launch(sample)) for sample in self.kernel.samples]
        twins = {(s.shape, s.parameters): at for at, (_, s) in enumerate(saved) if s.changes_memory}
        weights: dict[int, float] = defaultdict(float)
        for at, (sample, launch) in enumerate(saved):
            twin = twins.get((launch.shape, launch.parameters), at)
            if launch.memories:
                weights[at if launch.changes_memory else twin] += sample.weight
        chosen, weight, telling = [], 0.0, False
        for at in sorted(weights, key=lambda at: -weights[at]):
            sample, launch = saved[at]
            if weight < _ENOUGH_WEIGHT or (launch.changes_memory and not telling):
                chosen.append((sample.model_copy(update={"weight": weights[at]}), launch))
                weight, telling = weight + weights[at], telling or launch.changes_memory
        if not telling:
            raise CiqError(f"{self.capture.folder} is damaged: a launch has lost its results")
        return chosen

    def _require_distinct_pointers(self) -> None:
        for _, launch in self.saved:
            seen: dict[bytes, str] = {}
            for layout, value in zip(self.layouts, self._parameters(launch), strict=False):
                is_pointer = layout.kind == "pointer" and any(value)
                if is_pointer and seen.setdefault(value, layout.path) != layout.path:
                    raise CiqError(
                        f"no_alias does not hold: a launch passes one address as {seen[value]} "
                        f"and as {layout.path}"
                    )


def _launch(saved: SavedLaunch) -> Launch:
    shape, given = saved.shape, saved.attributes
    carveout = given.carveout if given.carveout >= 0 else None
    attributes = given.cluster, given.cooperative, given.dependent, carveout
    return Launch(shape.grid, shape.block, shape.shared_bytes, *attributes)
