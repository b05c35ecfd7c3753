import numpy as np
import pytest

import labrc


def test_iv_sweep_steps_a_second_terminal_through_cycles():
    run = labrc.run("iv-sweep", points=5, cycles=2, step_terminal="e1", steps=[-0.5, 0.5], read="e3,e4")
    curve = run.table("curve")
    assert (run.shots, run.facts["wiring"]) == (2, "tuneable")
    assert curve["step"].tolist() == [-0.5] * 17 + [0.5] * 17
    assert curve["voltage"][:9].tolist() == [-1, -0.5, 0, 0.5, 1, 0.5, 0, -0.5, -1]
    np.testing.assert_array_equal(curve["e4_current"], run.table("readings")["e4"])


def test_clipped_readings_are_nan_in_the_table_and_kept_in_the_shot():
    run = labrc.run("iv-sweep", points=4, sim={"fault": "short"})
    assert run.results["flagged"] == 4
    assert np.isnan(run.table("curve")["current"]).all()
    assert np.isfinite(run.shot(0).response.raw["e3"]).all()


def test_monitor_finds_the_noise_that_the_model_has():
    results = labrc.run("monitor", hold="e2=1", duration=200, seed=0, sim={"noise": 0.02}).results
    assert results["noise"] == pytest.approx(0.02 * np.hypot(results["mean"], 10e-9), rel=0.06)


def test_a_fault_sets_in_at_its_bench_second():
    trace = labrc.run("monitor", hold="e2=1", sim={"fault": "open@5", "noise": 0}).table("trace")
    np.testing.assert_array_equal(trace["current"] == 0, trace["time"] >= 5)
