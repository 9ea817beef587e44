"""All that ciq takes from Triton, most of which Triton does not document.

No other module imports Triton. This one and `captured/jit.py` are those to read against a new
release.
"""

import ast
import copy
import json
import re
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any, Self

import triton
from triton import knobs
from triton._C.libtriton import get_cache_invalidating_env_vars, ir  # noqa: PLC2701
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDAOptions, get_ptxas, sm_arch_from_capability
from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST
from triton.compiler import ASTSource as ASTSource
from triton.compiler import CompiledKernel as CompiledKernel
from triton.compiler import make_backend
from triton.language import constexpr as constexpr
from triton.language import core as _core
from triton.language import dtype as dtype
from triton.language import load as load
from triton.language import store as store
from triton.runtime.autotuner import Autotuner as Autotuner
from triton.runtime.autotuner import Config as Config
from triton.runtime.autotuner import Heuristics as Heuristics
from triton.runtime.jit import ConstexprFunction as ConstexprFunction
from triton.runtime.jit import JITCallable as JITCallable
from triton.runtime.jit import JITFunction as JITFunction
from triton.runtime.jit import KernelInterface as KernelInterface
from triton.runtime.jit import create_function_from_signature
from triton.tools.tensor_descriptor import TensorDescriptor as TensorDescriptor

from ciq.core.cleanup import temporary_folder
from ciq.core.errors import CiqError

VERSION = re.split(r"[^\d.]", triton.__version__)[0].strip(".")
Range = _core.range
OPTION_NAMES = frozenset(CUDAOptions.__dataclass_fields__)
PASSED_OVER = ("CompileTimeAssertionFailure", "OutOfResources")
"""The errors before ptxas for which autotune drops a config."""

# The fields of a function that only a launch needs, or only this process can use.
_LEFT_BEHIND = {
    "__globals__",
    "_hash_lock",
    "ASTSource",
    "CompiledKernel",
    "compile",
    "device_caches",
    "pre_run_hooks",
}
_AFRESH: dict[str, Any] = {"hash": None, "launch_metadata": None, "used_global_vals": {}}


@cache
def _backend(capability: int) -> Any:
    return make_backend(GPUTarget("cuda", capability, 32))


def architecture(capability: int) -> str:
    """What Triton compiles for on such a GPU: `sm_90a` for 90."""
    return str(sm_arch_from_capability(capability))


def ptxas_path(capability: int) -> Path:
    return Path(get_ptxas(capability).path).resolve()


def is_interpreting() -> bool:
    return bool(knobs.runtime.interpret)


def usual_options(capability: int) -> dict[str, Any]:
    """Triton's defaults, whatever the environment says."""
    options = _backend(capability).parse_options({"enable_fp_fusion": True})
    return vars(options) | {"ptx_options": None}


def parsed_options(given: Mapping[str, Any], capability: int) -> Any:
    """Those of another process, which may have had its libdevice elsewhere."""
    libraries = {
        n: path for n, path in dict(given.get("extern_libs") or {}).items() if Path(path).exists()
    }
    return _backend(capability).parse_options({**given, "extern_libs": libraries})


def compiler() -> dict[str, str]:
    """What decides on a kernel's code, beside its source, its arguments and its options."""
    found = {"Triton's version": VERSION, **get_cache_invalidating_env_vars()}
    return {name: value for name, value in found.items() if name != "TRITON_DISABLE_LINE_INFO"}


def packed_metadata(metadata: Any) -> Any:
    return _backend(metadata.target.arch).pack_metadata(metadata)


def specialise(function: Any, arguments: Mapping[str, Any], capability: int) -> tuple[Any, ...]:
    """As `JITFunction.run` does: the values by name, options, signature, constants, attributes."""
    backend, given = _backend(capability), dict(arguments)
    given["debug"] = given.get("debug", function.debug) or knobs.runtime.debug
    for name in OPTION_NAMES & {"instrumentation_mode", "fpsan_homomorphic_casts"}:
        given[name] = getattr(knobs.compilation, name)
    binder = create_function_from_signature(function.signature, function.params, backend)
    bound, specialisation, rest = binder(**given)
    return bound, *function._pack_args(backend, given, bound, specialisation, rest)


def to_ptx(source: Any, options: Any, capability: int) -> tuple[str, float, dict[str, Any], str]:
    """What `triton.compile` does, short of ptxas: the PTX, its CPU seconds, its metadata, and the
    IR in which the loops have been pipelined."""
    backend = _backend(capability)
    metadata = {"target": backend.target, **vars(options), "triton_version": triton.__version__}
    functions = backend.get_codegen_implementation(options), backend.get_module_map()
    start = time.thread_time()
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, source.language)
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    code = source.make_ir(backend.target, options, *functions, context)
    for name, stage in stages.items():
        code = code if name == "cubin" else stage(code, metadata)
        if name == "ttgir":
            ttgir = str(code)
    return code, time.thread_time() - start, json.loads(json.dumps(metadata, default=vars)), ttgir


def ptxas_options(options: Any, capability: int) -> list[str]:
    """Those of Triton's own command, which a copy of its last stage records and does not run."""
    if knobs.nvidia.disable_ptxas_opt:
        raise CiqError("DISABLE_PTXAS_OPT is set, and debug builds are not optimised")
    backend = _backend(capability)
    words: list[str] = []

    def record(command: Sequence[str], **_: Any) -> None:
        words.extend(command)
        Path(command[command.index("-o") + 1]).touch()

    stage = type(backend).make_cubin
    names = stage.__globals__ | {
        "subprocess": SimpleNamespace(**vars(subprocess) | {"run": record})
    }
    copied = FunctionType(stage.__code__, names, None, stage.__defaults__, stage.__closure__)
    copied(backend, "", {}, options, capability)
    if words[-2:-1] != ["-o"]:
        raise CiqError(f"Triton {VERSION} calls ptxas in an unknown way")
    return [w for w in words[1:-3] if w not in ("", "-v", f"--gpu-name={architecture(capability)}")]


def layouts(metadata: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    """For each tensor descriptor: its block, swizzle and type, and whether it is padded fp4."""
    return [
        (
            tuple(each["block_size"]),
            each["swizzle"],
            TMA_DTYPE_DEVICE_TO_HOST[each["elem_type"]],
            bool(each["fp4_padded"]),
        )
        for each in metadata.get("tensordesc_meta") or ()
    ]


def compiled_kernel(source: Any, metadata: dict[str, Any], ptx: str, cubin: bytes, key: str) -> Any:
    """Triton's own handle for a cubin, which its launcher loads on first use."""
    facts = json.dumps(metadata | {"hash": key}).encode()
    with temporary_folder() as folder:
        group = {}
        for suffix, data in {"json": facts, "ptx": ptx.encode(), "cubin": cubin}.items():
            (file := folder / f"kernel.{suffix}").write_bytes(data)
            group[file.name] = str(file)
        return CompiledKernel(source, group, key)


def most_promising(autotuner: Any, configs: list[Any], arguments: dict[str, Any]) -> list[Any]:
    """Those of `configs` that autotune's `perf_model` and `top_k` keep."""
    autotuner = copy.copy(autotuner)
    autotuner.nargs, autotuner.early_config_prune = arguments, lambda *_: configs
    return list(autotuner.prune_configs({}))


def portable_fields(function: Any) -> dict[str, Any]:
    """What another process needs of a `@triton.jit` function, for `restore`."""
    return {
        name: field for name, field in vars(function).items() if name not in _LEFT_BEHIND
    } | _AFRESH


def restore(function: Any, fields: dict[str, Any]) -> None:
    vars(function).update(
        fields, __globals__=fields["fn"].__globals__, _hash_lock=threading.RLock()
    )


def multiple_of(divisor: int) -> list[list[Any]]:
    """The attributes of an integer argument."""
    return [["tt.divisibility", divisor]]


def first_line(function: Any) -> int:
    """That of its `def`, in its file."""
    starts = (at for at, line in enumerate(function.raw_src) if line.lstrip().startswith("def "))
    return int(function.starting_line_number + next(starts, 0))


def is_pure(function: Any) -> bool:
    """Whether this is a function of libdevice, or one that runs while compiling."""
    home = str(getattr(function, "__module__", ""))
    return isinstance(function, ConstexprFunction) or bool(re.match(r"triton\..*libdevice$", home))


@_core.builtin
def known(argument: Any, value: Any, _semantic: Any = None) -> Any:
    """A constant of the argument's own type. A `tl.constexpr` would have none."""
    return _semantic.full([], value.value, argument.dtype)


@_core.builtin
def clamped_end(start: Any, end: Any, step: Any, _semantic: Any = None) -> Any:
    """The end of a range, or its start if it is empty. Only a constant step can be negative."""
    start, end, step = (v.value if isinstance(v, constexpr) else v for v in (start, end, step))
    falls = isinstance(step, int) and step < 0
    if isinstance(start, int) and isinstance(end, int):
        return constexpr((min if falls else max)(start, end))
    bounds = _semantic.to_tensor(start), _semantic.to_tensor(end)
    if not all(bound.dtype.is_int_signed() for bound in bounds):  # The loop takes them as signed.
        raise TypeError("a range with an unsigned bound cannot be clamped")
    return (_core.minimum if falls else _core.maximum)(*bounds, _semantic=_semantic)


class Edited(JITFunction):
    """A copy of a function that compiles from another tree, with more global `names`."""

    tree: ast.Module
    names: dict[str, Any]

    @classmethod
    def of(cls, function: Any, tree: ast.Module) -> Self:
        edited = copy.copy(function)
        edited.__class__ = cls
        edited.tree, edited.names = tree, {}
        return edited

    def parse(self) -> ast.Module:
        return self.tree

    def get_capture_scope(self) -> dict[str, Any]:
        return dict(super().get_capture_scope()) | self.names


class Replica(JITFunction):
    """A copy of a function, whose kernels come from `build`, and not from Triton's compiler.

    `build` gets the replica, the GPU's target, the signature, constants, attributes and options.
    A CiqError of its is raised again at each such launch.
    """

    build: Callable[..., Any]
    refusals: dict[Any, str]

    @classmethod
    def of(cls, function: Any, build: Callable[..., Any]) -> Self:
        replica = copy.copy(function)
        replica.__class__ = cls
        replica.device_caches = defaultdict(replica.create_binder)
        replica.hash, replica.build, replica.refusals = None, build, {}
        return replica

    def _do_compile(
        self, key: str, signature: Any, device: int, constants: Any, options: Any, *rest: Any
    ) -> Any:
        if (device, key) not in self.refusals:
            kernels, _, target, _, _ = self.device_caches[device]
            try:
                kernel = self.build(self, target, signature, constants, rest[0], options)
                _ = self.cache_key  # From now on, Triton refuses to launch if a global changes.
                kernels[key] = kernel
                return kernel
            except CiqError as error:
                self.refusals[device, key] = str(error)
        raise CiqError(self.refusals[device, key])
