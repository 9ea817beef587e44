"""Kernels that need more than their launch gives are refused at set-up, and no others."""

import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from compiling_support import compiler, offered, survey, write
from measure_support import tune

import ciq
from ciq.controls import registers
from ciq.core.architectures import limits, runs_on
from ciq.measure import needs
from ciq.measure.arguments import Arguments, Signature
from ciq.measure.launch import Launch
from ciq.ptx.entry import slots
from ciq.ptx.module import Module
from ciq.toolchain.locate import installed
from ciq.toolchain.ptxas import assemble, newest_ptx

NEEDS = Path(__file__).with_name("needs.cu")
X, WORDS = np.zeros(32, np.float32), np.zeros(32, np.uint64)
TABLE = "reads addresses from argument 0; a table of pointers must be a list of arrays"


@cache
def module():
    subprocess.run([installed("nvcc")[0].path, "-arch=sm_90", "-ptx", NEEDS], check=True)
    return Module.parse(Path("needs.ptx").read_text())


def pack(kernel, values, **attributes):
    found = slots(module().entries[kernel])
    launches = [Launch((2, 1, 1), (1, 1, 1), 0, **attributes)]
    return Arguments(
        values, Signature(kernel, found, None, code=(module(), kernel), launches=launches)
    )


@pytest.mark.parametrize(
    ("kernel", "values", "message"),
    [
        ("steps", [X, 3], "give cooperative=True"),
        ("sync_in_a_call", [X, 0], "give cooperative=True"),
        ("any_cluster", [X, 0], "give cluster="),
        ("tensor_copy", [WORDS, 0], "tensor map"),
        ("textured", [X, np.uint64(1)], "texture"),
        ("batched", [WORDS, 0], TABLE),
        ("batched", [(X, X), 0], TABLE),
        ("as_integers", [WORDS, 0], TABLE),
        ("linked", [ciq.InOut(WORDS), 0], TABLE),
        ("staged", [WORDS, 0], TABLE),
        ("to_a_call", [WORDS, X], TABLE),
        ("from_a_call", [WORDS, 0], TABLE),
        ("optional", [WORDS, X], TABLE),
        ("in_a_variable", [X, 0], "from the variable unset; a table of pointers"),
    ],
)
def test_what_a_launch_lacks_is_named(kernel, values, message):
    with pytest.raises(ciq.CiqError, match=message):
        pack(kernel, values)


@pytest.mark.parametrize(
    ("kernel", "values"),
    [
        ("steps", [X, 0]),
        ("grid_rank", [X, 0]),
        ("pair", [X, 0]),
        ("optional", [None, X]),
        ("gather", [WORDS, X]),
        ("byte_offsets", [WORDS, X]),
        ("offsets_in_shared", [WORDS, X]),
        ("offsets_in_local", [WORDS, X]),
        ("unused_null", [WORDS, None]),
        ("own_table", [ciq.InOut(WORDS), X]),
        ("set_variable", [X, 0]),
        ("views", [(X, X), WORDS]),
    ],
)
def test_a_plain_launch_is_enough(kernel, values):
    assert len(pack(kernel, values).packed) == 2


@pytest.mark.parametrize(
    ("kernel", "values", "attributes"),
    [
        ("steps", [X, 3], {"cooperative": True}),
        ("any_cluster", [X, 0], {"cluster": (2, 1, 1)}),
        ("tensor_copy", [ciq.TensorMap(X, 4), 0], {}),
        ("batched", [[X, X], 0], {}),
        ("staged", [[X, X], 0], {}),
        ("from_a_call", [[X, X], 0], {}),
        ("offsets_in_rows", [[X, X], WORDS], {}),
    ],
)
def test_a_need_can_be_met(kernel, values, attributes):
    assert len(pack(kernel, values, **attributes).packed) == 2


def test_a_stated_cluster_must_agree_with_the_launch():
    def unmet(kernel, blocks, cluster=None):
        launch = Launch((blocks, 1, 1), (1, 1, 1), 0, cluster)
        return needs.unmet_by_grid(module().entries[kernel], [launch])

    assert unmet("pair", 4) is None
    assert "do not divide the grid (3, 1, 1)" in unmet("pair", 3)
    assert "a cluster of 16 blocks" in unmet("sixteen", 16)
    assert unmet("sixteen", 16, (16, 1, 1)) is None
    assert "but is launched with (4, 1, 1)" in unmet("pair", 4, (4, 1, 1))


def test_set_up_refuses_without_a_gpu(no_gpu, tmp_path):
    Path("k.cu").write_text("""#include <cuda.h>
        __global__ void k(const __grid_constant__ CUtensorMap m, float* y) { *y = m.opaque[0]; }""")
    workload = ciq.CudaKernel("k.cu", grid=1, block=1, args=[WORDS[:16], ciq.Out(X)])
    with pytest.raises(ciq.CiqError, match="k needs a tensor map"):
        workload.prepare(["registers"], tmp_path)


def test_set_up_refuses_before_the_first_launch(gpu):
    Path("k.cu").write_text("""__device__ char marker[] = "<right,1>";  // For the fake GPU.
        __global__ void k(float** rows) { rows[0][0] = 1; }""")
    workload = ciq.CudaKernel("k.cu", grid=1, block=1, args=[ciq.InOut(WORDS)], families=())
    with pytest.raises(ciq.CiqError, match=r"k reads addresses from argument 0 \(rows\)"):
        tune(workload, out="run")
    assert not Path("run").exists()


@pytest.mark.gpu
def test_a_stated_cluster_is_launched():
    Path("k.cu").write_text("""#include <cooperative_groups.h>
        __global__ void __cluster_dims__(2) k(int* y) {
          cooperative_groups::this_cluster().sync();
          y[blockIdx.x] = cooperative_groups::this_cluster().block_rank();
        }""")
    launch = {"grid": 4, "block": 1, "args": [ciq.Out(np.empty(4, np.int32))], "families": ()}
    workload = ciq.CudaKernel("k.cu", reference=lambda y: np.arange(4) % 2, **launch)
    assert tune(workload).front["runtime"][0] > 0


def test_ptxas_agrees_on_the_threads_and_blocks_of_an_sm():
    ptxas = installed("ptxas")[0]
    head = ".version {}.{}\n.target sm_75\n.address_size 64\n".format(*newest_ptx(ptxas))
    for arch in (f"sm_{n}" for n in (75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121)):
        sm = limits(arch)
        cases = {"fits": (512, sm.threads // 512), "small": (32, sm.blocks)}
        cases |= {f"over{n}": (size, count + 1) for n, (size, count) in enumerate(cases.values())}
        kernels = (
            f".entry {name}() .maxntid {size} .minnctapersm {count} {{ ret; }}\n"
            for name, (size, count) in cases.items()
        )
        log = assemble(ptxas, head + "".join(kernels), [f"-arch={arch}"], None).log
        warnings = "".join(line for line in log.splitlines() if "warning" in line)
        assert [name for name in cases if name in warnings] == ["over0", "over1"], arch


@pytest.mark.parametrize(
    ("arch", "most"), [("sm_75", 4), ("sm_120", 6), ("sm_90a", 8), ("sm_990", 4)]
)
def test_no_more_blocks_are_offered_than_an_sm_holds(arch, most):
    made = compiler(write("k.cu", "__global__ void k(int* p) { *p = 1; }"))
    found = offered(survey(made, arch=arch), "registers")
    assert next(c for c in found if c.key == registers.MIN_BLOCKS).choices[-1] == most


def test_where_each_kind_of_target_runs():
    gpus = ["sm_80", "sm_86", "sm_90", "sm_100", "sm_103", "sm_110", "sm_120", "sm_121"]
    for target, able in {
        "sm_80": ["sm_80", "sm_86"],
        "sm_90a": ["sm_90"],
        "sm_100a": ["sm_100"],
        "sm_100f": ["sm_100", "sm_103"],
        "sm_103f": ["sm_103"],
        "sm_120a": ["sm_120"],
        "sm_120f": ["sm_120", "sm_121"],
    }.items():
        assert [gpu for gpu in gpus if runs_on(target, gpu)] == able
