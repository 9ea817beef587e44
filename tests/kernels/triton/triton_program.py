"""A program that knows nothing of ciq: an autotuned kernel, Inductor's in a graph, or Helion's."""

import sys

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": size}) for size in (128, 256)], ["n"])
@triton.jit
def row_sums(x, y, n, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK,), tl.float32)
    for first in range(0, n, BLOCK):
        at = first + tl.arange(0, BLOCK)
        total += tl.load(x + tl.program_id(0) * n + at, at < n, 0)
    tl.store(y + tl.program_id(0), tl.sum(total))


@torch.compile(mode="reduce-overhead")
def centred(x):
    return x - x.amax(-1, keepdim=True)


def summed(x):
    y = torch.empty(len(x), device="cuda")
    row_sums[(len(x),)](x, y, x.shape[1])
    return y


def is_right(kind):
    x = torch.randint(-8, 9, (1024, 4096), device="cuda").float()
    if kind == "row_sums":
        return torch.equal(summed(x), x.sum(-1))
    if kind == "triton_red":
        return torch.equal(centred(x), x - x.amax(-1, keepdim=True))
    from helion_cases import rmsnorm

    return torch.allclose(rmsnorm(x, x[0]), torch.rms_norm(x, [4096], x[0], 1e-6), atol=1e-4)


if __name__ == "__main__":
    print(all(is_right(sys.argv[1]) for _ in range(8)))
