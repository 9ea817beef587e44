"""The registers family: a kernel's register limit, its launch bounds, and where it spills."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import ClassVar

from ciq.controls.family import Code, Family, Kind, Offer, Settings, Survey, between, one_of
from ciq.controls.keys import Block
from ciq.core import architectures
from ciq.core.errors import UnsafeError
from ciq.core.space import option
from ciq.ptx.entry import directive, thread_bound, with_directive
from ciq.ptx.module import Item
from ciq.source.outline import Outline
from ciq.source.text import Edit

MAX_REGISTERS = "max_registers"
MIN_BLOCKS = "min_blocks"
EXACT_BLOCK = "exact_block"
SHARED_SPILLS = "shared_spills"

_LIMITS = (24, 32, 40, 48, 56, 64, 72, 80, 96, 112, 128, 168, 208, 255)
_BLOCKS = (1, 2, 3, 4, 5, 6, 8, 12, 16)
_SIZES = ("%total_smem_size", "%aggr_smem_size", "%dynamic_smem_size")
_REGISTER_FILE = 65536


class RegistersFamily(Family):
    name = "registers"
    kinds: ClassVar = {
        MAX_REGISTERS: Kind(between(24, 255), wakes_late=True),
        MIN_BLOCKS: Kind(between(1, 32), binds_block=True, wakes_late=True),
        EXACT_BLOCK: Kind(one_of(True), cuda_only=True, binds_block=True),
        SHARED_SPILLS: Kind(one_of(True), cuda_only=True, binds_block=True),
    }

    def discover(self, kernel: Survey) -> Offer:
        """Without a block, the author's bound on it is used."""
        code, block = kernel.code, kernel.block
        if _uses(code, "setmaxnreg"):
            return Offer()
        threads = math.prod(block) if block else thread_bound(code.entry)
        fewest = kernel.default.values["registers"] / 2
        limits = [n for n in _LIMITS if fewest <= n <= _REGISTER_FILE / (threads or 1)]
        controls = [option(MAX_REGISTERS, limits, self.name, 0.3)]
        if threads:
            sm = architectures.limits(kernel.arch)
            most = min(sm.blocks, sm.threads / threads, _REGISTER_FILE / threads / fewest)
            controls.append(option(MIN_BLOCKS, [n for n in _BLOCKS if n <= most], self.name, 0.6))
        if block and not directive(code.entry, "reqntid"):
            controls.append(option(EXACT_BLOCK, [True], self.name, 0.8))
        reached = code.module.reached_from(code.name)
        declared = any({".extern", ".shared"} <= item.directives for item in reached)
        refused = kernel.dynamic_shared or declared or any(".callproto" in i.body for i in reached)
        if threads and code.module.version >= (9, 0) and not (refused or _uses(code, *_SIZES)):
            controls.append(option(SHARED_SPILLS, [True], self.name, 0.15))
        tight = {MAX_REGISTERS: limits[0]} if limits else {}
        return Offer(controls, contexts={"free": {EXACT_BLOCK: True}, "tight": tight})

    def edit_source(self, settings: Settings, outline: Outline) -> list[Edit]:
        """Tell the front end the block's shape, from which it can count the trips of strided loops.

        The `.reqntid` that goes with this makes any other launch fail, rather than go wrong.
        """
        if EXACT_BLOCK not in settings.config or settings.block is None:
            return []
        facts = "".join(
            f"__builtin_assume(::blockDim.{axis} == {size}); "
            f"__builtin_assume(::threadIdx.{axis} < {size}); "
            for axis, size in zip("xyz", settings.block, strict=True)
        )
        return [k.text.insertion(k.body.start_byte + 1, 0, facts) for k in outline.kernels]

    def rewrite_ptx(self, settings: Settings, code: Code, untouched: Callable[[], Code]) -> Code:
        own = {key: settings.config[key] for key in self.kinds if key in settings.config}
        if _uses(code, "setmaxnreg"):  # It shares out its registers from the count at its start.
            if own.keys() - {MAX_REGISTERS, MIN_BLOCKS}:
                raise UnsafeError("with other launch bounds, its setmaxnreg could wait for ever")
            return code
        if SHARED_SPILLS in own and _uses(code, *_SIZES):
            raise UnsafeError(f"{SHARED_SPILLS} changes the size of shared memory, which it reads")
        entry = code.entry
        if settings.block and any(self.kinds[key].binds_block for key in own):
            entry = _bound_to(entry, settings.block, EXACT_BLOCK in own)
        if MIN_BLOCKS in own:
            entry = with_directive(entry, "minnctapersm", (own[MIN_BLOCKS],))
        if MAX_REGISTERS in own:  # ptxas ignores -maxrregcount in a kernel with launch bounds.
            entry = with_directive(entry, "maxnreg", (own[MAX_REGISTERS],))
        if SHARED_SPILLS in own and "fast_compile" not in settings.config:  # ptxas refuses both.
            entry = replace(entry, body='{\n.pragma "enable_smem_spilling";' + entry.body[1:])
        return code.with_entry(entry)


def most_threads(resources: Mapping[str, float]) -> int:
    """The largest block that a kernel's registers allow."""
    return min(1024, _REGISTER_FILE // allotted(resources) // 32 * 32)


def most_registers(threads: int) -> int:
    """With which a block of so many threads can still be launched."""
    return min(255, _REGISTER_FILE // threads // 8 * 8)


def allotted(resources: Mapping[str, float]) -> int:
    """Registers are handed out in eights."""
    return math.ceil(resources["registers"] / 8) * 8


def _uses(code: Code, *words: str) -> bool:
    return any(item.uses(*words) for item in code.module.reached_from(code.name))


def _bound_to(entry: Item, block: Block, exactly: bool) -> Item:
    required, most = directive(entry, "reqntid"), thread_bound(entry)
    if (required and (*required, 1, 1)[:3] != block) or (most and math.prod(block) > most):
        raise UnsafeError(f"the kernel's own launch bounds forbid the block {block}")
    if exactly:
        return with_directive(with_directive(entry, "maxntid", None), "reqntid", block)
    return entry if required else with_directive(entry, "maxntid", block)
