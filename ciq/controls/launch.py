"""The launch family: telling the compiler what the workload's launches pass.

The kernel tests these facts on entry, and the front end may then assume them. A launch for which
one is false runs the default's body instead, or traps if the user has promised that there is none.
The guard and the assumption are the same C++, so a wrong fact can cost time but not correctness.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any, ClassVar

from ciq.controls import integers, unnamed
from ciq.controls.family import (
    Argument,
    Code,
    Family,
    Kind,
    Offer,
    Settings,
    Survey,
    between,
    like,
    one_of,
)
from ciq.controls.registers import MAX_REGISTERS
from ciq.core.errors import TrialError, UnsafeError
from ciq.core.space import Config, Control, option
from ciq.ptx import body, guard
from ciq.ptx.entry import slots
from ciq.ptx.module import Module
from ciq.ptx.names import demangle
from ciq.ptx.origins import origins
from ciq.ptx.splice import named_like, splice
from ciq.source.outline import Outline
from ciq.source.text import Edit
from ciq.source.triton import TritonEdits, TritonOutline
from ciq.toolchain.ptxas import Compiled

VALUE, FLOAT, NULL, ALIGN, SHAPE = integers.VALUE, "float", "null", "align", "shape"
FIXED = "fixed_launch"

# No ACF can hold these two, since they are not kinds.
_UNGUARDED = "<unguarded>"  # Only for screening, to which a guard alone would look like an effect.
_MISSED = "<missed>"

_PATH = re.compile(r"([A-Za-z_]\w*)(\.[A-Za-z_]\w*(\[\d{1,9}\])*)*", re.ASCII)
_MULTIPLE = integers.MULTIPLE
_MULTIPLES = [f"{_MULTIPLE}{2**power}" for power in range(1, 11)]
_IS_VALUE = between(-(2**63), 2**64 - 1), one_of(True, False, *_MULTIPLES)
_INDICES = {"grid": ("gridDim", "blockIdx"), "block": ("blockDim", "threadIdx")}
_ALIGNMENT = 16  # Bytes of the widest access.
_LEAST_NORMAL = 2.0**-126  # Zero has two signs, and smaller floats may be flushed to it.
_WEIGHT = 0.1  # Searches start with these set, and seldom gain by changing that.


class LaunchFamily(Family):
    name = "launch"
    kinds: ClassVar = {
        VALUE: Kind(lambda v: any(test(v) for test in _IS_VALUE), at_site=True),
        FLOAT: Kind(like(r"-?\d{1,17}(\.\d{1,20})?(e[+-]\d{1,3})?"), at_site=True, cuda_only=True),
        NULL: Kind(one_of(True, False), at_site=True, cuda_only=True),
        ALIGN: Kind(one_of(2, 4, 8, _ALIGNMENT), at_site=True, cuda_only=True),
        SHAPE: Kind(like(unnamed.SIZES), at_site=True, cuda_only=True),
        FIXED: Kind(one_of(True), cuda_only=True, promise=FIXED),
        **unnamed.KINDS,
    }

    def discover(self, kernel: Survey) -> Offer:
        if kernel.code.triton:
            found = [self._control(*fact) for fact in integers.facts(kernel.code).items()]
            exact = [c.key for c in found if not isinstance(c.choices[1], str)]
            return Offer(found, exact, start={c.key: c.choices[1] for c in found})
        in_ptx = [self._control(key, [value]) for key, value in unnamed.facts(kernel)]
        if not (kernel.arguments() or in_ptx):
            return Offer()
        _require_no_static(kernel.code)
        arguments = [each for each in kernel.arguments() if _is_read(each, kernel.code)]
        numbers = [self._control(*fact) for fact in _facts(arguments, kernel.code) if fact[1]]
        numbers += in_ptx
        sizes = kernel.fixed_sizes.items() if kernel.arguments() else ()
        shapes = [self._control(f"{SHAPE}@{n}", ["x".join(map(str, size))]) for n, size in sizes]
        values, start = ({c.key: c.choices[1] for c in cs} for cs in (numbers, numbers + shapes))
        aligned, limit = _trial_build(arguments, kernel, start)
        return Offer(
            [*numbers, *shapes, *(self._control(key, [size]) for key, size in aligned.items())],
            contexts={"free": values},
            probing={_UNGUARDED: True},
            start=start,
            hunches=[aligned, limit],
        )

    def implied(self, config: Config, assume: Collection[str]) -> Config:
        return {FIXED: True} if FIXED in assume and _is_specialised(config) else {}

    def off_guard(self, config: Config) -> Config:
        return {_MISSED: True} if FIXED not in config and _is_specialised(config) else {}

    def edit_source(self, settings: Settings, outline: Outline) -> list[Edit]:
        edits, conditions = [], _conditions(settings.config)
        for kernel in outline.kernels:
            named = {"", *(parameter.name for parameter in kernel.parameters())}
            tests = [test for root, test, _ in conditions if root in named]
            implied = [fact for root, _, facts in conditions if root in named for fact in facts]
            code = "".join(f"__builtin_assume({fact}); " for fact in tests + implied)
            if tests and _UNGUARDED not in settings.config:
                miss = f'asm volatile("{guard.MISS}"); return;'
                code = f"if (!({' & '.join(f'({test})' for test in tests)})) {{ {miss} }} {code}"
            edits += [kernel.text.insertion(kernel.body.start_byte + 1, 0, code)] * bool(tests)
        return edits

    def edit_triton(
        self, settings: Settings, outline: TritonOutline, edits: TritonEdits
    ) -> TritonEdits:
        return integers.edited(settings.config, edits)

    def rewrite_ptx(self, settings: Settings, code: Code, untouched: Callable[[], Code]) -> Code:
        if unnamed.is_set(settings.config):
            code = unnamed.fold(settings.config, code, _UNGUARDED not in settings.config)
        if not guard.is_guarded(code.entry):
            return code
        general = untouched()
        _require_no_static(general)
        if FIXED in settings.config:
            return code.with_entry(guard.trapping(code.entry))
        code = _beside(general, code)
        variables = [item.name for item in general.module.items if item.kind == "variable"]
        missed = _MISSED in settings.config
        return code.with_entry(
            guard.with_general_body(code.entry, general.entry, variables, missed)
        )

    def _control(self, key: str, values: list[Any]) -> Control:
        return option(key, values, self.name, _WEIGHT)


def _is_specialised(config: Config) -> bool:
    return bool(_conditions(config)) or unnamed.is_set(config)


def _require_no_static(general: Code) -> None:
    """The front end takes a missed guard for a return. So it believes that it sees every access to
    a function's static variable, and would fold one that only other launches write."""
    for item in general.module.reached_from(general.name):
        if item.name.startswith("_ZZ") and item.kind == "variable" and ".global" in item.directives:
            raise UnsafeError(f"it could lose what is kept in the static {demangle(item.name)}")


def _beside(general: Code, tuned: Code) -> Code:
    """The specialised kernel in the default's module, with copies of the functions that know the
    launch. The general body counts as another kernel, so its functions and their addresses stay."""
    twin = replace(general.entry, name=f"{general.name}$general")
    module = named_like(tuned.module.without_lines(), general.module)
    module = splice(Module((*general.module.items, twin)), module, general.name).replacing(twin, [])
    known = {item.name for item in general.module.items}
    if any(guard.declares_shared(item) for item in module.items if item.name not in known):
        raise UnsafeError("its copy of a function would need shared memory of its own")
    return Code(module, general.name, tuned.outline)


def known_integers(kernel: Survey) -> dict[str, int]:
    """What this family can make a constant of, as the source would spell it."""
    if LaunchFamily.name not in kernel.families or not kernel.arguments():
        return {}
    whole = (each for each in kernel.arguments() if each.kind == "integer")
    known = {each.path: int(each.values[0]) for each in whole if len({*each.values}) == 1}
    for name, sizes in kernel.fixed_sizes.items():
        known |= {f"{_INDICES[name][0]}.{axis}": n for axis, n in zip("xyz", sizes, strict=True)}
    return known


def _facts(arguments: list[Argument], code: Code) -> Iterator[tuple[str, list[Any]]]:
    """The key and the values of a control, for all that holds in every launch."""
    tested = _compared_with_zero(code)
    for each in arguments:
        first, agreed = each.values[0], len({*each.values}) == 1
        if each.kind == "integer":
            common = math.gcd(*each.values) if any(each.values) else 1
            power = min((common & -common).bit_length() - 1, len(_MULTIPLES))
            yield f"{VALUE}@{each.path}", [first] * agreed + _MULTIPLES[:power][-1:]
        elif each.kind == "float" and agreed and _LEAST_NORMAL <= abs(first) < math.inf:
            yield f"{FLOAT}@{each.path}", [repr(first)]
        elif each.kind == "pointer" and each.position in tested:
            nulls = {value is None for value in each.values}
            yield f"{NULL}@{each.path}", [*nulls] * (len(nulls) == 1)


def _conditions(config: Config) -> list[tuple[str, str, list[str]]]:
    """For each fact: the parameter that it is about, if any; its test; and what follows from it."""
    found = []
    for key, value in sorted(config.items()):
        kind, _, path = key.partition("@")
        if kind == SHAPE and path in _INDICES:
            size, index = _INDICES[path]
            for axis, n in zip("xyz", value.split("x"), strict=True):
                found.append(("", f"::{size}.{axis} == {n}u", [f"::{index}.{axis} < {n}u"]))
        elif kind in (VALUE, FLOAT, NULL, ALIGN) and (parts := _PATH.fullmatch(path)):
            found.append((parts[1], _test(kind, path, value), []))
    return found


def _test(kind: str, path: str, value: Any) -> str:
    pointer = f"static_cast<const volatile void*>({path})"
    if kind == FLOAT:
        return f"{path} == {value}"
    if kind == NULL:
        return f"{pointer} {'==' if value else '!='} 0"
    if kind == ALIGN:
        return f"((unsigned long long){pointer} & {value - 1}) == 0"
    if isinstance(value, str):
        return f"((unsigned long long){path} & {int(value.removeprefix(_MULTIPLE)) - 1}) == 0"
    bits = f"(~0ull >> (64 - 8 * sizeof({path})))"  # So its sign does not matter.
    return f"((unsigned long long){path} & {bits}) == ({value % 2**64}ull & {bits})"


def tested_bits(kind: str, value: Any, passed: int) -> int:
    """A mask of an argument's bits. If `passed` meets the control's test, so does any value that
    has the same bits there."""
    if kind == ALIGN:
        return int(value) - 1
    if kind == VALUE and isinstance(value, str):
        return int(value.removeprefix(_MULTIPLE)) - 1
    if kind == NULL and passed:
        return 1 << passed.bit_length() - 1
    return -1


def _is_read(argument: Argument, code: Code) -> bool:
    """False where the PTX shows that the kernel has no use for it."""
    name = slots(code.entry)[argument.position].name
    for line in (line for line in body.parse(code.entry.body) if name in line.operand_text):
        place = re.search(rf"\[{re.escape(name)}(?:\+(\d+))?\]", line.operand_text)
        if not (place and line.is_a("ld.param")):
            return True
        if 0 <= argument.offset - int(place[1] or 0) < line.opcode.bytes:
            return True
    return False


def _compared_with_zero(code: Code) -> set[int]:
    lines = body.parse(code.entry.body)
    parameters = origins(lines, [slot.name for slot in slots(code.entry)])
    tests = ([each.text for each in line.inputs] for line in lines if line.is_a("setp"))
    return {parameters[test[0]] for test in tests if test[0] in parameters and "0" in test}


def _trial_build(arguments: list[Argument], kernel: Survey, known: Config) -> tuple[Config, Config]:
    """The alignments that make accesses wider, and a limit of as many registers as the specialised
    body needs, so that the general one does not lower its occupancy.

    Other alignments would only cost: the front end stops reading through the non-coherent cache
    once it has seen a pointer as a number.
    """
    before, aligned, positions = _widths(kernel.default), {}, {}
    for each in (each for each in arguments if each.kind == "pointer" and None not in each.values):
        if (size := math.gcd(_ALIGNMENT, *each.values)) > before.get(each.position, size):
            key = f"{ALIGN}@{each.path}"
            aligned[key], positions[key] = size, each.position
    try:
        built = kernel.compile(known | aligned | {_UNGUARDED: True})
    except TrialError:
        return {}, {}
    after = _widths(built)
    wider = {
        key: aligned[key] for key, at in positions.items() if after.get(at, 0) > 1.2 * before[at]
    }
    return wider, {MAX_REGISTERS: 8 * math.ceil(built.values["registers"] / 8)}


def _widths(built: Compiled) -> dict[int, float]:
    """The mean bytes of the accesses through each parameter."""
    entry, widths = built.module.entries[built.entry], defaultdict(list)
    lines = body.parse(entry.body)
    parameters = origins(lines, [slot.name for slot in slots(entry)])
    for line in lines:
        if line.is_a("ld.global", "st.global") and line.addresses[0] in parameters:
            widths[parameters[line.addresses[0]]].append(line.opcode.bytes)
    return {position: fmean(sizes) for position, sizes in widths.items()}
