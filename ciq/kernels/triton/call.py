"""A call of a Triton kernel, through its wrappers, up to where Triton would compile it."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ciq.acf.triton_values import OPTIONS
from ciq.core.errors import CiqError, describe, unknown
from ciq.kernels.triton import internals
from ciq.kernels.triton.constants import is_guarded, unwrapped
from ciq.kernels.triton.hooks import Hooks
from ciq.kernels.triton.internals import Autotuner, Heuristics, JITFunction
from ciq.kernels.triton.stages import Variant
from ciq.measure.launch import TENSOR_MAP

_UNSUPPORTED = {
    "clc": "cluster launch control",
    "ir_override": "overridden stages",
    "instrumentation_mode": "instrumented kernels",
}


@dataclass(frozen=True)
class Layers:
    """A `@triton.jit` function, and what was wrapped around it, from the outside in.

    The first `outer_heuristics` of the heuristics run before the autotuner.
    """

    function: Any
    heuristics: tuple[tuple[str, Callable[[dict[str, Any]], Any]], ...]
    autotuner: Any
    outer_heuristics: int
    hooks: Hooks

    @classmethod
    def of(cls, kernel: Any) -> "Layers":
        heuristics: list[Any] = []
        autotuner, outer = None, 0
        while isinstance(kernel, Autotuner | Heuristics):
            if isinstance(kernel, Heuristics):
                heuristics += kernel.values.items()
            elif autotuner:
                raise CiqError("the kernel is wrapped in triton.autotune twice")
            else:
                autotuner, outer = kernel, len(heuristics)
            kernel = kernel.fn
        if not isinstance(kernel, JITFunction):
            hint = "; unset TRITON_INTERPRET" if internals.is_interpreting() else ""
            raise CiqError(f"a @triton.jit function is needed, not a {type(kernel).__name__}{hint}")
        if kernel.is_gluon():
            raise CiqError(f"{kernel.__name__} is a Gluon kernel, which ciq does not support")
        return cls(kernel, tuple(heuristics), autotuner, outer, Hooks.of(autotuner))

    @property
    def configs(self) -> list[Any]:
        return self.autotuner.configs if self.autotuner else []

    def own_values(self, name: str) -> list[Any]:
        """Those that autotune's configs and the function's default have for a parameter."""
        found = [each[name] for config in self.configs if name in (each := config.all_kwargs())]
        found += [p.default for p in self.function.params if p.name == name and p.has_default]
        return list(map(unwrapped, found))

    def check_parameter(self, name: str) -> None:
        """Raises unless `name` may be searched, and so be named in an ACF."""
        constants = [parameter.name for parameter in self.function.params if parameter.is_constexpr]
        configured = {name for config in self.configs for name in config.all_kwargs()}
        free = [n for n in constants if n not in internals.OPTION_NAMES]
        free += sorted(filter(is_guarded, configured - _UNSUPPORTED.keys()))
        if name in dict(self.heuristics):
            raise CiqError(f"{name} is set by a heuristic, so it cannot be tuned")
        if name in self.function.arg_names and name not in constants:
            raise CiqError(f"{name} is not a tl.constexpr, so it cannot be tuned")
        if name not in (*free, *OPTIONS):
            raise unknown(f"parameter of {self.function.__name__}", name, [*free, *OPTIONS])

    def by_name(self, given: Any) -> dict[str, Any]:
        """A launch's arguments, from a list in the order of the parameters, or a dict."""
        names = self.function.arg_names
        if isinstance(given, Mapping):
            return dict(given)
        if not isinstance(given, list | tuple):
            raise CiqError(f"args must give a list or a dict, not {type(given).__name__}")
        if len(given) > len(names):
            raise CiqError(
                f"{self.function.__name__} has {len(names)} parameters ({', '.join(names)}), "
                f"but args gives {len(given)} arguments"
            )
        return dict(zip(names, given, strict=False))

    def prepared(self, arguments: Mapping[str, Any]) -> set[str]:
        """Run autotune's hooks, and return the names of the tensors that they change."""
        return set(self.hooks.prepare(_with(self.heuristics[: self.outer_heuristics], arguments)))

    def bind(self, arguments: Mapping[str, Any], capability: int) -> tuple[Variant, dict[str, Any]]:
        """The variant that a launch would compile, and the value of each parameter.

        Triton's own binder does the specialising, as it does in `JITFunction.run`.
        """
        function, outer = self.function, self.outer_heuristics
        given = self.hooks.applied(_with(self.heuristics[:outer], arguments))
        given = _with(self.heuristics[outer:], given)
        for name, parameter in function.signature.parameters.items():
            if name not in given and parameter.default is inspect.Parameter.empty:
                raise CiqError(f"neither args nor params gives {name} of {function.__name__}")
        try:
            bound, options, *fields = internals.specialise(function, given, capability)
        except Exception as error:
            raise CiqError(
                f"Triton refuses the arguments of {function.__name__}: {describe(error)}; "
                "give torch tensors and Python's own numbers"
            ) from None
        variant = Variant(function, capability, fields[0], fields[1], fields[2], options)
        require_supported(variant, list(bound.values()))
        return variant, bound


def _with(heuristics: Iterable[Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(arguments)
    for name, heuristic in heuristics:
        try:
            given[name] = heuristic(dict(given))
        except Exception as error:
            raise CiqError(f"the heuristic for {name} raised {error!r}") from error
    return given


def require_supported(variant: Variant, values: list[Any]) -> None:
    for option, what in _UNSUPPORTED.items():
        if getattr(variant.options, option, None):
            raise CiqError(f"{option} is set, and ciq does not support {what}")
    for name, kind, _ in variant.passed(values):
        if kind == TENSOR_MAP and variant.capability < 90:
            raise CiqError(f"{name} is a tensor descriptor, which ciq supports from sm_90 on")
