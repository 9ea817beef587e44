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


def test_a_helion_kernel_is_tuned_and_applied(rmsnorm, driver):
    x, w = torch.randn(64, 1024), torch.randn(1024)
    generated = rmsnorm.bind((x, w)).compile_config()

    def inputs(rng):
        x = torch.randn(64, 1024)
        return [x, torch.randn(1024), ciq.Out(torch.empty_like(x)), 1024]

    workload = ciq.TritonKernel(
        generated.__globals__["_helion_rmsnorm"],
        grid=(16,),
        args=inputs,
        params={"num_warps": [4, 8], "num_stages": [1]},
        families=["toolchain"],
    )
    run = ciq.tune(workload, objectives="code_bytes", workers=1, progress=False)
    acf = run.front["acf"][0]
    assert run.front["num_warps"][0] == 8

    names = generated.__globals__
    names["_helion_rmsnorm"] = ciq.load_kernel(acf, names["_helion_rmsnorm"])
    assert rmsnorm(x, w).shape == x.shape
    (launch,) = driver.launches
    with open(acf.replace(".acf.json", ".cubin"), "rb") as measured:
        cubins = measured.read(), launch.cubin
    assert len({instructions(cubin, "_helion_rmsnorm") for cubin in cubins}) == 1
    assert (launch.grid, launch.metadata.num_warps) == ((16, 1, 1), 8)
