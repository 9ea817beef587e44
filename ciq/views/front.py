"""The front among the trials, in two dimensions and in three."""

from collections.abc import Sequence

import numpy as np

from ciq.core.errors import CiqError
from ciq.core.objective import Objective
from ciq.views.findings import Findings, Point
from ciq.views.marks import Scale, cloud, left_out, point_layers, title
from ciq.views.scene import BLUE, Layer, Panel, Scene, Tag

_MOST_TAGS = 15
_TAG_SIZES = {2: (0.09, 0.05), 3: (0.1, 0.1, 0.08)}  # As shares of the axes.
_TAG_GAP, _LETTER = 0.04, 0.022


def flat(found: Findings, quantities: Sequence[Objective], mark: Point | None) -> Scene:
    """The first quantity against each other one; or, if it is alone, against the trials."""
    first, *others = scales = [Scale.of(found, quantity) for quantity in quantities]
    pairs = [(first, other) for other in others] or [(Scale.of_trials(found), first)]
    panels = [_panel(found, pair, mark) for pair in pairs]
    bars = any(span is not None for p in panels for layer in p.layers for span in layer.spans)
    notes = ["Bars are 95% intervals."] * bars + left_out(found, scales)
    return Scene(title(found), panels, notes, (6.4, 3.8) if len(panels) == 1 else (3.8, 3.5))


def solid(found: Findings, quantities: Sequence[Objective], mark: Point | None) -> Scene:
    """The first three quantities, with a line from each point down to the floor."""
    if len(quantities) < 3:
        raise CiqError(
            f"a plot in three dimensions needs three objectives, not {len(quantities)}; "
            f"this run has measured: {', '.join(found.quantities)}"
        )
    scales = [Scale.of(found, quantity) for quantity in quantities[:3]]
    panel = _panel(found, scales, mark)
    points = found.points if len(found.points) <= 4 * _MOST_TAGS else []
    tops = np.array([scale.values(points) for scale in scales])
    feet = np.vstack([tops[:2], np.full(len(points), scales[2].axis.limits[0])])
    stems = np.stack([tops, feet, np.full_like(tops, np.nan)], axis=2).reshape(3, -1)
    layers = [Layer("", "thread", BLUE, list(stems)), *panel.layers]
    notes = left_out(found, scales)
    if len(quantities) > 3:
        notes.append(f"These are the first three of {len(quantities)} objectives.")
    return Scene(title(found), [Panel(panel.axes, layers, panel.tags)], notes, (6.6, 5.4))


def _panel(found: Findings, scales: Sequence[Scale], mark: Point | None) -> Panel:
    layers = [cloud(found, scales), *point_layers(found, scales, mark)]
    return Panel([scale.axis for scale in scales], layers, _tags(found.front, scales))


def _tags(front: list[Point], scales: Sequence[Scale]) -> list[Tag]:
    """The trials' numbers. Close points share a list, in their order from top to bottom."""
    points = [p for p in front if not p.is_default] if len(front) <= _MOST_TAGS else []
    places = np.array([scale.values(points) for scale in scales])
    shares = np.array([s.share(row) for s, row in zip(scales, places, strict=True)]).T
    groups: list[list[int]] = []
    for row in np.argsort(-shares[:, -1], kind="stable"):
        near = (abs(shares - shares[row]) < _TAG_SIZES[len(scales)]).all(axis=1)
        if group := next((group for group in groups if near[group].any()), None):
            group.append(row)
        else:
            groups.append([row])
    tags = []
    for group in groups:
        labels, flat = [points[row].label for row in group], len(scales) == 2
        width = _TAG_GAP + _LETTER * max(map(len, labels))
        left = flat and shares[group, 0].max() + width > 1  # It would run off the panel.
        at = ((min if left else max)(places[0, group]), *places[1:, group].mean(axis=1))
        between = "\n" if flat else ", "  # In 3D, the view sets the order.
        tags.append(Tag(between.join(labels), at, "left" if left else "right", BLUE))
    return tags
