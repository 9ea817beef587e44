"""Building the test programs, and running them under the preloaded libraries."""

import fcntl
import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from ciq.capture import library
from ciq.capture.plan import encode
from ciq.capture.recorder import capture
from ciq.toolchain.locate import installed

HERE = Path(__file__).parent
PROGRAMS = HERE / "programs"


class Built:
    """Each file is built when it is first asked for, once for all of pytest's workers."""

    def __init__(self, folder):
        self.folder = folder
        self.nvcc = installed("nvcc")[0].path

    def __getitem__(self, name):
        path = self.folder / name
        with open(self.folder / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                subprocess.run([*self._command(name), "-o", name], cwd=self.folder, check=True)
        return path

    def _command(self, name):
        nvcc = [self.nvcc, "-arch=sm_90"]
        toolkit = Path(self.nvcc).parent.parent
        if not (toolkit / "include/cuda.h").exists():  # nvcc is a script that runs the real one.
            toolkit = Path("/usr/local/cuda")
        gcc = ["gcc", f"-I{toolkit}/include", "-pthread"]
        match name.split("-"):
            case ["kernels.ptx"]:
                return [*nvcc, "-ptx", PROGRAMS / "kernels.cu"]
            case ["kernels.fatbin"]:
                return [*nvcc, "-fatbin", self["kernels.ptx"]]
            case ["no_ptx.fatbin"]:
                return [
                    self.nvcc,
                    "-fatbin",
                    "-gencode=arch=compute_90,code=sm_90",
                    self["kernels.ptx"],
                ]
            case ["kernels.cubin"]:
                return [*nvcc, "-cubin", self["kernels.ptx"]]
            case ["replacement.cubin"]:
                return [*nvcc, "-cubin", "-DOFFSET=2", "-x", "cu", PROGRAMS / "scale.cuh"]
            case ["tour", cudart]:
                runtime = [f"-cudart={cudart}", f"-Xlinker=-rpath={toolkit}/lib64:{toolkit}/lib"]
                return [*nvcc, "-std=c++20", *runtime, PROGRAMS / "tour.cu"]
            case ["empty", sanitizer]:
                (self.folder / f"{name}.c").write_text("int main(void) { return 0; }")
                return ["gcc", f"-fsanitize={sanitizer}", f"{name}.c"]
            case ["libcuda.so.1"]:
                linking = ["-shared", "-fPIC", "-Wl,-Bsymbolic,-soname,libcuda.so.1"]
                return [*gcc, *linking, HERE / "fake_driver.c"]
            case ["program" | "program.so", *sanitizers]:
                self["kernels.fatbin"], self["no_ptx.fatbin"]
                flags = [f"-fsanitize={each}" for each in sanitizers]
                flags += ["-shared", "-fPIC"] if name.endswith(".so") else []
                return [*gcc, *flags, PROGRAMS / "driver_program.c", self["libcuda.so.1"], "-ldl"]
        raise KeyError(name)


def equal(offset, value):
    """The masks of a guard on a parameter's value."""
    return {offset + at: (0xFF, byte) for at, byte in enumerate(value)}


def written(swaps):
    for number, swap in enumerate(swaps):
        Path(f"{number}.swap").write_bytes(encode(swap))
    return [Path(f"{number}.swap") for number in range(len(swaps))]


@cache
def why_unusable(built, sanitizer):
    """Some containers' random address layouts break a sanitizer, and only in some runs."""
    try:
        program = built[f"empty-{sanitizer}"]
        for _ in range(20):
            quiet = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "atexit_sleep_ms=0"}
            subprocess.run([program], env=quiet, stderr=subprocess.DEVNULL, timeout=20, check=True)
    except subprocess.SubprocessError as error:
        return f"the {sanitizer} sanitizer fails here, even on an empty program: {error}"
    return None


@dataclass
class Bench:
    """driver_program.c, with the fake driver under a sanitizer or with the real one."""

    built: Built
    sanitizer: str | None
    capfd: object

    def _require_sanitizer(self):
        if self.sanitizer and (reason := why_unusable(self.built, self.sanitizer)):
            pytest.skip(reason)

    def library(self, kind):
        self._require_sanitizer()
        quick = ["-O0", "-include", str(HERE / "tail_call.h"), f"-fsanitize={self.sanitizer}"]
        with open(self.built.folder / f"{kind}-{self.sanitizer}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return library.build(kind, quick if self.sanitizer else [])

    def command(self, steps):
        """`load=FILE` and `heap=FILE` name built files."""
        self._require_sanitizer()
        program = self.built[f"program-{self.sanitizer}" if self.sanitizer else "program"]
        words = [word.partition("=") for word in steps.split()]
        return [str(program)] + [
            f"{step}={self.built[value] if step in ('load', 'heap') else value}"
            for step, _, value in words
        ]

    def capture(self, steps, **settings):
        """The capture, and the numbers that the program printed. It must report nothing else."""
        shutil.rmtree("captured", ignore_errors=True)
        command, preload = self.command(steps), self.library("record")
        self.capfd.readouterr()
        captured = capture(command, Path("captured"), preload=preload, **settings)
        printed = self.capfd.readouterr()
        assert not printed.err
        return captured, list(map(int, printed.out.split()))

    def swap(self, steps, swaps):
        """The numbers that the program printed under this plan, and ciq's report."""
        variables = {**os.environ, **library.preloading(self.library("swap"))}
        if swaps is not None:
            variables["CIQ_PLAN"] = ":".join(map(str, written(swaps)))
        done = subprocess.run(self.command(steps), env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return list(map(int, done.stdout.split())), done.stderr
