"""The filamentary cell, against the figures that it was made to have."""

import numpy as np
import pytest

import labrc
from labrc_sim.specimen import Specimen


def cell(**settings):
    return Specimen({"model": "rram", "noise": 0, **settings}, 0)


def readings(specimen, levels, seconds, limit, **more):
    levels, seconds, limit = (np.array(each, float) for each in np.broadcast_arrays(levels, seconds, limit))
    every = np.ones(len(levels), bool)
    return specimen.apply({"top": levels}, seconds, every, ["top"], compliance={"top": limit}, **more).readings["top"]


def test_it_switches_only_once_it_is_formed():
    specimen, ramp = cell(), np.arange(1, 400) / 100
    assert 0.2 / readings(specimen, [1.5, -1.5, 0.2], 1.0, 1e-4)[-1] == pytest.approx(1e9, rel=1e-3)
    assert ramp[np.argmax(readings(specimen, ramp, 0.01, 1e-4) > 5e-5)] == pytest.approx(2.7, abs=0.05)
    _, high, _, low = readings(specimen, [-1.5, 0.2, 1.5, 0.2], 1e-3, [2e-3, 3e-4, 3e-4, 3e-4])
    assert low > 30 * high


@pytest.mark.parametrize("compliance", [50e-6, 100e-6, 300e-6, 1e-3])
@pytest.mark.parametrize("sign", [1, -1])
def test_its_low_resistance_follows_the_compliance(compliance, sign):
    levels = sign * np.array([-1.5, 1.5, 0.05])
    amperes = readings(cell(formed=True, polarity=sign, scatter=0), levels, 1.0, [2e-3, compliance, 2e-3])
    assert (levels[-1] / amperes[-1] - 900) * compliance == pytest.approx(0.4, abs=0.04)


def test_a_current_source_forms_it():
    volts = readings(cell(), [1e-4, 1e-5], 1.0, 4.0, current_sources=["top"])
    assert volts[-1] / 1e-5 == pytest.approx(900 + 0.42 / 1e-4, rel=0.1)


def test_fast_loops_are_like_the_measured_ones():
    volts = np.interp(np.arange(313), [0, 78, 234, 312], [0, 1.5, -1.5, 0])
    levels = np.tile(volts, 300)
    loops = readings(cell(formed=True), levels, 1e-5 / 313, np.where(levels > 0, 3e-4, 1)).reshape(300, -1)[1:]
    set_at = volts[np.argmax(loops > 1.5e-4, axis=1)]
    assert (np.median(set_at), set_at.std()) == pytest.approx((0.889, 0.066), abs=0.02)
    assert np.median(volts[10] / loops[:, 10]) == pytest.approx(49.7e3, rel=0.15)
    assert np.median(volts[146] / loops[:, 146]) == pytest.approx(2.91e3, rel=0.02)


def test_cutting_a_pulse_into_steps_hardly_changes_it():
    whole, cut = (readings(cell(formed=True), [-1.3] * parts + [0.1], 1e-3 / parts, 2e-3)[-1] for parts in (1, 1000))
    assert cut == pytest.approx(whole, rel=0.02)


@pytest.mark.parametrize(("width", "cycles"), [(1e-3, 7600), (1.0, 1250)])
def test_it_wears_out_sooner_under_long_pulses(width, cycles):
    pattern = [1.5, 0.2, -1.5, 0.2], [width, 1e-3, 1e-3, 1e-3], [3e-4, 3e-4, 2e-3, 3e-4]
    amperes = readings(cell(formed=True), *(np.tile(column, 9000) for column in pattern))
    failed = amperes[1::4] < 3 * amperes[3::4]
    assert np.argmax(np.convolve(failed, np.ones(5)) == 5) == pytest.approx(cycles, rel=0.15)


@pytest.mark.parametrize(("kelvin", "factor"), [(300, 1.0), (423, 2.3)])
def test_heat_makes_its_low_resistance_drift(kelvin, factor):
    with labrc.open_bench("sim-rram", sim={"formed": True, "noise": 0, "T": kelvin}) as bench:
        first, last = bench.play(labrc.Stimulus({"top": 0.1}, [1, 14 * 86400], "top"))["top"]
    assert first / last == pytest.approx(factor, rel=0.05)


def test_absurd_levels_stay_finite():
    assert np.isfinite(readings(cell(), [200, -200, 0, 0.2], 1e6, np.inf)).all()


@pytest.mark.parametrize(("fault", "amperes"), [("open", 0.0), ("ohmic", 1e-5), ("short", 1e-3)])
def test_each_fault_reads_as_what_it_is(fault, amperes):
    assert readings(cell(fault=fault), [0.2, -0.2], 0.01, 1e-3) == pytest.approx([amperes, -amperes])
