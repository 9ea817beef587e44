"""Whether a kernel can be tuned, and from what."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from ciq.capture import images
from ciq.capture.recorder import capture
from ciq.capture.sources import CompileCommands
from ciq.core.errors import CiqError

THROUGH_NVRTC = """
import ctypes
from cuda.bindings import nvrtc
source = b'#include "k.h"\\nextern "C" __global__ void spin(long long n) { __nanosleep(n * K); }'
_, program = nvrtc.nvrtcCreateProgram(source, b"spin.cu", 1, [b"#define K 2"], [b"k.h"])
nvrtc.nvrtcCompileProgram(program, 2, [b"-arch=sm_90", b"--no-cache"])
cubin = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
nvrtc.nvrtcGetCUBIN(program, cubin)
"""
THROUGH_NVJITLINK = """
import ctypes
from cuda.bindings import nvjitlink, nvrtc
source = b'extern "C" __global__ void spin(long long n) { __nanosleep(n); }'
_, program = nvrtc.nvrtcCreateProgram(source, b"spin.cu", 0, [], [])
nvrtc.nvrtcCompileProgram(program, 2, [b"-arch=sm_90", b"-dlto"])
code = b" " * nvrtc.nvrtcGetLTOIRSize(program)[1]
nvrtc.nvrtcGetLTOIR(program, code)
link = nvjitlink.create(2, ["-arch=sm_90", "-lto"])
nvjitlink.add_data(link, nvjitlink.InputType.LTOIR, code, len(code), "spin")
nvjitlink.complete(link)
cubin = bytearray(nvjitlink.get_linked_cubin_size(link))
nvjitlink.get_linked_cubin(link, cubin)
cubin = bytes(cubin)
"""
LAUNCHING = """
driver, module, function = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
driver.cuModuleLoadData(ctypes.byref(module), cubin)
driver.cuModuleGetFunction(ctypes.byref(function), module, b"spin")
n = ctypes.c_longlong(1000)
driver.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, None, ctypes.byref(ctypes.pointer(n)), None)
"""


@pytest.mark.parametrize("loading", ["embedded=0", "load=kernels.fatbin", "heap=kernels.ptx"])
def test_ptx_is_found(bench, loading):
    captured, _ = bench.capture(f"start {loading} launch=1 print")
    kernel = captured.kernel("scale")
    assert kernel.tunable_from == "ptx"
    assert b".entry scale(" in captured.code(kernel.code.ptx)


def test_an_embedded_module_ends_where_the_next_begins(fake, built):
    captured, _ = fake.capture("start embedded=0 launch=1")
    assert captured.code(captured.kernels[0].code.image) == built["kernels.fatbin"].read_bytes()


@pytest.mark.parametrize(
    ("loading", "reason"),
    [
        ("embedded=1", "has no PTX"),
        ("heap=kernels.cubin", "has no PTX"),
        ("heap=kernels.fatbin", "cannot keep"),
    ],
)
def test_a_kernel_without_code_is_timed_and_not_saved(fake, loading, reason):
    (kernel,) = fake.capture(f"start {loading} launch=1")[0].kernels
    assert kernel.seconds and not kernel.samples and reason in kernel.obstacle
    assert not list(Path("captured/code").iterdir())


def test_the_compile_command_is_the_one_whose_output_holds_the_module(fake, built):
    entries = [
        {"directory": str(built.folder), "file": f"{name}.cu", "command": f"nvcc -o {name}.fatbin"}
        for name in ("missing", "kernels", "no_ptx")
    ]
    entries[0]["command"] += " --options-file gone.rsp"
    entries[2]["command"] = "ccache " + entries[2]["command"]
    Path("commands.json").write_text(json.dumps(entries), encoding="utf-8-sig")
    captured, _ = fake.capture("start embedded=1 launch=1", compile_commands=Path("commands.json"))
    kernel = captured.kernel("scale")
    assert (kernel.tunable_from, Path(kernel.code.source.file).name) == ("source", "no_ptx.cu")
    assert kernel.code.source.arguments == ["nvcc", "-o", "no_ptx.fatbin"]
    assert list(captured.launch(kernel.samples[0]).variables) == ["bias"]


@pytest.mark.parametrize("text", ["", "{}", '[{"file": "a.cu"}]'])
def test_a_bad_compile_database_is_named(text):
    Path("commands.json").write_text(text)
    with pytest.raises(CiqError, match=r"commands\.json is not a compile database"):
        CompileCommands(Path("commands.json"))


def test_nvrtc_input_is_kept(fake):
    captured = capture([sys.executable, "-c", THROUGH_NVRTC + LAUNCHING], Path("captured"))
    code = captured.kernel("spin").code
    assert (code.source.name, code.source.options) == ("spin.cu", ["-arch=sm_90", "--no-cache"])
    assert code.source.headers == {"k.h": "#define K 2"} and "__nanosleep" in code.source.source
    assert b"nanosleep" in captured.code(code.ptx)


def test_the_ptx_behind_an_optimised_link_is_kept(fake):
    try:
        load_nvidia_dynamic_lib("nvJitLink")
    except DynamicLibNotFoundError:
        pytest.skip("nvJitLink is not installed")
    captured = capture([sys.executable, "-c", THROUGH_NVJITLINK + LAUNCHING], Path("captured"))
    kernel = captured.kernel("spin")
    assert not kernel.code.source and b"nanosleep" in captured.code(kernel.code.ptx)


def test_the_code_of_nvidias_libraries_is_left_alone(fake, built):
    """The program's own code, in a library with such a name."""
    shutil.copy(built["program.so"], "libcublas.so.13")
    Path("empty.c").touch()
    subprocess.run(["gcc", "empty.c", "./libcublas.so.13", "-o", "program"], check=True)
    captured = capture(["./program", "start", "embedded=0", "launch=1"], Path("captured"))
    (kernel,) = captured.kernels
    assert kernel.seconds and kernel.obstacle == "it is NVIDIA's (libcublas)"
    assert not list(Path("captured").glob("*/*"))


def test_variables_are_read_from_ptx():
    ptx = """
.visible .const .align 4 .b8 table[16] = {1, 2};
.global .attribute(.managed) .align 4 .u32 _ZZ1fvE5count;
.global .align 1 .b8 $str$1[3] = {37, 100};
.entry f(.param .u64 .ptr .global .align 4 p) {
    ld.global.u32 %r1, [%rd1];
}"""
    assert images.variables(b"", ptx) == ["table", "_ZZ1fvE5count"]


def test_the_newest_ptx_that_the_gpu_runs_is_taken():
    texts = [f".target sm_{arch}\n.entry k()" for arch in ("75", "80", "90a", "120")]
    assert [images.ptx_for(texts, "k", arch) for arch in (70, 90, 100)] == [
        None,
        texts[2],
        texts[1],
    ]
    assert images.ptx_for([".target sm_75\n.entry k2()"], "k", 90) is None
