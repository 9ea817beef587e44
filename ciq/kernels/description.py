"""What a user says of any kernel, whatever its language."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

from ciq.controls.families import FAMILIES
from ciq.controls.family import Argument, Kind
from ciq.controls.keys import PARAMETER
from ciq.core.errors import CiqError, unknown, whole_number
from ciq.core.space import Constraint, Control, Genes, Space, parameter
from ciq.kernels.language import Language
from ciq.measure.arguments import Signature
from ciq.measure.case import Case, Reference
from ciq.measure.hardware import Gpu
from ciq.measure.launch import Dim3, Launch
from ciq.toolchain.cache import StageCache

PathLike = str | os.PathLike[str]
Parameters = dict[str, Any]

ASSUMED_ARCH = "sm_90"
NO_ARCH = f"no GPU and no arch given: compiling for {ASSUMED_ARCH}"


@dataclass(frozen=True)
class Plan:
    """What some values of the user's parameters mean: a variant for the Language, the block if the
    user has named it, and a launch for each shape. With `is_original`, the binary that a program
    had is measured in the build's place."""

    variant: Any
    block: Dim3 | None
    launches: tuple[Launch, ...]
    is_original: bool = False


@dataclass(kw_only=True)
class Description(ABC):
    """A kernel with its launches and its arguments. docs/kernels.md describes the fields.

    Each job has a copy of its own, which stays in the main process. `families` is None for all.
    """

    params: Mapping[str, list[Any]]
    constraint: Constraint | None
    reference: Reference
    rtol: float | None
    atol: float | None
    arch: str | None
    ptxas: Sequence[PathLike] | None
    families: Collection[str] | None
    l2: str
    assume: Sequence[str] = ()
    flags: Sequence[str] = ()
    whole_module: bool = False
    alone: bool = False
    constants: Mapping[str, Any] = field(default_factory=dict)
    cwd: Path = field(default_factory=Path.cwd)

    least_limit: float = 2.0
    """The CPU seconds that a compiler may take for a candidate, however quick the default is."""

    screening: float = math.inf
    """The seconds of all workers together that leaving out idle controls may take."""

    sharers: int = 1
    """As `Job.gpu_sharers`."""

    is_cuda = True

    def __post_init__(self) -> None:
        if self.reference is not None and not callable(self.reference):
            raise CiqError("reference must be a function of the kernel's arguments")
        self.rtol, self.atol = _tolerance("rtol", self.rtol), _tolerance("atol", self.atol)
        if self.ptxas is not None:
            paths = [self.ptxas] if isinstance(self.ptxas, str | os.PathLike) else self.ptxas
            self.ptxas = [Path(path).absolute() for path in paths]
        if self.families is not None:
            known = [f.name for f in FAMILIES if any(map(self.may_have, f.kinds.values()))]
            self.families = among("family", self.families, known)
        self.l2 = among("l2 state", self.l2, ("cold", "warm"))[0]
        if self.constraint and not self.constraint(self.defaults):
            raise CiqError(f"the constraints forbid the default {self.defaults}: each first value")

    def may_have(self, kind: Kind) -> bool:
        return not (kind.triton_only if self.is_cuda else kind.cuda_only)

    @property
    def defaults(self) -> Parameters:
        return {name: values[0] for name, values in self.params.items()}

    def controls(self) -> list[Control]:
        return [parameter(n, values, f"{PARAMETER}@{n}") for n, values in self.params.items()]

    @property
    def rule(self) -> Constraint | None:
        """Which parameters may be tried, once `language` has been called."""
        return self.constraint

    @property
    def is_launched(self) -> bool:
        """Whether there is a launch to measure."""
        return True

    @property
    def holds_the_gpu(self) -> bool:
        """Whether making the arguments has opened the GPU in this process."""
        return False

    @property
    def varying(self) -> set[str]:
        """Which of "grid" and "block" the user's own launch takes from the parameters."""
        return set()

    @abstractmethod
    def language(
        self, gpu: Gpu | None, driver: str | None, cache: StageCache, notes: list[str]
    ) -> Language:
        """With the default parameters. `driver` is the CUDA that must load its cubins, if any."""

    @abstractmethod
    def plan(self, parameters: Parameters) -> Plan:
        """Raises CiqError if they make no launch. Threads call it, after `language`."""

    @abstractmethod
    def signature(self, language: Any, notes: list[str]) -> Signature: ...

    @abstractmethod
    def cases(self, language: Any) -> tuple[list[Case], Reference]:
        """The inputs to measure on, and the reference as the bench calls it."""

    def check_arguments(self, signature: Signature) -> None:  # noqa: B027
        """Refuse wrong arguments, where no GPU will."""

    def passed(self, signature: Signature) -> list[Argument]:
        """What the launches pass, if a kernel of this language can be specialised on that."""
        return []

    def recorded(self, parameters: Parameters) -> Parameters:
        """As an ACF holds them."""
        return parameters

    def target(self) -> dict[str, Any]:
        """The fields of an ACF's target that the language does not know."""
        return {}

    def sizes(self, language: Any) -> dict[str, Any]:
        """More such fields, by which one of several ACFs is chosen for a launch."""
        return {}

    def identity(self, language: Any) -> dict[str, Any]:
        """What else must be unchanged for a search to resume."""
        return {}

    def details(self, language: Any) -> dict[str, Any]:
        return {}

    def as_searched(self, details: Mapping[str, Any]) -> "Description | None":
        """How the search with these `details` took the kernel, if a new search would differ."""
        return None

    def authors(self, space: Space) -> list[Genes]:
        """As `Job.authors`."""
        return []

    def suggested(self, space: Space, notes: list[str]) -> tuple[Genes, ...]:
        """The configurations to try first, such as those that the kernel's author chose."""
        return ()


def among(what: str, given: Collection[str], known: Sequence[str]) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if name not in known:
            raise unknown(what, name, known)
    return sorted(set(names))


def dim3(name: str, value: Any) -> Dim3:
    sizes = list(value) if isinstance(value, Iterable) else [value]
    if not 1 <= len(sizes) <= 3:
        raise CiqError(f"{name} must have one to three sizes, not {value!r}")
    x, y, z = (whole_number(f"each size of {name}", size) for size in [*sizes, 1, 1][:3])
    return x, y, z


def _tolerance(name: str, value: Any) -> float | None:
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise CiqError(f"{name} must be a number of at least 0, not {value!r}")
    return None if value is None else float(value)
