"""Counting a program's Triton launches, and saving a few of each kernel, inside the program."""

import atexit
import math
import os
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ciq.capture import triton
from ciq.capture.store import Store, write_private
from ciq.core.errors import CiqError, describe
from ciq.kernels.triton import internals
from ciq.kernels.triton.captured import jit, storages
from ciq.kernels.triton.captured.forms import Grid, Seen

_PER_KERNEL = 4
_SPACING = 8  # From the third on, a saved launch comes this many times later than the last.
_MOST_SHAPES = 4096
_SECONDS = 60.0


@dataclass
class _Kernel:
    """`shapes` has the sample for each grid and integers that were saved."""

    record: triton.Record
    file: Path
    first: dict[str, int]
    launches: int = 0
    next_saved: int = 0
    uses: Counter[tuple[Grid, int]] = field(default_factory=Counter)
    shapes: dict[Any, triton.Sample] = field(default_factory=dict)

    def count(self, seen: Seen, integers: dict[str, int]) -> None:
        self.launches += 1
        if len(self.uses) < _MOST_SHAPES or (seen.grid, seen.threads) in self.uses:
            self.uses[seen.grid, seen.threads] += 1
        for name, known in self.record.integers.items():
            if (value := integers.get(name, 0)) != self.first[name]:
                known.divisor, known.varies = math.gcd(known.divisor, value), True

    def write(self) -> None:
        uses = self.uses.items()
        self.record.uses = [triton.Use(grid=g, threads=t, launches=n) for (g, t), n in uses]
        with suppress(CiqError):  # The disk is full, and the kernel is listed as unseen.
            write_private(self.file, self.record.model_dump_json().encode())


class Recorder:
    def __init__(self, capture: Path) -> None:
        self._wanted = triton.Wanted.model_validate_json((capture / triton.WANTED).read_bytes())
        self._folder = capture / triton.FOLDER
        for folder in (self._folder, self._folder / triton.MEMORY):
            folder.mkdir(mode=0o700, exist_ok=True)
        self._store = Store(self._folder / triton.MEMORY)
        self._seconds = 0.0
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self.write)

    def enter_triton(self) -> None:
        jit.observe(self._launch)

    def enter_inductor(self) -> None:
        from ciq.kernels.triton.captured import inductor

        inductor.observe(self._launch)

    def write(self) -> None:
        for kernel in list(self._kernels.values()):
            kernel.write()

    def _forget(self) -> None:
        self._kernels: dict[str, _Kernel] = {}
        self._lock = threading.RLock()

    def _launch(self, seen: Seen, launch: Callable[[], Any]) -> Any:
        integers = {name: value for name, value in seen.arguments.items() if type(value) is int}
        with self._lock:
            kernel = self._kernels.get(seen.identity) or self._new(seen, integers)
            kernel.count(seen, integers)
            shape, samples = (seen.grid, *integers.values()), kernel.record.samples
            due = shape not in kernel.shapes and kernel.launches >= kernel.next_saved
            result = self._save(kernel, seen, shape, launch) if due else launch()
            if samples:
                kernel.shapes.get(shape, samples[-1]).launches += 1
            if due or kernel.launches.bit_count() == 1:  # Not every process ends in order.
                kernel.write()
            return result

    def _new(self, seen: Seen, integers: dict[str, int]) -> _Kernel:
        known = {name: triton.Integer(divisor=abs(value)) for name, value in integers.items()}
        record = triton.Record(name=seen.name, identity=seen.identity, integers=known)
        file = self._folder / f"{uuid.uuid4().hex}{triton.SUFFIX}"
        return self._kernels.setdefault(seen.identity, _Kernel(record, file, integers))

    def _save(self, kernel: _Kernel, seen: Seen, shape: Any, launch: Callable[[], Any]) -> Any:
        """The launch is made whatever fails here, and its own errors are the program's."""
        before = None
        with self._trying(kernel):
            from ciq.kernels.triton.captured import saved, tensors

            if tensors.is_capturing():
                kernel.record.obstacle = "it was launched only into a graph"
            else:
                self._require_wanted(seen.name)
                source = replace(seen.source(), compiler=internals.compiler())
                regions = tensors.Regions(source.forms[0].signature, seen.arguments)
                if self._store.size + regions.size > self._wanted.max_bytes:
                    raise CiqError("the capture had reached --max-gb")
                before = list(map(self._store.put, regions.read()))
        result = launch()
        if before is not None:
            with self._trying(kernel):
                after = list(map(self._store.put, regions.read()))
                spans = {name: storages.span(value) for name, value in seen.arguments.items()}
                whole = saved.Saved(source, regions.arguments, before, after, spans)
                kernel.shapes[shape] = triton.Sample(
                    content=whole.put(self._store), size=regions.size
                )
                kernel.record.samples.append(kernel.shapes[shape])
                count = len(kernel.shapes)
                later = _SPACING * (count > 1) * kernel.launches
                kernel.next_saved = later if count < _PER_KERNEL else 1 << 62
        return result

    def _require_wanted(self, name: str) -> None:
        if self._wanted.only is not None and name not in self._wanted.only:
            raise CiqError("it is not among the hottest")
        if self._seconds > _SECONDS:
            raise CiqError(f"saving others had taken {_SECONDS:.0f} s")

    @contextmanager
    def _trying(self, kernel: _Kernel) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        except Exception as error:
            reason = error if isinstance(error, CiqError) else describe(error)
            kernel.record.obstacle = f"no launch of it was saved: {reason}"
            kernel.next_saved = 1 << 62
        self._seconds += time.monotonic() - start
