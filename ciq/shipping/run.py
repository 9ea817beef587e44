"""`ciq run`: finding the swaps among runs, and the variables with which a program follows them.

Every start of the program waits for this module, so it imports little, and reads plain JSON.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from hashlib import file_digest
from pathlib import Path
from typing import Any

from ciq.capture import library, startup
from ciq.core.errors import CiqError

PROGRAM = "program.json"
"""Beside the runs of a whole program, what came of running it."""

Say = Callable[[str], None]

_ACF, _SWAP = ".acf.json", ".swap"


def swaps_in(paths: Sequence[Path], say: Say) -> list[Path]:
    """Each path is a folder of runs, a run or an ACF. `say` is told why one gives no swap."""
    found = []
    for source in (source for path in paths for source in _sources(path, say)):
        try:
            found.append(_beside(_winner(source) if source.is_dir() else source))
        except CiqError as error:
            say(f"{source} is left out: {error}")
        except (LookupError, TypeError, AttributeError):
            say(f"{source} is left out: it is damaged")
    return list(dict.fromkeys(found))


def swap_of(acf: Path) -> Path:
    return acf.with_name(acf.name.removesuffix(_ACF) + _SWAP)


def environment(swaps: Sequence[Path]) -> dict[str, str]:
    """The variables with which a program follows the swaps, with no Python involved."""
    paths = [str(swap.absolute()) for swap in swaps]
    if unfit := [path for path in paths if ":" in path]:
        raise CiqError(f"CIQ_PLAN cannot name {unfit[0]}, which has a colon; move it")
    tritons = [path for path in paths if _is_tritons(path)]
    found = startup.variables(startup.SWAPS, ":".join(tritons)) if tritons else {}
    if others := [path for path in paths if path not in tritons]:
        found |= {**library.preloading(library.build("swap")), "CIQ_PLAN": ":".join(others)}
    return found


def _is_tritons(swap: str) -> bool:
    with open(swap, "rb") as file:
        return file.read(1) == b"{"


def _sources(path: Path, say: Say) -> Iterator[Path]:
    if not path.is_dir() or (path / "run.json").exists():
        yield path
        return
    swapped, left_out = None, {}
    if (path / PROGRAM).exists():
        try:
            report = _read(path / PROGRAM, "ciq-program")
            swapped, left_out = list(report["swapped"]), dict(report["left_out"])
        except (CiqError, LookupError, TypeError, ValueError) as error:
            return say(f"{path} is left out: its {PROGRAM} cannot be read ({error})")
    if not (runs := sorted(record.parent for record in path.glob("*/run.json"))):
        say(f"{path} holds no run")
    for run in runs:
        if run.name in left_out:
            say(f"{run} is left out: {left_out[run.name]}")
        elif swapped is None or run.name in swapped:
            yield run
        elif not swapped:
            say(f"{run} is left out: no winner of it has been compared in the program")


def _winner(run: Path) -> Path:
    record = _read(run / "run.json", "ciq-run")
    if not (record["finalists"] and (best := record["finalists"][0])["acf"]):
        raise CiqError("it has no confirmed front yet")
    if best["measurements"][record["objectives"][0]["name"]]["verdict"] != "better":
        raise CiqError("nothing beat the program's own kernel")
    return run / best["acf"]


def _beside(acf: Path) -> Path:
    if not (wanted := _read(acf, "ciq-acf").get("swap")):
        raise CiqError(
            "it has no swap; only a captured kernel's ACF does, and ciq nvcc applies others"
        )
    swap = swap_of(acf)
    try:
        with open(swap, "rb") as file:
            if file_digest(file, "sha256").hexdigest() != wanted:
                raise CiqError(f"{swap.name} is not the file that was measured")
    except OSError as error:
        raise CiqError(
            f"cannot read {swap.name}, which belongs beside it: {error.strerror}"
        ) from None
    return swap


def _read(path: Path, name: str) -> Any:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise CiqError(f"cannot read it: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise CiqError(f"{path.name} is not JSON: {error}") from None
    if not isinstance(content, dict) or content.get("format") != name:
        raise CiqError(f"{path.name} is not of the format {name}")
    if content.get("version") != 1:
        raise CiqError(f"{path.name} is from a newer ciq")
    return content
