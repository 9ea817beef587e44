"""A stand-in for the GPU and NVML, with a clock of its own.

It runs a NumPy twin of each kernel in measure/*.cu, contracts/launches.cu and
capture/programs/kernels.cu. Like an
H100's, its energy counter steps every 100 ms, and takes 3 ms to read.
"""

import bisect
import os
import re
import struct
import time
from dataclasses import dataclass, replace

import numpy as np

from ciq.core.errors import CiqError, TrialError
from ciq.measure import comparer
from ciq.measure.addresses import PAGE, covering
from ciq.measure.device import Mismatch
from ciq.measure.hardware import Gpu

SECONDS_A_WORK = 1e-8
IDLE_WATTS, COPY_WATTS, KERNEL_WATTS = 100.0, 500.0, 300.0
COPY_SECONDS = 1e-4
STEP, READ = 0.1, 0.003
RESIDENT_BLOCKS = 132 * 32


@dataclass
class Kernel:
    name: str
    mode: str
    seconds: float
    constants: dict
    launches: int = 0


class FakeDevice:
    def __init__(self, noise=0.0, seed=0, slowness=1.0):
        self.slowness = slowness
        self.noise = noise
        self.rng = np.random.default_rng(seed)
        self.memory, self.variables = {}, {}
        self.mode = "right"  # Of a captured kernel's builds, which carry no marker.
        self.top = 1 << 20
        self.clock = 0.0137
        self.times, self.joules = [0.0], [0.0]  # The ends of the work so far.
        self.recording = None
        self.tilings = []

    def allocate(self, size):
        address, self.top = self.top, self.top + size + 512 - size % 512
        self.memory[address] = np.zeros(size, np.uint8)
        return address

    def free(self, address):
        del self.memory[address]

    def map(self, spans):
        for address, size in covering(spans, PAGE):
            self.memory[address] = np.zeros(size, np.uint8)

    def variable(self, symbol):
        if symbol not in self.variables:
            self.variables[symbol] = self.allocate(4)
        return self.variables[symbol]

    def view(self, address, count, dtype=np.uint8):
        size = count * np.dtype(dtype).itemsize
        for start, block in self.memory.items():
            if start <= address and address + size <= start + len(block):
                return block[address - start :][:size].view(dtype)
        raise TrialError("fault", "cudaErrorIllegalAddress: an illegal memory access")

    def upload(self, address, data):
        self.view(address, len(data))[:] = data

    def download(self, address, size):
        self.wait(self.mark())
        return self.view(address, size).copy()

    def copy(self, target, source, size):
        def action():
            self.view(target, size)[:] = self.view(source, size)
            self.occupy(COPY_SECONDS, COPY_WATTS)

        self.enqueue(action)

    def fill(self, address, byte, size):
        self.view(address, size)[:] = byte

    def compare(self, c):
        self.wait(self.mark())
        kind = np.dtype(c.kind)
        raw = self.view(c.got, (c.count - 1) * c.stride + kind.itemsize)
        got = np.ndarray(c.count, kind, raw, strides=(c.stride,))
        want = self.view(c.want, c.count, comparer.expected_type(c.kind))
        with np.errstate(all="ignore"):
            error = np.abs(got.astype(float) - want) / (c.atol + c.rtol * np.abs(want))
            alike = (got == want) | ((got != got) & (want != want) & c.nan_passes)
            failed = np.flatnonzero(~alike & ~(error <= 1))
        worst = error[np.isfinite(error)].max(initial=0)
        return Mismatch(len(failed), int(failed[0]) if len(failed) else 0, float(worst))

    def load(self, cubin, entry, constants):
        self.variables = {}
        unmarked = self.mode.encode() if cubin.startswith(b"\x7fELF") else b"right", 20000
        mode, work = found.groups() if (found := re.search(rb"<(\w+),(\d+)>", cubin)) else unmarked
        seconds = int(work) * SECONDS_A_WORK * (1 + self.noise * self.rng.normal())
        return Kernel(entry, mode.decode(), seconds * self.slowness, constants)

    def launch(self, kernel, launch):
        if any(np.mod(launch.grid, launch.cluster or 1)):
            raise TrialError("error", "launch: CUDA_ERROR_INVALID_CLUSTER_SIZE")
        if launch.cooperative and np.prod(launch.grid) > RESIDENT_BLOCKS:
            raise TrialError("error", "launch: CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE")

        def action():
            kernel.launches += 1
            share = getattr(self, kernel.name)(kernel, launch, *launch.parameters)
            self.occupy(kernel.seconds * (share or 1), KERNEL_WATTS)

        self.enqueue(action)

    def tensor_map(self, address, tiling):
        self.tilings.append(tiling)
        return struct.pack("<QQ112x", len(self.tilings) - 1, address)

    def mapped(self, tensor_map, dtype):
        """The array that a tensor map describes."""
        number, address = struct.unpack("<QQ112x", tensor_map)
        tiling = self.tilings[number]
        size = np.dot(np.subtract(tiling.shape, 1), tiling.strides) + tiling.strides[-1]
        raw = self.view(address, size)
        return np.ndarray(tiling.shape, dtype, raw, strides=tiling.strides)

    def capture(self, enqueue):
        self.recording = actions = []
        enqueue()
        self.recording = None
        return lambda: [action() for action in actions]

    def enqueue(self, action):
        action() if self.recording is None else self.recording.append(action)

    def occupy(self, seconds, watts):
        for span, power in ((max(self.clock - self.times[-1], 0), IDLE_WATTS), (seconds, watts)):
            self.times.append(self.times[-1] + span)
            self.joules.append(self.joules[-1] + span * power)

    def mark(self):
        return max(self.clock, self.times[-1])

    def reached(self, event):
        return self.clock >= event

    def wait(self, event):
        self.clock = max(self.clock, event)

    def between(self, first, second):
        return second - first

    def now(self):
        return self.clock

    def energy(self):
        self.clock += READ / 2
        edge = self.clock // STEP * STEP
        self.clock += READ / 2
        at = bisect.bisect(self.times, edge)
        if at == len(self.times):
            return self.joules[-1] + (edge - self.times[-1]) * IDLE_WATTS
        return np.interp(edge, self.times[at - 1 : at + 1], self.joules[at - 1 : at + 1])

    def floats(self, pointer, count):
        return self.view(int.from_bytes(pointer, "little"), count, np.float32)

    def twice(self, kernel, launch, x, y, n):
        n, mode = min(int.from_bytes(n, "little"), launch.grid[0] * launch.block[0]), kernel.mode
        x, y = self.floats(x, n), self.floats(y, n + 1)
        y[: n - 1] = 2 * x[:-1]
        if mode == "illegal":
            self.view(1 << 44, 1)
        if mode == "spins":
            time.sleep(6)
        if mode != "unwritten":
            late = mode == "late" and kernel.launches > 3
            y[n - 1] = 2 * x[-1] * (not late) + {"wrong": 0.01, "not_a_number": np.nan}.get(mode, 0)
        if mode == "outside" or (mode == "strays_once" and kernel.launches == 2):
            y[n] = 0
        if mode == "scribbles":
            x[-1] = 7
        return launch.grid[0] / 4

    def grow(self, kernel, launch, x):
        x = self.floats(x, launch.grid[0] * launch.block[0])
        small = x < 1
        x[small] = 2 * x[small] + 1
        return 1 if small.any() else 0.01

    def reverse(self, kernel, launch, job, start):
        layout = np.dtype([("unused", "i1"), ("x", "u8"), ("gain", "f4"), ("out", "u8")], True)
        job, count = np.frombuffer(job, layout)[0], launch.block[0]
        if 4 * (int.from_bytes(start, "little") + count) > launch.shared_bytes:
            self.view(1 << 44, 1)
        x, out = (self.view(int(job[name]), count, np.float16) for name in ("x", "out"))
        offset = kernel.constants["offset"].view(np.float32)[0]
        out[:] = x[::-1].astype(np.float32) * job["gain"] + offset

    def total(self, kernel, launch, x, result):
        values = self.rng.permutation(self.floats(x, launch.grid[0] * launch.block[0]))
        self.floats(result, 1)[0] += np.cumsum(values)[-1]

    def red_black(self, kernel, launch, odd, even, back):
        n, back = launch.grid[0] * launch.block[0], 2 * int.from_bytes(back, "little")
        odd = self.view(int.from_bytes(odd, "little") - 4 * back, 2 * n - 1 + back, np.float32)
        self.floats(even, 2 * n - 1)[::2] = odd[: 2 * n - 1 : 2] + odd[back::2]

    def integers(self, pointer, count):
        return self.floats(pointer, count).view(np.int32)

    def scale(self, kernel, launch, x, factor, n):
        x = self.integers(x, int.from_bytes(n, "little"))
        x[:] = x * int.from_bytes(factor, "little") + 1

    def add_rows(self, kernel, launch, rows):
        table = self.view(int.from_bytes(rows[8:16], "little"), rows[0], np.uint64)
        sums, bias = self.integers(rows[16:], 129), self.view(self.variable("bias"), 1, np.int32)
        for row in table:
            sums[:64] += self.integers(row.tobytes(), 64) + bias
        sums[63] += kernel.mode == "wrong"
        sums[128] += kernel.mode == "outside"
        self.integers(row.tobytes(), 1)[0] += kernel.mode == "scribbles"

    def add_tables(self, kernel, launch, rows, to):
        n, outputs = struct.unpack("iP", to)
        tables = (int.from_bytes(rows, "little"), outputs)
        for x, y in zip(*(self.view(t, launch.grid[0], np.uint64) for t in tables), strict=True):
            if x:
                self.view(int(y), n, np.float32)[:] += self.view(int(x), n, np.float32)

    def add_tiles(self, kernel, launch, a, others):
        gain, b, out = struct.unpack_from("i60x128sP", others)
        a, b, out = (self.mapped(m, np.float32) for m in (a, b, self.view(out, 128).tobytes()))
        out[:] = a
        out[: b.shape[0], : b.shape[1]] += gain * b

    def ranks(self, kernel, launch, out):
        ranks = np.arange(launch.grid[0]) % launch.cluster[0]
        self.floats(out, len(ranks)).view(np.uint32)[:] = ranks

    def report(self, kernel, launch, out, tag):
        seen = (*launch.grid, *launch.block, launch.shared_bytes, *(launch.cluster or (1, 1, 1)))
        words = (*seen, launch.cooperative, int.from_bytes(tag, "little"))
        self.floats(out, len(words)).view(np.uint32)[:] = words


@dataclass(frozen=True)
class FakeGpu(Gpu):
    name: str = "Fake GPU"
    uuid: str = "fake"
    arch: str = "sm_90"
    l2_bytes: int = 1 << 13
    driver: str = "13.0"
    has_counter: bool = True
    noise: float = 0.0
    disturbances: tuple = ()
    slowness: float = 1.0
    machine: tuple = ({},)
    """How each GPU of the machine differs from this one."""

    def visible(self):
        listed = os.environ.get("CUDA_VISIBLE_DEVICES") if len(self.machine) > 1 else None
        numbers = map(int, listed.split(",")) if listed else range(len(self.machine))
        return [replace(self, **self.machine[number]) for number in numbers]

    def watch(self, idle=0):
        return lambda: list(self.disturbances)

    def open(self):
        FakeGpu.device = FakeDevice(self.noise, slowness=self.slowness)
        return FakeGpu.device

    def counter(self):
        if not self.has_counter:
            raise CiqError("NVML cannot read this GPU's energy counter: Not Supported")
        return lambda: FakeGpu.device.energy()
