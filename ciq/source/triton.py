"""A Triton kernel's source as the controls see it, and the edits that they ask for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any


class Effect(IntEnum):
    """The most that some code may do to memory. `ORDERS` also stands for what ciq cannot read."""

    READS = 0
    WRITES = 1
    ORDERS = 2


@dataclass(frozen=True)
class Loop:
    """A loop over `range` or `tl.range`. `given` has the keywords that its author has set.

    `inner` has the keys of the loops in it, with None for one that is no site or is in a callee.
    It `is_bounded` if its bounds can be evaluated twice, and `is_staged` if Triton may pipeline it
    unasked. One that its author has fused with the loop around it has that loop's `effect`.
    """

    key: str
    label: str
    effect: Effect
    given: frozenset[str]
    inner: tuple[str | None, ...]
    has_dot: bool
    is_bounded: bool
    is_staged: bool


@dataclass(frozen=True)
class Access:
    """A call of `tl.load` or `tl.store` that is neither volatile nor has a cache modifier."""

    key: str
    label: str
    is_store: bool
    in_loop: bool
    has_policy: bool


@dataclass(frozen=True)
class Integer:
    """An argument that is passed to the GPU, in `slot`, with its value in each shape. Triton knows
    it to be a multiple of `known`."""

    name: str
    slot: int
    values: tuple[int, ...]
    known: int


@dataclass(frozen=True)
class TritonOutline:
    """A kernel `is_one_way` if it reads through no pointer that it writes through."""

    loops: tuple[Loop, ...] = ()
    accesses: tuple[Access, ...] = ()
    integers: tuple[Integer, ...] = ()
    is_one_way: bool = False


@dataclass(frozen=True)
class TritonEdits:
    """What to change in a copy of the kernel: `keywords` by site, and the integer parameters that
    have known `values`, or are known `multiples`. The loops in `clamped` get an end that never lies
    before their start. With `apart`, nothing that the kernel reads is written."""

    keywords: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    clamped: tuple[str, ...] = ()
    values: Mapping[str, int] = field(default_factory=dict)
    multiples: Mapping[str, int] = field(default_factory=dict)
    apart: bool = field(default=False, repr=False)

    def __bool__(self) -> bool:
        return any((self.keywords, self.clamped, self.values, self.multiples))
