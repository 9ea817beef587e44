"""The SwiGLU activation of 2048 tokens with a hidden size of 14336, in half precision."""

import math
from pathlib import Path
from typing import Any

import numpy as np

import ciq

TOKENS, HIDDEN = 2048, 14336

FLOPS = 4 * TOKENS * HIDDEN  # exponential, addition, division and product
BYTES = 3 * 2 * TOKENS * HIDDEN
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
    y = np.empty((TOKENS, HIDDEN), np.float16)
    return [halves(rng, (TOKENS, 2 * HIDDEN), 8), ciq.Out(y), np.int32(HIDDEN)]


def reference(x: np.ndarray, y: np.ndarray, hidden: np.int32) -> Any:
    import cupy as cp

    wide = cp.asarray(x).astype(np.float64)
    gate, up = wide[:, : int(hidden)], wide[:, int(hidden) :]
    growth = cp.exp(gate)
    return gate * up * growth / (growth + 1.0)


workload = ciq.CudaKernel(
    Path(__file__).parents[1] / "kernels" / "swiglu.cu",
    "swiglu",
    grid=(TOKENS,),
    block=(256,),
    args=inputs,
    shared_bytes=0,
    reference=reference,
    # One step of a half. No result is small enough to be subnormal.
    rtol=1e-3,
    atol=0.0,
    assume=["no_alias"],
)
