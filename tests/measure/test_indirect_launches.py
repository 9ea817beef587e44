"""Tables of pointers, tensor maps, and launches with attributes, as a user describes them."""

import pickle
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from compiling_support import QUICKEST
from fake_gpu import FakeDevice
from hypothesis import given
from hypothesis import strategies as st
from measure_support import tune

import ciq
from ciq.kernels.cuda.passed import passed
from ciq.measure import hardware, tensor_maps
from ciq.measure.arena import Arena
from ciq.measure.arguments import Arguments, Signature
from ciq.measure.case import Case
from ciq.measure.launch import Launch
from ciq.measure.tensor_maps import Tiling
from ciq.ptx.entry import Slot
from ciq.toolchain.cache import StageCache

SOURCE = Path(__file__).with_name("indirect.cu")
X, GRID = np.zeros(32, np.float32), np.zeros((16, 64), np.float32)
MAP = ciq.TensorMap(GRID, (8, 32))
LAUNCH = Launch((1, 1, 1), (1, 1, 1), 0)


def kernel(name, **settings):
    return ciq.CudaKernel(SOURCE, name, **{"families": (), "compiler": QUICKEST} | settings)


@pytest.fixture
def hopper(gpu):
    if hardware.find_gpu().arch not in ("sm_90", "sm_100", "sm_103"):
        pytest.skip("it needs tensor copies and large clusters")


def searched(workload):
    run = tune(workload, budget=6)
    assert set(run.trials["status"]) - {"timeout"} == {"ok"}  # A compile can, on a busy machine.
    return run


def families(gpu):
    """Only the real GPU runs what the controls make of a kernel."""
    return {"families": None} if gpu == "real" else {}


def test_a_kernel_follows_tables_of_pointers(gpu):
    def inputs(rng):
        x, y = rng.random((2, 32), np.float32), rng.random((3, 32), np.float32)
        outputs = [ciq.At(ciq.InOut(y), 2), ciq.At(ciq.InOut(y), 1), ciq.InOut(x[0].copy())]
        return [[x[1], None, x[0]], {"n": 32, "rows": outputs}]

    def reference(rows, to):
        y, _, last = to["rows"]
        y[2] += rows[0]
        return y, last + rows[2]

    launch = {"grid": 3, "block": 32, "args": inputs, "reference": reference}
    searched(kernel("add_tables", **launch, **families(gpu)))


def test_a_kernel_copies_by_tensor_maps_in_a_parameter_a_struct_and_memory(gpu, hopper):
    def inputs(rng):
        a, b = rng.random((2, 16, 64), np.float32)
        part = ciq.TensorMap(ciq.At(b, 1, 4), (8, 32), shape=(13, 50), l2_promotion=128)
        out = ciq.TensorMap(ciq.Out(np.empty_like(a)), (8, 32), swizzle=128)
        return [ciq.TensorMap(a, (8, 32)), {"gain": 2, "b": part, "out": out}]

    def reference(a, others):
        return a + 2 * np.pad(others["b"][1:14, 4:54], ((0, 3), (0, 14)))

    launch = {"grid": (2, 2), "block": 256, "args": inputs, "reference": reference}
    searched(kernel("add_tiles", **launch, **families(gpu)))


def test_each_shape_has_its_cluster_in_a_dependent_launch(gpu, hopper):
    shapes = [
        ciq.Shape("pairs", args=[ciq.Out(np.empty(4, np.uint32))], grid=4),
        ciq.Shape("large", args=[ciq.Out(np.empty(32, np.uint32))], grid=32, cluster=16),
    ]
    launch = {"block": 1, "shapes": shapes, "cluster": 2, "dependent": True}
    workload = kernel("ranks", **launch, reference=lambda y: np.arange(len(y)) % (len(y) // 2))
    launches = searched(workload).record.workload["launches"]
    assert [(list(each["cluster"]), each["dependent"]) for each in launches] == [
        ([2, 1, 1], True),
        ([16, 1, 1], True),
    ]


def test_a_cooperative_launch_synchronises_its_grid(gpu, fake_gpu):
    if gpu == "fake":
        fake_gpu(slowness=500)  # So that a timing takes few launches.
    source = Path(__file__).parents[1] / "contracts/launches.cu"
    launch = {"grid": 8, "block": 32, "args": [ciq.Out(np.empty(12, np.uint32)), 7], "families": ()}
    seen = np.array([8, 1, 1, 32, 1, 1, 0, 1, 1, 1, True, 7])
    searched(ciq.CudaKernel(source, cooperative=True, reference=lambda *_: seen, **launch))


def test_a_cluster_may_follow_the_parameters():
    settings = {"params": {"C": [2, 4, 3]}, "cluster": lambda p: p["C"], "args": [X]}
    description = kernel("ranks", grid=8, block=1, **settings).description
    assert description.plan({"C": 4}).launches[0].cluster == (4, 1, 1)
    with pytest.raises(ciq.CiqError, match=re.escape("(3, 1, 1) does not divide the grid (8, 1")):
        description.plan({"C": 3})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cluster": 32}, "has more than 16 blocks"),
        ({"cluster": 0}, "each size of cluster"),
        ({"cluster": 2, "arch": "sm_80"}, "a cluster needs sm_90 or later, not sm_80"),
        ({"dependent": True, "arch": "sm_89"}, "a dependent launch needs sm_90"),
    ],
)
def test_a_launch_that_cannot_be_is_refused(no_gpu, tmp_path, settings, message):
    with pytest.raises(ciq.CiqError, match=message):
        kernel("ranks", grid=32, block=1, args=[X], **settings).prepare(["registers"], tmp_path)


@cache
def signature(name):
    description = kernel(name, grid=1, block=1, args=[], arch="sm_90").description
    return description.signature(description.language(None, None, StageCache(Path.cwd()), []), [])


def test_no_table_and_no_part_of_a_map_is_taken_for_a_constant():
    def offered(name, values):
        found = passed(signature(name), iter([Arguments(values, signature(name))]))
        return {argument.path: argument.values[0] for argument in found}

    # A pointer's value is its offset into an array, or None if it is null.
    assert offered("add_tiles", [MAP, (3, MAP, [MAP, MAP])]) == {"o.gain": 3, "o.out": 0}
    assert offered("add_tables", [[X, X[:4]], (5, [X])]) == {"rows": 0, "to.n": 5, "to.rows": 0}


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("add_tables", [[X, X.astype(float)], (1, [X])], "entry 1 points to float, but the array"),
        ("add_tables", [[1.0], (1, [X])], "give a NumPy array of numbers, not a float"),
        ("add_tables", [[[X]], (1, [X])], "give a NumPy array of numbers, not a list"),
        ("add_tables", [[], (1, [X])], "a table has 1 to 1,024 entries, not 0"),
        ("add_tables", [[X] * 1025, (1, [X])], "entries, not 1,025"),
        ("add_tables", [[X, MAP], (1, [X])], "either pointers or tensor maps"),
        ("add_tables", [MAP, (1, [X])], "the pointer is to float*, but a TensorMap was given"),
        ("add_tables", [[X], ([X], [X])], "to.n is an integer of 4 bytes (int), but a list"),
        ("add_tables", [[X], (1, X.view(np.uint64))], "reads addresses from argument 1 (to)[1]"),
        ("ranks", [[X]], "the pointer is to unsigned, but a list was given"),
        ("add_tiles", [MAP, (MAP, MAP, MAP)], "o.gain is no tensor map"),
        ("add_tiles", [np.zeros(16, np.uint64), (1, MAP, MAP)], "needs a tensor map"),
        ("add_tiles", [[MAP], (1, MAP, MAP)], "is not a pointer, but a list was given"),
    ],
)
def test_a_table_or_a_map_that_does_not_fit_is_named(name, values, message):
    with pytest.raises(ciq.CiqError, match=re.escape(message)):
        Arguments(values, signature(name))


@pytest.mark.parametrize(
    ("array", "settings", "message"),
    [
        ([1.0], {}, "give a NumPy array, not a list"),
        (GRID.view(np.complex128), {}, "elements have 1, 2, 4 or 8 bytes"),
        (GRID.view(np.int32), {"nan_fill": True}, "nan_fill needs one of"),
        (GRID, {"box": 32}, "differ in length"),
        (GRID, {"box": (257, 32)}, "a side of more than 256"),
        (GRID, {"box": (32, 2)}, "a multiple of 16 bytes, not 8"),
        (GRID, {"swizzle": 64}, "has 128 bytes, more than the swizzle's 64"),
        (GRID, {"swizzle": 3}, "swizzle must be one of (0, 32, 64, 128) bytes"),
        (GRID, {"strides": (64, 1)}, "the last stride must be an element's 4 bytes"),
        (GRID[:, :63].copy(), {}, "(252, 4), all but the last must be multiples of 16"),
        (GRID, {"shape": (2, 8, 64)}, "so give strides"),
        (GRID, {"shape": (17, 64)}, "it reaches 4352 bytes, but the array has 4096"),
        (ciq.At(GRID, 0, 4), {}, "it reaches 4112 bytes"),
        (ciq.At(GRID, 0, 1), {"shape": (1, 1)}, "start at a multiple of 16 bytes"),
    ],
)
def test_a_tensor_map_that_cannot_be_is_refused(array, settings, message):
    with pytest.raises(ciq.CiqError, match=f"ciq.TensorMap: .*{re.escape(message)}"):
        ciq.TensorMap(array, **{"box": (8, 32)} | settings)


def test_the_driver_gets_a_map_as_cuda_h_describes_it(monkeypatch):
    Path("driver.c").write_text("""#include <stdio.h>
        int cuTensorMapEncodeTiled(char* map, int type, unsigned rank, void* at, long* n, long* s,
            int* box, int* step, int interleave, int swizzle, int l2, int nan) {
          return !sprintf(map,
                          "%ld %d %u %p, %ld %ld %ld, %ld %ld, %d %d %d, %d %d %d, %d %d %d %d",
                          (long)map % 64, type, rank, at, n[0], n[1], n[2], s[0], s[1], box[0],
                          box[1], box[2], step[0], step[1], step[2], interleave, swizzle, l2, nan);
        }""")
    subprocess.run(["gcc", "-shared", "-fPIC", "driver.c", "-o", "driver.so"], check=True)
    driver = tensor_maps.ctypes.CDLL(Path("driver.so").absolute())
    monkeypatch.setattr(tensor_maps, "_driver", lambda: driver)
    settings = {"swizzle": 32, "l2_promotion": 256, "nan_fill": True}
    tiling = ciq.TensorMap(np.zeros((3, 5, 64), np.float16), (1, 2, 16), **settings).tiling
    seen = tensor_maps.encode(1 << 40, tiling).rstrip(b"\0").decode()
    assert seen == "0 6 3 0x10000000000, 64 5 3, 128 640, 16 2 1, 1 1 1, 0 1 3 1"


def untyped(*values):
    return Arguments(values, Signature("k", [Slot("p", "u", 8, 1)] * len(values), None))


entries = st.lists(st.none() | st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=1)


@given(st.lists(entries, min_size=1, max_size=2), st.integers(0, 3))
def test_every_copy_of_a_table_points_into_that_copy(tables, placement):
    arrays = np.arange(12, dtype=np.int32).reshape(3, 4).tolist()
    arrays = [np.array(array, np.int32) for array in arrays]
    values = [[e and ciq.At(ciq.InOut(arrays[e[0]]), e[1]) for e in table] for table in tables]
    device = FakeDevice()
    memory = Arena(device, untyped(*values), 2)
    memory.move(placement)
    for buffer in memory.in_place:
        device.view(memory.address(buffer, 1), 4, np.int32)[:] += 100
    for copy in (0, 1):
        for table, address in zip(tables, memory.bind(LAUNCH, copy).parameters, strict=True):
            pointers = device.view(
                int.from_bytes(address, "little"), len(table), np.uint64
            ).tolist()
            seen = [device.view(p, 1, np.int32)[0] if p else None for p in pointers]
            assert seen == [e and 4 * e[0] + e[1] + 100 * copy for e in table]
        assert not memory.trespass(copy)
    memory.release()
    assert not device.memory


def test_a_changed_table_is_named_until_it_is_filled_again():
    memory = Arena(FakeDevice(), untyped([X, X]), 2)
    memory.device.fill(int.from_bytes(memory.bind(LAUNCH, 1).parameters[0], "little"), 0, 8)
    assert (memory.trespass(0), memory.trespass(1)) == (None, "changed the table in argument 0")
    memory.fill()
    assert not memory.trespass(1)


def test_a_fixed_list_reaches_the_worker_with_its_maps_and_tables():
    values = [[GRID[0], ciq.InOut(GRID[:2])], ciq.TensorMap(GRID[1:], (1, 4))]
    before, after = (
        untyped(*values),
        untyped(*pickle.loads(pickle.dumps(Case("", values, 1))).inputs),
    )
    assert after.maps == {(3, 0): Tiling(7, (15, 64), (256, 4), (1, 4))}
    assert [buffer.array.nbytes for buffer in after.buffers] == [4096, 16, 128]
    assert before.checksum() == after.checksum()


def test_another_box_makes_other_inputs():
    assert untyped(MAP).checksum() != untyped(ciq.TensorMap(GRID, (4, 32))).checksum()
