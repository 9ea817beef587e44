"""Telling whether a user's algorithm is still the one that an earlier result came from."""

from collections.abc import Iterator, Mapping, Set
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ciq.core.hashing import digest

_LIBRARIES = ("abc", "builtins", "ciq", "numpy", "pymoo", "scipy", "sklearn")


def fingerprint(value: Any) -> str:
    """A hash of an object's settings, nested ones too, and of the user's code behind it."""
    return digest(*_parts(value, {}))


def _is_users(value: Any) -> bool:
    return (value.__module__ or "").partition(".")[0] not in _LIBRARIES


def _parts(value: Any, visited: dict[int, Any]) -> Iterator[str | bytes]:
    if value is None or isinstance(value, bool | int | float | str | bytes | np.generic):
        yield repr(value)
    elif id(value) not in visited and not isinstance(value, ModuleType):
        visited[id(value)] = value  # It is kept alive, so that no other object gets its id.
        yield getattr(value, "__qualname__", "") if callable(value) else ""
        for part in _inside(value):
            yield from _parts(part, visited)


def _inside(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        return [value.tolist()]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, *value.co_consts]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType | staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, FunctionType):
        if not _is_users(value):
            return []
        used = [value.__globals__.get(name) for name in _names(value.__code__)]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *used, *cells]
    if isinstance(value, type):
        members = vars(value).items() if _is_users(value) else ()
        hidden = ("__slotnames__", "__firstlineno__", "__module__", "__doc__")
        return [*value.__bases__, *(member for name, member in members if name not in hidden)]
    return [type(value), getattr(value, "__dict__", None)]


def _names(code: CodeType) -> list[str]:
    inner = [name for c in code.co_consts if isinstance(c, CodeType) for name in _names(c)]
    return [*code.co_names, *inner]
