"""Compare algorithms on made-up problems with dozens of controls, noise and failures."""

import argparse
from pathlib import Path

from synthetic import Synthetic

import ciq

BUDGET = 150
PROBLEMS = range(100, 110)  # `surrogate` was developed on numbers below 100.


def main():
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("--out", type=Path, default=Path("runs/many-controls"))
    command.add_argument("--algorithms", nargs="+", default=["random", "ga", "nsga2", "surrogate"])
    command.add_argument("--seeds", type=int, default=10)
    command.add_argument("--workers", type=int)
    options = command.parse_args()
    study = ciq.compare(
        [Synthetic(number) for number in PROBLEMS],
        options.algorithms,
        seeds=options.seeds,
        budget=BUDGET,
        out=options.out,
        workers=options.workers,
        blocks="seeds",
    )
    medians = study.summary.pivot_table("median", "algorithm", "indicator", sort=False)
    runs = study.runs.groupby("algorithm")[["failed", "wall_seconds"]].mean() / BUDGET
    print(medians.join(runs.add_suffix(" a trial")).round(4).to_string())
    pair = study.tests.query("algorithm == 'nsga2' and other == 'surrogate'")
    pair = pair[pair.indicator.isin(["hypervolume", "optimum"])]
    print("nsga2 against surrogate")
    print(pair.pivot_table(["a12", "p", "p_holm"], "workload", "indicator").round(3).to_string())
    print((study.path / "tables/ranks.md").read_text())


if __name__ == "__main__":
    main()
