"""Folding a kernel's parameters and sizes in its PTX."""

import struct
from pathlib import Path

import numpy as np
import pytest
from compiling_support import compiler
from hypothesis import given, settings
from hypothesis import strategies as st

from ciq.core.errors import TrialError
from ciq.measure import hardware
from ciq.measure.launch import Launch
from ciq.ptx import folding

SOURCE = """
struct Packed { signed char a; unsigned char b; short c; int d; long long e; float f; };
extern "C" __global__ void k(long long *y, Packed p, int n) {
    long long *own = y + 8 * threadIdx.x;
    own[0] = p.a, own[1] = p.b, own[2] = p.c, own[3] = p.d / n, own[4] = p.e;
    own[5] = p.f * 4, own[6] = blockDim.x, own[7] = gridDim.y;
}"""
FIELDS = struct.Struct("<bBhiqf4x")
TUNED = -3, 200, -300, -70_000, -(2**40), -1.25
FACTS = {
    "bytes@1": FIELDS.pack(*TUNED)[:20].hex(),
    "bytes@2": "07000000",
    "extent@block": "2x1x1",
    "extent@grid": "1x1x1",
}


@pytest.fixture
def made():
    Path("k.cu").write_text(SOURCE)
    return compiler("k.cu")


@settings(max_examples=40)
@given(st.dictionaries(st.integers(0, 19), st.integers(0, 255)))
def test_the_guard_tests_exactly_the_bytes_that_are_known(made, known):
    text = folding.folded(made.language.untouched().entry, {1: known}, {}, True).body
    tested = {}
    for line in (line for line in text.splitlines() if "got, [" in line):
        words = line.replace("]", ",").replace("+", ",").split(",")
        size, start = int(words[0].split()[0].removeprefix("ld.param.u")) // 8, int(words[2])
        assert start % size == 0
        tested |= dict(enumerate(int(words[-2]).to_bytes(size, "little"), start))
    assert tested == known


@pytest.mark.parametrize("key", ["bytes@3", "bytes@2", "bytes@n"])
def test_bytes_outside_the_parameters_are_refused(made, key):
    with pytest.raises(TrialError, match=key):
        made.compile({key: "0700000000"})


@pytest.mark.gpu
def test_a_folded_kernel_is_right_for_its_facts_and_for_any_others(made):
    device = hardware.find_gpu().open()
    kernel, y = device.load(made.compile(FACTS).cubin, "k", {}), device.allocate(256)
    launches = [(TUNED, 7, 2, 1), (TUNED, 5, 2, 1), (TUNED, 7, 3, 1), (TUNED, 7, 2, 4)]
    launches += [((*TUNED[:at], 14, *TUNED[at + 1 :]), 7, 2, 1) for at in range(len(TUNED))]
    for (a, b, c, d, e, f), n, block, rows in launches:
        parameters = struct.pack("Q", y), FIELDS.pack(a, b, c, d, e, f), struct.pack("i", n)
        device.launch(kernel, Launch((1, rows, 1), (block, 1, 1), 0).with_parameters(parameters))
        found = np.frombuffer(device.download(y, 64).tobytes(), np.int64)
        assert found.tolist() == [a, b, c, int(d / n), e, 4 * f, block, rows]
