"""A CUDA kernel, compiled once by default and ready to be searched."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ciq.controls import assembler, binary, flags, registers
from ciq.controls.compiler import Compiled, KernelCompiler
from ciq.controls.keys import PARAMETER, by_site
from ciq.core import site
from ciq.core.errors import CiqError, TrialError, unknown
from ciq.core.hashing import digest
from ciq.core.objective import Objective, Objectives, as_objectives
from ciq.core.space import Config, Space, parameter
from ciq.core.workload import Build, BuildAll, Job, Shipment
from ciq.measure import hardware
from ciq.measure.arguments import Signature, as_bytes
from ciq.measure.bench import Bench, Case
from ciq.measure.check import Tolerance
from ciq.ptx import names
from ciq.ptx.entry import slots
from ciq.toolchain import ptx_file
from ciq.toolchain.cache import StageCache
from ciq.toolchain.choose import choose
from ciq.workloads.cuda_builder import CudaBuilder
from ciq.workloads.cuda_space import Survey

if TYPE_CHECKING:
    from ciq.workloads.cuda_kernel import CudaKernel

ON_THE_GPU = ("runtime", "energy")
BY_COMPILING = ("compile_time", "spill_bytes", "registers", "code_bytes")
ASSUMED_ARCH = "sm_90"

_SLOWEST_COMPILE = 4  # Times the default's CPU time, so that no candidate stalls a generation.
_LEAST_LIMIT = 2.0


class CudaJob(Job):
    needs_default = True
    timeout = 60.0

    def __init__(self, spec: "CudaKernel", objectives: Objectives | None, scratch: Path) -> None:
        self._spec = spec
        self.notes = []
        self.resolution = {"runtime": 0.005, "energy": 0.015, "compile_time": 0.05}
        self._gpu: hardware.Gpu | None = None
        try:
            self._gpu = site.ask(hardware.find_gpu)
        except CiqError as error:
            no_gpu = str(error)
        self.objectives = self._objectives(objectives)
        wanted = [o.name for o in self.objectives if o.name in ON_THE_GPU]
        self.built_objectives = frozenset(o.name for o in self.objectives) & {"compile_time"}
        self._arch = self._architecture()
        self._base = {f"{PARAMETER}@{name}": values[0] for name, values in spec._params.items()}
        self._block, launches = spec._launches(by_site(self._base, PARAMETER))
        try:
            self._compiler, self._siblings = self._make_compiler(scratch, bool(wanted))
            self._default = self._compiler.compile(self._base, self._block)
        except TrialError as error:
            raise CiqError(f"the default build failed: {error.reason}") from None
        seconds = self._default.values["compile_time"]
        self._compiler.limit = max(_LEAST_LIMIT, _SLOWEST_COMPILE * seconds)
        self.timeout = max(self.timeout, 10 * self._compiler.limit)
        self.name = names.unqualified(self._default.entry)
        self.builder = CudaBuilder(
            self._compiler, spec._launches, spec._constants, launches, self._base
        )
        default = self.builder.package(self._default, launches)
        self._launches = launches
        self._signature = self._read_signature()
        total = sum(shape.weight for shape in spec._shapes)
        cases = [Case(shape.name, shape.args, shape.weight / total) for shape in spec._shapes]
        self.workers = len(os.sched_getaffinity(0))
        if wanted and self._gpu:
            self.measurer = self._bench(self._gpu, default, cases)
            self.workers -= self.workers > 2  # One core feeds the GPU.
            return
        for case in cases:
            case.arguments(self._signature, seed=0)
        if wanted:
            raise CiqError(
                f"{wanted[0]} needs a GPU, and {no_gpu}; "
                f"without one, the objectives are: {', '.join(BY_COMPILING)}"
            )
        self.notes.append("compiled only: nothing was run, so no output was checked")

    def discover(self, build_all: BuildAll) -> Space:
        spec = self._spec
        module_options = spec._whole_module or not self._siblings
        if not module_options:
            self.notes.append(
                "ptxas options are left out, since they would change the file's other kernels; "
                "allow them with whole_module"
            )
        survey = Survey(
            self._compiler,
            self._default,
            self._base,
            self._signature,
            self._block,
            any(launch.shared_bytes for launch in self._launches),
            self._arch,
            spec._flags,
            spec._assume,
            spec._families,
            module_options,
        )
        own = [parameter(n, values, f"{PARAMETER}@{n}") for n, values in spec._params.items()]
        rule = spec._constraint
        allows = (lambda config: rule(by_site(config, PARAMETER))) if rule else None
        return Space((*own, *survey.controls(build_all, self.notes)), allows)

    def identity(self) -> dict[str, Any]:
        spec = self._spec
        constants = [as_bytes(value).tobytes() for value in spec._constants.values()]
        return self._target(self._base, self._default) | {
            "machine_code": self._default.machine_code,
            "assume": spec._assume,
            "launches": [asdict(launch) for launch in self._launches],
            "weights": {shape.name: shape.weight for shape in spec._shapes},
            "constants": digest(*spec._constants, *constants),
            "check": {"reference": bool(spec._reference), "rtol": spec._rtol, "atol": spec._atol},
            "l2": spec._l2,
        }

    def details(self) -> dict[str, Any]:
        """`recipe` holds the arguments of a CudaKernel that compiles alike."""
        spec = self._spec
        recipe = {
            "source": str(spec._source),
            "kernel": self._compiler.kernel,
            "arch": self._arch,
            **{
                name: getattr(spec, f"_{name}")
                for name in ("assume", "params", "defines", "flags", "families", "whole_module")
            },
            "compiler": spec._compiler,
            "ptxas": None if spec._ptxas is None else list(map(str, spec._ptxas)),
        }
        return {"recipe": recipe, "gpu": asdict(self._gpu) if self.measurer and self._gpu else None}

    def ship(self, space: Space, config: Config, build: Build) -> Shipment:
        parameters = by_site(config, PARAMETER)
        block = self._spec._launches(parameters)[0]
        compiled = self._compiler.compile(config, block)
        if build.machine_code and build.machine_code.partition("+")[0] != compiled.machine_code:
            raise CiqError("the machine code that was measured cannot be built again here")
        settings = []
        for control in space.controls:
            if control.optional and control.key in config:
                kind, _, site = control.key.partition("@")
                place = {"site": site, "label": control.name.partition("@")[2]} if site else {}
                settings.append({"control": kind, **place, "value": config[control.key]})
        before, after = (registers.most_threads(c.values) for c in (self._default, compiled))
        bound = registers.relies_on_block(config) or callable(self._spec._block) or after < before
        promises = {
            "assume": flags.promises(config),
            "block": list(block) if block and bound else None,
            "whole_module": self._spec._whole_module,
        }
        fields = {
            "target": self._target(config, compiled),
            "controls": settings,
            "parameters": parameters,
            "promises": promises,
            "machine_code": compiled.machine_code,
        }
        return Shipment(fields, {".cubin": compiled.cubin})

    def _objectives(self, given: Objectives | None) -> tuple[Objective, ...]:
        if given is None:
            given = ["runtime", "compile_time", "energy"] if self._spec._shapes else [*BY_COMPILING]
            if self._gpu and "energy" in given:
                try:
                    site.ask(self._gpu.require_counter)
                except CiqError as error:
                    given.remove("energy")
                    self.notes.append(f"energy is not measured: {error}")
        objectives = as_objectives(given)
        for objective in objectives:
            if objective.name not in ON_THE_GPU + BY_COMPILING:
                raise unknown("objective", objective.name, ON_THE_GPU + BY_COMPILING)
            if objective.name in ON_THE_GPU and not self._spec._shapes:
                raise CiqError(
                    f"{objective.name} needs a GPU and a launch (grid, block and args); "
                    f"by compiling alone, the objectives are: {', '.join(BY_COMPILING)}"
                )
        return objectives

    def _architecture(self) -> str:
        spec = self._spec
        written_for = ptx_file.target(spec._source) if spec._source.suffix == ".ptx" else None
        if spec._arch:
            return spec._arch
        if self._gpu and not (written_for or "").startswith(self._gpu.arch):
            return self._gpu.arch
        if written_for is None:
            self.notes.append(f"no GPU and no arch given: compiling for {ASSUMED_ARCH}")
        return written_for or ASSUMED_ARCH

    def _make_compiler(self, scratch: Path, runs: bool) -> tuple[KernelCompiler, int]:
        """The compiler for the kernel that the user means, and how many others its file has."""
        spec, base = self._spec, self._base
        driver = self._gpu.driver if self._gpu and runs else None
        files, base_flags = binary.split(spec._flags)
        front_end = choose(spec._source, self._arch, base_flags, spec._cwd, spec._compiler, driver)
        others = assembler.available(spec._ptxas, front_end.ptxas, driver)
        cache = StageCache(scratch)
        compiler = KernelCompiler(front_end, spec._kernel or "", cache, spec._defines, others)
        siblings = compiler.find_kernel(base)
        compiler.take_binary_controls((spec._cwd / file for file in files), base)
        return compiler, siblings

    def _read_signature(self) -> Signature:
        entry = self._default.module.entries[self._default.entry]
        found, outline = slots(entry), self._compiler.outline(self._base)
        lists = [kernel.parameters() for kernel in outline.kernels] if outline else []
        fitting = [parameters for parameters in lists if len(parameters) == len(found)]
        declared = fitting[0] if len(fitting) == 1 else None
        return Signature(
            names.readable(entry.name), found, declared, "no_alias" in self._spec._assume
        )

    def _bench(self, gpu: hardware.Gpu, default: Build, cases: list[Case]) -> Bench:
        spec = self._spec
        built, own = (int(arch.strip("sm_af")) for arch in (self._arch, gpu.arch))
        if built // 10 != own // 10 or built > own:
            raise CiqError(f"code for {self._arch} does not run on this {gpu.name} ({gpu.arch})")
        energy = any(objective.name == "energy" for objective in self.objectives)
        tolerance = Tolerance(spec._rtol, spec._atol, "fast_math" in spec._assume)
        checks = cases, spec._reference, tolerance
        return Bench(gpu, default.artifact, self._signature, *checks, energy, spec._l2 == "cold")

    def _target(self, config: Config, compiled: Compiled) -> dict[str, Any]:
        compiler, front_end = self._compiler, self._compiler.front_end
        return {
            "kind": "cuda",
            "kernel": names.readable(compiled.entry),
            "entry": compiled.entry,
            "source": self._spec._source.name,
            **asdict(compiler.fingerprint(config)),
            "defines": compiler.macros(config),
            "flags": binary.split(self._spec._flags)[1],
            "arch": self._arch,
            "toolchain": {
                "front_end": front_end.name,
                "version": front_end.version,
                "ptxas": compiled.ptxas.version,
            },
            "gpu": self._gpu.name if self.measurer and self._gpu else None,
        }
