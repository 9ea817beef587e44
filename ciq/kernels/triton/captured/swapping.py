"""Launching tuned Triton kernels in the place of a program's own, inside the program."""

import atexit
import hashlib
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ciq.core.errors import describe
from ciq.kernels.triton import internals
from ciq.kernels.triton.captured import jit
from ciq.kernels.triton.captured.swap import Swap


class Swapper:
    """Whatever fails in a swap, the program's own kernel is launched."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._swaps: list[Swap] = []
        for path in paths:
            with _trying(str(path)):
                self._swaps.append(Swap.read(path))
        self._by_original: dict[str | None, list[Swap]] = defaultdict(list)
        for swap in self._swaps:
            self._by_original[swap.original].append(swap)
        self._launches = {id(swap): [0, 0] for swap in self._swaps}  # Those missed, and swapped.
        self._has_kernels = False
        atexit.register(self.report)

    def enter_triton(self) -> None:
        configs = {key: swap.config for swap in self._swaps[::-1] for key in swap.autotune_keys}
        if configs:
            jit.choose_configs(configs.get)
        jit.wrap_launchers(self._wrapper)

    def enter_inductor(self) -> None:
        from ciq.kernels.triton.captured import inductor

        def divert(tuner: Any) -> None:
            self._has_kernels = True
            for swap in self._by_original.get(inductor.identity(tuner), [])[:1]:
                with _trying(swap.name):
                    kernel, guard = partial(_kernel, swap), partial(self._guard, swap)
                    inductor.divert(tuner, swap.parameters, kernel, guard)

        inductor.after_compiling(divert)

    def _wrapper(self, kernel: Any, options: Any) -> Callable[[jit.Run], jit.Run] | None:
        def wrap(run: jit.Run) -> jit.Run:
            for swap in self._by_original[kernel.hash][::-1]:
                with _trying(swap.name):
                    fits = self._guard(swap, kernel.src.fn.arg_names, jit.FIRST_ARGUMENT)
                    run = jit.diverted(run, kernel, _kernel(swap, kernel.src), fits)
            return run

        self._has_kernels = True
        return wrap if kernel.hash in self._by_original else None

    def _guard(self, swap: Swap, names: Sequence[str], first: int = 0) -> Callable[[Any], bool]:
        fits, launches = swap.guard(names, first), self._launches[id(swap)]

        def counted(call: Sequence[Any]) -> bool:
            launches[answer := fits(call)] += 1
            return answer

        return counted

    def report(self) -> None:
        if not self._has_kernels:
            return
        totals: dict[str, Counter[int]] = defaultdict(Counter)
        for swap in self._swaps:
            totals[swap.name].update(dict(enumerate(self._launches[id(swap)])))
        for name, count in totals.items():
            said = f"swapped in {count[1]} launches" if count[1] else "not swapped"
            if count[0]:
                said += f"; {count[0]} did not match its guards"
            elif not count[1]:
                said += "; it was not launched with the captured source, arguments and Triton"
            _say(f"{name}: {said}")


def _kernel(swap: Swap, source: Any) -> Any:
    key = hashlib.sha256(swap.cubin).hexdigest()
    return internals.compiled_kernel(source, swap.metadata, "", swap.cubin, key)


@contextmanager
def _trying(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _say(f"{name} is not swapped: {describe(error)}")


def _say(message: str) -> None:
    print(f"ciq: {message}", file=sys.stderr)
