"""Finding the GPUs, and opening one."""

import ctypes
import os
import uuid
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from ciq.core.errors import CiqError
from ciq.measure.device import Counter, Device, Watch

VISIBLE = "CUDA_VISIBLE_DEVICES"

# cuda.h: CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, _MINOR, and ..._L2_CACHE_SIZE
_ATTRIBUTES = (75, 76, 38)


@dataclass(frozen=True)
class Gpu:
    """A GPU, which a process uses if CUDA lists it first.

    `driver` is the newest CUDA that its driver knows.
    """

    name: str
    uuid: str
    arch: str
    l2_bytes: int
    driver: str

    def visible(self) -> list["Gpu"]:
        """The GPUs of the calling process, which need not be where this one was found."""
        return find_gpus()

    def open(self) -> Device:
        return self._cupy().CupyDevice()

    def raw_kernel(self, cubin: bytes, entry: str) -> Any:
        """A kernel for the user to launch."""
        return self._cupy().raw_kernel(cubin, entry)

    def counter(self) -> Counter:
        """Raises CiqError, with the reason, if energy cannot be measured."""
        from ciq.measure.nvml import energy_counter

        return energy_counter(self.uuid)

    def require_counter(self) -> None:
        self.counter()

    def watch(self, idle: int = 0) -> Watch:
        from ciq.measure.nvml import watch

        return watch(self.uuid, idle)

    def _cupy(self) -> ModuleType:
        try:
            from ciq.measure import cupy_device
        except ImportError as error:
            extra = f"cuda{self.driver.partition('.')[0]}"
            raise CiqError(f"CuPy is needed ({error}); install ciq's extra {extra}") from None
        return cupy_device


def selecting(ordinal: int) -> dict[str, str]:
    """The environment in which a new process sees only the GPU that is `ordinal` in this one."""
    listed = os.environ.get(VISIBLE)
    return {VISIBLE: str(ordinal) if listed is None else listed.split(",")[ordinal].strip()}


def find_gpu() -> Gpu:
    """The GPU that CUDA lists first."""
    return find_gpus()[0]


def find_gpus() -> list[Gpu]:
    """Raises CiqError, with the reason, if there is none. No context is created."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise CiqError("no NVIDIA driver is installed") from None

    def call(function: str, *arguments: Any) -> None:
        if status := getattr(cuda, function)(*arguments):
            text = ctypes.c_char_p()
            cuda.cuGetErrorString(status, ctypes.byref(text))
            raise CiqError(f"the NVIDIA driver says: {(text.value or b'error').decode()}")

    def number(function: str, *arguments: Any) -> int:
        result = ctypes.c_int()
        call(function, ctypes.byref(result), *arguments)
        return result.value

    def describe(ordinal: int) -> Gpu:
        device = number("cuDeviceGet", ordinal)
        name, identifier = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
        call("cuDeviceGetName", name, len(name), device)
        call("cuDeviceGetUuid_v2", identifier, device)  # Under MIG, that of the instance.
        major, minor, l2_bytes = (number("cuDeviceGetAttribute", a, device) for a in _ATTRIBUTES)
        unique = str(uuid.UUID(bytes=identifier.raw))
        return Gpu(name.value.decode(), unique, f"sm_{major}{minor}", l2_bytes, driver)

    call("cuInit", 0)
    version = number("cuDriverGetVersion")
    driver = f"{version // 1000}.{version % 1000 // 10}"
    return [describe(ordinal) for ordinal in range(max(1, number("cuDeviceGetCount")))]
