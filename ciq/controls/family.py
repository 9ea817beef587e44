"""The interface of a family of controls."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from ciq.controls.keys import Block
from ciq.controls.sites import Sites
from ciq.core.space import Config, Control
from ciq.ptx.module import Item, Module
from ciq.source.outline import Outline
from ciq.source.text import Edit
from ciq.source.triton import TritonEdits, TritonOutline
from ciq.toolchain.locate import Tool
from ciq.toolchain.ptxas import Compiled

Accepts = Callable[[Any], bool]


def one_of(*values: Any) -> Accepts:
    return lambda value: any(type(value) is type(known) and value == known for known in values)


def between(low: int, high: int) -> Accepts:
    return lambda value: type(value) is int and low <= value <= high


def like(pattern: str) -> Accepts:
    return lambda value: type(value) is str and bool(re.fullmatch(pattern, value))


@dataclass(frozen=True)
class Kind:
    """One kind of control. An ACF may come from a stranger, so `accepts` takes no free text."""

    accepts: Accepts
    at_site: bool = False
    """Its keys are `kind@site`."""
    traced: bool = False
    """It acts on the instructions of its site, so the build must trace them to the source."""
    cuda_only: bool = False
    """A Triton kernel cannot have it."""
    triton_only: bool = False
    """No other can."""
    whole_module: bool = False
    """It would change the file's other kernels too."""
    promise: str = ""
    """What the user must assume for it to be right."""
    binds_block: bool = False
    """With it, a launch with another block may fail."""
    wakes_late: bool = False
    """It may act only once another control has made the code much longer."""


@dataclass(frozen=True)
class Tools:
    """What this machine offers besides the language's own compilers, by the names an ACF has."""

    other_ptxas: Mapping[str, Tool] = field(default_factory=dict)
    binary_controls: Mapping[str, Path] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    """One build: the controls that are set, and the block that it is for, if that is known."""

    config: Config
    block: Block | None
    tools: Tools


@dataclass(frozen=True)
class Code:
    """A kernel's PTX, and the outline of its source if that is CUDA C++ or Triton."""

    module: Module
    name: str
    outline: Outline | None = None
    triton: TritonOutline | None = None

    @property
    def entry(self) -> Item:
        return self.module.entries[self.name]

    def with_entry(self, entry: Item) -> "Code":
        return replace(self, module=self.module.replacing(self.entry, [entry]))


@dataclass(frozen=True)
class Argument:
    """A parameter or a member of one, whose `kind` is integer, float or pointer. `values` has one
    for each launch that was seen; a pointer's is its offset in an allocation, or None for null."""

    path: str
    kind: str
    position: int
    offset: int
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Survey:
    """What is known of a kernel when its controls are looked for."""

    default: Compiled
    code: Code
    arch: str
    block: Block | None
    grids: list[Block]
    """That of each of the workload's shapes."""
    fixed_sizes: dict[str, Block]
    """The "grid" and the "block", where they are the same for all shapes and parameters."""
    dynamic_shared: bool
    argument_names: list[str]
    flags: Sequence[str]
    assume: Collection[str]
    families: Collection[str]
    tools: Tools
    arguments: Callable[[], list[Argument]]
    compile: Callable[[Config], Compiled]
    sites: Callable[[], Sites]
    """The kernel, with the sites that traced controls have."""
    functions: Callable[[], list[Sites]]
    """The kernel and what it calls, traced to the source even where no build could be."""
    notes: list[str]
    """What the user should know, such as why a control is left out."""
    unnamed: Mapping[int, Mapping[int, int]] | None = None
    """Of a captured kernel, the bytes that all launches share and that are not among `arguments`,
    by the position of their parameter and their offset."""


@dataclass(frozen=True)
class Offer:
    """A family's controls for one kernel.

    Each is then screened, and dropped if it changes no machine code, unless its key is `certain`.
    `contexts` are settings under which other controls may come alive. Screening joins those that
    have the same name, and adds `probing` to all its builds.

    A search tries `start` first, and most of its random candidates have it. If any family gives
    one, each of the `hunches` is tried on top of it, alone and with all the others.
    """

    controls: Sequence[Control] = ()
    certain: Collection[str] = ()
    contexts: Mapping[str, Config] = field(default_factory=dict)
    probing: Config = field(default_factory=dict)
    start: Config = field(default_factory=dict)
    hunches: Sequence[Config] = ()


class Family(ABC):
    """Controls that belong together: which a kernel offers, and what each does to its build.

    To add a family, subclass this, and put an instance in `families.FAMILIES`. Give it a `name`,
    its `kinds` by the part of a key before `@`, and `discover`. Then override the stages that it
    changes, which are listed below in their order. A build calls them only if it sets one of the
    family's controls, and in a worker process, so a family keeps no state.

    No control may change what a correct program means, unless it names a promise. Where one could,
    do not offer it, and raise UnsafeError from a stage too: an ACF can ask for anything. Pass over
    a site that this build lacks, since the user's parameters can remove code.
    """

    name: ClassVar[str]
    kinds: ClassVar[Mapping[str, Kind]]

    @abstractmethod
    def discover(self, kernel: Survey) -> Offer:
        """Make each control with `core.space.option`, so that its default changes nothing."""

    def implied(self, config: Config, assume: Collection[str]) -> Config:
        """Settings that are not searched, but that the user's promises add to a configuration."""
        return {}

    def off_guard(self, config: Config) -> Config:
        """If some launches take other code, the settings of a build in which all of them do."""
        return {}

    def front_end_options(self, settings: Settings) -> list[str]:
        """As nvcc spells them."""
        return []

    def edit_source(self, settings: Settings, outline: Outline) -> list[Edit]:
        """`Text.insertion` makes an edit that the program cannot see."""
        return []

    def edit_triton(
        self, settings: Settings, outline: TritonOutline, edits: TritonEdits
    ) -> TritonEdits:
        """`edits` are those of the families before this one."""
        return edits

    def rewrite_sites(self, settings: Settings, sites: Sites) -> None:  # noqa: B027
        """Change `sites.lines` in place, keeping their number: the kernel's, then each callee's."""

    def rewrite_ptx(self, settings: Settings, code: Code, untouched: Callable[[], Code]) -> Code:
        """`untouched` gives the kernel with no control applied."""
        return code

    def choose_ptxas(self, settings: Settings, ptxas: Tool) -> Tool:
        return ptxas

    def ptxas_options(self, settings: Settings, ptxas: Tool) -> list[str]:
        return []
