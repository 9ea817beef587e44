"""Moving one kernel from a tuned module into the default one, which otherwise stays as it is."""

import re
from dataclasses import replace

from ciq.core.hashing import digest
from ciq.ptx.module import Module
from ciq.ptx.names import demangle

_LITERAL = re.compile(r"\$str|__unnamed_|__const")  # Numbered by the compiler; never written.
_LINKAGE = re.compile(r"^\s*\.(?:visible|weak)\s+")


def named_like(module: Module, model: Module) -> Module:
    """`module`, with the symbols of `model`, which is another compile of the same file.

    nvcc makes up names for anonymous namespaces, and may put a process's number in them.
    """
    ours, theirs = ({item.name for item in m.items} for m in (module, model))
    by_signature = {demangle(name): name for name in sorted(theirs - ours)}
    names = {name: by_signature.get(demangle(name), name) for name in ours - theirs}
    return Module(tuple(item.renamed(names) for item in module.items))


def splice(default: Module, tuned: Module, entry: str) -> Module:
    """`default`, with `entry` taken from `tuned`, which has no line table.

    Functions that the entry calls and that were compiled differently come along under new names,
    so the other kernels go on calling the default's. Variables stay shared.
    """
    ours = {item.name: item for item in default.without_lines().items if item.kind != "prototype"}
    declared = {item.name for item in default.items}
    needed = [item for item in tuned.reached_from(entry) if item.kind != "entry"]
    # A function's address can be stored and compared, so such a function is never copied.
    addressed = {symbol for item in needed if item.kind == "variable" for symbol in item.symbols}
    copyable = [
        item
        for item in needed
        if item.name in ours
        and (item.name not in addressed if item.kind == "func" else _LITERAL.match(item.name))
    ]
    changed = {item.name for item in copyable if item.essence != ours[item.name].essence}
    while more := {item.name for item in copyable if item.symbols & changed} - changed:
        changed |= more
    names = {name: f"{name}$ciq{digest(entry)[:8]}" for name in changed}
    added = [
        replace(item, head=_LINKAGE.sub("", item.head)).renamed(names)
        for item in needed
        if item.name in changed or item.name not in declared
    ]
    moved = (*added, tuned.entries[entry].renamed(names))
    at = default.items.index(default.entries[entry])
    before, after = default.items[:at], default.items[at + 1 :]
    late = {item.name for item in after if item.kind != "debug"} - {item.name for item in before}
    if any(item.symbols & late for item in moved):  # PTX declares a name before its use.
        return Module((*before, *after, *moved))
    return Module((*before, *moved, *after))
