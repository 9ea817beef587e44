"""The two kinds of failure: of the whole job, and of one candidate."""

import os
import shlex
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Number, Real
from pathlib import Path
from typing import Any, Literal

Status = Literal["ok", "compile_error", "timeout", "crash", "fault", "wrong_output", "error"]


class CiqError(Exception):
    """The job cannot go on. The message names the cause."""


class NoRoomError(CiqError):
    """The disk of the temporary folders is full, for which no candidate is to blame."""


class TrialError(Exception):
    """One candidate failed. It becomes a failed trial, and the search goes on."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(status, reason)
        self.status: Status = status
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


class UnsafeError(TrialError):
    """A control could change what this kernel means, so nothing is built with it."""

    def __init__(self, *why: str) -> None:
        super().__init__("compile_error", why[-1])  # Pickle passes the status too.


class SpoiltError(TrialError):
    """The worker's state is damaged, perhaps by an earlier candidate. Its status is "fault"."""


class KilledError(TrialError):
    """A process was ended from outside, perhaps along with its machine. Its status is "crash"."""


class MissingFileError(TrialError):
    """A node could not build for lack of a file, which may only have stayed at home."""


def describe(error: BaseException) -> str:
    """An exception's type and message."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def unknown(what: str, name: object, known: Iterable[str]) -> CiqError:
    """The error for a name that is not one of `known`, with the likeliest correction."""
    names = list(known)
    close = get_close_matches(str(name), names, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return CiqError(f"unknown {what} {name!r}{hint}; choose from: {listed or 'none'}")


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int, or an error that names the setting."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise CiqError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def number_within(name: str, value: Any, least: float, most: float) -> float:
    """`value` as a float, or an error that names the setting."""
    if not isinstance(value, Real) or not least <= float(value) <= most:
        raise CiqError(f"{name} must be between {least:g} and {most:g}, not {value!r}")
    return float(value)


def as_path(name: str, value: Any) -> Path:
    """`value` as a path with `~` expanded, or an error that names the setting."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in str(value):
        raise CiqError(f"{name} must be a path, not {value!r}")
    return Path(os.path.expanduser(value))


def as_words(name: str, value: Any) -> list[str]:
    """A list of arguments, or one string that is split as a shell would."""
    try:
        if isinstance(value, str):
            return shlex.split(value)
        return [str(word) if isinstance(word, Number) else os.fsdecode(word) for word in value]
    except (TypeError, ValueError) as error:
        raise CiqError(f"{name} cannot be read: {error}") from None


def positive_number(name: str, value: Any) -> float:
    """`value` as a finite float above zero, or an error that names the setting."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 1e300:
        raise CiqError(f"{name} must be a number above zero, not {value!r}")
    return float(value)
