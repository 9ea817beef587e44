"""What a model of most of a recording would choose: a yardstick for a search that sees little."""

from pathlib import Path

import moocore
import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold, cross_val_predict

from ciq.core.errors import TrialError
from ciq.search.listing import places
from ciq.studies.cells import Subject

FOLDS, TREES = 5, 300


def informed_choice(subject: Subject, count: int, seed: int = 0) -> np.ndarray:
    """The values of the rows that look best to boosted trees, each judged by a model that has
    seen four fifths of the recording, but not that row. They are taken front by front."""
    job = subject.workload.prepare(subject.objectives, Path())
    orders = [np.argsort(places(c), kind="stable").argsort() for c in job.landscape.controls]
    rows, values = [], []
    for genes in job.landscape.entries:
        try:
            recorded = job.recorded(genes)
        except TrialError:
            continue
        rows.append([order[gene] for order, gene in zip(orders, genes, strict=True)])
        values.append([recorded[objective.name] for objective in subject.objectives])
    model = HistGradientBoostingRegressor(max_iter=TREES, random_state=0)
    folds = KFold(FOLDS, shuffle=True, random_state=seed)
    guesses = np.transpose([cross_val_predict(model, rows, v, cv=folds) for v in np.log(values).T])
    ranks = moocore.pareto_rank(guesses) if guesses.shape[1] > 1 else guesses[:, 0]
    return np.array(values)[np.argsort(ranks, kind="stable")[:count]]
