"""Stand-ins for the GPU, for ciq's bench and for Triton's launcher, and ways to get an ACF."""

import io
import runpy
import tempfile
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes  # noqa: F401 - It teaches NumPy the names of its types.
import numpy as np
from elftools.elf.elffile import ELFFile
from fake_gpu import FakeDevice, FakeGpu, Kernel

import ciq
from ciq.core.space import Space, option
from ciq.core.workload import Build
from ciq.runs.results import acf_of


class TwinDevice(FakeDevice):
    """Runs the twin of `twice`, on elements of `dtype`. Steps that are missing were 1."""

    dtype = "float32"

    def load(self, cubin, entry, constants):
        return Kernel(entry, "", 2e-4 * (1 + zlib.crc32(cubin[-2048:]) % 8 / 100), {})

    def twice(self, kernel, launch, *arguments):
        x, y, n, *steps, scratch, _ = (int.from_bytes(each, "little") for each in arguments)
        self.view(scratch, 1 << 20)
        x, y = (
            self.view(start, (n - 1) * step + 1, self.dtype)[::step]
            for start, step in zip((x, y), steps or (1, 1), strict=True)
        )
        end = n - (launch.grid[0] == 1)  # The tests give only a SHORT kernel one program.
        y[:end] = 2 * x[:end].astype(np.float32)
        return launch.grid[0] / 8


@dataclass(frozen=True)
class TwinGpu(FakeGpu):
    dtype: str = "float32"

    def open(self):
        FakeGpu.device = TwinDevice()
        FakeGpu.device.dtype = self.dtype
        return FakeGpu.device


class FakeDriver:
    """What Triton asks of a GPU. `launches` has the grid, the metadata and the cubin of each."""

    def __init__(self, capability=90):
        from triton.backends.compiler import GPUTarget

        self.launches, self.cubins, self.twin = [], [], lambda *arguments: None
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda device: 0
        self.get_active_torch_device = lambda: "cpu"
        self.utils = SimpleNamespace(
            unload_module=lambda module: None,
            load_binary=self._load,
            get_device_properties=lambda _: {"max_shared_mem": 227 << 10},
        )

    def _load(self, name, cubin, shared, device):
        self.cubins.append(cubin)
        return len(self.cubins), len(self.cubins), 0, 0, 1024

    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, function, *rest):
            cubin = self.cubins[function - 1]
            self.launches.append(SimpleNamespace(grid=(x, y, z), metadata=metadata, cubin=cubin))
            self.twin(*rest[4:])

        return launch

    def get_benchmarker(self):
        def bench(launch, quantiles):
            launch()
            return [1.0] * len(quantiles)

        return bench


def instructions(cubin, entry):
    """A kernel's code, read with no help from ciq."""
    return ELFFile(io.BytesIO(cubin)).get_section_by_name(f".text.{entry}").data()


def prepared(workload, objectives="registers"):
    """A job, in this process, with the defaults of its parameters for `built`."""
    job = workload.prepare(objectives, Path(tempfile.mkdtemp(dir=".")).absolute())
    job.defaults = workload.description.defaults
    return job


def language_of(job):
    return job.builder.compiler.language


def built(job, controls=(), **parameters):
    config = {f"parameter@{name}": value for name, value in (job.defaults | parameters).items()}
    config |= dict(controls)
    return config, job.builder.build(job.pack(config), False)


def unscreened(job):
    """The space of all that is offered: screening is told that each probe has code of its own."""
    values = built(job)[1].values
    return job.discover(lambda probes: [Build(values, repr(probe)) for probe in probes])


def shipped(job, controls=(), path="best.acf.json", **parameters):
    """Save the ACF of one configuration, as a search does. Returns its path and its cubin."""
    config, build = built(job, controls, **parameters)
    space = Space(tuple(option(key, [value], "test", 1) for key, value in dict(controls).items()))
    Path(path).write_text(acf_of(job.ship(space, config, build), {}).dumps())
    return Path(path).absolute(), build.artifact.cubin


def benchmark(name):
    return runpy.run_path(str(Path(__file__).parents[1] / f"benchmarks/triton_workloads/{name}.py"))


def small_attention(tma):
    """The benchmark's kernel, with one small configuration. Returns its names and its workload."""
    defined = benchmark("attention")
    fixed = {"BLOCK_M": 64, "BLOCK_N": 32, "TMA": tma, "num_warps": 4, "num_stages": 3}
    settings = defined["SETTINGS"] | {"args": partial(defined["inputs"], heads=2, length=512)}
    params = {name: [value] for name, value in fixed.items()}
    return defined, ciq.TritonKernel(defined["kernel"], params=params, **settings)


def blocks(meta):
    return (-(-meta["n"] // meta["BLOCK"]),)


def vectors(rng=None, n=4096):
    import torch

    return [torch.rand(n), ciq.Out(torch.empty(n)), n, 1, 1]


def doubling(kernel, **settings):
    usual = {"grid": blocks, "args": vectors, "params": {"BLOCK": [512, 1024], "num_warps": [4, 2]}}
    return ciq.TritonKernel(kernel, **usual | settings)
