"""Triton's own stages, from a specialised function to PTX. Its cache is left alone."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ciq.core.errors import TrialError, UnsafeError, describe
from ciq.core.hashing import digest
from ciq.kernels.triton import internals, pipelined
from ciq.kernels.triton.editing import edited
from ciq.kernels.triton.language import Handle, TritonLanguage
from ciq.kernels.triton.lowered import Layout, Lowered
from ciq.kernels.triton.outline import outline
from ciq.kernels.triton.parsed import is_plain
from ciq.kernels.triton.reach import hashes_by_name, spelled
from ciq.measure.launch import TENSOR_MAP
from ciq.measure.pointers import InOut, Out
from ciq.source.triton import Integer, TritonEdits
from ciq.toolchain.cache import StageCache
from ciq.toolchain.locate import tool

_ALWAYS_RECORDED = ("num_warps", "num_stages")


def language(
    handle: Handle,
    cache: StageCache,
    shapes: Sequence[Mapping[str, Any]] = (),
    unknown: Collection[str] = (),
) -> TritonLanguage:
    """Each of `shapes` has the arguments of a launch, by name, of which `unknown` may not be
    assumed."""
    variant = handle.open()
    capability = variant.capability
    integers = [each for each in variant.integers(shapes) if each.name not in unknown]
    sites = outline(variant.function, variant.pointers(), integers, variant.constant_arguments())
    ptxas, arch = tool(internals.ptxas_path(capability)), internals.architecture(capability)
    return TritonLanguage(handle, internals.VERSION, ptxas, sites, arch=arch, cache=cache)


@dataclass(frozen=True)
class Variant:
    """A function as one launch specialises it. The fields are Triton's, as its launcher makes them.

    `constants` and `attributes` are by path: a parameter's position, then one in each tuple.
    """

    function: Any
    capability: int
    signature: dict[str, Any]
    constants: dict[tuple[int, ...], Any]
    attributes: dict[tuple[int, ...], Any]
    options: Any

    @property
    def key(self) -> str:
        return digest(json.dumps([self.arguments(), self.changed_options()]))

    def hashes_by_name(self) -> dict[str, str]:
        return hashes_by_name([self.function, *self.constants.values()])

    def arguments(self) -> dict[str, str]:
        """For each parameter, all that the compiler knows of its argument, in words."""

        def words(kind: Any, path: tuple[int, ...]) -> str:
            if isinstance(kind, tuple):
                return f"({', '.join(words(k, (*path, at)) for at, k in enumerate(kind))})"
            if kind == "constexpr":
                return spelled(self.constants[path])
            known = " aligned to 16" if kind.startswith("*") else " divisible by 16"
            return kind + known * bool(self.attributes.get(path))

        return {name: words(kind, (at,)) for at, (name, kind) in enumerate(self.signature.items())}

    def changed_options(self) -> dict[str, str]:
        """Those that are not Triton's defaults, whether the call or the environment set them."""
        usual = internals.usual_options(self.capability)
        return {
            name: spelled([library for library, _ in value] if name == "extern_libs" else value)
            for name, value in vars(self.options).items()
            if value != usual[name] or name in _ALWAYS_RECORDED
        }

    def passed(self, values: Sequence[Any]) -> Iterator[tuple[str, str, Any]]:
        """The name, type and value of each argument that a launch passes to the GPU.

        `values` has one for each parameter.
        """

        def leaves(name: str, kind: Any, value: Any) -> Iterator[tuple[str, str, Any]]:
            if isinstance(kind, tuple):
                for at, pair in enumerate(zip(kind, value, strict=True)):
                    yield from leaves(f"{name}[{at}]", *pair)
            elif kind.startswith("tensordesc"):
                yield name, TENSOR_MAP, value
                plain = value.array if isinstance(value, Out | InOut) else value
                yield from leaves(f"{name}.shape", ("i32",) * len(plain.shape), plain.shape)
                yield from leaves(f"{name}.strides", ("i64",) * len(plain.shape), plain.strides)
            elif kind != "constexpr":
                yield name, kind, value

        for (name, kind), value in zip(self.signature.items(), values, strict=True):
            yield from leaves(name, kind, value)

    def pointers(self) -> list[str]:
        """The parameters that hold an address, or could if they were not None."""
        return [
            name
            for at, (name, kind) in enumerate(self.signature.items())
            if isinstance(kind, tuple)
            or kind.startswith(("*", "tensordesc"))
            or self.constants.get((at,), kind) is None
        ]

    def constant_arguments(self) -> list[Any]:
        """One that is part of a tuple is given in a tuple."""
        return [value if len(path) == 1 else (value,) for path, value in self.constants.items()]

    def integers(self, shapes: Sequence[Mapping[str, Any]]) -> Iterator[Integer]:
        positions = {name: at for at, name in enumerate(self.signature)}
        for slot, (name, kind, _) in enumerate(
            self.passed([*shapes[0].values()]) if shapes else ()
        ):
            if name in positions and kind[0] in "iu":
                known = 16 if self.attributes.get((positions[name],)) else 1
                yield Integer(name, slot, tuple(int(shape[name]) for shape in shapes), known)

    def lower(self, edits: TritonEdits | None = None) -> Lowered:
        # The controls were found under the default's constants.
        if edits and edits.apart and not all(map(is_plain, self.constant_arguments())):
            raise UnsafeError("a constant is an object, whose methods may write what is read")
        ptxas_options = internals.ptxas_options(self.options, self.capability)
        try:
            source = self._source(edits or TritonEdits())
            ptx, seconds, metadata, ttgir = internals.to_ptx(source, self.options, self.capability)
        except Exception as error:
            raise TrialError("compile_error", _causes(error)) from None
        layouts = tuple(Layout(*each) for each in internals.layouts(metadata))
        return Lowered(
            ptx, seconds, metadata, ptxas_options, layouts, pipelined.writing_loops(ttgir)
        )

    def launchable(self, lowered: Lowered, ptx: str, cubin: bytes) -> Any:
        key = digest(self.key, cubin)
        source = self._source(TritonEdits())
        return internals.compiled_kernel(source, lowered.metadata, ptx, cubin, key)

    def _source(self, edits: TritonEdits) -> Any:
        function, attributes = self.function, dict(self.attributes)
        for at, (name, kind) in enumerate(self.signature.items()):
            if name in {**edits.values, **edits.multiples} and kind[0] not in ("i", "u"):
                raise TypeError(f"{name} is not passed as an integer")
            if name in edits.multiples:
                attributes[at,] = internals.multiple_of(edits.multiples[name])
        function = edited(function, edits) if edits else function
        return internals.ASTSource(function, self.signature, self.constants, attributes)


def _causes(error: BaseException) -> str:
    """Triton wraps an error once for each call that it passes through. The first comes first."""
    inner = error.__cause__
    return (f"{_causes(inner)}\n" if inner else "") + describe(error)
