"""A single-precision matrix product: 2048 tokens through a 4096 x 4096 projection."""

from pathlib import Path
from typing import Any

import numpy as np

import ciq

M, N, K = 2048, 4096, 4096

FLOPS = 2 * M * N * K
BYTES = 4 * (M * K + K * N + M * N)
CEILING = "sgemm"


def uniform(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Floats in [-0.5, 0.5)."""
    values = rng.random(shape, np.float32)
    values -= 0.5
    return values


def inputs(rng: np.random.Generator) -> list[Any]:
    c = np.empty((M, N), np.float32)
    return [uniform(rng, M, K), uniform(rng, K, N), ciq.Out(c), np.int32(N), np.int32(K)]


def reference(a: np.ndarray, b: np.ndarray, c: np.ndarray, n: np.int32, k: np.int32) -> Any:
    import cupy as cp

    return cp.asarray(a).astype(np.float64) @ cp.asarray(b).astype(np.float64)


workload = ciq.CudaKernel(
    Path(__file__).parents[1] / "kernels" / "sgemm.cu",
    "sgemm",
    grid=(N // 128, M // 128),
    block=(256,),
    args=inputs,
    shared_bytes=0,
    reference=reference,
    # 4096 roundings of partial sums, which can be large where the result is not.
    rtol=1e-5,
    atol=1e-4,
    assume=["no_alias"],
)
