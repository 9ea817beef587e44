"""The configurations that a search is to start from: the user's own, an ACF's, or a run's front."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ciq.acf.model import Acf, FunctionTarget
from ciq.core.errors import CiqError, as_path, unknown
from ciq.core.space import Config, Genes, Space, spelling
from ciq.runs.run import SavedRun

Start = str | os.PathLike[str] | SavedRun | Mapping[str, Any]

_MOST_NAMED = 12


@dataclass(frozen=True)
class Earlier:
    """What a run or an ACF has found. Values are by key, which outlasts an edit of the source."""

    name: str
    configs: list[Config]


def read_starts(given: Start | Iterable[Start]) -> list[Earlier | Mapping[str, Any]]:
    alone = isinstance(given, str | Mapping) or not isinstance(given, Iterable)
    items: Any = [given] if alone else given
    return [item if isinstance(item, Mapping) else _read(item) for item in items]


def _read(item: Any) -> Earlier:
    if isinstance(item, SavedRun):
        return Earlier(item.path.name, _front(item))
    if not isinstance(item, str | os.PathLike):
        raise CiqError(f"start_from takes runs, ACFs and dicts, not {item!r:.100}")
    path = as_path("start_from", item)
    if os.path.isdir(path):
        return Earlier(str(item), _front(SavedRun(path)))
    acf = Acf.read(path)
    own = isinstance(acf.target, FunctionTarget)
    return Earlier(str(item), [acf.parameters if own else acf.config])


def _front(run: SavedRun) -> list[Config]:
    changes = {row["trial"]: row["controls"] for row in run.rows}
    changes |= {point.trial: point.controls for point in run.points}
    controls = [control.as_control() for control in run.record.space]
    return [
        {
            c.key: changes[trial].get(c.name, c.choices[0])
            for c in controls
            if c.name in changes[trial] or not c.optional
        }
        for trial in run.front["trial"]
    ]


def genes_of(space: Space, config: Any) -> Genes:
    """A dict of the user's, by the names of controls. What is left out keeps its default."""
    if not isinstance(config, Mapping):
        raise CiqError(f"a configuration is a dict of values by control, not {config!r:.100}")
    try:
        return space.genes(json.loads(spelling(config)))
    except KeyError:
        offered = {control.name: control.choices for control in space.controls}
        for name, value in config.items():
            if name not in offered:
                raise unknown("control", name, offered) from None
            if spelling(value) not in (choices := list(map(spelling, offered[name]))):
                listed = f"{', '.join(choices):.200}"
                raise CiqError(f"{name} cannot be {value!r}; choose from: {listed}") from None
        raise


def fit_starts(
    space: Space, starts: list[Earlier | Mapping[str, Any]], notes: list[str]
) -> list[Genes]:
    """Only what the space offers carries over, and `notes` gains what did and what did not."""
    found = []
    for start in starts:
        if isinstance(start, Earlier):
            found += _carry_over(space, start, notes)
        elif space.allows(genes := space.canonical(genes_of(space, start))):
            found.append(genes)
        else:
            raise CiqError(f"start_from has {start!r:.100}, which this workload does not allow")
    return list(dict.fromkeys(found))


def _carry_over(space: Space, earlier: Earlier, notes: list[str]) -> list[Genes]:
    offered = {c.key: (c.name, set(map(spelling, c.choices))) for c in space.controls}
    found, lost = [], []
    kept: list[str] = []
    for config in earlier.configs:
        changes = {}
        for key, value in config.items():
            name, choices = offered.get(key, (key, set()))
            if spelling(value) in choices:
                changes[name] = value
            else:
                lost.append(f"{name}={value}")
        if space.allows(genes := space.canonical(genes_of(space, changes))):
            found.append(genes)
            kept += changes
    note = f"from {earlier.name}, carried over: {_listed(kept)}"
    note += f"; not offered here: {_listed(lost)}" * bool(lost)
    if forbidden := len(earlier.configs) - len(found):
        note += f"; not allowed here: {forbidden} of {len(earlier.configs)} configurations"
    notes.append(note)
    return found


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return ", ".join(names[:_MOST_NAMED] or ["nothing"]) + more
