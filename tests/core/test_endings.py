"""However a run ends, the outputs ramp to rest and the file says what happened."""

import json
import random
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc.procedure.remote_control import send_command
from support import stairs
from support.processes import peek, started, wait_for
from support.stairs import Stairs
from support.tracer import read_trace, write_bench

pytestmark = pytest.mark.usefixtures("tracer")
posix = pytest.mark.posix
RUN = ("run", stairs.__file__, "--bench", "bench.toml", "--out", "run.h5")


def assert_ramped_to_rest(slew=20.0):
    seconds, levels = read_trace().T
    assert levels[-1] == 0.2
    assert (np.abs(np.diff(levels, prepend=0.2)) <= slew * seconds * (1 + 1e-9)).all()
    assert levels.max() <= 2.0


def received():
    return len(Path("received").read_text().split()) if Path("received").exists() else 0


@pytest.mark.parametrize(
    ("mishap", "limits", "cause", "readings"),
    [
        ("bug", "", "ZeroDivisionError: a bug", 6),
        ("nan", "", "not a voltage", 6),
        ("high", "", "outside the range", 6),
        ("pull", "", "cable was pulled", 7),
        ("clip", "trip_clipping = true", "clipped", 8),
        ("clip", "trip_current = 1.6e-6", "over its trip_current", 8),
    ],
)
def test_a_failure_ends_at_rest_with_its_cause(cli, mishap, limits, cause, readings):
    write_bench(settings="fail_at_level = 1.75", limits=limits)
    cli(*RUN, "--mishap", mishap, status=1)
    run = labrc.open_run("run.h5")
    assert (run.status, run.shots, run.readings) == ("failed", 2, readings)
    assert cause in run.cause
    assert [path.name for path in Path().glob("run*")] == ["run.h5"]
    assert_ramped_to_rest()


def test_what_the_parameters_show_is_refused_with_nothing_left(cli):
    write_bench(limits="max_away = 1.0")
    assert "max_away" in cli(*RUN, "--dwell", 1, status=2).stderr
    assert not list(Path().glob("run*"))
    assert not len(read_trace())


def test_one_instrument_failing_to_park_does_not_stop_the_others():
    broken = '[instruments.other]\ndriver = "tracer"\nfail_to_park = true\n'
    terminal = '[terminals.b]\ninstrument = "other"\ndrive = true\nrange = [0, 1]\nslew = 1\n'
    bench = Path(write_bench(settings="fail_at_level = 1.75"))
    bench.write_text(broken + bench.read_text() + terminal)
    with pytest.raises(labrc.InstrumentError):
        labrc.run(Stairs, bench=bench, out="run.h5", mishap="pull")
    assert_ramped_to_rest()
    cause = labrc.open_run("run.h5").cause
    assert "cable was pulled" in cause
    assert cause.count("'other' failed to reach rest") == 1


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_signals_cannot_cut_the_ramp_short(name):
    bench = Path(write_bench(settings="realtime = true"))
    bench.write_text(bench.read_text().replace("slew = 20.0", "slew = 3.0"))
    with started(*RUN, "--dwell", 400) as process:
        wait_for(lambda: len(read_trace()), process)
        process.send_signal(getattr(signal, name))
        wait_for(Path("parking").exists, process)
        for _ in range(3):
            process.send_signal(signal.SIGINT)
            time.sleep(0.02)
        process.wait(60)
    assert process.returncode == 130
    assert_ramped_to_rest(slew=3.0)
    run = labrc.open_run("run.h5")
    assert (run.status, run.shots, run.shot(0).complete) == ("aborted", 0, False)


def test_another_process_steers_a_run():
    write_bench()
    path = Path("run.h5")
    with started(*RUN, "--mishap", "ask", "--remote", "--shots", 10**6) as process:
        run = wait_for(lambda: (run := peek(path)) and run.facts.get("prompt") and run, process)
        assert (run.status, run.shots, run.facts["prompt"]["text"]) == ("running", 2, "Top up the nitrogen.")
        send_command(path, "answer", "done")
        send_command(path, "pause")
        wait_for(lambda: run.refresh() is not None and run.facts.get("paused") and not run.refresh(), process)
        send_command(path, "stop")
        assert process.wait(60) == 130
    run.refresh()
    assert (run.status, run.results["answer"]) == ("aborted", "done")
    assert_ramped_to_rest()


def test_a_stop_reaches_a_procedure_that_is_computing():
    write_bench()
    with started(*RUN, "--mishap", "think") as process:
        wait_for(Path("thinking").exists, process)
        send_command(Path("run.h5"), "stop")
        assert process.wait(60) == 130


def test_a_request_that_nobody_can_answer_fails_the_run(cli):
    write_bench()
    assert "Nobody is there" in cli(*RUN, "--mishap", "ask", status=1).stderr


def test_a_run_works_in_a_thread():
    runs = []
    thread = threading.Thread(target=lambda: runs.append(labrc.run(Stairs, bench=write_bench())))
    thread.start()
    thread.join()
    assert runs[0].status == "finished"


@pytest.mark.parametrize("seed", range(5))
def test_no_shot_is_lost_or_doubled_at_a_random_moment(seed):
    write_bench()
    interrupt = seed > 2 and sys.platform != "win32"
    with started(*RUN, "--shots", 10**6, "--seed", 1) as process:
        wait_for(received, process)
        time.sleep(random.Random(seed).uniform(0, 1.3))  # also past the first copy into HDF5
        process.send_signal(signal.SIGINT) if interrupt else process.kill()
        process.wait(60)
    run = labrc.open_run("run.h5")
    assert run.status == ("aborted" if interrupt else "interrupted")
    assert received() <= run.shots <= received() + 1
    expected = np.random.default_rng([1, 0]).uniform(1.0, 1.5, 3 * run.shots + 3) * 1e-6
    np.testing.assert_array_equal(run.table("readings")["a"], expected[: run.readings])
    np.testing.assert_array_equal(run.table("totals")["shot"], np.arange(run.table("totals").rows))
    assert [path.name for path in Path().glob("run*")] == ["run.h5"]


@posix
def test_a_full_disk_fails_the_run_and_loses_nothing():
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    write_bench()
    with started(*RUN, "--shots", 10**5, preexec_fn=limit) as process:
        output = process.communicate(timeout=120)[0]
    assert process.returncode == 1, output
    assert "Traceback" not in output
    assert_ramped_to_rest()
    with started("show", "run.h5", "--json", preexec_fn=limit) as process:  # while the disk is still full
        while_full = json.loads(process.communicate(timeout=120)[0])
    run = labrc.open_run("run.h5")
    assert while_full["shots"] == run.shots == received() > 10
    assert while_full["status"] == run.status == "failed"
    assert "File too large" in run.cause


def test_an_error_in_shutdown_does_not_hide_the_first():
    class Untidy(Stairs):
        def shutdown(self):
            raise AttributeError("no source")

    with pytest.raises(ZeroDivisionError):
        labrc.run(Untidy, bench=write_bench(), out="run.h5", mishap="bug")
    cause = labrc.open_run("run.h5").cause
    assert cause.startswith("ZeroDivisionError")
    assert "no source" in cause


def test_a_trip_fails_the_run_even_if_it_is_caught():
    class Stubborn(Stairs):
        def go_wrong(self):
            with pytest.raises(labrc.Tripped):
                super().go_wrong()

    with pytest.raises(labrc.Tripped):
        labrc.run(Stubborn, bench=write_bench(limits="trip_clipping = true"), out="run.h5", mishap="clip")
    run = labrc.open_run("run.h5")
    assert (run.status, run.shots) == ("failed", 2)


def test_an_impatient_ctrl_c_does_not_cut_shutdown_short():
    class Slow(Stairs):
        def go_wrong(self):
            signal.raise_signal(signal.SIGINT)

        def shutdown(self):
            signal.raise_signal(signal.SIGINT)
            self.report(ramped=True)

    with pytest.raises(labrc.Aborted):
        labrc.run(Slow, bench=write_bench(), out="run.h5")
    assert labrc.open_run("run.h5").results == {"ramped": True}


@posix
def test_ctrl_z_cannot_freeze_open_hardware():
    before = signal.getsignal(signal.SIGTSTP)
    with labrc.open_bench(write_bench(driver="hardware")):
        assert callable(signal.getsignal(signal.SIGTSTP))
    assert signal.getsignal(signal.SIGTSTP) == before


def test_leaving_the_planned_span_is_logged():
    run = labrc.run(Stairs, bench=write_bench(), mishap="pull")
    assert ["beyond what plan() declared" in text for text in run.table("log")["text"]] == [True]


def test_a_trip_that_the_driver_finds_fails_the_run_even_if_it_is_caught(monkeypatch):
    def trips(*_):
        raise labrc.Tripped("Seen between the readings.")

    class Stubborn(Stairs):
        def execute(self):
            with pytest.raises(labrc.Tripped):
                super().execute()

    monkeypatch.setattr("support.tracer.Hardware.fetch", trips)
    with pytest.raises(labrc.Tripped):
        labrc.run(Stubborn, bench=write_bench(), out="run.h5")
    assert labrc.open_run("run.h5").status == "failed"


def test_an_error_in_shutdown_fails_a_run_that_was_started_while_handling_another():
    class Untidy(Stairs):
        def shutdown(self):
            raise AttributeError("no source")

    try:
        raise KeyError("the caller's own")
    except KeyError:
        with pytest.raises(AttributeError):
            labrc.run(Untidy, bench=write_bench(), out="run.h5")
    assert labrc.open_run("run.h5").status == "failed"
