"""What NVML says about a GPU: its energy counter, and what holds it back."""

import contextlib
from typing import Any

import pynvml

from ciq.core import conditions
from ciq.core.errors import CiqError
from ciq.measure.device import Counter, Watch

# nvml.h: nvmlClocksEventReasons. The second is slowdown by hardware, by heat, and the power brake.
_REASONS = {conditions.POWER_CAPPED: 0x4, conditions.OVERHEATED: 0x8 | 0x20 | 0x40 | 0x80}


def _handle(uuid: str) -> Any:
    """The GPU with CUDA's `uuid`. NVML's indices are not CUDA's, and going through them fails
    at a GPU that this process may not use."""
    pynvml.nvmlInit()
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_NOT_FOUND:
            raise
    raise CiqError(
        f"NVML lists no whole GPU with the UUID {uuid}; "
        "a MIG instance has no energy counter of its own"
    )


def energy_counter(uuid: str) -> Counter:
    try:
        handle = _handle(uuid)
        pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)
    except pynvml.NVMLError as error:
        raise CiqError(f"NVML cannot read this GPU's energy counter: {error}") from None
    return lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1000


def watch(uuid: str, idle: int = 0) -> Watch:
    """For a process that has the GPU open itself, as have `idle` others that are known to do
    nothing with it. What NVML cannot tell goes unreported."""
    try:
        handle = _handle(uuid)
    except (pynvml.NVMLError, CiqError):
        return list

    def disturbances() -> list[str]:
        found = []
        with contextlib.suppress(pynvml.NVMLError):
            reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
            found += [flag for flag, bits in _REASONS.items() if reasons & bits]
        with contextlib.suppress(pynvml.NVMLError):
            if len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle)) > 1 + idle:
                found.append(conditions.SHARED)
        return found

    return disturbances
