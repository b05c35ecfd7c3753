"""Procedures on Keithley 2400s and 2450s: two of them on a transistor, and long or uneven work on one."""

import numpy as np
import pytest

import labrc
from labrc import Refused, Stimulus
from labrc.bench.bench_file import BenchFile
from support.keithley import either_model, one, pair
from support.smus import OHMS, TRANSISTOR, assert_same_results, emulated, safe_trace

PROCEDURES = {
    "transfer": {"dwell": 0.15, "gate_voltages": "4"},
    "pulse-train": {"steps_each_way": 5, "count": 4, "frequencies": "0.4,1"},
    "retention": {"read_voltages": "-1", "duration": 20, "interval": 0.5},
    "pulse-stream": {"bits": 2, "repeats": 2},
}


@pytest.mark.parametrize("procedure", PROCEDURES)
@pytest.mark.parametrize(("gate", "drain", "rule_out"), [("2400", "2450", ""), ("2450", "2400", "all")])
def test_two_of_them_give_the_results_of_the_simulated_transistor(procedure, gate, drain, rule_out):
    bench = BenchFile(pair(gate, drain, TRANSISTOR), "two Keithleys", sim={"rule_out": rule_out})
    found = labrc.run(procedure, bench=bench, emulate=True, seed=0, **PROCEDURES[procedure]).results
    expected = labrc.run(procedure, bench="sim-sefet", sim={"noise": 0}, seed=0, **PROCEDURES[procedure]).results
    assert_same_results(found, expected)


def test_a_pulse_between_reads_on_another_instrument_is_short_by_the_skew_in_the_notes():
    with emulated(pair("2400", "2450", TRANSISTOR)) as bench:
        response = bench.play(Stimulus({"gate": [0, 1.0] * 4 + [0], "drain": [-1.0, 0] * 4 + [-1]}, 0.06, "drain"))
    times, levels = safe_trace(bench)["gate"]
    assert np.diff(times)[levels[:-1] == 1] == pytest.approx([0.06 - response.notes["skew"]["a"]] * 4)
    assert 0 < response.notes["skew"]["a"] <= bench.rack.drivers["b"].latency


@either_model
@pytest.mark.parametrize(
    "command",
    [
        "iv-sweep --cycles 100 --points 101",
        "monitor --duration 43200 --interval 0.1",
        "retention --duration 43200 --interval 10 --amplitude 1.5 --reset-voltage -1.5 --read-voltages 0.1 "
        "--compliance 100uA --reset-compliance 100uA",
        "pulse-train --steps-each-way 100 --width 0.01 --gap 0.05",
    ],
)
def test_long_work_passes_the_dry_run_which_says_what_a_dead_pc_does(cli, tmp_path, model, command):
    (file := tmp_path / "bench.toml").write_text(one(model))
    assert "if the PC dies" in cli("run", *command.split(), "--bench", file, "--emulate", "--dry-run").output


@either_model
def test_reads_that_are_spread_over_hours_come_on_time(model):
    moments = np.geomspace(1, 11 * 3600, 24)
    with emulated(one(model)) as bench:
        response = bench.play(Stimulus({"drain": np.full(24, 0.1)}, np.diff(moments, prepend=0), "drain"))
    assert response.time == pytest.approx(moments, abs=0.01)
    assert response["drain"] == pytest.approx(0.1 / OHMS, rel=1e-3)
    safe_trace(bench)


@either_model
def test_a_pulse_that_the_pc_cannot_time_is_refused_with_the_remedy(cli, tmp_path, model):
    with pytest.raises(Refused, match=r"0\.001 s is too short.*need 0\.008 s.*own timer"):
        emulated(one(model)).check(Stimulus({"drain": [3.0, 0.1]}, [0.001, 10.0], "drain", measured=[False, True]))
    (file := tmp_path / "bench.toml").write_text(one(model))
    words = ["pulse-train", "--width", 0.001, "--gap", 0.05, "--bench", file, "--emulate", "--dry-run"]
    assert "own timer" in " ".join(cli("run", *words, status=2).output.split())
