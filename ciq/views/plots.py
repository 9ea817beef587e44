"""Plots by name."""

from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from typing import Any

from ciq.core.errors import CiqError, unknown
from ciq.core.objective import Objective, Objectives
from ciq.views import static
from ciq.views.convergence import convergence
from ciq.views.findings import Findings, Point
from ciq.views.front import flat, solid
from ciq.views.importance import importance
from ciq.views.parallel import parallel
from ciq.views.scene import Scene

KINDS: dict[str, Callable[[Findings, Sequence[Objective], Point | None], Scene]] = {
    "front": flat,
    "front3d": solid,
    "parallel": parallel,
    "convergence": convergence,
    "importance": importance,
}


def has_plotly() -> bool:
    return find_spec("plotly") is not None


def scene(
    found: Findings,
    kind: str,
    objectives: Objectives | None = None,
    controls: Iterable[str] | None = None,
    mark: Point | None = None,
) -> Scene:
    if not isinstance(kind, str) or kind not in KINDS:
        raise unknown("kind of plot", kind, KINDS)
    if not found.worked:
        raise CiqError("there is nothing to plot: no trial has worked")
    if mark is not None and not (isinstance(mark, Point) and mark in found.front):
        raise CiqError("mark must be a point that this run's choose() has returned")
    if controls is None:
        return KINDS[kind](found, found.selected(objectives), mark)
    if kind != "parallel":
        raise CiqError(f"only a parallel plot takes controls, and this is {kind!r}")
    return parallel(found, found.selected(objectives), mark, found.controls(controls))


def figure(shown: Scene, interactive: bool) -> Any:
    if not interactive:
        return static.draw(shown)
    if not has_plotly():
        raise CiqError("an interactive plot needs plotly: install it, or ciq's extra `plotly`")
    from ciq.views.interactive import draw

    return draw(shown)
