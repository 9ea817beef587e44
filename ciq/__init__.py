"""Tune the GPU compiler to one kernel, for runtime, compile time and energy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ciq.core.version import __version__ as __version__

if TYPE_CHECKING:
    from ciq.core.errors import CiqError as CiqError
    from ciq.core.objective import Objective as Objective
    from ciq.core.only_if import only_if as only_if
    from ciq.kernels.captured.kernel import CapturedKernel as CapturedKernel
    from ciq.kernels.cuda.description import Shape as Shape
    from ciq.kernels.cuda.kernel import CudaKernel as CudaKernel
    from ciq.kernels.triton.kernel import TritonKernel as TritonKernel
    from ciq.measure.pointers import At as At
    from ciq.measure.pointers import InOut as InOut
    from ciq.measure.pointers import Out as Out
    from ciq.measure.tiled import TensorMap as TensorMap
    from ciq.search.ga import PoolCullGA as PoolCullGA
    from ciq.search.operators import Breeding as Breeding
    from ciq.search.operators import FirstSample as FirstSample
    from ciq.search.operators import Mutation as Mutation
    from ciq.search.surrogate import Surrogate as Surrogate
    from ciq.shipping.rebuild import load_kernel as load_kernel
    from ciq.studies.compare import compare as compare
    from ciq.tuning.problem import TuningProblem as TuningProblem
    from ciq.tuning.tune import tune as tune
    from ciq.tuning.tuner import Tuner as Tuner
    from ciq.views.run import Run as Run
    from ciq.views.run import load as load
    from ciq.workloads.command import Command as Command
    from ciq.workloads.function import Function as Function
    from ciq.workloads.replay.workload import Replay as Replay

# Names are imported on first use, so that the command line and the workers start quickly.
_HOMES = {
    "At": "measure.pointers",
    "Breeding": "search.operators",
    "CapturedKernel": "kernels.captured.kernel",
    "CiqError": "core.errors",
    "Command": "workloads.command",
    "CudaKernel": "kernels.cuda.kernel",
    "FirstSample": "search.operators",
    "Function": "workloads.function",
    "InOut": "measure.pointers",
    "Mutation": "search.operators",
    "Objective": "core.objective",
    "Out": "measure.pointers",
    "PoolCullGA": "search.ga",
    "Replay": "workloads.replay.workload",
    "Run": "views.run",
    "Shape": "kernels.cuda.description",
    "Surrogate": "search.surrogate",
    "TensorMap": "measure.tiled",
    "TritonKernel": "kernels.triton.kernel",
    "Tuner": "tuning.tuner",
    "TuningProblem": "tuning.problem",
    "compare": "studies.compare",
    "load": "views.run",
    "load_kernel": "shipping.rebuild",
    "only_if": "core.only_if",
    "tune": "tuning.tune",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ciq' has no attribute {name!r}")
    return getattr(import_module(f"ciq.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
