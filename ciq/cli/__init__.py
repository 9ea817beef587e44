"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import signal
import sys
from typing import Annotated

import typer

import ciq
from ciq.cli import capture, doctor, report, run, shipping, tune, verify
from ciq.core.errors import CiqError

_AS_GIVEN = {"allow_extra_args": True, "ignore_unknown_options": True}

app = typer.Typer(
    help="Tune the GPU compiler to one kernel, for runtime, compile time and energy.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (tune.demo, tune.tune, report.show, verify.explain, verify.verify, doctor.doctor):
    app.command()(command)
app.command()(report.report)
app.command()(tune.compare)
for wrapper in (capture.capture, run.run):
    app.command(context_settings={"allow_interspersed_args": False})(wrapper)
app.command()(shipping.export)
for compiler in (shipping.nvcc, shipping.ptxas):
    app.command(context_settings=_AS_GIVEN, options_metavar="ARGUMENTS...")(compiler)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"ciq {ciq.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="ciq")
    except CiqError as error:
        print(f"ciq: error: {error}", file=sys.stderr)
        sys.exit(2)
