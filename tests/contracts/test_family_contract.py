"""What every entry of FAMILIES must do. A new family is tested here once it is in that list."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from compiling_support import QUICKEST, code, whole_file

import ciq
from ciq.acf.model import Acf, Setting
from ciq.controls.families import FAMILIES, promises
from ciq.controls.keys import kind_of
from ciq.core.errors import TrialError
from ciq.core.workload import Build
from ciq.runs.results import acf_of
from ciq.shipping.rebuild import rebuild

SOURCE = """
__device__ float term(const float* row, const float* weights, int at) {
  return row[at] * weights[at];
}
extern "C" __global__ void k(const float* x, const float* w, float* y, int n, int stride) {
  int row = blockIdx.y * gridDim.x + blockIdx.x;
  float sum = 0;
  for (int i = threadIdx.x; i < n; i += blockDim.x) sum += term(x + row * stride, w, i);
  y[row * blockDim.x + threadIdx.x] = rsqrtf(sum * sum + 1) > 0 ? sum : 0;
}
extern "C" __global__ void other(const float* x, float* y, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = term(x, y, i) / n;
}
"""
GRID, BLOCK, N, STRIDE = (8, 4), 64, 1000, 1024
PROMISES = {*promises()} - {"fixed_launch"}  # That one would add a setting to each build.
ROWS = GRID[0] * GRID[1]

# tests/kernels/triton/test_triton_controls.py asks the same of those for Triton.
OF_CUDA = [f for f in FAMILIES if not all(kind.triton_only for kind in f.kinds.values())]

pytestmark = pytest.mark.parametrize("family", OF_CUDA, ids=lambda f: f.name, scope="module")


def inputs(rng):
    """Small whole numbers, whose sums are exact in any order."""
    x, w = (rng.integers(-8, 9, shape).astype(np.float32) for shape in ((ROWS, STRIDE), N))
    return [x, w, ciq.Out(np.empty((ROWS, BLOCK), np.float32)), np.int32(N), np.int32(STRIDE)]


def reference(x, w, y, n, stride):
    terms = np.pad(x[:, :n] * w, ((0, 0), (0, -n % BLOCK)))
    return terms.reshape(ROWS, -1, BLOCK).sum(axis=1)


def workload(folder, family, **settings):
    (folder / "k.cu").write_text(SOURCE)
    usual = {"grid": GRID, "block": BLOCK, "args": inputs, "compiler": QUICKEST}
    usual |= {"assume": PROMISES, "families": [family.name], "whole_module": True}
    return ciq.CudaKernel(folder / "k.cu", "k", **usual | settings)


def unscreened(job):
    """All that the family offers, since screening is told that each probe has code of its own."""
    values = job.builder.build(job.pack({}), False).values
    return job.discover(lambda probes: [Build(values, repr(probe)) for probe in probes])


def every_value(controls):
    """Few configurations that have every value between them."""
    return [
        {control.key: control.choices[at] for control in controls if at < len(control.choices)}
        for at in range(1, max((len(control.choices) for control in controls), default=0))
    ]


class Subject:
    def __init__(self, folder, family):
        self.folder = folder
        self.job = workload(folder, family, arch="sm_90").prepare(["registers"], folder)
        self.space = unscreened(self.job)
        self.default = self.build({})

    def build(self, config):
        return self.job.builder.build(self.job.pack(config), False)

    def builds(self, controls):
        """Each value is built. Where they fail together, each is tried alone."""
        for config in every_value(controls):
            try:
                yield config, self.build(config)
            except TrialError:
                for alone in ({key: value} for key, value in config.items()):
                    with suppress(TrialError):
                        yield alone, self.build(alone)


@pytest.fixture(scope="module")
def subject(family, tmp_path_factory):
    found = Subject(tmp_path_factory.mktemp(family.name), family)
    if family.name == "toolchain" and not found.job.builder.compiler.tools.other_ptxas:
        pytest.skip("only one version of ptxas is installed")
    return found


def test_it_offers_controls_of_its_own_name_and_kinds(family, subject):
    assert {control.family for control in subject.space.controls} == {family.name}
    assert {kind_of(control.key) for control in subject.space.controls} <= family.kinds.keys()
    for other in FAMILIES:
        assert other is family or (
            other.name != family.name and {*other.kinds}.isdisjoint(family.kinds)
        )


def test_the_default_changes_nothing_nor_does_a_site_that_the_build_lacks(family, subject):
    assert subject.space.config(subject.space.default) == {}
    nowhere = {
        f"{kind_of(control.key)}@nowhere": control.choices[1]
        for control in subject.space.controls
        if family.kinds[kind_of(control.key)].at_site
    }
    assert subject.build(nowhere).machine_code == subject.default.machine_code


def test_an_acf_accepts_every_offered_value_and_no_free_text(family, subject):
    for control in subject.space.controls:
        kind, _, site = control.key.partition("@")
        for value in control.choices[1:]:
            assert Setting(control=kind, site=site or None, value=value).key == control.key
        for text in (f"{control.choices[1]} -o out", f"{control.choices[1]}\n", "", "../k"):
            assert not family.kinds[kind].accepts(text)


def test_every_offered_value_compiles_or_fails_cleanly_and_each_control_compiles(family, subject):
    built = list(subject.builds(subject.space.controls))
    assert {key for config, _ in built for key in config} == {c.key for c in subject.space.controls}
    assert {build.machine_code for _, build in built} - {subject.default.machine_code}


def test_an_acf_builds_the_measured_code(family, subject):
    config, build = next(
        (config, build)
        for config, build in subject.builds(subject.space.controls)
        if build.machine_code != subject.default.machine_code
    )
    Path("k.acf.json").write_text(
        acf_of(subject.job.ship(subject.space, config, build), {}).dumps()
    )
    assert Acf.read(Path("k.acf.json")).config == config
    rebuilt = rebuild(Path("k.acf.json"), subject.folder / "k.cu")
    assert (rebuilt.exact, rebuilt.warnings) == (True, [])
    assert code(rebuilt.tuned.cubin).items() >= code(build.artifact.cubin).items()


def test_without_permission_the_files_other_kernels_keep_their_code(family, subject):
    confined = workload(subject.folder, family, arch="sm_90", whole_module=False)
    controls = unscreened(confined.prepare(["registers"], subject.folder)).controls
    assert not any(family.kinds[kind_of(control.key)].whole_module for control in controls)
    usual = whole_file(subject.job, {})["other"]
    for config, build in subject.builds(controls):
        shipped = whole_file(subject.job, config)
        assert shipped == code(build.artifact.cubin) | {"other": usual}, config


def test_a_control_with_a_promise_is_offered_only_under_it(family, subject):
    wary = workload(subject.folder, family, arch="sm_90", assume=())
    controls = unscreened(wary.prepare(["registers"], subject.folder)).controls
    assert promises({control.key: control.choices[1] for control in controls}) == []


@pytest.mark.gpu
def test_every_offered_value_gives_the_defaults_outputs(family, tmp_path):
    exact = workload(tmp_path, family, reference=reference, rtol=0, atol=0)
    with ciq.TuningProblem(exact, "runtime", workers=2) as problem:
        configs = [{}, *every_value(unscreened(problem.evaluator.job).controls)]
        futures = list(map(problem.evaluator.pipeline.evaluate, configs))
        outcomes = [future.result() for future in futures]
    assert [(c, o.reason) for c, o in zip(configs, outcomes, strict=True) if o.status != "ok"] == []
