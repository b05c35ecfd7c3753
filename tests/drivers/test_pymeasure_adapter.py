import sys

import numpy as np
import pytest
from pymeasure.instruments import Channel, Instrument
from pymeasure.instruments.keithley import Keithley2600
from pymeasure.test import ProtocolAdapter

import labrc
from labrc import InstrumentError, Refused, Sense, Stimulus, registry
from labrc.bench.bench_file import BenchFile
from labrc.stepping.stepper import Stepper
from labrc.testing.contract import Contract
from support.cdaq import assert_safe
from support.keithley import Room
from support.pani import emulated, template
from support.visa import play_on

SLEWED = ('slew = "step"', "slew = 20.0")
CLASS = "pymeasure.instruments.keithley.Keithley2400"


class TestKeithley(Contract):
    bench, emulate = registry.read_toml("templates", "pymeasure").replace(*SLEWED), True
    cannot = ()


class TestKeithleyWithNothingAssumed(TestKeithley):
    sim = {"rule_out": "all"}


def test_iv_sweep_shows_the_loop_of_the_device():
    parameters = {"start": -3, "stop": 3, "cycles": 1, "points": 21, "dwell": 0.2}
    run = labrc.run("iv-sweep", bench=template("pymeasure"), emulate=True, seed=0, **parameters)
    current = run.table("curve")["current"]
    assert current[0] == pytest.approx(-3 * 0.83e-6, rel=0.1)
    assert current[27] > 5 * current[13] > 0  # 0.9 V on the way down, and on the way up
    assert run.bench_seconds == pytest.approx(run.facts["planned"]["seconds"], rel=0.1)


def test_pulse_stream_tells_the_words_apart():
    run = labrc.run("pulse-stream", bench=template("pymeasure"), emulate=True, seed=0, bits=2, repeats=4)
    assert run.results["separable_states"] == 4


def test_two_of_them_drive_a_transistor_as_the_simulated_bench_does():
    text = template("pymeasure").read_text(encoding="utf-8")
    drain = text[text.index("[instruments.smu]") :].replace("drive =", 'instrument = "smu"\ndrive =')
    gate = drain.replace("smu", "second").replace("drain", "gate").replace("::24::", "::25::")
    file = BenchFile(f'[device]\nmodel = "sefet"\n{drain}{gate}', "two")
    word = labrc.pulse_stream({"gate": [3, 0, 3], "drain": 0}, {"gate": 0, "drain": -1}, width=1.5, gap=1, read="drain")
    with labrc.open_bench(file, emulate=True, sim={"noise": 0}) as real:
        currents = real.play(word)["drain"]
    with labrc.open_bench("sim-sefet", sim={"noise": 0}) as model:
        assert currents == pytest.approx(model.play(word)["drain"], rel=0.02)
    assert_safe(real)


@pytest.mark.parametrize("sense", [Sense(compliance=1e-6), Sense(range=1e-6)])
def test_compliance_and_over_range_are_flagged_and_undone_for_the_next_shot(sense):
    with emulated("pymeasure") as bench:
        levels = {"drain": [-0.5, -3.0]}
        assert list(bench.play(Stimulus(levels, read="drain", sense={"drain": sense})).flags["drain"]) == [False, True]
        assert bench.play(Stimulus(levels, read="drain"))["drain"][1] == pytest.approx(-2.5e-6, rel=0.1)


@pytest.mark.parametrize("fault", ["drop", "late"])
def test_a_broken_link_ends_at_rest_and_the_next_shot_is_right(fault):
    with emulated("pymeasure", SLEWED, ("latency = 0.005", "timeout = 1.0")) as bench:
        bench.rack.emulation.inject(fault, after=0.5)
        with pytest.raises(InstrumentError, match="Cannot talk to 'smu'"):
            bench.play(Stimulus({"drain": np.linspace(-1, -2, 10)}, 0.1, "drain"))
        assert_safe(bench)
        assert bench.play(Stimulus({"drain": -3.0}, read="drain"))["drain"] == pytest.approx(-2.5e-6, rel=0.1)


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (('"current_nplc"', '"curent_nplc"'), Refused, "Did you mean 'current_nplc'"),
        (('source_mode = "voltage"', '"adapter.connection" = 1'), Refused, "no channel 'adapter'"),
        (('source_mode = "voltage"', 'source_mode = "power"'), InstrumentError, "refused source_mode"),
        (("source_voltage_range = 20.0", "source_voltage_range = 2.0"), InstrumentError, "refused source_voltage"),
        (('compliance_property = "compliance_current"', ""), Refused, "nothing would set it"),
    ],
)
def test_a_wrong_property_or_value_is_named(edit, error, message):
    with pytest.raises(error, match=message), emulated("pymeasure", edit) as bench:
        bench.play(Stimulus({"drain": 3.0}, read="drain"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (('drive = "source_voltage"', 'drive = "source_current"'), "volts for amperes"),
        (('source_mode = "voltage"', 'source_mode = "current"'), "a current source"),
        (('read = "current"', 'read = "voltage"'), "stored as a current"),
    ],
)
def test_volts_and_amperes_that_are_mixed_up_are_refused_with_no_connection(edit, message):
    with pytest.raises(Refused, match=message):
        labrc.open_bench(template("pymeasure", edit)).check(Stimulus({"drain": 1.0}))


def test_an_instrument_left_as_a_current_source_is_not_switched_on():
    with emulated("pymeasure", ('source_mode = "voltage"', "")) as bench:
        bench.play(Stimulus({"drain": 0.1}))
        driver = bench.rack.drivers["smu"]
        driver.connection.put("source_enabled", False)
        driver.connection.put("source_mode", "current")
        with pytest.raises(InstrumentError, match="left as a current source"):
            driver.open(bench.terminals)
        assert not driver.connection.link.instrument.source_enabled


def test_an_instrument_left_on_four_wires_is_refused_unless_its_setup_says_so(monkeypatch):
    (room := Room(monkeypatch, "2400")).left = [":SYST:RSEN ON;:SENS:AVER:STAT ON"]
    with pytest.raises(InstrumentError, match="left on four wires"), emulated("pymeasure"):
        pass
    assert not any("OUTP" in change and change.split()[-1] in ("1", "ON") for change in room.changes)
    with emulated("pymeasure", ('source_mode = "voltage"', 'source_mode = "voltage"\nwires = 4')) as bench:
        assert bench.rack.drivers["smu"].connection.link.instrument.ask(":SYST:RSEN?;:SENS:AVER:STAT?").strip() == "1;0"


def test_the_named_class_is_not_imported_by_a_check_a_dry_run_or_an_emulation(cli, tmp_path, monkeypatch):
    (tmp_path / "lab_meter.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    file = template("pymeasure", (CLASS, "lab_meter.Meter"))
    cli("run", "iv-sweep", "--bench", file, "--dry-run")
    assert "only the Keithley2400" in cli("run", "iv-sweep", "--bench", file, "--emulate", status=2).output
    assert "lab_meter" not in sys.modules


class Output(Channel):
    volts = Instrument.setting("V{ch} %g", "Set the level.")


class Supply(Instrument):
    """Not SCPI, with a level that cannot be read back and a method that switches it on."""

    conversation = (("V1 0", None), ("ON", None), ("V1 0.5", None), ("V1 0", None))
    out = Instrument.ChannelCreator(Output, 1)

    def __init__(self, _address, **_options):
        super().__init__(ProtocolAdapter(self.conversation), type(self).__name__, includeSCPI=False)

    def enable(self):
        self.write("ON")


class Voltmeter(Supply):
    conversation = (("READ?", "2.5"),)
    reading = Instrument.measurement("READ?", "Measure the voltage.")


class TwoChannels(Keithley2600):
    conversation = (
        ("print(smua.source.func)", "1"),
        ("print(smua.source.output)", "0"),
        ("smua.source.levelv=0.000000", None),
        ("print(smua.source.levelv)", "0"),
        ("smua.source.output=1", None),
        ("print(smua.source.output)", "1"),
    )

    def __init__(self, _address, **_options):
        super().__init__(ProtocolAdapter(self.conversation))


@pytest.mark.filterwarnings("ignore:It is not known whether this device")
def test_an_output_that_is_off_gets_its_level_before_it_is_switched_on():
    text = f"""[instruments.smu]
        driver = "pymeasure"
        class_name = "{__name__}.TwoChannels"
        address = "smu"
        check_errors = false
        [terminals.top]
        drive = "ChA.source_voltage"
        enable_property = "ChA.source_output"
        enable_value = "ON"
        range = [0, 1]
        slew = "step"
    """
    bench = labrc.open_bench(BenchFile(text, "2600"))
    (driver := bench.rack.drivers["smu"]).open(bench.terminals)
    assert driver.connection.link.instrument.adapter._index == len(TwoChannels.conversation)


def test_one_instrument_drives_and_another_reads_through_an_amplifier():
    tables = [
        f'[instruments.{kind}]\ndriver = "pymeasure"\nclass_name = "{__name__}.{kind}"\naddress = "{kind}"\n'
        for kind in ("Supply", "Voltmeter")
    ]
    terminal = """[terminals.top]
        instrument = "Supply"
        drive = "out.volts"
        enable_property = "enable"
        meter = "Voltmeter"
        read = "reading"
        gain = -1e-6
        range = [0, 1]
        slew = "step"
    """
    bench = labrc.open_bench(BenchFile("".join([*tables, terminal]), "two"))
    stepper = Stepper(bench.rack.drivers, bench.rack.clock)
    stepper.open(bench.terminals)
    response = play_on(stepper, bench, Stimulus({"top": 0.5}, read="top"))
    assert response["top"] == pytest.approx([-2.5e-6])
    assert bench.rack.drivers["Supply"].connection.link.instrument.adapter._index == len(Supply.conversation)
