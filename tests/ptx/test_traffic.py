"""Which pointers a kernel writes through, and the types that it stores."""

from pathlib import Path

import pytest
from compiling_support import compiler

from ciq.ptx.traffic import INTEGER, accesses

SOURCE = """
struct Pair { int n; double *sum; long long *count; };
__device__ float seen[64];
extern "C" __global__ void k(const float *x, float *y, float *copy, Pair pair, float **rows) {
    __shared__ float staged[64];
    int i = threadIdx.x;
    staged[i] = x[i];
    __syncthreads();
    y[i] = 2 * staged[i ^ 1];
    copy[i] = x[i + 64];
    atomicAdd(pair.sum, x[i + 128]);
    pair.count[i] = 3ll * i + pair.n;
    seen[i] += 1;
    rows[i][0] = i * 0.5f;
}"""


@pytest.fixture
def stores():
    Path("k.cu").write_text(SOURCE)
    module = compiler("k.cu").language.module()
    return {min(each.origins, default=None): each for each in accesses(module, "k") if each.writes}


def test_each_store_is_traced_to_its_pointer_and_has_the_type_of_its_arithmetic(stores):
    kinds = {origin: set(each.stored) for origin, each in stores.items()}
    assert kinds.pop((2, 0)) <= {"float32"}  # Newer compilers copy it as bits.
    assert kinds == {
        (1, 0): {"float32"},
        (3, 8): {"float64"},
        (3, 16): {INTEGER},
        "seen": {"float32"},
        None: {"float32"},
    }
    assert [origin for origin, each in stores.items() if each.reads] == [(3, 8)]
