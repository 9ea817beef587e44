"""Recordings as problems. docs/research.md says where the files come from."""

import argparse
from pathlib import Path

import ciq
from ciq.workloads.replay import landscapes

R, C, E = "runtime", "compile_time", "energy"
ALONE = {
    name: (f"{name}.csv.gz", [R])
    for name in (
        "beamformer_ad4000",
        "gemm_a100_energy",
        "conv_a100",
        "conv_rtx3090",
        "dedisp_mi250x",
    )
}
SEVERAL = {
    "beamformer, energy": ("beamformer_ad4000.csv.gz", [R, E]),
    "beamformer, all three": ("beamformer_ad4000.csv.gz", [R, E, C]),
    "gemm, energy": ("gemm_a100_energy.csv.gz", [R, E]),
    "conv, compile time": ("conv_a100.csv.gz", [R, C]),
}
DEVELOPED_ON = {
    **ALONE,
    **SEVERAL,
    "conv_a6000": ("conv_a6000.csv.gz", [R]),
    "conv_a6000, compile time": ("conv_a6000.csv.gz", [R, C]),
    "conv_rtx3090, compile time": ("conv_rtx3090.csv.gz", [R, C]),
    "dedisp, compile time": ("dedisp_mi250x.csv.gz", [R, C]),
}
SET_ASIDE = {
    "pnpoly_rtx3090, compile time": ("pnpoly_rtx3090.csv.gz", [R, C]),
    "pnpoly_rtx2080ti": ("pnpoly_rtx2080ti.csv.gz", [R]),
    "gemm_rtx3090, compile time": ("gemm_rtx3090.csv.gz", [R, C]),
    "gemm_rtx2080ti": ("gemm_rtx2080ti.csv.gz", [R]),
    "conv_mi250x, compile time": ("conv_mi250x.csv.gz", [R, C]),
    "conv_a4000": ("conv_a4000.csv.gz", [R]),
    "dedisp_a100, compile time": ("dedisp_a100.csv.gz", [R, C]),
    "dedisp_w7800": ("dedisp_w7800.csv.gz", [R]),
}
"""Chosen by their names alone. No algorithm is developed on these, on ciq's own landscapes, or on
the synthetic problems from 100 to 109."""

OWN = {name.removeprefix(landscapes.PREFIX): (name, None) for name in landscapes.names()}
"""Each with all the objectives that it has."""

_SMALL = ("hgemm_wmma", "nbody", "rmsnorm")
SMALL_ALONE = {name: (OWN[name][0], [R]) for name in _SMALL}
SMALL_SEVERAL = {f"{name}, all three": (OWN[name][0], [R, C, E]) for name in _SMALL}


def parser(description, out):
    found = argparse.ArgumentParser(description=description)
    found.add_argument("data", type=Path, nargs="?", help="the folder of the public recordings")
    found.add_argument("--out", type=Path, default=Path("runs", out))
    found.add_argument("--seeds", type=int, default=30)
    found.add_argument("--workers", type=int)
    return found


def replays(folder, problems, **options):
    """Without a folder, of ciq's own landscapes, with their noise."""
    return {
        name: ciq.Replay(folder / file if folder else file, objectives, noise=not folder, **options)
        for name, (file, objectives) in problems.items()
    }


def at_marks(study, problems, marks, quantile=0.5):
    """For each algorithm and number of trials: a quantile over the seeds, averaged over the
    problems, of the share of the hypervolume or, with one objective, of the optimum."""
    curves = study.curves[study.curves.trials.isin(marks) & study.curves.workload.isin(problems)]
    alone = curves.workload.map(lambda name: len(problems[name][1]) == 1)
    curves = curves.assign(share=curves.optimum.where(alone, curves.hypervolume))
    each = curves.groupby(["algorithm", "trials", "workload"], sort=False).share.quantile(quantile)
    return each.groupby(["algorithm", "trials"], sort=False).mean().unstack(sort=False).round(3)
