"""What the current GPU reaches on the three jobs that bound the benchmark kernels.

Each workload names one of them as its `CEILING`. Run this file to print them.
"""

import json
import statistics
from collections.abc import Callable

import numpy as np

SIZE = 4096  # side of the matrices
COPY_BYTES = 2**30  # far more than any L2 cache
WARM_UPS = 3
REPEATS = 15


def median_seconds(launch: Callable[[], object], batch: int) -> float:
    """The median device time of one launch, over repeats of `batch` launches.

    Everything is queued before anything is awaited, so the GPU does not wait for the host.
    """
    import cupy as cp

    marks = [cp.cuda.Event() for _ in range(REPEATS + 1)]
    for _ in range(WARM_UPS * batch):
        launch()
    marks[0].record()
    for mark in marks[1:]:
        for _ in range(batch):
            launch()
        mark.record()
    marks[-1].synchronize()
    milliseconds = [cp.cuda.get_elapsed_time(marks[i], marks[i + 1]) for i in range(REPEATS)]
    return statistics.median(milliseconds) / 1e3 / batch


def measure() -> dict[str, float]:
    """FLOP/s of cuBLAS ("hgemm", "sgemm") and bytes read and written a second ("bandwidth").

    The data are random, because a GPU draws less power on zeros and then clocks higher. They are
    made on the host, so that CuPy compiles nothing.
    """
    import cupy as cp
    from cupy import cublas

    matrices = np.random.default_rng(0).random((2, SIZE, SIZE), np.float32)
    matrices -= 0.5
    flops = 2 * SIZE**3

    # For two float16 matrices, matmul is one cublasGemmEx on tensor cores with CUBLAS_COMPUTE_32F.
    a16, b16 = (cp.asarray(matrix.astype(np.float16)) for matrix in matrices)
    c16 = cp.empty_like(a16)
    hgemm = flops / median_seconds(lambda: cp.matmul(a16, b16, out=c16), batch=8)

    # cublas.gemm is cublasSgemm, which CUPY_TF32 cannot turn to TF32 as it can matmul.
    a32, b32 = (cp.asarray(matrix) for matrix in matrices)
    c32 = cp.empty_like(a32)
    sgemm = flops / median_seconds(lambda: cublas.gemm("N", "N", a32, b32, out=c32), batch=1)

    source, target = cp.cuda.alloc(COPY_BYTES), cp.cuda.alloc(COPY_BYTES)
    for offset in range(0, COPY_BYTES, a32.nbytes):
        (source + offset).copy_from_device_async(a32.data, a32.nbytes)
    seconds = median_seconds(lambda: target.copy_from_device_async(source, COPY_BYTES), batch=2)

    return {"hgemm": hgemm, "sgemm": sgemm, "bandwidth": 2 * COPY_BYTES / seconds}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
