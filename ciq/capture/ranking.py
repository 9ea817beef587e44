"""Merging the records of all the program's processes into its kernels, the hottest first."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from ciq.capture.format import Kernel, Parameter, Sample, SavedLaunch, Shape, ShapeUse
from ciq.capture.origins import Origin, Origins
from ciq.capture.records import Record, Tally
from ciq.capture.weights import seconds_stood_for


def rank(
    records: Mapping[str, Record],
    launches: Mapping[str, SavedLaunch],
    origins: Origins,
    failures: Mapping[str, str],
) -> list[Kernel]:
    groups: dict[tuple[object, ...], list[Record]] = defaultdict(list)
    for record in records.values():
        if any(tally.launches for tally in record.tallies):
            origin = origins.of(record)
            code = origin.code.image if origin.code else origin.obstacle
            groups[record.name, code, record.arch, *record.layout].append(record)
    seconds = seconds_stood_for(launches, records)
    kernels = []
    for group in groups.values():
        files = [record.file for record in group]
        own = {name: seconds[name] for name, saved in launches.items() if saved.record in files}
        failure = next((failures[file] for file in files if file in failures), None)
        kernels.append(_merge(group, origins.of(group[0]), own, _lack(own, launches, failure)))
    return sorted(kernels, key=lambda kernel: (-(kernel.seconds or 0), kernel.name))


def _lack(
    names: Collection[str], launches: Mapping[str, SavedLaunch], failure: str | None
) -> str | None:
    """Why a kernel's saved launches cannot serve a search."""
    if not names:
        return "no launch of it was saved" + (f": {failure}" if failure else "")
    if not any(launches[name].changes_memory for name in names):
        return "no saved launch of it changes any memory, so a wrong result would not show"
    return None


def _merge(
    records: list[Record], origin: Origin, saved: dict[str, float], lack: str | None
) -> Kernel:
    tallies = [tally for record in records for tally in record.tallies if tally.launches]
    by_shape: dict[Shape, list[Tally]] = defaultdict(list)
    for tally in tallies:
        by_shape[tally.shape].append(tally)
    shapes = [
        ShapeUse(shape=shape, launches=sum(each.launches for each in own), seconds=_seconds(own))
        for shape, own in by_shape.items()
    ]
    total = sum(saved.values())
    return Kernel(
        name=records[0].name,
        arch=f"sm_{records[0].arch}",
        launches=sum(tally.launches for tally in tallies),
        seconds=_seconds(tallies),
        shapes=sorted(shapes, key=lambda use: -(use.seconds or 0)),
        parameters=_parameters(records),
        code=origin.code,
        obstacle=origin.obstacle or lack,
        samples=[
            Sample(name=name, weight=saved[name] / total if total else 1 / len(saved))
            for name in sorted(saved, key=lambda name: -saved[name])
        ],
    )


def _seconds(tallies: list[Tally]) -> float | None:
    timed = [tally.seconds for tally in tallies if tally.mean_seconds]
    return sum(timed) if timed else None


def _parameters(records: list[Record]) -> list[Parameter]:
    first, bits = records[0].first, 0
    for record in records:
        bits |= int.from_bytes(record.varied) | int.from_bytes(record.first) ^ int.from_bytes(first)
    varied = bits.to_bytes(len(first))
    return [
        Parameter(
            offset=offset,
            size=size,
            first=first[offset : offset + size].hex(),
            varied=varied[offset : offset + size].hex(),
        )
        for offset, size in records[0].layout
    ]
