"""A struct that is passed by value: from a dict, a tuple or a NumPy value to its bytes."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ciq.measure.tensor_maps import MAP_BYTES
from ciq.measure.tiled import TensorMap
from ciq.toolchain.layout import Member

POINTER_BYTES = 8

_MOST_LISTED = 8
_WANTED = {"float": "a floating-point number", "pointer": "a pointer", "bool": "a bool"}
_NARROW = {"__half": "float16", "__nv_bfloat16": "bfloat16"}


class _OrderError(TypeError):
    """A named tuple lists a struct's members in another order."""


@dataclass(frozen=True, eq=False)
class Piece:
    """One number, a tensor map, an array or a list whose address goes there, or None for null.

    `label` is its place in the value that was given, and `member` what the kernel has there.
    """

    label: str
    offset: int
    value: Any
    member: Member | None = None

    @property
    def is_number(self) -> bool:
        return isinstance(self.value, np.generic)

    @property
    def size(self) -> int:
        return self.value.nbytes if self.is_number else POINTER_BYTES


def pack(value: Any, layout: Member | None) -> tuple[bytes, list[Piece]]:
    """The bytes, with null for each address, and the arrays whose addresses belong in them.

    Without a `layout`, a tuple is laid out as C does for such members. Raises TypeError.
    """
    if isinstance(value, np.ndarray | np.generic):
        if layout and value.nbytes == layout.size and not _is_raw(value):
            _check(list(_numbers(value, "", 0)), layout)
        return value.tobytes(), []
    if layout:
        pieces, size = _fitted(value, layout), layout.size
    elif isinstance(value, Mapping):
        raise TypeError("the names of its members are unknown here, so give a tuple")
    else:
        pieces, size = _as_in_c(value)
    data = bytearray(max(size, 1))  # An empty struct has one byte.
    for piece in pieces:
        if piece.is_number:
            data[piece.offset : piece.offset + piece.size] = piece.value.tobytes()
    return bytes(data), [p for p in pieces if not p.is_number and p.value is not None]


def describe(value: Any) -> str:
    if isinstance(value, np.generic):
        return f"a {value.dtype} value"
    if isinstance(value, np.ndarray):
        return f"an array of {value.size} {value.dtype} values"
    return "None" if value is None else f"a {type(value).__name__}"


def _fitted(value: Any, layout: Member) -> list[Piece]:
    """Values go to the members in order. Or else they spell out the padding too, with zeros."""
    try:
        return list(_placed("", value, layout))
    except _OrderError:
        raise
    except TypeError as error:
        try:
            pieces, size = _as_in_c(value)
            pieces, spare = _check(pieces, layout)
        except TypeError:
            raise error from None
        if size > layout.size or any(not p.is_number or any(p.value.tobytes()) for p in spare):
            raise
        return pieces


def _in_order(
    given: Sequence[tuple[str, Any]], parts: Sequence[Member], owner: Member
) -> Iterator[Piece]:
    """As in a C++ initialiser, the values of an inner struct or array need no tuple."""
    members = deque(parts)
    for label, value in given:
        if isinstance(value, np.ndarray) and not value.ndim:
            value = value[()]
        while members and not _takes(members[0], value):
            members.extendleft(reversed(members.popleft().parts))
        if not members:
            listed = _listed([part.path for part in parts])
            raise TypeError(
                f"{owner.path} has no member for value {label}; it has {listed or 'none'}"
            )
        yield from _placed(label, value, members.popleft())
    if missing := [leaf for member in members for leaf in member.leaves()]:
        raise TypeError(f"no value is given for {missing[0].path}")


def _takes(member: Member, value: Any) -> bool:
    """Whether a value is for all of a member, and not for its first part."""
    if member.kind not in ("struct", "array"):
        return True
    if isinstance(value, Mapping):
        return member.kind == "struct"
    if isinstance(value, TensorMap):
        return _is_a_map(member)
    leaves = list(member.leaves())
    if not leaves:
        return isinstance(value, tuple) and not value
    if isinstance(value, tuple):
        return True
    if isinstance(value, np.ndarray):
        whole = member.kind == "array" or value.nbytes == member.size
        return whole and not any(leaf.kind == "pointer" for leaf in leaves)
    word = isinstance(value, np.unsignedinteger) and all(leaf.kind == "float" for leaf in leaves)
    several = isinstance(value, np.void | np.complexfloating) or (word and leaves[0].size <= 2)
    return several and value.nbytes == member.size


def _is_a_map(member: Member) -> bool:
    """Told by its shape, since libraries have their own names for `CUtensorMap`."""
    is_opaque = all(leaf.kind in ("signed", "unsigned", "bits") for leaf in member.leaves())
    return member.size == MAP_BYTES and is_opaque


def _by_name(label: str, values: Mapping[Any, Any], struct: Member) -> Iterator[Piece]:
    """The pieces come in the dict's order, which is then that of the reference's results."""
    members: dict[str, Member] = {}
    for part in _named_parts(struct):
        name = part.path.removeprefix(struct.path).removeprefix(".")
        if not name or name in members:
            what = f"two members named {name}" if name else "a union without a name"
            raise TypeError(f"{struct.path} has {what}, so give it as a tuple")
        members[name] = part
    missing = [name for name, part in members.items() if name not in values and any(part.leaves())]
    problems = [f"no value is given for {_listed(missing)}"] if missing else []
    if extra := [repr(name) for name in values if name not in members]:
        problems.insert(0, f"there is no member {_listed(extra)}")
        problems += [] if missing else [f"it has {_listed(list(members)) or 'none'}"]
    if problems:
        raise TypeError(f"in {struct.path}, {'; '.join(problems)}")
    for name, value in values.items():
        is_table = members[name].kind == "pointer"
        given = [(f"{label}.{name}", value if is_table else _without_lists(value))]
        yield from _in_order(given, [members[name]], members[name])


def _named_parts(struct: Member) -> Iterator[Member]:
    """With those of its base classes, and of inner structs that have no name."""
    for part in struct.parts:
        inherited = part.path == struct.path and part.kind == "struct"
        yield from _named_parts(part) if inherited else [part]


def _without_lists(value: Any) -> Any:
    return tuple(map(_without_lists, value)) if isinstance(value, list) else value


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)


def _placed(label: str, value: Any, member: Member) -> Iterator[Piece]:
    if isinstance(value, Mapping) and member.kind == "struct":
        yield from _by_name(label, value, member)
    elif isinstance(value, tuple) and member.kind in ("struct", "array"):
        names = [part.path.rpartition(".")[2] for part in member.parts]
        fields = list(getattr(value, "_fields", names))
        if fields != names and sorted(fields) == sorted(names):
            raise _OrderError(f"the members of {member.path} are in the order {', '.join(names)}")
        inner = [(f"{label}[{at}]", item) for at, item in enumerate(value)]
        yield from _in_order(inner, member.parts, member)
    elif isinstance(value, TensorMap) and member.kind != "pointer":
        if not _is_a_map(member):
            raise TypeError(f"{member.path} is no tensor map, but {describe(value)} was given")
        yield Piece(label, member.offset, value, member)
    elif member.parts:
        if value.nbytes != member.size:
            count = len(list(member.leaves()))
            raise TypeError(
                f"{member.path} holds {count} {member.type} values in {member.size} bytes, "
                f"but {describe(value)} was given"
            )
        pieces = list(_numbers(value, label, member.offset))
        yield from pieces if _is_raw(value) else _check(pieces, member)[0]
    else:
        piece = Piece(label, member.offset, _sized(value, member), member)
        _require_fit(piece, member)
        yield piece


def _sized(value: Any, member: Member) -> Any:
    """Python's numbers take the member's type."""
    if isinstance(value, np.generic) or not isinstance(value, int | float):
        return value
    if member.kind == "float" and member.size > 1 and "bfloat" not in member.type:
        return np.dtype(f"f{member.size}").type(value)
    if isinstance(value, int) and member.kind in ("signed", "unsigned", "enum"):
        signed = member.kind == "signed" or (member.kind == "enum" and value < 0)
        try:
            return np.void(value.to_bytes(member.size, "little", signed=signed))
        except OverflowError:
            raise TypeError(f"{member.path}, of type {member.type}, cannot hold {value}") from None
    return np.bool_(value) if member.kind == "bool" and value in (0, 1) else value


def _check(pieces: list[Piece], layout: Member) -> tuple[list[Piece], list[Piece]]:
    """For pieces that have their offsets: those that fit the members, and those in the padding."""
    leaves = list(layout.leaves())
    named = {leaf.path.removeprefix(layout.path): leaf for leaf in leaves}
    at_byte = {at: leaf for leaf in leaves for at in range(leaf.offset, leaf.offset + leaf.size)}
    fitting, spare, filled = [], [], set()
    for piece in pieces:
        if (meant := named.get(piece.label)) and meant.offset != piece.offset:
            raise TypeError(f"{meant.path} is at byte {meant.offset}, not {piece.offset}")
        span = range(piece.offset, piece.offset + piece.size)
        under = list({at_byte[at].offset: at_byte[at] for at in span if at in at_byte}.values())
        opaque = isinstance(piece.value, np.void)
        for leaf in under:
            if leaf.kind == "bits" or (opaque and leaf.kind != "pointer"):
                continue
            if leaf.offset != piece.offset:
                raise TypeError(f"{leaf.path} is at byte {leaf.offset}, but no value starts there")
            _require_fit(piece, leaf)
        filled |= {leaf.offset for leaf in under}
        if under:
            fitting.append(Piece(piece.label, piece.offset, piece.value, under[0]))
        else:
            spare.append(piece)
    if missing := [leaf for leaf in leaves if leaf.offset not in filled]:
        raise TypeError(f"no value is given for {missing[0].path}, at byte {missing[0].offset}")
    return fitting, spare


def _require_fit(piece: Piece, member: Member) -> None:
    value, kind = piece.value, member.kind
    if not piece.is_number:
        is_array = value is None or isinstance(getattr(value, "array", value), np.ndarray)
        as_integer = kind in ("unsigned", "bits") or member.type == "intptr_t"
        is_array |= isinstance(value, list) and kind == "pointer"
        fits = is_array and (kind == "pointer" or (as_integer and member.type != "size_t"))
    elif kind == "pointer":  # No address on the GPU is known beforehand.
        fits = value.dtype.kind in "iu" and not value
    elif kind == "bits" or isinstance(value, np.void):
        fits = True
    elif member.size <= 2 and value.dtype.kind not in "bi":  # Halves go about as bits, and back.
        exact = _NARROW.get(member.type, value.dtype.name)
        fits = value.dtype.kind == "u" or (kind != "bool" and value.dtype.name == exact)
    else:
        fits = value.dtype.kind in ("f" if kind == "float" else "biu")
    if not fits or piece.size > member.size or (piece.size < member.size and kind != "bits"):
        wanted = _WANTED.get(kind, "a value" if kind == "bits" else "an integer")
        sized = "" if kind == "pointer" else f" of {member.size} bytes ({member.type})"
        raise TypeError(f"{member.path} is {wanted}{sized}, but {describe(value)} was given")


def _is_raw(value: Any) -> bool:
    """Bytes or words that the user has packed."""
    return bool(value.dtype.kind == "u" and (value.itemsize == 1 or value.size == 1))


def _numbers(value: Any, label: str, offset: int) -> Iterator[Piece]:
    """The numbers in a NumPy array or scalar, of any dtype."""
    if value.dtype.hasobject:
        raise TypeError("give a NumPy value of numbers, not of objects")
    if isinstance(value, np.ndarray):
        for at, item in enumerate(value.flat):
            index = "".join(f"[{n}]" for n in np.unravel_index(at, value.shape) if value.size > 1)
            yield from _numbers(item, label + index, offset + at * value.itemsize)
    elif value.dtype.names:
        for name in value.dtype.names:
            yield from _numbers(
                value[name], f"{label}.{name}", offset + value.dtype.fields[name][1]
            )
    elif value.dtype.kind == "c":
        yield Piece(f"{label}.real", offset, value.real)
        yield Piece(f"{label}.imag", offset + value.itemsize // 2, value.imag)
    else:
        yield Piece(label, offset, value)


def _as_in_c(members: Any) -> tuple[list[Piece], int]:
    """The pieces and the size of a struct whose members have the types of these values."""

    def pieces(value: Any, label: str, offset: int) -> Iterator[Piece]:
        if isinstance(value, tuple):
            for at, (_, start) in enumerate(_c_type(value).fields.values()):
                yield from pieces(value[at], f"{label}[{at}]", offset + start)
        elif isinstance(value, np.generic):
            yield from _numbers(value, label, offset)
        else:
            yield Piece(label, offset, value)

    return list(pieces(members, "", 0)), _c_type(members).itemsize


def _c_type(member: Any) -> Any:
    if isinstance(member, tuple):
        return np.dtype([("", _c_type(inner)) for inner in member], align=True)
    if isinstance(member, np.generic):
        return member.dtype
    if isinstance(member, TensorMap):
        raise TypeError("a struct whose layout is unknown cannot hold a ciq.TensorMap")
    if member is None or isinstance(getattr(member, "array", member), np.ndarray):
        return np.dtype(f"u{POINTER_BYTES}")
    raise TypeError(f"a struct holds arrays and NumPy scalars, not {describe(member)}")
