"""Tune the GPU compiler to one kernel, for runtime, compile time and energy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from ciq.core.errors import CiqError
    from ciq.core.objective import Objective
    from ciq.measure.arguments import InOut, Out
    from ciq.replay.workload import Replay
    from ciq.runs.run import Run, load
    from ciq.search.ga import PoolCullGA
    from ciq.search.problem import TuningProblem
    from ciq.shipping.loading import load_kernel
    from ciq.studies.compare import compare
    from ciq.tuning import tune
    from ciq.workloads.command import Command
    from ciq.workloads.cuda_kernel import CudaKernel, Shape
    from ciq.workloads.function import Function
    from ciq.workloads.triton_kernel import TritonKernel

__all__ = [
    "CiqError",
    "Command",
    "CudaKernel",
    "Function",
    "InOut",
    "Objective",
    "Out",
    "PoolCullGA",
    "Replay",
    "Run",
    "Shape",
    "TritonKernel",
    "TuningProblem",
    "compare",
    "load",
    "load_kernel",
    "tune",
]

# Names are imported on first use, so that the command line and the workers start quickly.
_HOMES = {
    "CiqError": "core.errors",
    "Command": "workloads.command",
    "CudaKernel": "workloads.cuda_kernel",
    "Function": "workloads.function",
    "InOut": "measure.arguments",
    "Objective": "core.objective",
    "Out": "measure.arguments",
    "PoolCullGA": "search.ga",
    "Replay": "replay.workload",
    "Run": "runs.run",
    "Shape": "workloads.cuda_kernel",
    "TritonKernel": "workloads.triton_kernel",
    "TuningProblem": "search.problem",
    "compare": "studies.compare",
    "load": "runs.run",
    "load_kernel": "shipping.loading",
    "tune": "tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ciq' has no attribute {name!r}")
    return getattr(import_module(f"ciq.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
