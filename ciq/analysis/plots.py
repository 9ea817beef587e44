"""The plot of a search's front."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ciq.core.objective import Objective, display_unit

_TRIALS, _FRONT, _DEFAULT = "#b4bac2", "#0072b2", "#d55e00"


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return image.getvalue()


def front_figure(
    trials: pd.DataFrame,
    front: pd.DataFrame,
    default: Mapping[str, float] | None,
    objectives: Sequence[Objective],
    title: str,
) -> Figure:
    """The first objective against each other one; or, if it is alone, against the trials."""
    worked = trials[trials["status"] == "ok"]
    first, *others = objectives
    pairs: Sequence[tuple[Objective | None, Objective]] = [(first, other) for other in others]
    pairs = pairs or [(None, first)]
    figure = Figure(figsize=(1.5 + 4.2 * len(pairs), 4.3), layout="constrained")
    for axes, pair in zip(figure.subplots(1, len(pairs), squeeze=False)[0], pairs, strict=True):
        _panel(axes, worked, front, default, *pair)
    figure.suptitle(title, parse_math=False)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _panel(
    axes: Axes,
    worked: pd.DataFrame,
    front: pd.DataFrame,
    default: Mapping[str, float] | None,
    across: Objective | None,
    up: Objective,
) -> None:
    clouds, points, errors, marks = [], [], [], []
    for objective, axis in ((across, "x"), (up, "y")):
        name = objective.name if objective else "trial"
        scale, unit = display_unit(objective.unit if objective else "", worked[name].median())
        clouds.append(worked[name].to_numpy(float) / scale)
        points.append(front[name].to_numpy(float) / scale)
        ends = [front.get(f"{name}_{end}", front[name]) / scale for end in ("low", "high")]
        errors.append(np.abs(np.array(ends, float) - points[-1]))
        marks.append([default.get(name, 0) / scale] if default else [])
        label = name + (f" ({unit})" if unit else "")
        getattr(axes, f"set_{axis}label")(label, parse_math=False)
        if objective and (limits := _limits(clouds[-1], [*points[-1], *marks[-1]])):
            getattr(axes, f"set_{axis}lim")(limits)
    axes.plot(*clouds, ".", color=_TRIALS, markersize=5, label="trials (outliers cut off)")
    axes.errorbar(points[0], points[1], errors[1], errors[0], fmt="o", color=_FRONT, label="front")
    if default:
        axes.plot(*marks, "*", color=_DEFAULT, markersize=14, label="default")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _limits(cloud: np.ndarray, marked: list[float]) -> tuple[float, float] | None:
    """A range that holds what is marked and the bulk of the rest."""
    lower, upper = np.quantile(cloud, [0.25, 0.75])
    reach = 2 * (upper - lower)
    low = min([max(cloud.min(), lower - reach), *marked])
    high = max([min(cloud.max(), upper + reach), *marked])
    margin = 0.06 * (high - low)
    return (low - margin, high + margin) if margin else None
