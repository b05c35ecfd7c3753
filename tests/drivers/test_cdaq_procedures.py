import numpy as np
import pytest

import labrc
from support.cdaq import assert_safe, bench_file, emulated


def assert_matches_the_simulation(run):
    """The searches part ways at the first noisy choice, so the emulated run's own stimuli are played again."""
    with labrc.open_bench("sim-dnpu", wiring=run.facts["wiring"], sim={"noise": 0}) as bench:
        pairs = [(shot.response.matrix(), bench.play(shot.stimulus).matrix()) for shot in run.iter_shots()]
    found, exact = (np.concatenate(side).ravel() for side in zip(*pairs, strict=True))
    assert np.nanstd((found - exact) / (0.01 * np.hypot(exact, 10e-9))) == pytest.approx(1, abs=0.15)
    assert run.simulated
    assert_safe(emulated(wiring=run.facts["wiring"]))


def test_a_gate_through_nidaqmx():
    run = labrc.run("dnpu-gate", bench=bench_file(), emulate=True, seed=1)
    assert run.results["solved"]
    assert_matches_the_simulation(run)


def test_vowels_through_nidaqmx(dataset):
    dataset("hillenbrand")
    options = {"seed": 1, "clones": 2, "generations": 0, "copies": 0}
    run = labrc.run("dnpu-vowels", bench=bench_file(), emulate=True, **options)
    assert run.results["accuracy"] == pytest.approx(labrc.run("dnpu-vowels", **options).results["accuracy"], abs=0.04)
    assert_matches_the_simulation(run)
