import itertools
import sys
from collections import Counter

import cloudpickle
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymoo.indicators.hv import HV
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting
from search_support import SPACE, Here, MostlyDefault, bowl, search, tune, two_bowls

import ciq

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers need not import pymoo.

NAMES = ["nsga2", "ga", "random"]
WIDE = {f"x{i}": [f"v{j}" for j in range(50)] for i in range(40)}


def steps(trials):
    return [(t.number, t.generation, t.genes, t.outcome) for t in trials]


def index_sums(config):
    indices = [int(value[1:]) for value in config.values()]
    return sum(indices[:25]), sum(indices[15:])


def test_ga_makes_488_trials_in_20_generations():
    trials = tune(ciq.Function(bowl, SPACE), "ga").trials
    assert trials["trial"].tolist() == list(range(488))
    assert Counter(trials["generation"]) == {1: 32} | dict.fromkeys(range(2, 21), 24)
    assert not trials.duplicated(list(SPACE)).any()
    assert trials.loc[0, list(SPACE)].tolist() == [0] * 8


def test_ga_settings_give_the_budget_and_a_budget_overrides_them():
    workload, ga = Here(bowl, SPACE), ciq.PoolCullGA(10, 4, 3)
    assert Counter(tune(workload, ga).trials["generation"]) == {1: 10, 2: 4, 3: 4}
    longer = search(workload, ga, budget=23)
    assert Counter(t.generation for t in longer) == {1: 10, 2: 4, 3: 4, 4: 4, 5: 1}


@pytest.mark.parametrize(
    "objectives", [["a"], [ciq.Objective("a", True)], ["a", "b"], ["a", ciq.Objective("b", True)]]
)
@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_ga_culls_the_worst_and_breeds_from_the_rest(objectives, rate):
    workload = Here(index_sums, WIDE, ["a", "b"])
    with ciq.TuningProblem(workload, objectives) as problem:
        ga = ciq.PoolCullGA(mutate_rate=rate, generations=8).setup(problem, seed=3)
        ga.next()
        foreign = []
        while ga.has_next():
            pool = ga.pop
            ga.next()
            survivors, born = ga.pop[:8], ga.pop[8:].get("X")
            assert len(born) == 24
            values = np.array([index_sums(problem.config(x)) for x in pool.get("X")])
            scores = values[:, : len(objectives)] * [o.sign for o in problem.objectives]
            ranks = NonDominatedSorting().do(scores.astype(float), return_rank=True)[1]
            kept = np.array([any(p is s for s in survivors) for p in pool])
            assert kept.sum() == 8 and ranks[kept].max() <= ranks[~kept].min()
            pairs = list(itertools.combinations(survivors.get("X"), 2))
            foreign += [min(np.mean((x != a) & (x != b)) for a, b in pairs) for x in born]
    assert np.mean(foreign) == pytest.approx(rate, rel=0.15)


def test_ga_keeps_the_ends_of_a_crowded_front():
    workload = Here(lambda c: (c["x"], -c["x"]), {"x": range(5000)}, ["a", "b"])
    with ciq.TuningProblem(workload) as problem:
        ga = ciq.PoolCullGA().setup(problem, seed=0)
        ga.next()
        first = ga.pop.get("X")
        ga.next()
    assert {first.min(), first.max()} <= set(ga.pop[:8].get("X").ravel())


@pytest.mark.parametrize(
    "wrong",
    [{"pool_size": 1}, {"cull_size": 32}, {"cull_size": 0}, {"generations": 2.5}]
    + [{"mutate_rate": rate} for rate in (1.5, "high", float("nan"))],
)
def test_ga_refuses_bad_settings(wrong):
    with pytest.raises(ciq.CiqError, match=next(iter(wrong))):
        ciq.PoolCullGA(**wrong)


def compiler_like(config):
    """Of 160 settings, eight pay and cost compile time, and most others hurt a little."""
    runtime = effort = 1.0
    for name, value in config.items():
        at, choice = int(name[1:]), "abcd".index(value)
        pays = at % 5 == 0 and choice == at % 4
        runtime *= 0.9 if pays else 1 + 0.02 * ((at + choice) % 3)
        effort += 0.1 if pays else 0.02
    return runtime, effort


@pytest.mark.parametrize("objectives", [["runtime"], ["runtime", "effort"]])
def test_learning_algorithms_clearly_beat_random(objectives):
    workload = MostlyDefault(compiler_like, 40, ["runtime", "effort"])
    volume = HV(ref_point=np.array([1.0, 2.5][: len(objectives)]))

    def gain(name, seed):
        trials = search(workload, name, seed=seed, objectives=objectives)
        values = np.array([[t.outcome.values[o] for o in objectives] for t in trials])
        return volume(values) if len(objectives) > 1 else 1 - values.min()

    gains = {name: [gain(name, seed) for seed in range(3)] for name in NAMES}
    for name in ("nsga2", "ga"):
        assert min(gains[name]) > max(gains["random"]), gains
        assert np.mean(gains[name]) > 1.3 * np.mean(gains["random"]), gains


@pytest.mark.parametrize("name", NAMES)
def test_one_seed_gives_one_search_whatever_the_workers(name):
    def uneven(config):
        import random
        import time

        time.sleep(random.random() / 500)
        return two_bowls(config) if config["x1"] != 2 else None

    workload = ciq.Function(uneven, SPACE, ["a", "b"])
    alone, three, other = (
        steps(search(workload, name, 130, seed, workers=workers))
        for seed, workers in ((5, 1), (5, 3), (6, 1))
    )
    assert alone == three != other


@settings(max_examples=25)
@given(
    name=st.sampled_from(NAMES),
    sizes=st.lists(st.integers(1, 5), min_size=1, max_size=4),
    modulus=st.integers(1, 4),
    budget=st.integers(1, 150),
    seed=st.integers(0, 2**64),
)
def test_a_search_spends_its_budget_or_exhausts_the_space(name, sizes, modulus, budget, seed):
    space = {f"x{i}": range(size) for i, size in enumerate(sizes)}
    workload = Here(
        lambda c: (sum(c.values()), np.nan if c["x0"] == 2 else 1 / (c["x0"] - 2)),
        space,
        ["a", "b"],
        constraints=[lambda c: sum(c.values()) % modulus == 0],
    )
    allowed = {g for g in itertools.product(*space.values()) if sum(g) % modulus == 0}
    trials = search(workload, name, budget, seed)
    tried = {trial.genes for trial in trials}
    assert tried <= allowed and len(tried) == len(trials) == min(budget, len(allowed))
    assert [trial.number for trial in trials] == list(range(len(trials)))
    assert not any(trials[0].genes)
    assert all(trial.ok == (trial.genes[0] != 2) for trial in trials)


def test_an_exhausted_space_gives_its_exact_front():
    space = {"x": range(5), "y": range(5)}
    rule = [lambda c: c["x"] > c["y"]]  # It forbids the default.
    run = tune(ciq.Function(two_bowls, space, ["a", "b"], constraints=rule))
    assert len(run.trials) == 10 and run.record.ended == "the space is exhausted"
    assert run.front[["a", "b", "x", "y"]].values.tolist() == [
        [1, 5, 3, 2],
        [4, 4, 3, 1],
        [5, 1, 2, 1],
    ]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("size", [1, 30])
def test_constraints_that_allow_nothing_are_an_error(name, size):
    workload = Here(bowl, {"x": range(size)}, constraints=[lambda c: False])
    with pytest.raises(ciq.CiqError, match="allow no configuration"):
        tune(workload, name)


def test_a_maximised_objective_is_reported_as_it_is():
    goal = ciq.Objective("throughput", maximize=True, unit="GB/s")
    run = tune(Here(lambda c: 100 - bowl(c), SPACE, goal), "ga")
    assert run.front["throughput"].tolist() == [100] == [run.trials["throughput"].max()]
    assert run.objectives == (goal,)
