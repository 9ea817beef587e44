"""Parallel efficiency on a Ray cluster of four nodes on loopback.

    python benchmarks/scaling.py FILE.json

A trial waits for one second, so 16 workers need no 16 cores. Efficiency is the trials' waiting over
the workers' time, from the first trial's request to the last one's end, start of workers included.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from loopback import loopback_cluster

import ciq

NODES, WORKERS, BUDGET, SECONDS = 4, 16, 1600, 1.0


def wait(config):
    time.sleep(SECONDS)
    return sum((value - 3) ** 2 for value in config.values())


def efficiency(algorithm: str, address: str) -> dict[str, float]:
    workload = ciq.Function(wait, {f"x{i}": range(8) for i in range(12)})
    with tempfile.TemporaryDirectory() as out:
        start = time.monotonic()
        run = ciq.tune(workload, algorithm, budget=BUDGET, ray=address, out=out, progress=False)
        whole = time.monotonic() - start
        seconds = json.loads(Path(out, "run.json").read_text())["seconds"]["search"]
    assert list(run.trials["status"]) == ["ok"] * BUDGET
    ideal = BUDGET * SECONDS / WORKERS
    return {"search": ideal / seconds, "whole_call": ideal / whole, "seconds": whole}


def main(file: str) -> None:
    results = {"cores": len(os.sched_getaffinity(0)), "workers": WORKERS, "trials": BUDGET}
    with loopback_cluster() as cluster:
        for _ in range(NODES):
            cluster.add_node(num_cpus=WORKERS // NODES)
        for algorithm in ("nsga2", "random", "ga"):
            results[algorithm] = efficiency(algorithm, cluster.address)
            print(algorithm, results[algorithm], flush=True)
    Path(file).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
