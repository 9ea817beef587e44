"""The memory's limit, as the rate of a copy, and the traffic that a launch's buffers imply."""

import ctypes
from contextlib import ExitStack, suppress
from itertools import pairwise

from ciq.core.errors import CiqError
from ciq.measure.addresses import Driver
from ciq.measure.device import Device
from ciq.measure.memory import Memory

_CACHES = 8  # The size of the copy, in L2 caches.
_WARM_UPS, _COPIES = 3, 6
_MEMORY_CLOCK, _BUS_WIDTH = 36, 37  # cuda.h: CUdevice_attribute


def copy_rate(device: Device, l2_bytes: int) -> float | None:
    """The bytes that a large copy reads and writes in a second. None if there is no room for it."""
    size, addresses = _CACHES * l2_bytes, []
    with ExitStack() as stack:
        try:
            for _ in range(2):
                addresses.append(device.allocate(size))
                stack.callback(device.free, addresses[-1])
        except CiqError:
            return None
        marks = []
        for _ in range(_WARM_UPS + _COPIES):  # All are queued first, so the GPU does not wait.
            device.copy(addresses[0], addresses[1], size)
            marks.append(device.mark())
        device.wait(marks[-1])
        return 2 * size / min(device.between(*pair) for pair in pairwise(marks[_WARM_UPS - 1 :]))


def peak_rate() -> float | None:
    """The bytes a second that the first GPU's memory is built for, if the driver tells."""
    kilohertz, bits = ctypes.c_int(), ctypes.c_int()
    with suppress(CiqError):
        call = Driver()
        call("cuInit", 0)
        call("cuDeviceGetAttribute", ctypes.byref(kilohertz), _MEMORY_CLOCK, 0)
        call("cuDeviceGetAttribute", ctypes.byref(bits), _BUS_WIDTH, 0)
    return 2 * 1000 * kilohertz.value * bits.value / 8 or None


def capacity() -> int | None:
    """The bytes of the first GPU's memory, if the driver tells."""
    size = ctypes.c_size_t()
    with suppress(CiqError):
        call = Driver()
        call("cuInit", 0)
        call("cuDeviceTotalMem_v2", ctypes.byref(size), 0)
    return size.value or None


def traffic(memory: Memory) -> dict[str, int]:
    """The size of all buffers, and of those among them that may be both read and written."""
    return {
        "bytes": sum(buffer.array.nbytes for buffer in memory.buffers),
        "in_place_bytes": sum(buffer.array.nbytes for buffer in memory.in_place),
    }
