"""Sending `@triton.jit` functions to a worker.

They go by value, with their source and the globals that it names. So a worker imports neither the
user's module nor torch, and a kernel may be defined in a script or a notebook.
"""

import ast
import io
import sys
from types import BuiltinFunctionType, FunctionType
from typing import Any

import cloudpickle

from ciq.core.errors import CiqError, describe
from ciq.kernels.triton.internals import JITCallable, portable_fields, restore
from ciq.kernels.triton.reach import globals_of, is_tritons


def dumps(value: Any) -> bytes:
    """For `pickle.loads`."""
    file = io.BytesIO()
    try:
        Pickler(file).dump(value)
    except Exception as error:
        raise CiqError(
            f"the kernel cannot be sent to a worker process ({describe(error)})"
        ) from None
    return file.getvalue()


class Attributes:
    """Stands for an object that cannot be pickled, such as a `torch.finfo`, with the attributes
    that the source names. Any other use of it is an error, and never other code."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)

    def _refuse(self, *_: Any) -> Any:
        raise TypeError("only the attributes of this object can be sent to a worker process")

    __bool__ = __eq__ = __str__ = _refuse
    __hash__ = object.__hash__


class Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, protocol: int | None = None) -> None:
        super().__init__(file, protocol)
        self._attributes: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, JITCallable):
            reduced = super().reducer_override(value)
            return self._stand_in(value) if reduced is NotImplemented else reduced
        home, own_name = sys.modules.get(value.__module__), value.__name__
        if is_tritons(value) and getattr(home, own_name, None) is value:
            return getattr, (home, own_name)
        nodes = ast.walk(value.parse())
        self._attributes |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        state = portable_fields(value), globals_of(value), value.fn.__code__.co_filename
        return object.__new__, (type(value),), state, None, None, _restore

    def _stand_in(self, value: Any) -> Any:
        by_name = isinstance(value, type | FunctionType | BuiltinFunctionType)
        if by_name or type(value) in self.dispatch_table:
            return NotImplemented
        try:
            return value.__reduce_ex__(self.proto)
        except TypeError:
            named = {n: getattr(value, n) for n in sorted(self._attributes) if hasattr(value, n)}
            if not named:
                raise
            return Attributes, (named,)


def _restore(function: JITCallable, state: tuple[dict[str, Any], dict[str, Any], str]) -> None:
    fields, used, file = state
    raw: FunctionType = fields["fn"]
    raw.__code__ = raw.__code__.replace(co_filename=file)  # It is in the text of an assert.
    # Triton also looks up names that only annotations hold, and that Python's code does not.
    raw.__globals__.update({n: v for n, v in used.items() if n not in raw.__code__.co_freevars})
    restore(function, fields)
