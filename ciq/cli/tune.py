"""The commands that search: `ciq demo`, `ciq tune` and `ciq compare`."""

import json
import shutil
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import ciq
from ciq.cli.common import load_workload, output
from ciq.cli.report import show
from ciq.core.errors import CiqError

DEMO = Path(__file__).with_name("demo_files") / "workload.py"
_DEMO_BUDGET = 128
_DEMO_SECONDS = 120

Out = Annotated[Path | None, Option(help="The run directory. By default, a new one under runs/.")]
Algorithm = Annotated[str, Option(help="surrogate, nsga2, nsga3, smsemoa, tpe, ga or random.")]
Objectives = Annotated[
    list[str] | None, Option(help="Names, separated by commas; the first is the main one.")
]
Seed = Annotated[int, Option(help="One seed gives one search.")]
Workers = Annotated[int | None, Option(help="Builds at once. By default, all cores for a kernel.")]
Gpus = Annotated[
    str | None, Option(metavar="N|all", help="GPUs to measure on. By default one; on Ray, all.")
]
Ray = Annotated[
    str | None, Option(metavar="HOST:PORT|auto", help="The Ray cluster to build and measure on.")
]


def demo(
    out: Out = None,
    algorithm: Algorithm = "surrogate",
    objectives: Objectives = None,
    budget: Annotated[int, Option(help="Distinct configurations to try.")] = _DEMO_BUDGET,
    seed: Seed = 0,
    workers: Workers = None,
    program: Annotated[
        bool, Option("--program", help="Tune only the whole program, which needs a GPU and nvcc.")
    ] = False,
) -> None:
    """Tune a built-in RMSNorm kernel, with or without a GPU.

    With a GPU and nvcc, and with no --out or --objectives, then tune a whole program.
    """
    from ciq.kernels.job import BY_COMPILING
    from ciq.measure.hardware import find_gpu

    names = _split(objectives)
    search = {"algorithm": algorithm, "budget": budget, "seed": seed}
    if program:
        return _demo_program(out, workers, search | {"objectives": names or ["runtime"]})
    try:
        find_gpu()
    except CiqError as error:
        if names is None:
            names = list(BY_COMPILING)
            typer.echo(f"No GPU ({error}). Tuning with the real compiler for: {', '.join(names)}.")
    settings = {"objectives": names, "budget": budget, "seed": seed, "workers": workers}
    _tune(load_workload(DEMO), algorithm, out=out, **settings)
    if out is None and names is None:
        try:
            _demo_program(None, workers, search | {"objectives": ["runtime"]})
        except CiqError as error:
            typer.echo(f"The demo of a whole program is left out: {error}")


def _demo_program(out: Path | None, workers: int | None, search: dict[str, Any]) -> None:
    from ciq.cli import demo_program, program
    from ciq.runs.directory import make_folder, new_folder

    demo_program.compile_command(Path())  # Before any folder is made.
    folder = out or new_folder("program")
    make_folder(folder)
    built, runs = folder.absolute() / "program", folder / "runs"
    demo_program.build(built)
    typer.echo(f"\nciq tune --out {runs} --time-limit {_DEMO_SECONDS} -- {built}", err=True)
    request = program.Request(runs, None, None, workers, _DEMO_SECONDS, {}, search)
    program.tune_program([str(built)], None, request)


def tune(
    subject: Annotated[
        list[str],
        Argument(
            metavar="FILE | CAPTURE | -- PROGRAM ARGS...",
            help="A .py file that defines `workload`, a .cu or .ptx, a capture, or a command.",
            show_default=False,
        ),
    ],
    out: Out = None,
    algorithm: Algorithm = "surrogate",
    objectives: Objectives = None,
    budget: Annotated[
        int | None, Option(help="Distinct configurations to try; 488 if not set.")
    ] = None,
    seed: Seed = 0,
    timeout: Annotated[float | None, Option(help="Seconds for one trial.")] = None,
    time_limit: Annotated[float | None, Option(help="Seconds for the whole command.")] = None,
    workers: Workers = None,
    gpus: Gpus = None,
    ray: Ray = None,
    compile_only: Annotated[
        bool, Option("--compile-only", help="Run nothing: tune what the compiler reports.")
    ] = False,
    arch: Annotated[str | None, Option(help="Such as sm_90. By default, the GPU's.")] = None,
    kernel: Annotated[
        str | None, Option(help="Which one to tune: a part of its name, or its number.")
    ] = None,
    top: Annotated[int | None, Option(help="How many of a program's kernels to tune.")] = None,
    exact: Annotated[
        bool, Option("--exact", help="A program's kernels must give the same bits, floats too.")
    ] = False,
    flags: Annotated[str, Option(help="The base flags of a .cu or .ptx, as one string.")] = "",
    compile_commands: Annotated[
        Path | None, Option(help="The build's compile_commands.json, for its sources and flags.")
    ] = None,
    assume: Annotated[list[str] | None, Option(help="Such as no_alias or fast_math.")] = None,
    whole_module: Annotated[
        bool,
        Option("--whole-module", help="Allow options that also change a file's other kernels."),
    ] = False,
    alone: Annotated[
        bool, Option("--alone", help="The kernel will be shipped in a cubin of its own.")
    ] = False,
    start_from: Annotated[
        list[str] | None,
        Option(metavar="RUN|ACF|JSON", help="What to try right after the default. Repeat it."),
    ] = None,
    patience: Annotated[
        int | None, Option(help="End after this many trials without a better front.")
    ] = None,
    limits: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="An objective's worst acceptable value, in s, J or B."),
    ] = None,
) -> None:
    """Tune a program's hottest kernels, or one workload, and save the confirmed fronts as ACFs.

    The same command resumes.
    """
    from ciq.kernels.job import BY_COMPILING, ON_THE_GPU, Kernel

    file, names = Path(subject[0]), _split(objectives)
    if compile_only and (wrong := [name for name in names or () if name in ON_THE_GPU]):
        raise CiqError(
            f"{wrong[0]} needs a GPU, but --compile-only runs nothing; "
            f"choose from: {', '.join(BY_COMPILING)}"
        )
    names = names or (list(BY_COMPILING) if compile_only else None)
    settings: dict[str, Any] = {"objectives": names, "budget": budget, "seed": seed}
    settings |= {"timeout": timeout, "patience": patience, "limits": _limits(limits)}
    settings |= {"start_from": list(map(_start, start_from or ())), "gpus": _gpus(gpus)}
    is_capture = len(subject) == 1 and file.is_dir()
    if is_capture or _is_command(subject, compile_only):
        from ciq.cli import program

        unfit = {"--flags": flags, "--arch": arch, "--whole-module": whole_module, "--alone": alone}
        unfit |= {"--ray": ray, "--compile-only": compile_only and not is_capture}
        unfit |= {"--compile-commands": bool(compile_commands) and is_capture}
        if given := [name for name, value in unfit.items() if value]:
            raise CiqError(f"{given[0]} is not for a {'capture' if is_capture else 'program'}")
        checks = {"assume": _split(assume) or (), **({"rtol": 0, "atol": 0} if exact else {})}
        settings |= {"algorithm": algorithm, "objectives": names or ["runtime"]}
        request = program.Request(out, top, kernel, workers, time_limit, checks, settings)
        if is_capture:
            return program.tune_capture(file, request)
        return program.tune_program(subject, compile_commands, request)
    if top is not None or exact:
        raise CiqError("--top and --exact are for a program or a capture")
    if file.suffix == ".py":
        if kernel or flags or assume or whole_module or alone:
            raise CiqError(
                f"set the kernel, flags, assume, whole_module and alone in {file} itself"
            )
        if compile_commands:
            raise CiqError(f"give compile_commands to the CudaKernel in {file} itself")
        workload = load_workload(file)
        if (arch or compile_only) and not isinstance(workload, Kernel):
            raise CiqError("--arch and --compile-only are for CUDA and Triton kernels")
        if arch:
            workload = workload.changed(arch=arch)
    else:
        options: dict[str, Any] = {"flags": flags, "arch": arch, "whole_module": whole_module}
        options |= {"alone": alone, "compile_commands": compile_commands}
        workload = ciq.CudaKernel(file.absolute(), kernel, assume=_split(assume) or (), **options)
        if not compile_only:
            raise CiqError(
                f"{file} does not say how to launch its kernel: pass a .py file that defines "
                "`workload`, or add --compile-only"
            )
    _tune(workload, algorithm, out=out, ray=ray, workers=workers, time_limit=time_limit, **settings)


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

    out = out or Path("runs", study.stem)
    try:
        settings = read_study(study)
        comparison = ciq.compare(**settings, out=out, workers=workers, gpus=_gpus(gpus), ray=ray)
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command resumes.", err=True)
        raise typer.Exit(130) from None
    output(Markdown(medians(comparison, MAIN).markdown()))
    typer.echo(f"Results: {comparison.path} (see tables/ and figures/)")


def _tune(workload: Any, algorithm: str, **settings: Any) -> None:
    try:
        run = ciq.tune(workload, algorithm, **settings)
    except (KeyboardInterrupt, SystemExit) as signal:
        typer.echo(": ".join(["Stopped", *getattr(signal, "__notes__", ())]), err=True)
        raise SystemExit(getattr(signal, "code", 130)) from None
    show(run.path)


def _is_command(words: list[str], compile_only: bool) -> bool:
    """One word is a command unless it could be a workload's file."""
    file = Path(words[0])
    if words[1:] or file.suffix in (".py", ".cu", ".cuh", ".ptx") or compile_only:
        return bool(words[1:])
    return bool(shutil.which(words[0])) or not file.exists()


def _start(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith("{") else text
    except ValueError as error:
        raise CiqError(f"--start-from {text:.100} is not valid JSON: {error}") from None


def _limits(lists: list[str] | None) -> dict[str, float]:
    limits = {}
    for text in _split(lists) or ():
        name, _, value = text.rpartition("=")
        try:
            limits[name or value] = float(value if name else "")
        except ValueError:
            raise CiqError(
                f"--limits takes NAME=VALUE, such as energy=0.09, not {text!r}"
            ) from None
    return limits


def _gpus(text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text


def _split(lists: list[str] | None) -> list[str] | None:
    return [name for text in lists for name in text.replace(",", " ").split()] if lists else None
