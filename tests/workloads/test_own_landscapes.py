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


@pytest.mark.parametrize("name", [name for name in landscapes.names() if name.endswith("_3k")])
def test_a_large_landscape_is_whole_and_has_the_launch_family(name):
    replay = ciq.Replay(name, noise=True)
    rows, controls = replay._landscape.entries, replay._landscape.controls
    assert 3000 <= len(rows) == math.prod(len(control.choices) for control in controls)
    assert any(control.name.startswith("value@") for control in controls)
    assert [replay._noises[name].exists for name in ("runtime", "compile_time")] == [True, True]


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
