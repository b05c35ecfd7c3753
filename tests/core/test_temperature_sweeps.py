"""Sweeps and queues over set points, and series while a dipstick is lowered."""

import re
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import registry
from labrc.batch.sweeps.series import _step_of
from labrc.batch.sweeps.workers import InTurn
from labrc.common import Criterion
from labrc.hardware.emulation import read_trace

IV = ("sweep", "iv-sweep", "--points", 3, "--out", "out")


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("labrc.commands.options.save_picture", lambda *_: None)


def report():
    return labrc.open_run("out/sweep.h5")


def stop_after(monkeypatch, runs):
    measure, done = InTurn.measure, []

    def counted(*arguments):
        done.append(1)
        if len(done) == runs + 1:
            raise labrc.Aborted("Stopped.")
        return measure(*arguments)

    monkeypatch.setattr(InTurn, "measure", counted)


def test_a_sweep_waits_at_each_set_point_and_goes_on_from_where_it_stopped(cli, monkeypatch):
    stop_after(monkeypatch, 3)
    words = (*IV, "--vary", "stop=0.5,1", "--vary", "T=290..270:2")
    cli(*words, status=130)
    assert "3 done before" in cli(*words).stderr
    points, log = report().table("points"), report().environment["T"]
    assert (points["T"].tolist(), points.units["T"]) == ([290, 290, 270, 270], "K")
    assert points["T.mean"] == pytest.approx(points["T"], abs=0.1)
    assert np.diff(log["value"]).max() < 0.1, "it never went back to room temperature"
    assert np.diff(log["time"]).min() >= 0


def test_no_curve_on_the_emulated_cryostat_starts_before_it_is_stable():
    Path("lab.toml").write_text(registry.read_toml("templates", "cryostat"), encoding="utf-8")
    labrc.run_sweep("iv-sweep", vary={"T": [294, 292]}, bench="lab.toml", emulate=True, points=3)
    trace, run = read_trace("lab.toml"), labrc.open_run(max(Path().glob("*/points/T=292*.h5")))
    time, kelvin = trace["T"]
    begin = run.shot(0).response.start
    assert np.abs(kelvin[(time > begin - 59) & (time <= begin)] - 292).max() <= 0.11
    assert kelvin[0] == pytest.approx(294, abs=0.1)


def test_a_dry_run_counts_each_ramp_from_the_point_before(cli):
    printed = cli(*IV, "--vary", "T=80,110,140", "--dry-run").stdout
    assert "from 110 K to 140 K in 10.0 min" in printed
    assert "94.7 min" in printed  # 215 K and twice 30 K at 0.05 K/s, and a minute at each
    Path("queue.toml").write_text('[[step]]\nrun = "iv-sweep"\nvary.T = "80..140:3"\n')
    assert re.findall(r"([\d.]+) min", cli("queue", "queue.toml", "--dry-run").stdout) == [
        "94.7",
        "72.7",
        "11.0",
        "11.0",
    ]


def test_a_queue_goes_on_at_the_temperature_at_which_it_stopped(cli):
    steps = ['run = "iv-sweep"\nset.T = 290', 'ask = "Open the shutter."', 'run = "iv-sweep"\nvary.T = [288]']
    Path("queue.toml").write_text('bench = "sim-cryostat"\n' + "".join(f"[[step]]\n{step}\n" for step in steps))
    cli("queue", "queue.toml", input="q\n", status=130)
    cli("queue", "queue.toml", input="\n")
    first, second = (labrc.open_run(path).environment["T"] for path in sorted(Path().glob("*.h5")))
    assert [first.mean, second["value"][0], second.mean] == pytest.approx([290, 290, 288], abs=0.1)


def test_a_dipstick_is_measured_at_every_step_and_logged_throughout(cli, monkeypatch):
    stop_after(monkeypatch, 2)
    words = (*IV, "--bench", "sim-dipstick", "--until", "T<262", "--every", "T=10")
    cli(*words, status=130)
    cli(*words[:-1], "10K")
    assert report().table("points")["T.mean"] == pytest.approx([295, 290, 280, 270, 262], abs=0.2)
    log = report().environment["T"]
    assert np.diff(log["time"]).max() < 1.5
    assert np.abs(np.diff(log["value"])).max() < 0.2
    assert "which has come" in cli(*words).stderr
    assert len(list(Path("out/points").glob("*.h5"))) == 5


@pytest.mark.parametrize(("every", "gap"), [("", 10), ("25 s", 25)])
def test_a_measurement_is_repeated_until_a_condition_holds(every, gap):
    run = labrc.run_sweep("iv-sweep", until="T<294", every=every, points=2, dwell=5, sim={"T.lag": 0, "T.drift": 0.02})
    kelvin = run.table("points")["T.low"]
    assert kelvin[-1] < 294.03 < kelvin[-2] + 0.06
    assert np.diff(kelvin) == pytest.approx(-0.02 * gap, abs=0.03)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--vary T=80,400", "At T=400"),
        ("--vary T=77,4", "Write 77.4 for one, or 77.0,4.0 for two"),
        ("--vary T=80,1V", "cannot be varied"),
        ("--vary T=80,90 --set T=100", "given twice"),
        ("--vary T=80,90 --jobs 2", "one point at a time"),
        ("--vary T=80,90 --bench sim-dipstick", "--every T=10"),
        ("--vary T=80,90 --bench sim-sefet", "[environment.T]"),
        ("--every T=5", "--until"),
        ("--every 5 --until T<78", "as in T=5"),
        ("--every T=0 --until T<78", "as in T=5"),
        ("--every B=5 --until T<78", "one limit on B"),
        ("--until T<78 --bench sim-sefet", "[environment.T]"),
    ],
)
def test_a_bad_request_is_refused_before_the_first_ramp(cli, words, cause):
    assert cause in cli(*IV, *words.split(), status=2).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize(("every", "unit"), [("T=5°C", "K"), ("5 °C", "K"), ("T=5K", "°C"), ("T=5000mK", "°C")])
def test_a_step_of_temperature_is_a_difference(every, unit):
    assert _step_of(every, Criterion("T<78"), {"T": unit}) == ("T", 5)
