"""A sparse matrix times a vector: 524288 rows of irregular length, in single precision."""

from pathlib import Path
from typing import Any

import numpy as np

import ciq

ROWS = 2**19
# Log-normal, 40 on average. A fixed seed keeps the number of entries the same for all inputs.
LENGTHS = np.random.default_rng(0).lognormal(3.2, 1.0, ROWS).clip(1, 1024).astype(np.int32)
ENTRIES = int(LENGTHS.sum())

FLOPS = 2 * ENTRIES
BYTES = 8 * ENTRIES + 4 * (3 * ROWS + 1)
CEILING = "bandwidth"


def uniform(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Floats in [-0.5, 0.5)."""
    values = rng.random(shape, np.float32)
    values -= 0.5
    return values


def inputs(rng: np.random.Generator) -> list[Any]:
    offsets = np.append(0, LENGTHS.cumsum()).astype(np.int32)
    # A row's columns rise in steps of 1 to 16, centred on the diagonal and wrapped at the edges.
    columns = rng.integers(1, 17, ENTRIES, np.int32)
    np.cumsum(columns, dtype=np.int32, out=columns)
    middles = columns[offsets[:-1] + LENGTHS // 2]
    columns += np.repeat(np.arange(ROWS, dtype=np.int32) - middles, LENGTHS)
    columns &= ROWS - 1
    y = ciq.Out(np.empty(ROWS, np.float32))
    return [offsets, columns, uniform(rng, ENTRIES), uniform(rng, ROWS), y, np.int32(ROWS)]


def reference(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    rows: np.int32,
) -> np.ndarray:
    # Small enough for the host, where nothing has to be compiled first.
    products = x.astype(np.float64)[columns]
    products *= values
    return np.add.reduceat(products, offsets[:-1])  # no row is empty


workload = ciq.CudaKernel(
    Path(__file__).parents[1] / "kernels" / "spmv.cu",
    "spmv",
    grid=(ROWS // 32,),
    block=(256,),
    args=inputs,
    shared_bytes=0,
    reference=reference,
    # Up to 1024 roundings of partial sums of the order of 1, which can cancel.
    rtol=1e-6,
    atol=6e-6,
    assume=["no_alias"],
)
