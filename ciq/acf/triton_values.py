"""The values of a Triton kernel's parameters, as an ACF holds them.

A constant can become inline PTX, and an option can name a file. So an ACF supplies only numbers,
booleans, None, single words, dtypes, and tuples of these. Any other value is `{"own": ...}`, which
is only compared with the values that the user's program has.
"""

import math
from typing import Any

from ciq.controls.family import between, like, one_of

DTYPE, OWN = "dtype", "own"

LAUNCH_OPTIONS = {
    "num_warps": one_of(1, 2, 4, 8, 16, 32),
    "num_stages": between(0, 64),
    "maxnreg": between(1, 256),
    "num_ctas": one_of(1, 2, 4, 8, 16),
}
"""They leave each operation's result as it is, so a tuned one may replace the call's."""

OPTIONS = LAUNCH_OPTIONS | dict.fromkeys(
    ("enable_fp_fusion", "enable_reflect_ftz"), lambda value: type(value) is bool
)
"""The options whose values an ACF may supply."""

_DEEPEST = 8
_is_word = like(r"[A-Za-z0-9_]{0,64}")


def is_parameter(name: str, value: Any) -> bool:
    """Whether a Triton kernel's ACF may hold this."""
    if name in OPTIONS:
        return value is None or OPTIONS[name](value)
    return name.isidentifier() and _fits(value, _DEEPEST) and (is_own(value) or is_supplied(value))


def is_own(value: Any) -> bool:
    return type(value) is dict and value.keys() == {OWN}


def is_supplied(value: Any) -> bool:
    """Whether a value may go from an ACF to Triton."""
    if type(value) is list:
        return all(map(is_supplied, value))
    if type(value) is dict:
        return value.keys() == {DTYPE} and _is_word(value[DTYPE])
    finite = type(value) is float and math.isfinite(value)
    return value is None or type(value) in (bool, int) or finite or _is_word(value)


def untagged(value: Any) -> Any:
    """As the files of a run have it."""
    if type(value) is list:
        return list(map(untagged, value))
    return value.get(OWN, value.get(DTYPE)) if type(value) is dict else value


def _fits(value: Any, depth: int) -> bool:
    if type(value) not in (list, dict):
        return True
    members = value.values() if type(value) is dict else value
    return depth > 0 and all(_fits(member, depth - 1) for member in members)
