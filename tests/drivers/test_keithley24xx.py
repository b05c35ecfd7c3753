"""The drivers of the Keithley 2400 and 2450, on their emulators."""

import os
import threading
from contextlib import closing, suppress

import numpy as np
import pytest

import labrc
from labrc import InCompliance, InstrumentError, Refused, Sense, Stimulus, registry
from labrc.bench.bench_file import BenchFile
from labrc.hardware.emulation import read_trace
from labrc.shot import CLIPPED, IN_COMPLIANCE
from labrc.testing.contract import Contract
from labrc_sim.emulators.scpi.instrument import ScpiInstrument
from support.keithley import Room, either_model, either_way, one, table
from support.smus import AMPERES, OHMS, VOLTS, emulated, keithley, on_keithley, safe_trace, text_of

NOTHING_ASSUMED = {"rule_out": "all"}


class Test2450(Contract):
    bench, emulate, cannot = registry.read_toml("templates", "keithley2450"), True, ()


class Test2450ForcingASlewedCurrentWithNothingAssumed(Test2450):
    bench, sim = one("2450", AMPERES, slew=0.01, remote_sense=True), NOTHING_ASSUMED


class Test2400(Test2450):
    bench = one("2400", slew=20.0, sense_range=0.0)


class Test2400ForcingACurrentWithNothingAssumed(Test2450):
    bench, sim = one("2400", AMPERES, {"panel": "rear"}), NOTHING_ASSUMED


@either_model
@either_way
def test_a_current_source_reads_ohms_law_up_to_the_compliance_of_each_step(model, rule_out):
    with emulated(one(model, AMPERES), rule_out=rule_out) as bench:
        limits = {"drain": [2, 2, 2, 0.05]}
        response = bench.play(Stimulus({"drain": [1e-5, -1e-4, 5e-4, 1e-4]}, 0.5, "drain", compliance=limits))
    assert response.unclipped("drain") == pytest.approx([1e-5 * OHMS, -1e-4 * OHMS, 2.0, 0.05], rel=1e-3)
    assert list(response.status["drain"]) == [0, 0, IN_COMPLIANCE, IN_COMPLIANCE]
    assert safe_trace(bench).largest_voltage("drain") == pytest.approx(2.0)


@either_model
@either_way
@pytest.mark.parametrize("sense_range", [None, 0.0])
def test_the_compliance_may_jump_by_decades_and_the_device_never_gets_more(model, rule_out, sense_range):
    limits = np.array([1e-3, 2e-9, 1e-3, 1.055e-5, 1e-7, 5e-5, 1e-3])
    stimulus = Stimulus({"drain": 2.0 + 0 * limits}, 0.2, "drain", compliance={"drain": limits})
    with emulated(one(model, **{"sense_range": 0.0} if sense_range == 0 else {}), rule_out=rule_out) as bench:
        response = bench.play(stimulus)
        began = bench.rack.clock.now() - response.time[-1]
    assert response.raw["drain"] == pytest.approx(np.minimum(limits, 2 / OHMS), rel=0.01)
    assert list(response.in_compliance["drain"]) == list(limits < 2 / OHMS)
    assert "late_steps" not in response.notes
    trace, ends = safe_trace(bench), began + response.time
    felt = [trace.largest_current("drain", end - 0.1, end - 0.01) for end in ends]
    assert felt == pytest.approx(np.minimum(limits, 2 / OHMS), rel=1e-3)


@pytest.mark.parametrize(
    ("model", "flags", "felt"),
    [
        ("2400", [0, CLIPPED | IN_COMPLIANCE, CLIPPED | IN_COMPLIANCE], 1.05e-5),
        ("2450", [0, CLIPPED, CLIPPED | IN_COMPLIANCE], 2e-4),
    ],
)
def test_a_range_under_the_compliance_limits_a_2400_and_overflows_on_a_2450(model, flags, felt):
    with emulated(one(model, compliance=2e-4, sense_range=1e-5)) as bench:
        response = bench.play(Stimulus({"drain": [0.05, -1.0, 3.0]}, 0.1, "drain"))
        assert (
            bench.play(Stimulus({"drain": [3.0, 3.0]}, 0.1, "drain", until=InCompliance("drain"))).ended == "condition"
        )
    assert list(response.status["drain"]) == flags
    assert response.raw["drain"] == pytest.approx([5e-6, -1.05e-5, 1.05e-5], rel=1e-3)
    assert safe_trace(bench).largest_current("drain") == pytest.approx(felt)


@either_model
@pytest.mark.parametrize("auto_zero", [False, True])
@pytest.mark.parametrize("sense_range", [1e-3, 0.0])
def test_the_shortest_step_that_the_dry_run_accepts_is_kept(model, auto_zero, sense_range):
    with emulated(one(model, settings={"auto_zero": auto_zero}, sense_range=sense_range)) as bench:
        driver, levels = bench.rack.drivers["smu"], {"drain": [0.001, 3.0] * 5}
        least = driver.latency + 0.002 + driver.reading_time([bench.terminals["drain"].sense])
        with pytest.raises(Refused, match="too short"):
            bench.check(Stimulus(levels, 0.99 * least, "drain"))
        bench.play(Stimulus(levels, least, "drain"))
    times, _ = safe_trace(bench)["drain"]
    assert np.diff(times[1:]) == pytest.approx(least, abs=1e-3)
    assert least < 0.02 * (3 if auto_zero else 1) + 0.04 * (sense_range == 0) + 0.02


@either_model
def test_four_wires_and_the_rear_panel_are_set_before_the_output_goes_on(monkeypatch, model):
    room = Room(monkeypatch, model)
    with emulated(one(model, settings={"panel": "rear"}, remote_sense=True)) as bench:
        assert bench.play(Stimulus({"drain": 1.0}, 0.1, "drain"))["drain"] == pytest.approx([1 / OHMS], rel=1e-3)
        assert room.smu.state["four_wire" if model == "2400" else "CURR.four_wire"]
        assert room.smu.state["terminals"] == "REAR"
    assert room.changes.index(":ROUT:TERM REAR") < room.changes.index(":OUTP 1")


@either_model
@pytest.mark.parametrize(
    ("limits", "level", "slew"), [(VOLTS, 1.0, "step"), (VOLTS, 1.0, 10.0), (AMPERES, 1e-4, "step")]
)
def test_an_open_sense_lead_is_found_at_first_and_after_someone_has_touched_the_sample(model, limits, level, slew):
    text, pulse = one(model, limits, remote_sense=True, slew=slew), Stimulus({"drain": level / 10}, 0.1, "drain")
    for is_whole_at_first in (False, True):
        with emulated(text) as bench:
            if is_whole_at_first:
                assert np.isfinite(bench.play(pulse)["drain"]).all()
                bench.ask("Move the probes.")
            bench.rack.emulation.inject("open_sense")
            with pytest.raises(InstrumentError, match=r"sense leads of 'drain'.*open"):
                bench.play(pulse)
        trace = read_trace(bench.rack.file)
        assert trace.largest_voltage("drain") < 0.21 and trace.final("drain") == 0


@pytest.mark.parametrize(
    "text",
    [
        text_of({"smu": keithley()}, {"drain": on_keithley(remote_sense=True)}),
        registry.read_toml("templates", "dnpu").replace("[defaults]", "[defaults]\nremote_sense = true"),
    ],
    ids=["pymeasure", "cdaq"],
)
def test_a_driver_with_no_sense_leads_refuses_the_key(text):
    with pytest.raises(Refused, match="remote_sense"):
        BenchFile(text, "bench")


@either_model
@pytest.mark.parametrize("rest", [0.0, -0.5])
def test_it_is_left_holding_0_volts_or_its_rest_level(monkeypatch, model, rest):
    room = Room(monkeypatch, model)
    room.left = [":OUTP:SMOD HIMP" if model == "2400" else ":OUTP:VOLT:SMOD HIMP"]
    with emulated(one(model, rest=rest)) as bench:
        bench.play(Stimulus({"drain": 1.0}, 0.1, "drain"))
    safe_trace(bench)
    assert room.smu.state["on"] == bool(rest)
    assert room.smu.state["off_state" if model == "2400" else "VOLT.off_state"] == "NORM"


@either_model
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"drive": 2}, "one channel"),
        ({"read": "current"}, "one channel"),
        ({"compliance": 2.0}, "at most 1.05 A"),
        ({"range": [0.0, 250.0]}, "reaches 210 V"),
        ({"range": [0.0, 50.0], "compliance": 0.5}, "above 21 V"),
        ({"quantity": "voltage"}, "does not force"),
        ({"compliance": 1e-10}, "must be at least"),
        ({"integration": 0.5}, "at most 0.2 s"),
    ],
)
def test_what_it_cannot_do_is_refused_in_the_dry_run(model, keys, message):
    with pytest.raises(Refused, match=message):
        emulated(one(model, **keys)).check(Stimulus({"drain": 1.0}, read="drain"))


@either_model
def test_a_compliance_under_its_least_is_refused_in_the_dry_run_even_for_one_step(model):
    with pytest.raises(Refused, match="must be at least"):
        emulated(one(model)).check(Stimulus({"drain": [1.0, 1.0]}, 0.1, compliance={"drain": [1e-3, 1e-10]}))


@either_model
def test_it_takes_one_terminal_and_is_no_meter_for_another_source(model):
    instruments, own = {"smu": table(model), "other": keithley(3)}, VOLTS | {"instrument": "smu", "drive": 1}
    with pytest.raises(Refused, match="cannot be the meter"):
        emulated(text_of(instruments, {"drain": on_keithley("other", meter="smu")})).check(Stimulus({}, read="drain"))
    with pytest.raises(Refused, match="channel"):
        emulated(text_of(instruments, {"drain": own, "gate": own})).check(Stimulus({"gate": 1.0}))


@either_model
def test_every_setting_that_does_not_take_is_noticed_before_a_level_is_applied(monkeypatch, model):
    """The instrument ignores one command at a time, with no error, where that command would have changed something."""
    room = Room(monkeypatch, model)
    text = one(model, settings={"panel": "rear"}, remote_sense=True, integration=0.04)
    stimulus = Stimulus({"drain": 1.0}, 0.1, "drain", sense={"drain": Sense(compliance=1e-5)})
    headers = [":SENS:CURR:NPLC", ":SENS:CURR:RANG", ":SOUR:VOLT:RANG", ":ROUT:TERM", ":OUTP", ":SOUR:VOLT"]
    headers += {
        "2400": [":SENS:CURR:PROT", ":SYST:RSEN", ":SYST:AZER:STAT", ":FORM:ELEM", ":SENS:FUNC:CONC"],
        "2450": [":SOUR:VOLT:ILIM", ":SENS:CURR:RSEN", ":SENS:CURR:AZER", ":SOUR:VOLT:READ:BACK"],
    }[model]
    carry_out = ScpiInstrument._carry_out
    for header in headers:

        def deaf(smu, unit, header=header):
            return None if (unit.header, unit.is_query) == (header, False) else carry_out(smu, unit)

        monkeypatch.setattr(ScpiInstrument, "_carry_out", deaf)
        with pytest.raises(InstrumentError, match=f"after {header} "), emulated(text) as bench:
            bench.play(stimulus)
        assert room.smu.circuit.level(room.smu.line) == 0


@either_model
def test_an_output_that_is_switched_off_by_hand_ends_the_shot(monkeypatch, model):
    room = Room(monkeypatch, model)
    with emulated(one(model, slew=20.0)) as bench, pytest.raises(InstrumentError, match="switched off"):
        bench.play(Stimulus({"drain": [0.02] * 9}, 0.1, "drain"), lambda *_: room.smu.handle(":OUTP 0"))
    assert list(safe_trace(bench)["drain"][1]) == [0, 0.02, 0]


@either_model
@pytest.mark.parametrize("fault", ["drop", "late"])
def test_after_a_broken_link_it_ramps_to_rest_and_works_again(model, fault):
    with emulated(one(model, settings={"timeout": 1.0}, slew=5.0)) as bench:
        bench.rack.emulation.inject(fault, 1.0)
        with pytest.raises(InstrumentError, match="Cannot talk"):
            bench.play(Stimulus({"drain": [2.0] * 20}, 0.1, "drain"))
        safe_trace(bench)
        bench.session.control.forget_failure()
        assert bench.read("drain") == pytest.approx(0, abs=1e-9)


@either_model
def test_bench_check_tells_the_wiring_the_true_latency_and_what_spoils_readings(cli, tmp_path, model):
    (file := tmp_path / "bench.toml").write_text(one(model, remote_sense=True))
    assert "4 wires on the front panel" in " ".join(cli("bench", "check", file, "--emulate").output.split())
    next(tmp_path.glob("bench-check-*.json")).unlink()
    file.write_text(one(model, settings={"latency": 0.001}, integration=0.005, sense_range=1e-7))
    said = " ".join(cli("bench", "check", file, "--emulate", status=1).output.split())
    assert "give latency = 0.006" in said
    assert "Give integration = 0.02" in said
    assert ("limits the source to 1.05e-06 A" if model == "2400" else "100 nA range settles slowly") in said


@pytest.mark.posix
def test_a_2400_is_reached_over_rs_232_with_the_terminator_of_its_front_panel(monkeypatch):
    room, (near, far) = Room(monkeypatch, "2400"), os.openpty()

    def serve():
        with suppress(OSError), os.fdopen(near, "r+b", buffering=0) as port:
            while line := b"".join(iter(lambda: port.read(1) or b"\r", b"\r")):
                if (answer := room.smu.handle(line.decode())) is not None:
                    port.write(answer + b"\r")

    threading.Thread(target=serve, daemon=True).start()
    with emulated(one("2400")) as bench, os.fdopen(far, "rb"):
        bench.rack.drivers["smu"].close()
        bench.rack.build({"smu": {"address": f"ASRL{os.ttyname(far)}::INSTR", "backend": "@py"}})
        with closing(bench.rack.drivers["smu"]) as driver:
            driver.open(bench.terminals)
            driver.set("drain", 1.0)
            assert (driver.read(["drain"]), driver.latency) == ([(pytest.approx(1 / OHMS, rel=1e-3), 0)], 0.1)
            driver.set("drain", 0.0)


@pytest.mark.parametrize("template", ["keithley2400", "keithley2450"])
def test_the_template_shows_the_loop_of_its_memristor(template):
    bench = BenchFile(registry.read_toml("templates", template), template)
    run = labrc.run("iv-sweep", bench=bench, emulate=True, seed=0, start=-3, stop=3, cycles=1, points=21, dwell=0.2)
    curve = run.table("curve")
    up, down = curve["current"][np.isclose(curve["voltage"], 1.5)]
    assert down > 3 * up > 0
