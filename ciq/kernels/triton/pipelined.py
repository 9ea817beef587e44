"""The loops that Triton has pipelined though they write, as its own IR shows them.

It pipelines only innermost loops. So an edit that folds a loop away, as a known bound does, can
start the pipelining of the loop around it.
"""

import re

UNKNOWN = ""
"""The place of a loop in IR that has no lines."""

_LOOP = re.compile(r"^( +)(?:%.* = )?scf\.for ", re.MULTILINE)
_INNER = re.compile(r"scf\.(for|while) ")
_WRITE = re.compile(r"tt\.(store|atomic_|call)|_local_to_global|async_tma_(scatter|reduce|store)")
_EARLY_LOAD = re.compile(r"_global_to_local|async_tma_gather|tt\.num_stages")
_ONE_STAGE = re.compile(r"tt\.num_stages = [01] ")
_ALIAS = re.compile(r"^(#loc\d*) = (.*)", re.MULTILINE)
_ALIAS_OR_LINE = re.compile(r'(#loc\d*)|("[^"]*":\d+):\d+')


def writing_loops(ttgir: str) -> frozenset[str]:
    """The places of the loops that may start a later iteration's loads before this one's stores."""
    aliases, found = dict(_ALIAS.findall(ttgir)), set()

    def place(location: str) -> str:
        """Its file and line, and those of the calls that lead to it."""
        parts = _ALIAS_OR_LINE.findall(location)
        return "".join(line or place(aliases[alias]) for alias, line in parts)

    for loop in _LOOP.finditer(ttgir):
        last_line = ttgir.index(f"\n{loop[1]}}}", loop.end()) + 1
        end = ttgir.index("\n", last_line)
        body = ttgir[loop.end() : end]
        is_staged = not (_INNER.search(body) or _ONE_STAGE.search(body))
        if is_staged and _WRITE.search(body) and _EARLY_LOAD.search(body):
            found.add(place(ttgir[last_line:end]))
    return frozenset(found)
