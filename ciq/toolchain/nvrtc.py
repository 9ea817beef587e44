"""NVRTC, for kernels that are compiled at run time, and for CUDA 12 without nvcc.

NVRTC cannot stop after preprocessing. So it compiles a copy of the user's files, edited as they
are written, and loops that a macro expands to are left alone.
"""

import os
import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from ciq.core.errors import CiqError, TrialError
from ciq.core.hashing import digest
from ciq.source.text import Text, parse, spelled, walk
from ciq.toolchain.cache import StageCache
from ciq.toolchain.front_end import Ptx, Unit, include_folders, read_file, split_ptxas_flags
from ciq.toolchain.locate import INSTALL_HINT, Tool, installed, release

_BOM = b"\xef\xbb\xbf"


@cache
def _library() -> Any:
    """cuda-bindings' NVRTC module, loaded and warm, or None."""
    try:
        from cuda.bindings import nvrtc

        _, program = nvrtc.nvrtcCreateProgram(b"__global__ void k() {}", b"k.cu", 0, [], [])
    except Exception:  # The bindings raise several kinds for a library that they cannot load.
        return None
    nvrtc.nvrtcCompileProgram(program, 0, [])  # The first compile costs more than any other.
    nvrtc.nvrtcDestroyProgram(program)
    return nvrtc


def version() -> str | None:
    """The version of the NVRTC that this Python finds, if it finds one."""
    return "{1}.{2}".format(*_library().nvrtcVersion()) if _library() else None


def toolkit_folders(ptxas: Tool) -> list[str]:
    """Where CUDA's headers are. PyTorch's wheels lack some, which come with the compiler."""
    from cuda.pathfinder import find_nvidia_header_directory

    found = [*map(find_nvidia_header_directory, ("cudart", "cccl", "nvcc"))]
    found.append(str(ptxas.path.parents[1] / "include"))
    return list(dict.fromkeys(folder for folder in found if folder and os.path.isdir(folder)))


def _gather(source: Path, folders: list[Path]) -> dict[str, bytes]:
    """The source, and the headers that it includes from beside it or from `folders`."""
    files: dict[str, bytes] = {}
    waiting = [source]
    while waiting:
        path = waiting.pop()
        if str(path) in files:
            continue
        files[str(path)] = data = read_file(path).removeprefix(_BOM)
        for node in walk(parse(data)):
            if node.type == "preproc_include":
                name = spelled(node.child_by_field_name("path"))
                places = [path.parent, *folders] if name.startswith('"') else folders
                found = (Path(os.path.normpath(place / name[1:-1])) for place in places)
                waiting += [header for header in found if header.is_file()][:1]
    return files


@contextmanager
def _cpu_limit(seconds: float | None) -> Iterator[None]:
    """End this process, which is a worker, if it uses more CPU time than that."""
    signal.setitimer(signal.ITIMER_PROF, seconds or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


class Nvrtc:
    name = "nvrtc"

    def __init__(self, source: Path, arch: str, flags: Sequence[str], cwd: Path) -> None:
        found = version()
        if found is None:
            raise CiqError(f"NVRTC was not found; {INSTALL_HINT}")
        self.version = found
        able = [tool for tool in installed("ptxas") if tool.release >= release(found)]
        if not able:
            raise CiqError(f"NVRTC {found} needs a ptxas that is no older; {INSTALL_HINT}")
        self.ptxas = min(able, key=lambda tool: tool.release)
        self._arch = arch
        self._flags = list(flags)
        self._folders = include_folders(flags, cwd)
        self._toolkit = toolkit_folders(self.ptxas)
        files = _gather(source, self._folders)
        self._unit = Unit(files, digest(*files, *files.values()))

    def read(self, options: Sequence[str], cache: StageCache) -> Unit:
        return self._unit

    def texts(self, unit: Unit) -> list[Text]:
        return [Text(name, data) for name, data in unit.files.items()]

    def compile(
        self, files: dict[str, bytes], options: Sequence[str], instance: str, limit: float | None
    ) -> Ptx:
        flags = split_ptxas_flags([*self._flags, *options])[0]
        # NVRTC always optimises, and takes no -O.
        flags = [flag for flag in flags if flag not in ("-O1", "-O2", "-O3")]
        flags += ["--no-cache"] if release(self.version) >= (12, 9) else []
        flags.append(f"--gpu-architecture={self._arch.replace('sm_', 'compute_')}")
        main = Path(next(iter(files)))
        with tempfile.TemporaryDirectory(prefix="ciq-") as mirror:
            for name, data in files.items():
                copy = Path(mirror + name)
                copy.parent.mkdir(parents=True, exist_ok=True)
                quoted = os.fsencode(name).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
                copy.write_bytes(b'#line 1 "' + quoted + b'"\n' + data)
            folders = [main.parent, *self._folders]
            search = [*(mirror + str(folder) for folder in folders), *folders, *self._toolkit]
            arguments = [*(f"-I{folder}" for folder in search), *flags]
            return _compile(Path(mirror + str(main)), arguments, instance, limit)

    def ptxas_options(self, options: Sequence[str]) -> list[str]:
        return [f"-arch={self._arch}", "-m64", *split_ptxas_flags([*self._flags, *options])[1]]


def _compile(path: Path, arguments: list[str], instance: str, limit: float | None) -> Ptx:
    nvrtc = _library()
    _, program = nvrtc.nvrtcCreateProgram(path.read_bytes(), os.fsencode(path), 0, [], [])

    def fetch(size: Any, get: Any) -> str:
        buffer = bytearray(size(program)[1])
        get(program, buffer)
        return buffer.rstrip(b"\0").decode(errors="replace")

    try:
        if instance:
            nvrtc.nvrtcAddNameExpression(program, instance.encode())
        encoded = list(map(os.fsencode, arguments))
        start = time.thread_time()
        with _cpu_limit(limit):
            (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
        seconds = time.thread_time() - start
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise TrialError("compile_error", log.strip() or f"NVRTC failed with {status.name}")
        return Ptx(fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), seconds)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
