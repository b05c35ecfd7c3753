import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.signal import sosfilt

from labrc_sim.specimen import Specimen

SIGNAL = np.repeat(np.random.default_rng(0).choice([-0.7, 0.7], 5), 5)


def specimen(**settings):
    return Specimen({"model": "duffing", "noise": 0, "oscillators": 40, **settings}, 0)


def envelopes(chain, signal=SIGNAL, pump=0.8, seconds=0.0026):
    ones = np.ones(len(signal))
    levels = {"signal": signal, "pump": pump * ones, "tuning": 1.14 * ones}
    return np.hstack(list(chain.drive(levels, seconds * ones, ones > 0, ["envelope", "quadrature"])[1].values()))


def error(values, exact):
    return np.std(values - exact) / exact.std()


def test_the_envelopes_converge_on_the_equations_at_fourth_order():
    uniform = specimen().device.chains[0]
    beta, mask = uniform.rows[2], uniform.rows[5]

    def slope(t, state, signal):
        x, v = np.split(state, 2)
        springs = 1.5**2 * np.diff(np.pad(x, 1, "edge"), 2) - 1.3**2 * x - beta * x**3
        return np.concatenate([v, springs - 1.3 / 60 * v + 0.8 * (1 + mask * signal) * np.cos(1.14 * t)])

    state, mixed = np.zeros(80), []
    for row, signal in enumerate(SIGNAL):
        t = np.arange(13.0 * row, 13 * row + 14)
        path = solve_ivp(slope, t[[0, -1]], state, "DOP853", t[1:], args=(signal,), rtol=1e-10, atol=1e-12).y
        state = path[:, -1]
        mixed.append(np.vstack([path[:40] * np.cos(1.14 * t[1:]), path[:40] * np.sin(1.14 * t[1:])]))
    exact = sosfilt(uniform.sections, np.hstack(mixed)).T[12::13]
    default, coarse, fine = (error(envelopes(specimen(step=step)), exact) for step in (1 / 3, 1 / 4, 1 / 8))
    assert default < 2e-3
    assert 12 < coarse / fine < 20


def test_the_result_does_not_depend_on_how_the_steps_are_cut():
    whole, chain = envelopes(specimen()), specimen()
    assert (np.vstack([envelopes(chain, part) for part in np.split(SIGNAL, [7])]) == whole).all()
    samples = envelopes(specimen(), np.repeat(SIGNAL, 21), seconds=0.0026 / 21)
    assert error(samples[20::21], whole) < 2e-3


def test_a_linear_oscillator_has_its_textbook_response():
    chain, day = specimen(nonlinearity=0), 86400.0
    response = 0.8 / (1.3**2 - 1.14**2 + 1j * 1.14 * 1.3 / 60)
    read = envelopes(chain, np.zeros(1), seconds=day)[0]
    assert read == pytest.approx(np.repeat([response.real / 2, -response.imag / 2], 40), rel=1e-3)


def test_drift_sets_in_at_its_bench_second_and_scatter_from_the_start():
    plain = envelopes(specimen())
    drifted = envelopes(specimen(drift=0.05, drift_at=0.027))
    assert (drifted[:10] == plain[:10]).all()
    assert error(drifted[-1], plain[-1]) > 0.01
    for name in ("amplitude", "quality", "nonlinearity", "frequency", "coupling", "input"):
        assert error(envelopes(specimen(scatter=0.1, scattered=name))[:10], plain[:10]) > 1e-4


def test_the_hardest_drive_of_the_bench_stays_finite():
    assert np.isfinite(envelopes(specimen(), SIGNAL / 0.7 * 100, pump=4.0)).all()


def test_the_graded_chain_sorts_tones_by_pitch():
    def loudest(hertz):
        time = np.arange(800) / 8000
        sound = {"sound": np.sin(2 * np.pi * hertz * time)}
        return specimen().drive(sound, np.full(800, 1 / 8000), time == time[-1], ["bands"])[1]["bands"].argmax()

    assert [loudest(hertz) for hertz in (300, 1000, 3000)] == pytest.approx([4, 17, 35], abs=1)
