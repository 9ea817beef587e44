"""A kernel and its constants as JSON, with each function as its source text.

Reading it runs nothing of the program's, and needs none of its modules. An object that has no form
here keeps only the attributes that the source names, so any other use of it fails to compile.
"""

import ast
import importlib
import json
import linecache
import math
import sys
from collections import namedtuple
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType
from typing import Any
from uuid import uuid4

from ciq.core.errors import CiqError
from ciq.kernels.triton import internals
from ciq.kernels.triton.internals import (
    ConstexprFunction,
    JITCallable,
    JITFunction,
    constexpr,
    dtype,
)
from ciq.kernels.triton.pickling import Attributes
from ciq.kernels.triton.reach import globals_of

_LIBRARIES = ("builtins", "math", "numpy", "operator", "torch", "triton")
_DEEPEST_OBJECT = 4


def dumps(value: Any, records: Sequence[type]) -> bytes:
    """Instances of `records` go by their fields."""
    named: set[str] = set()
    while True:  # A function that is reached late may name more of a module that went early.
        writer = _Writer(records, {*named})
        content = {"value": writer.value(value), "table": writer.table}
        if writer.named == named:
            return json.dumps(content, allow_nan=False).encode()
        named = writer.named


def loads(content: bytes, records: Sequence[type]) -> Any:
    given = json.loads(content)
    return _Reader(records, given["table"]).value(given["value"])


class _Writer:
    """A value is itself, or a list that starts with its kind. Functions and modules, which can name
    each other in a circle, are entries of `table`. `named` has the attributes in their sources."""

    def __init__(self, records: Sequence[type], named: set[str]) -> None:
        self._records, self.named = records, named
        self.table: list[dict[str, Any]] = []
        self._places: dict[int, int] = {}

    def value(self, value: Any, depth: int = 0) -> Any:
        def each(values: Any) -> list[Any]:
            return [self.value(member, depth) for member in values]

        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else ["float", str(value)]
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return ["named", type(value).__name__, value._fields, *each(value)]
        if isinstance(value, tuple | list):
            return ["tuple" if isinstance(value, tuple) else "list", *each(value)]
        if type(value) is dict:
            return ["dict", each(value), each(value.values())]
        if type(value) in self._records:
            return ["record", type(value).__name__, self._by_name(vars(value), depth)]
        if type(value) is constexpr:
            return ["constexpr", *each([value.value])]
        if type(value) is dtype:
            return ["dtype", value.name]
        if home := _home(value):
            return ["library", *home]
        if isinstance(value, JITCallable | ModuleType):
            return ["entry", self._entry(value)]
        if number := next((kind for kind in (int, float) if isinstance(value, kind)), None):
            return self.value(number(value))
        names = sorted(self.named) * (depth < _DEEPEST_OBJECT)
        held = {name: getattr(value, name) for name in names if hasattr(value, name)}
        return ["object", self._by_name(held, depth + 1)]

    def _by_name(self, values: dict[str, Any], depth: int = 0) -> dict[str, Any]:
        return {name: self.value(value, depth) for name, value in values.items()}

    def _entry(self, value: Any) -> int:
        if id(value) not in self._places:
            self._places[id(value)] = len(self.table)
            entry: dict[str, Any] = {}
            self.table.append(entry)
            if isinstance(value, ModuleType):
                held = {name: each for name, each in vars(value).items() if name in self.named}
                entry |= {"kind": "module", "module": value.__name__, "names": self._by_name(held)}
            else:
                entry |= self._function(value)
        return self._places[id(value)]

    def _function(self, value: Any) -> dict[str, Any]:
        raw, tree = value.fn, value.parse()
        self.named |= {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        is_jit = isinstance(value, JITFunction)
        return {
            "kind": "jit" if is_jit else "constexpr",
            "module": raw.__module__,
            "name": raw.__qualname__,
            "file": raw.__code__.co_filename,
            "line": internals.first_line(value),
            "source": value.src,
            "noinline": bool(getattr(value, "noinline", False)),
            "annotations": {p.name: p.annotation for p in value.params} if is_jit else {},
            "defaults": self.value((raw.__defaults__, raw.__kwdefaults__)),
            "names": self._by_name(globals_of(value)),
        }


class _Reader:
    def __init__(self, records: Sequence[type], table: list[dict[str, Any]]) -> None:
        self._records, self._table = {each.__name__: each for each in records}, table
        self._made: dict[int, Any] = {}

    def value(self, held: Any) -> Any:
        match held:
            case ["float", text]:
                return float(text)
            case ["tuple", *members]:
                return tuple(map(self.value, members))
            case ["list", *members]:
                return list(map(self.value, members))
            case ["named", name, fields, *members]:
                return namedtuple(name, fields)(*map(self.value, members))
            case ["dict", keys, values]:
                return dict(zip(map(self.value, keys), map(self.value, values), strict=True))
            case ["record", name, fields]:
                made: Any = object.__new__(self._records[name])
                vars(made).update(self._by_name(fields))
                return made
            case ["constexpr", inner]:
                return constexpr(self.value(inner))
            case ["dtype", name]:
                return dtype(name)
            case ["library", module, name] if _is_library(module):
                return _found(importlib.import_module(module), name)
            case ["entry", place]:
                return self._made[place] if place in self._made else self._entry(place)
            case ["object", attributes]:
                return Attributes(self._by_name(attributes))
            case list() | dict():
                raise CiqError(f"{held!r:.80} is no value of a kernel's")
        return held

    def _by_name(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(value) for name, value in values.items()}

    def _entry(self, place: int) -> Any:
        entry = self._table[place]
        if entry["kind"] == "module":
            names = vars(made := ModuleType(entry["module"]))
        else:
            made = self._function(entry, names := {"__name__": entry["module"]})
        self._made[place] = made
        names |= self._by_name(entry["names"])
        return made

    def _function(self, entry: dict[str, Any], names: dict[str, Any]) -> Any:
        """Only its code object is taken, so no decorator, default or annotation is evaluated."""
        tree = ast.increment_lineno(ast.parse(entry["source"]), entry["line"] - 1)
        name = tree.body[0].name
        with _as_a_file("\n" * (entry["line"] - 1) + entry["source"]) as file:
            codes = (c for c in compile(tree, file, "exec").co_consts if isinstance(c, CodeType))
            raw = FunctionType(next(code for code in codes if code.co_name == name), names)
            raw.__defaults__, raw.__kwdefaults__ = self.value(entry["defaults"])
            raw.__qualname__ = entry["name"]
            raw.__annotations__ = {
                name: kind for name, kind in entry["annotations"].items() if kind
            }
            is_jit, noinline = entry["kind"] == "jit", entry["noinline"]
            made = JITFunction(raw, noinline=noinline) if is_jit else ConstexprFunction(raw)
        raw.__code__ = raw.__code__.replace(co_filename=entry["file"])
        return made


@contextmanager
def _as_a_file(text: str) -> Iterator[str]:
    """Triton reads a function's source through `inspect`."""
    name = f"<{uuid4().hex}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    try:
        yield name
    finally:
        del linecache.cache[name]


def _home(value: Any) -> tuple[str, str] | None:
    """The library's module that has this, and its name there."""
    if isinstance(value, ModuleType):
        return (value.__name__, "") if _is_library(value.__name__) else None
    module, name = str(getattr(value, "__module__", "")), getattr(value, "__qualname__", None)
    if not isinstance(name, str):  # An enum's member, or a dtype of torch's.
        module, name = (
            type(value).__module__,
            f"{type(value).__name__}.{getattr(value, 'name', '')}",
        )
        name = str(value).removeprefix("torch.") if module == "torch" else name
    found = _found(sys.modules.get(module), name) if _is_library(module) else None
    return (module, name) if type(found) is type(value) and found == value else None


def _is_library(module: str) -> bool:
    """Of torch, only the top counts: Inductor's helpers go by their source."""
    return module in _LIBRARIES or module.startswith("triton.")


def _found(module: Any, name: str) -> Any:
    for part in filter(None, name.split(".")):
        module = getattr(module, part, None)
    return module
