"""Whatever Triton launches with is searched, and comes back from an ACF without being trusted."""

import enum
import json
import pickle
from collections import namedtuple
from types import SimpleNamespace

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton
import triton.language as tl
import triton_fixtures
from triton_support import built, instructions, language_of, prepared, shipped

import ciq
from ciq.acf.model import Acf
from ciq.acf.staleness import TunedTriton
from ciq.core.space import spelling
from ciq.kernels.triton import internals, pickling, versions
from ciq.shipping.triton_build import rebuild_for

driver, own_cache = triton_fixtures.driver, triton_fixtures.own_cache

HALF, LIMITS = torch.finfo(torch.float16), SimpleNamespace(byte=torch.iinfo(torch.int8))
X = torch.ones(256)
Tile, Mode = namedtuple("Tile", "rows columns"), enum.Enum("Mode", "FAST EXACT")


@triton.jit
def saturate(x, TOP: tl.constexpr = HALF.max, LOW: tl.constexpr = LIMITS.byte.min):
    tl.store(x, tl.clamp(tl.load(x), LOW, TOP))


@triton.jit
def affine(x, CHOICE: tl.constexpr):
    tl.store(x, 3 * tl.load(x) + 1)


@triton.jit
def assembly(x, CHOICE: tl.constexpr):
    tl.store(x, tl.inline_asm_elementwise(CHOICE, "=r,r", [tl.load(x)], tl.float32, True, 1))


@triton.jit
def fill(x, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK <= 256, "the block is too long")
    tl.store(x + tl.arange(0, BLOCK), 1)


def job_of(kernel, args=(X,), **settings):
    return prepared(ciq.TritonKernel(kernel, grid=1, args=args, arch="sm_90", **settings))


def autotuned(kernel, name, values, **settings):
    return triton.autotune([triton.Config({name: v}) for v in values], [], **settings)(kernel)


def space_of(job):
    return job.discover(lambda configs: [built(job, config)[1] for config in configs])


def amend(path, **parameters):
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content | {"parameters": content["parameters"] | parameters}))


def test_a_worker_gets_defaults_from_objects_that_cannot_be_pickled():
    job = job_of(saturate)
    sent = pickle.loads(pickle.dumps(job.builder.plan.variant)).open()
    assert sent.lower().ptx == language_of(job).lowered.ptx
    stand_in = pickle.loads(pickling.dumps((saturate, HALF)))[1]
    assert stand_in.max == 65504
    with pytest.raises(TypeError, match="only the attributes"):
        bool(stand_in)


@pytest.mark.parametrize(
    ("value", "held"),
    [
        ((16, (tl.float16, "fp16")), [16, [{"dtype": "fp16"}, "fp16"]]),
        (tl.constexpr(tl.bfloat16), {"dtype": "bf16"}),
        ("x + x", {"own": "x + x"}),
        (float("-inf"), {"own": "-inf"}),
        (Tile(2, 4), {"own": [2, 4]}),
        (Mode.EXACT, {"own": "Mode.EXACT"}),
        (saturate, {"own": "saturate"}),
    ],
    ids=["tuple", "dtype", "text", "infinity", "namedtuple", "enum", "function"],
)
def test_a_constant_of_any_kind_comes_back_from_the_acf(value, held, driver):
    kernel = autotuned(affine, "CHOICE", [value, 0])
    job = job_of(kernel)
    value = job.defaults["CHOICE"]
    assert pickle.loads(pickle.dumps(job.pack(built(job)[0])))["parameter@CHOICE"] == held
    path, cubin = shipped(job)
    assert Acf.read(path).parameters["CHOICE"] == held
    assert spelling(Acf.read(path).config["parameter@CHOICE"]) == spelling(value)
    tuned = ciq.load_kernel(path, kernel)
    assert repr(tuned.parameters["CHOICE"]) == repr(value)
    tuned[(1,)](X)
    assert instructions(driver.launches[0].cubin, "affine") == instructions(cubin, "affine")


def test_free_text_is_launched_only_if_the_program_has_it(driver):
    ours, theirs = "neg.f32 $0, $1;", "abs.f32 $0, $1;"
    workload = ciq.TritonKernel(assembly, grid=1, args=[X], params={"CHOICE": [ours]}, arch="sm_90")
    path, _ = shipped(prepared(workload))
    assert rebuild_for(TunedTriton.of(path), workload.description)[1] == []
    tuned = ciq.load_kernel(path, assembly)
    assert tuned.parameters == {"CHOICE": ours}
    tuned[(1,)](X, ours)

    path.write_text(path.read_text().replace(ours, theirs))
    for kernel, call in [(assembly, [X, ours]), (autotuned(assembly, "CHOICE", [ours]), [X])]:
        with pytest.raises(ciq.CiqError, match=r"abs\.f32.*does not take from a file"):
            ciq.load_kernel(path, kernel)[(1,)](*call)
    with pytest.warns(UserWarning, match="untuned"), pytest.raises(TypeError, match="CHOICE"):
        ciq.load_kernel(path, assembly, fallback=True)[(1,)](X)
    with pytest.raises(ciq.CiqError, match="which params lacks"):
        rebuild_for(TunedTriton.of(path), workload.description)
    assert len(driver.launches) == 1

    deep = json.loads("[" * 9 + "]" * 9)
    for held in (theirs, [theirs], [{"own": theirs}], {"dtype": theirs}, {"dtype": "void_"}, deep):
        amend(path, CHOICE=held)
        with pytest.raises(ciq.CiqError, match=r"no parameter of a Triton kernel|has no dtype"):
            ciq.load_kernel(path, assembly)


def test_fusion_is_searched_and_does_not_overrule_a_call(driver):
    job = job_of(affine, [X, 0], params={"enable_fp_fusion": [True, False]})
    path, cubin = shipped(job, enable_fp_fusion=False)
    assert instructions(cubin, "affine") != instructions(built(job)[1].artifact.cubin, "affine")
    tuned = ciq.load_kernel(path, affine)
    tuned[(1,)](X, 0)
    affine[(1,)](X, 0, enable_fp_fusion=False)
    assert {instructions(x.cubin, "affine") for x in driver.launches} == {
        instructions(cubin, "affine")
    }
    with pytest.raises(ciq.CiqError, match="enable_fp_fusion=False, but the call passes True"):
        tuned[(1,)](X, 0, enable_fp_fusion=True)


def test_any_other_option_comes_only_from_the_configs(driver):
    kernel = autotuned(affine, "ptx_options", ["-O1", "-O2"])
    path, _ = shipped(job_of(kernel, [X, 0]), ptx_options="-O2")
    ciq.load_kernel(path, kernel)[(1,)](X, 0)
    for held, message in [("g", "cannot set ptx_options"), ({"own": "-g"}, "take from a file")]:
        amend(path, ptx_options=held)
        with pytest.raises(ciq.CiqError, match=message):
            ciq.load_kernel(path, kernel)[(1,)](X, 0)
    assert len(driver.launches) == 1


def test_ptxas_gets_the_options_that_triton_gives_it(driver, monkeypatch):
    settings, commands = {"ptx_options": "-O2", "enable_fp_fusion": False}, []
    ours = language_of(job_of(affine, {"x": X, "CHOICE": 1} | settings)).lowered.ptxas_options
    run = internals.subprocess.run
    monkeypatch.setattr("subprocess.run", lambda c, **k: commands.append(c) or run(c, **k))
    affine[(1,)](X, 1, **settings)
    (command,) = [each for each in commands if "--gpu-name=sm_90a" in each]
    assert ours == [word for word in command[1:-4] if word != "-v"] and "--fmad=false" in ours


def fits(configs, named, **_):
    return [config for config in configs if config.kwargs["BLOCK"] <= named["n"]]


def halves(configs, named):
    for config in configs:
        config.kwargs["BLOCK"] //= 2
    return configs[1:]


@pytest.mark.parametrize(
    ("pruning", "default", "suggested", "allowed"),
    [
        (None, 256, {512, 128, 64}, {512, 256, 128, 64}),
        ({"early_config_prune": fits}, 128, {64}, {128, 64}),
        ({"early_config_prune": halves}, 128, {64, 32}, {128, 64, 32}),
        ({"perf_model": lambda BLOCK, **_: BLOCK, "top_k": 2}, 128, {64}, {512, 256, 128, 64}),
        ({"early_config_prune": fits, "perf_model": len, "top_k": 1}, 128, {64}, {128, 64}),
        ({"early_config_prune": lambda *_: 1 / 0}, 256, {512, 128, 64}, {512, 256, 128, 64}),
    ],
    ids=["skipped", "pruned", "edited", "modelled", "model raises", "raises"],
)
def test_the_search_keeps_to_what_autotune_would_time(pruning, default, suggested, allowed):
    kernel = autotuned(fill, "BLOCK", [512, 256, 128, 64], prune_configs_by=pruning)
    job = job_of(kernel, [X, 128], families=())
    space = space_of(job)
    blocks = space.controls[0].choices
    assert blocks[0] == default and job.identity()["arguments"]["BLOCK"] == str(default)
    assert {blocks[genes[0]] for genes in space.suggested} == suggested
    assert {b for at, b in enumerate(blocks) if space.allows((at, *space.default[1:]))} == allowed
    assert [config.kwargs["BLOCK"] for config in kernel.configs] == [512, 256, 128, 64]


def test_pruning_judges_new_combinations_and_sees_keywords():
    def enough(configs, named, n, **_):
        return [c for c in configs if c.kwargs["BLOCK"] >= 32 * c.num_warps and n == 7]

    configs = [triton.Config({"BLOCK": 32 * warps}, num_warps=warps) for warps in (1, 2)]
    kernel = triton.autotune(configs, [], {"early_config_prune": enough})(fill)
    kernel = triton.heuristics({"n": lambda _: 7})(kernel)
    space = space_of(job_of(kernel, {"x": X}, families=()))
    assert space.allows(space.genes({"BLOCK": 64}))
    assert not space.allows(space.genes({"num_warps": 2}))


def test_no_config_that_fits_is_an_error():
    with pytest.raises(ciq.CiqError, match="the block is too long"):
        job_of(autotuned(fill, "BLOCK", [512, 1024]), [X, 1])
    with pytest.raises(ciq.CiqError, match="power of 2"):  # Autotune stops at this one too.
        job_of(autotuned(fill, "BLOCK", [100, 128]), [X, 1])
    with pytest.raises(ciq.CiqError, match="pruning leaves no config"):
        job_of(
            autotuned(fill, "BLOCK", [2, 4], prune_configs_by={"early_config_prune": fits}), [X, 1]
        )


def test_an_untested_triton_is_named(monkeypatch):
    assert versions.untested("3.9.0+git") is None and "3.60.0" in versions.untested("3.60.0")
    monkeypatch.setattr(versions, "TESTED", ())
    job = job_of(affine, [X, 0])
    assert any(f"Triton {internals.VERSION} is untested" in note for note in job.notes)
    with pytest.warns(UserWarning, match="is untested"):
        ciq.load_kernel(shipped(job)[0], affine)
