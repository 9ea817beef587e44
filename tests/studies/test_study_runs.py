"""`ciq.compare` and `ciq compare`, from the study to its files."""

import itertools
from pathlib import Path

import pandas as pd
import pytest
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.operators.mutation.pm import PM
from typer.testing import CliRunner

import ciq
from ciq.cli import app
from ciq.cli.study_file import read_study
from ciq.core.objective import as_objectives
from ciq.studies import cells
from ciq.studies.cells import Cell, Subject, fingerprint
from ciq.studies.comparison import Comparison
from ciq.studies.tables import Table

MINE = """
from pymoo.algorithms.moo.nsga2 import NSGA2

def size():
    return 6

class Mine(NSGA2):
    def _setup(self, problem, **kwargs):
        self.n_offsprings = size()

algorithm = Mine(pop_size=8)
"""
STUDY = r"""
budget = 40
seeds = [3, 5, 8]
algorithms = [
    "random",
    {name = '_GA 5% $\x$', ga = {pool_size = 8, cull_size = 4}},
    {file = "mine.py"},
]

[[workloads]]
replay = "grid.csv"
objectives = ["runtime", {name = "energy", maximize = true}]

[[workloads]]
name = "alone"
replay = "grid.csv"
objectives = ["runtime"]
columns = {compile_time = ""}
"""


@pytest.fixture(autouse=True)
def grid():
    pairs = itertools.product(range(12), repeat=2)
    lines = [f"{x},{y},{10 + abs(x - 7) + y},{1 + x * y},0.5" for x, y in pairs]
    Path("grid.csv").write_text("\n".join(["x,y,runtime,energy,compile_time", *lines]))


@pytest.fixture
def compare(monkeypatch):
    """Without figures, which take most of the time."""
    monkeypatch.setattr("ciq.studies.output.figures", lambda comparison: {})
    quick = {"seeds": 2, "budget": 20, "workers": 1, "progress": False, "out": "study"}
    return lambda *args, **options: ciq.compare(*args, **quick | options)


@pytest.mark.slow
def test_the_command_writes_what_python_gives_whatever_the_workers(request, monkeypatch):
    Path("mine.py").write_text(MINE)
    Path("paper.toml").write_text(STUDY)
    monkeypatch.setattr("ciq.studies.output._DOTS_AN_INCH", 30)
    done = CliRunner().invoke(app, ["compare", "paper.toml", "--workers", "2"])
    assert done.exit_code == 0 and r"_GA 5% $\x$" in done.stdout
    folder, optional = Path("runs/paper"), ("convergence_time", "attainment", "critical_difference")
    for name in ("convergence", "ecdf", "ert", *optional):
        assert (folder / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert b"/Type3" not in (folder / f"figures/{name}.pdf").read_bytes()
    assert r"\_GA 5\% \$\textbackslash{}x\$ &" in (folder / "tables/main.tex").read_text()

    here = request.getfixturevalue("compare")(**read_study(Path("paper.toml")))
    for name in ("scores", "curves", "summary", "tests", "ranks", "attainment"):
        assert (here.path / f"{name}.csv").read_text() == (folder / f"{name}.csv").read_text()
    assert sorted(p.name for p in here.path.glob("runs/*/*/*")) == sorted(
        p.name for p in folder.glob("runs/*/*/*")
    )
    assert (len(here.scores), len(here.curves), len(here.tests)) == (18, 18 * 40, 2 * 4 * 3)
    assert set(here.runs.trials) == {40}


def test_a_studys_search_is_that_of_tune(compare):
    workload = ciq.Replay("grid.csv", "runtime")
    study = compare([workload], ["ga"], seeds=[4])
    trials = ciq.tune(workload, "ga", budget=20, seed=4, progress=False).trials
    assert study.curves.optimum.tolist() == pytest.approx(10 / trials.runtime.cummin())
    assert study.curves.seconds.tolist() == pytest.approx((trials.runtime + 0.5).cumsum())
    assert study.scores.optimum[0] == study.curves.optimum.iloc[-1]


def test_noise_chooses_the_front_but_does_not_score_it(compare):
    Path("noisy.csv").write_text("x,runtime\n0,5\n0,15\n1,11\n2,12\n3,13\n")
    scores = compare([ciq.Replay("noisy.csv", noise=True)], ["random"], seeds=20).scores
    assert {1.0, 0.909} <= set(scores.optimum.round(3)) <= {1.0, 0.909, 0.833, 0.769}


def test_only_what_is_missing_or_changed_runs_again(compare, monkeypatch):
    ran, replay = [], cells.Runner.replay
    monkeypatch.setattr(cells.Runner, "replay", lambda r, *key: ran.append(key) or replay(r, *key))

    def new_runs(rate=0.1, **options):
        ran.clear()
        mine = NSGA2(pop_size=8, mutation=PM(prob_var=rate))
        compare([ciq.Replay("grid.csv")], {"random": "random", "mine": mine}, **options)
        return [key[1:] for key in ran]

    assert len(new_runs()) == 4
    assert new_runs() == []
    assert new_runs(seeds=3) == [("random", 2), ("mine", 2)]
    assert new_runs(rate=0.2) == [("mine", 0), ("mine", 1)]
    next(Path("study/runs/grid/random").glob("1-*")).write_text("{")
    assert new_runs() == [("random", 1)]
    Path("grid.csv").write_text(Path("grid.csv").read_text().replace("0.5", "0.6"))
    assert len(new_runs()) == 4


def test_a_fingerprint_follows_the_users_code():
    def of(source):
        exec(source, scope := {"__name__": "mine"})
        return fingerprint(scope["algorithm"])

    assert of(MINE) == of("# A comment.\n" + MINE) != of(MINE.replace("return 6", "return 7"))


def test_live_workloads_are_tuned_and_judged_by_their_confirmed_fronts(compare):
    workload = ciq.Function(lambda c: 1 + abs(c["x"] - 30), {"x": range(60)})
    study = compare({"line": workload}, ["random"], budget=4)
    bests = [ciq.load(run).front.cost[0] for run in sorted(study.path.glob("runs/line/*/*/"))]
    assert study.scores.optimum.tolist() == pytest.approx([min(bests) / best for best in bests])
    assert study.curves.seconds.min() > 0
    trials = study.trials["line"]
    assert len(trials) == 8 and (trials["cost"] == 1 + abs(trials["x"] - 30)).all()


def test_lucky_live_readings_do_not_lift_a_curve_above_one():
    def cell(readings, confirmed):
        rest = {"seconds": None, "ended": "", "wall_seconds": 0}
        return Cell(readings=readings, truths=readings, front=[[confirmed]], **rest)

    cells = {("w", "a", 0): cell([[8.0], None, [2.0]], 5.0), ("w", "b", 0): cell([[4.0]], 10.0)}
    subject = Subject("w", None, as_objectives("cost"), False, "", None)
    study = Comparison(Path(), {"w": subject}, cells, 3)
    assert study.scores.optimum.tolist() == [1, 0.5]
    assert study.curves.optimum.tolist() == [0.25, 0.25, 1, 0.5, 0.5, 0.5]


def test_a_search_that_finds_nothing_scores_nothing(compare):
    Path("hard.csv").write_text(
        "x,runtime\n" + "".join(f"{x},failed\n" for x in range(500)) + "500,1"
    )
    study = compare([ciq.Replay("hard.csv")], ["random", "ga"], budget=3)
    assert set(study.scores.optimum) == {0}
    assert set(study.summary[study.summary.indicator == "epsilon"]["median"]) == {float("inf")}
    assert set(study.tests.p_holm) == set(study.ranks.p) == {1}


def test_the_tables_mark_the_best_and_what_is_worse(compare):
    class Timid(NSGA2):
        def _initialize_infill(self):
            return super()._initialize_infill().set("X", [[0, 11]] * 4)

        _infill = _initialize_infill

    study = compare(
        [ciq.Replay("grid.csv", "runtime")], {"timid": Timid(4), "ga": "ga"}, seeds=6, budget=30
    )
    row = study.tests.query("indicator == 'epsilon'").iloc[0]
    assert (row.algorithm, row.a12) == ("timid", 0) and row.p_holm < 0.01
    lines = (study.path / "tables/main.md").read_text().splitlines()
    assert lines[-2].startswith("| timid | † 0.") and lines[-1].startswith("| ga | **")
    assert pd.read_csv(study.path / "ranks.csv").query("indicator == 'main'")["rank"].tolist() == [
        2,
        1,
    ]


def test_a_wide_table_is_stacked_and_a_long_one_goes_on():
    table = Table(
        "", ["name", *(20 * letter for letter in "abcd")], [["x", *"1234"]], bold={(0, 4)}
    )
    rows = [line for line in table.latex().splitlines() if line.startswith("x")]
    assert rows == [r"x & 1 & 2 & 3 \\", r"x & \textbf{4} \\"]
    floats = Table("", ["a", "b"], [["x", "1"]] * 55, together=11).latex().split(r"\end{table}")
    assert [part.count("x & 1") for part in floats] == [33, 22, 0]


def test_names_are_escaped():
    table = Table("50% & more", ["a|b", "n"], [["[x]_\n<b>~", "1"]], bold={(0, 1)})
    assert table.markdown().splitlines()[2::2] == [r"| a\|b | n |", r"| \[x\]\_ \<b\>\~ | **1** |"]
    assert r"{[}x{]}\_ \textless{}b\textgreater{}\textasciitilde{} & \textbf{1} \\" in table.latex()
    assert r"\caption{50\% \& more}" in table.latex()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithms": ["nsga"]}, "unknown algorithm 'nsga'"),
        ({"algorithms": []}, "at least one algorithm"),
        ({"algorithms": [NSGA2(), NSGA2()]}, "two algorithms are called 'NSGA2'"),
        ({"workloads": ["grid.csv"]}, "a workload is needed"),
        ({"objectives": {"grit": "runtime"}}, "unknown workload 'grit'"),
        ({"objectives": {"grid": "power"}}, "workload grid: unknown objective 'power'"),
        ({"seeds": [1, 1]}, "no seed twice"),
        ({"seeds": 2.5}, "seeds must be a whole number"),
        ({"blocks": "seed"}, "did you mean 'seeds'"),
        ({"algorithms": [lambda: None]}, "a loop takes one argument"),
        ({"budget": 0}, "budget must be"),
        ({"out": "."}, "neither empty nor a study's folder"),
        (
            {"algorithms": {"bad": NSGA2(sampling=lambda *a, **k: 1 / 0)}},
            "bad on grid, seed 0.*Zero",
        ),
    ],
)
def test_a_bad_study_gets_its_cause(compare, options, message):
    with pytest.raises(ciq.CiqError, match=message):
        compare(**{"workloads": [ciq.Replay("grid.csv")], "algorithms": ["ga"]} | options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = ", "not valid TOML"),
        ("seed = 3", "did you mean 'seeds'"),
        ('algorithms = "ga"', "algorithms must be a list"),
        ('algorithms = ["ga", "ga"]', "two algorithms are called 'ga'"),
        ("algorithms = [{ga = {pool = 3}}]", "did you mean 'pool_size'"),
        ('algorithms = [{file = "grid.csv"}]', "grid.csv, line 1: NameError"),
        ('workloads = ["grid.csv"]', "a workload must be a table"),
        ('workloads = [{name = "a"}]', "either `replay` or `file`"),
        ('workloads = [{file = "a.py", noise = true}]', "noise is a setting of `replay`"),
        ('workloads = [{replay = "absent.csv"}]', "No such file"),
    ],
)
def test_a_bad_study_file_gets_its_cause(text, message):
    Path("bad.toml").write_text(text)
    with pytest.raises(ciq.CiqError, match=f"bad.toml.*{message}"):
        read_study(Path("bad.toml"))
