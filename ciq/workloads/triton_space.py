"""The controls that one Triton kernel offers, and the configurations that it suggests."""

import random
from dataclasses import dataclass
from typing import Any

from ciq.controls.sites import KERNEL, Sites
from ciq.core.space import Control, Genes, Space, spelling
from ciq.ptx.module import Module
from ciq.workloads.cuda_space import Survey

_MOST_SUGGESTED = 64  # A full grid of configs would leave no budget for the compiler's controls.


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


def suggested(space: Space, configs: list[dict[str, Any]], notes: list[str]) -> tuple[Genes, ...]:
    """Autotune's configs. A value that the user's `params` leave out gives way to their first."""

    def gene(control: Control, config: dict[str, Any]) -> int:
        if control.optional or control.name not in config:
            return 0
        choices, value = list(map(spelling, control.choices)), spelling(config[control.name])
        return choices.index(value) if value in choices else 0

    rows = dict.fromkeys(tuple(gene(c, config) for c in space.controls) for config in configs)
    found = [genes for genes in rows if genes != space.default and space.allows(genes)]
    if len(found) > _MOST_SUGGESTED:
        notes.append(f"the search starts with {_MOST_SUGGESTED} of autotune's {len(rows)} configs")
        found = random.Random(0).sample(found, _MOST_SUGGESTED)
    return tuple(found)
