"""Checking a kernel's outputs against what is expected of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ciq.core.errors import CiqError, SpoiltError, TrialError
from ciq.measure import timing
from ciq.measure.arguments import as_bytes
from ciq.measure.comparer import KINDS, expected_type
from ciq.measure.device import Comparison
from ciq.measure.memory import Buffer, Memory

POISONS = (0xFF, 0x7E)
"""The first is NaN in every floating-point type. No integer is equal to both."""

# Room for another order of rounding, but not for a lost term.
_RTOL = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-4, "float64": 1e-10}
_RTOL |= {"float8_e4m3fn": 0.13, "float8_e5m2": 0.26}  # One step.
_FAST_MATH = 10
_SPREAD_RUNS = 12
_SPREAD_MARGIN = 4
_MOST_WIDENING = 500
_WIDEST_RTOL = 0.05
_NO_REPLAY = "a replay of the program's own binary does not give the program's result"
_INSPECTED = 4  # Copies whose state is checked after a timing.


@dataclass(frozen=True)
class Tolerance:
    """What the user asked for. Where that is None, it comes from the type and the default build.

    If `recorded`, the reference is what the default once gave, with any NaN that lay around it.
    """

    rtol: float | None = None
    atol: float | None = None
    fast_math: bool = False
    recorded: bool = False


@dataclass(frozen=True)
class _Expected:
    """Values of one type in an output: all of it, or one member of its structs."""

    buffer: Buffer
    label: str
    comparison: Comparison


def _members(array: NDArray[Any], name: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """An array as flat views of plain numbers, one for each member of its elements."""
    if array.dtype.names:
        for member in array.dtype.names:
            field = array[member]
            for index in np.ndindex(field.shape[1:]):
                suffix = "".join(f"[{i}]" for i in index)
                yield from _members(field[(slice(None), *index)], f"{name}.{member}{suffix}")
    elif array.dtype.kind == "c":
        yield from ((f"{name}.real", array.real), (f"{name}.imag", array.imag))
    else:
        yield name, array


class Checker:
    """Holds the expected outputs on the GPU. `run(copy)` launches the default build, whose
    outputs count if there is no `reference`."""

    def __init__(
        self, memory: Memory, run: Callable[[int], None], reference: Any, tolerance: Tolerance
    ) -> None:
        self._memory = memory
        self._device = memory.device
        outputs = [buffer for buffer in memory.buffers if buffer.is_output]
        if not outputs:
            raise CiqError("no output to check: mark at least one array ciq.Out or ciq.InOut")
        self._launch(run, POISONS[0])
        if reference is None:
            wanted = [self._read(buffer) for buffer in outputs]
        else:
            wanted = list(map(as_output, reference, outputs))
        self._expected = [
            expected
            for buffer, want in zip(outputs, wanted, strict=True)
            for expected in self._expect(buffer, want, tolerance)
        ]
        is_own = reference is None or tolerance.recorded
        if is_own and tolerance.rtol is None and tolerance.atol is None:
            # Atomics add in another order each time, so even the default differs from itself.
            worst = np.zeros(len(self._expected))
            for _ in range(_SPREAD_RUNS):
                self._launch(run, POISONS[1])
                found = (memory.compare(e.buffer, 0, e.comparison) for e in self._expected)
                worst = np.maximum(worst, [mismatch.worst for mismatch in found])
            self._expected = list(map(_widened, self._expected, worst.tolist()))
        for poison in POISONS:
            if problem := self.trial(run, poison)[1]:
                if tolerance.recorded:
                    raise TrialError("wrong_output", f"{_NO_REPLAY}: {problem}")
                against = "its own first output" if reference is None else "the reference"
                hint = "give rtol or atol for rounding, and pass any state as a ciq.InOut"
                if problem.endswith(("nan", "never written")) or "is nan," in problem:
                    hint = "NaN never passes, and an array that is not filled is a ciq.InOut"
                elif any(_is_slice(buffer.array) for buffer in memory.buffers):
                    hint += "; a kernel that reaches beyond a slice needs ciq.At(array, index)"
                raise TrialError("wrong_output", f"checked against {against}, {problem}; {hint}")

    def release(self) -> None:
        for expected in self._expected:
            self._device.free(expected.comparison.want)

    def tolerances(self) -> dict[str, dict[str, float]]:
        return {
            e.label: {"rtol": e.comparison.rtol, "atol": e.comparison.atol} for e in self._expected
        }

    def trial(self, run: Callable[[int], None], poison: int) -> tuple[float, str | None]:
        """Launch once on poisoned outputs. Returns its time, and what is wrong, if anything."""
        seconds, problem = self._launch(run, poison), self._problem(0, poison)
        self._memory.restore(0)
        return seconds, problem

    def inspect(self, used: set[int]) -> str | None:
        """What is wrong with the copies that timed launches have used, if anything."""
        for copy in sorted(used)[:: -(-len(used) // _INSPECTED)]:
            if trespass := self._memory.trespass(copy):
                # Where not every copy is inspected, an earlier candidate may have done it.
                kind = TrialError if self._memory.copies <= _INSPECTED else SpoiltError
                raise kind("fault", f"the kernel {trespass}")
            if problem := self._problem(copy, POISONS[0], restored=True):
                return problem
        return None

    def _launch(self, run: Callable[[int], None], poison: int) -> float:
        self._memory.restore(0)
        self._memory.poison(0, poison)
        seconds = timing.once(self._device, lambda: run(0))
        if trespass := self._memory.trespass(0):
            # Who knows what else it wrote to. A fault ends this worker.
            raise TrialError("fault", f"the kernel {trespass}")
        return seconds

    def _problem(self, copy: int, poison: int, restored: bool = False) -> str | None:
        """What is wrong with the outputs in one copy, if anything. If the copy has been
        `restored`, the arrays that are changed in place have nothing left to check."""
        for expected in self._expected:
            if restored and expected.buffer.is_input:
                continue
            found = self._memory.compare(expected.buffer, copy, expected.comparison)
            if found.count:
                total = expected.comparison.count
                detail = self._describe(expected, copy, found.first, poison)
                return f"{expected.label} is wrong in {found.count} of {total} values; {detail}"
        return None

    def _read(self, buffer: Buffer) -> NDArray[Any]:
        data = self._device.download(self._memory.address(buffer, 0), buffer.array.nbytes)
        return data.view(buffer.array.dtype)

    def _expect(self, buffer: Buffer, want: NDArray[Any], asked: Tolerance) -> Iterator[_Expected]:
        flat = buffer.array.reshape(-1)
        wanted = dict(_members(want.reshape(-1)))
        for name, member in _members(flat):
            label, kind = buffer.label + name, member.dtype.name.replace("bool", "uint8")
            if kind not in KINDS:
                raise CiqError(f"cannot check {label} of type {member.dtype}; view it as integers")
            if name not in wanted:
                raise CiqError(
                    f"the reference gives {want.dtype} for {label}, which is {flat.dtype}"
                )
            values = np.ascontiguousarray(wanted[name], expected_type(kind))
            address = self._device.allocate(max(values.nbytes, 1))
            self._device.upload(address, as_bytes(values))
            offset = member.ctypes.data - flat.ctypes.data
            limits = *_limits(kind, values, asked, buffer.typical), asked.recorded
            comparison = Comparison(offset, address, len(values), kind, flat.itemsize, *limits)
            yield _Expected(buffer, label, comparison)

    def _describe(self, expected: _Expected, copy: int, index: int, poison: int) -> str:
        c, flat = expected.comparison, expected.buffer.array.reshape(-1)
        kind = dict(_members(flat[:1]))[expected.label.removeprefix(expected.buffer.label)].dtype
        start = self._memory.address(expected.buffer, copy) + c.got
        raw = self._device.download(start + index * c.stride, kind.itemsize)
        if not expected.buffer.is_input and (raw == poison).all():
            return f"value {index} was never written"
        held = expected_type(c.kind)
        want = self._device.download(c.want + index * held.itemsize, held.itemsize).view(held)[0]
        got = raw.view(kind)[0]
        return f"value {index} is {got!s}" + ("" if np.isnan(want) else f", not {want!s}")


def _is_slice(array: NDArray[Any]) -> bool:
    return isinstance(array.base, np.ndarray) and array.base.nbytes > array.nbytes


def _limits(
    kind: str, values: NDArray[Any], asked: Tolerance, typical: float | None
) -> tuple[float, float]:
    """rtol and atol. By default atol is rtol of a typical value, for sums that cancel."""
    if kind not in _RTOL:  # Integers are exact unless the user allows a whole step.
        return 0.0, float(int(asked.atol or 0))
    rtol = asked.rtol
    if rtol is None:
        rtol = _RTOL[kind] * (_FAST_MATH if asked.fast_math and kind == "float32" else 1)
    if asked.atol is not None:
        return rtol, asked.atol
    if typical is not None:
        return rtol, rtol * typical
    sample = np.abs(values[:: len(values) // 100_003 + 1].astype(float))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    # The median, since one sentinel such as -1e30 would make a mean useless.
    return rtol, rtol * float(np.median(sample)) if len(sample) else 0.0


def _widened(expected: _Expected, worst: float) -> _Expected:
    c = expected.comparison
    most = min(_MOST_WIDENING, _WIDEST_RTOL / c.rtol) if c.rtol else 1
    factor = max(1.0, min(_SPREAD_MARGIN * worst, most))
    return replace(expected, comparison=replace(c, rtol=c.rtol * factor, atol=c.atol * factor))


def as_results(returned: Any, outputs: int, kind: str = "arrays") -> list[Any]:
    """What a reference returns, as one value for each output."""
    if returned is None:
        raise CiqError("the reference must return the expected outputs, but returned None")
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(results) != outputs:
        raise CiqError(f"the reference gives {len(results)} {kind} for {outputs} outputs")
    return results


def as_output(result: Any, buffer: Buffer) -> NDArray[Any]:
    array = np.asarray(result.get() if hasattr(result, "get") else result)  # CuPy's have get.
    if array.size != buffer.array.size or array.dtype.hasobject:
        shapes = f"{array.dtype} of shape {array.shape}, not {buffer.array.shape}"
        raise CiqError(f"for {buffer.label} the reference gives {shapes}")
    return array
