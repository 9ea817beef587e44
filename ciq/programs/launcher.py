"""Running the user's program again and again, with its output in files."""

import os
import re
import stat
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ciq.capture import library, startup
from ciq.capture.program import run_program
from ciq.capture.records import read_records
from ciq.core.cleanup import temporary_folder
from ciq.core.errors import CiqError
from ciq.core.files import trying_to

_TAIL_BYTES = 600
_KEEP_CHOICES = "TRITON_CACHE_AUTOTUNING"


class ProgramError(CiqError):
    """The program did not exit with status 0."""


@dataclass(frozen=True)
class Ran:
    """`output` is the file with its standard output. `kernels` has GPU time and `counts` launches,
    by symbol."""

    seconds: float
    output: Path
    kernels: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)

    @property
    def launches(self) -> int:
        return sum(self.counts.values())

    def why_not_swapped(self, symbol: str) -> str | None:
        """What the swap library said at exit, if no process has swapped the kernel."""
        said = self.output.with_suffix(".err").read_text(errors="replace")
        lines = re.findall(rf"ciq: {re.escape(symbol)}: ((?:not )?swapped.*)", said)
        return lines[0] if lines and all(line.startswith("not") for line in lines) else None


class Launcher:
    """Each run reads the standard input from its start if that is a file, and else gets none."""

    def __init__(self, command: Sequence[str], folder: Path) -> None:
        self._command, self._folder = command, folder
        self.most_seconds: float | None = None
        self.variables = {_KEEP_CHOICES: os.environ.get(_KEEP_CHOICES, "1")}
        """Those of every run, so that Triton's autotuner chooses alike in all."""
        self._counts: dict[str, int] = defaultdict(int)

    def run(self, label: str, variables: Mapping[str, str]) -> Ran:
        with self.streams(label) as (streams, output):
            start = time.perf_counter()
            variables = {**self.variables, **variables}
            status = run_program(self._command, variables, streams, self.most_seconds)
            seconds = time.perf_counter() - start
        if status and self.most_seconds and seconds >= self.most_seconds:
            raise ProgramError(f"{self._command[0]} was killed after {seconds:.0f} s; see {output}")
        self.require_success(status, output)
        return Ran(seconds, output)

    def timed(self, label: str, variables: Mapping[str, str]) -> Ran:
        """With its kernels timed as for a ranking, which slows its launches a little."""
        recording = library.preloading(library.build("record"))
        if swapping := variables.get("LD_PRELOAD"):  # The first library hands on to the second.
            recording["LD_PRELOAD"] += f" {swapping.split()[-1]}"
        with temporary_folder() as raw:
            ran = self.run(label, {**variables, **recording, "CIQ_CAPTURE": str(raw)})
            records = read_records(raw).values()
        kernels: dict[str, float] = defaultdict(float)
        counts: dict[str, int] = defaultdict(int)
        for record in records:
            kernels[record.name] += record.seconds
            counts[record.name] += sum(tally.launches for tally in record.tallies)
        return Ran(ran.seconds, ran.output, dict(kernels), dict(counts))

    def warmed(self, label: str) -> Ran:
        """A timed run of the original. A program with Triton runs twice, since at first it may
        time its configs; from then on, it takes those choices from Triton's cache."""
        with temporary_folder() as folder:
            ran = self.timed(label, startup.variables(startup.MARK, folder / "triton"))
            return self.timed(label, {}) if (folder / "triton").exists() else ran

    @contextmanager
    def streams(self, label: str) -> Iterator[tuple[dict[str, Any], Path]]:
        self._counts[label] += 1
        output = self._folder / f"{label}-{self._counts[label]}.out"
        is_file = stat.S_ISREG(os.fstat(0).st_mode)
        if is_file:
            os.lseek(0, 0, os.SEEK_SET)
        with (
            trying_to("write", output),
            open(output, "wb") as out,
            open(output.with_suffix(".err"), "wb") as err,
        ):
            yield (
                {"stdin": 0 if is_file else subprocess.DEVNULL, "stdout": out, "stderr": err},
                output,
            )

    def require_success(self, status: int | None, output: Path) -> None:
        if status:
            said = output.with_suffix(".err").read_bytes().strip() or output.read_bytes().strip()
            how = f"status {status}" if status > 0 else f"signal {-status}"
            tail = said[-_TAIL_BYTES:].decode(errors="replace")
            raise ProgramError(f"{self._command[0]} ended with {how}; see {output}\n{tail}".strip())
