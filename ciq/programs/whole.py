"""The first and the last step of tuning a whole program: capturing it, and judging its swaps."""

import os
import shlex
import shutil
from collections.abc import Sequence
from hashlib import file_digest
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ciq.acf.model import Measurement
from ciq.capture import recorder
from ciq.capture.folder import INDEX, Capture
from ciq.capture.format import Text
from ciq.capture.store import make_private_folder
from ciq.core.errors import CiqError
from ciq.core.files import read_versioned, trying_to, write_whole
from ciq.programs import comparison
from ciq.programs.launcher import Launcher, ProgramError, Ran
from ciq.programs.searches import Searched
from ciq.runs.record import RECORD
from ciq.shipping.run import PROGRAM, environment, swaps_in
from ciq.toolchain import compile_commands

CAPTURE, OUTPUTS = "capture", "outputs"

_SAVED_SHARE = 0.005
_MOST_SAVED = 24
_MAX_REPORT_BYTES = 64 << 20
_HUNG_SECONDS, _HUNG_RATIO = 60.0, 10


class Report(BaseModel):
    """`program.json`, which docs/formats.md describes."""

    format: Literal["ciq-program"] = "ciq-program"
    version: Literal[1] = 1
    command: list[Text]
    executable: str = ""
    compile_commands: Text | None = None
    swapped: list[str] = []
    left_out: dict[str, Text] = {}
    in_program: dict[str, float] = {}
    measurements: dict[str, Measurement] = {}
    readings: dict[str, dict[str, list[float]]] = {}
    saved_launches: int = 0
    varying_lines: int = 0
    changed_lines: list[tuple[str, str]] = []

    def write(self, out: Path) -> None:
        write_whole(out / PROGRAM, self.model_dump_json(indent=1))

    @classmethod
    def read(cls, out: Path) -> "Report":
        return read_versioned(out / PROGRAM, cls, "ciq-program", 1, _MAX_REPORT_BYTES)


def prepare(command: Sequence[str], out: Path, database: Path | None) -> Launcher:
    """`out` must be new, or have been made for this command. Until `judge` has ended, its report
    lets `ciq run` swap nothing."""
    recorder.require_program(command)
    database = database or compile_commands.near(command[0])
    executable = shutil.which(command[0]) or command[0]
    with trying_to("read", Path(executable)), open(executable, "rb") as file:
        report = Report(
            command=list(command),
            executable=file_digest(file, "sha256").hexdigest(),
            compile_commands=str(database.absolute()) if database else None,
        )
    with trying_to("write", out):
        if (out / PROGRAM).exists():
            _take_over(out, Report.read(out), report)
        elif out.exists() and os.listdir(out):
            raise CiqError(f"{out} is not empty; name a new folder")
        out.mkdir(parents=True, exist_ok=True)
    report.write(out)
    make_private_folder(out / OUTPUTS)
    return Launcher(command, out / OUTPUTS)


def _take_over(out: Path, earlier: Report, now: Report) -> None:
    """A capture of another build is made again, unless some search rests on it."""
    changes = {
        f"another command, {shlex.join(earlier.command)}": earlier.command != now.command,
        f"another build of {now.command[0]}": earlier.executable != now.executable,
        "another compile database": earlier.compile_commands != now.compile_commands,
    }
    if change := next((text for text, differs in changes.items() if differs), None):
        if any(out.glob(f"*/{RECORD}")):
            raise CiqError(f"{out} belongs to {change}; name a new folder")
        shutil.rmtree(out / CAPTURE, ignore_errors=True)
    shutil.rmtree(out / OUTPUTS, ignore_errors=True)


def capture(
    command: Sequence[str], out: Path, launcher: Launcher, named: bool
) -> tuple[Capture, Ran]:
    """Also returns the first run. That only ranks, so that the second need not
    save cold kernels, unless one of those may be `named`."""
    ran, folder = launcher.warmed("ranking"), out / CAPTURE
    database = Report.read(out).compile_commands
    if (folder / INDEX).exists() and (earlier := Capture(folder)).index.exit_status == 0:
        return earlier, ran
    if not ran.kernels:
        raise CiqError(f"{command[0]} launched no kernel")
    least = _SAVED_SHARE * sum(ran.kernels.values())
    hot = sorted((n for n, s in ran.kernels.items() if s >= least), key=ran.kernels.__getitem__)
    shutil.rmtree(folder, ignore_errors=True)
    with launcher.streams("capturing") as (streams, output):
        captured = recorder.capture(
            command,
            folder,
            compile_commands=Path(database) if database else None,
            only=None if named else set(hot[-_MOST_SAVED:]),
            streams=streams,
            variables=launcher.variables,
        )
    launcher.require_success(captured.index.exit_status, output)
    return captured, ran


def judge(
    out: Path, launcher: Launcher, first: Ran, searched: Sequence[Searched], until: float
) -> Report:
    """Runs the program with and without the winners, and writes what `ciq run` is to swap.

    A kernel that won alone can lose in its program, whose caches are in another state.
    """
    report, winners = Report.read(out), {}
    launcher.most_seconds = _HUNG_SECONDS + _HUNG_RATIO * first.seconds
    for each in searched:
        name = each.share.folder
        if swaps := swaps_in([out / name], lambda reason: None):
            winners[name] = each.share.kernel.name, swaps[0]

    def swapping() -> dict[str, str]:
        return environment([swap for _, swap in winners.values()])

    def leave_out(names: Sequence[str], reason: str) -> None:
        for name in names:
            del winners[name]
            report.left_out[name] = reason

    try:
        ratios, tuned = (
            comparison.in_program(launcher, swapping(), first) if winners else ({}, first)
        )
        for name, (symbol, _) in list(winners.items()):
            if reason := tuned.why_not_swapped(symbol):
                leave_out([name], f"it is {reason}")
        report.in_program = {
            n: ratios[symbol] for n, (symbol, _) in winners.items() if symbol in ratios
        }
        slower = [name for name, ratio in report.in_program.items() if ratio >= 1]
        leave_out(slower, "it is no faster in the program")
        if winners:
            found = comparison.compare(launcher, swapping(), first, until)
            report.measurements, report.readings = found.figures, found.readings
            report.saved_launches = found.saved_launches
            report.varying_lines, report.changed_lines = found.varying_lines, found.changed
            times = (found.figures[name] for name in (comparison.GPU_TIME, comparison.WALL_TIME))
            if any(figure.verdict == "worse" for figure in times):
                leave_out(list(winners), "the program is slower with its swaps")
    except ProgramError:
        leave_out(list(winners), "the program failed while its swaps were compared")
        report.write(out)
        raise
    report.swapped = list(winners)
    report.write(out)
    return report
