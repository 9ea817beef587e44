"""The swap of a Triton kernel: the machine code that was measured, and when it may be launched."""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

from ciq.core.errors import CiqError
from ciq.kernels.triton.captured.storages import are_apart, span

_FORMAT, _VERSION = "ciq-triton-swap", 1


@dataclass(frozen=True)
class Swap:
    """It replaces the kernel whose identity is `original`, where the integer arguments have their
    `values` or are `multiples`, the grid is one of `grids`, if there are any, and no tensor of
    `inputs` shares memory with one of `outputs`.

    An autotuner takes `config` for each of `autotune_keys`, and Inductor makes its grid from
    `parameters`.
    """

    name: str
    original: str
    values: dict[str, int]
    multiples: dict[str, int]
    grids: list[list[int]]
    inputs: list[str]
    outputs: list[str]
    autotune_keys: list[str]
    config: str
    parameters: dict[str, Any]
    metadata: dict[str, Any]
    cubin: bytes

    def encode(self) -> bytes:
        fields = asdict(self) | {"cubin": base64.b64encode(self.cubin).decode()}
        return json.dumps({"format": _FORMAT, "version": _VERSION, **fields}).encode()

    @classmethod
    def read(cls, path: Path) -> "Swap":
        fields = json.loads(path.read_bytes())
        if (fields.pop("format", None), fields.pop("version", None)) != (_FORMAT, _VERSION):
            raise CiqError(f"it is not a {_FORMAT} of version {_VERSION}")
        return cls(**fields | {"cubin": base64.b64decode(fields["cubin"], validate=True)})

    def guard(self, names: Sequence[str], first: int = 0) -> Callable[[Sequence[Any]], bool]:
        """The test of a call that has these arguments from `first` on, and the grid before."""
        place = {name: first + at for at, name in enumerate(names)}
        exact = itemgetter(*map(place.__getitem__, self.values), slice(0))
        wanted = (*self.values.values(), ()) if self.values else ()
        multiples = [(place[name], divisor) for name, divisor in self.multiples.items()]
        grids = {tuple(grid) for grid in self.grids}
        read, written = ([place[name] for name in each] for each in (self.inputs, self.outputs))

        def fits(call: Sequence[Any]) -> bool:
            for at, divisor in multiples:
                if call[at] % divisor:
                    return False
            if written and not are_apart(
                [span(call[at]) for at in read], [span(call[at]) for at in written]
            ):
                return False
            return bool(exact(call) == wanted and (not grids or call[:3] in grids))

        return fits
