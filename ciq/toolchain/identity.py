"""The hash that says whether two builds gave one kernel the same machine code.

Whole cubins cannot be compared: ptxas records its options in them, and they hold the file's other
kernels. Only the standard ELF structure is read here; no section's content is decoded.
"""

import io
import re
from dataclasses import dataclass

from elftools.elf.elffile import ELFFile

from ciq.core.hashing import digest
from ciq.ptx.module import SYMBOL, Module, without_comments

_SOURCE_FILE = re.compile(rb"\w\.(cu|cuh|c|cc|cpp|cxx|h|hh|hpp|hxx|inc|inl)\b")


@dataclass(frozen=True)
class MachineCode:
    digest: str
    code_bytes: int


def machine_code(cubin: bytes, module: Module, entry: str, registers: int) -> MachineCode:
    """Covers the kernel's code, constant and memory sections, its registers, and the variables
    that it reaches, with their initial values. No name goes into it."""
    reached = module.reached_from(entry)
    functions = [item.name for item in reached if item.kind in ("entry", "func")]
    parts: list[str] = []
    code_bytes = 0
    for section in ELFFile(io.BytesIO(cubin)).iter_sections():
        kind, _, owner = section.name.rpartition(".")
        if owner not in functions or not section["sh_flags"] & 2:  # 2: it is loaded on the GPU.
            continue
        content = b"" if section["sh_type"] == "SHT_NOBITS" else section.data()
        parts.append(digest(kind, str(section["sh_size"]), content))
        code_bytes += section["sh_size"] if kind == ".text" else 0
    asserts = any(item.name == "__assertfail" for item in reached)
    for item in reached:
        # An assert's strings and __FILE__ hold the source's path, which is no part of the kernel.
        is_string = item.name.startswith("$str")
        if item.kind == "variable" and not (is_string and (asserts or _names_a_file(item.text))):
            words = SYMBOL.sub("", without_comments(item.text)).split()
            parts.append(digest(*(word for word in words if word not in (".visible", ".weak"))))
    return MachineCode(digest(str(registers), *sorted(parts)), code_bytes)


def _names_a_file(definition: str) -> bool:
    codes = re.findall(r"\d+", definition.partition("=")[2])
    return bool(_SOURCE_FILE.search(bytes(int(code) & 0xFF for code in codes)))
