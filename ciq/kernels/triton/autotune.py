"""The configs of `triton.autotune`, and which of them it would try for a call."""

import copy
import inspect
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ciq.acf.triton_values import is_parameter
from ciq.core.errors import describe
from ciq.core.space import spelling
from ciq.kernels.description import Parameters
from ciq.kernels.triton.call import Layers
from ciq.kernels.triton.constants import unwrapped
from ciq.kernels.triton.internals import Config, most_promising
from ciq.kernels.triton.outline import may_pipeline_deeper

_FIELDS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_MOST_STAGES = 8


def completed(layers: Layers, configs: Iterable[Any]) -> list[Parameters]:
    """Each config, with a value for every name that any of autotune's has."""
    found = [config.all_kwargs() for config in configs]
    defaults = {each.name: each.default for each in layers.function.params if each.has_default}
    names = dict.fromkeys(
        name for each in (*(c.all_kwargs() for c in layers.configs), *found) for name in each
    )
    return [{n: unwrapped(each.get(n, defaults.get(n))) for n in names} for each in found]


def values(configs: list[Parameters]) -> dict[str, list[Any]]:
    """The values of each name, the first config's first."""
    listed = {
        name: list({spelling(config.get(name)): config.get(name) for config in configs}.values())
        for name in (configs[0] if configs else ())
    }
    return {name: each for name, each in listed.items() if (name, each) != ("num_ctas", [1])}


def neighbours(
    kernel: Any, name: str, values: list[Any], constants: Collection[Any] = ()
) -> list[Any]:
    """The values that lie a step beside these. An author who keeps to one warp or one stage may
    count on it, so those get none."""
    whole = [value for value in values if type(value) is int and value > 0]
    if name in ("num_warps", "num_stages") and max(whole, default=0) < 2:
        return []
    if name == "num_stages":
        most = _MOST_STAGES if may_pipeline_deeper(kernel, constants) else max(whole)
        near = {n + step for n in whole for step in (-1, 1) if 1 <= n + step <= most}
    else:
        near = {2 * n for n in whole} | {n // 2 for n in whole if n % 2 == 0}
    return sorted(n for n in near - {*whole} if is_parameter(name, n))


class Pruning:
    """`prune_configs_by`, for one call.

    `given` has the call's arguments, and `by_keyword` says whether it names them. `forbids` says
    whether `kept` has found an `early_config_prune` that works.
    """

    def __init__(self, layers: Layers, given: Mapping[str, Any], by_keyword: bool) -> None:
        self._layers, self._given, self._by_keyword = layers, dict(given), by_keyword
        self._names = {name for config in layers.configs for name in config.all_kwargs()}
        self._answers: dict[str, bool] = {}
        self.forbids = False

    def kept(self, parameters: Parameters, notes: list[str]) -> list[Parameters]:
        """What autotune would time. `parameters` has those of the call that are no config's."""
        configs = self._layers.configs
        try:
            arguments = self._arguments(parameters)
            configs = self._valid(arguments)
            self.forbids = bool(self._layers.autotuner.early_config_prune)
            best = configs and most_promising(self._layers.autotuner, configs, arguments)
            configs = [config for config in configs if any(config is each for each in best)]
        except Exception as error:  # Many ask for a GPU, which a search may do without.
            which = "perf_model" if self.forbids else "pruning"
            notes.append(f"autotune's {which} is not used, since it raised {describe(error)}")
        return completed(self._layers, configs)

    def allows(self, parameters: Parameters) -> bool:
        """Whether `early_config_prune` would keep these, if they were one more config."""
        if (key := spelling(parameters)) not in self._answers:
            own = {name: value for name, value in parameters.items() if name in self._names}
            fields = {name: own.pop(name) for name in _FIELDS if name in own}
            config = Config({n: v for n, v in own.items() if v is not None}, **fields)
            wanted = completed(self._layers, [config])[0]
            try:
                valid = completed(self._layers, self._valid(self._arguments(parameters), config))
            except Exception:  # It was written for autotune's configs, and this is none of them.
                valid = []
            self._answers[key] = any(
                all(spelling(each[name]) == spelling(wanted[name]) for name in wanted)
                for each in valid
            )
        return self._answers[key]

    def _arguments(self, parameters: Parameters) -> dict[str, Any]:
        arguments = self._given | {n: v for n, v in parameters.items() if n not in self._names}
        for name, heuristic in self._layers.heuristics[: self._layers.outer_heuristics]:
            arguments[name] = heuristic(dict(arguments))
        return arguments

    def _valid(self, arguments: dict[str, Any], *more: Any) -> list[Any]:
        configs = [*map(_copied, self._layers.configs), *more]  # Some functions edit them.
        if not (prune := self._layers.autotuner.early_config_prune):
            return configs
        named = {n: v for n, v in arguments.items() if self._by_keyword or n not in self._given}
        takes = inspect.signature(prune).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in takes.values()):
            named = {name: value for name, value in named.items() if name in takes}
        return list(prune(configs, dict(arguments), **named))


def _copied(config: Any) -> Any:
    other = copy.copy(config)
    other.kwargs = dict(config.kwargs)
    return other
