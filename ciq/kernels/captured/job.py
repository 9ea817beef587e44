"""The search of a captured CUDA kernel, and its form for the program's build."""

from dataclasses import replace

from ciq.capture import plan
from ciq.capture.bench import ReplayBench
from ciq.controls import families, launch, registers, unnamed
from ciq.controls.family import Code, Survey
from ciq.controls.keys import by_site, kind_of
from ciq.core.errors import CiqError
from ciq.core.space import Config, Space
from ciq.core.workload import Build, Shipment
from ciq.kernels.builder import PLAN
from ciq.kernels.captured import arguments, obstacles
from ciq.kernels.captured.description import CapturedDescription
from ciq.kernels.captured.language import CapturedLanguage
from ciq.kernels.swap_job import SwapJob, with_swap
from ciq.measure import hardware
from ciq.measure.bench import Bench

_FOR_A_BUILD = "<for a build>"  # No ACF can hold it, since it is no kind.


class CapturedJob(SwapJob):
    _kernel: CapturedDescription
    _language: CapturedLanguage

    def pack(self, config: Config) -> Config:
        packed = super().pack(config)
        if _FOR_A_BUILD in config:
            return packed | {PLAN: replace(packed[PLAN], block=None)}
        return packed | {PLAN: replace(packed[PLAN], is_original=not config)}

    @property
    def has_form_for_a_build(self) -> bool:
        return self._kernel.is_swapped and self._language.serves_a_build

    def for_a_build(self, config: Config, build: Build) -> Config:
        """A build has no host to test a launch. So the kernel keeps its general body, takes any
        block that the original took, and leaves its file's other kernels alone."""
        if not (config and self.has_form_for_a_build):
            return {}
        kinds, shared = families.kinds_in(config), self._language.has_neighbours()
        unfit = {n for n, k in kinds.items() if k.binds_block or (k.whole_module and shared)}
        kept = {key: value for key, value in config.items() if kind_of(key) not in unfit}
        if registers.EXACT_BLOCK in config and self._kernel.layouts:
            block = self.builder.launches[0].block
            kept[f"{launch.SHAPE}@block"] = "x".join(map(str, block))
        room = registers.most_registers(registers.most_threads(self._default.values))
        limit = max(24, min(registers.allotted(build.values), room))
        return kept | {registers.MAX_REGISTERS: limit, _FOR_A_BUILD: True}

    def ship(self, space: Space, config: Config, build: Build) -> Shipment:
        shipment = super().ship(space, config, build)
        fields = dict(shipment.fields)
        if _FOR_A_BUILD in config or not config:
            fields["controls"] = [c for c in fields["controls"] if c["control"] != _FOR_A_BUILD]
            fields["promises"] = fields["promises"] | {"whole_module": False}
        elif self._kernel.is_swapped:
            swap = plan.encode(self._swap(config, bound=bool(fields["promises"]["block"])))
            return with_swap(Shipment(fields, {}), swap)
        return Shipment(fields, shipment.files)

    def _with_implied(self, config: Config) -> Config:
        return config if _FOR_A_BUILD in config else super()._with_implied(config)

    def _survey(self) -> Survey:
        return replace(super()._survey(), unnamed=self._kernel.unnamed())

    def _swap(self, config: Config, bound: bool) -> plan.Swap:
        kernel, first = self._kernel.kernel, self.builder.launches[0]
        built = self.builder.compile(self.pack(config))[0]
        code = Code(built.module, built.entry, self._language.outline())
        if obstacle := obstacles.to_swapping(code):
            raise CiqError(f"the tuned kernel cannot be swapped, since {obstacle}")
        waits = self._blocks_wait()
        sizes = by_site(config, launch.SHAPE) | by_site(config, unnamed.EXTENT)
        guards = plan.Guards(
            arguments.masks(config, kernel.parameters, self._kernel.layouts),
            first.grid if waits or "grid" in sizes else None,
            first.block if waits or bound or "block" in sizes else None,
            first.shared_bytes if waits or registers.SHARED_SPILLS in config else None,
        )
        constants = [item.name for item in obstacles.variables(code)]
        return plan.Swap(kernel.name, self._original(), kernel.arch, built.cubin, guards, constants)

    def _original(self) -> bytes:
        code = self._kernel.kernel.code
        assert code is not None
        return self._kernel.capture.code(code.image)

    def _bench(self, gpu: hardware.Gpu, default: Build, energy: bool) -> Bench:
        return ReplayBench(
            **self._replaying(gpu, default, energy),
            original=self._original(),
            spans=[span for _, saved in self._kernel.saved for span in saved.spans],
            turns=self._kernel.turns,
        )
