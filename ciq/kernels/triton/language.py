"""From a specialised Triton function to its PTX."""

import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ciq.acf.fingerprint import Fingerprint
from ciq.controls import hints, scheduling
from ciq.controls.family import Code
from ciq.controls.sites import KERNEL, Sites
from ciq.core.errors import TrialError, UnsafeError
from ciq.core.hashing import digest
from ciq.kernels.language import Language, Request, Translation
from ciq.kernels.triton.lowered import Lowered
from ciq.kernels.triton.pipelined import UNKNOWN
from ciq.measure.launch import Launch
from ciq.ptx import body
from ciq.ptx.module import Module
from ciq.source.triton import TritonEdits, TritonOutline
from ciq.toolchain.front_end import split_ptxas_flags
from ciq.toolchain.locate import Tool, same_tool
from ciq.toolchain.ptxas import Compiled


@dataclass(frozen=True)
class Handle:
    """A `stages.Variant`. A worker gets its `pickled` form, and loads Triton for that only if no
    other worker has lowered it."""

    key: str
    variant: Any
    pickled: bytes = b""

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self.key, None, self.pickled)

    def open(self) -> Any:
        return self.variant or pickle.loads(self.pickled)


@dataclass
class TritonLanguage(Language):
    """`scratch` is the bytes that are set aside on the GPU, for tensor descriptors."""

    handle: Handle
    version: str
    own_ptxas: Tool
    outline: TritonOutline
    scratch: int = 0
    edits: TritonEdits = field(default_factory=TritonEdits)

    @property
    def front_end_version(self) -> tuple[str, str]:
        return "triton", self.version

    @property
    def ptxas(self) -> Tool:
        return self.own_ptxas

    @cached_property
    def lowered(self) -> Lowered:
        """If the edits start the pipelining of a loop that writes, such loops get one stage."""
        for edits in (self.edits, hints.unpipelined(self.edits, self.outline)):
            lowered = self._lower(edits)
            if not edits or edits.apart or not lowered.pipelined_writers:
                return lowered
            authors = self._lower(TritonEdits()).pipelined_writers - {UNKNOWN}
            if lowered.pipelined_writers <= authors:
                return lowered
        raise UnsafeError("Triton would then pipeline a loop that writes")

    def _lower(self, edits: TritonEdits) -> Lowered:
        key = digest(self.handle.key, repr(edits)) if edits else self.handle.key
        return self.timed.get(key, lambda: self.handle.open().lower(edits))

    def under(self, variant: Handle) -> Self:
        return replace(self, handle=variant)

    def edited(self, edits: Callable[[TritonOutline], TritonEdits]) -> Self:
        found = edits(self.outline)
        return self if found == self.edits else replace(self, edits=found)

    def untouched(self) -> Code:
        return self.edited(lambda outline: TritonEdits()).translate(Request()).code

    def translate(self, request: Request) -> Translation:
        lowered = self.lowered
        lowered.require_room()
        code = Code(Module.parse(lowered.ptx), lowered.metadata["name"], triton=self.outline)
        if request.traced:
            code = _opened(code, lambda site: f"{scheduling.KIND}@{site}" in request.traced)
        handed_on = split_ptxas_flags(request.options)[1]
        options = [*lowered.ptxas_options, f"--gpu-name={self.arch}", *handed_on]
        return Translation(code, lowered.seconds, options)

    def sites(self) -> Sites:
        """They are those of the PTX, whose line table names its loops."""
        code = self.untouched()
        sites, traced = Sites(_opened(code, bool).entry, None), Sites(code.entry, None)
        files = code.module.files
        for number, (_, last) in enumerate(traced.loops):
            end = traced.lines[last]
            if end.file in files and files[end.file].isprintable() and end.source[0]:
                sites.labels[f"{KERNEL}/loop{number}"] = f"{files[end.file]}:{end.source[0]}"
        return sites

    def fingerprint(self) -> Fingerprint:
        return Fingerprint.of_parts(self.handle.open().hashes_by_name())

    def target(self, compiled: Compiled) -> dict[str, Any]:
        variant = self.handle.open()
        source = Path(variant.function.fn.__code__.co_filename).name
        return {
            "kind": "triton",
            "kernel": variant.function.__name__,
            "source": "".join(filter(str.isprintable, source)),
            "arguments": variant.arguments(),
            "options": variant.changed_options(),
        }

    def complete(self, launch: Launch) -> Launch:
        """As Triton's launcher does it. Warp specialisation can add to the warps asked for."""
        if (needed := self.scratch_for(launch)) > self.scratch:
            sizes = f"{needed >> 20} MB of scratch memory, and {self.scratch >> 20} are set aside"
            raise TrialError("error", f"it needs {sizes}")
        facts, (x, y, z) = self.lowered.metadata, launch.grid
        layouts = zip(launch.tilings, self.lowered.layouts, strict=True)
        return Launch(
            (x * facts["num_ctas"], y, z),
            (facts["warp_size"] * facts["num_warps"], 1, 1),
            facts["shared"],
            cluster=(facts["num_ctas"], 1, 1) if facts["num_ctas"] > 1 else None,
            cooperative=facts["launch_cooperative_grid"],
            dependent=facts["launch_pdl"],
            tilings=tuple((at, layout.of(described)) for (at, described), layout in layouts),
        )

    def scratch_for(self, launch: Launch) -> int:
        facts = self.lowered.metadata
        return math.prod(launch.grid) * int(facts["num_ctas"] * facts["global_scratch_size"])

    def portable(self) -> Callable[[Path], Language]:
        return lambda folder: replace(self, own_ptxas=same_tool("ptxas", self.ptxas))


def _opened(code: Code, is_ordered: Callable[[str], bool]) -> Code:
    """Triton's PTX, fit to be rewritten.

    It loses its line table, and the marks of inline PTX, which is how Triton writes its own
    accesses. The line table's labels would be fences, so a site that is ordered loses them too.
    Elsewhere they stay, since ptxas gives other code without them.
    """
    code = replace(code, module=code.module.without_lines())
    sites = Sites(code.entry, None)
    lines = [
        line
        for line, site in zip(sites.lines, sites.loop_sites, strict=True)
        if not (line.kind == "label" and line.text.startswith("$L__tmp") and is_ordered(site))
    ]
    return code.with_entry(replace(code.entry, body=body.emit(lines)))
