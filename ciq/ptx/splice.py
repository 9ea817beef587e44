"""Moving one kernel from a tuned module into the default one, which otherwise stays as it is."""

import re
from dataclasses import replace

from ciq.ptx.module import Item, Module, without_comments

_SUFFIX = "$ciq"
_LITERAL = re.compile(r"\$str|__unnamed_|__const")  # Numbered by the compiler; never written.
_NUMBERING = re.compile(r"(?<=\$L__BB)\d+|(?<=__local_depot)\d+|(?<=prototype_)\d+")
_LINKAGE = re.compile(r"^\s*\.(?:visible|weak)\s+")


def _essence(item: Item) -> list[str]:
    return _NUMBERING.sub("", without_comments(item.text)).split()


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
    changed = {item.name for item in copyable if _essence(item) != _essence(ours[item.name])}
    while more := {item.name for item in copyable if item.symbols & changed} - changed:
        changed |= more
    names = {name: f"{name}{_SUFFIX}{len(default.items)}" for name in changed}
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
