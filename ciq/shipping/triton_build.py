"""Building a Triton kernel's ACF, for the specialisation that a launch asks for."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ciq.acf.staleness import TunedTriton, check_arch, check_code, check_launch, check_tokens
from ciq.acf.triton_values import OWN, is_own
from ciq.controls import toolchain
from ciq.controls.family import Tools
from ciq.core.errors import CiqError, UnsafeError
from ciq.kernels.compiler import Compiler
from ciq.kernels.description import PathLike
from ciq.kernels.triton import constants, stages
from ciq.kernels.triton.call import Layers
from ciq.kernels.triton.language import Handle
from ciq.kernels.triton.lowered import Lowered
from ciq.kernels.triton.stages import Variant
from ciq.measure import hardware
from ciq.shipping.apply import build
from ciq.toolchain.cache import StageCache
from ciq.toolchain.ptxas import Compiled


def rebuild(
    tuned: TunedTriton,
    variant: Variant,
    driver: str | None,
    ptxas: Sequence[PathLike] | None = None,
) -> tuple[Compiled, Lowered, list[str]]:
    """Compile a variant under an ACF, with any warnings. A stale ACF is an error."""
    language = stages.language(Handle(variant.key, variant), StageCache(None))
    check_arch(tuned, [language.arch])
    check_tokens(tuned, language.fingerprint(), {})
    check_launch(tuned, variant.arguments(), variant.changed_options())
    config, then, others = tuned.acf.config, tuned.target.toolchain, {}
    # Inductor can point Triton at torch's own ptxas, in the middle of a program.
    moved = then.version == language.version and then.ptxas != language.ptxas.version
    if moved or toolchain.PTXAS in config:
        others = toolchain.other_ptxas(ptxas, language.ptxas, driver)
    if moved and then.ptxas in others:
        config = {toolchain.PTXAS: then.ptxas, **config}
    try:
        compiler = Compiler(language, Tools(others)).edited(config)
    except UnsafeError as error:
        raise CiqError(f"{tuned.name} is refused: {error.reason}. Tune it again.") from None
    compiled, lowered = build(tuned, compiler, config), compiler.language.lowered
    return compiled, lowered, check_code(tuned, compiled, *language.front_end_version)


def rebuild_for(tuned: TunedTriton, kernel: Any) -> tuple[Compiled, list[str]]:
    """An ACF's build and its warnings, as the launch of a TritonDescription would get them."""
    kernel = copy.copy(kernel)
    kernel.language(None, None, StageCache(None), [])
    parameters, missing = parameters_of(tuned, kernel.layers, kernel.params)
    for name, held in missing.items():
        raise CiqError(f"{tuned.name} was tuned with {shown(name, held)}, which params lacks")
    variant = kernel.plan(kernel.defaults | parameters).variant.open()
    compiled, _, warnings = rebuild(tuned, variant, None, kernel.ptxas)
    return compiled, warnings


def parameters_of(
    tuned: TunedTriton, layers: Layers, offered: Mapping[str, list[Any]]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The tuned values that may be passed, and those that the program has yet to give.

    What an ACF may not supply is taken from the kernel or from `offered`, if it is there.
    """
    found, missing = {}, {}
    try:
        for name, held in tuned.acf.parameters.items():
            layers.check_parameter(name)
            if not is_own(held) and not constants.is_guarded(name):
                found[name] = constants.supplied(held)
                continue
            own = [*offered.get(name, ()), *layers.own_values(name)]
            own += [None] * constants.is_guarded(name)  # A config may leave an option unset.
            if same := [value for value in own if constants.matches(name, value, held)]:
                found[name] = same[0]
            elif is_own(held):
                missing[name] = held
            else:
                raise CiqError(f"an ACF cannot set {name}")
    except CiqError as error:
        raise CiqError(f"{tuned.name} does not fit its kernel: {error}") from None
    return found, missing


def shown(name: str, held: Any) -> str:
    return f"{name}={held[OWN]!r:.80}"


def launchable(tuned: TunedTriton, function: Any, target: Any, *specialisation: Any) -> Any:
    if target.backend != "cuda":
        check_arch(tuned, [str(target.arch)])
    variant, driver = Variant(function, target.arch, *specialisation), None
    with suppress(CiqError):
        driver = hardware.find_gpu().driver
    compiled, lowered, found = rebuild(tuned, variant, driver)
    for warning in found:
        warnings.warn(warning, stacklevel=5)
    return variant.launchable(lowered, compiled.module.text, compiled.cubin)
