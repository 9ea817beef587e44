"""What a module's image holds. Fat binaries are opened by cuobjdump, and never read here."""

import io
import os
import re
import tempfile
from functools import cache
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from ciq.core.errors import CiqError, TrialError
from ciq.toolchain.locate import Tool, installed
from ciq.toolchain.process import run

MAX_BYTES = 256 << 20

_ELF = b"\x7fELF"
_TARGET = re.compile(r"^\s*\.target\s+sm_(\d+)([af]?)", re.M)
_VARIABLE = re.compile(
    r"^[ \t]*(?:\.\w+\s+)?\.(?:global|const)\s[^;=]*?([\w$]+)\s*(?:\[\d*\]\s*)*[;=]", re.M
)
_READ_ONLY = ("$str", "__cudart_", "__unnamed_")  # The compiler's own strings and tables.


def read_image(path: Path) -> bytes:
    """The image that a file of the preloaded library's holds, or gives the place of (images.c)."""
    if path.suffix == ".image":
        return path.read_bytes()
    address, size, name = path.read_bytes().split(b" ", 2)
    owner = os.fsdecode(name)
    try:
        offset, room = _find(owner, int(address))
        if (int(size) or room) > MAX_BYTES:
            raise CiqError(f"its code is larger than {MAX_BYTES >> 20} MB")
        with open(owner, "rb") as file:
            file.seek(offset)
            return file.read(min(int(size) or room, room))
    except (OSError, ELFError) as error:
        raise CiqError(f"its code cannot be read from {owner}: {error}") from None


def _find(owner: str, address: int) -> tuple[int, int]:
    """The offset of an address in an ELF file, and the bytes from there to its section's end."""
    with open(owner, "rb") as file:
        for section in ELFFile(file).iter_sections("SHT_PROGBITS"):
            into = address - section["sh_addr"]
            if section["sh_addr"] and 0 <= into < section["sh_size"]:
                return section["sh_offset"] + into, section["sh_size"] - into
    raise ELFError("no section holds it")


def _is_ptx(image: bytes) -> bool:
    return b".version" in image.partition(b"\0")[0]


def ptx_texts(image: bytes) -> list[str]:
    if image.startswith(_ELF):
        return []
    texts = [image] if _is_ptx(image) else _extract(image, "--extract-ptx").values()
    return [text.rstrip(b"\0").decode(errors="replace") for text in texts]


def ptx_for(texts: list[str], name: str, arch: int) -> str | None:
    """The newest PTX with this kernel that a GPU of `arch` can run."""
    entry = re.compile(rf"\.entry\s+{re.escape(name)}(?![\w$])")
    fitting = {
        (int(target[1]), target[2]): text
        for text in texts
        if entry.search(text) and (target := _TARGET.search(text))
        if int(target[1]) == arch or (int(target[1]) < arch and target[2] != "a")
    }
    return fitting[max(fitting)] if fitting else None


def variables(image: bytes, ptx: str | None) -> list[str]:
    """The names of the module's `__device__` and `__constant__` variables."""
    if ptx:
        return [name for name in _VARIABLE.findall(ptx) if not name.startswith(_READ_ONLY)]
    every = (cubin for group in cubins(image, "").values() for cubin in group)
    return sorted({name for cubin in every for name in _cubin_variables(cubin)})


def cubins(image: bytes, arch: str) -> dict[str, list[bytes]]:
    """The image's machine code, by architecture. A bare cubin is taken to be for `arch`."""
    if image.startswith(_ELF):
        return {arch: [image]}
    found: dict[str, list[bytes]] = {}
    for name, cubin in {} if _is_ptx(image) else _extract(image, "--extract-elf").items():
        found.setdefault(name.split(".")[-2], []).append(cubin)
    return found


def kernel_text(cubins: list[bytes], name: str) -> dict[str, bytes]:
    """A kernel's instructions and the literals beside them, which are compared and never decoded.
    Empty if no cubin has the kernel."""
    owned = re.compile(rf"\.(text|nv\.constant[1-9])\.{re.escape(name)}")
    files = (ELFFile(io.BytesIO(each)).iter_sections() for each in cubins)
    found = ({s.name: s.data() for s in file if owned.fullmatch(s.name)} for file in files)
    return next(filter(None, found), {})


def _cubin_variables(cubin: bytes) -> list[str]:
    """Every named object that is not a function, shared memory or a kernel's parameters."""
    file = ELFFile(io.BytesIO(cubin))
    sections = {number: section.name for number, section in enumerate(file.iter_sections())}
    return [
        symbol.name
        for table in file.iter_sections("SHT_SYMTAB")
        for symbol in table.iter_symbols()
        if symbol["st_size"] and symbol["st_info"]["type"] != "STT_FUNC"
        if not sections.get(symbol["st_shndx"], "").startswith((".nv.shared", ".nv.constant0"))
        if not symbol.name.startswith((".nv.", *_READ_ONLY))
    ]


@cache
def _cuobjdump() -> Tool | None:
    return max(installed("cuobjdump"), key=lambda tool: tool.release, default=None)


def _extract(image: bytes, option: str) -> dict[str, bytes]:
    if not (cuobjdump := _cuobjdump()):
        raise CiqError("cuobjdump is missing: install nvidia-cuda-cuobjdump, or a CUDA toolkit")
    with tempfile.TemporaryDirectory() as name:
        source = Path(name, "image.fatbin")
        source.write_bytes(image)
        try:
            run([str(cuobjdump.path), option, "all", source.name], cwd=source.parent)
        except TrialError as error:
            raise CiqError(f"cuobjdump cannot open its binary: {error}") from None
        files = (file for file in sorted(source.parent.iterdir()) if file != source)
        return {file.name: file.read_bytes() for file in files}
