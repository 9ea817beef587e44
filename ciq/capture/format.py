"""What a capture's JSON files hold. docs/capturing.md describes the folder."""

import os
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

VERSION = 1
CHUNK_BYTES = 4 << 20

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2})*$")]
Count = Annotated[int, Field(ge=0, lt=1 << 64)]
Dimensions = tuple[Count, Count, Count]
# Paths and arguments may hold bytes that are not UTF-8, and JSON may not.
Text = Annotated[str, AfterValidator(lambda text: os.fsencode(text).decode(errors="replace"))]


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True)


class Shape(_Model):
    grid: Dimensions
    block: Dimensions
    shared_bytes: Count


class Memory(_Model):
    """An allocation or a variable. Its content is a list of chunks."""

    address: Count
    size: Count
    before: list[Digest]
    after: list[Digest]
    managed: bool = False

    @property
    def is_output(self) -> bool:
        return self.before != self.after


class Attributes(_Model):
    """Of the launch, and those that the program had set on the function."""

    cooperative: bool
    cluster: Dimensions | None
    dependent: bool
    max_shared_bytes: int
    carveout: int
    non_portable_cluster: bool


class SavedLaunch(_Model):
    format: Literal["ciq-launch"] = "ciq-launch"
    version: int = VERSION
    kernel: str
    code: Digest
    number: Count
    """Which of the kernel's launches with this shape it was, from 1."""
    shape: Shape
    attributes: Attributes
    parameters: Hex
    buffers: list[Memory]
    variables: dict[str, Memory]
    record: str
    tally: Count
    seconds_before: float
    """The GPU time of the earlier launches in that record's tally."""

    @property
    def memories(self) -> dict[int | str, Memory]:
        """The buffers by address, and then the variables by symbol."""
        return dict([*((each.address, each) for each in self.buffers), *self.variables.items()])

    @property
    def changes_memory(self) -> bool:
        return any(memory.is_output for memory in self.memories.values())

    @property
    def spans(self) -> list[tuple[int, int]]:
        return [(each.address, each.size) for each in self.buffers]

    @property
    def chunks(self) -> set[str]:
        return {chunk for each in self.memories.values() for chunk in (*each.before, *each.after)}


class NvrtcInput(_Model):
    kind: Literal["nvrtc"] = "nvrtc"
    name: str
    source: str
    headers: dict[str, str]
    options: list[str]


class CompileCommand(_Model):
    kind: Literal["command"] = "command"
    file: Text
    directory: Text
    arguments: list[Text]


class Code(_Model):
    """The module that a kernel came from."""

    image: Digest
    """As the program gave it to the driver: a fat binary, a cubin or PTX."""
    ptx: Digest | None
    source: NvrtcInput | CompileCommand | None


class ShapeUse(_Model):
    shape: Shape
    launches: Count
    seconds: float | None


class Sample(_Model):
    name: Annotated[str, Field(pattern=r"^[0-9]+$")]
    weight: float
    """Its part of the GPU time that the kernel's saved launches stand for."""


class Parameter(_Model):
    offset: Count
    size: Count
    first: Hex
    varied: Hex
    """The bits that differed from `first` in any launch."""

    @property
    def exact(self) -> bytes | None:
        """Its value, if that was the same in every launch."""
        return None if self.varied.strip("0") else bytes.fromhex(self.first)


class Kernel(_Model):
    name: str
    arch: str
    launches: Count
    seconds: float | None
    """Estimated from the launches that were timed. None if none was."""
    shapes: list[ShapeUse]
    parameters: list[Parameter]
    code: Code | None
    obstacle: Text | None
    """Why it cannot be tuned."""
    samples: list[Sample]
    triton: Annotated[str, Field(pattern=r"^[0-9a-f]+$")] | None = None
    """Its record in `triton/`, which takes the place of `code` and `samples`."""

    @property
    def tunable_from(self) -> Literal["source", "ptx", "triton"] | None:
        if self.triton and not self.obstacle:
            return "triton"
        if self.obstacle or not self.code:
            return None
        return "source" if self.code.source else "ptx"


class Index(_Model):
    format: Literal["ciq-capture"] = "ciq-capture"
    version: int = VERSION
    command: list[Text]
    cwd: Text
    compile_commands: Text | None
    exit_status: int | None = None
    """Minus the signal, if one ended the program. None until the program has ended."""
    kernels: list[Kernel] = []
