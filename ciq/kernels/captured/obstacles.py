"""What keeps a captured kernel from being replayed, or from being swapped into its program."""

from ciq.controls.family import Code
from ciq.ptx import body, names
from ciq.ptx.module import Item
from ciq.ptx.pruning import is_in_device_memory
from ciq.ptx.splice import takes_addresses

_TEXTURES = ("tex", "tld4", "txq", "suld", "sust", "sured", "suq")


def to_replaying(code: Code) -> str | None:
    reached = code.module.reached_from(code.name)
    if any(line.is_a(*_TEXTURES) for i in reached if i.body for line in body.parse(i.body)):
        return "it uses a texture or a surface"
    if takes_addresses(code.module, code.name):
        return "it uses pointers to functions, which only the program's own process can follow"
    if any(item.name in ("malloc", "free") for item in reached):
        return "it uses the device's heap"
    return None


def variables(code: Code) -> list[Item]:
    """Those that the kernel reaches. Even one that is declared const has the program's value, and
    not that of a source which may have been edited since."""
    return [
        item
        for item in code.module.reached_from(code.name)
        if is_in_device_memory(item) and not item.name.startswith("__cudart_")
    ]


def to_swapping(code: Code) -> str | None:
    """A replacement is a second module. It is given a copy of each variable before each launch,
    which serves only for what a kernel cannot change."""
    used, outline = variables(code), code.outline
    constants = [item for item in used if ".const" in item.directives]
    for item in (item for item in used if item not in constants):
        if not (outline and outline.is_constant(names.unqualified(item.name))):
            return f"it would not see the program's own variable {names.demangle(item.name)}"
    if constants and any("cvta.const" in i.body for i in code.module.reached_from(code.name)):
        return "it takes the address of a __constant__ variable, which a replacement has a copy of"
    return None
