"""What is known of a launch that a program makes, whichever launcher makes it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Grid = tuple[int, int, int]


@dataclass(frozen=True)
class Form:
    """One way to make a launch, under a config that its author or Inductor vouches for.

    `parameters` are the config's. The next four fields are as in `stages.Variant`. `original`
    is the identity of the kernel that the program runs under it, and `config` autotune's text.
    """

    parameters: dict[str, Any]
    signature: dict[str, Any]
    constants: dict[tuple[int, ...], Any]
    attributes: dict[tuple[int, ...], Any]
    options: dict[str, Any]
    grid: Grid
    original: str
    config: str = ""


@dataclass(frozen=True)
class Source:
    """A launch but for its arguments. The program made it in the first of `forms`, with `cubin`
    and `shared_bytes`. `autotune_key` is what its autotuner chooses a config for."""

    function: Any
    capability: int
    forms: list[Form]
    cubin: bytes
    shared_bytes: int
    by_inductor: bool = False
    keeps_warps: bool = False
    autotune_key: str | None = None
    compiler: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Seen:
    """A launch that is about to be made. `grid` and `threads` are as the driver gets them."""

    identity: str
    name: str
    grid: Grid
    threads: int
    arguments: dict[str, Any]
    source: Callable[[], Source]


Observer = Callable[[Seen, Callable[[], Any]], Any]
"""It must call its second argument once, which makes the launch."""
