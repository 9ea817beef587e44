"""The eighth-order Laplacian of a 384 x 384 x 256 grid, in single precision."""

from pathlib import Path
from typing import Any

import numpy as np

import ciq

NX, NY, NZ = 384, 384, 256
DEPTH = 32  # planes that one block takes
WEIGHTS = (-3 * 205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)  # by distance from the centre

FLOPS = 29 * NX * NY * NZ  # 24 additions and 5 products
BYTES = 2 * 4 * NX * NY * NZ
CEILING = "bandwidth"


def inputs(rng: np.random.Generator) -> list[Any]:
    u = rng.random((NZ, NY, NX), np.float32)
    u -= 0.5
    sizes = [np.int32(size) for size in (NX, NY, NZ, DEPTH)]
    return [u, np.array(WEIGHTS, np.float32), ciq.Out(np.empty_like(u)), *sizes]


def reference(u: np.ndarray, weights: np.ndarray, out: np.ndarray, *sizes: np.int32) -> Any:
    import cupy as cp

    field = cp.asarray(u).astype(np.float64)
    expected = field * float(weights[0])
    for distance in range(1, len(weights)):
        term = field * float(weights[distance])
        for axis in range(3):
            low = (slice(None),) * axis + (slice(None, -distance),)
            high = (slice(None),) * axis + (slice(distance, None),)
            for target, source in ((expected[low], term[high]), (expected[high], term[low])):
                target += source
    return expected


workload = ciq.CudaKernel(
    Path(__file__).parents[1] / "kernels" / "stencil.cu",
    "stencil",
    grid=(NX // 64, NY // 16, NZ // DEPTH),
    block=(16, 16),
    args=inputs,
    shared_bytes=0,
    reference=reference,
    # The sum of all roundings at their largest: no partial sum reaches 10.
    rtol=0.0,
    atol=4e-6,
    assume=["no_alias"],
)
