"""A tuned Triton kernel inside `torch.compile`.

Inductor would compile a traced Triton kernel anew, without its ACF. So the launch becomes an
operator that it does not look into, and which says what tensors it writes.
"""

from collections.abc import Sequence
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import torch

from ciq.kernels.triton.internals import TensorDescriptor, dtype
from ciq.kernels.triton.parsed import is_plain
from ciq.kernels.triton.traffic import traffic

is_tracing = torch.compiler.is_dynamo_compiling

_WRITTEN, _READ, _INTEGER, _FLOAT, _CONSTANT = range(5)
_TRACES_OBJECTS = torch.__version__ >= "2.13"
_SIMPLE = (torch.Tensor, int, float, str, type(None), torch.dtype, dtype)

Layout = tuple[tuple[str, int], ...]
"""For each argument, its name and the list that holds it."""


class Grids(tuple[Any, ...]):
    """A grid for each of a kernel's ACFs, since the graph is made before one is chosen."""


_traced: WeakValueDictionary[str, "Traced"] = WeakValueDictionary()
_calls: list[tuple["Traced", int, Layout, tuple[Any, ...]]] = []


class Traced:
    """Dynamo reads `launch`, so it keeps to plain Python."""

    def __init__(self, kernel: Any) -> None:
        function, self.kernel = kernel.layers.function, kernel
        self._key = uuid4().hex  # Dynamo takes text as a constant, and in torch 2.11 no object.
        _traced[self._key] = self
        self._names = list(function.arg_names)
        self._constants = [each.name for each in function.params if each.is_constexpr]
        self._defaults = {each.name: each.default for each in function.params if each.has_default}
        self._heuristics = list(kernel.layers.heuristics)
        self._parameters = [choice.passed for choice in kernel.choices]
        hooked = kernel.layers.hooks.of_configs
        constants = [v for own in (self._defaults, *self._parameters) for v in own.values()]
        written = traffic(function, self._names, constants).written
        self._written = self._names if hooked else sorted(written)

    def launch(self, grid: Any, /, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(self._names, args, strict=False)) | kwargs
        if not all(map(_fits_a_graph, given.values())):
            _outside_the_graph(self.kernel, grid, args, kwargs)
            return
        lists: list[list[Any]] = [[], [], [], [], []]
        fixed = [value for n, value in given.items() if self._list_for(n, value, []) == _CONSTANT]
        written = self._written if _are_plain(*fixed) else self._names
        layout = tuple((n, self._list_for(n, value, written)) for n, value in given.items())
        for name, place in layout:
            lists[place].append(given[name])
        sizes = [size for own in self._parameters for size in self._grid(grid, own | given)]
        call = _remember(self._key, len(args), layout, *lists[_CONSTANT])
        torch.ops.ciq.launch(call, *lists[:_CONSTANT], sizes)

    def _list_for(self, name: str, value: Any, written: list[str]) -> int:
        if isinstance(value, torch.Tensor):
            return _WRITTEN if name in written else _READ
        if name in self._constants or name not in self._names or isinstance(value, bool):
            return _CONSTANT
        return (
            _INTEGER
            if isinstance(value, int)
            else _FLOAT
            if isinstance(value, float)
            else _CONSTANT
        )

    def _grid(self, grid: Any, given: dict[str, Any]) -> list[Any]:
        if callable(grid):
            for name, heuristic in self._heuristics:
                given[name] = heuristic(dict(given))
            grid = grid(self._defaults | given)
        return [*grid, 1, 1][:3]


def _fits_a_graph(value: Any) -> bool:
    if isinstance(value, (tuple, TensorDescriptor)):
        return False
    return _TRACES_OBJECTS or isinstance(value, _SIMPLE)


@torch.compiler.disable
def _outside_the_graph(kernel: Any, grid: Any, args: Any, kwargs: Any) -> None:
    kernel.launch(grid, False, *args, **kwargs)


@torch.compiler.assume_constant_result
def _are_plain(*constants: Any) -> bool:
    """If not, a method of one may write any tensor."""
    return all(map(is_plain, constants))


@torch.compiler.assume_constant_result
def _remember(key: str, positional: int, layout: Layout, *constants: Any) -> int:
    _calls.append((_traced[key], positional, layout, constants))
    return len(_calls) - 1


def _launch(call: int, *lists: Sequence[Any]) -> None:
    traced, positional, layout, constants = _calls[call]
    *held, sizes = lists
    values = [*map(iter, held), iter(constants)]
    given = [(name, next(values[place])) for name, place in layout]
    grids = Grids(tuple(sizes[at : at + 3]) for at in range(0, len(sizes), 3))
    args = [value for _, value in given[:positional]]
    traced.kernel.launch(grids, False, *args, **dict(given[positional:]))


torch.library.define(
    "ciq::launch",
    "(int call, Tensor(a!)[] written, Tensor[] read, SymInt[] integers, float[] floats, "
    "SymInt[] grids) -> ()",
    tags=[torch.Tag.needs_exact_strides],
)
torch.library.impl("ciq::launch", "default", _launch)
torch.library.register_fake("ciq::launch", lambda *arguments: None)
