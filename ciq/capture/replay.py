"""Checking that a saved launch, run again by the original binary, gives the captured result."""

import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ciq.capture.folder import Capture
from ciq.capture.format import Kernel, Sample
from ciq.capture.gpu import RestoredLaunch
from ciq.core.errors import CiqError
from ciq.measure.addresses import AddressError

_TRIES = 3  # Each process has its libraries at other addresses.
_LIMIT_SECONDS = 300


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["same", "varies", "differs", "no addresses", "failed"]
    """It "varies" if two replays also differ from each other, as sums by atomics may."""
    detail: str = ""


def check_replay(capture: Capture, kernel: Kernel, sample: Sample) -> Verdict:
    """Replays in a fresh process, and compares all the launch's memory bit for bit."""
    place = [str(capture.kernels.index(kernel)), str(kernel.samples.index(sample))]
    command = [sys.executable, "-P", "-m", __name__, str(capture.folder.absolute()), *place]
    for _ in range(_TRIES):
        try:
            done = subprocess.run(command, capture_output=True, timeout=_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            return Verdict("failed", f"the replay did not end within {_LIMIT_SECONDS} s")
        if done.returncode:
            last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            return Verdict(
                "failed", f"the replay ended with status {done.returncode}. {last}".strip()
            )
        verdict = Verdict(**json.loads(done.stdout))
        if verdict.outcome != "no addresses":
            break
    return verdict


def _replay(capture: Capture, kernel: Kernel, sample: Sample) -> Verdict:
    launch = capture.launch(sample)
    offsets = [parameter.offset for parameter in kernel.parameters]
    restored = RestoredLaunch(launch, capture.code(launch.code), offsets)
    wrong, fingerprint = _run(capture, restored)
    if not wrong:
        return Verdict("same")
    detail = f"{wrong} bytes differ from the program's result"
    return Verdict("differs" if _run(capture, restored)[1] == fingerprint else "varies", detail)


def _run(capture: Capture, restored: RestoredLaunch) -> tuple[int, int]:
    """How many bytes differ from the captured result, and a hash of the pieces that do."""
    for address, memory in restored.memories:
        for piece in capture.content(memory.before):
            restored.write(address, piece)
            address += len(piece)
    restored.run()
    wrong = fingerprint = 0
    for address, memory in restored.memories:
        for piece in capture.content(memory.after):
            if (own := restored.read(address, len(piece))) != piece:
                wrong += int((np.frombuffer(own, np.uint8) != np.frombuffer(piece, np.uint8)).sum())
                fingerprint = hash((fingerprint, address, own))
            address += len(piece)
    return wrong, fingerprint


def _main(folder: str, kernel_place: str, sample_place: str) -> Verdict:
    try:
        capture = Capture(Path(folder))
        kernel = capture.kernels[int(kernel_place)]
        return _replay(capture, kernel, kernel.samples[int(sample_place)])
    except (CiqError, AddressError) as error:
        return Verdict("no addresses" if isinstance(error, AddressError) else "failed", str(error))


if __name__ == "__main__":
    with open(os.dup(1), "w") as answer:
        os.dup2(2, 1)  # The kernel may print.
        json.dump(asdict(_main(*sys.argv[1:])), answer)
