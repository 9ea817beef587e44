"""All-pairs gravitational accelerations of 33792 bodies, in single precision."""

from pathlib import Path
from typing import Any

import numpy as np

import ciq

N = 33792
SOFTENING = float(np.float32(0.01))
CHUNK = 2048  # bodies that the reference takes at a time

FLOPS = 19 * N**2  # a pair costs 3 subtractions, 6 multiply-adds, 3 products and a reciprocal root
BYTES = 2 * 16 * N
CEILING = "sgemm"


def uniform(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Floats in [-0.5, 0.5)."""
    values = rng.random(shape, np.float32)
    values -= 0.5
    return values


def inputs(rng: np.random.Generator) -> list[Any]:
    bodies = uniform(rng, N, 4)
    return [bodies, ciq.Out(np.empty_like(bodies)), np.int32(N)]


def reference(bodies: np.ndarray, accelerations: np.ndarray, n: np.int32) -> Any:
    import cupy as cp

    position, mass = np.hsplit(bodies.astype(np.float64), [3])
    square, one = (position**2).sum(axis=1, keepdims=True), np.ones_like(mass)
    # As |p - q|^2 = |p|^2 - 2 p.q + |q|^2, left @ right.T holds the softened squared distances.
    left = cp.asarray(np.hstack([square + SOFTENING, -2 * position, one]))
    right = cp.asarray(np.hstack([one, position, square]))
    moments = cp.asarray(np.hstack([mass * position, mass]))
    sums = np.vstack(
        [cp.asnumpy((left[i : i + CHUNK] @ right.T) ** -1.5 @ moments) for i in range(0, n, CHUNK)]
    )
    return np.hstack([sums[:, :3] - position * sums[:, 3:], np.zeros_like(mass)])


workload = ciq.CudaKernel(
    Path(__file__).parents[1] / "kernels" / "nbody.cu",
    "nbody",
    grid=(N // 256,),
    block=(256,),
    args=inputs,
    shared_bytes=0,
    reference=reference,
    # The masses have either sign, so partial sums in the hundreds can cancel to nothing.
    rtol=2e-5,
    atol=2e-2,
    assume=["no_alias"],
)
