"""A square half-precision matrix product on tensor cores, with single-precision results."""

from pathlib import Path
from typing import Any

import numpy as np

import ciq

N = 4096

FLOPS = 2 * N**3
BYTES = (2 + 2 + 4) * N**2
CEILING = "hgemm"


def uniform(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Floats in [-0.5, 0.5)."""
    values = rng.random(shape, np.float32)
    values -= 0.5
    return values


def inputs(rng: np.random.Generator) -> list[Any]:
    a, b = (uniform(rng, N, N).astype(np.float16) for _ in range(2))
    return [a, b, ciq.Out(np.empty((N, N), np.float32)), np.int32(N)]


def reference(a: np.ndarray, b: np.ndarray, c: np.ndarray, n: np.int32) -> Any:
    import cupy as cp

    return cp.asarray(a).astype(np.float64) @ cp.asarray(b).astype(np.float64)


workload = ciq.CudaKernel(
    Path(__file__).parents[1] / "kernels" / "hgemm_wmma.cu",
    "hgemm_wmma",
    grid=(N // 128, N // 128),
    block=(256,),
    args=inputs,
    shared_bytes=0,
    reference=reference,
    # Tensor cores truncate, so the errors of the 256 accumulations add up rather than cancel.
    # They follow the partial sums, which can be large where the result is not.
    rtol=2e-5,
    atol=5e-4,
    assume=["no_alias"],
)
