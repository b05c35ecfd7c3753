"""The drivers of the Keithley 2400 and 2450 after another user."""

import numpy as np
import pytest

from labrc import InstrumentError, Stimulus
from labrc.hardware.emulation import read_trace
from labrc_drivers.keithley24xx import connection
from support.keithley import Room, either_model, either_way, one
from support.smus import AMPERES, OHMS, VOLTS, emulated

SLEW = 2.0  # V/s
LIMIT = {"2400": ":SENS:CURR:PROT", "2450": ":SOUR:VOLT:ILIM"}
MESS = {
    "2400": [
        ':SOUR:FUNC CURR;:SOUR:CURR:MODE LIST;:SOUR:VOLT:MODE SWE;:SOUR:VOLT 15;:SENS:FUNC "RES";:SENS:RES:MODE AUTO',
        ":ARM:SOUR BUS;:TRIG:COUN 9;:TRIG:DEL 2;:SOUR:DEL 3;:SOUR:CLE:AUTO ON;:SENS:AVER ON;:SYST:RSEN ON",
        ":FORM:DATA SRE;:FORM:ELEM TIME;:ROUT:TERM REAR;:SENS:CURR:PROT 1;:SENS:CURR:RANG 1;:TRAC:FEED:CONT NEXT",
    ],
    "2450": [
        ':SOUR:FUNC CURR;:SOUR:VOLT 15;:SENS:FUNC "RES";:SENS:COUN 50;:SOUR:VOLT:DEL 3;:SENS:CURR:UNIT OHM',
        ":SENS:CURR:AVER ON;:SENS:CURR:REL 1e-3;REL:STAT ON;:CALC:CURR:MATH:STAT ON;:SENS:CURR:RSEN ON",
        ":FORM:DATA REAL;:FORM:ASC:PREC 1;:ROUT:TERM REAR;:SENS:CURR:RANG 1;:SOUR:VOLT:ILIM 1",
    ],
}
ENDLESS_SWEEP = {
    "2400": ":SENS:CURR:PROT 1e-3;:SOUR:VOLT:MODE SWE;STAR 2;STOP 3;:SOUR:SWE:POIN 50;:TRIG:COUN 50;:ARM:COUN INF;"
    ":OUTP ON;:INIT",
    "2450": ":SOUR:VOLT:ILIM 1e-3;:SOUR:SWE:VOLT:LIN 2,3,50,0,0;:INIT",
}


@pytest.fixture
def room(monkeypatch, model):
    monkeypatch.setattr(connection, "_BUSY_MILLISECONDS", 200)
    return Room(monkeypatch, model)


def assert_works(bench):
    forces_volts = bench.terminals["drain"].force == "voltage"
    response = bench.play(Stimulus({"drain": [0.123 if forces_volts else 1.23e-5] * 2}, 0.05, "drain"))
    assert response["drain"] == pytest.approx([0.123 / OHMS if forces_volts else 0.123] * 2, rel=1e-3)
    assert response.notes["worst_error"] <= bench.rack.drivers["smu"].latency


def assert_ramped(bench, since, what="volts", slew=SLEW):
    """What the sample really had began far from 0, ended there, and moved only in stairs that its slew allows."""
    times, values = read_trace(bench.rack.file).series("drain", what)
    first = times.searchsorted(since, "right") - 1
    times, values = times[first:], values[first:]
    assert abs(values[0]) > 0.4 * slew and values[-1] == 0
    assert np.abs(np.diff(values)).max() <= 0.0205 * slew
    assert times[np.argmax(np.abs(values) < 0.02 * slew)] - since >= 0.95 * abs(values[0]) / slew


@either_model
@either_way
@pytest.mark.parametrize("limits", [VOLTS, AMPERES], ids=["volts", "amperes"])
def test_it_reads_promptly_and_truly_whatever_was_left(room, model, rule_out, limits):
    room.left = MESS[model]
    with emulated(one(model, limits), rule_out=rule_out) as bench:
        assert_works(bench)
    assert read_trace(bench.rack.file).violations(bench.terminals) == []
    assert "*RST" not in room.changes


@either_model
@either_way
@pytest.mark.parametrize("other", ["range", "sensing", "compliance", "in compliance"])
def test_a_live_output_is_ramped_down_before_anything_that_could_make_it_jump(room, model, rule_out, other):
    four_wires = ":SYST:RSEN ON" if model == "2400" else ':SENS:FUNC "VOLT";:SENS:VOLT:RSEN ON'
    room.left = {
        "range": [f"{LIMIT[model]} 1e-3;:SOUR:VOLT:RANG 200;:SOUR:VOLT 6"],
        "sensing": [f"{LIMIT[model]} 1e-3;{four_wires};:SOUR:VOLT -3"],
        "compliance": [f"{LIMIT[model]} 0.1;:SOUR:VOLT 15"],
        "in compliance": [f"{LIMIT[model]} 1e-4;:SOUR:VOLT 4"],
    }[other] + [":OUTP ON"]
    with emulated(one(model, slew=SLEW), rule_out=rule_out) as bench:
        assert_works(bench)
    assert_ramped(bench, room.came)


@either_model
@either_way
@pytest.mark.parametrize("amperes", [-2e-4, 0.01], ids=["free", "in compliance"])
def test_a_live_current_source_is_ramped_down_by_its_voltage(room, model, rule_out, amperes):
    limit = ":SENS:VOLT:PROT" if model == "2400" else ":SOUR:CURR:VLIM"
    room.left = [f":SOUR:FUNC CURR;{limit} 3;:SOUR:CURR {amperes};:OUTP ON"]
    with emulated(one(model, slew=SLEW), rule_out=rule_out) as bench:
        assert_works(bench)
    assert_ramped(bench, room.came)


@either_model
@either_way
def test_a_live_voltage_source_is_ramped_down_by_its_current(room, model, rule_out):
    room.left = [f"{LIMIT[model]} 0.1;:SOUR:VOLT 2;:OUTP ON"]
    with emulated(one(model, AMPERES, slew=2e-4), rule_out=rule_out) as bench:
        assert_works(bench)
    assert_ramped(bench, room.came, "amperes", 2e-4)


@either_model
def test_a_rest_level_that_labrc_has_left_is_not_disturbed(room, model):
    with emulated(one(model, slew=SLEW, rest=-1.0)) as bench:
        since, driver = bench.rack.clock.now(), bench.rack.drivers["smu"]
        driver.close()
        driver.open(bench.terminals)
        assert driver.level("drain") == -1.0
    assert read_trace(bench.rack.file)["drain"][0][-1] <= since


@either_model
@either_way
def test_a_running_sweep_is_stopped(room, model, rule_out):
    room.left = [ENDLESS_SWEEP[model]]
    with emulated(one(model), rule_out=rule_out) as bench:
        since = bench.rack.clock.now()
        assert_works(bench)
    assert read_trace(bench.rack.file).largest_voltage("drain", since) == pytest.approx(0.123)


@pytest.mark.parametrize("model", ["2450"])
def test_a_2450_measures_where_a_sweep_has_left_it_and_ramps_from_there(room, model):
    room.left = [ENDLESS_SWEEP[model]]
    with emulated(one(model, slew=SLEW)) as bench:
        assert_works(bench)
    assert_ramped(bench, room.came)


@pytest.mark.parametrize("model", ["2400"])
def test_a_2400_cannot_tell_that_so_a_slewed_terminal_is_left_where_it_is(room, model):
    room.left = [ENDLESS_SWEEP[model]]
    with pytest.raises(InstrumentError, match="Bring the output to 0"), emulated(one(model, slew=SLEW)):
        pass
    assert set(room.changes) == {":ABOR", "*CLS"}
    assert room.smu.circuit.level(room.smu.line) >= 2


@pytest.mark.parametrize("model", ["2450"])
@either_way
@pytest.mark.parametrize("language", ["TSP", "SCPI2400"])
def test_a_2450_in_another_language_is_refused_unchanged_with_the_remedy(room, model, rule_out, language):
    room.prepare = lambda smu: setattr(smu, "language", language)
    with pytest.raises(InstrumentError, match="Command Set"), emulated(one(model), rule_out=rule_out):
        pass
    assert room.changes == [] and room.smu.errors == []


@pytest.mark.parametrize("model", ["2450"])
@pytest.mark.parametrize(
    ("left", "volts", "remedy"), [(":SOUR:VOLT:PROT PROT2", 4.0, "overvoltage protection"), ("*CLS", 50.0, "interlock")]
)
def test_a_2450_that_could_not_reach_the_range_is_refused(room, model, left, volts, remedy):
    room.left = [left]
    with pytest.raises(InstrumentError, match=remedy), emulated(one(model, range=[0.0, volts])):
        pass
    assert ":OUTP 1" not in room.changes


@either_model
@pytest.mark.parametrize("sweeps", [False, True])
def test_another_instrument_at_the_address_is_not_touched(room, model, sweeps):
    with pytest.raises(InstrumentError), emulated(one(model, settings={"timeout": 0.3})) as bench:
        bench.rack.drivers["smu"].link.close()
        room.smu.identity = room.smu.identity.replace(bench.identities["smu"]["serial"], "4711")
        room.smu.handle(ENDLESS_SWEEP[model] if sweeps else ":SOUR:VOLT 1")
        room.heard.clear()
        bench.play(Stimulus({"drain": 2.0}, 0.1, "drain"))
    assert room.heard and room.changes == []


@either_model
def test_the_wrong_model_is_refused_unchanged(room, model):
    other = {"2400": "2450", "2450": "2400"}[model]
    room.prepare = lambda smu: setattr(smu, "identity", smu.identity.replace(model, other))
    with pytest.raises(InstrumentError, match=f'driver = "keithley{other}"'), emulated(one(model)):
        pass
    assert room.changes == []
