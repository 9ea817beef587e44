"""The values of controls, as places on an axis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ciq.analysis.pareto import Matrix
from ciq.core.space import DEFAULT
from ciq.runs.record import ControlRecord


def places(
    control: ControlRecord, changes: Sequence[Mapping[str, Any]]
) -> tuple[Matrix, list[Any]]:
    """Each configuration's place among the values that occur, and those values.

    "Left to the compiler" comes first, then numbers in their order, then the rest as listed.
    """
    values = [change.get(control.name, control.choices[0]) for change in changes]
    spelt = list(map(repr, values))  # It tells 1 from True, and takes lists.
    listed = {repr(choice): at for at, choice in enumerate(control.choices)}

    def order(item: tuple[str, Any]) -> tuple[int, float]:
        text, value = item
        if type(value) in (int, float):
            return 1, value
        return 0 if value == DEFAULT else 2, listed.get(text, len(listed))

    distinct = dict(sorted(dict(zip(spelt, values, strict=True)).items(), key=order))
    place = {text: at for at, text in enumerate(distinct)}
    return np.array([place[text] for text in spelt], float), list(distinct.values())
