"""Running a study, workloads x algorithms x seeds at one budget, and writing its folder."""

import contextlib
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import as_completed
from importlib.metadata import version
from numbers import Integral
from operator import methodcaller
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ciq.core.errors import CiqError, TrialError, as_path, unknown, whole_number
from ciq.core.files import read_versioned, write_whole
from ciq.core.fingerprint import place_in_users_code
from ciq.core.gpu_host import answered_by
from ciq.core.hashing import digest
from ciq.core.objective import Objectives
from ciq.core.version import __version__
from ciq.core.workload import Workload
from ciq.execution.backend import Backend
from ciq.execution.backends import gpu_count, open_backend
from ciq.execution.pool import Pool
from ciq.runs.directory import file_name, make_folder, new_folder
from ciq.search.algorithms import Sampler, create, describe
from ciq.studies.cells import Cell, Runner, Subject, fingerprint
from ciq.studies.comparison import BLOCKS, Comparison, Key
from ciq.studies.manifest import claim, resumed
from ciq.studies.output import write_all
from ciq.tuning.loop import Given, as_algorithm

_MAX_CELL_BYTES = 256 << 20
_NO_LIMIT = 1e9


def compare(
    workloads: Mapping[str, Workload] | Iterable[Workload],
    algorithms: Mapping[str, Given] | Iterable[Given],
    *,
    seeds: int | Iterable[int] = 30,
    budget: int = 200,
    objectives: Objectives | Mapping[str, Objectives | None] | None = None,
    out: str | os.PathLike[str] | None = None,
    blocks: str = "workloads",
    workers: int | None = None,
    gpus: int | str | None = None,
    ray: str | None = None,
    progress: bool = True,
) -> Comparison:
    """Run each algorithm on each workload with each seed, and write tables and figures to `out`.

    Workloads and algorithms are lists, or dicts by the names that the tables are to show. `seeds`
    is their number or a list. `objectives` holds for all workloads, or is a dict by their names.
    Replays run `workers` at a time, by default one for each core. Other workloads run one after
    another through `ciq.tune`, with `workers` builds at once. A search that is already in `out`,
    with the same data, settings and code of the user's algorithm, is not run again. `gpus` and
    `ray` are as for `ciq.tune`; replays spread over the cluster too. Friedman's test takes each
    workload as a block, or with `blocks="seeds"` each seed of each.
    """
    budget = whole_number("budget", budget)
    workers = None if workers is None else whole_number("workers", workers)
    seed_list = _seeds(seeds)
    if not isinstance(blocks, str) or blocks not in BLOCKS:
        raise unknown("kind of blocks", blocks, BLOCKS)
    scale = {"workers": workers, "gpus": gpu_count(gpus), "ray": ray and "auto"}
    with open_backend(ray) as backend:
        with answered_by(backend.ask):
            runner = Runner(_subjects(workloads, objectives), _algorithms(algorithms), budget)
        folder = new_folder("study") if out is None else as_path("out", out)
        runner = resumed(runner, folder)
        claim(folder, runner, seed_list, blocks)
        cells = _complete(runner, _paths(runner, seed_list, folder), backend, scale, progress)
    order = itertools.product(runner.subjects, runner.algorithms, seed_list)
    comparison = Comparison(
        folder, runner.subjects, {key: cells[key] for key in order}, budget, blocks
    )
    write_all(comparison)
    return comparison


def _paths(runner: Runner, seeds: list[int], folder: Path) -> dict[Key, Path]:
    """The file of each search, in the order in which they run."""
    budget = runner.budget
    libraries = [__version__, version("pymoo")]
    prints = {name: fingerprint(algorithm) for name, algorithm in runner.algorithms.items()}
    paths: dict[Key, Path] = {}
    # Seed by seed, so that a machine's drift touches every algorithm alike.
    for seed, workload, algorithm in itertools.product(seeds, runner.subjects, prints):
        key = digest(runner.subjects[workload].key, prints[algorithm], str(budget), *libraries)
        home = folder / "runs" / file_name(workload) / file_name(algorithm)
        paths[workload, algorithm, seed] = home / f"{seed}-{key[:12]}.json"
    return paths


def _complete(
    runner: Runner, paths: dict[Key, Path], backend: Backend, scale: dict[str, Any], progress: bool
) -> dict[Key, Cell]:
    """Every search, from its file or run now."""
    cells = {key: cell for key, path in paths.items() if (cell := _load(path))}
    missing = {key: path for key, path in paths.items() if key not in cells}
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with (
        Progress(*columns, console=Console(stderr=True), disable=not progress) as bar,
        contextlib.closing(_run(runner, missing, backend, scale)) as results,
    ):
        task = bar.add_task("Searching", total=len(paths), completed=len(cells))
        for done, cell in results:
            make_folder(paths[done].parent)
            write_whole(paths[done], cell.model_dump_json())
            cells[done] = cell
            bar.advance(task)
    return cells


def _run(
    runner: Runner, paths: dict[Key, Path], backend: Backend, scale: dict[str, Any]
) -> Generator[tuple[Key, Cell], None, None]:
    replays = [key for key in paths if runner.subjects[key[0]].in_process]
    size = min(scale["workers"] or backend.cores(len(os.sched_getaffinity(0))), len(replays))
    pooled = size > (0 if scale["ray"] else 1)
    if pooled:
        subjects = {name: s for name, s in runner.subjects.items() if s.in_process}
        # Some of Optuna's samplers hold locks, which stay behind.
        sent = {n: create(a) if isinstance(a, Sampler) else a for n, a in runner.algorithms.items()}
        workers = backend.workers(Runner(subjects, sent, runner.budget), size)
        with contextlib.closing(Pool(workers)) as pool:
            calls = {key: methodcaller("call", "replay", key, _NO_LIMIT) for key in replays}
            futures = {pool.submit(call): key for key, call in calls.items()}
            for future in as_completed(futures):
                with _blaming(key := futures[future]):
                    cell = future.result()
                yield key, cell
    for key, path in paths.items():
        with _blaming(key):
            if not runner.subjects[key[0]].in_process:
                cell = runner.tune(*key, path.with_suffix(""), **scale)
            elif not pooled:
                cell = runner.replay(*key)
            else:
                continue
        yield key, cell


@contextlib.contextmanager
def _blaming(key: Key) -> Iterator[None]:
    try:
        yield
    except (CiqError, TrialError) as error:
        raise CiqError(f"{key[1]} on {key[0]}, seed {key[2]}: {error}") from error
    except Exception as error:  # The user's algorithm is at fault, as a worker would report it.
        fault = f"{error!r} {place_in_users_code(error)}".strip()
        raise CiqError(f"{key[1]} on {key[0]}, seed {key[2]}: {fault}") from error


def _load(path: Path) -> Cell | None:
    with contextlib.suppress(CiqError):  # It is absent or damaged, and is simply run again.
        return read_versioned(path, Cell, "ciq-study-run", 1, _MAX_CELL_BYTES)
    return None


def _seeds(seeds: Any) -> list[int]:
    if isinstance(seeds, Integral | str) or not isinstance(seeds, Iterable):
        return list(range(whole_number("seeds", seeds)))
    listed = [whole_number("a seed", seed, least=0) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise CiqError("seeds must be their number, or a list with no seed twice")
    return listed


def _named(what: str, given: Any, name_of: Callable[[Any], str]) -> dict[str, Any]:
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        pairs = [(name_of(item), item) for item in items]
    if not pairs:
        raise CiqError(f"a study needs at least one {what}")
    names = [name for name, _ in pairs]
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise CiqError(f"each {what}'s name must be a non-empty string, not {name!r}")
        if names.count(name) > 1:
            raise CiqError(f"two {what}s are called {name!r}; give them names, in a dict")
    return dict(pairs)


def _subjects(workloads: Any, objectives: Any) -> dict[str, Subject]:
    made: dict[int, Subject] = {}
    common = None if isinstance(objectives, Mapping) else objectives

    def name_of(workload: Workload) -> str:
        made[id(workload)] = Subject.of(workload, common)
        return made[id(workload)].name

    named = _named("workload", workloads, name_of)
    own = objectives if isinstance(objectives, Mapping) else {}
    if strangers := [name for name in own if name not in named]:
        raise unknown("workload", strangers[0], named)
    subjects = {}
    for name, workload in named.items():
        try:
            ready = None if name in own else made.get(id(workload))
            subjects[name] = ready or Subject.of(workload, own.get(name, common))
        except CiqError as error:
            raise CiqError(f"workload {name}: {error}") from None
    return subjects


def _algorithms(algorithms: Any) -> dict[str, Any]:
    def name_of(given: Given) -> str:
        return describe(algorithm := as_algorithm(given), create(algorithm))["name"]

    named = _named("algorithm", algorithms, name_of)
    for given in named.values():
        name_of(given)
    return {name: as_algorithm(given) for name, given in named.items()}
