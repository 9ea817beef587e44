"""Reading a STUDY.toml. docs/studies.md describes it."""

import tomllib
from pathlib import Path
from typing import Any

from pymoo.core.algorithm import Algorithm

import ciq
from ciq.cli.common import load_workload, run_file
from ciq.core.errors import CiqError, unknown
from ciq.search.algorithms import Sampler
from ciq.workloads.replay import landscapes

_MAX_BYTES = 1 << 20
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("name", "file", "replay", "unlisted", "unit"), (str, "a string")),
    **dict.fromkeys(("workloads", "algorithms", "objectives"), (list, "a list")),
    **dict.fromkeys(("noise", "maximize"), (bool, "true or false")),
    **dict.fromkeys(("columns", "ga"), (dict, "a table")),
}
_OF_A_REPLAY = ("columns", "noise", "unlisted")
_OF_THE_GA = ("pool_size", "cull_size", "mutate_rate")


def read_study(path: Path) -> dict[str, Any]:
    """The arguments of `ciq.compare`. Paths in the file are relative to it."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise CiqError("it is larger than 1 MB, the limit")
        study = tomllib.loads(data.decode("utf-8-sig"))
        _check(study, "the study", "workloads", "algorithms", "seeds", "budget", "blocks")
        workloads = [_workload(entry, path.parent) for entry in study.pop("workloads", [])]
        algorithms = [_algorithm(entry, path.parent) for entry in study.pop("algorithms", [])]
        for what, found in (("workload", workloads), ("algorithm", algorithms)):
            names = [entry[0] for entry in found]
            if twice := [name for name in names if names.count(name) > 1]:
                raise CiqError(f"two {what}s are called {twice[0]!r}; give each a name")
    except OSError as error:
        raise CiqError(f"cannot read {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CiqError(f"{path} is not valid TOML: {error}") from None
    except CiqError as error:
        raise CiqError(f"{path}: {error}") from None
    return study | {
        "workloads": {name: workload for name, workload, _ in workloads},
        "objectives": {name: objectives for name, _, objectives in workloads},
        "algorithms": dict(algorithms),
    }


def _check(table: Any, what: str, *keys: str) -> None:
    if not isinstance(table, dict):
        raise CiqError(f"{what} must be a table, not {table!r:.100}")
    for key, value in table.items():
        if key not in keys:
            raise unknown(f"setting of {what}", key, keys)
        kind, description = _TYPES.get(key, (object, ""))
        if not isinstance(value, kind):
            raise CiqError(f"{key} must be {description}, not {value!r:.100}")


def _objective(entry: Any) -> ciq.Objective:
    entry = {"name": entry} if isinstance(entry, str) else entry
    _check(entry, "an objective", "name", "maximize", "unit")
    return ciq.Objective(**{"name": ""} | entry)


def _workload(entry: Any, folder: Path) -> tuple[str, Any, list[ciq.Objective] | None]:
    _check(entry, "a workload", "name", "replay", "file", "objectives", *_OF_A_REPLAY)
    if ("replay" in entry) == ("file" in entry):
        raise CiqError("each workload needs either `replay` or `file`")
    objectives = list(map(_objective, entry["objectives"])) if "objectives" in entry else None
    options = {key: entry[key] for key in _OF_A_REPLAY if key in entry}
    given = Path(entry.get("replay", entry.get("file"))).expanduser()
    path = landscapes.find(entry.get("replay")) or folder / given
    name = entry.get("name", path.name.partition(".")[0])
    if "file" in entry:
        if options:
            raise CiqError(f"{next(iter(options))} is a setting of `replay`, not of `file`")
        return name, load_workload(path), objectives
    if "columns" in options:  # TOML has no None.
        options["columns"] = {old: new or None for old, new in options["columns"].items()}
    return name, ciq.Replay(path, objectives, **options), objectives


def _algorithm(entry: Any, folder: Path) -> tuple[str, Any]:
    if isinstance(entry, str):
        return entry, entry
    _check(entry, "an algorithm", "name", "file", "ga")
    if ("ga" in entry) == ("file" in entry):
        raise CiqError("each algorithm is a name, or a table with either `file` or `ga`")
    if "ga" in entry:
        _check(entry["ga"], "the ga", *_OF_THE_GA)
        return entry.get("name", "ga"), ciq.PoolCullGA(**entry["ga"])
    file = folder / entry["file"]
    algorithm = run_file(file, "algorithm")
    if isinstance(algorithm, type) or not (
        isinstance(algorithm, Algorithm | Sampler) or callable(algorithm)
    ):
        raise CiqError(
            f"{file} must define `algorithm`: a pymoo algorithm object, a sampler or a loop"
        )
    return entry.get("name", file.stem), algorithm
