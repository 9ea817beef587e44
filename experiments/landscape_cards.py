"""A card for each landscape that comes with ciq: its space, its method, and how hard it is."""

import gzip
import itertools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from documents import put, table
from scipy.stats import spearmanr

import ciq
from ciq.workloads.replay import landscapes

QUANTITIES = ["runtime", "compile_time", "energy"]
TRIALS, SEEDS = 100, 30


def ruggedness(runtimes: pd.Series) -> tuple[float, int]:
    """The rank correlation of neighbours, and the number of local optima. Neighbours differ in one
    control. An optimum has none that is faster by 1%, so that noise makes no difference."""
    ranks, pairs, best = runtimes.rank(), [], runtimes.copy()
    names = list(runtimes.index.names)
    for name in names:
        others = [other for other in names if other != name] or np.zeros(len(runtimes))
        best = np.minimum(best, runtimes.groupby(others).transform("min"))
        for _, line in ranks.groupby(others):
            pairs += itertools.permutations(line, 2)
    return np.corrcoef(np.transpose(pairs))[0, 1], int((runtimes <= 1.01 * best).sum())


def card(path: Path) -> str:
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    facts = dict(line[2:].split(": ", 1) for line in lines if line.startswith("# "))
    rows = pd.read_csv(path, skiprows=len(facts), dtype=str)
    controls, goals = list(rows.columns[: rows.columns.get_loc("runtime")]), []
    for name in rows.columns.intersection(QUANTITIES):
        rows[name] = rows[name].astype(float)
        goals.append(name)
    groups = rows.groupby(controls, sort=False)
    worked = groups["status"].agg(lambda statuses: (statuses == "ok").all())
    values = groups[goals].mean()[worked]
    noise = (groups[goals].std() / values).median()
    runtimes = values["runtime"]
    correlation, optima = ruggedness(runtimes)
    near = [f"{(runtimes <= by * runtimes.min()).mean():.1%}" for by in (1.01, 1.05)]
    conflicts = [f"{name} {spearmanr(runtimes, values[name])[0]:+.2f}" for name in goals[1:]]
    with tempfile.TemporaryDirectory() as out:
        quick = {"seeds": SEEDS, "budget": TRIALS, "workers": 1, "progress": False, "out": out}
        study = ciq.compare([ciq.Replay(path, goals, noise=True)], ["random"], **quick)
    reached = study.scores[["hypervolume", "optimum"]].median()
    space = [f"`{name}` ({rows[name].nunique()})" for name in controls]
    entries = {
        "Controls (choices)": ", ".join(space),
        "Configurations": f"{len(worked):,}, with {rows['machine_code'].nunique():,} machine "
        f"codes; {(~worked).sum():,} fail",
        "Recorded": f"{facts['gpu']}; {facts['toolchain']}; `{facts['arch']}`; {facts['l2']} L2; "
        f"pieces: {facts.get('pieces', 1)}; readings: {facts.get('readings', 'one for each row')}",
        "Noise": ", ".join(f"{name} {noise[name]:.2%}" for name in goals),
        "Best speed-up": f"{runtimes.iloc[0] / runtimes.min():.2f}",
        "Within 1% / 5% of the best runtime": " / ".join(near),
        "Ruggedness": f"neighbours correlate by {correlation:.2f}; {optima} local optima",
        "Correlation with runtime": ", ".join(conflicts),
        f"`random` at {TRIALS} trials": "{:.3f} of the hypervolume, {:.3f} of the optimum".format(
            *reached
        ),
    }
    name = path.name.removesuffix(landscapes.SUFFIX)
    return f"### {name}\n\n" + table([f"`ciq:{name}`", facts["kernel"]], entries.items(), names=2)


def cards() -> str:
    return "\n\n".join(card(landscapes.find(name)) for name in landscapes.names())


if __name__ == "__main__":
    put("cards", cards())
