"""A study in IOHprofiler's format, which IOHanalyzer and IOHinspector read."""

import itertools
import json
from collections.abc import Iterator

import numpy as np

from ciq.analysis.pareto import LABELS
from ciq.studies.comparison import Comparison

_FORMAT = "0.4.2"  # The version of IOHexperimenter that writes such files.


def files(comparison: Comparison) -> Iterator[tuple[str, str]]:
    """Paths and their texts. A workload is a function, whose value is the main indicator.

    A run lists its first trial, its last, and each that betters all before it.
    """
    pairs = itertools.product(enumerate(comparison.subjects, 1), enumerate(comparison.algorithms))
    for (function, workload), (place, algorithm) in pairs:
        lines, runs, dimension = [], [], 1
        for seed, shares in zip(comparison.seeds, comparison.shares(workload)[place], strict=True):
            cell = comparison.cells[workload, algorithm, seed]
            shares, dimension = shares[: len(cell.readings)], max(dimension, len(cell.defaults))
            better = np.flatnonzero(np.diff(np.maximum.accumulate(shares), prepend=-1) > 0)
            lines.append("evaluations raw_y")
            lines += [f"{at + 1} {shares[at]:.10f}" for at in sorted({*better, len(shares) - 1})]
            best = {"evals": int(better[-1]) + 1, "y": round(shares.max(), 10), "x": []}
            runs.append({"instance": 1, "evals": len(shares), "best": best, "seed": seed})
        data = f"f{function}_a{place + 1}.dat"
        index = {
            "version": _FORMAT,
            "suite": "ciq",
            "function_id": function,
            "function_name": workload,
            "maximization": True,
            "algorithm": {"name": algorithm, "info": LABELS[comparison.main_indicator(workload)]},
            "run_attributes": ["seed"],
            "attributes": ["evaluations", "raw_y"],
            "scenarios": [{"dimension": dimension, "path": data, "runs": runs}],
        }
        yield data, "\n".join(lines) + "\n"
        yield f"IOHprofiler_f{function}_a{place + 1}.json", json.dumps(index) + "\n"
