"""A kernel in a .cu or .ptx file, with the launches that its user has described."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from ciq.controls.family import Argument
from ciq.core.architectures import capability, runs_on
from ciq.core.errors import CiqError, TrialError, whole_number
from ciq.core.hashing import digest
from ciq.kernels.cuda.language import CudaLanguage
from ciq.kernels.cuda.passed import passed
from ciq.kernels.cuda.project import Project
from ciq.kernels.description import ASSUMED_ARCH, NO_ARCH, Description, Parameters, Plan, dim3
from ciq.measure.arguments import Signature, as_bytes
from ciq.measure.case import Case, Inputs, Reference
from ciq.measure.hardware import Gpu
from ciq.measure.launch import Dim3, Launch
from ciq.ptx import names
from ciq.ptx.entry import Slot, slots
from ciq.ptx.module import Module
from ciq.toolchain import binary_controls, ptx_file
from ciq.toolchain.cache import StageCache
from ciq.toolchain.choose import choose
from ciq.toolchain.layout import Member

Size = int | Sequence[int] | Callable[[Parameters], int | Sequence[int]]
Bytes = int | Callable[[Parameters], int]

_MOST_THREADS = 1024
_MOST_IN_A_CLUSTER = 16
_HOPPER = 90
_IN_RECIPE = (
    "assume",
    "params",
    "defines",
    "flags",
    "families",
    "whole_module",
    "alone",
    "compiler",
)
_NO_NVCC = (
    "\nThis was NVRTC, since no nvcc that suits the driver was found. It takes no host code and no "
    "standard headers: for those, install a CUDA toolkit."
)


@dataclass(frozen=True)
class Shape:
    """One of several inputs that a kernel is tuned for at once.

    The score is the mean over the shapes by `weight`, which says how often each is launched.
    `grid`, `shared_bytes` and `cluster` default to the kernel's.
    """

    name: str
    _: KW_ONLY
    args: Inputs
    grid: Size | None = None
    shared_bytes: Bytes | None = None
    cluster: Size | None = None
    weight: float = 1.0


@dataclass(kw_only=True)
class CudaDescription(Description):
    source: Path
    kernel: str | None
    block: Size | None
    shapes: list[Shape]
    defines: Mapping[str, Any]
    compiler: str | None
    cooperative: bool = False
    dependent: bool = False
    project: Project = field(default_factory=Project)

    @property
    def is_launched(self) -> bool:
        return bool(self.shapes)

    @property
    def varying(self) -> set[str]:
        sizes = [("block", self.block), *(("grid", shape.grid) for shape in self.shapes)]
        return {name for name, size in sizes if callable(size)}

    def language(
        self, gpu: Gpu | None, driver: str | None, cache: StageCache, notes: list[str]
    ) -> CudaLanguage:
        notes += self.project.notes
        arch, flags = self.arch or self._architecture(gpu, notes), self.target()["flags"]
        for launch in self.plan(self.defaults).launches:
            if (launch.cluster or launch.dependent) and capability(arch) < _HOPPER:
                what = "a cluster" if launch.cluster else "a dependent launch"
                raise CiqError(f"{what} needs sm_{_HOPPER} or later, not {arch}")
        front_end = choose(self.source, arch, flags, self.cwd, self.compiler, driver)
        language = CudaLanguage(
            front_end, self.kernel or "", self.defines, self.defaults, arch=arch, cache=cache
        )
        try:
            language.find_kernel()
            notes += filter(None, [language.go_alone()])
        except TrialError as error:
            hint = _NO_NVCC if front_end.name == "nvrtc" and self.compiler is None else ""
            raise TrialError(error.status, error.reason + hint) from None
        return language

    def plan(self, parameters: Parameters) -> Plan:
        if self.block is None:
            return Plan(parameters, None, ())
        block = dim3("block", _value(self.block, parameters))
        if math.prod(block) > _MOST_THREADS:
            raise CiqError(f"block {block} has more than {_MOST_THREADS} threads")
        launches = (self._launch(shape, block, parameters) for shape in self.shapes)
        return Plan(parameters, block, tuple(launches))

    def signature(self, language: CudaLanguage, notes: list[str]) -> Signature:
        code = language.untouched()
        found = slots(code.entry)
        fitting = code.outline.parameter_lists(len(found)) if code.outline else []
        unclear = len(fitting) > 1 or any(slot.kind == "bytes" for slot in found)
        return Signature(
            names.readable(code.name),
            found,
            fitting[0] if len(fitting) == 1 else None,
            "no_alias" in self.assume,
            layouts=_layouts(language, found, notes) if self.shapes and unclear else [],
            code=(Module(tuple(code.module.reached_from(code.name))), code.name),
            launches=self.plan(self.defaults).launches,
        )

    def cases(self, language: CudaLanguage) -> tuple[list[Case], Reference]:
        total = sum(shape.weight for shape in self.shapes)
        return [Case(s.name, s.args, s.weight / total) for s in self.shapes], self.reference

    def check_arguments(self, signature: Signature) -> None:
        for shape in self.shapes:
            Case(shape.name, shape.args, 1).arguments(signature, seed=0)

    def passed(self, signature: Signature) -> list[Argument]:
        """The confirmation's inputs count too, since `args` may draw its sizes."""
        if not (signature.declared or signature.layouts):
            return []
        cases = [Case(shape.name, shape.args, 1) for shape in self.shapes]
        return passed(signature, (c.arguments(signature, seed) for c in cases for seed in (0, 1)))

    def target(self) -> dict[str, Any]:
        return {"source": self.source.name, "flags": binary_controls.split(self.flags)[1]}

    def identity(self, language: CudaLanguage) -> dict[str, Any]:
        """The macros are spelled as format version 1 has them, so that its searches resume."""
        own = {n: v for n, v in self.defaults.items() if f"{{{n}}}" not in language.kernel}
        macros = {**self.defines, **own}.items()
        constants = [as_bytes(value).tobytes() for value in self.constants.values()]
        return {
            "defines": {n: str(v).lower() if isinstance(v, bool) else str(v) for n, v in macros},
            "assume": self.assume,
            "weights": {shape.name: shape.weight for shape in self.shapes},
            "constants": digest(*self.constants, *constants),
        }

    def details(self, language: CudaLanguage) -> dict[str, Any]:
        """`recipe` holds the arguments of a CudaKernel that compiles alike, from `cwd`."""
        recipe = {"source": str(self.source), "kernel": language.kernel, "arch": language.arch}
        recipe |= {name: getattr(self, name) for name in _IN_RECIPE}
        ptxas = self.ptxas and list(map(str, self.ptxas))
        return {"recipe": recipe | {"ptxas": ptxas}, "cwd": str(self.cwd)}

    def _launch(self, shape: Shape, block: Dim3, parameters: Parameters) -> Launch:
        grid = dim3("grid", _value(shape.grid, parameters))
        shared = whole_number("shared_bytes", _value(shape.shared_bytes, parameters), least=0)
        cluster = (
            None if shape.cluster is None else dim3("cluster", _value(shape.cluster, parameters))
        )
        if cluster and math.prod(cluster) > _MOST_IN_A_CLUSTER:
            raise CiqError(f"cluster {cluster} has more than {_MOST_IN_A_CLUSTER} blocks")
        if cluster and any(size % step for size, step in zip(grid, cluster, strict=True)):
            raise CiqError(f"cluster {cluster} does not divide the grid {grid}")
        return Launch(grid, block, shared, cluster, self.cooperative, self.dependent)

    def _architecture(self, gpu: Gpu | None, notes: list[str]) -> str:
        if built := self.project.architecture(gpu.arch if gpu else None, ASSUMED_ARCH, notes):
            return built
        written_for = ptx_file.target(self.source) if self.source.suffix == ".ptx" else None
        specific = written_for if written_for and written_for[-1] in "af" else None
        if gpu and not (specific and runs_on(specific, gpu.arch)):
            return gpu.arch
        if written_for is None:
            notes.append(NO_ARCH)
        return written_for or ASSUMED_ARCH


def _layouts(language: CudaLanguage, found: list[Slot], notes: list[str]) -> list[Member]:
    """They cost a debug build, which only structs and overloads need."""
    reason = "PTX does not describe them"
    if language.outline():
        try:
            layouts = language.layouts()
            if [layout.size for layout in layouts] == [slot.size for slot in found]:
                return layouts
            reason = "a debug build has other parameters"
        except TrialError as error:
            reason = f"a debug build failed: {error.reason}"
    notes.append(f"the members of structs are not checked, since {reason}")
    return []


def _value(given: Any, parameters: Parameters) -> Any:
    try:
        return given(dict(parameters)) if callable(given) else given
    except Exception as error:
        raise CiqError(f"a function of the params raised {error!r} for {parameters}") from error
