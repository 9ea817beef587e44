"""`ciq nvcc`: what is built holds the instructions that the search built, or the build stops."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
from compiling_support import code, needs_nvcc, needs_nvrtc, nvcc, write
from shipping_support import CIQ, OTHER, SUM, copy_many, of_many, of_sum, point, shell

from ciq.core.errors import CiqError
from ciq.shipping.nvcc import main
from ciq.toolchain.locate import installed

pytestmark = needs_nvcc

CUBIN = ["-cubin", "-arch=sm_90", "sum.cu", "-o", "out.cubin"]
PROGRAM = "int main(int n, char**) { if (n > 9) sum<<<1, 64>>>(0, 0, 0); return 7; }\n"


def build(*arguments):
    """The warnings of a build that must succeed."""
    warnings = []
    assert main([str(installed("nvcc")[0].path), *arguments], warnings.append) == 0
    return warnings


def built():
    return code(Path("out.cubin").read_bytes())


def refused(message, *arguments):
    with pytest.raises(CiqError, match=message):
        build(*arguments)
    assert not Path("out.cubin").exists()


def test_each_kernel_of_a_file_takes_its_own_acf_and_the_others_stay():
    blend, hidden = of_many("blend<float, 4>"), of_many("hidden")
    copy_many()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    flags = [blend.flag("a.acf.json"), "-apply-controls", str(hidden.save("b.acf.json"))]
    assert build(*flags, "-cubin", "-arch=sm_90", "many.cu", "-o", "out.cubin") == []
    assert built() == blend.default | {blend.kernel: blend.code, hidden.kernel: hidden.code}
    assert all(path.read_bytes() == data for path, data in before.items())


def test_an_object_for_several_targets_with_a_response_and_a_dependency_file():
    tuned = of_sum()
    write("a dir/é.cu", '// Moved and commented.\n#include "h.h"\n' + SUM + OTHER)
    write("a dir/h.h", "")
    targets = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=[sm_90,compute_90]"
    write("flags.rsp", f"{targets} -no-compress -lineinfo -t2 -MD -MF k.d -Werror all-warnings")
    flag = tuned.flag("a dir/k.acf.json")
    assert build(flag, "--options-file", "flags.rsp", "-c", "a dir/é.cu", "-o", "k.o") == []
    nvcc("-cubin", "-arch=sm_80", "a dir/é.cu", "-o", "out.cubin")
    data = Path("k.o").read_bytes()
    assert tuned.code in data
    assert tuned.default[tuned.kernel] not in data
    assert all(instructions in data for instructions in built().values())
    rule = Path("k.d").read_text()
    assert rule.startswith("k.o : a\\ dir/é.cu ")
    assert "a\\ dir/h.h" in rule
    assert "a\\ dir/k.acf.json \\\n" in rule


def test_an_executable_whose_kernel_has_a_name_that_nvcc_makes_up():
    text = "namespace {\n%s struct Start { Start() { if (!this) sum<<<1, 64>>>(0, 0, 0); } } s; }"
    tuned = point(write("sum.cu", text % SUM), "sum", {"unroll@sum/loop0": 1})
    write("main.cu", "int main() { return 7; }")
    flags = ["-arch=sm_90", "-no-compress", "-w", "-Xcompiler", "-O0"]
    assert build(tuned.flag(), *flags, "sum.cu", "main.cu", "-o", "app") == []
    data = Path("app").read_bytes()
    assert tuned.code in data
    names = {
        word
        for word in data.split(b"\0")
        if word.startswith(b"_ZN") and word.endswith(b"sumEPKfPfi")
    }
    assert len(names) == 1  # The host registers the symbol that the cubin has.
    shell("./app", status=7)


@pytest.mark.skipif(not shutil.which("make"), reason="no make")
def test_a_makefile_rebuilds_when_the_acf_changes_and_stops_when_it_is_stale():
    tuned = of_sum()
    write("sum.cu", SUM + PROGRAM)
    write(
        "Makefile",
        f"NVCC = {shlex.join(CIQ)} nvcc {tuned.flag()} -arch=sm_90 -no-compress\n"
        "app: sum.o\n\t$(NVCC) $< -o $@\n%.o: %.cu\n\t$(NVCC) -MMD -c $< -o $@\n-include sum.d\n",
    )
    assert shell("make").stderr == ""
    assert tuned.code in Path("app").read_bytes()
    shell("./app", status=7)
    shell("make", "--question")
    tuned.save(target__arch="sm_80")
    assert "ciq: error: " in shell("make", status=2).stderr
    shell("make", "--question", status=1)


@pytest.mark.skipif(not (shutil.which("cmake") and shutil.which("make")), reason="no CMake")
def test_as_the_compiler_launcher_of_cmake():
    tuned = of_sum()
    write("sum.cu", SUM + PROGRAM)
    write(
        "CMakeLists.txt",
        f"""cmake_minimum_required(VERSION 3.18)
        project(app CUDA)
        add_executable(app sum.cu)
        target_include_directories(app PRIVATE .)
        target_compile_options(app PRIVATE -no-compress)
        set_property(TARGET app PROPERTY CUDA_COMPILER_LAUNCHER {" ".join(CIQ)} nvcc {tuned.flag()})
        """,
    )
    compiler = installed("nvcc")[0].path
    env = os.environ | {"LIBRARY_PATH": str(compiler.parents[1] / "lib")}
    settings = [f"-DCMAKE_CUDA_COMPILER={compiler}", "-DCMAKE_CUDA_ARCHITECTURES=90"]
    shell("cmake", "-B", "build", "-DCMAKE_BUILD_TYPE=Release", *settings, env=env)
    assert "ciq:" not in shell("cmake", "--build", "build", env=env).stderr
    assert tuned.code in Path("build/app").read_bytes()


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        (SUM.replace("s = 0", "s = 1"), [], r"stale: sum has changed .*\(changed: sum\)"),
        (SUM.replace("int n", "long n"), [], r"stale: sum has changed"),
        (SUM.replace("sum", "total"), [], "is for the kernel sum, but sum.cu has total"),
        (SUM, ["-arch=sm_80"], "tuned for sm_90, but this is for sm_80$"),
        (SUM, ["-ftz=true"], "not what was measured.*Compare the flags: it was tuned with none"),
        (SUM, ["-rdc=true"], "relocatable device code"),
        (SUM + "oops", [], r"sum\.cu\(9\): error"),
        (SUM, ["--no-such-option"], "Unknown option"),
    ],
    ids=lambda value: "" if isinstance(value, list) else f"{value}"[-12:],
)
def test_a_stale_acf_or_a_bad_build_is_an_error_that_names_the_cause(source, flags, message):
    flag = of_sum().flag()
    write("sum.cu", source)
    arguments = [a for a in CUBIN if not (a.startswith("-arch") and "sm_" in "".join(flags))]
    refused(message, flag, *arguments, *flags)


def test_ptx_output_is_refused():
    flag = of_sum().flag()
    write("sum.cu", SUM)
    refused("compute_90; an ACF needs machine code", flag, "-ptx", *CUBIN[1:])


def test_another_toolchain_is_a_warning():
    tuned = of_sum()
    write("sum.cu", SUM)
    old = {"front_end": "nvcc", "version": "11.1.1", "ptxas": "11.1.1"}
    (warning,) = build(tuned.flag(target__toolchain=old, machine_code="0" * 64), *CUBIN)
    assert "was tuned with nvcc 11.1.1 and ptxas 11.1.1, but this is nvcc 1" in warning
    assert "not what was measured" in warning
    assert built() == {tuned.kernel: tuned.code}


def test_an_acf_that_is_not_applied_is_a_warning():
    tuned = of_sum()
    write("other.cu", OTHER)
    (warning,) = build(tuned.flag(), "-cubin", "-arch=sm_90", "other.cu", "-o", "out.cubin")
    assert warning.endswith("is not applied: sum is not in other.cu")
    write("sum.cu", SUM)
    (warning,) = build(tuned.flag(), "-G", *CUBIN)
    assert "is not applied: -G" in warning


def test_a_kernel_may_have_an_acf_for_each_architecture_but_not_two_for_one():
    hopper, ampere = of_sum(), of_sum(arch="sm_80")
    write("sum.cu", SUM)
    refused("are both for sum", hopper.flag("a.json"), hopper.flag("b.json"), *CUBIN)
    flags = [hopper.flag("a.json"), ampere.flag("b.json"), "-cubin", "-arch=sm_80", *CUBIN[2:]]
    assert build(*flags) == []
    assert built() == {ampere.kernel: ampere.code}


def test_a_tuned_macro_must_be_given_to_the_build():
    config = {"parameter@STEP": 64, "unroll@sum/loop0": 2}
    tuned = point(write("sum.cu", SUM), None, config, params={"STEP": [1, 64]})
    refused("Build with -DSTEP=64", tuned.flag(), *CUBIN)
    assert build(tuned.flag(), "-DSTEP=64", *CUBIN) == []
    assert built() == {tuned.kernel: tuned.code}


def test_an_option_of_ptxas_does_not_spread_to_a_kernel_that_was_added():
    tuned = point(write("sum.cu", SUM), None, {"store_cache": "wt"})
    write("sum.cu", SUM + OTHER)
    refused("sets store_cache, which would also change the kernel other", tuned.flag(), *CUBIN)
    assert build(tuned.flag(promises__whole_module=True), *CUBIN) == []
    assert built()[tuned.kernel] == tuned.code


def test_a_moved_assert_is_a_warning():
    text = "#include <cassert>\n" + SUM.replace("float s", "assert(n); float s")
    tuned = point(write("sum.cu", text), None, {"unroll@sum/loop0": 1})
    write("sum.cu", "// New.\n" + text)
    (warning,) = build(tuned.flag(), *CUBIN)
    assert "the line number of an assert" in warning


@needs_nvrtc
def test_an_acf_from_nvrtc_finds_its_sites_although_macros_renumber_them():
    text = SUM.replace("  float s = 0;", "  float s = 0;\n  TWICE")
    text = "#define TWICE for (int k = 0; k < 2; ++k) s += k;\n" + text.replace("TWICE", "TWICE;")
    tuned = point(write("sum.cu", text), None, {"unroll@sum/loop0": 1}, compiler="nvrtc")
    (warning,) = build(tuned.flag(), *CUBIN)
    assert "was tuned with nvrtc" in warning
    assert len(built()[tuned.kernel]) == len(tuned.code) < len(tuned.default[tuned.kernel])
    write("sum.cu", text.replace("k < 2", "k < 3"))
    Path("out.cubin").unlink()
    refused("changed: TWICE", tuned.flag(), *CUBIN)


def test_a_macro_that_the_search_did_not_have_is_named():
    flag = of_sum().flag()
    write("sum.cu", SUM)
    refused(r"changed: sum\).*not tuned with: STEP\.", flag, "-DSTEP=2", *CUBIN)


def test_flags_from_nvccs_variables_are_taken(monkeypatch):
    tuned = of_sum()
    write("sum.cu", SUM)
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DUNUSED -w")
    assert build(tuned.flag(), *CUBIN) == []
    assert built()[tuned.kernel] == tuned.code


def test_a_compiler_cache_before_nvcc_is_refused():
    with pytest.raises(CiqError, match="ccache cannot stand between ciq and nvcc"):
        main([of_sum().flag(), "/usr/bin/ccache", "/usr/local/cuda/bin/nvcc", *CUBIN], print)


def test_a_kernel_that_prints_its_file_name_may_be_built_by_another_path():
    check = '#include <cstdio>\n#define CHECK(c) if (!(c)) printf(__FILE__ ": %s\\n", __FILE__)\n'
    text = check + SUM.replace("float s = 0;", "float s = 0; CHECK(n > 0);")
    tuned = point(write("first é/sum.cu", text), None, {"unroll@sum/loop0": 8})
    write("sum.cu", text)
    assert build(tuned.flag(), *CUBIN) == []
    assert built()[tuned.kernel] == tuned.code
    Path("out.cubin").unlink()
    write("sum.cu", text.replace(": %s", "! %s"))
    refused("changed: sum", tuned.flag(), *CUBIN)
