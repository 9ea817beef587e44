"""The loops and accesses of a `@triton.jit` function, and of those that it calls."""

import ast
from collections.abc import Collection
from typing import Any

from ciq.kernels.triton import internals
from ciq.kernels.triton.parsed import Parsed, editable
from ciq.kernels.triton.traffic import traffic
from ciq.source.triton import Access, Effect, Integer, Loop, TritonOutline

_DOTS = ("dot", "dot_scaled")
_FUSING = {"flatten", "warp_specialize", None}


def outline(
    kernel: Any,
    pointers: Collection[str],
    integers: Collection[Integer],
    constants: Collection[Any] = (),
) -> TritonOutline:
    loops, accesses, functions = [], [], editable(kernel)
    opaque, fused = functions[0].reaches_an_object(constants), _fused(functions[0])
    for parsed in functions:
        keys = {node: key for key, node in parsed.sites.items()}
        looped = {inner for node in keys if isinstance(node, ast.For) for inner in ast.walk(node)}
        for node, key in keys.items():
            if isinstance(node, ast.For):
                loops.append(_loop(parsed, node, keys, opaque, fused.get(_place(parsed, node))))
            elif not _keywords(node) & {"volatile", "cache_modifier"}:
                is_store = parsed.resolve(node.func) is internals.store
                has_policy = "eviction_policy" in _keywords(node)
                accesses.append(
                    Access(key, parsed.label(node), is_store, node in looped, has_policy)
                )
    is_one_way = traffic(kernel, pointers, constants).is_one_way
    return TritonOutline(tuple(loops), tuple(accesses), tuple(integers), is_one_way)


def may_pipeline_deeper(kernel: Any, constants: Collection[Any]) -> bool:
    """Whether no loop that Triton may pipeline can write. With more stages than its author gave it,
    such a loop's loads could pass a store that they had stayed behind. An outer loop with a
    `tl.dot` is among them, since constants may fold the loops in it away."""
    top = Parsed(kernel)
    loops = [
        (p, n) for p, n in top.reached(top.tree) if type(n) is ast.For and not _is_static(p, n)
    ]
    for parsed, loop in loops:
        inner = (n for p, n in parsed.reached(loop) if type(n) is ast.For and not _is_static(p, n))
        is_plain = isinstance(loop.iter, ast.Call) and not _keywords(loop.iter)
        is_outer = is_plain and any(each is not loop for each in inner)
        if (not is_outer or _has_dot(parsed, loop)) and parsed.effect(loop) != Effect.READS:
            return False
    return not (loops and top.reaches_an_object(constants))


def _fused(top: Parsed) -> dict[tuple[Any, int], Effect]:
    """The loops that their author has made one with a loop around them, with the effect of that."""
    found: dict[tuple[Any, int], Effect] = {}
    for parsed, outer in top.reached(top.tree):
        call = outer.iter if isinstance(outer, ast.For) else None
        if isinstance(call, ast.Call) and (_keywords(call) & _FUSING or len(call.args) > 3):
            effect = parsed.effect(outer)
            for place in (_place(p, n) for p, n in parsed.reached(outer) if type(n) is ast.For):
                found[place] = max(effect, found.get(place, effect))
    return found


def _place(parsed: Parsed, loop: ast.For) -> tuple[Any, int]:
    return id(parsed.function), loop.lineno


def _loop(
    parsed: Parsed, loop: Any, keys: dict[Any, str], opaque: bool, fused: Effect | None
) -> Loop:
    has_dot, given = _has_dot(parsed, loop), frozenset(_keywords(loop.iter))
    inner = [
        keys.get(node)
        for owner, node in parsed.reached(loop)
        if node is not loop
        and isinstance(node, ast.For | ast.While)
        and not _is_static(owner, node)
    ]
    return Loop(
        key=keys[loop],
        label=parsed.label(loop),
        effect=Effect.ORDERS if opaque else fused or parsed.effect(loop),
        given=given,
        inner=tuple(inner),
        has_dot=has_dot,
        is_bounded=not opaque and parsed.effect(loop.iter) == Effect.READS,
        is_staged=has_dot or "num_stages" in given or fused is not None,
    )


def _has_dot(parsed: Parsed, loop: ast.For) -> bool:
    return any(p.name(n.func) in _DOTS for p, n in parsed.reached(loop) if isinstance(n, ast.Call))


def _is_static(parsed: Parsed, loop: Any) -> bool:
    call = getattr(loop, "iter", None)
    return isinstance(call, ast.Call) and parsed.name(call.func) == "static_range"


def _keywords(call: ast.Call) -> set[Any]:
    """Those that are given, and not as their default."""
    return {
        keyword.arg
        for keyword in call.keywords
        if not (isinstance(keyword.value, ast.Constant) and keyword.value.value in ("", None))
    }
