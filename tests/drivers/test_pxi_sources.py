"""NI's source-measure units with held levels, forced currents, changing compliance, conditions and trips."""

import numpy as np
import pytest

import labrc
from labrc import InCompliance, InstrumentError, Refused, Sense, Stimulus, Tripped
from labrc.bench.bench_file import BenchFile
from labrc.hardware.emulation import read_trace
from labrc.testing import Contract
from labrc.testing.crash import kill_mid_shot
from support.cdaq import assert_safe, connect_again, disconnect
from support.pani import NOMINAL, emulated

EITHER_READING = pytest.mark.parametrize("rule_out", ["", "all"])
VOLTAGE = "range = [-0.3, 0.8]\nrest = 0.2\ncompliance = 100e-6\n"
CURRENT = 'force = "current"\nrange = [-2e-6, 4e-6]\nprobe = 1e-6\ncompliance = 0.5\n'
SHARP, SLEWED = 'slew = "step"', "slew = 2e-6"


def memristor(keys, model="PXIe-4139", channel=0):
    """Wired straight to one module. It conducts about 10 µS."""
    return f"""
[device]
model = "pani"
start = 1
spread = 0
noise = 0
[instruments.smu]
driver = "nidcpower"
resource = "Slot2"
model = "{model}"
[terminals.x1h1p]
drive = {channel}
read = {channel}
integration = 0.002
{keys}
"""


def bench_with(keys, model="PXIe-4139", channel=0, **sim):
    return labrc.open_bench(BenchFile(memristor(keys, model, channel), "one module"), emulate=True, sim=sim)


class TestCurrentSource(Contract):
    bench, emulate, cannot = memristor(CURRENT + SHARP), True, ()


class TestSlewedCurrentSourceWithNothingAssumed(Contract):
    bench, emulate, cannot = memristor(CURRENT + SLEWED), True, ()
    sim = {"rule_out": "all"}


@EITHER_READING
@pytest.mark.parametrize(("model", "channel"), [("PXIe-4139", 0), ("PXI-4130", 1)])
def test_a_forced_current_reads_its_voltage_up_to_the_compliance(model, channel, rule_out):
    with bench_with(CURRENT + SHARP, model, channel, rule_out=rule_out) as bench:
        response = bench.play(Stimulus({"x1h1p": [1e-6, 2e-6, 4e-6]}, 0.02, "x1h1p", compliance={"x1h1p": 0.3}))
    assert response.raw["x1h1p"] == pytest.approx([0.1, 0.2, 0.3], rel=0.03)
    assert response.in_compliance["x1h1p"].tolist() == [False, False, True]
    assert response.notes["timed_by"] == ["PC" if channel else "instrument"]
    assert assert_safe(bench).largest_voltage("x1h1p") == pytest.approx(0.3)


def test_a_current_gets_the_narrowest_range_that_holds_it():
    with bench_with(CURRENT.replace("4e-6", "10e-6") + SHARP) as bench:
        assert bench.identities["smu"]["ranges of channel 0"] == {"volts": 0.6, "amperes": 10e-6}


@EITHER_READING
def test_a_voltage_limit_that_the_module_lacks_is_refused_before_any_current(rule_out):
    with bench_with(CURRENT + SHARP, rule_out=rule_out) as bench, pytest.raises(InstrumentError, match="voltage limit"):
        bench.play(Stimulus({"x1h1p": 1e-6}, 1.0, sense={"x1h1p": Sense(compliance=1e-4)}))
    assert assert_safe(bench).largest_step("x1h1p") == 0


@pytest.mark.parametrize(
    ("keys", "model", "message"),
    [
        (CURRENT.replace("0.5", "100"), "PXIe-4139", "above the 60 V"),
        (CURRENT.replace("4e-6", "4"), "PXIe-4139", "beyond the 3 A"),
        (CURRENT, "PXI-4130", "forces a current.*Use channel 1"),
    ],
)
def test_a_current_source_beyond_the_module_is_refused_with_no_connection(keys, model, message):
    with pytest.raises(Refused, match=message):
        bench_with(keys + SHARP, model).check(Stimulus({"x1h1p": 1e-6}))


def test_one_channel_cannot_force_volts_on_one_route_and_amperes_on_another():
    current = 'x1h1n = { route = 9, force = "current", range = [0, 0.3], compliance = 0.5 }'
    with pytest.raises(Refused, match="forces a current, and another terminal"):
        emulated("pani", ("x1h1n = { route = 9 }", current)).check(Stimulus({"x1h1p": 0.4}))


def test_a_recorded_voltage_is_never_taken_for_a_current():
    with bench_with(VOLTAGE + "slew = 2.0") as bench:
        disconnect(bench)
        forcing = BenchFile(memristor(CURRENT + SLEWED), "current").wirings["default"]
        smu = bench.rack.drivers["smu"]
        smu.open(forcing)
        assert smu.level("x1h1p") == 0
        smu.close()
        connect_again(bench)


def test_a_kill_in_a_ramp_of_current_costs_no_jump():
    file = BenchFile(memristor(CURRENT + SLEWED), "one module")
    kill_mid_shot(file, Stimulus({"x1h1p": 4e-6}, 9.0), after=0.7, guardian=False)
    with labrc.open_bench(file, emulate=True) as bench:
        assert assert_safe(bench)["x1h1p"][1].max() > 0.5e-6


@EITHER_READING
def test_each_step_has_its_own_compliance_before_its_level(rule_out):
    limits = [50e-6, 2.5e-6, 50e-6, 3e-6]
    with bench_with(VOLTAGE + SHARP, rule_out=rule_out) as bench:
        response = bench.play(Stimulus({"x1h1p": [0.3, 0.5, 0.3, 0.5]}, 0.05, "x1h1p", compliance={"x1h1p": limits}))
    assert response.raw["x1h1p"] == pytest.approx([3e-6, 2.5e-6, 3e-6, 3e-6], rel=0.03)
    assert response.in_compliance["x1h1p"].tolist() == [False, True, False, True]
    assert assert_safe(bench).largest_current("x1h1p") < 3.1e-6


def test_a_held_memristor_keeps_its_level_and_its_route_around_a_sequence():
    with emulated("pani", **NOMINAL) as bench:
        bench.hold(x1h1p=0.3)
        assert bench.play(Stimulus({"x1h1p": [0.5, 0.4]}, 1.0, "x1h1p")).notes["timed_by"] == ["instrument"]
        bench.wait(5)
        trace = read_trace(bench.rack.file)
        assert trace["x1h1p"][1].tolist() == [0.2, 0.3, 0.5, 0.4, 0.3]
        assert trace["address"][1].tolist() == [8]
    assert assert_safe(bench).final("address") == 0


def test_a_condition_ends_a_sequence_at_the_held_level():
    ramp = np.linspace(0.25, 0.6, 36)
    with bench_with(VOLTAGE + SHARP) as bench:
        bench.hold(x1h1p=0.21)
        stimulus = Stimulus({"x1h1p": ramp}, 0.05, "x1h1p", compliance={"x1h1p": 4.05e-6}, until=InCompliance("x1h1p"))
        response = bench.play(stimulus)
        levels = read_trace(bench.rack.file)["x1h1p"][1]
    assert (response.ended, response.notes["timed_by"]) == ("condition", ["instrument"])
    assert levels[-2] <= ramp[len(response)] < 0.45
    assert levels[levels.tolist().index(0.21) :].min() == levels[-1] == 0.21
    assert_safe(bench)


@pytest.mark.parametrize(("model", "channel"), [("PXIe-4139", 0), ("PXI-4130", 1)])
def test_a_trip_ends_a_long_unread_write_within_a_second(model, channel):
    with bench_with(VOLTAGE + SHARP + "\ntrip_current = 5e-6", model, channel) as bench, pytest.raises(Tripped):
        bench.play(Stimulus({"x1h1p": 0.6}, 400.0))
    times, levels = assert_safe(bench)["x1h1p"]
    assert levels[-2:].tolist() == [0.6, 0.2]
    assert times[-1] - times[-2] < 1
