"""Sampled shots on NI's cards and modules."""

import numpy as np
import pytest

import labrc
from labrc import InstrumentError, Refused
from labrc.bench.bench_file import BenchFile
from labrc.bench.control import Control
from labrc.testing.crash import kill_mid_shot
from support import cdaq
from support.cdaq import assert_safe
from support.daq_cards import FAMILIES, NO_READBACK, bench_file, card, chassis, emulated, five_chips

SLOW = ("slew = 1e5", "slew = 20.0")
NO_WIRE = ('readback = "ai1"', "")
UNWIRED = [*chassis("NI-9263", "NI-9215", 10_000), NO_WIRE]
NO_CAPACITOR = ("capacitance = 1e-6", "capacitance = 1e-12")


def sine(hertz, rate, seconds, volts=1.0, **options):
    levels = volts * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)
    return labrc.sampled({"source": levels}, rate, "load", **options)


def against_theory(bench, hertz, rate):
    """The measured response over that of the resistor and the capacitor."""
    readings = bench.play(sine(hertz, rate, 0.25))["load"][round(0.05 * rate) :]
    turns = np.exp(-2j * np.pi * hertz * (0.05 + np.arange(len(readings)) / rate))
    return 2j * np.mean(readings * turns) * (1 + 2j * np.pi * hertz * 1e-3)


@pytest.mark.parametrize("rule_out", ["", "all"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_sine_comes_back_within_one_percent_and_one_degree(family, rule_out):
    with emulated(*FAMILIES[family], rule_out=rule_out) as bench:
        ratios = np.array([against_theory(bench, *case) for case in [(160, 10_000), (40, 2000), (10, 2000)]])
    assert np.abs(ratios) == pytest.approx(1, abs=0.01)
    assert np.degrees(np.angle(ratios)) == pytest.approx(0, abs=0.5)
    assert_safe(bench)


@pytest.mark.parametrize("inject", ["", "busy-counter"])
@pytest.mark.parametrize("family", ["PCIe-6363", "USB-6366", "NI-9263 and NI-9215", "NI-9264 and NI-9205"])
def test_each_reading_answers_its_own_sample(family, inject):
    levels = np.random.default_rng(0).uniform(-1, 1, 3000)
    with emulated(*FAMILIES[family], NO_CAPACITOR, noise_density=0, inject=inject) as bench:
        for first in (0, 1):
            response = bench.play(labrc.sampled({"source": levels[first:]}, 20_000, "load"))
            assert response["load"] == pytest.approx(levels[first:], abs=3e-3)
    assert response.notes["read_at"] == {"load": 1.0 if inject and family != "PCIe-6363" else 0.5}


def test_modules_with_different_delays_are_read_in_step():
    edits = [
        *chassis("NI-9263", "NI-9215", 10_000),
        ('"NI-9215"', '"NI-9215", cDAQ1Mod3 = "NI-9239"'),
        ("capacitance = 1e-6", "capacitance = 1e-12\nbranches = 2"),
    ]
    more = '\n[terminals.load2]\nread = "cDAQ1Mod3/ai0"\nquantity = "voltage"\nfull_scale = 5.0'
    levels = np.sin(np.arange(2000) / 10) * np.hanning(2000)
    with emulated(*edits, more=more, noise_density=0) as bench:
        response = bench.play(labrc.sampled({"source": levels}, 10_000, ["load", "load2"]))
    assert response.matrix() == pytest.approx(np.column_stack([levels, levels]), abs=3e-3)


@pytest.mark.parametrize("edits", [[], [('loopback = ["ao15", "ai15"]', "lag = 0.004")]], ids=["measured", "given"])
def test_an_unreported_delay_is_corrected_at_another_rate(edits):
    levels = np.repeat([0.0, 0.3, 0.0], 500)
    with cdaq.emulated(*edits, ("slew = 500.0", "slew = 5e3"), inject="no-delay", noise=0) as bench:
        readings = bench.play(labrc.sampled({"e2": levels}, 5000, "e3"))["e3"]
    assert np.average(np.arange(1500), weights=readings) == pytest.approx(749.5, abs=0.2)


@pytest.mark.parametrize(("family", "rate"), [("PCIe-6363", 1e5), ("PCIe-6363", 1e3), ("NI-9264 and NI-9202", 1e4)])
def test_the_noise_has_the_density_that_the_emulator_was_given(family, rate):
    with emulated(*FAMILIES[family], noise_density=50e-6) as bench:
        readings = bench.play(labrc.sampled({}, rate, "load", samples=10_000))["load"]
    assert readings.std() / np.sqrt(rate / 2) == pytest.approx(50e-6, rel=0.03)


def test_five_chips_play_samples_in_one_shot():
    ramp = np.linspace(-0.3, 0.3, 100)
    with labrc.open_bench(five_chips(), emulate=True, sim={"noise": 0}) as bench:
        levels = {name: ramp * np.cos(number) for number, name in enumerate(bench.driven)}
        response = bench.play(stimulus := labrc.sampled(levels, 10_000, bench.readable))
    assert_safe(bench)
    with labrc.open_bench(five_chips(simulated=True), sim={"noise": 0}) as model:
        exact = model.play(stimulus).matrix()
    filtered = (exact[:-2] + exact[1:-1] + exact[2:]) / 3  # as by the NI-9202
    assert response.matrix()[1:-1] == pytest.approx(filtered, abs=0.5e-9)


@pytest.mark.parametrize(
    ("family", "asked", "nearest"),
    [
        ("PCIe-6363", 44_100, 100e6 / 2268),
        ("PCIe-6363", 1e12, 2e6),
        ("USB-6216", 1e6, 250e3),
        ("NI-9264 and NI-9202", 7000, 6250),
        ("NI-9263 and NI-9239", 100, 50e3 / 31),
    ],
)
def test_a_rate_that_the_card_lacks_is_refused_with_the_nearest_before_and_after_connecting(family, asked, nearest):
    bench, stimulus = emulated(*FAMILIES[family]), labrc.sampled({}, min(asked, 1e7), "load", samples=100)
    assert bench.nearest_rate(asked, "load") == pytest.approx(nearest, rel=1e-12)
    with bench:
        with pytest.raises(Refused, match=f"nearest rate that it has is {nearest:.12g}"):
            bench.play(stimulus)
        assert bench.play(labrc.sampled({}, float(f"{nearest:.12g}"), "load", samples=100)).rate == pytest.approx(
            nearest
        )


def test_clipped_samples_are_flagged_one_by_one():
    with emulated(NO_CAPACITOR, ("full_scale = 5.0", "full_scale = 0.5"), noise_density=0) as bench:
        response = bench.play(labrc.sampled({"source": [0.1, 0.9, 0.2, -0.9]}, 1000, "load"))
    assert response.flags["load"].tolist() == [False, True, False, True]


@pytest.mark.parametrize("edits", [[], card("USB-6366"), UNWIRED], ids=["multiplexed", "counter", "no read-back"])
@pytest.mark.parametrize("end", ["stop", "trip", "condition", "underflow", "overflow", "stall"])
def test_an_early_end_ramps_down_from_where_the_output_is_and_keeps_only_true_readings(edits, end):
    trip = ("full_scale = 5.0", "full_scale = 1.2\ntrip_clipping = true") if end == "trip" else SLOW[::-1]
    until = labrc.Above("load", 1.2) if end == "condition" else None
    stimulus, pieces, control = sine(0.5, 10_000, 8.0, 1.8, until=until), [], Control()

    def watch(piece, _):
        pieces.append(piece.raw["load"])
        if end == "stop" and len(pieces) == 6:
            control.stop()

    with emulated(*edits, SLOW, trip, NO_CAPACITOR, control=control, noise_density=0) as bench:
        if end in ("underflow", "overflow", "stall"):
            bench.rack.emulation.inject(end, after=0.4217)
        if until:
            assert bench.play(stimulus, watch).ended == "condition"
        else:
            with pytest.raises({"stop": labrc.Aborted, "trip": labrc.Tripped}.get(end, InstrumentError)):
                bench.play(stimulus, watch)
    assert assert_safe(bench)["source"][1].max() > 1.0
    kept = np.concatenate(pieces)
    assert 1500 < len(kept) < 5000
    assert kept[:2000] == pytest.approx(stimulus["source"][: len(kept[:2000])], abs=3e-3)
    assert end == "trip" or kept == pytest.approx(stimulus["source"][: len(kept)], abs=3e-3)


def test_levels_that_can_no_longer_be_read_end_the_shot_with_a_ramp(monkeypatch):
    render, lost = labrc.shot.Samples.render, []

    def until_lost(*arguments):
        if lost:
            raise OSError("The drive has been unplugged.")
        return render(*arguments)

    monkeypatch.setattr(labrc.shot.Samples, "render", until_lost)
    with emulated(*UNWIRED, SLOW) as bench, pytest.raises(OSError, match="unplugged"):
        bench.play(sine(0.5, 10_000, 8.0, 1.8), lambda _, rows: rows.stop > 2000 and lost.append(True))
    assert assert_safe(bench)["source"][1].max() > 1.0


def test_a_pc_that_stalls_during_a_fast_recording_loses_nothing():
    stall, stimulus = iter([1.0]), labrc.sampled({}, 2e6, "load", seconds=1.5)
    with emulated(*card("USB-6366")) as bench:
        sizes = []
        bench.play(stimulus, lambda piece, _: (sizes.append(len(piece)), bench.rack.clock.sleep(next(stall, 0))))
    assert sum(sizes) == 3_000_000 and max(sizes) <= 1_000_000


def test_a_loose_wire_fails_a_sampled_shot():
    bench = emulated(*FAMILIES["NI-9263 and NI-9215"], SLOW, inject="loose-wire")
    with bench, pytest.raises(InstrumentError, match="ai1 reads back"):
        bench.play(sine(1, 10_000, 1.0))
    assert_safe(bench)


def test_two_clocks_are_not_trusted_for_long():
    with emulated(*FAMILIES["NI-9264 and NI-9202"], inject="no-route") as bench:
        assert len(bench.play(sine(10, 10_000, 0.2))) == 2000
        with pytest.raises(Refused, match="drift"):
            bench.play(sine(10, 10_000, 1.0))


def test_after_a_kill_the_card_is_ramped_from_the_sample_that_it_had_reached():
    file = BenchFile.load(bench_file(NO_READBACK, SLOW))
    trace = kill_mid_shot(file, sine(1, 10_000, 30.0, 1.8), after=0.3)
    terminals = file.wirings["default"]
    assert trace["source"][1].max() > 1.0
    assert trace.violations(terminals) == [] and trace.away(terminals) == []
