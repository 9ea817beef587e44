"""What makes an ACF stale, each with a message that names the difference."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ciq.controls import binary
from ciq.controls.acf import Acf, CudaTarget
from ciq.controls.compiler import Compiled, Fingerprint
from ciq.core.errors import CiqError
from ciq.toolchain.front_end import FrontEnd, read_file

_MOST_NAMED = 5


@dataclass(frozen=True)
class Tuned:
    """A CUDA kernel's ACF, and what to call it in messages."""

    name: str
    acf: Acf
    target: CudaTarget

    @classmethod
    def of(cls, acf: Acf | Path) -> "Tuned":
        name, acf = (str(acf), Acf.read(acf)) if isinstance(acf, Path) else ("the ACF", acf)
        if not isinstance(acf.target, CudaTarget):
            raise CiqError(f"{name} is not the ACF of a CUDA kernel")
        return cls(name, acf, acf.target)


def read_controls(files: Sequence[Path]) -> tuple[list[Tuned], dict[str, Path]]:
    """ciq's ACFs among some files, and the others, which are taken for NVIDIA's, by hash."""
    ours = [f for f in files if f.suffix == ".json" or b'"ciq-acf"' in read_file(f)]
    theirs = binary.by_hash(file for file in files if file not in ours)
    return [Tuned.of(file) for file in dict.fromkeys(ours)], theirs


def check_arch(tuned: Tuned, archs: Collection[str]) -> None:
    if tuned.target.arch not in archs:
        only_ptx = all(arch.startswith("compute_") for arch in archs)
        raise CiqError(
            f"{tuned.name} was tuned for {tuned.target.arch}, but this is for "
            + ", ".join(sorted(archs))
            + ("; an ACF needs machine code, and `ciq export` gives the PTX" if only_ptx else "")
        )


def check_tokens(tuned: Tuned, found: Fingerprint, macros: Mapping[str, str]) -> None:
    """`macros` are those that the build defines on its command line."""
    target = tuned.target
    lacking = [f"-D{n}={v}" for n, v in target.defines.items() if macros.get(n) != v]
    # NVRTC's hash is of the source before the preprocessor, so it says nothing of macros.
    if found.tokens == target.tokens and not (lacking and target.toolchain.front_end == "nvrtc"):
        return
    before, now = (target.parts, found.parts) if target.parts and found.parts else ({}, {})
    kinds = {
        "changed": [name for name in now if name in before and now[name] != before[name]],
        "new": [name for name in now if name not in before],
        "gone": [name for name in before if name not in now],
    }
    named = "; ".join(f"{kind}: {_listed(names)}" for kind, names in kinds.items() if names)
    remedy = f"Build with {_printable(lacking)}, as it was tuned" if lacking else "Tune it again"
    raise CiqError(
        f"{tuned.name} is stale: {target.kernel} has changed since it was tuned"
        + (f" ({named})" if named else "")
        + f". {remedy}."
    )


def check_code(tuned: Tuned, compiled: Compiled, front_end: FrontEnd) -> list[str]:
    """Warnings. Other machine code is an error, unless the toolchain or an assert explains it."""
    target, then = tuned.target, tuned.target.toolchain
    before = _toolchain(then.front_end, then.version, then.ptxas)
    now = _toolchain(front_end.name, front_end.version, compiled.ptxas.version)
    same = compiled.machine_code == tuned.acf.machine_code
    differs = f"the machine code of {target.kernel} is not what was measured"
    if before != now:
        outcome = "the machine code is the same" if same else differs
        return [f"{tuned.name} was tuned with {before}, but this is {now}; {outcome}"]
    if same:
        return []
    if any(item.name == "__assertfail" for item in compiled.module.reached_from(compiled.entry)):
        return [f"{tuned.name}: {differs}, perhaps only in the line number of an assert"]
    raise CiqError(
        f"{tuned.name} is stale: {differs}, though its source and the toolchain are the same. "
        f"Compare the flags: it was tuned with {_printable(target.flags) or 'none'}. Library "
        "headers, and the layout of the file's other variables, also count."
    )


def _toolchain(front_end: str, version: str, ptxas: str) -> str:
    return f"ptxas {ptxas}" if front_end == "ptx" else f"{front_end} {version} and ptxas {ptxas}"


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")


def _printable(words: Sequence[str]) -> str:
    return "".join(c if c.isprintable() else "?" for c in shlex.join(words))
