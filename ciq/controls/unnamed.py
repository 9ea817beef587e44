"""The launch family's controls for what the source cannot name. They act on the PTX.

`bytes@2` holds the third parameter in hexadecimal, with dots for each byte that is left free.
"""

from collections.abc import Iterator

from ciq.controls.family import Code, Kind, Survey, like
from ciq.controls.keys import by_site
from ciq.core.errors import UnsafeError
from ciq.core.space import Config
from ciq.ptx import folding
from ciq.ptx.entry import slots

BYTES, EXTENT = "bytes", "extent"
SIZES = r"[1-9]\d{0,9}(x[1-9]\d{0,4}){2}"
KINDS = {
    BYTES: Kind(like(r"([0-9a-f]{2}|\.\.){1,4096}"), at_site=True, cuda_only=True),
    EXTENT: Kind(like(SIZES), at_site=True, cuda_only=True),
}

_REGISTERS = {"grid": "%nctaid", "block": "%ntid"}


def facts(kernel: Survey) -> Iterator[tuple[str, str]]:
    """The key and the value of a control, for all that the kernel reads and every launch shares."""
    read: dict[int, dict[int, int]] = {}
    for load in folding.loads(kernel.code.entry) if kernel.unnamed is not None else ():
        span, known = range(load.offset, load.offset + load.size), kernel.unnamed or {}
        if all(at in known.get(load.position, {}) for at in span):
            read.setdefault(load.position, {}).update({at: known[load.position][at] for at in span})
    for position, data in sorted(read.items()):
        pairs = (f"{data[at]:02x}" if at in data else ".." for at in range(max(data) + 1))
        if KINDS[BYTES].accepts(text := "".join(pairs)):
            yield f"{BYTES}@{position}", text
    if kernel.unnamed is not None and not kernel.arguments():
        for name, size in kernel.fixed_sizes.items():
            yield f"{EXTENT}@{name}", "x".join(map(str, size))


def known_bytes(config: Config) -> dict[int, dict[int, int]]:
    found = {}
    for site, text in by_site(config, BYTES).items():
        if not (site.isascii() and site.isdecimal() and len(site) < 6):
            raise UnsafeError(f"{BYTES}@{site:.40} does not name a parameter by its position")
        pairs = enumerate(text[at : at + 2] for at in range(0, len(text), 2))
        found[int(site)] = {at: int(pair, 16) for at, pair in pairs if pair != ".."}
    return found


def is_set(config: Config) -> bool:
    return any(by_site(config, kind) for kind in KINDS)


def fold(config: Config, code: Code, guarded: bool) -> Code:
    known, parameters = known_bytes(config), slots(code.entry)
    for position, data in known.items():
        if position >= len(parameters) or max(data, default=0) >= parameters[position].size:
            raise UnsafeError(f"{BYTES}@{position} lies outside the kernel's parameters")
    sizes = {
        f"{_REGISTERS[name]}.{axis}": int(size)
        for name, text in by_site(config, EXTENT).items()
        if name in _REGISTERS
        for axis, size in zip("xyz", text.split("x"), strict=True)
    }
    return code.with_entry(folding.folded(code.entry, known, sizes, guarded))
