"""Kernels that need more than their launch gives. They would trap, hang, or compute nonsense."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ciq.measure import tables
from ciq.measure.launch import Launch
from ciq.measure.reach import reachable
from ciq.measure.tensor_maps import MAP_BYTES
from ciq.ptx import names
from ciq.ptx.entry import directive, slots
from ciq.ptx.line import Line
from ciq.ptx.module import Item, Module, without_comments
from ciq.toolchain.layout import Member

_PORTABLE_CLUSTER = 8  # More blocks than this need an attribute of the function.
_ACROSS_BLOCKS = re.compile(r"barrier\.cluster|mapa\b|.*(multicast::cluster|cta_group::2)")
_TENSOR = re.compile(r"cp\.(reduce\.)?async\.bulk\.(prefetch\.)?tensor|prefetch\..*tensormap")
_TEXTURES = ("tex", "tld4", "txq", "suld", "sust", "sured", "suq")


@dataclass(frozen=True)
class Given:
    """The bytes of the arguments, and what is at a position and an offset among them."""

    packed: Sequence[bytes]
    arrays: Mapping[tuple[int, int], str]
    tables: Collection[tuple[int, int]]
    maps: Collection[tuple[int, int]]

    def value(self, position: int, offset: int, size: int) -> int | None:
        """None for an address or a part of a tensor map, which only a launch has."""
        word = position, offset - offset % 8
        in_map = any(at == position and 0 <= offset - first < MAP_BYTES for at, first in self.maps)
        if in_map or word in self.arrays or word in self.tables:
            return None
        return int.from_bytes(self.packed[position][offset : offset + size], "little")


def unmet(
    module: Module,
    entry: str,
    layouts: Sequence[Member],
    launches: Sequence[Launch],
    given: Given | None,
) -> str | None:
    """What a launch with these arguments needs and does not get, as the end of a sentence.

    Code that the arguments rule out, such as that for a null pointer, needs nothing. Without
    `given`, the arguments could not be packed, and nothing is known of them.
    """
    kernel = module.entries[entry]
    positions = {slot.name: at for at, slot in enumerate(slots(kernel))}

    def array_at(symbol: str, offset: int) -> str | None:
        if symbol not in positions:
            return None
        at = positions[symbol]
        if given is None:
            return f"argument {at}"
        return tables.OWN if (at, offset) in given.tables else given.arrays.get((at, offset))

    def known(symbol: str, offset: int, size: int) -> int | None:
        return (
            given.value(positions[symbol], offset, size) if given and symbol in positions else None
        )

    code = reachable(module, entry, known)
    lines = [line for _, line in code]
    if _synchronises_the_grid(lines) and not any(launch.cooperative for launch in launches):
        return "synchronises its whole grid, so give cooperative=True"
    head = without_comments(kernel.head)
    sized = directive(kernel, "reqnctapercluster") or any(launch.cluster for launch in launches)
    if not sized and (".explicitcluster" in head or _has(lines, _ACROSS_BLOCKS)):
        return "takes the size of its cluster from the launch, so give cluster="
    typed = zip(positions, layouts, strict=False)
    maps = {symbol for symbol, layout in typed if layout.type.startswith("CUtensorMap")}
    made = [*given.maps, *given.tables] if given else []
    lacking = {symbol for symbol in maps if (positions[symbol], 0) not in made}
    if any(lacking & line.uses for line in lines) or (
        not (given and given.maps) and _copies_by_a_hosts_map(lines)
    ):
        return "needs a tensor map (CUtensorMap) made on the host, for which there is ciq.TensorMap"
    if any(line.is_a(*_TEXTURES) for line in lines):
        return "uses a texture or a surface, which ciq does not support"
    if table := tables.followed(module, code, array_at):
        table = " ".join(map(names.demangle, table.split()))
        return f"reads addresses from {table}; a table of pointers must be a list of arrays in args"
    return None


def unmet_by_grid(kernel: Item, launches: Sequence[Launch]) -> str | None:
    """The like for a kernel that states the size of its cluster, which a plain launch honours."""
    cluster = directive(kernel, "reqnctapercluster")
    if not cluster or not launches:
        return None
    for launch in launches:
        if launch.cluster not in (None, (*cluster, 1, 1)[:3]):
            return f"has clusters of {cluster} blocks, but is launched with {launch.cluster}"
        if not launch.cluster and math.prod(cluster) > _PORTABLE_CLUSTER:
            return (
                f"has a cluster of {math.prod(cluster)} blocks; for more than {_PORTABLE_CLUSTER}, "
                f"give cluster={cluster} too"
            )
    if ".blocksareclusters" not in without_comments(kernel.head):
        for launch in launches:
            if any(size % step for size, step in zip(launch.grid, cluster, strict=False)):
                return (
                    f"has clusters of {cluster} blocks, which do not divide the grid {launch.grid}"
                )
    return None


def _synchronises_the_grid(code: Sequence[Line]) -> bool:
    """A cooperative launch leaves the address of the grid's barrier in two special registers.
    Reading them alone, as `is_valid` does, needs no such launch."""
    reads = any(i.operand_text.strip().endswith(("%envreg1", "%envreg2")) for i in code)
    atomics = any(i.is_a("atom", "red") for i in code)
    ordered = any({"release", "acq_rel", "membar", "fence"} & set(i.opcode.words) for i in code)
    return reads and atomics and ordered


def _copies_by_a_hosts_map(code: Sequence[Line]) -> bool:
    """A kernel may also make its own map, field by field."""
    makes_one = any(i.is_a("tensormap.replace") and "rank" in i.opcode.words for i in code)
    return not makes_one and _has(code, _TENSOR)


def _has(code: Sequence[Line], opcodes: re.Pattern[str]) -> bool:
    return any(opcodes.match(".".join(line.opcode.words)) for line in code)
