"""Reading a run directory."""

import gc
import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ciq.analysis.pareto import non_dominated
from ciq.core.errors import CiqError, as_path
from ciq.core.objective import Objective, Objectives
from ciq.core.trial import COLUMNS
from ciq.runs import interchange, journal
from ciq.runs.record import Finalist, Record

if TYPE_CHECKING:
    from ciq.views.findings import Findings, Point


def load(path: str | os.PathLike[str]) -> "Run":
    """Open a run directory, which may still be in use by a search."""
    return Run(as_path("path", path))


def _cell(value: Any) -> Any:
    return tuple(map(_cell, value)) if isinstance(value, list) else value


class Run:
    """The results of a search. Get one from `ciq.tune` or `ciq.load`."""

    def __init__(self, path: Path, _record: Record | None = None) -> None:
        self.path = path.absolute()
        self._record = _record or Record.read(path)
        collecting = gc.isenabled()
        gc.disable()  # Rows hold no cycles, and looking for some takes a third of the time.
        try:
            self._rows: list[Any] = list(journal.read(path, self._record))
        finally:
            if collecting:
                gc.enable()
        self._rows.sort(key=itemgetter("trial"))

    def __repr__(self) -> str:
        return f"<ciq.Run {self.path}: {len(self._rows)} trials, {self._record.state}>"

    @property
    def objectives(self) -> tuple[Objective, ...]:
        return tuple(self._record.objectives)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, with the search's own readings, which are not confirmed."""
        rows = self._rows
        names = [objective.name for objective in self.objectives]
        measured = dict.fromkeys(name for row in rows for name in row["values"])
        worked: list[Any] = [row["values"] if row["status"] == "ok" else {} for row in rows]

        def readings(name: str) -> pd.Series:
            return pd.Series([values.get(name) for values in worked], dtype=float)

        controls = self._controls([row["controls"] for row in rows])
        taken = {*COLUMNS, *names, *controls}
        return pd.DataFrame(
            {
                **{key: [row[key] for row in rows] for key in ("trial", "generation", "status")},
                **{name: readings(name) for name in names},
                **controls,
                **{n: readings(n) for n in measured if n not in taken},
                "reason": [row.get("reason", "") for row in rows],
                "machine_code": [row.get("machine_code") for row in rows],
                "reused": [row.get("reused", False) for row in rows],
                "elapsed": [row["elapsed"] for row in rows],
            }
        )

    @cached_property
    def front(self) -> pd.DataFrame:
        """The confirmed Pareto front, best in the first objective first, with each ACF's path.

        Each objective has its 95% interval in `NAME_low` and `NAME_high`, and its value over the
        default's in `NAME_ratio`. Until the confirmation is done, this is the front of the search's
        own readings, and `confirmed` is False.
        """
        if not self._confirmed:
            return self._unconfirmed_front()
        points = self._points
        names = [objective.name for objective in self.objectives]
        controls = self._controls([point.controls for point in points])
        columns: dict[str, Any] = {"trial": [point.trial for point in points]}
        for name in dict.fromkeys([*names, *(n for p in points for n in p.measurements)]):
            found = [point.measurements[name] for point in points if name in point.measurements]
            if len(found) < len(points):
                continue
            columns[name] = [m.value for m in found]
            if name in names or name in self._shapes:
                columns[f"{name}_low"] = [m.low for m in found]
                columns[f"{name}_high"] = [m.high for m in found]
                ratios = [m.ratio.value if m.ratio else None for m in found]
                columns[f"{name}_ratio"] = pd.Series(ratios, dtype=float)
        paths = [str(self.path / str(point.acf)) for point in points]
        last = {"trial": [point.trial for point in points], "confirmed": True, "acf": paths}
        return pd.DataFrame(columns | controls | last)

    @property
    def _confirmed(self) -> bool:
        record = self._record
        current = record.state == "finished" or record.confirmed_trials == len(self._rows)
        return current and bool(record.finalists)

    @cached_property
    def _shapes(self) -> list[str]:
        """The quantities of one input shape each, such as `runtime[small]`."""
        measured = [set(f.measurements) for f in (*self._points, self._default) if f]
        common = set.intersection(*measured) if measured else set()
        return sorted(n for n in common - {o.name for o in self.objectives} if "[" in n)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write each trial's controls, readings and status. A name that ends in .gz is packed."""
        interchange.write_csv(as_path("path", path), self._record, self._rows)

    def to_t4(self, path: str | os.PathLike[str]) -> None:
        """Write the trials as T4 results, the auto-tuning community's JSON format."""
        interchange.write_t4(as_path("path", path), self._record, self._rows)

    def plot(
        self,
        kind: str = "front",
        objectives: Objectives | None = None,
        *,
        controls: Iterable[str] | None = None,
        mark: "Point | None" = None,
        interactive: bool = False,
    ) -> Any:
        """A matplotlib figure; or, if `interactive`, a plotly one whose hover shows the controls.

        `kind` is "front", "front3d", "parallel", "convergence" or "importance". `objectives` picks
        and orders the quantities to show, and `controls` those of a parallel plot. `mark` is a
        point from `choose`.
        """
        from ciq.views.plots import figure, scene

        return figure(scene(self._findings, kind, objectives, controls, mark), interactive)

    def choose(
        self,
        best: str | Objective | None = None,
        *,
        weights: Mapping[str, float] | None = None,
        within: Mapping[str, float] | None = None,
        limits: Mapping[str, float] | None = None,
    ) -> "Point":
        """One point of the front, with its `trial`, `values`, `controls`, `acf` and `confirmed`.

        It is the `best` in one objective, or the best by `weights`, or else the knee. `limits` are
        the worst values to accept, and `within` the shares by which a value may miss the best. So
        the least energy within 2% of the fastest is `choose("energy", within={"runtime": 0.02})`.
        """
        from ciq.views.choice import choose

        return choose(self._findings, best, weights, within, limits)

    def _repr_html_(self) -> str:
        from ciq.views.overview import in_jupyter

        return in_jupyter(self._findings)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        from ciq.views.overview import as_text

        printer.text(as_text(self._findings))

    @cached_property
    def _findings(self) -> "Findings":
        from ciq.views.findings import Findings

        return Findings(self)

    @property
    def _points(self) -> list[Finalist]:
        return [finalist for finalist in self._record.finalists if finalist.acf]

    @property
    def _default(self) -> Finalist | None:
        return next((f for f in self._record.finalists if f.is_default and not f.failure), None)

    def _unconfirmed_front(self) -> pd.DataFrame:
        worked = self.trials[self.trials["status"] == "ok"]
        names = [objective.name for objective in self.objectives]
        scores = worked[names].to_numpy(float) * [objective.sign for objective in self.objectives]
        columns = ["trial", *names, *(control.name for control in self._record.space)]
        front = worked.iloc[non_dominated(scores)][columns].reset_index(drop=True)
        saved = {trial: str(self.path / acf) for trial, acf in self._record.unconfirmed.items()}
        paths = pd.Series([saved.get(trial) for trial in front["trial"]], dtype=object)
        return front.assign(confirmed=False, acf=paths)

    def _controls(self, changes: list[dict[str, Any]]) -> dict[str, pd.Series]:
        space = self._record.space
        lists = {control.name: [control.choices[0]] * len(changes) for control in space}
        for row, change in enumerate(changes):  # Row by row is far kinder to the CPU's cache.
            for name, value in change.items():
                if name not in lists:
                    raise CiqError(f"{self.path} sets {name!r}, which is not among its controls")
                lists[name][row] = value
        columns = {}
        for control in space:
            name, values = control.name, lists.pop(control.name)
            kinds = set(map(type, control.choices))
            if list in kinds:
                values = list(map(_cell, values))
            plain = len(kinds) == 1 or kinds == {int, float}
            columns[name] = pd.Series(values, dtype=None if plain else object)
        return columns
