"""RMS normalisation of 8192 tokens of width 8192, in single precision."""

from pathlib import Path
from typing import Any

import numpy as np

import ciq

ROWS, COLS = 8192, 8192

FLOPS = 4 * ROWS * COLS
BYTES = 4 * (2 * ROWS * COLS + COLS)
CEILING = "bandwidth"


def uniform(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Floats in [-0.5, 0.5)."""
    values = rng.random(shape, np.float32)
    values -= 0.5
    return values


def inputs(rng: np.random.Generator) -> list[Any]:
    x = uniform(rng, ROWS, COLS)
    return [x, uniform(rng, COLS), ciq.Out(np.empty_like(x)), np.int32(COLS)]


def reference(x: np.ndarray, gain: np.ndarray, y: np.ndarray, cols: np.int32) -> Any:
    import cupy as cp

    wide = cp.asarray(x).astype(np.float64)
    mean_square = cp.asnumpy((wide * wide) @ cp.asarray(np.full((cols, 1), 1 / int(cols))))
    wide *= cp.asarray(1 / np.sqrt(mean_square + 1e-6))
    wide *= cp.asarray(gain.astype(np.float64))
    return wide


workload = ciq.CudaKernel(
    Path(__file__).parents[1] / "kernels" / "rmsnorm.cu",
    "rmsnorm",
    grid=(ROWS,),
    block=(256,),
    args=inputs,
    shared_bytes=0,
    reference=reference,
    # Nothing cancels. The bound is 45 roundings under a square root, and a few after it.
    rtol=2e-6,
    atol=0.0,
    assume=["no_alias"],
)
