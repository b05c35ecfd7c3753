"""The cDAQ with held levels, conditions, trips and other instruments."""

import numpy as np
import pytest

import labrc
from labrc import Above, Below, InstrumentError, Refused, Stimulus, Tripped
from labrc.bench.bench_file import BenchFile
from labrc.hardware.emulation import read_trace
from labrc_drivers.daq.waveform import Peaks
from support.cdaq import assert_safe, emulated, scramble

EITHER_READING = pytest.mark.parametrize("rule_out", ["", "all"])
TRIP = (
    'e3 = { drive = false, read = "ai3" }\n\n[wirings.tuneable]',
    'e3 = { drive = false, read = "ai3", trip_current = 2e-8 }\n\n[wirings.tuneable]',
)
SHARP = ("slew = 500.0", 'slew = "step"')


@pytest.mark.parametrize("readback", [True, False])
@pytest.mark.parametrize("inject", ["", "no-delay", "no-route"])
def test_a_held_level_never_moves_whatever_is_done_to_the_tasks(inject, readback):
    with emulated(readback=readback, inject=inject) as bench:
        bench.hold(e1=0.4, e0=-0.2)
        held = bench.rack.clock.now()
        bench.play(scramble(5))
        assert bench.play(Stimulus({"e0": [0.8] * 99}, 0.02, "e3", until=Below("e3", 1.0))).ended == "condition"
        bench.read("e3")
        trace = read_trace(bench.rack.file)
        assert trace["e1"][0][-1] < held
        assert [trace.final("e1"), trace.final("e0")] == pytest.approx([0.4, -0.2], abs=2e-4)
    assert_safe(bench)


def test_a_shot_that_fails_to_start_ramps_down_from_the_held_level():
    with emulated(readback=False) as bench:
        bench.hold(e1=0.9)
        bench.rack.emulation.inject("no-start")
        with pytest.raises(InstrumentError, match="reserved"):
            bench.play(scramble(3))
        assert assert_safe(bench).largest_step("e1") < 0.051


def test_a_held_level_is_checked_on_its_read_back_wire():
    with emulated() as bench:
        bench.hold(e0=0.5)
        bench.rack.emulation.inject("loose-wire")
        with pytest.raises(InstrumentError, match=r"'e0' was set to 0\.5 V"):
            bench.read("e3")
        assert_safe(bench)


def test_no_reading_follows_those_that_failed_their_read_back():
    """A loose wire shows 0 V, so the steps at 0 V that come afterwards pass the check."""
    with emulated(inject="loose-wire") as bench:
        daq, clock = bench.rack.instruments["daq"], bench.rack.clock
        daq.arm(bench.compile(Stimulus({"e0": [0.5] + [0.0] * 99}, read="e3")).programs["daq"])
        clock.wait_until(daq.start(None) + 0.05)
        with pytest.raises(InstrumentError, match="reads back"):
            daq.fetch()
        clock.wait_until(clock.now() + 0.05)
        daq.halt()
        assert not len(daq.fetch().readings)


def test_fetching_takes_no_bench_time():
    with emulated() as bench:
        daq, clock = bench.rack.instruments["daq"], bench.rack.clock
        daq.arm(bench.compile(scramble(100)).programs["daq"])
        began = daq.start(None)
        assert not len(daq.fetch().readings)
        assert clock.now() == began


@EITHER_READING
def test_a_condition_ends_a_ramp_within_the_declared_overshoot_and_keeps_its_readings(rule_out):
    levels = np.linspace(0, 1, 200)
    with emulated(noise=0, rule_out=rule_out) as bench:
        threshold = abs(bench.play(Stimulus({"e2": levels[40]}, read="e3"))["e3"][0]) * 0.999
        stimulus = Stimulus({"e2": levels}, 0.005, "e3", until=Above("e3", threshold, magnitude=True))
        declared, response = bench.compile(stimulus).programs["daq"].overshoot_seconds, bench.play(stimulus)
    reached = round(assert_safe(bench)["e2"][1].max() / levels[1])
    assert response.ended == "condition"
    assert 40 <= reached <= 40 + declared / 0.005
    assert len(response) >= max(reached - 2, 41)


def test_a_condition_is_refused_where_halting_could_break_max_away():
    pulses = {"levels": {"e0": [1.0, 0.0] * 50}, "duration": 0.02, "read": "e3"}
    for limit in (0.05, 0.17):
        with emulated(("slew = 500.0", f"slew = 500.0\nmax_away = {limit}")) as bench:
            bench.check(Stimulus(**pulses))
            if limit < 0.1:
                with pytest.raises(Refused, match=r"stand still.*max_away"):
                    bench.check(Stimulus(**pulses, until=Below("e3", 1.0)))
            else:
                pulses["measured"] = np.arange(100) % 2 == 1  # so that it is halted in the next pulse
                assert bench.play(Stimulus(**pulses, until=Below("e3", 1.0))).ended == "condition"
    assert_safe(bench)


@EITHER_READING
@pytest.mark.parametrize(
    ("edits", "stimulus"),
    [
        ([], Stimulus({"e2": 1.0}, 600.0, "e3")),
        ([], Stimulus({"e2": [1.0, 0.0]}, [0.001, 600.0], "e3", [False, True])),
        ([("slew = 500.0", "slew = 2.0")], Stimulus({"e2": [1.0, 0.0]})),
        ([SHARP], Stimulus({"e2": 1.0})),
    ],
    ids=["long step", "unread pulse", "edge", "last samples"],
)
def test_a_trip_is_noticed_in_the_declared_time_wherever_it_falls(edits, stimulus, rule_out):
    with emulated(TRIP, *edits, fault="short", rule_out=rule_out) as bench:
        declared = bench.compile(stimulus).programs["daq"].trip_seconds
        with pytest.raises(Tripped, match="'e3'"):
            bench.play(stimulus)
    times, _ = assert_safe(bench)["e2"]
    assert declared < 0.2
    assert times[-1] - times[1] < declared + 0.15


@pytest.mark.parametrize("edits", [[], [SHARP]], ids=["slewed", "sharp"])
def test_a_pulse_that_is_too_short_to_watch_is_refused(edits):
    with pytest.raises(Refused, match="no compliance that could limit"):
        emulated(TRIP, *edits).check(Stimulus({"e2": 0.05}, 1e-4))


def test_a_step_with_no_duration_lasts_until_a_slow_filter_shows_it():
    with emulated(TRIP, inject="no-delay", noise=0) as bench, pytest.raises(Tripped):
        bench.play(Stimulus({"e2": 0.15}))


def test_one_noisy_sample_is_no_peak_and_two_are_even_across_two_fetches():
    peaks = Peaks(1)
    peaks.add(np.array([[0.1, 9.0, 0.1, 0.1, -5.0]]))
    assert peaks.take() == 0.1
    peaks.add(np.array([[-5.0]]))
    assert peaks.take() == 5


BESIDE_AN_SMU = """
[device]
model = "dnpu"
noise = 0
[instruments.daq]
driver = "cdaq"
outputs = "cDAQ1Mod1"
inputs = "cDAQ1Mod2"
[instruments.smu]
driver = "nidcpower"
resource = "Slot2"
model = "PXIe-4139"
[defaults]
range = [-1.1, 1.1]
slew = 500.0
settle = 0.002
integration = 0.002
[terminals]
"""
CONVERTER = 'read = "ai3", gain = 100e-9, full_scale = 400e-9'
DAQ_DRIVES = 'e2 = { instrument = "daq", drive = "ao2" }\n'
SMU_DRIVES = 'e2 = { instrument = "smu", drive = 0, compliance = 1e-6 }\n'
WAYS = {
    "the cDAQ reads nothing": DAQ_DRIVES + 'e3 = { instrument = "smu", read = 0, compliance = 1e-6 }',
    "the cDAQ drives nothing": SMU_DRIVES + f'e3 = {{ instrument = "daq", {CONVERTER} }}',
    "another meter": DAQ_DRIVES
    + 'e3 = { instrument = "daq", drive = "ao3", meter = "smu", read = 0, sense_range = 1e-6 }',
    "another source": DAQ_DRIVES
    + f'e3 = {{ instrument = "smu", drive = 0, compliance = 1e-6, meter = "daq", {CONVERTER} }}',
}


def beside_an_smu(terminals):
    file = BenchFile(BESIDE_AN_SMU + terminals, "two instruments")
    return labrc.open_bench(file, emulate=True)


@pytest.mark.parametrize("seconds", [0.0, 0.06183])
@pytest.mark.parametrize("way", WAYS)
def test_a_shot_with_another_instrument_reads_each_step_on_its_plateau(way, seconds):
    levels = {"e2": [0.3, -0.3, 0.1, 0.0, 0.2], **({"e3": [0.0] * 4 + [0.05]} if "another" in way else {})}
    with beside_an_smu(WAYS[way]) as bench:
        response = bench.play(stimulus := Stimulus(levels, seconds, "e3"))
        ends, steady = bench.compile(stimulus).schedule.ends, []
        for row in range(5):
            bench.hold({name: values[row] for name, values in levels.items()})
            steady.append(bench.read("e3"))
    assert_safe(bench)
    assert np.ptp(steady) > 2e-9
    assert response["e3"] == pytest.approx(steady, abs=0.05e-9)
    assert response.time == pytest.approx(ends[:-1] - 0.02, abs=0.004)
    assert response.notes["skew"].keys() == {"daq", "smu"}


WATCHED_BY_THE_SMU = WAYS["the cDAQ reads nothing"].replace("1e-6", "1e-6, trip_current = 1e-8")


def test_a_pulse_that_the_other_meter_cannot_watch_is_refused():
    with pytest.raises(Refused, match="cannot read it"):
        beside_an_smu(WATCHED_BY_THE_SMU).check(Stimulus({"e2": 0.5}))


def test_the_other_meter_watches_along_a_slow_edge():
    with beside_an_smu(WATCHED_BY_THE_SMU.replace('"ao2"', '"ao2", slew = 0.1')) as bench, pytest.raises(Tripped):
        bench.hold(e2=1.0)  # the current passes the trip below 0.05 V
    assert assert_safe(bench)["e2"][1].max() < 0.15


def test_a_terminal_of_another_source_needs_what_the_cdaq_needs_to_read_it():
    with pytest.raises(Refused, match=r"'e3' is read by 'daq': give full_scale"):
        beside_an_smu(WAYS["another source"].replace(", full_scale = 400e-9", "")).check(Stimulus({}, read="e3"))


def test_a_compliance_is_refused_on_an_output_that_another_meter_reads():
    with pytest.raises(Refused, match="cannot limit their current"):
        beside_an_smu(WAYS["another meter"].replace("read = 0", "read = 0, compliance = 1e-6"))
