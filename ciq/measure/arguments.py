"""A kernel's arguments: checked against its parameters, and packed as it expects them."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ciq.core.errors import CiqError
from ciq.measure import needs, structs
from ciq.measure.launch import Launch
from ciq.measure.memory import Buffer
from ciq.measure.pointers import At, InOut, Out, Span, Table, mapped, overlapping, shared, unwrapped
from ciq.measure.structs import POINTER_BYTES, describe
from ciq.measure.tensor_maps import MAP_BYTES, Tiling
from ciq.measure.tiled import TensorMap
from ciq.ptx.entry import Slot
from ciq.ptx.module import Module
from ciq.source.outline import Parameter
from ciq.toolchain.layout import Member

_C_TYPES = {
    "float32": "float,float2,float3,float4",
    "float64": "double,double2,double3,double4",
    "float16": "half,__half,half2,__half2",
    "int32": "int,unsigned,unsigned int,int32_t,uint32_t,std :: int32_t,std :: uint32_t",
    "int64": "long,long long,unsigned long,unsigned long long,size_t,int64_t,uint64_t",
}
_DTYPES = {c: np.dtype(dtype) for dtype, names in _C_TYPES.items() for c in names.split(",")}
_MOST_ENTRIES = 1024  # Each may be an array of its own, with guards that are checked apart.


@dataclass(frozen=True)
class Signature:
    """A kernel's parameters as its PTX has them and, where it can be read, as its source does.

    `labels` names them where nothing else is known. `layouts` has their members, if one is a struct
    and the compiler has told. `code` is the kernel's PTX and its symbol, to see what it needs
    and whether the default's `launches` give that.
    """

    kernel: str
    slots: list[Slot]
    declared: list[Parameter] | None
    no_alias: bool = False
    labels: Sequence[str] = ()
    layouts: Sequence[Member] = ()
    code: tuple[Module, str] | None = None
    launches: Sequence[Launch] = ()

    @property
    def names(self) -> list[str]:
        names = [p.name for p in self.declared] if self.declared else self.labels
        return [(names[at] if names else "") or f"arg{at}" for at in range(len(self.slots))]

    def unmet(self, given: needs.Given | None = None) -> str | None:
        return needs.unmet(*self.code, self.layouts, self.launches, given) if self.code else None


class Arguments:
    """`packed` holds the bytes of each argument, with an offset into one of the `buffers` for each
    address. `values` is what the reference is called with, and `written` what it answers for."""

    scratch: tuple[int, int] | None = None
    """An argument that points to memory which the kernel may use as it likes, and its size."""

    maps: Mapping[tuple[int, int], Tiling] = MappingProxyType({})
    """The places at which a tensor map of the address goes, and not the address itself."""

    written: list[Buffer]

    def __init__(self, values: Any, signature: Signature) -> None:
        try:
            self._pack_all(values, signature)
        except CiqError as error:  # The kernel's need may be what the argument was meant for.
            if need := signature.unmet():
                raise CiqError(f"{error}. Also, {signature.kernel} {need}") from None
            raise
        arrays = {p: b.label for b in self.buffers if not isinstance(b, Table) for p in b.places}
        tables = {b.places[0] for b in self.buffers if isinstance(b, Table)}
        if need := signature.unmet(needs.Given(self.packed, arrays, tables, set(self.maps))):
            raise CiqError(f"{signature.kernel} {need}")

    def _pack_all(self, values: Any, signature: Signature) -> None:
        if not isinstance(values, list | tuple):
            raise CiqError(f"args must give a list of arguments, not {type(values).__name__}")
        names = [p.name for p in signature.declared or ()]
        if len(values) != len(signature.slots):
            listed = f" ({', '.join(names)})" if names else ""
            raise CiqError(
                f"{signature.kernel} has {len(signature.slots)} parameters{listed}, "
                f"but args gives {len(values)} arguments"
            )
        self.values = [mapped(value, unwrapped) for value in values]
        self.buffers: list[Buffer] = []
        self.packed: list[bytes] = []
        self.maps = self._maps = dict[tuple[int, int], Tiling]()
        self._tables: list[Table] = []
        self._first_table = len(values)
        self._indexed: set[int] = set()
        self._offsets: dict[tuple[int, int], int] = {}
        for position, (value, slot) in enumerate(zip(values, signature.slots, strict=True)):
            declared = signature.declared[position] if signature.declared else None
            label = f"argument {position}" + (f" ({declared.name})" if declared else "")
            layout = signature.layouts[position] if signature.layouts else None
            try:
                self.packed.append(self._pack(value, slot, declared, layout, label))
            except (TypeError, OverflowError) as error:
                raise CiqError(f"{label} of {signature.kernel}: {error}") from None
        self._share(signature.no_alias)

    def _share(self, no_alias: bool) -> None:
        """Join the arrays that overlap, and give each address its offset into its buffer."""
        order = [buffer.places[0] for buffer in self.buffers]
        self.buffers = list(map(shared, overlapping(self.buffers, self._indexed, no_alias)))
        packed, self.written = (
            [np.frombuffer(bytearray(data), np.uint8) for data in self.packed],
            [],
        )
        blocks = [*packed, *(table.array for table in self._tables)]
        for buffer in self.buffers:
            for view in buffer.views if isinstance(buffer, Span) else [buffer]:
                start = buffer.offset_of(view) if isinstance(buffer, Span) else 0
                self.written += [view] * view.is_output
                for position, at in view.places:
                    offset = np.array(start + self._offsets[position, at], np.uint64)
                    blocks[position][at : at + POINTER_BYTES] = as_bytes(offset)
        self.packed = list(map(bytes, packed))
        self.buffers += self._tables
        self.written.sort(key=lambda view: order.index(view.places[0]))

    def for_reference(self) -> list[Any]:
        """With copies of the outputs: it may work in place, and a fixed list is used again."""
        outputs = {id(view.array) for view in self.written}
        return [mapped(v, lambda x: x.copy() if id(x) in outputs else x) for v in self.values]

    def expected(self, results: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """The contents of each buffer that is written, from a result for each of `written`."""
        given = dict(zip(self.written, results, strict=True))
        outputs = (buffer for buffer in self.buffers if buffer.is_output)
        return [b.holding(given) if isinstance(b, Span) else given[b] for b in outputs]

    def checksum(self) -> str:
        total = zlib.crc32(b"".join(self.packed))
        for buffer in self.buffers:
            total = zlib.crc32(f"{buffer.array.shape}{buffer.array.dtype}".encode(), total)
            total = zlib.crc32(as_bytes(buffer.array).data, total) if buffer.is_input else total
        for tiling in self.maps.values():
            total = zlib.crc32(repr(tiling).encode(), total)
        return f"{total:08x}"

    def _pack(
        self, value: Any, slot: Slot, declared: Parameter | None, layout: Member | None, label: str
    ) -> bytes:
        known = _DTYPES.get(declared.type) if declared else None
        by_value = slot.kind == "bytes"
        place = len(self.packed), 0
        if by_value and isinstance(value, TensorMap):
            self._add_map(value, label, place)
            data = bytes(MAP_BYTES)
        elif by_value and isinstance(value, tuple | Mapping | np.ndarray | np.generic):
            data = self._struct(value, layout, label)
            data += bytes(-len(data) % slot.alignment if isinstance(value, tuple) else 0)
        elif isinstance(value, np.ndarray) and not value.ndim:
            data = _scalar(value[()], slot, known)
        elif isinstance(value, np.ndarray | Out | InOut | At | list) or value is None:
            if (
                by_value
                or slot.size != POINTER_BYTES
                or (declared and known and not declared.pointer)
            ):
                raise TypeError(f"the parameter is not a pointer, but {_kind_of(value)} was given")
            if isinstance(value, list | TensorMap):
                self._add_table(value, label, place, declared.type if declared else "")
            elif value is not None:
                self._add_buffer(value, label, place)
                if declared:
                    _check_elements(self.buffers[-1].array.dtype, declared.type, "the parameter")
            data = bytes(POINTER_BYTES)
        elif declared and declared.pointer:
            raise TypeError(
                f"the parameter is a pointer; give a NumPy array, not {describe(value)}"
            )
        else:
            data = _scalar(value, slot, known)
        if len(data) != slot.size:
            raise TypeError(
                f"the parameter has {slot.size} bytes, but {describe(value)} has {len(data)}"
            )
        return data

    def _struct(self, value: Any, layout: Member | None, label: str) -> bytes:
        data, arrays = structs.pack(value, layout)
        for piece in arrays:
            member, where = piece.member, (label + piece.label, (len(self.packed), piece.offset))
            if member and member.kind != "pointer" and isinstance(piece.value, TensorMap):
                self._add_map(piece.value, *where)
            elif member and isinstance(piece.value, list | TensorMap):
                self._add_table(piece.value, *where, member.type)
            else:
                self._add_buffer(piece.value, *where)
                given = self.buffers[-1].array.dtype
                if member and member.kind == "pointer" and given.itemsize > 1:  # Bytes fit any.
                    _check_elements(given, member.type, member.path)
        return data

    def _add_map(self, value: TensorMap, label: str, place: tuple[int, int]) -> None:
        self._add_buffer(value, label, place)
        self._maps[place] = value.tiling

    def _add_table(self, value: Any, label: str, place: tuple[int, int], c_type: str) -> None:
        """`c_type` is what the pointer at `place` points to. A lone map is a table of one."""
        entries = value if isinstance(value, list) else [value]
        if not 1 <= len(entries) <= _MOST_ENTRIES:
            raise TypeError(f"a table has 1 to {_MOST_ENTRIES:,} entries, not {len(entries):,}")
        maps = sum(isinstance(entry, TensorMap) for entry in entries)
        if 0 < maps < len(entries):
            raise TypeError("a table holds either pointers or tensor maps, not both")
        number = _DTYPES.get(c_type)  # Wide integers may be addresses, or the words of a map.
        if (maps and c_type.endswith("*")) or (number is not None and number != "int64"):
            raise TypeError(f"the pointer is to {c_type}, but {_kind_of(value)} was given")
        size, position = MAP_BYTES if maps else POINTER_BYTES, self._first_table + len(self._tables)
        data = np.zeros(size * len(entries), np.uint8)
        self._tables.append(Table(f"the table in {label}", data, True, False, (place,), position))
        for at, entry in enumerate(entries):
            name = f"{label}[{at}]" if entries is value else label
            if maps:
                self._add_map(entry, name, (position, at * size))
            elif entry is not None:
                self._add_buffer(entry, name, (position, at * size))
                if c_type.endswith("*"):
                    _check_elements(self.buffers[-1].array.dtype, c_type[:-1], f"entry {at}")

    def _add_buffer(self, value: Any, label: str, place: tuple[int, int]) -> None:
        array = unwrapped(value)
        if not isinstance(array, np.ndarray) or array.dtype.hasobject:
            raise TypeError(f"give a NumPy array of numbers, not {describe(array)}")
        if not array.flags.c_contiguous:
            raise TypeError("the array is not C-contiguous; use np.ascontiguousarray")
        self._offsets[place] = 0
        if isinstance(value, At):
            self._indexed.add(id(array))
            self._offsets[place], value = value.offset, value.marked
        roles = not isinstance(value, Out), isinstance(value, Out | InOut)
        self.buffers.append(Buffer(label, array, *roles, (place,)))


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _kind_of(pointer: Any) -> str:
    return describe(pointer) if isinstance(pointer, list | TensorMap) else "an array"


def _scalar(value: Any, slot: Slot, known: np.dtype[Any] | None) -> bytes:
    """NumPy scalars must fit as they are. Python's numbers take the parameter's type."""
    floating = known.kind == "f" if known else {"f": True, "u": False, "s": False}.get(slot.kind)
    wanted = "a floating-point number" if floating else "an integer"
    if isinstance(value, np.generic):
        if floating is not None and value.dtype.kind in ("biu" if floating else "fc"):
            raise TypeError(f"the parameter is {wanted}, but {describe(value)} was given")
        return value.tobytes()
    if not isinstance(value, int | float):
        raise TypeError(f"give a NumPy array or scalar, not {describe(value)}")
    if floating is None or slot.kind == "bytes":
        raise TypeError(f"give a NumPy scalar or a struct, since {value!r} has no size")
    if floating:
        return np.array(value, f"f{slot.size}").tobytes()
    if isinstance(value, float):
        raise TypeError(f"the parameter is {wanted}, but {value!r} was given")
    return value.to_bytes(slot.size, "little", signed=value < 0)


def _check_elements(given: np.dtype[Any], c_type: str, pointer: str) -> None:
    """Catch the usual slips, such as float64 for float. Packing narrow values into wide words,
    or half-precision values into integers, is common, and passes."""
    known = _DTYPES.get(c_type)
    if known is None or given.kind not in "fiu":
        return
    if known.kind == "f":
        vector = c_type[-1].isdigit() and given.itemsize < known.itemsize
        fits = vector or (given.itemsize == known.itemsize and (given.kind == "f" or known == "f2"))
    else:
        fits = given.itemsize <= 2 or (given.kind != "f" and given.itemsize == known.itemsize)
    if not fits:
        raise TypeError(f"{pointer} points to {c_type}, but the array is {given}")
