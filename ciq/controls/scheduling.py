"""The scheduling family: the order in which ptxas meets the instructions of a hot block.

ptxas schedules for itself, but starts from the order that it is given. A site is a loop that the
compiler has kept, and its control orders each stretch between fences in that loop's own body.
"""

from collections import Counter

from ciq.controls.keys import by_site
from ciq.controls.sites import Sites, heat
from ciq.core.space import Config, Control, option
from ciq.ptx.reorder import ORDERS, reorder, stretches

KIND = "schedule"

_SEARCHED = ORDERS[:6]
_SHORTEST = 4
_MOST_SITES = 6
_WEIGHT = 0.5


def discover(sites: Sites) -> list[Control]:
    work: Counter[str] = Counter()
    for start, units in stretches(sites.lines):
        if len(units) >= _SHORTEST:
            work[sites.loop_sites[start]] += len(units) * int(sites.frequencies[start])
    hottest = dict(work.most_common(_MOST_SITES))
    return [
        option(
            f"{KIND}@{sites.label(site)}", _SEARCHED, "scheduling", _WEIGHT * w, f"{KIND}@{site}"
        )
        for site, w in heat(work).items()
        if site in hottest
    ]


def rewrite(config: Config, sites: Sites) -> None:
    if orders := by_site(config, KIND):
        places = sites.loop_sites
        for start, units in list(stretches(sites.lines, lambda at: places[at] in orders)):
            lines = reorder(units, orders[places[start]])
            sites.lines[start : start + len(lines)] = lines
