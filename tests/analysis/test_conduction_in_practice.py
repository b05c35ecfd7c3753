"""The laws of conduction from data as they come: with a noise floor, bent curves and unstated units."""

from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc.analysis import analyse_conduction, low_bias_conductance


def efros_shklovskii(kelvin, t0=1e4):
    return 1e-5 * np.exp(-np.sqrt(t0 / kelvin))


@pytest.mark.parametrize("sizes_only", [False, True])
def test_the_noise_floor_of_a_cool_down_is_not_fitted(sizes_only):
    kelvin = np.linspace(290, 20, 600)
    siemens = efros_shklovskii(kelvin) + 1e-12 * np.random.default_rng(0).standard_normal(600)
    results = analyse_conduction(kelvin, np.abs(siemens) if sizes_only else siemens).results
    assert results["exponent"] == pytest.approx(0.5, abs=0.03) and results["best_law"] == "Efros-Shklovskii"


def test_curves_that_bend_near_zero_give_their_slope_at_zero():
    kelvin, volts = (
        each.ravel() for each in np.meshgrid(np.linspace(80, 290, 8), np.linspace(-1, 1, 101), indexing="ij")
    )
    amperes = efros_shklovskii(kelvin, 5e3) * np.sinh(volts * 1000 / kelvin) * kelvin / 1000
    noisy = amperes * (1 + 0.01 * np.random.default_rng(0).standard_normal(len(volts)))
    at, siemens = low_bias_conductance(kelvin, volts, noisy)
    np.testing.assert_allclose(siemens, efros_shklovskii(at, 5e3), rtol=0.08)


def test_three_points_of_a_rectifying_curve_are_not_noise():
    assert low_bias_conductance([80] * 3, [-0.2, 0, 0.2], [-12.7e-9, 0.1e-9, 3e-9])[1] == pytest.approx([39.25e-9])


def test_a_column_named_for_celsius_is_not_taken_for_kelvin(cli):
    rows = "".join(f"{c},{1e3 * np.exp(3000 / (c + 273.15))}\n" for c in range(30, 201, 10))
    Path("hot.csv").write_text("Temp_C,R_Ohm\n" + rows)
    cli("import", "hot.csv", "--out", "hot.h5")
    results = labrc.analyse("conduction", "hot.h5").results
    assert results["temperature_range"] == pytest.approx([303.15, 473.15]) and results["best_law"] == "Arrhenius"
