"""Applying an ACF in a Triton program. Triton's own `run` launches, on a fake driver or a GPU."""

import json
import runpy
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton
import triton_cases
import triton_fixtures
from triton_support import (
    FakeDriver,
    blocks,
    doubling,
    instructions,
    language_of,
    prepared,
    shipped,
    small_attention,
)
from typer.testing import CliRunner

import ciq
from ciq.cli import app
from ciq.toolchain.locate import installed

driver, own_cache = triton_fixtures.driver, triton_fixtures.own_cache

SOURCE = Path(triton_cases.__file__).read_text()
CONTROLS = {"load@kernel/arg0": "L1::no_allocate", "schedule@kernel": "jitter1", "opt_level": 2}
X = torch.rand(4097)
CALL = X[:4096], torch.empty(4096), 4096, 1, 1


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """The text of an ACF of `twice`, and the instructions that its search would have measured."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("tuned"))
        job = prepared(doubling(triton_cases.twice, arch="sm_90"))
        path, cubin = shipped(job, CONTROLS, BLOCK=1024, num_warps=2)
        return path.read_text(), instructions(cubin, "twice")


@pytest.fixture
def acf(tuned):
    Path("best.acf.json").write_text(tuned[0])
    return Path("best.acf.json")


def edited(*replacements):
    text = SOURCE
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    Path("moved.py").write_text(text)
    return runpy.run_path("moved.py")["twice"]


def amend(acf, change):
    content = json.loads(acf.read_text())
    change(content)
    acf.write_text(json.dumps(content))


def test_named_arguments_reach_the_kernel_in_their_places_at_every_launch(acf, driver):
    kernel, names, seen = ciq.load_kernel(acf, triton_cases.twice), triton_cases.twice.arg_names, []
    driver.twin = lambda *arguments: seen.append([*map(id, arguments[:2]), *arguments[2:5]])
    for count in (0, 0, 1, 1, 4, 4):
        named = dict(reversed([*zip(names[count:], CALL[count:], strict=False)]))
        kernel[blocks](*CALL[:count], **named, num_warps=8)
    assert seen == [[*map(id, CALL[:2]), *CALL[2:]]] * 6
    assert {(each.grid[0], each.metadata.num_warps) for each in driver.launches} == {(4, 2)}


def test_triton_launches_the_measured_code_and_its_cache_stays_clean(acf, tuned, driver, own_cache):
    plain = edited()
    kernel = ciq.load_kernel(acf, plain)
    kernel[blocks](*CALL)
    kernel[(4,)](*CALL, BLOCK=1024, num_warps=8)
    assert not own_cache.exists()
    plain[blocks](*CALL, **kernel.parameters)
    ciq.load_kernel(acf, plain)[blocks](*CALL)  # Now that Triton has cached the untuned code.
    codes = [instructions(launch.cubin, "twice") == tuned[1] for launch in driver.launches]
    assert codes == [True, True, False, True]
    assert {(x.grid, x.metadata.num_warps) for x in driver.launches} == {((4, 1, 1), 2)}
    assert len(driver.cubins) == 3  # The second launch compiled nothing.


def test_comments_layout_and_other_kernels_leave_it_valid(acf, tuned, driver):
    kernel = edited(
        (
            "    value = tl.load(x + at * x_step,",
            "    # New.\n\n    value = tl.load(\nx+at*x_step,",
        ),
        ("y = 2 x, less", "Twice x, less"),
        ("range(0, k, 64)", "range(64, k, 64)"),
        ("GAIN = ", "value, at = object(), 3\nGAIN = "),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ciq.load_kernel(acf, kernel)[blocks](*CALL)
    assert instructions(driver.launches[0].cubin, "twice") == tuned[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("at < n - SHORT", "at <= n - SHORT", "changed: twice"),
        ("value * GAIN", "value + GAIN", "changed: scaled"),
        ("constexpr(2.0)", "constexpr(3.0)", "changed: GAIN"),
        ("jit\ndef scaled", "jit(noinline=True)\ndef scaled", "changed: scaled"),
        ("scaled(value).to", "value.to", "gone: GAIN, scaled"),
        ("SHORT: tl.constexpr = 0", "SHORT: tl.constexpr = 1", "changed: twice"),
    ],
)
def test_a_changed_kernel_is_an_error_that_names_the_change(acf, driver, old, new, message):
    with pytest.raises(ciq.CiqError, match=f"stale: twice has changed.*{message}"):
        ciq.load_kernel(acf, edited((old, new)))[blocks](*CALL)
    assert not driver.launches


@pytest.mark.parametrize(
    ("position", "value", "keywords", "message"),
    [
        (0, X[1:], {}, r"x was \*fp32 aligned to 16, and is \*fp32$"),
        (1, X.bfloat16(), {}, r"y was \*fp32 aligned to 16, and is \*bf16 aligned"),
        (2, 4095, {}, "n was i32 divisible by 16, and is i32$"),
        (2, 1 << 32, {}, "and is i64 divisible by 16"),
        (3, 2, {}, "x_step was 1, and is i32"),
        (3, 1, {"SHORT": 1}, "SHORT was 0, and is 1"),
        (3, 1, {"num_stages": 2}, "num_stages was 3, and is 2"),
        (3, 1, {"enable_fp_fusion": False}, "enable_fp_fusion was not set, and is False"),
        (3, 1, {"ptx_options": "-O1"}, "ptx_options was not set"),
        (3, 1, {"BLOCK": 512}, "tuned with BLOCK=1024, but the call passes 512"),
    ],
)
def test_another_specialisation_is_an_error(acf, driver, position, value, keywords, message):
    call = [*CALL[:position], value, *CALL[position + 1 :]]
    kernel = ciq.load_kernel(acf, triton_cases.twice)
    for _ in range(2):
        with pytest.raises(ciq.CiqError, match=message):
            kernel[blocks](*call, **keywords)
    assert not driver.launches


def test_another_gpu_or_another_kernel_is_an_error(acf, driver):
    with pytest.raises(ciq.CiqError, match="is for the kernel twice, not product"):
        ciq.load_kernel(acf, triton_cases.product)
    triton.runtime.driver.set_active(FakeDriver(80))
    with pytest.raises(ciq.CiqError, match=r"tuned for sm_90a, but this is for sm_80$"):
        ciq.load_kernel(acf, triton_cases.twice)[blocks](*CALL)


def test_a_global_that_changes_later_stops_the_launches(acf, driver):
    plain = edited()
    kernel = ciq.load_kernel(acf, plain)
    kernel[blocks](*CALL)
    plain.__globals__["GAIN"] = triton.language.constexpr(3.0)
    with pytest.raises(RuntimeError, match="GAIN has changed"):
        kernel[blocks](*CALL)


def test_a_fallback_warns_once_and_keeps_autotune(acf, tuned, driver):
    configs = [triton.Config({"BLOCK": size}) for size in (128, 256)]
    for plain, grid in ((edited(), 4), (triton.autotune(configs, ["n"])(edited()), 32)):
        kernel = ciq.load_kernel(acf, plain, fallback=True)
        with pytest.warns(UserWarning, match="n was i32 div.*untuned kernel is launched") as caught:
            for _ in range(2):
                kernel[blocks](*CALL[:2], 4095, 1, 1)
        assert [warning.filename for warning in caught] == [__file__]
        assert driver.launches[-1].grid == (grid, 1, 1)
        kernel[blocks](*CALL)
        assert instructions(driver.launches[-1].cubin, "twice") == tuned[1]


def test_a_fallback_keeps_the_tuned_constants_for_a_grid_that_may_rest_on_them(acf, driver):
    configs = [triton.Config({"BLOCK": size}) for size in (128, 256)]
    kernel = ciq.load_kernel(acf, triton.autotune(configs, ["n"])(edited()), fallback=True)
    grid = (triton.cdiv(4095, kernel.parameters["BLOCK"]),)
    with pytest.warns(UserWarning, match="untuned kernel is launched"):
        launched = kernel[grid](*CALL[:2], 4095, 1, 1)
    assert launched.src.constants[5,] == kernel.parameters["BLOCK"] == 1024


def test_heuristics_run_at_each_launch(driver):
    plain = triton.heuristics({"SHORT": lambda meta: meta["n"] % meta["BLOCK"]})(triton_cases.twice)
    path, cubin = shipped(prepared(doubling(plain, arch="sm_90")), BLOCK=1024)
    kernel = ciq.load_kernel(path, plain)
    kernel[blocks](*CALL)
    assert instructions(driver.launches[0].cubin, "twice") == instructions(cubin, "twice")
    with pytest.raises(ciq.CiqError, match="SHORT was 0, and is 512"):
        kernel[blocks](*CALL[:2], 512, 1, 1)


def test_other_code_is_an_error_unless_the_toolchain_differs(acf, driver):
    amend(acf, lambda content: content["controls"].pop(0))
    with pytest.raises(ciq.CiqError, match="machine code of twice is not what was measured"):
        ciq.load_kernel(acf, triton_cases.twice)[blocks](*CALL)
    amend(acf, lambda content: content["target"]["toolchain"].update(version="3.5.1"))
    with pytest.warns(UserWarning, match=r"with triton 3\.5\.1 .* is not what was") as caught:
        ciq.load_kernel(acf, triton_cases.twice)[blocks](*CALL)
    assert (len(driver.launches), caught[0].filename) == (1, __file__)


def test_the_chosen_ptxas_assembles_and_a_missing_one_warns(driver, monkeypatch):
    job = prepared(doubling(triton_cases.twice, arch="sm_90"))
    newest = max(installed("ptxas"), key=lambda tool: tool.release).version
    path, cubin = shipped(job, {"ptxas": newest})
    ciq.load_kernel(path, triton_cases.twice)[blocks](*CALL)
    assert newest.encode() in cubin and newest.encode() in driver.launches[0].cubin
    path.write_text(path.read_text().replace(newest, "12.99.1"))
    with pytest.warns(UserWarning, match=r"and ptxas 12\.99\.1, but this is"):
        ciq.load_kernel(path, triton_cases.twice)[blocks](*CALL)

    path, cubin = shipped(job)
    own = language_of(job).ptxas.version  # From 13 on, ptxas writes its version into a cubin.
    other = next(t for t in installed("ptxas") if t.version != own and t.release >= (13, 0))
    for name in ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"):  # As Inductor does.
        monkeypatch.setenv(name, str(other.path))
    ciq.load_kernel(path, triton_cases.twice)[blocks](*CALL)
    assert other.version.encode() not in driver.launches[-1].cubin
    assert instructions(driver.launches[-1].cubin, "twice") == instructions(cubin, "twice")


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("parameters", {"ptx_options": "-o made.txt"}, "no parameter of a Triton kernel"),
        ("parameters", {"ptx_options": "g"}, "unknown parameter of twice 'ptx_options'"),
        ("parameters", {"ir_override": "other"}, "unknown parameter"),
        ("parameters", {"extern_libs": {"a": "b"}}, "no parameter of a Triton kernel"),
        ("parameters", {"BLOCK": "../a"}, "no parameter of a Triton kernel"),
        ("parameters", {"num_warps": 3}, "'num_warps' = 3 is no parameter"),
        ("parameters", {"num_stages": "many"}, "no parameter of a Triton kernel"),
        ("parameters", {"n": 1}, "n is not a tl.constexpr"),
        ("controls", [{"control": "ptxas", "value": "./ptxas"}], "not a value of ptxas"),
        ("controls", [{"control": "vectorize", "value": True}], "has no control vectorize"),
        ("machine_code", None, "lacks the hash"),
    ],
)
def test_a_strangers_acf_names_no_option_and_no_path(acf, field, value, message):
    amend(acf, lambda content: content.update({field: value}))
    with pytest.raises(ciq.CiqError, match=message):
        ciq.load_kernel(acf, triton_cases.twice, fallback=True)


def test_the_routes_of_cuda_refuse_it(acf):
    Path("k.cu").write_text("__global__ void twice() {}")
    applying = f"--apply-controls={acf}"
    for words in (
        ["export", str(acf)],
        ["nvcc", applying, "-c", "k.cu"],
        ["ptxas", applying, "k.ptx"],
    ):
        with pytest.raises(ciq.CiqError, match=r"of a Triton kernel.*load_kernel\(acf, twice\)"):
            CliRunner().invoke(app, words, catch_exceptions=False)
    with pytest.raises(ciq.CiqError, match=r"load_kernel\(acf, twice\)"):
        ciq.load_kernel(acf)
    cuda = Path(__file__).parents[2] / "fixtures/v1/cuda/front/scale-0001.acf.json"
    with pytest.raises(ciq.CiqError, match="not the ACF of a Triton kernel"):
        ciq.load_kernel(cuda, triton_cases.twice)


@pytest.mark.gpu
@pytest.mark.parametrize("tma", [False, True])
def test_tuned_attention_is_right_in_a_triton_program_on_the_gpu(tma):
    orders = {f"schedule@kernel/loop{number}": "async_first" for number in range(4)}
    Path("measured.cubin").write_bytes(shipped(prepared(small_attention(tma)[1]), orders)[1])
    # In a process of its own: this one must not keep the GPU open during other tests.
    script = f"""
import sys; sys.path[:] = {sys.path!r}
import ciq, torch, triton
from triton_support import benchmark, instructions
triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
defined = benchmark("attention")
kernel = ciq.load_kernel("best.acf.json", defined["kernel"])[defined["grid"]]
q, k, v, out = torch.randn(4, 2, 512, 128, device="cuda").half()
call = q, k, v, out, 512, 0.1, 128
cubins = kernel(*call).kernel, open("measured.cubin", "rb").read()
assert len({{instructions(cubin, "attention") for cubin in cubins}}) == 1
torch.testing.assert_close(out.double(), defined["reference"](*call), rtol=1e-3, atol=2e-3)
try:
    kernel(*call[:4], 500, 0.1, 128)
except ciq.CiqError as error:
    print(error)"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "length was i32 divisible by 16, and is i32" in output
