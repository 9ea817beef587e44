"""A program that knows nothing of ciq: an autotuned kernel, and Inductor's in a CUDA graph."""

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


if __name__ == "__main__":
    torch.manual_seed(0)
    x, y = torch.randint(-8, 9, (256, 20_001), device="cuda").float(), torch.empty(256).cuda()
    for _ in range(20):
        row_sums[(256,)](centred(x), y, x.shape[1])
    print(torch.equal(y, (x - x.amax(-1, keepdim=True)).sum(-1)))
