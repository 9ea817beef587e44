"""Many live searches of one kernel at the price of a few.

`ciq.compare` sets each search up, leaves the build workers waiting for each generation's slowest
compile, and confirms each search by itself. Here the searches run at once on one set of workers,
and all their finalists are confirmed together, in turn, so that drift favours none.

Each search sees only its own trials, and their tuning time means nothing. Unless they are to be
`independent`, they also share the cache of compiler stages and the reading of equal machine code,
as the trials of one search do.
"""

import itertools
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import kernels
from threadpoolctl import threadpool_limits

import ciq
from ciq.core.files import write_whole
from ciq.core.space import Config, Space
from ciq.core.trial import Trial
from ciq.tuning.finalists import distinct, promising
from ciq.tuning.rounds import ROUNDS, Contender, Referee
from ciq.tuning.shrink import shrink


@dataclass(frozen=True)
class Entry:
    """One search. `space` is the kernel's, or a part of it."""

    name: str
    algorithm: str
    seed: int
    space: Space


def search(
    problem: ciq.TuningProblem, entries: Sequence[Entry], budget: int, independent: bool = False
) -> list[list[Trial]]:
    def run(number: int, entry: Entry) -> list[Trial]:
        own = ciq.TuningProblem(
            problem.evaluator.within(entry.space, f"search{number}-" * independent)
        )
        own.search(entry.algorithm, entry.seed, budget)
        return own.log.trials()

    threads = ThreadPoolExecutor(len(entries))
    try:
        with threadpool_limits(1):
            return list(threads.map(run, itertools.count(), entries))
    finally:
        threads.shutdown(wait=False)  # After an error, the others end as the problem closes.


def confirm(
    problem: ciq.TuningProblem,
    entries: Sequence[Entry],
    searches: Sequence[list[Trial]],
    most: int | None = None,
    rounds: int = ROUNDS,
) -> dict[str, Any]:
    """Measure the default and the finalists that `ciq.tune` would choose, or the first `most` of
    each search's. Returns all that is known, as JSON. A search names its `finalists` by their
    place in the common list, in which the default is first."""
    names = [objective.name for objective in problem.objectives]
    # Finalists may come from different spaces, so they are kept by their configuration.
    configs, records = [problem.space.config(problem.space.default)], []
    with ThreadPoolExecutor(len(entries)) as threads:
        choices = list(threads.map(partial(_finalists, problem, most), entries, searches))
    for entry, trials, chosen in zip(entries, searches, choices, strict=True):
        configs += [config for config in chosen if config not in configs]
        readings = [[_short(t.outcome.values[n]) for n in names] if t.ok else None for t in trials]
        records.append(
            {
                "name": entry.name,
                "seed": entry.seed,
                "controls": len(entry.space.controls),
                "finalists": sorted({0, *map(configs.index, chosen)}),
                "readings": readings,
            }
        )
    referee = Referee(
        problem.evaluator.job, _Numbered((), configs=configs), problem.evaluator.pipeline, rounds
    )
    contenders = [Contender(number, (number,)) for number in range(len(configs))]
    referee.build(contenders)
    referee.read(contenders)
    if contenders[0].failure:
        raise ciq.CiqError(f"the default build failed in the confirmation: {contenders[0].failure}")
    finalists = [
        {
            "config": config,
            "failure": c.failure,
            "disturbed": sorted({flag for flags in c.conditions for flag in flags}),
            "readings": [list(map(_short, c.readings.get(name, ()))) for name in names],
        }
        for config, c in zip(configs, contenders, strict=True)
    ]
    return {"machine": kernels.machine(problem), "searches": records, "finalists": finalists}


def _finalists(
    problem: ciq.TuningProblem, most: int | None, entry: Entry, trials: list[Trial]
) -> list[Config]:
    codes, found = distinct(trials), []
    for row in promising(problem.evaluator.job, codes)[:most]:
        genes, code = codes[row].genes, codes[row].outcome.machine_code
        if (
            code and problem.evaluator.job.built_objectives
        ):  # A control that does nothing may cost time.
            genes = shrink(entry.space, genes, code, problem.evaluator.pipeline.build_all)
        found.append(entry.space.config(genes))
    return found


@dataclass(frozen=True)
class _Numbered(Space):
    """A space whose one gene is a place in a list of configurations."""

    configs: Sequence[Config] = ()

    def config(self, genes: Sequence[int]) -> Config:
        return self.configs[genes[0]]


def _short(value: float) -> float:
    return float(f"{value:.6g}")


def save(path: Path, settings: Mapping[str, Any], result: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, json.dumps({"settings": settings, **result}) + "\n")


def load(path: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    result = json.loads(path.read_text())
    if result["settings"] != settings:
        raise ciq.CiqError(f"{path} was made with {result['settings']}; choose another --out")
    return result
