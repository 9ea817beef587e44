"""A Triton kernel that launches the machine code of its ACFs.

Triton's own `run` specialises each call and launches. Only its compile step is replaced, in a
private copy of the function. So the user's function, Triton's settings and its cache on disk stay
as they are.
"""

import math
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from operator import itemgetter
from typing import Any, NamedTuple

from ciq.acf.staleness import TunedTriton
from ciq.acf.triton_values import LAUNCH_OPTIONS, OWN
from ciq.controls import integers
from ciq.controls.keys import by_site
from ciq.core.errors import CiqError
from ciq.kernels.triton import constants, internals, versions
from ciq.kernels.triton.call import Layers
from ciq.kernels.triton.internals import KernelInterface, Replica
from ciq.shipping import triton_op
from ciq.shipping.triton_build import launchable, parameters_of, shown

_MOST_ROUTES = 4096


class Choice:
    """One ACF. It passes the parameters `passed`, and the call must pass those that are `asked`."""

    def __init__(self, tuned: TunedTriton, layers: Layers) -> None:
        if layers.function.__name__ != tuned.target.kernel:
            kernels = f"{tuned.target.kernel}, not {layers.function.__name__}"
            raise CiqError(f"{tuned.name} is for the kernel {kernels}")
        self.name, self.config, self.sizes = tuned.name, tuned.acf.config, tuned.target.sizes or {}
        self.passed, self.asked = parameters_of(tuned, layers, {})
        self.parameters = self.passed | {name: held[OWN] for name, held in self.asked.items()}
        if computed := self.guarded & {*dict(layers.heuristics), *self.parameters}:
            raise CiqError(f"{tuned.name} assumes {min(computed)}, which the call does not pass")
        self.run = _wrapped(layers, Replica.of(layers.function, partial(launchable, tuned)))

    @property
    def guarded(self) -> set[str]:
        return set(by_site(self.config, integers.VALUE))

    def conflict(self, given: Mapping[str, Any]) -> str | None:
        """A tuned option replaces the call's. A constant does not, since the call's grid may have
        been computed from its own, and nor does an option that changes results."""
        for name, held in self.asked.items():
            if name not in given or not constants.matches(name, given[name], held):
                return (
                    f"{self.name} was tuned with {shown(name, held)}, which ciq does not take "
                    "from a file; pass that value in the call"
                )
        for name, value in self.passed.items():
            if name not in LAUNCH_OPTIONS and given.get(name, value) != value:
                return (
                    f"{self.name} was tuned with {name}={value!r}, but the call passes "
                    f"{given[name]!r}; leave it out, and make the grid a function of it"
                )
        return None

    def added(self, given: Mapping[str, Any], positional: Sequence[str]) -> dict[str, Any]:
        replaced = LAUNCH_OPTIONS.keys() - {*positional}
        return {n: value for n, value in self.passed.items() if n not in given or n in replaced}

    def distance(self, given: Mapping[str, Any]) -> float:
        """From a call's sizes to the nearest that were tuned, in doublings."""
        return sum(
            min(abs(math.log2((abs(given[name]) + 1) / (abs(size) + 1))) for size in sizes)
            for name, sizes in self.sizes.items()
            if sizes and isinstance(given.get(name), int)
        )


class _Step(NamedTuple):
    """One way to launch a call. `choice` numbers the ACF whose parameters it has."""

    run: Callable[..., Any]
    added: dict[str, Any]
    choice: int


class _Route(NamedTuple):
    """The tuned ways to try for a call, and what to do if none fits.

    `miss` says which guard it fails, and `conflict` which tuned constant it contradicts. It
    `replaces` if an ACF sets an option that the call passes.
    """

    steps: list[_Step]
    untuned: _Step | None
    miss: str | None
    conflict: str | None
    replaces: bool


class _Form(NamedTuple):
    """For calls that pass the same names in the same way: what decides their route.

    Triton is much quicker with arguments by position, which makes up for the time spent here. So
    `moved` gives those of the named ones that can go by position, and `left` names the others.
    """

    positional: Callable[[Any], Any]
    named: Callable[[Any], Any]
    routes: dict[Any, _Route]
    moved: Callable[[Any], Any] | None
    left: list[str]


class TunedKernel(KernelInterface):
    """Launch it as `kernel[grid](...)`. `parameters` holds the first ACF's, which it passes itself,
    but for free text and objects that only the ACF has: the call must pass those.

    With `fallback`, a launch that no ACF fits warns, and goes to the untuned `kernel`. `untuned`
    counts the launches that have run no ACF's code, by their reason.
    """

    def __init__(self, acfs: Sequence[TunedTriton], kernel: Any, fallback: bool) -> None:
        self.layers = layers = Layers.of(kernel)
        self.choices = [Choice(tuned, layers) for tuned in acfs]
        self.parameters = self.choices[0].parameters
        self.untuned: Counter[str] = Counter()
        if doubt := versions.untested(internals.VERSION):
            warnings.warn(doubt, stacklevel=3)
        self._original = kernel if fallback else None
        self._bare = _wrapped(layers, layers.function)
        self._forms: dict[tuple[Any, ...], _Form] = {}
        self._watched = {n for c in self.choices for n in (*c.guarded, *c.parameters)}
        self._watched -= LAUNCH_OPTIONS.keys()
        self._watched |= {
            name for c in self.choices[: len(acfs) * (len(acfs) > 1)] for name in c.sizes
        }
        first, *others = ({n: c.passed.get(n) for n in self._watched} for c in self.choices)
        self._differing = {n for n in first for other in others if other[n] != first[n]}
        self.traced = triton_op.Traced(self)

    def __getitem__(self, grid: Any) -> Any:
        if triton_op.is_tracing():
            return partial(self.traced.launch, grid)
        return partial(self.launch, grid, False)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if triton_op.is_tracing():
            return self.traced.launch(grid, *args, **kwargs)
        return self.launch(grid, warmup, *args, **kwargs)

    def launch(self, grid: Any, warmup: bool, /, *args: Any, **kwargs: Any) -> Any:
        """`grid` may also be `Grids`."""
        try:
            positional, named, routes, moved, left = self._forms[len(args), *kwargs]
            route = routes[positional(args), named(kwargs)]
        except (KeyError, TypeError):
            route, moved = self._route(args, kwargs), None
        if self._differing and not (callable(grid) or type(grid) is triton_op.Grids):
            self._require_constants(args, kwargs)
        refusal, first, rest = None, args, kwargs
        if moved:
            first, rest = args + moved(kwargs), {name: kwargs[name] for name in left}
        for run, added, choice in route.steps:
            try:
                own = grid[choice] if type(grid) is triton_op.Grids else grid
                if route.replaces:
                    return run(*first, grid=own, warmup=warmup, **rest | added)
                return run(*first, grid=own, warmup=warmup, **rest, **added)  # One copy fewer.
            except CiqError as error:
                refusal = refusal or error
        return self._launch_untuned(route, refusal, grid, warmup, args, kwargs)

    def _launch_untuned(
        self,
        route: _Route,
        refusal: CiqError | None,
        grid: Any,
        warmup: bool,
        args: Any,
        kwargs: Any,
    ) -> Any:
        step, is_traced = route.untuned, type(grid) is triton_op.Grids
        if (self._original is None and not route.miss) or (is_traced and not step):
            raise refusal or CiqError(route.conflict)
        # A graph's grids are for the ACFs, and so may be one that autotune could not adapt.
        is_bound = is_traced or (step and self.layers.autotuner and not callable(grid))
        if self._original is not None and not is_bound:
            given = {*self.layers.function.arg_names[: len(args)], *kwargs}
            given |= {name for config in self.layers.configs for name in config.all_kwargs()}
            lacking = {n: v for n, v in self.choices[0].passed.items() if n not in given}
            step = _Step(self._original.run, lacking, 0)
        assert step is not None
        reason = route.miss or str(refusal or route.conflict)
        self.untuned[reason] += 1
        if self.untuned[reason] == 1:
            warnings.warn(f"{reason}; the untuned kernel is launched", stacklevel=_callers_level())
        own = grid[step.choice] if is_traced else grid
        return step.run(*args, grid=own, warmup=warmup, **kwargs | step.added)

    def _route(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Route:
        function = self.layers.function
        positional = function.arg_names[: len(args)]
        given = dict(zip(positional, args, strict=False)) | dict(kwargs)
        known = {each.name: each.default for each in function.params if each.has_default} | given
        conflicts = [choice.conflict(given) for choice in self.choices]
        fitting = [at for at, conflict in enumerate(conflicts) if not conflict]
        misses = {at: integers.unmet(self.choices[at].config, known) for at in fitting}
        steps = [
            _Step(self.choices[at].run, self.choices[at].added(given, positional), at)
            for at in sorted(fitting, key=lambda at: self.choices[at].distance(known))
        ]
        route = _Route(
            [step for step in steps if not misses[step.choice]],
            steps[0]._replace(run=self._bare) if steps else None,
            next(
                (f"{self.choices[at].name} is for {miss}" for at, miss in misses.items() if miss),
                None,
            ),
            next(filter(None, conflicts), None),
            any(step.added.keys() & kwargs.keys() for step in steps),
        )
        form = self._forms.setdefault((len(args), *kwargs), self._form(len(args), [*kwargs]))
        if len(form.routes) >= _MOST_ROUTES:
            form.routes.clear()
        with suppress(TypeError):  # A constant that has no hash is looked at each time.
            form.routes[form.positional(args), form.named(kwargs)] = route
        return route

    def _form(self, count: int, named: list[str]) -> _Form:
        """An argument that has an option's name sets the option too, but only if it is named."""
        names, movable = self.layers.function.arg_names, {*named} - internals.OPTION_NAMES
        moved = [*takewhile(movable.__contains__, names[count:])]
        return _Form(
            _getter([at for at, name in enumerate(names[:count]) if name in self._watched]),
            _getter([name for name in named if name in self._watched]),
            {},
            itemgetter(*moved) if len(moved) > 1 else None,
            [name for name in named if name not in moved],
        )

    def _require_constants(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if open_ := self._differing - {*self.layers.function.arg_names[: len(args)], *kwargs}:
            raise CiqError(f"the ACFs differ in {min(open_)}, so the grid must be a function of it")


def _getter(places: list[Any]) -> Callable[[Any], Any]:
    return itemgetter(*places) if places else type


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside this file, for the caller of this function."""
    level = 1
    while sys._getframe(level).f_code.co_filename == __file__:
        level += 1
    return level


def _wrapped(layers: Layers, function: Any) -> Callable[..., Any]:
    """A function's `run`, inside the kernel's heuristics and its config's `pre_hook`."""
    if not (layers.heuristics or layers.hooks.of_configs):
        return function.run
    outer, inner = (
        layers.heuristics[: layers.outer_heuristics],
        layers.heuristics[layers.outer_heuristics :],
    )
    hooks = {hook for _, _, hook in layers.hooks.of_configs}

    def run(*args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        given = dict(zip(function.arg_names, args, strict=False))
        for name, heuristic in outer:
            kwargs[name] = heuristic(given | kwargs)
        if hooks and not warmup:
            hook = layers.hooks.for_launch(given | kwargs) if len(hooks) > 1 else next(iter(hooks))
            if hook:
                hook(given | kwargs)
        for name, heuristic in inner:
            kwargs[name] = heuristic(given | kwargs)
        return function.run(*args, grid=grid, warmup=warmup, **kwargs)

    return run
