"""What the workloads share whose controls and objectives are all the user's own."""

from collections.abc import Iterable, Mapping
from typing import Any

from ciq.core.errors import CiqError, unknown
from ciq.core.objective import Objective, Objectives, as_objectives
from ciq.core.space import Constraint, Space, all_of, dependences_in, parameter


def space_of(space: Mapping[str, Iterable[Any]], constraints: Iterable[Constraint]) -> Space:
    if not isinstance(space, Mapping) or not space:
        raise CiqError("space must be a dict that gives the values of at least one parameter")
    controls = tuple(parameter(name, values) for name, values in space.items())
    rule = all_of(constraints)
    return Space(controls, rule, dependences=dependences_in(rule))


def chosen_among(offered: Iterable[Objective], wanted: Objectives) -> tuple[Objective, ...]:
    """A bare name takes the direction and the unit of the last objective that is offered so."""
    own = {objective.name: objective for objective in offered}
    chosen = []
    for objective in as_objectives(wanted):
        if objective.name not in own:
            raise unknown("objective", objective.name, own)
        bare = objective == Objective(objective.name)
        chosen.append(own[objective.name] if bare else objective)
    return tuple(chosen)
