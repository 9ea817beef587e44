"""Which of a capture's kernels to tune, and what part of the machine each search gets."""

from dataclasses import dataclass

from ciq.capture.folder import Capture
from ciq.capture.format import Kernel
from ciq.core.errors import CiqError
from ciq.ptx.names import short
from ciq.runs.directory import file_name

_LEAST_SHARE = 0.01
_ENOUGH = 0.95  # Of all that could be saved.
_HEADROOM = 0.1, 0.5  # The least and the most of its time that a kernel is expected to lose.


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


def share_out(
    capture: Capture, cores: int, top: int | None, named: str | None, peak_rate: float | None
) -> list[Share]:
    """The searches run side by side, so their time is shared as cores, by what each could save.

    Without `top`, there are as many as cover nearly all of that, and as the cores can serve.
    """
    tunable = [kernel for kernel in capture.kernels if kernel.tunable_from]
    if named is not None or not tunable:
        tunable = [hottest := capture.kernel(named)]
        if not hottest.tunable_from:
            start = "" if named else "no kernel can be tuned; the hottest, "
            raise CiqError(f"{start}{short(hottest.name)} cannot be tuned: {hottest.obstacle}")
    savings = [(kernel.seconds or 0) * _headroom(capture, kernel, peak_rate) for kernel in tunable]
    ranked = sorted(zip(savings, tunable, strict=True), key=lambda pair: -pair[0])
    chosen = ranked[:1]
    for saving, kernel in ranked[1 : top or max(2, cores * 3 // 4)]:
        covered = sum(each for each, _ in chosen) >= _ENOUGH * sum(savings)
        if top or not (covered or (kernel.seconds or 0) < _LEAST_SHARE * capture.seconds):
            chosen.append((saving, kernel))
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


def _headroom(capture: Capture, kernel: Kernel, peak_rate: float | None) -> float:
    """A kernel that moves all its memory at nearly the peak rate has little to lose. One that
    seems faster than that touches only a part, of which nothing is known."""
    least, most = _HEADROOM
    if not (peak_rate and kernel.seconds and kernel.samples):
        return most
    size = sum(each.size for each in capture.launch(kernel.samples[0]).buffers)
    busy = size / peak_rate / (kernel.seconds / kernel.launches)
    return most if busy > 1 else min(max(1 - busy, least), most)
