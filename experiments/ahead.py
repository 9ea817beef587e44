"""A landscape's builds, made ahead and without a GPU, so that the GPU's time goes to readings.

They are pickles, so read only a folder of your own.
"""

import lzma
import math
import pickle
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import kernels
from reduced_spaces import Choices

import ciq
from ciq.core.errors import TrialError
from ciq.core.files import write_whole
from ciq.core.space import Genes
from ciq.core.workload import Build
from ciq.execution.futures import settle

PER_FILE = 256


class Builds:
    """Those in `folder`, by their row. They are `complete` once the folder has its plan."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._plan = folder, folder / "plan.xz"

    @property
    def complete(self) -> bool:
        return self._plan.exists()

    def make(
        self,
        problem: ciq.TuningProblem,
        choices: Choices,
        rows: dict[int, Genes],
        fresh: Sequence[Genes],
        until: float = math.inf,
    ) -> None:
        """Goes on after the last whole file. Those in `fresh` are built past the cache."""
        self._folder.mkdir(parents=True, exist_ok=True)
        pipeline, numbers, basis = problem.evaluator.pipeline, list(rows), _basis(problem, choices)
        for start in range(0, len(numbers), PER_FILE):
            if (path := self._folder / f"rows{start}.xz").exists():
                self._read(path, basis)
                continue
            if time.monotonic() > until:
                return
            futures = {
                at: pipeline.build(problem.space.config(rows[at]), rows[at] in fresh)
                for at in numbers[start : start + PER_FILE]
            }
            _write(path, basis, {at: settle(future) for at, future in futures.items()})
        _write(self._plan, basis, kernels.machine(problem))

    def load(
        self, problem: ciq.TuningProblem, choices: Choices
    ) -> tuple[dict[int, Build | TrialError], dict[str, str]]:
        """Also returns the machine that made them."""
        basis = _basis(problem, choices)
        parts = (self._read(path, basis) for path in self._folder.glob("rows*.xz"))
        builds = {at: build for part in parts for at, build in part.items()}
        return builds, self._read(self._plan, basis)

    def _read(self, path: Path, basis: dict[str, Any]) -> Any:
        made_with, content = pickle.loads(lzma.decompress(path.read_bytes()))
        if changed := [name for name, fact in basis.items() if made_with[name] != fact]:
            raise ciq.CiqError(f"{self._folder} has builds with another {changed[0]}; remove it")
        return content


def _basis(problem: ciq.TuningProblem, choices: Choices) -> dict[str, Any]:
    target = problem.evaluator.job.identity()
    same = {name: target[name] for name in ("toolchain", "arch", "machine_code", "launches")}
    return same | {"space": [(name, list(values)) for name, values in choices.items()]}


def _write(path: Path, basis: dict[str, Any], content: Any) -> None:
    write_whole(path, lzma.compress(pickle.dumps((basis, content)), preset=1))
