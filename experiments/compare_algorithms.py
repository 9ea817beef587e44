"""Compare ciq's algorithms without a GPU, and write the tables into docs/research.md.

Without DATA, it makes only those that need no public recordings. The same command resumes.
"""

import argparse
import statistics
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
from documents import put, share, table
from informed import informed_choice
from recordings import DEVELOPED_ON, OWN, SET_ASIDE, parser, replays
from synthetic import Synthetic

import ciq
from ciq.analysis.intervals import ALPHA
from ciq.studies.comparison import MAIN, Comparison

OURS = "surrogate"
PLAIN, WAITING = "surrogate without probes and alignment", "surrogate without overlap"
ABLATED = {PLAIN: ciq.Surrogate(probes=0, alignment=False), WAITING: ciq.Surrogate(overlap=0)}
ALGORITHMS = ["random", "nsga2", "nsga3", "smsemoa", "ga", "tpe", OURS]
QUICK = ["random", "nsga2", "ga", OURS]
BUDGET, LONGER = 100, 300
SYNTHETIC, SYNTHETIC_SEEDS, SYNTHETIC_BUDGET = range(100, 110), 10, 150
SPLITS = 5
STALLED = 0.5  # Of the optimum.


def main_scores(study: Comparison) -> pd.DataFrame:
    """With each search's main indicator as `main`."""
    scores = study.scores
    several = scores["workload"].map(study.main_indicator) == "hypervolume"
    return scores.assign(main=scores["hypervolume"].where(several, scores["optimum"]))


def _shown(algorithm: str) -> str:
    return algorithm if algorithm in ABLATED else f"`{algorithm}`"


def overview(study: Comparison) -> str:
    """A row for each algorithm, with means over the problems."""
    groups = main_scores(study).groupby(["algorithm", "workload"])
    ranks = study.ranks[study.ranks["indicator"] == MAIN].set_index("algorithm")
    runs = study.runs.assign(own=study.runs["wall_seconds"] / study.runs["trials"])
    rows = []
    for name in study.algorithms:
        mine = runs[runs["algorithm"] == name]
        optima = study.scores.loc[study.scores["algorithm"] == name, "optimum"]
        rows.append(
            [
                _shown(name),
                *(share(groups["main"].quantile(q)[name].mean()) for q in (0.5, 0.1)),
                share(groups["optimum"].median()[name].mean()),
                f"{(optima < STALLED).sum()} of {len(optima)}",
                f"{mine['failed'].sum() / mine['trials'].sum():.0%}",
                f"{ranks['rank'][name]:.2f}",
                f"{1000 * mine['own'].quantile(0.1):.1f} ms",
            ]
        )
    header = ["Main", "10th percentile", "Optimum", "Stalled", "Failed trials", "Rank", "Own time"]
    first = ranks.iloc[0]
    return (
        f"{table([f'At {study.budget} trials', *header], rows)}\n\n"
        f"The ranks have a critical difference of {first['critical_difference']:.2f}, and "
        f"Friedman's p is {first['p']:.2g}."
    )


def against_the_rest(study: Comparison, longer: Comparison) -> Iterable[list[str]]:
    """A row for each problem. No p is corrected, since that would hide where `surrogate` loses."""
    medians, later = (
        main_scores(each).groupby(["workload", "algorithm"])["main"].median()
        for each in (study, longer)
    )
    for name in study.subjects:
        tests, main = study.tests, study.main_indicator(name)
        tests = tests[(tests["workload"] == name) & (tests["indicator"] == main)]
        better = [
            (t.algorithm if t.a12 > 0.5 else t.other, t.p)
            for t in tests.itertuples()
            if t.p < ALPHA and (t.other if t.a12 > 0.5 else t.algorithm) == OURS
        ]
        rivals = medians[name].drop([OURS, *ABLATED], errors="ignore")
        ours, goal = medians[name, OURS], later[name, "nsga2"]
        course = longer.curves[longer.curves["workload"] == name].groupby("trials")[main].median()
        level = course.index[course.round(12) >= round(ours, 12)]
        choices = (informed_choice(study.subjects[name], study.budget, n) for n in range(SPLITS))
        informed = statistics.median(study.yardsticks[name].measure(c)[main] for c in choices)
        yield [
            name,
            share(ours),
            share(goal),
            "yes" if round(ours, 12) >= round(goal, 12) else "**no**",
            str(level[0]) if len(level) else f"over {longer.budget}",
            share(informed),
            f"`{rivals.idxmax()}` {share(rivals.max())}",
            ", ".join(f"{_shown(other)} (p = {p:.2g})" for other, p in better) or "none",
        ]


def compare(
    options: argparse.Namespace, name: str, workloads: Any, algorithms: list[str], **settings: Any
) -> Comparison:
    named: Mapping[str, Any] = {each: ABLATED.get(each, each) for each in algorithms}
    common = {"seeds": options.seeds, "budget": BUDGET, "workers": options.workers}
    return ciq.compare(workloads, named, out=options.out / name, **common | settings)


def main() -> None:
    options = parser(__doc__, "algorithms").parse_args()
    sets = {"landscapes": (replays(None, OWN), WAITING)}
    if options.data:
        sets = {"set aside": (replays(options.data, SET_ASIDE), PLAIN), **sets}
    for name, (workloads, ablated) in sets.items():
        folder = name.replace(" ", "-")
        study = compare(options, folder, workloads, [*ALGORITHMS, ablated])
        longer = compare(options, f"{folder}-longer", workloads, ["nsga2"], budget=LONGER)
        header = ["Problem", f"`{OURS}` at {BUDGET}", f"`nsga2` at {LONGER}", "Reached"]
        header += ["`nsga2` needs", "Informed"]
        header += [f"Best other at {BUDGET}", f"Better than `{OURS}`"]
        put(name, f"{overview(study)}\n\n{table(header, against_the_rest(study, longer))}")
    synthetic = list(map(Synthetic, SYNTHETIC))
    settings = {"seeds": min(SYNTHETIC_SEEDS, options.seeds), "budget": SYNTHETIC_BUDGET}
    put("synthetic", overview(compare(options, "synthetic", synthetic, QUICK, **settings)))
    if options.data:
        unmoved = replays(options.data, SET_ASIDE, unlisted="fail")
        put("without the move", overview(compare(options, "unmoved", unmoved, QUICK)))
        developed = replays(options.data, DEVELOPED_ON)
        put("developed on", overview(compare(options, "developed-on", developed, ALGORITHMS)))


if __name__ == "__main__":
    main()
