"""What a Launch promises, and what every device must make of one."""

import ctypes
import struct
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import ciq
from ciq.core.errors import TrialError
from ciq.measure import hardware
from ciq.measure.arguments import Signature
from ciq.measure.bench import Bench, Runnable
from ciq.measure.case import Case
from ciq.measure.check import Tolerance
from ciq.measure.launch import Launch
from ciq.ptx.entry import Slot
from ciq.toolchain.locate import installed

PLAIN = Launch((16, 2, 1), (8, 4, 2), 0)
LAUNCHES = {
    "plain": PLAIN,
    "much shared memory": replace(PLAIN, shared_bytes=60 << 10),
    "cooperative": replace(PLAIN, cooperative=True),
    "cluster": replace(PLAIN, cluster=(4, 2, 1)),
    "large cluster": replace(PLAIN, cluster=(16, 1, 1)),
    "dependent": replace(PLAIN, dependent=True),
    "dependent cluster": replace(PLAIN, shared_bytes=60 << 10, cluster=(2, 1, 1), dependent=True),
}


@cache
def cubin(arch):
    source = Path(__file__).with_name("launches.cu")
    subprocess.run([installed("nvcc")[0].path, f"-arch={arch}", "-cubin", source], check=True)
    return Path("launches.cubin").read_bytes()


def able_to(launch):
    found = hardware.find_gpu()
    if (launch.cluster or launch.dependent) and found.arch not in ("sm_90", "sm_100", "sm_103"):
        pytest.skip("it needs large clusters and dependent launches")
    return found


def reported(launch, tag):
    cluster = launch.cluster or (1, 1, 1)
    seen = *launch.grid, *launch.block, launch.shared_bytes, *cluster, launch.cooperative, tag
    return np.array(seen, np.uint32)


def test_a_plain_launch_is_recorded_as_in_format_version_1():
    launch = PLAIN.with_parameters((b"address",))
    assert launch == replace(PLAIN, parameters=(b"address",)) and not PLAIN.parameters
    assert repr(launch) == "Launch(grid=(16, 2, 1), block=(8, 4, 2), shared_bytes=0)"
    assert launch.identity() == {"grid": (16, 2, 1), "block": (8, 4, 2), "shared_bytes": 0}


def test_attributes_tell_launches_apart():
    assert len({repr(launch) for launch in LAUNCHES.values()}) == len(LAUNCHES)
    assert LAUNCHES["cluster"].identity() == PLAIN.identity() | {"cluster": (4, 2, 1)}


@pytest.mark.parametrize("name", LAUNCHES)
def test_the_bench_measures_a_kernel_that_sees_its_launch(gpu, name):
    """The bench checks the output of single launches, and of those in graphs."""
    launch = LAUNCHES[name]
    found = able_to(launch)
    bench = Bench(
        found,
        Runnable(cubin(found.arch), "report", (launch,), {}),
        Signature("report", [Slot("out", "u", 8, 1), Slot("tag", "u", 4, 1)], None),
        [Case("", [ciq.Out(np.empty(12, np.uint32)), 77], 1.0)],
        lambda out, tag: reported(launch, tag),
        Tolerance(),
        energy=False,
        cold=False,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ciq.measure.bench._PROBING", 0.002)
        patch.setattr("ciq.measure.bench._BASELINE_READINGS", 1)
        bench.start()
        assert 0 < bench.baseline()["runtime"] < 0.1


@pytest.mark.parametrize(
    "bad", [replace(PLAIN, cluster=(3, 1, 1)), replace(PLAIN, grid=(9999, 9, 1), cooperative=True)]
)
def test_a_launch_that_cannot_be_honoured_is_refused_and_spoils_nothing(gpu, bad):
    found = able_to(bad)
    device = found.open()
    kernel, out = device.load(cubin(found.arch), "report", {}), device.allocate(48)
    parameters = struct.pack("<Q", out), struct.pack("<I", 5)
    with pytest.raises(TrialError) as caught:
        device.launch(kernel, bad.with_parameters(parameters))
    assert caught.value.status == "error"
    device.launch(kernel, PLAIN.with_parameters(parameters))
    seen, wanted = device.download(out, 48).view(np.uint32), reported(PLAIN, 5)
    # After a refused cooperative launch, the driver leaves is_valid() true for the next.
    assert list(np.delete(seen, 10)) == list(np.delete(wanted, 10))


@pytest.mark.parametrize(
    ("name", "attributes"),
    [("cooperative", {2: (1, 0, 0)}), ("dependent cluster", {4: (2, 1, 1), 6: (1, 0, 0)})],
)
def test_the_driver_gets_the_structs_of_cuda_h(monkeypatch, name, attributes):
    pytest.importorskip("cupy")
    cuda = pytest.importorskip("cuda.bindings.driver")
    from ciq.measure import cupy_device

    launch, calls = LAUNCHES[name], []

    def record(config, kernel, parameters, extra):
        *shape, stream, first, count = struct.unpack("7IPPI", ctypes.string_at(config.getPtr(), 52))
        listed = struct.iter_unpack("I4x3I52x", ctypes.string_at(first, 72 * count))
        calls.append((shape, stream, kernel, {key: tuple(value) for key, *value in listed}))
        return (cuda.CUresult.CUDA_SUCCESS,)

    monkeypatch.setattr(cuda, "cuLaunchKernelEx", record)
    monkeypatch.setattr(cupy_device.driver, "funcSetAttribute", lambda *arguments: None)
    cupy_device._launch_with_attributes(11, launch, 22, ctypes.c_char_p())
    assert calls == [([*launch.grid, *launch.block, launch.shared_bytes], 22, 11, attributes)]
