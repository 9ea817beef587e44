"""Standing in the launches of `torch.compile`. All that ciq takes from Inductor is here.

Inductor specialises its kernels itself, and launches them without Triton's `run`. A kernel is known
by the name of its file, which is a hash of its source, its specialisation and its GPU.
"""

import copy
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.device_interface import DeviceGuard
from torch._inductor.runtime.runtime_utils import triton_cache_dir
from torch._inductor.runtime.triton_heuristics import (
    CachingAutotuner,
    GridExpr,
    TritonCompileResult,
)

from ciq.core.errors import CiqError
from ciq.kernels.triton.captured.forms import Form, Grid, Observer, Seen, Source
from ciq.kernels.triton.internals import ASTSource

_RESIZED = ("POINTWISE", "REDUCTION", "PERSISTENT_REDUCTION")
_AS_GIVEN = ("TEMPLATE", "USER_AUTOTUNE", "FIXED")
_PLAIN_GRIDS = ("Grid1D", "Grid2D", "Grid3D", "Grid2DWithYZOverflow")
_BLOCKS = ("XBLOCK", "YBLOCK", "ZBLOCK", "R0_BLOCK", "R1_BLOCK")
_DOUBLINGS = 3
_LARGEST_TILE = 1 << 15


def identity(tuner: Any) -> str | None:
    """Its file names helpers of torch's, without their source."""
    return f"{tuner.kernel_hash}-{torch.__version__}" if tuner.kernel_hash else None


def after_compiling(then: Callable[[Any], None]) -> None:
    """Call it with each kernel that has become ready to launch."""
    original = CachingAutotuner.precompile

    def precompile(tuner: Any, *args: Any, **kwargs: Any) -> None:
        original(tuner, *args, **kwargs)
        if tuner.launchers and not tuner.inductor_meta.get("store_cubin"):  # That is for export.
            then(tuner)

    CachingAutotuner.precompile = precompile


def parameter_names(launcher: Any) -> Sequence[str]:
    """Without the stream, which is the last."""
    return tuple(launcher.__code__.co_varnames[: launcher.__code__.co_argcount - 1])


def divert(
    tuner: Any,
    parameters: dict[str, Any],
    kernel: Callable[[Any], Any],
    guard: Callable[[Sequence[str]], Callable[[Sequence[Any]], bool]],
) -> None:
    """Launch what `kernel` makes of a source, under these parameters, wherever a call passes the
    test that `guard` makes for its names. Inductor then times no config."""
    own = tuner.launchers[0]
    config = _with(own.config, parameters)  # The grid may rest on any of them.
    config.found_by_coordesc = config.found_by_combo_autotune = True
    facts = tuner._create_compile_meta(config)
    binary = kernel(
        ASTSource(tuner.fn, facts["signature"], facts["constants"], facts["configs"][0])
    )
    with DeviceGuard(tuner.get_device_interface(), tuner.triton_meta["device"]):
        other = TritonCompileResult(binary, config, facts, tuner.inductor_meta).make_launcher()
    fits = guard(parameter_names(other))

    def launcher(*args: Any, **kwargs: Any) -> Any:
        return (other if fits(args) else own)(*args, **kwargs)

    vars(launcher).update(vars(other), cache_hash=own.cache_hash)  # Its cache keeps the original.
    tuner.launchers = [launcher]


def observe(observer: Observer) -> None:
    """Show it every launch but those with which Inductor times its configs."""
    original = CachingAutotuner.run

    def run(tuner: Any, *args: Any, stream: Any, **kwargs: Any) -> Any:
        def launch() -> Any:
            return original(tuner, *args, stream=stream, **kwargs)

        if kwargs or tuner.device_props.type != "cuda" or not (known := identity(tuner)):
            return launch()
        if len(tuner.launchers) > 1:
            tuner.autotune_to_one_config(*args)
        if not _is_settled(tuner):
            return launch()
        (launcher,) = tuner.launchers
        named = dict(zip(parameter_names(launcher), args, strict=False))
        if 0 in (grid := _grid(tuner, launcher.config, named)):
            return launch()
        threads, name = 32 * launcher.config.num_warps, tuner.fn.__name__
        return observer(
            Seen(known, name, grid, threads, named, lambda: _source(tuner, named)), launch
        )

    CachingAutotuner.run = run


def _is_settled(tuner: Any) -> bool:
    """Whether its next launch runs its one launcher, and does not first look for a better."""
    kind, descends = tuner.heuristic_type.name, tuner.inductor_meta.get("coordinate_descent_tuning")
    if kind in _AS_GIVEN or (tuner.deterministic_mode and kind != "POINTWISE"):
        descends = False
    found = (getattr(each.config, "found_by_coordesc", False) for each in tuner.launchers)
    return len(tuner.launchers) == 1 and (not descends or all(found))


def _source(tuner: Any, named: dict[str, Any]) -> Source:
    (launcher,) = tuner.launchers
    # A kernel that another process has compiled comes back without its function.
    function = tuner.fn if tuner.fn.fn else tuner._reload_kernel().fn
    configs = [launcher.config, *_resized(tuner, launcher.config)]
    return Source(
        function,
        tuner.device_props.cc,
        [_form(tuner, config, named) for config in configs],
        _cubin(tuner, launcher),
        launcher.shared,
        by_inductor=True,
        keeps_warps=bool(tuner.deterministic_mode),
    )


def _cubin(tuner: Any, launcher: Any) -> bytes:
    """Inductor's own launcher lets go of it once it is loaded."""
    caches = os.environ.get("TRITON_CACHE_DIR"), triton_cache_dir(tuner.triton_meta["device"] or 0)
    for cache in filter(None, caches):
        for file in Path(cache, launcher.cache_hash).glob("*.cubin"):
            return file.read_bytes()
    raise CiqError("its binary is not in Triton's cache")


def _resized(tuner: Any, config: Any) -> Iterator[Any]:
    """With the other blocks that Inductor's own coordinate descent could come to."""
    facts, descent = tuner.inductor_meta, tuner.coordesc_tuner
    plain = tuner.heuristic_type.name in _RESIZED and facts.get("grid_type") in _PLAIN_GRIDS
    bound = tuner.deterministic_mode or descent.is_native_matmul or facts.get("tma_min_block_sizes")
    if bound or not plain:
        return
    own = {name: size for name, size in config.kwargs.items() if name in _BLOCKS}
    near = [[n, *descent.get_neighbour_values(name, n, _DOUBLINGS)] for name, n in own.items()]
    for sizes in itertools.islice(itertools.product(*near), 1, None):
        other = _with(config, config.kwargs | dict(zip(own, sizes, strict=True)))
        if math.prod(sizes) <= _LARGEST_TILE and descent.is_valid_config(other):
            yield other


def _with(config: Any, parameters: dict[str, Any]) -> Any:
    other = copy.copy(config)
    other.kwargs = dict(parameters)
    other.num_warps = other.kwargs.pop("num_warps", config.num_warps)
    other.num_stages = other.kwargs.pop("num_stages", config.num_stages)
    return other


def _form(tuner: Any, config: Any, named: dict[str, Any]) -> Form:
    facts, names = tuner._create_compile_meta(config), tuner.fn.arg_names
    constants = {name: value for name, value in facts["constants"].items() if name in names}
    return Form(
        config.kwargs | {"num_warps": config.num_warps, "num_stages": config.num_stages},
        {name: "constexpr" if name in constants else facts["signature"][name] for name in names},
        {(names.index(name),): value for name, value in constants.items()},
        facts["configs"][0],
        tuner._create_compile_options(config, facts),
        _grid(tuner, config, named),
        identity(tuner) or "",
    )


def _grid(tuner: Any, config: Any, named: dict[str, Any]) -> Grid:
    x, y, z = map(int, GridExpr.from_meta(tuner.inductor_meta, config).eval_slow(named))
    return x, y, z
