"""A real Ray cluster of several nodes, on loopback."""

import importlib.util
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import pytest
from loopback import loopback_cluster
from search_support import SPACE, course, tune, two_bowls
from test_several_gpus import WORK, environment, kernel

import ciq
from ciq.execution.measurers import MeasurerPool
from ciq.tuning import rounds

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra ray")


@pytest.fixture(scope="module")
def head():
    handler = signal.getsignal(signal.SIGTERM)
    with loopback_cluster() as cluster:
        yield cluster
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def cluster(head):
    yield head
    for node in list(head.worker_nodes):
        head.remove_node(node, allow_graceful=False)
    head.wait_for_nodes()


def add_node(cluster, env=(), **resources):
    with mock.patch.dict(os.environ, env):
        return cluster.add_node(**resources)


def when(condition, action):
    def wait():
        deadline = time.monotonic() + 120
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.01)
        action()

    thread = threading.Thread(target=wait, daemon=True)
    thread.start()
    return thread


def alive(pid):
    try:
        return "Z" not in Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return False


def test_a_search_that_loses_a_node_ends_as_on_one_machine(cluster, tmp_path, monkeypatch):
    Path("my_costs.py").write_text("def offset(): return 100\n")
    monkeypatch.syspath_prepend(tmp_path)
    import my_costs

    def cost(config):
        Path(tmp_path, f"worker {os.getpid()}").touch()
        if os.environ.get("DOOMED") and Path(tmp_path, "worked").exists():
            Path(tmp_path, "stuck").touch()
            time.sleep(600)
        if os.environ.get("DOOMED"):
            Path(tmp_path, "worked").touch()
        elif os.environ.get("SAFE") and not Path(tmp_path, "stuck").exists():
            time.sleep(0.3)
        if config["x0"] == 5 == config["x1"]:
            os.kill(os.getpid(), signal.SIGSEGV)
        return [my_costs.offset() + value for value in two_bowls(config)]

    workload = ciq.Function(cost, SPACE, ["a", "b"])
    here = tune(workload, budget=96, workers=2)
    Path("my_costs.py").unlink()  # The nodes do not have it.
    doomed = add_node(cluster, {"DOOMED": "1"}, num_cpus=1)
    add_node(cluster, {"SAFE": "1", "TMPDIR": str(tmp_path)}, num_cpus=1)
    killer = when(Path("stuck").exists, lambda: cluster.remove_node(doomed, allow_graceful=False))
    handler = signal.getsignal(signal.SIGTERM)
    there = tune(workload, budget=96, ray=cluster.address)
    killer.join()
    assert Path("stuck").exists() and environment(there)["workers"] == 2
    assert course(there).equals(course(here)) and set(there.trials["status"]) == {"ok", "crash"}
    assert there.front.drop(columns="acf").equals(here.front.drop(columns="acf"))
    assert not sys.modules["ray"].is_initialized() and signal.getsignal(signal.SIGTERM) == handler
    workers = [int(path.name.split()[1]) for path in Path().glob("worker *")]

    def left_behind():
        return [*filter(alive, workers), *Path().glob("ciq-*")]

    when(lambda: not left_behind(), lambda: None).join()
    assert not left_behind()


@pytest.mark.slow
def test_a_kernel_is_tuned_on_the_gpus_that_are_left(cluster, fake_gpu, monkeypatch):
    """One GPU is lost in the search, and the confirming one in the confirmation."""
    machine = [{"uuid": str(number), "slowness": 1 + number / 10} for number in range(3)]
    fake_gpu(machine=machine)
    nodes = {
        str(n): add_node(cluster, {"CUDA_VISIBLE_DEVICES": str(n)}, num_cpus=0, num_gpus=1)
        for n in range(3)
    }
    add_node(cluster, num_cpus=2)

    def lose(uuid):
        cluster.remove_node(nodes.pop(uuid), allow_graceful=False)

    def collect(referee, turns, least, original=rounds.Referee._collect):
        if len(nodes) == 2:
            turns[0][1].result()
            measurers = referee._pipeline.measurers
            lose(measurers.cards[measurers.confirmer]["uuid"])
        original(referee, turns, least)

    def measure(measurers, slot, *rest, original=MeasurerPool._measure):
        if once.acquire(blocking=False):
            lose(measurers.cards[slot.number]["uuid"])
        return original(measurers, slot, *rest)

    once = threading.Lock()
    monkeypatch.setattr(MeasurerPool, "_measure", measure)
    monkeypatch.setattr(rounds.Referee, "_collect", collect)
    run = tune(kernel(), "random", objectives="runtime", ray=cluster.address, out="run")
    cards, trials = environment(run)["gpus"], run.trials
    assert sorted(trials["WORK"]) == sorted(WORK) and set(trials["status"]) == {"ok"}
    scale = machine[int(cards[0]["uuid"])]["slowness"]
    assert list(trials["runtime"]) == pytest.approx(list(trials["WORK"] * 1e-8 * scale))
    (last,) = nodes
    assert cards[environment(run)["confirming_gpu"]]["uuid"] == last
    best = run.front.iloc[0]
    exact = 2e-4 * machine[int(last)]["slowness"]
    assert (best["runtime_low"], best["runtime_high"]) == pytest.approx((exact, exact))
    assert Path(best["acf"].replace(".acf.json", ".cubin")).read_bytes()[:4] == b"\x7fELF"


@pytest.mark.gpu
@pytest.mark.alone
def test_the_actor_measures_on_a_real_gpu(cluster):
    add_node(cluster, num_cpus=4, num_gpus=1)
    run = tune(kernel(), "random", objectives=["runtime", "energy"], ray=cluster.address)
    assert set(run.trials["status"]) == {"ok"} and set(run.trials["gpu_index"]) == {0}
    assert run.front.iloc[0]["runtime_ratio"] < 0.6


@pytest.mark.slow
def test_compiles_that_are_compared_stay_on_one_node_and_a_missing_header_is_no_failure(cluster):
    Path("k.cu").write_text("#include PICK\n__global__ void k(int* x) { *x = VALUE; }\n")
    for number in (1, 2):
        Path(f"{number}.h").write_text(f"#define VALUE {number}\n")
    picks = {"PICK": ["<1.h>", "<2.h>", "<absent.h>"]}
    settings = {"flags": ["-I."], "arch": "sm_90", "families": (), "params": picks}
    largest = add_node(cluster, num_cpus=2)
    add_node(cluster, num_cpus=1)
    workload = ciq.CudaKernel("k.cu", **settings)
    with ciq.TuningProblem(workload, "registers", workers=1, ray=cluster.address) as problem:
        statuses = [problem.log.request((n,)).result().outcome.status for n in range(3)]
        assert statuses == ["ok", "ok", "compile_error"]
        pipeline, default = problem.evaluator.pipeline, problem.space.config((0,))
        code = pipeline.build(default, fresh=True).result().machine_code
        assert (pipeline._backend.anchor(), pipeline.moves) == (largest.node_id, 0)
        cluster.remove_node(largest, allow_graceful=False)
        assert pipeline.build(default, fresh=True).result().machine_code == code
        assert pipeline.moves == 1


@pytest.mark.slow
def test_a_study_spreads_over_a_connection_of_the_users(cluster):
    import ray

    rows = [f"{a},{b},{(a - 3) ** 2 + b + 1}" for a in range(8) for b in range(8)]
    Path("grid.csv").write_text("\n".join(["a,b,runtime", *rows]))
    add_node(cluster, num_cpus=1)
    workloads = {"grid": ciq.Replay("grid.csv"), "bowl": ciq.Function(sum_of, SPACE)}
    Path("grid.csv").unlink()
    settings = {"seeds": 2, "budget": 12, "progress": False}
    ray.init(cluster.address)
    try:
        with mock.patch("ciq.studies.compare.write_all"):
            there = ciq.compare(workloads, ["random"], out="there", ray="auto", **settings)
            here = ciq.compare(workloads, ["random"], out="here", workers=1, **settings)
        assert ray.is_initialized()
        with pytest.raises(ciq.CiqError, match="needs a GPU, and the Ray cluster has none"):
            tune(kernel(), objectives="runtime", ray="auto")
    finally:
        ray.shutdown()
    readings = [{key: cell.readings for key, cell in c.cells.items()} for c in (here, there)]
    assert readings[0] == readings[1] and len(readings[0]) == 4


def test_a_closed_search_frees_the_cpus_of_a_users_connection(cluster, tmp_path):
    import ray

    def hang(config):
        Path(tmp_path, f"began {config['x']}").touch()
        time.sleep(600 * config["x"])
        return 1

    add_node(cluster, num_cpus=1)
    ray.init(cluster.address)
    try:
        with ciq.TuningProblem(
            ciq.Function(hang, {"x": range(3)}), workers=2, ray="auto"
        ) as problem:
            for x in (1, 2):  # One runs, and the other waits for its CPU.
                problem.log.request((x,))
            when(lambda: any(Path().glob("began [12]")), lambda: None).join()
        assert ray.get(ray.remote(num_cpus=1)(lambda: "free").remote(), timeout=60) == "free"
    finally:
        ray.shutdown()


def sum_of(config):
    return sum(config.values())


def test_an_address_without_a_cluster_is_refused(head):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ciq.CiqError, match=f"cannot connect to the Ray cluster at {address}"):
            tune(ciq.Function(sum_of, SPACE), ray=address)
    with pytest.raises(ciq.CiqError, match="HOST:PORT"):
        tune(ciq.Function(sum_of, SPACE), ray=True)
    with pytest.raises(ciq.CiqError, match="has no CPUs"):
        tune(ciq.Function(sum_of, SPACE), ray=head.address, time_limit=5)
