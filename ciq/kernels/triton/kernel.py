"""`ciq.TritonKernel`: the user's arguments, checked. Importing it needs no Triton."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ciq.acf.triton_values import OPTIONS, is_parameter
from ciq.controls.hints import NO_ALIAS
from ciq.core.errors import CiqError, positive_number
from ciq.core.space import Constraint, all_of, parameter, spelling
from ciq.kernels.cuda.description import Shape
from ciq.kernels.description import PathLike, among
from ciq.kernels.job import Kernel
from ciq.kernels.triton import versions

if TYPE_CHECKING:
    from ciq.kernels.triton.call import Layers

Given = Sequence[Any] | Mapping[str, Any]
Grid = int | Sequence[int] | Callable[[dict[str, Any]], Sequence[int]]


class TritonKernel(Kernel):
    """A Triton kernel, bare or under `triton.autotune` or `heuristics`. See docs/triton.md.

    `grid` is as in `kernel[grid]`. `args` is a function of a NumPy generator that returns the
    launch's arguments, as a list or by name, with output tensors marked `ciq.Out` or `ciq.InOut`.
    `params` lists values for `tl.constexpr` parameters, and for options such as `num_warps`.
    """

    def __init__(
        self,
        kernel: Any,
        *,
        grid: Grid | None = None,
        args: Callable[[np.random.Generator], Given] | Given | None = None,
        shapes: Sequence[Shape] = (),
        params: Mapping[str, Iterable[Any]] | None = None,
        neighbours: Collection[str] = (),
        constraints: Iterable[Constraint] = (),
        reference: Callable[..., Any] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        assume: Collection[str] = (),
        arch: str | None = None,
        ptxas: Sequence[PathLike] | None = None,
        families: Collection[str] | None = None,
        l2: str = "cold",
    ) -> None:
        try:
            from ciq.kernels.triton.call import Layers
        except ImportError as error:
            raise CiqError(versions.needed(error)) from None
        from ciq.kernels.triton import autotune
        from ciq.kernels.triton.description import TritonDescription

        layers, given = Layers.of(kernel), dict(params or {})
        configs = autotune.completed(layers, layers.configs)
        listed = autotune.values(configs)
        self.description = TritonDescription(
            layers=layers,
            shapes=_shapes(shapes, args, grid),
            neighbours=among("parameter", neighbours, [*listed | given]),
            assume=among("promise", assume, [NO_ALIAS]),
            configs=configs,
            from_autotune=[name for name in listed if name not in given],
            params={name: _choices(layers, name, each) for name, each in (listed | given).items()},
            constraint=all_of(constraints),
            reference=reference,
            rtol=rtol,
            atol=atol,
            arch=arch,
            ptxas=ptxas,
            families=families,
            l2=l2,
        )


def _shapes(shapes: Sequence[Shape], args: Any, grid: Grid | None) -> list[Shape]:
    if bool(shapes) == (args is not None):
        raise CiqError("a Triton kernel needs args or shapes, and not both")
    found: dict[str, Shape] = {}
    for shape in shapes or [Shape("", args=args)]:
        if not isinstance(shape, Shape):
            raise CiqError(f"shapes must be a list of ciq.Shape, not of {type(shape).__name__}")
        if shape.name in found:
            raise CiqError(f"two shapes are named {shape.name!r}")
        given = {name for name, value in vars(shape).items() if value is not None}
        if foreign := given - {"name", "args", "grid", "weight"}:
            raise CiqError(f"Triton decides on {min(foreign)}, so leave it out of the shape")
        if (own := grid if shape.grid is None else shape.grid) is None:
            raise CiqError("a Triton kernel needs its grid: give grid=")
        weight = positive_number("weight", shape.weight)
        found[shape.name] = Shape(shape.name, args=shape.args, grid=own, weight=weight)
    return list(found.values())


def _choices(layers: "Layers", name: str, values: Iterable[Any]) -> list[Any]:
    from ciq.kernels.triton.constants import recorded, unwrapped

    choices = [
        choice.item() if isinstance(choice, np.generic) else unwrapped(choice)
        for choice in parameter(name, values).choices
    ]
    layers.check_parameter(name)
    for choice in choices:
        held = recorded(name, choice)
        if name in OPTIONS and not is_parameter(name, held):
            raise CiqError(f"{name} cannot be {choice!r}")
        if not is_parameter(name, held) or " at 0x" in spelling(held):
            raise CiqError(
                f"an ACF cannot hold {choice!r:.80} for {name}, since it is nested too deeply or "
                "has no lasting name; pass it in args"
            )
    return choices
