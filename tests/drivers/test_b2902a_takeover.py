"""The B2902A driver on other links and models, after another user, and when it has to see rest."""

import numpy as np
import pytest
import pyvisa
from pyvisa_py.protocols.rpc import RPCUnpackError

import labrc
from labrc import InstrumentError, Refused, Sense, Stimulus
from labrc_drivers.b2902a.smu import KeysightB2900
from labrc_sim.emulators.b2902a.instrument import EmulatedB2902A
from support.sefet import assert_safe, bench_file, bench_text, emulated, stopped_after
from support.visa import hislip

PULSES = Stimulus({"gate": [3.0, 0.0, 2.0, 0.0], "drain": [0.0, -1.0, 0.0, -1.0]}, 1.0, "drain")
ONE_CHANNEL = bench_text()[bench_text().index("[terminals.drain]") : bench_text().index("# What --emulate")], ""
either_way = pytest.mark.parametrize("rule_out", ["", "all"])


class Room:
    """`smu` is the emulator, which was sent the commands in `left` before labrc came, and has since `heard` these."""

    def __init__(self):
        self.left, self.heard = [], []


@pytest.fixture
def room(monkeypatch):
    room, build, handle = Room(), EmulatedB2902A.__init__, EmulatedB2902A.handle

    def start(self, *arguments):
        build(self, *arguments)
        room.smu = self
        for command in room.left:
            handle(self, command)

    monkeypatch.setattr(EmulatedB2902A, "__init__", start)
    monkeypatch.setattr(
        EmulatedB2902A, "handle", lambda self, line: room.heard.append(line.strip()) or handle(self, line)
    )
    return room


def stopped_in_the_second_pulse(bench):
    return stopped_after(2.5, bench, Stimulus({"gate": [3.0, 0.0, 2.0, 2.0, 2.0], "drain": -1.0}, 1.0, "drain"))


def test_it_connects_over_a_link_with_no_device_clear(monkeypatch):
    def unsupported(_):
        raise pyvisa.VisaIOError(pyvisa.constants.StatusCode.error_nonsupported_operation)

    monkeypatch.setattr(pyvisa.resources.TCPIPSocket, "resource_class", "INSTR")  # as pyvisa-py's USB links are
    monkeypatch.setattr(pyvisa.resources.TCPIPSocket, "clear", unsupported)
    with emulated() as bench:
        assert bench.identities["smu"]["serial"] == "MY00000000"


def test_a_closed_hislip_link_is_made_anew_to_park(room):
    once = iter([True])

    def in_the_second_pulse(line):
        return "OPER" in line and room.smu.channel[1].level_at(room.smu.now) == 2 and next(once, False)

    with emulated() as bench, hislip(room.smu, in_the_second_pulse) as address:
        bench.rack.drivers["smu"].close()
        bench.rack.build({"smu": {"address": address, "backend": "@py"}})
        bench.rack.drivers["smu"].open(bench.terminals)
        kept = []
        with pytest.raises(InstrumentError, match=r"lost its connection.*outputs are at rest"):
            bench.play(PULSES, lambda piece, _: kept.extend(piece["drain"]))
        bench.rack.drivers["smu"].close()
    assert len(kept) == 2
    times, levels = assert_safe()["gate"]
    assert np.diff(times)[levels[:-1] == 2] < 0.9


def test_an_error_of_the_rpc_layer_is_a_lost_link(monkeypatch):
    def garbled(*_):
        raise RPCUnpackError("wrong xid in reply")

    with pytest.raises(InstrumentError, match="outputs are at rest"), emulated() as bench:
        monkeypatch.setattr(KeysightB2900, "is_idle", garbled)
        bench.play(PULSES)
    assert_safe()


@either_way
@pytest.mark.parametrize(
    "left",
    [
        ":SOUR1:LIST:VOLT:STAR 3",
        ":OUTP1:FILT:AUTO ON;TCON 5e-3",
        ":OUTP1:LOW FLO",
        ":OUTP1:OFF:MODE ZERO;:OUTP1:LOW FLO;:SENS1:CURR:PROT 1e-5;:OUTP1 ON",
        ":FORM:SREG HEX",
    ],
)
def test_the_last_users_settings_do_not_survive(room, left, rule_out):
    room.left = [left]
    with emulated(rule_out=rule_out) as bench:
        bench.play(PULSES)
        assert room.smu.handle(":OUTP1:LOW?;FILT:AUTO?;TCON?") == b"GRO;0;+5.00000000E-006"
    assert list(assert_safe()["gate"][1]) == [0, 3, 0, 2, 0]


def test_the_bench_file_can_ask_for_floating_lows(room):
    with emulated(("timeout = 30.0", 'timeout = 30.0\nlow = "float"')):
        assert room.smu.handle(":OUTP1:LOW?;:OUTP2:LOW?") == b"FLO;FLO"


def test_a_live_output_keeps_its_lower_compliance_until_it_rests(room):
    room.left = [":OUTP2:OFF:MODE ZERO;:SOUR2:VOLT:RANG 2;:SENS2:CURR:PROT 1e-6;:SOUR2:VOLT 2;:OUTP2 ON"]
    with emulated():
        assert room.heard.index(":SOUR2:VOLT 0.0") < room.heard.index(":SENS2:CURR:PROT 0.001")
        assert ":OUTP2 OFF" not in room.heard


@either_way
def test_a_stop_brings_the_output_itself_to_rest_and_keeps_the_readings(rule_out):
    with emulated(rule_out=rule_out) as bench:
        assert len(stopped_in_the_second_pulse(bench)) == 2
        assert_safe()  # while the outputs are still on
        assert len(bench.play(PULSES)) == 4


def test_an_output_that_is_measured_away_from_rest_is_switched_off_and_reported(room, monkeypatch):
    with emulated() as bench:
        monkeypatch.setattr(room.smu.channel[1], "start", lambda *_: room.smu.channel[1].plan(room.smu.now, 2.0))
        with pytest.raises(InstrumentError, match=r"'gate' at 2 V, not at rest"):
            stopped_in_the_second_pulse(bench)
        assert room.smu.handle(":OUTP1?") == b"0"
    assert_safe()


def test_a_rest_level_that_the_compliance_holds_off_counts_as_rest():
    with emulated(("compliance = 1e-3", "compliance = 1e-7\nrest = -1.0")) as bench:
        assert bench.play(Stimulus({"drain": -1.0}, 0.1, "drain")).flags["drain"].all()


def test_whoever_retries_after_a_lost_link_parks_only_once_the_instrument_answers(monkeypatch):
    def dead(*_):
        raise OSError("gone")

    with emulated() as bench:
        with monkeypatch.context() as patch:
            patch.setattr(KeysightB2900, "write", dead)
            bench.rack.build(bench.rack.emulation.replaced)  # a new driver, with the record of the first
            driver = bench.rack.drivers["smu"]
            for _ in range(2):
                with pytest.raises(InstrumentError, match="gone"):
                    driver.open(bench.terminals)
                with pytest.raises(InstrumentError, match="not been seen at rest"):
                    driver.park({})
                driver.close()
        driver.open(bench.terminals)
        driver.park({})
    assert_safe()


@either_way
def test_a_compliance_under_the_usual_lowest_range_is_taken(rule_out):
    with emulated(("compliance = 10e-6", "compliance = 100e-9"), rule_out=rule_out) as bench:
        assert len(bench.play(PULSES)) == 4


def test_channels_that_may_start_apart_are_noted_and_short_pulses_on_them_refused():
    ranging = {"drain": Sense(range=0)}
    levels, read = {"gate": [3.0, 0.0], "drain": [0.0, -1.0]}, [False, True]
    with emulated() as bench:
        assert "channels_synchronised" not in bench.play(PULSES).notes
        assert bench.play(Stimulus(levels, 0.1, "drain", read, sense=ranging)).notes["channels_synchronised"] is False
        with pytest.raises(Refused, match=r"start up to 0\.05 s apart"):
            bench.play(Stimulus(levels, [0.001, 0.1], "drain", read, sense=ranging))


@either_way
@pytest.mark.parametrize("model", ["B2901BL", "B2910BL", "B2911A"])
def test_a_model_with_one_channel_plays_on_its_own_ranges(monkeypatch, model, rule_out):
    monkeypatch.setattr(EmulatedB2902A, "identity", f"Keysight Technologies,{model},MY1,5.0")
    with emulated(ONE_CHANNEL, rule_out=rule_out) as bench:
        assert len(bench.play(Stimulus({"gate": [1.0, 2.0]}, 0.1, "gate", sense={"gate": Sense(range=1e-8)}))) == 2
        bench.play(Stimulus({"gate": [1.0, 2.0]}, read=()))
    assert_safe()


@pytest.mark.parametrize(
    ("model", "edits", "cause"),
    [
        ("B2910BL", [], "one channel"),
        ("B2910BL", [ONE_CHANNEL, ("compliance = 10e-6", "compliance = 3.0")], r"at most 1\.515 A"),
        ("B2901BL", [ONE_CHANNEL, ("[-5.0, 5.0]", "[-50.0, 50.0]")], "reaches 21 V"),
    ],
)
def test_a_bench_file_beyond_its_model_is_refused_with_the_outputs_off(room, monkeypatch, model, edits, cause):
    monkeypatch.setattr(EmulatedB2902A, "identity", f"Keysight Technologies,{model},MY1,5.0")
    with pytest.raises(InstrumentError, match=cause), emulated(*edits):
        pass
    assert not any(line.endswith(" ON") for line in room.heard)


def test_an_instrument_that_does_not_tell_its_limits_is_taken_for_a_b2902a(monkeypatch):
    handle = EmulatedB2902A.handle
    monkeypatch.setattr(EmulatedB2902A, "handle", lambda self, line: handle(self, line.replace("? M", "? ")))
    assert labrc.run("pulse-stream", bench=bench_file(), emulate=True, words="11", repeats=1).status == "finished"
