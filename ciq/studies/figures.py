"""A study's figures, at the width of a printed page, and legible in grey."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from ciq.analysis.intervals import ALPHA
from ciq.analysis.pareto import LABELS, Matrix, non_dominated
from ciq.core.objective import display_unit
from ciq.studies.comparison import MAIN, TARGETS, Comparison, quartiles
from ciq.studies.pens import pens
from ciq.views.marks import HUGE

STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.1,
    "legend.handlelength": 3,
    "pdf.fonttype": 42,  # Publishers refuse Type 3.
    "text.parse_math": False,
    "text.usetex": False,
}

_WIDTH = 7.0
_MARKER_GAP = 0.3  # As a share of a panel's diagonal.
_MOST_IN_NARROW, _MOST_WIDE = 6, 8  # The lines of a narrow panel, and the wide ones on a page.
_MOST_BANDS = 4  # More would hide each other.
_TIME_STEPS = 200
_LOGARITHMIC = 5  # An axis whose ends differ by this factor.


def figures(comparison: Comparison) -> dict[str, Figure]:
    """Those that the study has the data for. Call this, and save them, under STYLE."""
    workloads, curves = list(comparison.subjects), comparison.curves
    found = {"convergence": _convergence(comparison, workloads, "trials")}
    found |= {"ecdf": _ecdf(comparison), "ert": _ert(comparison)}
    timed = set(curves.loc[curves["seconds"] > 0, "workload"])
    if timed:
        found["convergence_time"] = _convergence(
            comparison, [w for w in workloads if w in timed], "seconds"
        )
    if several := [name for name in workloads if len(comparison.subjects[name].objectives) > 1]:
        found["attainment"] = _attainment(comparison, several)
    if len(comparison.algorithms) > 1:
        found["critical_difference"] = _critical_difference(comparison)
    return found


def _curve(axes: Axes, comparison: Comparison, number: int, *xy: Any, **more: Any) -> None:
    """An algorithm's line, with markers where those of the others are not."""
    start = _MARKER_GAP * (number + 0.5) / len(comparison.algorithms)
    pen = pens(comparison.algorithms)[comparison.algorithms[number]]
    pen["markevery"] = start, _MARKER_GAP
    axes.plot(*xy, **pen | more)


def _panels(
    comparison: Comparison, workloads: list[str], note: str, extra: dict[str, Line2D]
) -> tuple[Figure, list[Axes]]:
    """A panel for each workload, over a legend of the algorithms."""
    crowded = len(comparison.algorithms) > _MOST_IN_NARROW and len(workloads) <= _MOST_WIDE
    columns = min(len(workloads), 2 if crowded or len(workloads) == 4 else 3)
    rows = math.ceil(len(workloads) / columns)
    keys = {name: Line2D([], [], **pen) for name, pen in pens(comparison.algorithms).items()}
    labels, handles = [*keys, *extra], [*keys.values(), *extra.values()]
    width = _WIDTH if columns > 1 else _WIDTH / 1.6
    fitting = max(1, int(width / (0.7 + 0.062 * max(map(len, labels)))))
    legend_rows = math.ceil(len(labels) / fitting)
    figure = Figure(figsize=(width, 0.3 + 0.18 * legend_rows + 2.1 * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, at + 1) for at in range(len(workloads))]
    for axes, workload in zip(panels, workloads, strict=True):
        axes.set_title(textwrap.fill(workload, 96 // max(columns, 2)))
        axes.grid(alpha=0.25, linewidth=0.5)
    ncols = math.ceil(len(labels) / legend_rows)
    legend = figure.legend(
        handles, [""] * len(labels), loc="outside lower center", ncols=ncols, title=note
    )
    legend.set_frame_on(False)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # A legend would pass over a name that starts with an underscore.
    return figure, panels


def _live(comparison: Comparison) -> str:
    live = not all(subject.in_process for subject in comparison.subjects.values())
    return "; live searches by their unconfirmed readings" * live


def _convergence(comparison: Comparison, workloads: list[str], across: str) -> Figure:
    seeds, bands = len(comparison.seeds), len(comparison.algorithms) <= _MOST_BANDS
    note = f"median{' and quartiles' * bands} of {seeds} seeds{_live(comparison)}"
    figure, panels = _panels(comparison, workloads, note, {})
    for axes, workload in zip(panels, workloads, strict=True):
        curves = comparison.curves[comparison.curves["workload"] == workload]
        name, shape = comparison.main_indicator(workload), (len(comparison.algorithms), seeds, -1)
        steps, values = (curves[column].to_numpy(float).reshape(shape) for column in (across, name))
        minutes = across == "seconds" and steps.max() > 600
        steps = steps / (60 if minutes else 1)
        lows = []
        for number, (xs, ys) in enumerate(zip(steps, values, strict=True)):
            grid = xs[0]
            if across == "seconds":  # Up to where half of the searches have ended.
                grid = np.linspace(0, np.median(xs[:, -1]), _TIME_STEPS)
                pairs = zip(xs, ys, strict=True)
                ys = np.array(
                    [np.append(0, y)[np.searchsorted(x, grid, "right")] for x, y in pairs]
                )
            low, median, high = quartiles(ys)
            _curve(axes, comparison, number, grid, median)
            if bands:
                colour = axes.lines[-1].get_color()
                axes.fill_between(grid, low, high, color=colour, alpha=0.12, linewidth=0)
            lows.append((low if bands else median)[len(low) // 8])
        # The first few trials would squash the part in which the algorithms differ.
        top = max(1.0, float(np.quantile(values[:, :, -1], 0.75, axis=1).max()))
        margin = 0.03 * max(top - min(lows), 0.02)
        axes.set_ylim(max(min(lows) - margin, 0), top + margin)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(
            MaxNLocator(5, integer=across == "trials", steps=[1, 2, 5, 10])
        )
        time_label = f"tuning time ({'min' if minutes else 's'})"
        axes.set(xlabel="trials" if across == "trials" else time_label, ylabel=LABELS[name])
    return figure


def _ecdf(comparison: Comparison) -> Figure:
    """A panel for each workload, after one for all of them together."""
    count, seeds = len(comparison.subjects), len(comparison.seeds)
    reached = comparison.ecdf["reached"].to_numpy().reshape(count, len(comparison.algorithms), -1)
    titles = [*[f"all {count} workloads"] * (count > 1), *comparison.subjects]
    tables = [*[reached.mean(axis=0)] * (count > 1), *reached]
    targets = f"{len(TARGETS)} targets, {TARGETS[0]} to {TARGETS[-1]} of the best"
    figure, panels = _panels(comparison, titles, f"{targets}; {seeds} seeds{_live(comparison)}", {})
    for axes, table in zip(panels, tables, strict=True):
        for number, row in enumerate(table):
            _curve(axes, comparison, number, np.arange(1, len(row) + 1), row)
        axes.set(xlabel="trials", ylabel="share of targets reached", xlim=(0, None), ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    return figure


def _ert(comparison: Comparison) -> Figure:
    note = f"a line ends where none of {len(comparison.seeds)} seeds got further{_live(comparison)}"
    figure, panels = _panels(comparison, list(comparison.subjects), note, {})
    shape = len(panels), len(comparison.algorithms), len(TARGETS)
    tables = comparison.ert["trials"].to_numpy().reshape(shape)
    places = -np.log1p(-np.array(TARGETS))
    for axes, workload, table in zip(panels, comparison.subjects, tables, strict=True):
        for number, row in enumerate(table):
            ends = np.flatnonzero(np.isfinite(row)).tolist()
            marked = sorted({*ends[number % 3 :: 3], *ends[-1:]})
            _curve(axes, comparison, number, places[ends], row[ends], markevery=marked)
        finite = np.append(table[np.isfinite(table)], comparison.budget)
        axes.set_ylim(_frame(axes, "y", finite))
        shown = max(int(np.isfinite(table).any(axis=0).sum()), 2)
        ticks = slice(0, shown, math.ceil(shown / 4))
        axes.set_xticks(places[ticks], [f"{target:g}" for target in TARGETS[ticks]])
        label = LABELS[comparison.main_indicator(workload)]
        axes.set(xlabel=f"target {label}", ylabel="expected trials")
    return figure


def _attainment(comparison: Comparison, workloads: list[str]) -> Figure:
    dots: dict[str, Any] = {"color": "black", "marker": ".", "markersize": 3.5, "linestyle": ""}
    note = f"what half of the {len(comparison.seeds)} seeds reached"
    figure, panels = _panels(
        comparison, workloads, note, {"reference front": Line2D([], [], **dots)}
    )
    medians = comparison.attainment[comparison.attainment["percent"] == 50]
    for axes, workload in zip(panels, workloads, strict=True):
        goals = comparison.subjects[workload].objectives[:2]
        signs = np.array([goal.sign for goal in goals])
        front = comparison.yardsticks[workload].front[:, :2]
        front = front[non_dominated(front)].clip(-HUGE, HUGE) * signs
        units = [display_unit(g.unit, np.median(v)) for g, v in zip(goals, front.T, strict=True)]
        scales = np.array([scale for scale, _ in units])
        own = medians[medians["workload"] == workload].set_index("algorithm")[["first", "second"]]
        surfaces = [
            own[own.index == algorithm].to_numpy(float).clip(-HUGE, HUGE) / scales
            for algorithm in comparison.algorithms
        ]
        shown = np.vstack([front / scales, *surfaces])
        limits = [_frame(axes, axis, values) for axis, values in zip("xy", shown.T, strict=True)]
        far = [ends[sign > 0] for ends, sign in zip(limits, signs.tolist(), strict=True)]
        for number, corners in enumerate(surfaces):
            if len(corners):
                # The markers go on the two tails, where the lines are apart.
                ends = np.array([[corners[0, 0], far[1]], [far[0], corners[-1, 1]]])
                back = 0.05 + 0.5 * number / len(surfaces)
                top, right = ends + back * (corners[[0, -1]] - ends)
                path = np.vstack([ends[0], top, corners, right, ends[1]])
                steps = {"drawstyle": "steps-post", "markevery": [1, len(path) - 2]}
                _curve(axes, comparison, number, *path.T, **steps)
        axes.plot(*(front / scales).T, **dots)
        labels = [g.name + (f" ({u})" if u else "") for g, (_, u) in zip(goals, units, strict=True)]
        axes.set(xlabel=labels[0], ylabel=labels[1], xlim=limits[0], ylim=limits[1])
    return figure


def _frame(axes: Axes, axis: str, values: Matrix) -> tuple[float, float]:
    """Choose the scale of an axis, and return limits that hold `values`."""
    low, high = values.min(), values.max()
    if low > 0 and high > _LOGARITHMIC * low:
        getattr(axes, f"set_{axis}scale")("log")
        ticks = getattr(axes, f"{axis}axis")
        ticks.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        ticks.set_major_formatter("{x:g}")
        ticks.set_minor_formatter(NullFormatter())
        margin = (high / low) ** 0.06
        return low / margin, high * margin
    margin = 0.06 * ((high - low) or abs(high) or 1)
    return low - margin, high + margin


def cliques(ranks: list[float], critical: float) -> list[tuple[int, int]]:
    """The first and last of each longest run of sorted ranks that are too close to tell apart."""
    found: list[tuple[int, int]] = []
    for first, rank in enumerate(ranks):
        last = max(at for at, other in enumerate(ranks) if other - rank < critical)
        if last > first and not (found and found[-1][1] == last):
            found.append((first, last))
    return found


def _critical_difference(comparison: Comparison) -> Figure:
    """Demšar's diagram: a bar joins the algorithms whose mean ranks do not differ."""
    table = comparison.ranks[comparison.ranks["indicator"] == MAIN].sort_values("rank")
    ranks, count = table["rank"].tolist(), len(table)
    critical, p_value = table.iloc[0][["critical_difference", "p"]]
    bars = cliques(ranks, critical) if p_value < ALPHA else [(0, count - 1)]
    left = math.ceil(count / 2)
    top = 0.6 + 0.4 * len(bars)
    figure = Figure(figsize=(_WIDTH * 0.8, 0.9 + 0.2 * (top + left)), layout="constrained")
    axes = figure.add_subplot(xlim=(1, count), ylim=(top + left - 0.5, 0), yticks=[])
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set_visible(True)
    axes.xaxis.tick_top()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    test = f"{comparison.rank_test} p = {p_value:.2g}"
    axes.set_title(f"mean rank (critical difference {critical:.2f}, {test})\n{comparison.blocking}")
    for at, (algorithm, rank) in enumerate(zip(table["algorithm"], ranks, strict=True)):
        side, level = (-1, top + at) if at < left else (1, top + count - 1 - at)
        edge = (1 if side < 0 else count) + side * 0.03 * (count - 1)
        colour = pens(comparison.algorithms)[algorithm]["color"]
        axes.plot([rank, rank, edge], [0, level, level], color=colour, linewidth=1, clip_on=False)
        align = "right" if side < 0 else "left"
        axes.text(edge, level, f" {algorithm} ({rank:.2f}) ", ha=align, va="center")
    for number, (first, last) in enumerate(bars):
        ends, height = [ranks[first], ranks[last]], [0.45 + 0.4 * number] * 2
        axes.plot(ends, height, "k", linewidth=2.5, marker="s", markersize=1.5, clip_on=False)
    return figure
