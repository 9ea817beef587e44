"""NVML's energy counter."""

import pynvml

from ciq.core.errors import CiqError
from ciq.measure.hardware import Counter


def energy_counter(uuid: str) -> Counter:
    """The counter of the GPU with CUDA's `uuid`. NVML's indices are not CUDA's."""
    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        handle = next((h for h in handles if pynvml.nvmlDeviceGetUUID(h) == f"GPU-{uuid}"), None)
        if handle is None:
            raise CiqError(
                f"NVML lists no whole GPU with the UUID {uuid}; "
                "a MIG instance has no energy counter of its own"
            )
        pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)
    except pynvml.NVMLError as error:
        raise CiqError(f"NVML cannot read this GPU's energy counter: {error}") from None
    return lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1000
