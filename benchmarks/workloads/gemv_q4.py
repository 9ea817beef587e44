"""One decoded token through a 28672 x 8192 projection with 4-bit weights in groups of 128."""

from pathlib import Path
from typing import Any

import numpy as np

import ciq

ROWS, COLS = 28672, 8192
GROUP = 128
SHIFTS = (0, 16, 4, 20, 8, 24, 12, 28)  # where a word holds each of its eight weights
CHUNK = 4096  # rows that the reference takes at a time

FLOPS = 2 * ROWS * COLS
BYTES = ROWS * COLS // 2 + 4 * ROWS * COLS // GROUP + 2 * COLS + 2 * ROWS
CEILING = "bandwidth"


def inputs(rng: np.random.Generator) -> list[Any]:
    weights = rng.integers(0, 2**64, (ROWS, COLS // 16), np.uint64).view(np.uint32)
    groups = np.empty((ROWS, COLS // GROUP, 2), np.float16)
    groups[..., 0] = 0.004 + 0.008 * rng.random(groups.shape[:2], np.float32)
    groups[..., 1] = rng.integers(6, 10, groups.shape[:2], np.uint8)
    x = (rng.random(COLS, np.float32) - 0.5).astype(np.float16)
    y = np.empty(ROWS, np.float16)
    return [weights, groups, x, ciq.Out(y), np.int32(ROWS), np.int32(COLS)]


def reference(
    weights: np.ndarray,
    groups: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    rows: np.int32,
    cols: np.int32,
) -> Any:
    import cupy as cp

    shifts = cp.asarray(np.array(SHIFTS, np.uint32))
    vector = cp.asarray(x.astype(np.float64))
    parts = []
    for i in range(0, rows, CHUNK):
        scale, zero = (cp.asarray(a) for a in np.dsplit(groups[i : i + CHUNK].astype(float), 2))
        levels = (cp.asarray(weights[i : i + CHUNK, :, None]) >> shifts) & np.uint32(15)
        matrix = (levels.reshape(len(scale), -1, GROUP) - zero) * scale
        parts.append(cp.asnumpy(matrix.reshape(len(scale), -1) @ vector))
    return np.concatenate(parts)


workload = ciq.CudaKernel(
    Path(__file__).parents[1] / "kernels" / "gemv_q4.cu",
    "gemv_q4",
    grid=(ROWS // 16,),
    block=(128,),
    args=inputs,
    shared_bytes=0,
    reference=reference,
    # Runs of 16 products are summed in half precision; the results are of the order of 1.
    rtol=1e-3,
    atol=5e-3,
    assume=["no_alias"],
)
