"""forming, switching and endurance, in simulation and through the emulated source-measure units."""

from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import Refused, registry
from labrc.bench import BenchFile
from labrc.hardware.emulation import read_trace
from labrc.procedure import Job
from labrc.testing import assert_replays
from support.breaks import cut_after, keep_the_sample
from support.pani import template

CYCLE = {"set_voltage": 1.5, "reset_voltage": -1.5, "set_compliance": 300e-6, "reset_compliance": 1e-3}
LEVELS = {
    "forming": {"stop": 4.0, "compliance": 100e-6},
    "switching": CYCLE | {"cycles": 4, "step": 0.05},
    "endurance": CYCLE | {"read_voltage": 0.2, "cycles": 30},
}
TEMPLATES = ["memristor", "keithley2600"]


def run(procedure, bench="sim-rram", sim=None, **parameters):
    on = {} if bench == "sim-rram" else {"bench": template(bench), "emulate": True}
    done = labrc.run(procedure, seed=0, sim=sim, **on, **LEVELS[procedure] | parameters)
    if on:
        trace = read_trace(on["bench"])
        assert trace.violations(BenchFile.load(on["bench"]).wirings["default"]) == [] and trace.final("top") == 0
    return done


def current_source():
    text = registry.read_toml("benches", "sim-rram").replace("compliance = 2e-3", "compliance = 5.0")
    Path("current.toml").write_text(text.replace("range = [-5.0, 5.0]", 'force = "current"\nrange = [-1e-3, 1e-3]'))
    return "current.toml"


@pytest.mark.parametrize(("bench", "dwell"), [("memristor", 0.1), ("keithley2600", 0.02)])
def test_forming_stops_within_a_step_and_agrees_with_the_simulation(bench, dwell):
    emulated, simulated = run("forming", bench, step=0.05), run("forming", step=0.05, dwell=dwell)
    assert (emulated.status, emulated.results["verdict"], emulated.parameters["dwell"]) == ("finished", "formed", dwell)
    assert emulated.results["v_form"] == pytest.approx(simulated.results["v_form"], abs=0.051)
    assert emulated.results["r_after"] == pytest.approx(simulated.results["r_after"], rel=0.15)
    trace = read_trace(f"{bench}.toml")
    times, amperes = trace.series("top", "amperes")
    formed_at = trace.at("top", times[np.argmax(np.abs(amperes) > 50e-6)])
    assert trace["top"][1].max() <= formed_at + 0.051
    assert trace.largest_current("top") <= 100.1e-6


@pytest.mark.parametrize(
    ("sim", "verdict"),
    [({}, "formed"), ({"fault": "open"}, "open"), ({"fault": "short"}, "short"), ({"fault": "ohmic"}, "resistor")],
)
@pytest.mark.parametrize("forces", ["voltage", "current"])
def test_forming_tells_a_cell_from_an_open_a_short_and_a_resistor(sim, verdict, forces):
    results = labrc.run("forming", bench=current_source() if forces == "current" else None, sim=sim, seed=0).results
    assert (results["verdict"], results["formed"], "v_form" in results) == (verdict, not sim, not sim)
    if not sim:
        assert (results["v_form"], results["overshoot_steps"]) == (pytest.approx(2.7, abs=0.15), 0)


def test_a_ramp_that_is_too_low_or_of_the_wrong_sign_forms_nothing():
    assert [run("forming", stop=stop).results["verdict"] for stop in (2, -4)] == ["not formed"] * 2
    assert labrc.run("forming", sim={"polarity": -1}).results["v_form"] == pytest.approx(-2.7, abs=0.05)


def test_a_cell_that_forms_below_the_threshold_is_formed():
    below, above = (run("forming", sim={"series_resistance": 1e4}, compliance=c).results for c in (1e-3, 2e-4))
    assert (below["verdict"], below["v_form"]) == ("formed", pytest.approx(above["v_form"], abs=0.05))
    assert "lower --threshold" in below["advice"]


def test_a_cell_that_formed_unseen_is_not_ramped_again(monkeypatch):
    keep_the_sample(monkeypatch, template("memristor"))
    with cut_after(8 + 26):  # the first reads, and the ramp up to the step before it forms
        run("forming", "memristor", step=0.1, out="cut.h5")
    with labrc.open_bench("memristor.toml", emulate=True) as bench:  # as if the ramp had gone on unread
        bench.play(labrc.Stimulus({"top": 3.0}, 0.1, sense={"top": labrc.Sense(compliance=1e-4)}))
    resumed = labrc.resume("cut.h5")
    assert (resumed.results["verdict"], resumed.results["v_form"]) == ("formed", pytest.approx(2.6))
    assert sum(shot.stimulus["top"].max() > 1 for shot in resumed.iter_shots()) == 1
    assert_replays(resumed.path)


@pytest.mark.parametrize("bench", TEMPLATES)
def test_switching_agrees_with_the_simulation(bench):
    emulated, simulated = run("switching", bench).results, run("switching").results
    assert (emulated["verdict"], emulated["cycles"], emulated["switched_cycles"]) == ("switching", 4, 4)
    for name in ("v_set", "v_reset", "r_high", "r_low"):
        assert emulated[name] == pytest.approx(simulated[name], rel=0.1), name
    trace = read_trace(f"{bench}.toml")
    assert trace.series("top", "amperes")[1].max() <= 300.1e-6


@pytest.mark.parametrize("bench", TEMPLATES)
def test_endurance_agrees_with_the_simulation(bench):
    emulated, simulated = (run("endurance", each).table("states") for each in (bench, "sim-rram"))
    assert emulated["cycle"].tolist() == list(range(1, 31))
    for name in ("r_low", "r_high"):
        assert emulated[name] == pytest.approx(simulated[name], rel=0.1)
    assert read_trace(f"{bench}.toml").series("top", "amperes")[1].max() <= 300.1e-6


@pytest.mark.parametrize("procedure", ["switching", "endurance"])
@pytest.mark.parametrize(
    ("sim", "verdict", "advice"),
    [
        ({"fault": "open"}, "open", "probe has lifted"),
        ({"fault": "short"}, "short", "shorted"),
        ({"fault": "ohmic"}, "no switching", "resistor"),
        ({"formed": False}, "no switching", "not formed yet"),
    ],
)
def test_what_is_no_working_cell_gets_its_verdict_soon(procedure, sim, verdict, advice):
    done = run(procedure, sim=sim, cycles=1000)
    assert done.results["verdict"] == verdict and advice in done.results["advice"]
    assert done.results["cycles"] <= 100


def test_endurance_ends_when_the_window_has_closed_for_good():
    done = run("endurance", sim={"life": 0.2}, cycles=1_000_000)
    results, states = done.results, done.table("states")
    assert (results["verdict"], results["endurance"]) == ("worn out", pytest.approx(0.2 * 7600, rel=0.15))
    last_good = states["cycle"][states["r_high"] >= 3 * states["r_low"]][-1]
    assert results["cycles"] == last_good + last_good // 10
    assert states.rows == results["cycles"] and "no window" in results["stopped"]


def test_endurance_keeps_to_max_away_however_many_cycles_it_has():
    assert labrc.run("endurance", bench="sim-pani", cycles=30).results["cycles"] == 30


def test_a_short_ends_endurance_and_is_named():
    results = run("endurance", sim={"fault": "short@2"}, cycles=10_000).results
    assert results["verdict"] == "short" and results["cycles"] < 400


def test_endurance_goes_on_from_its_last_reading(monkeypatch):
    keep_the_sample(monkeypatch, template("keithley2600"), formed=True)
    with cut_after(27):  # between the two reads of a cycle
        run("endurance", "keithley2600", out="cut.h5")
    resumed = labrc.resume("cut.h5")
    assert resumed.table("states")["cycle"].tolist() == list(range(1, 31))
    assert (resumed.table("readings").rows, resumed.results["gaps"], resumed.results["failed_cycles"]) == (60, 1, 0)
    assert (np.diff(resumed.table("states")["time"]) > 0).all()
    assert_replays(resumed.path)


def test_the_time_of_verified_cycles_includes_a_break(monkeypatch):
    keep_the_sample(monkeypatch, template("keithley2600"), formed=True)
    with cut_after(5):
        run("endurance", "keithley2600", cycles=4, attempts=1, target_low=5e3, target_high=2e4, out="cut.h5")
    resumed = labrc.resume("cut.h5")
    assert resumed.results["gaps"] == 1
    assert np.diff(resumed.table("states")["time"])[1] > resumed.results["gap_seconds"] > 0
    assert_replays(resumed.path)


@pytest.mark.parametrize(
    ("procedure", "readings", "cycles"), [("switching", 60 + 2 * 120 + 9, 2), ("endurance", 31, 15)]
)
def test_a_run_that_is_cut_short_has_the_results_of_its_whole_cycles(procedure, readings, cycles):
    with cut_after(readings):
        run(procedure, "keithley2600", out="cut.h5")
    assert labrc.open_run("cut.h5").results["cycles"] == cycles
    whole = labrc.resume("cut.h5")
    assert whole.results["cycles"] == LEVELS[procedure]["cycles"] and whole.results["window"] > 30
    assert_replays(whole.path)


def test_forming_is_refused_where_its_success_would_be_a_trip():
    file = template("keithley2600", ('read = "a"', 'read = "a"\ntrip_current = 50e-6'))
    with pytest.raises(Refused, match="would trip"):
        Job("forming", LEVELS["forming"], bench=file)


def test_write_and_verify_meets_its_targets_with_gentler_pulses():
    done = run("endurance", target_low=3500, target_high=30e3, cycles=50)
    states = done.table("states")
    assert states["r_low"].max() <= 3500 and states["r_high"].min() >= 30e3
    assert (
        np.median(states["set_at"]) < 1.2 and states["reset_at"].min() >= -1.5 and np.median(states["reset_at"]) > -1.5
    )
    assert done.shots == states["set_pulses"].sum() + states["reset_pulses"].sum() < 6 * 50
    low, high = run("endurance", verify=True).results["targets"]
    assert high == pytest.approx(6 * low)


def test_write_and_verify_counts_the_targets_that_it_missed():
    missed, met = (run("endurance", target_low=low, target_high=30e3, cycles=5).results for low in (100, 3500))
    assert (missed["missed_sets"], missed["missed_resets"]) == (5, 0)
    assert "Of 5 verified cycles, 5 missed the target of SET" in missed["reason"]
    assert (met["missed_sets"], met["missed_resets"]) == (0, 0) and "missed" not in met["reason"]


@pytest.mark.parametrize("procedure", ["switching", "endurance"])
def test_the_advice_on_a_cell_of_the_other_polarity_begins_with_the_polarity(procedure):
    advice = run(procedure, sim={"polarity": -1}, set_voltage=0.5, reset_voltage=-0.5).results["advice"]
    assert advice.index("polarity") < advice.index("too low")


@pytest.mark.parametrize(("given", "flag"), [({}, "--width"), ({"width": 0.05, "reset_width": 1e-3}, "--reset-width")])
def test_a_pulse_that_is_too_short_is_refused_with_its_flag(given, flag):
    with pytest.raises(Refused, match=f"too short.*longer {flag}"):
        Job("endurance", LEVELS["endurance"] | given, bench=template("keithley2400"))


def test_on_hardware_retention_needs_both_compliances():
    levels = {"amplitude": 1.5, "reset_voltage": -1.5, "read_voltages": "0.1"}
    with pytest.raises(Refused, match=r"Give --compliance .*--reset-compliance"):
        Job("retention", levels, bench=template("keithley2600"))


@pytest.mark.parametrize("procedure", ["forming", "switching", "endurance", "plasticity", "ppf", "stdp", "retention"])
def test_on_hardware_no_voltage_has_a_default(procedure):
    with pytest.raises(Refused, match=r"no defaults\. Give --.*--"):
        Job(procedure, bench=template("keithley2600"))


@pytest.mark.parametrize(
    ("procedure", "given", "message"),
    [
        ("forming", {"stop": "100 uA"}, "in V"),
        ("forming", {"compliance": 0.1}, "at most the 0.002 A"),
        ("forming", {"step": 20}, "half the way"),
        ("forming", {"step": 1e-9}, "at most"),
        ("forming", {"threshold": 1e-3}, "never stop"),
        ("forming", {"bench": "sim-dnpu"}, "source-measure unit"),
        ("switching", {"reset_compliance": -1e-3}, "no sign"),
        ("switching", {"reset_voltage": 1.5}, "its sign"),
        ("switching", {"cycles": 10**8}, "fewer cycles"),
        ("endurance", {"read_voltage": 2}, "too small to switch"),
        ("endurance", {"read_voltage": 1.2}, "between 0 and 0.75 V"),
        ("endurance", {"read_voltage": -1.2}, "between 0 and -0.75 V"),
        ("switching", {"read_voltage": 1.2}, "too small to switch"),
        ("retention", {"bench": "sim-rram", "read_voltages": "0.1,-1.2"}, "--read-voltages that is too small"),
        *((name, {"current_range": 1e-5}, "below the compliance.*--current-range") for name in LEVELS),
        *(
            (name, {"bench": "sim-rram", "current_range": 1e-5}, "below the compliance")
            for name in ("retention", "plasticity", "ppf", "stdp")
        ),
        ("endurance", {"cycles": 1_000_001}, "up to 1000000"),
        ("endurance", {"target_low": 1e5, "target_high": 1e3}, "above target_low"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_applied(procedure, given, message):
    with pytest.raises(Refused, match=message):
        labrc.run(procedure, **given)
    assert not list(Path().glob("*.h5"))
