import contextlib
import os
import pty
import signal
import sys

import pytest
from rich.console import Console
from search_support import SPACE, bowl, start, write

import ciq
from ciq import cli
from ciq.views import progress
from ciq.views.summary import summary

WORKLOAD = """
    import time
    import ciq

    def fn(c):
        time.sleep(PAUSE)
        return {"time[ms]": 1 + (c["x"] - 3) ** 2 + 0 / (c["x"] - 1), "gain": c["x"]}

    goals = ["time[ms]", ciq.Objective("gain", maximize=True, unit="GB/s")]
    workload = ciq.Function(fn, {"x": range(6), "[/b]": [0]}, goals)
"""


@pytest.fixture
def command(monkeypatch, capsys):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["ciq", *line.split()])
        monkeypatch.setattr(sys, "path", list(sys.path))
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as end:
            cli.main()
        signal.signal(signal.SIGTERM, handler)
        return end.value.code, *capsys.readouterr()

    write("w.py", WORKLOAD.replace("PAUSE", "0"))
    return run


def test_tune_prints_plain_progress_and_the_front_that_show_prints(command, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_A_LINE", 0)
    status, table, lines = command("tune w.py --out run --algorithm ga --seed 2")
    assert status == 0 and "\x1b" not in table + lines
    assert "1/6 trials, 0 failed; best time[ms] 10, gain 0 GB/s\n" in lines
    assert "6/6 trials, 1 failed; best time[ms] 1, gain 5 GB/s\nConfirming" in lines
    assert "fn: ga, seed 2\n6 trials of 2 controls (5 ok, 1 error)" in table
    assert table.count(".acf.json") == 3 and "gain (GB/s)" in table and "shape" not in table
    assert "Best time[ms]: 1, with x=3" in table
    assert command("show run") == (0, table, "")
    assert command("tune w.py --out run --algorithm ga --seed 2")[:2] == (0, table)


def test_the_table_fits_a_narrow_terminal():
    goals = ["compile_time", "spill_bytes", "registers", "code_bytes"]
    workload = ciq.Function(lambda c: (c["x"], 5000 - c["x"], 1, 1), {"x": [2, 1]}, goals)
    console = Console(width=60, record=True)
    console.print(summary(ciq.tune(workload)))
    text = console.export_text()
    assert all(word in text for word in [*goals, "4999", "default", "front/lambda-0001.acf.json"])
    assert "…" not in text and text.partition("Results")[0].count("\n") < 18


def test_objectives_can_be_chosen_and_keep_their_direction(command):
    assert command("tune w.py --out run --objectives gain")[0] == 0
    assert ciq.load("run").front["gain"].tolist() == [5]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tune none.py", "no such file: none.py"),
        ("tune none.cu --compile-only", "no such file"),
        ("tune empty.py", "must define `workload`"),
        ("tune raises.py", "raises.py, line 2: ZeroDivisionError"),
        ("tune exits.py", "exits.py, line 1: SystemExit"),
        ("tune syntax.py", "SyntaxError"),
        ("tune w.py --objectives gian", "did you mean 'gain'"),
        ("tune w.py --algorithm nsga-2", "did you mean 'nsga2'"),
        ("tune w.py --budget 0", "budget must be"),
        ("tune w.py --time-limit 0", "time_limit must be"),
        ("tune w.py --out .", "neither empty nor a run directory"),
        ("tune w.py --compile-only", "for CUDA and Triton kernels"),
        ("tune k.cu", "add --compile-only"),
        ("tune k.cu --compile-only --objectives energy", "energy needs a GPU"),
        ("show none", "no such folder"),
        ("show .", "no readable run.json"),
    ],
)
def test_bad_input_gets_one_line(command, line, message):
    files = {
        "empty.py": "",
        "raises.py": "\n1 / 0",
        "exits.py": "raise SystemExit",
        "syntax.py": "(",
    }
    for name, text in (files | {"k.cu": "__global__ void fill(int* x) { *x = 1; }"}).items():
        with open(name, "w") as file:
            file.write(text)
    status, output, errors = command(line)
    last = errors.splitlines()[-1]
    assert (status, output) == (2, "") and last.startswith("ciq: error: ") and message in last
    assert not os.path.exists("runs")


def test_a_misspelt_kernel_gets_one_line_and_the_list_to_choose_from(command):
    write("k.cu", "__global__ void fill(int* x) { *x = 1; }")
    status, output, errors = command("tune k.cu --compile-only --arch sm_90 --kernel flil")
    *_, error, listed = errors.splitlines()
    assert (status, output, listed) == (2, "", "   1  fill") and not os.path.exists("runs")
    assert error.startswith("ciq: error: ") and "did you mean 'fill'" in error


@pytest.mark.slow
def test_a_terminal_gets_a_live_line():
    ours, theirs = pty.openpty()
    write("w.py", WORKLOAD.replace("PAUSE", "0.1"))
    terminal = {"stdout": theirs, "stderr": theirs, "env": {"TERM": "xterm", "COLUMNS": "100"}}
    process = start("-m", "ciq", "tune", "w.py", **terminal)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as screen:
        while data := screen.read(4096):
            shown += data
    assert process.wait() == 0
    live, _, table = shown.rpartition(b"\x1b[?25h")  # The cursor comes back.
    assert b"/6 trials" in live and live.count(b"\r\x1b[2K") > 2 and live.count(b"\n") <= 1
    assert b"Confirmed front" in table


def test_a_reader_that_goes_away_ends_no_search(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with contextlib.suppress(BrokenPipeError), open(writer, "w") as stream:
        monkeypatch.setattr(sys, "stderr", stream)
        ciq.tune(ciq.Function(bowl, SPACE), budget=5, out="run")
    assert ciq.load("run").record.state == "finished"


def test_help_imports_no_heavy_library():
    code = "import sys, ciq.cli; print({'numpy', 'pydantic', 'rich'} & set(sys.modules))"
    assert start("-c", code).communicate()[0] == "set()\n"
