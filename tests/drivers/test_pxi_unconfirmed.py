"""The PXI drivers where NI's manuals leave the hardware's behaviour open, and where an output's level is in doubt."""

import numpy as np
import psutil
import pytest

import labrc
from labrc import InstrumentError, Refused, Sense, Stimulus
from labrc.hardware.emulation import read_trace
from labrc.testing.crash import kill_mid_shot
from labrc_sim.emulators.circuit import circuit_of
from labrc_sim.emulators.daqmx.hardware import CONVERT_RATE
from labrc_sim.emulators.daqmx.library import library_of
from support.cdaq import assert_safe, connect_again, disconnect
from support.pani import NOMINAL, emulated, template

EITHER_READING = pytest.mark.parametrize("rule_out", ["", "all"])
SLEWED = ('slew = "step"', "slew = 0.2")
# One memristor, wired straight to the writer.
DIRECT = ("x1h1p = { route = 8 }", 'x1h1p = { instrument = "own" }')
OWN = '[instruments.own]\ndriver = "nidcpower"\nresource = "<own>"\nmodel = "PXIe-4139"\n{}\n[instruments.ionic]'
STAIR = 0.0041  # V: 20 ms at that slew rate


@EITHER_READING
def test_a_4130_keeps_the_estimated_time_and_is_at_rest_before_the_address_changes(rule_out):
    stimulus = Stimulus({"x2": [0.4, 0.0] * 10}, 0.008, read="y")
    with emulated("pani", rule_out=rule_out) as bench:
        assert bench.play(stimulus).notes["durations"] == pytest.approx([0.008] * 20, abs=0.002)
    assert_safe(bench)


@EITHER_READING
def test_a_current_limit_that_the_module_lacks_is_refused_before_any_voltage(rule_out):
    with emulated("pani", rule_out=rule_out) as bench:
        with pytest.raises(InstrumentError, match="current limit"):
            bench.play(Stimulus({"x1h1p": 0.6}, 1.0, "x1h1p", sense={"x1h1p": Sense(compliance=1e-9)}))
        assert assert_safe(bench).largest_step("x1h1p") == 0
        bench.play(Stimulus({"x1h1p": 0.6}, 1.0))
    assert list(assert_safe(bench)["x1h1p"][1]) == [0.2, 0.6, 0.2]


def test_a_source_still_moves_after_a_refused_limit():
    with emulated("pani") as bench:
        source = bench.rack.drivers["inputs"]
        with pytest.raises(InstrumentError, match="current limit"):
            source.configure("x2", Sense(compliance=1e-9))
        source.set("x2", 0.3)
        assert circuit_of(bench.rack.emulation).level(("inputs", "1")) == 0.3


@EITHER_READING
def test_a_range_that_ends_at_the_modules_top_range_works(rule_out):
    with emulated("pani", ("range = [0.0, 0.4], compliance", "range = [0.0, 6.0], compliance"), rule_out=rule_out) as b:
        assert b.identities["inputs"]["ranges of channel 0"]["volts"] == 6


def test_a_pulse_that_stays_on_after_a_kill_is_ended_by_the_next_open():
    trace = kill_mid_shot(template("pani"), Stimulus({"x1h1p": 0.6}, 400.0), after=1.0, guardian=False)
    assert trace.final("x1h1p") == 0.6
    with emulated("pani") as bench:
        assert list(assert_safe(bench)["x1h1p"][1]) == [0.2, 0.6, 0.2]


@pytest.mark.parametrize("rule_out", ["", "sequence-dies"])
def test_a_kill_in_the_middle_of_a_ramp_costs_no_jump(rule_out):
    file = template("pani", SLEWED)
    kill_mid_shot(file, Stimulus({"x1h1p": 0.8}, 0.1), after=1.0, guardian=False, sim={"rule_out": rule_out})
    with emulated("pani", SLEWED) as bench:
        assert assert_safe(bench)["x1h1p"][1].max() > 0.25


def direct(setting="", **sim):
    return emulated("pani", SLEWED, DIRECT, ("[instruments.ionic]", OWN.format(setting)), **sim)


def steps_after_a_restart(bench, monkeypatch, volts):
    """Open the bench again after the PC has restarted, with the output at this level. Gives the steps that it makes."""
    circuit_of(bench.rack.emulation).program(("own", "0"), [volts])
    later, count = psutil.boot_time() + 3600, len(read_trace(bench.rack.file)["x1h1p"][1])
    monkeypatch.setattr(psutil, "boot_time", lambda: later)
    connect_again(bench)
    levels = read_trace(bench.rack.file)["x1h1p"][1][count - 1 :]
    assert levels[-1] == 0.2
    return np.abs(np.diff(levels, prepend=volts))


@pytest.mark.parametrize(
    ("setting", "rule_out", "volts"),
    [
        ("", "no-idle-reading", 0.0),
        ("", "no-idle-reading", 0.5),
        ('after_restart = "zero"', "", 0.0),
        ('after_restart = "kept"', "", 0.2),
    ],
)
def test_after_a_restart_the_level_is_measured_or_taken_from_the_file(setting, rule_out, volts, monkeypatch):
    with direct(setting, rule_out=rule_out) as bench:
        disconnect(bench)
        assert steps_after_a_restart(bench, monkeypatch, volts).max() < STAIR


def test_after_a_restart_a_level_that_nothing_tells_is_refused(monkeypatch):
    with direct() as bench:
        disconnect(bench)
        with pytest.raises(Refused, match="after_restart"):
            steps_after_a_restart(bench, monkeypatch, 0.0)
    assert read_trace(bench.rack.file).final("x1h1p") == 0


@pytest.mark.parametrize("left_at", [0.2, 0.6])
def test_a_rescue_after_a_power_cut_reaches_rest_from_0_v(left_at, monkeypatch):
    with direct() as bench:
        source = bench.rack.drivers["own"]
        source.set("x1h1p", left_at)
        source._channels.clear()  # it never got to close
        disconnect(bench)
        assert steps_after_a_restart(bench, monkeypatch, 0.0).max() < STAIR


def test_behind_an_idle_commutator_a_restart_needs_no_setting(monkeypatch):
    with emulated("pani", SLEWED) as bench:
        disconnect(bench)
        monkeypatch.setattr(psutil, "boot_time", lambda: 0.0)
        connect_again(bench)
    assert assert_safe(bench).largest_step("x1h1p") == 0


def test_the_negative_side_of_a_differential_input_is_refused_with_no_connection():
    file = template("pani", ('input_mode = "RSE"', 'input_mode = "DIFF"'), ('read = "ai1"', 'read = "ai8"'))
    with pytest.raises(Refused, match=r"'h1' reads ai8.*negative side of ai0.*'y'"):
        labrc.open_bench(file).check(Stimulus({"x1h1p": 0.4}))


@EITHER_READING
@pytest.mark.parametrize("setting", ["input_range = 20.0", "input_range = 1.0\nrate = 200000"])
def test_input_settings_that_the_board_lacks_are_refused_on_opening(setting, rule_out):
    with (
        pytest.raises(InstrumentError, match=r"range|rate"),
        emulated("pani", ("input_range = 1.0", setting), rule_out=rule_out),
    ):
        pass


@EITHER_READING
def test_an_input_at_the_end_of_its_range_is_flagged(rule_out):
    shot = Stimulus({"x1": 0.4, "x2": 0.4}, read="y")
    edit = ('read = "ai0",', 'read = "ai0", gain = 1e-6,')
    with emulated("pani", edit, rule_out=rule_out, **NOMINAL) as bench:
        assert bench.play(shot).flags["y"].all()


def test_each_input_gets_its_own_range_and_the_conversions_are_spread_out():
    edits = ('read = "ai1",', 'read = "ai1", full_scale = 0.15,'), ("input_range = 1.0", "rate = 1000")
    with emulated("pani", *edits) as bench:
        bench.play(Stimulus({"x1": 0.4}, read="y"))
        (task,) = [task for task in library_of(bench.rack.emulation).tasks.values() if task.kind == "ai"]
        assert [high for _, high in task.limits] == [1.0, 0.15, 1.0]
        assert 3000 < task.properties[CONVERT_RATE] < 3500


def test_a_stuck_address_line_ends_the_shot_before_the_wrong_memristor_is_written():
    with emulated("pani", inject="stuck-line") as bench, pytest.raises(InstrumentError, match=r"code 9.*read back 8"):
        bench.play(Stimulus({"x1h1n": 0.6}, 1.0))
    trace = assert_safe(bench)
    assert trace.largest_step("x1h1p") == trace.final("address") == 0
