"""Parameters that matter only under others."""

from pathlib import Path

import pytest
from pymoo.algorithms.soo.nonconvex.de import DE
from search_support import Here, search, tune

import ciq

SPACE = {"tiled": [False, True], "tile": [8, 16, 32], "stages": [1, 2, 3], "pad": [0, 1]}
RULES = [
    ciq.only_if("pad", lambda c: c["stages"] == 1),
    ciq.only_if(["tile", "stages"], lambda c: c["tiled"]),
]
DISTINCT = {(0, 0, 0, 0), (0, 0, 0, 1)} | {
    (1, tile, stages, pad)
    for tile in range(3)
    for stages in range(3)
    for pad in range(2 - bool(stages))
}


def workload(rules=RULES):
    return Here(lambda config: sum(config.values()), SPACE, constraints=rules)


@pytest.mark.parametrize(
    "algorithm",
    ["random", "nsga2", "surrogate", "tpe", DE(20)],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
def test_no_trial_varies_what_does_not_matter(algorithm, monkeypatch):
    monkeypatch.setattr("ciq.search.algorithms.STALLED", 10)
    tried = [trial.genes for trial in search(workload(), algorithm, 30)]
    assert len(set(tried)) == len(tried) >= 10 and set(tried) <= DISTINCT
    assert set(tried) == DISTINCT or not isinstance(algorithm, str)


def test_a_branch_of_one_configuration_is_found_among_a_trillion():
    space = {"mode": ["wide", "narrow"], **dict.fromkeys("abcdef", range(100))}
    rule = ciq.only_if(list("abcdef"), lambda c: c["mode"] == "wide")
    narrow = Here(lambda c: 1 + (c["mode"] == "wide"), space, constraints=[rule])
    tried = [trial.genes for trial in search(narrow, "surrogate", 40)]
    assert [genes for genes in tried if genes[0]] == [(1, 0, 0, 0, 0, 0, 0)]


def test_what_is_asked_for_is_reset_and_a_changed_test_is_another_search():
    with ciq.Tuner(workload()) as tuner:
        rows = tuner.evaluate([{"tile": 32}, {"stages": 3, "pad": 1}, {"pad": 1}])
    assert rows[["trial", "tile", "stages", "pad"]].values.tolist() == [
        [0, 8, 1, 0],
        *[[1, 8, 1, 1]] * 2,
    ]
    run = tune(workload(), budget=2, out="run", start_from={"tile": 16, "pad": 1})
    assert run.trials[["tile", "pad"]].values.tolist() == [[8, 0], [8, 1]]
    with pytest.raises(ciq.CiqError, match="differs in: constraints"):
        rules = [ciq.only_if("pad", lambda c: c["stages"] == 2), RULES[1]]
        tune(workload(rules), budget=2, out="run", start_from={"tile": 16, "pad": 1})


def test_a_kernels_parameters_take_it(no_gpu):
    Path("k.cu").write_text("__global__ void k(int* x) { *x = ON ? N : 0; }")
    settings = {"params": {"ON": [0, 1], "N": [1, 2, 3]}, "families": (), "compiler": "nvrtc"}
    kernel = ciq.CudaKernel("k.cu", constraints=[ciq.only_if("N", lambda c: c["ON"])], **settings)
    trials = search(kernel, "random", objectives="code_bytes", workers=1)
    assert sorted(trial.genes for trial in trials) == [(0, 0), (1, 0), (1, 1), (1, 2)]


def test_a_bad_use_gets_its_cause():
    with pytest.raises(ciq.CiqError, match=r"only_if 'tlie' \(did you mean 'tile'"):
        workload([ciq.only_if("tlie", bool)])
    with pytest.raises(ciq.CiqError, match="only_if takes"):
        ciq.only_if("tile", "tiled")
    with pytest.raises(ciq.CiqError, match="a constraint raised KeyError"):
        search(workload([ciq.only_if("tile", lambda c: c["tilde"])]))
    with pytest.raises(ciq.CiqError, match="in a circle"):
        search(workload([ciq.only_if("pad", lambda c: not c["pad"])]))
