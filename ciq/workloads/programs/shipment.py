"""What goes beside a program's ACF: the files that were measured, and a script that builds them."""

import io
import shlex
import tarfile
from collections.abc import Mapping
from pathlib import Path

from ciq.workloads.programs import contents
from ciq.workloads.programs.builder import Program

MOST_ARCHIVED = 256 << 20

_START = """#!/bin/sh
# Builds a tuned program into the folder that you name. Run it where the search ran its commands.
set -e
mkdir -p -- "${1:?name a folder for the build}"
out=$(CDPATH= cd -- "$1" && pwd)
"""


def script(program: Program, checksums: Mapping[str, str]) -> bytes:
    """The exact commands. They end with a check of the files that have `checksums`."""
    lines = [step.script() for step in program.steps if step.words]
    lines.append("# It was measured as: " + program.run.script().replace("\n", "\n# "))
    if entries := [f"{code}  {name}" for name, code in checksums.items() if name.isprintable()]:
        listed = "".join(f"  {shlex.quote(entry)} \\\n" for entry in entries)
        complaint = '{ echo "$0: this is not what was measured" >&2; exit 1; }'
        check = f"printf '%s\\n' \\\n{listed}  | sha256sum -c >/dev/null || {complaint}"
        lines += ['cd "$out"', check]
    return (_START + "".join(f"{line}\n" for line in lines)).encode(errors="surrogateescape")


def archive(folder: Path) -> bytes:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name in contents.listing(folder):
            tar.add(folder / name, name, recursive=False, filter=anonymous)
    return data.getvalue()
