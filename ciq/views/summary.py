"""A run, as people read it in a terminal."""

from collections import Counter
from dataclasses import dataclass

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from ciq.acf.model import Measurement
from ciq.core.objective import Objective, display_unit, show, show_interval, show_number, show_ratio
from ciq.runs.record import Finalist
from ciq.runs.run import SavedRun
from ciq.views.memory_limit import memory_limit

_COLOURS = {"better": "green", "worse": "red"}
STATES = {
    "searching": "This search is running, or was killed; its command resumes it.",
    "stopped": "This search was stopped early; its command resumes it.",
}

_MOST_ROWS = 30


@dataclass(frozen=True)
class _Points:
    """A table of points, a row for each trial. Their ACFs are its last column where that fits."""

    title: str
    caption: str
    headers: list[str]
    rows: list[list[Text]]
    acfs: list[str]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        whole = self._table(wide=True)
        fits = console.measure(whole, options=options.update_width(10_000)).maximum
        wide = fits <= options.max_width
        yield Text(self.title, style="italic")
        yield whole if wide else self._table(wide=False)
        if self.caption:
            yield Text(self.caption, style="dim")
        if not wide and any(self.acfs):
            yield Text(f"ACFs are named by trial: {next(filter(None, self.acfs))}", style="dim")

    def _table(self, wide: bool) -> Table:
        table = Table(box=box.SIMPLE_HEAD, padding=(0, 1 if wide else 0))
        with_acfs = wide and any(self.acfs)
        for header in self.headers + ["ACF"] * with_acfs:
            table.add_column(Text(header if wide else header.replace(" (", "\n(")), overflow="fold")
        for row, acf in zip(self.rows, self.acfs, strict=True):
            table.add_row(*row, *[Text(acf)] * with_acfs)
        return table


def summary(run: SavedRun) -> RenderableType:
    record = run.record
    parts: list[RenderableType] = [Text(heading(run), style="bold"), Text(counts(run))]
    parts += [Text(f"note: {note}", style="dim") for note in record.notes]
    if record.state in STATES:
        parts.append(Text(STATES[record.state]))
    if not run.rows:
        return Group(*parts, Text("No trial has ended."))
    if not run.confirmed:
        return Group(*parts, _unconfirmed(run))
    parts += [Text(f"note: {note}", style="dim") for note in failures(run)]
    if run.points:
        parts += [_table(run, list(run.objectives), "Confirmed front, with 95% intervals")]
        if run.shapes:
            parts += [_table(run, list(map(Objective, run.shapes)), "By input shape")]
    parts += map(Text, verdict(run))
    if run.points:
        parts.append(Text(f"Results: {run.path} (plot: front.png)"))
    return Group(*parts)


def heading(run: SavedRun) -> str:
    record = run.record
    where = ", ".join(str(value) for key in ("gpu", "arch") if (value := record.workload.get(key)))
    how = f"{record.algorithm['name']}, seed {record.seed}"
    return f"{record.name}{f' ({where})' if where else ''}: {how}"


def counts(run: SavedRun) -> str:
    rows, record = run.rows, run.record
    statuses = Counter(row["status"] for row in rows).most_common()
    text = f"{len(rows)} trials of {len(record.space)} controls"
    text += f" ({', '.join(f'{count} {status}' for status, count in statuses)})" if rows else ""
    if codes := {row["machine_code"] for row in rows if "machine_code" in row}:
        text += f", {len(codes)} distinct binaries"
    if record.state != "searching":
        text += f", in {record.seconds.get('total', 0):.1f} s; {record.ended}"
    return text


def failures(run: SavedRun) -> list[str]:
    failed = (finalist for finalist in run.record.finalists if finalist.failure)
    return [f"trial {f.trial} failed its confirmation: {f.failure}" for f in failed]


def _cell(m: Measurement, scale: float, is_default: bool) -> Text:
    cell = Text(show_number(m.value / scale))
    if m.high > m.low:
        value, half = show_interval(m.value / scale, (m.high - m.low) / 2 / scale)
        cell = Text.assemble(value, (f" ±{half}", "dim"))
    if m.ratio and not is_default:
        cell.append(f"\n{show_ratio(m.ratio.value)}x", style=_COLOURS.get(m.verdict or "", ""))
        if m.ratio.high > m.ratio.low:
            spread = max((m.ratio.high - m.ratio.low) / 2, 0.001)
            cell.append(f" ±{show_ratio(spread)}", style="dim")
            cell.append(" tie" if m.verdict == "tie" else "")
    return cell


def _table(run: SavedRun, objectives: list[Objective], title: str) -> _Points:
    points: list[Finalist] = run.points[:_MOST_ROWS]
    remarks = ["x: times the default's value", *_more(len(run.points))]
    if run.default and not any(point.is_default for point in points):
        points.append(run.default)
        remarks += [] if run.default.acf else ["the default is not on the front"]
    headers = ["trial"]
    rows = [[Text("default" if point.is_default else str(point.trial))] for point in points]
    for objective in objectives:
        scale, unit = display_unit(objective.unit, points[0].measurements[objective.name].value)
        headers.append(objective.name + (f" ({unit})" if unit else ""))
        for row, point in zip(rows, points, strict=True):
            row.append(_cell(point.measurements[objective.name], scale, point.is_default))
    return _Points(title, "; ".join(remarks), headers, rows, [p.acf or "" for p in points])


def _unconfirmed(run: SavedRun) -> _Points:
    points = run.front.head(_MOST_ROWS).to_dict("records")
    rows = [
        [Text(str(point["trial"])), *(Text(show(point[o.name], o.unit)) for o in run.objectives)]
        for point in points
    ]
    headers = ["trial", *(objective.name for objective in run.objectives)]
    acfs = [run.record.unconfirmed.get(point["trial"], "") for point in points]
    return _Points("Unconfirmed front so far", "".join(_more(len(run.front))), headers, rows, acfs)


def _more(count: int) -> list[str]:
    return [f"{count - _MOST_ROWS} more points are not shown"] if count > _MOST_ROWS else []


def verdict(run: SavedRun) -> list[str]:
    if not run.points:
        within = " within the limits" * bool(run.record.limits)
        return [f"No finalist passed its confirmation{within}."]
    best, goal = run.points[0], run.objectives[0]
    lines = []
    if all(point.is_default for point in run.points):
        lines.append("Nothing beat the default.")
    elif (m := best.measurements[goal.name]).verdict in ("tie", "worse"):
        within = " within the limits" * bool(run.record.limits)
        lines.append(f"Nothing{within} beat the default in {goal.name}.")
    else:
        gain = ""
        ratios = (m.ratio.high, m.ratio.value, m.ratio.low) if m.ratio else (0,)
        if goal.name == "runtime" and not goal.maximize and min(ratios) > 0:
            low, value, high = (1 / ratio for ratio in ratios)
            gain = f", a speed-up of {value:.3f} ({low:.3f} to {high:.3f})"
        controls = ", ".join(f"{name}={value}" for name, value in best.controls.items())
        controls = f", with {controls}" if controls else ""
        lines.append(f"Best {goal.name}: {show(m.value, goal.unit)}{gain}{controls}")
    return lines + _gains(run) + memory_limit(run)


def _gains(run: SavedRun) -> list[str]:
    if not (gains := run.record.gains):
        return []
    shown = {n: f"{s.value:.3f} ({s.low:.3f} to {s.high:.3f})" for n, s in gains.speed_ups.items()}
    lines = []
    if {"parameters", "controls"} <= shown.keys() and not run.points[0].is_default:
        lines.append(
            f"Speed-up by the parameters: {shown['parameters']}; "
            f"by the compiler's controls, on top of those: {shown['controls']}"
        )
    if "over_best_config" in shown:
        which = ", ".join(f"{name}={value}" for name, value in (gains.best_config or {}).items())
        lines.append(
            f"Speed-up over the best of the {gains.configs_tried} configs of autotune that ran "
            f"({which or 'the default'}): {shown['over_best_config']}"
        )
    return lines
