"""One circuit behind several emulated instruments, which are driven by their makers' own commands and packages."""

import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import nidaqmx
import nidcpower
import numpy as np
import pytest
from pymeasure.instruments.keithley import Keithley2400

from labrc.bench import BenchFile
from labrc.hardware.emulation import Emulation
from labrc.hardware.trace import Trace
from labrc_sim.emulators.circuit import circuit_of
from labrc_sim.specimen import Specimen
from support.sefet import connect

G_OFF = 0.83e-6  # S, of the SE-FET at rest
FET = {"model": "sefet", "noise": 0}
INSTRUMENTS = {
    "b": 'driver = "b2902a"\naddress = "<address {}>"',
    "k": 'driver = "pymeasure"\nclass_name = "pymeasure.instruments.keithley.Keithley2400"\naddress = "<address {}>"',
    "n": 'driver = "nidcpower"\nresource = "PXI1Slot{}"\nmodel = "PXIe-4139"',
    "c": 'driver = "cdaq"\noutputs = "cDAQ1Mod1"\ninputs = "cDAQ1Mod2"\nrate = 1000',
}
FORCED = {"force": "current", "quantity": "voltage", "range": (-5e-6, 5e-6), "compliance": 2.0}
CHANNELS = {"b": "drive = 1, read = 1", "k": 'drive = "source_voltage", read = "current"', "n": "drive = 0, read = 0"}


def volts_from(instrument, compliance=1e-3):
    return f'instrument = "{instrument}", {CHANNELS[instrument[0]]}, range = [-5.0, 5.0], compliance = {compliance}'


class Room:
    def __init__(self, emulation, stack):
        self.emulation, self.clock, self._stack = emulation, emulation.clock, stack

    def scpi(self, name):
        """A function that sends a line, sees that it was accepted, and gives the numbers that it answered."""
        link = self._stack.enter_context(connect(self.emulation.replaced[name]["address"]))

        def send(line):
            *answers, error = link.query(f"{line};:SYST:ERR?").split(";")
            assert "No error" in error
            return [float(number) for answer in answers for number in answer.split(",")]

        return send

    def session(self):
        return self._stack.enter_context(nidcpower.Session(self.emulation.replaced["n"]["resource"] + "/0"))

    def task(self):
        return self._stack.enter_context(nidaqmx.Task())

    def trace(self):
        circuit_of(self.emulation).catch_up()
        return Trace(self.emulation.folder)

    def violations(self):
        return " ".join(self.trace().violations(self.emulation.terminals))


@contextmanager
def room(instruments, sim=None, at_drain=None, **terminals):
    """`at_drain` changes that terminal after the drivers have checked it, since no driver takes part here."""
    text = '[device]\nmodel = "sefet"\n[defaults]\nslew = "step"\n[terminals]\n'
    text += "".join(f"{name} = {{ {keys} }}\n" for name, keys in terminals.items())
    for number, name in enumerate(instruments.split(), 2):
        text += f"[instruments.{name}]\n{INSTRUMENTS[name[0]].format(number)}\n"
    file = BenchFile(text, "together", sim={"noise": 0} | (sim or {}))
    wiring = file.wirings["default"]
    wiring["drain"] = wiring["drain"].model_copy(update=at_drain)
    with Emulation(file).running(Path("together")) as emulation, ExitStack() as stack:
        yield Room(emulation, stack)


def drain_current_under(trace, until):
    """What a device of its own carries after the levels in this trace, if no source is limited."""
    starts = np.union1d(trace["gate"][0], trace["drain"][0])
    starts = starts[starts <= until]
    levels = {name: trace.at(name, starts) for name in ("gate", "drain")}
    _, readings = Specimen(FET, 0).drive(levels, np.diff(starts, append=until), starts == starts[-1], ["drain"])
    return readings["drain"][0]


SWITCH_ON = ":SENS:CURR:PROT 1e-3;:SOUR:VOLT {};:OUTP ON"


def read_drain(send, name):
    return send(":READ?")[1] if name[0] == "k" else send(":MEAS:CURR?")[0]


@pytest.mark.parametrize(("gate", "drain"), [("b1", "k2"), ("b1", "b2"), ("k1", "k2"), ("k1", "b2")])
def test_the_device_sees_two_instruments_at_once(gate, drain):
    with room(f"{gate} {drain}", gate=volts_from(gate), drain=volts_from(drain)) as lab:
        at_gate, at_drain = lab.scpi(gate), lab.scpi(drain)
        at_drain(SWITCH_ON.format(0.5))
        at_gate(SWITCH_ON.format(4))
        lab.clock.sleep(5)
        current = read_drain(at_drain, drain)
        assert current > 50 * 0.5 * G_OFF
        assert current == pytest.approx(drain_current_under(lab.trace(), lab.clock.now()), rel=2e-3)
        assert lab.violations() == ""


def test_a_list_plays_on_while_only_another_instrument_is_spoken_to():
    with room("b k", gate=volts_from("b"), drain=volts_from("k")) as lab:
        at_gate, at_drain = lab.scpi("b"), lab.scpi("k")
        at_drain(SWITCH_ON.format(0.5))
        at_gate(":VOLT:MODE LIST;:LIST:VOLT 4,0,4,0;:TRIG:SOUR TIM;TIM 2;COUN 4;:INIT")
        currents = []
        for _ in range(4):
            lab.clock.sleep(1.9)
            _, current, _, time, _ = at_drain(":READ?")
            assert current == pytest.approx(drain_current_under(lab.trace(), time), rel=1e-4)
            currents.append(current)
        assert list(np.sign(np.diff(currents))) == [-1, 1, -1]
        assert at_gate(":FETC:ARR:VOLT?") == [4, 0, 4, 0], "its own readings were taken on the way"


def test_two_instruments_that_are_spoken_to_from_two_threads_lose_no_reading():
    with room("b1 b2", gate=volts_from("b1"), drain=volts_from("b2")) as lab:
        seen = {}

        def sweep(name, send):
            send(":VOLT:MODE LIST;:LIST:VOLT 0.1,0.2,0.3;:TRIG:COUN 3;:SENS:CURR:APER 1e-4")
            seen[name] = [send(":INIT;:FETC:ARR:VOLT?") for _ in range(40)]

        threads = [threading.Thread(target=sweep, args=(name, lab.scpi(name))) for name in ("b1", "b2")]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert np.allclose([seen["b1"], seen["b2"]], [0.1, 0.2, 0.3])


CDAQ_GATE = 'instrument = "c", drive = "ao0", range = [-5.0, 5.0]'


def test_a_cdaq_plays_on_while_a_2400_reads():
    with room("c k", gate=CDAQ_GATE, drain=volts_from("k")) as lab:
        at_drain, task = lab.scpi("k"), lab.task()
        at_drain(SWITCH_ON.format(0.5))
        task.ao_channels.add_ao_voltage_chan("cDAQ1Mod1/ao0")
        task.timing.cfg_samp_clk_timing(100, samps_per_chan=400)
        task.write([4.0] * 200 + [0.0] * 200, auto_start=True)
        lab.clock.sleep(3)
        current = read_drain(at_drain, "k")
        assert current > 10 * 0.5 * G_OFF
        assert current == pytest.approx(drain_current_under(lab.trace(), lab.clock.now()), rel=1e-3)


def test_a_cdaq_samples_what_a_2400_drives():
    drain = volts_from("k").replace('read = "current"', 'read = "ai0", meter = "c", gain = 1e-6')
    with room("c k", drain=drain) as lab:
        at_drain, task = lab.scpi("k"), lab.task()
        at_drain(SWITCH_ON.format(-1))
        task.ai_channels.add_ai_voltage_chan("cDAQ1Mod2/ai0")
        task.timing.cfg_samp_clk_timing(1000, samps_per_chan=200)
        task.start()
        lab.clock.sleep(0.1)
        at_drain(":SOUR:VOLT -0.5")
        amperes = 1e-6 * np.array(task.read(200))
        assert amperes[:100] == pytest.approx(-G_OFF, rel=1e-3)
        assert amperes[110:] == pytest.approx(-0.5 * G_OFF, rel=1e-3)


def test_a_meter_reads_the_current_that_another_instruments_compliance_allows():
    with room("b k", drain=volts_from("b"), at_drain={"read": "current", "meter": "k"}) as lab:
        source, meter = lab.scpi("b"), lab.scpi("k")
        meter(":OUTP ON")
        source(SWITCH_ON.format(-1.5))
        assert read_drain(meter, "k") == pytest.approx(-1.5 * G_OFF, rel=1e-3)
        source(":SENS:CURR:PROT 1e-6")
        assert read_drain(meter, "k") == pytest.approx(-1e-6, rel=1e-3)


@pytest.mark.parametrize("name", ["b", "k"])
def test_the_device_feels_a_compliance(name):
    """With the gate at 0 V, a negative drain writes the device. Held to 1 uA, it never gets the voltage to."""
    after = {}
    for compliance in (1e-6, 1e-3):
        with room(name, drain=volts_from(name)) as lab:
            send = lab.scpi(name)
            send(f":SENS:CURR:PROT {compliance};:SOUR:VOLT -5;:OUTP ON")
            lab.clock.sleep(5)
            send(":SOUR:VOLT -0.1")
            after[compliance], trace = read_drain(send, name) / -0.1, lab.trace()
            assert trace.largest_current("drain") <= compliance * (1 + 1e-6)
            assert trace.largest_voltage("drain") == pytest.approx(min(5, compliance / G_OFF), rel=1e-3)
    assert after[1e-6] == pytest.approx(G_OFF, rel=1e-3) and after[1e-3] > 10 * G_OFF


def test_a_2400_forces_a_current_under_pymeasure():
    with room("k", drain=volts_from("k"), at_drain=FORCED | {"drive": "source_current", "read": "voltage"}) as lab:
        address = lab.emulation.replaced["k"]["address"]
        smu = Keithley2400(address, visa_library="@py", read_termination="\n", write_termination="\n", timeout=30_000)
        smu.source_mode, smu.source_current_range, smu.compliance_voltage = "current", 1e-5, 2
        smu.source_current, smu.source_enabled = -0.5e-6, True
        smu.write(":SENS:FUNC 'VOLT'")
        assert smu.values(":READ?")[:2] == pytest.approx([-0.5e-6 / G_OFF, -0.5e-6], rel=1e-3)
        smu.source_current = 4e-6
        volts, amperes, _, _, status = smu.values(":READ?")
        assert (volts, amperes, status) == pytest.approx((2, 2 * G_OFF, 8), rel=1e-3)
        assert smu.ask(":SENS:VOLT:PROT:TRIP?;:SENS:CURR:PROT:TRIP?") == "1;0"
        assert list(lab.trace()["drain"][1]) == [0, -0.5e-6, 4e-6] and lab.violations() == ""
        assert smu.voltage == pytest.approx(4e-6 / G_OFF, rel=1e-3), ":MEAS puts the compliance back to 21 V"
        assert "compliance of 21 V, over the bench file's 2 V" in lab.violations()
        smu.adapter.close()


def test_an_ni_module_forces_a_current_at_one_point_and_in_a_sequence():
    with room("n", drain=volts_from("n"), at_drain=FORCED) as lab:
        smu = lab.session()
        smu.output_function = nidcpower.OutputFunction.DC_CURRENT
        smu.current_level_range, smu.voltage_limit_range, smu.voltage_limit = 1e-5, 6.0, 2.0
        smu.current_level = 0.5e-6
        with smu.initiate():
            assert smu.measure_multiple()[0][:2] == pytest.approx((0.5e-6 / G_OFF, 0.5e-6), rel=1e-3)
            assert not smu.query_in_compliance()
            with pytest.raises(nidcpower.errors.DriverError, match="current level"):
                smu.current_level = 2e-5
        smu.source_mode = nidcpower.SourceMode.SEQUENCE
        smu.set_sequence([1e-6, 4e-6, 0.0], [0.01] * 3)
        with smu.initiate():
            points = np.array([point[:3] for point in smu.fetch_multiple(3)])
        assert points == pytest.approx(np.array([[1e-6 / G_OFF, 1e-6, 0], [2, 2 * G_OFF, 1], [0, 0, 0]]), rel=1e-3)
        assert lab.violations() == ""


def test_forcing_the_wrong_quantity_is_a_violation():
    with room("b", drain=volts_from("b"), at_drain=FORCED) as lab:
        lab.scpi("b")(SWITCH_ON.format(1e-6))
        assert "drain was forced to a voltage" in lab.violations()


def test_a_high_compliance_is_a_violation_only_once_the_output_is_on():
    with room("b", drain=volts_from("b", compliance=1e-5)) as lab:
        send = lab.scpi("b")
        send(":SENS:CURR:PROT 1e-3;:VOLT 1")
        assert lab.violations() == ""
        send(":OUTP ON")
        assert "compliance of 0.001 A" in lab.violations()


@pytest.mark.parametrize("protection", ["ON", "OFF"])
def test_a_short_is_traced_from_its_onset_and_output_protection_acts_with_nobody_asking(protection):
    with room("b", {"fault": "short@10"}, drain=volts_from("b")) as lab:
        send = lab.scpi("b")
        send(f":OUTP:OFF:MODE ZERO;:OUTP:PROT {protection};" + SWITCH_ON.format(-1))
        lab.clock.sleep(100)
        trace = lab.trace()
        assert trace.largest_current("drain", 0, 9.99) == pytest.approx(G_OFF, rel=1e-3)
        assert trace.largest_current("drain", 9.99, 10.01) == pytest.approx(1e-3)
        assert trace.largest_current("drain", 10.01) == pytest.approx(1e-3 * (protection == "OFF"))
        assert send(":OUTP?") == [protection == "OFF"]


def test_an_output_that_switches_itself_off_after_its_list_does_so_with_nobody_asking():
    with room("b", drain=volts_from("b")) as lab:
        send = lab.scpi("b")
        send(":OUTP:OFF:MODE ZERO;AUTO ON;:VOLT -1;:VOLT:TRIG -1;:TRIG:SOUR TIM;TIM 1;COUN 3;:INIT")
        lab.clock.sleep(100)
        trace = lab.trace()
        assert (trace.largest_voltage("drain", 0, 3), trace.largest_voltage("drain", 3), trace.final("drain")) == (
            1,
            0,
            0,
        )
        assert send(":OUTP?") == [0] and send(":FETC:ARR:VOLT?") == [-1] * 3


def test_a_device_that_is_mounted_has_not_lived_through_what_came_before():
    with room("k", drain=volts_from("k")) as lab:
        send = lab.scpi("k")
        send(SWITCH_ON.format(-5))
        lab.clock.sleep(5)
        lab.emulation.mount(1)
        send(":SOUR:VOLT -0.1")
        assert read_drain(send, "k") == pytest.approx(-0.1 * G_OFF, rel=0.05)
