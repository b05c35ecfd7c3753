"""The PyMeasure driver with PyMeasure's own classes, on raw sockets with no terminator given."""

import numpy as np
import pytest
from pymeasure.instruments import Instrument, SCPIMixin
from pymeasure.instruments.validators import truncated_range

from labrc import InstrumentError, Refused, Sense, Stimulus
from labrc_sim.emulators.keithley2400 import Keithley2400
from support.cdaq import assert_safe
from support.pani import emulated
from support.visa import Registers, play_on, stepper_on

pytestmark = pytest.mark.filterwarnings("ignore:It is not known whether this device")
KEITHLEY, YOKOGAWA = "pymeasure.instruments.keithley.Keithley", "pymeasure.instruments.yokogawa.Yokogawa"
STEP = {"range": [-2.0, 2.0], "slew": "step"}
SLEWED = {"range": [-2.0, 2.0], "slew": 50.0}
ON_2450 = {"drive": "source_voltage", "read": "current", "enable_property": "enable_source"}
ON_2600 = {"drive": "ChA.source_voltage", "read": "ChA.current", "compliance_property": "ChA.compliance_current"}
ON_GS200 = {"drive": "source_level", "enable_property": "source_enabled", "compliance_property": "current_limit"}


def play(bench, stepper, *arguments, **options):
    return play_on(stepper, bench, Stimulus(*arguments, **options))


def keithley(ignored=(), suffix="", **values):
    """A 2450, 2000 or 6517B, left measuring a voltage of 1.5 V. The current is 2 nA."""
    usual = {"SENS:FUNC": '"VOLT:DC"', "SOUR:FUNC": "VOLT", "SOUR:VOLT": "0", "OUTP": "0", "SOUR:VOLT:ILIM": "1e-4"}
    registers = Registers(usual | {"SENS:CURR:RSEN": "0", "SENS:VOLT:RSEN": "0"} | values, ignored)

    def reading():
        if registers.values.get("SYST:ZCH") == "1":
            return "+9.91E37ZADC,0secs"
        return ("+2.0E-09" if "CURR" in registers.values["SENS:FUNC"] else "+1.5E+00") + suffix

    registers.values |= {"READ": reading, "MEAS": reading}
    return registers


def gs200(**values):
    return Registers({"SOUR:FUNC": "VOLT", "SOUR:RANG": "10", "SOUR:LEV": "0", "OUTP:STAT": "0"} | values)


def tsp():
    return Registers({"smua.source.func": "1", "smua.source.levelv": "0", "smua.measure.i()": "1e-9"})


def assert_ramped(levels, start):
    path = np.array([start, *map(float, levels)])
    assert path[-1] == 0
    assert np.abs(np.diff(path)).max() < abs(start) / 4


@pytest.mark.parametrize("rule_out", ["", "all"])
def test_a_2400_that_is_asked_for_a_microampere_never_passes_more(rule_out):
    with emulated("pymeasure", ("compliance = 1e-3", "compliance = 1e-6"), rule_out=rule_out) as bench:
        response = bench.play(Stimulus({"drain": [-0.5, -3.0, -3.0]}, read="drain"))
        assert bench.identities["smu"]["serial"] == "EMULATED"
    assert np.abs(response.raw["drain"]).max() <= 1e-6
    assert list(response.flags["drain"]) == [False, True, True]


def test_the_emulated_2400_loses_its_compliance_to_pymeasures_own_reading():
    with emulated("pymeasure") as bench:
        smu = bench.rack.drivers["smu"].connection.link.instrument
        smu.compliance_current, smu.current_nplc = 1e-6, 5
        assert abs(smu.current) < 1e-6
        assert (smu.compliance_current, smu.current_nplc) == (105e-6, 1)


@pytest.mark.parametrize("edits", [[], [('enable_property = "source_enabled"', "")]], ids=["switch", "no switch"])
def test_a_2400_reads_whatever_its_last_user_left(monkeypatch, edits):
    def start(self, *arguments):
        built(self, *arguments)
        self.handle(':SENS:FUNC:CONC OFF;:SENS:FUNC "VOLT";:ARM:SOUR BUS;:TRIG:COUN 9;:SOUR:CLE:AUTO ON')

    built = Keithley2400.__init__
    monkeypatch.setattr(Keithley2400, "__init__", start)
    with emulated("pymeasure", *edits) as bench:
        assert bench.play(Stimulus({"drain": [-3.0, -3.0]}, read="drain"))["drain"] == pytest.approx(-2.5e-6, rel=0.2)
    assert_safe(bench)


@pytest.mark.parametrize(
    ("registers", "class_name", "terminal", "message"),
    [
        (gs200, f"{YOKOGAWA}GS200", ON_GS200 | {"compliance": 10e-6}, "1e-05 into 0.001"),
        (tsp, f"{KEITHLEY}2600", ON_2600 | {"compliance": 100e-9}, "1e-07 into 0"),
        (tsp, f"{KEITHLEY}2600", ON_2600 | {"compliance": 1.6e-6}, "1.6e-06 into 2e-06"),
        (tsp, f"{KEITHLEY}2600", ON_2600 | {"range": [-300.0, 1.0]}, "-300 into -200"),
        (
            lambda: Registers({}),
            f"{YOKOGAWA}7651",
            {"drive": "source_voltage", "compliance_property": "compliance_current", "compliance": 1e-3},
            "0.001 into 0.005",
        ),
        (
            lambda: Registers({"SLVL": "0.004"}),
            "pymeasure.instruments.srs.SR830",
            {"drive": "sine_voltage", "range": [0.0, 5.0]},
            "0 into 0.004",
        ),
    ],
)
def test_a_limit_that_the_class_would_change_is_refused_before_it_is_sent(registers, class_name, terminal, message):
    with (
        stepper_on(registers := registers(), class_name, STEP | terminal) as (bench, stepper),
        pytest.raises(InstrumentError, match=message),
    ):
        stepper.open(bench.terminals)
    assert [header for header, _ in registers.settings if header not in ("H", "E")] == []  # a 7651's greeting


@pytest.mark.parametrize(
    ("sense", "message"), [(Sense(range=100e-9), "1e-07 into 0"), (Sense(integration=0.5), "leave that property out")]
)
def test_a_range_or_integration_time_that_a_2600_would_not_get_is_refused(sense, message):
    terminal = STEP | ON_2600 | {"range_property": "ChA.current_range", "nplc_property": "ChA.measure_nplc"}
    with stepper_on(registers := tsp(), f"{KEITHLEY}2600", terminal) as (bench, stepper):
        stepper.open(bench.terminals)
        with pytest.raises(InstrumentError, match=message):
            play(bench, stepper, {"top": 1.0}, read="top", sense={"top": sense})
    assert not any(map(float, registers.sent("smua.source.levelv")))


@pytest.mark.parametrize("slew", ["step", 50.0])
def test_a_level_that_would_be_rounded_is_refused(slew):
    terminal = {"drive": "sine_voltage", "read": "x", "quantity": "voltage", "range": [0.004, 5.0], "rest": 0.004}
    registers = Registers({"SLVL": "0.004", "OUTP": "0.1"})
    with stepper_on(registers, "pymeasure.instruments.srs.SR830", terminal | {"slew": slew}) as (bench, stepper):
        assert stepper.open(bench.terminals)["smu"]["serial"] == "4711"
        assert play(bench, stepper, {"top": 0.005}, read="top")["top"] == [0.1]
        with pytest.raises(InstrumentError, match=r"0\.0044 into 0\.004"):
            play(bench, stepper, {"top": 0.0044}, read="top")


@pytest.mark.parametrize(
    ("ignored", "message"),
    [
        ("SOUR:VOLT:ILIM", "compliance_current = 0.0001, where 1e-06"),
        ("SENS:CURR:RANG", "current_range = 1.0, where 1e-06"),
        ("SOUR:VOLT:RANG", "source_voltage_range = 0.2, where 2.0"),
        ("SENS:FUNC", "measures VOLT:DC, where CURR"),
        ("OUTP", "stays off"),
    ],
)
def test_a_setting_that_the_instrument_does_not_take_is_refused(ignored, message):
    registers = keithley([ignored], **{"SENS:CURR:RANG": "1", "SOUR:VOLT:RANG": "0.2"})
    keys = {"compliance": 1e-6, "compliance_property": "compliance_current"}
    keys |= {"sense_range": 1e-6, "range_property": "current_range"}
    setup = {"source_voltage_range": 2.0}
    with (
        stepper_on(registers, f"{KEITHLEY}2450", STEP | ON_2450 | keys, setup=setup) as (bench, stepper),
        pytest.raises(InstrumentError, match=message),
    ):
        stepper.open(bench.terminals)
        play(bench, stepper, {"top": 1.0}, read="top")
    assert not any(map(float, registers.sent("SOUR:VOLT")))


@pytest.mark.parametrize(
    ("model", "left"), [("2450", {}), ("2000", {}), ("6517B", {"suffix": "NADC,+12.5secs", "SYST:ZCH": "1"})]
)
def test_current_is_a_current_whichever_function_was_active(model, left):
    with stepper_on(keithley(**left), KEITHLEY + model, {"read": "current"}) as (bench, stepper):
        stepper.open(bench.terminals)
        assert play(bench, stepper, {}, [0.05], read="top")["top"] == [2e-9]


def test_a_2000_whose_mode_is_not_what_is_read_is_refused():
    registers = keithley(CONF='"VOLT:DC"')
    with stepper_on(registers, f"{KEITHLEY}2000", {"read": "current"}, setup={"mode": "voltage"}) as (bench, stepper):
        stepper.open(bench.terminals)
        with pytest.raises(Refused, match="mode = 'voltage'"):
            play(bench, stepper, {}, [0.05], read="top")


def test_a_switch_that_cannot_be_set_names_the_method():
    terminal = STEP | ON_2450 | {"enable_property": "source_enabled"}
    with (
        stepper_on(keithley(), f"{KEITHLEY}2450", terminal) as (bench, stepper),
        pytest.raises(Refused, match="enable_source"),
    ):
        stepper.open(bench.terminals)


def test_a_live_source_with_a_method_for_its_switch_is_ramped_to_rest_under_the_limit_it_had():
    registers = keithley(OUTP="1", **{"SOUR:VOLT": "2", "SOUR:VOLT:ILIM": "1e-6"})
    terminal = SLEWED | ON_2450 | {"compliance": 1e-3, "compliance_property": "compliance_current"}
    with stepper_on(registers, f"{KEITHLEY}2450", terminal) as (bench, stepper):
        stepper.open(bench.terminals)
    assert_ramped(registers.sent("SOUR:VOLT"), 2.0)
    assert registers.sent("SOUR:VOLT:ILIM") == []


def test_a_live_gs200_is_taken_over_although_it_spells_its_mode_differently():
    registers = gs200(**{"SOUR:LEV": "2", "OUTP:STAT": "1"})
    with stepper_on(registers, f"{YOKOGAWA}GS200", SLEWED | ON_GS200, setup={"source_mode": "voltage"}) as opened:
        opened[1].open(opened[0].terminals)
    assert_ramped(registers.sent("SOUR:LEV"), 2.0)


class Supply(SCPIMixin, Instrument):
    volts = Instrument.control("V?", "V %g", "Control the level.")
    blind_volts = Instrument.setting("V %g", "Set the level.")
    limit = Instrument.control("L?", "L %g", "Control.", validator=truncated_range, values=[0, 1], dynamic=True)
    limit_values = [1e-6, 1e-3]
    current = Instrument.measurement("I?", "Measure the current.")

    def __init__(self, adapter, **options):
        super().__init__(adapter, "A supply", **options)

    def enable(self):
        self.write("OUT 1")


SUPPLY = f"{__name__}.Supply"


def test_a_source_that_cannot_say_whether_it_is_on_is_switched_on_only_at_rest():
    terminal = SLEWED | {"drive": "volts", "enable_property": "enable"}
    with stepper_on(registers := Registers({"V": "2"}), SUPPLY, terminal) as (bench, stepper):
        stepper.open(bench.terminals)
    assert_ramped(registers.sent("V"), 2.0)
    assert registers.settings.index(("OUT", "1")) == len(registers.settings) - 1


def test_a_slewed_source_of_unknown_level_is_refused_untouched():
    with (
        stepper_on(registers := Registers({}), SUPPLY, SLEWED | {"drive": "blind_volts"}) as (bench, stepper),
        pytest.raises(Refused, match="starts_at_rest = true"),
    ):
        stepper.open(bench.terminals)
    assert registers.settings == []


@pytest.mark.parametrize(
    ("restarts", "keys", "start"), [(False, {}, 2.0), (True, {}, 0.0), (True, {"after_restart": "kept"}, 2.0)]
)
def test_after_a_crash_a_source_of_unknown_level_is_ramped_from_its_record(monkeypatch, restarts, keys, start):
    terminal = SLEWED | {"drive": "blind_volts", "starts_at_rest": True}
    with stepper_on(registers := Registers({}), SUPPLY, terminal, **keys) as (bench, stepper):
        stepper.open(bench.terminals)
        (crashed := bench.rack.drivers["smu"]).set("top", 2.0)
        stepper.close()
        registers.settings.clear()
        if restarts:
            monkeypatch.setattr("psutil.boot_time", lambda: 0.0)
        bench.rack.build()
        assert bench.rack.drivers["smu"] is not crashed
        rescuer = type(stepper)(bench.rack.drivers, bench.rack.clock)
        rescuer.open(bench.terminals)
        rescuer.close()
    if start:
        assert_ramped(registers.sent("V"), start)
    else:  # a power cut may have left it at 0 V, so it is not sent back up
        assert registers.sent("V") == ["0"]


def test_parking_fails_if_the_source_does_not_arrive_at_rest():
    registers = Registers({"V": "2"}, ignored=["V"])
    with (
        stepper_on(registers, SUPPLY, STEP | {"drive": "volts"}, timeout=0.5) as (bench, stepper),
        pytest.raises(InstrumentError, match=r"volts = 2\.0, where 0"),
    ):
        stepper.open(bench.terminals)


@pytest.mark.parametrize(("compliance", "message"), [(1e-5, "no reading undoes"), (1e-7, "1e-07 into 1e-06")])
def test_a_labs_own_class_that_loses_or_clamps_its_limit_is_refused_at_rest(compliance, message):
    registers = Registers({"V": "0", "I": lambda: registers.values.update(L="1e-3") or 0})
    keys = {"drive": "volts", "read": "current", "compliance": compliance, "compliance_property": "limit"}
    with stepper_on(registers, SUPPLY, STEP | keys) as (bench, stepper), pytest.raises(InstrumentError, match=message):
        stepper.open(bench.terminals)
        play(bench, stepper, {"top": 1.0}, read="top")
    assert not any(map(float, registers.sent("V")))
