"""The search of a captured Triton kernel."""

from dataclasses import replace
from pathlib import Path

from ciq.controls import hints, integers
from ciq.controls.keys import PARAMETER, by_site, parameter_settings
from ciq.core.errors import CiqError
from ciq.core.objective import Objectives
from ciq.core.space import Config, Space
from ciq.core.workload import Build, Shipment
from ciq.kernels.builder import PLAN
from ciq.kernels.description import Description
from ciq.kernels.swap_job import SwapJob, with_swap
from ciq.kernels.triton.captured.case import SavedBench
from ciq.kernels.triton.captured.description import CapturedTritonDescription
from ciq.kernels.triton.captured.swap import Swap
from ciq.kernels.triton.language import TritonLanguage
from ciq.measure import hardware
from ciq.measure.bench import Bench
from ciq.source.triton import TritonEdits


class CapturedTritonJob(SwapJob):
    _kernel: CapturedTritonDescription

    def _set_up(self, kernel: Description, objectives: Objectives | None, scratch: Path) -> None:
        super()._set_up(kernel, objectives, scratch)
        self._waits = self._blocks_wait()
        if self._waits and self._kernel.source.by_inductor:
            raise CiqError("it cannot be swapped, since its blocks may wait for each other")

    def pack(self, config: Config) -> Config:
        packed = super().pack(config)
        return packed | {PLAN: replace(packed[PLAN], is_original=self._is_default(config))}

    def ship(self, space: Space, config: Config, build: Build) -> Shipment:
        shipment = super().ship(space, config, build)
        if self._is_default(config):
            return Shipment(shipment.fields, {".cubin": self._kernel.source.cubin})
        return with_swap(shipment, self._swap(config).encode())

    def _with_implied(self, config: Config) -> Config:
        """Its guard costs the host some time, so a swap has `no_alias` only where it must."""
        found = super()._with_implied(config)
        assert isinstance(self._language, TritonLanguage)
        is_needed = hints.rests_on_no_alias(found, self._language.outline)
        return {key: value for key, value in found.items() if is_needed or key != hints.NO_ALIAS}

    def _is_default(self, config: Config) -> bool:
        return config == parameter_settings(self._kernel.defaults)

    def _swap(self, config: Config) -> Swap:
        kernel, packed, parameters = self._kernel, self.pack(config), by_site(config, PARAMETER)
        compiled, language = self.builder.compile(packed)
        assert isinstance(language, TritonLanguage)
        form, known = kernel.form(parameters), integers.edited(config, TritonEdits())
        keys = {saved.source.autotune_key for saved in kernel.saved}
        inputs, outputs = kernel.apart if hints.NO_ALIAS in packed else ([], [])
        return Swap(
            name=compiled.entry,
            original=form.original,
            values=dict(known.values),
            multiples=dict(known.multiples),
            grids=[list(launch.grid) for launch in packed[PLAN].launches if self._waits],
            inputs=inputs,
            outputs=outputs,
            autotune_keys=sorted(filter(None, keys)),
            config=form.config,
            parameters=form.parameters if kernel.source.by_inductor else {},
            metadata=language.lowered.metadata,
            cubin=compiled.cubin,
        )

    def _bench(self, gpu: hardware.Gpu, default: Build, energy: bool) -> Bench:
        settings, kernel = self._replaying(gpu, default, energy), self._kernel
        return SavedBench(**settings, original=kernel.source.cubin, turns=kernel.turns, spans=[])
