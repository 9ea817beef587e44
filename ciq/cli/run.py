"""`ciq run`."""

import os
import shlex
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ciq.cli.common import warn
from ciq.core.errors import CiqError, describe


def run(
    apply_controls: Annotated[
        list[Path], Option(metavar="RUNS", help="A folder of runs, one run, or an ACF. Repeat it.")
    ],
    program: Annotated[
        list[str] | None, Argument(metavar="-- PROGRAM ARGS...", show_default=False)
    ] = None,
) -> None:
    """Run a program with its tuned kernels swapped in.

    Without a program, print the environment variables that do the same without Python.
    """
    from ciq.shipping.run import environment, swaps_in

    if not program:
        if not (swaps := swaps_in(apply_controls, warn)):
            raise CiqError("there is no kernel to swap")
        return typer.echo(assignments(environment(swaps)))
    variables = {}
    try:
        if swaps := swaps_in(apply_controls, warn):
            variables = environment(swaps)
    except Exception as error:  # Whatever fails in ciq, the program runs.
        warn(f"no kernel is swapped: {error if isinstance(error, CiqError) else describe(error)}")
    sys.stderr.flush()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which is inherited.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(program[0], program, {**os.environ, **variables})
    except OSError as error:
        raise CiqError(f"cannot run {program[0]}: {error.strerror}") from None


def assignments(variables: Mapping[str, str]) -> str:
    """A line for each, which both a shell and systemd's EnvironmentFile read."""
    return "\n".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
