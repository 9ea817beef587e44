"""Choosing which of the offered launches to save, and which to let go again."""

import itertools
import time
from collections import Counter
from collections.abc import Set
from pathlib import Path

from ciq.capture.format import SavedLaunch
from ciq.capture.origins import Origin, Origins
from ciq.capture.paused import PausedLaunch
from ciq.capture.records import Record, read_records
from ciq.capture.snapshot import take_snapshot
from ciq.capture.store import Store, write_private
from ciq.capture.weights import seconds_stood_for
from ciq.core.errors import CiqError

PER_KERNEL = 4
HOT_SHARE = 0.01
FIRST_SECONDS = 60.0
"""Once saving has taken this long, a new kernel must prove hot before it is saved."""
REPEAT_SECONDS = 5.0
"""Further launches of a kernel are saved until that has taken this long, and as long as the
program's kernels have run."""


class Saver:
    """Saves each kernel's first launch, since it may be the only one, and more of the hot ones."""

    def __init__(self, folder: Path, origins: Origins, limit: int, only: Set[str] | None) -> None:
        self._folder = folder
        self._only = only
        self._origins = origins
        self._limit = limit
        self._memory = Store(folder / "memory")
        self._launches: dict[str, SavedLaunch] = {}
        self._names = map(str, itertools.count(1))
        self._tried: set[tuple[str, str]] = set()
        self._seconds_first = self._seconds_repeating = 0.0
        self._unsaved: set[str] = set()  # The chunks of the launch that is being saved.
        self.failures: dict[str, str] = {}
        """By record, why its latest launch was not saved or kept."""

    def consider(self, paused: PausedLaunch) -> None:
        record = paused.record
        if self._only is not None and record.name not in self._only:
            self.failures[record.file] = "it is not among the hottest"
            return paused.decline()
        if not self._limit or not (origin := self._origins.of(record)).code:
            return paused.decline()
        kernel = (record.name, origin.code.image)
        again = kernel in self._tried
        if not self._is_worth_saving(record, again):
            if not again:
                self.failures[record.file] = f"saving others had taken {FIRST_SECONDS:.0f} s"
            return None
        self._tried.add(kernel)
        started = time.monotonic()
        try:
            self._save(paused, origin, origin.code.image)
        except CiqError as error:
            self.failures[record.file] = str(error)
        finally:
            self._unsaved.clear()
            self._collect_garbage()
            if again:
                self._seconds_repeating += time.monotonic() - started
            else:
                self._seconds_first += time.monotonic() - started

    def _records(self) -> dict[str, Record]:
        return read_records(self._folder / "raw")

    def _is_worth_saving(self, record: Record, again: bool) -> bool:
        if not again and self._seconds_first <= FIRST_SECONDS:
            return True
        total = sum(each.seconds for each in self._records().values())
        affordable = not again or self._seconds_repeating < max(REPEAT_SECONDS, total)
        return affordable and record.seconds >= HOT_SHARE * total

    def _save(self, paused: PausedLaunch, origin: Origin, image: str) -> None:
        record = paused.record

        def keep(name: str, chunk: bytes) -> str:
            self._memory.put_as(name, chunk, lambda size: self._make_room(size, record))
            self._unsaved.add(name)
            return name

        paused.wait()
        mean = self._records()[record.file].tallies[paused.tally].mean_seconds or 0.0
        buffers, variables = take_snapshot(paused, origin.variables, keep, self._limit)
        launch = SavedLaunch(
            kernel=record.name,
            code=image,
            number=paused.number,
            shape=paused.shape,
            attributes=paused.attributes,
            parameters=paused.parameters.hex(),
            buffers=buffers,
            variables=variables,
            record=record.file,
            tally=paused.tally,
            seconds_before=mean * (paused.number - 1),
        )
        name = next(self._names)
        write_private(self._file(name), launch.model_dump_json().encode())
        rivals = [
            other
            for other, saved in self._launches.items()
            if (saved.kernel, saved.code) == (launch.kernel, launch.code)
        ]
        self._launches[name] = launch
        if len(rivals) >= PER_KERNEL:
            self._drop_least(rivals)

    def _make_room(self, size: int, record: Record) -> None:
        """Lets go of kernels' spare launches, and of the only ones of colder kernels."""
        while self._memory.size + size > self._limit:
            records = self._records()
            total = sum(each.seconds for each in records.values())
            colder = max(records[record.file].seconds, HOT_SHARE * total)
            counts = Counter((saved.kernel, saved.code) for saved in self._launches.values())
            spare = [
                name
                for name, saved in self._launches.items()
                if counts[saved.kernel, saved.code] > 1 or records[saved.record].seconds < colder
            ]
            if not spare:
                raise CiqError("the capture had reached --max-gb")
            self.failures[self._drop_least(spare).record] = "the capture had reached --max-gb"

    def _drop_least(self, names: list[str]) -> SavedLaunch:
        seconds = seconds_stood_for(self._launches, self._records())
        name = min(names, key=seconds.__getitem__)
        self._file(name).unlink()
        dropped = self._launches.pop(name)
        self._collect_garbage()
        return dropped

    def _collect_garbage(self) -> None:
        chunks = (launch.chunks for launch in self._launches.values())
        self._memory.keep_only(self._unsaved.union(*chunks))

    def _file(self, name: str) -> Path:
        return self._folder / "launches" / f"{name}.json"
