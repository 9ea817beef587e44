"""A tuned kernel to launch from Python."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ciq.core.errors import CiqError
from ciq.measure import hardware
from ciq.shipping.rebuild import Setup, find_source, rebuild


def load_kernel(
    acf: str | os.PathLike[str],
    source: str | os.PathLike[str] | None = None,
    *,
    flags: Sequence[str] | None = None,
) -> Any:
    """Rebuild an ACF for this GPU, check its machine code, and return it as a `cupy.RawKernel`.

    `source` is its .cu or .ptx, by default the one that was tuned. `flags` are the base flags, by
    default the ACF's. A stale ACF raises CiqError, and another toolchain warns.
    """
    path = Path(acf)
    try:
        gpu = hardware.find_gpu()
    except CiqError as error:
        raise CiqError(f"a kernel can only be loaded on a GPU, and {error}") from None
    file = find_source(path) if source is None else Path(source)
    rebuilt = rebuild(path, file, Setup(flags, arch=gpu.arch, driver=gpu.driver))
    for warning in rebuilt.warnings:
        warnings.warn(warning, stacklevel=2)
    return gpu.raw_kernel(rebuilt.tuned.cubin, rebuilt.tuned.entry)
