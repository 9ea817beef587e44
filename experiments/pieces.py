"""A landscape that is recorded in pieces, each with a time limit and perhaps on another card.

Each row is built and read as a search does it, so the rows of a piece that have one machine code
share its reading on the GPU. The default and a random sample are repeated, and share neither that
nor a compiler stage; like finalists, they have twice the time to compile. All rows are taken in one
random order, so that drift becomes noise. Each piece begins with the same few anchors, by which it
is brought to the first one's scale.
"""

import gzip
import json
import math
import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from pathlib import Path
from typing import Any

import kernels
from ahead import Builds
from reduced_spaces import Choices, configurations

import ciq
from ciq.core.cells import csv_text
from ciq.core.conditions import DRIFT, FLAGS
from ciq.core.errors import TrialError
from ciq.core.space import Genes, Space
from ciq.core.workload import Build
from ciq.execution.futures import completed, then

SAMPLE, READINGS, ANCHORS = 24, 4, 8
SCALED = ("runtime", "compile_time", "energy")
EXACT = ("registers", "spill_bytes", "code_bytes")

Cells = dict[str, Any]


class Journal:
    """A line for the plan, one for the start of each piece, and one for each row as it ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        whole = path.read_bytes().rpartition(b"\n")[0] if path.exists() else b""
        self.lines = list(map(json.loads, whole.splitlines()))
        self._size = len(whole) + bool(whole)  # What follows was torn.

    def append(self, line: Cells) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with open(self.path, "ab") as file:
            file.truncate(self._size)
            self._size += file.write(json.dumps(line).encode() + b"\n")
        self.lines.append(line)

    @property
    def plan(self) -> Cells | None:
        return self.lines[0] if self.lines else None

    @property
    def pieces(self) -> list[Cells]:
        return [line for line in self.lines if "anchors" in line]

    @property
    def done(self) -> set[int]:
        return {line["row"] for line in self.lines if "row" in line}

    @property
    def complete(self) -> bool:
        return bool(self.plan) and len(self.done) == self.lines[0]["rows"]

    def landscape(self) -> bytes:
        """The gzip file for `ciq.Replay`, with its rows in the plan's order."""
        plan, pieces, rows, scales = self.lines[0], self.pieces, {}, []
        for line in self.lines[1:]:
            if "anchors" in line:
                scales.append(_scale(line["anchors"], pieces[0]["anchors"]))
            else:
                scaled = {n: _short(line[n] * by) for n, by in scales[-1].items() if n in line}
                rows[line["row"]] = line | scaled
        facts = plan["facts"] | {"date": pieces[-1]["date"], "pieces": len(pieces)}
        for name in scales[0] if len(pieces) > 1 else ():
            facts[f"scales of {name}"] = " ".join(f"{scale[name]:.3f}" for scale in scales)
        header = [*plan["choices"], *scales[0], *EXACT, DRIFT, *FLAGS]
        header += ["machine_code", "status", "reason"]
        cells = (map((rows[at] | rows[at]["config"]).get, header) for at in sorted(rows))
        text = "".join(f"# {name}: {fact}\n" for name, fact in facts.items())
        return gzip.compress((text + csv_text([header, *cells])).encode(), mtime=0)


def _scale(anchors: list[Cells], first: list[Cells]) -> dict[str, float]:
    pairs = [
        (a, b) for a, b in zip(anchors, first, strict=True) if a["status"] == b["status"] == "ok"
    ]
    names = [name for name in SCALED if name in first[0]]
    return {name: statistics.median(b[name] / a[name] for a, b in pairs) for name in names}


def rows_of(space: Space, choices: Choices) -> tuple[dict[int, Genes], list[Genes]]:
    """The configuration of each row, after the anchors from -1 down; and those that repeat."""
    default, *others = configurations(space, choices)
    rng = random.Random(0)
    repeated = [default, *rng.sample(others, min(SAMPLE - 1, len(others)))]
    order = others + repeated * (READINGS - 1)
    rng.shuffle(order)
    anchors = {~at: genes for at, genes in enumerate(repeated[:ANCHORS])}
    return anchors | dict(enumerate([default, *order])), repeated


def record(
    problem: ciq.TuningProblem,
    journal: Journal,
    choices: Choices,
    until: float = math.inf,
    ahead: Builds | None = None,
) -> None:
    """One piece, up to a time by `time.monotonic`. An earlier piece's choices prevail."""
    choices = journal.plan["choices"] if journal.plan else choices
    rows, repeated = rows_of(problem.space, choices)
    built, machine = {}, kernels.machine(problem)
    if ahead and ahead.complete:
        built, builder = ahead.load(problem, choices)
        machine["built ahead"] = f"on {builder['cores']} cores of {builder['cpu']}"
    _agree(journal, _plan(problem, choices, max(rows) + 1, machine))

    first = {at: genes for at, genes in rows.items() if at < 0}
    anchors = dict(_rows(problem, first, repeated, until, built))
    if len(anchors) < len(first):
        return
    if anchors[-1]["status"] != "ok":
        raise ciq.CiqError(f"the default build failed: {anchors[-1]['reason']}")
    start = {"anchors": [anchors[at] for at in first], "date": time.strftime("%Y-%m-%d")}
    journal.append(start | machine)
    done = journal.done | set(first)
    left = {at: genes for at, genes in rows.items() if at not in done}
    for at, cells in _rows(problem, left, repeated, until, built):
        config = problem.config(rows[at])
        journal.append({"row": at, "config": {name: config[name] for name in choices}} | cells)


def _plan(problem: ciq.TuningProblem, choices: Choices, rows: int, machine: Cells) -> Cells:
    target = problem.evaluator.job.identity()
    facts = {"kernel": f"{target['kernel']} in {target['source']}", "l2": target["l2"]}
    facts["readings"] = "one for each machine code"
    same = {name: target[name] for name in ("machine_code", "gpu", "toolchain", "launches", "l2")}
    same["objectives"] = [objective.name for objective in problem.objectives]
    plan = {"choices": choices, "rows": rows, "facts": facts | machine}
    return json.loads(json.dumps(plan | {"same": same | {"rows": rows}}))


def _agree(journal: Journal, plan: Cells) -> None:
    if not journal.plan:
        journal.append(plan)
    elif changed := [n for n, fact in plan["same"].items() if journal.plan["same"][n] != fact]:
        raise ciq.CiqError(
            f"{journal.path} was begun with another {changed[0]}; choose another folder"
        )


def _rows(
    problem: ciq.TuningProblem,
    wanted: dict[int, Genes],
    fresh: list[Genes],
    until: float,
    built: dict[int, Build | TrialError],
) -> Iterator[tuple[int, Cells]]:
    """Each row as it ends. Those in flight at the time limit are dropped."""
    pipeline, waiting = problem.evaluator.pipeline, list(wanted)[::-1]
    flying: dict[Future[Cells], int] = {}
    readings: dict[str | None, Future[dict[str, float]]] = {}

    def measure(repeated: bool, build: Build | TrialError) -> Future[Cells] | Cells:
        if isinstance(build, TrialError):
            return _cells(build)
        built = _cells(build.values) | {"machine_code": (build.machine_code or "")[:12]}
        if repeated or not (reading := readings.get(build.machine_code)):
            readings[build.machine_code] = reading = pipeline.measure(build)
        return then(reading, lambda values: built | _cells(values))

    while (waiting or flying) and (left := until - time.monotonic()) > 0:
        while waiting and len(flying) < 3 * pipeline.workers:
            config = problem.space.config(wanted[at := waiting.pop()])
            repeated = wanted[at] in fresh
            build = completed(built[at]) if built else pipeline.build(config, repeated)
            flying[then(build, partial(measure, repeated))] = at
        for future in wait(flying, min(left, 1), FIRST_COMPLETED).done:
            yield flying.pop(future), future.result()


def _cells(result: dict[str, float] | TrialError) -> Cells:
    if isinstance(result, TrialError):
        return {"status": result.status, "reason": " ".join(result.reason.split())[:200]}
    return {name: _short(value) for name, value in result.items()} | {"status": "ok"}


def _short(value: float) -> float:
    return float(f"{value:.6g}")
