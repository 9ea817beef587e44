"""The workload of `ciq demo`, and a model for your own."""

from pathlib import Path
from typing import Any

import numpy as np

import ciq


def inputs(rng: np.random.Generator) -> list[Any]:
    x = rng.random((8192, 8192), np.float32) - 0.5
    return [x, rng.random(8192, np.float32), ciq.Out(np.empty_like(x)), np.int32(8192)]


workload = ciq.CudaKernel(
    Path(__file__).with_name("rmsnorm.cu"),
    "rmsnorm",
    grid=(8192,),
    block=(256,),
    args=inputs,
    assume=["no_alias"],
)
