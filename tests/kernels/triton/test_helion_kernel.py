"""A Helion kernel, tuned and applied as docs/triton.md shows."""

import dataclasses
import sys
from importlib.util import find_spec
from types import MappingProxyType

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton_fixtures
from triton_support import instructions

import ciq

driver, own_cache = triton_fixtures.driver, triton_fixtures.own_cache
pytestmark = pytest.mark.skipif(not find_spec("helion"), reason="no helion")


@pytest.fixture
def rmsnorm(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    if sys.version_info < (3, 12):
        # Helion 1.6.1 gives a dataclass a default that only Python 3.12 and later allow.
        usual = dataclasses._get_field

        def lenient(cls, name, *rest):
            if isinstance(default := getattr(cls, name, None), MappingProxyType):
                setattr(cls, name, dataclasses.field(default_factory=lambda: default))
            return usual(cls, name, *rest)

        monkeypatch.setattr(dataclasses, "_get_field", lenient)
    from helion_cases import rmsnorm

    return rmsnorm


def expected(x, w, *_):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * w


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_helion_kernel_is_tuned_and_applied(rmsnorm, device, request, monkeypatch):
    driver = request.getfixturevalue("driver" if device == "cpu" else "own_cache")
    x, w = torch.randn(64, 1024, device=device), torch.randn(1024, device=device)
    names = rmsnorm.bind((x, w)).compile_config().__globals__

    def inputs(rng):
        x = torch.randn(64, 1024)
        return [x, torch.randn(1024), ciq.Out(torch.empty_like(x)), 1024]

    workload = ciq.TritonKernel(
        names["_helion_rmsnorm"],
        grid=(16,),
        args=inputs,
        params={"num_warps": [4, 8], "num_stages": [1]},
        reference=expected,
        families=[],
    )
    objectives = ["code_bytes", "runtime"] if device == "cuda" else "code_bytes"
    run = ciq.tune(workload, objectives=objectives, workers=1, progress=False)
    acf = run.front["acf"][0]
    assert run.front["num_warps"][0] == 8 and (run.trials["status"] == "ok").all()

    tuned, launched = ciq.load_kernel(acf, names["_helion_rmsnorm"]), []
    monkeypatch.setitem(names, "_helion_rmsnorm", tuned)
    launch = tuned.run
    monkeypatch.setattr(tuned, "run", lambda *args, **kw: launched.append(launch(*args, **kw)))
    results = [rmsnorm(x, w) for _ in range(3)]  # Helion takes a quicker path for later calls.
    with open(acf.replace(".acf.json", ".cubin"), "rb") as measured:
        cubins = [measured.read(), *(kernel.kernel for kernel in launched)]
    assert len(launched) == 3
    assert len({instructions(cubin, "_helion_rmsnorm") for cubin in cubins}) == 1
    if device == "cuda":
        torch.testing.assert_close(results, [expected(x, w)] * 3)
    else:
        last = driver.launches[-1]
        assert (last.cubin, last.grid, last.metadata.num_warps) == (cubins[-1], (16, 1, 1), 8)
