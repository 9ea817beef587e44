"""`ciq tune` of a capture, and of a whole program."""

import os
import shlex
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import typer
from rich import box
from rich.table import Table
from rich.text import Text

from ciq.acf.model import Measurement
from ciq.capture.folder import Capture
from ciq.cli.capture import print_kernels
from ciq.cli.common import output, warn
from ciq.cli.run import assignments
from ciq.core.errors import CiqError, positive_number, whole_number
from ciq.core.objective import show
from ciq.measure import bandwidth, hardware
from ciq.programs import comparison, whole
from ciq.programs.searches import Searched, Searches, search_all
from ciq.programs.shares import Machine, share_out
from ciq.runs.directory import new_folder
from ciq.runs.record import RECORD
from ciq.shipping.run import environment, swaps_in

_SECONDS = 280.0
_LEAST_SEARCH = 90.0  # Unless the user has set a limit.
_PLANNED_ROUNDS = 8
_COMPARING_SHARE = 0.2
_STARTING = 3.0  # Seconds before a search's own clock starts.
_TITLES = {comparison.GPU_TIME: "GPU time", comparison.WALL_TIME: "wall time"}


@dataclass(frozen=True)
class Request:
    """`kernel` has keyword arguments of CapturedKernel, and `search` those of `ciq.tune`."""

    out: Path | None
    top: int | None
    named: str | None
    workers: int | None
    time_limit: float | None
    kernel: dict[str, Any]
    search: dict[str, Any]

    def __post_init__(self) -> None:
        if self.top is not None and self.named is not None:
            raise CiqError("give --top or --kernel, not both")
        for name, value in (("--top", self.top), ("--workers", self.workers)):
            whole_number(name, 1 if value is None else value)
        positive_number("--time-limit", 1 if self.time_limit is None else self.time_limit)


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        _say("Stopped. The same command resumes.")
        raise typer.Exit(130) from None


@_resumable()
def tune_capture(folder: Path, request: Request) -> None:
    capture = Capture(folder)
    out = request.out or new_folder(folder.absolute().name)
    if (out / RECORD).exists():
        raise CiqError(f"{out} is one run; a capture needs a folder for a run of each kernel")
    searched = _search(capture, out, request)
    _print_kernels(searched, None)
    _finish(out, capture.index.command, searched)


@_resumable()
def tune_program(command: list[str], database: Path | None, request: Request) -> None:
    end = time.monotonic() + (request.time_limit or _SECONDS)
    try:
        hardware.find_gpu()
    except CiqError as error:
        raise CiqError(f"tuning a program needs a GPU, and {error}") from None
    out = request.out or new_folder(Path(command[0]).name)
    launcher = whole.prepare(command, out, database)
    _say(f"Capturing {shlex.join(command)}; its output goes to {out / whole.OUTPUTS}")
    capture, first = whole.capture(command, out, launcher, request.named is not None)
    print_kernels(capture, check=False)
    least, planned = (
        comparison.seconds_needed(first, n) for n in (comparison.LEAST_ROUNDS, _PLANNED_ROUNDS)
    )
    left = end - time.monotonic()
    left -= max(least, min(planned, _COMPARING_SHARE * left))
    if request.time_limit is None:
        left = max(left, _LEAST_SEARCH)
    elif left <= _STARTING:
        raise CiqError(
            f"--time-limit leaves no time to search, since the program takes {first.seconds:.3g} s "
            "and is run 9 times or more; the same command with "
            f"{request.time_limit - left + 60:.0f} or more goes on from the capture"
        )
    searched = _search(capture, out, replace(request, time_limit=left))
    _say("Running the program with and without the winners")
    report = whole.judge(out, launcher, first, searched, end)
    _print_kernels(searched, report)
    _print_program(report)
    _finish(out, command, searched, report.left_out)


def _search(capture: Capture, out: Path, request: Request) -> list[Searched]:
    cores = request.workers or max(1, len(os.sched_getaffinity(0)) - 1)
    machine = Machine(cores, bandwidth.peak_rate(), bandwidth.capacity())
    shares = share_out(capture, machine, request.top, request.named)
    limit = request.time_limit
    if limit and len(shares) > 1:
        limit = max(limit - _STARTING, limit / 2)
    settings = request.search | {"time_limit": limit}
    searches = Searches(capture.folder.absolute(), out.absolute(), request.kernel, settings)
    covered = sum(share.of_time for share in shares)
    _say(
        f"Tuning {len(shares)} of {len(capture.kernels)} kernels, with {covered:.0%} of their time"
    )
    return search_all(searches, shares, lambda each: _say(f"{each.share.folder}: {_result(each)}"))


def _finish(
    out: Path, command: Sequence[str], searched: Sequence[Searched], left_out: Collection[str] = ()
) -> None:
    if all(each.failure for each in searched):
        raise CiqError(
            f"no kernel could be tuned; {searched[0].share.folder}: {searched[0].failure}"
        )
    searched = [each for each in searched if each.share.folder not in left_out]
    finalists = ((e.share.folder, f) for e in searched if e.record for f in e.record.finalists)
    if acfs := [f"  {out / name / f.build_acf}" for name, f in finalists if f.build_acf]:
        typer.echo("\n".join(["For ciq nvcc:", *acfs]))
    notes = ((e.share.folder, note) for e in searched if e.record for note in e.record.notes)
    for name, note in notes:
        if "ciq nvcc" in note and not note.startswith("the ACF"):
            typer.echo(f"{name}: {note}")
    if swaps := swaps_in([out], lambda reason: None):
        words = ["ciq", "run", f"--apply-controls={out}", "--", *command]
        typer.echo(f"To run it tuned:\n  {shlex.join(words)}\nor, without Python, set:")
        typer.echo("  " + assignments(environment(swaps)).replace("\n", "\n  "))
    else:
        typer.echo("There is no kernel for ciq run to swap.")
    typer.echo(f"Each kernel's run is in {out}; see one with ciq show.")


def _print_kernels(searched: Sequence[Searched], report: whole.Report | None) -> None:
    table = Table("kernel", "share", "from", "speed-up alone", box=box.SIMPLE_HEAD)
    if report:
        table.add_column("in the program")
    for each in searched:
        share, record = each.share, each.record
        origin = record.workload["toolchain"]["front_end"] if record else ""
        cells = [share.folder, f"{share.of_time:.1%}", origin, _result(each)]
        if report:
            ratio = report.in_program.get(share.folder)
            reason = report.left_out.get(share.folder)
            parts = ratio and f"{1 / ratio:.2f}", reason and f"left out: {reason}"
            cells.append(", ".join(part for part in parts if part))
        table.add_row(*map(Text, cells))
    output(table)


def _print_program(report: whole.Report) -> None:
    if not report.measurements:
        return
    rounds = len(report.readings["tuned"][comparison.WALL_TIME])
    title = f"The whole program, in {rounds} rounds, with 95% intervals"
    table = Table("", "original", "tuned", "original over tuned", box=box.SIMPLE_HEAD, title=title)
    table.title_justify = "left"
    for name in (*_TITLES, comparison.ENERGY):
        if (figure := report.measurements.get(name)) and figure.default:
            values = (show(each.value, figure.unit) for each in (figure.default, figure))
            table.add_row(_TITLES.get(name, name), *values, _gain(figure))
    output(table)
    if comparison.ENERGY not in report.measurements:
        typer.echo("Energy was not measured: NVML cannot read this GPU's counter.")
    if report.saved_launches:
        typer.echo(
            f"The original makes {report.saved_launches:,} more launches, as when an autotuner "
            "times its configs at each start. The figures include them; a longer run gains less."
        )
    for before, after in report.changed_lines:
        warn(f"the tuned program prints {after[:200]!r}, where the original has {before[:200]!r}")
    if report.changed_lines:
        warn("if that is a result and not a time, check it; rounding may differ, but for --exact")
    else:
        but = f", but for the lines that vary in the original's runs too ({report.varying_lines})"
        typer.echo(f"Its standard output is the same{but * bool(report.varying_lines)}.")


def _result(searched: Searched) -> str:
    if searched.failure:
        return f"failed: {searched.failure}"
    if not (best := searched.best):
        return "not confirmed in time; the same command goes on"
    if best.verdict == "better":
        return _gain(best)
    assert searched.record is not None
    if searched.record.state == "stopped":
        return f"no gain in the time given (trials: {searched.record.confirmed_trials})"
    return "nothing beat the program's own"


def _gain(figure: Measurement) -> str:
    if not (ratio := figure.ratio):
        return "-"
    tie = ", a tie" * (figure.verdict == "tie")
    return f"{1 / ratio.value:.3f} ({1 / ratio.high:.3f} to {1 / ratio.low:.3f}){tie}"


def _say(message: str) -> None:
    typer.echo(message, err=True)
