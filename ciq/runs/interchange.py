"""A run's trials in the formats that other tools read: CSV and T4. `ciq.Replay` reads both."""

import csv
import gzip
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ciq.core.files import write_whole
from ciq.core.objective import UNITS, Objective
from ciq.runs.record import Record

Rows = Sequence[dict[str, Any]]

_INVALIDITY = {
    "ok": "correct",
    "compile_error": "compile",
    "timeout": "timeout",
    "wrong_output": "correctness",
}


def write_csv(path: Path, record: Record, rows: Rows) -> None:
    """A column for each control, then for each quantity, then `status`."""
    names = _quantities(record, rows)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*(control.name for control in record.space), *names, "status"])
    for row in rows:
        settings = _settings(record, row).values()
        cells = [json.dumps(value) if isinstance(value, list) else value for value in settings]
        writer.writerow([*cells, *map(row["values"].get, names), row["status"]])
    _write(path, text.getvalue())


def write_t4(path: Path, record: Record, rows: Rows) -> None:
    """Times are in milliseconds, and runtime is called `time`, as Kernel Tuner expects."""
    units = {name: Objective(name).unit for name in _quantities(record, rows)}
    units |= {objective.name: objective.unit for objective in record.objectives}
    labels = {} if "time" in units else {"runtime": "time"}

    def result(row: dict[str, Any]) -> dict[str, Any]:
        times, measurements = {}, []
        for name, unit in units.items():
            if (value := row["values"].get(name)) is None:
                continue
            if name in ("runtime", "compile_time") and unit == "s":
                value, unit = value * 1e3, "ms"
            if (name, unit) == ("compile_time", "ms"):  # The schema's name, and that of real files.
                times = {"compilation_time": value, "compilation": value}
            measurements.append({"name": labels.get(name, name), "value": value, "unit": unit})
        return {
            "configuration": _settings(record, row),
            "times": times,
            "invalidity": _INVALIDITY.get(row["status"], "runtime"),
            "correctness": int(row["status"] == "ok"),
            "measurements": measurements,
            "objectives": [labels.get(o.name, o.name) for o in record.objectives],
        }

    head = '{"schema_version": "1.0.0", "metadata": {"timeunit": "milliseconds"}, "results": [\n'
    _write(path, head + ",\n".join(json.dumps(result(row)) for row in rows) + "\n]}\n")


def _quantities(record: Record, rows: Rows) -> list[str]:
    """The objectives, and whatever else was measured that no reader would take for a control."""
    others = [name for row in rows for name in row["values"] if name in (*UNITS, "registers")]
    names = dict.fromkeys([*(objective.name for objective in record.objectives), *others])
    return [name for name in names if all(name != control.name for control in record.space)]


def _settings(record: Record, row: dict[str, Any]) -> dict[str, Any]:
    return {c.name: row["controls"].get(c.name, c.choices[0]) for c in record.space}


def _write(path: Path, text: str) -> None:
    data = text.encode()
    write_whole(path, gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)
