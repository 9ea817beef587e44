"""Standing in the launches of `@triton.jit` functions, which Helion's are too.

Like `internals`, this rests on what Triton does not document. A kernel is known by Triton's own
hash, under which Triton would take its binary from the cache.
"""

import copy
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from ciq.core.errors import CiqError
from ciq.kernels.triton import internals
from ciq.kernels.triton.captured.forms import Form, Observer, Seen, Source
from ciq.kernels.triton.internals import Autotuner, CompiledKernel, JITFunction, TensorDescriptor

Run = Callable[..., Any]
"""A kernel's launcher. It takes the grid, the stream, the function, its packed metadata, three
values for Triton's hooks, and then the arguments."""

FIRST_ARGUMENT = 9

_FUNCTION, _METADATA = 4, 5
_MOST_CONFIGS = 64


class _Wrapped(CompiledKernel):
    wrap: Callable[[Run], Run]

    @cached_property
    def run(self) -> Run:
        return self.wrap(super().run)


def wrap_launchers(wrapper: Callable[[Any, Any], Callable[[Run], Run] | None]) -> None:
    """`wrapper` gets each new kernel and its options, and may say how to wrap its launcher."""
    original = JITFunction._do_compile

    def _do_compile(function: Any, *given: Any, **named: Any) -> Any:
        kernel = original(function, *given, **named)
        if type(kernel) is CompiledKernel and (wrap := wrapper(kernel, given[4])):
            kernel.__class__, kernel.wrap = _Wrapped, wrap
        return kernel

    JITFunction._do_compile = _do_compile


def diverted(own: Run, kernel: Any, other: Any, fits: Callable[[Sequence[Any]], bool]) -> Run:
    """A launcher that takes `other` for each call of `kernel` that `fits`."""
    run, replaced, usual = other.run, (other.function, other.packed_metadata), _as_compiled(kernel)

    def launch(*call: Any) -> Any:
        if call[_METADATA] == usual and fits(call):
            return run(*call[:_FUNCTION], *replaced, *call[_METADATA + 1 :])
        return own(*call)

    return launch


def choose_configs(chosen: Callable[[str], str | None]) -> None:
    """Where `chosen` has the text of a config for an autotuner's key, it times no other."""
    prune, bench = Autotuner.prune_configs, Autotuner._bench

    def wanted(tuner: Any, kwargs: dict[str, Any]) -> str | None:
        return chosen(_autotune_key(tuner, kwargs))

    def prune_configs(tuner: Any, kwargs: dict[str, Any]) -> Any:
        configs, text = prune(tuner, kwargs), wanted(tuner, kwargs)
        return [config for config in configs if str(config) == text][:1] or configs

    def _bench(tuner: Any, *args: Any, config: Any, **kwargs: Any) -> Any:
        if str(config) == wanted(tuner, kwargs):
            return [0.0] * 3
        return bench(tuner, *args, config=config, **kwargs)

    Autotuner.prune_configs, Autotuner._bench = prune_configs, _bench


class _State(threading.local):
    """`tuning` has the autotuner that is launching, with its arguments. While `dry` is a list,
    launches go there and are not made."""

    tuning: tuple[Any, Sequence[Any], dict[str, Any]] | None = None
    timing = False
    dry: list[tuple[Any, Any, Sequence[Any]]] | None = None


_state = _State()


@contextmanager
def _setting(name: str, value: Any) -> Iterator[None]:
    before = getattr(_state, name)
    setattr(_state, name, value)
    try:
        yield
    finally:
        setattr(_state, name, before)


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """After a graph break, Dynamo compiles whatever a launch calls, and would lose `_state`."""
    disabled: list[Any] = []

    def call(*args: Any, **kwargs: Any) -> Any:
        if not disabled and "torch._dynamo" in sys.modules:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return (disabled[0] if disabled else function)(*args, **kwargs)

    return call


def observe(observer: Observer) -> None:
    """Show it every launch but those with which autotune times its configs."""
    run, bench = Autotuner.run, Autotuner._bench

    @_untraced
    def tuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        with _setting("tuning", (tuner, args, kwargs)):
            return run(tuner, *args, **kwargs)

    def timed(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        with _setting("timing", True):
            return bench(tuner, *args, **kwargs)

    @_untraced
    def launch(kernel: Any, options: Any, own: Run, call: Sequence[Any]) -> Any:
        if _state.dry is not None:
            return _state.dry.append((kernel, options, call))
        if _state.timing or 0 in call[:3]:
            return own(*call)
        facts, (x, y, z) = kernel.metadata, call[:3]
        seen = Seen(
            kernel.hash,
            kernel.name,
            (int(x) * facts.num_ctas, int(y), int(z)),
            facts.num_warps * facts.warp_size,
            dict(zip(kernel.src.fn.arg_names, call[FIRST_ARGUMENT:], strict=False)),
            lambda: _source(kernel, options, call),
        )
        return observer(seen, lambda: own(*call))

    Autotuner.run, Autotuner._bench = tuned, timed
    wrap_launchers(lambda kernel, options: lambda own: lambda *c: launch(kernel, options, own, c))


def _source(kernel: Any, options: Any, call: Sequence[Any]) -> Source:
    function = kernel.src.fn
    if function.is_gluon():
        raise CiqError("it is a Gluon kernel")
    if call[_METADATA] != _as_compiled(kernel):
        raise CiqError("its launcher changes its cluster or its shared memory")
    forms, key = [_form(kernel, options, call, None)], None
    if _state.tuning and _innermost(tuner := _state.tuning[0]) is function and tuner.configs[1:]:
        forms = [_form(kernel, options, call, tuner.best_config), *_others(call, *_state.tuning)]
        key = _autotune_key(tuner, _state.tuning[2])
    facts = kernel.metadata
    return Source(function, facts.target.arch, forms, kernel.kernel, facts.shared, autotune_key=key)


def _form(kernel: Any, options: Any, call: Sequence[Any], config: Any) -> Form:
    source, (x, y, z) = kernel.src, map(int, call[:3])
    own = {"num_warps": options.num_warps, "num_stages": options.num_stages}
    return Form(
        (config.all_kwargs() if config else {}) | own,
        dict(source.signature),
        source.constants,
        source.attrs,
        dict(vars(options)),
        (x, y, z),
        kernel.hash,
        str(config or ""),
    )


def _others(made: Sequence[Any], tuner: Any, args: Any, kwargs: Any) -> Iterator[Form]:
    """Autotune's other configs, as far as they build, and need the same hook and arguments."""
    best = tuner.best_config
    configs = [config for config in tuner.prune_configs(kwargs) if str(config) != str(best)]
    for config in [each for each in configs if each.pre_hook is best.pre_hook][:_MOST_CONFIGS]:
        own = [_apart(value) for value in args]
        named = {name: _apart(value) for name, value in kwargs.items()} | config.all_kwargs()
        calls: list[tuple[Any, Any, Sequence[Any]]] = []
        with suppress(Exception):
            if config.pre_hook:
                config.pre_hook(dict(zip(tuner.arg_names, own, strict=False)) | named)
            with _setting("dry", calls):
                tuner.fn.run(*own, **named)
        for kernel, options, call in calls[-1:]:
            kinds = kernel.src.signature.values()
            passed = zip(kinds, made[FIRST_ARGUMENT:], call[FIRST_ARGUMENT:], strict=True)
            if all(kind == "constexpr" or _same(a, b) for kind, a, b in passed):
                yield _form(kernel, options, call, config)


def _apart(value: Any) -> Any:
    """A hook may set a descriptor's block."""
    return copy.copy(value) if type(value) is TensorDescriptor else value


def _same(a: Any, b: Any) -> bool:
    if type(a) is type(b) is TensorDescriptor:
        return a.base is b.base and (a.shape, a.strides) == (b.shape, b.strides)
    return a is b or (type(a) is type(b) and type(a) in (int, float) and a == b)


def _as_compiled(kernel: Any) -> Any:
    """Helion changes the packed metadata around some launches."""
    return internals.packed_metadata(kernel.metadata)


def _innermost(kernel: Any) -> Any:
    while not isinstance(kernel, JITFunction) and hasattr(kernel, "fn"):
        kernel = kernel.fn
    return kernel


def _autotune_key(tuner: Any, kwargs: dict[str, Any]) -> str:
    """The function, and all that its autotuner keeps a choice under."""
    given = {n: v for n, v in (tuner.nargs | kwargs).items() if n in tuner.arg_names}
    types = [str(value.dtype) for value in given.values() if hasattr(value, "dtype")]
    function = getattr(_innermost(tuner), "cache_key", None)
    return repr((function, [given[name] for name in tuner.keys if name in given], types))
