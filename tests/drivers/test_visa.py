"""What the drivers of VISA instruments share: one lock for an instrument, and a link that can be made anew."""

import threading
from contextlib import ExitStack

import pytest

import labrc
from labrc import InstrumentError, Refused, Stimulus
from labrc.bench.access import Access
from support.pani import emulated, template
from support.sefet import bench_file
from support.visa import Registers, listening, stepper_on

B2902A, K2400 = "<VISA address of the B2902A>", "<VISA address, such as GPIB0::24::INSTR>"


def locks(driver, address):
    """Only the lock files are touched. Nothing connects to these addresses."""
    file = bench_file((B2902A, address)) if driver == "b2902a" else template("pymeasure", (K2400, address))
    return labrc.open_bench(file).rack.ownership()


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        ("USB0::0x0957::0x8C18::MY1::0::INSTR", "usb::2391::35864::MY1", "USB0::0x0957::0x8C18::MY2::0::INSTR"),
        ("GPIB0::23::INSTR", "gpib::023", "GPIB1::23::INSTR"),
        ("GPIB::23::0::INSTR", "GPIB0::23", "GPIB0::23::1::INSTR"),
        ("TCPIP::smu.invalid::INSTR", "TCPIP0::smu.invalid::inst0::INSTR", "TCPIP::other.invalid::INSTR"),
        ("TCPIP0::smu.invalid::5025::SOCKET", "TCPIP1::SMU.invalid.::hislip0,4880", "TCPIP::other.invalid"),
        ("TCPIP::192.0.2.7,1024::INSTR", "tcpip0::192.000.002.007::5025::socket", "TCPIP::192.0.2.70::INSTR"),
        ("TCPIP::gate.invalid::gpib0,5::INSTR", "TCPIP0::gate.invalid::GPIB,05", "TCPIP::gate.invalid::gpib0,6::INSTR"),
        ("TCPIP0::127.0.0.1::1::SOCKET", "TCPIP::localhost::1::SOCKET", "TCPIP0::127.0.0.1::2::SOCKET"),
        ("ASRL3::INSTR", "COM3", "ASRL4::INSTR"),
        ("ASRL/dev/ttyUSB0::INSTR", "asrl/dev/ttyUSB0", "ASRL/dev/ttyUSB1::INSTR"),
    ],
)
def test_two_spellings_of_an_address_have_one_owner_whichever_the_driver(one, same, other):
    with locks("pymeasure", one), locks("pymeasure", other):
        for driver in ("pymeasure", "b2902a"):
            with pytest.raises(Refused, match="is in use"), locks(driver, same):
                pass


def test_a_link_that_the_instrument_closes_is_reported_as_that_and_not_waited_out():
    with listening(lambda stream: stream.readline()) as port:
        bench = labrc.open_bench(bench_file((B2902A, f"TCPIP::127.0.0.1::{port}::SOCKET")))
        with pytest.raises(InstrumentError, match="ConnectionResetError"):
            bench.rack.drivers["smu"].open(bench.terminals)


def test_connecting_that_never_ends_is_given_up(monkeypatch):
    def hang(*_, **__):
        released.wait()
        raise OSError("too late")

    released = threading.Event()
    monkeypatch.setattr("labrc_drivers.visa._OPENING_SECONDS", 0.0)
    monkeypatch.setattr("pyvisa.ResourceManager.open_resource", hang)
    edits = (B2902A, "TCPIP::127.0.0.1::1::SOCKET"), ("timeout = 30.0", "timeout = 0.1")
    bench = labrc.open_bench(bench_file(*edits))
    with ExitStack() as stack, pytest.raises(InstrumentError, match="gave no reply"):
        stack.callback(released.set)
        bench.rack.drivers["smu"].open(bench.terminals)


def test_another_instrument_that_has_taken_the_address_is_left_alone():
    registers = Registers({"SOUR:VOLT": "0", "SOUR:FUNC": "VOLT"})
    terminal = {"drive": "source_voltage", "range": [0, 1], "slew": "step"}
    with stepper_on(registers, "pymeasure.instruments.keithley.Keithley2450", terminal) as (bench, stepper):
        stepper.open(bench.terminals)
        stepper.close()
        registers.values |= {"*IDN": "MAKER,MODEL,4712,1.0", "SOUR:VOLT": "0.7"}
        with pytest.raises(InstrumentError, match=r"now answers as .*4712"):
            stepper.open(bench.terminals)
    assert registers.values["SOUR:VOLT"] == "0.7"


@pytest.mark.parametrize("name", ["sefet", "pymeasure"])
def test_a_rescue_sets_nothing_on_an_instrument_with_another_serial_number(name):
    rack = emulated(name).rack
    rack.serials = {"smu": {"serial": "ANOTHER"}}
    with pytest.raises(InstrumentError, match="had the serial ANOTHER"):
        Access(rack).rescue("default")
    kept = rack.emulation.memory("smu").read()
    assert not (kept["1"]["values"]["output"] if name == "sefet" else kept["on"])


def test_settings_are_sent_again_on_a_new_connection():
    with emulated("pymeasure", ("compliance = 1e-3", "compliance = 1e-6")) as bench:
        bench.play(Stimulus({"drain": -0.1}, read="drain"))
        link = bench.rack.drivers["smu"].connection.link
        link.instrument.compliance_current = 1e-3
        link.instrument.check_errors()
        link.close()
        assert bench.play(Stimulus({"drain": -3.0}, read="drain")).raw["drain"] == pytest.approx(-1e-6)
