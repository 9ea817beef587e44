"""What a search loop of the user's own works with, in a `Tuner` or as an algorithm."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pymoo.core.algorithm import Algorithm

from ciq.core.errors import CiqError, whole_number
from ciq.core.objective import Objective
from ciq.core.space import Genes, Space
from ciq.core.trial import Trial
from ciq.runs import journal
from ciq.runs.record import ControlRecord, Record
from ciq.runs.run import SavedRun
from ciq.search import algorithms
from ciq.search.log import BudgetSpent, TrialLog
from ciq.search.operators import EXTRA_MUTATIONS, OwnAlgorithm, variation
from ciq.search.variation import Variation
from ciq.tuning.starts import genes_of

Given: TypeAlias = algorithms.Given | Callable[["Loop"], object]

_FORBIDDEN = {"trial": -1, "status": "forbidden", "values": {}, "elapsed": 0.0}


class Loop:
    """Configurations are dicts by the names in `named`, which a resumed run may have recorded."""

    def __init__(
        self, log: TrialLog, named: Space, objectives: Iterable[Objective], seed: int
    ) -> None:
        self._log, self._named = log, named
        self.objectives = tuple(objectives)
        self.rng = np.random.default_rng(seed)
        """For all of the loop's own randomness."""

    @property
    def space(self) -> dict[str, list[Any]]:
        """Each control's choices, by the name of its column. The first choice is the default."""
        return {control.name: list(control.choices) for control in self._named.controls}

    def sample(self, count: int) -> list[dict[str, Any]]:
        """New and allowed configurations, drawn as the named algorithms draw their first."""
        return self._configs(self._variation.sample(whole_number("count", count, least=0)))

    def mutate(self, config: Mapping[str, Any], count: int = 1) -> list[dict[str, Any]]:
        """New and allowed configurations near `config`, by the mutation of `nsga2`."""
        vary, row = self._variation, np.array(genes_of(self._named, config))
        count = whole_number("count", count, least=0)
        return self._configs(vary.fill(count, lambda: vary.mutate(row, EXTRA_MUTATIONS)))

    def evaluate(self, configs: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
        """Evaluate configurations in parallel, and return their rows of `run.trials`, in order.

        A control that is left out keeps its default. What a constraint forbids is no trial: its
        row has the status "forbidden" and the number -1. Each call is a generation.
        """
        if isinstance(configs, Mapping) or not isinstance(configs, Iterable):
            raise CiqError(f"evaluate takes a list of dicts, not {configs!r:.100}")
        named, generation = self._named, self._log.generation
        batch = [self._log.space.canonical(genes_of(named, config)) for config in configs]
        trials = self._trials(batch)
        self._log.generation += 1
        self._variation.seen.update(trials, [named.default])
        rows = [
            journal.row_of(trials[genes], named)
            if genes in trials
            else _FORBIDDEN | {"generation": generation, "controls": named.changes(genes)}
            for genes in batch
        ]
        return SavedRun(Path(), self._columns, rows).trials

    def _trials(self, batch: list[Genes]) -> dict[Genes, Trial]:
        return self._log.evaluate(batch)

    @cached_property
    def _variation(self) -> Variation:
        return Variation(self._log.space, self.rng)

    @cached_property
    def _columns(self) -> Record:
        """As much of a record as a table of trials needs."""
        space = list(map(ControlRecord.of, self._named.controls))
        return Record.model_construct(objectives=list(self.objectives), space=space)

    def _configs(self, batch: list[Genes]) -> list[dict[str, Any]]:
        controls = self._named.controls
        return [{c.name: c.choices[g] for c, g in zip(controls, b, strict=True)} for b in batch]


class _Planned(Loop):
    """It ends as any algorithm does: with the budget, with the space, or when it asks for
    nothing new."""

    def __init__(self, algorithm: Algorithm) -> None:
        problem = algorithm.problem
        super().__init__(problem.log, problem.space, problem.objectives, algorithm.seed)
        self.rng, self._variation, self._idle = algorithm.random_state, variation(algorithm), 0

    def _trials(self, batch: list[Genes]) -> dict[Genes, Trial]:
        log, before = self._log, len(self._log)
        trials = log.evaluate(batch)
        self._idle = 0 if len(log) > before else self._idle + 1
        if before < algorithms.HOPELESS <= len(log):
            log.require_a_success()
        if self._idle >= algorithms.STALLED or (self._idle and len(log) >= log.size):
            raise BudgetSpent
        return trials


class _Looping(OwnAlgorithm):
    """Its one step is the user's whole loop."""

    def __init__(self, loop: Callable[[Loop], object]) -> None:
        super().__init__()
        self.loop = loop

    def settings(self) -> dict[str, Any]:
        return {"name": getattr(self.loop, "__name__", type(self.loop).__name__).strip("<>")}

    def next(self) -> None:
        self.loop(_Planned(self))
        self.termination.terminate()


def as_algorithm(given: Given) -> algorithms.Given:
    """A function of a tuner becomes an algorithm. Anything else stays as it is."""
    if isinstance(given, type | Algorithm | algorithms.Sampler) or not callable(given):
        return given
    try:
        inspect.signature(given).bind(None)
    except (TypeError, ValueError):
        raise CiqError(f"a loop takes one argument, the tuner; {given!r:.100} does not") from None
    if inspect.isgeneratorfunction(given) or inspect.iscoroutinefunction(given):
        raise CiqError("a loop is a plain function that calls tuner.evaluate; it cannot yield")
    return _Looping(given)
