"""Which of a capture's kernels to tune, and what part of the machine each search gets."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from ciq.capture import triton
from ciq.capture.folder import Capture
from ciq.capture.format import Kernel
from ciq.core.errors import CiqError
from ciq.ptx.module import Module
from ciq.ptx.names import short
from ciq.runs.directory import file_name

_LEAST_SHARE = 0.005
_ENOUGH = 0.95  # Of all that could be saved.
_HEADROOM = 0.1, 0.5  # The least and the most of its time that a kernel is expected to lose.
_COPIES = 3  # Of a launch's memory: in place, as it was before, and as it should be after.
_CONTEXT_BYTES = 1e9
_HAND_SCHEDULED = ("wgmma.", "tcgen05.")


@dataclass(frozen=True)
class Share:
    """`place` is the kernel's in the capture, from 1. `of_time` is its part of the GPU's time."""

    kernel: Kernel
    place: int
    of_time: float
    workers: int

    @property
    def folder(self) -> str:
        return f"{self.place:02}-{file_name(short(self.kernel.name))}"


@dataclass(frozen=True)
class Machine:
    """`peak_rate` and `gpu_bytes` are those of the GPU's memory, if known."""

    cores: int
    peak_rate: float | None = None
    gpu_bytes: int | None = None


def share_out(
    capture: Capture, machine: Machine, top: int | None, named: str | None
) -> list[Share]:
    """The searches run side by side, so their time is shared as cores, by what each could save.

    Without `top`, there are as many as cover nearly all of that, and as the machine can serve.
    """
    tunable = [kernel for kernel in capture.kernels if kernel.tunable_from]
    if named is not None or not tunable:
        tunable = [hottest := capture.kernel(named)]
        if not hottest.tunable_from:
            start = "" if named else "no kernel can be tuned; the hottest, "
            raise CiqError(f"{start}{short(hottest.name)} cannot be tuned: {hottest.obstacle}")
    cores, modules = machine.cores, cache(lambda name: Module.parse(capture.code(name).decode()))
    savings = [(k.seconds or 0) * _headroom(capture, k, machine, modules) for k in tunable]
    ranked = sorted(zip(savings, tunable, strict=True), key=lambda pair: -pair[0])
    chosen = ranked[:1]
    room = (machine.gpu_bytes or math.inf) - _footprint(capture, ranked[0][1])
    for saving, kernel in ranked[1 : top or max(2, cores * 3 // 4)]:
        covered = sum(each for each, _ in chosen) >= _ENOUGH * sum(savings)
        cold = (kernel.seconds or 0) < _LEAST_SHARE * capture.seconds
        size = _footprint(capture, kernel)
        if top or not (covered or cold or size > room):
            chosen.append((saving, kernel))
            room -= size
    total = sum(saving for saving, _ in chosen)
    return [
        Share(
            kernel,
            capture.kernels.index(kernel) + 1,
            (kernel.seconds or 0) / (capture.seconds or 1),
            max(1, round(cores * (saving / total if total else 1 / len(chosen)))),
        )
        for saving, kernel in chosen
    ]


def _headroom(
    capture: Capture, kernel: Kernel, machine: Machine, modules: Callable[[str], Module]
) -> float:
    """A kernel has little to lose if its author has scheduled the tensor cores, or if it moves all
    its memory at nearly the peak rate. One that seems faster than that touches only a part, of
    which nothing is known."""
    least, most = _HEADROOM
    if kernel.code and kernel.code.ptx:
        entry = modules(kernel.code.ptx).entries.get(kernel.name)
        if entry and any(opcode in entry.body for opcode in _HAND_SCHEDULED):
            return least
    if not (machine.peak_rate and kernel.seconds):
        return most
    busy = _sizes(capture, kernel)[0] / machine.peak_rate / (kernel.seconds / kernel.launches)
    return most if busy > 1 else min(max(1 - busy, least), most)


def _footprint(capture: Capture, kernel: Kernel) -> float:
    """The most of the GPU's memory that its search takes."""
    return _CONTEXT_BYTES + _COPIES * sum(_sizes(capture, kernel))


def _sizes(capture: Capture, kernel: Kernel) -> list[int]:
    if kernel.triton:
        return [sample.size for sample in triton.read(capture.folder, kernel.triton).samples]
    return [sum(each.size for each in capture.launch(s).buffers) for s in kernel.samples]
