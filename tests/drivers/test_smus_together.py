"""Source-measure units in one shot with other instruments, on their emulators."""

import numpy as np
import pytest

import labrc
from labrc import Above, InstrumentError, Refused, Stimulus
from labrc.bench.tracks import in_doubt_from_drift
from labrc.testing.contract import Contract
from labrc_drivers.b2902a.smu import KeysightB2900
from support.smus import (
    OHMS,
    TRANSISTOR,
    b2902a,
    emulated,
    keithley,
    on_b2902a,
    on_keithley,
    safe_trace,
    text_of,
)

CDAQ = {"driver": "cdaq", "outputs": "cDAQ1Mod1", "inputs": "cDAQ1Mod2", "rate": 10000, "loopback": ["ao15", "ai15"]}
GATES = {
    "b2902a": (b2902a(2), on_b2902a("other")),
    "2400": (keithley(), on_keithley("other", slew=30.0)),
    "cdaq": (CDAQ, {"instrument": "other", "drive": "ao0", "range": [-4.0, 4.0], "slew": 70.0}),
}
WORD = {"gate": [3.0, 0.0, 2.0, 0.0, 1.0], "drain": [-0.5, -1.0, 0.0, -1.0, -0.5]}
WITH_A_METER = text_of(
    {"smu": b2902a(), "dmm": keithley(compliance_current=0.01, source_enabled=True)},
    {"drain": on_b2902a(meter="dmm", read="current")},
)


def transistor(gate, **drain):
    other, terminal = GATES[gate]
    return text_of({"smu": b2902a(), "other": other}, {"gate": terminal, "drain": on_b2902a(**drain)}, TRANSISTOR)


class TestWithAMeter(Contract):
    bench, emulate = WITH_A_METER, True
    cannot = ()


class TestWithASlewedKeithley(Contract):
    bench, emulate = transistor("2400"), True
    cannot = ("watching",)


@pytest.mark.parametrize("rule_out", ["", "all"])
@pytest.mark.parametrize("gate", GATES)
def test_a_transistor_on_two_instruments_reads_as_in_the_simulation(gate, rule_out):
    stimulus = Stimulus(WORD, 1.0, "drain")
    with emulated(transistor(gate), rule_out=rule_out) as bench:
        response, shot = bench.play(stimulus), bench.compile(stimulus)
    with labrc.open_bench("sim-sefet", sim={"noise": 0}) as model:
        assert response["drain"] == pytest.approx(model.play(stimulus)["drain"], rel=0.15, abs=1e-9)
    assert {"smu", "other"} <= response.notes["skew"].keys()
    trace = safe_trace(bench)
    times, levels = trace["drain"]
    assert list(levels) == [0, -0.5, -1, 0, -1, -0.5, 0]
    assert np.diff(times)[levels[:-1] == -1] == pytest.approx([1, 1], abs=1e-6), "it waits nearer to the baseline"
    middles = times[1] + np.cumsum(shot.edge + shot.hold)[:-1] - shot.edge[0] - 0.5
    assert trace.at("gate", middles) == pytest.approx(WORD["gate"], abs=0.01)


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("seconds", [0.0, 0.2, 0.35, 7.0, [0.0, 0.5, 0.0, 1.5, 0.0]])
def test_they_agree_on_a_timing(gate, seconds):
    shot = emulated(transistor(gate)).compile(Stimulus(WORD, seconds, "drain"))
    for program in shot.programs.values():
        assert np.cumsum(program.edge + program.hold) == pytest.approx(shot.schedule.ends, abs=0.005)
    assert shot.seconds < np.sum(np.broadcast_to(seconds, 5)) + 2.5


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("seconds", [0.0, 0.5])
def test_a_condition_and_changing_compliances_keep_them_in_step(gate, seconds):
    levels, limits = {"gate": np.linspace(0.1, 1, 8), "drain": -np.linspace(0.2, 1.6, 8)}, [1e-3, 1e-7] * 4
    with emulated(transistor(gate)) as bench:
        response = bench.play(Stimulus(levels, seconds, "drain", compliance={"drain": limits}))
        assert list(response.status["drain"]) == [0, 2] * 4
        since = bench.rack.clock.now()
        response = bench.play(Stimulus(levels, seconds, "drain", until=labrc.Below("drain", 1e9)))
    assert (response.ended, len(response)) == ("condition", 1)
    assert safe_trace(bench).largest_voltage("drain", since) == pytest.approx(0.2)


def test_they_agree_on_the_return_to_the_baseline():
    stimulus = Stimulus({"gate": [0.6, 0.3, 0.6, 0.6], "drain": 1.0}, read="drain")
    shot = emulated(transistor("2400")).compile(stimulus)
    assert shot.programs["smu"].hold == pytest.approx(shot.programs["other"].hold)


def test_a_separate_meter_reads_what_the_b2902a_drives():
    with emulated(WITH_A_METER) as bench:
        response = bench.play(
            Stimulus({"drain": [1.0, 2.0, -1.0, 3.0]}, 0.3, "drain", until=Above("drain", 1.5 / OHMS))
        )
    assert response["drain"] == pytest.approx(np.array([1, 2]) / OHMS)
    assert list(safe_trace(bench)["drain"][1]) == [0, 1, 2, 0]


def test_a_separate_meter_has_read_a_step_before_its_compliance_falls():
    with emulated(WITH_A_METER) as bench:
        response = bench.play(
            Stimulus({"drain": [1.0, 2.0, 3.0]}, 0.5, "drain", compliance={"drain": [1e-3, 1e-5, 1e-3]})
        )
    assert response.unclipped("drain") == pytest.approx([1e-4, 1e-5, 3e-4])
    assert list(response.in_compliance["drain"]) == [False, True, False]


def test_a_join_does_not_keep_the_pc_from_a_separate_meter():
    stimulus = Stimulus({"drain": [1.0, 2.0, 3.0]}, 0.3, "drain", until=Above("drain", 1.0))
    with emulated(WITH_A_METER) as bench:
        assert bench.play(stimulus).time == pytest.approx([0.25, 0.55, 0.85], abs=0.005)


def test_the_notes_of_two_b2902as_are_both_kept():
    with emulated(transistor("b2902a")) as bench:
        assert bench.play(Stimulus(WORD, 0.5, "drain")).notes["peak_current"].keys() == {"gate", "drain"}


def test_a_b2902a_is_no_meter_for_another_source():
    terminal = on_keithley("other", meter="smu", read=1)
    with pytest.raises(Refused, match="cannot be the meter"):
        emulated(text_of({"smu": b2902a(), "other": keithley()}, {"drain": terminal})).check(Stimulus({}, read="drain"))


def test_a_start_that_cannot_be_timed_voids_the_shot(monkeypatch):
    apply = KeysightB2900.apply

    def slow(smu, *commands, **options):
        apply(smu, *commands, **options)
        if commands and commands[0].startswith(":INIT:ALL"):
            bench.rack.clock.wait_until(bench.rack.clock.now() + 0.2)

    monkeypatch.setattr(KeysightB2900, "apply", slow)
    with emulated(WITH_A_METER) as bench, pytest.raises(InstrumentError, match="out of step"):
        bench.play(Stimulus({"drain": 1.0}, 1.0, "drain"))
    safe_trace(bench)


def test_a_long_shot_leaves_room_for_the_clocks_to_drift_apart():
    bench = emulated(transistor("2400"))
    sweep = {"gate": np.linspace(0, 1, 1000), "drain": 0.1}
    shot = bench.compile(Stimulus(sweep, 1.0, "drain"))
    assert shot.schedule.guard > 100e-6 * shot.seconds and not in_doubt_from_drift(shot.schedule, 0.02)[:-1].any()
    with pytest.raises(Refused, match="too short to be read in a shot with several instruments"):
        bench.check(Stimulus({"gate": np.linspace(0, 1, 10_000), "drain": 0.1}, 0.1, "drain"))
    steady = bench.compile(Stimulus({"gate": 1.0, "drain": 0.1}, np.ones(900), "drain")).schedule
    assert steady.guard < 0.06 and np.flatnonzero(in_doubt_from_drift(steady, 0.0)[:-1]).tolist() == [899]
