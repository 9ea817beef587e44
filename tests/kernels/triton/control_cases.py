"""Triton kernels with loops, descriptors and hooks. Their sums are exact on small whole numbers."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import ciq

ROWS, N = 8, 1000


@triton.jit
def summed(row, start, end, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK,), tl.float32)
    for first in range(start, end, BLOCK):
        at = first + tl.arange(0, BLOCK)
        total += tl.load(row + at, at < end, 0, eviction_policy="evict_last")
    return tl.sum(total)


@triton.jit
def shifted(x, y, n, stride, skip, BLOCK: tl.constexpr):
    """y = x + a sum of its row, which is over nothing where it would start past the end."""
    row = tl.program_id(0)
    total = summed(x + row * stride, row * skip, n, BLOCK)
    for _ in range(row * skip, n, BLOCK):
        total += 1
    for first in range(0, n, BLOCK):
        at = first + tl.arange(0, BLOCK)
        tl.store(y + row * stride + at, tl.load(x + row * stride + at, at < n) + total, at < n)


def rows(rng=None, n=N, device="cpu"):
    x = torch.randint(-8, 9, (ROWS, n), device=device).float()
    return [x, ciq.Out(torch.empty_like(x)), n, n, 300]


def shifted_rows(x, y, n, stride, skip, BLOCK=128):
    sums = [x[r, r * skip :].sum() + len(range(r * skip, n, BLOCK)) for r in range(ROWS)]
    return x + torch.stack(sums)[:, None]


def shifting(**settings):
    usual = {"grid": (ROWS,), "args": rows, "params": {"BLOCK": [128]}, "reference": shifted_rows}
    return ciq.TritonKernel(shifted, **usual | {"rtol": 0, "atol": 0} | settings)


@triton.jit
def nested(x, y, outer, start, end):
    """y[i] = the sum of x[start - i : end : 1], counted downwards in i."""
    for i in range(outer - 1, -1, -1):
        total = 0.0
        for j in range(start - i, end):
            total += tl.load(x + j)
        tl.store(y + i, total)


def nesting(**settings):
    def inputs(rng):
        return [torch.randint(1, 9, (64,)).float(), ciq.Out(torch.empty(24)), 24, 40, 30]

    def sums(x, y, outer, start, end):
        return torch.stack([x[start - i : end].sum() for i in range(outer)])

    return ciq.TritonKernel(nested, grid=1, args=inputs, reference=sums, **settings)


def set_blocks(given):
    given["a"].block_shape = [given["BLOCK"], 64]
    given["b"].block_shape = [64, 64]
    given["c"].block_shape = [given["BLOCK"], 64]


CONFIGS = [
    triton.Config({"BLOCK": 64}, pre_hook=set_blocks),
    triton.Config({"BLOCK": 128}, pre_hook=set_blocks, num_ctas=2),
]


@triton.autotune(CONFIGS, ["k"])
@triton.jit
def tiled(a, b, c, k, BLOCK: tl.constexpr):
    first = tl.program_id(0) * BLOCK
    total = tl.zeros((BLOCK, 64), tl.float32)
    for step in range(0, k, 64):
        total = tl.dot(a.load([first, step]), b.load([step, 0]), total)
    c.store([first, 0], total)


def matrices(rng=None, device="cpu"):
    a, b = (torch.randint(-2, 3, shape, device=device).half() for shape in ((256, 192), (192, 64)))
    tensors = a, b, torch.empty(256, 64, device=device)
    a, b, c = (TensorDescriptor.from_tensor(each, [16, 16]) for each in tensors)
    return [a, b, ciq.Out(c), 192]


def tiles(meta):
    return (256 // meta["BLOCK"],)


def tiling(**settings):
    def product(a, b, *rest):
        return a.base.float() @ b.base.float()

    return ciq.TritonKernel(tiled, grid=tiles, args=matrices, reference=product, **settings)


@triton.jit
def tally(x, total, BLOCK: tl.constexpr):
    tl.atomic_add(total, tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))))


def tallying(tuner, mark=ciq.Out, **settings):
    """`tuner` has the options of autotune, or with `pre_hook` those of its configs."""
    own = {"pre_hook": tuner.pop("pre_hook")} if "pre_hook" in tuner else {}
    configs = [triton.Config({"BLOCK": size}, **own) for size in (128, 256)]
    kernel = triton.autotune(configs, [], **tuner)(tally)

    def inputs(rng):
        return [torch.ones(1024), mark(torch.full((1,), 7.0))]

    return kernel, ciq.TritonKernel(
        kernel, grid=lambda meta: (1024 // meta["BLOCK"],), args=inputs, **settings
    )
