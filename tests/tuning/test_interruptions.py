import contextlib
import itertools
import json
import os
import signal
import time
from pathlib import Path

import pytest
from search_support import (
    SPACE,
    alive,
    bowl,
    children,
    course,
    journal,
    start,
    tune,
    wait_until,
    write,
)

import ciq
from ciq.acf.model import Acf
from ciq.cli.common import load_workload
from ciq.search.surrogate import Surrogate
from ciq.tuning.schedule import Schedule

WORKLOAD = """
    import os, subprocess, time
    import ciq

    def fn(config):
        with open("calls", "a") as calls:
            calls.write(f"{list(config.values())}\\n")
        if os.path.getsize("calls") > int(os.environ.get("STALL_AFTER", 10**9)):
            with open("stalled", "a") as stalled:
                stalled.write(f"{os.getpid()} {subprocess.Popen(['sleep', '60']).pid}\\n")
            time.sleep(60)
        time.sleep(float(os.environ.get("PAUSE", 0)))
        values = list(config.values())
        return sum((v - 3) ** 2 for v in values), sum(values) / (values[0] != 2)

    workload = ciq.Function(fn, {f"x{i}": range(6) for i in range(6)}, ["a", "b"])
"""
COMMAND = ("-m", "ciq", "tune", "w.py", "--out", "run", "--budget", "200", "--workers", "2")
SCRIPT = ("-c", "import ciq, w; ciq.tune(w.workload, out='run', budget=200, workers=2)")
KERNEL = """
    __global__ void scale(float* x, int n) {
        for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] *= FACTOR;
    }
"""


def resume(out="run", budget=200):
    return ciq.tune(load_workload(Path("w.py")), budget=budget, out=out, progress=False)


def stalled(command):
    """A search whose two workers hang after some 50 trials, and the processes under it."""
    write("w.py", WORKLOAD)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A child inherits SIG_IGN.
    process = start(*command, env={"STALL_AFTER": "1000"})
    signal.signal(signal.SIGINT, previous)
    wait_until(lambda: Path("stalled").exists() and Path("stalled").read_text().count("\n") == 2)
    return process, children(process.pid) | set(map(int, Path("stalled").read_text().split()))


def assert_nothing_is_left(family):
    wait_until(lambda: not any(map(alive, family)) and not os.listdir("tmp"), 10)


def test_after_kills_the_search_ends_as_an_unbroken_one():
    write("w.py", WORKLOAD)
    for count in (1, 70, 170):
        process = start(*COMMAND, env={"PAUSE": "0.01"})
        wait_until(lambda count=count: len(journal("run")) >= count)
        family = children(process.pid)
        process.kill()
        process.communicate()
        assert_nothing_is_left(family)
    recorded = len(journal("run"))
    assert len(Path("calls").read_text().splitlines()) <= recorded + 3 * 2  # Two were in flight.
    calls = []
    for out in ("run", "unbroken"):
        os.remove("calls")
        resume(out)
        calls.append(len(Path("calls").read_text().splitlines()))
    assert calls[0] == calls[1] - recorded
    assert course(ciq.load("run")).equals(course(ciq.load("unbroken")))
    assert sorted(os.listdir("run/front")) == sorted(os.listdir("unbroken/front"))


def test_a_running_search_can_be_read_but_not_joined_and_dies_whole():
    process, family = stalled(COMMAND)
    try:
        run = ciq.load("run")
        assert len(run.trials) > 40 and len(run.front) and not run.front["confirmed"].any()
        with pytest.raises(ciq.CiqError, match="another search is writing to run"):
            resume()
    finally:
        process.kill()
    process.communicate()
    assert_nothing_is_left(family)
    assert len(resume(budget=80).trials) == 80


@pytest.mark.parametrize(
    ("command", "number", "status"), [(COMMAND, signal.SIGINT, 130), (SCRIPT, signal.SIGTERM, 143)]
)
def test_a_signal_leaves_an_unconfirmed_front(command, number, status):
    process, family = stalled(command)
    if number == signal.SIGTERM:  # A scheduler signals every process, and the workers may be first.
        for line in Path("stalled").read_text().splitlines():
            os.kill(int(line.split()[0]), number)
        time.sleep(0.1)
    process.send_signal(number)
    errors = process.communicate(timeout=45)[1]
    assert process.returncode == status and "Traceback" not in errors
    assert command is SCRIPT or "their front are in run" in errors
    assert_nothing_is_left(family)
    run = ciq.load("run")
    assert set(run.trials["status"]) == {"ok", "error"} and run.record.state == "stopped"
    assert len(run.front) > 1 and not run.front["confirmed"].any()
    for point in run.front.itertuples():
        acf = Acf.read(Path(point.acf))
        assert "unconfirmed" in point.acf and not acf.measurements
        assert sum(acf.parameters.values()) == point.b
    assert {"results.csv", "front.png"} < set(os.listdir("run"))
    assert resume(budget=80).front["confirmed"].all()
    assert not list(Path("run/front").glob("*unconfirmed*"))


def test_a_signal_that_python_drops_still_stops_the_search():
    calls = itertools.count()

    def swallowing(config):
        if next(calls) == 50:
            with contextlib.suppress(SystemExit):
                signal.raise_signal(signal.SIGTERM)
        return True

    with pytest.raises(SystemExit, match="143"):
        tune(ciq.Function(bowl, SPACE, constraints=[swallowing]), out="run")
    assert len(journal("run")) <= 64 and ciq.load("run").record.state == "stopped"
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_time_limit_ends_the_search_in_time_to_confirm():
    def fn(config):
        time.sleep(float(os.environ.get("PAUSE", 0)))
        return bowl(config)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PAUSE", "0.02")
        patch.setattr(Schedule, "kept", lambda *_: 70)  # A busy host has time to confirm too.
        patch.setattr("ciq.tuning.stopping.saving_seconds", lambda limit: 6)
        run = tune(ciq.Function(fn, SPACE), "random", budget=300, time_limit=80, out="run")
    assert 0 < len(run.trials) < 300 and run.front["confirmed"].all()
    assert (run.record.state, run.record.ended) == ("stopped", "the time limit was reached")
    resumed, unbroken = (
        tune(ciq.Function(fn, SPACE), "random", budget=300, out=out) for out in ("run", "other")
    )
    assert course(resumed).equals(course(unbroken)) and resumed.record.state == "finished"


def test_a_time_limit_ends_the_replay_of_a_resume_and_loses_nothing(monkeypatch):
    workload = ciq.Function(bowl, SPACE)
    before = tune(workload, "surrogate", budget=40, out="run").trials
    monkeypatch.setattr(Schedule, "kept", lambda *_: 600)
    monkeypatch.setattr(Surrogate, "_propose", lambda self: pytest.fail("it thought on"))
    run = tune(workload, "surrogate", budget=80, time_limit=600, out="run")
    assert run.trials.equals(before) and run.front["confirmed"].all()
    assert (run.record.state, run.record.ended) == ("stopped", "the time limit was reached")


@pytest.mark.parametrize("default_hangs", [False, True])
def test_a_time_limit_cuts_off_a_trial_without_blaming_it(default_hangs):
    def fn(config):
        time.sleep(600 * (default_hangs or config["x"]))
        return 1

    before = children()
    run = tune(ciq.Function(fn, {"x": range(9)}), time_limit=0.3 if default_hangs else 4)
    assert run.trials["status"].tolist() == ([] if default_hangs else ["ok"])
    assert len(run.front) == len(run.trials) and not run.front["confirmed"].any()
    assert children() <= before


def test_a_compiler_dies_with_the_process_that_ran_it():
    code = """
        from ciq.core.cleanup import temporary_folder
        from ciq.toolchain.process import run
        with temporary_folder() as folder:
            script = f"touch {folder}/a $TMPDIR/b; sleep 60 & echo $$ $! >pid; mv pid pids; wait"
            run(["sh", "-c", script])
    """
    process = start(write("compile.py", code))
    wait_until(Path("pids").exists)
    assert os.listdir("tmp")
    process.kill()
    process.communicate()
    assert_nothing_is_left(Path("pids").read_text().split())


def test_a_kernels_search_is_stopped_and_resumed_only_for_the_same_code(monkeypatch):
    def search(source, **settings):
        kernel = ciq.CudaKernel(write("k.cu", source), arch="sm_90", families=["registers"])
        return tune(kernel, objectives=["registers"], budget=2, out="run", workers=1, **settings)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    source = KERNEL.replace("FACTOR", "2")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("ciq.tuning.tuner.confirm", interrupt)
        search(source)
    (path,) = ciq.load("run").front["acf"]
    assert Acf.read(Path(path)).machine_code == ciq.load("run").trials["machine_code"][0]
    assert Path(path.replace(".acf.json", ".cubin")).read_bytes().startswith(b"\x7fELF")
    with pytest.raises(ciq.CiqError, match=r"differs in: source; `scale` in the source"):
        search(KERNEL.replace("FACTOR", "3"))

    saved = Path("run/run.json").read_text()
    record = json.loads(saved)
    record["workload"]["toolchain"]["ptxas"] = "11.0.1"
    record["workload"] |= {"gpu": "A100", "inputs": "0" * 64}
    write("run/run.json", json.dumps(record))
    with pytest.raises(ciq.CiqError, match=r"toolchain ptxas \(11.0.1, now .*GPU \(A100.*inputs"):
        search(source)
    Path("run/run.json").write_text(saved)
    assert search("\n    // A comment moves the lines." + source).front["confirmed"].all()
