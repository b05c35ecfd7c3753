"""The B2902A driver, through real pyvisa, on the emulator."""

import socket

import numpy as np
import pytest
from pymeasure.test import expected_protocol

import labrc
from labrc import InstrumentError, Refused, Sense, Stimulus
from labrc.bench.checkup import check_bench
from labrc.hardware.emulation import read_trace
from labrc.testing.contract import Contract
from labrc.testing.crash import kill_mid_shot
from labrc_drivers.b2902a.smu import KeysightB2900
from labrc_sim.emulators.b2902a.instrument import EmulatedB2902A
from support.sefet import assert_safe, bench_file, bench_text, connect, emulated, served, stopped_after

PLACEHOLDER = "<VISA address of the B2902A>"
QUIET = {"noise": 0}


class TestContract(Contract):
    bench = bench_text()
    emulate = True
    cannot = ("watching",)


class TestContractWithNothingAssumed(TestContract):
    sim = {"rule_out": "all"}


def pulses(count=10, width=0.06, gap=0.06, **options):
    on = {"gate": np.full(count, 3.0), "drain": 0.0}
    return labrc.pulse_stream(on, {"gate": 0.0, "drain": -1.0}, width=width, gap=gap, read="drain", **options)


@pytest.fixture
def heard(monkeypatch):
    """Every line that the emulator receives."""
    lines, handle = [], EmulatedB2902A.handle
    monkeypatch.setattr(EmulatedB2902A, "handle", lambda self, line: lines.append(line) or handle(self, line))
    return lines


def test_the_placeholder_is_refused_with_no_connection(cli, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.setattr("pyvisa.ResourceManager", None)
    assert PLACEHOLDER in cli("run", "pulse-stream", "--bench", bench_file(), status=2).stderr


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (('slew = "step"', "slew = 10.0"), "sharp edges"),
        (("drive = 2\nread = 2", "drive = 3\nread = 3"), "one channel"),
        (("drive = 2\nread = 2", "drive = 2\nread = 1"), "one channel"),
        (("drive = 2\nread = 2", "drive = 1\nread = 1"), "share a channel"),
        (("compliance = 1e-3", ""), "give a compliance"),
        (("[-5.0, 5.0]", "[-500.0, 500.0]"), "in volts"),
    ],
)
def test_a_wrong_bench_file_is_refused(edit, cause):
    with pytest.raises(Refused, match=cause):
        emulated(edit).check(pulses())


@pytest.mark.parametrize(
    ("stimulus", "cause"),
    [
        (pulses(width=5e-6), "timer needs 2e-05 s"),
        (pulses(gap=0.022), "too short"),
        (pulses(sense={"drain": Sense(range=0)}), "fix the range"),
        (pulses(gap=4.0, width=4.0, sense={"drain": Sense(integration=3)}), "at most 2 s"),
        (Stimulus({"gate": 1.0}, [0.0225, 0.023, 0.03, 0.0226], "drain"), "no place between them to stop"),
    ],
)
def test_timing_that_it_cannot_play_is_refused(stimulus, cause):
    with pytest.raises(Refused, match=cause):
        emulated().check(stimulus)


@pytest.mark.parametrize("width", [0.06, 0.001])
def test_pulses_are_exact_and_read_as_in_the_simulation(width):
    with emulated(**QUIET) as bench, labrc.open_bench("sim-sefet", sim=QUIET) as simulation:
        real, ideal = bench.play(pulses(width=width)), simulation.play(pulses(width=width))
    times, levels = assert_safe()["gate"]
    assert np.diff(times)[levels[:-1] == 3] == pytest.approx([width] * 10, abs=1e-9)
    assert real["drain"] == pytest.approx(ideal["drain"], rel=0.003, abs=1e-9)
    assert np.diff(real.time) == pytest.approx(np.diff(ideal.time))
    assert "gate" in real.raw


def test_leakage_is_kept_even_if_nobody_asks_for_it():
    with emulated(("trip_clipping = true", ""), **QUIET) as bench:
        assert bench.play(pulses()).notes["peak_current"]["gate"] == pytest.approx(3e-9)


def test_a_quick_read_after_a_long_pulse_is_not_stretched_to_its_length():
    with emulated() as bench:
        assert bench.check(Stimulus({"gate": [1.0, 0.0]}, [400.0, 0.0], "drain", [False, True])) < 401


def test_a_long_stream_is_cut_between_its_pulses_and_reads_as_in_the_simulation(heard):
    parameters = {"seed": 3, "sim": QUIET, "width": 0.15, "gap": 0.1, "shot_seconds": 1e4}
    real, ideal = (
        labrc.run("pulse-stream", bench=bench_file(), emulate=True, **parameters),
        labrc.run("pulse-stream", **parameters),
    )
    assert real.table("currents")["current"] == pytest.approx(ideal.table("currents")["current"], rel=0.003, abs=1e-9)
    shot = real.shot(2)
    assert shot.stimulus.duration.sum() / 0.05 > 2500
    for gap in shot.response.notes["gaps"]:
        assert shot.stimulus["gate"][gap.get("in_step", gap.get("after_step"))] == 0
    assert (np.diff(shot.response.time) > 0).all()
    assert not any("*RST" in line for line in heard)
    assert_safe()


def test_the_compliance_is_set_and_read_back_before_any_level(heard):
    with emulated():
        pass
    for channel in "12":
        wanted = (
            f":SENS{channel}:CURR:PROT ",
            f":SENS{channel}:CURR:PROT?",
            f":SOUR{channel}:VOLT",
            f":OUTP{channel} ON",
        )
        places = [next(n for n, line in enumerate(heard) if line.startswith(start)) for start in wanted]
        assert places == sorted(places)


def test_a_setting_that_the_instrument_rejects_is_an_error():
    with pytest.raises(InstrumentError, match=r"-222.*PROT 1e-12"), emulated() as bench:
        bench.play(pulses(sense={"drain": Sense(compliance=1e-12)}))
    assert_safe()


@pytest.mark.parametrize("sense", [Sense(compliance=10e-6), Sense(range=10e-6)])
def test_compliance_and_overflow_are_flagged(sense):
    with emulated(**QUIET) as bench:
        response = bench.play(pulses(4, 1.0, 1.0, sense={"drain": sense}))
    assert list(response.flags["drain"]) == [False, True, True, True]
    assert response.raw["drain"][1:] == pytest.approx(-10e-6, rel=0.06)
    assert_safe()


def test_a_gate_that_breaks_down_in_a_long_pulse_ends_it_at_once():
    with pytest.raises(labrc.Tripped, match="gate"), emulated(fault="short@5") as bench:
        bench.play(pulses(1, width=400.0, gap=1.0))
    assert assert_safe()["gate"][0][-1] < 6.5


def test_a_stop_keeps_the_readings_taken():
    with emulated() as bench:
        moment = bench.rack.clock.now() + 4.5
        assert len(stopped_after(4.5, bench, pulses(100, 1.0, 1.0))) == 2
    assert assert_safe()["gate"][0][-1] < moment + 0.5


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("drop", "connection.*outputs are at rest"),
        ("late", "late.*outputs are at rest"),
        ("unplug", "connection.*stay away from rest until it can be reached"),
        ("protection", "switched off"),
    ],
)
def test_a_fault_ends_the_run_with_its_cause_and_keeps_the_readings(fault, cause):
    parameters = {"seed": 1, "words": "1111,0101", "repeats": 1}
    bench = bench_file(("timeout = 30.0", "timeout = 3.0")) if fault == "late" else bench_file()
    with pytest.raises(InstrumentError, match=cause):
        labrc.run("pulse-stream", bench=bench, emulate=True, out="cut.h5", sim={"inject": f"{fault}@9"}, **parameters)
    if fault == "unplug":  # the list that was playing ends its pulse, and stops at the read voltage
        assert read_trace(bench).final("gate") == 0
    else:
        assert_safe()
    cut = labrc.open_run("cut.h5").shot(2)
    assert not cut.complete
    assert len(cut.response) in ((1, 2) if fault == "unplug" else (2,))  # the guardian may have added one


def test_with_no_host_and_no_guardian_the_list_ends_at_rest():
    trace = kill_mid_shot(bench_file(), Stimulus({"gate": 3.0}, 60.0), after=1.5, guardian=False)
    assert list(trace["gate"][1]) == [0, 3, 0]


def test_it_takes_over_from_a_program_that_left_it_running():
    with served() as (_, address):
        with connect(address) as other:
            other.query(":SOUR:FUNC:SHAP PULS;:VOLT 3;:SOUR2:FUNC:MODE CURR;:ARM:SOUR BUS;:INIT (@1,2);:BOGUS\n*IDN?")
        with labrc.open_bench(bench_file((PLACEHOLDER, address))) as bench, connect(address) as other:
            assert bench.identities["smu"]["model"] == "B2902A"
            assert other.query_ascii_values(":VOLT?") == [0]
            assert other.query(":SOUR2:FUNC:MODE?;:STAT:OPER:COND?;:OUTP?") == "VOLT;1170;1"
        with connect(address) as other:
            assert other.query(":OUTP?;:OUTP:OFF:MODE?") == "0;ZERO"


@pytest.mark.parametrize(
    ("identity", "cause"),
    [("KEITHLEY,MODEL 2400,1,2", "Correct the address"), ("Agilent Technologies,B2901A,1,2", "one channel")],
)
def test_another_instrument_is_left_alone(identity, cause, heard, monkeypatch):
    monkeypatch.setattr(EmulatedB2902A, "identity", identity)
    with pytest.raises(InstrumentError, match=cause), emulated():
        pass
    assert len(heard) == 1


def test_a_b_model_will_do(monkeypatch):
    monkeypatch.setattr(EmulatedB2902A, "identity", "Keysight Technologies,B2902B,MY1,5.0.2029.1911")
    assert check_bench(bench_file(), emulate=True).passed


def test_bench_check_finds_an_open_drain_and_notes_hum():
    report = check_bench(bench_file(("integration = 0.02", "integration = 0.005")), emulate=True, sim={"fault": "open"})
    assert [finding.subject for finding in report.problems] == ["drain"]
    assert any("mains cycles" in finding.text for finding in report.findings)


def test_readings_come_as_big_endian_doubles_that_may_hold_a_line_feed():
    reading = np.array([1.0, np.frombuffer(b"\x3e\x0a\x0a\x0a\0\0\0\0", ">f8")[0], 0.5, 2112.0], ">f8")
    conversation = [(":FETC:ARR? (@2)", b"#232" + reading.tobytes() + b"\n")]
    with expected_protocol(KeysightB2900, conversation) as smu:
        assert smu.fetch([2]).tolist() == [[reading.tolist()]]


def test_readings_that_were_fetched_are_kept_if_the_instrument_then_falls_silent(monkeypatch):
    def silent(*_):
        raise OSError("gone")

    fetch, kept = KeysightB2900.fetch, []
    with emulated() as bench, monkeypatch.context() as patch:

        def last_words(smu, channels):
            table = fetch(smu, channels)
            patch.setattr(KeysightB2900, "write", silent)
            return table

        patch.setattr(KeysightB2900, "fetch", last_words)
        with pytest.raises(InstrumentError, match="lost its connection"):
            bench.play(pulses(), lambda piece, _: kept.extend(piece["drain"]))
    assert len(kept) == 10


def test_max_away_counts_the_steps_as_the_list_holds_them():
    bench = emulated(("compliance = 1e-3", "compliance = 1e-3\nmax_away = 1.0"))
    levels, ranging = {"gate": np.ones(30), "drain": -1.0}, {"drain": Sense(range=0)}
    bench.check(Stimulus(levels, read="drain"))
    with pytest.raises(Refused, match="max_away"):
        bench.check(Stimulus(levels, read="drain", sense=ranging))
