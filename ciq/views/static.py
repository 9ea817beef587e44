"""Drawing a scene with matplotlib, and without pyplot's global state."""

import io
import textwrap
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy

from ciq.views.scene import DARK, Axis, Layer, Panel, Scene, Tag

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.formatter.useoffset": False,
    "grid.color": "#e3e6e9",
    "text.parse_math": False,
    "text.usetex": False,
}
_PENS: dict[str, dict[str, Any]] = {
    "speck": {"linestyle": "", "marker": ".", "markersize": 7, "markeredgewidth": 0},
    "dot": {"linestyle": "", "marker": "o", "markersize": 6},
    "star": {"linestyle": "", "marker": "*", "markersize": 14},
    "ring": {"linestyle": "", "marker": "o", "markersize": 14, "markeredgewidth": 2},
    "tick": {"linestyle": "", "marker": "|", "markersize": 7},
    "thread": {"linewidth": 0.6, "alpha": 0.55},
    "halo": {"linewidth": 8, "alpha": 0.3},
    "line": {"linewidth": 1.7},
    "dashes": {"linewidth": 1.5, "linestyle": "--"},
    "steps": {"linewidth": 1.5, "drawstyle": "steps-post"},
}
_SIDES: dict[str, dict[str, Any]] = {
    "right": {"xytext": (9, 0)},
    "left": {"xytext": (-9, 0), "ha": "right"},
    "on": {"xytext": (0, 0), "ha": "center"},
}


class Picture(Figure):
    """A figure that Jupyter shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return png(self, dpi=96)


def png(figure: Figure, dpi: int = 130) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=dpi)
    return image.getvalue()


def draw(scene: Scene) -> Figure:
    rows, columns = scene.grid
    width = scene.margin + columns * scene.size[0]
    note = textwrap.fill(" ".join(scene.notes), int(width * 15))
    with matplotlib.rc_context(_STYLE):
        figure = Picture(figsize=(width, 1.0 + rows * scene.size[1]), layout="constrained")
        keys: dict[str, Any] = {}
        for number, panel in enumerate(scene.panels, 1):
            solid = {"projection": "3d", "computed_zorder": False} if len(panel.axes) > 2 else {}
            keys |= _panel(figure.add_subplot(rows, columns, number, **solid), panel)
        keys.pop("", None)
        figure.suptitle(textwrap.fill(scene.title, int(width * 11)))
        if keys:
            fitting = max(1, int(width / (0.5 + 0.062 * max(map(len, keys)))))
            legend_rows = -(-len(keys) // fitting)
            legend = figure.legend(
                keys.values(),
                keys,
                loc="outside lower center",
                ncols=-(-len(keys) // legend_rows),
                frameon=False,
                title=note,
                title_fontsize=8,
                fontsize=8.5,
                columnspacing=1.4,
                markerscale=0.8,
            )
            legend.get_title().set(color=DARK, multialignment="center")
    return figure


def _panel(axes: Any, panel: Panel) -> dict[str, Any]:
    keys = {layer.label: _layer(axes, layer) for layer in panel.layers}
    for letter, axis in zip("xyz", panel.axes, strict=False):
        _axis(axes, letter, axis)
    for tag in panel.tags:
        _tag(axes, tag)
    axes.set_title(panel.title)
    if len(panel.axes) > 2:
        axes.view_init(elev=20, azim=-125)
        axes.set_box_aspect((4, 4, 3.2), zoom=1.0)
        for side in (axes.xaxis, axes.yaxis, axes.zaxis):
            side.set_pane_color("#fafafa")
    else:
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_visible(panel.axes[1].ticks != {})
    return keys


def _layer(axes: Any, layer: Layer) -> Any:
    for along, span in enumerate(layer.spans):
        if span is not None:
            ends = [span if n == along else np.array([at, at]) for n, at in enumerate(layer.at)]
            breaks = np.full(span.shape[1], np.nan)
            colour = DARK if layer.shape == "bars" else layer.colour
            axes.plot(*(np.vstack([e, breaks]).T.ravel() for e in ends), color=colour, linewidth=1)
    if layer.shape == "bars":
        return axes.barh(layer.at[1], layer.at[0], 0.7, color=layer.colour)
    fill = "none" if layer.hollow or layer.shape == "ring" else layer.colour
    return axes.plot(*layer.at, color=layer.colour, markerfacecolor=fill, **_PENS[layer.shape])[0]


def _axis(axes: Any, letter: str, axis: Axis) -> None:
    side = getattr(axes, f"{letter}axis")
    if axis.ticks is None:
        side.set_major_locator(MaxNLocator(6, integer=axis.whole, steps=[1, 2, 5, 10]))
        side.grid(True)
    else:
        side.set_ticks(list(axis.ticks), axis.ticks.values(), fontsize=8, parse_math=False)
        side.set_tick_params(length=0)
    axes.set(**{f"{letter}label": axis.label, f"{letter}lim": axis.limits})


def _tag(axes: Any, tag: Tag) -> None:
    pen = {"color": tag.colour, "fontsize": 7.5, "zorder": 10, "in_layout": False, "va": "center"}
    pen["bbox"] = {"color": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.8}
    if len(tag.at) > 2:
        shifted = offset_copy(axes.transData, axes.figure, 9, units="points")
        axes.text(*tag.at, tag.text, transform=shifted, **pen)
    else:
        axes.annotate(tag.text, tag.at, textcoords="offset points", **_SIDES[tag.side], **pen)
