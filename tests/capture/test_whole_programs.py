"""`ciq run`, and the steps of `ciq tune -- PROGRAM` around its searches.

On the fake driver, the replacement of `scale` takes half the time, and adds 2 in the place of 1.
"""

import json
import signal
import subprocess
import sys
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ciq.capture.plan import Swap, encode
from ciq.core.errors import CiqError
from ciq.programs import whole
from ciq.programs.comparison import differences
from ciq.programs.launcher import Launcher, ProgramError
from ciq.programs.searches import Searched
from ciq.programs.shares import Machine, share_out
from ciq.shipping.run import swaps_in

CIQ = [sys.executable, "-m", "ciq"]
OUT = Path("runs")


def write_run(folder, swap, verdict="better"):
    """As much of a run as `ciq run` reads."""
    folder.mkdir(parents=True)
    (folder / "k.swap").write_bytes(swap)
    acf = {"format": "ciq-acf", "version": 1, "swap": sha256(swap).hexdigest()}
    (folder / "k.acf.json").write_text(json.dumps(acf))
    best = {"acf": "k.acf.json", "measurements": {"runtime": {"verdict": verdict}}}
    run = {"format": "ciq-run", "version": 1, "objectives": [{"name": "runtime"}]}
    (folder / "run.json").write_text(json.dumps(run | {"finalists": [best]}))


@pytest.fixture
def judged(fake, built, monkeypatch):
    """Captures steps, lets the replacement win the search, and judges it in the program."""
    monkeypatch.setattr("ciq.programs.comparison._meter", lambda: None)
    monkeypatch.setattr("ciq.programs.comparison._verdict", lambda a, b: "tie")  # Of wall times.
    fake.sanitizer = None
    original, replacement = (built[n].read_bytes() for n in ("kernels.ptx", "replacement.cubin"))

    def judge(steps, **fields):
        command = fake.command(f"start load=kernels.ptx {steps}")
        launcher = whole.prepare(command, OUT, None)
        captured, first = whole.capture(command, OUT, launcher, False)
        (share,) = share_out(captured, Machine(4), None, "scale")
        swap = replace(Swap("scale", original, "sm_90", replacement), **fields)
        write_run(OUT / share.folder, encode(swap))
        return whole.judge(OUT, launcher, first, [Searched(share)], 0)

    return judge


def test_a_program_is_compared_with_and_without_its_swaps(judged):
    report = judged("print launch=3 launch=3 print")
    assert report.swapped == ["01-scale"] and report.in_program == pytest.approx({"01-scale": 0.5})
    assert report.readings["original"]["gpu_time"] == pytest.approx([4e-6] * 3, 1e-3)
    assert report.measurements["gpu_time"].ratio.value == pytest.approx(0.5, 1e-3)
    assert (report.varying_lines, report.changed_lines) == (0, [("4", "8")])
    assert whole.Report.model_validate_json((OUT / "program.json").read_text()) == report
    assert (OUT / "outputs").stat().st_mode & 0o077 == 0
    with pytest.raises(CiqError, match="belongs to another command"):
        whole.prepare(["true"], OUT, None)
    write_run(OUT / "02-other", b"never compared")
    assert swaps_in([OUT], print) == [OUT / "01-scale/k.swap"]
    whole.prepare(report.command, OUT, None)  # A resumed search may find another winner.
    assert swaps_in([OUT], print) == []


def test_a_swap_that_serves_no_graph_is_not_timed_in_one(judged, built):
    cubin = built["kernels.cubin"].read_bytes()
    report = judged("node=3 instantiate graph=5", replacement=cubin, constants=["bias"])
    assert not report.measurements and "in no graph" in report.left_out["01-scale"]


def test_a_winner_that_gains_nothing_in_the_program_is_left_out(judged, monkeypatch):
    monkeypatch.setenv("FAKE_FAILS", "to gain")
    report, said = judged("launch=3"), []
    assert not report.swapped and not report.measurements
    assert swaps_in([OUT], said.append) == []
    assert said == ["runs/01-scale is left out: it is no faster in the program"]
    assert len(swaps_in([OUT / "01-scale"], said.append)) == 1


@pytest.mark.parametrize(
    ("command", "error", "said"),
    [
        (["true"], CiqError, "true launched no kernel"),
        (["sh", "-c", "echo no input >&2; exit 3"], ProgramError, "status 3.*\nno input"),
        (["./missing"], CiqError, "there is no such program"),
    ],
)
def test_a_program_that_cannot_be_tuned_is_told_why(command, error, said):
    with pytest.raises(error, match=said):
        whole.capture(command, OUT, whole.prepare(command, OUT, None), False)


@pytest.mark.parametrize("folder", [OUT, OUT / "outputs", OUT / "capture"])
def test_a_folder_with_other_files_is_left_alone(folder):
    folder.mkdir(parents=True)
    (folder / "notes.txt").touch()
    with pytest.raises(CiqError, match="is not empty"):
        whole.prepare(["true"], OUT, None)
    assert [file for file in OUT.rglob("*") if file.is_file()] == [folder / "notes.txt"]


def test_a_capture_is_kept_for_the_same_build_and_database_only():
    Path("app").touch(0o700)

    def keeps(database):
        whole.prepare(["./app"], OUT, database)
        kept = (OUT / "capture").exists()
        (OUT / "capture").mkdir(exist_ok=True)
        return kept

    assert [keeps(None), keeps(None), keeps(Path("db")), keeps(Path("db"))] == [0, 1, 0, 1]
    write_run(OUT / "01-k", b"")
    Path("app").write_text("rebuilt")
    with pytest.raises(CiqError, match=r"belongs to another build of \./app"):
        keeps(Path("db"))


def test_a_run_that_hangs_is_killed_and_one_that_is_interrupted_stops_ciq(request):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    launcher = Launcher(["sleep", "100"], Path())
    launcher.most_seconds = 0.05
    with pytest.raises(ProgramError, match="sleep was killed after"):
        launcher.run("tuned", {})
    with pytest.raises(KeyboardInterrupt):
        Launcher(["sh", "-c", 'trap "" INT; kill -INT $PPID; sleep 0.1'], Path()).run("tuned", {})


def test_only_lines_that_the_original_repeats_count_as_changed():
    texts = ["sum 1\n3 ms\n", "sum 1\n4 ms\n", "sum 1\n2 ms\n", "sum 2\n2 ms\nmore\n"]
    files = [Path(f"{at}.out") for at in range(4)]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    assert differences(files[:2], files[2:3]) == (1, [])
    assert differences(files[:2], files[2:]) == (1, [("sum 1", "sum 2"), ("", "more")])


def capture_of(seconds, sizes):
    usual = {"launches": 1, "tunable_from": "ptx", "code": None}
    kernels = [
        SimpleNamespace(name=f"k{at}", seconds=s, samples=[size], triton=None, **usual)
        for at, (s, size) in enumerate(zip(seconds, sizes, strict=True))
    ]

    def launch(size):
        return SimpleNamespace(buffers=[SimpleNamespace(size=size)])

    return SimpleNamespace(kernels=kernels, seconds=sum(seconds), launch=launch)


def test_a_kernel_at_the_memorys_limit_gets_fewer_cores():
    shares = share_out(capture_of([5.0, 3.0, 0.01], [500, 3, 1]), Machine(16, 100), None, None)
    assert [(share.folder, share.workers) for share in shares] == [("02-k1", 12), ("01-k0", 4)]


def test_so_does_one_whose_author_has_scheduled_the_tensor_cores():
    captured = capture_of([5.0, 3.0], [1, 1])
    captured.kernels[0].code = SimpleNamespace(ptx="any")
    captured.code = lambda name: b".entry k0() { wgmma.fence.sync.aligned; }"
    assert [share.workers for share in share_out(captured, Machine(16), None, None)] == [12, 4]


def test_the_searches_fit_the_gpus_memory_together():
    captured = capture_of([5.0, 4.0, 3.0], [2e9, 3e9, 1e9])
    shares = share_out(captured, Machine(16, gpu_bytes=12e9), None, None)
    assert [share.place for share in shares] == [1, 3]


@given(st.lists(st.floats(1e-6, 10), min_size=1, max_size=30), st.integers(1, 64), st.data())
def test_the_kernels_that_could_save_most_are_tuned_and_each_has_a_core(seconds, cores, data):
    top, seconds = data.draw(st.none() | st.integers(1, 40)), sorted(seconds, reverse=True)
    shares = share_out(capture_of(seconds, seconds), Machine(cores), top, None)
    assert [share.place for share in shares] == list(range(1, len(shares) + 1))
    assert top is None or len(shares) == min(top, len(seconds))
    workers = [share.workers for share in shares]
    assert workers == sorted(workers, reverse=True) and workers[-1] >= 1
    assert sum(workers) <= cores + len(shares)


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("k.swap", b"other", "k.swap is not the file that was measured"),
        ("k.swap", None, "cannot read k.swap, which belongs beside it"),
        ("k.acf.json", b'{"format": "ciq-acf", "version": 1}', "it has no swap"),
        ("k.acf.json", b'{"format": "ciq-acf", "version": 2}', "is from a newer ciq"),
        ("run.json", b"{", "run.json is not JSON"),
        ("run.json", b'{"format": "ciq-run", "version": 1}', "it is damaged"),
    ],
)
def test_a_damaged_run_is_left_out_and_the_others_are_swapped(file, content, said):
    write_run(OUT / "a", b"a")
    write_run(OUT / "b", b"b")
    (OUT / "a" / file).unlink()
    if content:
        (OUT / "a" / file).write_bytes(content)
    heard = []
    assert swaps_in([OUT], heard.append) == [OUT / "b/k.swap"]
    assert len(heard) == 1 and said in heard[0]


@pytest.mark.parametrize("runs", ["runs", "missing", "with:colon"])
def test_a_program_without_cuda_runs_unchanged_whatever_fails(runs):
    for folder in ("runs", "with:colon"):
        write_run(Path(folder), b"not a swap")
    script = 'cat; printf "%s" "$1"; kill -PIPE $$'
    command = [*CIQ, "run", f"--apply-controls={runs}", "--", "sh", "-c", script, "sh", "$x --help"]
    done = subprocess.run(command, input="in ", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (-signal.SIGPIPE, "in $x --help")
    assert bool(done.stderr) == (runs != "runs")
