"""The contents of `run.json` and `trials.jsonl`. docs/formats.md describes them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from ciq.controls.acf import Measurement
from ciq.core.errors import CiqError
from ciq.core.files import read_versioned
from ciq.core.objective import Objective
from ciq.core.space import Space
from ciq.core.trial import Outcome, Trial

FORMAT = "ciq-run"
VERSION = 1
RECORD, JOURNAL = "run.json", "trials.jsonl"

_MAX_BYTES = 256 << 20
_ROW = {"trial", "generation", "status", "controls", "values", "elapsed"}


class ControlRecord(BaseModel):
    name: str
    key: str
    family: str
    choices: list[Any]


class Finalist(BaseModel):
    """A configuration that was measured afresh. It is on the front if it has an `acf`."""

    trial: int
    controls: dict[str, Any]
    is_default: bool = False
    acf: str | None = None
    failure: str = ""
    measurements: dict[str, Measurement] = {}
    readings: dict[str, list[float]] = {}


class Record(BaseModel):
    """A search resumes only if `workload`, `objectives`, `algorithm`, `seed` and `space` agree."""

    format: Literal["ciq-run"] = "ciq-run"
    version: Literal[1] = 1
    name: str
    state: Literal["searching", "finished"] = "searching"
    workload: dict[str, Any]
    objectives: list[Objective]
    algorithm: dict[str, Any]
    seed: int
    budget: int
    space: list[ControlRecord]
    environment: dict[str, Any]
    notes: list[str] = []
    ended: str = ""
    seconds: dict[str, float] = {}
    finalists: list[Finalist] = []

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / RECORD).is_file():
            reason = f"it has no {RECORD}" if folder.is_dir() else "there is no such folder"
            raise CiqError(f"{folder} is not a run directory: {reason}")
        return read_versioned(folder / RECORD, cls, FORMAT, VERSION, _MAX_BYTES)


def journal_line(trial: Trial, space: Space) -> bytes:
    outcome = trial.outcome
    row = {
        "trial": trial.number,
        "generation": trial.generation,
        "status": outcome.status,
        "controls": space.changes(trial.genes),
        "values": outcome.values,
        "elapsed": round(trial.elapsed, 4),
    }
    extra = {name: getattr(outcome, name) for name in ("reason", "machine_code", "reused")}
    return (
        json.dumps(row | {name: value for name, value in extra.items() if value}).encode() + b"\n"
    )


def trial_of(row: dict[str, Any], space: Space) -> Trial:
    extra = {name: row[name] for name in ("reason", "machine_code", "reused") if name in row}
    outcome = Outcome(row["status"], values=row["values"], **extra)
    genes = space.genes(row["controls"])
    return Trial(row["trial"], row["generation"], genes, outcome, row["elapsed"])


def read_journal(folder: Path) -> Iterator[dict[str, Any]]:
    """The rows of the journal. A last line with no end is being written, or was torn."""
    path = folder / JOURNAL
    try:
        with open(path, "rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    return
                try:
                    row = json.loads(line)
                except (ValueError, RecursionError):
                    row = None
                if not isinstance(row, dict) or not row.keys() >= _ROW:
                    raise CiqError(f"line {number} of {path} is damaged; delete it to go on")
                yield row
    except FileNotFoundError:
        return
    except OSError as error:
        raise CiqError(f"cannot read {path}: {error.strerror}") from None
