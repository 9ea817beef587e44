"""The program that `ciq demo` tunes."""

import json
from pathlib import Path

from ciq.core.errors import CiqError, TrialError
from ciq.core.files import write_whole
from ciq.measure.hardware import find_gpu
from ciq.toolchain import compile_commands
from ciq.toolchain.choose import loadable
from ciq.toolchain.locate import INSTALL_HINT, installed
from ciq.toolchain.process import run

_SOURCE = Path(__file__).with_name("demo_files") / "program.cu"


def compile_command(program: Path) -> list[str]:
    """Raises CiqError if this machine could not build it or run it."""
    gpu = find_gpu()
    nvcc = next((each for each in installed("nvcc") if loadable(each.version, gpu.driver)), None)
    if nvcc is None:
        raise CiqError(f"nvcc was not found; {INSTALL_HINT}")
    libraries = f"-L{nvcc.path.parents[1] / 'lib'}"  # Where the wheels have the runtime.
    return [str(nvcc.path), "-O3", f"-arch={gpu.arch}", libraries, str(_SOURCE), "-o", str(program)]


def build(program: Path) -> None:
    """With a compile database beside it, as CMake would leave one."""
    command = compile_command(program.absolute())
    try:
        run(command)
    except TrialError as error:
        raise CiqError(f"the demo's program does not build: {error.reason}") from None
    entry = {"directory": ".", "file": str(_SOURCE), "arguments": command}
    write_whole(program.with_name(compile_commands.NAME), json.dumps([entry], indent=1))
