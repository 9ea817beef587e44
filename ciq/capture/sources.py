"""Tracing a module to its source, through NVRTC's input or a compile_commands.json."""

import contextlib
import io
import mmap
import re
from dataclasses import dataclass
from pathlib import Path

from ciq.capture.format import CompileCommand, NvrtcInput
from ciq.core.errors import CiqError
from ciq.toolchain import compile_commands


@dataclass(frozen=True)
class CompilerRun:
    """One of NVRTC, or of nvJitLink, which has no `input` that ciq could compile."""

    input: NvrtcInput | None
    ptx: list[bytes]
    cubin: bytes

    def made(self, image: bytes) -> bool:
        return image.rstrip(b"\0") in (each.rstrip(b"\0") for each in (*self.ptx, self.cubin))


def read_compiler_run(path: Path) -> CompilerRun | None:
    """From a file that jobs.c wrote. None if it is not whole."""
    fields: dict[str, list[bytes]] = {}
    file = io.BytesIO(path.read_bytes())
    while line := re.fullmatch(rb"(\w+) (\d+)\n", file.readline()):
        if len(value := file.read(int(line[2]))) == int(line[2]):
            fields.setdefault(line[1].decode(), []).append(value)

    def texts(key: str) -> list[str]:
        return [value.decode(errors="replace") for value in fields.get(key, [])]

    ptx, cubin = fields.get("ptx", []), b"".join(fields.get("cubin", []))
    if not (ptx or cubin):
        return None
    if not fields.keys() >= {"name", "source"}:
        return CompilerRun(None, ptx, cubin)
    given = NvrtcInput(
        name=texts("name")[0],
        source=texts("source")[0],
        headers=dict(zip(texts("header_name"), texts("header"), strict=True)),
        options=texts("option"),
    )
    return CompilerRun(given, ptx, cubin)


class CompileCommands:
    """The commands that ran nvcc. A module belongs to the one whose output holds its very bytes."""

    def __init__(self, path: Path) -> None:
        self._outputs: list[tuple[CompileCommand, Path]] = []
        for each in compile_commands.read(path):
            with contextlib.suppress(CiqError):  # One stale entry must not hide the others.
                if each.words:
                    command = CompileCommand(
                        file=str(each.file), directory=str(each.directory), arguments=each.words
                    )
                    self._outputs.append((command, each.output))

    def that_made(self, image: bytes) -> CompileCommand | None:
        wanted = image.rstrip(b"\0")  # The linker pads it.
        return next((command for command, file in self._outputs if _holds(file, wanted)), None)


def _holds(path: Path, wanted: bytes) -> bool:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return content.find(wanted) >= 0
    except (OSError, ValueError):  # It is missing or empty.
        return False
