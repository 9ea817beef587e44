"""Recorded measurements as a workload."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from ciq.core.columns import fold
from ciq.core.errors import CiqError, Status, TrialError, as_path, unknown
from ciq.core.files import trying_to
from ciq.core.objective import Objective, Objectives, as_objectives
from ciq.core.space import Config, Genes, Space, plain
from ciq.core.workload import Build, BuildAll, Fresh, Job, Shipment
from ciq.workloads.replay import kernel_tuner, landscapes, own_run, t4, table
from ciq.workloads.replay.content import parse_json, read_text
from ciq.workloads.replay.landscape import Landscape
from ciq.workloads.replay.noise import Noise
from ciq.workloads.replay.recording import MAIN, Recording, Renaming

_UNLISTED = ("nearest", "fail")


class Replay:
    """Search recorded measurements: a CSV file, a Kernel Tuner cache, T4 results (each plain or
    gzip), a run directory, or a landscape that comes with ciq, such as "ciq:rmsnorm".

    `objectives` are by default those of runtime, compile time and energy that the file has.
    `columns` gives other names to the file's, as in `{"t": "runtime (ms)", "remark": None}`, where
    None leaves one out. With `noise`, a reading deviates as the file's repeated readings do.

    A configuration that is not listed, or was tried before, is moved to the nearest one that is
    listed and new. With `unlisted="fail"` it is a failed trial instead.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        objectives: Objectives | None = None,
        *,
        columns: Mapping[str, str | None] | None = None,
        noise: bool = False,
        unlisted: Literal["nearest", "fail"] = "nearest",
    ) -> None:
        path = landscapes.find(source) or as_path("what is to be replayed", source)
        columns = {} if columns is None else columns
        if not isinstance(columns, Mapping) or not all(
            isinstance(old, str) and isinstance(new, str | None) for old, new in columns.items()
        ):
            raise CiqError("columns must be a dict from the file's names to new names, or to None")
        if unlisted not in _UNLISTED:
            raise unknown("treatment of unlisted configurations", unlisted, _UNLISTED)
        if not isinstance(noise, bool):
            raise CiqError(f"noise must be True or False, not {noise!r}")
        given = () if objectives is None else as_objectives(objectives)
        self._name = path.resolve().name.partition(".")[0] or "replay"
        self._noisy, self._unlisted = noise, unlisted
        self._noises: dict[str, Noise] = {}
        self._origin: dict[str, Any] = {"file": path.name, "columns": dict(columns)}
        try:
            recording = _read(path, columns, [objective.name for objective in given])
            if path.is_file():
                with trying_to("read", path), open(path, "rb") as file:
                    self._origin["sha256"] = hashlib.file_digest(file, "sha256").hexdigest()
            self._landscape, self._notes = Landscape.of(recording), recording.notes
            if repeats := self._landscape.repeats:
                self._notes.append(f"{repeats} rows repeat a configuration, and are averaged")
            self._objectives = recording.objectives
            self._require_a_success()
            self._objectives = self._choose(given or recording.objectives or self._main())
        except CiqError as error:
            raise CiqError(f"cannot replay {path}: {error}") from None

    def prepare(self, objectives: Objectives | None, scratch: Path) -> Job:
        chosen = self._objectives if objectives is None else self._choose(objectives)
        names, notes = [objective.name for objective in chosen], list(self._notes)
        noisy = names if self._noisy else []
        noises = {name: self._noises[name] for name in noisy if self._noises[name].exists}
        notes += [f"{name} is replayed without noise" for name in noisy if name not in noises]
        notes += [
            f"{len(rows)} configurations that worked have no {name}, and count as failed"
            for name in names
            if (rows := self._landscape.lacking(name))
        ]
        return ReplayJob(
            self._name, chosen, notes, self._landscape, noises, self._unlisted, self._origin
        )

    def _require_a_success(self) -> None:
        rows = self._landscape.entries.values()
        if not any(row.status == "ok" for row in rows):
            reason = Counter(row.reason for row in rows).most_common(1)[0][0]
            raise CiqError(f'none of its rows has the status "ok"; most are {reason}')

    def _main(self) -> list[str]:
        """The main quantities, less any whose gaps would fail the best row, or half of all."""
        if present := [name for name in MAIN if name in self._landscape.quantities]:
            rows = self._landscape.entries.values()
            worked = [row.values for row in rows if row.status == "ok" and present[0] in row.values]
            best, found = min(worked, key=lambda values: values[present[0]]), []
            for name in present:
                count = sum(name in values for values in worked)
                if name in best and 2 * count > len(worked):
                    found.append(name)
                else:
                    share = f"{count} of {len(worked)} configurations have it"
                    self._notes.append(f"{name} is no objective unless you name it: {share}")
            return found
        names = [*self._landscape.quantities, *(c.name for c in self._landscape.controls)]
        raise CiqError(
            f"it has no {', '.join(MAIN[:-1])} or {MAIN[-1]}; name its objectives, or rename its "
            f"columns, which are: {', '.join(names[:20])}"
        )

    def _choose(self, objectives: Objectives) -> tuple[Objective, ...]:
        own, known = {o.name: o for o in self._objectives}, self._landscape.quantities
        chosen = tuple(
            own.get(o.name, o) if o == Objective(o.name) else o for o in as_objectives(objectives)
        )
        for name in (objective.name for objective in chosen):
            if name not in known:
                others = ", ".join([control.name for control in self._landscape.controls][:20])
                raise CiqError(f"{unknown('objective', name, known)} (its parameters: {others})")
            if self._noisy and name not in self._noises:
                self._noises[name] = Noise(self._landscape, name)
        if self._noisy and not any(self._noises[o.name].exists for o in chosen):
            raise CiqError("no objective has repeated readings that differ, so there is no noise")
        return chosen


def _read(path: Path, columns: Mapping[str, str | None], wanted: Collection[str]) -> Recording:
    if path.is_dir():
        if columns:
            raise CiqError("a run's columns cannot be renamed")
        return own_run.read(path)
    rename = Renaming(columns)
    text, cut, notes = read_text(path)
    if text.lstrip().startswith("{"):
        content, closed = parse_json(text)
        cut |= closed
        if "cache" in content:
            recording = kernel_tuner.read(content, rename)
        elif "results" in content:
            recording = t4.read(content, rename, wanted)
        elif content.get("format") == "ciq-run":
            raise CiqError("give the run's folder")
        else:
            raise CiqError('its JSON has no "cache" (Kernel Tuner) and no "results" (T4)')
    elif re.match(r"\s*\[\s*[\[{]", text):
        raise CiqError("it is a JSON list, and neither a Kernel Tuner cache nor T4 results")
    elif re.match(r"\s*(```|//|/\*).*\s+\{", text[:4096]):
        raise CiqError("a comment or a code fence stands before its JSON; remove that")
    else:
        recording = table.read(text, cut, rename, wanted)
    if absent := [old for old in columns if fold(old) not in rename.met]:
        raise unknown("column", absent[0], rename.met.values())
    recording.notes += notes
    if cut:
        recording.notes.append(
            f"{path.name} ends early; its {len(recording.rows)} whole rows count"
        )
    return recording


@dataclass(eq=False, repr=False)
class ReplayJob(Job):
    """It is its own builder, and answers in this process."""

    name: str
    objectives: tuple[Objective, ...]
    notes: list[str]
    landscape: Landscape
    _noises: dict[str, Noise]
    _unlisted: str
    _origin: dict[str, Any]
    in_process = True

    def __post_init__(self) -> None:
        self.builder = self
        self._names = [objective.name for objective in self.objectives]
        self.resolution = dict.fromkeys(self._noises, 0.0)
        self.built_objectives = frozenset(self._names)
        self._seed = 0
        self._repeated: Counter[Genes] = Counter()

    def seed(self, seed: int) -> None:
        self._seed = seed

    def discover(self, build_all: BuildAll) -> Space:
        if self._unlisted == "fail":
            return Space(self.landscape.controls)
        return Space(self.landscape.controls, self.landscape.lists, tuple(self.landscape.entries))

    def identity(self) -> dict[str, Any]:
        return {
            "kind": "replay",
            "name": self.name,
            "recording": self.landscape.fingerprint,
            "noise": bool(self._noises),
            "unlisted": self._unlisted,
        }

    def details(self) -> dict[str, Any]:
        return {"recording": self._origin}

    def ship(self, space: Space, config: Config, build: Build) -> Shipment:
        target = {"kind": "function", "name": self.name}
        return Shipment({"target": target, "parameters": plain(config)})

    def build(self, config: Config, fresh: Fresh) -> Build:
        genes = self.landscape.genes(config)
        values = self.recorded(genes)
        if self._noises:
            # One seed gives every algorithm the same first reading of a configuration.
            self._repeated[genes] += bool(fresh)
            rng = np.random.default_rng([self._seed, self._repeated[genes] * bool(fresh), *genes])
            values |= {n: noise.reading(genes, values[n], rng) for n, noise in self._noises.items()}
        return Build(values)

    def recorded(self, genes: Genes) -> dict[str, float]:
        """The objectives of a configuration, without noise. Raises TrialError."""
        row = self.landscape.entries.get(genes)
        if row is None:
            raise TrialError("error", "the recording does not list this configuration")
        if row.status != "ok":
            raise TrialError(cast(Status, row.status), row.reason)
        if missing := [name for name in self._names if name not in row.values]:
            raise TrialError("error", f"the recording has no {missing[0]} of this configuration")
        return {name: row.values[name] for name in self._names}
