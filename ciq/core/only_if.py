"""Parameters that matter only under others."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ciq.core.errors import CiqError

Test = Callable[[dict[str, Any]], bool]


@dataclass(frozen=True)
class Dependence:
    """The parameters `names` matter only where `test` holds for all the parameters."""

    names: tuple[str, ...]
    test: Test


def only_if(names: str | Iterable[str], test: Test) -> Test:
    """For `constraints`: these parameters matter only where `test(config)` is true.

    Elsewhere they keep their defaults, so no trial is spent on varying them.
    """
    listed = (
        tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    )
    if not listed or not all(isinstance(name, str) for name in listed) or not callable(test):
        raise CiqError("only_if takes a parameter's name, or several, and a function of a config")
    return partial(_forbids_nothing, listed, test)  # A fingerprint sees through a partial.


def _forbids_nothing(names: tuple[str, ...], test: Test, config: dict[str, Any]) -> bool:
    return True


def dependence_of(rule: object) -> Dependence | None:
    if isinstance(rule, partial) and rule.func is _forbids_nothing:
        return Dependence(*rule.args)
    return None
