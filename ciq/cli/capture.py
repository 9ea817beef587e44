"""`ciq capture`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ciq.core.errors import CiqError

if TYPE_CHECKING:
    from ciq.capture.folder import Capture
    from ciq.capture.format import Kernel

_ROWS = 20
_NAME_WIDTH = 60


def capture(
    program: Annotated[list[str], Argument(metavar="-- PROGRAM ARGS...", show_default=False)],
    out: Annotated[Path, Option(help="A new folder. It will hold the program's data.")],
    compile_commands: Annotated[
        Path | None, Option(help="The build's compile_commands.json, to find kernels' source.")
    ] = None,
    max_gb: Annotated[
        float, Option(help="The most GPU memory to keep. With 0, kernels are only ranked.")
    ] = 16,
    check: Annotated[
        bool, Option("--check", help="Replay a launch of each listed kernel, and compare.")
    ] = False,
) -> None:
    """Run a program, rank its kernels by GPU time, and save launches of them."""
    from ciq.capture import recorder
    from ciq.capture.program import exit_as

    if not 0 <= max_gb < 1e9:
        raise CiqError(f"--max-gb must be a number of at least 0, not {max_gb}")
    captured = recorder.capture(
        program, out, compile_commands=compile_commands, max_bytes=round(max_gb * 1e9)
    )
    if captured.kernels:
        print_kernels(captured, check)
    else:
        typer.echo("ciq: saw no kernel launch", err=True)
    exit_as(captured.index.exit_status or 0)


def print_kernels(captured: "Capture", check: bool) -> None:
    """On the standard error, since the standard output is the program's."""
    from rich.console import Console
    from rich.table import Column, Table

    from ciq.capture import triton
    from ciq.capture.records import MAX_SHAPES
    from ciq.ptx.names import readable

    numbers = ("share", "GPU ms", "launches", "shapes", "saved")
    table = Table(
        Column("", justify="right"),
        Column("kernel", max_width=_NAME_WIDTH, no_wrap=True),
        *(Column(title, justify="right", min_width=len(title)) for title in numbers),
        "can be tuned",
        box=None,
        pad_edge=False,
    )
    for place, kernel in enumerate(captured.kernels[:_ROWS], 1):
        saved = triton.read(captured.folder, kernel.triton) if kernel.triton else kernel
        table.add_row(
            str(place),
            readable(kernel.name),
            f"{kernel.seconds / captured.seconds:.1%}" if kernel.seconds else "-",
            f"{kernel.seconds * 1e3:,.3f}" if kernel.seconds else "not timed",
            f"{kernel.launches:,}",
            f"{len(kernel.shapes)}{'+' * (len(kernel.shapes) >= MAX_SHAPES)}",
            str(len(saved.samples)),
            _tunability(captured, kernel, check),
        )
    width = None if sys.stderr.isatty() else 200
    console = Console(stderr=True, width=width, highlight=False, markup=False, emoji=False)
    console.print(table)
    if rest := captured.kernels[_ROWS:]:
        milliseconds = sum(kernel.seconds or 0 for kernel in rest) * 1e3
        console.print(f"and {len(rest)} more, with {milliseconds:,.3f} ms together")
    console.print(f"Captured in {captured.folder}")


def _tunability(captured: "Capture", kernel: "Kernel", check: bool) -> str:
    from ciq.capture.replay import check_replay

    if not kernel.tunable_from:
        return f"no: {kernel.obstacle}"
    if kernel.tunable_from == "triton":
        return "from Triton"
    origin = {"source": "from source", "ptx": "from PTX"}[kernel.tunable_from]
    if not check:
        return origin
    verdict = check_replay(captured, kernel, kernel.samples[0])
    if verdict.outcome == "same":
        return f"{origin}; replays exactly"
    if verdict.outcome == "varies":
        return f"{origin}; its result varies from run to run ({verdict.detail})"
    return f"no: in a replay, {verdict.detail}"
