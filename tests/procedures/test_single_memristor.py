"""pani-kinetics and pani-program on one memristor, with no board."""

import pytest

import labrc
from labrc import Refused
from labrc.bench import BenchFile
from labrc.hardware.emulation import read_trace
from labrc.procedure import Job
from labrc.testing import assert_replays
from support.pani import NOMINAL, single_memristor


def measured(procedure, driver, name, sim, **parameters):
    file, emulate = single_memristor(driver, name), driver != "simulated"
    run = labrc.run(procedure, bench=file, emulate=emulate, sim=sim, seed=0, **parameters)
    if emulate:
        trace, terminals = read_trace(file), BenchFile.load(file).wirings["default"]
        assert trace.violations(terminals) == [] and trace.final(name) == pytest.approx(0.2)
    return run


@pytest.mark.parametrize(
    ("driver", "name"), [("simulated", "y"), ("b2902a", "top"), ("keithley2400", "top"), ("nidcpower", "cell")]
)
def test_kinetics_finds_the_time_constants(driver, name):
    run = measured("pani-kinetics", driver, name, NOMINAL | {"noise": 0.002}, potentiation=400, depression=40)
    assert run.results["verdict"] == "Measured." and len(run.plots) == 2
    assert [run.results[tau] for tau in ("tau_slow", "tau_fast", "tau_down")] == pytest.approx([400, 40, 50], rel=0.1)
    assert_replays(run.path)


@pytest.mark.parametrize("driver", ["simulated", "b2902a", "keithley2400", "keithley2450", "pymeasure", "nidcpower"])
def test_a_conductance_is_programmed(driver):
    run = measured("pani-program", driver, "cell", {"start": 0}, conductances="cell=3uS")
    assert run.results["programmed"] and run.results["conductances"]["cell"] == pytest.approx(3e-6, abs=2e-7)
    course = run.table("course")["measured"]
    assert "weights" not in run.results and course[0] < 1e-6 and course[-1] == run.results["conductances"]["cell"]
    assert_replays(run.path)


@pytest.mark.parametrize("procedure", ["pani-kinetics", "pani-program"])
@pytest.mark.parametrize(("fault", "verdict"), [("ohmic", "top does not respond"), ("short", "on reading top. Check")])
def test_a_dead_memristor_gets_its_verdict(procedure, fault, verdict):
    assert verdict in measured(procedure, "simulated", "top", {"fault": fault, "start": 0.1}).results["verdict"]


def test_a_noisy_memristor_is_not_taken_for_a_dead_one():
    file = single_memristor("simulated")
    for seed in range(8):
        run = labrc.run("pani-program", bench=file, seed=seed, sim={"noise": 0.05, "seed": seed})
        assert run.results["unresponsive"] == []


@pytest.mark.parametrize(
    ("procedure", "given", "edits", "message"),
    [
        ("pani-program", {"weights": "x1h1=5"}, [], "--conductances top=5uS"),
        ("pani-kinetics", {"device": "x1h1p"}, [], "top"),
        ("pani-kinetics", {}, [("rest", 0.0)], "Set rest = 0.2"),
        ("pani-program", {}, [("read", False)], "reads none"),
        ("pani-train", {}, [], "needs a perceptron board"),
    ],
)
def test_what_one_memristor_cannot_do_is_refused(procedure, given, edits, message):
    with pytest.raises(Refused, match=message):
        Job(procedure, given, bench=single_memristor("simulated", "top", *edits))


def test_its_twin_is_one_memristor_of_the_same_name(cli):
    run = measured("pani-kinetics", "simulated", "cell", NOMINAL | {"noise": 0.002}, potentiation="", depression="")
    assert "cell.tau_slow" in cli("fit", run.path, "--out", "twin.toml").output
    assert list(BenchFile.load("twin.toml").wirings["default"]) == ["cell"]
    assert labrc.run("pani-program", bench="twin.toml", conductances="cell=3uS", seed=0).results["programmed"]
