"""A CUDA kernel's builder on the nodes of a cluster, with no shared disk."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING

from ciq.core import cleanup
from ciq.core.errors import CiqError, TrialError
from ciq.core.space import Config
from ciq.core.workload import Build
from ciq.toolchain.cache import StageCache
from ciq.toolchain.front_end import read_file
from ciq.toolchain.travel import same_tool, under

if TYPE_CHECKING:
    from ciq.workloads.cuda_builder import CudaBuilder


class TravellingBuilder:
    """Carries the user's files. A node builds only once it has made the default's machine code."""

    def __init__(self, builder: "CudaBuilder") -> None:
        compiler = builder.compiler
        parcel = compiler.front_end.parcel()
        binaries = {str(file): read_file(file) for file in compiler.binary_controls.values()}
        self._parcel = replace(parcel, files=parcel.files | binaries)
        self._default = builder.build(builder.base, False)
        self._builder = replace(builder, compiler=copy.copy(compiler))
        del self._builder.compiler.front_end  # It holds this machine's paths and environment.

    def start(self) -> None:
        folder = cleanup.root()  # All workers of the search on this node share it.
        assert folder is not None
        root, compiler = folder / "files", self._builder.compiler
        compiler.cache = StageCache(folder)
        compiler.cache.get("unpacked", lambda: self._parcel.unpack(root))
        compiler.other_ptxas = {v: same_tool("ptxas", t) for v, t in compiler.other_ptxas.items()}
        compiler.binary_controls = {k: under(root, f) for k, f in compiler.binary_controls.items()}
        limit, compiler.limit = compiler.limit, None
        try:
            compiler.front_end = self._parcel.open(root)
            default = self._builder.build(self._builder.base, False)
        except TrialError as error:
            raise CiqError(f"the default build failed: {error.reason}") from None
        if default.machine_code != self._default.machine_code:
            raise CiqError(
                "the default build gives other machine code than where the search started; "
                "a system header or the host compiler may differ"
            )
        slowdown = default.values["compile_time"] / max(self._default.values["compile_time"], 1e-3)
        compiler.limit = limit and limit * max(1, slowdown)

    def build(self, config: Config, fresh: bool) -> Build:
        return self._builder.build(config, fresh)
