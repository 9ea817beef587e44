"""The blocks family: which block of a grid does which block's work.

The GPU starts blocks row by row. In a tiled kernel, those that run together then share a row's data
but no column's. Walking down a few rows first lets them share both in L2. Walking along another
axis can bring neighbours in memory together, and going backwards can start the longest first.

Each control permutes the blocks of any grid, and so do all together.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from ciq.controls import aliasing
from ciq.controls.family import Code, Family, Kind, Offer, Settings, Survey, between, one_of
from ciq.controls.keys import Block
from ciq.core.errors import UnsafeError
from ciq.core.space import option
from ciq.ptx import body

GROUP, WALK, REVERSE = "group@rows", "walk@grid", "reverse@grid"

_ROWS = (2, 4, 8, 16, 32, 64)
_AXES = "xyz"
_WALKS = ["".join(axes) for axes in itertools.permutations(_AXES)]
_WEIGHT = 0.2

# It permutes the blocks of each group of rows, of which the last may be shorter. A grid so wide
# that a group's blocks could not be counted in 32 bits keeps its order.
_GROUPING = """{{
.reg .b32 %ciq_x, %ciq_y;
{{ .reg .b32 x, y, width, first, rows, number; .reg .pred wide;
  mov.u32 x, %ctaid.x; mov.u32 y, %ctaid.y; mov.u32 width, %nctaid.x; mov.u32 rows, %nctaid.y;
  rem.u32 number, y, {rows}; sub.u32 first, y, number;
  sub.u32 rows, rows, first; min.u32 rows, rows, {rows};
  mad.lo.u32 number, number, width, x;
  div.u32 %ciq_x, number, rows; mul.lo.u32 rows, %ciq_x, rows;
  sub.u32 number, number, rows; add.u32 %ciq_y, first, number;
  setp.ge.u32 wide, width, 0x1000000;
  selp.b32 %ciq_x, x, %ciq_x, wide; selp.b32 %ciq_y, y, %ciq_y, wide; }}"""

# It numbers the blocks, and deals the numbers out along the axes a, b and c. A grid whose blocks
# could not be counted in 32 bits keeps its order.
_WALKING = """{{
.reg .b32 %ciq_wx, %ciq_wy, %ciq_wz;
{{ .reg .b32 x, y, z, nx, ny, nz, number, rest; .reg .b64 count; .reg .pred large;
  mov.u32 x, %ctaid.x; mov.u32 y, %ctaid.y; mov.u32 z, %ctaid.z;
  mov.u32 nx, %nctaid.x; mov.u32 ny, %nctaid.y; mov.u32 nz, %nctaid.z;
  mad.lo.u32 number, z, ny, y; mad.lo.u32 number, number, nx, x;
  div.u32 rest, number, n{a}; rem.u32 %ciq_w{a}, number, n{a};
  div.u32 %ciq_w{c}, rest, n{b}; rem.u32 %ciq_w{b}, rest, n{b};
  mul.lo.u32 rest, ny, nz; mul.wide.u32 count, rest, nx; setp.gt.u64 large, count, 0xffffffff;
  selp.b32 %ciq_wx, x, %ciq_wx, large; selp.b32 %ciq_wy, y, %ciq_wy, large;
  selp.b32 %ciq_wz, z, %ciq_wz, large; }}"""

_REVERSING = "{" + "".join(
    f"""
.reg .b32 %ciq_r{axis};
{{ .reg .b32 own, size; mov.u32 own, %ctaid.{axis}; mov.u32 size, %nctaid.{axis};
  sub.u32 size, size, 1; sub.u32 %ciq_r{axis}, size, own; }}"""
    for axis in _AXES
)


class BlocksFamily(Family):
    name = "blocks"
    kinds: ClassVar = {
        "group": Kind(between(2, 256), at_site=True),
        "walk": Kind(one_of(*_WALKS[1:]), at_site=True),
        "reverse": Kind(one_of(True), at_site=True),
    }

    def discover(self, kernel: Survey) -> Offer:
        if _hazard(kernel.code, kernel.code):
            return Offer()
        rows = max((grid[1] for grid in kernel.grids if grid[0] > 1), default=1)
        values: dict[str, list[Any]] = {
            GROUP: [n for n in _ROWS if n < 2 * rows],
            WALK: _walks(kernel.grids),
            REVERSE: [True] * any(max(grid) > 1 for grid in kernel.grids),
        }
        controls = [option(key, each, self.name, _WEIGHT) for key, each in values.items() if each]
        return Offer(controls)

    def rewrite_ptx(self, settings: Settings, code: Code, untouched: Callable[[], Code]) -> Code:
        config, text = settings.config, code.entry.body
        if config.keys().isdisjoint((GROUP, WALK, REVERSE)):
            return code
        if hazard := _hazard(code, untouched()):
            raise UnsafeError(f"another order of blocks could change the results, since {hazard}")
        if GROUP in config:
            text = _remapped(text, _GROUPING.format(rows=config[GROUP]), "%ciq_", "xy")
        if WALK in config:
            a, b, c = config[WALK]
            text = _remapped(text, _WALKING.format(a=a, b=b, c=c), "%ciq_w", _AXES)
        if REVERSE in config:
            text = _remapped(text, _REVERSING, "%ciq_r", _AXES)
        return code.with_entry(replace(code.entry, body=text))


def _walks(grids: Sequence[Block]) -> list[str]:
    """One for each other order of the axes that have more than one block."""
    used = {axis for grid in grids for axis, size in zip(_AXES, grid, strict=True) if size > 1}
    distinct: dict[tuple[str, ...], str] = {}
    for walk in _WALKS:
        distinct.setdefault(tuple(axis for axis in walk if axis in used), walk)
    return [*distinct.values()][1:]


def _remapped(text: str, opening: str, prefix: str, axes: str) -> str:
    """A body that starts with `opening`, and takes its block's index from the registers of that."""
    for axis in axes:
        text = text.replace(f"%ctaid.{axis}", prefix + axis)
    return opening + text[1:]


def _hazard(code: Code, untouched: Code) -> str | None:
    """Waits are looked for in the untouched kernel, since a cache hint can look like one."""
    for item in code.module.reached_from(code.name):
        if "cluster" in item.head + item.body.replace("shared::cluster", ""):
            return "it may run in clusters"
        if ".callprototype" in item.body or ".calltargets" in item.body:
            return "a function that it calls through a pointer may read the block's index"
        others = item.body.replace("%ctaid.x", "").replace("%ctaid.y", "").replace("%ctaid.z", "")
        if "%ctaid" in (others if item.name == code.name else item.body):
            return "a function that is not inlined, or a vector, reads the block's index"
    # CUDA promises no order of blocks, but a chained scan counts on it.
    for item in untouched.module.reached_from(untouched.name):
        if item.body and (waiting := next(aliasing.waits(body.parse(item.body)), None)):
            return f"a block can wait for another ({waiting})"
    return None
