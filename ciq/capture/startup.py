"""The variables with which a Python program lets ciq see its Triton kernels.

A preloaded library cannot: it gets neither their source nor their tensors.
"""

import os
from pathlib import Path

from ciq.core.errors import CiqError

RECORDING, SWAPS, MARK = "CIQ_TRITON_CAPTURE", "CIQ_TRITON_PLAN", "CIQ_TRITON_MARK"
"""The capture to record in, the swaps to follow, and a file to make if Triton is imported."""

_SITE = str(Path(__file__).with_name("site"))


def variables(name: str, value: str | Path) -> dict[str, str]:
    if os.pathsep in _SITE:
        raise CiqError(f"PYTHONPATH cannot name {_SITE}, which has a colon; install ciq elsewhere")
    path = filter(None, (_SITE, os.environ.get("PYTHONPATH")))
    return {"PYTHONPATH": os.pathsep.join(path), name: str(value)}
