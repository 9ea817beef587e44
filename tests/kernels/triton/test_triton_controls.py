"""The controls that edit a copy of a Triton kernel: the families `hints` and `launch`."""

import json
import re
import runpy
import warnings
from pathlib import Path

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton_cases
import triton_fixtures
from control_cases import ROWS, N, nested, nesting, rows, shifted, shifting
from hypothesis import given, settings
from hypothesis import strategies as st
from triton_support import (
    blocks,
    built,
    doubling,
    instructions,
    language_of,
    prepared,
    shipped,
    unscreened,
    vectors,
)

import ciq
from ciq.acf.model import Acf, Setting
from ciq.controls import integers
from ciq.controls.family import Settings, Tools
from ciq.controls.hints import HintsFamily
from ciq.core.errors import TrialError, UnsafeError
from ciq.kernels.triton.autotune import neighbours
from ciq.kernels.triton.outline import outline
from ciq.kernels.triton.traffic import traffic
from ciq.source.triton import TritonEdits

driver, own_cache = triton_fixtures.driver, triton_fixtures.own_cache

OURS = ["hints", "launch"]


def offered(job):
    return {c.key: c.choices[1:] for c in unscreened(job).controls if c.optional}


def ptx(job, controls):
    return job.builder.compile(job.pack(built(job, controls)[0]))[0].module.text


def defined(body):
    Path("k.py").write_text(f"""
import types, triton, triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def put(value, pointer):
    tl.store(pointer, value)

OPS = tl.constexpr(types.SimpleNamespace(add=put))

@triton.jit
def put_all(value, *pointers):
    put(value, pointers[1])

@triton.jit
def moved(pointer, by):
    return pointer + by

@triton.jit
def k(x, y, n, F: tl.constexpr):
    total = 0.0
    for i in range(n):
        {body}
""")
    return runpy.run_path("k.py")["k"]


def test_each_loop_access_and_integer_has_its_controls_under_its_line():
    job = prepared(shifting(families=OURS))
    found, source = offered(job), Path(shifted.fn.__code__.co_filename).read_text().splitlines()
    assert {key for key in found if key.startswith(("num_stages", "value"))} == {
        *("num_stages@summed/loop0", "num_stages@shifted/loop0"),
        *("value@n", "value@stride", "value@skip"),
    }
    assert found["value@n"] == (N, "multiple of 8")
    assert "none" in found["cache@summed/load0"] and "none" not in found["cache@shifted/load0"]
    for control in (each for each in unscreened(job).controls if each.family == "hints"):
        word = re.search(r"/([a-z]+)", control.key)[1].replace("loop", "for")
        assert word in source[int(re.search(r":(\d+)", control.name)[1]) - 1]
        kind, _, site = control.key.partition("@")
        assert all(Setting(control=kind, site=site, value=value) for value in control.choices[1:])


def test_each_edit_reaches_the_ptx_and_leaves_the_users_kernel_alone():
    job = prepared(shifting(families=OURS, arch="sm_90"))
    default, source = ptx(job, {}), shifted.src
    assert "cp.async" not in default and ".v4" not in default and "evict_last" in default
    assert "cp.async" in ptx(job, {"num_stages@summed/loop0": 3})
    assert built(job, {"num_stages@summed/loop0": 3})[1].artifact.launches[0].shared_bytes >= 1024
    unrolled = ptx(job, {"loop_unroll_factor@shifted/loop1": 4, "cache@summed/load0": ".cg"})
    assert unrolled.count("st.global") >= default.count("st.global") + 3
    assert "ld.global.cg" in unrolled and "evict_last" not in unrolled
    assert ptx(job, {"num_stages@nowhere": 2, "cache@nowhere": ".cg"}) == default
    assert shifted.src == source and ptx(job, {}) == default


def test_a_known_multiple_widens_accesses_and_a_constant_keeps_its_type():
    assert ".v4" in ptx(
        prepared(doubling(triton_cases.twice, args=vectors(n=4100), families=OURS)),
        {"value@n": "multiple of 4"},
    )
    defined("total += 1\n    tl.store(y + tl.program_id(0) * n, 1.0)")
    Path("k.py").write_text(Path("k.py").read_text().replace("y, n,", "y, n: tl.int64,"))
    kernel, x = runpy.run_path("k.py")["k"], torch.ones(4)
    job = prepared(ciq.TritonKernel(kernel, grid=1, args=[x, x, 1 << 30, 0]))
    folded = ptx(job, {"value@n": 1 << 30})
    assert "[k_param_2]" not in folded and re.search(r"shl\.b64\s.*, 32;", folded)


def test_an_unrolled_range_that_ends_before_its_start_runs_nothing():
    """Left to itself, Triton would run the remainder's body."""
    kernel = defined(
        "total += 1\n    at = tl.program_id(0) & 7\n"
        "    for j in range(at + 100, at, 16):\n        put(1.0, y + j)"
    )
    x = torch.ones(4)
    job = prepared(ciq.TritonKernel(kernel, grid=1, args=[x, x, 2, 0]))
    assert "st.global" not in ptx(job, {"loop_unroll_factor@k/loop1": 4})


def test_a_range_with_an_unsigned_bound_is_not_unrolled():
    """Its clamp would take a negative start for a large one, and run nothing."""
    kernel = defined("for j in range(-n, n.to(tl.uint32)):\n            put(1.0, y + n + j)")
    x = torch.ones(4)
    job = prepared(ciq.TritonKernel(kernel, grid=1, args=[x, x, 2, 0]))
    with pytest.raises(TrialError, match="an unsigned bound"):
        built(job, {"loop_unroll_factor@k/loop1": 4})


@pytest.mark.parametrize(
    ("body", "plain", "apart"),
    [
        ("total += libdevice.exp(tl.sum(tl.load(x + i + tl.arange(0, 4)))).to(tl.float32)", 1, 1),
        ("tl.store(y + i, tl.load(x + i).to(x.dtype.element_ty))", 0, 1),
        ("put(tl.load(x + i), moved(y, tl.load(x)))", 0, 1),
        ("put(pointer=x + i + 1, value=tl.load(x + i))", 0, 0),
        ("tl.store(y + i, tl.load(x + i)); x, y = y, x", 0, 0),
        ("tl.store(tl.load(y).to(tl.pointer_type(tl.float32)), tl.load(x + i))", 0, 0),
        ("(y + i).store(tl.load(x + i))", 0, 1),
        ("total += tl.load(x + i); tl.atomic_add(y, 1)", 0, 0),
        ("total += tl.load(x + i); tl.debug_barrier()", 0, 0),
        ("total += tl.load(x + i, volatile=True)", 0, 0),
        ("total += tl.load(x + i, cache_modifier='.cg')", 0, 0),
        ("total += F(x + i)", 0, 0),
        ("F.add(x + i + 1, tl.load(x + i))", 0, 0),
        ("OPS.add(x + i + 1, tl.load(x + i))", 0, 0),
        ("ops: tl.constexpr = OPS; ops.add(x + i + 1, tl.load(x + i))", 0, 0),
        ("ops: tl.constexpr = types; ops.add(x + i + 1, tl.load(x + i))", 0, 0),
        ("put_all(tl.load(x + i), y, x + i + 1)", 0, 0),
        ("x = tl.load(x).to(tl.pointer_type(tl.float32)); put(tl.load(x + i), y)", 0, 0),
        ("x = tl.load(x).to(y.dtype); put(tl.load(x + i), y)", 0, 0),
        ("x = tl.load(x).to(tl.pi32_t); put(tl.load(x + i), y)", 0, 0),
        ("total += tl.inline_asm_elementwise('', '', [x], tl.float32, False, 1)", 0, 0),
    ],
)
def test_a_loop_is_pipelined_only_where_no_load_can_pass_a_store_to_it(body, plain, apart):
    found = outline(kernel := defined(body), ["x", "y"], [])
    assert neighbours(kernel, "num_stages", [3]) == [2, 4][: 1 + plain]
    for promise, allowed in (({}, plain), ({"no_alias": True}, apart)):
        asked = Settings({"num_stages@k/loop0": 3} | promise, None, Tools())
        if allowed:
            edits = HintsFamily().edit_triton(asked, found, TritonEdits())
            assert edits.keywords == {"k/loop0": {"num_stages": 3}}
        else:
            with pytest.raises(UnsafeError, match=r"could change the loop at k\.py:22"):
                HintsFamily().edit_triton(asked, found, TritonEdits())


NAMES = st.sampled_from("xyabc")


@settings(max_examples=40)
@given(st.lists(st.tuples(NAMES, NAMES, st.booleans()), max_size=6), NAMES)
def test_every_pointer_that_can_reach_a_store_is_written(moves, stored):
    lines = [f"{to} = moved({of}, 1)" if call else f"{to} = {of} + i" for to, of, call in moves]
    kernel = defined("; ".join([f"put(0.0, {stored})", *lines]))
    held, written = {"x": "x", "y": "y"}, set()
    for _ in range(len(moves) + 1):
        written.add(held.get(stored))
        for to, of, _ in moves:
            held[to] = held.get(of)
    assert written - {None} <= traffic(kernel, ["x", "y"]).written


def test_no_alias_is_recorded_and_an_acf_cannot_do_without_it(driver):
    staged = {"num_stages@shifted/loop1": 2}
    assert neighbours(nested, "num_stages", [3]) == [2, 4]  # Only its outer loop writes.
    assert "flatten@nested/loop0" not in offered(prepared(nesting(families=OURS)))
    assert "flatten@nested/loop0" in offered(prepared(nesting(families=OURS, assume=["no_alias"])))
    path, _ = shipped(prepared(shifting(assume=["no_alias"], arch="sm_90")), staged)
    assert Acf.read(path).promises.assume == ["no_alias"]
    content = json.loads(path.read_text())
    content["controls"] = [each for each in content["controls"] if each["control"] != "no_alias"]
    path.write_text(json.dumps(content))
    x, y, *numbers = rows()
    with pytest.raises(ciq.CiqError, match=r"refused: num_stages.*a later iteration reads"):
        ciq.load_kernel(path, shifted)[(ROWS,)](x, y.array, *numbers)


@given(st.integers(-70, 70), st.integers(-70, 70), st.sampled_from([2, 8, 64]))
def test_a_guard_passes_just_the_launches_of_which_its_facts_are_true(n, m, power):
    facts = {"value@n": -3, "value@m": f"multiple of {power}"}
    assert (integers.unmet(facts, {"n": n, "m": m}) is None) == (n == -3 and m % power == 0)
    assert integers.unmet(facts, {"n": -3, "m": 0}) is None
    assert integers.unmet(facts, {"n": -3.0, "m": 0}) and integers.unmet(facts, {"n": -3})


def test_a_launch_that_misses_its_guard_gets_the_untuned_kernel(driver):
    job = prepared(doubling(triton_cases.twice, arch="sm_90"))
    path, cubin = shipped(job, {"value@n": 4096}, BLOCK=1024)
    assert len(language_of(job).outline.integers) == 1  # Triton has made constants of the steps.
    kernel, x = ciq.load_kernel(path, triton_cases.twice), torch.ones(8192)
    with pytest.warns(UserWarning, match="launches whose n is 4096; the untuned") as caught:
        for n in (4096, 8192, 4096, 8192, 4095):
            kernel[blocks](x, x, n, 1, 1)
            kernel[blocks](x, x, y_step=1, x_step=1, n=n)
    assert [warning.filename for warning in caught] == [__file__]
    tuned = [
        instructions(each.cubin, "twice") == instructions(cubin, "twice")
        for each in driver.launches
    ]
    assert tuned[::2] == tuned[1::2] == [True, False, True, False, False]
    assert [each.grid[0] for each in driver.launches[::2]] == [4, 8, 4, 8, 4]


def test_each_launch_takes_the_acf_of_the_nearest_sizes_that_fits(driver):
    def acf(n, dtype, controls=(), **parameters):
        x = torch.ones(n, dtype=dtype)
        job = prepared(doubling(triton_cases.twice, args=[x, x, n, 1, 1], arch="sm_90"))
        return shipped(job, controls, f"{n}.acf.json", **parameters)[0]

    small, large = acf(1024, torch.float32, BLOCK=128), acf(1 << 16, torch.float32, BLOCK=1024)
    exact, half = acf(2048, torch.float32, {"value@n": 2048}, BLOCK=256), acf(4096, torch.half)
    kernel = ciq.load_kernel([small, large, exact, half], triton_cases.twice)
    x = torch.ones(1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for tensor, n, block in [
            (x, 512, 128),
            (x, 1 << 15, 1024),
            (x, 2048, 256),
            (x, 2560, 128),
            (x.half(), 1024, 512),
        ]:
            kernel[blocks](tensor, tensor, n, 1, 1)
            assert driver.launches[-1].grid[0] == n // block
    kernel[(1,)](x, x, 1024, 1, 1, BLOCK=1024)
    with pytest.raises(ciq.CiqError, match="differ in BLOCK, so the grid must be a function"):
        kernel[(8,)](x, x, 1024, 1, 1)


@pytest.mark.gpu
@pytest.mark.parametrize("describe", [shifting, nesting])
def test_every_value_keeps_the_outputs_exact(describe):
    workload = describe(families=[*OURS, "blocks"], assume=["no_alias"])
    with ciq.TuningProblem(workload, "runtime", workers=3) as problem:
        base, controls = problem.space.config(problem.space.default), problem.space.controls
        start = problem.space.config(problem.space.start)
        configs = [base | {c.key: choice} for c in controls for choice in c.choices[1:]]
        configs += [start | {c.key: c.choices[1]} for c in controls if c.family == "hints"]
        futures = list(map(problem.evaluator.pipeline.evaluate, configs))
        outcomes = [future.result() for future in futures]
    assert len({outcome.machine_code for outcome in outcomes}) > 10
    assert [(c, o.reason) for c, o in zip(configs, outcomes, strict=True) if o.status != "ok"] == []
