"""The first and the last step of tuning a whole program: capturing it, and judging its swaps."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ciq.acf.model import Measurement
from ciq.capture import recorder
from ciq.capture.folder import INDEX, Capture
from ciq.capture.format import Text
from ciq.capture.store import make_private_folder
from ciq.core.errors import CiqError
from ciq.core.files import trying_to, write_whole
from ciq.programs import comparison
from ciq.programs.launcher import Launcher, ProgramError, Ran
from ciq.programs.searches import Searched
from ciq.shipping.run import PROGRAM, environment, swaps_in
from ciq.toolchain import compile_commands

CAPTURE, OUTPUTS = "capture", "outputs"

_SAVED_SHARE = 0.005
_MOST_SAVED = 24


class Report(BaseModel):
    """`program.json`, which docs/formats.md describes."""

    format: Literal["ciq-program"] = "ciq-program"
    version: Literal[1] = 1
    command: list[Text]
    swapped: list[str] = []
    left_out: dict[str, Text] = {}
    in_program: dict[str, float] = {}
    measurements: dict[str, Measurement] = {}
    readings: dict[str, dict[str, list[float]]] = {}
    varying_lines: int = 0
    changed_lines: list[tuple[str, str]] = []


def prepare(command: Sequence[str], out: Path) -> Launcher:
    """`out` must be new, or have been made for this command."""
    recorder.require_program(command)
    with trying_to("write", out):
        if (out / CAPTURE / INDEX).exists():
            if (earlier := Capture(out / CAPTURE).index.command) != _as_recorded(command):
                raise CiqError(
                    f"{out} belongs to another command, {' '.join(earlier)}; name a new one"
                )
        elif out.exists() and {*os.listdir(out)} - {CAPTURE, OUTPUTS}:
            raise CiqError(f"{out} is not empty; name a new folder")
        shutil.rmtree(out / OUTPUTS, ignore_errors=True)
    make_private_folder(out / OUTPUTS)
    return Launcher(command, out / OUTPUTS)


def capture(
    command: Sequence[str], out: Path, launcher: Launcher, database: Path | None, named: bool
) -> tuple[Capture, Ran]:
    """Also returns the first run. That only ranks, so that the second need not
    save cold kernels, unless one of those may be `named`."""
    ran, folder = launcher.warmed("ranking"), out / CAPTURE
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
            compile_commands=database or compile_commands.near(command[0]),
            only=None if named else set(hot[-_MOST_SAVED:]),
            streams=streams,
        )
    launcher.require_success(captured.index.exit_status, output)
    return captured, ran


def judge(
    command: Sequence[str],
    out: Path,
    launcher: Launcher,
    first: Ran,
    searched: Sequence[Searched],
    until: float,
) -> Report:
    """Runs the program with and without the winners, and writes what `ciq run` is to leave out.

    A kernel that won alone can lose in its program, whose caches are in another state.
    """
    report, winners = Report(command=list(command)), {}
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
        ratios = comparison.in_program(launcher, swapping(), first) if winners else {}
        report.in_program = {
            n: ratios[symbol] for n, (symbol, _) in winners.items() if symbol in ratios
        }
        slower = [name for name, ratio in report.in_program.items() if ratio >= 1]
        leave_out(slower, "it is no faster in the program")
        if winners:
            found = comparison.compare(launcher, swapping(), first, until)
            report.measurements, report.readings = found.figures, found.readings
            report.varying_lines, report.changed_lines = found.varying_lines, found.changed
            times = (found.figures[name] for name in (comparison.GPU_TIME, comparison.WALL_TIME))
            if any(figure.verdict == "worse" for figure in times):
                leave_out(list(winners), "the program is slower with its swaps")
    except ProgramError:
        leave_out(list(winners), "the program failed while its swaps were compared")
        write_whole(out / PROGRAM, report.model_dump_json(indent=1))
        raise
    report.swapped = list(winners)
    write_whole(out / PROGRAM, report.model_dump_json(indent=1))
    return report


def _as_recorded(command: Sequence[str]) -> list[str]:
    return Report(command=list(command)).command
