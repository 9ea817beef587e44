"""Edited copies of a kernel and of what it calls. The user's own functions stay as they are.

An edit keeps the lines of the source, the kernel's parameters and their types.
"""

import ast
from typing import Any

from ciq.kernels.triton import internals
from ciq.kernels.triton.parsed import editable
from ciq.source.triton import TritonEdits

_BOUNDS = ("arg1", "arg2", "step")  # The first parameters of tl.range.
_HELPERS = {
    "_ciq_range": internals.Range,
    "_ciq_known": internals.known,
    "_ciq_end": internals.clamped_end,
}


def edited(kernel: Any, edits: TritonEdits) -> Any:
    functions = editable(kernel)
    for parsed in functions:
        for key, node in parsed.sites.items():
            call: Any = node.iter if isinstance(node, ast.For) else node
            if key in edits.keywords:
                _set_keywords(call, edits.keywords[key])
                call.func = call.func if call is node else _name("_ciq_range")
            if key in edits.clamped:
                _clamp(call)
    functions[0].tree.body[0].body[:0] = [
        ast.Assign([ast.Name(name, ast.Store())], _call("_ciq_known", _name(name), ast.Constant(v)))
        for name, v in edits.values.items()
        if name in kernel.arg_names
    ]
    copies = {
        id(parsed.function): internals.Edited.of(
            parsed.function, ast.fix_missing_locations(parsed.tree)
        )
        for parsed in functions
    }
    for parsed in functions:
        callees = {name: copies[id(f)] for name, f in parsed.scope.items() if id(f) in copies}
        copies[id(parsed.function)].names = _HELPERS | callees
    return copies[id(kernel)]


def _set_keywords(call: ast.Call, keywords: Any) -> None:
    call.keywords = [each for each in call.keywords if each.arg not in keywords]
    call.keywords += [ast.keyword(name, ast.Constant(value)) for name, value in keywords.items()]


def _clamp(call: ast.Call) -> None:
    given = dict(zip(_BOUNDS, call.args, strict=False))
    given |= {each.arg: each.value for each in call.keywords if each.arg in _BOUNDS}
    start = given["arg1"] if "arg2" in given else ast.Constant(0)
    end, step = given.get("arg2", given["arg1"]), given.get("step", ast.Constant(1))
    call.args = [start, _call("_ciq_end", start, end, step), step]
    call.keywords = [each for each in call.keywords if each.arg not in _BOUNDS]


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(_name(name), list(arguments), [])
