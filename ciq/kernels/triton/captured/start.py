"""What `ciq/capture/site/sitecustomize.py` calls in a program. Swapping imports little."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from ciq.capture import startup


@cache
def _agent() -> Any:
    if folder := os.environ.get(startup.RECORDING):
        from ciq.kernels.triton.captured.recording import Recorder

        return Recorder(Path(folder))
    if swaps := os.environ.get(startup.SWAPS):
        from ciq.kernels.triton.captured.swapping import Swapper

        return Swapper(map(Path, swaps.split(":")))
    return None


def after_triton() -> None:
    if mark := os.environ.get(startup.MARK):
        Path(mark).touch()
    if agent := _agent():
        agent.enter_triton()


def after_inductor() -> None:
    if agent := _agent():
        agent.enter_inductor()
