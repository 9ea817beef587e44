"""Attention of one new token for each of 16 sequences: 32 heads of 128, in half precision."""

import math
from pathlib import Path
from typing import Any

import numpy as np

import ciq

BATCH, HEADS, CAPACITY, DIM = 16, 32, 1024, 128
LENGTHS = np.linspace(CAPACITY, 3 * CAPACITY // 4, BATCH).astype(np.int32)

FLOPS = 4 * HEADS * DIM * int(LENGTHS.sum())
BYTES = 2 * 2 * HEADS * DIM * (int(LENGTHS.sum()) + BATCH) + 4 * BATCH
CEILING = "bandwidth"


def halves(rng: np.random.Generator, shape: tuple[int, ...], limit: float) -> np.ndarray:
    """Halves of either sign, with magnitudes from limit / 256 up to `limit`, a power of two.

    They are made from random bits, since converting this many floats would take too long.
    """
    bits = rng.integers(0, 2**64, math.prod(shape) // 4, np.uint64).view(np.uint16)
    bits &= 0x9FFF  # the sign, three bits of the exponent and the mantissa
    bits += np.float16(limit / 256).view(np.uint16)
    return bits.view(np.float16).reshape(shape)


def inputs(rng: np.random.Generator) -> list[Any]:
    q = halves(rng, (BATCH, HEADS, DIM), 4)
    k, v = (halves(rng, (BATCH, HEADS, CAPACITY, DIM), limit) for limit in (4, 0.5))
    out = ciq.Out(np.empty_like(q))
    return [q, k, v, LENGTHS.copy(), out, np.int32(CAPACITY), np.float32(DIM**-0.5)]


def reference(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    lengths: np.ndarray,
    out: np.ndarray,
    capacity: np.int32,
    scale: np.float32,
) -> Any:
    import cupy as cp

    expected = np.empty(out.shape)
    for b, length in enumerate(lengths):
        query = cp.asarray(float(scale) * q[b, :, :, None].astype(np.float64))
        keys, values = (cp.asarray(a[b]).astype(np.float64) for a in (k, v))
        # The scores stay below 200, so double precision needs no shift by the maximum.
        weights = np.exp(cp.asnumpy(keys @ query)).reshape(len(query), 1, -1)
        weights[:, :, length:] = 0
        weights /= weights.sum(axis=2, keepdims=True)
        expected[b] = cp.asnumpy(cp.asarray(weights) @ values)[:, 0]
    return expected


workload = ciq.CudaKernel(
    Path(__file__).parents[1] / "kernels" / "decode_attention.cu",
    "decode_attention",
    grid=(HEADS, BATCH),
    block=(256,),
    args=inputs,
    shared_bytes=0,
    reference=reference,
    # One step of a half, and single-precision error where the values cancel.
    rtol=1e-3,
    atol=2e-6,
    assume=["no_alias"],
)
