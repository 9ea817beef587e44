"""The user's arguments for a Triton kernel: making them, and laying them out for the GPU."""

import io
import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from ciq.core.errors import CiqError
from ciq.kernels.triton import pickling
from ciq.measure.arguments import Arguments, Signature
from ciq.measure.case import Case
from ciq.measure.pointers import InOut, Out

try:
    import torch
except ImportError as error:
    raise CiqError(f"a Triton kernel's arguments need torch ({error})") from None

from ciq.measure.tensors import TensorArguments


def make(inputs: Any, seed: int) -> Any:
    """Call `args`. Torch's generator on the CPU has the seed too, but only meanwhile."""
    if not callable(inputs):
        return inputs
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            return inputs(np.random.default_rng(seed))
        except Exception as error:
            raise CiqError(f"args raised {error!r}") from error


def unmarked(value: Any, copy: bool = False) -> Any:
    """Arguments without their marks. With `copy`, those that were marked are copies."""
    if isinstance(value, Out | InOut):
        return _cloned(value.array) if copy else value.array
    if isinstance(value, Mapping):
        return {name: unmarked(member, copy) for name, member in value.items()}
    if isinstance(value, list | tuple):
        members = [unmarked(member, copy) for member in value]
        return getattr(value, "_make", type(value))(members)
    return value


def _cloned(value: Any) -> Any:
    return (
        replace(value, base=value.base.clone()) if hasattr(value, "block_shape") else value.clone()
    )


def holds_the_gpu() -> bool:
    return bool(torch.cuda.is_initialized())


class Saved:
    """Fixed arguments, as an `args` function. Plain pickle would part tensors that overlap."""

    def __init__(self, given: Any) -> None:
        file, module = io.BytesIO(), SimpleNamespace(__name__="", Pickler=pickling.Pickler)
        try:
            torch.save(given, file, pickle_module=module, pickle_protocol=pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            raise CiqError(f"args cannot be sent to a worker process ({error!r})") from None
        self._data = file.getvalue()

    def __call__(self, rng: Any) -> Any:
        return torch.load(io.BytesIO(self._data), weights_only=False)


def as_laid_out(*arrays: Any) -> list[Any]:
    """The reference that the bench calls: a TritonCase's arguments already hold the answer."""
    return list(arrays)


@dataclass(frozen=True)
class TritonCase(Case):
    """`call` has the layers and the default parameters, pickled. `key` is their variant's."""

    call: bytes
    capability: int
    key: str
    scratch: int
    reference: Callable[..., Any] | None
    no_alias: bool

    def arguments(self, signature: Signature, seed: int) -> Arguments:
        torch.manual_seed(seed)  # On the GPU too. This process is ciq's own.
        (layers, parameters), given = pickle.loads(self.call), make(self.inputs, seed)
        marked = layers.by_name(given)
        self._mark(marked, layers.prepared(unmarked(marked) | parameters), layers.hooks.restored)
        variant, bound = layers.bind(unmarked(marked) | parameters, self.capability)
        if variant.key != self.key:
            raise CiqError(
                "args gave arguments that Triton specialises otherwise than its first ones; "
                "only values may change from call to call, not sizes, types or alignment"
            )
        values = [marked.get(name, value) for name, value in bound.items()]
        arguments = TensorArguments(variant.passed(values), self.scratch, self.no_alias)
        if self.reference:
            named = isinstance(given, Mapping)
            plain = unmarked(
                marked if named else list(marked.values()), copy=True
            )  # The reference may work in place.
            try:
                if named:
                    result = self.reference(**{n: v for n, v in plain.items() if n in bound})
                else:
                    result = self.reference(*plain)
            except Exception as error:
                raise CiqError(f"the reference raised {error!r}") from error
            arguments.values = arguments.laid_out(result)
            torch.cuda.empty_cache()
        return arguments

    def _mark(self, marked: dict[str, Any], prepared: set[str], restored: Iterable[str]) -> None:
        """What a hook has prepared is an input. Without a reference, it needs no mark."""
        for name in marked.keys() & {*prepared, *restored}:
            value = marked[name]
            if isinstance(value, Out) and name in prepared:
                marked[name] = InOut(value.array)
            elif not (self.reference or value is None or isinstance(value, Out | InOut)):
                marked[name] = InOut(value)
