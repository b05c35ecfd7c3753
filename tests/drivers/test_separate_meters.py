"""A terminal that one instrument drives and another reads, and meters with a gain."""

import pytest

from labrc import Refused, Stimulus, Tripped
from support.keithley import table
from support.smus import emulated, text_of

PXI = {"driver": "nidcpower", "resource": "PXI1Slot2", "model": "PXIe-4139"}
BOARD = {"driver": "daqmx", "device": "Dev1", "input_range": 10}
SOURCE = {"instrument": "a", "drive": 0, "range": [-2, 2], "slew": "step", "compliance": 1e-3}
THROUGH = {"model": "resistor", "source": "top", "meter": "return", "ohms": 1e4, "noise": 0}
STAIRS = Stimulus({"top": [0.5, 1.5, 2.0]}, 0.3, "top")


def read_by_a_board(**keys):
    amplifier = {"meter": "m", "read": "ai0", "gain": 1e-3, "full_scale": 5e-3, "integration": 0.002}
    terminals = {"top": SOURCE | amplifier | keys}
    return emulated(text_of({"a": PXI, "m": BOARD}, terminals, {"model": "resistor", "ohms": 1e3}))


def test_a_board_flags_the_compliance_of_another_source():
    with read_by_a_board() as bench:
        assert bench.play(STAIRS).in_compliance["top"].tolist() == [False, True, True]
    with pytest.raises(Tripped), read_by_a_board(trip_clipping=True) as bench:
        bench.play(STAIRS)


def test_the_range_of_a_separate_meter_does_not_limit_the_source():
    with read_by_a_board(compliance=3e-3, sense_range=1e-3) as bench:
        assert bench.play(STAIRS).raw["top"] == pytest.approx([0.5e-3, 1.5e-3, 2e-3], rel=0.05)


def test_an_ammeter_in_the_return_lead_may_only_turn_its_sign():
    def reading(gain):
        instruments = {"a": PXI, "b": PXI | {"resource": "PXI1Slot3"}}
        terminals = {"top": SOURCE, "return": {"instrument": "b", "read": 0, "sense_range": 1e-3, "gain": gain}}
        with emulated(text_of(instruments, terminals, THROUGH)) as bench:
            return bench.play(Stimulus({"top": 1.0}, 0.1, "return"))["return"][0]

    assert (reading(1), reading(-1)) == pytest.approx((1e-4, -1e-4), rel=0.01)
    with pytest.raises(Refused, match="Remove its `gain`"):
        reading(10)


def test_a_voltmeter_behind_an_amplifier_gets_its_range_in_volts():
    setup = {"source_mode": "current", "source_current": 0.0, "compliance_voltage": 20.0, "source_enabled": True}
    meter = table("2400") | {"driver": "pymeasure", "class_name": "pymeasure.instruments.keithley.Keithley2400"}
    keys = {"instrument": "m", "read": "voltage", "gain": 1e-3, "sense_range": 2e-3, "range_property": "voltage_range"}
    text = text_of({"a": PXI, "m": meter | {"setup": setup}}, {"top": SOURCE, "return": keys}, THROUGH)
    with emulated(text) as bench:
        bench.play(Stimulus({"top": 1.0}, 0.5, "return"))
        assert bench.rack.drivers["m"].connection.link.instrument.voltage_range == pytest.approx(2, rel=0.06)


def test_a_slow_card_reads_a_step_that_ends_just_after_a_fetch():
    card = {"driver": "daq", "rate": 1000, "device": "Dev1", "model": "USB-6216", "input_mode": "DIFF"}
    terminals = {
        "top": {"drive": "ao0", "range": [-2, 2], "slew": "step"},
        "return": {"read": "ai0", "gain": 1e-4, "full_scale": 5e-4, "integration": 0.002},
    }
    with emulated(text_of({"a": card}, terminals, THROUGH)) as bench:
        response = bench.play(Stimulus({"top": [1.0, -1.0] * 2}, 0.0503, "return"))
    assert response["return"] == pytest.approx([1e-4, -1e-4] * 2, rel=0.01)
