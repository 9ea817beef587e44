"""nvcc, run stage by stage.

`nvcc --dryrun` lists the commands behind a compile. ciq runs those same commands, so that it can
cache each stage, and edit the preprocessed source between them without touching the user's files.
"""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from string import Template

from ciq.core.errors import CiqError, TrialError
from ciq.core.hashing import digest
from ciq.source.text import Text
from ciq.toolchain.cache import StageCache
from ciq.toolchain.front_end import Ptx, Unit, read_file
from ciq.toolchain.locate import Tool, tool
from ciq.toolchain.process import run

_WORK = "/ciq-work"  # Stands for a stage's temporary folder. A dry run does not touch it.
_ASSIGNMENT = re.compile(r"(\w+)=(.*)")
_UNIT = "unit.ii"


@dataclass(frozen=True)
class Plan:
    """The three commands that make a cubin, and their environment."""

    env: dict[str, str]
    preprocess: list[str]
    translate: list[str]
    assemble: list[str]


def read_dry_run(output: str) -> tuple[dict[str, str], list[str]]:
    """The environment and the command lines in the output of `nvcc --dryrun`."""
    env, commands = dict(os.environ), []
    for line in output.splitlines():
        if line.startswith("#$ "):
            if assignment := _ASSIGNMENT.fullmatch(line[3:]):
                env[assignment[1]] = assignment[2].strip()
            else:
                commands.append(line[3:])
    return env, commands


def words_of(command: str, env: dict[str, str]) -> list[str]:
    program, *arguments = shlex.split(command)
    program = Template(program).safe_substitute(env)
    return [shutil.which(program, path=env.get("PATH")) or program, *arguments]


def output_of(command: Sequence[str]) -> str:
    return command[list(command).index("-o") + 1]


@lru_cache(maxsize=256)
def _plan(nvcc: Path, arguments: tuple[str, ...], cwd: Path) -> Plan:
    listing = [str(nvcc), "--dryrun", "--keep", "--keep-dir", _WORK, "-o", f"{_WORK}/out.cubin"]
    env, lines = read_dry_run(run([*listing, *arguments], cwd=cwd).output)
    commands = [words_of(line, env) for line in lines if not line.startswith(("rm ", "--"))]
    if [Path(command[0]).name for command in commands[1:]] != ["cicc", "ptxas"]:
        raise TrialError("compile_error", "with these flags nvcc does not make one cubin from PTX")
    return Plan(env, *commands)


def _inside(command: Sequence[str], folder: str) -> list[str]:
    return [folder + word[len(_WORK) :] if word.startswith(_WORK) else word for word in command]


class Nvcc:
    name = "nvcc"

    def __init__(self, nvcc: Tool, source: Path, arch: str, flags: Sequence[str], cwd: Path):
        self.version = nvcc.version
        self._nvcc = nvcc.path
        self._cwd = cwd
        optimised = any(re.fullmatch(r"-O\d?|--optimize.*", flag) for flag in flags)
        # -arch=sm_90a would add a pass for plain sm_90.
        target = f"-gencode=arch={arch.replace('sm_', 'compute_')},code={arch}"
        base = flags if optimised else ["-O3", *flags]
        self._arguments = ("-cubin", target, *base, "-x", "cu", str(source))
        self._hashes: dict[str, str] = {}
        plan = self._plan(())
        self.ptxas = tool(Path(plan.assemble[0]).resolve())
        includes = shlex.split(
            f"{plan.env.get('INCLUDES', '')} {plan.env.get('SYSTEM_INCLUDES', '')}"
        )
        folders = [word.removeprefix("-I") for word in includes if word != "-isystem"]
        self._toolkit = [Path(folder).resolve() for folder in folders]

    def read(self, options: Sequence[str], cache: StageCache) -> Unit:
        plan = self._plan(options)

        def preprocess() -> Unit:
            for file, known in self._hashes.items():
                if digest(read_file(self._cwd / file)) != known:
                    raise CiqError(f"{file} changed during the search; restore it to resume")
            with tempfile.TemporaryDirectory(prefix="ciq-") as folder:
                command = _inside(plan.preprocess, folder)
                seconds = run(command, cwd=self._cwd, env=plan.env).seconds
                data = Path(output_of(command)).read_bytes()
            return Unit({_UNIT: data}, digest(data), seconds)

        return cache.get(digest(self.version, *plan.preprocess), preprocess)

    def texts(self, unit: Unit) -> list[Text]:
        text = Text(_UNIT, unit.files[_UNIT], self._is_users)
        for file in text.files:
            if (self._cwd / file).is_file():
                self._hashes.setdefault(file, digest(read_file(self._cwd / file)))
        return [text]

    def compile(
        self, files: dict[str, bytes], options: Sequence[str], instance: str, limit: float | None
    ) -> Ptx:
        plan = self._plan(options)
        use = f"\nvoid* ciq_instance = (void*)&{instance};\n" if instance else ""
        with tempfile.TemporaryDirectory(prefix="ciq-") as folder:
            Path(output_of(_inside(plan.preprocess, folder))).write_bytes(
                files[_UNIT] + use.encode()
            )
            command = _inside(plan.translate, folder)
            seconds = run(command, cwd=self._cwd, env=plan.env, limit=limit).seconds
            return Ptx(Path(output_of(command)).read_text("utf-8", "replace"), seconds)

    def ptxas_options(self, options: Sequence[str]) -> list[str]:
        words = self._plan(options).assemble[1:]
        return [word for word in words if word != "-o" and not word.startswith(_WORK)]

    def _plan(self, options: Sequence[str]) -> Plan:
        # nvcc splits the value of -D at commas.
        escaped = [o.replace(",", "\\,") if o.startswith("-D") else o for o in options]
        return _plan(self._nvcc, (*escaped, *self._arguments), self._cwd)

    def _is_users(self, file: str) -> bool:
        path = (self._cwd / file).resolve()
        return not any(path.is_relative_to(folder) for folder in self._toolkit)
