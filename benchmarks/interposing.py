"""What it costs a program to run under ciq's preloaded libraries.

    python benchmarks/interposing.py FILE.json [--seconds 18] [--runs RUNS -- PROGRAM ARGS...]

Every figure comes from pairs of readings, with and without ciq, in alternating order. A launch's
pairs are batches in one process. The others are whole runs, as many as fit in `--seconds` but at
least three. The start of `ciq run` is measured only with `--runs`; choose a short program, since
whatever its swaps save is set against that cost.
"""

import argparse
import os
import re
import struct
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

from common import HERE, print_table, save

from ciq.analysis.intervals import estimate, median, ratio
from ciq.capture import library
from ciq.capture.folder import Capture
from ciq.capture.plan import Guards, Swap, encode
from ciq.measure.hardware import find_gpu
from ciq.shipping.run import environment
from ciq.toolchain.locate import installed

SOURCES = HERE / "interposed"
CIQ = [sys.executable, "-m", "ciq"]
LEAST_PAIRS = 3
# As a specialised kernel has them: both integers, the pointer's alignment and the shape.
VALUES = {8 + at: (0xFF, byte) for at, byte in enumerate(struct.pack("ii", 1, 64))}
GUARDS = Guards(VALUES | {0: (15, 0)}, (1, 1, 1), (64, 1, 1), 0)

Readings = dict[str, float]
Row = dict[str, Any]


def run(
    command: Sequence[object], variables: Mapping[str, str] | None = None
) -> tuple[float, subprocess.CompletedProcess[str]]:
    words, start = list(map(str, command)), time.perf_counter()
    done = subprocess.run(words, env=os.environ | (variables or {}), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(words)} ended with status {done.returncode}:\n{done.stderr}")
    return time.perf_counter() - start, done


def build(folder: Path, arch: str) -> list[Path]:
    """The program's command, less its mode. Its plan swaps `scale` for the same code."""
    program, ptx, cubin = folder / "program", folder / "kernels.ptx", folder / "kernels.cubin"
    nvcc = [installed("nvcc")[0].path, f"-arch={arch}"]
    with ThreadPoolExecutor() as pool:
        others = [
            pool.submit(run, ["gcc", "-std=gnu11", SOURCES / "program.c", "-ldl", "-o", program]),
            pool.submit(library.build, "swap"),
            pool.submit(library.build, "record"),
        ]
        run([*nvcc, "-ptx", SOURCES / "kernels.cu", "-o", ptx])
        run([*nvcc, "-cubin", ptx, "-o", cubin])
        for other in others:
            other.result()
    swap = Swap("scale", ptx.read_bytes(), arch, cubin.read_bytes(), GUARDS)
    (folder / "plan").write_bytes(encode(swap))
    return [program, ptx]


def pairs_until(
    deadline: float, plain: Callable[[], Readings], under_ciq: Callable[[], Readings]
) -> dict[str, tuple[list[float], list[float]]]:
    """By name, the readings without ciq and with it."""
    readings: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    pairs, seconds = 0, 0.0
    while pairs < LEAST_PAIRS or time.monotonic() + seconds < deadline:
        start = time.monotonic()
        for way in (pairs % 2, 1 - pairs % 2):
            for name, reading in (plain, under_ciq)[way]().items():
                readings[name][way].append(reading)
        pairs, seconds = pairs + 1, time.monotonic() - start
    return readings


def row(what: str, unit: str, target: float | None, plain: list[float], with_: list[float]) -> Row:
    """What ciq adds, in µs or s, or as a percentage."""
    if unit == "%":
        slowdown = ratio(with_, plain)
        assert slowdown
        added = {name: 100 * (value - 1) for name, value in asdict(slowdown).items()}
    else:
        scale = {"s": 1, "µs": 1e6}[unit]
        added = asdict(estimate([scale * (b - a) for a, b in zip(plain, with_, strict=True)]))
    figures = {"pairs": len(plain), "plain_seconds": median(plain), "added": added}
    return {"what": what, "unit": unit, "target": target, **figures}


def launch_costs(program: list[Path], plan: Path) -> list[Row]:
    _, done = run([*program, "launches"], environment([plan]))
    # The program makes as many launches that meet the guards as that miss them.
    if not re.search(r"swapped in (\d+) launches and 0 graph nodes; \1 did not", done.stderr):
        sys.exit(f"the launches did not go as planned: {done.stderr}")
    readings: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for name, plain, with_ciq in map(str.split, done.stdout.splitlines()):
        readings[name][0].append(float(plain))
        readings[name][1].append(float(with_ciq))
    return [row(f"a launch, {name}", "µs", 0.5, *pair) for name, pair in readings.items()]


def ranking_costs(program: list[Path], folder: Path, deadline: float) -> list[Row]:
    def phases(*prefix: object) -> Readings:
        seconds, done = run([*prefix, *program, "phases"])
        lines = map(str.split, done.stdout.splitlines())
        return {"command": seconds, **{name: float(reading) for name, reading in lines}}

    def ranked() -> Readings:
        out = Path(tempfile.mkdtemp(dir=folder))
        readings = phases(*CIQ, "capture", "--max-gb", 0, "--out", out, "--")
        if {kernel.name for kernel in Capture(out).kernels if kernel.seconds} != {"scale", "spin"}:
            sys.exit("the capture did not time both kernels")
        return readings

    readings = pairs_until(deadline, phases, ranked)
    whole = row("ranking, the whole command", "s", None, *readings.pop("command"))
    return [*(row(f"ranking, {name}", "%", 20, *pair) for name, pair in readings.items()), whole]


def start_cost(runs: Path, program: list[str], deadline: float) -> Row:
    applied = [*CIQ, "run", f"--apply-controls={runs}", "--", *program]
    first, _ = run(applied)  # It may build what later starts find ready.
    readings = pairs_until(
        deadline, lambda: {"start": run(program)[0]}, lambda: {"start": run(applied)[0]}
    )
    return row("`ciq run`, a start", "s", 0.2, *readings["start"]) | {"first_seconds": first}


def cells(row: Row) -> dict[str, Any]:
    return {
        "cost of": row["what"],
        "without ciq": f"{row['plain_seconds']:.3g} s",
        "added": f"{row['added']['value']:.3g} {row['unit']}",
        "95% interval": "{low:.3g} to {high:.3g}".format(**row["added"]),
        "target": f"{row['target']} {row['unit']}" if row["target"] else "",
        "pairs": row["pairs"],
    }


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("out", type=Path)
    command.add_argument("--seconds", type=float, default=18)
    command.add_argument("--runs", type=Path, help="what `ciq run` applies to the program")
    command.add_argument("program", nargs="*")
    options = command.parse_intermixed_args()
    if bool(options.runs) != bool(options.program):
        command.error("--runs and a program go together")
    deadline = time.monotonic() + options.seconds
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        program = build(folder, find_gpu().arch)
        rows = launch_costs(program, folder / "plan")
        halfway = (time.monotonic() + deadline) / 2
        rows += ranking_costs(program, folder, halfway if options.runs else deadline)
    if options.runs:
        rows.append(start_cost(options.runs, options.program, deadline))
    print_table(list(map(cells, rows)))
    save(options.out, {"costs": rows})


if __name__ == "__main__":
    main()
