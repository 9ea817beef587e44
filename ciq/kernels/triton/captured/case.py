"""A saved launch of a Triton kernel, and the bench that replays it."""

from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

import torch

from ciq.capture.bench import ReplayBench
from ciq.capture.store import Store
from ciq.core.errors import CiqError
from ciq.kernels.triton.captured import tensors
from ciq.kernels.triton.traffic import Traffic
from ciq.measure.arguments import Arguments, Signature
from ciq.measure.case import Case
from ciq.measure.check import POISONS
from ciq.measure.pointers import InOut, Out
from ciq.measure.tensors import TensorArguments


class Unread(Enum):
    """How to start the memory that a kernel writes and never reads. In a program, it often holds
    the same result from an earlier launch, which would hide a write that is missing."""

    FILLED = auto()
    """As a `ciq.Out`, which takes no time to restore."""
    AS_SAVED = auto()
    POISONED = auto()


@dataclass(frozen=True)
class SavedCase(Case):
    """What the program's own launch left in its tensors is expected. Those that it left alone must
    stay as they are."""

    passed: list[tuple[str, str, Any]]
    before: list[str]
    after: list[str]
    memory: Path
    traffic: Traffic
    scratch: int
    no_alias: bool
    unread: Unread = Unread.FILLED

    def arguments(self, signature: Signature, seed: int) -> Arguments:
        store, unread = Store(self.memory), self._unread_regions()
        if not unread and self.before == self.after:
            raise CiqError("a saved launch changes no tensor, so a wrong result would not show")
        before = [tensors.region_of(store.get(name)) for name in self.before]
        pairs = zip(self.before, self.after, before, strict=True)
        after = [own if a == b else tensors.region_of(store.get(b)) for a, b, own in pairs]
        marked, expected = [], []
        for name, kind, value in self.passed:
            if place := tensors.place_of(value):
                old, new = (place.within(each).view(torch.uint8) for each in (before, after))
                given = tensors.restored(value, before)
                if (place.size and place.region in unread) or not old.equal(new):
                    is_filled = place.region in unread and self.unread is Unread.FILLED
                    given = Out(given) if is_filled else InOut(given)
                    expected.append(_elements(tensors.restored(value, after)))
                value = given
            marked.append((name, kind, value))
        for region in unread if self.unread is Unread.POISONED else ():
            before[region].fill_(POISONS[0])
        arguments = TensorArguments(marked, self.scratch, self.no_alias)
        arguments.values = arguments.laid_out(expected)
        return arguments

    def _unread_regions(self) -> Set[int]:
        places = [(n, p) for n, _, v in self.passed if (p := tensors.place_of(v)) and p.size]
        only_written = self.traffic.written - self.traffic.read
        others = {place.region for name, place in places if not _is_among(name, only_written)}
        return {place.region for _, place in places} - others


@dataclass
class SavedBench(ReplayBench):
    def _set_up(self, seed: int) -> dict[str, Any]:
        """Only a launch shows whether the kernel fills what it writes. If it does not, it must
        give the program's result, and then its own on poisoned memory counts."""
        with suppress(CiqError):
            return super()._set_up(seed)
        self._start_with(Unread.AS_SAVED)
        super()._set_up(seed)
        self._start_with(Unread.POISONED)
        self.reference = None
        return super()._set_up(seed)

    def _start_with(self, unread: Unread) -> None:
        self.cases = [replace(c, unread=unread) for c in self.cases if isinstance(c, SavedCase)]


def _is_among(name: str, parameters: Set[str]) -> bool:
    """A tuple's member goes by the tuple's name."""
    return name.partition("[")[0] in parameters


def _elements(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    return value.base.as_strided(value.shape, value.strides)
