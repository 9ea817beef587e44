"""The worth of each control family: the speed-up with it alone, and with all but it.

Every search has the same budget. Half of the confirming readings choose a search's winner, and the
other half give its figure, so that noise does not pass for a gain. Each kernel's searches go into
one small file, and a kernel that has one is passed over. The table and the figure are made from the
files, which needs no GPU.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import contest
import kernels
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean

import ciq
from ciq.analysis.intervals import estimate
from ciq.controls.families import FAMILIES
from ciq.core.cells import table_text
from ciq.core.space import Space
from ciq.studies.figures import STYLE
from ciq.studies.tables import Table

NAMES = tuple(family.name for family in FAMILIES if family.name != "hints")  # That is Triton's.
SEARCHES = {"all": NAMES}
SEARCHES |= {f"{name} alone": (name,) for name in NAMES}
SEARCHES |= {f"without {out}": tuple(name for name in NAMES if name != out) for out in NAMES}
FINALISTS = 3
MEAN = "geometric mean"


def measure(workload: ciq.CudaKernel, settings: dict[str, Any]) -> dict[str, Any]:
    goal = settings["objective"]
    with ciq.TuningProblem(workload, goal) as problem, tempfile.TemporaryDirectory() as scratch:

        def space(families: tuple[str, ...]) -> Space:
            """What `families=` gives. Most of its probes are in the cache."""
            job = workload.changed(families=families).prepare(goal, Path(scratch))
            return job.discover(problem.evaluator.pipeline.build_all)

        spaces = {name: space(families) for name, families in SEARCHES.items()}
        entries = [
            contest.Entry(name, settings["algorithm"], seed, spaces[name])
            for seed in range(settings["seeds"])
            for name in SEARCHES
        ]
        searches = contest.search(problem, entries, settings["budget"])
        result = contest.confirm(problem, entries, searches, FINALISTS)
    return (
        contest.rebuild(workload.changed(families=NAMES), result) if result["pending"] else result
    )


def gains(result: dict[str, Any]) -> pd.Series:
    """For each kind of search, the default's value over its winner's: the mean of the seeds."""
    halves = {}
    for number, finalist in enumerate(result["finalists"]):
        if not finalist["failure"]:
            (readings,) = finalist["readings"]  # What is exact is read once.
            parts = readings[: len(readings) // 2] or readings, readings[len(readings) // 2 :]
            halves[number] = [estimate(part).value for part in parts]
    found: dict[str, list[float]] = {}
    for search in result["searches"]:
        winner = min((n for n in search["finalists"] if n in halves), key=lambda n: halves[n][0])
        found.setdefault(search["name"], []).append(halves[0][1] / halves[winner][1])
    return pd.Series({name: gmean(ratios) for name, ratios in found.items()})


def table(worth: pd.DataFrame, caption: str) -> Table:
    rows = [[name, *(f"{value:.2f}" for value in row)] for name, row in worth.iterrows()]
    return Table(caption, ["families", *worth.columns], rows)


def figure(worth: pd.DataFrame, label: str, card: str) -> Figure:
    """A bar for the mean, and a dot for each kernel."""
    families = [name.removesuffix(" alone") for name in worth.index if name.endswith(" alone")]
    drawing = Figure(figsize=(7, 2.5), layout="constrained")
    panels = drawing.subplots(1, 2, sharex=True, sharey=True)
    for axes, pattern in zip(panels, ("{} alone", "without {}"), strict=True):
        part = worth.loc[[pattern.format(family) for family in families]]
        each, places = part.drop(columns=MEAN).to_numpy(), np.arange(len(part))
        bars = axes.barh(places, part[MEAN] - 1, 0.6, left=1, color="#9ecae1")
        dots = axes.scatter(each, places[:, None] + 0 * each, 7, "black", alpha=0.6, clip_on=False)
        line = axes.axvline(worth.loc["all", MEAN], color="#d55e00", linestyle="--")
        axes.set_yticks(places, families)
        axes.set(title=pattern.format("this family"), xlabel=label)
    panels[0].invert_yaxis()
    names = [MEAN, "one kernel", f"{MEAN} with all families"]
    where = {"loc": "outside lower center", "ncols": 3, "frameon": False}
    drawing.legend([bars, dots, line], names, title=card, **where)
    return drawing


def report(results: dict[str, dict[str, Any]], out: Path) -> str:
    worth = pd.DataFrame({kernel: gains(result) for kernel, result in results.items()})
    worth[MEAN] = gmean(worth, axis=1)
    settings = next(iter(results.values()))["settings"]
    goal = settings["objective"]
    label = "speed-up" if goal == "runtime" else f"the default's {goal} over the winner's"
    card = "GPU: " + "; ".join(sorted({result["machine"]["gpu"] for result in results.values()}))
    method = "{algorithm}, {budget} trials, seeds: {seeds}".format(**settings)
    written = table(worth, f"{label.capitalize()} by the families searched ({method}). {card}.")
    out.mkdir(parents=True, exist_ok=True)
    (out / "worth.csv").write_text(table_text(worth.round(4).reset_index(names="families")))
    (out / "worth.md").write_text(written.markdown())
    (out / "worth.tex").write_text(written.latex())
    with matplotlib.rc_context(STYLE):
        drawing = figure(worth, label, card)
        drawing.savefig(out / "worth.png", dpi=300)
        drawing.savefig(out / "worth.pdf", metadata={"CreationDate": None})
    return written.markdown()


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("--kernels", nargs="+", choices=kernels.SUITE, default=kernels.REFERENCE)
    command.add_argument("--algorithm", default="surrogate")
    command.add_argument("--objective", default="runtime")
    command.add_argument("--budget", type=int, default=128)
    command.add_argument("--seeds", type=int, default=1)
    command.add_argument("--out", type=Path, default=kernels.RESULTS / "control_families")
    command.add_argument("--study", type=Path, default=Path("runs/control-families"))
    options = command.parse_args()
    settings = {n: getattr(options, n) for n in ("algorithm", "objective", "budget", "seeds")}
    results = {}
    for kernel in options.kernels:
        path, start = options.out / f"{kernel}.json", time.monotonic()
        if not path.exists():
            contest.save(path, settings, measure(kernels.workload(kernel), settings))
            print(f"{path} took {time.monotonic() - start:.0f} s", flush=True)
        results[kernel] = contest.load(path, settings)
    print(report(results, options.study))


if __name__ == "__main__":
    main()
