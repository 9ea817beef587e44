"""The loops that Triton has pipelined though they write, as its own IR shows them.

It pipelines only innermost loops. So an edit that folds a loop away, as a known bound does, can
start the pipelining of the loop around it.
"""

import re

_LOOP = re.compile(r"^( +)(?:%.* = )?scf\.for ", re.MULTILINE)
_INNER = re.compile(r"scf\.(for|while) ")
_WRITE = re.compile(r"tt\.(store|atomic_|call)|_local_to_global|async_tma_(scatter|reduce|store)")
_EARLY_LOAD = re.compile(r"_global_to_local|async_tma_gather|tt\.num_stages")
_ONE_STAGE = re.compile(r"tt\.num_stages = [01] ")


def writing_loops(ttgir: str) -> int:
    """How many loops may start a later iteration's loads before this one's stores."""
    count = 0
    for loop in _LOOP.finditer(ttgir):
        last_line = ttgir.index(f"\n{loop[1]}}}", loop.end()) + 1
        body = ttgir[loop.end() : ttgir.index("\n", last_line)]
        if not (_INNER.search(body) or _ONE_STAGE.search(body)):
            count += bool(_WRITE.search(body) and _EARLY_LOAD.search(body))
    return count
