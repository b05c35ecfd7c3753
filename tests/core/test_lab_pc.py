"""What a lab's PC does to a program: console events, odd paths, an old code page, and files that others hold open."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import labrc
from support import stairs
from support.processes import started, wait_for
from support.tracer import read_trace, write_bench

# Windows delivers a console event by calling CtrlRoutine in a new thread of the process. So does this, on a cue.
WITH_CONSOLE_EVENT = """
import ctypes, os, sys, threading, time
from labrc.cli import main

def deliver(event):
    while not os.path.exists("now"):
        time.sleep(0.01)
    ctypes.windll.kernel32.CtrlRoutine(event)
    if event == 2:
        os.kill(os.getpid(), 3)  # after a close, Windows ends the process outright once its handlers have returned

ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # a test's process may inherit deafness to Ctrl-C
threading.Thread(target=deliver, args=[int(sys.argv.pop(1))], daemon=True).start()
main()
"""


@pytest.mark.windows
@pytest.mark.usefixtures("tracer")
@pytest.mark.parametrize(("event", "cause"), [(0, "Ctrl-C"), (1, "Ctrl-Break"), (2, "the terminal closing")])
def test_a_console_event_ends_the_run_at_rest(event, cause):
    bench = Path(write_bench(settings="realtime = true"))
    bench.write_text(bench.read_text().replace("slew = 20.0", "slew = 3.0"))
    words = ("run", stairs.__file__, "--bench", bench, "--out", "run.h5", "--dwell", 400)
    with started(event, *words, program=("-c", WITH_CONSOLE_EVENT)) as process:
        wait_for(lambda: len(read_trace()), process)
        Path("now").touch()
        process.wait(60)
    seconds, levels = read_trace().T
    assert levels[-1] == 0.2
    assert (np.abs(np.diff(levels, prepend=0.2)) <= 3.0 * seconds * (1 + 1e-9)).all()
    assert [path.name for path in Path().glob("run*")] == ["run.h5"]
    run = labrc.open_run("run.h5")
    assert (run.status, run.cause) == ("aborted", f"Stopped by {cause}.")


@pytest.mark.parametrize("name", ["Müller's µΩ 試料 (77 K) 100%", "/".join(["a folder's long name " + "x" * 40] * 5)])
def test_a_day_in_an_odd_folder(cli, name):
    (folder := Path(name).absolute()).mkdir(parents=True)
    bench, run = folder / "bänch.toml", folder / "λ run.h5"
    cli("bench", "new", "sefet", "--out", bench)
    cli("run", "iv-sweep", "--bench", bench, "--emulate", "--points", 5, "--sample", "試料", "--out", run)
    cli("replay", run)
    cli("plot", run, "--out", folder / "bild.pdf")
    cli("export", run, "--table", "readings", "--out", folder / "tabelle.csv")
    cli("import", folder / "tabelle.csv", "--out", folder / "zurück.h5")
    assert (folder / "bild.pdf").read_bytes().startswith(b"%PDF")
    assert list(map(Path, labrc.find(folder, sample="試料")["path"])) == [run]
    there, back = labrc.open_run(run).table("readings"), labrc.open_run(folder / "zurück.h5").table("imported")
    np.testing.assert_array_equal(back["drain"], there["drain"])


@pytest.mark.parametrize("code_page", ["cp437", "cp1252"])
def test_a_console_with_an_old_code_page_shows_the_whole_report(code_page):
    labrc.run("iv-sweep", bench="sim-sefet", points=5, sample="試料 Ω", out="試料.h5")
    shown = subprocess.run(
        [sys.executable, "-m", "labrc", "show", "試料.h5"],
        env=os.environ | {"PYTHONIOENCODING": code_page},
        capture_output=True,
    )
    assert (shown.returncode, shown.stderr) == (0, b"")
    assert "peak_current" in shown.stdout.decode(code_page)


def test_a_run_ends_well_while_other_programs_hold_its_files_open(cli):
    """Windows neither deletes nor replaces a file that a virus scanner or a viewer has open."""
    bench = labrc.connect("sim-sefet", out="run.h5")
    first = bench.read("drain")
    with Path("run.h5").open("rb"), Path("run.h5.journal").open("rb"):
        second = bench.read("drain")
        assert bench.close().status == "finished"
        cli("export", "run.h5", "--table", "readings", "--out", "run.csv")
    with h5py.File("run.h5") as file:
        assert list(file["readings/drain"]) == [first, second]
    assert labrc.open_run("run.h5").status == "finished"
