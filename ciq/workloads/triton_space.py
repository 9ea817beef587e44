"""The controls that one Triton kernel offers."""

from dataclasses import dataclass

from ciq.controls.sites import KERNEL, Sites
from ciq.core.space import Control
from ciq.ptx.module import Module
from ciq.workloads.cuda_space import Survey


class _Labelled(Sites):
    def __init__(self, sites: Sites, labels: dict[str, str]) -> None:
        super().__init__(sites.entry, None)
        self._labels = labels

    def label(self, site: str) -> str:
        return self._labels.get(site, site)


@dataclass(frozen=True)
class TritonSurvey(Survey):
    """The sites are those of the PTX. `traced` is that with its line table, which names them."""

    traced: Module

    def _at_sites(self, sites: Sites) -> list[Control]:
        traced, files = Sites(self.traced.entries[sites.entry.name], None), self.traced.files
        ends = (traced.lines[last] for _, last in traced.loops)
        labels = {
            f"{KERNEL}/loop{number}": f"{files[end.file]}:{end.source[0]}"
            for number, end in enumerate(ends)
            if end.file in files and files[end.file].isprintable() and end.source[0]
        }
        return super()._at_sites(_Labelled(sites, labels))
