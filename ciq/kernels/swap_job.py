"""What the searches of captured kernels share, whatever their language. The baseline is the
program's own binary, and a tuned ACF has a swap beside it."""

from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from ciq.capture.plan import SUFFIX
from ciq.controls import aliasing
from ciq.core.objective import Objectives
from ciq.core.workload import Build, Shipment
from ciq.kernels.description import Description
from ciq.kernels.job import KernelJob
from ciq.measure import hardware
from ciq.ptx import body

# Screening compares its builds with the rebuilt default. No ACF can hold it, since it is no kind.
_REBUILT = "<rebuilt>"


class SwapJob(KernelJob):
    def _set_up(self, kernel: Description, objectives: Objectives | None, scratch: Path) -> None:
        super()._set_up(kernel, objectives, scratch)
        self._base |= {_REBUILT: True}

    def _pointless(self) -> set[str]:
        """It can keep arrays out of registers, and so make a launch hundreds of times slower."""
        return set() if "compile_time" in self.built_objectives else {"fast_compile"}

    def _blocks_wait(self) -> bool:
        """Blocks that wait for each other must fit the GPU at once, as only those of the saved
        launches are known to."""
        reached = self._default.module.reached_from(self._default.entry)
        return any(next(aliasing.waits(body.parse(i.body)), None) for i in reached if i.body)

    def _replaying(self, gpu: hardware.Gpu, default: Build, energy: bool) -> dict[str, Any]:
        """The settings of a ReplayBench that do not depend on the language."""
        bench = super()._bench(gpu, default, energy)
        return vars(bench) | {
            "default": replace(default.artifact, cubin=b""),
            "tolerance": replace(bench.tolerance, recorded=True),
            "rebuilt": default.artifact,
        }


def with_swap(shipment: Shipment, swap: bytes) -> Shipment:
    fields = {**shipment.fields, "swap": sha256(swap).hexdigest()}
    return Shipment(fields, {**shipment.files, SUFFIX: swap})
