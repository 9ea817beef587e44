"""The advanced controls file, `NAME.acf.json`. docs/formats.md describes it.

An ACF may come from a stranger, so only known controls with valid values are accepted.
"""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from ciq.acf import triton_values
from ciq.controls import families, registers
from ciq.controls.keys import Block, parameter_settings
from ciq.core.files import read_versioned
from ciq.core.space import Config

FORMAT = "ciq-acf"
VERSION = 1
MAX_BYTES = 4 << 20

Hash = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Version = Annotated[str, Field(pattern=r"^[0-9]{1,4}(\.[0-9]{1,4}){1,3}$")]
Words = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]  # Safe to print.
Arch = Annotated[str, Field(pattern=r"^sm_[0-9]{2,3}[af]?$")]
Parts = dict[Words, Annotated[str, Field(pattern=r"^[0-9a-f]{8}$")]]
Size = Annotated[int, Field(ge=1, le=1024)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Setting(_Part):
    """`site` says where the control acts. `label` is only for people."""

    control: Words
    site: Annotated[Words, Field(min_length=1)] | None = None
    label: Words | None = None
    value: bool | int | str

    @property
    def key(self) -> str:
        return self.control if self.site is None else f"{self.control}@{self.site}"

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        kind = families.kinds().get(self.control)
        if kind is None or kind.at_site != (self.site is not None):
            raise ValueError(f"unknown control {self.key!r}")
        if not kind.accepts(self.value):
            raise ValueError(f"{self.value!r} is not a value of {self.control}")
        return self


class Toolchain(_Part):
    front_end: Literal["nvcc", "nvrtc", "ptx", "triton"]
    version: Version
    ptxas: Version


class CudaTarget(_Part):
    kind: Literal["cuda"]
    kernel: Annotated[Words, Field(min_length=1)]
    entry: Annotated[str, Field(pattern=r"^[A-Za-z_$%][A-Za-z0-9_$]*$")]
    source: Words
    tokens: Hash
    parts: Parts = {}
    defines: dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str]
    flags: list[str]
    arch: Arch
    toolchain: Toolchain
    gpu: Words | None = None


class TritonTarget(_Part):
    """`arguments` and `options` say how the launch specialised the kernel. They are only ever
    compared, so nothing in them reaches a compiler. `sizes` has each integer argument's value in
    each shape."""

    kind: Literal["triton"]
    kernel: Annotated[Words, Field(min_length=1)]
    source: Words
    tokens: Hash
    parts: Parts = {}
    arguments: dict[Words, Words]
    options: dict[Words, Words]
    sizes: dict[Words, list[int]] | None = None
    arch: Arch
    toolchain: Toolchain
    gpu: Words | None = None


KernelTarget = CudaTarget | TritonTarget


class FunctionTarget(_Part):
    """A workload that has only the user's own parameters."""

    kind: Literal["function", "command"]
    name: str


def _known_promise(name: str) -> str:
    if name not in families.promises():
        raise ValueError(f"unknown promise {name!r:.60}")
    return name


class Promises(_Part):
    """What must hold for the tuned kernel to be right, and what the user has allowed."""

    assume: list[Annotated[str, AfterValidator(_known_promise)]] = []
    block: Annotated[list[Size], Field(min_length=3, max_length=3)] | None = None
    whole_module: bool = False


class Interval(_Part):
    value: float
    low: float
    high: float


class Measurement(Interval):
    """`ratio` is this configuration's value over the default's."""

    unit: str
    readings: Annotated[int, Field(ge=0)]
    default: Interval | None = None
    ratio: Interval | None = None
    verdict: Literal["better", "tie", "worse"] | None = None


class Acf(_Part):
    format: Literal["ciq-acf"] = "ciq-acf"
    version: Literal[1] = 1
    target: Annotated[KernelTarget | FunctionTarget, Field(discriminator="kind")]
    controls: list[Setting] = []
    parameters: dict[str, Any] = {}
    promises: Promises = Promises()
    machine_code: Hash | None = None
    swap: Hash | None = None
    """The SHA-256 of the file beside it that `ciq run` applies. Such an ACF is for nothing else."""
    measurements: dict[str, Measurement] = {}

    @property
    def config(self) -> Config:
        own = parameter_settings(self.parameters)
        if self.target.kind == "triton":
            own = {key: triton_values.untagged(value) for key, value in own.items()}
        return {setting.key: setting.value for setting in self.controls} | own

    @property
    def block(self) -> Block | None:
        block = self.promises.block
        return (block[0], block[1], block[2]) if block else None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len({setting.key for setting in self.controls}) < len(self.controls):
            raise ValueError("a control is set twice")
        if isinstance(self.target, FunctionTarget):
            if self.controls:
                raise ValueError("only a CUDA kernel or a Triton kernel has compiler controls")
        elif self.machine_code is None:
            raise ValueError("it lacks the hash of the kernel's machine code")
        elif (self.target.kind == "triton") != (self.target.toolchain.front_end == "triton"):
            raise ValueError(f"its front end does not compile a kernel of kind {self.target.kind}")
        if self.target.kind == "triton":
            self._suits_triton()
        elif foreign := [n for n, k in families.kinds_in(self.config).items() if k.triton_only]:
            raise ValueError(f"only a Triton kernel has the control {min(foreign)}")
        if math.prod(self.promises.block or ()) > 1024:
            raise ValueError("its block has more than 1024 threads")
        if missing := set(families.promises(self.config)) - set(self.promises.assume):
            raise ValueError(f"its controls rely on the promise {min(missing)}, which it lacks")
        if registers.EXACT_BLOCK in self.config and self.promises.block is None:
            raise ValueError(f"{registers.EXACT_BLOCK} needs the block's shape among the promises")
        return self

    def _suits_triton(self) -> None:
        if foreign := [n for n, kind in families.kinds_in(self.config).items() if kind.cuda_only]:
            raise ValueError(f"a Triton kernel has no control {min(foreign)}")
        for name, value in self.parameters.items():
            if not triton_values.is_parameter(name, value):
                raise ValueError(f"{name!r} = {value!r:.80} is no parameter of a Triton kernel")

    @classmethod
    def read(cls, path: Path) -> Self:
        return read_versioned(path, cls, FORMAT, VERSION, MAX_BYTES)

    def dumps(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True) + "\n"
