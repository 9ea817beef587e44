"""Building the preloaded libraries from `native/`, once for each user and machine."""

import os
import platform
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ciq.core.errors import CiqError, TrialError, as_words
from ciq.core.hashing import digest

Kind = Literal["record", "swap"]

_NATIVE = Path(__file__).with_name("native")
# Without -O2, dlsym makes no tail call. -Bsymbolic keeps a wrapper's address the wrapper's own.
_FLAGS = ("-std=gnu11", "-O2", "-D_GNU_SOURCE", "-shared", "-fPIC", "-fvisibility=hidden")
_LINKING = ("-Wl,-Bsymbolic", "-pthread", "-ldl")


def build(kind: Kind, flags: Sequence[str] = ()) -> Path:
    """The library, from the cache if its source, compiler and C library are unchanged."""
    compiler = as_words("CC", os.environ.get("CC") or shutil.which("gcc") or "cc")
    files = [file for part in ("common", kind) for file in sorted((_NATIVE / part).glob("*.[ch]"))]
    command = [*compiler, *_FLAGS, *flags]
    machine = (platform.machine(), *platform.libc_ver())
    key = digest(*command, *machine, *(file.read_bytes() for file in files))
    library = _cache() / f"{kind}-{key[:16]}.so"
    if not library.exists():
        from ciq.core.files import trying_to  # Most starts of `ciq run` can skip these.
        from ciq.toolchain.process import run

        sources = [str(file) for file in files if file.suffix == ".c"]
        with (
            trying_to("write to", library.parent),
            tempfile.TemporaryDirectory(dir=library.parent) as folder,
        ):
            built = Path(folder, library.name)
            try:
                run([*command, *sources, "-o", str(built), *_LINKING])
            except (CiqError, TrialError) as error:
                lines = str(error).splitlines()
                cause = next((line for line in lines if "error" in line), lines[0])
                raise CiqError(
                    f"capturing needs a C compiler, such as gcc, and libc's headers: {cause}"
                ) from None
            built.replace(library)
    return library


def preloading(library: Path) -> dict[str, str]:
    """The variables that load the library, after those that the user preloads."""
    if " " in str(library) or ":" in str(library):
        raise CiqError(
            f"LD_PRELOAD cannot name {library}, which has a space or colon; "
            "set XDG_CACHE_HOME to a folder without"
        )
    return {
        "LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}".strip(),
        # Or a program built with the address sanitizer would refuse to start.
        "ASAN_OPTIONS": f"{os.environ.get('ASAN_OPTIONS', '')} verify_asan_link_order=0".strip(),
    }


def _cache() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ciq").absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError as error:
        raise CiqError(f"cannot make {folder}: {error.strerror}; set XDG_CACHE_HOME") from None
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise CiqError(f"others can write to {folder}, so ciq will not load code from it")
    return folder
