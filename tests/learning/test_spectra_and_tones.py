import numpy as np
import pytest
from scipy import signal

from labrc.analysis import Demodulator, SpectrumAverager, choose_tones, find_lines, fit_noise, tone_collisions

RATE, COUNT = 2000.0, 20_000
TIME = np.arange(COUNT) / RATE


def noise(white=1.0, flicker=0.0, exponent=1.0, passed=lambda f: 1.0, seed=0):
    """With this amplitude density, cut from a longer stretch so that it is not periodic."""
    hertz = np.fft.rfftfreq(2 * COUNT, 1 / RATE).clip(RATE / COUNT / 2)
    power = (white**2 + flicker**2 / hertz**exponent) * passed(hertz) * RATE / 2
    return np.fft.irfft(np.fft.rfft(np.random.default_rng(seed).standard_normal(2 * COUNT)) * np.sqrt(power))[:COUNT]


def spectrum_of(values, pieces=1):
    averager = SpectrumAverager(RATE, 2500)
    for piece in np.array_split(values, pieces):
        averager.add(piece)
    return averager.spectrum()


def fitted(values):
    spectrum = spectrum_of(values)
    return fit_noise(spectrum, find_lines(spectrum), 800)


def test_the_spectrum_is_welchs_however_the_recording_is_cut():
    values = noise(flicker=5) + 100 + 3 * TIME
    hertz, density = signal.welch(values, RATE, nperseg=2500, detrend="linear")
    ours = spectrum_of(values, pieces=37)
    np.testing.assert_allclose([ours.frequency, ours.density], [hertz[2:-2], density[2:-2]], rtol=1e-8)
    assert ours.in_bands(0.1).rms == pytest.approx(ours.rms)


def test_segments_with_a_flagged_reading_are_left_out():
    values = noise()
    values[5000] = np.nan
    assert fitted(values).white == pytest.approx(1, rel=0.03)
    assert spectrum_of(np.full(COUNT, np.nan)) is None


def test_the_errors_of_the_fit_are_its_true_scatter():
    fits = [fitted(1e-9 * noise(flicker=10, exponent=1.2, seed=seed)) for seed in range(20)]
    for name, true in (("white", 1e-9), ("flicker", 1e-8), ("exponent", 1.2)):
        pulls = [(getattr(fit, name) - true) / getattr(fit, f"{name}_error") for fit in fits]
        assert 0.5 < np.sqrt(np.mean(np.square(pulls))) < 1.5, name


def test_a_part_that_is_not_there_is_not_reported():
    for seed in range(5):
        assert find_lines(spectrum_of(noise(flicker=10, seed=seed))) == []
        assert np.isnan(fitted(noise(seed=seed)).exponent)
    assert np.isnan(fitted(noise(white=0, flicker=1)).white)
    assert np.isnan(fitted(np.full(COUNT, 0.3)).white)


@pytest.mark.parametrize(
    "passed",
    [lambda f: 1 / (1 + (f / 100) ** 2), lambda f: np.sinc(f / 400) ** 2 + 1e-6, lambda f: 1 / (1 + (f / 300) ** 8)],
    ids=["one pole", "running mean", "steep"],
)
def test_a_filter_is_not_taken_for_1_over_f_noise(passed):
    fit = fitted(noise(passed=passed))
    assert np.isnan(fit.exponent)
    assert fit.white == pytest.approx(1, rel=0.06)


@pytest.mark.parametrize("hertz", [49.9, 60.05])
def test_mains_lines_are_told_from_others_and_leave_the_floor_alone(hertz):
    tones = {hertz: 500.0, 3 * hertz: 4.0, 333.0: 6.0}
    values = noise() + sum(rms * np.sqrt(2) * np.sin(2 * np.pi * f * TIME) for f, rms in tones.items())
    lines = find_lines(spectrum_of(values))
    assert [line.harmonic for line in lines] == [1, 3, 0]
    for line, (frequency, rms) in zip(lines, tones.items(), strict=True):
        assert line.frequency == pytest.approx(frequency, abs=0.2)
        assert line.rms == pytest.approx(rms, abs=4 * line.rms_error)
    assert fitted(values).white == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize("count", [1, 2, 9, 16])
def test_chosen_tones_stay_clear_of_all_products_up_to_third_order(count):
    hertz, seconds = choose_tones(count, 31.0, 0.2)
    cycles = np.array(hertz) * seconds
    np.testing.assert_allclose(cycles, cycles.round())
    assert (len(hertz), hertz[0]) == (count, 31.0)
    assert not [hit for order in (1, 2, 3) for hit in tone_collisions(hertz, seconds, order)]


def test_collisions_are_named():
    assert (2, "10 Hz + 17 Hz") in tone_collisions([10, 17, 27], 1.0, 2)
    assert (2, "20 Hz + 20 Hz - 17 Hz") in tone_collisions([17, 20, 23], 1.0, 3)


def demodulated(hertz, *recordings):
    demodulator = Demodulator(hertz, RATE, COUNT)
    for piece in np.array_split(np.concatenate(recordings), 7):
        demodulator.add(piece[:, None])
    return demodulator.result()


def test_tones_are_found_exactly_beside_drift_and_harmonics_without_whole_cycles():
    waves = [(1.23, 2.0, 0.5), (1.71, 0.01, -2.0), (2.46, 0.3, 1.0)]
    found = demodulated([1.23, 1.71], 50 + 4 * TIME + sum(a * np.sin(2 * np.pi * f * TIME + p) for f, a, p in waves))
    np.testing.assert_allclose(found.phasor[:, 0], [2 * np.exp(0.5j), 0.01 * np.exp(-2j)], rtol=1e-6)
    assert found.second_harmonic[0, 0] == pytest.approx(0.3)


def test_the_error_of_a_tone_is_its_true_scatter_in_1_over_f_noise():
    founds = [demodulated([10.3], noise(0, 1, seed=seed), noise(0, 1, seed=99 + seed)) for seed in range(30)]
    scatter = np.sqrt(np.mean([np.abs(found.phasor) ** 2 / 2 for found in founds]))
    assert np.mean([found.error for found in founds]) == pytest.approx(scatter, rel=0.25)
