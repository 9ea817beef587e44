"""The Triton kernels of a capture, which the program's own Python records."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ciq.capture import startup
from ciq.capture.format import VERSION, Count, Digest, Dimensions, Kernel, ShapeUse, Text
from ciq.capture.store import write_private
from ciq.core.files import read_versioned

FOLDER, MEMORY, WANTED, SUFFIX = "triton", "memory", "raw/triton.wanted", ".json"

_MAX_JSON_BYTES = 64 << 20
_BY_AUTOTUNE = "autotune made these launches, or ciq did not see them in Python"


class Wanted(BaseModel):
    """What each process is to save."""

    max_bytes: int
    only: list[str] | None


class Use(BaseModel):
    grid: Dimensions
    threads: Count
    launches: Count


class Sample(BaseModel):
    """A launch's JSON in `memory/`, the bytes of its tensors, and how many it stands for."""

    content: Digest
    size: Count
    launches: Count = 0


class Integer(BaseModel):
    """An argument, over all launches: what divides it, and whether it ever changed."""

    divisor: int
    varies: bool = False


class Record(BaseModel):
    """One binary of Triton's, or one kernel of Inductor's, in one process."""

    format: Literal["ciq-triton"] = "ciq-triton"
    version: int = VERSION
    name: str
    identity: str
    uses: list[Use] = []
    integers: dict[str, Integer] = {}
    samples: list[Sample] = []
    obstacle: Text | None = None


def recording(folder: Path, max_bytes: int, only: Set[str] | None) -> dict[str, str]:
    """Get a capture's folder ready, and give the variables with which its program records."""
    wanted = Wanted(max_bytes=max_bytes, only=None if only is None else sorted(only))
    write_private(folder / WANTED, wanted.model_dump_json().encode())
    return startup.variables(startup.RECORDING, folder)


def read(folder: Path, name: str) -> Record:
    path = folder / FOLDER / f"{name}{SUFFIX}"
    return read_versioned(path, Record, "ciq-triton", VERSION, _MAX_JSON_BYTES)


def listed(folder: Path, kernels: Sequence[Kernel]) -> list[Kernel]:
    """The kernels that the driver saw, with Triton's told apart by their specialisation.

    Only the driver sees a graph's launches, so the times are the driver's. Where several kernels
    have one name and one shape, they share its time by their launches in Python.
    """
    by_name: dict[str, dict[str, dict[str, Record]]] = defaultdict(lambda: defaultdict(dict))
    for path in sorted((folder / FOLDER).glob(f"*{SUFFIX}")):
        record = read(folder, path.stem)
        by_name[record.name][record.identity][path.stem] = record
    found = [kernel for kernel in kernels if kernel.code or kernel.name not in by_name]
    for name, variants in by_name.items():
        if not (seen := [each for each in kernels if each.name == name and not each.code]):
            continue
        shapes = [use for kernel in seen for use in kernel.shapes]
        counts = {identity: _counts(records) for identity, records in variants.items()}
        total = sum(counts.values(), Counter[object]())
        for identity, records in variants.items():
            file = max(records, key=lambda f: sum(each.launches for each in records[f].samples))
            own = [_part(use, counts[identity], total) for use in shapes]
            obstacle = None if records[file].samples else records[file].obstacle or "not saved"
            found += _kernel(seen[0], own, triton=file, obstacle=obstacle)
        others = [use for use in shapes if _key(use) not in total]
        found += _kernel(seen[0], others, obstacle=_BY_AUTOTUNE)
    return sorted(found, key=lambda kernel: (-(kernel.seconds or 0), kernel.name))


def _counts(records: dict[str, Record]) -> Counter[object]:
    each = ({(u.grid, u.threads): u.launches for u in record.uses} for record in records.values())
    return sum(map(Counter[object], each), Counter[object]())


def _key(use: ShapeUse) -> object:
    return use.shape.grid, use.shape.block[0]


def _part(use: ShapeUse, own: Counter[object], total: Counter[object]) -> ShapeUse:
    share = own[_key(use)] / (total[_key(use)] or 1)
    seconds = use.seconds and use.seconds * share
    return ShapeUse(shape=use.shape, launches=round(use.launches * share), seconds=seconds)


def _kernel(like: Kernel, shapes: list[ShapeUse], **fields: str | None) -> list[Kernel]:
    """None, if it has no launches."""
    shapes = [use for use in shapes if use.launches]
    totals = {
        "launches": sum(use.launches for use in shapes),
        "seconds": sum(use.seconds or 0 for use in shapes) or None,
    }
    kernel = like.model_copy(update={"shapes": shapes, "parameters": [], **totals, **fields})
    return [kernel] if shapes else []
