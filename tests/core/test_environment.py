"""The environment on simulated benches: logging, set points, conditions, windows, replay and resume."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pymeasure.experiment import Parameter

import labrc
from labrc import Plan, Refused, Stimulus, Tripped, registry
from labrc.bench import BenchFile
from labrc.procedure.job import Job

QUICK = {"T.start": 100.0}


def bench_with(name, *edits):
    text = registry.read_toml("benches", name)
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    Path("bench.toml").write_text(text, encoding="utf-8")
    return "bench.toml"


def windowed(low, high):
    return bench_with("sim-dipstick", ('unit = "K"', f'unit = "K"\nwindow = [{low}, {high}]'))


class Follower(labrc.Procedure):
    """It drives the device according to the temperature that it reads."""

    def plan(self):
        return Plan(Stimulus({"e0": [0.5]}, read="e3"))

    def execute(self):
        self.report(too_soon=self.bench.wait_until("T<100", 5), in_time=self.bench.wait_until("T<290", 600))
        self.bench.play(Stimulus({"e0": [self.bench.read("T") / 1000]}, read="e3"))


def test_a_run_begins_only_once_its_set_point_is_stable_and_the_ramp_keeps_its_rate():
    run = labrc.run("iv-sweep", bench="sim-cryostat", sim=QUICK, set="T=80")
    log, start = run.environment["T"], run.shot(0).response.start
    time, value = log["time"], log["value"]
    assert np.abs(value[(time >= start - 60) & (time <= start)] - 80).max() <= 0.1
    assert np.abs(value[time < start - 65][-1] - 80) > 0.09, "it waited longer than it had to"
    assert np.abs(value[20:] - value[:-20]).max() <= 20 * 0.05 + 0.02
    assert log.span == pytest.approx((80, 80), abs=0.1) and log.mean == pytest.approx(80, abs=0.1)
    assert run.facts["set"] == {"T": 80.0}


def test_the_simulated_dnpu_hops_at_the_temperature_of_the_bench():
    cold = labrc.run("iv-sweep", bench="sim-dnpu", sim={"temperature": 80, "noise": 0}).table("readings")["e3"]
    same = labrc.run("iv-sweep", bench="sim-cryostat", sim={"T": 80, "noise": 0}).table("readings")["e3"]
    np.testing.assert_allclose(same, cold, rtol=1e-6)
    warm = labrc.run("iv-sweep", bench="sim-cryostat", sim={"noise": 0}).table("readings")["e3"]
    assert np.abs(warm).max() > 1.5 * np.abs(cold).max()


def test_each_reading_of_a_cool_down_has_its_own_temperature(cli):
    run = labrc.run("monitor", bench="sim-dipstick", duration=300, interval=0.5, sim={"noise": 0}, out="run.h5")
    readings = run.table("readings")
    late = readings["time"] > 200
    np.testing.assert_allclose(readings["T"][late], 295 - 0.1 * (readings["time"][late] - 30), atol=0.02)
    assert len(np.unique(readings["e3"])) > 250, "the device has to follow within the shot"
    cli("export", "run.h5", "--table", "readings", "--out", "readings.csv")
    np.testing.assert_allclose(pd.read_csv("readings.csv")["T (K)"], readings["T"])
    summary = json.loads(cli("show", "run.h5", "--json").output)["environment"]["T"]
    assert summary["low"] < summary["mean"] < summary["high"] and summary["unit"] == "K"


def test_a_dead_thermometer_is_marked_and_stops_only_a_run_that_depends_on_it():
    run = labrc.run("monitor", bench="sim-dipstick", duration=60, sim={"T.dies_at": 20})
    readings = run.table("readings")
    assert run.status == "finished" and run.environment["T"].missing == pytest.approx(40, abs=2)
    assert np.isnan(readings["T"][readings["time"] > 22]).all() and np.isfinite(readings["T"][:180]).all()
    with pytest.raises(Tripped, match="T has had no reading"):
        labrc.run("monitor", bench=windowed(77, 300), duration=60, sim={"T.dies_at": 20}, out="run.h5")
    assert 30 <= labrc.open_run("run.h5").bench_seconds < 35


def test_a_run_outside_the_window_is_refused_and_one_that_leaves_it_ends():
    with pytest.raises(Refused, match="outside the bench file's window"):
        labrc.run("iv-sweep", bench=windowed(70, 90), out="warm.h5")
    assert not Path("warm.h5").exists()
    warming = {"T": 80, "T.drifts_to": 295}
    with pytest.raises(Tripped, match=r"T is 90\.\d+ K, outside"):
        labrc.run("monitor", bench=windowed(70, 90), duration=1000, sim=warming, out="dry.h5")
    run = labrc.open_run("dry.h5")
    assert run.status == "failed" and run.readings > 1000 and run.environment["T"].span[1] < 90.3


def test_a_held_level_ends_when_the_window_is_left_but_waiting_at_rest_is_allowed_outside_it():
    with labrc.connect(windowed(250, 280)) as bench:
        assert bench.wait_until("T<279")
        bench.hold(e0=0.3)
        with pytest.raises(Tripped, match="outside"):
            bench.wait(1000)
        assert bench.baseline == {} and bench.read("T") == pytest.approx(250, abs=0.5)


def test_levels_for_the_run_are_applied_only_after_the_ramp():
    run = labrc.run(Follower, bench="sim-cryostat", sim={"T": 102}, set={"T": 101}, hold="e5=0.2")
    assert [event.kind for event in run.events][:2] == ["set", "hold"]


def test_a_set_point_that_never_becomes_stable_is_given_up_with_nothing_applied():
    with pytest.raises(labrc.LabrcError, match=r"did not become stable at 99 K.*`tolerance` or `give_up`"):
        labrc.run("iv-sweep", bench="sim-cryostat", sim=QUICK | {"T.noise": 1.0}, set="T=99", out="run.h5")
    run = labrc.open_run("run.h5")
    assert (run.status, run.shots) == ("failed", 0) and run.environment["T"].rows > 1800


def test_a_dry_run_counts_the_ramp_from_where_the_environment_stands(cli):
    assert (
        "ramps from 295 K to 80 K in 71.7 min"
        in cli("run", "iv-sweep", "--bench", "sim-cryostat", "--set", "T=80", "--dry-run").output
    )
    job = Job("iv-sweep", {"set": "T=110 K"}, bench="sim-cryostat", environment_at={"T": 80.0})
    assert job.estimate.seconds == pytest.approx(660, abs=1)


def test_a_replay_gives_the_procedure_what_it_read_and_how_each_wait_ended():
    run = labrc.run(Follower, bench="sim-dipstick")
    assert run.results == {"too_soon": False, "in_time": True}
    again = labrc.replay(run.path, procedure=Follower, out="again.h5")
    assert again.results == run.results and again.shot(0).stimulus["e0"] == run.shot(0).stimulus["e0"]
    np.testing.assert_array_equal(again.environment["T"]["value"], run.environment["T"]["value"])


def test_logging_drives_nothing_and_ends_at_its_condition_or_its_duration():
    run = labrc.run("log-environment", until="T<290")
    assert run.shots == 0 and 289.8 < run.results["T"] < 290
    assert labrc.run("log-environment", until="T<78", duration=30).bench_seconds == pytest.approx(30, abs=1)


def test_a_lamp_returns_to_its_rest_and_a_temperature_does_not():
    lamp = '[environment.light]\nread = true\nset = true\nunit = "W/m²"\nrange = [0, 1000]\nramp = "step"\n'
    file = bench_with("sim-cryostat", ("[defaults]", f"{lamp}tolerance = 1\nstable = 0\nrest = 0\n[defaults]"))
    with labrc.connect(file, sim=QUICK) as bench:
        bench.set(T=101, light=500)
        assert bench.read("light") == 500
    assert bench.rack.surroundings.value("light") == 0
    assert bench.rack.surroundings.value("T") == pytest.approx(101, abs=0.1)


def test_a_procedure_keeps_its_own_parameter_named_set():
    class Own(Follower):
        set = Parameter("Set", default="a")

        def execute(self):
            self.report(given=self.set)

    assert labrc.run(Own, bench="sim-dnpu", set="b").results == {"given": "b"}


@pytest.mark.parametrize(
    ("bench", "flags", "message"),
    [
        ("sim-cryostat", ["--set", "T=50"], "allows 77 to 320 K"),
        ("sim-cryostat", ["--set", "T=nan"], "not a finite number"),
        ("sim-cryostat", ["--set", "T=80 V"], "cannot be converted to K"),
        ("sim-cryostat", ["--set", "80"], "Give NAME=VALUE"),
        ("sim-cryostat", ["--set", "t=80"], "Did you mean 'T'"),
        ("sim-cryostat", ["--set", "T=250", "--when", "T<100"], "would never come"),
        ("sim-cryostat", ["--when", "T=80"], "never exactly"),
        ("sim-cryostat", ["--when", "__import__('os')"], "compares a name with a value"),
        ("sim-cryostat", ["--sim", "T.lagg=3"], "lag"),
        ("sim-dipstick", ["--set", "T=80"], '--when "T<80'),
        ("sim-dnpu", ["--set", "T=80"], "no [environment.T] table"),
    ],
)
def test_a_mistaken_request_is_refused_with_its_remedy(cli, bench, flags, message):
    assert message in cli("run", "iv-sweep", "--bench", bench, *flags, status=2).output
    assert not list(Path().glob("*.h5"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("ramp = 0.05", ""), "Add ramp"),
        (("ramp = 0.05", "ramp = 0"), "positive rate"),
        (("range = [77.0, 320.0]", "range = [320.0, 77.0]"), "must rise"),
        (("[environment.T]", "[environment.e3]"), "a terminal has its name"),
        (("[environment.T]", '[environment.T]\ninstrument = "cryo"'), "no instrument 'cryo'"),
        (("tolerance", "tolerence"), "Did you mean 'tolerance'"),
    ],
)
def test_a_mistaken_table_is_refused(edit, message):
    with pytest.raises(Refused, match=message):
        BenchFile.load(bench_with("sim-cryostat", edit))


def test_the_keys_of_a_quantity_take_units():
    file = BenchFile.load(bench_with("sim-cryostat", ("ramp = 0.05", 'ramp = "3 K/min"'), ("60.0", '"2 min"')))
    assert (file.environment.quantities["T"].ramp, file.environment.quantities["T"].stable) == (0.05, 120)


def test_a_replay_on_a_bench_reaches_the_recorded_set_point_or_says_what_it_was():
    run = labrc.run("iv-sweep", bench="sim-cryostat", sim=QUICK, set="T=98", points=11)
    again = labrc.replay(run.path, bench="sim-cryostat", sim={"T": 110})
    assert again.environment["T"].mean == pytest.approx(98, abs=0.1)
    assert labrc.replay(run.path, bench="sim-dnpu").results["recorded_at"]["T"].startswith("98.0")
