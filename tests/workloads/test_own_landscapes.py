"""The recordings that come with ciq."""

import math
from pathlib import Path

import pytest

import ciq
from ciq.cli.study_file import read_study
from ciq.workloads.replay import landscapes


@pytest.mark.parametrize("name", ["ciq:hgemm_wmma", "ciq:nbody", "ciq:rmsnorm"])
def test_a_landscape_is_whole_and_has_noise_in_three_objectives(name):
    replay = ciq.Replay(name, noise=True)
    rows, controls = replay._landscape.entries, replay._landscape.controls
    assert 600 <= len(rows) == math.prod(len(control.choices) for control in controls)
    assert {control.choices[0] for control in controls} == {"default"}
    assert [o.name for o in replay._objectives] == ["runtime", "compile_time", "energy"]
    assert all(noise.exists for noise in replay._noises.values())


@pytest.mark.parametrize(
    ("ending", "count", "least", "objectives"), [("_3k", 6, 3000, 2), ("_2k", 2, 2000, 3)]
)
def test_the_large_landscapes_are_whole_and_have_the_launch_family(
    ending, count, least, objectives
):
    names = [name for name in landscapes.names() if name.endswith(ending)]
    assert len(names) == count
    for name in names:
        replay = ciq.Replay(name, noise=True)
        rows, controls = replay._landscape.entries, replay._landscape.controls
        assert least <= len(rows) == math.prod(len(control.choices) for control in controls)
        assert any(control.name.startswith("value@") for control in controls)
        assert [replay._noises[o.name].exists for o in replay._objectives] == [True] * objectives


def test_a_search_of_a_landscape_confirms_a_gain():
    run = ciq.tune(ciq.Replay("ciq:rmsnorm", "runtime", noise=True), budget=60, progress=False)
    assert 0.7 < run.front["runtime_ratio"][0] < 0.9


def test_a_study_names_a_landscape():
    Path("paper").mkdir()
    Path("paper/s.toml").write_text('[[workloads]]\nreplay = "ciq:rmsnorm"')
    assert list(read_study(Path("paper/s.toml"))["workloads"]) == ["rmsnorm"]


@pytest.mark.parametrize("name", ["ciq:rmsnrom", "ciq:", "ciq:../landscapes/rmsnorm"])
def test_an_unknown_landscape_is_told_the_known_ones(name):
    with pytest.raises(ciq.CiqError, match=r"landscape.*ciq:rmsnorm"):
        ciq.Replay(name)
    assert landscapes.find(Path(name)) is None
