import os
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import labrc
from labrc import InstrumentError, Refused, Stimulus, registry
from labrc.bench.control import Control
from labrc.hardware.emulation import read_trace
from labrc.testing.contract import Contract
from labrc_drivers.daq.waveform import Averager, Timing, Waveform
from labrc_sim.emulators.daqmx.library import Library, installed, library_of
from support.cdaq import assert_safe, bench_file, emulated, scramble

SLOW = ("slew = 500.0", "slew = 2.0")


class TestContract(Contract):
    bench = registry.read_toml("templates", "dnpu")
    emulate = True
    cannot = ("compliance", "compliance for each step")


class TestContractWithNothingAssumed(TestContract):
    sim = {"rule_out": "all"}


def simulated(stimulus):
    with labrc.open_bench("sim-dnpu", sim={"noise": 0}) as bench:
        return bench.play(stimulus)


@pytest.mark.parametrize(
    ("edit", "inject"),
    [
        (("rate = 10000", "rate = 10000"), ""),
        (("rate = 10000", "rate = 2900"), ""),
        (("settle = 0.002", "settle = 0.0"), ""),
        (("settle = 0.002", "settle = 0.0"), "no-delay"),
        (("settle = 0.002", "settle = 0.0"), "no-route"),
        (("gain = 100e-9", "gain = -50e-9"), ""),
    ],
)
def test_each_reading_comes_from_its_own_plateau(edit, inject):
    stimulus = scramble(200)
    with emulated(edit, noise=0, inject=inject) as bench:
        response = bench.play(stimulus)
    assert response["e3"] == pytest.approx(simulated(stimulus)["e3"], abs=0.3e-9, nan_ok=True)
    assert_safe(bench)


def test_two_clocks_stay_aligned_over_a_long_shot():
    stimulus = scramble(12, duration=0.0) + Stimulus({"e0": 0, "e6": 0, "e9": 0}, 15.0) + scramble(12, seed=1)
    with emulated(("settle = 0.002", "settle = 0.0"), noise=0, inject="no-route") as bench:
        assert not bench.identities["daq"]["shared_clock"]
        assert bench.play(stimulus)["e3"] == pytest.approx(simulated(stimulus)["e3"], abs=0.3e-9)


def test_what_was_read_back_is_recorded():
    with emulated(("rate = 10000", "rate = 2900")) as bench:
        found, response = bench.identities["daq"], bench.play(scramble(3))
    assert found["rate"] == response.notes["rate"] == 3125
    assert found["filter_delay"] == pytest.approx(2.6 / 3125 + 8.5e-6)
    assert (found["sample_clock"], found["model"]) == ("/cDAQ1/te0/SampleClock", "NI 9264 and NI 9202")


def test_tasks_are_made_once_and_nothing_is_reset(monkeypatch):
    monkeypatch.setattr(Library, "ResetDevice", lambda *_: pytest.fail("a reset is an unramped step"))
    with emulated() as bench:
        library = library_of(bench.rack.emulation)
        tasks = list(library.tasks.values())
        for steps in (3, 50, 7):
            start = bench.rack.clock.now()
            bench.play(stimulus := scramble(steps))
            assert bench.rack.clock.now() - start == pytest.approx(bench.check(stimulus), abs=6e-3)  # a count's lag
        assert list(library.tasks.values()) == tasks
        assert all(task.committed for task in tasks)
    assert not library.tasks


def test_a_shot_longer_than_any_buffer_or_time_out_streams_in_bounded_memory():
    with emulated(("integration = 0.002", "integration = 5.0"), noise=0) as bench:
        bench.play(scramble(1))
        tracemalloc.start()
        response = bench.play(stimulus := scramble(2, duration=10.0))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 12e6  # its samples take 40 MB
    assert response["e3"] == pytest.approx(simulated(stimulus)["e3"], abs=0.3e-9)


def test_saturation_is_flagged():
    with emulated(("gain = 100e-9", "gain = -10e-9"), ("full_scale = 400e-9", "full_scale = 40e-9")) as bench:
        response = bench.play(Stimulus({"e2": [0.01, 1.0, -1.0]}, read="e3"))
    assert response.flags["e3"].tolist() == [False, True, True]
    assert response.raw["e3"][1:] == pytest.approx([40e-9, -40e-9], rel=1e-3)


@pytest.mark.parametrize("readback", [True, False])
@pytest.mark.parametrize("inject", ["", "no-route"])
@pytest.mark.parametrize("edits", [[], [SLOW]], ids=["fast", "slow"])
def test_abort_ramps_down_from_where_the_output_is(edits, inject, readback):
    bench = emulated(*edits, readback=readback, inject=inject, control=(control := Control()))
    with bench, pytest.raises(labrc.Aborted):
        asked = []
        bench.play(scramble(600), lambda *_: (asked.append(bench.rack.clock.now()), control.stop()))
    times, levels = assert_safe(bench)["e0"]
    assert (np.diff(np.abs(levels[times > asked[0] + 0.1])) < 0).all()
    assert times[-1] - asked[0] < 0.2 + 1.5 * 1.1 / bench.terminals["e0"].rate


def test_an_exception_in_the_middle_of_a_shot_ends_at_rest():
    with emulated(readback=False) as bench:
        with pytest.raises(ZeroDivisionError):
            bench.play(scramble(600), lambda *_: 1 / 0)
        assert_safe(bench)
        assert len(bench.play(scramble(5))) == 5


@pytest.mark.parametrize(
    ("fault", "message", "readback"),
    [
        ("underflow", "did not supply samples", True),
        ("underflow", "did not supply samples", False),
        ("overflow", "did not fetch readings", True),
        ("overflow", "did not fetch readings", False),
        ("stall", "sample clock stopped", True),
        ("stall", "sample clock stopped", False),
        ("dropout", "no longer answers", True),
        ("loose-wire", "'e0' was set to .*/ai0 reads back", True),
    ],
)
def test_a_fault_fails_the_shot_passes_no_false_data_and_ends_at_rest(fault, message, readback):
    stimulus, pieces = scramble(300), []
    with emulated(readback=readback, noise=0) as bench:
        bench.rack.emulation.inject(fault, after=0.3217)
        with pytest.raises(InstrumentError, match=message):
            bench.play(stimulus, lambda piece, _: pieces.append(piece["e3"]))
        assert_safe(bench)
    kept = np.concatenate(pieces)
    assert 20 < len(kept) < 70
    assert kept == pytest.approx(simulated(stimulus)["e3"][: len(kept)], abs=0.3e-9, nan_ok=True)


def test_a_stalled_pc_starves_the_outputs_and_they_ramp_down_from_the_last_sample():
    with emulated(readback=False) as bench, pytest.raises(InstrumentError, match="did not supply samples"):
        bench.play(scramble(900), lambda *_: bench.rack.clock.sleep(2.5))
    assert_safe(bench)


def test_a_pc_that_stalls_for_a_second_loses_nothing():
    with emulated() as bench:
        stall = iter([1.0])
        assert len(bench.play(scramble(900), lambda *_: bench.rack.clock.sleep(next(stall, 0)))) == 900


def test_after_a_pulled_cable_the_next_open_says_so_and_parks_first(caplog):
    bench = emulated(inject="unplug@0.5")
    with pytest.raises(InstrumentError, match=r"check its power and cable.*failed to reach rest"), bench:
        os.kill(bench.rack.ownership().notes()[0]["guardian"], 9)  # or it might be the first to find the chassis back
        bench.play(scramble(300))
    assert read_trace(bench.rack.file).away(bench.terminals)
    with emulated(wiring="fixed"):  # in which e9 is no longer driven
        assert "left the outputs unparked" in caplog.text
    assert_safe(bench)


@pytest.mark.parametrize(
    ("inject", "message"),
    [
        ("missing", r"\(terminal 'e0'\): NI-DAQmx knows no such device.*it finds cDAQ1Mod1_2, cDAQ1Mod2_2"),
        ("reserved", "another program has reserved it"),
    ],
)
def test_errors_on_opening_name_the_terminal_and_the_remedy(inject, message):
    with pytest.raises(InstrumentError, match=message) as caught, emulated(inject=inject):
        pass
    assert "\n" not in str(caught.value)


def test_no_ni_driver(monkeypatch):
    from nidaqmx import _lib, errors

    def absent(_):
        raise errors.DaqNotFoundError("Could not find an installation of NI-DAQmx.")

    monkeypatch.setattr(_lib.DaqLibImporter, "windll", property(absent))
    monkeypatch.setattr(_lib.DaqLibImporter, "cdll", property(absent))
    bench = labrc.open_bench(bench_file(), control=Control(lambda _: ""))
    with installed(Library()), pytest.raises(InstrumentError, match="NI-DAQmx is not installed, so install it"), bench:
        pass


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("range = [-1.1, 1.1]", "range = [-110, 110]"), "Give it in volts"),
        (("gain = 100e-9", "gain = 100"), "Give both in A"),
        (("full_scale = 400e-9", ""), "give full_scale"),
        (('drive = "ao5"', 'drive = "ai5"'), 'such as "ao3"'),
        (('drive = "ao5"', 'drive = "AO4"'), "ao4 is wired to both terminal 'e4' and terminal 'e5'"),
        (('drive = "ao5"', 'drive = "ao16"'), r"cDAQ1Mod1/ao16 \(terminal 'e5'\): it has no such channel"),
        (('read = "ai3"', "read = 23"), r"cDAQ1Mod2/ai23 \(terminal 'e3'\): it has no such channel"),
        (("rate = 10000", "rate = 20000"), "Set rate = 10000 or less"),
        (("probe = 0.3", "compliance = 1e-6"), "cannot limit their current"),
    ],
)
def test_mistakes_in_the_file_are_refused_with_no_connection(edit, message):
    with pytest.raises(Refused, match=message):
        emulated(edit).check(scramble(1))


def test_timing_that_does_not_fit_the_clock_is_refused():
    with pytest.raises(Refused, match=r"Step 1 .* at least 0\.0001 s"):
        emulated(("slew = 500.0", 'slew = "step"')).check(Stimulus({"e0": 1.0}, 0.00005))


@given(st.integers(0, 99), st.sampled_from([1000, 3125, 10_000]), st.integers(1, 700))
def test_rendering_and_averaging_do_not_depend_on_the_chunks(seed, rate, chunk):
    bench = labrc.open_bench("sim-dnpu")
    schedule = bench.limits().schedule(scramble(6, seed=seed))
    wave = Waveform(schedule, Timing(rate, delay=1.5))
    levels = wave.render(0, wave.samples + chunk)
    assert np.abs(np.diff(levels, axis=0, prepend=0)).max() <= 500 / rate + 1e-12
    averager, means = Averager(wave.closes, np.array([wave.windows["e3"]]), np.array([10.0])), []
    for first in range(0, wave.samples, chunk):
        averager.add(wave.render(first, first + chunk).T[:1])
        means.extend(averager.take(first + chunk)[1][0])
    assert means == pytest.approx(schedule["e0"][:-1])


def test_max_away_counts_whole_samples():
    bench = emulated(("slew = 500.0", "slew = 500.0\nmax_away = 0.1"))
    bench.check(Stimulus({"e0": np.full(900, 0.1)}))
    with pytest.raises(Refused, match="max_away"):
        bench.check(Stimulus({"e0": np.full(1100, 0.1)}))
