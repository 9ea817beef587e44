"""The real GPU, through CuPy."""

import ctypes
import functools
import time
from collections.abc import Callable
from itertools import compress
from typing import Any, ParamSpec, TypeVar

import cupy
import numpy as np
from cupy.cuda import driver, runtime
from numpy.typing import NDArray

from ciq.core.cleanup import temporary_folder
from ciq.core.errors import CiqError, TrialError
from ciq.measure import comparer
from ciq.measure.addresses import Span, map_for_good
from ciq.measure.device import Comparison, Mismatch
from ciq.measure.launch import Launch
from ciq.measure.tensor_maps import Tiling, encode

P = ParamSpec("P")
T = TypeVar("T")

_ERRORS = (driver.CUDADriverError, runtime.CUDARuntimeError)
_MAX_DYNAMIC_SHARED_SIZE_BYTES, _NON_PORTABLE_CLUSTERS = 8, 14  # cuda.h: CUfunction_attribute
_CARVEOUT, _NO_PREFERENCE = 9, -1
_NOT_READY = 600  # driver_types.h: cudaErrorNotReady
_COMPARE_BLOCKS, _COMPARE_THREADS = 4096, 256


def _guarded(method: Callable[P, T]) -> Callable[P, T]:
    """Report CUDA's errors as trials' failures. A fault spoils the process; a refusal does not."""

    @functools.wraps(method)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except _ERRORS as error:
            try:
                runtime.deviceSynchronize()
            except _ERRORS:
                raise TrialError("fault", str(error)) from None
            raise TrialError("error", f"{method.__name__}: {error}") from None

    return guarded


def raw_kernel(cubin: bytes, entry: str) -> cupy.RawKernel:
    # CuPy remembers a module by its path, so each gets a new one. It is loaded before that goes.
    with temporary_folder() as folder:
        (folder / "kernel.cubin").write_bytes(cubin)
        return cupy.RawModule(path=str(folder / "kernel.cubin")).get_function(entry)


def _launch_with_attributes(kernel: int, launch: Launch, stream: int, pointers: Any) -> None:
    """CuPy has no cuLaunchKernelEx."""
    from cuda.bindings import driver as cuda

    ids = cuda.CUlaunchAttributeID
    cluster, cooperative, dependent = every = [cuda.CUlaunchAttribute() for _ in range(3)]
    cluster.id = ids.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    cooperative.id = ids.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
    dependent.id = ids.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    cooperative.value.cooperative = dependent.value.programmaticStreamSerializationAllowed = 1
    if launch.cluster:
        size = cluster.value.clusterDim
        size.x, size.y, size.z = launch.cluster
        driver.funcSetAttribute(kernel, _NON_PORTABLE_CLUSTERS, 1)
    attributes = list(compress(every, (launch.cluster, launch.cooperative, launch.dependent)))
    config = cuda.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
    config.sharedMemBytes, config.hStream = launch.shared_bytes, cuda.CUstream(stream)
    config.attrs, config.numAttrs = attributes, len(attributes)
    (status,) = cuda.cuLaunchKernelEx(config, kernel, ctypes.addressof(pointers), 0)
    if int(status):
        raise driver.CUDADriverError(int(status))


class CupyDevice:
    def __init__(self) -> None:
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._result = self.allocate(24)
        self._comparers: dict[str, Any] = {}
        self._module = 0
        self._shared_bytes = 0
        self._carveout: int | None = None

    def allocate(self, size: int) -> int:
        try:
            return runtime.malloc(size)
        except runtime.CUDARuntimeError as error:
            raise CiqError(f"cannot allocate {size >> 20} MB on the GPU: {error}") from None

    @_guarded
    def free(self, address: int) -> None:
        runtime.free(address)

    @_guarded
    def upload(self, address: int, data: NDArray[np.uint8]) -> None:
        self._transfer(address, data.ctypes.data, data.nbytes)

    @_guarded
    def download(self, address: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        self._transfer(data.ctypes.data, address, size)
        return data

    @_guarded
    def copy(self, target: int, source: int, size: int) -> None:
        runtime.memcpyAsync(target, source, size, runtime.memcpyDeviceToDevice, self._stream.ptr)

    @_guarded
    def fill(self, address: int, byte: int, size: int) -> None:
        runtime.memsetAsync(address, byte, size, self._stream.ptr)

    @_guarded
    def compare(self, comparison: Comparison) -> Mismatch:
        c = comparison
        if c.kind not in self._comparers:
            self._comparers[c.kind] = cupy.RawKernel(comparer.source(c.kind), "compare")
        self.fill(self._result, 0, 24)
        blocks = min(_COMPARE_BLOCKS, c.count // _COMPARE_THREADS + 1)
        integers = map(np.uint64, (c.got, c.want, c.count, c.stride))
        limits = np.float64(c.rtol), np.float64(c.atol), np.bool_(c.nan_passes)
        arguments = (*integers, *limits, np.uint64(self._result))
        with self._stream:
            self._comparers[c.kind]((blocks,), (_COMPARE_THREADS,), arguments)
        result = self.download(self._result, 24).view(np.uint64)
        return Mismatch(int(result[0]), int(~result[1]), float(result.view(np.float64)[2]))

    @_guarded
    def load(self, cubin: bytes, entry: str, constants: dict[str, NDArray[np.uint8]]) -> int:
        # cupy.RawModule would keep every module for ever, and remember it by its path.
        self._stream.synchronize()
        previous, self._module, self._shared_bytes = self._module, 0, 0
        self._carveout = None
        if previous:
            driver.moduleUnload(previous)
        self._module = driver.moduleLoadData(cubin)
        for symbol, data in constants.items():
            self.upload(driver.moduleGetGlobal(self._module, symbol), data)
        return driver.moduleGetFunction(self._module, entry)

    def variable(self, symbol: str) -> int | None:
        try:
            return driver.moduleGetGlobal(self._module, symbol)
        except driver.CUDADriverError:
            return None

    def map(self, spans: list[Span]) -> None:
        map_for_good(spans)

    @_guarded
    def launch(self, kernel: int, launch: Launch) -> None:
        if launch.carveout != self._carveout:
            wanted = _NO_PREFERENCE if launch.carveout is None else launch.carveout
            driver.funcSetAttribute(kernel, _CARVEOUT, wanted)
            self._carveout = launch.carveout
        if launch.shared_bytes > self._shared_bytes:
            driver.funcSetAttribute(kernel, _MAX_DYNAMIC_SHARED_SIZE_BYTES, launch.shared_bytes)
            self._shared_bytes = launch.shared_bytes
        pointers = (ctypes.c_char_p * len(launch.parameters))(*launch.parameters)
        if launch.cluster or launch.cooperative or launch.dependent:
            _launch_with_attributes(kernel, launch, self._stream.ptr, pointers)
        else:
            shape = (*launch.grid, *launch.block, launch.shared_bytes)
            driver.launchKernel(kernel, *shape, self._stream.ptr, ctypes.addressof(pointers), 0)

    def tensor_map(self, address: int, tiling: Tiling) -> bytes:
        return encode(address, tiling)

    @_guarded
    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        self._stream.begin_capture()
        enqueue()
        graph = self._stream.end_capture()
        graph.upload(self._stream)
        return _guarded(lambda: graph.launch(self._stream))

    @_guarded
    def mark(self) -> Any:
        return self._stream.record(cupy.cuda.Event())

    @_guarded
    def reached(self, event: Any) -> bool:
        status = runtime.eventQuery(event.ptr)
        if status not in (0, _NOT_READY):
            raise runtime.CUDARuntimeError(status)
        return not status

    @_guarded
    def wait(self, event: Any) -> None:
        event.synchronize()

    @_guarded
    def between(self, first: Any, second: Any) -> float:
        return cupy.cuda.get_elapsed_time(first, second) / 1000

    def now(self) -> float:
        return time.perf_counter()

    def _transfer(self, target: int, source: int, size: int) -> None:
        runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, self._stream.ptr)
        self._stream.synchronize()
