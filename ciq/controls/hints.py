"""The hints family: the keywords of `tl.range`, `tl.load` and `tl.store`, in a Triton kernel.

Triton's pipeliner starts a later iteration's loads before this one's stores, and does not ask
whether they overlap. So a loop is pipelined only if it writes nothing, or under `no_alias`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, ClassVar

from ciq.controls.family import Family, Kind, Offer, Settings, Survey, between, one_of
from ciq.controls.keys import by_site, kind_of
from ciq.core.architectures import capability
from ciq.core.errors import UnsafeError
from ciq.core.space import Config, option
from ciq.source.triton import Access, Effect, Loop, TritonEdits, TritonOutline

STAGES, UNROLL, FLATTEN = "num_stages", "loop_unroll_factor", "flatten"
SPECIALISE, ONE_BUFFER, NO_HOISTING = "warp_specialize", "disallow_acc_multi_buffer", "disable_licm"
CACHE, NO_ALIAS = "cache", "no_alias"

_OF_LOOPS = {
    STAGES: between(1, 8),
    UNROLL: between(2, 16),
    **dict.fromkeys((FLATTEN, SPECIALISE, ONE_BUFFER, NO_HOISTING), one_of(True)),
}
_PIPELINING = (STAGES, FLATTEN, SPECIALISE)
_NO_POLICY = "none"
_OF_LOADS = ("evict_first", "evict_last", ".cg", ".ca")
_OF_STORES = ("evict_first", ".cs")
_WEIGHTS = {STAGES: 0.6, UNROLL: 0.5, FLATTEN: 0.4, SPECIALISE: 0.3, CACHE: 0.2}
_SELDOM = 0.1  # Each of these costs a run of Triton, where most controls cost one of ptxas.


class HintsFamily(Family):
    name = "hints"
    kinds: ClassVar = {
        **{kind: Kind(test, at_site=True, triton_only=True) for kind, test in _OF_LOOPS.items()},
        CACHE: Kind(one_of(*_OF_LOADS, *_OF_STORES, _NO_POLICY), at_site=True, triton_only=True),
        NO_ALIAS: Kind(one_of(True), triton_only=True, promise=NO_ALIAS),
    }

    def discover(self, kernel: Survey) -> Offer:
        outline = kernel.code.triton or TritonOutline()
        apart = NO_ALIAS in kernel.assume
        found: list[tuple[Loop | Access, str, list[Any]]] = [
            (loop, kind, values)
            for loop in outline.loops
            for kind, values in _choices(loop, capability(kernel.arch))
            if kind not in loop.given and not _hazard(loop, kind, outline, apart)
        ]
        found += [(access, CACHE, _hints(access)) for access in outline.accesses]
        return Offer(
            [
                option(
                    f"{kind}@{site.label}",
                    values,
                    self.name,
                    _WEIGHTS.get(kind, _SELDOM),
                    f"{kind}@{site.key}",
                )
                for site, kind, values in found
            ]
        )

    def implied(self, config: Config, assume: Collection[str]) -> Config:
        pipelined = any(kind_of(key) in (*_PIPELINING, UNROLL) for key in config)
        return {NO_ALIAS: True} if pipelined and NO_ALIAS in assume else {}

    def edit_triton(
        self, settings: Settings, outline: TritonOutline, edits: TritonEdits
    ) -> TritonEdits:
        keywords: dict[str, dict[str, Any]] = defaultdict(dict)
        clamped: set[str] = set()
        for loop, kind, value in _of_loops(settings.config, outline):
            if hazard := _hazard(loop, kind, outline, NO_ALIAS in settings.config):
                raise UnsafeError(f"{kind} could change the loop at {loop.label}, since {hazard}")
            keywords[loop.key][kind] = value
            clamped.update(filter(None, _counted(loop, kind)))
        hints = by_site(settings.config, CACHE)
        for access in (access for access in outline.accesses if access.key in hints):
            hint = hints[access.key]
            modifier = hint if hint.startswith(".") else ""
            policy = "" if modifier or hint == _NO_POLICY else hint
            keywords[access.key] = {"cache_modifier": modifier, "eviction_policy": policy}
        apart = NO_ALIAS in settings.config and outline.is_one_way
        return replace(edits, keywords=dict(keywords), clamped=tuple(sorted(clamped)), apart=apart)


def unpipelined(edits: TritonEdits, outline: TritonOutline) -> TritonEdits:
    """With one stage for each loop that may write."""
    writing = (loop.key for loop in outline.loops if loop.effect != Effect.READS)
    single = {key: {**edits.keywords.get(key, {}), STAGES: 1} for key in writing}
    return replace(edits, keywords={**edits.keywords, **single})


def rests_on_no_alias(config: Config, outline: TritonOutline) -> bool:
    return any(_hazard(loop, kind, outline, False) for loop, kind, _ in _of_loops(config, outline))


def _of_loops(config: Config, outline: TritonOutline) -> Iterator[tuple[Loop, str, Any]]:
    for loop in outline.loops:
        for kind in _OF_LOOPS:
            if (key := f"{kind}@{loop.key}") in config and kind not in loop.given:
                yield loop, kind, config[key]


def _choices(loop: Loop, arch: int) -> Iterator[tuple[str, list[Any]]]:
    if loop.inner:
        yield FLATTEN, [True]
    else:
        yield STAGES, [2, 3, 4, 5, 1] if loop.has_dot else [2, 3, 4]
        yield UNROLL, [2] if loop.has_dot else [2, 4, 8]
    yield NO_HOISTING, [True]
    if loop.has_dot and arch >= 100:  # Triton documents these for Blackwell alone.
        yield SPECIALISE, [True]
        yield ONE_BUFFER, [True]


def _hints(access: Access) -> list[str]:
    hints = _OF_STORES if access.is_store else _OF_LOADS[: 3 + access.in_loop]
    return [*hints, *[_NO_POLICY] * access.has_policy]


def _counted(loop: Loop, kind: str) -> tuple[str | None, ...]:
    """The loops whose trips Triton then computes. It gets them wrong for a range that ends before
    it starts, and runs the body."""
    return {UNROLL: (loop.key,), FLATTEN: (loop.key, *loop.inner)}.get(kind, ())


def _hazard(loop: Loop, kind: str, outline: TritonOutline, apart: bool) -> str | None:
    """With `apart`, the user has promised that the tensors do not overlap. Unrolling a pipelined
    loop makes each stage span several iterations."""
    pipelines = kind in _PIPELINING or (kind == UNROLL and loop.is_staged)
    if pipelines and loop.effect == Effect.ORDERS:
        return "it has an atomic, a barrier, a coherent load or a call that ciq cannot follow"
    if pipelines and loop.effect == Effect.WRITES and not (apart and outline.is_one_way):
        return "it may write what a later iteration reads"
    bounded = {each.key for each in outline.loops if each.is_bounded}
    if not bounded.issuperset(_counted(loop, kind)):
        return "the bounds of that loop, or of one in it, cannot be checked"
    return None
