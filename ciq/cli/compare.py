"""`ciq compare`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import ciq
from ciq.cli.common import output
from ciq.cli.scale import Gpus, Ray, scale


def compare(
    study: Annotated[Path, Argument(help="A TOML file of workloads, algorithms and seeds.")],
    out: Annotated[Path | None, Option(help="By default, runs/ and the file's name.")] = None,
    workers: Annotated[int | None, Option(help="Replays at once. By default, all cores.")] = None,
    gpus: Gpus = None,
    ray: Ray = None,
) -> None:
    """Compare search algorithms, with statistics, tables and figures. The same command resumes."""
    from rich.markdown import Markdown

    from ciq.cli.study_file import read_study
    from ciq.studies.tables import MAIN, medians

    try:
        out = out or Path("runs", study.stem)
        comparison = ciq.compare(**read_study(study), out=out, workers=workers, **scale(gpus, ray))
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command resumes.", err=True)
        raise typer.Exit(130) from None
    output(Markdown(medians(comparison, MAIN).markdown()))
    typer.echo(f"Results: {comparison.path} (see tables/ and figures/)")
