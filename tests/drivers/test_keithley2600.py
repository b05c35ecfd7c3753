"""The 2600B driver on its emulator: the contract, timing, conditions, and what a kill costs."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import Above, InCompliance, InstrumentError, Refused, Sense, Stimulus
from labrc.bench.acceptance.killing import PATIENCE_SECONDS
from labrc.bench.bench_file import BenchFile
from labrc.bench.rack import Rack
from labrc.instrument.conversation import overheard
from labrc.testing import Contract
from support.sefet import stopped_after
from support.smus import AMPERES, OHMS, TRANSISTOR, assert_same_results, emulated, on_b2902a, safe_trace, text_of
from support.smus import b2902a as a_b2902a
from support.tsp import QUICK, both_channels, keithley2600, on_2600, one_channel, template, transistor

either_way = pytest.mark.parametrize("rule_out", ["", "all"])
TICK = 1e-6


class TestContract(Contract):
    bench, emulate, cannot, sim = template(), True, (), {"formed": True}


class TestContractWithNothingAssumed(Contract):
    bench, emulate, cannot, sim = transistor(), True, (), {"rule_out": "all"}


def plateaus_in(trace, name):
    """The levels between the first rest and the last, and how long each lasted."""
    times, levels = trace[name]
    return levels[1:-1], np.diff(times)[1:]


@either_way
def test_steps_with_no_common_divisor_are_right_to_the_tick_on_both_channels(rule_out):
    seconds = np.array([0.000_317, 0.123_457, 0.001_009, 7.000_001, 0.03])
    levels = {"gate": [3.0, 0.5, -2.0, 0.25, 1.0], "drain": [0.1, 1.0, 0.2, -1.0, 0.3]}
    with emulated(both_channels(), rule_out=rule_out) as bench:
        response = bench.play(Stimulus(levels, seconds, "drain", seconds > 0.025))
    assert response["drain"] * OHMS == pytest.approx([1.0, -1.0, 0.3], rel=1e-3)
    assert np.cumsum(seconds)[seconds > 0.025] - response.time == pytest.approx(0, abs=1e-3)
    trace = safe_trace(bench)
    assert trace["gate"][0][1:] == pytest.approx(trace["drain"][0][1:], abs=TICK)
    for name, asked in levels.items():
        assert np.ravel(plateaus_in(trace, name)) == pytest.approx([*asked, *seconds], abs=TICK)


def pulses_each_way():
    return Stimulus(
        {"drain": np.repeat([[2, 0.1], [-2, 0.1]], 100, axis=0).ravel()},
        [1e-3, 0.05] * 200,
        "drain",
        [False, True] * 200,
    )


def log_spaced_reads():
    gaps = np.diff(np.round(np.geomspace(1, 39_600, 24)), prepend=0) - 0.1
    seconds = np.column_stack([np.maximum(gaps, 0.9), np.full(24, 0.1)]).ravel()
    return Stimulus({"drain": [0.0, 0.2] * 24}, seconds, "drain", [False, True] * 24)


LONG_WORK = {
    "100 I-V cycles": lambda: Stimulus(
        {"drain": np.tile(np.abs(np.arange(-100, 100)) / 100 + 0.1, 100)}, 0.03, "drain"
    ),
    "a monitor of 5 minutes": lambda: Stimulus({"drain": np.full(3000, 0.2)}, 0.1, "drain"),
    "100 pulses each way": pulses_each_way,
    "log-spaced reads over 11 hours": log_spaced_reads,
    "a pulse that is read 10 s later": lambda: Stimulus({"drain": [2.0, 0.1]}, [1e-3, 10.0], "drain", [False, True]),
}


@pytest.mark.parametrize("work", LONG_WORK)
def test_long_work_plays_whole_and_hands_its_readings_over_as_it_goes(work):
    stimulus, ages = LONG_WORK[work](), []
    with emulated(one_channel()) as bench:
        now = bench.rack.clock.now
        estimate, began = bench.check(stimulus), now()
        response = bench.play(stimulus, lambda piece, _: ages.append(now() - began - piece.time[0]))
        assert now() - began == pytest.approx(estimate, rel=0.02)
    assert response["drain"] * OHMS == pytest.approx(stimulus.at_reads("drain"), rel=1e-3)
    assert 0 < max(ages) < 2
    levels, seconds = plateaus_in(safe_trace(bench), "drain")
    assert seconds[np.abs(levels) == 2] == pytest.approx([1e-3] * np.sum(np.abs(stimulus["drain"]) == 2), abs=TICK)


def test_a_long_train_at_a_millisecond_a_step_keeps_the_instrument_busy():
    cycles = 10_000
    train = Stimulus({"drain": np.tile([2.0, 0.2, -2.0, 0.1], cycles)}, 1e-3, "drain", [False, True] * 2 * cycles)
    with emulated(one_channel(**QUICK)) as bench:
        began, response = bench.seconds, bench.play(train)
        assert bench.seconds - began < 1.02 * train.duration.sum()
    assert response["drain"] * OHMS == pytest.approx(train.at_reads("drain"), rel=1e-3)
    levels, seconds = plateaus_in(safe_trace(bench), "drain")
    assert (levels == train["drain"]).all() and np.abs(seconds[np.abs(levels) == 2] - 1e-3).max() < TICK


@either_way
@pytest.mark.parametrize("integration", [0.002, 0.0167])
@pytest.mark.parametrize("until", [Above("drain", 1.05e-4), InCompliance("drain")], ids=["above", "compliance"])
def test_a_ramp_of_20_ms_steps_stops_within_one_step_even_if_the_pc_stalls(until, integration, rule_out):
    stairs, sense = np.arange(1, 31) / 10, {"drain": Sense(compliance=1.08e-4, integration=integration)}
    with emulated(one_channel(), rule_out=rule_out) as bench:
        ramp = Stimulus({"drain": stairs}, 0.02, "drain", sense=sense, until=until)
        response = bench.play(ramp, lambda _, rows: bench.rack.clock.sleep(0.3 * (rows.start <= 8 < rows.stop)))
    assert response.ended == "condition" and len(response) in (11, 12)
    assert safe_trace(bench)["drain"][1].max() <= 1.2


@either_way
def test_each_polarity_has_its_own_compliance(rule_out):
    levels = np.array([1.0, 2.0, 0.0, -1.0, -2.0])
    loop = Stimulus({"drain": levels}, 0.05, "drain", compliance={"drain": np.where(levels > 0, 5e-5, 1.5e-4)})
    with emulated(one_channel(), rule_out=rule_out) as bench:
        response = bench.play(loop)
    assert response.unclipped("drain") == pytest.approx([5e-5, 5e-5, 0, -1e-4, -1.5e-4], rel=1e-3, abs=1e-9)
    assert response.in_compliance["drain"].tolist() == [True, True, False, False, True]
    trace = safe_trace(bench)
    assert trace["drain"][1].tolist() == [0, *levels, 0]
    assert trace.series("drain", "amperes")[1].max() == pytest.approx(5e-5, rel=1e-3)


@either_way
def test_a_current_source_reads_its_voltage(rule_out):
    with emulated(one_channel(limits=AMPERES), rule_out=rule_out) as bench:
        bench.hold(drain=1.234e-7)
        assert bench.read("drain") == pytest.approx(1.234e-7 * OHMS, rel=2e-3)
        response = bench.play(Stimulus({"drain": [1e-4, -3e-4]}, 0.05, "drain"))
    assert response.unclipped("drain") == pytest.approx([1.0, -2.0], rel=1e-3)
    assert response.in_compliance["drain"].tolist() == [False, True]
    safe_trace(bench)


@either_way
def test_an_overflow_is_clipped_and_has_the_sign_of_its_level(rule_out):
    with emulated(one_channel(), rule_out=rule_out) as bench:
        response = bench.play(Stimulus({"drain": [0.05, 1, -1]}, 0.05, "drain", sense={"drain": Sense(range=1e-5)}))
    assert response.clipped["drain"].tolist() == [False, True, True]
    assert response.raw["drain"] == pytest.approx([5e-6, 1e-5, -1e-5], rel=0.03)


@either_way
def test_an_automatic_range_reads_small_currents_between_short_pulses(rule_out):
    stimulus = Stimulus(
        {"drain": [2.0, 1.234e-5, -2.0, 3.0]},
        [1e-3, 0.3] * 2,
        "drain",
        [False, True] * 2,
        sense={"drain": Sense(range=0)},
    )
    with emulated(one_channel(), rule_out=rule_out) as bench:
        assert bench.play(stimulus)["drain"] == pytest.approx([1.234e-9, 3e-4], rel=1e-3)
    levels, seconds = plateaus_in(safe_trace(bench), "drain")
    assert seconds[np.abs(levels) == 2] == pytest.approx([1e-3] * 2, abs=TICK)


@either_way
def test_a_stop_keeps_the_readings_and_leaves_no_timer_running(rule_out):
    stimulus = Stimulus({"drain": np.tile([1.0, 2.0], 50)}, 0.1, "drain")
    with emulated(one_channel(), rule_out=rule_out) as bench:
        assert np.array(stopped_after(0.6, bench, stimulus)) * OHMS == pytest.approx([1, 2, 1, 2, 1], rel=1e-3)
        assert len(bench.play(stimulus)) == 100
    safe_trace(bench)


@pytest.mark.parametrize(("fault", "words"), [("drop", "at rest"), ("protection", "switched off")])
def test_a_fault_ends_the_shot_at_rest(fault, words):
    with pytest.raises(InstrumentError, match=words), emulated(one_channel(), inject=f"{fault}@1.5") as bench:
        bench.play(Stimulus({"drain": np.repeat([1.0, 2.0, 3.0], 10)}, 0.1, "drain"))
    assert safe_trace(bench)["drain"][1].max() == 2


def test_the_meter_is_zeroed_once_and_again_after_a_lost_link():
    shot, sent = Stimulus({"drain": [1.0] * 10}, 0.1, "drain"), []

    def zeroings():
        return sum("measure.autozero = 1" in text and kind == "sent" for *_, kind, text in sent)

    with overheard(lambda *message: sent.append(message)), emulated(one_channel()) as bench:
        bench.play(shot)
        before = zeroings()
        bench.play(shot)
        assert zeroings() == before > 0
        bench.rack.emulation.inject("drop", 0.3)
        with pytest.raises(InstrumentError):
            bench.play(shot)
        before = zeroings()
        bench.play(shot)
        assert zeroings() == before + 1


@pytest.mark.parametrize("other", [a_b2902a(), keithley2600(27)], ids=lambda table: table["driver"])
def test_it_shares_a_shot_with_another_instrument(other):
    gate = on_b2902a("other") if other["driver"] == "b2902a" else on_2600("b", instrument="other")
    word = Stimulus({"gate": [3.0, 0.0] * 3, "drain": [0.0, -1.0] * 3}, 1.0, ["drain", "gate"])
    two = text_of({"smu": keithley2600(), "other": other}, {"drain": on_2600(), "gate": gate}, TRANSISTOR)
    one = text_of({"smu": keithley2600()}, {"drain": on_2600(), "gate": on_2600("b")}, TRANSISTOR)
    with emulated(one) as bench:
        alone = bench.play(word)
    with emulated(two) as bench:
        together = bench.play(word)
    assert together["drain"] == pytest.approx(alone["drain"], rel=0.03, abs=1e-9)
    assert set(together.notes["skew"]) == {"smu", "other"}
    safe_trace(bench)


@pytest.mark.parametrize(
    ("stimulus", "words"),
    [
        (Stimulus({"drain": [1, 1]}, [0.08, 1e-3], "drain", [True, False], sense={"drain": Sense(range=0)}), "Fix the"),
        (Stimulus({"drain": [1.0, 0.5]}, 2e-5), "too short|at least"),
        (Stimulus({"drain": 1.0}, 2.0, "drain", sense={"drain": Sense(integration=1.0)}), "integrates for at most"),
    ],
)
def test_what_it_cannot_play_is_refused_in_the_dry_run(stimulus, words):
    with pytest.raises(Refused, match=words):
        emulated(one_channel()).check(stimulus)


@pytest.mark.parametrize("procedure", ["transfer", "pulse-train", "retention", "pulse-stream"])
def test_a_transistor_on_both_channels_gives_the_simulated_results(procedure, tmp_path):
    (bench := tmp_path / "transistor.toml").write_text(transistor(), encoding="utf-8")
    quick = labrc.registry.load("procedures", procedure).quick | {"seed": 1, "sim": {"noise": 0}}
    quick |= {"transfer": {"points": 41}, "pulse-train": {"frequencies": "0.3"}}.get(procedure, {})
    real, ideal = labrc.run(procedure, bench=bench, emulate=True, **quick), labrc.run(procedure, **quick)
    assert_same_results(real.results, ideal.results)
    assert real.bench_seconds == pytest.approx(real.facts["planned"]["seconds"], rel=0.1)


KILLED = """
import os, sys, threading, numpy, labrc
bench = labrc.connect("smu.toml", emulate=True, sim={"realtime": True}, out="cut.h5")
bench.read("drain")
began = bench.seconds

def kill():
    if sys.argv[2] == "guardian too":
        os.kill(bench.rack.ownership().notes()[0]["guardian"], 9)
    print(began + float(sys.argv[1]), flush=True)  # bench.seconds stands still until a shot ends
    os.kill(os.getpid(), 9)

threading.Timer(float(sys.argv[1]), kill).start()
bench.play(labrc.Stimulus({"drain": 1 + numpy.arange(1500) / 1000}, 0.03, "drain"))
"""


@pytest.mark.parametrize(("killed", "seed"), [("owner", 1), ("guardian too", 2)])
def test_a_kill_at_a_random_moment_loses_at_most_two_seconds_of_readings(killed, seed):
    Path("smu.toml").write_text(one_channel(), encoding="utf-8")
    moment = np.random.default_rng(seed).uniform(2.2, 3.5)
    owner = subprocess.run([sys.executable, "-c", KILLED, str(moment), killed], capture_output=True, text=True)
    assert owner.stdout, owner.stderr
    ownership = Rack(BenchFile.load("smu.toml"), emulate=True).ownership()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while killed == "owner" and not ownership.notes()[0].get("rescued") and time.monotonic() < deadline:
        time.sleep(0.05)
    ownership.wait_until_free(PATIENCE_SECONDS)
    stored = labrc.open_run("cut.h5").shot(-1).response
    assert stored["drain"] * OHMS == pytest.approx(1 + np.arange(len(stored)) / 1000, abs=2e-4)
    assert np.diff(stored.time) == pytest.approx(0.03, abs=2 * TICK)
    # The guardian adds what the instrument read up to the kill, and after it.
    assert float(owner.stdout) - stored.start - stored.time[-1] < (0.03 if killed == "owner" else 2)
    if killed == "owner":
        safe_trace(labrc.open_bench("smu.toml", emulate=True))
