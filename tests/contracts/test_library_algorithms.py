"""Each of pymoo's algorithms and Optuna's samplers runs and repeats, or is refused for a reason."""

import inspect
import itertools
import pkgutil
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pymoo.algorithms
import pytest
from optuna import samplers
from pymoo.core.algorithm import Algorithm
from pymoo.core.mixed import MixedVariableGA

import ciq

pytestmark = pytest.mark.filterwarnings("ignore")

NEEDS = {"age": "numba", "age2": "numba", "cmaes": "cma"}
DIRECTIONS = np.linspace([0.0, 1.0], [1.0, 0.0], 6)
ARGUMENTS = {
    "ref_dirs": DIRECTIONS,
    "ref_points": np.array([[1.0, 9.0]]),
    "pop_per_ref_point": 4,
    "pop_size": 8,
    "n_offsprings": 8,
    "n_elites": 3,
    "n_mutants": 2,
    "n_neighbors": 4,
    "n_sample_points": 6,
    "n_points_per_iteration": 8,
    "search_space": {"a": range(6), "pinned": [4], "b": [2, 4], "c": ["u", "v", "w"]},
    "fixed_params": {"c": "v"},
    "base_sampler": samplers.RandomSampler(),
    "tau": 99,  # Generations until PI-NSGA-II asks a person.
    "n_startup_trials": 12,
    "population_size": 6,
    "scramble": True,
}
REFUSED = {
    **dict.fromkeys(
        ("ExponentialSearch", "GoldenSectionSearch", "QuadraticInterpolationSearch"), "one variable"
    ),
    "WolfeSearch": "line search",
    **({} if find_spec("cmaes") else {"CmaEsSampler": "No module named 'cmaes'"}),
}
LEAST = {"BGA": 8, "NelderMead": 10, "G3PCX": 9}  # Two choices a control; two that converge.
OWN = {
    "ES": {"pop_size": 4},
    "BGA": {"pop_size": 8, "eliminate_duplicates": False},
    "GPSampler": {"n_startup_trials": 99},  # Its model imports torch, for seconds.
}
BUDGET = 18


def shipped():
    """Classes by name, with the number of objectives that each is for."""
    found = {"MixedVariableGA": (MixedVariableGA, 1)}
    root = Path(next(iter(pymoo.algorithms.__path__)))
    for package in ("moo", "soo.nonconvex", "soo.univariate"):
        for module in pkgutil.iter_modules([root.joinpath(*package.split("."))]):
            if module.name in NEEDS and not find_spec(NEEDS[module.name]):
                continue
            path = f"pymoo.algorithms.{package}.{module.name}"
            for name, kind in inspect.getmembers(import_module(path), inspect.isclass):
                if issubclass(kind, Algorithm) and kind.__module__ == path:
                    found[name] = kind, 1 + (package == "moo")
    for name in samplers.__all__:
        if name.endswith("Sampler") and not name.startswith("Base"):
            found[name] = getattr(samplers, name), 1 if name == "CmaEsSampler" else 2
    return found


SHIPPED = shipped()


def make(kind):
    taken = inspect.signature(kind.__init__).parameters
    arguments = {name: value for name, value in ARGUMENTS.items() if name in taken}
    if "ref_dirs" in taken:
        arguments.pop("pop_size", None)
    return kind(**arguments | OWN.get(kind.__name__, {}))


@pytest.fixture
def recording():
    """Its default is not its least number, one parameter is pinned, and a fifth crashes."""
    rows = [
        f"{a},4,{b},{c},{1 + (a - 3) ** 2 + b},{30 + a - b + (c == 'v')},"
        + ("crash" if (a + b) % 5 == 3 else "ok")
        for a, b, c in itertools.product(range(12), (4, 1, 2, 8, 16), "uvw")
    ]
    Path("data.csv").write_text("\n".join(["a,pinned,b,c,runtime,energy,status", *rows]))
    return lambda count: ciq.Replay("data.csv", ["runtime", "energy"][:count], unlisted="fail")


def course(workload, algorithm, budget, recorded=()):
    with ciq.TuningProblem(workload) as problem:
        problem.log.restore(recorded)
        problem.search(algorithm, 0, budget)
        return problem.log.trials()


@pytest.mark.parametrize("name", SHIPPED)
def test_it_runs_and_resumes_as_if_unbroken_or_is_refused(name, recording, monkeypatch):
    monkeypatch.setattr("ciq.search.algorithms.STALLED", 40)
    kind, objectives = SHIPPED[name]
    workload = recording(objectives)
    if name in REFUSED:
        with pytest.raises(ciq.CiqError, match=REFUSED[name]):
            course(workload, make(kind), BUDGET)
        return
    unbroken = course(workload, make(kind), BUDGET)
    assert len(unbroken) >= LEAST.get(name, BUDGET)
    resumed = course(workload, make(kind), BUDGET, unbroken[:7])
    assert [trial.genes for trial in resumed] == [trial.genes for trial in unbroken]
