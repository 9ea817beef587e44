"""The controls that one kernel offers."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ciq.controls.families import kinds
from ciq.controls.family import Family, Survey
from ciq.controls.keys import kind_of, with_distinct_names
from ciq.controls.screening import screen
from ciq.core.errors import TrialError
from ciq.core.space import Config, Control
from ciq.core.workload import BuildAll


class Found(NamedTuple):
    """`start` and `suggested` are as Offer describes them."""

    controls: list[Control]
    start: Config
    suggested: list[Config]


def discover(
    families: Sequence[Family],
    kernel: Survey,
    unfit: Collection[str],
    build_all: BuildAll,
    most_screened: float,
) -> Found:
    """Those that do something. `unfit` are the kinds that this kernel cannot have. If more than
    `most_screened` are in doubt, all are kept."""
    offers = []
    for family in families:
        try:
            offers.append(family.discover(kernel))
        except TrialError as error:
            kernel.notes.append(f"the family {family.name} is left out: {error.reason}")
    found = with_distinct_names(
        control
        for offer in offers
        for control in offer.controls
        if control.choices[1:] and kind_of(control.key) not in unfit
    )
    keys = {control.key for control in found}
    contexts: dict[str, Config] = defaultdict(dict)
    for offer in offers:
        for name, context in offer.contexts.items():
            contexts[name] |= {key: value for key, value in context.items() if key in keys}
    if certain := {key for offer in offers for key in offer.certain}:
        certain |= {key for key in keys if kinds()[kind_of(key)].wakes_late}  # Slow to show.
    doubtful = [control for control in found if control.key not in certain]
    probing = _joined(offer.probing for offer in offers)
    tried = [probing | context for context in ({}, *filter(None, contexts.values()))]
    if hurried := len(doubtful) > most_screened:
        kernel.notes.append("there was no time to leave out the controls that do nothing")
    live = {c.key: c for c in (doubtful if hurried else screen(doubtful, tried, build_all))}
    if idle := len(doubtful) - len(live):
        kernel.notes.append(f"controls left out, since they do nothing to this kernel: {idle}")
    kept = {c.key: live.get(c.key, c) for c in found if c.key in live or c.key in certain}

    def offered(config: Config) -> Config:
        return {key: value for key, value in config.items() if key in kept}

    start = offered(_joined(offer.start for offer in offers))
    if start and isinstance(build_all([start])[0], TrialError):  # Screening was only probing.
        alone = zip(start, build_all([{key: value} for key, value in start.items()]), strict=True)
        for key, build in alone:
            if isinstance(build, TrialError):
                kernel.notes.append(f"{kept.pop(key).name} is left out: {build.reason}")
        start = offered(start)
        start = {} if isinstance(build_all([start])[0], TrialError) else start
    hunches = [offered(hunch) for offer in offers for hunch in offer.hunches]
    suggested = [start | hunch for hunch in ({}, *hunches, _joined(hunches))] if start else []
    return Found([*kept.values()], start, suggested)


def as_recorded(
    found: list[Control], recorded: Sequence[Control], notes: list[str]
) -> list[Control]:
    """A search resumes with the controls that it had, though ciq may offer others by now."""
    known = kinds()
    valid = all(
        kind_of(control.key) in known
        and all(map(known[kind_of(control.key)].accepts, control.choices[1:]))
        for control in recorded
    )
    if not (recorded and valid):
        return found
    now = {(control.key, control.choices): control for control in found}
    controls = [now.get((control.key, control.choices), control) for control in recorded]
    if controls != found:
        notes.append("the search has the controls that it began with; a new one would have others")
    return controls


def _joined(configs: Iterable[Config]) -> Config:
    return {key: value for config in configs for key, value in config.items()}
