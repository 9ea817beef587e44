"""The syntax tree of a `@triton.jit` function: what its names mean, and what its calls may do."""

import ast
import builtins
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from ciq.kernels.triton import internals
from ciq.kernels.triton.constants import unwrapped
from ciq.kernels.triton.internals import JITFunction
from ciq.kernels.triton.reach import globals_of, is_tritons
from ciq.source.triton import Effect

# Functions of Triton's language, and methods of its values. What is not listed may do anything.
_READING = """abs add advance arange argmax argmin associative_scan assume broadcast broadcast_to
    cast cat cdiv ceil clamp constexpr cos cumprod cumsum div_rn dot dot_scaled erf exp exp2
    expand_dims fdiv flip float floor fma full gather histogram int interleave isinstance join len
    load load_tensor_descriptor log log2 make_block_ptr max max_constancy max_contiguous maximum min
    minimum mul multiple_of num_programs permute pointer_type program_id range ravel reduce reshape
    rsqrt sigmoid sin softmax sort split sqrt sqrt_rn static_assert static_print static_range sub
    sum to trans umulhi view where xor_sum zeros zeros_like"""
_EFFECTS = dict.fromkeys(_READING.split(), Effect.READS) | {"store": Effect.WRITES}
_LIBRARIES = ("builtins", "math", "numpy", "torch", "triton", "typing")


def is_followed(value: Any) -> bool:
    """Whether this is a function whose own source says what it does."""
    return isinstance(value, JITFunction) and not (is_tritons(value) and value.__name__ in _EFFECTS)


def is_plain(value: Any) -> bool:
    """Whether a constant has no member that could be a function of the user's, and can make
    none at compile time."""
    value = unwrapped(value)
    if isinstance(value, tuple | list | dict):
        members = value.values() if isinstance(value, dict) else value
        return all(is_plain(each) and not callable(unwrapped(each)) for each in members)
    if isinstance(value, Enum):
        return is_plain(value.value)
    if isinstance(value, JITFunction):
        return True
    if isinstance(value, type):
        return is_tritons(value) or value.__module__ == "builtins"
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(home or type(value).__module__).partition(".")[0] in _LIBRARIES


class Parsed:
    """`sites` has the loops over a range and the calls of `tl.load` and `tl.store`, by key."""

    def __init__(self, function: Any) -> None:
        self.function, self.tree, self.scope = function, function.parse(), globals_of(function)
        nodes = list(ast.walk(self.tree))
        self._own = {n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
        self._own |= {node.arg for node in nodes if isinstance(node, ast.arg)}

    @cached_property
    def sites(self) -> dict[str, Any]:
        found, counts = {}, Counter[str]()
        nodes = [node for node in ast.walk(self.tree) if isinstance(node, ast.For | ast.Call)]
        for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset)):
            if kind := self._kind(node):
                found[f"{self.function.__name__}/{kind}{counts[kind]}"] = node
                counts[kind] += 1
        return found

    def label(self, node: Any) -> str:
        file = "".join(filter(str.isprintable, Path(self.function.fn.__code__.co_filename).name))
        return f"{file}:{internals.first_line(self.function) + node.lineno - 1}"

    def resolve(self, node: ast.AST) -> Any:
        """What a global name, or a name in a module, stands for."""
        if isinstance(node, ast.Name) and node.id not in self._own:
            return unwrapped(self.scope.get(node.id, getattr(builtins, node.id, None)))
        if isinstance(node, ast.Attribute) and type(held := self.resolve(node.value)) is ModuleType:
            return unwrapped(getattr(held, node.attr, None))
        return None

    def name(self, node: ast.AST) -> str:
        """That of a function of Triton's or of Python's, or of a tensor's method."""
        if (called := self.resolve(node)) is not None:
            known = is_tritons(called) or getattr(called, "__module__", "") == "builtins"
            return str(getattr(called, "__name__", "")) * known
        return node.attr if isinstance(node, ast.Attribute) and not self._is_object(node) else ""

    def _is_object(self, node: ast.AST) -> bool:
        """Whether this is part of a global or of a `tl.constexpr`, and so is no tensor."""
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        constants = (each.name for each in self.function.params if each.is_constexpr)
        return isinstance(node, ast.Name) and (node.id not in self._own or node.id in constants)

    def reached(self, root: ast.AST) -> Iterator[tuple["Parsed", ast.AST]]:
        """The nodes below `root`, and those of the functions that they name."""
        seen: set[int] = set()
        waiting = [(self, root)]
        for parsed, top in waiting:
            for node in ast.walk(top):
                yield parsed, node
                if is_followed(named := parsed.resolve(node)) and id(named) not in seen:
                    seen.add(id(named))
                    waiting.append((callee := Parsed(named), callee.tree))

    def reaches_an_object(self, constants: Iterable[Any] = ()) -> bool:
        """Whether one of the user's classes, objects or modules is a value here or among the
        arguments. Its methods can have any name, and under an alias they pass for a tensor's."""
        nodes = list(self.reached(self.tree))
        owners = {node.value for _, node in nodes if isinstance(node, ast.Attribute)}
        named = ((node, parsed.resolve(node)) for parsed, node in nodes)
        values = [
            each for node, each in named if type(each) is not ModuleType or node not in owners
        ]
        return not all(map(is_plain, (*values, *constants)))

    def effect(self, root: ast.AST) -> Effect:
        return max(parsed.own_effect(node) for parsed, node in self.reached(root))

    def own_effect(self, node: ast.AST) -> Effect:
        """That of one node, without its children and the functions that it names."""
        if not isinstance(node, ast.Call):
            return Effect.ORDERS if isinstance(node, ast.While) else Effect.READS
        called, name = self.resolve(node.func), self.name(node.func)
        if isinstance(called, JITFunction) or internals.is_pure(called):
            return Effect.READS
        if name == "load" and (len(node.args) > 3 or not all(map(_is_weak, node.keywords))):
            return Effect.ORDERS
        return _EFFECTS.get(name, Effect.ORDERS)

    def _kind(self, node: ast.For | ast.Call) -> str | None:
        call = node.iter if isinstance(node, ast.For) else node
        if not isinstance(call, ast.Call) or any(keyword.arg is None for keyword in call.keywords):
            return None
        if len(call.args) > 3 or any(isinstance(each, ast.Starred) for each in call.args):
            return None
        called = self.resolve(call.func)
        if isinstance(node, ast.For):
            return "loop" if called is range or called is internals.Range else None
        return (
            "load" if called is internals.load else "store" if called is internals.store else None
        )


def editable(kernel: Any) -> list[Parsed]:
    """The kernel, and the user's functions that it reaches by plain names. Of two with the same
    name, only the first can have sites."""
    found, waiting = {}, [kernel]
    for function in waiting:
        if function.__name__ not in found:
            found[function.__name__] = parsed = Parsed(function)
            called = (each for each in parsed.scope.values() if isinstance(each, JITFunction))
            waiting += [each for each in called if not is_tritons(each)]
    return list(found.values())


def _is_weak(keyword: ast.keyword) -> bool:
    """False for a keyword with which a load may watch another program's writes."""
    if keyword.arg not in (None, "volatile", "cache_modifier"):
        return True
    return isinstance(keyword.value, ast.Constant) and keyword.value.value in ("", ".ca", False)
