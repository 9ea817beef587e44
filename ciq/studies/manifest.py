"""`study.json`: all that is needed to repeat a study."""

import contextlib
import inspect
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel
from pymoo.core.algorithm import Algorithm

from ciq.core.errors import CiqError
from ciq.core.files import read_versioned, write_whole
from ciq.core.space import plain
from ciq.runs.directory import make_folder
from ciq.search.algorithms import as_begun, create, describe
from ciq.studies.cells import Runner, environment, fingerprint

MANIFEST = "study.json"

_LIBRARIES = {"pymoo", "optuna", "ciq", "numpy", "scipy", "builtins"}
_MOST_DEPTH = 6
_FORMAT, _MAX_BYTES = "ciq-study", 64 << 20


class _Manifest(BaseModel):
    """The part that is read again."""

    algorithms: dict[str, Any]


def claim(folder: Path, runner: Runner, seeds: list[int], blocks: str) -> None:
    """Make `folder` a study's, and put its settings on record."""
    make_folder(folder)
    if not (folder / MANIFEST).exists() and any(folder.glob("[!.]*")):
        raise CiqError(f"{folder} is neither empty nor a study's folder; choose another")
    subjects, algorithms = runner.subjects.items(), runner.algorithms.items()
    manifest = {
        "format": _FORMAT,
        "version": 1,
        "budget": runner.budget,
        "seeds": seeds,
        "blocks": blocks,
        "workloads": {name: [o.name for o in s.objectives] for name, s in subjects},
        "algorithms": {name: describe(given, create(given)) for name, given in algorithms},
        "data": {n: s.data | {"objectives": list(map(asdict, s.objectives))} for n, s in subjects},
        "code": {name: _code(given) for name, given in algorithms if not isinstance(given, str)},
        "environment": environment(),
    }
    write_whole(folder / MANIFEST, json.dumps(plain(manifest), indent=1) + "\n")


def resumed(runner: Runner, folder: Path) -> Runner:
    """With each algorithm as the study in `folder` began it, if there is one."""
    with contextlib.suppress(CiqError):
        earlier = read_versioned(folder / MANIFEST, _Manifest, _FORMAT, 1, _MAX_BYTES).algorithms
        named = {n: as_begun(given, earlier.get(n)) for n, given in runner.algorithms.items()}
        return replace(runner, algorithms=named)
    return runner


def _code(algorithm: Any) -> dict[str, Any]:
    sources: dict[str, str] = {}
    parts = _parts(algorithm, sources, _MOST_DEPTH)
    return {"fingerprint": fingerprint(algorithm), "parts": parts, "source": sources}


def _parts(value: Any, sources: dict[str, str], depth: int) -> Any:
    """An object's class and settings, and so on through its operators. `sources` gains the text
    of the user's own classes and functions."""
    if value is None or isinstance(value, bool | int | float | str | np.generic):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value
    if isinstance(value, list | tuple) and depth:
        return [_parts(member, sources, depth - 1) for member in value]
    if isinstance(value, dict) and depth:
        return {key: _parts(member, sources, depth - 1) for key, member in value.items()}
    named = value if inspect.isclass(value) or inspect.isroutine(value) else type(value)
    module = getattr(named, "__module__", None) or ""
    name = f"{module}.{named.__qualname__}"
    if module.partition(".")[0] not in _LIBRARIES:
        with contextlib.suppress(OSError, TypeError):  # As for code that was typed at a prompt.
            sources[name] = inspect.getsource(named)
    if named is value or not depth:
        return name
    common = vars(Algorithm()) if isinstance(value, Algorithm) else {}
    settings = {key: v for key, v in getattr(value, "__dict__", {}).items() if key not in common}
    return {"class": name} | _parts(settings, sources, depth)
