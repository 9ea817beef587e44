"""GPU memory at given addresses, so that the pointers in a copy of another process's stay valid."""

import ctypes
import struct
from collections.abc import Iterable
from ctypes import byref, c_size_t, c_uint64

from ciq.core.errors import CiqError, KilledError

Span = tuple[int, int]
"""An address and a size."""

PAGE = 2 << 20
_RESERVATION = 32 << 20  # The driver hands out addresses in blocks of this size.
_PINNED = _ON_DEVICE = 1
_READ_WRITE = 3


class AddressError(KilledError):
    """This process has something else at the addresses. Like a killed one, it is started again:
    the next has its libraries elsewhere."""


class Driver:
    """Calls the driver by name, for what CuPy lacks and where CuPy is not wanted."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise CiqError("no NVIDIA driver is installed") from None

    def __call__(self, name: str, *arguments: object) -> None:
        if result := self._library[name](*arguments):
            text = ctypes.c_char_p()
            self._library.cuGetErrorName(result, byref(text))
            raise CiqError(f"{name} failed with {text.value.decode() if text.value else result}")


def covering(spans: Iterable[Span], unit: int) -> list[Span]:
    """Spans of whole units that hold these, each in one piece, and do not overlap."""
    found: list[list[int]] = []
    for address, size in sorted(spans):
        start, end = address // unit * unit, -(-(address + size) // unit) * unit
        if found and start < found[-1][1]:
            found[-1][1] = max(end, found[-1][1])
        else:
            found.append([start, end])
    return [(start, end - start) for start, end in found]


def map_for_good(spans: list[Span]) -> None:
    """Put memory of the first GPU under the spans, until the process ends."""
    call = Driver()
    for address, size in covering(spans, _RESERVATION):
        given = c_uint64()
        arguments = (c_size_t(size), c_size_t(0), c_uint64(address), c_uint64(0))
        call("cuMemAddressReserve", byref(given), *arguments)
        if given.value != address:  # The address is only a hint.
            raise AddressError("crash", f"the driver does not give the address {address:#x} again")
    properties = struct.pack("=4i16x", _PINNED, 0, _ON_DEVICE, 0)
    access = struct.pack("=3i", _ON_DEVICE, 0, _READ_WRITE)
    for address, size in covering(spans, PAGE):
        handle, span = c_uint64(), (c_uint64(address), c_size_t(size))
        call("cuMemCreate", byref(handle), c_size_t(size), properties, c_uint64(0))
        call("cuMemMap", *span, c_size_t(0), handle, c_uint64(0))
        call("cuMemSetAccess", *span, access, c_size_t(1))
