import io
import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from viewing_support import KINDS, legend_of, lines_of, noisy, trace, with_front, written

import ciq
from ciq.views import importance, marks

SPEED = ciq.Objective("speed", maximize=True, unit="GB/s")
FOUR = ["runtime", "energy", SPEED, "size"]


@pytest.mark.parametrize(("count", "finished"), [(1, True), (2, False), (3, True), (4, False)])
def test_every_kind_is_drawn_both_ways(count, finished, monkeypatch):
    monkeypatch.setattr(importance, "_TREES", 3)
    run = noisy(FOUR[:count], controls=200 if count == 4 else 5, finished=finished)
    panels = {"front": max(count - 1, 1), "convergence": count + (count > 1), "importance": count}
    for kind in KINDS if count > 2 else [kind for kind in KINDS if kind != "front3d"]:
        still, live = (run.plot(kind, mark=run.choose(), interactive=i) for i in (False, True))
        assert isinstance(still, Figure) and len(still.axes) == panels.get(kind, 1)
        for title in (still.get_suptitle(), live.layout.title.text):
            assert "40 trials" in title and ("unconfirmed" in title) != finished
        if still.legends:
            assert legend_of(still) == [found.name for found in live.data if found.showlegend]
    assert still._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("kind", ["front", "front3d", "convergence"])
def test_confirmed_figures_and_readings_are_kept_apart(kind):
    figure = noisy(FOUR[:3]).plot(kind, interactive=True)
    seen = set()
    for found in figure.data:
        values = np.array(found.y, float)
        if "(confirmed)" in found.name:
            assert values.min() >= 30 and all("(confirmed)" in text for text in found.hovertext)
        elif found.name == "trials (search readings)":
            assert values.max() < 20 and all("not confirmed" in text for text in found.hovertext)
        seen.add(found.name)
    assert {"default (confirmed)", "trials (search readings)"} <= seen


@pytest.mark.parametrize("kind", KINDS[:4])
def test_an_unfinished_run_calls_nothing_confirmed(kind):
    figure = noisy(FOUR[:3], finished=False).plot(kind, interactive=True)
    assert "(confirmed)" not in figure.to_json() and "default (not confirmed)" in figure.to_json()


def test_the_front_is_where_its_figures_say_in_units_for_people():
    trials = [({}, (3e-3, 0.5)), ({"x": 1}, (1e-3, 0.4)), ({"x": 2}, "it broke")]
    run = written(["runtime", "energy"], trials, {1: (2e-3, 0.3), 0: (4e-3, 0.6)}, spread=1e-4)
    figure = run.plot()
    (axes,) = figure.axes
    cloud, across, _, front, _, _, default = lines_of(axes)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("runtime (ms)", "energy (mJ)")
    np.testing.assert_allclose(cloud, [[3, 500], [1, 400]])
    np.testing.assert_allclose([*front, *default], [[2, 300], [4, 600]])
    np.testing.assert_allclose(across[:2], [[1.9, 300], [2.1, 300]])
    assert "1 failed" in figure.legends[0].get_title().get_text()
    assert run.plot("front", ["energy", "runtime"]).axes[0].get_xlabel() == "energy (mJ)"


def test_a_hover_shows_the_controls_of_its_own_point():
    run = noisy(FOUR[:2], controls=200)
    front = trace(run.plot(interactive=True), "front (confirmed)")
    point = run.choose("runtime")
    name, value = next(iter(point.controls.items()))
    assert front.x[0] == point.values["runtime"]
    assert front.hovertext[0].startswith("trial 3 ") and f"{name} = {value}" in front.hovertext[0]
    assert front.hovertext[0].endswith(f"and {len(point.controls) - 16} more")


def test_a_point_of_the_front_wins_the_hover_over_the_trials_beneath_it():
    cloud, front, target, *_ = noisy(FOUR[:2]).plot(interactive=True).data
    assert (target.x, target.y, target.hovertext) == (front.x, front.y, front.hovertext)
    assert target.marker.size <= cloud.marker.size and target.opacity == 0


def test_close_points_share_a_label_in_their_order_from_the_top():
    run = with_front(["a", "b"], [(1, 99), (1.1, 100), (50, 1)])
    assert [text.get_text() for text in run.plot().axes[0].texts] == ["2\n1", "3"]


def test_a_line_passes_through_the_values_of_its_controls():
    space = {"idle": [0, 1], "unroll": ["default", 16, 4, "full"], "tile": [[8, 8], [4, 16]]}
    changes = [{}, {"unroll": 16, "tile": [4, 16]}, {"unroll": 4}, {"unroll": "full"}]
    run = written(["t"], [(c, [n]) for n, c in enumerate(changes)], {1: [1], 0: [2]}, space)
    figure = run.plot("parallel", interactive=True)
    line, tags = trace(figure, "trial 1 (confirmed)"), figure.layout.annotations
    nearest = [min((abs(t.y - line.y[x]), t.text) for t in tags if t.x == x)[1] for x in (1, 2, 3)]
    assert nearest == ["0", "16", "[4, 16]"]
    assert [tag.text for tag in tags if tag.x == 2] == ["default", "4", "16", "full"]


def test_of_200_controls_the_lines_pass_through_those_that_the_front_sets():
    space = {f"c{i}": ["default", 1] for i in range(200)}
    trials = [({}, [9])] + [({f"c{i}": 1}, [20 - i / 100]) for i in range(100)]
    trials.append(({"c150": 1, "c199": 1}, [30]))
    run = written(["t"], trials, {101: [1], 0: [9]}, space)
    names = [label.get_text() for label in run.plot("parallel").axes[0].get_xticklabels()]
    assert names == ["t", *(f"c{i}" for i in (*range(93, 100), 150, 199))]
    (axes,) = run.plot("parallel", controls=["c7", "c3"]).axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["t", "c7", "c3"]


def test_long_sites_fit_under_neighbouring_axes():
    space = {f"unroll@hgemm_wmma.cu:{line}": ["default", 1] for line in range(10, 19)}
    run = written(["t"], [({}, [9]), (dict.fromkeys(space, 1), [1])], {1: [1], 0: [9]}, space)
    figure = run.plot("parallel")
    figure.draw_without_rendering()
    labels = figure.axes[0].get_xticklabels()
    assert labels[1].get_text() == "unroll\n@hgemm_wmma\n.cu:10"
    boxes = [label.get_window_extent() for label in labels]
    assert all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))


def test_a_run_whose_finalists_all_failed_marks_no_front():
    failed = [{"trial": 0, "controls": {}, "is_default": True, "failure": "it broke"}]
    run = noisy(FOUR[:3], finalists=failed)
    for kind in KINDS[:4]:
        assert not any("confirmed" in label for label in legend_of(run.plot(kind)))
    assert "failed its confirmation: it broke" in run._repr_html_()
    with pytest.raises(ciq.CiqError, match="no finalist passed"):
        run.choose()


def test_convergence_follows_the_best_reading_in_the_objectives_direction():
    readings = [[5], [3], "it broke", [8], [7]]
    run = written([SPEED], [({"x": n} if n else {}, v) for n, v in enumerate(readings)])
    figure = run.plot("convergence", interactive=True)
    best, failed = trace(figure, "best so far (search readings)"), trace(figure, "failed")
    assert (best.x, best.y) == ((0, 3, 4), (5, 8, 8))
    assert failed.x == (2,) and "it broke" in failed.hovertext[0]


def test_the_hypervolume_grows_to_that_of_all_readings():
    shares = noisy(FOUR).plot("convergence", interactive=True).data[-1].y
    assert shares[0] < shares[-1] == 1 and sorted(shares) == list(shares)


def test_what_is_not_drawn_is_counted():
    count = marks.MOST_MARKS + 50
    values = [[1 + n / count] for n in range(count - 2)] + [[1e6], "it broke"]
    run = written(["t"], [({"x": n} if n else {}, v) for n, v in enumerate(values)])
    figure = run.plot(interactive=True)
    assert len(figure.data[0].x) == marks.MOST_MARKS
    assert "1 lies beyond an axis; 1 failed; an even sample" in figure.layout.title.text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "front",
    [[(0, 0)], [(1, 1e-320), (1 + 1e-15, 0)], [(-1.7e308, 1.7e308), (1.7e308, 1)]],
    ids=["zero", "close", "huge"],
)
def test_any_finite_values_can_be_drawn(front):
    run = with_front(["runtime", "b"], front)
    for kind in ("front", "parallel", "convergence"):
        figure = run.plot(kind, mark=run.choose())
        figure.savefig(io.BytesIO(), format="png", dpi=20)
        assert np.isfinite(figure.axes[0].get_ylim()).all()


def test_importance_finds_what_matters_among_200_controls_even_in_a_pair():
    rng = np.random.default_rng(1)
    codes = rng.integers(1, 4, (300, 200)) * (rng.random((300, 200)) < 0.3)
    values = 2.0 * (codes[:, 7] > 0) + 3 * (codes[:, 90] * codes[:, 150] > 0) + rng.random(300)
    values[5] = 1e9
    shares = importance.estimate(codes, values, np.arange(300)).shares
    assert shares.argmax() == 7 and set(np.argsort(-shares)[:3]) == {7, 90, 150}
    assert np.sort(shares)[-4] < 0.01


def test_importance_ranks_nothing_in_noise_even_if_trials_share_their_readings():
    rng = np.random.default_rng(2)
    groups = np.repeat(np.arange(40), 4)
    found = importance.estimate(
        rng.integers(4, size=(40, 8))[groups], rng.random(40)[groups], groups
    )
    assert found.fit < 0.1 and not found.shares.any()


def test_importance_names_the_control_and_says_when_there_is_no_pattern():
    space = {"a": range(6), "b": range(6)}
    trials = [({"a": a, "b": b}, (b, 1)) for a in range(6) for b in range(6)]
    first, second = written(["t", "flat"], trials, space=space).plot("importance").axes
    assert first.get_yticklabels()[0].get_text() == "b" and first.patches[0].get_width() > 0.7
    assert not second.patches and second.texts[0].get_text() == "the readings show no pattern"


def test_names_are_neither_tex_nor_tags():
    name = "<b>$a_{$"
    run = written([name, "b"], [({}, (1, 2))], space={name + "c": [name]}, name=name)
    for kind in ("front", "parallel"):
        figure = run.plot(kind)
        figure.savefig(io.BytesIO(), format="png", dpi=20)
        assert name in figure.get_suptitle()
        live = str(run.plot(kind, interactive=True).to_dict())
        assert "&lt;b&gt;&#36;a_{&#36;" in live and name not in live


def test_a_bad_request_is_named(monkeypatch):
    run = noisy(["runtime", "energy"], count=10)
    for request, message in [
        (lambda: run.plot("paralel"), "did you mean 'parallel'"),
        (lambda: run.plot("front", "speed"), "unknown objective 'speed'"),
        (lambda: run.plot("front3d"), "needs three objectives, not 2"),
        (lambda: run.plot("importance"), "needs 20 distinct trials that worked.* has 9"),
        (lambda: run.plot("parallel", controls="c"), "unknown control 'c'"),
        (lambda: run.plot(controls=["c0"]), "only a parallel plot"),
        (lambda: run.plot(mark=3), "mark must be a point"),
        (lambda: run.plot(mark=with_front(["a"], [(1,)]).choose()), "this run's"),
        (lambda: written(["a"], []).plot(), "no trial has worked"),
    ]:
        with pytest.raises(ciq.CiqError, match=message):
            request()
    monkeypatch.setitem(sys.modules, "plotly", None)
    with pytest.raises(ciq.CiqError, match="needs plotly"):
        run.plot(interactive=True)


def test_no_label_of_a_front_runs_off_the_figure():
    figure = ciq.load(Path(__file__).parents[2] / "benchmarks/results/fronts/hgemm_wmma").plot()
    figure.draw_without_rendering()
    labels = [(text, axes) for axes in figure.axes for text in axes.texts]
    assert {text.get_text() for text, _ in labels} == {"24", "250"}
    assert all(text.get_window_extent().x1 < axes.bbox.x1 for text, axes in labels)
