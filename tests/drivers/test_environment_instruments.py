"""The environment on hardware benches: the Lake Shore, any PyMeasure instrument, and a spare input."""

import re
import threading
import time
import tomllib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import psutil
import pytest

import labrc
from labrc import Refused, Stimulus, Tripped, registry
from labrc.bench import BenchFile, check_bench
from labrc.bench.access import Access, rescue
from labrc.bench.environment.goals import Goal
from labrc.bench.environment.watch import EnvironmentWatch
from labrc.common.clock import VirtualClock
from labrc.hardware.emulation import read_trace
from labrc_sim.emulators.lakeshore import LakeShore336
from support import cdaq
from support.processes import peek, started, wait_for
from support.visa import Registers, listening

SWEEP = {"points": 5, "emulate": True}
BOTH_WAYS = pytest.mark.parametrize("rule_out", ["", "all"])


def cryostat(*edits):
    text = registry.read_toml("templates", "cryostat")
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    Path("cryostat.toml").write_text(text, encoding="utf-8")
    return "cryostat.toml"


def with_table(table):
    return cdaq.bench_file(("[defaults]", f"{table}\n[defaults]"), readback=False)


@pytest.fixture
def controllers(monkeypatch):
    """The emulated Lake Shores, as they are made."""
    made, build = [], LakeShore336.__init__
    monkeypatch.setattr(LakeShore336, "__init__", lambda self, *given: made.append(self) or build(self, *given))
    return made


def test_the_template_is_the_dnpus_with_a_temperature():
    own, dnpu = (tomllib.loads(registry.read_toml("templates", name)) for name in ("cryostat", "dnpu"))
    del own["about"], dnpu["about"], own["environment"], own["instruments"]["cryostat"]
    assert own == dnpu


@BOTH_WAYS
def test_no_level_is_applied_before_the_true_temperature_is_stable(rule_out, controllers):
    labrc.run("iv-sweep", bench=(file := cryostat()), set="T=110", sim={"T": 100, "rule_out": rule_out}, **SWEEP)
    trace = read_trace(file)
    (time, kelvin), moved = trace["T"], trace["e0"][0][1]
    assert np.abs(trace.at("T", np.linspace(moved - 60, moved, 600)) - 110).max() <= 0.1
    assert kelvin.min() >= 99.99 and kelvin.max() <= 110.01, "the stale set point of 400 K must never be heated to"
    assert np.abs(np.diff(kelvin) / np.diff(time))[np.diff(time) > 0.5].max() <= 0.0501
    assert controllers[-1].limits["A"] == 325.0


def test_the_set_point_outlives_the_run():
    labrc.run("iv-sweep", bench=cryostat(), set="T=290", **SWEEP)
    assert labrc.run("iv-sweep", bench=cryostat(), **SWEEP).environment["T"].mean == pytest.approx(290, abs=0.1)


@BOTH_WAYS
def test_a_ramp_whose_thermometer_dies_is_stopped_with_the_heater_off_and_can_be_resumed(rule_out, controllers):
    sim = {"T": 100, "T.dies_at": 50, "rule_out": rule_out}
    with pytest.raises(Tripped, match=r"input A .* over its range"):
        labrc.run("iv-sweep", bench=cryostat(), set="T=110", sim=sim, out="run.h5", **SWEEP)
    loop, run = controllers[-1].loops[1], labrc.open_run("run.h5")
    assert loop.heater == 0 and loop.target < 103 and run.shots == 0
    assert np.isnan(run.environment["T"]["value"][-10:]).all(), "the stale reading must not be believed"
    resumed = labrc.resume("run.h5")
    assert resumed.status == "finished" and resumed.environment["T"].span == pytest.approx((110, 110), abs=0.1)
    assert (np.diff(resumed.environment["T"]["time"]) >= 0).all()
    assert labrc.replay(resumed.path).results == resumed.results


def test_a_stop_during_the_ramp_stops_the_ramp(controllers):
    control = labrc.bench.Control()
    with labrc.open_bench(cryostat(), emulate=True, sim={"T": 100}, control=control) as bench:
        read = bench.rack.surroundings.readings
        bench.rack.surroundings.readings = lambda name, at: (at[0] > 100 and control.stop()) or read(name, at)
        with pytest.raises(labrc.Aborted):
            bench.set(T=300)
    assert 102 < controllers[-1].loops[1].target < 106 and controllers[-1].loops[1].heater


@pytest.mark.parametrize(
    ("edit", "sim", "message"),
    [
        (('heater = "medium"', 'heater = "low"'), {}, "heater is at 100 % of its low range"),
        (("tolerance", "give_up = 60\ntolerance"), {"inject": "heater-open@20"}, "heater is open"),
    ],
)
def test_giving_up_says_what_the_heater_is_doing(edit, sim, message):
    with pytest.raises(labrc.LabrcError, match=f"did not become stable at 125 K.*{message}"):
        labrc.run("iv-sweep", bench=cryostat(edit), set="T=125", sim={"T": 119, **sim}, **SWEEP)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (('heater = "medium"', ""), "heater of loop 1 .* is off"),
        (("tolerance", "cut_out = 200\ntolerance"), "switches the heater off at 200 K"),
        (("ramp = 0.05", "ramp = 0.001"), "ramps at 0.1 to 100 K/min"),
        (('read = "A"', 'read = "A;RANGE 1,3"'), "one of the inputs"),
        (("set = 1", "set = true"), "number of the control loop"),
        (('unit = "K"', 'unit = "degC"'), "gives kelvin"),
        (("# window = [77.0, 295.0]", "window = [77.0, 100.0]"), "outside the bench file's window"),
    ],
)
def test_what_the_controller_cannot_do_safely_is_refused(edit, message):
    with pytest.raises(Refused, match=message):
        labrc.run("iv-sweep", bench=cryostat(edit), set="T=290", **SWEEP)
    assert not list(Path().glob("*.h5"))


@pytest.mark.parametrize("fault", ["drop@3", "late@3"])
def test_a_lost_or_late_answer_costs_readings_and_gives_no_wrong_one(fault):
    file = cryostat(('driver = "lakeshore"', 'driver = "lakeshore"\ntimeout = 0.5'))
    run = labrc.run("log-environment", bench=file, emulate=True, duration=10, sim={"T": 100, "inject": fault})
    values = run.environment["T"]["value"]
    assert 1 <= np.isnan(values).sum() <= 2 and np.nanmax(np.abs(values - 100)) < 0.02 and np.isfinite(values[-1])


def test_a_thermometer_that_hangs_delays_no_shot(monkeypatch):
    freed, handle = threading.Event(), LakeShore336.handle
    file = cryostat(("unit =", "interval = 0.1\npatience = 0.2\nunit ="), ("address =", "timeout = 60\naddress ="))
    with labrc.connect(file, emulate=True, sim={"realtime": True}) as bench:
        monkeypatch.setattr(LakeShore336, "handle", lambda *given: freed.wait(120) and handle(*given))
        responses = [bench.play(Stimulus({"e0": [0.1] * 5}, 0.05, "e3")) for _ in range(4)]
        missing = bench.run.environment["T"].missing
        freed.set()
    assert missing and all(len(response) == 5 for response in responses)


def test_a_run_that_is_killed_in_its_ramp_resumes_and_measures_at_its_temperature():
    file = cryostat(("ramp = 0.05", "ramp = 1.0"), ("stable = 60.0", "stable = 0.3\ninterval = 0.1"))
    flags = ["--emulate", "--sim", "realtime=true", "--sim", "T.lag=0.1", "--set", "T=292", "--points", "5"]
    with started("run", "iv-sweep", "--bench", file, *flags, "--out", "run.h5") as process:
        wait_for(lambda: (run := peek("run.h5")) and run.environment and run.environment["T"].last < 294.5, process)
        process.kill()
        process.wait()
    labrc.bench.Rack(BenchFile.load(file), emulate=True).ownership().wait_until_free(60)
    run = labrc.resume("run.h5")
    assert run.status == "finished" and run.environment["T"].span == pytest.approx((292, 292), abs=0.1)
    assert run.environment["T"]["value"][0] == pytest.approx(295, abs=0.1), "the log from before the kill is kept"


def test_qcodes_reads_and_sets_the_emulator():
    drivers = pytest.importorskip("qcodes.instrument_drivers.Lakeshore")
    sim = {"T": 100, "rule_out": "all"}
    with labrc.open_bench(cryostat(("unit =", "interval = 3600\nunit =")), emulate=True, sim=sim) as bench:
        address = bench.rack.emulation.replaced["cryostat"]["address"]
        client = drivers.LakeshoreModel336("other", address, visalib="@py")
        try:
            client.output_1.setpoint(105.0)
            client.output_1.output_range("medium")
            assert client.output_1.setpoint() == 105.0 and client.A.sensor_status() == "OK"
            bench.wait(600)
            assert client.A.temperature() == pytest.approx(105, abs=0.02)
        finally:
            client.close()


def test_the_bench_check_reads_the_thermometer():
    findings = check_bench(cryostat(), emulate=True, sim={"T.dies_at": 0}).problems
    assert [finding.subject for finding in findings] == ["T"]


ANY = """[instruments.box]
driver = "pymeasure"
class_name = "pymeasure.instruments.lakeshore.LakeShore3xx"
address = "{address}"
backend = "@py"
check_errors = false
options = {{ read_termination = "\\n", write_termination = "\\n" }}
[environment.T]
instrument = "box"
read = "input_A.kelvin"
set = "output_1.setpoint"
unit = "K"
range = [77, 300]
ramp = 10.0
tolerance = 0.1
stable = 0.1
interval = 0.1
"""


class Heater(Registers):
    """It has no ramp, and is at its set point at once."""

    def carry_out(self, command):
        if command.startswith("SETP 1,"):
            self.settings.append((time.perf_counter(), float(command[7:])))
            return None
        return self.settings[-1][1] if self.settings else 100.0


def test_any_pymeasure_instrument_is_ramped_by_the_pc_on_a_bench_with_no_terminals():
    with listening((heater := Heater({})).converse) as port:
        Path("box.toml").write_text(ANY.format(address=f"TCPIP::127.0.0.1::{port}::SOCKET"))
        run = labrc.run("log-environment", bench="box.toml", set="T=105", duration=0.2)
    times, levels = np.array(heater.settings).T
    assert not run.simulated and run.results["T"] == 105 and levels[-1] == 105
    assert np.abs(np.diff(levels, prepend=100)).max() <= 2.01 and times[-1] - times[0] >= 0.25


def test_a_misspelt_property_is_refused_and_an_absent_thermometer_is_only_missing():
    with listening(Heater({}).converse) as port:
        Path("box.toml").write_text(
            ANY.format(address=f"TCPIP::127.0.0.1::{port}::SOCKET").replace(".kelvin", ".kelvn")
        )
        with pytest.raises(Refused, match="Did you mean 'kelvin'"):
            labrc.run("log-environment", bench="box.toml", duration=0.1)
    Path("box.toml").write_text(ANY.format(address=f"TCPIP::127.0.0.1::{port}::SOCKET"))
    with labrc.connect("box.toml", out="box.h5") as bench:
        while "T" not in labrc.open_run("box.h5", repair=False).environment:  # Windows takes seconds to give up
            bench.wait(0.2)
    assert bench.run.environment["T"].missing == bench.run.environment["T"].rows > 0


def test_emulation_stands_in_for_an_instrument_with_no_emulator():
    file = with_table(re.sub(r"class_name = .*", 'class_name = "no_such.Thermometer"', ANY.format(address="<none>")))
    run = labrc.run("iv-sweep", bench=file, set="T=290", **SWEEP)
    assert run.environment["T"].mean == pytest.approx(290, abs=0.1)


def test_a_spare_input_is_read_within_a_shot_and_changes_neither_its_timing_nor_its_terminals():
    plain = labrc.run("monitor", bench=cdaq.bench_file(readback=False), emulate=True, duration=5)
    file = with_table('[environment.T]\ninstrument = "daq"\nread = "ai14"\nunit = "K"\ngain = 100\noffset = 10')
    run = labrc.run("monitor", bench=file, emulate=True, duration=5, sim={"T.lag": 0, "T.drift": 1})
    np.testing.assert_allclose(run.shot(0).response.time, plain.shot(0).response.time)
    assert list(run.table("trace")) == list(plain.table("trace"))
    assert set(run.table("readings")) == {*plain.table("readings"), "T"}
    log = run.environment["T"]
    assert log.rows >= 5 and np.polyfit(log["time"], log["value"], 1) == pytest.approx([-1, 295], abs=0.5)
    assert labrc.run("log-environment", bench=file, emulate=True, until="T<290").results["T"] < 290


def test_a_hold_is_judged_on_a_fresh_reading_of_a_spare_input():
    file = with_table('[environment.T]\ninstrument = "daq"\nread = "ai14"\nunit = "K"\ngain = 100\nwindow = [70, 90]')
    with labrc.open_bench(file, emulate=True, sim={"T": 80, "T.drifts_to": 295, "T.drift": 1}) as bench:
        assert bench.read("T") < 90
        bench.rack.clock.wait_until(bench.rack.clock.now() + 300)  # an idle notebook
        with pytest.raises(Refused, match="outside the bench file's window"):
            bench.hold(e0=1.0)
    assert read_trace(file).largest_voltage("e0") < 0.01


def with_lamp():
    lamp = ANY.format(address="<none>").replace("[environment.T]", "[environment.light]").replace('"K"', '"lx"')
    return with_table(lamp.replace("[77, 300]", "[0, 300]").replace("10.0", '"step"\nrest = 0'))


class Supply:
    """A driver whose set point the PC ramps at 10 a second, with the watch over it. `sensor` gives its reading."""

    ramps_by_itself = False

    def __init__(self, level, sensor, rest=0):
        text = ANY.format(address="<none>").replace("[77, 300]", f"[0, 300]\nrest = {rest}")
        rack = labrc.bench.Rack(BenchFile(text, "box"))
        rack.clock = self.clock = VirtualClock()
        rack.environment_drivers["box"] = self
        self.levels, self.sensor, self.watch = [level], sensor, EnvironmentWatch(rack)

    def read(self):
        return {"T": self.sensor(self.clock.now(), self.levels[-1])}

    def set(self, name, level):
        self.levels.append(level)

    def stop(self, name):
        return ""

    def close(self):
        pass

    def wait(self, seconds):
        self.clock.wait_until(self.clock.now() + 0.1)
        self.watch.attend()

    def run_at(self, level):
        with self.watch.opened():
            self.watch.reach(Goal({"T": level}), self.wait)


def test_a_rescue_sends_rest_although_the_sensor_reads_it():
    (supply := Supply(200, lambda seconds, level: 0.0)).watch.rescue()
    assert supply.levels[-1] == 0


def test_a_rescue_waits_for_a_reading_to_ramp_from_and_fails_with_none():
    (supply := Supply(200, lambda seconds, level: level if seconds > 1 else "fault")).watch.rescue()
    assert supply.levels[-1] == 0 and np.abs(np.diff(supply.levels)).max() < 2.01
    with pytest.raises(labrc.InstrumentError, match=r"failed to return to 0 K.*cannot start, since fault"):
        (supply := Supply(200, lambda seconds, level: "fault")).watch.rescue()
    assert supply.levels == [200]


@pytest.mark.parametrize("dies_at", [5, 22])
def test_a_ramp_down_to_rest_needs_no_sensor(dies_at):
    supply = Supply(0, lambda seconds, level: level if seconds < dies_at else "fault")
    with pytest.raises(Tripped) if dies_at < 20 else nullcontext():
        supply.run_at(200)
    assert max(supply.levels) > 40 and supply.levels[-1] == 0 and np.abs(np.diff(supply.levels)).max() < 2.01


def test_a_ramp_up_to_rest_fails_aloud_without_its_sensor():
    supply = Supply(300, lambda seconds, level: level if seconds < 22 else "fault", rest=300)
    with pytest.raises(labrc.InstrumentError, match=r"failed to return to 300 K.*ended at 1[12]"):
        supply.run_at(100)


def test_a_ramp_to_rest_ends_if_its_instrument_takes_no_set_point():
    supply = Supply(200, lambda seconds, level: level)
    supply.set = lambda name, level: 1 / 0
    with pytest.raises(labrc.InstrumentError, match="failed to return"):
        supply.watch.rescue()


def test_the_guardian_answers_for_a_lamp_until_it_is_out_and_then_ends(monkeypatch):
    notes, go_to_rest = [], EnvironmentWatch._go_to_rest
    with labrc.open_bench(file := with_lamp(), emulate=True) as bench:
        bench.set(light=200)
        read = bench.rack.ownership().notes
        monkeypatch.setattr(EnvironmentWatch, "_go_to_rest", lambda *given: notes.extend(read()) or go_to_rest(*given))
    assert (notes[0]["wiring"], notes[0]["set_points"], read()[0]["set_points"]) == (None, True, False)
    assert not psutil.pid_exists(notes[0]["guardian"])
    monkeypatch.setattr(Access, "_open", lambda *_: pytest.fail("hands may be on the sample"))
    rescue(notes[0])
    assert read_trace(file).largest_voltage("e0") < 0.01


def test_the_guardian_puts_out_a_lamp_after_a_kill_while_the_probes_are_moved():
    script = f"""
import labrc, pathlib, time
with labrc.open_bench({str(file := with_lamp())!r}, emulate=True) as bench:
    bench.set(light=200)
    bench.session.request = lambda *_, **__: (pathlib.Path("asked").touch(), time.sleep(120))
    bench.mount(1)
"""
    with started(script, program=("-c",)) as process:
        wait_for(Path("asked").exists, process)
    ownership = labrc.bench.Rack(BenchFile.load(file), emulate=True).ownership()
    wait_for(lambda: ownership.notes()[0].get("rescued"), seconds=30)
    ownership.wait_until_free(60)
    assert labrc.run("log-environment", bench=file, emulate=True, duration=1).results["light"] == 0


def test_the_guardian_puts_out_a_lamp_after_a_kill():
    file = with_lamp()
    flags = ["--emulate", "--sim", "realtime=true", "--set", "light=200", "--duration", "600", "--out", "run.h5"]
    with started("run", "log-environment", "--bench", file, *flags) as process:
        wait_for(lambda: (run := peek("run.h5")) and run.environment and run.environment["light"].last == 200, process)
        process.kill()
    ownership = labrc.bench.Rack(BenchFile.load(file), emulate=True).ownership()
    wait_for(lambda: ownership.notes()[0].get("rescued"))
    ownership.wait_until_free(60)
    assert labrc.run("log-environment", bench=file, emulate=True, duration=1).results["light"] == 0


@pytest.mark.parametrize(("old", "new"), [("LakeShore3xx", "LakeShore3x"), ("input_A.kelvin", "kelvin")])
def test_a_rehearsal_finds_a_misspelt_class_or_property(old, new):
    with pytest.raises(Refused, match=new):
        labrc.run("iv-sweep", bench=with_table(ANY.format(address="<none>").replace(old, new)), **SWEEP)
