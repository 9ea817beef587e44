"""No control lets a load pass a store that it stays behind in Triton's own build."""

import re

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton
import triton.language as tl
from triton_support import built, prepared

import ciq
from ciq.controls.family import Settings, Tools
from ciq.controls.hints import HintsFamily
from ciq.core.errors import UnsafeError
from ciq.kernels.triton.autotune import neighbours
from ciq.kernels.triton.outline import outline
from ciq.source.triton import TritonEdits


@triton.jit
def recurrence(h, w, steps, k, WIDTH: tl.constexpr):
    """Each step reads the state that the last has written."""
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    for step in range(steps):
        total = tl.zeros((32, 32), tl.float32)
        for j in range(0, k if WIDTH is None else WIDTH, 32):
            state = tl.load(h + (step * k + j) * 32 + tile)
            total = tl.dot(state, tl.load(w + j * 32 + tile), total)
        tl.store(h + (step + 1) * k * 32 + tile, total.to(tl.float16))


@triton.jit
def summed(row, k):
    total = 0.0
    for j in range(k):
        total += tl.load(row + j)
    return total


@triton.jit
def flattened(x, y, n, k):
    for i in tl.range(n, flatten=True):
        tl.store(y + i, summed(x + i * k, k))


@triton.jit
def staged(x, y, n, k):
    for i in tl.range(n, num_stages=2):
        tl.store(y + i, tl.load(x + i))


@pytest.mark.parametrize(
    ("width", "controls"),
    [(None, {"value@k": 32}), (64, {"loop_unroll_factor@recurrence/loop1": 2})],
)
def test_a_loop_that_writes_is_not_pipelined_once_the_loop_in_it_is_folded_away(width, controls):
    h = torch.ones(1 << 14).half()
    args, params = [h, h.clone(), 5, width or 32], {"WIDTH": [width]}
    job = prepared(ciq.TritonKernel(recurrence, grid=1, args=args, params=params, arch="sm_90"))
    ptx = job.builder.compile(job.pack(built(job, controls)[0]))[0].module.text
    assert re.findall(r"cp\.async|ld\.global|st\.global", ptx)[-2:] == ["ld.global", "st.global"]
    assert "cp.async" not in ptx
    assert neighbours(recurrence, "num_stages", [3]) == [2]


@pytest.mark.parametrize(
    ("kernel", "key"),
    [(flattened, "num_stages@summed/loop0"), (staged, "loop_unroll_factor@staged/loop0")],
)
def test_a_hint_that_deepens_the_authors_own_pipeline_needs_no_alias(kernel, key):
    def edits(**promise):
        asked = Settings({key: 4} | promise, None, Tools())
        return HintsFamily().edit_triton(asked, outline(kernel, ["x", "y"], []), TritonEdits())

    with pytest.raises(UnsafeError, match="may write what a later iteration reads"):
        edits()
    assert edits(**HintsFamily().implied({key: 4}, ["no_alias"])).keywords
