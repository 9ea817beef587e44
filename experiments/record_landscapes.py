"""Measure every configuration of a kernel's reduced space, for `ciq.Replay`.

The same command goes on where the last one stopped, and writes a landscape once it is whole.
"""

import argparse
import math
import random
import time
from pathlib import Path
from typing import Any

import kernels
import pieces
from ahead import Builds
from reduced_spaces import configurations, reduced

import ciq
from ciq.acf.model import Acf
from ciq.core.files import write_whole
from ciq.core.workload import Build
from ciq.workloads.replay import landscapes

TIMED, WITH_ENERGY = (3000, ["runtime", "compile_time"]), (2000, list(pieces.SCALED))
PLANS = {
    **dict.fromkeys(("rmsnorm", "spmv", "gemv_q4", "hgemm_wmma", "stencil", "nbody"), TIMED),
    **dict.fromkeys(("sgemm", "flash_attention"), WITH_ENERGY),
}
"""The least number of configurations, and the objectives. The suite's other three kernels are at
the memory's limit by default, so a search has nothing to find there."""

WINNERS = kernels.WORKLOADS.parent / "results" / "suite"
_SURVEYED = 24
_SET_UP = 20  # Seconds, below which another kernel is not begun.


def choices_of(problem: ciq.TuningProblem, kernel: str) -> dict[str, list[Any]]:
    winner = Acf.read(WINNERS / f"{kernel}.acf.json").config
    return reduced(problem.space, winner, PLANS[kernel][0])


def survey(kernel: str, sample: int) -> str:
    """The space, and what a random sample of it says of its failures and its cost."""
    with ciq.TuningProblem(kernels.workload(kernel), "compile_time") as problem:
        every = configurations(problem.space, choices := choices_of(problem, kernel))
        configs = list(map(problem.space.config, random.Random(0).sample(every, sample)))
        builds = [b for b in problem.evaluator.pipeline.build_all(configs) if isinstance(b, Build)]
    seconds = sum(build.values["compile_time"] for build in builds) / max(len(builds), 1)
    return (
        f"{len(every):,} configurations: {choices}\n{len(builds)} of {sample} build, in "
        f"{seconds:.2f} CPU seconds each, to {len({b.machine_code for b in builds})} machine codes"
    )


def build_ahead(kernel: str, journal: pieces.Journal, builds: Builds, until: float) -> None:
    with ciq.TuningProblem(kernels.workload(kernel), "compile_time") as problem:
        choices = journal.plan["choices"] if journal.plan else choices_of(problem, kernel)
        builds.make(problem, choices, *pieces.rows_of(problem.space, choices), until)


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("--kernels", nargs="+", choices=PLANS, default=list(PLANS))
    command.add_argument("--time-limit", type=float, default=math.inf, help="in seconds")
    command.add_argument("--pieces", type=Path, default=kernels.RESULTS / "pieces")
    command.add_argument("--out", type=Path, default=landscapes.FOLDER)
    command.add_argument(
        "--survey", type=int, nargs="?", const=_SURVEYED, help="only compile a sample of this size"
    )
    command.add_argument(
        "--build-ahead", action="store_true", help="only compile, for a later call to read"
    )
    options = command.parse_args()
    until = time.monotonic() + options.time_limit
    for kernel in options.kernels:
        path = options.out / f"{kernel}_{PLANS[kernel][0] // 1000}k{landscapes.SUFFIX}"
        if options.survey:
            print(f"{kernel}: {survey(kernel, options.survey)}", flush=True)
        if options.survey or path.exists():
            continue
        journal = pieces.Journal(options.pieces / f"{kernel}.jsonl")
        builds = Builds(options.pieces / kernel)
        if options.build_ahead:
            build_ahead(kernel, journal, builds, until)
            share = "all" if builds.complete else "some"
            print(f"{kernel}: {share} of its builds are in {options.pieces / kernel}", flush=True)
            continue
        if not journal.complete and time.monotonic() + _SET_UP < until:
            with ciq.TuningProblem(kernels.workload(kernel), PLANS[kernel][1]) as problem:
                pieces.record(problem, journal, choices_of(problem, kernel), until, builds)
        if journal.complete:
            options.out.mkdir(parents=True, exist_ok=True)
            write_whole(path, journal.landscape())
        count = f"{len(journal.done):,} of {journal.plan['rows']:,}" if journal.plan else "no"
        print(f"{kernel}: {count} rows" + f", in {path}" * journal.complete, flush=True)


if __name__ == "__main__":
    main()
