"""The interface of a kernel's language."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ciq.acf.fingerprint import Fingerprint
from ciq.controls.family import Code
from ciq.controls.sites import Sites
from ciq.core.workload import Fresh
from ciq.measure.launch import Launch
from ciq.source.outline import Outline
from ciq.source.text import Edit
from ciq.source.triton import TritonEdits, TritonOutline
from ciq.toolchain.cache import StageCache
from ciq.toolchain.locate import Tool
from ciq.toolchain.ptxas import Compiled


@dataclass(frozen=True)
class Request:
    """What the families ask of the way to PTX. `traced` has the keys of the traced controls."""

    options: Sequence[str] = ()
    edits: Callable[[Outline], list[Edit]] = lambda outline: []
    traced: Collection[str] = ()


@dataclass(frozen=True)
class Translation:
    """`seconds` is CPU time. With `tagged`, the line table leads to the outline's statements."""

    code: Code
    seconds: float
    ptxas_options: list[str]
    tagged: bool = False


@dataclass(kw_only=True)
class Language(ABC):
    """The way from one kernel, with one choice of the user's parameters, to its PTX.

    It is pickled for the workers, so it holds no arguments of a launch: those are a Description's.
    Put each slow step through `cache`, which all workers share. A step that counts as compile time
    goes through `timed` instead, and may take `limit` seconds of CPU time. A kernel that does not
    compile is a TrialError.
    """

    arch: str
    cache: StageCache
    limit: float | None = None
    fresh: Fresh = False
    whole_seconds: float = 0.0
    """What the kernel's whole file costs to compile, where a build is of less than that."""

    @property
    def timed(self) -> StageCache:
        """When `fresh`, every step runs. Otherwise one from the cache counts at its known cost."""
        return self.cache.afresh(self.fresh)

    @property
    @abstractmethod
    def front_end_version(self) -> tuple[str, str]:
        """The front end's name, and its version."""

    @property
    @abstractmethod
    def ptxas(self) -> Tool:
        """The one that the front end would run."""

    @abstractmethod
    def under(self, variant: Any) -> Self:
        """The same kernel with other parameters. `variant` is from its Description's Plan."""

    def edited(self, edits: Callable[[TritonOutline], TritonEdits]) -> Self:
        """A copy of a Triton kernel, with edits that may change how it is launched."""
        return self

    @abstractmethod
    def translate(self, request: Request) -> Translation:
        """With an empty request, this must be the PTX that the user's own build assembles."""

    def untouched(self) -> Code:
        return self.translate(Request()).code

    def confine(self, tuned: Code, request: Request) -> Code:
        """The rewritten kernel, in the module that ptxas gets. The rest of that is untouched."""
        return tuned

    def has_neighbours(self) -> bool:
        """Whether the user's own build assembles other kernels together with this one."""
        return False

    @abstractmethod
    def sites(self) -> Sites:
        """The kernel's PTX as traced controls will find it."""

    def functions(self) -> list[Sites]:
        """The kernel, then what it calls, traced to its source. They are only to be read."""
        return [self.sites()]

    @abstractmethod
    def fingerprint(self) -> Fingerprint:
        """What tells this kernel's source from an edited one."""

    @abstractmethod
    def target(self, compiled: Compiled) -> dict[str, Any]:
        """The fields of an ACF's target that are this language's own."""

    def complete(self, launch: Launch) -> Launch:
        """A planned launch, with what only compiling tells."""
        return launch

    @abstractmethod
    def portable(self) -> Callable[[Path], "Language"]:
        """A function that makes this language on another machine, with its files in a folder."""
