"""Programs on the CUDA runtime, CuPy and torch, which no fake driver can serve."""

import json
import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from capture_support import PROGRAMS, equal, written

from ciq.capture.plan import Guards, Swap
from ciq.capture.recorder import capture
from ciq.capture.replay import check_replay
from ciq.ptx.names import readable
from ciq.shipping.run import environment

pytestmark = pytest.mark.gpu

LAUNCHES = {
    "structs": {"add_rows": 1},
    "variables": {"with_variables": 5},
    "attributes": {"reverse": 1, "through_shared": 1},
    "hopper": {"cluster_ranks": 1, "store_tile": 1},
    "memories": {"increment<1>": 1, "increment<2>": 1, "increment<3>": 1},
    "threads": {"increment<0>": 400},
    "graph": {"scale": 22},
}


def captured_unchanged(command, capfd):
    alone = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    capfd.readouterr()
    captured = capture(command, Path("captured"))
    assert (captured.index.exit_status, capfd.readouterr().out) == (0, alone)
    return captured


def replays(captured):
    def outcome(kernel):
        verdict = check_replay(captured, kernel, kernel.samples[0])
        return readable(kernel.name), f"{verdict.outcome} {verdict.detail}".strip()

    with ThreadPoolExecutor(4) as pool:
        return dict(pool.map(outcome, [kernel for kernel in captured.kernels if kernel.samples]))


@pytest.mark.parametrize(
    ("cudart", "parts"), [("static", list(LAUNCHES)), ("shared", ["structs", "graph"])]
)
def test_a_runtime_program_is_captured_and_replays(built, capfd, cudart, parts):
    captured = captured_unchanged([str(built[f"tour-{cudart}"]), *parts], capfd)
    launches = {name: count for part in parts for name, count in LAUNCHES[part].items()}
    assert {readable(kernel.name): kernel.launches for kernel in captured.kernels} == launches
    if launches.pop("increment<3>", None):
        assert "pinned host memory" in captured.kernel("increment<3>").obstacle
    assert replays(captured) == dict.fromkeys(launches, "same")


@pytest.mark.alone
def test_times_are_those_of_kernels_that_watch_the_clock(built):
    captured = capture([str(built["tour-static"]), "timed"], Path("captured"))
    seconds = {use.shape.grid[0]: use.seconds for use in captured.kernel("spin").shapes}
    assert seconds == {1: pytest.approx(0.02, rel=0.05), 2: pytest.approx(0.04, rel=0.35)}


def test_a_runtime_program_is_swapped_where_the_guards_hold(built):
    program = str(built["tour-static"])
    entry = {"directory": ".", "file": "tour.cu", "arguments": ["nvcc", "-o", program]}
    Path("commands.json").write_text(json.dumps([entry]))
    captured = capture([program, "plain"], Path("captured"), compile_commands=Path("commands.json"))
    kernel = captured.kernel("scale")
    assert kernel.tunable_from == "source"
    original, replacement = (
        captured.code(kernel.code.image),
        built["replacement.cubin"].read_bytes(),
    )
    guards = Guards(equal(8, struct.pack("i", 3)) | {0: (15, 0)})
    swaps = written([Swap("scale", original, kernel.arch, replacement, guards)])
    variables = {**os.environ, **environment(swaps)}
    done = subprocess.run(
        [program, "plain", "graph"], env=variables, capture_output=True, text=True
    )

    plain = graph = np.arange(1 << 16, dtype=np.uint32) % 97
    for launch in range(10):
        plain = plain * 3 + 2 if launch < 7 else plain * 5 + 1
    for launch in range(22):
        graph = graph * 3 + 2 if launch < 20 else graph * 5 + 1
        graph[1000:1100], graph[:10] = graph[:100], 0x01010101
    powers = np.uint32(31) ** np.arange(1 << 16, dtype=np.uint32)[::-1]
    assert done.stdout == f"plain {plain @ powers}\ngraph {graph @ powers}\n"
    assert "swapped in 7 launches and 1 graph nodes; 4 did not match" in done.stderr


def test_cupy(capfd):
    captured = captured_unchanged([sys.executable, str(PROGRAMS / "with_cupy.py")], capfd)
    kernel = captured.kernel("triple")
    assert (kernel.launches, kernel.tunable_from) == (5, "source")
    assert "void triple" in kernel.code.source.source
    assert set(replays(captured).values()) == {"same"}


def test_torch(capfd):
    pytest.importorskip("torch")
    captured = captured_unchanged([sys.executable, str(PROGRAMS / "with_torch.py")], capfd)
    products = [each for each in captured.kernels if "NVIDIA's (libcublas" in (each.obstacle or "")]
    assert max(kernel.launches for kernel in products) == 8
    assert all(kernel.seconds for kernel in captured.kernels)
