"""The Triton half of `ciq.CapturedKernel`. Importing it needs neither Triton nor torch."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from ciq.capture.folder import Capture
from ciq.capture.format import Kernel
from ciq.controls.families import promises
from ciq.controls.hints import NO_ALIAS
from ciq.core.errors import CiqError
from ciq.core.objective import Objectives
from ciq.core.workload import Job
from ciq.kernels.description import Description, among
from ciq.kernels.triton import versions


def describe(
    capture: Capture, kernel: Kernel, assume: Collection[str], settings: dict[str, Any]
) -> Description:
    """A promise may be meant for the program's other kernels."""
    try:
        from ciq.kernels.triton.captured.description import CapturedTritonDescription
    except ImportError as error:
        raise CiqError(versions.needed(error)) from None
    return CapturedTritonDescription(
        capture=capture,
        kernel=kernel,
        params={},
        constraint=None,
        reference=None,
        assume=[each for each in among("promise", assume, promises()) if each == NO_ALIAS],
        arch=kernel.arch,
        l2="cold",
        **settings,
    )


def job(kernel: Description, objectives: Objectives | None, scratch: Path) -> Job:
    from ciq.kernels.triton.captured.job import CapturedTritonJob

    return CapturedTritonJob(kernel, objectives, scratch)
