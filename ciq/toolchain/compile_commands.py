"""A build's `compile_commands.json`: how it runs nvcc on each file. Nothing in it is run here."""

import os
import re
import shlex
import shutil
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from ciq.core.errors import CiqError, as_words
from ciq.core.files import first_fault
from ciq.toolchain.build_options import Options, sort_options
from ciq.toolchain.front_end import read_file

NAME = "compile_commands.json"

_MAX_BYTES = 256 << 20
_MOST_RESPONSE_FILES = 100
_MOST_LISTED = 12
_OF_THE_SHELL = ("&&", "||", ";", "|", ">", "2>")
_NVCC = re.compile(r"(?!-)([^=]*/)?nvcc([_-][\w.]+)?")
_INCLUDE = re.compile(rb'#\s*include\s*[<"]([^>"\n\0]+)')


class _Entry(BaseModel):
    directory: str
    file: str
    arguments: list[str] = []
    command: str = ""
    output: str = ""


@dataclass(frozen=True)
class Command:
    """One entry. Its paths are absolute, and its command is read when it is first asked for."""

    file: Path
    directory: Path
    entry: _Entry

    @cached_property
    def words(self) -> list[str]:
        """nvcc and its arguments, without a launcher such as ccache. Empty for another compiler."""
        if "nvcc" not in " ".join([self.entry.command, *self.entry.arguments]):
            return []
        words = self.entry.arguments or as_words(f"the command of {self.file}", self.entry.command)
        found = [at for at, word in enumerate(words) if _NVCC.fullmatch(word)]
        if found[1:] and Path(words[found[0] - 1]).name == "ciq":  # `ciq nvcc` as a launcher.
            del found[0]
        return list(takewhile(lambda w: w not in _OF_THE_SHELL, words[found[0] :])) if found else []

    @cached_property
    def arguments(self) -> list[str]:
        """nvcc's arguments, with the contents of response files in their place."""
        return list(_expanded(self.words[1:], self.directory, []))

    @cached_property
    def options(self) -> Options:
        return sort_options(self.arguments, self.directory)

    @property
    def output(self) -> Path:
        return self.directory / (self.options.output or self.entry.output or f"{self.file.stem}.o")

    @property
    def nvcc(self) -> Path | None:
        """The program, if it is on this machine and is nvcc itself, not a link to a launcher."""
        name = self.words[0]
        found = shutil.which(self.directory / name if os.sep in name else name)
        return Path(found).absolute() if found and Path(found).resolve().name == "nvcc" else None


def read(path: Path) -> list[Command]:
    """Every entry of a database, or of the one in a build's folder."""
    path = path / NAME if os.path.isdir(path) else path
    if os.path.isfile(path) and path.stat().st_size > _MAX_BYTES:
        raise CiqError(f"{path} is larger than {_MAX_BYTES >> 20} MB, the limit of a {NAME}")
    try:
        entries = TypeAdapter(list[_Entry]).validate_json(read_file(path).removeprefix(BOM_UTF8))
    except ValidationError as error:
        raise CiqError(f"{path} is not a compile database: {first_fault(error)}") from None
    folders = (path.absolute().parent / entry.directory for entry in entries)
    return [Command(f / e.file, f, e) for f, e in zip(folders, entries, strict=True)]


def near(program: str) -> Path | None:
    """The database beside a program or above it, or in the working directory or its `build`."""
    folders = Path(shutil.which(program) or program).absolute().parents[:3]
    places = (folder / NAME for folder in (*folders, Path.cwd(), Path.cwd() / "build"))
    return next((place for place in places if os.path.isfile(place)), None)


def one(file: Path, directory: Path, words: Sequence[str]) -> Command:
    """The entry that would hold these."""
    entry = _Entry(directory=str(directory), file=str(file), arguments=list(words))
    return Command(file, directory, entry)


def commands_for(source: Path, database: Path, arch: str | None) -> list[Command]:
    """The commands that compile `source`, or else a file that includes it. Their flags agree.

    Where they would not, the error numbers the choices, and `database` may end in `:NUMBER`.
    """
    numbered = not os.path.exists(database) and re.fullmatch(r"(.+):(\d{1,9})", str(database))
    path = Path(numbered[1]) if numbered else database
    commands, real = read(path), os.path.realpath(source)
    own = [c for c in commands if "\0" not in str(c.file) and os.path.realpath(c.file) == real]
    usable = [command for command in own or commands if command.words]
    if not usable:
        raise CiqError(f"{path} has no command that runs nvcc" + f" on {source.name}" * bool(own))
    headers: dict[str, list[str]] = {}
    related = usable if own else [c for c in usable if _includes(c, real, headers)]
    by_flags: dict[tuple[str, ...], list[Command]] = {}
    for command in related or usable:
        by_flags.setdefault((*command.options.flags, *command.options.unfit), []).append(command)
    choices = list(by_flags.values())
    if numbered and 1 <= int(numbered[2]) <= len(choices):
        return choices[int(numbered[2]) - 1]
    left = [c for c in choices if any(arch in each.options.architectures for each in c)] or choices
    left = [choice for choice in left if "-G" not in choice[0].options.unfit] or left
    if related and not numbered and len(left) == 1:
        return left[0]
    problem = f"has {len(choices)} {'ways' if choices[1:] else 'way'} to compile {source.name}"
    if not related:
        problem = f"has no entry for {source}, nor for a file that includes it"
    raise CiqError(f"{path} {problem}; choose flags by number, as in {path}:1\n{_listed(choices)}")


def _expanded(words: Sequence[str], directory: Path, seen: list[str]) -> Iterator[str]:
    rest = iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        if name in ("--options-file", "-optf"):
            files = (value if equals else next(rest, "")).split(",")
        elif word.startswith("@"):
            files = [word[1:]]
        else:
            yield word
            continue
        for file in files:
            seen.append(file)
            if len(seen) > _MOST_RESPONSE_FILES:
                raise CiqError(f"the response file {directory / file} includes itself")
            text = os.fsdecode(read_file(directory / file).removeprefix(BOM_UTF8))
            yield from _expanded(as_words(str(directory / file), text), directory, seen)


def _includes(command: Command, wanted: str, headers: dict[str, list[str]]) -> bool:
    """Whether any `#include` leads there, whatever its `#if`. `headers` keeps each file's."""
    waiting = [str(command.file), *command.options.included]
    seen = set(waiting)
    while waiting:
        if not os.path.isfile(file := waiting.pop()):
            continue
        if os.path.realpath(file) == wanted:
            return True
        if file not in headers:
            headers[file] = list(map(os.fsdecode, _INCLUDE.findall(read_file(Path(file)))))
        for name in headers[file]:
            places = (
                os.path.join(f, name) for f in (os.path.dirname(file), *command.options.folders)
            )
            found = next(map(os.path.realpath, filter(os.path.isfile, places)), file)
            waiting += {found} - seen
            seen.add(found)
    return False


def _listed(choices: list[list[Command]]) -> str:
    """Each with its output, and the flags that not all of them have."""
    options = [choice[0].options for choice in choices]
    words = [[*each.flags, *each.unfit, *each.architectures] for each in options]
    common = set(words[0]).intersection(*words)
    rows = []
    for number, (choice, own) in enumerate(zip(choices[:_MOST_LISTED], words, strict=False), 1):
        output = os.path.relpath(choice[0].output, choice[0].directory)
        rows.append(f"{number:4}  {output}  {shlex.join(w for w in own if w not in common):.100}")
    more = [f"and {len(choices) - len(rows)} more"] * (len(choices) > len(rows))
    return "\n".join(row.rstrip() for row in [*rows, *more])
