"""Which controls and choices a kernel is offered."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from compiling_support import QUICKEST
from measure_support import case

import ciq
from ciq.search.variation import Variation

pytestmark = pytest.mark.usefixtures("no_gpu")


def problem_of(text, **settings):
    Path("k.cu").write_text(text)
    return ciq.TuningProblem(
        ciq.CudaKernel("k.cu", arch="sm_90", **settings), "registers", workers=1
    )


def test_a_load_in_a_helper_has_a_hint_for_each_call_and_so_has_ldg():
    source = """__device__ float fetch(const float* p) { return *p; }
    extern "C" __global__ void k(const float* a, const float* b, float* c) {
      float x = fetch(a + threadIdx.x);
      float y = fetch(a + 4096 + threadIdx.x);
      float z = __ldg(b);
      asm("ld.global.nc.f32 %0, [%1];" : "=f"(c[1]) : "l"(b + 9));
      *c = x * y + z;
    }"""
    with problem_of(source, families=["memory"]) as problem:
        loads = {c.name: c.key for c in problem.space.controls if c.name.startswith("load")}
        assert loads == {
            "load@k.cu:1[a]<k.cu:3": "load@k/stmt0>fetch/stmt0/arg0",
            "load@k.cu:1[a]<k.cu:4": "load@k/stmt1>fetch/stmt0/arg0",
            "load@k.cu:5": "load@k/stmt2/arg1",
        }
        config = {"load@k/stmt1>fetch/stmt0/arg0": "cs", "load@k/stmt2/arg1": "L2::128B"}
        text = problem.evaluator.job.builder.compiler.compile(config).module.text
    assert (text.count("ld.global.cs."), text.count("ld.global.nc.L2::128B.")) == (1, 1)


def test_unroll_factors_that_make_long_code_are_seldom_drawn():
    body = "".join(f"v = v * v + {k}.5f;" for k in range(600))
    source = f"""extern "C" __global__ void k(float* x, int n) {{
      float v = *x;
      for (int i = 0; i < n; i++) {{ {body} }}
      *x = v;
    }}"""
    with problem_of(source, families=["loops"], compiler=QUICKEST) as problem:
        (control,) = problem.space.controls
        vary = Variation(problem.space, np.random.default_rng(0))
    assert control.choices == ("default", 1, 2, 4, 8, 16)
    drawn = Counter(control.choices[vary.random()[0]] for _ in range(2000))
    assert 0 < drawn[16] < drawn[4] / 3


@pytest.mark.slow
def test_two_hot_loops_among_two_hundred_keep_their_share_of_the_search():
    cold = "".join(
        f"#pragma unroll 1\nfor (int j = 0; j < n; j++) v = v * v + {k}.5f;\n" for k in range(198)
    )
    source = f"""extern "C" __global__ void k(float* x, int n) {{
      float v = *x;
      for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) v += x[i] * x[j];
      {cold} *x = v;
    }}"""
    with problem_of(source, families=["loops"], compiler=QUICKEST) as problem:
        vary = Variation(problem.space, np.random.default_rng(0))
    assert problem.n_var == 200
    changed = np.array([vary.mutate_some(np.zeros(200, int), 1) for _ in range(500)]) > 0
    assert changed[:, :2].sum() > 75  # By chance alone, 5.
    assert changed[:, 2:].sum() > 100


def test_controls_that_do_nothing_are_left_out():
    source = """extern "C" __global__ void k(int* x, int n) {
      int unused = 0, sum = 0;
      for (int i = 0; i < n; i++) unused += i;
      for (int i = 0; i < 1; i++) sum += x[i];
      for (int i = 1; i < n; i++) sum = sum * 3 + x[i];
      *x = sum;
    }"""
    settings = {"assume": ["fast_math"], "families": ["loops", "flags"], "compiler": QUICKEST}
    with problem_of(source, **settings) as problem:
        assert [name for name in problem.vars if "unroll" in name] == ["unroll@k.cu:5"]
        assert "flush_denormals" not in problem.vars
        assert "opt_level" in problem.vars


def test_a_trials_time_out_does_not_change_the_space(no_gpu):
    Path("k.cu").write_text("__global__ void k(float* x, const float* y) { x[1] = y[0] * x[0]; }")
    kernel = ciq.CudaKernel("k.cu", families=["memory"], compiler="nvrtc")
    with ciq.TuningProblem(kernel) as usual, ciq.TuningProblem(kernel, timeout=1e-3) as hasty:
        assert list(hasty.vars) == list(usual.vars) != []


def test_options_of_the_whole_file_need_permission_where_it_has_other_kernels():
    for allowed in (False, True):
        workload = case("twice", families=["flags"], whole_module=allowed)
        with ciq.TuningProblem(workload, "registers", workers=1) as problem:
            assert ("opt_level" in problem.vars) == allowed


def test_hints_do_not_undo_the_users_cache_policy():
    source = 'extern "C" __global__ void k(int* x) { x[1] = x[0]; }'
    with problem_of(source, families=["memory"], flags=["-Xptxas", "-dlcm=cg"]) as problem:
        assert list(problem.vars) == ["store@k.cu:1"]


def test_an_acf_records_the_block_if_more_registers_forbid_a_larger_one():
    source = """extern "C" __global__ void __launch_bounds__(1024) k(float* x, int n) {
      float v[100];
      _Pragma("unroll") for (int j = 0; j < 100; j++) v[j] = x[j];
      for (int i = 0; i < n; i++)
        _Pragma("unroll") for (int j = 0; j < 100; j++) v[j] = v[j] * v[(j + 1) % 100] + 1;
      _Pragma("unroll") for (int j = 0; j < 100; j++) x[j] = v[j];
    }"""
    with problem_of(source, families=(), block=256, compiler=QUICKEST) as problem:
        for limit, block in ((56, None), (128, [256, 1, 1])):
            config = {"max_registers": limit}
            build = problem.evaluator.pipeline.build(config).result()
            assert (
                problem.evaluator.job.ship(problem.space, config, build).fields["promises"]["block"]
                == block
            )
