"""The emulated Keithley 2400 and 2450 under drivers that others wrote, which must set and read through them."""

from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from pymeasure.instruments import keithley

from labrc.bench.bench_file import BenchFile
from labrc.hardware.emulation import Emulation
from support.keithley import either_model, either_way, one
from support.smus import OHMS

LINK = {"visa_library": "@py", "read_termination": "\n", "write_termination": "\n", "timeout": 30_000}


@contextmanager
def served(model, **sim):
    with Emulation(BenchFile(one(model), "bench", sim=sim)).running(Path("served")) as emulation:
        address = emulation.replaced["smu"]["address"]
        assert "::127.0.0.1::" in address
        yield address


@contextmanager
def pymeasure(model, **sim):
    with served(model, **sim) as address:
        smu = getattr(keithley, f"Keithley{model}")(address, **LINK)
        with closing(smu.adapter):
            yield smu


@contextmanager
def qcodes(model, **sim):
    drivers = pytest.importorskip("qcodes.instrument_drivers.Keithley")
    with (
        served(model, **sim) as address,
        closing(getattr(drivers, f"Keithley{model}")("smu", address, visalib="@py", timeout=30)) as smu,
    ):
        assert smu.IDN()["model"] == model
        yield smu
        assert smu.ask(":SYST:ERR?").startswith("0,")


def test_a_2450_refuses_a_sweep_of_resistances_and_goes_on_answering():
    with pymeasure("2450") as smu:
        smu.write(':SENS:FUNC "RES";:SOUR:SWE:VOLT:LIN 0,1,3;:INIT')
        assert smu.ask(":SYST:ERR?").startswith("-221")
        assert smu.ask("*OPC?") == "1"


@either_way
def test_pymeasure_drives_the_2400(rule_out):
    with pymeasure("2400", rule_out=rule_out) as smu:
        smu.reset()
        smu.source_mode, smu.source_voltage_range, smu.source_voltage = "voltage", 2, 0.5
        smu.output_off_state, smu.front_terminals_enabled = "zero", True
        smu.enable_source()
        assert smu.current == pytest.approx(0.5 / OHMS, rel=1e-3)
        smu.source_mode, smu.source_current = "current", -1e-4
        assert smu.voltage == pytest.approx(-1e-4 * OHMS, rel=1e-3)
        assert smu.check_errors() == []


@either_way
def test_pymeasure_drives_the_2450(rule_out):
    with pymeasure("2450", rule_out=rule_out) as smu:
        smu.reset()
        smu.use_front_terminals()
        smu.apply_voltage(voltage_range=20, compliance_current=1e-4)
        smu.measure_current(nplc=2)
        smu.source_voltage = 0.5
        smu.enable_source()
        assert smu.current == pytest.approx(0.5 / OHMS, rel=1e-3)
        smu.source_voltage = 3
        assert (smu.current, smu.compliance_current, smu.current_nplc) == pytest.approx((1e-4, 1e-4, 2))
        smu.disable_source()
        smu.apply_current(compliance_voltage=5)
        smu.measure_voltage(voltage=2, auto_range=False)
        smu.source_current = -1e-4
        smu.enable_source()
        assert smu.voltage == pytest.approx(-1e-4 * OHMS, rel=1e-3)
        assert smu.check_errors() == []


@pytest.mark.linux
@either_way
def test_qcodes_drives_the_2400(rule_out):
    with qcodes("2400", rule_out=rule_out) as smu:
        smu.mode("VOLT")
        smu.rangev(20)
        smu.compliancei(1e-4)
        smu.nplci(2)
        smu.volt(0.5)
        smu.output(True)
        assert (smu.curr(), smu.resistance()) == pytest.approx((0.5 / OHMS, OHMS), rel=1e-3)
        smu.volt(3)
        assert (smu.curr(), smu.compliancei(), smu.nplci()) == pytest.approx((1e-4, 1e-4, 2))
        smu.output(False)
        smu.mode("CURR")
        smu.curr(-1e-4)
        smu.output(True)
        assert smu.volt() == pytest.approx(-1e-4 * OHMS, rel=1e-3)


@pytest.mark.linux
@either_way
def test_qcodes_drives_the_2450_and_sweeps_with_it(rule_out):
    with qcodes("2450", rule_out=rule_out) as smu:
        smu.terminals("front")
        smu.source_function("voltage")
        smu.sense_function("current")
        smu.sense.four_wire_measurement(True)
        smu.sense.range(1e-4)
        smu.source.range(20)
        smu.source.limit(1e-4)
        smu.source.voltage(0.5)
        smu.output_enabled(True)
        assert (smu.sense.current(), smu.source.limit_tripped()) == (pytest.approx(0.5 / OHMS, rel=1e-3), False)
        smu.source.voltage(3)
        assert (smu.sense.current(), smu.source.limit_tripped()) == (pytest.approx(1e-4), True)
        smu.source.sweep_setup(-0.5, 0.5, 5)
        assert smu.sense.sweep() == pytest.approx(np.linspace(-0.5, 0.5, 5) / OHMS, rel=1e-3, abs=1e-12)
        smu.output_enabled(False)
        smu.source_function("current")
        smu.sense_function("voltage")
        smu.source.current(-1e-4)
        smu.output_enabled(True)
        assert smu.sense.voltage() == pytest.approx(-1e-4 * OHMS, rel=1e-3)


def test_a_2400_plays_a_list_and_keeps_other_commands_waiting_until_a_sweep_is_aborted():
    with pymeasure("2400") as smu:
        smu.write(":FORM:ELEM CURR;:SOUR:VOLT:MODE LIST;:SOUR:LIST:VOLT 0.1,-0.2,0.3;:TRIG:COUN 3;:OUTP ON")
        assert smu.values(":READ?") == pytest.approx(np.array([0.1, -0.2, 0.3]) / OHMS, rel=1e-3)
        smu.write(":ARM:COUN INF;:INIT")
        smu.write(":TRIG:COUN?")
        assert smu.ask(":ABOR;*IDN?").startswith("KEITHLEY")
        assert smu.read() == "3"


@either_model
def test_nothing_is_connected_to_the_other_panel(model):
    with pymeasure(model) as smu:
        smu.write(":ROUT:TERM REAR;:SOUR:VOLT 0.5;:OUTP ON")
        assert smu.current == 0
        assert smu.ask(":ROUT:TERM FRON;:OUTP?") == "0"


def test_a_2450_raises_a_compliance_that_is_too_low_for_a_new_range():
    with pymeasure("2450") as smu:
        smu.compliance_current, smu.current_range = 1e-6, 1e-3
        assert (smu.compliance_current, smu.check_errors()) == (pytest.approx(106e-6), [])
