"""The hopping model and the bench around it."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import root
from scipy.special import expit

import labrc
from labrc import registry
from labrc_sim.specimen import Specimen

NAMES = [f"e{number}" for number in range(12)]
SIM = registry.read_toml("benches", "sim-dnpu")


def device(**settings):
    return Specimen({"model": "dnpu", **settings}, 0).device


def currents(sample, volts):
    rows = np.ones(len(volts))
    return np.column_stack(list(sample.respond(dict(zip(NAMES, volts.T, strict=True)), rows, rows > 0).values()))


def random_volts(count):
    volts = np.random.default_rng(0).uniform(-1.1, 1.1, (count, 12))
    volts[::4] = 1.1 * np.sign(volts[::4])
    return volts


def read(levels, bench="sim-dnpu", dwell=0.0, **sim):
    with labrc.open_bench(bench, wiring="direct", sim=sim) as opened:
        return opened.play(labrc.plateaus(levels, dwell, read="e3"))


@pytest.mark.parametrize(
    "settings",
    [{"seed": seed} for seed in range(5)]
    + [{"temperature": 20}, {"temperature": 600}, {"hop_length": 10}, {"hop_length": 60}, {"disorder": 0.5}],
    ids=str,
)
def test_current_is_conserved_and_the_device_gives_no_power(settings):
    volts = random_volts(200)
    out = currents(device(**settings), volts)
    assert np.abs(out.sum(axis=1)).max() < 1e-7 * np.abs(out).max()
    assert ((out * volts).sum(axis=1) < 0).all()


def test_the_kernel_solves_the_equations_of_the_model():
    sample, volts = device(), 0.1 * random_volts(2)
    eps, gating, coulomb, hops, leads, scale = sample._network
    eps, coulomb = eps / sample._kt, coulomb / sample._kt
    for v, expected in zip(volts / sample._kt, currents(sample, volts), strict=True):

        def flows(n, v=v):
            energy = eps + v @ gating + coulomb @ (n - 0.5)
            forth = hops * np.outer(n, 1 - n) * expit(energy[:, None] - energy)
            return forth - forth.T, leads * (n - expit(v[:, None] - energy))

        n = np.full(len(eps), 0.5)
        for _ in range(3000):
            n -= 0.2 * (flows(n)[0].sum(axis=1) + flows(n)[1].sum(axis=0)) / scale
        n = root(lambda n: (flows(n)[0].sum(axis=1) + flows(n)[1].sum(axis=0)) / scale, n, tol=1e-12).x
        np.testing.assert_allclose(12e-6 * flows(n)[1].sum(axis=1), expected, atol=1e-14)


def test_a_point_does_not_depend_on_those_around_it():
    volts = random_volts(50)
    np.testing.assert_array_equal(currents(device(), volts)[::-1], currents(device(), volts[::-1]))


def test_no_current_flows_with_no_bias():
    assert np.abs(currents(device(), np.zeros((1, 12)))).max() < 1e-15


@pytest.mark.parametrize("seed", range(3))
def test_a_control_brings_out_negative_differential_resistance(seed):
    volts = np.zeros((4, 45, 12))
    volts[:, :, 0], volts[:, :, 1] = np.linspace(-1.1, 1.1, 45), np.array([-1, -0.5, 0.5, 1])[:, None]
    out = currents(device(seed=seed), volts.reshape(-1, 12)).reshape(4, 45, 12)[:, :, 2:]
    drop = (np.maximum.accumulate(out, axis=1) - out).max(axis=1)
    assert ((drop > 0.05 * np.ptp(out, axis=1)) & (drop > 1e-9)).any()


def test_each_seed_is_another_device():
    first, again, second = (currents(device(seed=seed), random_volts(30)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert np.linalg.norm(first - second) > 0.3 * np.linalg.norm(first)


@pytest.mark.parametrize("full_scale", [400e-9, 40e-9])
def test_both_converters_clip_and_flag(full_scale, tmp_path):
    bench = tmp_path / "bench.toml"
    bench.write_text(SIM.replace("full_scale = 400e-9", f"full_scale = {full_scale}"))
    volts = np.zeros((89, 12))
    volts[:, 2] = volts[:, 4] = np.arange(-44, 45) * 75 * 0.00032 * (1 + 1e-9)
    true = currents(device(current_scale=1e-4), volts)[:, 3]
    response = read({"e2": volts[:, 2], "e4": volts[:, 4]}, bench, noise=0, current_scale=1e-4)
    assert 0 < response.flags["e3"].sum() < len(volts)
    np.testing.assert_array_equal(response.flags["e3"], np.abs(true) >= full_scale)
    np.testing.assert_allclose(response.raw["e3"], np.clip(true, -full_scale, full_scale), atol=1e-13)


def test_noise_is_a_share_of_the_reading_above_a_floor():
    for level in (0.0, 1.0):
        current = read({"e2": np.full(1000, level)}, noise=0.03)["e3"]
        assert current.std() == pytest.approx(0.03 * np.hypot(current.mean(), 10e-9), rel=0.1)


def test_the_three_faults():
    volts = np.linspace(-1, 1, 20)
    assert not read({"e0": volts}, noise=0, fault="open")["e3"].any()
    assert read({"e0": volts}, fault="short").flags["e3"].all()
    ohmic = read({"e0": volts}, noise=0, fault="ohmic")["e3"]
    np.testing.assert_allclose(ohmic / volts, ohmic[0] / volts[0], rtol=0.01)


def test_drift_grows_with_bench_time():
    current = read({"e2": np.ones(3)}, dwell=3600, noise=0, drift=0.05)["e3"]
    steps = np.diff(np.log(current))
    assert 0.025 < abs(steps[0]) < 0.075
    assert steps[1] == pytest.approx(steps[0])


def test_flicker_has_the_same_power_in_each_decade():
    current = read({"e2": np.ones(4096)}, dwell=0.005, noise=0, flicker=0.02)["e3"]
    power = np.abs(np.fft.rfft((current - current.mean()) * np.hanning(4096))) ** 2
    hertz = np.fft.rfftfreq(4096, 0.005)
    low, high = (power[(hertz > start) & (hertz < 10 * start)].sum() for start in (0.5, 5))
    assert low == pytest.approx(high, rel=0.3)
    assert 0.005 < current.std() / current.mean() < 0.03


def test_mains_hums_at_its_frequency():
    current = read({"e2": np.zeros(250)}, noise=0, mains=1e-9, mains_frequency=60)["e3"]
    assert np.abs(np.fft.rfft(current)).argmax() == 60
    assert 0.5e-9 < current.max() < 1.5e-9


def test_a_slow_converter_lags_behind_a_step():
    settled = read({"e2": np.ones(1)}, noise=0)["e3"][0]
    response = read({"e2": np.ones(6)}, noise=0, settling=0.01)
    np.testing.assert_allclose(response["e3"], settled * (1 - np.exp(-response.time / 0.01)))


def test_a_short_run_loads_no_linear_algebra_and_leaves_it_to_be_had():
    code = (
        "import sys, labrc; labrc.run('iv-sweep', points=3); assert 'scipy.linalg' not in sys.modules\n"
        "import numba, numpy; assert numba.njit(lambda a: a @ a)(numpy.ones(3)) == 3"
    )
    labrc.run("iv-sweep", points=3)  # so that the kernel has been compiled
    subprocess.run([sys.executable, "-c", code], check=True)
