import pytest
from hypothesis import given
from hypothesis import strategies as st

from labrc.common import VirtualClock
from labrc_sim.emulators.scpi.grammar import Choice, Number, ScpiError, Switch, Text, channel_list
from labrc_sim.emulators.scpi.instrument import QUEUE_DEPTH, ScpiInstrument


class Supply(ScpiInstrument):
    identity, channels = "Maker,Supply,1,2", 2

    def __init__(self):
        super().__init__(VirtualClock())
        self.setting("[:SOURce#]:VOLTage[:LEVel]", "volts", Number(0.0, -10, 10))
        self.setting("[:SOURce#]:VOLTage:MODE", "mode", Choice("FIXed", "LIST"))
        self.setting(":OUTPut#[:STATe]", "on", Switch(False))
        self.setting(":DISPlay:TEXT", "text", Text())


@pytest.mark.parametrize(
    ("message", "reply"),
    [
        ("volt 2;volt?", b"+2.000000E+00"),
        (":SOURCE1:VOLTAGE:LEVEL 250 mV;:VOLT?\r\n", b"+2.500000E-01"),
        (":sour2:volt:lev max;*CLS;mode list;mode?;:VOLT:MODE?;:SOUR2:VOLT?", b"LIST;FIX;+1.000000E+01"),
        ("OUTP2 ON;:OUTP2?;:OUTP?", b"1;0"),
        ("VOLT? MIN", b"-1.000000E+01"),
        (':DISP:TEXT "a;b,c";TEXT?', b"a;b,c"),
        ("VOLT 3;*RST;VOLT?", b"+0.000000E+00"),
        ("*OPC;*ESR?;*ESR?", b"1;0"),
    ],
)
def test_the_forms_of_a_message(message, reply):
    supply = Supply()
    assert supply.handle(message) == reply
    assert not supply.errors


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("VOLTA 1", -113),
        ("*IDN", -113),
        ("SOUR3:VOLT 1", -114),
        ("VOLT", -109),
        ("VOLT 1,2", -108),
        ("VOLT one", -104),
        ("VOLT nan", -104),
        ("VOLT 11", -222),
        ("VOLT:MODE SWEEP", -224),
        ("VOLT::LEV 1", -102),
        ("VÖLT 1", -101),
        ("BOGUS?", -113),
    ],
)
def test_a_rejected_command_changes_nothing_and_sends_no_reply(message, code):
    supply = Supply()
    assert supply.handle(message) is None
    assert supply.values == Supply().values
    assert supply.handle("*RST;*ESR?") == (b"32" if code > -200 else b"16")
    assert supply.handle("SYST:ERR?").startswith(b"%d," % code)
    assert supply.handle("SYST:ERR?") == b'+0,"No error"'


def test_a_full_error_queue_ends_in_an_overflow():
    supply = Supply()
    for _ in range(QUEUE_DEPTH + 5):
        supply.handle("BOGUS")
    assert supply.handle("SYST:ERR:ALL?").endswith(b'-113,"Undefined header",-350,"Queue overflow"')


def test_channel_lists():
    assert [channel_list(text, 2) for text in ("(@2)", "(@2,1)", "(@2:1)")] == [[2], [1, 2], [1, 2]]
    with pytest.raises(ScpiError, match="out of range"):
        channel_list("(@1:3)", 2)


@given(st.text("VOLTSURMDE:;,*?12.e-+ \"'(@)", max_size=30))
def test_no_message_breaks_it(message):
    supply = Supply()
    supply.handle(message)
    assert supply.handle("*IDN?") == b"Maker,Supply,1,2"
