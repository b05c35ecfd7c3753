"""Units on numbers and in bench files, and levels that pass a limit only by rounding."""

from pathlib import Path

import numpy as np
import pytest
from pymeasure.units import ureg

import labrc
from labrc import Refused, Sense, Terminal, plateaus
from labrc.bench import BenchFile
from labrc.common.quantities import to_number
from labrc.instrument.environment import Quantity
from labrc.shot.limits import Limits
from support.smus import AMPERES
from support.tsp import one_channel

SOURCE = {"instrument": "x", "drive": True, "read": True, "range": [-1.1, 1.1], "slew": 10.0}


@pytest.mark.parametrize(
    ("given", "unit", "number"),
    [
        ("500 mV", "V", 0.5),
        ("1100mV", "V", 1.1),
        ("\N{MINUS SIGN}0.5\N{NO-BREAK SPACE}V", "V", -0.5),
        ("10 ms", "s", 0.01),
        ("2 min", "s", 120),
        ("10u", "A", 1e-5),
        ("10\N{MICRO SIGN}", "A", 1e-5),
        ("10 \N{GREEK SMALL LETTER MU}A", "A", 1e-5),
        ("2M", "ohm", 2e6),
        ("2 M\N{OHM SIGN}", "ohm", 2e6),
        ("5 V/ms", "V/s", 5000),
        ("0.5 V", "mV", 500),
        ("3 a.u.", "a.u.", 3),
        (ureg.Quantity(20, "mV"), "V", 0.02),
    ],
)
def test_a_number_is_converted_to_its_unit(given, unit, number):
    assert to_number(given, unit) == number


@pytest.mark.parametrize(
    ("given", "unit"),
    [
        *((text, "V") for text in ("5 mA", "5 m", "5 mv", "2*3 V", "9**9**9 V", "1 V + 1 V", "mV", "V", "0,5", "10³")),
        ("10 mS", "s"),
        ("60 rpm", "Hz"),
        ("80k", "K"),
        ("10u", "mA"),
        ("10k", None),
        (ureg.Quantity(1, "mA"), "V"),
        (ureg.Quantity(1, "mV"), None),
    ],
)
def test_a_wrong_dimension_or_an_expression_is_no_number(given, unit):
    with pytest.raises(ValueError, match=r"not|no unit"):
        to_number(given, unit)


def test_ohm_may_have_a_capital():
    assert (to_number("2 MOhm", "ohm"), to_number("2 mOhm", "ohm")) == (2e6, 2e-3)


def test_a_terminal_takes_units():
    typed = {"range": ["-500 mV", 1], "slew": "1 V/ms", "compliance": "10 uA", "settle": "2m", "gain": "-40 nA/V"}
    plain = {"range": [-0.5, 1], "slew": 1000.0, "compliance": 1e-5, "settle": 0.002, "gain": -4e-8}
    assert Terminal.parse(SOURCE | typed, "a") == Terminal.parse(SOURCE | plain, "a")
    assert Terminal.parse(SOURCE | {"quantity": "voltage", "full_scale": "200 mV"}, "a").full_scale == 0.2
    with pytest.raises(Refused, match="compliance = '10 mV': 'mV' cannot be converted to A"):
        Terminal.parse(SOURCE | {"compliance": "10 mV"}, "a")


def test_the_keys_of_a_driver_and_of_a_device_model_take_units():
    driver, model = labrc.registry.load("instruments", "b2902a"), labrc.registry.load("devices", "sefet")
    assert driver.Settings.parse({"address": "1 A", "timeout": "500 ms"}, "smu").timeout == 0.5
    assert model.Settings.parse({"model": "sefet", "g_off": "2 uS"}, "device").g_off == 2e-6


def test_a_stimulus_takes_lists_of_quantities_and_so_does_its_sense():
    assert plateaus({"a": [1 * ureg.mV, 0.5 * ureg.V]})["a"].tolist() == [0.001, 0.5]
    assert Sense(integration=20 * ureg.ms, compliance=10 * ureg.uA) == Sense(integration=0.02, compliance=1e-5)
    with pytest.raises(Refused, match="needs A"):
        Sense(compliance=1 * ureg.s)


def check_on_a_current_source(stimulus):
    return labrc.open_bench(BenchFile(one_channel(**AMPERES), "bench"), emulate=True).check(stimulus)


@pytest.mark.parametrize(
    "build",
    [
        lambda level, limit: plateaus({"drain": [0, 0.1 * ureg(level)]}, 0.1),
        lambda level, limit: plateaus({"drain": 0}, 0.1, sense={"drain": Sense(compliance=1 * ureg(limit))}),
        lambda level, limit: labrc.sampled({"drain": [0] * 9}, 100, sense={"drain": Sense(compliance=1 * ureg(limit))}),
        lambda level, limit: labrc.pulse_stream({"drain": "0.1 mA"}, {"drain": f"0.1 {level}"}, width=0.1, gap=0.1),
    ],
)
def test_a_current_source_refuses_the_other_unit_wherever_it_is_given(build):
    assert check_on_a_current_source(build("mA", "V")) > 0
    with pytest.raises(Refused, match=r"needs [AV], not|in both V and A"):
        check_on_a_current_source(build("mV", "A"))


def test_a_bare_prefix_is_in_the_unit_of_its_terminal():
    stimulus = labrc.sweep("drain", 0, "10u", 3, dwell=0.1, read="drain", until=labrc.Above("drain", "500m"))
    assert check_on_a_current_source(stimulus) > 0
    assert (stimulus["drain"][-1], stimulus.until[0].threshold) == (1e-5, 0.5)


@pytest.mark.parametrize(("unit", "typed"), [("K", "0.5 °C"), ("K", "500 mK"), ("°C", "0.5 K"), ("°C", "0.5")])
def test_the_tolerance_of_a_temperature_is_a_difference(unit, typed):
    table = {"instrument": "x", "read": True, "unit": unit, "tolerance": typed, "window": ["0 °C", "300 K"]}
    quantity = Quantity.parse(table, "T")
    assert quantity.tolerance == 0.5 and np.ptp(quantity.window) == pytest.approx(26.85)


def test_a_level_past_its_limit_by_rounding_plays_at_the_limit():
    limits = Limits({"a": Terminal(**SOURCE)})
    for levels in (np.float32([-1.1, 1.1]), [-1.1, np.arange(-1.1, 1.15, 0.1)[-1]]):
        assert limits.schedule(plateaus({"a": levels}))["a"].tolist() == [-1.1, 1.1, 0]
    with pytest.raises(Refused, match=r"-1\.100001 V is outside"):
        limits.schedule(plateaus({"a": [np.float32(1.1), -1.100001]}))


def test_a_waveform_table_may_end_at_the_limit():
    Path("ramp.csv").write_text("duration,e0\n0.02,1\n0.02,1.1000000000000019\n")
    assert labrc.run("waveform", table="ramp.csv").table("trace")["e0"].tolist() == [1, 1.1]
    Path("ramp.csv").write_text("duration,e0\n0.02,1.1000000000000019\n0.02,1.100001\n")
    with pytest.raises(Refused, match=r"1\.100001 V is outside"):
        labrc.run("waveform", table="ramp.csv")
