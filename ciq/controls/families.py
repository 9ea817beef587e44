"""The one list of families, and what follows from it for a configuration."""

from ciq.controls.blocks import BlocksFamily
from ciq.controls.family import Family, Kind
from ciq.controls.flags import FlagsFamily
from ciq.controls.hints import HintsFamily
from ciq.controls.keys import kind_of
from ciq.controls.launch import LaunchFamily
from ciq.controls.loops import LoopsFamily
from ciq.controls.memory import MemoryFamily
from ciq.controls.ranges import RangesFamily
from ciq.controls.registers import RegistersFamily
from ciq.controls.scheduling import SchedulingFamily
from ciq.controls.toolchain import ToolchainFamily
from ciq.core.space import Config

FAMILIES: list[Family] = [
    FlagsFamily(),
    RegistersFamily(),
    ToolchainFamily(),
    LoopsFamily(),
    MemoryFamily(),
    SchedulingFamily(),
    BlocksFamily(),
    RangesFamily(),
    HintsFamily(),
    LaunchFamily(),
]
"""This is the order of a space's controls, and of the families within each stage of a build.
`LaunchFamily` is last, so that no other family rewrites the general body that it adds."""


def kinds() -> dict[str, Kind]:
    return {name: kind for family in FAMILIES for name, kind in family.kinds.items()}


def kinds_in(config: Config) -> dict[str, Kind]:
    """Those of the controls that are set."""
    named = set(map(kind_of, config))
    return {name: kind for name, kind in kinds().items() if name in named}


def promises(config: Config | None = None) -> list[str]:
    """Those that a configuration relies on, or all that there are."""
    found = kinds() if config is None else kinds_in(config)
    return sorted({kind.promise for kind in found.values()} - {""})


def binds_block(config: Config) -> bool:
    return any(kind.binds_block for kind in kinds_in(config).values())
