"""Which of an ACF's free text may reach a compiler.

An ACF may come from a stranger, and some of nvcc's options run a program or write a file. So only
options that do neither are taken from it. The user can still give any other.
"""

import re
from collections.abc import Sequence

from ciq.core.errors import CiqError
from ciq.shipping.staleness import Tuned

# No quote, backslash, dollar, semicolon or hash: nvcc's commands are lines for a shell.
_TEXT = r"[\w .,:<>()\[\]{}+*/%&|^~!?=@-]*"
_PATH = r"[\w./][\w ./+@~()-]*"
_OF_PTXAS = (
    r"-v|--verbose|-w|-O[0-3]|-lineinfo|--generate-line-info|--?warn-[a-z-]+"
    r"|(--opt-level|--?maxrregcount|--register-usage-level|-regUsageLevel|-dlcm|-dscm|-flcm|-fscm"
    r"|--(def|force)-(load|store)-cache|--allow-expensive-optimizations|--?fmad)=\w+"
)
_SWITCHES = (
    r"-O[0-3]|-w|-m64|-lineinfo|--generate-line-info|--?use_fast_math|--?restrict"
    r"|--?extra-device-vectorization|--?expt-relaxed-constexpr|--?(expt-)?extended-lambda"
    rf"|-default-device|-Wno-deprecated-[a-z-]+|-[DU]\w+(=(?!.*,){_TEXT})?|-I{_PATH}"
)
_WITH_A_VALUE = {
    r"-[DU]|--(un)?define-macro": rf"\w+(=(?!.*,){_TEXT})?",
    r"-I|--include-path|-isystem|--system-include": _PATH,
    r"--?(std|ftz|fmad|prec-div|prec-sqrt|maxrregcount|diag-suppress)": r"[\w+]+",
    r"--Ofast-compile|-Ofc": r"\w+",
    r"-Xptxas|--ptxas-options": rf"({_OF_PTXAS})(,({_OF_PTXAS}))*",
}


def check_text(tuned: Tuned, texts: Sequence[str]) -> None:
    """The kernel's name may be compiled, as a template's instance, and so are the macros."""
    for text in texts:
        if not re.fullmatch(_TEXT, text):
            raise CiqError(
                f"{tuned.name} holds {text!r}, which ciq does not pass to a compiler; "
                "give such a macro yourself, as -DNAME=VALUE among the flags"
            )


def trusted_flags(tuned: Tuned) -> list[str]:
    flags = tuned.target.flags
    if tuned.target.toolchain.front_end == "ptx":
        refused = next((flag for flag in flags if not re.fullmatch(_OF_PTXAS, flag)), None)
    else:
        refused = _first_refused(flags)
    if refused is not None:
        raise CiqError(
            f"{tuned.name} was tuned with the flag {refused!r}, which ciq does not take from a "
            "file; give the flags yourself"
        )
    return flags


def _first_refused(flags: Sequence[str]) -> str | None:
    rest = iter(flags)
    for flag in rest:
        name, equals, value = flag.partition("=")
        allowed = [v for option, v in _WITH_A_VALUE.items() if re.fullmatch(option, name)]
        if allowed and re.fullmatch(allowed[0], value if equals else next(rest, "")):
            continue
        if allowed or not re.fullmatch(_SWITCHES, flag):
            return flag
    return None
