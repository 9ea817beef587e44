"""The product of two matrices of 4096 x 4096 halves, accumulated in single precision."""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

import ciq

SIZE = 4096

FLOPS = 2 * SIZE**3

CONFIGS = [
    triton.Config(
        {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k, "GROUP": group, "TMA": tma},
        num_warps=warps,
        num_stages=stages,
    )
    for tma in (False, True)
    for m, n, k, group, warps, stages in [
        (128, 256, 64, 8, 8, 3),
        (128, 256, 64, 8, 8, 4),
        (128, 256, 64, 16, 8, 4),
        (256, 128, 64, 8, 8, 3),
        (256, 128, 64, 8, 8, 4),
        (128, 128, 64, 8, 4, 3),
        (128, 128, 64, 8, 4, 4),
        (128, 128, 64, 8, 8, 3),
        (128, 128, 128, 8, 8, 3),
        (128, 256, 32, 8, 8, 5),
    ]
]


@triton.autotune(CONFIGS, key=["m", "n", "k"])
@triton.heuristics({"WHOLE": lambda meta: meta["k"] % meta["BLOCK_K"] == 0})
@triton.jit
def matmul(
    a, b, c, m, n, k,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    GROUP: tl.constexpr, TMA: tl.constexpr, WHOLE: tl.constexpr,
):  # fmt: skip
    """c = a @ b, all by rows. Programs go down bands of GROUP tiles, so neighbours share L2."""
    across = tl.cdiv(n, BLOCK_N)
    band, within = tl.program_id(0) // (GROUP * across), tl.program_id(0) % (GROUP * across)
    height = tl.minimum(GROUP, tl.cdiv(m, BLOCK_M) - band * GROUP)
    top, left = (band * GROUP + within % height) * BLOCK_M, within // height * BLOCK_N
    rows, columns = top + tl.arange(0, BLOCK_M), left + tl.arange(0, BLOCK_N)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    if TMA:
        a_tiles = tl.make_tensor_descriptor(a, [m, k], [k, 1], [BLOCK_M, BLOCK_K])
        b_tiles = tl.make_tensor_descriptor(b, [k, n], [n, 1], [BLOCK_K, BLOCK_N])
        for step in range(0, k, BLOCK_K):
            total = tl.dot(a_tiles.load([top, step]), b_tiles.load([step, left]), total)
    else:
        # Past an edge the indices wrap round, which needs no mask. Those results are not stored.
        depth = tl.arange(0, BLOCK_K)
        a_tile = a + (rows % m)[:, None] * k + depth[None, :]
        b_tile = b + depth[:, None] * n + (columns % n)[None, :]
        for step in range(0, k, BLOCK_K):
            if WHOLE:
                x, y = tl.load(a_tile), tl.load(b_tile)
            else:
                inside = depth < k - step
                x, y = tl.load(a_tile, inside[None, :], 0), tl.load(b_tile, inside[:, None], 0)
            total = tl.dot(x, y, total)
            a_tile += BLOCK_K
            b_tile += BLOCK_K * n
    stored = (rows < m)[:, None] & (columns < n)[None, :]
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(c.dtype.element_ty), stored)


def grid(meta: dict[str, Any]) -> tuple[int]:
    return (triton.cdiv(meta["m"], meta["BLOCK_M"]) * triton.cdiv(meta["n"], meta["BLOCK_N"]),)


def inputs(rng: np.random.Generator, m: int = SIZE, n: int = SIZE, k: int = SIZE) -> list[Any]:
    a, b = torch.randn(m, k).half(), torch.randn(k, n).half()
    return [a, b, ciq.Out(a.new_empty(m, n)), m, n, k]


def reference(a: torch.Tensor, b: torch.Tensor, *rest: Any) -> torch.Tensor:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return a.to(device).double() @ b.to(device).double()


kernel = matmul
SETTINGS = {
    "grid": grid,
    "args": inputs,
    "reference": reference,
    # At most 128 sums for a thread. More would spill.
    "constraints": [lambda p: p["BLOCK_M"] * p["BLOCK_N"] <= 128 * 32 * p["num_warps"]],
    # The rounding of the result to half, and room for sums that cancel. A typical result is 64.
    "rtol": 1e-3,
    "atol": 0.05,
}
workload = ciq.TritonKernel(kernel, **SETTINGS)
