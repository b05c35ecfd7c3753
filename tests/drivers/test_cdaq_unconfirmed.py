"""The cDAQ driver where NI's manuals leave the hardware's behaviour open, and where an output's level is in doubt."""

import nidaqmx
import numpy as np
import psutil
import pytest

import labrc
from labrc import InstrumentError, Refused, Stimulus
from labrc.bench.checkup import check_bench
from labrc.hardware.emulation import read_trace
from labrc_sim.emulators.daqmx.outputs import Outputs
from support.cdaq import assert_safe, bench_file, connect_again, disconnect, emulated, scramble

EITHER_READING = pytest.mark.parametrize("rule_out", ["", "all"])
NO_LOOPBACK = ('loopback = ["ao15", "ai15"]', "")
NO_SETTLING = ("settle = 0.002", "settle = 0.0")


def assert_true_readings(bench, stimulus):
    with labrc.open_bench("sim-dnpu", sim={"noise": 0}) as model:
        assert bench.play(stimulus)["e3"] == pytest.approx(model.play(stimulus)["e3"], abs=0.3e-9, nan_ok=True)


@EITHER_READING
def test_a_shot_does_not_begin_with_the_samples_that_the_last_one_left(rule_out):
    with emulated(readback=False, noise=0, rule_out=rule_out) as bench:
        for seed in range(3):
            assert_true_readings(bench, scramble(10, seed=seed))
    assert_safe(bench)


def test_a_queue_that_will_not_empty_stops_the_next_shot_before_it_plays(monkeypatch):
    monkeypatch.setattr(Outputs, "release", lambda *_: None)
    with emulated(readback=False) as bench:
        assert len(bench.play(Stimulus({"e1": [0.5, 0.2]}, read="e3"))) == 2
        with pytest.raises(InstrumentError, match="still holds samples"):
            bench.play(scramble(3))
    assert assert_safe(bench).largest_step("e0") == 0


@EITHER_READING
@pytest.mark.parametrize("fault", ["no-start", "no-input-start"])
@pytest.mark.parametrize("shots_before", [0, 1])
def test_a_refused_start_moves_nothing(shots_before, fault, rule_out):
    with emulated(readback=False, rule_out=rule_out) as bench:
        for _ in range(shots_before):
            bench.play(Stimulus({"e1": 0.1}, 0.1))
        bench.rack.emulation.inject(fault)
        with pytest.raises(InstrumentError, match="reserved"):
            bench.play(Stimulus({"e0": 1.0}, 5.0))
        assert assert_safe(bench).largest_step("e0") == 0
        assert len(bench.play(scramble(3))) == 3


@EITHER_READING
def test_the_filter_delay_is_asked_for_in_stated_units(rule_out):
    with emulated(NO_LOOPBACK, rule_out=rule_out) as bench:
        assert bench.identities["daq"]["filter_delay"] == pytest.approx(148.5e-6)


@EITHER_READING
@pytest.mark.parametrize("edits", [[], [(NO_LOOPBACK[0], "lag = 0.004")]], ids=["measured", "given"])
def test_an_unreported_filter_delay_comes_from_the_wire_or_the_file(edits, rule_out):
    with emulated(NO_SETTLING, *edits, readback=False, noise=0, inject="no-delay", rule_out=rule_out) as bench:
        assert_true_readings(bench, scramble(20))
        assert bench.identities["daq"]["lag"] == pytest.approx(148.5e-6 if rule_out and not edits else 0.004, rel=0.02)


@pytest.mark.parametrize(("edits", "inject"), [([NO_LOOPBACK], "no-delay"), ([], "no-delay,loose-loopback")])
def test_a_filter_delay_that_nothing_tells_is_never_guessed(edits, inject):
    with emulated(*edits, inject=inject) as bench, pytest.raises(Refused, match=r"loop-back wire.*`lag`"):
        bench.play(scramble(3))
    assert assert_safe(bench).largest_step("e0") == 0
    assert not check_bench(bench_file(*edits), emulate=True, sim={"inject": inject}).passed


def reopen_after_another_program(bench, volts):
    """That program ramps ao0 to a level and leaves it there."""
    disconnect(bench)
    with nidaqmx.Task() as task:
        task.ao_channels.add_ao_voltage_chan("cDAQ1Mod1/ao0")
        task.write(np.linspace(0, volts, 100), auto_start=True)
    connect_again(bench)


def test_a_level_that_a_proven_wire_shows_is_ramped_from():
    with emulated() as bench:
        bench.play(scramble(5))
        reopen_after_another_program(bench, 0.9)
    assert_safe(bench)


@pytest.mark.parametrize(("volts", "shots"), [(0.9, 0), (3.0, 1)], ids=["unproven wire", "outside the range"])
def test_a_level_in_doubt_is_refused_and_left_as_it_is(volts, shots):
    with emulated() as bench:
        for _ in range(shots):
            bench.play(scramble(5))
        with pytest.raises(Refused, match=rf"'e0'.*{volts:g} V.*slew = \"step\""):
            reopen_after_another_program(bench, volts)
    assert read_trace(bench.rack.file).final("e0") == pytest.approx(volts, abs=1e-3)


def test_the_remedy_for_a_level_in_doubt_works():
    with emulated(("slew = 500.0", 'slew = "step"')) as bench:
        reopen_after_another_program(bench, 0.9)
    assert read_trace(bench.rack.file).final("e0") == 0


@pytest.mark.parametrize("rate", [100, 10_000])
def test_a_range_that_leaves_out_0_v_is_reached_by_a_ramp(rate):
    own = ('e0 = { drive = "ao0",', 'e0 = { range = [0.5, 1.0], rest = 0.6, probe = 0.1, drive = "ao0",')
    with emulated(own, ("rate = 10000", f"rate = {rate}")) as bench:
        pass
    assert assert_safe(bench).largest_step("e0") < 0.051


def open_after_a_power_cut(bench, monkeypatch):
    """Gives the largest step that e0 then makes."""
    bench.rack.drivers["daq"].close()
    nidaqmx.system.Device("cDAQ1Mod1").reset_device()
    later, count = psutil.boot_time() + 3600, len(read_trace(bench.rack.file)["e0"][1])
    monkeypatch.setattr(psutil, "boot_time", lambda: later)
    connect_again(bench)
    levels = read_trace(bench.rack.file)["e0"][1][count - 1 :]
    assert levels[-1] == pytest.approx(bench.terminals["e0"].rest, abs=1e-3)
    return np.abs(np.diff(levels)).max(initial=0)


@pytest.mark.parametrize("readback", [True, False])
def test_a_rescue_after_a_power_cut_does_not_go_back_to_the_recorded_level(readback, monkeypatch):
    with emulated(readback=readback) as bench:
        stimulus = Stimulus({"e0": [0.9] * 9}, 0.5, "e3")
        daq = bench.rack.drivers["daq"]
        daq.arm(bench.compile(stimulus).programs["daq"])
        bench.rack.clock.wait_until(daq.start(None) + 0.1)
        daq.fetch()
        assert open_after_a_power_cut(bench, monkeypatch) == 0


def test_after_a_restart_a_rest_away_from_0_v_is_measured_or_taken_from_the_file_or_refused(monkeypatch):
    biased, told = ("slew = 500.0", "slew = 500.0\nrest = 0.5"), ("rate = 10000", 'after_restart = "zero"')
    for edits, readback in [([biased], True), ([biased, told], False)]:
        with emulated(*edits, readback=readback) as bench:
            assert open_after_a_power_cut(bench, monkeypatch) < 0.051
    with emulated(biased, readback=False) as bench, pytest.raises(Refused, match="after_restart"):
        open_after_a_power_cut(bench, monkeypatch)
    assert read_trace(bench.rack.file).final("e0") == 0
