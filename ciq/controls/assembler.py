"""The toolchain family: which of the installed versions of ptxas assembles the kernel."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from ciq.core.errors import CiqError
from ciq.core.space import Config, Control, option
from ciq.toolchain.choose import loadable
from ciq.toolchain.locate import Tool, installed, release, tool

KIND = "ptxas"


def available(named: Iterable[Path] | None, own: Tool, driver: str | None) -> dict[str, Tool]:
    """The versions of ptxas besides the front end's own: those named, or else all installed."""
    tools = installed("ptxas") if named is None else [tool(path) for path in named]
    for found in tools:
        if named is not None and not loadable(found.version, driver):
            raise CiqError(f"the driver runs CUDA {driver}, and cannot load from {found.path}")
    return {t.version: t for t in tools if t.version != own.version and loadable(t.version, driver)}


def discover(others: Mapping[str, Tool]) -> list[Control]:
    versions = sorted(others, key=release)
    return [option(KIND, versions, "toolchain", 0.4)] if versions else []


def chosen(config: Config, others: Mapping[str, Tool], own: Tool) -> Tool:
    """An ACF names a version, never a path: what is run is always this machine's choice."""
    version = config.get(KIND, own.version)
    if version != own.version and version not in others:
        raise CiqError(f"ptxas {version} is needed, but is not installed")
    return others.get(version, own)
