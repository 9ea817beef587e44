"""What a program prints: the numbers to tune for, and the rest, which must stay the same."""

import math
import re
from collections.abc import Collection, Mapping
from itertools import zip_longest
from typing import Any

from ciq.core import conditions
from ciq.core.errors import CiqError, TrialError
from ciq.core.trial import require_distinct_columns

_TAKEN = ("compile_time", "code_bytes", conditions.DRIFT, *conditions.FLAGS)
_SHOWN = 60


class Metrics:
    """Regular expressions, by name, whose one group is a number."""

    def __init__(self, given: Any, parameters: Collection[str]) -> None:
        if not isinstance(given, Mapping):
            raise CiqError(f"metrics must be a dict of regular expressions by name, not {given!r}")
        self.patterns = {name: _pattern(name, text) for name, text in given.items()}
        self.names = list(self.patterns)
        require_distinct_columns([*parameters, *{*self.names, *_TAKEN, "runtime", "energy"}])

    def read(self, stdout: str, stderr: str) -> dict[str, float]:
        """Each one's last match in the standard output, or else in the standard error."""
        values = {}
        for name, pattern in self.patterns.items():
            if not (found := pattern.findall(stdout) or pattern.findall(stderr)):
                end = f"it ends: {stdout[-200:]!r}" if stdout else "it is empty"
                raise TrialError("error", f"no {name} ({pattern.pattern}) in the output; {end}")
            try:
                values[name] = float(found[-1])
            except ValueError:
                values[name] = math.nan
            if not math.isfinite(values[name]):
                raise TrialError("error", f"the program printed {found[-1]!r:.100} for {name}")
        return values

    def found_in(self, text: str) -> bool:
        return any(pattern.search(text) for pattern in self.patterns.values())

    def masked(self, stdout: str) -> str:
        """With a mark in place of each metric's number and of the spaces that pad it."""
        matches = (m for pattern in self.patterns.values() for m in pattern.finditer(stdout))
        parts, done = [], 0
        for start, end in sorted(match.span(1) for match in matches if match[1] is not None):
            parts.append(stdout[done:start].rstrip(" "))
            done = max(done, end)
        return " #".join([*parts, stdout[done:]])


def difference(got: str, wanted: str) -> str:
    """Where an output parts from the default's. Nothing if they are the same."""
    if got == wanted:
        return ""
    pairs = enumerate(zip_longest(got.split("\n"), wanted.split("\n")), 1)
    number, (ours, theirs) = next((n, pair) for n, pair in pairs if pair[0] != pair[1])
    columns = enumerate(zip_longest(ours or "", theirs or ""))
    start = max(next((at for at, (a, b) in columns if a != b), 0) - _SHOWN // 2, 0)
    shown = ["missing" if line is None else repr(line[start:][:_SHOWN]) for line in (ours, theirs)]
    return f"line {number} of the output is {shown[0]}, where the default's was {shown[1]}"


def _pattern(name: Any, text: Any) -> re.Pattern[str]:
    if not isinstance(name, str) or not name or name in _TAKEN:
        raise CiqError(f"a metric cannot be named {name!r}")
    try:
        pattern = text if isinstance(text, re.Pattern) else re.compile(text, re.MULTILINE)
    except (re.error, TypeError) as error:
        raise CiqError(f"metric {name!r} needs a regular expression: {error}") from None
    if pattern.groups != 1 or not isinstance(pattern.pattern, str):
        example = r"r'time: (\S+)'"
        raise CiqError(f"metric {name!r} needs one group around its number, as in {example}")
    return pattern
