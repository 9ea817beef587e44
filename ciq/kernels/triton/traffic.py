"""Through which of its parameters a kernel may read memory, and through which it may write.

It is read from the source, so it holds for every specialisation. A name stands for all that is ever
assigned to it, and a call that ciq cannot follow may do anything with its arguments. What is cast
to a pointer's type may be any address, such as one from a table.
"""

import ast
import inspect
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from ciq.kernels.triton.internals import dtype
from ciq.kernels.triton.parsed import Parsed, is_followed
from ciq.source.triton import Effect

Origins = set[str]
UNKNOWN = ""

_NO_ADDRESS = ("element_ty", "shape")
_TYPES = ("dtype", "type")
_LOADS = ("load", "load_tensor_descriptor")


class Traffic(NamedTuple):
    """Names of parameters, and UNKNOWN for an address that comes from none."""

    read: Origins
    written: Origins

    @property
    def is_one_way(self) -> bool:
        """Whether nothing is read through a pointer that is also written through."""
        return UNKNOWN not in self.read | self.written and self.read.isdisjoint(self.written)


def traffic(kernel: Any, pointers: Collection[str], constants: Iterable[Any] = ()) -> Traffic:
    parsed = Parsed(kernel)
    if parsed.reaches_an_object(constants):
        return Traffic({*pointers, UNKNOWN}, {*pointers, UNKNOWN})
    return _Call(parsed, {name: {name} for name in pointers}, ()).traffic()


class _Call:
    """One call of a function, from `callers`."""

    def __init__(self, parsed: Parsed, given: dict[str, Origins], callers: tuple[Any, ...]) -> None:
        self._parsed, self._callers = parsed, (*callers, parsed.function)
        self._names: dict[str, Origins] = defaultdict(set, given)
        self._accesses: dict[ast.Call, Traffic] = {}
        self.returned: Origins = set()
        before = -1
        while before < (size := sum(map(len, self._names.values()))):
            before = size
            self._origins(parsed.tree)

    def traffic(self) -> Traffic:
        found = self._accesses.values()
        return Traffic(_joined(t.read for t in found), _joined(t.written for t in found))

    def _origins(self, node: Any) -> Origins:
        if isinstance(named := self._parsed.resolve(node), dtype) and named.is_ptr():
            return {UNKNOWN}
        if isinstance(node, ast.Name):
            return set(self._names[node.id])
        if isinstance(node, ast.Call):
            return self._called(node)
        inner = {child: self._origins(child) for child in ast.iter_child_nodes(node)}
        if isinstance(node, ast.Attribute) and node.attr in _NO_ADDRESS:
            return set()
        if isinstance(node, ast.Attribute) and node.attr in _TYPES:
            return {UNKNOWN} if inner[node.value] else set()
        value = inner.get(getattr(node, "iter", getattr(node, "value", node)), set())
        if isinstance(node, ast.Return):
            self.returned |= value
        for target in getattr(node, "targets", [node.target] if hasattr(node, "target") else []):
            for name in (each for each in ast.walk(target) if isinstance(each, ast.Name)):
                self._names[name.id] |= value
        return _joined(inner.values())

    def _called(self, call: ast.Call) -> Origins:
        parsed, called = self._parsed, self._parsed.resolve(call.func)
        positional = [self._origins(each) for each in call.args]
        named = {each.arg: self._origins(each.value) for each in call.keywords}
        every = _joined([self._origins(call.func), *positional, *named.values()])
        if is_followed(called) and not any(called is caller for caller in self._callers):
            given = dict(zip(called.arg_names, positional, strict=False))
            given |= {name: origins for name, origins in named.items() if name}
            spreads = None in named or any(isinstance(each, ast.Starred) for each in call.args)
            if spreads or called.fn.__code__.co_flags & inspect.CO_VARARGS:
                given = {name: set(every) for name in called.arg_names}
            callee = _Call(Parsed(called), given, self._callers)
            self._accesses[call] = callee.traffic()
            return callee.returned
        if (name := parsed.name(call.func)) == "pointer_type":
            return {UNKNOWN}
        first = (
            self._origins(call.func) if called is None else positional[0] if call.args else every
        )
        address = first or {UNKNOWN}
        if name in _LOADS or (name == "gather" and called is None):
            self._accesses[call] = Traffic(address, set())
            return set()
        if name == "store" or name.startswith("atomic_"):
            self._accesses[call] = Traffic(set() if name == "store" else address, address)
            return set()
        harmless = name == "make_tensor_descriptor" or parsed.own_effect(call) == Effect.READS
        if is_followed(called) or not harmless:
            self._accesses[call] = Traffic(every | {UNKNOWN}, every | {UNKNOWN})
        return every


def _joined(sets: Iterable[Origins]) -> Origins:
    return set().union(*sets)
