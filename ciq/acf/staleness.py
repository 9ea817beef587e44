"""What makes an ACF stale, each with a message that names the difference."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from ciq.acf.fingerprint import Fingerprint
from ciq.acf.model import Acf, CudaTarget, KernelTarget, TritonTarget
from ciq.core.errors import CiqError
from ciq.toolchain import binary_controls
from ciq.toolchain.front_end import read_file
from ciq.toolchain.ptxas import Compiled

_MOST_NAMED = 5

T = TypeVar("T", bound=KernelTarget, covariant=True)


@dataclass(frozen=True)
class Named(Generic[T]):
    """A kernel's ACF, and what to call it in messages."""

    name: str
    acf: Acf
    target: T


class Tuned(Named[CudaTarget]):
    @classmethod
    def of(cls, acf: Acf | Path) -> "Tuned":
        name, acf = _read(acf)
        if isinstance(acf.target, TritonTarget):
            raise CiqError(
                f"{name} is the ACF of a Triton kernel, which only Triton compiles and launches; "
                f"apply it in Python, with ciq.load_kernel(acf, {acf.target.kernel})"
            )
        if not isinstance(acf.target, CudaTarget):
            raise CiqError(f"{name} is not the ACF of a CUDA kernel")
        if acf.swap:
            raise CiqError(
                f"{name} is for ciq run, which tests each launch first; for a build, take the "
                "run's ACF that ends in -build.acf.json"
            )
        return cls(name, acf, acf.target)


class TunedTriton(Named[TritonTarget]):
    @classmethod
    def of(cls, acf: Acf | Path) -> "TunedTriton":
        name, acf = _read(acf)
        if not isinstance(acf.target, TritonTarget):
            raise CiqError(f"{name} is not the ACF of a Triton kernel")
        if acf.swap and acf.promises.assume:
            raise CiqError(f"{name} is for ciq run, which first tests that no tensors overlap")
        return cls(name, acf, acf.target)


def _read(acf: Acf | Path) -> tuple[str, Acf]:
    return (str(acf), Acf.read(acf)) if isinstance(acf, Path) else ("the ACF", acf)


def read_controls(files: Sequence[Path]) -> tuple[list[Tuned], dict[str, Path]]:
    """ciq's ACFs among some files, and the others, which are taken for NVIDIA's, by hash."""
    if folders := [file for file in files if file.is_dir()]:
        raise CiqError(f"{folders[0]} is a folder; a build names one ACF, such as those in front/")
    ours = [f for f in files if f.suffix == ".json" or b'"ciq-acf"' in read_file(f)]
    theirs = binary_controls.by_hash(file for file in files if file not in ours)
    return [Tuned.of(file) for file in dict.fromkeys(ours)], theirs


def check_arch(tuned: Named[KernelTarget], archs: Collection[str]) -> None:
    if tuned.target.arch not in archs:
        only_ptx = all(arch.startswith("compute_") for arch in archs)
        raise CiqError(
            f"{tuned.name} was tuned for {tuned.target.arch}, but this is for "
            + ", ".join(sorted(archs))
            + ("; an ACF needs machine code, and `ciq export` gives the PTX" if only_ptx else "")
        )


def check_tokens(tuned: Named[KernelTarget], found: Fingerprint, macros: Mapping[str, str]) -> None:
    """`macros` are those that the build defines on its command line."""
    target = tuned.target
    defines = target.defines if isinstance(target, CudaTarget) else {}
    lacking = [f"-D{n}={v}" for n, v in defines.items() if macros.get(n) != v]
    # NVRTC's hash is of the source before the preprocessor, so it says nothing of macros.
    if found.tokens == target.tokens and not (lacking and target.toolchain.front_end == "nvrtc"):
        return
    before, now = (target.parts, found.parts) if target.parts and found.parts else ({}, {})
    kinds = {
        "changed": [name for name in now if name in before and now[name] != before[name]],
        "new": [name for name in now if name not in before],
        "gone": [name for name in before if name not in now],
    }
    # Operators outside a class share a part that has no name.
    kinds = {kind: [n.replace("...", "operators") for n in names] for kind, names in kinds.items()}
    named = "; ".join(f"{kind}: {_listed(names)}" for kind, names in kinds.items() if names)
    remedy = f"Build with {_printable(lacking)}, as it was tuned" if lacking else "Tune it again"
    if not lacking and isinstance(target, CudaTarget) and (added := _added(target, macros)):
        remedy += f", unless the cause is a macro that it was not tuned with: {_listed(added)}"
    raise CiqError(
        f"{tuned.name} is stale: {target.kernel} has changed since it was tuned"
        + (f" ({named})" if named else "")
        + f". {remedy}."
    )


def check_launch(
    tuned: TunedTriton, arguments: Mapping[str, str], options: Mapping[str, str]
) -> None:
    """Triton compiles other code for a launch that it specialises otherwise."""
    pairs = (tuned.target.arguments, arguments), (tuned.target.options, options)
    found = [
        f"{name} was {then.get(name, 'not set')}, and is {now.get(name, 'not set')}"
        for then, now in pairs
        for name in {**then, **now}
        if then.get(name) != now.get(name)
    ]
    if found:
        raise CiqError(
            f"{tuned.name} was tuned for another specialisation of {tuned.target.kernel}: "
            + "; ".join(dict.fromkeys(found))
        )


def must_repeat(
    tuned: Named[KernelTarget], compiled: Compiled, front_end: str, version: str
) -> bool:
    """False where another toolchain, or the line number of an assert, explains other code."""
    then = tuned.target.toolchain
    before = _toolchain(then.front_end, then.version, then.ptxas)
    asserts = any(i.name == "__assertfail" for i in compiled.module.reached_from(compiled.entry))
    return before == _toolchain(front_end, version, compiled.ptxas.version) and not asserts


def check_code(
    tuned: Named[KernelTarget],
    compiled: Compiled,
    front_end: str,
    version: str,
    unhashed: Sequence[str] = (),
) -> list[str]:
    """Warnings. Other machine code is an error, unless the toolchain or an assert explains it.

    `unhashed` names the kernel's source that the ACF has no hash of.
    """
    target, then = tuned.target, tuned.target.toolchain
    before = _toolchain(then.front_end, then.version, then.ptxas)
    now = _toolchain(front_end, version, compiled.ptxas.version)
    same = compiled.machine_code == tuned.acf.machine_code
    differs = f"the machine code of {target.kernel} is not what was measured"
    if before != now:
        outcome = "the machine code is the same" if same else differs
        return [f"{tuned.name} was tuned with {before}, but this is {now}; {outcome}"]
    if same:
        return []
    if not must_repeat(tuned, compiled, front_end, version):
        return [f"{tuned.name}: {differs}, perhaps only in the line number of an assert"]
    hint = "Compare Triton's environment variables, and any hook on its stages."
    if isinstance(target, CudaTarget):
        hint = (
            f"Compare the flags: it was tuned with {_printable(target.flags) or 'none'}. Library "
            "headers, and the layout of the file's other variables, also count."
        )
    if unhashed:
        raise CiqError(
            f"{tuned.name} is stale: {differs}. Its template arguments bring in "
            f"{_listed(list(unhashed))}; if that was edited, or anything that it uses, tune it "
            f"again. {hint}"
        )
    raise CiqError(
        f"{tuned.name} is stale: {differs}, though its source and the toolchain are the same. "
        + hint
    )


def _added(target: CudaTarget, macros: Mapping[str, str]) -> list[str]:
    """The user's macros that the search did not have. nvcc defines some of its own."""
    given = {word.removeprefix("-D").partition("=")[0] for word in target.flags}
    known = {*given, *target.defines, "CUDA_DOUBLE_MATH_FUNCTIONS"}
    return [_printable([name]) for name in macros if name not in known and name[:2] != "__"]


def _toolchain(front_end: str, version: str, ptxas: str) -> str:
    return f"ptxas {ptxas}" if front_end == "ptx" else f"{front_end} {version} and ptxas {ptxas}"


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")


def _printable(words: Sequence[str]) -> str:
    return "".join(c if c.isprintable() else "?" for c in shlex.join(words))
