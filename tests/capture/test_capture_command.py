"""`ciq capture`, as a user runs it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ciq.capture import library
from ciq.capture.folder import Capture
from ciq.capture.recorder import capture
from ciq.core.errors import CiqError

CIQ = [sys.executable, "-m", "ciq", "capture", "--out", "out"]


def test_the_kernels_are_listed_and_only_the_owner_can_read_the_capture(fake):
    fake.sanitizer = None
    command = fake.command("start load=kernels.ptx launch=1 embedded=1 spin=6 print exit=3")
    done = subprocess.run([*CIQ, "--check", "--", *command], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "1\n")
    assert [" ".join(line.split()) for line in done.stderr.splitlines()] == [
        "kernel share GPU ms launches shapes saved can be tuned",
        "1 spin 75.0% 0.006 1 1 0 no: its binary has no PTX, and its source is unknown",
        "2 scale 25.0% 0.002 1 1 1 from PTX; replays exactly",
        "Captured in out",
    ]
    assert not [
        path for path in [Path("out"), *Path("out").rglob("*")] if path.stat().st_mode & 0o77
    ]
    assert sorted(os.listdir("out")) == ["capture.json", "code", "launches", "memory"]


def test_a_program_without_cuda_gets_its_streams_arguments_and_signals():
    script = 'read line; echo "$line $1"; echo warning >&2; exec sleep 60'
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*CIQ, "sh", "-c", script, "sh", "--out"], text=True, **pipes) as ciq:
        print("hello", file=ciq.stdin, flush=True)
        assert (ciq.stdout.readline(), ciq.stderr.readline()) == ("hello --out\n", "warning\n")
        ciq.terminate()
        assert ciq.communicate() == ("", "ciq: saw no kernel launch\n")
    assert ciq.returncode == Capture(Path("out")).index.exit_status == -signal.SIGTERM


def test_bad_input_is_refused_before_the_program_runs(monkeypatch):
    Path("full").mkdir()
    Path("full/mine").touch()
    with pytest.raises(CiqError, match="full is not empty"):
        capture(["touch", "ran"], Path("full"))
    with pytest.raises(CiqError, match="no such program"):
        capture(["./absent"], Path("out"))
    with pytest.raises(CiqError, match=r"cannot read absent\.json"):
        capture(["touch", "ran"], Path("out"), compile_commands=Path("absent.json"))
    monkeypatch.setenv("CC", "absent-cc")
    with pytest.raises(CiqError, match="needs a C compiler"):
        capture(["touch", "ran"], Path("out"))
    assert os.listdir() == ["full"] and os.listdir("full") == ["mine"]


def test_a_program_that_cannot_start_leaves_the_folder_free():
    Path("a script").write_text("exit 7\n")
    with pytest.raises(CiqError, match="not an executable file"):
        capture(["./a script"], Path("an out"))
    Path("a script").chmod(0o700)
    with pytest.raises(CiqError, match="Exec format error"):
        capture(["./a script"], Path("an out"))
    assert capture(["sh", "./a script"], Path("an out")).index.exit_status == 7


def test_paths_and_arguments_need_not_be_utf8():
    odd = os.fsdecode(b"caf\xe9")
    Path(odd).write_text("[]")
    index = capture(["test", "-f", odd], Path("out"), compile_commands=Path(odd)).index
    assert (index.exit_status, index.command[-1]) == (0, "caf\ufffd")


def test_a_failing_c_compiler_gives_one_line(monkeypatch):
    monkeypatch.setenv("CC", "gcc -nostdinc -Wfatal-errors")
    with pytest.raises(CiqError, match=r"^capturing needs .* libc's headers: .*error.*\.h.*\Z"):
        library.build("swap")


def test_a_cache_that_others_can_write_is_not_used(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    Path("ciq").mkdir()
    Path("ciq").chmod(0o777)
    with pytest.raises(CiqError, match="others can write"):
        library.build("record")


def test_a_damaged_or_newer_capture_is_named(fake):
    captured, _ = fake.capture("start load=kernels.ptx launch=1")
    chunks = captured.launch(captured.kernels[0].samples[0]).buffers[0].before
    Path("captured/memory", chunks[0]).write_bytes(b"other")
    with pytest.raises(CiqError, match="is damaged"):
        list(captured.content(chunks))
    with pytest.raises(CiqError, match=r"(?s)unknown kernel 'scales'.*scale$"):
        captured.kernel("scales")
    index = Path("captured/capture.json")
    index.write_text(index.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(CiqError, match="format version 2"):
        Capture(Path("captured"))
