"""Many live searches of one kernel at the price of a few.

`ciq.compare` sets each search up, leaves the build workers waiting for each generation's slowest
compile, and confirms each search by itself. Here the searches run at once on one set of workers,
and all their finalists are confirmed together, in turn, so that drift favours none.

Each search sees only its own trials, and their tuning time means nothing. Unless they are to be
`independent`, they also share the cache of compiler stages and the reading of equal machine code,
as the trials of one search do.

Confirming compile time costs as much as the searches do, and needs no GPU. So that is a step of its
own, `rebuild`.
"""

import copy
import itertools
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kernels
from threadpoolctl import threadpool_limits

import ciq
from ciq.core.files import write_whole
from ciq.core.space import Config, Space
from ciq.core.trial import Trial
from ciq.core.workload import Build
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
    place in the common list, in which the default is first. Objectives that are `pending` have
    one reading so far, and wait for `rebuild`."""
    job, names = problem.evaluator.job, [objective.name for objective in problem.objectives]
    # Finalists may come from different spaces, so they are kept by their configuration.
    configs, records = [problem.space.config(problem.space.default)], []
    for entry, trials in zip(entries, searches, strict=True):
        codes = distinct(trials)
        chosen = [entry.space.config(codes[row].genes) for row in promising(job, codes)[:most]]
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
    contenders = _read(problem, configs, rounds, rebuild=False)
    finalists = [
        {
            "config": config,
            "machine_code": c.build and c.build.machine_code,
            "failure": c.failure,
            "disturbed": sorted({flag for flags in c.conditions for flag in flags}),
            "readings": [list(map(_short, c.readings.get(name, ()))) for name in names],
        }
        for config, c in zip(configs, contenders, strict=True)
    ]
    result = {"machine": kernels.machine(problem), "searches": records, "finalists": finalists}
    return result | {"objectives": names, "pending": sorted(job.built_objectives)}


def rebuild(workload: ciq.CudaKernel, result: dict[str, Any]) -> dict[str, Any]:
    """The result with its `pending` objectives confirmed. As in `ciq.tune`, each finalist first
    loses the controls that do not change its machine code, since they may still cost time."""
    result = result | {"finalists": list(map(copy.deepcopy, result["finalists"]))}
    finalists = [finalist for finalist in result["finalists"] if not finalist["failure"]]
    with ciq.TuningProblem(workload, result["pending"]) as problem:
        space, pipeline = problem.space, problem.evaluator.pipeline

        def least(finalist: dict[str, Any]) -> Config:
            genes, code = space.nearest(finalist["config"]), finalist["machine_code"]
            (build,) = pipeline.build_all([space.config(genes)])
            if isinstance(build, Build) and build.machine_code != code:
                raise ciq.CiqError(f"other machine code is built here than on {result['machine']}")
            return space.config(shrink(space, genes, code, pipeline.build_all))

        with ThreadPoolExecutor(pipeline.workers) as threads:
            configs = list(threads.map(least, finalists))
        contenders = _read(problem, configs)
        result["rebuilt on"] = kernels.machine(problem)
    for finalist, config, contender in zip(finalists, configs, contenders, strict=True):
        finalist |= {"config": config, "failure": contender.failure}
        for name in result["pending"]:
            at = result["objectives"].index(name)
            finalist["readings"][at] = list(map(_short, contender.readings.get(name, ())))
    return result | {"pending": []}


def _read(
    problem: ciq.TuningProblem, configs: list[Config], rounds: int = ROUNDS, rebuild: bool = True
) -> list[Contender]:
    referee = Referee(
        problem.evaluator.job, _Numbered((), configs=configs), problem.evaluator.pipeline, rounds
    )
    contenders = [Contender(number, (number,)) for number in range(len(configs))]
    referee.build(contenders)
    referee.read(contenders, rebuild)
    if contenders[0].failure:
        raise ciq.CiqError(f"the default build failed in the confirmation: {contenders[0].failure}")
    return contenders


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
