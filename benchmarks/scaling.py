"""Parallel efficiency on a Ray cluster of four nodes on loopback.

    python benchmarks/scaling.py FILE.json [--seconds 1] [--algorithms NAME ...]

A trial only waits, so 16 workers need no 16 cores. Efficiency is the trials' waiting over
the workers' time, from the first trial's request to the last one's end, start of workers included.
"""

import argparse
import json
import os
import tempfile
import time
from functools import partial
from pathlib import Path

from loopback import loopback_cluster

import ciq

NODES, WORKERS, BUDGET = 4, 16, 1600


def wait(seconds: float, config: dict[str, int]) -> int:
    time.sleep(seconds)
    return sum((value - 3) ** 2 for value in config.values())


def efficiency(algorithm: str, address: str, trial: float) -> dict[str, float]:
    workload = ciq.Function(partial(wait, trial), {f"x{i}": range(8) for i in range(12)})
    with tempfile.TemporaryDirectory() as out:
        start = time.monotonic()
        run = ciq.tune(workload, algorithm, budget=BUDGET, ray=address, out=out, progress=False)
        whole = time.monotonic() - start
        seconds = json.loads(Path(out, "run.json").read_text())["seconds"]["search"]
    assert list(run.trials["status"]) == ["ok"] * BUDGET
    ideal = BUDGET * trial / WORKERS
    return {"search": ideal / seconds, "whole_call": ideal / whole, "seconds": whole}


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("file", type=Path)
    command.add_argument("--seconds", type=float, default=1.0, help="of a trial")
    command.add_argument("--algorithms", nargs="+", default=["nsga2", "random", "ga"])
    options = command.parse_args()
    results = {"cores": len(os.sched_getaffinity(0)), "workers": WORKERS, "trials": BUDGET}
    results["trial_seconds"] = options.seconds
    with loopback_cluster() as cluster:
        for _ in range(NODES):
            cluster.add_node(num_cpus=WORKERS // NODES)
        for algorithm in options.algorithms:
            results[algorithm] = efficiency(algorithm, cluster.address, options.seconds)
            print(algorithm, results[algorithm], flush=True)
    options.file.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
