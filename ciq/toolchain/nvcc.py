"""nvcc, run stage by stage.

`nvcc --dryrun` lists the commands behind a compile. ciq runs those same commands, so that it can
cache each stage, and edit the preprocessed source between them without touching the user's files.
"""

import os
import re
import shlex
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ciq.core.cleanup import temporary_folder
from ciq.core.errors import CiqError, TrialError
from ciq.core.hashing import digest
from ciq.source.text import Text
from ciq.toolchain.cache import StageCache
from ciq.toolchain.dry_run import WORK, Route, dry_run, options_of, value_of
from ciq.toolchain.front_end import Bundle, Ptx, Unit, naming_wide_files, read_file, under
from ciq.toolchain.locate import Tool, same_tool, tool
from ciq.toolchain.nvrtc import gather
from ciq.toolchain.process import run

_UNIT = "unit.ii"
_OF_THE_SYSTEM = (Path("/usr/include"), Path("/usr/local/include"))
_ABSOLUTE = re.compile(r"(^-I|^-isystem|^|[=,])(/[^,]*)")  # A path within an argument.


def cubin_arguments(source: Path, arch: str, flags: Sequence[str], ptx: str = "") -> list[str]:
    """nvcc's arguments for the default build. `ptx` is an older architecture to write PTX for."""
    optimised = any(re.fullmatch(r"-O\d?|--optimize.*", flag) for flag in flags)
    # -arch=sm_90a would add a pass for plain sm_90.
    target = f"-gencode=arch={(ptx or arch).replace('sm_', 'compute_')},code={arch}"
    return ["-cubin", target, *([] if optimised else ["-O3"]), *flags, "-x", "cu", str(source)]


def _inside(command: Sequence[str], folder: Path) -> list[str]:
    return [str(folder) + word[len(WORK) :] if word.startswith(WORK) else word for word in command]


class Nvcc:
    """The way of `source` to `arch`, within any command line of nvcc."""

    name = "nvcc"

    def __init__(self, nvcc: Tool, arguments: Sequence[str], source: Path, arch: str, cwd: Path):
        self.version = nvcc.version
        self.key = digest(str(nvcc.path), nvcc.version, str(cwd), str(source), arch, *arguments)
        self.path = nvcc.path
        self._arguments = list(arguments)
        self._target = source, arch
        self._cwd = cwd
        self._routes: dict[tuple[str, ...], Route] = {}
        self._env: dict[str, str] = {}
        # Only the preprocessor knows which files it reads, so its result is not shared with a
        # front end that is made later, perhaps after an edit. Later stages go by content.
        self._snapshot = uuid.uuid4().hex
        self._hashes: dict[str, str] = {}
        route = self._route(())
        # A route that ends in PTX is only ever read and translated.
        self.ptxas = tool(Path(route.assemble[0]).resolve()) if route.assemble else nvcc
        own = shlex.split(f"{self._env.get('INCLUDES', '')} {self._env.get('SYSTEM_INCLUDES', '')}")
        self._toolkit = self._folders(own)
        named = self._folders(route.preprocess)
        self._toolkit += [folder for folder in named if (folder / "cuda_runtime.h").exists()]
        self._named = [folder for folder in named if folder not in _OF_THE_SYSTEM]

    def read(self, options: Sequence[str], cache: StageCache) -> Unit:
        route = self._route(options)

        def preprocess() -> Unit:
            for file, known in self._hashes.items():
                if digest(read_file(self._cwd / file)) != known:
                    raise CiqError(f"{file} changed during the search; restore it to resume")
            with temporary_folder() as folder, naming_wide_files(self._cwd):
                command = _inside(route.preprocess, folder)
                seconds = run(command, cwd=self._cwd, env=self._env).seconds
                data = Path(value_of(command, "-o")).read_bytes()
            return Unit({_UNIT: data}, digest(data), seconds)

        return cache.get(digest(self._snapshot, *route.preprocess), preprocess)

    def texts(self, unit: Unit) -> list[Text]:
        text = Text(_UNIT, unit.files[_UNIT], self._is_users)
        for file in text.files:
            if (self._cwd / file).is_file():
                self._hashes.setdefault(file, digest(read_file(self._cwd / file)))
        return [text]

    def compile(
        self, files: dict[str, bytes], options: Sequence[str], instance: str, limit: float | None
    ) -> Ptx:
        route = self._route(options)
        use = f"\nvoid* ciq_instance = (void*)&{instance};\n" if instance else ""
        with temporary_folder() as folder, naming_wide_files(self._cwd):
            unit = Path(value_of(_inside(route.preprocess, folder), "-o"))
            unit.write_bytes(files[_UNIT] + use.encode())
            command, ptx = _inside(route.translate, folder), Path(folder, "ciq.ptx")
            command[command.index("-o") + 1] = str(ptx)
            if "--gen_module_id_file" not in command:  # As nvcc does when there is no host pass.
                command.insert(1, "--gen_module_id_file")
            seconds = run(command, cwd=self._cwd, env=self._env, limit=limit).seconds
            return Ptx(ptx.read_text("utf-8", "replace"), seconds)

    def ptxas_options(self, options: Sequence[str]) -> list[str]:
        return options_of(self._route(options).assemble)

    def bundle(self) -> Bundle:
        """It has the files read so far, and those that other macros may lead to."""
        source, arch = self._target
        own = [
            folder  # As the arguments spell it, which may be through a link.
            for folder in self._spelled(self._route(()).preprocess)
            if folder.resolve() in self._named
            and not any(map(folder.resolve().is_relative_to, self._toolkit))
        ]
        files: dict[str, bytes] = {}
        for name in (str(source), *self._hashes):
            if (path := os.path.normpath(self._cwd / name)) not in files:
                files |= gather(Path(path), own)
        settings = Tool(self.path, self.version), self._arguments, source, arch, self._cwd
        return Bundle(partial(_arrive, *settings), files, [self._cwd, *own])

    def _route(self, options: Sequence[str]) -> Route:
        key = tuple(options)
        if key not in self._routes:
            # nvcc splits the value of -D at commas.
            escaped = [re.sub(r'([,"\\])', r"\\\1", o) if o[:2] == "-D" else o for o in options]
            listed = dry_run(self.path, [*escaped, *self._arguments], self._cwd)
            found = [r for r in listed.routes if (r.source, r.arch) == self._target]
            if not found or not found[0].preprocess:
                raise TrialError("compile_error", "with these flags nvcc makes no cubin from PTX")
            self._routes[key], self._env = found[0], {**os.environ, **listed.env}
        return self._routes[key]

    def _folders(self, command: Sequence[str]) -> list[Path]:
        return [folder.resolve() for folder in self._spelled(command)]

    def _spelled(self, command: Sequence[str]) -> list[Path]:
        """The folders that a command of the preprocessor searches for headers."""
        pairs = zip(["", *command], command, strict=False)
        words = (word for before, word in pairs if before == "-isystem" or word.startswith("-I"))
        return [self._cwd / word.removeprefix("-I") for word in words]

    def _is_users(self, file: str, system: bool) -> bool:
        """A library is the user's alike with -I and with -isystem, which CMake prefers."""
        path = (self._cwd / file).resolve()
        if any(map(path.is_relative_to, self._toolkit)):
            return False
        return not system or any(map(path.is_relative_to, self._named))


def _arrive(
    nvcc: Tool, arguments: list[str], source: Path, arch: str, cwd: Path, root: Path
) -> Nvcc:
    def moved(match: re.Match[str]) -> str:
        copy = under(root, match[2])
        return match[1] + str(copy) if copy.exists() else match[0]

    arguments = [word if word[:2] == "-D" else _ABSOLUTE.sub(moved, word) for word in arguments]
    return Nvcc(same_tool("nvcc", nvcc), arguments, under(root, source), arch, under(root, cwd))
