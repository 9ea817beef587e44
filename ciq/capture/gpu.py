"""A saved launch on the GPU, with its memory at the addresses that it had. It needs only the
driver, so that `ciq capture --check` works without CuPy."""

import ctypes
import struct
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

from ciq.capture.format import SavedLaunch
from ciq.measure.addresses import Driver, map_for_good

_MAX_SHARED, _CARVEOUT, _NON_PORTABLE = 8, 9, 14
_COOPERATIVE, _CLUSTER, _DEPENDENT = 2, 4, 6


class RestoredLaunch:
    """It takes the addresses for good, so it belongs in a process of its own."""

    def __init__(self, launch: SavedLaunch, image: bytes, offsets: list[int]) -> None:
        self._call = Driver()
        self._launch = launch
        self._offsets = offsets
        context, module, self._function = c_void_p(), c_void_p(), c_void_p()
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self._call("cuCtxSetCurrent", context)
        map_for_good(launch.spans)
        self._call("cuModuleLoadData", byref(module), image)
        self._call("cuModuleGetFunction", byref(self._function), module, launch.kernel.encode())
        self._set_attributes()
        self.memories = [(memory.address, memory) for memory in launch.buffers]
        """The buffers and variables, each with its address in this process."""
        for name, memory in launch.variables.items():
            address = c_uint64()
            self._call("cuModuleGetGlobal_v2", byref(address), None, module, name.encode())
            self.memories.append((address.value, memory))

    def write(self, address: int, content: bytes) -> None:
        self._call("cuMemcpyHtoD_v2", c_uint64(address), content, c_size_t(len(content)))

    def read(self, address: int, size: int) -> bytes:
        content = ctypes.create_string_buffer(size)
        self._call("cuMemcpyDtoH_v2", content, c_uint64(address), c_size_t(size))
        return content.raw

    def run(self) -> None:
        shape, wanted = self._launch.shape, self._launch.attributes
        settings = {
            _COOPERATIVE: wanted.cooperative and (1, 0, 0),
            _CLUSTER: wanted.cluster,
            _DEPENDENT: wanted.dependent and (1, 0, 0),
        }
        given = [struct.pack("=i4x3I52x", key, *value) for key, value in settings.items() if value]
        attributes = ctypes.create_string_buffer(b"".join(given))
        numbers = (*shape.grid, *shape.block, shape.shared_bytes)
        config = struct.pack("=7I4xQQI4x", *numbers, 0, ctypes.addressof(attributes), len(given))
        values = ctypes.create_string_buffer(bytes.fromhex(self._launch.parameters))
        pointers = [ctypes.addressof(values) + offset for offset in self._offsets]
        self._call(
            "cuLaunchKernelEx", config, self._function, (c_void_p * len(pointers))(*pointers), None
        )
        self._call("cuCtxSynchronize")

    def _set_attributes(self) -> None:
        wanted = self._launch.attributes
        for key, value in (
            (_MAX_SHARED, wanted.max_shared_bytes),
            (_CARVEOUT, wanted.carveout),
            (_NON_PORTABLE, int(wanted.non_portable_cluster)),
        ):
            own = c_int()
            self._call("cuFuncGetAttribute", byref(own), key, self._function)
            if own.value != value:
                self._call("cuFuncSetAttribute", self._function, key, value)
