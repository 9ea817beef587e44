"""Kill searches with SIGKILL at random moments, and check that each ends as an unbroken one.

    python benchmarks/kills.py --kills 100

After every kill: no process or temporary folder is left, the run opens, every line that was on
record still is, and only the trials in flight were lost. It needs no GPU.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import ciq

BUDGET, WORKERS = 300, 2
ALGORITHMS = ("surrogate", "nsga2", "ga", "random")
WORKLOAD = """
import time
import ciq

def fn(config):
    values = list(config.values())
    with open("calls", "a") as calls:
        calls.write(f"{values}\\n")
    time.sleep(0.02)
    return sum((v - 3) ** 2 for v in values), sum(values) / (values[0] != 2)

workload = ciq.Function(fn, {f"x{i}": range(6) for i in range(8)}, ["a", "b"])
"""


def require(condition: object, fault: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {fault}")


def start(algorithm: str, out: Path) -> subprocess.Popen[bytes]:
    """Returns once the imports are done, since a kill during them tests nothing."""
    Path("calls").write_text("")
    options = f"--algorithm {algorithm} --budget {BUDGET} --workers {WORKERS} --out {out}"
    process = subprocess.Popen(
        [sys.executable, "-m", "ciq", "tune", "w.py", *options.split()],
        env=os.environ | {"TMPDIR": os.path.abspath("tmp")},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    assert process.stderr is not None
    process.stderr.readline()
    return process


def lines(out: Path) -> list[str]:
    path = out / "trials.jsonl"
    return path.read_text().split("\n")[:-1] if path.exists() else []


def configs(recorded: list[str]) -> set[str]:
    changes = (json.loads(line)["controls"] for line in recorded)
    return {str([change.get(f"x{i}", 0) for i in range(8)]) for change in changes}


def children(pid: int) -> list[str]:
    found = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").glob("*/children"):
            found += task.read_text().split()
    return found


def alive(pid: str) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def result(out: Path) -> tuple[str, list[str], dict[str, str]]:
    trials = ciq.load(out).trials.drop(columns="elapsed").to_csv()
    return trials, sorted(os.listdir(out)), {p.name: p.read_text() for p in out.glob("front/*")}


def attempt(algorithm: str, out: Path, delay: float) -> tuple[str, int] | None:
    """Kill after `delay`. Returns the stage and the trials lost, or None if it ended first."""
    before = lines(out)
    process = start(algorithm, out)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(delay)
    family = children(process.pid)
    process.kill()
    errors = process.communicate()[1].decode()
    require(process.returncode in (0, -9), errors)
    deadline = time.monotonic() + 5
    while any(map(alive, family)) or os.listdir("tmp"):
        require(time.monotonic() < deadline, "a process or a temporary folder was left")
        time.sleep(0.01)
    after, calls = lines(out), Path("calls").read_text().splitlines()
    require(after[: len(before)] == before, "a recorded trial was lost")
    searching = calls[: BUDGET - len(before)]  # Later calls are the confirmation's.
    require(not configs(before) & set(searching), "a recorded trial was repeated")
    lost = len(set(calls) - configs(after))
    require(lost <= WORKERS, f"{lost} trials were lost")
    if (out / "run.json").exists():
        require(len(ciq.load(out).trials) == len(after), "the run does not open whole")
    if process.returncode == 0:
        return None
    if len(after) == len(before) < BUDGET:
        return "starting or resuming", lost
    return "searching" if len(after) < BUDGET else "confirming or saving", lost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    moments: Counter[str] = Counter()
    lost = searches = 0
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("w.py").write_text(WORKLOAD)
        Path("tmp").mkdir()
        seconds = {}
        for algorithm in ALGORITHMS:
            process, began = start(algorithm, Path(algorithm)), time.monotonic()
            errors = process.communicate()[1].decode()
            require(process.returncode == 0, errors)
            seconds[algorithm] = time.monotonic() - began
        for algorithm in itertools.cycle(ALGORITHMS):
            if moments.total() >= arguments.kills:
                break
            searches += 1
            out = Path(f"killed-{searches}")
            for longer in itertools.count():  # The delays grow, so that the search does end.
                delay = rng.uniform(0, 0.25 + 0.05 * longer) * seconds[algorithm]
                enough = moments.total() >= arguments.kills
                if not (kill := attempt(algorithm, out, 600 if enough else delay)):
                    break
                moments[kill[0]] += 1
                lost += kill[1]
            require(result(out) == result(Path(algorithm)), f"{algorithm} ended otherwise")
    print(f"{moments.total()} kills of {searches} searches, which all ended as unbroken ones")
    print(", ".join(f"{count} while {moment}" for moment, count in moments.most_common()))
    print(f"{lost} trials were in flight and were repeated; no recorded trial was")


if __name__ == "__main__":
    main()
