"""The simulated device feels its compliance, and takes current sources."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import registry
from labrc.errors import Refused
from labrc_sim.device import Device
from labrc_sim.devices.sefet import SolidElectrolyteFET
from labrc_sim.specimen import Specimen

DIODE = Path(__file__).parents[2] / "examples/diode_lab/diode_lab/diode.py"
THERMAL = 0.02585 * 1.6  # V
ELECTRODES = [f"e{number}" for number in range(12)]


class Counter(Device):
    """A lab's own model with memory: a resistor of 1 kohm that draws noise for each reading."""

    has_memory = True
    inputs = outputs = ("a",)

    def respond(self, levels, seconds, measured):
        return {"a": levels["a"][measured] / 1e3 + 1e-9 * self.rng.random(measured.sum())}


class Jittery(Counter):
    has_memory = False


class Floating(Device):
    """10 ohms between two terminals, and no path to ground."""

    inputs = outputs = ("a", "b")

    def respond(self, levels, seconds, measured):
        return {"a": (levels["a"] - levels["b"]) / 10, "b": (levels["b"] - levels["a"]) / 10}


class Doubled(SolidElectrolyteFET):
    def respond(self, levels, seconds, measured):
        return {name: 2 * value for name, value in super().respond(levels, seconds, measured).items()}


@pytest.fixture(autouse=True)
def own_models(monkeypatch):
    own = {kind.__name__.lower(): kind for kind in (Counter, Jittery, Floating, Doubled)}
    own["diode"], load = runpy.run_path(str(DIODE))["Diode"], registry.load
    monkeypatch.setattr(registry, "load", lambda group, name: own.get(name) or load(group, name))


def sample(model, **table):
    return Specimen({"model": model, **table}, seed=1)


def apply(specimen, levels, seconds=1.0, measured=True, read=None, **keys):
    *columns, seconds, measured = np.broadcast_arrays(*map(np.atleast_1d, [*levels.values(), seconds, measured]))
    read = [name for name in levels if name in specimen.device.outputs] if read is None else read
    return specimen.apply(dict(zip(levels, columns, strict=True)), seconds, measured.copy(), read, **keys)


def test_a_microampere_writes_a_memristor_less_than_a_milliampere():
    def written(compliance):
        with labrc.open_bench("sim-pani", sim={"start": 0, "noise": 0}) as bench:
            sense = {"x1h1p": labrc.Sense(compliance=compliance)}
            pulse = bench.play(labrc.Stimulus({"x1h1p": [0.7]}, 200.0, "x1h1p", sense=sense))
            siemens = bench.play(labrc.Stimulus({"x1h1p": [0.3]}, 0.1, "x1h1p"))["x1h1p"][0] / 0.3
        return siemens, pulse.flags["x1h1p"][0]

    (limited, flagged), (free, not_flagged) = written(1e-6), written(100e-6)
    assert flagged and not not_flagged
    assert limited == pytest.approx(1e-6 / 0.49, rel=0.15), "it stops where its voltage falls to the onset"
    assert free > 2 * limited


@pytest.mark.parametrize(
    ("model", "levels", "name", "limit", "forced"),
    [
        ("pani", {"x1h1p": 0.7}, "x1h1p", 1e-6, []),
        ("pani", {"x1h1p": 1e-6}, "x1h1p", 0.8, ["x1h1p"]),
        ("pani", {"x1": 0.7, "x1h1p": 0.2, "x1h2n": 0.2}, "x1", 2e-6, []),
        ("sefet", {"gate": 3.0, "drain": -1.0}, "drain", 50e-6, []),
        ("sefet", {"gate": 3.0, "drain": 50e-6}, "drain", 2.0, ["drain"]),
    ],
)
def test_the_voltage_follows_the_state_within_a_long_step(model, levels, name, limit, forced):
    quiet = {"start": 0, "pulse_noise": 0} if model == "pani" else {}
    one, many = (
        apply(sample(model, noise=0, **quiet), levels, seconds, compliance={name: limit}, current_sources=forced)
        for seconds in (100.0, np.full(200, 0.5))
    )
    assert one.volts[name][-1] == pytest.approx(many.volts[name][-1], rel=1e-3)
    assert abs(many.volts[name][-1]) < 0.8 * abs(many.volts[name][0])
    current = abs(levels[name]) if forced else limit
    assert abs(one.amperes[name][-1]) == pytest.approx(current)
    assert np.abs(many.amperes[name]).max() <= current * (1 + 1e-9)


def test_a_limit_that_holds_only_at_the_start_of_a_step_is_felt():
    def erased(compliance):
        board = sample("pani", start=1, noise=0)
        return apply(board, {"x1h1p": 0.09}, 100.0, compliance={"x1h1p": compliance}).readings["x1h1p"][0]

    assert erased(0.5e-6) < 0.95 * erased(1.0) < 0.5e-6, "a lower voltage reduces the polymer faster"


def test_a_diode_under_a_forced_current_gives_the_voltage_of_theory():
    amperes = np.array([0.0, -5e-12, *np.geomspace(1e-12, 1.0, 13)])
    outcome = apply(sample("diode", noise=0), {"anode": amperes}, current_sources=["anode"])
    assert outcome.readings["anode"] == pytest.approx(THERMAL * np.log1p(amperes / 1e-11), abs=1e-7)
    assert not outcome.in_compliance["anode"].any()


def test_a_current_source_stops_at_its_voltage_compliance():
    outcome = apply(
        sample("diode"), {"anode": [-1e-6, 1e-6, 1.0]}, current_sources=["anode"], compliance={"anode": 0.6}
    )
    assert outcome.in_compliance["anode"].tolist() == [True, False, True]
    assert outcome.readings["anode"][[0, 2]].tolist() == [-0.6, 0.6]
    assert outcome.amperes["anode"] == pytest.approx(1e-11 * np.expm1(outcome.volts["anode"] / THERMAL))


def test_each_row_has_its_own_compliance_and_unread_rows_are_solved_too():
    limits = np.array([1e-3, 1e-6, 1e-4, 1e-3])
    levels, measured = {"anode": [0.3, 0.8, 5.0, 20.0]}, [True, True, False, True]
    outcome = apply(sample("diode"), levels, measured=measured, compliance={"anode": limits}, watch=["anode"])
    assert outcome.in_compliance["anode"].tolist() == [False, True, True]
    assert outcome.readings["anode"][1:].tolist() == [1e-6, 1e-3]
    assert outcome.volts["anode"] == pytest.approx([0.3, *THERMAL * np.log1p(limits[1:] / 1e-11)])
    assert outcome.watched["anode"][1:] == pytest.approx(limits[1:])


@pytest.mark.parametrize("fault", ["none", "ohmic", "short"])
def test_many_limited_electrodes_settle_together(fault):
    rng, limit = np.random.default_rng(0), 5e-9
    levels = {name: rng.uniform(-1, 1, 20) for name in ELECTRODES[:6]} | {"e6": np.full(20, 2e-9)}
    compliance = dict.fromkeys(ELECTRODES[:6], limit) | {"e6": 2.0}
    outcome = apply(sample("dnpu", fault=fault), levels, compliance=compliance, current_sources=["e6"])
    for name in ELECTRODES[:6]:
        drop, amperes = levels[name] - outcome.volts[name], outcome.amperes[name]
        assert np.abs(amperes).max() <= limit * 1.0001
        assert drop.any()
        assert amperes[drop != 0] / limit == pytest.approx(np.sign(drop[drop != 0]), rel=1e-4)
    assert outcome.amperes["e6"][np.abs(outcome.volts["e6"]) < 2] / 2e-9 == pytest.approx(1, rel=1e-4)
    again = apply(sample("dnpu", fault=fault, noise=0), outcome.volts, read=["e0"])
    assert -again.readings["e0"] / limit == pytest.approx(outcome.amperes["e0"] / limit, rel=1e-4)


def test_of_two_sources_in_series_the_lower_compliance_holds():
    outcome = apply(sample("floating"), {"a": 1.0, "b": 0.0}, compliance={"a": 2e-6, "b": 1e-6})
    assert (outcome.volts["a"][0], outcome.volts["b"][0]) == pytest.approx((1.0, 1 - 1e-5), abs=1e-9)
    assert (outcome.in_compliance["a"][0], outcome.in_compliance["b"][0]) == (False, True)


@pytest.mark.parametrize(("model", "name", "ohms"), [("sefet", "drain", 1.0), ("pani", "x1h1p", 10.0)])
def test_a_fault_obeys_the_sources_from_its_onset(model, name, ohms):
    limited = apply(sample(model, fault="short@1.5"), {name: [0.3, 0.3]}, compliance={name: 1e-4})
    assert limited.in_compliance[name].tolist() == [False, True]
    assert limited.volts[name] == pytest.approx([0.3, 1e-4 * ohms])

    def forced(fault):
        specimen = sample(model, fault=fault)
        return apply(specimen, {name: [2e-8, 2e-8]}, compliance={name: 0.45}, current_sources=[name])

    assert forced("short@1.5").volts[name][1] == pytest.approx(2e-8 * ohms)
    assert forced("open@1.5").in_compliance[name].tolist() == [False, True]
    assert forced("ohmic@1.5").amperes[name] / 2e-8 == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("model", "driven", "read"),
    [
        ("sefet", "drain", "drain"),
        ("pani", "x1h1p", "x1h1p"),
        ("dnpu", "e0", "e3"),
        ("duffing", "sound", "bands"),
        ("nanowire", "in0", "nodes"),
        ("counter", "a", "a"),
        ("jittery", "a", "a"),
    ],
)
@pytest.mark.parametrize("fault", ["none", "ohmic@0.007"])
def test_watching_and_limits_that_are_not_reached_change_no_bit(model, driven, read, fault):
    plain, guarded = sample(model, fault=fault), sample(model, fault=fault)
    shot = {driven: [0.1, 0.7, 0.3, 0.6]}, 1e-3, [False, True, False, True], [read]
    for _ in range(3):
        outcome = apply(guarded, *shot, compliance={driven: 1e-2}, watch=[read])
        assert np.array_equal(outcome.readings[read], apply(plain, *shot).readings[read])
        assert len(outcome.watched[read]) == 4
        assert outcome.volts[driven].tolist() == shot[0][driven]


def test_a_short_is_seen_in_a_row_that_nobody_reads():
    specimen = sample("sefet", fault="short@1.5")
    outcome = apply(specimen, {"drain": [1.0, 1.0]}, measured=False, compliance={"drain": 1e-3}, watch=["drain"])
    assert outcome.watched["drain"] == pytest.approx([0.83e-6, 1e-3], rel=1e-3)
    assert len(outcome.readings["drain"]) == 0


def test_a_model_with_memory_that_takes_no_limits_is_clipped_with_one_warning(caplog):
    specimen = sample("counter")
    apply(specimen, {"a": 0.01}, compliance={"a": 1e-4})
    assert not caplog.records
    for _ in range(2):
        outcome = apply(specimen, {"a": [0.01, -1.0]}, compliance={"a": 1e-4})
        assert (outcome.readings["a"][1], outcome.in_compliance["a"].tolist()) == (-1e-4, [False, True])
    assert ["only the reading is clipped" in record.getMessage() for record in caplog.records] == [True]


def test_a_subclass_that_rewrites_respond_is_asked_through_it():
    doubled, plain = (apply(sample(model, noise=0), {"drain": 1.0}).readings for model in ("doubled", "sefet"))
    assert doubled["drain"] == 2 * plain["drain"]


@pytest.mark.parametrize(
    ("model", "name", "cause"),
    [("counter", "a", "respond_to_sources"), ("duffing", "pump", "no current"), ("nanowire", "in0", "no current")],
)
def test_a_current_source_is_refused_before_anything_is_played(model, name, cause):
    specimen = sample(model)
    with pytest.raises(Refused, match=cause):
        specimen.check_terminals({}, [name])
    with pytest.raises(Refused, match=cause):
        apply(specimen, {name: 1e-6}, current_sources=[name])
    assert specimen.seconds == 0
