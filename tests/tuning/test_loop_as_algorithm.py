"""A loop of one's own as the algorithm of a search or of a study, and ciq's operators."""

import contextlib

import pytest
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.operators.crossover.ux import UniformCrossover
from search_support import SPACE, Here, bowl, course, search, tune

import ciq

WORKLOAD = Here(bowl, SPACE, constraints=[lambda c: c["x0"] != 4])


def climb(tuner, steps=1000):
    configs, best = tuner.sample(8), None
    for _ in range(steps):
        with contextlib.suppress(Exception):  # That must not keep it going past the budget.
            costs = tuner.evaluate(configs)["cost"]
        if best is None or costs.min() < best[0]:
            best = costs.min(), configs[costs.idxmin()]
        configs = tuner.mutate(best[1], int(tuner.rng.integers(6, 10)))


def genes(algorithm, budget=48, seed=0):
    return [trial.genes for trial in search(WORKLOAD, algorithm, budget, seed)]


def test_a_loop_takes_one_course_in_a_tuner_in_tune_and_when_resumed():
    with ciq.Tuner(WORKLOAD, seed=2) as tuner:
        climb(tuner, 4)
        alone = course(tuner.finish())
    for budget in (11, len(alone)):
        run = tune(WORKLOAD, climb, budget=budget, seed=2, out="run")
    assert course(run).equals(alone) and run.record.algorithm == {"name": "climb"}
    assert run.record.ended == "the budget is spent" and run.front["confirmed"].all()


def test_its_sample_is_that_of_the_named_algorithms_and_its_mutants_are_new():
    tried = genes(climb)
    assert tried[:8] == genes("random", 8) and tried != genes(climb, seed=1)
    assert len(set(tried)) == 48 and all(row[0] != 4 for row in tried)
    assert min(sum((x - 3) ** 2 for x in row) for row in tried[8:]) < 12


def test_an_endless_loop_ends_with_the_space_or_when_it_asks_nothing_new(monkeypatch):
    def forever(tuner):
        while True:
            tuner.evaluate(tuner.sample(2) if len(tuner.space) == 1 else [{}])

    monkeypatch.setattr("ciq.search.algorithms.STALLED", 5)
    for workload, ended in ((Here(bowl, {"x": range(9)}), "exhausted"), (WORKLOAD, "nothing new")):
        with ciq.TuningProblem(workload) as problem:
            assert problem.search(forever, 0, 99).endswith(ended)


def test_a_faulty_loop_gets_its_cause():
    def yielding(tuner):
        yield {}

    with pytest.raises(ciq.CiqError, match="cannot yield"):
        search(WORKLOAD, yielding)
    with pytest.raises(ciq.CiqError, match=r"test_loop_as_algorithm.py, line \d+.*ValueError"):
        search(WORKLOAD, lambda tuner: int("x"))
    with pytest.raises(ciq.CiqError, match="all 33 trials failed"):
        search(Here(lambda c: None, SPACE), lambda t: [t.evaluate(t.sample(33)) for _ in "abc"])


def test_the_public_operators_make_up_nsga2_and_can_be_exchanged():
    def nsga2(**settings):
        mating = ciq.Breeding(**settings)
        return NSGA2(32, ciq.FirstSample(), mating=mating, eliminate_duplicates=False)

    assert genes(nsga2()) == genes("nsga2")
    mixed = NSGA2(
        32, ciq.FirstSample(), crossover=UniformCrossover(prob=0), mutation=ciq.Mutation(0)
    )
    for algorithm in (nsga2(crossover=0, extra_mutations=0), mixed):
        tried = [trial.genes for trial in search(Here(bowl, SPACE), algorithm, 48)]
        changes = [min(sum(map(int.__ne__, a, b)) for a in tried[:32]) for b in tried[32:]]
        assert changes.count(1) >= 14  # A repeat mutates again.
    with pytest.raises(ciq.CiqError, match="crossover must be between 0 and 1"):
        ciq.Breeding(2)
