"""Writing the end of a search: the ACFs, the table and the plot."""

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, Literal

import pandas as pd

from ciq.acf.model import Acf, Interval, Measurement
from ciq.analysis.intervals import estimate, ratio
from ciq.core.cells import cell_of, table_text, tidy, value_of
from ciq.core.objective import Objective
from ciq.core.workload import Shipment
from ciq.runs.directory import Directory, file_name
from ciq.runs.run import SavedRun

Readings = Mapping[str, list[float]]

FRONT = "front"
ACF_SUFFIX = ".acf.json"


def measurements(
    readings: Readings,
    default: Readings | None,
    objectives: tuple[Objective, ...],
    verdicts: Mapping[str, Any],
) -> dict[str, Measurement]:
    """Each quantity's estimate, beside the default's from the same rounds."""
    goals = {objective.name: objective for objective in objectives}
    found = {}
    for name, values in readings.items():
        if name not in goals and name == "compile_time":
            continue  # It was not repeated, and one noisy reading is not a confirmed figure.
        relative = ratio(values, default[name][: len(values)]) if default else None
        found[name] = Measurement(
            **asdict(estimate(values)),
            unit=goals.get(name, Objective(name)).unit,
            readings=len(values),
            default=Interval(**asdict(estimate(default[name]))) if default else None,
            ratio=Interval(**asdict(relative)) if relative else None,
            verdict=verdicts.get(name),
        )
    return found


def acf_of(shipment: Shipment, measured: dict[str, Measurement]) -> Acf:
    return Acf.model_validate(shipment.fields | {"measurements": measured})


def write_acf(
    directory: Directory, label: str, shipment: Shipment, measured: dict[str, Measurement]
) -> str:
    """Save a point of the front as an ACF, with its files beside it. Returns its path."""
    stem = f"{FRONT}/{file_name(directory.record.name)}-{label}"
    for suffix, content in shipment.files.items():
        directory.write(stem + suffix, content)
    directory.write(stem + ACF_SUFFIX, acf_of(shipment, measured).dumps())
    return stem + ACF_SUFFIX


def finish(
    directory: Directory,
    run: SavedRun,
    state: Literal["stopped", "finished"],
    plot: Callable[[], bytes],
) -> None:
    """Bring the folder in line with its record. The state changes only once all is written."""
    record = directory.record
    directory.save()
    _remove_stale_points(directory)
    directory.write("results.csv", _table(run))
    if any(trial.ok for trial in directory.trials):
        directory.write("front.png", plot())
    record.state = state
    directory.save()


def _table(run: SavedRun) -> str:
    """`run.trials` as CSV. Text is marked where it would read as another choice does."""
    table = run.trials.copy()
    for control in run.record.space:
        if not any(isinstance(choice, str) for choice in control.choices):
            continue
        cells = {(type(c), "" if c is None else str(c)) for c in table[control.name]}
        if len({repr(value_of(tidy(cell))) for _, cell in cells}) < len(cells):
            marked = [cell_of(c) if isinstance(c, str) else c for c in table[control.name]]
            table[control.name] = pd.Series(marked, dtype=object)
    return table_text(table)


def _remove_stale_points(directory: Directory) -> None:
    """Remove the files of earlier fronts, and leave those that the user has added."""
    record = directory.record
    current = {acf for finalist in record.finalists for acf in (finalist.acf, finalist.build_acf)}
    current |= set(record.unconfirmed.values())
    stem = rf"{re.escape(file_name(record.name))}-(?:default|\d{{4,}}(?:-unconfirmed|-build)?)"
    ours = re.compile(rf"\.?({stem})(?:\.acf\.json|\.cubin|\.swap|\.sh|\.tar)(\.partial)?")
    for path in (directory.folder / FRONT).glob("*"):
        match = ours.fullmatch(path.name)
        if match and (match[2] or f"{FRONT}/{match[1]}{ACF_SUFFIX}" not in current):
            with contextlib.suppress(OSError):
                path.unlink()
