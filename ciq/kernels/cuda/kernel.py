"""`ciq.CudaKernel`: the user's arguments, checked."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from ciq.controls.families import promises
from ciq.core.errors import CiqError, as_path, as_words, positive_number, unknown
from ciq.core.space import Constraint, all_of, parameter
from ciq.kernels.cuda.description import Bytes, CudaDescription, Shape, Size
from ciq.kernels.cuda.macros import macro_name, macro_value
from ciq.kernels.cuda.project import Project
from ciq.kernels.description import PathLike, among
from ciq.kernels.job import Kernel
from ciq.measure.case import Inputs


class CudaKernel(Kernel):
    """One kernel of an unedited file. docs/kernels.md describes each argument.

    `args` is a function of a NumPy generator that returns the kernel's arguments, with outputs
    marked `ciq.Out` or `ciq.InOut`. Without it, the kernel can be tuned by compiling alone.
    `grid`, `block`, `shared_bytes` and `cluster` may be functions of the `params`.
    """

    def __init__(
        self,
        source: PathLike,
        kernel: str | int | None = None,
        *,
        grid: Size | None = None,
        block: Size | None = None,
        args: Inputs | None = None,
        shared_bytes: Bytes = 0,
        cluster: Size | None = None,
        cooperative: bool = False,
        dependent: bool = False,
        shapes: Sequence[Shape] = (),
        constants: Mapping[str, Any] | None = None,
        reference: Callable[..., Any] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        assume: Collection[str] = (),
        params: Mapping[str, Iterable[Any]] | None = None,
        constraints: Iterable[Constraint] = (),
        defines: Mapping[str, Any] | None = None,
        flags: Sequence[str] = (),
        compile_commands: PathLike | None = None,
        arch: str | None = None,
        compiler: PathLike | None = None,
        ptxas: Sequence[PathLike] | None = None,
        families: Collection[str] | None = None,
        whole_module: bool = False,
        alone: bool = False,
        l2: str = "cold",
    ) -> None:
        if isinstance(kernel, bool) or not isinstance(kernel, str | Integral | None):
            raise CiqError(f"kernel must be a name or a number, not {kernel!r}")
        kernel = None if kernel is None else str(kernel)
        own = {
            macro_name(name): [
                None
                if value is None and f"{{{name}}}" not in str(kernel)
                else macro_value(name, value)
                for value in parameter(name, values).choices
            ]
            for name, values in (params or {}).items()
        }
        if both := (defines or {}).keys() & own.keys():
            raise CiqError(f"{min(both)} is in both defines and params")
        if missing := set(re.findall(r"\{(\w+)\}", kernel or "")) - own.keys():
            raise unknown("parameter", min(missing), own)
        script = sys._getframe(1).f_globals.get("__file__")
        file, project = _find(Path(source), script), Project()
        if compile_commands is not None:
            macros = [*(defines or {}), *(n for n in own if f"{{{n}}}" not in str(kernel))]
            project = Project.read(_database(compile_commands, file, script), file, arch, macros)
        self.description = CudaDescription(
            source=file,
            kernel=kernel,
            block=block,
            shapes=_shapes(shapes, args, grid, shared_bytes, cluster),
            cooperative=bool(cooperative),
            dependent=bool(dependent),
            constants=dict(constants or {}),
            reference=reference,
            rtol=rtol,
            atol=atol,
            assume=among("promise", assume, promises()),
            params=own,
            constraint=all_of(constraints),
            defines={
                macro_name(n): v if v is None else macro_value(n, v)
                for n, v in (defines or {}).items()
            },
            flags=[*project.flags, *as_words("flags", flags)],
            project=project,
            arch=arch,
            compiler=project.nvcc if compiler is None else os.fspath(compiler),
            ptxas=ptxas,
            families=families,
            whole_module=bool(whole_module),
            alone=bool(alone),
            l2=l2,
        )
        if self.description.is_launched and block is None:
            raise CiqError("a kernel with args needs its block shape: give block=")
        self.description.plan(self.description.defaults)


def _folders(script: str | None) -> list[Path]:
    """A relative path is taken from the working directory, or else from the calling script's."""
    return [Path.cwd(), *([Path(script).absolute().parent] if script else [])]


def _find(source: Path, script: str | None) -> Path:
    for folder in _folders(script):
        if (folder / source).is_file():
            return Path(os.path.abspath(folder / source))
    raise CiqError(f"no such file: {source}")


def _database(given: PathLike, source: Path, script: str | None) -> Path:
    if source.suffix == ".ptx":
        raise CiqError("compile_commands holds nvcc's flags, which a .ptx file does not take")
    path = as_path("compile_commands", given)
    bare = re.sub(r":\d+$", "", str(path))
    found = (folder / path for folder in _folders(script) if os.path.exists(folder / bare))
    return path if os.path.exists(bare) else next(found, path)


def _shapes(
    shapes: Sequence[Shape],
    args: Inputs | None,
    grid: Size | None,
    shared_bytes: Bytes,
    cluster: Size | None,
) -> list[Shape]:
    if shapes and args is not None:
        raise CiqError("give args or shapes, not both")
    found: list[Shape] = []
    for shape in shapes if args is None else [Shape("", args=args)]:
        if not isinstance(shape, Shape):
            raise CiqError(f"shapes must be a list of ciq.Shape, not of {type(shape).__name__}")
        if any(shape.name == other.name for other in found):
            raise CiqError(f"two shapes are named {shape.name!r}")
        if grid is None and shape.grid is None:
            raise CiqError("a kernel with args needs its grid: give grid=")
        found.append(
            Shape(
                shape.name,
                args=shape.args,
                grid=grid if shape.grid is None else shape.grid,
                shared_bytes=shared_bytes if shape.shared_bytes is None else shape.shared_bytes,
                cluster=cluster if shape.cluster is None else shape.cluster,
                weight=positive_number("weight", shape.weight),
            )
        )
    return found
