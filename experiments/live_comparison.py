"""Compare algorithms live on the reference kernels, by their confirmed fronts.

No two searches share a reading. Each kernel's searches go into one small file, and a kernel that
has one is passed over. The tables and figures are those of `ciq.compare`. They are made from the
files, which needs no GPU.
"""

import argparse
import itertools
import math
import time
from pathlib import Path
from typing import Any

import contest
import kernels
import numpy as np

import ciq
from ciq.analysis.intervals import estimate
from ciq.analysis.pareto import non_dominated
from ciq.core.objective import as_objectives
from ciq.studies.cells import Cell, Subject
from ciq.studies.comparison import Comparison
from ciq.studies.output import write_all
from ciq.tuning.rounds import ROUNDS


def measure(
    workload: ciq.CudaKernel, settings: dict[str, Any], rounds: int = ROUNDS
) -> dict[str, Any]:
    with ciq.TuningProblem(workload, settings["objectives"]) as problem:
        pairs = itertools.product(range(settings["seeds"]), settings["algorithms"])
        entries = [contest.Entry(name, name, seed, problem.space) for seed, name in pairs]
        searches = contest.search(problem, entries, settings["budget"], independent=True)
        samples: dict[int, list[Any]] = {}
        for entry, trials in zip(entries, searches, strict=True):
            first = [trial.genes for trial in trials if trial.generation == 1]
            if samples.setdefault(entry.seed, first) != first:
                raise ciq.CiqError(f"with seed {entry.seed}, {entry.name} has another first sample")
        result = contest.confirm(problem, entries, searches, rounds=rounds)
        return result | {"first_sample": len(samples[0]), "independent": True}


def study(results: dict[str, dict[str, Any]], folder: Path) -> Comparison:
    """Each search is scored by the front of its own finalists, at their confirmed values."""
    settings, cells = next(iter(results.values()))["settings"], {}
    for kernel, result in results.items():
        if pending := result.get("pending"):
            raise ciq.CiqError(f"in {kernel}, {pending[0]} is not confirmed yet")
        confirmed = {
            number: [estimate(readings).value for readings in finalist["readings"]]
            for number, finalist in enumerate(result["finalists"])
            if not finalist["failure"]
        }
        for search in result["searches"]:
            points = np.array([confirmed[n] for n in search["finalists"] if n in confirmed])
            cells[kernel, search["name"], search["seed"]] = Cell(
                readings=search["readings"],
                truths=search["readings"],
                seconds=None,
                front=points[non_dominated(points)].tolist(),
                ended="",
                wall_seconds=math.nan,
            )
    goals = as_objectives(settings["objectives"])
    subjects = {kernel: Subject(kernel, None, goals, False, "", None) for kernel in results}
    order = itertools.product(results, settings["algorithms"], range(settings["seeds"]))
    return Comparison(folder, subjects, {key: cells[key] for key in order}, settings["budget"])


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("--kernels", nargs="+", choices=kernels.SUITE, default=kernels.REFERENCE)
    command.add_argument("--algorithms", nargs="+", default=["nsga2", "surrogate"])
    command.add_argument("--objectives", nargs="+", default=["runtime", "compile_time"])
    command.add_argument("--budget", type=int, default=100)
    command.add_argument("--seeds", type=int, default=10)
    command.add_argument("--rounds", type=int, default=ROUNDS, help="of confirming a new file")
    command.add_argument("--out", type=Path, default=kernels.RESULTS / "live_comparison")
    command.add_argument("--study", type=Path, default=Path("runs/live-comparison"))
    command.add_argument(
        "--gpu-only", action="store_true", help="leave confirming compile time to a later call"
    )
    options = command.parse_args()
    settings = {n: getattr(options, n) for n in ("algorithms", "objectives", "budget", "seeds")}
    results = {}
    for kernel in options.kernels:
        path, start = options.out / f"{kernel}.json", time.monotonic()
        if not path.exists():
            workload = kernels.workload(kernel)
            contest.save(path, settings, measure(workload, settings, options.rounds))
            print(f"{path} took {time.monotonic() - start:.0f} s", flush=True)
        result = contest.load(path, settings)
        if result.get("pending") and not options.gpu_only:
            result = contest.rebuild(kernels.workload(kernel), result)
            contest.save(path, settings, result)
        results[kernel] = result
        print(f"{kernel}: the same first {result['first_sample']} trials; {result['machine']}")
    if options.gpu_only:
        return
    write_all(study(results, options.study))
    for name in ("main", "optimum", "tests", "ranks"):
        if (table := options.study / "tables" / f"{name}.md").exists():
            print(f"\n{table.read_text()}")


if __name__ == "__main__":
    main()
