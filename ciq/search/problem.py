"""A space and its trials as a pymoo Problem."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pymoo.core.problem import Problem
from pymoo.core.variable import Choice

from ciq.core.errors import CiqError
from ciq.core.objective import Limits, Objective, excess
from ciq.core.space import Genes
from ciq.search.log import TrialLog

FAILED = 1e30
"""F of a candidate that has no values. NaN can rank first in pymoo, and infinity warns."""

_FAR = 1e12


class SearchProblem(Problem):
    """All that an algorithm sees of a search. `ciq.TuningProblem` describes X, F and G."""

    def __init__(
        self, log: TrialLog, objectives: tuple[Objective, ...], limits: Limits | None = None
    ) -> None:
        self.log, self.objectives, self.limits = log, objectives, limits or {}
        self.space = space = log.space
        super().__init__(
            n_var=len(space.controls),
            n_obj=len(objectives),
            n_ieq_constr=1,
            xl=np.zeros(len(space.controls)),
            xu=np.array(space.sizes) - 1,
            vtype=int,
        )
        self.vars = {c.name: Choice(options=list(range(len(c.choices)))) for c in space.controls}

    def config(self, x: Any) -> dict[str, Any]:
        """The value of each control, by name, for one row of X."""
        pairs = zip(self.space.controls, self.space.canonical(self.genes(x)), strict=True)
        return {control.name: control.choices[gene] for control, gene in pairs}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # pymoo copies the problem along with each entry of an algorithm's history.

    def _evaluate(self, X: Any, out: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        rows = [self.space.canonical(self.genes(x)) for x in X]
        trials = self.log.evaluate(rows)
        out["F"] = np.full((len(rows), self.n_obj), FAILED)
        out["G"] = np.ones((len(rows), 1))
        for row, trial in enumerate(map(trials.get, rows)):
            if trial and trial.ok:
                out["F"][row] = [o.sign * trial.outcome.values[o.name] for o in self.objectives]
                missed = min(excess(trial.outcome.values, self.objectives, self.limits), _FAR)
                out["G"][row] = missed / (1 + missed)  # Below that of any failure.

    def evaluate(self, X: Any, *args: Any, **kwargs: Any) -> Any:
        X = np.array(self.row(self.genes(X))) if isinstance(X, Mapping) else np.asarray(X)
        return super().evaluate(X, *args, **kwargs)

    def row(self, genes: Genes) -> Genes:
        """The inverse of `genes`."""
        return genes

    def genes(self, x: Any) -> Genes:
        values = [x[name] for name in self.vars] if isinstance(x, Mapping) else x
        row = np.asarray(values, float)
        if row.shape != (self.n_var,) or np.isnan(row).any():
            raise CiqError(f"a row of X needs {self.n_var} indices of choices, not {x!r}")
        return tuple(row.round().clip(self.xl, self.xu).astype(int).tolist())
