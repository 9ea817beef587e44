"""An ACF among the file's other kernels: those with ACFs of their own, and those added later."""

import re
from pathlib import Path

import pytest
from compiling_support import QUICKEST, code, compiler, needs_nvcc, write
from shipping_support import OTHER, point
from test_ciq_nvcc import build, built

from ciq.core.errors import CiqError
from ciq.shipping.rebuild import Setup, rebuild

TOTAL = """(const float* x, int n) {
  float s = 0;
  for (int i = 0; i < n; ++i) s += x[i];
  return s;
}
"""
CALLED = f"typedef float (*Op)(const float*, int);\n__device__ __noinline__ float total{TOTAL}"
UNROLL = {"unroll@total/loop0": 2}


def rebuilt(tuned, text):
    return rebuild(tuned.save(), write("k.cu", text), Setup(compiler=QUICKEST))


@pytest.mark.parametrize(
    "other",
    [
        "__global__ void choose(Op* op) { *op = total; }",
        "__device__ Op table[] = {0, total}; __global__ void choose(Op* op) { *op = table[1]; }",
        "struct B { __device__ virtual Op get() { return total; } };\n"
        "__global__ void make(B** b) { *b = new B; }",
    ],
    ids=["kernel", "table", "virtual"],
)
def test_a_tuned_function_keeps_its_address(other):
    kernel = "__global__ void k(Op* op, float* x, int n) { *x = *op == total ? total(x, n) : 0; }"
    made = compiler(write("k.cu", f"{CALLED}{other}\n{kernel}"), "k").compile(UNROLL, None)
    assert set(re.findall(r"mov\.[ub]64\s+%\w+, (\S*total\S*);", made.module.text)) == {
        "_Z5totalPKfi"
    }
    assert re.search(r"call\S*\s+\(\w+\),\s+_Z5totalPKfi\$ciq", made.module.text)


@pytest.mark.parametrize(
    ("helpers", "use", "added"),
    [
        (
            "__device__ float turn(float v) { __shared__ float t[64]; t[threadIdx.x] = v;"
            "__syncthreads(); return t[63 - threadIdx.x]; }",
            "turn(*x)",
            "__global__ void b(float* x) { *x = turn(x[1]); }",
        ),
        (
            "static __device__ __noinline__ float f(float* x, int n) { return x[n] / n; }",
            "f(x, 3)",
            "__global__ void b(float* x) { *x = f(x, 5); }",
        ),
        (
            "",
            "1",
            f"__device__ float total(const int* x) {{ for (;;) if (*x) return 1; }}\n"
            f"namespace n {{ __global__ void k(int* x) {{ for (;;) *x += total(x); }} }}{OTHER}",
        ),
        ("", "1", 'extern "C" __global__ void add(int* p) { *p = 1; }'),
    ],
    ids=["shared memory", "specialised helper", "overloads", "named like an instruction"],
)
def test_a_kernel_that_is_added_leaves_the_machine_code_as_it_was(helpers, use, added):
    kernel = f"\n__global__ void k(float* x, int n) {{ x[threadIdx.x] = total(x, n) + {use}; }}\n"
    tuned = point(write("k.cu", CALLED + helpers + kernel), "k", UNROLL, compiler=QUICKEST)
    first = added if "namespace" in added else ""
    found = rebuilt(tuned, first + CALLED + helpers + added.removeprefix(first) + kernel)
    assert (found.exact, found.warnings) == (True, [])
    now, default = code(found.tuned.cubin), code(found.default.cubin)
    assert now == default | {tuned.kernel: tuned.code}


def test_an_acf_whose_code_has_a_second_address_is_refused(monkeypatch):
    text = CALLED + "__global__ void choose(Op* op) { *op = total; }\n"
    text += "__global__ void k(Op* op, float* x, int n) { *x = *op == total ? total(x, n) : 0; }"
    with monkeypatch.context() as wrongly:
        wrongly.setattr("ciq.ptx.splice.used_by_others", lambda *_: [])
        tuned = point(write("k.cu", text), "k", UNROLL, compiler=QUICKEST)
    with pytest.raises(CiqError, match=r"refused: .* gives the function total a second address"):
        rebuilt(tuned, text)


def test_variables_that_a_new_kernel_has_moved_are_a_warning():
    kernel = "__device__ int g; __constant__ int w[8];\n"
    kernel += '__global__ void k(float* x, int n) { printf("k %d", g++); *x = total(x, w[n]); }\n'
    head = "#ifndef __CUDACC_RTC__\n#include <cstdio>\n#endif\n" + CALLED + OTHER
    added = "__device__ int h; __constant__ int v[8];\n"
    added += '__global__ void b(int n) { printf("b %d", h++ + v[n]); }\n'
    tuned = point(write("k.cu", head + kernel), "k", UNROLL, compiler=QUICKEST)
    found = rebuilt(tuned, head + added + kernel)
    assert not found.exact
    assert "has the PTX that was measured" in found.warnings[0]
    assert len(code(found.tuned.cubin)[tuned.kernel]) == len(tuned.code)


def test_a_tuned_function_in_a_table_stays_tuned_beside_a_new_kernel():
    text = CALLED + "__device__ Op table[] = {total, 0};\n"
    text += "__global__ void k(float* x, int n) { *x = table[n & 1](x, n); }\n"
    tuned = point(write("k.cu", text), "k", UNROLL, compiler=QUICKEST)
    alone, beside = (rebuilt(tuned, text + more).tuned.module for more in ("", OTHER))
    functions = [[i.essence for i in m.items if i.kind == "func"] for m in (alone, beside)]
    assert functions[0] == functions[1]


def test_a_new_overload_that_the_kernel_uses_makes_it_stale():
    kernel = "__global__ void k(float* x, int n) { *x = total(x, n); }"
    tuned = point(write("k.cu", CALLED + kernel), "k", UNROLL, compiler=QUICKEST)
    with pytest.raises(CiqError, match=r"stale.*changed: total"):
        rebuilt(tuned, CALLED + "__device__ float total(float* x, int) { return 1; }" + kernel)


def test_a_static_variable_that_a_new_kernel_writes_is_not_folded():
    helper = "__device__ int& gain() { static int g = 3; return g; }\n"
    kernel = "__global__ void k(float* x, int n) { *x = total(x, n) * gain(); }"
    tuned = point(write("k.cu", CALLED + helper + kernel), "k", UNROLL, compiler=QUICKEST)
    try:
        found = rebuilt(tuned, CALLED + helper + kernel + "__global__ void b() { ++gain(); }")
    except CiqError as error:
        assert "stale" in str(error)
    else:
        assert "gain" in found.tuned.module.entries[found.tuned.entry].body


@needs_nvcc
def test_two_acfs_with_sites_in_one_helper_build_together():
    text = f"__device__ float total{TOTAL}" + "".join(
        f'extern "C" __global__ void {name}(float* x, int n) {{ x[n] = total(x, n) * {gain}; }}\n'
        for name, gain in (("add", 3), ("mul", 5))
    )
    points = [
        point(write("k.cu", text), name, {f"load@{name}/stmt0>total/loop0/stmt0/arg0": hint})
        for name, hint in (("add", "cs"), ("mul", "cg"))
    ]
    flags = [each.flag(f"{each.kernel}.acf.json") for each in points]
    assert build(*flags, "-cubin", "-arch=sm_90", "k.cu", "-o", "out.cubin") == []
    assert built() == {each.kernel: each.code for each in points}


@needs_nvcc
def test_an_edited_lambda_or_functor_is_named():
    text = """struct Twice { __device__ float operator()(float v) { return v * 2; } };
    template <class F, class G> __global__ void k(float* x, F f, G g) { *x = g(f(*x)); }
    void rescale(float* x) { k<<<1, 1>>>(x, [] __device__(float v) { return v * 3; }, Twice{}); }"""
    source = write("k.cu", text)
    acf = point(source, "k", {"store_cache": "cs"}, flags=["--extended-lambda"]).save()
    assert rebuild(acf, source).exact
    Path(source).write_text(text.replace("v * 3", "v * 5"))
    with pytest.raises(CiqError, match="bring in a lambda in rescale, Twice; if that was edited"):
        rebuild(acf, source)
