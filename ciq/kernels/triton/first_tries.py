"""Single changes to a Triton kernel's own configuration, with which its search begins.

An expert's kernel sits near an optimum. A random candidate changes much at once and is mostly
far slower, so a sample of those hides the one or two changes that would gain.
"""

import itertools
from collections.abc import Collection

from ciq.controls import blocks, hints, registers, toolchain
from ciq.controls.keys import kind_of
from ciq.core.space import Genes, Space

_KINDS = {hints.STAGES, hints.UNROLL, hints.FLATTEN, registers.MIN_BLOCKS, toolchain.PTXAS}
_KINDS |= set(map(kind_of, (blocks.GROUP, blocks.WALK, blocks.REVERSE)))
_MOST = 40


def first_tries(space: Space, parameters: Collection[str] = ()) -> list[Genes]:
    """The space's start with one control changed, or one of the `parameters`. Each gets its first
    value before any gets its second. Another walk is also tried backwards.

    A search of release 0.1.0 has neither hints nor blocks, and resumes as it began.
    """
    if not any(control.family in ("hints", "blocks") for control in space.controls):
        return []
    changes = [
        [{control.key: value} for value in control.choices[1:]]
        for control in sorted(space.controls, key=lambda control: -control.weight)
        if kind_of(control.key) in _KINDS or control.name in parameters
    ]
    walks = (change for each in changes for change in each if blocks.WALK in change)
    changes.append([walk | {blocks.REVERSE: True} for walk in walks])
    start = space.config(space.start)
    in_turn = (change for turn in itertools.zip_longest(*changes) for change in turn if change)
    found = (space.nearest(start | change) for change in in_turn)
    return [space.start, *itertools.islice(filter(space.allows, found), _MOST)]
