"""A bench that stays open, as in a notebook."""

import _thread
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell

import labrc
from labrc import Refused, Stimulus, Tripped
from support.filebox import history, level, write_bench
from support.processes import peek, wait_for

pytestmark = pytest.mark.usefixtures("filebox")


@pytest.fixture(autouse=True)
def disconnected():
    yield
    labrc.disconnect()


def test_holds_waits_and_readings_are_recorded():
    bench = labrc.connect("sim-sefet", sample="X", out="today.h5", seed=1)
    bench.hold(gate=3.0, drain="-500 mV")
    early = bench.read("drain")
    bench.wait(60)
    late = bench.read("drain")
    assert isinstance(late, float) and late < 10 * early < 0
    assert "gate = 3 V, drain = -500 mV" in repr(bench) and bench.run.readings == 2
    bench.wait(5)
    run = bench.close()
    assert (run.status, run.facts["sample"], run.simulated) == ("finished", "X", True)
    assert run.table("readings")["drain"].tolist() == [early, late]
    assert run.table("steps")["gate"].tolist() == [3.0, 3.0] and run.shot(1).baseline == {"gate": 3.0, "drain": -0.5}
    assert [event.kind for event in run.events] == ["hold", "wait", "wait", "rest"]
    assert run.bench_seconds == pytest.approx(65.044)
    assert bench.close().status == "finished"
    with pytest.raises(labrc.LabrcError, match="not open"):
        bench.read("drain")


def test_a_mistake_in_a_cell_leaves_the_levels_as_they_are():
    with labrc.connect(write_bench()) as bench:
        bench.hold(a=1.0)
        for mistake in ({"a": 9.0}, {"b": 1.0}, {"a": "1 A"}, {"a": [1, 2]}):
            with pytest.raises(Refused):
                bench.hold(mistake)
        with pytest.raises(Refused, match="cannot wait"):
            bench.wait(-1)
        assert level() == 1.0 and bench.baseline == {"a": 1.0}
        bench.rest()
        assert level() == 0.0


def test_an_error_in_the_block_is_the_runs_cause():
    with pytest.raises(ZeroDivisionError), labrc.connect(write_bench(), out="run.h5") as bench:
        bench.hold(a=1.0)
        raise ZeroDivisionError("a bug")
    assert (peek("run.h5").status, level()) == ("failed", 0.0) and "a bug" in peek("run.h5").cause


def test_connecting_twice_says_what_to_do_and_leaves_no_file():
    labrc.connect(write_bench(), out="first.h5").hold(a=1.0)
    with pytest.raises(Refused, match=r"already connected to box, .*first\.h5.*labrc\.disconnect\(\)"):
        labrc.connect("box.toml", out="second.h5")
    assert level() == 1.0 and not Path("second.h5").exists()
    assert [run.status for run in labrc.disconnect()] == ["finished"] and level() == 0.0
    Path("unplugged").touch()
    with pytest.raises(labrc.InstrumentError):
        labrc.connect("box.toml", out="second.h5")
    assert not list(Path().glob("second.h5*"))


@pytest.mark.parametrize("sleep", [lambda bench: bench.wait(60), lambda bench: [time.sleep(0.01) for _ in range(6000)]])
def test_an_interrupt_goes_to_rest_and_the_bench_serves_on(sleep, caplog):
    with labrc.connect(write_bench(), out="run.h5") as bench:
        bench.hold(a=2.0)
        bench.read("a")
        threading.Timer(0.3, _thread.interrupt_main).start()
        with pytest.raises(KeyboardInterrupt):
            sleep(bench)
        assert (level(), bench.baseline) == (0.0, {}) and "no longer hold a = 2 V" in caplog.text
        assert bench.read("a") == 0.0
    assert peek("run.h5").readings == 2


def test_an_interrupted_cell_goes_to_rest_and_another_error_does_not():
    shell = InteractiveShell.instance()
    try:
        shell.run_cell(f"import labrc; bench = labrc.connect({write_bench()!r}); bench.hold(a=2.0)").raise_error()
        assert shell.run_cell("1 / 0").error_in_exec and level() == 2.0
        shell.run_cell("raise KeyboardInterrupt")
        assert level() == 0.0
    finally:
        labrc.disconnect()
        InteractiveShell.clear_instance()


SCRIPT = """
import labrc, os
bench = labrc.connect("box.toml", out="run.h5")
bench.hold(a=2.0)
bench.read("a")
"""


@pytest.mark.parametrize(
    ("end", "status"), [("", "finished"), ("1 / 0", "failed"), ("os.kill(os.getpid(), 9)", "interrupted")]
)
def test_however_the_program_ends_the_outputs_rest_and_the_readings_stay(end, status):
    write_bench()
    subprocess.run([sys.executable, "-c", SCRIPT + end], capture_output=True, env=os.environ)
    wait_for(lambda: level() == 0.0)
    run = labrc.open_run("run.h5")
    assert run.status == status and run.table("readings")["a"].tolist() == [2e-6]


def test_a_trip_watches_a_held_level_between_calls_and_the_next_call_says_so():
    with labrc.connect(write_bench("trip_current = 1e-4"), out="run.h5") as bench:
        bench.hold(a=2.0)
        Path("shorted").touch()
        wait_for(lambda: level() == 0.0)
        with pytest.raises(Tripped, match="over its trip_current"):
            bench.read("a")
        assert bench.baseline == {} and bench.read("a") == 0.0
    assert "trip_current" in next(event for event in peek("run.h5").events if event.kind == "rest").details["why"]


def test_a_lost_link_is_never_called_rest(caplog):
    bench = labrc.connect(write_bench())
    bench.hold(a=2.0)
    Path("unplugged").touch()
    with pytest.raises(labrc.InstrumentError):
        bench.read("a")
    assert "may still hold a = 2 V" in caplog.text and "are at rest" not in caplog.text
    Path("unplugged").unlink()
    bench.close()
    wait_for(lambda: level() == 0.0)


def test_a_held_level_comes_to_rest_by_itself_within_max_away():
    with pytest.raises(Tripped, match="max_away"), labrc.connect(write_bench("max_away = 3.0")) as bench:
        bench.hold(a=1.0)
        with pytest.raises(Refused, match="max_away"):
            bench.wait(3)
        wait_for(lambda: level() == 0.0)
    times, levels = np.array(history()).T
    assert times[np.flatnonzero(levels)[-1] + 1] - times[np.flatnonzero(levels)[0]] > 1.5


def test_tables_go_to_pandas_and_everything_displays():
    run = labrc.run("iv-sweep", points=30, sample="<b>X</b>")
    curve = run.table("curve")
    for frame in (pd.DataFrame(curve), curve.to_pandas()):
        assert list(frame) == list(curve) and frame["current"].tolist() == curve["current"].tolist()
    assert curve.to_pandas().attrs["units"]["current"] == "A" and dict(curve).keys() == curve.keys()
    assert "30 rows" in repr(curve) and "<th>current (A)</th>" in curve._repr_html_()
    assert curve._repr_html_().count("<tr>") == 12
    assert "(simulated)" in run._repr_html_() and "&lt;b&gt;X" in run._repr_html_()
    with labrc.connect("sim-duffing") as bench:
        response = bench.play(Stimulus({"signal": [0.1, 0.2]}, 0.001, "envelope"))
    assert repr(response) == "<Response of 2 readings of envelope>" and "<td>" in response._repr_html_()
    assert response.to_pandas().shape == (2, 402)


def test_disconnect_closes_every_bench_although_one_fails(monkeypatch):
    first, second = labrc.connect("sim-dnpu"), labrc.connect(write_bench())
    second.hold(a=1.0)
    close = first.close
    monkeypatch.setattr(first, "close", lambda: (close(), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        labrc.disconnect()
    assert level() == 0.0
