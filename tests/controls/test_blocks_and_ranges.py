"""The order of blocks, the short rsqrt, and hints beyond the kernel's own plain accesses."""

import operator
import re

import numpy as np
import pytest
from compiling_support import body, both_front_ends, code, compiler, offered, survey, write

from ciq.core.errors import UnsafeError
from ciq.measure import hardware
from ciq.measure.launch import Launch

COUNT = "atomicAdd(p + (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x, 1);"


def kernel(statements, before="", **options):
    source = f'{before}\nextern "C" __global__ void k(int* p, float* f) {{ {statements} }}'
    return compiler(write("k.cu", source), **options)


@pytest.mark.parametrize(
    ("before", "statements", "reason"),
    [
        ("", "while (!*(volatile int*)(p + blockIdx.y)) {}", "wait for another"),
        ("__device__ __noinline__ int row() { return blockIdx.y; }", "*p = row();", "not inlined"),
        ("", 'asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(*p));', "clusters"),
        ("", "*p = (*(int (**)())f)();", "through a pointer"),
    ],
)
def test_blocks_keep_their_order_where_it_may_matter(before, statements, reason):
    made = kernel(statements, before)
    assert not offered(survey(made, grids=[(8, 8, 1)]), "blocks")
    for config in ({"group@rows": 4}, {"walk@grid": "yxz"}, {"reverse@grid": True}):
        with pytest.raises(UnsafeError, match=reason):
            made.compile(config)


def test_only_the_orders_that_differ_in_its_grids_are_offered():
    def orders(*grids):
        found = offered(survey(kernel(COUNT), grids=list(grids)), "blocks")
        return {control.key.partition("@")[0]: control.choices[1:] for control in found}

    assert orders((8, 6, 1)) == {"group": (2, 4, 8), "walk": ("yxz",), "reverse": (True,)}
    assert orders((64, 1, 1)) == orders((1, 64, 1)) == {"reverse": (True,)}
    assert orders((1, 4, 4))["walk"] == ("xzy",) and orders((1, 1, 1)) == {}
    assert len(orders((4, 1, 4), (1, 4, 1))["walk"]) == 5


ORDERS = [
    {"group@rows": 2},
    {"group@rows": 8},
    {"reverse@grid": True},
    *({"walk@grid": walk} for walk in ("xzy", "yxz", "yzx", "zxy", "zyx")),
    {"group@rows": 4, "walk@grid": "zxy", "reverse@grid": True},
]
GRIDS = [(1, 1, 1), (7, 1, 2), (1, 9, 1), (5, 16, 1), (13, 21, 3)]


def index_of(tuned, grid, block):
    """The index that the kernel stores, by running its PTX, which has only plain arithmetic."""
    known = {
        f"%{n}ctaid.{axis}": size
        for n, sizes in (("", block), ("n", grid))
        for axis, size in zip("xyz", sizes, strict=True)
    }
    stored = []
    for opcode, operands in re.findall(r"([a-z][\w.]+)\s+([^;{}]+);", body(tuned)):
        target, *sources = re.split(r",\s*", operands.strip())
        values = [int(each, 0) if each[0].isdigit() else known.get(each) for each in sources]
        if opcode.startswith("st."):
            stored += values
        elif operation := next((f for name, f in PLAIN.items() if opcode.startswith(name)), None):
            known[target] = operation(*values)
    return tuple(stored)


PLAIN = {
    "mov": int,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.floordiv,
    "rem": operator.mod,
    "min": min,
    "mad": lambda a, b, c: a * b + c,
    "setp.ge": operator.ge,
    "setp.gt": operator.gt,
    "selp": lambda a, b, first: a if first else b,
}


def test_each_order_permutes_the_blocks_of_any_grid():
    made = kernel("p[0] = blockIdx.x; p[2] = blockIdx.y; p[4] = blockIdx.z;")
    for config in ORDERS:
        tuned = made.compile(config)
        for grid in [*GRIDS[:4], (3, 5, 2)]:
            blocks = sorted(np.ndindex(grid))
            assert sorted(index_of(tuned, grid, block) for block in blocks) == blocks
    walked, backwards = made.compile({"walk@grid": "zxy"}), made.compile({"reverse@grid": True})
    first = [index_of(walked, (4, 3, 2), (x, 0, 0)) for x in range(3)]
    assert first == [(0, 0, 0), (0, 0, 1), (1, 0, 0)]
    assert index_of(walked, (1 << 20, 1 << 10, 4), (5, 6, 3)) == (5, 6, 3)
    assert index_of(backwards, (4, 3, 2), (0, 0, 0)) == (3, 2, 1)


@pytest.mark.gpu
def test_each_block_of_any_grid_runs_once():
    gpu = hardware.find_gpu()
    device, made = gpu.open(), kernel(COUNT, arch=gpu.arch)
    counts = device.allocate(1 << 16)
    for config in ORDERS:
        loaded = device.load(made.compile(config).cubin, "k", {})
        for grid in GRIDS:
            device.fill(counts, 0, 1 << 16)
            parameters = np.uint64(counts).tobytes(), bytes(8)
            device.launch(loaded, Launch(grid, (1, 1, 1), 0).with_parameters(parameters))
            found = device.download(counts, 1 << 16).view(np.int32)
            assert (found == (np.arange(len(found)) < np.prod(grid))).all()


@both_front_ends
def test_only_an_input_that_cannot_be_subnormal_gets_the_short_rsqrt(front):
    normal = ["a * a + b * b + 1e-9f", "(a * a) * (b * b) + 2"]
    others = ["a * a + b * b", "a * b + 1", "a * a + 1e-40f", "a * a - 1", "a + 1", "1 - a * a"]
    lines = [
        f"a = f[{2 * n}], b = f[{2 * n + 1}]; p[{n}] = rsqrtf({x});"
        for n, x in enumerate(normal + others)
    ]
    tuned = kernel(f"float a, b; {''.join(lines)}", front=front).compile({"normal@rsqrt": True})
    short = [line.split()[0] for line in body(tuned).splitlines() if "rsqrt" in line]
    assert short == ["rsqrt.approx.ftz.f32"] * len(normal) + ["rsqrt.approx.f32"] * len(others)


def test_hints_reach_a_function_that_is_not_inlined_and_the_authors_own_copy():
    before = """__device__ int table[64];
    __device__ __noinline__ int fetch(int at) { return table[at]; }
    extern "C" __global__ void other(int* p) { *p = fetch(*p); table[1] = 2; }"""
    copy = 'asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(*p), "l"(f));'
    made = kernel(f"{copy} p[1] = fetch(p[2]);", before, kernel="k")
    keys = {control.key for control in offered(survey(made), "memory")}
    config = {"load@fetch/stmt0": "cs", "copy@k/stmt0/arg1": "L2::128B"}
    assert config.keys() <= keys
    tuned = made.compile(config)
    assert "ld.global.cs" in tuned.module.text and "global.L2::128B" in body(tuned)
    assert code(tuned.cubin)["other"] == code(made.compile({}).cubin)["other"]
