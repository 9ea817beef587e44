"""Following a plan. The original `scale` adds 1 and its replacement adds 2."""

import struct
from dataclasses import replace

import pytest
from capture_support import equal, written
from hypothesis import given, settings
from hypothesis import strategies as st

from ciq.capture.plan import Guards, Swap

START = "start load=kernels.ptx"
FACTOR = 8  # The parameter's offset.


@pytest.fixture
def swap(built):
    original, replacement = built["kernels.ptx"], built["replacement.cubin"]
    return Swap("scale", original.read_bytes(), "sm_90", replacement.read_bytes())


def with_factor(swap, factor):
    return replace(swap, guards=Guards(equal(FACTOR, struct.pack("i", factor))))


def test_every_way_to_launch_is_swapped(bench, swap):
    steps = f"{START} launch=1 extra=1 cooperative=1 find=legacy launch=1 shared=70000 launch=1"
    printed, report = bench.swap(f"{steps} print", [swap])
    assert (printed, report) == ([10], "ciq: scale: swapped in 5 launches and 0 graph nodes\n")


@pytest.mark.parametrize("loading", ["heap=kernels.ptx", "embedded=0"])
def test_the_original_that_a_capture_keeps_is_recognised(bench, swap, loading):
    steps = f"start {loading} launch=1 print"
    captured, printed = bench.capture(steps)
    original = captured.code(captured.kernel("scale").code.image)
    assert (printed, bench.swap(steps, [replace(swap, original=original)])[0]) == ([1], [2])


@pytest.mark.parametrize(
    ("guards", "other"),
    [
        (Guards(equal(FACTOR, bytes(4))), "fill=0 launch=256"),
        (Guards({0: (15, 0)}), "shift=8 launch=0"),
        (Guards(grid=(1, 1, 1), block=(64, 1, 1)), "grid=2 launch=0"),
        (Guards(shared_bytes=0), "shared=16 launch=0"),
    ],
)
def test_a_launch_that_fails_a_guard_runs_the_original(bench, swap, guards, other):
    steps = f"{START} launch=0 print {other} print"
    printed, report = bench.swap(steps, [replace(swap, guards=guards)])
    assert printed == [2, 1] and "1 did not match its guards" in report


@settings(max_examples=15)
@given(st.lists(st.sampled_from([0, 1, 256, 1 << 24, -1]), max_size=2, unique=True), st.data())
def test_a_launch_is_swapped_exactly_if_some_swap_has_its_value(fake, swap, tuned, data):
    factors = data.draw(st.lists(st.sampled_from([0, 1, 256, 257, 1 << 24, -1]), max_size=6))
    steps = "".join(f" fill=0 launch={factor} print" for factor in factors)
    printed, _ = fake.swap(START + steps, [with_factor(swap, factor) for factor in tuned])
    assert printed == [2 if factor in tuned else 1 for factor in factors]


def test_other_code_and_other_gpus_run_the_original(bench, swap):
    edited = swap.original[:-2] + b" \n"
    for other, reason in [
        (replace(swap, original=edited), "the program's code is not what was tuned"),
        (replace(swap, original=swap.original[:-1]), "the program's code is not what was tuned"),
        (replace(swap, arch="sm_80"), "it was tuned for another GPU"),
        (replace(swap, guards=Guards(equal(16, b"0"))), "a guard lies past its parameters"),
    ]:
        printed, report = bench.swap(f"{START} launch=1 print", [other])
        assert (printed, report) == ([1], f"ciq: scale: not swapped; {reason}\n")


def test_a_reused_handle_is_not_taken_for_the_original(fake, swap):
    steps = f"{START} launch=1 unload load=kernels.fatbin launch=1 print"
    assert fake.swap(steps, [swap])[0] == [3]


@pytest.mark.parametrize("graph", ["begin launch=1 end", "node=1"])
def test_graphs_are_swapped_and_a_changed_node_is_guarded(bench, swap, graph):
    steps = f"{START} {graph} instantiate graph=3 print change=2 graph=1 print"
    printed, report = bench.swap(f"{steps} change=1 graph=1 print", [with_factor(swap, 1)])
    assert printed == [6, 13, 15] and "0 launches and 2 graph nodes" in report


def test_a_replacement_follows_the_originals_attributes(fake, swap):
    assert fake.swap(f"{START} launch=0 print carveout=50 launch=0 print", [swap])[0] == [2, 52]


def test_threads(fake, swap):
    fake.sanitizer = "thread"
    printed, report = fake.swap(f"{START} threads spawn print", [swap])
    assert (printed, report) == ([400], "ciq: scale: swapped in 800 launches and 0 graph nodes\n")


@pytest.mark.parametrize(
    "failing",
    ["cuModuleLoadData", "cuFuncGetName", "cuGraphKernelNodeSetParams_v2", "the replacement"],
)
def test_the_original_runs_whatever_fails(fake, swap, monkeypatch, failing):
    monkeypatch.setenv("FAKE_FAILS", failing)
    first = "" if "Graph" in failing else "launch=0"
    printed, report = fake.swap(f"{START} {first} node=0 instantiate graph=1 print", [swap])
    assert printed == [1] and "not swapped" in report


def test_a_damaged_swap_is_left_out(fake, swap, monkeypatch):
    (file,) = written([swap])
    whole = file.read_bytes()
    monkeypatch.setenv("CIQ_PLAN", f":missing.swap:{file}")
    for size in (0, 50, 100, len(whole) - 16):
        file.write_bytes(whole[:size])
        printed, report = fake.swap(f"{START} launch=1 print", None)
        assert printed == [1] and report.count("is not a swap that this ciq reads") == 2


def test_a_replacement_sees_the_programs_constants_in_one_stream(bench, built, swap):
    cubin = built["kernels.cubin"].read_bytes()
    rows = replace(swap, name="add_rows", replacement=cubin, constants=["bias"])
    steps = f"{START} rows=1 print rows=100 print stream rows=1000 print"
    printed, report = bench.swap(steps, [rows])
    assert printed == [43, 383, 3423] and "swapped in 2 launches" in report
    assert "swapped in one stream" in report
    printed, report = bench.swap(steps, [replace(rows, constants=["bias", "other"])])
    assert printed == [43, 383, 3423] and "not swapped; its replacement has other const" in report
