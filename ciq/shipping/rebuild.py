"""Rebuilding an ACF to a checked cubin from its source file, and loading it in Python."""

import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ciq.acf.model import Acf
from ciq.acf.staleness import Tuned, TunedTriton, check_arch
from ciq.acf.trust import check_text, trusted_flags
from ciq.controls.family import Tools
from ciq.core.architectures import runs_on
from ciq.core.cleanup import temporary_folder
from ciq.core.errors import CiqError, TrialError, as_path
from ciq.kernels.compiler import Compiler
from ciq.kernels.cuda.language import CudaLanguage
from ciq.kernels.triton import versions
from ciq.measure import hardware
from ciq.ptx import names
from ciq.shipping.apply import Applied, Source, absent, apply, by_itself, other_ptxas, select
from ciq.toolchain import binary_controls
from ciq.toolchain.cache import StageCache
from ciq.toolchain.choose import choose, loadable
from ciq.toolchain.front_end import include_folders
from ciq.toolchain.locate import installed
from ciq.toolchain.nvcc import Nvcc
from ciq.toolchain.ptxas import Compiled


@dataclass(frozen=True)
class Rebuilt:
    """`tuned` and `default` each have a `cubin` and the kernel's symbol in it, `entry`.

    The default has the ACF's macros and template arguments, but none of its controls. `exact` says
    that the machine code is what was measured; if it is not, `warnings` say why.
    """

    acf: Acf
    tuned: Compiled
    default: Compiled
    exact: bool
    warnings: list[str]


@dataclass(frozen=True)
class Setup:
    """How to rebuild. By default, as the ACF was tuned.

    `flags` replace the ACF's own, of which only harmless ones are taken, and may name NVIDIA's
    controls files with `--apply-controls`. Relative paths in them start at `cwd`. `compiler` is
    "nvcc", "nvrtc" or the path of an nvcc. `arch` and `driver` are those of the GPU at hand.
    """

    flags: Sequence[str] | None = None
    compiler: str | None = None
    cwd: Path | None = None
    arch: str | None = None
    driver: str | None = None


def rebuild(acf: Acf | Path, source: Path, setup: Setup | None = None) -> Rebuilt:
    """Build a .cu or .ptx file under an ACF. A stale ACF is a CiqError that says why."""
    with rebuilding(Tuned.of(acf), source, setup or Setup()) as (applied, _, _):
        default = applied.compiler.compile({})
        return Rebuilt(
            applied.tuned.acf, applied.compiled, default, applied.exact, applied.warnings
        )


def find_source(acf: Path) -> Path:
    """The file with the name that an ACF records: the one in its run's record, or else one in the
    working directory or beside the ACF."""
    name = Path(Tuned.of(acf).target.source).name
    places = [Path(name), acf.parent / name]
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        folder = acf.absolute().parents[1]
        record = json.loads((folder / "run.json").read_bytes())
        if acf.absolute().parent.name == "front":
            recorded = folder / record["environment"]["recipe"]["source"]
            places.insert(0, Path(os.path.normpath(recorded)))
    for place in places:
        if place.name == name and os.path.isfile(place):
            return place
    raise CiqError(f"{acf} was tuned from {name}, which is not here; name that file")


@contextmanager
def rebuilding(
    tuned: Tuned, file: Path, setup: Setup
) -> Iterator[tuple[Applied, Source, list[str]]]:
    """The checked build, its source and its base flags. Its compiler works within the block."""
    target, cwd = tuned.target, setup.cwd or Path.cwd()
    in_family = setup.arch and target.arch.endswith("f") and runs_on(target.arch, setup.arch)
    if setup.arch and setup.arch != target.arch.rstrip("af") and not in_family:
        check_arch(tuned, [setup.arch])
    if not file.is_file():
        raise CiqError(f"no such file: {file}")
    files, flags = binary_controls.split(setup.flags or ())
    if setup.flags is None or (files and not flags):
        flags = trusted_flags(tuned)
    given = {flag[2:].partition("=")[0] for flag in flags if flag.startswith("-D")}
    defines = {name: value for name, value in target.defines.items() if name not in given}
    # The demangler numbers lambdas and parameters, as in `{lambda(float)#1}`.
    check_text(tuned, [re.sub(r"#\d+}", "}", target.kernel), *defines.values()])
    source = Source(Path(os.path.abspath(file)), include_folders(flags, cwd), target.defines)
    program = setup.compiler or _as_tuned(tuned, setup.driver)
    front_end = choose(source.path, target.arch, flags, cwd, program, setup.driver)
    others = {v: t for v, t in other_ptxas(tuned).items() if loadable(v, setup.driver)}
    if not isinstance(front_end, Nvcc) and not others:  # Any ptxas goes with these front ends.
        alike = (t for t in installed("ptxas") if t.version == target.toolchain.ptxas)
        able = (t for t in alike if front_end.name == "ptx" or t.release >= front_end.ptxas.release)
        front_end.ptxas = next(
            (t for t in able if loadable(t.version, setup.driver)), front_end.ptxas
        )
    with temporary_folder() as folder:
        cache = StageCache(folder)
        tools = Tools(others, binary_controls.by_hash(cwd / f for f in files))
        language = CudaLanguage(front_end, target.kernel, defines, arch=target.arch, cache=cache)
        try:
            if not select(tuned, language) and not _instantiate(tuned, language):
                raise absent(tuned, language, source)
            yield by_itself(apply(tuned, Compiler(language, tools), source)), source, flags
        except TrialError as error:
            raise CiqError(f"the default build failed: {error.reason}") from None


def _as_tuned(tuned: Tuned, driver: str | None) -> str:
    then = tuned.target.toolchain
    if then.front_end != "nvcc":
        return "nvrtc"  # A PTX file needs no compiler.
    alike = (
        t for t in installed("nvcc") if t.version == then.version and loadable(t.version, driver)
    )
    return next((str(found.path) for found in alike), "nvcc")


def _instantiate(tuned: Tuned, language: CudaLanguage) -> bool:
    """As in the search, a template need not be instantiated by its file."""
    outline = language.outline()
    if "<" not in language.kernel or not (outline and outline.kernels):
        return False
    check_text(tuned, [language.kernel])
    language.instantiate = True
    return bool(names.matching(language.kernel, language.module().entries))


def load_kernel(
    acf: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    source: Any = None,
    *,
    flags: Sequence[str] | None = None,
    fallback: bool = False,
) -> Any:
    """Rebuild an ACF for this GPU, check its machine code, and return a kernel to launch.

    A CUDA kernel becomes a `cupy.RawKernel`. `source` is its .cu or .ptx, by default the one that
    was tuned. `flags` are the base flags, by default the ACF's.

    For a Triton kernel, `source` is the `@triton.jit` function, and the result is launched as that
    is. It is built and checked at its first launch. With `fallback`, a launch that the ACF does not
    fit warns, and goes to the untuned kernel. `acf` may be a list, of which each launch takes the
    one that was tuned on the nearest sizes.

    A stale ACF raises CiqError, and another toolchain warns.
    """
    if not (source is None or isinstance(source, str | os.PathLike)):
        several = isinstance(acf, list | tuple) and acf
        tuned = [TunedTriton.of(as_path("acf", each)) for each in several or [acf]]
        if flags is not None:
            raise CiqError("flags are for CUDA kernels; a Triton launch takes ptx_options")
        try:
            from ciq.shipping.triton_kernel import TunedKernel
        except ImportError as error:
            raise CiqError(versions.needed(error)) from None
        return TunedKernel(tuned, source, fallback)
    Tuned.of(path := as_path("acf", acf))
    if fallback:
        raise CiqError("fallback is for Triton kernels")
    try:
        gpu = hardware.find_gpu()
    except CiqError as error:
        raise CiqError(f"a kernel can only be loaded on a GPU, and {error}") from None
    file = find_source(path) if source is None else Path(source)
    rebuilt = rebuild(path, file, Setup(flags, arch=gpu.arch, driver=gpu.driver))
    for warning in rebuilt.warnings:
        warnings.warn(warning, stacklevel=2)
    return gpu.raw_kernel(rebuilt.tuned.cubin, rebuilt.tuned.entry)
