"""`ciq.CapturedKernel`: the user's arguments, checked."""

from collections.abc import Collection, Sequence
from pathlib import Path

from ciq.capture.folder import Capture
from ciq.controls.families import promises
from ciq.controls.launch import FIXED
from ciq.core.errors import CiqError, as_path
from ciq.core.objective import Objectives
from ciq.core.workload import Job
from ciq.kernels.captured.description import CapturedDescription
from ciq.kernels.captured.job import CapturedJob
from ciq.kernels.description import PathLike, among
from ciq.kernels.job import Kernel
from ciq.kernels.triton.captured import kernel as triton
from ciq.ptx import names


class CapturedKernel(Kernel):
    """A kernel in a folder of `ciq capture`, on the launches that are saved there.

    `kernel` is its name, or its place in the capture's table, from 1. By default it is the hottest
    that can be tuned. The other arguments are those of `ciq.CudaKernel`.
    """

    def __init__(
        self,
        capture: PathLike,
        kernel: str | int | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        assume: Collection[str] = (),
        ptxas: Sequence[PathLike] | None = None,
        families: Collection[str] | None = None,
    ) -> None:
        captured = Capture(as_path("capture", capture).absolute())
        found = captured.kernel(kernel)
        if not found.tunable_from:
            raise CiqError(f"{names.short(found.name)} cannot be tuned: {found.obstacle}")
        if found.triton:
            checks = {"rtol": rtol, "atol": atol, "ptxas": ptxas, "families": families}
            self.description = triton.describe(captured, found, assume, checks)
            return
        self.description = CapturedDescription(
            capture=captured,
            kernel=found,
            params={},
            constraint=None,
            reference=None,
            rtol=rtol,
            atol=atol,
            assume=sorted({*among("promise", assume, promises()), FIXED}),
            arch=found.arch,
            ptxas=ptxas,
            families=families,
            whole_module=True,
            l2="warm",
        )

    def prepare(self, objectives: Objectives | None, scratch: Path) -> Job:
        if not self.description.is_cuda:
            return triton.job(self.description, objectives, scratch)
        return CapturedJob(self.description, objectives, scratch)
