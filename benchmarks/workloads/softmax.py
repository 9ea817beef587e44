"""Softmax over 8192 rows of 4096 scores, in single precision."""

from pathlib import Path
from typing import Any

import numpy as np

import ciq

ROWS, COLS = 8192, 4096

FLOPS = 5 * ROWS * COLS  # maximum, subtraction, exponential, sum and scaling
BYTES = 2 * 4 * ROWS * COLS
CEILING = "bandwidth"


def inputs(rng: np.random.Generator) -> list[Any]:
    x = rng.random((ROWS, COLS), np.float32)
    x -= 0.5
    x *= 16
    return [x, ciq.Out(np.empty_like(x)), np.int32(COLS)]


def reference(x: np.ndarray, y: np.ndarray, cols: np.int32) -> Any:
    import cupy as cp

    weights = cp.exp(cp.asarray(x).astype(np.float64))
    weights /= weights @ cp.asarray(np.ones((cols, 1)))
    return weights


workload = ciq.CudaKernel(
    Path(__file__).parents[1] / "kernels" / "softmax.cu",
    "softmax",
    grid=(ROWS,),
    block=(256,),
    args=inputs,
    shared_bytes=0,
    reference=reference,
    # __expf is within 21 steps of a float at -16, and the sum adds some 20 roundings.
    rtol=5e-6,
    atol=0.0,
    assume=["no_alias"],
)
