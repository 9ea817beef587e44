"""Causal attention over a prompt of 4096 tokens: 32 heads of 128, in half precision."""

import math
from pathlib import Path
from typing import Any

import numpy as np

import ciq

HEADS, LENGTH, DIM = 32, 4096, 128

FLOPS = 4 * HEADS * DIM * LENGTH * (LENGTH + 1) // 2  # the two products, unmasked pairs only
BYTES = 4 * 2 * HEADS * LENGTH * DIM
CEILING = "hgemm"


def halves(rng: np.random.Generator, shape: tuple[int, ...], limit: float) -> np.ndarray:
    """Halves of either sign, with magnitudes from limit / 256 up to `limit`, a power of two.

    They are made from random bits, since converting this many floats would take too long.
    """
    bits = rng.integers(0, 2**64, math.prod(shape) // 4, np.uint64).view(np.uint16)
    bits &= 0x9FFF  # the sign, three bits of the exponent and the mantissa
    bits += np.float16(limit / 256).view(np.uint16)
    return bits.view(np.float16).reshape(shape)


def inputs(rng: np.random.Generator) -> list[Any]:
    q, k, v = (halves(rng, (HEADS, LENGTH, DIM), limit) for limit in (4, 4, 0.5))
    return [q, k, v, ciq.Out(np.empty_like(q)), np.int32(LENGTH), np.float32(DIM**-0.5)]


def reference(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    out: np.ndarray,
    length: np.int32,
    scale: np.float32,
) -> Any:
    import cupy as cp

    queries, keys, values = (cp.asarray(a).astype(np.float64) for a in (q, k, v))
    queries *= float(scale)
    causal = cp.asarray(np.tri(int(length)))
    ones = cp.asarray(np.ones((length, 1)))
    expected = cp.empty_like(queries)
    for head in range(len(q)):
        # The scores stay below 200, so double precision needs no shift by the maximum.
        weights = cp.exp(queries[head] @ keys[head].T) * causal
        cp.divide(weights @ values[head], weights @ ones, out=expected[head])
    return expected


workload = ciq.CudaKernel(
    Path(__file__).parents[1] / "kernels" / "flash_attention.cu",
    "flash_attention",
    grid=(HEADS, LENGTH // 64),
    block=(128,),
    args=inputs,
    shared_bytes=0,
    reference=reference,
    # One step of a half, and the rounding of the weights to half: 2^-11 of the largest value.
    rtol=1e-3,
    atol=2.5e-4,
    assume=["no_alias"],
)
