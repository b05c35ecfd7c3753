"""The emulated 2600B, driven as other people's programs drive the real one."""

import numpy as np
import pytest

from labrc.hardware.trace import Trace
from support.sefet import connect
from support.smus import OHMS
from support.tsp import served

ON = "smua.source.limiti = 1e-3 smua.measure.rangei = 1e-3 smua.measure.autozero = 0 smua.measure.delay = 0 "
ON += "smua.measure.nplc = 0.01 smua.source.output = smua.OUTPUT_ON"
SWEEP = """
smua.trigger.source.listv({1, 2, 0.5}) smua.trigger.source.action = smua.ENABLE smua.trigger.count = 3
smua.trigger.measure.i(smua.nvbuffer1) smua.trigger.measure.action = smua.ENABLE
smua.nvbuffer1.collecttimestamps = 1 format.asciiprecision = 10
trigger.timer[1].delaylist = {0.001, 0.25, 0.0123} trigger.timer[1].count = 3
trigger.timer[1].stimulus = trigger.EVENT_ID smua.trigger.source.stimulus = trigger.timer[1].EVENT_ID
"""


@pytest.fixture
def bench():
    with served() as (emulation, address), connect(address) as link:
        yield emulation, link


@pytest.fixture
def smu(bench):
    yield bench[1]
    assert errors_after(bench[1], "") == []


def numbers(smu, query):
    return np.array(smu.query(query).replace(",", " ").split(), float)


def errors_after(smu, command):
    count = int(numbers(smu, f"{command}\nprint(errorqueue.count)")[0])
    return [int(float(smu.query("print(errorqueue.next())").split("\t")[0])) for _ in range(count)]


def sweep(smu, more=""):
    assert errors_after(smu, f"{ON}{SWEEP}{more}\nsmua.trigger.initiate()\n*TRG") == []


def test_pymeasure_sets_ramps_and_reads():
    from pymeasure.instruments.keithley import Keithley2600

    with served() as (_, address), pytest.warns(FutureWarning, match="SCPI"):
        smu = Keithley2600(address, visa_library="@py", read_termination="\n", timeout=30_000)
        channel = smu.ChA
        channel.apply_voltage(voltage_range=2, compliance_current=150e-6)
        channel.measure_current(nplc=0.1)
        channel.source_output = "ON"
        for volts, amperes in ((1.0, 1 / OHMS), (-2.0, -150e-6)):
            channel.ramp_to_voltage(volts, steps=4, pause=0)
            assert (channel.source_voltage, channel.current) == pytest.approx((volts, amperes), rel=1e-3)
        assert (channel.voltage, channel.resistance) == pytest.approx((-1.5, OHMS), rel=1e-3)
        channel.source_output = "OFF"
        channel.apply_current(compliance_voltage=2)
        channel.source_current, channel.source_output = 50e-6, "ON"
        assert channel.voltage == pytest.approx(0.5, rel=1e-3)
        assert (smu.next_error[0], smu.ChB.source_output, channel.wires_mode) == (0, "OFF", "2")
        channel.compliance_current = 0.4e-6  # which PyMeasure sends as 0
        assert smu.next_error[0] == 1102
        smu.adapter.close()


@pytest.mark.linux
def test_qcodes_sets_sweeps_and_reads():
    pytest.importorskip("qcodes")
    from qcodes.dataset import LinSweep
    from qcodes.instrument_drivers.Keithley import Keithley2600MeasurementStatus, Keithley2636B

    with served() as (_, address):
        smu = Keithley2636B("smu", address, visalib="@py", timeout=30)
        try:
            smu.reset()
            a = smu.smua
            a.sourcerange_v(2), a.limiti(150e-6), a.nplc(0.01), a.output(True), a.volt(1.0)
            assert a.curr() == pytest.approx(1 / OHMS, rel=1e-3)
            a.timetrace_npts(5)
            assert a.timetrace() == pytest.approx([1 / OHMS] * 5, rel=1e-3)
            a.volt(2.0)
            assert a.volt() == pytest.approx(1.5, rel=1e-3)
            assert a.volt.measurement_status == Keithley2600MeasurementStatus.CURRENT_COMPLIANCE_ERROR
            for top in (1, 0.5):
                a.setup_fastsweep(LinSweep(a.volt, -1, top, 7, delay=0.01))
                assert a.fastsweep() == pytest.approx(np.linspace(-1, top, 7) / OHMS, abs=1e-7)
            a.setup_fastsweep(LinSweep(a.volt, 0, 1, 3), LinSweep(smu.smub.volt, 0, 1, 2))
            assert a.fastsweep() == pytest.approx(np.tile([0, 0.5, 1], (2, 1)) / OHMS, abs=1e-7)
            assert float(smu.ask("errorqueue.count")) == 0
        finally:
            smu.close()


@pytest.mark.parametrize(
    "text",
    [
        "os.execute('ls')",
        "io.open('file')",
        "loadstring('print(1)')()",
        "while true do end",
        "function f() end",
        "x = __import__('os')",
        "smua.source.level = 1",
        "smua.nvbuffer1.n = 1",
        ":SOUR:VOLT 1",
        "x = " + "(" * 500,
        "print(1",
        "x = \xb5",
    ],
    ids=lambda text: text[:20].encode("ascii", "replace").decode(),
)
def test_what_is_outside_the_subset_is_a_syntax_error_and_runs_nothing(smu, text):
    smu.encoding = "latin-1"
    assert errors_after(smu, f"smua.source.levelv = 1 {text}") == [-285]
    assert smu.query("print(smua.source.levelv)") == "0.00000e+00"


def test_only_a_run_time_error_ends_a_message(smu):
    assert errors_after(smu, "smua.source.limiti = 0 smua.measure.nplc = 26 x = 2 x = y + 1 x = 3") == [
        1102,
        1101,
        -286,
    ]
    assert smu.query("print(x, y, smua.source.compliance, localnode.model)") == "2.00000e+00\tnil\tfalse\t2636B"
    assert errors_after(smu, "x = 1 " * 200) == [-363]


def test_a_delay_list_gives_each_step_its_length(bench, smu):
    sweep(smu, "smua.trigger.endsweep.action = smua.SOURCE_HOLD")
    assert numbers(smu, "print(status.operation.instrument.smua.condition)") == 8
    assert errors_after(smu, "smua.source.limiti = 1e-4") == [5042]
    table = numbers(smu, "printbuffer(1, 3, smua.nvbuffer1, smua.nvbuffer1.timestamps)").reshape(3, 2)
    assert table == pytest.approx(np.array([[1 / OHMS, 0], [2 / OHMS, 0.25], [0.5 / OHMS, 0.2623]]), rel=1e-4)
    assert numbers(smu, "waitcomplete() print(status.operation.instrument.smua.condition)") == 0
    times, levels = Trace(bench[0].folder)["drain"]
    assert levels[-3:].tolist() == [1, 2, 0.5] and np.diff(times[-3:]) == pytest.approx([0.25, 0.0123], abs=1e-9)


def test_a_second_timer_ends_pulses(bench, smu):
    more = "trigger.timer[2].delay = 0.0005 trigger.timer[2].stimulus = trigger.timer[1].EVENT_ID "
    sweep(smu, more + "smua.trigger.endpulse.action = 0 smua.trigger.endpulse.stimulus = trigger.timer[2].EVENT_ID")
    smu.query("waitcomplete() print(1)")
    times, levels = Trace(bench[0].folder)["drain"]
    assert levels[-6:].tolist() == [1, 0, 2, 0, 0.5, 0] and np.diff(times[-6:])[::2] == pytest.approx([0.0005] * 3)


def test_binary_readings_have_no_length_and_flag_compliance_and_overflow(smu):
    sweep(smu, "smua.source.limiti = 150e-6 smua.measure.rangei = 60e-6")
    smu.write("format.data = format.REAL64 printbuffer(1, 4, smua.nvbuffer1.readings, smua.nvbuffer1.statuses)")
    reply = smu.read_bytes(2 + 8 * 8 + 1)
    assert (reply[:2], reply[-1:]) == (b"#0", b"\n")
    expected = [1e-4, 0, 9.91e37, 0x40, 0.5e-4, 0, 9.91e37, 9.91e37]
    assert np.frombuffer(reply[2:-1], "<f8") == pytest.approx(expected, rel=1e-3)
    assert errors_after(smu, "") == [5038]


def test_events_that_come_too_soon_are_overruns(smu):
    sweep(smu, "trigger.timer[1].delaylist = {0.001} smua.measure.nplc = 1")
    assert numbers(smu, "delay(1) print(status.operation.instrument.smua.condition, smua.nvbuffer1.n)").tolist() == [
        1032,
        2,
    ]
    timers = "print(status.operation.instrument.trigger_timer.trigger_overrun.condition)"
    assert numbers(smu, f"trigger.timer[1].delay = 1\n*TRG\n*TRG\n{timers}") == 2


def test_reading_alongside_needs_a_fixed_range(smu):
    start = "smua.trigger.measure.action = smua.ASYNC smua.trigger.initiate()"
    assert errors_after(smu, f"{ON}{SWEEP}smua.measure.autorangei = 1 {start}") == [-221]


@pytest.mark.parametrize(("rule_out", "volts"), [("", 1.0), ("abort_holds_sweep_level", 0.25)])
def test_where_an_abort_leaves_the_output_is_an_assumption(rule_out, volts):
    with served(rule_out=rule_out) as (_, address), connect(address) as smu:
        sweep(smu)
        assert numbers(smu, "smua.abort() smua.source.levelv = 0.25 print(smua.measure.v())") == pytest.approx(volts)


def test_a_sweep_plays_on_and_keeps_its_readings_when_the_host_dies():
    with served() as (emulation, address), connect(address) as smu:
        sweep(smu)
        assert numbers(smu, "print(smua.nvbuffer1.n)") == 1
        emulation.stop_writing()
    with served(resume=True) as (emulation, address), connect(address) as smu:
        assert numbers(smu, "print(smua.source.limiti, smua.source.output)").tolist() == [1e-3, 1]
        assert numbers(smu, "printbuffer(1, 3, smua.nvbuffer1)") * OHMS == pytest.approx([1, 2, 0.5], rel=1e-3)
        assert Trace(emulation.folder)["drain"][1][-4:].tolist() == [1, 2, 0.5, 0]


@pytest.mark.parametrize(
    ("command", "complaint"),
    [("smua.source.offmode = smua.OUTPUT_HIGH_Z smua.source.output = 0", "floating"), ("smua.sense = 1", "four wires")],
)
def test_what_would_harm_a_sample_is_in_the_trace(bench, smu, command, complaint):
    assert errors_after(smu, f"{ON} {command}") == []
    assert complaint in " ".join(Trace(bench[0].folder).violations(bench[0].terminals))
