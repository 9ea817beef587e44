"""Compiling a Triton kernel under a configuration of controls."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from ciq.controls import registers, scheduling
from ciq.controls.compiler import AT_SITES, Compiled, KernelCompiler
from ciq.controls.keys import PARAMETER, by_site
from ciq.controls.sites import Sites
from ciq.core.space import Config
from ciq.ptx import body
from ciq.ptx.module import Module
from ciq.toolchain.cache import StageCache
from ciq.toolchain.locate import Tool
from ciq.toolchain.triton_output import Lowered, TritonPtx

_BUDGETS = (registers.MAX_REGISTERS, registers.MIN_BLOCKS)


class Source(Protocol):
    """A specialised function. Among those of one kernel, `key` tells it from the others."""

    @property
    def key(self) -> str: ...

    def lower(self) -> Lowered: ...


@dataclass(frozen=True)
class Pickled:
    """A source on its way to a worker, which loads Triton only if no other has lowered it."""

    key: str
    data: bytes

    def lower(self) -> Lowered:
        source: Source = pickle.loads(self.data)
        return source.lower()


@dataclass
class TritonCompiler:
    """Triton runs once for each source. All controls act on its PTX, or on ptxas."""

    arch: str
    ptxas: Tool
    cache: StageCache
    other_ptxas: Mapping[str, Tool] = field(default_factory=dict)
    limit: float | None = None

    def compile(
        self, source: Source, config: Config, fresh: bool = False
    ) -> tuple[Compiled, Lowered]:
        lowered = source.lower() if fresh else self.cache.get(source.key, source.lower)
        lowered.require_room()
        controls = {key: value for key, value in config.items() if not key.startswith(PARAMETER)}
        if "setmaxnreg" in lowered.ptx:  # With fewer registers, its warps could wait for ever.
            controls = {key: value for key, value in controls.items() if key not in _BUDGETS}
        text = lowered.ptx
        if any(key.startswith(AT_SITES) for key in controls):
            text = _opened(text, by_site(controls, scheduling.KIND).__contains__)
        return self._of(lowered, text).compile(controls, None, fresh), lowered

    def surveying(self, lowered: Lowered) -> KernelCompiler:
        """A compiler that sees all the sites of one source."""
        return self._of(lowered, _opened(lowered.ptx, lambda site: True))

    def _of(self, lowered: Lowered, text: str) -> KernelCompiler:
        front_end = TritonPtx(self.ptxas, self.arch, lowered, text)
        name, others = lowered.metadata["name"], self.other_ptxas
        return KernelCompiler(front_end, name, self.cache, other_ptxas=others, limit=self.limit)


def _opened(ptx: str, is_ordered: Callable[[str], bool]) -> str:
    """Triton's PTX, fit to be rewritten.

    It loses its line table, and the marks of inline PTX, which is how Triton writes its own
    accesses. The line table's labels would be fences, so a site that is ordered loses them too.
    Elsewhere they stay, since ptxas gives other code without them.
    """
    module = Module.parse(ptx).without_lines()
    (entry,) = module.entries.values()
    sites = Sites(entry, None)
    lines = [
        line
        for line, site in zip(sites.lines, sites.loop_sites, strict=True)
        if not (line.kind == "label" and line.text.startswith("$L__tmp") and is_ordered(site))
    ]
    return module.replacing(entry, [replace(entry, body=body.emit(lines))]).text
