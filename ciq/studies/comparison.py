"""The results of a study, as tidy tables."""

import itertools
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ciq.analysis.pareto import HIGHER_IS_BETTER, Matrix, Yardstick, attainment
from ciq.analysis.significance import friedman, holm, mann_whitney
from ciq.core.errors import CiqError
from ciq.core.trial import free_column
from ciq.studies.cells import Cell, Point, Subject

Key = tuple[str, str, int]

KEY = ["workload", "algorithm", "seed"]
MAIN = "main"
"""Stands for the hypervolume, or for the optimum where a workload has one objective."""

BLOCKS = ("workloads", "seeds")
TARGETS: tuple[float, ...] = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.998, 0.999)
"""Shares of the main indicator, whose gaps to 1 are about evenly spaced in their logarithms."""

_ATTAINED = (25, 50, 75)


def quartiles(values: Matrix) -> Matrix:
    """The lower quartile, median and upper quartile of each column, which may hold infinity."""
    found = np.quantile(np.minimum(values, 1e300), [0.25, 0.5, 0.75], axis=0)
    return np.where(found > 1e299, np.inf, found)


class Comparison:
    """What `ciq.compare` returns. Each table is also a CSV file of the same name in `path`,
    and those of `trials` are in that folder."""

    def __init__(
        self,
        path: Path,
        subjects: dict[str, Subject],
        cells: dict[Key, Cell],
        budget: int,
        blocks: str = "workloads",
    ) -> None:
        self.path = path.absolute()
        self.subjects, self.cells, self.budget = subjects, cells, budget
        self.blocks = blocks if len(subjects) > 1 else "seeds"
        self.algorithms = list(dict.fromkeys(algorithm for _, algorithm, _ in cells))
        self.seeds = list(dict.fromkeys(seed for _, _, seed in cells))
        self.yardsticks = {name: self._yardstick(name) for name in subjects}

    def __repr__(self) -> str:
        counts = len(self.subjects), len(self.algorithms), len(self.seeds)
        return "<ciq comparison {}: {} workloads x {} algorithms x {} seeds>".format(
            self.path, *counts
        )

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each search, with the indicators of the front that it hands back."""
        return pd.DataFrame(
            dict(zip(KEY, key, strict=True)) | self.yardsticks[key[0]].measure(np.array(cell.front))
            for key, cell in self.cells.items()
        )

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each search after each number of `trials`, with its tuning time in `seconds`.

        A search that ended early keeps its last row up to the budget.
        """
        length = max(len(cell.readings) for cell in self.cells.values())
        parts, yardsticks = [], {name: self._curves_yardstick(name) for name in self.subjects}
        for (workload, _, _), cell in self.cells.items():
            seconds = cell.seconds or [np.nan] * len(cell.readings)
            rows = np.column_stack([seconds, _curve(cell, yardsticks[workload])])
            parts.append(rows[np.minimum(np.arange(length), len(rows) - 1)])
        keys = self.scores[KEY].loc[self.scores.index.repeat(length)].reset_index(drop=True)
        keys["trials"] = np.tile(np.arange(1, length + 1), len(parts))
        return keys.join(pd.DataFrame(np.vstack(parts), columns=["seconds", *HIGHER_IS_BETTER]))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The median and quartiles over the seeds, by workload, algorithm and indicator."""
        rows = [
            (workload, algorithm, name, *quartiles(group[name].to_numpy())[[1, 0, 2]])
            for (workload, algorithm), group in self.scores.groupby(KEY[:2], sort=False)
            for name in HIGHER_IS_BETTER
        ]
        return pd.DataFrame(rows, columns=[*KEY[:2], "indicator", "median", "q1", "q3"])

    @cached_property
    def tests(self) -> pd.DataFrame:
        """Mann-Whitney tests of all pairs. `a12` is the chance that `algorithm` beats `other`.

        `p_holm` is corrected for the number of pairs within one workload and indicator.
        """
        rows = []
        pairs = list(itertools.combinations(range(len(self.algorithms)), 2))
        for workload, name in itertools.product(self.subjects, HIGHER_IS_BETTER):
            merits = self._merits(workload, name).T.tolist()
            results = [mann_whitney(merits[a], merits[b]) for a, b in pairs]
            corrected = holm([p for p, _ in results])
            rows += [
                (workload, name, self.algorithms[a], self.algorithms[b], a12, p, p_holm)
                for (a, b), (p, a12), p_holm in zip(pairs, results, corrected, strict=True)
            ]
        columns = ["workload", "indicator", "algorithm", "other", "a12", "p", "p_holm"]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Friedman's mean ranks, of which 1 is the best. A block is one of the `blocks`: a
        workload, by its medians, or one seed of a workload."""
        rows = []
        for name in (MAIN, *HIGHER_IS_BETTER) if len(self.algorithms) > 1 else ():
            merits = [self._merits(workload, name) for workload in self.subjects]
            if self.blocks == "workloads":
                merits = [np.median(each, axis=0).round(12) for each in merits]
            found = friedman(np.vstack(merits))
            rows += [
                (name, algorithm, rank, found.p_value, found.critical_difference)
                for algorithm, rank in zip(self.algorithms, found.ranks, strict=True)
            ]
        return pd.DataFrame(
            rows, columns=["indicator", "algorithm", "rank", "p", "critical_difference"]
        )

    @cached_property
    def attainment(self) -> pd.DataFrame:
        """The corners of what `percent` of the seeds reached, in the first two objectives."""
        rows = []
        for (workload, subject), algorithm in itertools.product(
            self.subjects.items(), self.algorithms
        ):
            if len(subject.objectives) > 1:
                signs = [objective.sign for objective in subject.objectives[:2]]
                cells = [self.cells[workload, algorithm, seed] for seed in self.seeds]
                fronts = [np.array([point[:2] for point in cell.front]) for cell in cells]
                rows += [
                    (workload, algorithm, percent, *corner * signs)
                    for percent in _ATTAINED
                    for corner in attainment(fronts, percent)
                ]
        return pd.DataFrame(rows, columns=[*KEY[:2], "percent", "first", "second"])

    @cached_property
    def runs(self) -> pd.DataFrame:
        """How each search went. For a replay, `wall_seconds` is the algorithm's own cost."""
        rows = [
            (*key, len(cell.readings), cell.readings.count(None), cell.ended, cell.wall_seconds)
            for key, cell in self.cells.items()
        ]
        return pd.DataFrame(rows, columns=[*KEY, "trials", "failed", "ended", "wall_seconds"])

    @cached_property
    def ecdf(self) -> pd.DataFrame:
        """The share of the pairs of a seed and one of the TARGETS that is `reached` by `trials`."""
        parts = []
        for workload in self.subjects:
            reached = self._reached(workload).mean(axis=(1, 3))
            steps = np.arange(1, reached.shape[1] + 1)
            parts += [
                pd.DataFrame({KEY[0]: workload, KEY[1]: name, "trials": steps, "reached": row})
                for name, row in zip(self.algorithms, reached, strict=True)
            ]
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def ert(self) -> pd.DataFrame:
        """Expected running time: the trials that all seeds spent before they reached a `target`
        or ended, over the number of `successes`. Without any, it is infinite."""
        rows = []
        for workload in self.subjects:
            for name, reached in zip(self.algorithms, self._reached(workload), strict=True):
                lengths = [[len(self.cells[workload, name, seed].readings)] for seed in self.seeds]
                hit = reached[:, -1]
                spent = np.where(hit, reached.argmax(axis=1) + 1, lengths).sum(axis=0)
                rows += [
                    (workload, name, target, count, trials / count if count else np.inf)
                    for target, count, trials in zip(TARGETS, hit.sum(axis=0), spent, strict=True)
                ]
        return pd.DataFrame(rows, columns=[*KEY[:2], "target", "successes", "trials"])

    @cached_property
    def trials(self) -> dict[str, pd.DataFrame]:
        """For each workload, a row for each trial: its readings and its configuration."""
        return {name: self._trials(name) for name in self.subjects}

    def shares(self, workload: str) -> Matrix:
        """The main indicator by algorithm, seed and trial."""
        values = self.curves.loc[self.curves["workload"] == workload, self.main_indicator(workload)]
        return values.to_numpy(float).reshape(len(self.algorithms), len(self.seeds), -1)

    @property
    def blocking(self) -> str:
        """What the ranks are taken over, in words."""
        workloads, seeds = len(self.subjects), len(self.seeds)
        if self.blocks == "workloads":
            return f"blocks: {workloads} workloads, each by its median of {seeds} seeds"
        where = "the one workload" if workloads == 1 else f"each of {workloads} workloads"
        return f"blocks: {seeds} seeds of {where}, so the result holds for no other"

    @property
    def rank_test(self) -> str:
        return "Friedman's" if len(self.algorithms) > 2 else "the sign test's"

    def main_indicator(self, workload: str) -> str:
        return "hypervolume" if len(self.subjects[workload].objectives) > 1 else "optimum"

    def _reached(self, workload: str) -> NDArray[np.bool_]:
        """By algorithm, seed, trial and target."""
        best = np.maximum.accumulate(self.shares(workload), axis=2).round(12)
        return best[..., None] >= np.array(TARGETS)

    def _trials(self, workload: str) -> pd.DataFrame:
        goals = self.subjects[workload].objectives
        cells = {key[1:]: cell for key, cell in self.cells.items() if key[0] == workload}
        controls = list(dict.fromkeys(name for cell in cells.values() for name in cell.defaults))
        rows = []
        for key, cell in cells.items():
            for trial, reading in enumerate(cell.readings):
                status = cell.statuses[trial] if cell.statuses else "ok" if reading else "error"
                values = [o.sign * reading[at] if reading else np.nan for at, o in enumerate(goals)]
                config = cell.defaults | cell.configs[trial] if cell.configs else {}
                rows.append([*key, trial, status, *values, *map(config.get, controls)])
        names = [*(goal.name for goal in goals), *controls]
        keys = [free_column(name, names) for name in (*KEY[1:], "trial", "status")]
        table = pd.DataFrame(rows, columns=keys + names, dtype=object)
        # A control keeps its values as they are, unless they are all of one type.
        return table.apply(lambda c: c.infer_objects() if c.map(type).nunique() == 1 else c)

    def _merits(self, workload: str, indicator: str) -> Matrix:
        """Seeds by algorithms, signed so that higher is better."""
        name = self.main_indicator(workload) if indicator == MAIN else indicator
        values = self.scores.loc[self.scores["workload"] == workload, name].to_numpy()
        # Rounded, so that the order of a sum does not break a tie.
        values = values.round(12).reshape(len(self.algorithms), -1).T
        return values if HIGHER_IS_BETTER[name] else -values

    def _yardstick(self, workload: str) -> Yardstick:
        """The true front of a recording; otherwise the best that any search handed back."""
        known = self.subjects[workload].known
        if known is None:
            fronts = [cell.front for key, cell in self.cells.items() if key[0] == workload]
            known = np.array([point for front in fronts for point in front])
        if not len(known):
            raise CiqError(f"no search of {workload} found a configuration that works")
        return Yardstick(known)

    def _curves_yardstick(self, workload: str) -> Yardstick:
        """Live readings are set against the best of their own kind. The best of many is too good,
        and a search's compiles are quicker than a confirmation's, so they would pass a confirmed
        front by far."""
        if self.subjects[workload].in_process:
            return self.yardsticks[workload]
        cells = (cell for key, cell in self.cells.items() if key[0] == workload)
        return Yardstick(np.array([point for cell in cells for point in cell.readings if point]))


def _curve(cell: Cell, yardstick: Yardstick) -> list[list[float]]:
    """The indicators after each trial. The readings choose the front, and the truths score it."""
    front: list[tuple[Point, Point]] = []
    rows, latest = [], yardstick.measure(np.empty(0))
    for reading, truth in zip(cell.readings, cell.truths, strict=True):
        if reading and truth and not any(_covers(other, reading) for other, _ in front):
            front = [pair for pair in front if not _covers(reading, pair[0])] + [(reading, truth)]
            latest = yardstick.measure(np.array([point for _, point in front]))
        rows.append([latest[name] for name in HIGHER_IS_BETTER])
    return rows


def _covers(first: Point, second: Point) -> bool:
    return all(ours <= theirs for ours, theirs in zip(first, second, strict=True))
