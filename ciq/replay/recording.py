"""What every reader returns, and the names, units and statuses that they share."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from ciq.core.conditions import DRIFT, FLAGS
from ciq.core.errors import CiqError, Status
from ciq.core.objective import UNITS, Objective
from ciq.core.space import Control

MAX_ROWS = 1_000_000
MAX_CELLS = 20_000_000

MAIN = ("runtime", "compile_time", "energy")
MEASURING = "benchmark_time"
"""Seconds that a tuner spent in measuring a configuration."""

QUANTITIES = frozenset(
    [*UNITS, "registers", DRIFT, *FLAGS, "time", "power", "nvml_energy", "ps_energy", MEASURING]
)
"""Names that are never parameters."""

UNLISTED = "unlisted"
"""The status of a row that only records a broken constraint."""

_SCALES = {
    "s": {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "milliseconds": 1e-3}
    | {"miliseconds": 1e-3, "us": 1e-6, "μs": 1e-6, "microseconds": 1e-6}
    | {"ns": 1e-9, "nanoseconds": 1e-9},
    "J": {"j": 1.0, "joules": 1.0, "kj": 1e3, "mj": 1e-3, "uj": 1e-6, "μj": 1e-6},
    "B": {"b": 1.0, "bytes": 1.0},
}
_SPELLINGS = {
    "ok": ("", "correct", "success", "passed", "pass", "valid", "done", "complete", "true"),
    "compile_error": ("compile", "compile_failed", "compilationfailedconfig"),
    "fault": ("runtime", "runtime_failed", "runtimefailedconfig"),
    "wrong_output": ("correctness",),
    UNLISTED: ("constraints", "invalidconfig"),
}
_STATUSES = {status: status for status in get_args(Status)} | {
    spelling: status for status, spellings in _SPELLINGS.items() for spelling in spellings
}


@dataclass(slots=True)
class Row:
    """One recorded trial. `repeats` has the single readings of a quantity, where there are some."""

    settings: tuple[Any, ...]
    status: str
    reason: str
    values: dict[str, float]
    repeats: dict[str, list[float]] = field(default_factory=dict)


@dataclass
class Recording:
    """`controls` and `objectives` are there only if the format states them."""

    parameters: list[str]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    controls: tuple[Control, ...] | None = None
    objectives: tuple[Objective, ...] = ()


def fold(name: str) -> str:
    """`name` without its letter case and the spelling of its gaps."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def status_of(word: str) -> tuple[str, str]:
    """The status and the reason that another tool's word stands for."""
    status = _STATUSES.get(fold(word.rstrip(". ") or word), "error")
    return status, "" if status == "ok" else f"recorded as {word.strip()[:200]}"


def split_unit(heading: str) -> tuple[str, str]:
    """("Runtime", "ms") from "Runtime (ms)", "Runtime [ms]" or, for a known name, "runtime_ms"."""
    if found := re.fullmatch(r"([^()\[\]]+)(?:\(([^()]*)\)|\[([^\[\]]*)\])", heading):
        return found[1].strip(), (found[2] or found[3] or "").strip()
    stem, _, unit = fold(heading).rpartition("_")
    if stem in QUANTITIES and any(unit in scales for scales in _SCALES.values()):
        return stem, unit
    return heading, ""


def scale(name: str, unit: str) -> float:
    """The factor from `unit` to the one in which ciq stores the quantity `name`."""
    scales = _SCALES.get("s" if name == MEASURING else UNITS.get(name, ""))
    if not unit or scales is None:
        return 1.0
    if unit.casefold() not in scales:
        raise CiqError(f"{name} has the unknown unit {unit!r}; known are: {', '.join(scales)}")
    return scales[unit.casefold()]


def number(value: Any) -> float | None:
    """A JSON value as a finite float, or None if it is something else."""
    if type(value) not in (int, float) or not abs(value) < 1e300 or math.isnan(value):
        return None
    return float(value)


def numbers(values: Any, factor: float) -> list[float]:
    """The finite numbers of a JSON list, times `factor`."""
    found = map(number, values) if isinstance(values, list) else ()
    return [value * factor for value in found if value is not None]


def check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise CiqError(f"it has more than {MAX_ROWS:,} rows or {MAX_CELLS:,} cells, the limits")


class Renaming:
    """The user's `columns`: for a name in the file, a new one, or None to leave it out."""

    def __init__(self, columns: Mapping[str, str | None]) -> None:
        self._new = {fold(old): new for old, new in columns.items()}
        self._targets = {fold(split_unit(new)[0]) for new in columns.values() if new}
        self._fields: dict[tuple[str, str | None, str], tuple[str, float] | None] = {}
        self.met: dict[str, str] = {}
        """The names that were looked up, by their folded form."""

    def __call__(self, name: str, default: str | None = None) -> str | None:
        """The new name. A column gives way to one that the user renames to its own name."""
        self.met[fold(name)] = name
        if fold(name) in self._new:
            return self._new[fold(name)]
        name = default or name
        return None if fold(split_unit(name)[0]) in self._targets else name

    def quantity(self, name: str, default: str | None, unit: str) -> tuple[str, float] | None:
        """For a field of a JSON file, the quantity that it holds and the factor to ciq's unit."""
        key = name, default, unit
        if key not in self._fields:
            self._fields[key] = None
            if new := self(name, default):
                stem, stated = split_unit(new)
                known = fold(stem) in QUANTITIES
                new = fold(stem) if known else new
                self._fields[key] = new, scale(new, stated or unit) if known else 1.0
        return self._fields[key]
