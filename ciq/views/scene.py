"""What a plot shows, in terms that both matplotlib and plotly can draw."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ciq.analysis.pareto import Matrix

GREY = "#b4bac2"
DARK = "#4b5563"
BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
RED = "#b4234a"

Shape = Literal[
    "speck", "dot", "star", "ring", "tick", "thread", "halo", "line", "dashes", "steps", "bars"
]
LINES = ("thread", "halo", "line", "dashes", "steps")


@dataclass(frozen=True)
class Axis:
    """With `ticks`, it has those and no grid. `whole` keeps its ticks to whole numbers."""

    label: str
    limits: tuple[float, float]
    ticks: dict[float, str] | None = None
    whole: bool = False


@dataclass(frozen=True)
class Layer:
    """Marks of one kind. `at` has a row for each axis, in which NaN breaks a line.

    `spans` has, for each axis, the low and the high ends of the marks' intervals. `hover` makes a
    text for each mark. A `hollow` mark is one that is not confirmed.
    """

    label: str
    shape: Shape
    colour: str
    at: Sequence[Matrix]
    spans: Sequence[Matrix | None] = ()
    hover: Callable[[], list[str]] | None = None
    hollow: bool = False


@dataclass(frozen=True)
class Tag:
    """A few words beside a place, or on it."""

    text: str
    at: tuple[float, ...]
    side: Literal["right", "left", "on"]
    colour: str = DARK


@dataclass(frozen=True)
class Panel:
    """It has two axes, or three."""

    axes: Sequence[Axis]
    layers: Sequence[Layer]
    tags: Sequence[Tag] = ()
    title: str = ""


@dataclass(frozen=True)
class Scene:
    """Panels under one title and over one legend. `size` is that of a panel, in inches."""

    title: str
    panels: Sequence[Panel]
    notes: list[str] = field(default_factory=list)
    size: tuple[float, float] = (4.0, 3.5)
    margin: float = 0.6
    """More inches of width, for the labels at the left."""

    @property
    def grid(self) -> tuple[int, int]:
        count = len(self.panels)
        columns = 2 if count == 4 else min(count, 3)
        return math.ceil(count / columns), columns
