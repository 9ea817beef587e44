"""No control lets a load pass a store that it stays behind in Triton's own build."""

import re
from collections import namedtuple
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import numpy as np
import torch
import triton
import triton.language as tl
from triton_support import built, prepared, unscreened

import ciq
from ciq.controls.family import Settings, Tools
from ciq.controls.hints import HintsFamily
from ciq.core.errors import UnsafeError
from ciq.kernels.builder import PLAN
from ciq.kernels.triton.autotune import neighbours
from ciq.kernels.triton.outline import outline
from ciq.kernels.triton.pipelined import UNKNOWN, writing_loops
from ciq.shipping.triton_op import Traced
from ciq.source.triton import Effect, TritonEdits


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
def columns(h, w, steps, k):
    """As `recurrence`, with the store in the inner loop, whose own iterations are apart."""
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    for step in tl.range(steps, flatten=False):
        for j in range(0, k, 32):
            state = tl.dot(tl.load(h + (step * k + j) * 32 + tile), tl.load(w + j * 32 + tile))
            tl.store(h + ((step + 1) * k + j) * 32 + tile, state.to(tl.float16))


library = ModuleType("library")
library.columns = columns


@triton.jit
def from_a_library(h, w, steps, k):
    library.columns(h, w, steps, k)


@triton.jit
def put(pointer, value):
    tl.store(pointer, value)


@triton.jit
def through(x, n, OPS: tl.constexpr):
    alias: tl.constexpr = OPS
    for i in range(n):
        alias.add(x + i + 1, tl.load(x + i))


@triton.constexpr_function
def operations(add):
    return Operations(add)


@triton.jit
def through_a_result(x, n):
    made: tl.constexpr = operations(put)
    for i in range(n):
        made.add(x + i + 1, tl.load(x + i))


@triton.jit
def optional(x, y, n, OPS: tl.constexpr):
    alias: tl.constexpr = OPS
    for i in range(n):
        tl.store(y + i, tl.load(x + i))
        if OPS is not None:
            alias.add(x + i + 1, tl.load(x + i))


@triton.jit
def copied(x, y, OPS: tl.constexpr):
    tl.store(y, tl.load(x))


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


def is_pipelined(kernel, controls):
    h = torch.ones(1 << 14).half()
    job = prepared(ciq.TritonKernel(kernel, grid=1, args=[h, h.clone(), 5, 32], arch="sm_90"))
    return "cp.async" in job.builder.compile(job.pack(built(job, controls)[0]))[0].module.text


def test_the_authors_pipeline_does_not_pass_to_the_loop_around_it():
    assert is_pipelined(columns, {"value@steps": 5}) and not is_pipelined(columns, {"value@k": 32})
    assert is_pipelined(from_a_library, {"value@steps": 5})
    with pytest.raises(UnsafeError, match="pipeline a loop that writes"):
        is_pipelined(from_a_library, {"value@k": 32})


def test_without_lines_no_pipelined_loop_that_writes_passes_for_the_authors():
    ttgir = "  scf.for %i {\n    ttg.async_copy_global_to_local\n    tt.store\n  } loc(#loc)\n"
    assert writing_loops(ttgir + "#loc = loc(unknown)") == {UNKNOWN}
    assert writing_loops(ttgir + '#loc = loc("i"(#loc1))\n#loc1 = loc("k.py":7:4)') == {'"k.py":7'}


@dataclass(frozen=True)
class Operations:
    add: object


@pytest.mark.parametrize("kind", [Operations, namedtuple("Named", "add")])
def test_a_method_of_a_constant_is_not_taken_for_a_tensors_under_another_name(kind):
    plain = [4, "relu", tl.float16, torch.float16, np.True_, (1, None), tl.constexpr(3), put]
    assert outline(through, ["x"], [], plain).is_one_way
    found = outline(through, ["x"], [], [kind(put)])
    assert found.loops[0].effect == Effect.ORDERS and not found.is_one_way
    assert neighbours(through, "num_stages", [3], [kind(put)]) == [2]


def test_a_librarys_class_may_have_such_methods_too():
    kind = type("Operations", (), {"__module__": "torch.helpers", "add": put})
    assert not outline(through, ["x"], [], [kind]).is_one_way


def test_a_function_that_runs_at_compile_time_may_make_such_an_object():
    assert neighbours(through_a_result, "num_stages", [3]) == [2]


def test_no_alias_does_not_cover_an_object_that_only_some_candidates_have():
    args, params = [torch.ones(9), torch.ones(9), 8], {"OPS": [None, Operations(put)]}
    job = prepared(
        ciq.TritonKernel(optional, grid=1, args=args, params=params, assume=["no_alias"])
    )
    variant = job.pack({"parameter@OPS": params["OPS"][1]})[PLAN].variant.open()
    with pytest.raises(UnsafeError, match="a constant is an object"):
        variant.lower(TritonEdits(values={"n": 8}, apart=True))


def test_an_object_among_the_arguments_keeps_a_loop_from_being_pipelined():
    job = prepared(ciq.TritonKernel(through, grid=1, args=[torch.ones(9), 8, Operations(put)]))
    keys = [control.key for control in unscreened(job).controls]
    assert "disable_licm@through/loop0" in keys and "num_stages@through/loop0" not in keys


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


@pytest.mark.parametrize(("constant", "written"), [(tl.float16, 1), (put, 1), (Operations(put), 2)])
def test_torch_compile_is_told_that_an_object_may_write_any_tensor(constant, written):
    layers = SimpleNamespace(function=copied, heuristics={}, hooks=SimpleNamespace(of_configs=()))
    choices = [SimpleNamespace(passed={})]
    graphs, launches = [], []
    kernel = SimpleNamespace(layers=layers, choices=choices, launch=lambda *a: launches.append(a))
    traced = Traced(kernel)

    @torch.compile(backend=lambda graph, example: graphs.append(graph) or graph)
    def program(x, y):
        traced.launch((1,), x, y, constant)

    program(torch.ones(1), torch.ones(1))
    calls = [n for each in graphs for n in each.graph.nodes if "ciq.launch" in str(n.target)]
    in_graph = torch.__version__ >= "2.13" or constant is tl.float16
    assert [len(call.args[1]) for call in calls] == [written] * in_graph
    assert [launch[-1] for launch in launches] == [constant]
