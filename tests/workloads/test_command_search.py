"""Searching a program with gcc, from the command line to what is shipped."""

import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from commands_support import COST, compiled, evaluate, failure, needs_gcc, prepared, scripted
from search_support import contents, tune, write
from typer.testing import CliRunner

import ciq
from ciq.acf.model import Acf
from ciq.cli import app
from ciq.workloads.command import Command
from ciq.workloads.programs import contents as built

pytestmark = needs_gcc


def sh(*arguments, **options):
    return subprocess.run(arguments, capture_output=True, text=True, **options)


def test_ciq_tune_finds_the_gain_and_ships_what_was_measured():
    Path("a project").mkdir()
    shutil.copy(Path(__file__).with_name("program.c"), "a project")
    write(
        "a project/workload.py",
        f"""
        from ciq.workloads.command import Command
        workload = Command(
            ["gcc", "-DCOST={{COST}}", "{{idle}}", "program.c", "-o", "{{out}}/my app"],
            ["sh", "-c", 'sha256sum < "$0" >> ran; "$0"', "{{out}}/my app"],
            {{"COST": [100, 60], "idle": [None, "-DUNUSED=$(it's; idle)"]}},
            "cost",
            metrics={COST!r},
        )
        """,
    )
    result = CliRunner().invoke(app, ["tune", "a project/workload.py", "--out", "run"])
    assert "Best cost: 60, with COST=60\n" in result.output, result
    run = ciq.load("run")
    assert list(run.trials["status"]) == ["ok"] * 4
    assert run.trials["reused"].sum() == run.trials["machine_code"].nunique() == 2
    (path,) = run.front["acf"]
    acf, stem = Acf.read(Path(path)), Path(path.removesuffix(".acf.json")).absolute()
    assert (acf.target.kind, acf.target.name) == ("command", "my app")
    assert acf.parameters == {"COST": 60, "idle": None}
    assert acf.measurements["cost"].verdict == "better"

    assert sh("sh", f"{stem}.sh", "../a build", cwd="a project").returncode == 0
    assert built.read(Path("a build")).digest == acf.machine_code
    assert sh("a build/my app").stdout.endswith(" 60\n")
    assert built.read(Path("a build")).checksums["my app"] in Path("a project/ran").read_text()
    with tarfile.open(f"{stem}.tar") as tar:
        assert tar.extractfile("my app").read() == Path("a build/my app").read_bytes()
        assert tar.getmember("my app").mode & 0o100

    source = Path("a project/program.c")
    source.write_text(source.read_text().replace("i <= 10", "i <= 11"))
    stale = sh("sh", f"{stem}.sh", "../a build", cwd="a project")
    assert (stale.returncode, "not what was measured" in stale.stderr) == (1, True)
    assert "other code than was measured" in str(
        CliRunner().invoke(app, ["verify", "run"]).exception
    )


def test_a_bad_candidate_is_a_failure_with_its_reason():
    expected = {
        "wrong": "wrong_output: line 1 of the output is 'sum: 56', where .* was 'sum: 55'",
        "segfault": "crash: app died: Segmentation fault",
        "status": "crash: app exited with status 3: out of luck",
        "babbles": "error: app printed more than 32 MB",
        "silent": r"error: no cost \(.*\) in the output; it ends: 'sum: 55\\n'",
        "not_a_number": "error: the program printed 'nan' for cost",
        "unknown": r"(?s)compile_error: gcc exited with status 1: program.c.*unknown. undeclared",
    }
    job = prepared(compiled(["-DMODE={mode}"], {"mode": ["right", *expected]}))
    for mode, reason in expected.items():
        assert re.match(reason, failure(job, mode=mode))
    values = evaluate(job)
    assert values["cost"] == 100
    assert min(values["runtime"], values["compile_time"], values["code_bytes"]) > 0


def test_a_failing_default_stops_with_the_compilers_message_and_leaves_no_run():
    with pytest.raises(ciq.CiqError, match=r"default build failed: gcc .*unrecognized.*-fno-such"):
        tune(compiled(["{flag}"], {"flag": ["-fno-such", "-O2"]}), out="run")
    with pytest.raises(ciq.CiqError, match=r"failed when it was run: .*out of luck"):
        tune(compiled(["-DMODE={mode}"], {"mode": ["status", "right"]}), out="run")
    with pytest.raises(ciq.CiqError, match=r"cannot run gcc -O2: .* each argument as an item"):
        tune(Command(["gcc -O2", "-o", "{out}/{n}"], ["true"], {"n": [1]}), out="run")
    assert not Path("run").exists()


def test_noise_in_a_null_space_is_no_gain():
    # The noise follows the count of runs, and one worker makes their order the same each time.
    noise = "echo >> count; echo cost: $((1000 + $(wc -l < count | cksum | cut -c4-5 | tr 0 1)))"
    workload = scripted(f"{noise}; sleep 0.1", {"n": range(4)}, "cost", metrics=COST)
    run = tune(workload, "random", workers=1)
    assert run.trials["cost"].min() < 0.99 * run.trials["cost"][0]
    assert list(run.front["trial"]) == [0]


def test_a_resume_is_refused_when_a_command_or_a_source_has_changed():
    def workload(*flags, **options):
        flags = ["-include", "cost.h", "-DCOST={n}*UNIT", "-Iinclude", *flags]
        return compiled(flags, {"n": [2, 1]}, **{"sources": "data"} | options)

    def refused(message, *flags, **options):
        with pytest.raises(ciq.CiqError, match=message):
            tune(workload(*flags, **options), out="data/run")
        assert contents("data/run") == before

    for folder in ("data", "include"):
        Path(folder).mkdir()
    files = {"cost.h": "#include <unit.h>\n", "include/unit.h": "#define UNIT 5\n", "data/x": "1"}
    for name, text in files.items():
        write(name, text)
    assert list(tune(workload(), budget=1, out="data/run").trials["cost"]) == [10]
    before = contents("data/run")
    refused(r"\bbuild\b", "-w")
    refused("check", check=lambda output: True)
    for name, message in zip(files, ["file cost.h", "default build", "file data/x"], strict=True):
        write(name, files[name].replace("5", "6") + "\n")
        refused(message)
        write(name, files[name])
    assert list(tune(workload(), out="data/run").trials["cost"]) == [10, 5]
    assert len(list(Path("data/run/front").iterdir())) == 3


def test_a_source_that_changes_during_the_search_stops_it():
    job = prepared(compiled(["-O{n}"], {"n": [0, 1, 2]}))
    text = Path("program.c").read_text()
    write("program.c", text)
    assert evaluate(job, n=1)["cost"] == 100
    write("program.c", text + "\n")
    with pytest.raises(ciq.CiqError, match=r"program\.c has changed during the search"):
        evaluate(job, n=2)


def test_symbols_and_debug_information_do_not_make_another_program_but_arguments_do():
    space = {"flag": [None, "-g", "-O2"], "times": [1, 2]}
    job = prepared(compiled(["{flag}", "-Wl,-rpath,{out}"], space, arguments=["{times}"]))
    configs = [(None, 1), ("-g", 1), ("-O2", 1), (None, 2)]
    plain, debug, optimised, twice = (
        job.builder.build({"flag": flag, "times": times}, False) for flag, times in configs
    )
    assert plain.machine_code == debug.machine_code != optimised.machine_code
    assert twice.machine_code.startswith(plain.machine_code + "+")
    assert twice.values == plain.values  # It was not built again.
    assert job.measurer.measure(twice, False)["cost"] == 200
    assert not job.notes


def test_a_build_that_cannot_be_repeated_claims_no_hash_and_ships_its_files():
    write("date.h", "const char date[] = __DATE__;")
    job = prepared(compiled(["-include", "date.h", "-O{n}"], {"n": [0, 1]}))
    assert "two builds of the default differ in app" in job.notes[0]
    build = job.builder.build({"n": 1}, False)
    shipment = job.ship(None, {"n": 1}, build)
    assert build.machine_code is shipment.fields["machine_code"] is None
    assert (
        job.builder.store.out(build.artifact.key).joinpath("app").read_bytes()
        in (shipment.files[".tar"])
    )
    assert b"sha256sum" not in shipment.files[".sh"]


def test_compile_time_is_the_cpu_time_of_all_that_the_build_runs():
    spin = "(i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done)"
    job = prepared(scripted("true", build=f"case $1 in 1) sleep 0.5;; 2) {spin};; esac"))
    asleep, busy = (evaluate(job, n=n)["compile_time"] for n in (1, 2))
    assert asleep < min(busy, 0.25)


def test_the_record_is_json_that_names_the_commands():
    identity = json.loads(json.dumps(prepared(compiled(["-O{n}"], {"n": [0]})).identity()))
    assert identity["build"] == [["gcc", "-O{n}", "program.c", "-o", "{out}/app"]]
    assert set(identity["file"]) == {"gcc", "program.c"}


def test_what_is_appended_to_a_program_is_part_of_it():
    Path("out").mkdir()
    shutil.copy(shutil.which("true"), "out/app")
    before = built.read(Path("out"))
    with open("out/app", "ab") as file:
        file.write(b"payload")
    after = built.read(Path("out"))
    assert (after.digest != before.digest, after.size - before.size) == (True, 7)
    Path("out/app").write_bytes(Path("out/app").read_bytes()[:200])  # No longer valid ELF.
    assert built.read(Path("out")).size == 200
