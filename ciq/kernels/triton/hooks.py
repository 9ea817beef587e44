"""What `triton.autotune` does to a kernel's arguments before it launches it."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ciq.core.errors import CiqError, describe
from ciq.core.space import spelling
from ciq.kernels.triton.constants import unwrapped
from ciq.kernels.triton.internals import TensorDescriptor

Hook = Callable[..., Any]


@dataclass(frozen=True)
class Hooks:
    """`of_configs` has each config's values, the names of its constants and its `pre_hook`, if any
    config has one. The rest is the autotuner's own, which it runs only around its timings."""

    of_configs: tuple[tuple[dict[str, Any], tuple[str, ...], Hook | None], ...] = ()
    zeroed: tuple[str, ...] = ()
    restored: tuple[str, ...] = ()
    own: Hook | None = None

    @classmethod
    def of(cls, tuner: Any) -> "Hooks":
        if not tuner:
            return cls()
        each = tuple((c.all_kwargs(), tuple(c.kwargs), c.pre_hook) for c in tuner.configs)
        return cls(
            each if any(hook for _, _, hook in each) else (),
            tuple(tuner.reset_to_zero),
            tuple(tuner.restore_value),
            tuner.pre_hook if tuner.user_defined_pre_hook else None,
        )

    def candidates(self, parameters: Mapping[str, Any]) -> list[Hook | None]:
        """The hook of all configs, or else those of the configs with these constants, the closest
        first. With none, it is not known what a launch needs."""

        def same(values: Mapping[str, Any], name: str) -> bool:
            return spelling(unwrapped(values[name])) == spelling(parameters.get(name))

        if len(hooks := {hook for _, _, hook in self.of_configs}) < 2:
            return [*hooks] or [None]
        fitting = [c for c in self.of_configs if all(same(c[0], name) for name in c[1])]
        fitting.sort(key=lambda config: not all(same(config[0], name) for name in config[0]))
        return [hook for _, _, hook in fitting]

    def for_launch(self, parameters: Mapping[str, Any]) -> Hook | None:
        if not (found := self.candidates(parameters)):
            raise CiqError("autotune's configs differ in pre_hook, and none has these constants")
        return found[0]

    def applied(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments after their config's hook, which gets copies of tensor descriptors."""
        if not (hook := self.for_launch(arguments)):
            return dict(arguments)
        own = {n: copy.copy(v) if type(v) is TensorDescriptor else v for n, v in arguments.items()}
        _call(hook, dict(own))
        return own

    def prepare(self, arguments: Mapping[str, Any]) -> Iterator[str]:
        """Change the tensors as any candidate needs them, and name those that are changed."""
        tensors = {n: getattr(v, "base", v) for n, v in arguments.items()}
        # One from inference mode counts no changes, and torch lets no hook change it here.
        counted = (n for n, t in tensors.items() if not getattr(t, "is_inference", lambda: True)())
        before = {name: tensors[name]._version for name in counted}  # noqa: SLF001
        if self.own:
            _call(self.own, dict(arguments), reset_only=True)
        for name in self.zeroed if not self.own else ():
            _call(lambda tensor: tensor is None or tensor.zero_(), tensors.get(name))
        for values in {hook: values for values, _, hook in self.of_configs if hook}.values():
            self.applied({**arguments, **{n: unwrapped(value) for n, value in values.items()}})
        return (name for name in before if tensors[name]._version != before[name])  # noqa: SLF001


def _call(hook: Hook, *arguments: Any, **keywords: Any) -> None:
    try:
        hook(*arguments, **keywords)
    except Exception as error:
        raise CiqError(f"autotune's pre_hook raised {describe(error)}") from error
