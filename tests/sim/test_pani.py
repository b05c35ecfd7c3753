import numpy as np
import pytest

import labrc
from labrc import Refused, Stimulus
from support.pani import NOMINAL


def conductance(bench, name="x1h1p"):
    return bench.play(Stimulus({name: 0.4}, 1.0, name))[name][0] / 0.4


@pytest.mark.parametrize(
    ("start", "level", "seconds", "microsiemens"),
    [(0, 0.6, 100, 4.4), (0, 0.6, 400, 7.5), (1, -0.2, 10, 8.2), (1, -0.2, 40, 4.6), (1, 0.4, 100, 10.0)],
)
def test_pulses_follow_the_papers_time_constants(start, level, seconds, microsiemens):
    with labrc.open_bench("sim-pani", sim=NOMINAL | {"start": start}) as bench:
        bench.play(Stimulus({"x1h1p": level}, seconds))
        assert conductance(bench) == pytest.approx(microsiemens * 1e-6, abs=0.06e-6)
        assert conductance(bench, "x1h1n") == pytest.approx(1e-7 + start * 9.9e-6, abs=0.03e-6)


def test_the_state_is_lost_in_about_a_day():
    with labrc.open_bench("sim-pani", sim=NOMINAL | {"start": 1}) as bench:
        bench.play(Stimulus({}, 86_400))
        assert conductance(bench) == pytest.approx(1e-5 / np.e, rel=0.1)


def test_logic_zero_erases_the_synapses_of_its_own_input_as_zero_volts_does():
    with labrc.open_bench("sim-pani", sim=NOMINAL | {"start": 1}) as bench:
        bench.play(Stimulus({"x1": 0.0, "x2": 0.4}, 20.0))
        bench.play(Stimulus({"x2h2n": 0.0}, 20.0))
        assert conductance(bench, "x1h2n") == pytest.approx(conductance(bench, "x2h2n"), rel=0.01)
        assert conductance(bench, "x1h2n") < 7e-6 < 9.9e-6 < conductance(bench, "x2h1p")


def test_a_cyclic_sweep_rectifies_and_shows_both_ionic_peaks():
    curve = labrc.run("iv-sweep", bench="sim-pani", seed=0, cycles=2, points=56, dwell=12).table("curve")
    volts, current, ionic = (curve[name][110:] for name in ("voltage", "x1h1p_current", "silver_current"))
    assert current.max() > 30 * -current.min()
    assert current[75] > 20 * current[35]  # 0.4 V on the way down, and on the way up
    assert volts[ionic.argmax()] == pytest.approx(0.5, abs=0.04)
    assert volts[ionic.argmin()] == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize(("wiring", "output"), [("2-2-1", 0.0), ("2-3-1", 0.4)])
def test_only_the_larger_board_has_the_third_neuron(wiring, output):
    own = {name: {"start": 1.0} for name in ("x1h3p", "h3yp")}
    with labrc.open_bench("sim-pani", wiring=wiring, sim=NOMINAL | {"start": 0, "own": own}) as bench:
        assert bench.play(Stimulus({"x1": 0.4, "x2": 0.4}, read="y"))["y"] == pytest.approx(output, abs=0.001)


def test_the_sigmoid_rises_through_its_threshold():
    own = {"x1h1p": {"start": 9 / 19.8}}
    with labrc.open_bench("sim-pani", sim=NOMINAL | {"start": 0, "own": own}) as bench:
        outputs = bench.play(Stimulus({"x1": [0.4, 0.2, 0.1], "x2": 0.4}, read="h1"))["h1"]
    assert outputs == pytest.approx(0.4 / (1 + np.exp([-9, 0, 4.5])), abs=0.002)


@pytest.mark.parametrize("sim", [{"fault": "ohmic@100"}, {"lifetime": 100}])
def test_a_dry_device_keeps_the_conductance_that_it_had(sim):
    with labrc.open_bench("sim-pani", sim=NOMINAL | {"start": 0} | sim) as bench:
        bench.play(Stimulus({"x1h1p": [0.6, -0.2]}, 400))
        assert conductance(bench) == pytest.approx(4.4e-6, rel=0.02)


def test_a_pulse_is_the_same_however_it_is_cut():
    readings = []
    for pieces in (1, 20):
        with labrc.open_bench("sim-pani", sim={"noise": 0}) as bench:
            bench.play(Stimulus({"x1h1p": -0.2}, np.full(pieces, 40 / pieces)))
            readings.append(conductance(bench))
    assert readings[0] == pytest.approx(readings[1], rel=1e-9)


@pytest.mark.parametrize(
    ("sim", "message"),
    [
        ({"dried": "x1h1q"}, "Did you mean"),
        ({"g_min": 1.0}, "below g_max"),
        ({"own": {"h1": {"g_max": 1e-5}}}, "has no g_max"),
        ({"own": {"x1h1p": {"tau_down": 0}}}, "cannot be 0"),
    ],
)
def test_wrong_settings_are_refused(sim, message):
    with pytest.raises(Refused, match=message):
        labrc.open_bench("sim-pani", sim=sim)
