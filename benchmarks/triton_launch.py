"""What `load_kernel` adds to the host's time for one launch of a Triton kernel.

Triton's own `run` does all its work, but a stand-in takes the driver's place, so no GPU is needed
and none of the time is the driver's. Each case is timed in turn with the plain kernel, and
the quickest round of each counts.
"""

import sys
import tempfile
import timeit
from contextlib import chdir
from functools import partial

import torch
import triton
import triton.language as tl
from common import HERE, print_table

import ciq

sys.path.append(str(HERE.parent / "tests"))
from triton_support import FakeDriver, prepared, shipped

ROUNDS, LAUNCHES = 200, 200


@triton.jit
def few(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n), at < n)


@triton.jit
def many(
    x, y, n, a, b, c, d, e, f, g, h, i, j, k, m, o, p, q, r, s, t, u, v, BLOCK: tl.constexpr,
):  # fmt: skip
    few(
        x + (a + b + c + d + e + f + g + h + i + j + k + m + o + p + q + r + s + t + u + v),
        y,
        n,
        BLOCK,
    )


def grid(meta):
    return (meta["n"] // meta["BLOCK"],)


def measure(kernel, by_name: bool, acfs: int) -> dict[str, float]:
    """All the integers are guarded."""
    x, paths = torch.ones(16), []
    for n in (4096 << shift for shift in range(acfs)):
        call = dict(zip(kernel.arg_names[:-1], [x, x, n, *range(2, 22)], strict=False))
        job = prepared(ciq.TritonKernel(kernel, grid=grid, args=call, params={"BLOCK": [256]}))
        facts = {f"value@{name}": v for name, v in call.items() if isinstance(v, int)}
        paths.append(shipped(job, facts, f"{n}.acf.json")[0])
    args, kwargs = ((), call) if by_name else (tuple(call.values()), {})
    tuned, own = ciq.load_kernel(paths, kernel), kwargs | {"BLOCK": 256}
    launches = lambda: kernel[grid](*args, **own), lambda: tuned[grid](*args, **kwargs)
    timers = [partial(timeit.timeit, launch, number=LAUNCHES) for launch in launches]
    rounds = [[1e6 * timer() / LAUNCHES for timer in timers] for _ in range(ROUNDS)]
    assert not tuned.untuned
    plain, ours = map(min, zip(*rounds, strict=True))
    return {"plain µs": round(plain, 2), "added µs": round(ours - plain, 2)}


def main() -> None:
    driver = FakeDriver()
    driver.launcher_cls = lambda *_: lambda *_: None
    triton.runtime.driver.set_active(driver)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        triton.knobs.cache.dir = folder
        rows = [
            {"arguments": len(kernel.arg_names) - 1, "by name": by_name, "ACFs": acfs}
            | measure(kernel, by_name, acfs)
            for kernel in (few, many)
            for by_name, acfs in ((False, 1), (True, 1), (False, 3))
        ]
    print_table(rows)


if __name__ == "__main__":
    main()
