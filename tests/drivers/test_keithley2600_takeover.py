"""The 2600B driver on other models, after another user, and with an instrument that does not do as it is told."""

import re

import pytest

from labrc import InstrumentError, Refused, Stimulus
from labrc.hardware.emulation import read_trace
from labrc_sim.emulators.keithley2600 import channel
from labrc_sim.emulators.keithley2600.instrument import Emulated2600
from support.sefet import stopped_after
from support.smus import OHMS, RESISTOR, emulated, safe_trace, text_of
from support.tsp import both_channels, keithley2600, on_2600, one_channel

STEPS = Stimulus({"drain": [1.0, 2.0, -1.0]}, 0.03, "drain")
either_way = pytest.mark.parametrize("rule_out", ["", "all"])


class Room:
    """`smu` is the emulator, which was sent the messages in `left` before labrc came, and has since `heard` these.

    `garble` changes each message on its way.
    """

    def __init__(self):
        self.left, self.heard, self.garble = [], [], lambda message: message


@pytest.fixture
def room(monkeypatch):
    room, build, handle = Room(), Emulated2600.__init__, Emulated2600.handle

    def start(self, *arguments):
        build(self, *arguments)
        room.smu = self
        for message in room.left:
            handle(self, message)
        assert not self.errors

    def hear(self, message):
        room.heard.append(message.strip())
        return handle(self, room.garble(message))

    monkeypatch.setattr(Emulated2600, "__init__", start)
    monkeypatch.setattr(Emulated2600, "handle", hear)
    return room


@either_way
@pytest.mark.parametrize(
    "left",
    [
        "localnode.prompts = 1 localnode.showerrors = 1 format.asciiprecision = 1 format.byteorder = 0",
        "smua.source.offmode = 2 smua.sense = 1 smua.source.func = 0 smua.trigger.source.limiti = 0.1",
        "smua.measure.count = 5 smua.measure.filter.enable = 1 smua.measure.filter.count = 9 smua.source.delay = 1",
        "smua.trigger.endpulse.action = 0 smua.trigger.arm.stimulus = trigger.EVENT_ID smua.measure.i(smua.nvbuffer1)",
        "trigger.timer[1].count = 0 trigger.timer[1].delay = 0.01 trigger.timer[1].stimulus = trigger.EVENT_ID\n*TRG",
    ],
)
def test_the_last_users_settings_do_not_survive(room, left, rule_out):
    room.left = left.splitlines()
    with emulated(one_channel(), rule_out=rule_out) as bench:
        assert bench.play(STEPS)["drain"] * OHMS == pytest.approx([1, 2, -1], rel=1e-3)
    assert safe_trace(bench)["drain"][1].tolist() == [0, 1, 2, -1, 0]


@either_way
@pytest.mark.parametrize("source_range", [2, 20])
def test_a_live_sweep_keeps_its_lower_compliance_until_it_rests(room, source_range, rule_out):
    room.left = [
        f"smua.source.limiti = 1e-6 smua.source.rangev = {source_range} smua.source.levelv = 1 smua.source.output = 1",
        "smua.trigger.source.listv({2}) smua.trigger.source.action = 1 smua.trigger.endpulse.stimulus = 1",
        "smua.trigger.initiate()",
    ]
    with emulated(one_channel(), rule_out=rule_out) as bench:
        assert room.smu.handle("print(smua.source.limiti)").startswith(b"1.0000")
    assert safe_trace(bench).largest_current("drain") == pytest.approx(1e-6, rel=0.01)


def test_nothing_is_changed_on_an_instrument_with_another_serial_number(room):
    with pytest.raises(InstrumentError, match="4999999"), emulated(one_channel()) as bench:
        bench.hold(drain=1.0)
        bench.rack.drivers["smu"].link.close()
        room.smu.identity, room.heard[:] = Emulated2600.identity.replace("4000000", "4999999"), []
        try:
            bench.rest()
        finally:
            heard, room.smu.identity = set(room.heard), Emulated2600.identity
    assert heard == {"*IDN?"}


@pytest.mark.parametrize(
    "setting", ["source.limiti", "source.rangev", "source.offmode", "measure.nplc", "measure.rangei", "trigger.count"]
)
def test_a_setting_that_has_no_effect_is_noticed_before_any_voltage(room, setting):
    room.garble = lambda message: re.sub(rf"smua\.{setting} = \S+", "", message)
    bench = emulated(one_channel(integration=0.01))
    with pytest.raises(InstrumentError, match=setting), bench:
        bench.play(STEPS)
    assert not safe_trace(bench)["drain"][1].any()


def test_an_output_that_does_not_return_to_rest_is_switched_off(room):
    with pytest.raises(InstrumentError, match="now off"), emulated(one_channel()) as bench:
        room.garble = lambda message: message.replace("listv({0})", "listv({1})")
        stopped_after(0.5, bench, Stimulus({"drain": 2.0}, 1.0))
    safe_trace(bench)


def test_readings_that_take_longer_than_is_spared_void_the_shot(monkeypatch):
    monkeypatch.setattr(channel, "_TURNAROUND", 0.02)
    with pytest.raises(InstrumentError, match="void"), emulated(one_channel()) as bench:
        bench.play(Stimulus({"drain": [1.0, 2.0] * 10}, 0.025, "drain"))
    safe_trace(bench)


def test_four_wire_sensing_is_on_only_where_it_is_asked_for(room):
    terminals = {"drain": on_2600(remote_sense=True), "gate": on_2600("b")}
    with emulated(text_of({"smu": keithley2600()}, terminals, RESISTOR)) as bench:
        assert bench.play(STEPS)["drain"] * OHMS == pytest.approx([1, 2, -1], rel=1e-3)
        assert (room.smu.settings["smua.sense"], room.smu.settings["smub.sense"]) == (1, 0)
    safe_trace(bench)


def test_an_open_sense_lead_is_found_before_the_output_can_run_away():
    bench = emulated(one_channel(remote_sense=True), inject="open_sense")
    with pytest.raises(InstrumentError, match="seems to be open"), bench:
        bench.play(STEPS)
    assert read_trace(bench.rack.file).largest_voltage("drain") < 0.25


def test_no_text_of_the_bench_file_reaches_the_instrument(room):
    with emulated(both_channels()) as bench:
        bench.play(STEPS)
    assert not re.search("drain|gate|GPIB", " ".join(room.heard))
    with pytest.raises(Refused, match='drive = "a"'):
        emulated(one_channel(channel="a.reset() --"))


@pytest.mark.parametrize(
    ("model", "keys", "words"),
    [
        ("2601B", {"channel": "b"}, "one channel"),
        ("2602B", {"range": [-50.0, 50.0]}, "40 V"),
        ("2612B", {"compliance": 1e-9}, "1e-08 A"),
        ("2612B", {"range": [-50.0, 50.0], "compliance": 0.5}, "0.1 A"),
        ("2602A", {}, "not as a 2600B"),
    ],
)
def test_what_a_model_lacks_is_refused_before_anything_is_changed(room, monkeypatch, model, keys, words):
    monkeypatch.setattr(Emulated2600, "identity", Emulated2600.identity.replace("2636B", model))
    with pytest.raises(InstrumentError, match=words), emulated(one_channel(**keys)):
        pass
    assert set(room.heard) == {"*IDN?"}


@pytest.mark.parametrize("model", ["2601B", "2614B"])
def test_other_models_play_on_their_own_ranges(monkeypatch, model):
    monkeypatch.setattr(Emulated2600, "identity", Emulated2600.identity.replace("2636B", model))
    with emulated(one_channel()) as bench:
        assert bench.play(STEPS)["drain"] * OHMS == pytest.approx([1, 2, -1], rel=1e-3)
