"""The parts of the surrogate, and the whole on a space like a kernel's."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from search_support import SPACE as SIZES
from search_support import Here, bowl, course, tune

import ciq
from ciq.core.space import Space, option, parameter
from ciq.search import algorithms, surrogate
from ciq.search.acquisition import Acquisition
from ciq.search.model import Geometry, Process
from ciq.search.variation import Variation

Synthetic = runpy.run_path(str(Path(__file__).parents[2] / "experiments/synthetic.py"))["Synthetic"]

SPACE = Space(
    (
        parameter("tile", [8, 1, 2, 4, 16]),
        parameter("fixed", [7]),
        replace(option("unroll", [1, 2, 4, 32], "loops", 1), costly=frozenset({4})),
        option("hint", "abc", "memory", 0.5),
        parameter("wide", range(50_000)),
    )
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_gradient_is_that_of_the_loss(rng):
    geometry = Geometry(SPACE)
    model, points = Process(geometry), geometry.embed(Variation(SPACE, rng).many_random(30))
    targets, at = rng.normal(size=30), rng.normal(size=len(geometry.prior) + 2)
    numeric = approx_fprime(at, lambda x: model._loss(x, points, targets)[0], 1e-6)
    assert model._loss(at, points, targets)[1] == pytest.approx(numeric, rel=1e-3, abs=1e-3)


def test_the_model_sees_through_noise_and_idle_controls(rng):
    known, asked = np.split(Variation(SPACE, rng).many_random(160), 2)

    def truth(rows):
        return np.log2(np.take(SPACE.controls[0].choices, rows[:, 0])) + 2 * (rows[:, 3] == 2)

    geometry = Geometry(SPACE)
    model, points = Process(geometry), geometry.embed(known, asked)
    model.fit(points, truth(known) + rng.normal(0, 0.2, 80), steps=50)
    mean, spread = model.predict(points)
    assert np.std(mean - truth(asked)) < 0.15
    assert np.mean(abs(mean - truth(asked)) < 2.5 * spread) > 0.9
    assert model.draw(points, 4000, rng)[1].std(axis=1) == pytest.approx(spread, rel=0.1)


def test_the_model_learns_a_product_of_two_sizes_from_few_trials(rng):
    space = Space(tuple(parameter(name, range(1, 33)) for name in "xyz"))
    known, asked = np.split(Variation(space, rng).many_random(200), [30])

    def truth(rows):
        return np.sin(2 * np.log((rows[:, 0] + 1) * (rows[:, 1] + 1)))

    geometry = Geometry(space)
    model, points = Process(geometry), geometry.embed(known, asked)
    model.fit(points, truth(known), steps=50)
    assert np.median(abs(model.predict(points)[0] - truth(asked))) < 0.05


@pytest.mark.parametrize("odd", [0, -1, "a", True, 1j, np.inf, np.nan])
def test_only_sizes_have_products(odd):
    sizes = [parameter("x", [1, 2, 10**400]), parameter("y", np.array([0.5, 1, 2]))]
    space = Space((*sizes, parameter("z", [2, 4, odd]), option("u", [1, 2, 4], "loops", 1)))
    geometry = Geometry(space)
    assert geometry._pairs.tolist() == [[0, 1]]
    assert np.isfinite(geometry.embed(np.array([[2, 2, 2, 2]])).known).all()


def test_offspring_stay_in_the_space_and_seldom_cost_much(rng):
    vary = Variation(SPACE, rng)
    for rows in (vary.many_random(3000), vary.many_children(np.zeros((1, 5), int), 3000)):
        assert rows.min() == 0 and (rows.max(axis=0) < SPACE.sizes).all()
        counts = np.bincount(rows[:, 2])
        assert 0 < counts[4] < counts[1] / 2


def test_a_batch_spreads_over_the_front_and_avoids_what_fails(rng):
    acquisition = Acquisition(np.array([[1.0, 3], [3, 1]]), 256, rng)
    (_, slow), _ = acquisition.targets
    # After the two trials: one that is dominated, twins, the other end, and the best, which fails.
    rows = np.array(
        [[0, slow], [slow, 0], [slow, slow], [-0.2, 0.3], [-0.2, 0.3], [0.3, -0.2], [-2, -2]]
    )
    works = np.tile(np.arange(5)[:, None] < 4, 256)
    assert acquisition.choose([np.tile(c[:, None], 256) for c in rows.T], 2, works, 2) == [1, 3]


def search(workload, algorithm, budget):
    with ciq.TuningProblem(workload) as problem:
        problem.evaluator.begin(0, budget)
        algorithms.solve(searcher := algorithms.create(algorithm), problem, 0, lambda: False)
        return problem.log.trials(), searcher


@pytest.mark.slow
def test_it_beats_nsga2_on_dozens_of_noisy_controls_from_the_same_sample():
    ratios = []
    for workload in map(Synthetic, range(200, 206)):
        ours, theirs = (search(workload, name, 150)[0] for name in ("surrogate", "nsga2"))
        assert [t.genes for t in ours[:32]] == [t.genes for t in theirs[:32]]
        assert np.bincount([t.generation for t in ours])[1:4].tolist() == [32, 15, 15]
        best = [
            min(workload.recorded(t.genes)["runtime"] for t in ts if t.ok) for ts in (ours, theirs)
        ]
        ratios.append(best[1] / best[0])
    assert np.mean(ratios) > 1.01


@pytest.mark.parametrize("scale", [1e-300, -1e300])
def test_it_grows_bolder_while_it_stalls_at_any_scale(scale, monkeypatch):
    monkeypatch.setattr(surrogate, "_MOST_KNOWN", 20)
    lines = [f"{x},{scale * (1 + (x > 0) * np.sign(scale) / 2)}" for x in range(100)]
    Path("flat.csv").write_text("\n".join(["x,cost", *lines]))
    trials, searcher = search(ciq.Replay("flat.csv", "cost"), "surrogate", 60)
    assert (len(trials), len(searcher._known)) == (60, 20)
    assert searcher._boldness == pytest.approx(surrogate._BOLDNESS * surrogate._BOLDER**2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("good", [1e-200, 1e-20, 1, -1, 1e120])
def test_a_huge_penalty_leaves_the_good_values_apart(good, rng):
    values = np.array([*sorted(good * np.arange(1, 10)), np.finfo(float).max], float)[:, None]
    acquisition = Acquisition(values, 48, rng)
    assert np.isfinite(acquisition.targets).all() and acquisition.targets.max() < 21
    assert acquisition.targets[-1] == acquisition.targets.max()
    if good != 1e-200:
        assert acquisition.order(list(acquisition.targets.T)).tolist() == list(range(10))


def test_a_long_stall_keeps_trying_near_the_best_and_does_not_stay_bold():
    def rugged(config):
        changed = sum(value != 0 for value in config.values())
        return changed and 1 + np.random.default_rng(list(config.values())).random() + changed / 20

    workload = Here(rugged, {f"x{n}": range(6) for n in range(10)})
    trials, searcher = search(workload, "surrogate", 110)
    assert searcher._boldness < surrogate._BOLDNESS
    for generation in range(3, 8):
        changes = [np.count_nonzero(t.genes) for t in trials if t.generation == generation]
        assert min(changes) <= 3


def test_it_tries_the_best_trial_with_a_choice_that_was_written_off():
    def trap(config):
        """The way down is on the plateau, and only its foot is better without `safe`."""
        height = sum(abs(config[name] - 13) for name in "xyz")
        return 10 + height if config["safe"] else 1 if height < 3 else 500

    workload = Here(trap, {"safe": [True, False], **dict.fromkeys("xyz", range(20))})
    probing, trusting = (
        min(t.outcome.values["cost"] for t in search(workload, ciq.Surrogate(probes=n), 75)[0])
        for n in (2, 0)
    )
    assert probing == 1 and trusting >= 10


def test_compiler_controls_are_not_probed():
    workload = Synthetic(200)
    ours, first = (search(workload, a, 47)[0] for a in ("surrogate", surrogate.FirstSurrogate()))
    assert [trial.genes for trial in ours] == [trial.genes for trial in first]


def test_the_model_carries_what_a_power_of_two_does_to_one_that_it_has_not_seen():
    space = Space((parameter("x", range(16, 257, 16)),))
    errors = []
    for geometry in (Geometry(space), Geometry(space, alignment=False)):
        model, points = Process(geometry), geometry.embed(np.arange(15)[:, None], np.array([[15]]))
        model.fit(points, np.isin(np.arange(15), [0, 1, 3, 7]).astype(float), steps=50)
        errors.append(1 - model.predict(points)[0][0])
    assert errors[0] < 0.1 and errors[1] > 0.5


def test_its_settings_set_its_steps_and_are_those_of_a_run():
    workload, small = Here(bowl, SIZES), ciq.Surrogate(batch=3, first_sample=5, candidates=40)
    run = tune(workload, small, budget=11, out="run")
    assert np.bincount(run.trials["generation"]).tolist() == [0, 5, 3, 3]
    with pytest.raises(ciq.CiqError, match="batch"):
        tune(workload, "surrogate", out="run")
    for wrong in ({"batch": 0}, {"batch": 251}, {"candidates": 3}, {"probes": -1}, {"overlap": -1}):
        with pytest.raises(ciq.CiqError, match=next(iter(wrong))):
            ciq.Surrogate(**wrong)


@pytest.mark.parametrize(
    ("objective", "algorithm", "late"),
    [
        ("energy", ciq.Surrogate(), 4),
        ("cost", ciq.Surrogate(), 0),
        ("cost", ciq.Surrogate(overlap=100), 7),
        ("energy", ciq.Surrogate(overlap=0), 0),
        ("energy", surrogate.FirstSurrogate(), 0),
    ],
)
def test_with_energy_a_step_is_chosen_while_trials_are_in_flight(objective, algorithm, late):
    trials, searcher = search(Here(bowl, SIZES, objective), algorithm, 46)
    assert np.bincount([trial.generation for trial in trials]).tolist() == [0, 16, 15, 15]
    assert searcher.pop.get("X").tolist() == [list(t.genes) for t in trials[: 46 - late]]


@pytest.mark.parametrize("stop", [3, 14, 29, 31])
def test_a_search_with_overlap_resumes_as_an_unbroken_one(stop):
    workload = Here(bowl, SIZES, "energy")
    tune(workload, "surrogate", budget=stop, out="run")
    resumed, whole = (tune(workload, "surrogate", budget=50, out=o) for o in ("run", "whole"))
    assert course(resumed).equals(course(whole))


def test_a_search_with_overlap_exhausts_a_space():
    workload = Here(
        bowl, {"x": range(7), "y": range(7)}, "energy", constraints=[lambda c: c["x"] <= c["y"]]
    )
    assert len(search(workload, "surrogate", 100)[0]) == 28
