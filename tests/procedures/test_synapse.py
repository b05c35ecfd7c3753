"""plasticity, ppf and stdp, and retention's states, rests and temperatures."""

import numpy as np
import pytest

import labrc
from labrc import Refused
from labrc.bench import BenchFile
from labrc.hardware.emulation import read_trace
from labrc.procedure import Job
from labrc.testing import assert_replays
from labrc_procedures.synapse.stdp import SpikeTimingDependentPlasticity
from support.breaks import cut_after
from support.pani import NOMINAL, template
from support.sefet import assert_safe, bench_file

CELL_ON_A_CARD = """
instruments.daq = { driver = "daq", device = "Dev1", model = "PCIe-6363", rate = 100000, input_mode = "DIFF" }
terminals.top = { drive = "ao0", readback = "internal", range = [-5.0, 5.0], slew = 1e5 }
terminals.bottom = { read = "ai0", quantity = "current", gain = 1e-3, full_scale = 5e-3, settle = 0.002 }
"""
QUIET = {"noise": 0}
TRANSISTOR = {"reset_voltage": -3, "read_voltage": -1}
LEVELS = {
    "plasticity": {"potentiation": 4, "depression": -1, "steps_each_way": 10, "repeats": 1},
    "ppf": {"amplitude": 4, "intervals": "0.1,1,3,6,12", "repeats": 1},
    "stdp": {"potentiation": 4, "depression": -2, "prime_voltage": 4, "delays": "-0.3,-0.1,0.1,0.3", "repeats": 1},
}


def test_plasticity_finds_the_nonlinearity_of_a_known_exponential():
    # 50 pulses of 3 s against a time constant of 50 s are NeuroSim's curve with A = -1/3, whose label is -3.39.
    results = labrc.run("plasticity", bench="sim-pani", sim=NOMINAL, seed=0).results
    assert (results["verdict"], results["repeats"]) == ("plastic", 3)
    assert results["nonlinearity_down"] == pytest.approx(-3.39, abs=0.05) and results["nonlinearity_up"] > 1


def test_ppf_finds_the_lifetime_of_the_state():
    results = labrc.run("ppf", sim=QUIET | {"exponent": 1}, repeats=1).results
    assert (results["tau_fast"], results["ppf_ratio"]) == pytest.approx((6.83, 2.0), rel=0.03)


@pytest.mark.parametrize("bench", ["sim-pani", "sim-rram"])
def test_a_device_that_does_not_forget_has_no_time_constant_of_ppf(bench):
    assert np.isnan(labrc.run("ppf", bench=bench, seed=0).results["tau_fast"])


@pytest.mark.parametrize("bench", ["sim-sefet", "sim-pani", "sim-rram"])
def test_stdp_is_hebbian_and_keeps_within_its_two_levels(bench):
    run = labrc.run("stdp", bench=bench, seed=0, repeats=2)
    assert run.results["a_minus"] < 0 < run.results["a_plus"]
    spikes = [next(iter(shot.stimulus.levels.values())) for shot in run.iter_shots() if len(shot.stimulus) > 1]
    assert (min(map(min, spikes)), max(map(max, spikes))) == pytest.approx(
        (run.parameters["depression"], run.parameters["potentiation"])
    )


def test_what_a_volatile_device_does_by_itself_is_not_taken_for_stdp():
    run = labrc.run("stdp", sim=QUIET, potentiation=1e-3, depression=-1e-3, repeats=1)
    assert run.table("timings")["raw_change"].max() < -0.3
    assert run.table("timings")["change"] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("procedure", "table", "column"),
    [("plasticity", "plasticity", "conductance"), ("ppf", "pairs", "ratio"), ("stdp", "timings", "change")],
)
def test_the_emulated_transistor_agrees_with_the_simulated_one(procedure, table, column):
    given = TRANSISTOR | LEVELS[procedure] | {"sim": QUIET}
    emulated, simulated = labrc.run(procedure, bench=bench_file(), emulate=True, **given), labrc.run(procedure, **given)
    assert emulated.table(table)[column] == pytest.approx(simulated.table(table)[column], rel=0.1)
    assert_safe()


def test_a_cell_gets_a_compliance_for_each_direction():
    levels = {"potentiation": 0.9, "depression": -1.2, "reset_voltage": -1.5, "read_voltage": 0.2, "width": 1e-3}
    limits = {"compliance": 100e-6, "reset_compliance": 1e-3, "reset_width": 1e-3}
    file = template("keithley2600")
    run = labrc.run("plasticity", bench=file, emulate=True, steps_each_way=5, seed=0, **levels, **limits)
    amperes = read_trace(file).series("top", "amperes")[1]
    assert run.results["verdict"] == "plastic" and amperes.min() < -110e-6 and amperes.max() <= 100.1e-6


def test_a_resumed_stdp_primes_the_device_again():
    given = TRANSISTOR | LEVELS["stdp"] | {"sim": QUIET, "bench": bench_file(), "emulate": True}
    with cut_after(24 + 3 * 8 + 2):  # the probe, both controls, one pair, and the first reads of the next
        labrc.run("stdp", out="cut.h5", **given)
    resumed, whole = labrc.resume("cut.h5"), labrc.run("stdp", **given)
    assert resumed.table("timings")["before"] == pytest.approx(whole.table("timings")["before"], rel=0.05)
    assert_replays(resumed.path)


@pytest.mark.parametrize("procedure", ["plasticity", "ppf", "stdp", "retention"])
@pytest.mark.parametrize("fault", ["open", "short", "ohmic"])
def test_an_open_and_a_short_have_their_own_verdicts(procedure, fault):
    verdict = labrc.run(procedure, bench="sim-rram", sim={"fault": fault}, seed=0).results["verdict"]
    assert verdict.startswith("no ") if fault == "ohmic" else verdict == fault


def test_retention_rests_between_reads_that_are_spaced_by_decades():
    run = labrc.run("retention", sim=QUIET | {"exponent": 1}, read_voltages=-1, per_decade=10, rest=True, interval=0.5)
    time, decay = run.table("decays")["time"], run.shot(1).stimulus
    assert (len(time), time[0], time[-1]) == (21, 0.5, 50) and time[10] == pytest.approx(5)
    assert decay.duration[decay["drain"] != 0].sum() == pytest.approx(21 * 0.05)
    assert run.results["decay_seconds"] == pytest.approx(6.83, rel=0.03)  # the read voltage would make it 11 s


def test_retention_with_no_failure_gives_a_bound_for_every_state():
    run = labrc.run("retention", bench="sim-rram", state_compliances="0,50uA,300uA", duration=1e4, per_decade=5, seed=0)
    assert np.isnan(run.results["retention_seconds"]) and run.results["retention_at_least"] == 1e4
    assert list(run.results["survived_seconds"]) == ["reset", "1.5 V, 50 µA", "1.5 V, 300 µA"]
    assert (np.diff(np.log(run.table("lifetimes")["initial_conductance"])) > 1).all()


def test_retention_finds_the_activation_energy():
    given = {"temperatures": "520,560,600", "duration": 2e4, "per_decade": 10, "rest": True, "seed": 0}
    run = labrc.run("retention", bench="sim-rram", **given)
    assert run.results["activation_energy"] == pytest.approx(1.1, rel=0.05)
    assert 4 < run.results["extrapolated_seconds"] / 3.156e7 < 25  # the model has about ten years
    assert_replays(run.path)


@pytest.mark.parametrize(
    ("procedure", "given", "message"),
    [
        ("retention", {"temperatures": "300,400"}, "cannot set a temperature"),
        ("retention", {"temperatures": "85,125", "bench": "sim-rram"}, "in kelvin"),
        ("retention", {"state_compliances": "1e-4"}, "two-terminal"),
        ("plasticity", {"reset_compliance": 1e-4}, "two-terminal"),
        ("plasticity", {"repeats": 10**8}, "fewer"),
        ("ppf", {"intervals": "0.01,1"}, "no room"),
        ("stdp", {"depression": 1}, "two sides"),
        ("stdp", {"tail": 1e6}, "at most"),
    ],
)
def test_a_mistake_is_refused(procedure, given, message):
    with pytest.raises(Refused, match=message):
        labrc.run(procedure, **given)


def test_a_cell_that_is_read_on_its_other_end_gets_no_transistor_voltages():
    file = BenchFile(CELL_ON_A_CARD, "cell")
    with pytest.raises(Refused, match="--amplitude"):
        Job("retention", {}, bench=file)
    with pytest.raises(Refused, match="could switch"):
        Job("retention", {"amplitude": 1.5, "reset_voltage": -1.5, "read_voltages": 1.2}, bench=file)
    Job("retention", {"amplitude": 1.5, "reset_voltage": -1.5, "read_voltages": 0.2}, bench=file)


def test_one_flagged_control_pair_does_not_spoil_its_side():
    class FirstFlagged(SpikeTimingDependentPlasticity):
        pairs = 0

        def measure_pair(self, delay):
            self.pairs += 1
            return super().measure_pair(delay) | ({"raw_change": np.nan} if self.pairs == 1 else {})

    run = labrc.run(FirstFlagged, delays="-0.1,0.1", repeats=2, seed=0)
    assert np.isfinite(run.table("timings")["change"]).all()
