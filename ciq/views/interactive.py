"""Drawing a scene with plotly. Importing this module needs the extra."""

import html
from typing import Any

import numpy as np
from plotly.graph_objects import Figure

from ciq.analysis.pareto import Matrix
from ciq.views.scene import DARK, LINES, Axis, Layer, Panel, Scene, Tag

_PIXELS = 90  # To an inch.
_NO_TAGS = str.maketrans("<>", "\u2039\u203a")  # In three dimensions, nothing escapes them.
_GRID = "#e8eaed"
_MARKERS = {
    "speck": ("circle", 5),
    "dot": ("circle", 9),
    "star": ("star", 16),
    "ring": ("circle", 20),
    "tick": ("line-ns", 9),
}
_SOLID_SIZES = {"speck": 2, "dot": 7, "star": 8, "ring": 12}
_PENS: dict[str, dict[str, Any]] = {
    "thread": {"width": 0.7},
    "halo": {"width": 11},
    "line": {"width": 2.4},
    "dashes": {"width": 2, "dash": "dash"},
    "steps": {"width": 2, "shape": "hv"},
}
_FAINT = {"halo": 0.3, "thread": 0.6}
_SIDES: dict[str, dict[str, Any]] = {
    "right": {"xanchor": "left", "xshift": 10},
    "left": {"xanchor": "right", "xshift": -10},
    "on": {},
}


def _text(text: str) -> str:
    """plotly reads tags in a text, and in Jupyter also TeX between dollar signs."""
    return html.escape(text, quote=False).replace("$", "&#36;").replace("\n", "<br>")


def _listed(values: Matrix) -> list[float | None]:
    return [None if np.isnan(value) else float(f"{value:.10g}") for value in values]


def draw(scene: Scene) -> Figure:
    rows, columns = scene.grid
    notes = "".join(f"<br><sub>{_text(note)}</sub>" for note in [" ".join(scene.notes)] if note)
    layout: dict[str, Any] = {
        "template": "none",
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#1f2328"},
        "title": {"text": _text(scene.title) + notes, "font": {"size": 15}},
        "height": 175 + round(rows * scene.size[1] * _PIXELS),
        "margin": {"l": 20, "r": 20, "t": 85 + 20 * bool(scene.panels[0].title), "b": 100},
        "legend": {"orientation": "h", "x": 0.5, "xanchor": "center", "y": 0, "yref": "container"},
        "hovermode": "closest",
        "hoverlabel": {"align": "left", "bgcolor": "white", "font": {"color": "#1f2328"}},
        "annotations": [],
    }
    traces, named = [], {""}
    for number, panel in enumerate(scene.panels):
        row, column = divmod(number, columns)
        box = _domain(column, columns, 0.09), _domain(rows - 1 - row, rows, 0.16)
        home = _panel(layout, panel, str(number + 1) if number else "", box)
        for layer in panel.layers:
            traces.append(_trace(layer) | home | {"showlegend": layer.label not in named})
            named.add(layer.label)
            if layer.shape in ("dot", "star") and len(layer.at) == 2:
                traces.append(_target(traces[-1]))
    return Figure(traces, layout)


def _target(trace: dict[str, Any]) -> dict[str, Any]:
    """An unseen small twin. Of the marks under the pointer, plotly describes the smallest, which
    would be some trial beneath a point of the front."""
    twin = {key: value for key, value in trace.items() if not key.startswith("error_")}
    marker = {"size": _MARKERS["speck"][1], "color": trace["marker"]["color"]}
    return twin | {"marker": marker, "opacity": 0, "showlegend": False}


def _domain(at: int, count: int, gap: float) -> list[float]:
    gap = min(gap, 0.5 / count)
    step = (1 + gap) / count
    return [at * step, min((at + 1) * step - gap, 1)]


def _panel(
    layout: dict[str, Any], panel: Panel, suffix: str, box: tuple[list[float], list[float]]
) -> dict[str, str]:
    """Add a panel to the layout. Returns what puts a trace on it."""
    axes = dict(zip("xyz", map(_axis, panel.axes), strict=False))
    if len(axes) > 2:
        for axis, drawn in zip(panel.axes, axes.values(), strict=True):
            drawn["title"] = {"text": axis.label.translate(_NO_TAGS)}
            drawn["nticks"] = 7
        layout["scene"] = {f"{letter}axis": axis for letter, axis in axes.items()} | {
            "annotations": list(map(_tag, panel.tags)),
            "aspectmode": "cube",
            "camera": {"eye": {"x": -1.2, "y": -1.65, "z": 0.5}, "center": {"z": -0.2}},
        }
        return {}
    x, y = f"x{suffix}", f"y{suffix}"
    layout[f"xaxis{suffix}"] = axes["x"] | {"domain": box[0], "anchor": y, "automargin": True}
    layout[f"yaxis{suffix}"] = axes["y"] | {"domain": box[1], "anchor": x, "automargin": True}
    layout["annotations"] += [_tag(tag) | {"xref": x, "yref": y} for tag in panel.tags]
    if panel.title:
        place = {"x": 0.5, "y": 1, "xref": f"{x} domain", "yref": f"{y} domain"}
        heading = {"text": _text(panel.title), "showarrow": False, "yanchor": "bottom"}
        layout["annotations"].append(place | heading)
    return {"xaxis": x, "yaxis": y}


def _axis(axis: Axis) -> dict[str, Any]:
    drawn: dict[str, Any] = {
        "title": {"text": _text(axis.label), "standoff": 6},
        "type": "linear",
        "range": axis.limits,
        "zeroline": False,
        "gridcolor": _GRID,
        "showgrid": axis.ticks is None,
        "exponentformat": "power",
        "minexponent": 6,
    }
    if axis.ticks is not None:
        drawn["tickvals"], drawn["ticktext"] = [*axis.ticks], [*map(_text, axis.ticks.values())]
        drawn["ticklabelstandoff"] = 4
        drawn["tickangle"], drawn["ticklabeloverflow"] = 0, "allow"  # No name may be dropped.
        drawn["showticklabels"], drawn["tickfont"] = any(axis.ticks.values()), {"size": 11}
    elif axis.whole and axis.limits[1] - axis.limits[0] < 6:
        drawn["dtick"] = 1
    return drawn


def _tag(tag: Tag) -> dict[str, Any]:
    place = dict(zip("xyz", map(float, tag.at), strict=False))
    font = {"size": 10, "color": tag.colour}
    box = {"showarrow": False, "bgcolor": "rgba(255,255,255,0.8)", "borderpad": 0}
    return place | box | _SIDES[tag.side] | {"text": _text(tag.text), "font": font}


def _trace(layer: Layer) -> dict[str, Any]:
    solid = len(layer.at) > 2
    trace: dict[str, Any] = dict(zip("xyz", map(_listed, layer.at), strict=False)) | {
        "type": "scatter3d" if solid else "scatter",
        "name": _text(layer.label),
        "legendgroup": layer.label,
        "hoverinfo": "text" if layer.hover else "skip",
        "hovertext": list(map(_text, layer.hover())) if layer.hover else None,
    }
    for letter, at, span in zip("xyz", layer.at, layer.spans, strict=False):
        if span is not None:
            trace[f"error_{letter}"] = {
                "array": _listed(span[1] - at),
                "arrayminus": _listed(at - span[0]),
                "color": DARK if layer.shape == "bars" else layer.colour,
                "thickness": 1.2,
                "width": 0,
            }
    if layer.shape == "bars":
        return trace | {"type": "bar", "orientation": "h", "marker": {"color": layer.colour}}
    if layer.shape in LINES:
        line = _PENS[layer.shape] | {"color": layer.colour}
        return trace | {"mode": "lines", "line": line, "opacity": _FAINT.get(layer.shape, 1)}
    symbol, size = _MARKERS[layer.shape]
    if solid:  # Its marks are larger, and it has no star.
        symbol, size = symbol.replace("star", "diamond"), _SOLID_SIZES[layer.shape]
    hollow = layer.hollow or layer.shape in ("ring", "tick")
    marker = {"symbol": symbol + "-open" * hollow, "size": size, "color": layer.colour}
    marker["opacity"] = 0.6 if solid and layer.shape == "speck" else 1
    return trace | {"mode": "markers", "marker": marker | {"line": {"width": 2 * hollow}}}
