"""The parallel stage of a kernel: from a configuration to something to launch."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ciq.controls.family import Tools
from ciq.core import cleanup
from ciq.core.errors import CiqError, MissingFileError, TrialError, unknown
from ciq.core.hashing import digest
from ciq.core.space import Config
from ciq.core.workload import Build, Fresh
from ciq.kernels.compiler import Compiler
from ciq.kernels.description import Plan
from ciq.kernels.language import Language
from ciq.measure import needs
from ciq.measure.arguments import as_bytes
from ciq.measure.bench import Runnable
from ciq.measure.launch import Launch
from ciq.ptx import names
from ciq.ptx.module import Module
from ciq.toolchain.cache import StageCache
from ciq.toolchain.front_end import read_file
from ciq.toolchain.locate import same_tool
from ciq.toolchain.ptxas import Compiled

PLAN = "<plan>"
"""The key under which a packed configuration holds its Plan."""

_SIZE = re.compile(r"\.[busf](\d+)\s+[\w$%]+\s*(?:\[(\d+)\])?")
# The compilers have no exit status of its own for this.
_MISSING = re.compile(r"No such file or directory|open source file")


@dataclass
class KernelBuilder:
    """`plan` is the default's, and `launches` are that plan's, completed."""

    compiler: Compiler[Language]
    plan: Plan
    launches: tuple[Launch, ...]
    constants: Mapping[str, Any]

    def compile(self, config: Config, fresh: Fresh = False) -> tuple[Compiled, Language]:
        """Also returns the language under the configuration's parameters."""
        plan, limit = config[PLAN], self.compiler.language.limit
        limit = limit and limit * (2 if fresh else 1)  # A finalist must not fail by chance.
        language = replace(self.compiler.language.under(plan.variant), fresh=fresh, limit=limit)
        compiler = replace(self.compiler, language=language).edited(config)
        return compiler.compile(config, plan.block), compiler.language

    def build(self, config: Config, fresh: Fresh) -> Build:
        compiled, language = self.compile(config, fresh)
        launches = tuple(map(language.complete, config[PLAN].launches))
        if need := needs.unmet_by_grid(compiled.module.entries[compiled.entry], launches):
            raise TrialError("error", f"{names.readable(compiled.entry)} {need}")
        code = compiled.machine_code
        if launches != self.launches:
            code += f"+{digest(repr(launches))[:16]}"
        constants = dict(_constant(compiled.module, *item) for item in self.constants.items())
        runnable = Runnable(compiled.cubin, compiled.entry, launches, constants)
        if config[PLAN].is_original:
            code, runnable = f"{code}+original", replace(runnable, cubin=b"")
        return Build(compiled.values, code, runnable)

    def portable(self) -> "RemoteBuilder":
        return RemoteBuilder(self)


class RemoteBuilder:
    """A builder on a node with no shared disk. It builds once it has made the default's code."""

    def __init__(self, builder: KernelBuilder) -> None:
        compiler, default = builder.compiler, builder.build({PLAN: builder.plan}, False)
        self._code, self._seconds = default.machine_code, default.values["compile_time"]
        self._language, self._families = compiler.language.portable(), compiler.families
        self._other_ptxas = compiler.tools.other_ptxas
        self._files = {key: read_file(file) for key, file in compiler.tools.binary_controls.items()}
        self._rest = builder.plan, builder.launches, builder.constants

    def start(self) -> None:
        folder = cleanup.root()
        assert folder is not None
        cache, files = StageCache(folder), {key: folder / f"{key}.controls" for key in self._files}
        cache.get("controls", lambda: [files[k].write_bytes(v) for k, v in self._files.items()])
        others = {version: same_tool("ptxas", tool) for version, tool in self._other_ptxas.items()}
        try:
            language = self._language(folder)
            pace, limit = language.cache.pace, language.limit
            language.cache, language.limit = StageCache(folder, pace), None
            compiler = Compiler(language, Tools(others, files), self._families)
            self._builder = KernelBuilder(compiler, *self._rest)
            default = self._builder.build({PLAN: self._builder.plan}, False)
        except TrialError as error:
            raise CiqError(f"the default build failed: {error.reason}") from None
        if default.machine_code != self._code:
            raise CiqError(
                "the default build gives other machine code than where the search started; "
                "a system header, the host compiler or a library may differ"
            )
        slowdown = default.values["compile_time"] / max(self._seconds, 1e-3)
        if pace:  # Its times are at the first machine's speed, but the limit is this node's.
            slowdown /= pace.watch(lambda: time.sleep(0.1))[1]
        language.limit = limit and limit * max(1, slowdown)

    def build(self, config: Config, fresh: Fresh) -> Build:
        try:
            return self._builder.build(config, fresh)
        except TrialError as error:
            if error.status == "compile_error" and _MISSING.search(error.reason):
                raise MissingFileError(error.status, error.reason) from None
            raise


def _constant(module: Module, name: str, value: Any) -> tuple[str, NDArray[np.uint8]]:
    """The symbol of a `__constant__` or `__device__` variable, and the bytes to put there."""
    variables = {item.name: item for item in module.items if item.kind == "variable"}
    found = [symbol for symbol in variables if name in (symbol, names.demangle(symbol))]
    found = found or [s for s in variables if names.demangle(s).endswith(f"::{name}")]
    if len(found) != 1:
        raise unknown("constant", name, map(names.demangle, variables))
    if not isinstance(value, np.ndarray | np.generic):
        raise CiqError(f"constant {name} must be a NumPy array or scalar")
    declared = _SIZE.search(variables[found[0]].text)
    size = int(declared[1]) // 8 * int(declared[2] or 1) if declared else 0
    if value.nbytes > size:
        raise CiqError(f"constant {name} has {size} bytes, but its value has {value.nbytes}")
    return found[0], as_bytes(np.asarray(value))
