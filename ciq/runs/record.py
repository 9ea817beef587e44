"""The contents of `run.json`, which docs/formats.md describes, and how two records differ."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ciq.acf.model import Interval, Measurement
from ciq.core.errors import CiqError
from ciq.core.files import read_versioned
from ciq.core.objective import Objective
from ciq.core.space import Control, plain
from ciq.core.trial import require_distinct_columns

FORMAT = "ciq-run"
VERSION = 1
RECORD = "run.json"
MAX_BYTES = 256 << 20

AcfPath = Annotated[str, Field(pattern=r"^front/[^/]+\.acf\.json$")]
_MOST_NAMED = 5
_WORDS: dict[tuple[str, ...], str] = {
    ("workload", "tokens"): "source",
    ("workload", "source"): "source file's name",
    ("workload", "code"): "function's code",
    ("workload", "gpu"): "GPU",
}


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class ControlRecord(_Part):
    name: str
    key: str
    family: str
    choices: Annotated[list[Any], Field(min_length=1)]

    @classmethod
    def of(cls, control: Control) -> Self:
        choices = plain(control.choices)
        return cls(name=control.name, key=control.key, family=control.family, choices=choices)

    def as_control(self) -> Control:
        """Its weight is not on record, so it gets a middling one."""
        optional = self.family != Control.family
        return Control(self.name, self.key, tuple(self.choices), self.family, optional, 0.3)


class Finalist(_Part):
    """A configuration that was measured afresh. It is on the front if it has an `acf`."""

    trial: int
    controls: dict[str, Any]
    is_default: bool = False
    acf: AcfPath | None = None
    build_acf: AcfPath | None = None
    """Of a captured kernel, whose `acf` is for `ciq run`: the one for `ciq nvcc`."""
    failure: str = ""
    measurements: dict[str, Measurement] = {}
    readings: dict[str, list[float]] = {}


class Gains(_Part):
    """The speed-ups of the front's first point: by its `parameters` over the default, by its
    `controls` over its parameters, and `over_best_config`, the fastest of the author's."""

    speed_ups: dict[str, Interval]
    best_config: dict[str, Any] | None = None
    configs_tried: int = 0


class Record(_Part):
    """A search resumes only if `workload`, `objectives`, `algorithm`, `seed`, `space`, `limits`
    and `start_from` agree."""

    format: Literal["ciq-run"] = "ciq-run"
    version: Literal[1] = 1
    name: str
    state: Literal["searching", "stopped", "finished"] = "searching"
    workload: dict[str, Any]
    objectives: Annotated[list[Objective], Field(min_length=1)]
    algorithm: dict[str, Any]
    seed: int
    budget: int
    patience: int | None = None
    limits: dict[str, float] = {}
    start_from: list[dict[str, Any]] = []
    """The configurations that came of it, as their changes by key."""
    space: list[ControlRecord]
    environment: dict[str, Any]
    notes: list[str] = []
    ended: str = ""
    seconds: dict[str, float] = {}
    finalists: list[Finalist] = []
    gains: Gains | None = None
    confirmed_trials: int = 0
    """How many trials the finalists were chosen from. With more on record, they are out of date."""
    unconfirmed: dict[int, AcfPath] = {}
    """The ACFs of a search that was stopped before its confirmation, by trial."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not isinstance(self.algorithm.get("name"), str):
            raise ValueError("the algorithm has no name")
        names = [objective.name for objective in self.objectives]
        require_distinct_columns([*names, *(control.name for control in self.space)])
        if self.limits.keys() - set(names):
            raise ValueError("a limit is not that of an objective")
        for finalist in self.finalists:
            if (finalist.acf or not finalist.failure) and set(names) - finalist.measurements.keys():
                raise ValueError(f"finalist {finalist.trial} lacks an objective's measurement")
        return self

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not os.path.isfile(folder / RECORD):
            reason = "it is a file" if os.path.isfile(folder) else "there is no such folder"
            reason = f"it has no readable {RECORD}" if os.path.isdir(folder) else reason
            raise CiqError(f"{folder} is not a run directory: {reason}")
        return read_versioned(folder / RECORD, cls, FORMAT, VERSION, MAX_BYTES)


def differences(old: Record, new: Record) -> str:
    """What differs, in words. Nothing if `new` can resume `old`."""
    before, now = _identity(old), _identity(new)
    if old.workload.get("kind") != new.workload.get("kind"):
        return _describe(("kind of workload",), old.workload.get("kind"), new.workload.get("kind"))
    if old.algorithm["name"] != new.algorithm["name"]:
        before["algorithm"], now["algorithm"] = old.algorithm["name"], new.algorithm["name"]
    if (entry := old.workload.get("entry")) and entry == new.workload.get("entry"):
        # The symbol decides: some runs hold a kernel's return type as its name.
        before["workload"]["kernel"] = now["workload"].get("kernel")
    found = list(_compare((), before, now))
    if not found and list(before["space"]) != list(now["space"]):
        return "the order of the controls"
    return "; ".join(found[:_MOST_NAMED] + ["and more"] * (len(found) > _MOST_NAMED))


def _identity(record: Record) -> dict[str, Any]:
    fields = record.model_dump(
        mode="json", include={"workload", "algorithm", "seed", "limits", "start_from"}
    )
    fields["workload"].pop("entry", None)  # In an anonymous namespace, it varies with the path.
    names = [f"{o.name}{' (maximised)' * o.maximize}" for o in record.objectives]
    space = {control.key: control.choices for control in record.space}
    return fields | {"objectives": ", ".join(names), "space": space}


def _compare(path: tuple[str, ...], old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _compare((*path, key), old.get(key), new.get(key))
    elif repr(old) != repr(new) if path[0] == "space" else old != new:  # 1 is not the choice 1.0.
        yield _describe(path, old, new)


def _describe(path: tuple[str, ...], old: Any, new: Any) -> str:
    if path[:2] == ("workload", "uses"):
        return f"`{path[-1]}`, which the function uses"
    if path[:2] == ("workload", "parts"):
        return f"`{path[-1]}` in the source"
    if path[0] == "space":
        name = f"the choices of {path[1]}"
    else:
        name = _WORDS.get(path[:2]) or " ".join(path[path[0] == "workload" :])
    values = f" ({'none' if old is None else old}, now {'none' if new is None else new})"
    return name + values * (len(values) < 70)
