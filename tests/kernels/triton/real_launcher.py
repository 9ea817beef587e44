"""Prints one launch as Triton's compiled launcher hands it to the driver, and as ciq's bench would.

This is a program, since recording_driver.c takes the driver's place for good. A pointer is printed
as its alignment and the bytes that it points to.
"""

import ctypes
import json
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from fake_gpu import FakeDevice
from triton.backends.nvidia.driver import CudaLauncher, CudaUtils
from triton_cases import everything, scaled
from triton_support import FakeDriver, built, instructions, language_of, prepared, shipped

import ciq
from ciq.kernels.triton.captured.swap import Swap
from ciq.kernels.triton.captured.swapping import Swapper
from ciq.measure.arena import Arena
from ciq.measure.tensors import TensorArguments
from ciq.ptx.entry import slots

library = ctypes.CDLL("./libcuda.so.1", ctypes.RTLD_GLOBAL)
driver = FakeDriver()
driver.launcher_cls = CudaLauncher
if not triton.__version__.startswith("3.6."):  # One launcher for all kernels is among the utils.
    driver.utils = SimpleNamespace(**vars(CudaUtils()) | vars(driver.utils))
triton.runtime.driver.set_active(driver)

tensors = torch.rand(128).bfloat16(), torch.rand(128).to(torch.float8_e4m3fn), torch.rand(400)[3::3]
numbers = 1, 32, -7, 1 << 40, True, 0.1, 0.1, 0.1, 0.1, -3
call = [*tensors, None, (torch.rand(128), 3), *numbers, tl.float32, scaled]
job = prepared(ciq.TritonKernel(everything, grid=(3, 2), args=call, params={"num_warps": [2]}))
sizes = [slot.size for slot in slots(language_of(job).untouched().entry)]
POINTERS = 4


def described(shape, cubin, arguments, read):
    addresses = [int.from_bytes(pointer, "little") for pointer in arguments[:POINTERS]]
    pointed = [f"{address % 16} {read(address, 128).hex()}" for address in addresses]
    return {
        **dict(zip(("grid", "block", "shared"), shape, strict=True)),
        "code": instructions(cubin, "everything").hex(),
        "arguments": [*pointed, *(value.hex() for value in arguments[POINTERS:-2]), "", ""],
    }


@ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint), ctypes.POINTER(ctypes.c_void_p))
def on_launch(config, pointers):
    arguments = [ctypes.string_at(pointers[at], size) for at, size in enumerate(sizes)]
    assert arguments[-2:] == [bytes(8)] * 2
    shape = config[0:3], config[3:6], config[6]
    launches.append(described(shape, driver.cubins[-1], arguments, ctypes.string_at))


launches = []
ctypes.c_void_p.in_dll(library, "on_launch").value = ctypes.cast(on_launch, ctypes.c_void_p).value
own = everything[(3, 2)](*call, num_warps=2)
ciq.load_kernel(shipped(job)[0], everything)[(3, 2)](*call)
assert launches[0] == launches[1]

compiled, language = job.builder.compile(job.pack(built(job, num_warps=1)[0]))
facts = {"even": 32}, {"huge": 1024}, [[3, 2, 1]], [], [], [], "", {}
swap = Swap("everything", own.hash, *facts, language.lowered.metadata, compiled.cubin)
Path("k.swap").write_bytes(swap.encode())
Swapper([Path("k.swap")]).enter_triton()
everything.device_caches.clear()
everything[(3, 2)](*call, num_warps=2)
changed = {"block": [32, 1, 1], "code": instructions(compiled.cubin, "everything").hex()}
assert launches[2] == launches[0] | changed

runnable, device = built(job)[1].artifact, FakeDevice()
(launch,) = runnable.launches
packed = (
    Arena(device, TensorArguments(language_of(job).handle.open().passed(call), 256), 1)
    .bind(launch, 0)
    .parameters
)
assert list(map(len, packed)) == sizes
shape = launch.grid, launch.block, launch.shared_bytes
ours = described(shape, runnable.cubin, packed, lambda *span: device.download(*span).tobytes())
print(json.dumps([launches[0], ours]))
