"""A kernel's builder on the nodes of a cluster, with no shared disk."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from ciq.core import cleanup
from ciq.core.errors import CiqError, MissingFileError, TrialError
from ciq.core.space import Config
from ciq.core.workload import Build, Builder
from ciq.toolchain.cache import StageCache
from ciq.toolchain.travel import same_tool

# The compilers have no exit status of its own for this.
_MISSING = re.compile(r"No such file or directory|open source file")


class KernelBuilder(Builder, Protocol):
    """`base` is the default configuration. `compiler` has `cache`, `other_ptxas` and `limit`."""

    base: Config

    @property
    def compiler(self) -> Any: ...


class TravellingBuilder:
    """A node builds only once it has made the default's machine code.

    `arrive` makes the builder there, given a folder that the search's workers on that node share.
    """

    def __init__(self, builder: KernelBuilder, arrive: Callable[[Path], KernelBuilder]) -> None:
        default = builder.build(builder.base, False)
        self._code, self._seconds = default.machine_code, default.values["compile_time"]
        self._arrive = arrive

    def start(self) -> None:
        folder = cleanup.root()
        assert folder is not None
        try:
            self._builder = builder = self._arrive(folder)
            compiler = builder.compiler
            compiler.cache = StageCache(folder)
            others = compiler.other_ptxas.items()
            compiler.other_ptxas = {version: same_tool("ptxas", tool) for version, tool in others}
            limit, compiler.limit = compiler.limit, None
            default = builder.build(builder.base, False)
        except TrialError as error:
            raise CiqError(f"the default build failed: {error.reason}") from None
        if default.machine_code != self._code:
            raise CiqError(
                "the default build gives other machine code than where the search started; "
                "a system header, the host compiler or a library may differ"
            )
        slowdown = default.values["compile_time"] / max(self._seconds, 1e-3)
        compiler.limit = limit and limit * max(1, slowdown)

    def build(self, config: Config, fresh: bool) -> Build:
        try:
            return self._builder.build(config, fresh)
        except TrialError as error:
            if error.status == "compile_error" and _MISSING.search(error.reason):
                raise MissingFileError(error.status, error.reason) from None
            raise
