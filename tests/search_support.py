"""Workloads and helpers that the tests of searching share."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import replace
from pathlib import Path

import cloudpickle
import pandas

import ciq
from ciq.core.space import option

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers need not import all this.

SPACE = {f"x{i}": range(6) for i in range(8)}

# Where the libraries were installed without bytecode, each start would compile them for seconds.
_BYTECODE = tempfile.TemporaryDirectory()


def bowl(config):
    return sum((value - 3) ** 2 for value in config.values())


def two_bowls(config):
    return bowl(config), sum((value - 1) ** 2 for value in config.values())


def tune(workload, algorithm="nsga2", **settings):
    return ciq.tune(workload, algorithm, progress=False, **settings)


def search(workload, algorithm="nsga2", budget=488, seed=0, **settings):
    """The trials of a search with no confirmation and no files, which is much quicker."""
    with ciq.TuningProblem(workload, **settings) as problem:
        problem.search(algorithm, seed, budget)
        return problem.log.trials()


def course(run):
    """The trials of a run, without what depends on timing."""
    return run.trials.drop(columns="elapsed")


def contents(folder):
    return {str(p): p.read_bytes() for p in sorted(Path(folder).rglob("*")) if p.is_file()}


def journal(folder):
    path = Path(folder, "trials.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


class Here(ciq.Function):
    """A Function that is called in this process, since workers are not what is tested."""

    def prepare(self, objectives, scratch):
        job = super().prepare(objectives, scratch)
        job.in_process = True
        return job


class MostlyDefault(Here):
    """One whose controls are optional, as a compiler's are: unset ones are absent."""

    def __init__(self, fn, count, objectives):
        controls = tuple(option(f"c{i}", "abcd", "test", 0.5) for i in range(count))
        super().__init__(fn, {c.name: c.choices for c in controls}, objectives)
        self._space = replace(self._space, controls=controls)


def write(name, code):
    Path(name).write_text(textwrap.dedent(code))
    return name


def start(*arguments, **options):
    """Run Python with a temporary folder of its own, `tmp`."""
    Path("tmp").mkdir(exist_ok=True)
    home = str(Path(ciq.__file__).parents[1])
    env = os.environ | {"TMPDIR": os.path.abspath("tmp"), "PYTHONPATH": home}
    if sys.dont_write_bytecode and not os.path.exists(pandas.__cached__):
        env |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": _BYTECODE.name}
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    env |= options.pop("env", {})
    return subprocess.Popen([sys.executable, *arguments], env=env, **(piped | options))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def children(pid="self"):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return {int(child) for task in tasks for child in task.read_text().split()}
