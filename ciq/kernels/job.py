"""A kernel, compiled once by default and ready to be searched."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from ciq.controls import families, registers, toolchain
from ciq.controls.discovery import as_recorded, discover
from ciq.controls.family import Argument, Survey, Tools
from ciq.controls.keys import PARAMETER, by_site, parameter_settings
from ciq.core import gpu_host
from ciq.core.architectures import runs_on
from ciq.core.errors import CiqError, TrialError, unknown
from ciq.core.fingerprint import hash_of
from ciq.core.objective import Objective, Objectives, as_objectives
from ciq.core.space import Config, Control, Genes, Space, dependences_in
from ciq.core.workload import Build, BuildAll, Job, Shipment
from ciq.kernels.builder import PLAN, KernelBuilder
from ciq.kernels.compiler import Compiler
from ciq.kernels.description import Description
from ciq.kernels.language import Language
from ciq.measure import hardware
from ciq.measure.bench import Bench
from ciq.measure.check import Tolerance
from ciq.ptx import names
from ciq.toolchain import binary_controls
from ciq.toolchain.cache import StageCache
from ciq.toolchain.pace import Pace
from ciq.toolchain.ptxas import Compiled

ON_THE_GPU = ("runtime", "energy")
BY_COMPILING = ("compile_time", "spill_bytes", "registers", "code_bytes")

_BUILDS_TO_SCREEN = 2  # For each control.
_SLOWEST_COMPILE = 4  # Times the default's CPU time, so that no candidate stalls a generation.


class Kernel:
    """The workload of a kernel."""

    description: Description

    def prepare(self, objectives: Objectives | None, scratch: Path) -> Job:
        return KernelJob(self.description, objectives, scratch)

    def changed(self, **fields: Any) -> Self:
        """A copy, with other values in its description."""
        other = copy.copy(self)
        other.description = replace(self.description, **fields)
        return other


class KernelJob(Job):
    builder: KernelBuilder
    needs_default = True

    def __init__(self, kernel: Description, objectives: Objectives | None, scratch: Path) -> None:
        self._given = kernel, objectives, scratch
        self._set_up(copy.copy(kernel), objectives, scratch)

    def _set_up(self, kernel: Description, objectives: Objectives | None, scratch: Path) -> None:
        self._kernel, self.notes = kernel, []
        self._recorded: Sequence[Control] = ()
        named = kernel.families
        self._families = [f for f in families.FAMILIES if named is None or f.name in named]
        self._gpu = self._find_gpu(objectives)
        self.objectives = self._objectives(objectives)
        self.resolution = {"runtime": 0.005, "energy": 0.015, "compile_time": 0.05}
        self.built_objectives = frozenset(o.name for o in self.objectives) & {"compile_time"}
        self.paced = self.built_objectives
        self.workers, self.gpu_sharers = len(os.sched_getaffinity(0)), kernel.sharers
        self.splits_its_gain = not kernel.is_cuda and self.objectives[0].name == "runtime"
        timed = [o.name for o in self.objectives if o.name in ON_THE_GPU]
        try:
            stages = StageCache(scratch, Pace() if self.paced else None)
            default = self._build_default(stages, self._gpu if timed else None)
        except TrialError as error:
            failed = "the default build failed: " * (error.status != "error")
            raise CiqError(failed + error.reason) from None
        self._base = parameter_settings(kernel.defaults)
        self.name = names.short(self._default.entry)
        self._signature = kernel.signature(self._language, self.notes)
        self._language.limit = max(
            kernel.least_limit, _SLOWEST_COMPILE * default.values["compile_time"]
        )
        self.timeout = max(60.0, 10 * (self._language.limit + self._language.whole_seconds))
        if timed and self._gpu:
            self.measurer = self._bench(self._gpu, default, "energy" in timed)
            self.workers -= self.workers > 2  # One core feeds the GPU.
            return
        kernel.check_arguments(self._signature)
        if timed:
            raise CiqError(
                f"{timed[0]} needs a GPU, and {self._no_gpu}; "
                f"without one, give --compile-only or objectives from: {', '.join(BY_COMPILING)}"
            )
        self.notes.append("compiled only: nothing was run, so no output was checked")

    def pack(self, config: Config) -> Config:
        parameters = by_site(config, PARAMETER)
        try:
            # Not every value can be pickled.
            sent = parameter_settings(self._kernel.recorded(parameters))
            return self._with_implied(config) | sent | {PLAN: self._kernel.plan(parameters)}
        except CiqError as error:
            raise TrialError("error", str(error)) from None

    def resume(self, recorded: Sequence[Control], details: Mapping[str, Any]) -> None:
        """Unless the user has named other families, which makes it another search."""
        kernel, objectives, scratch = self._given
        if searched := kernel.as_searched(details):
            self._set_up(searched, objectives, scratch)
        controls, asked = (
            [control for control in recorded if control.optional],
            self._kernel.families,
        )
        had = {control.family for control in controls}
        if asked is None or asked == details.get("recipe", {}).get("families", sorted(had)):
            self._recorded = controls
            self._families = [family for family in self._families if family.name in had]

    def off_guard(self, config: Config) -> Config:
        if not self._kernel.is_cuda:  # Its guards are on the host.
            return {}
        config = self._with_implied(config)
        return {k: v for family in families.FAMILIES for k, v in family.off_guard(config).items()}

    def discover(self, build_all: BuildAll) -> Space:
        kernel, kinds = self._kernel, families.kinds().items()
        apart = kernel.alone and len(self._default.module.entries) == 1
        whole_module = kernel.whole_module or apart or not self._language.has_neighbours()
        if not whole_module:
            self.notes.append(
                "ptxas options are left out, since they would change the file's other kernels; "
                "allow them with whole_module, or with alone if the kernel is shipped by itself"
            )
        unfit = {name for name, kind in kinds if kind.whole_module and not whole_module}
        unfit |= {name for name, kind in kinds if not kernel.may_have(kind)}
        unfit |= {name for name, kind in kinds if kind.promise not in ("", *kernel.assume)}
        found = discover(
            self._families,
            self._survey(),
            unfit | self._pointless(),
            lambda probes: build_all([self._base | probe for probe in probes]),
            self._most_screened(),
        )
        controls = as_recorded(found.controls, self._recorded, self.notes)
        own, rule = kernel.controls(), kernel.rule
        space = Space((*own, *controls), rule and (lambda c: rule(by_site(c, PARAMETER))))
        space = replace(space, start=space.nearest(found.start))
        suggested = [*kernel.suggested(space, self.notes), *map(space.nearest, found.suggested)]
        return replace(
            space,
            suggested=tuple(dict.fromkeys(g for g in suggested if g != space.default)),
            dependences=dependences_in(kernel.constraint),
        )

    def authors(self, space: Space) -> list[Genes]:
        return self._kernel.authors(space)

    def identity(self) -> dict[str, Any]:
        kernel = self._kernel
        return self._target(self._language, self._default) | {
            "machine_code": self._default.machine_code,
            "launches": [launch.identity() for launch in self.builder.launches],
            "check": {
                "reference": bool(kernel.reference),
                "rtol": kernel.rtol,
                "atol": kernel.atol,
            },
            "l2": kernel.l2,
            "constraints": kernel.constraint and hash_of(kernel.constraint),
            **kernel.identity(self._language),
        }

    def details(self) -> dict[str, Any]:
        gpu = asdict(self._gpu) if self._gpu and self.measurer else None
        return self._kernel.details(self._language) | {"gpu": gpu}

    def ship(self, space: Space, config: Config, build: Build) -> Shipment:
        config, packed = self._with_implied(config), self.pack(config)
        compiled, language = self.builder.compile(packed)
        # What was measured may have been built on another node.
        if build.machine_code and build.machine_code.partition("+")[0] != compiled.machine_code:
            raise CiqError("the machine code that was measured cannot be built again here")
        before, after = (registers.most_threads(c.values) for c in (self._default, compiled))
        bound = families.binds_block(config) or "block" in self._kernel.varying or after < before
        block = packed[PLAN].block
        fields = {
            "target": self._target(language, compiled) | self._kernel.sizes(self._language),
            "controls": _settings(space, config),
            "parameters": by_site(packed, PARAMETER),
            "promises": {
                "assume": families.promises(config),
                "block": list(block) if block and bound else None,
                "whole_module": self._kernel.whole_module,
            },
            "machine_code": compiled.machine_code,
        }
        return Shipment(fields, {".cubin": compiled.cubin})

    def _with_implied(self, config: Config) -> Config:
        assume = self._kernel.assume
        return config | {k: v for f in self._families for k, v in f.implied(config, assume).items()}

    def _pointless(self) -> set[str]:
        """The kinds of control that cannot serve these objectives."""
        return set()

    def _most_screened(self) -> float:
        seconds = max(self._default.values["compile_time"], 1e-3)
        return self._kernel.screening / (_BUILDS_TO_SCREEN * seconds)

    def _survey(self) -> Survey:
        kernel, language, builder = self._kernel, self._language, self.builder
        grids = [launch.grid for launch in builder.launches]
        sizes = {"grid": {*grids}, "block": {launch.block for launch in builder.launches}}
        fixed = {n: min(s) for n, s in sizes.items() if len(s) == 1 and n not in kernel.varying}
        return Survey(
            default=self._default,
            code=language.untouched(),
            arch=language.arch,
            block=builder.plan.block,
            grids=grids,
            fixed_sizes=fixed,
            dynamic_shared=any(launch.shared_bytes for launch in builder.launches),
            argument_names=self._signature.names,
            flags=kernel.flags,
            assume=kernel.assume,
            families=[family.name for family in self._families],
            tools=builder.compiler.tools,
            arguments=cache(self._passed),
            compile=lambda config: builder.compiler.compile(config, builder.plan.block),
            sites=cache(language.sites),
            functions=cache(language.functions),
            notes=self.notes,
        )

    def _passed(self) -> list[Argument]:
        try:
            return self._kernel.passed(self._signature)
        except CiqError as error:  # On a cluster, args may work only where the GPU is.
            self.notes.append(f"the kernel is not specialised on its launch, since here {error}")
            return []

    def _find_gpu(self, objectives: Objectives | None) -> hardware.Gpu | None:
        named = {o.name for o in as_objectives(objectives)} if objectives is not None else None
        if self._kernel.arch and named is not None and named.isdisjoint(ON_THE_GPU):
            return None  # A cluster's may all be busy.
        try:
            return gpu_host.ask(hardware.find_gpu)
        except CiqError as error:
            self._no_gpu = str(error)
            return None

    def _objectives(self, given: Objectives | None) -> tuple[Objective, ...]:
        launched = self._kernel.is_launched
        if given is None:
            given = ["runtime", "compile_time", "energy"] if launched else [*BY_COMPILING]
            if self._gpu and "energy" in given:
                try:
                    gpu_host.ask(self._gpu.require_counter)
                except CiqError as error:
                    given.remove("energy")
                    self.notes.append(f"energy is not measured: {error}")
        objectives = as_objectives(given)
        for objective in objectives:
            if objective.name not in ON_THE_GPU + BY_COMPILING:
                raise unknown("objective", objective.name, ON_THE_GPU + BY_COMPILING)
            if objective.name in ON_THE_GPU and not launched:
                raise CiqError(
                    f"{objective.name} needs a GPU and a launch (grid, block and args); "
                    f"by compiling alone, the objectives are: {', '.join(BY_COMPILING)}"
                )
        return objectives

    def _build_default(self, cache: StageCache, measuring: hardware.Gpu | None) -> Build:
        kernel, driver = self._kernel, measuring.driver if measuring else None
        self._language = language = kernel.language(self._gpu, driver, cache, self.notes)
        files = (kernel.cwd / file for file in binary_controls.split(kernel.flags)[0])
        others = toolchain.other_ptxas(kernel.ptxas, language.ptxas, driver)
        compiler = Compiler(language, Tools(others, binary_controls.by_hash(files)))
        plan = kernel.plan(kernel.defaults)
        self._default = compiler.compile({}, plan.block)
        for key, file in compiler.tools.binary_controls.items():
            try:
                compiler.compile({toolchain.NVIDIA_CONTROLS: key})
            except TrialError as error:
                raise CiqError(f"cannot use {file} as a controls file: {error.reason}") from None
        launches = tuple(map(language.complete, plan.launches))
        self.builder = KernelBuilder(compiler, plan, launches, kernel.constants)
        return self.builder.build({PLAN: plan}, False)

    def _bench(self, gpu: hardware.Gpu, default: Build, energy: bool) -> Bench:
        kernel, arch = self._kernel, self._language.arch
        cases, reference = kernel.cases(self._language)
        if not runs_on(arch, gpu.arch):
            raise CiqError(f"code for {arch} does not run on this {gpu.name} ({gpu.arch})")
        checks = cases, reference, Tolerance(kernel.rtol, kernel.atol, "fast_math" in kernel.assume)
        cold, idle = kernel.l2 == "cold", int(kernel.holds_the_gpu)
        return Bench(gpu, default.artifact, self._signature, *checks, energy, cold, idle=idle)

    def _target(self, language: Language, compiled: Compiled) -> dict[str, Any]:
        front_end, version = language.front_end_version
        return {
            **language.target(compiled),
            **self._kernel.target(),
            **asdict(language.fingerprint()),
            "arch": language.arch,
            "toolchain": {
                "front_end": front_end,
                "version": version,
                "ptxas": compiled.ptxas.version,
            },
            "gpu": self._gpu.name if self._gpu and self.measurer else None,
        }


def _settings(space: Space, config: Config) -> list[dict[str, Any]]:
    """The compiler's controls that a configuration sets, as an ACF lists them."""
    names = {control.key: control.name for control in space.controls}
    found = []
    for key, value in config.items():
        kind, _, place = key.partition("@")
        where = {"site": place, "label": names.get(key, key).partition("@")[2]} if place else {}
        if kind != PARAMETER:
            found.append({"control": kind, **where, "value": value})
    return found
