"""The launch of each shape under some parameters.

Grids, heuristics and specialisation need the tensors, so they are settled in the main process, once
for each set of parameters. The workers get the result.
"""

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ciq.core.errors import CiqError
from ciq.core.space import spelling
from ciq.kernels.cuda.description import Shape
from ciq.kernels.description import Parameters, Plan, dim3
from ciq.kernels.triton import inputs, pickling
from ciq.kernels.triton.call import Layers
from ciq.kernels.triton.language import Handle
from ciq.kernels.triton.reach import spelled
from ciq.kernels.triton.stages import Variant
from ciq.measure.launch import TENSOR_MAP, Launch
from ciq.measure.tensor_maps import Tiling
from ciq.measure.tensors import address_bytes

_TF32, _PROMOTED_TO_128 = 11, 2  # cuda.h: CUtensorMapDataType and CUtensorMapL2promotion


class Launches:
    """`given` has each shape's arguments by name, and `by_keyword` whether its call names them.
    `passed` has the name and type of each argument that goes to the GPU."""

    def __init__(self, layers: Layers, shapes: Sequence[Shape], capability: int) -> None:
        self._layers, self._shapes, self._capability = layers, shapes, capability
        made = [inputs.make(shape.args, seed=0) for shape in shapes]
        self.given: list[Parameters] = [inputs.unmarked(layers.by_name(each)) for each in made]
        self.by_keyword = [isinstance(each, Mapping) for each in made]
        self._lock = threading.Lock()
        self.forget()

    def forget(self) -> None:
        """The next parameters are the baseline's."""
        self._plans: dict[str, Plan] = {}
        self._arguments: dict[str, set[tuple[str, str, Any]]] = {}
        self.passed: list[tuple[str, str]] = []
        self.bound: list[Parameters] = []

    def plan(self, parameters: Parameters) -> Plan:
        key = spelling(sorted(parameters.items()))
        with self._lock:
            if key not in self._plans:
                self._plans[key] = self._plan(parameters)
            return self._plans[key]

    def _plan(self, parameters: Parameters) -> Plan:
        calls = [self._layers.bind(given | parameters, self._capability) for given in self.given]
        variant, launches = calls[0][0], []
        for shape, (other, bound) in zip(self._shapes, calls, strict=True):
            self._require_one_variant(variant, other, shape)
            passed = list(variant.passed(list(bound.values())))
            self._require_same_arguments(shape, passed)
            try:
                grid = shape.grid(bound) if callable(shape.grid) else shape.grid
            except Exception as error:
                raise CiqError(f"grid raised {error!r} for {parameters}") from error
            launches.append(launch_of(grid, passed))
        if not self._plans:
            self.passed = [(name, kind) for name, kind, _ in passed]
            self.bound = [bound for _, bound in calls]
        return Plan(Handle(variant.key, variant, pickling.dumps(variant)), None, tuple(launches))

    def _require_one_variant(self, first: Variant, other: Variant, shape: Shape) -> None:
        if other.key != first.key:
            ours, theirs = (v.arguments() | v.changed_options() for v in (first, other))
            name = next(name for name in ours | theirs if ours.get(name) != theirs.get(name))
            raise CiqError(
                f"Triton compiles the shapes {self._shapes[0].name!r} and {shape.name!r} apart, "
                f"since {name} is {ours.get(name)} in one and {theirs.get(name)} in the other; "
                "tune each by itself, and give load_kernel both ACFs"
            )

    def _require_same_arguments(self, shape: Shape, passed: list[tuple[str, str, Any]]) -> None:
        """All candidates are launched on the same arguments, though a heuristic may compute one."""
        found = {
            (
                name,
                kind,
                id(v.base if kind == TENSOR_MAP else v) if address_bytes(kind) else spelled(v),
            )
            for name, kind, v in passed
        }
        if changed := found ^ self._arguments.setdefault(shape.name, found):
            raise CiqError(
                f"a heuristic makes {min(name for name, _, _ in changed)} depend on the params; "
                "make it a tl.constexpr"
            )


def launch_of(grid: Any, passed: Iterable[tuple[str, str, Any]]) -> Launch:
    """It has only its grid and its tensor maps, and the language completes it."""
    maps = [(at, _described(v)) for at, (_, kind, v) in enumerate(passed) if kind == TENSOR_MAP]
    return Launch(dim3("grid", grid), (1, 1, 1), 0, tilings=tuple(maps))


def _described(descriptor: Any) -> Tiling:
    size = descriptor.base.dtype.itemsize
    return Tiling(
        element=_TF32 * getattr(descriptor, "round_f32_to_tf32", False),
        shape=tuple(map(int, descriptor.shape)),
        strides=tuple(size * int(stride) for stride in descriptor.strides),
        box=(),
        l2_promotion=_PROMOTED_TO_128,
        nan_fill=descriptor.padding == "nan",
    )
