"""Any Python function as a workload."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from ciq.core.errors import CiqError, TrialError, unknown
from ciq.core.hashing import digest
from ciq.core.objective import Objective, Objectives, as_objectives
from ciq.core.space import Config, Space, parameter, plain
from ciq.core.workload import Build, BuildAll, Job, Shipment
from ciq.workloads.constraints import Constraint, all_of


class Function:
    """Tune `fn(config)`, where `config` is a dict with one value for each name in `space`.

    `fn` returns a number, a sequence in the order of `objectives`, or a dict by objective. It runs
    in a worker process, and may be a lambda or a notebook's function. The first value of each
    parameter is its default. Each of `constraints` takes a config and says whether it is allowed.
    """

    def __init__(
        self,
        fn: Callable[[dict[str, Any]], Any],
        space: Mapping[str, Iterable[Any]],
        objectives: Objectives = "cost",
        *,
        constraints: Iterable[Constraint] = (),
    ) -> None:
        if not callable(fn):
            raise CiqError(f"Function needs a function to call, not {fn!r}")
        if not isinstance(space, Mapping) or not space:
            raise CiqError("space must be a dict that gives the values of at least one parameter")
        self._fn = fn
        controls = tuple(parameter(name, values) for name, values in space.items())
        self._space = Space(controls, all_of(constraints))
        self._objectives = as_objectives(objectives)

    def prepare(self, objectives: Objectives | None, scratch: Path) -> Job:
        own = {objective.name: objective for objective in self._objectives}
        chosen = []
        for objective in self._objectives if objectives is None else as_objectives(objectives):
            if objective.name not in own:
                raise unknown("objective", objective.name, own)
            bare = objective == Objective(objective.name)
            chosen.append(own[objective.name] if bare else objective)
        return _FunctionJob(_Caller(self._fn, tuple(own)), self._space, tuple(chosen))


@dataclass(frozen=True)
class _Caller:
    fn: Callable[[dict[str, Any]], Any]
    names: tuple[str, ...]

    def build(self, config: Config, fresh: bool) -> Build:
        result = self.fn(config)
        if isinstance(result, Mapping):
            if missing := [name for name in self.names if name not in result]:
                raise TrialError("error", f"the function's result has no {missing[0]!r}")
            values = [result[name] for name in self.names]
        elif isinstance(result, list | tuple) or getattr(result, "ndim", 0) > 0:
            values = list(result)
        else:
            values = [result]
        if len(values) != len(self.names):
            count = f"{len(values)} values for {len(self.names)} objectives"
            raise TrialError("error", f"the function returned {count}")
        return Build({n: _number(n, v) for n, v in zip(self.names, values, strict=True)})


def _number(name: str, value: Any) -> float:
    try:
        if not isinstance(value, str | bytes) and math.isfinite(value):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise TrialError("error", f"the function returned {value!r:.100} for {name!r}")


class _FunctionJob(Job):
    def __init__(self, caller: _Caller, space: Space, objectives: tuple[Objective, ...]) -> None:
        self.name = getattr(caller.fn, "__name__", type(caller.fn).__name__).strip("<>")
        self.objectives = objectives
        self.builder = caller
        self.notes = []
        self.built_objectives = frozenset(objective.name for objective in objectives)
        self._space = space
        self._code = digest(*_fingerprint(caller.fn, set()))

    def discover(self, build_all: BuildAll) -> Space:
        return self._space

    def identity(self) -> dict[str, Any]:
        return {"kind": "function", "name": self.name, "code": self._code}

    def ship(self, space: Space, config: Config, build: Build) -> Shipment:
        target = {"kind": "function", "name": self.name}
        return Shipment({"target": target, "parameters": plain(config)})


def _fingerprint(value: Any, visited: set[int]) -> list[str | bytes]:
    """What tells one function from another, and is the same in every process.

    That is its code, and the constants and the functions of its own module that it refers to.
    """
    if value is None or isinstance(value, bool | int | float | str | bytes):
        return [repr(value)]
    parts: list[Any]
    if isinstance(value, tuple):
        parts = list(value)
    elif isinstance(value, frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, tuple(sorted(value.keywords.items()))]
    elif isinstance(value, FunctionType) and id(value) not in visited:
        visited.add(id(value))
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        home = value.__module__
        own = [v for v in used if not hasattr(v, "__module__") or v.__module__ == home]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [value.__code__, value.__defaults__, *own, *cells]
    else:
        return [type(value).__qualname__]
    return [piece for part in parts for piece in _fingerprint(part, visited)]
