"""The emulated B2902A, driven as other people's programs drive the real one."""

import subprocess
import sys

import numpy as np
import pytest

from labrc.hardware.trace import Trace
from support.sefet import connect, served


@pytest.fixture
def bench():
    with served() as (emulation, address), connect(address) as link:
        yield emulation, link


@pytest.fixture
def smu(bench):
    yield bench[1]
    assert bench[1].query(":SYST:ERR:ALL?") == '+0,"No error"'


def numbers(smu, query):
    return np.array(smu.query_ascii_values(query))


def error_after(smu, command):
    return int(smu.query(f"{command}\n:SYST:ERR?").partition(",")[0])


def test_the_defaults_after_a_reset(smu):
    smu.write(":SOUR2:VOLT 1;:SENS2:CURR:NPLC 2;:FORM REAL,32;*RST")
    queries = ":SOUR2:VOLT?;:SENS2:CURR:PROT?;NPLC?;:OUTP2?;:OUTP2:ON:AUTO?;:FORM?;:SENS2:FUNC?;:STAT:OPER:COND?"
    assert smu.query(queries) == '+0.00000000E+000;+1.00000000E-004;+1.00000000E-001;0;1;ASC;"VOLT","CURR";1170'
    assert smu.query(":FETC:ARR:CURR?") == "+9.910000E+37"


def test_a_spot_measurement_switches_the_output_on_and_has_six_elements(smu):
    smu.write(":SOUR2:VOLT -1")
    volts, amperes, ohms, _time, status, source = numbers(smu, ":MEAS? (@2)")
    assert (volts, amperes, ohms, source) == pytest.approx((-1, -0.83e-6, 9.91e37, -1), rel=1e-3)
    assert int(status) and not int(status) & (6 | 8192)
    assert smu.query(":OUTP2?") == "1"


def test_a_staircase_as_in_the_programming_guide(smu):
    for command in (
        ":sour2:func:mode volt",
        ":sour2:volt:mode swe",
        ":sour2:volt:star 0;stop 1;step 0.25",
        ":sour2:swe:sta doub",
        ':sens2:func "curr"',
        ":trig2:sour aint;coun 12",
        ":outp2 on",
        ":init (@2)",
    ):
        smu.write(command)
    steps = [0, 0.25, 0.5, 0.75, 1, 1, 0.75, 0.5, 0.25, 0, 0, 0.25]  # with triggers to spare, it starts over
    assert list(numbers(smu, ":fetc:arr:sour? (@2)")) == steps
    assert numbers(smu, ":fetc:arr:curr? (@2)") == pytest.approx(0.83e-6 * np.array(steps), rel=1e-3)
    assert numbers(smu, ":meas:volt? (@2)") == [0], "it goes back to the level that it had"


def test_init_moves_a_fixed_channel_to_its_triggered_level_and_continuous_holds_it(smu):
    smu.write(":VOLT 2;:VOLT:TRIG 0.5;:FUNC:TRIG:CONT ON")
    assert numbers(smu, ":READ:VOLT?") == [0.5]
    assert numbers(smu, ":MEAS:VOLT?") == [0.5]


def test_source_and_meter_have_their_own_timers_and_a_reading_across_an_edge_is_an_average(smu):
    smu.write(":VOLT:MODE LIST;:LIST:VOLT 0,0.4;:SENS:WAIT OFF;:SENS:CURR:APER 0.008;:TRIG:SOUR TIM")
    smu.write(":TRIG:TRAN:TIM 0.05;COUN 2;:TRIG:ACQ:TIM 0.01;COUN 12;DEL 0.006;:INIT")
    assert numbers(smu, ":FETC:ARR:VOLT?") == pytest.approx([0] * 4 + [0.2] + [0.4] * 7)
    assert numbers(smu, ":FETC:ARR:TIME?") == pytest.approx(0.01 * np.arange(12))


def test_pulses_return_to_the_base(bench):
    emulation, smu = bench
    smu.write(":VOLT 0.1;:FUNC:SHAP PULS;:PULS:WIDT 0.01;DEL 0.002;:VOLT:MODE LIST;:LIST:VOLT 1,2")
    assert smu.query(":TRIG:SOUR TIM;TIM 0.1;COUN 2;:INIT;*OPC?") == "1"
    times, levels = Trace(emulation.folder)["gate"]
    assert list(levels[-5:]) == [0.1, 1, 0.1, 2, 0.1]
    assert np.diff(times[-4:]) == pytest.approx([0.01, 0.09, 0.01])


@pytest.mark.parametrize(("kind", "order", "code"), [("64", "NORM", "d"), ("32", "SWAP", "f")])
def test_two_channels_interleave_in_binary_and_the_shorter_is_padded(smu, kind, order, code):
    smu.write(
        f":FORM REAL,{kind};:FORM:BORD {order};ELEM:SENS SOUR,VOLT;:VOLT:TRIG 1;:SOUR2:VOLT:TRIG -1;:TRIG2:COUN 2"
    )
    table = smu.query_binary_values(":READ:ARR? (@2,1)", code, is_big_endian=order == "NORM")
    assert np.allclose(table, [1, 1, -1, -1, np.nan, np.nan, -1, -1], equal_nan=True)


def test_it_answers_during_a_run_and_an_abort_keeps_the_readings(bench):
    emulation, smu = bench
    assert smu.query(":VOLT:TRIG 1;:TRIG:SOUR TIM;TIM 1;COUN 100;:INIT;*OPC;*ESR?;:STAT:OPER:COND?") == "0;1152"
    assert [error_after(smu, ":INIT"), error_after(smu, ":TRIG:SOUR BUS")] == [-213, -221]
    emulation.clock.sleep(2.5)
    assert len(numbers(smu, ":ABOR;:FETC:ARR:CURR?")) == 3
    assert numbers(smu, ":MEAS:VOLT?") == [1]


def test_bus_triggers_arm_counts_and_the_trace_buffer(smu):
    smu.write(":TRAC:FEED:CONT NEV;:TRAC:CLE;POIN 5;FEED SENS;FEED:CONT NEXT;:FORM:ELEM:SENS SOUR")
    smu.write(":VOLT:MODE LIST;:LIST:VOLT 0.1,0.2;:LIST:VOLT:APP 0.3;:ARM:SOUR BUS;COUN 2;:TRIG:COUN 2")
    for _ in range(2):
        assert smu.query(":INIT;*TRG;:STAT:OPER:COND?") == "1152"
        assert smu.query(":SYST:ERR:COUN?;*TRG;*OPC?") == "0;1"
    assert list(numbers(smu, ":TRAC:DATA?")) == [0.1, 0.2, 0.3, 0.1, 0.1]
    assert error_after(smu, "*TRG") == -211


def test_bounds(smu):
    assert error_after(smu, ":LIST:VOLT " + ",".join(["0"] * 2500)) == 0
    assert error_after(smu, ":LIST:VOLT:APP 0") == -223
    assert error_after(smu, ":TRIG:TIM 1e-5") == -222
    assert error_after(smu, ":VOLT:RANG 2;:VOLT 2.2") == -222
    assert list(numbers(smu, ":SENS:CURR:APER 5;:SENS:VOLT:APER?")) == [2]
    assert list(numbers(smu, ":SENS:CURR:RANG 1;RANG?")) == [1e-4], "the compliance caps the range"
    assert smu.query(":SENS:CURR:APER 0.02;:TRIG:SOUR TIM;TIM 0.01;COUN 3;:INIT;:STAT:QUES:COND?") == "4096"


def test_compliance_overflow_and_protection(smu):
    smu.write(":FORM:ELEM:SENS CURR,STAT;:SOUR2:VOLT -2;:SENS2:CURR:RANG 1e-6")
    current, status = numbers(smu, ":MEAS? (@2)")
    assert current == -9.9e37 and int(status) & 8192
    current, status = numbers(smu, ":SENS2:CURR:PROT 1e-6;:MEAS? (@2)")
    assert current == -1e-6 and int(status) & 6
    assert smu.query(":SENS2:CURR:PROT:TRIP?;:OUTP2:PROT ON;:OUTP2?") == "1;0"


def test_qcodes_drives_it():
    keysight = pytest.importorskip("qcodes.instrument_drivers.Keysight")
    with served() as (_, address):
        smu = keysight.KeysightB2962A("b2900", address, visalib="@py", timeout=30)
        try:
            assert smu.IDN()["model"] == "B2902A"
            gate, drain = smu.ch1, smu.ch2
            drain.current_limit(1e-3)
            drain.source_voltage(-1)
            for channel in (gate, drain):
                channel.enable("on")
            assert drain.current() == pytest.approx(-0.83e-6, rel=1e-3)
            assert drain.resistance() == pytest.approx(1 / 0.83e-6, rel=1e-3)
            drain.source_mode("current")
            drain.source_current(0.5e-6)
            assert drain.voltage() == pytest.approx(0.5 / 0.83, rel=1e-3)
            gate.source_voltage(4)
            assert [drain.voltage() for _ in range(50)][-1] < 0.4
            assert None not in [each["value"] for each in drain.snapshot(update=True)["parameters"].values()]
            assert smu.ask(":SYST:ERR?") == '+0,"No error"'
        finally:
            smu.close()


def test_the_command_prints_its_address_and_serves_in_time():
    words = [sys.executable, "-m", "labrc", "emulate", "b2902a", "--port", "0", "--speed", "1000"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            with connect(server.stdout.readline().strip()) as smu:
                assert smu.query("*IDN?").startswith("Keysight Technologies,B2902A,")
                assert list(numbers(smu, ":TRIG:SOUR TIM;TIM 50;COUN 3;:READ:ARR:TIME?")) == [0, 50, 100]
        finally:
            server.terminate()


@pytest.mark.parametrize(
    ("instrument", "setting", "question"),
    [
        ("keithley2400", ':SENS:FUNC "CURR";:FORM:ELEM CURR;:SOUR:VOLT 0.5;:OUTP ON', ":READ?"),
        ("keithley2450", ':SENS:FUNC "CURR";:SOUR:VOLT 0.5;:OUTP ON', ":READ?"),
        ("keithley2600", "smub.source.levelv = 0.5 smub.source.output = 1", "print(smub.measure.i())"),
    ],
)
def test_the_command_serves_the_keithleys_too(instrument, setting, question):
    words = [sys.executable, "-m", "labrc", "emulate", instrument, "--port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            with connect(server.stdout.readline().strip()) as smu:
                assert "keithley" in smu.query("*IDN?").lower()
                smu.write(setting)
                assert 1e-9 < float(smu.query(question)) < 1e-3
        finally:
            server.terminate()


def test_a_port_in_use_is_refused(cli):
    with served() as (_, address):
        assert "Choose another" in cli("emulate", "b2902a", "--port", address.split("::")[2], status=2).stderr


def test_the_trace_buffer_counts_time_from_its_first_point_across_runs_and_has_statistics(smu):
    smu.write(":FORM:ELEM:SENS TIME,SOUR;:TRAC:FEED:CONT NEXT;:VOLT:MODE LIST;:LIST:VOLT 0.1,0.3")
    smu.write(":TRIG:SOUR TIM;TIM 0.5;COUN 2;:INIT;*WAI;:INIT;*WAI")
    stamps = numbers(smu, ":TRAC:DATA?")[::2]
    assert stamps == pytest.approx([0, 0.5, 0.5, 1], abs=0.1) and (np.diff(stamps) > 0).all()
    for statistic, value in {"MEAN": 0.2, "MIN": 0.1, "maximum": 0.3, "PKPK": 0.2}.items():
        assert numbers(smu, f":TRAC:STAT:FORM {statistic};DATA?") == pytest.approx([value])


def test_a_lost_trigger_stays_in_the_event_register_until_it_is_read_or_cleared(smu):
    lose = ":SENS:CURR:APER 0.02;:TRIG:SOUR TIM;TIM 0.01;COUN 3;:INIT;*WAI"
    assert smu.query(f"{lose};:TRIG:TIM 0.1;:INIT;*WAI;:STAT:QUES:COND?;:STAT:QUES?;:STAT:QUES?") == "0;4096;0"
    assert smu.query(f"{lose};*CLS;:STAT:QUES:EVEN?") == "0"


def test_an_overflowed_current_gives_no_resistance_and_nplc_has_bounds(smu):
    smu.write(':SENS2:FUNC "RES";:SOUR2:VOLT -2;:SENS2:CURR:RANG 1e-7')
    assert list(numbers(smu, ":MEAS:RES? (@2)")) == [9.91e37]
    assert list(numbers(smu, ":SENS:CURR:NPLC? MAX")) == [100]
