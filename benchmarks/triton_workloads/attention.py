"""Causal flash attention over a prompt of 4096 tokens: 32 heads of 128, in half precision."""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

import ciq

HEADS, LENGTH, DIM = 32, 4096, 128

FLOPS = 4 * HEADS * DIM * LENGTH * (LENGTH + 1) // 2  # the two products, unmasked pairs only

CONFIGS = [
    triton.Config({"BLOCK_M": m, "BLOCK_N": n, "TMA": tma}, num_warps=warps, num_stages=stages)
    for tma in (False, True)
    for m, n, warps, stages in [
        (128, 128, 8, 3),
        (128, 128, 8, 2),
        (128, 64, 8, 4),
        (128, 64, 8, 3),
        (128, 64, 8, 2),
        (128, 64, 4, 2),
        (128, 32, 4, 3),
        (64, 64, 4, 3),
        (64, 64, 4, 2),
        (64, 32, 4, 3),
    ]
]


@triton.jit
def _tile(source, first, ROWS: tl.constexpr, DIM: tl.constexpr, TMA: tl.constexpr):
    if TMA:
        tile = source.load([first, 0])
    else:
        offsets = tl.arange(0, ROWS)[:, None] * DIM + tl.arange(0, DIM)[None, :]
        tile = tl.load(source + first * DIM + offsets)
    return tile


@triton.jit
def _sweep(
    state, q, k, v, rows, scale, start, stop,
    BLOCK_N: tl.constexpr, DIM: tl.constexpr, TMA: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    """Fold the keys from `start` to `stop` into a running softmax."""
    result, total, peak = state
    for first in range(start, stop, BLOCK_N):
        scores = tl.dot(q, _tile(k, first, BLOCK_N, DIM, TMA).T)
        if MASKED:
            seen = rows[:, None] >= first + tl.arange(0, BLOCK_N)[None, :]
            scores = tl.where(seen, scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - higher[:, None])
        shrink = tl.exp2(peak - higher)
        total = total * shrink + tl.sum(weights, 1)
        values = _tile(v, first, BLOCK_N, DIM, TMA)
        result = tl.dot(weights.to(q.dtype), values, result * shrink[:, None])
        peak = higher
    return result, total, peak


@triton.autotune(CONFIGS, key=["length"])
@triton.jit
def attention(
    q, k, v, out, length, scale,
    DIM: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, TMA: tl.constexpr,
):  # fmt: skip
    """`length` is a multiple of BLOCK_M, and `scale` is positive."""
    tl.static_assert(BLOCK_M % BLOCK_N == 0)
    head = tl.program_id(0).to(tl.int64) * length * DIM
    first = (tl.num_programs(1) - 1 - tl.program_id(1)) * BLOCK_M  # The longest rows start first.
    rows = first + tl.arange(0, BLOCK_M)
    queries = _tile(q + head, first, BLOCK_M, DIM, False)
    if TMA:
        keys = tl.make_tensor_descriptor(k + head, [length, DIM], [DIM, 1], [BLOCK_N, DIM])
        values = tl.make_tensor_descriptor(v + head, [length, DIM], [DIM, 1], [BLOCK_N, DIM])
    else:
        keys, values = k + head, v + head
    scale *= 1.4426950408889634  # For exp2.
    state = (
        tl.zeros((BLOCK_M, DIM), tl.float32),
        tl.zeros((BLOCK_M,), tl.float32),
        tl.full((BLOCK_M,), float("-inf"), tl.float32),
    )
    # The diagonal goes first. The other way round, ptxas makes each wgmma wait for the one before.
    last = first + BLOCK_M
    state = _sweep(state, queries, keys, values, rows, scale, first, last, BLOCK_N, DIM, TMA, True)
    state = _sweep(state, queries, keys, values, rows, scale, 0, first, BLOCK_N, DIM, TMA, False)
    result, total, _ = state
    offsets = rows[:, None] * DIM + tl.arange(0, DIM)[None, :]
    tl.store(out + head + offsets, (result / total[:, None]).to(queries.dtype))


def grid(meta: dict[str, Any]) -> tuple[int, int]:
    return len(meta["q"]), meta["length"] // meta["BLOCK_M"]


def inputs(rng: np.random.Generator, heads: int = HEADS, length: int = LENGTH) -> list[Any]:
    q, k, v = (torch.randn(heads, length, DIM).half() for _ in range(3))
    return [q, k, v, ciq.Out(torch.empty_like(q)), length, DIM**-0.5, DIM]


def reference(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, out: Any, length: int, scale: float, dim: int
) -> torch.Tensor:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    future = torch.ones(length, length, dtype=torch.bool, device=device).triu(1)
    heads = []
    for queries, keys, values in zip(*(t.to(device).double() for t in (q, k, v)), strict=True):
        scores = (queries @ keys.T * scale).masked_fill(future, -torch.inf)
        heads.append(scores.softmax(1) @ values)
    return torch.stack(heads)


kernel = attention
SETTINGS = {
    "grid": grid,
    "args": inputs,
    "reference": reference,
    "constraints": [
        lambda p: p["BLOCK_N"] <= p["BLOCK_M"],
        lambda p: p["BLOCK_M"] >= 16 * p["num_warps"],
    ],
    # The rounding of the result to half, and of each weight: 2^-11 of a value of up to 4.
    "rtol": 1e-3,
    "atol": 2e-3,
}
workload = ciq.TritonKernel(kernel, **SETTINGS)
