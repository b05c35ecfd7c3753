"""Each analysis recovers what was put into invented data, and claims nothing of data that show nothing."""

import numpy as np
import pytest

from labrc import Refused
from labrc.analysis import (
    analyse_conduction,
    analyse_endurance,
    analyse_plasticity,
    analyse_ppf,
    analyse_retention,
    analyse_stdp,
    analyse_transfer,
    low_bias_conductance,
    neurosim_curve,
    nonlinearity_label,
)

K = 8.617333e-5
LAWS = {"Arrhenius": (1, 900), "Efros-Shklovskii": (1 / 2, 1e4), "Mott 2D": (1 / 3, 3e5), "Mott 3D": (1 / 4, 1e7)}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_endurance_tells_a_failure_from_which_the_cell_recovers_from_its_end():
    high = np.full(1000, 1e5)
    high[[50, *range(200, 207)]] = 1.5e4
    results = analyse_endurance(np.full(1000, 1e4), high).results
    assert (results["verdict"], results["first_failure"], results["first_lasting_failure"]) == ("recovered", 51, 201)
    assert (results["endurance_at_least"], results["failed_cycles"], results["window"]) == (1000, 8, 10)
    assert np.isnan(results["endurance"])
    high[700:] = 1.2e4
    high[[800, 998]] = 1e5
    results = analyse_endurance(np.full(1000, 1e4), high).results
    assert (results["verdict"], results["endurance"]) == ("worn out", 701)
    assert np.isnan(results["endurance_at_least"])


def test_sparse_reads_of_endurance_are_called_so():
    results = analyse_endurance(np.full(50, 1e3), np.full(50, -1e12), np.arange(1, 51) * 100).results
    assert (results["verdict"], results["cycles"], results["share_read"]) == ("no failure", 5000, 0.01)
    assert "Only 1 %" in results["reason"]


@pytest.mark.parametrize(
    ("low", "high", "limited", "verdict"),
    [
        (1e4, 1e4, False, "no switching"),
        (1e4, 1.4e4, False, "window too small"),
        (3, 3, False, "short"),
        (667, 667, True, "short"),
        (1e12, -1e12, False, "open"),
        (np.nan, np.nan, False, "not read"),
    ],
)
def test_endurance_of_what_is_no_cell(low, high, limited, verdict):
    assert (
        analyse_endurance(np.full(30, low), np.full(30, high), None, np.full(30, limited)).results["verdict"] == verdict
    )


def baked(temperatures, rng, energy=1.1, until=1e7):
    """A conductance that halves in 1e-9 s exp(Ea / kT)."""
    time, kelvin = np.meshgrid(np.geomspace(1, until, 71), temperatures)
    return (
        time,
        1e-4 / (1 + time / (1e-9 * np.exp(energy / (K * kelvin)))) * rng.normal(1, 0.01, time.shape),
        None,
        kelvin,
    )


def test_retention_extrapolates_a_known_activation_energy(rng):
    results = analyse_retention(*baked([400, 425, 450, 475], rng)).results
    assert results["activation_energy"] == pytest.approx(1.1, rel=0.02)
    low, high = results["extrapolated_range"]
    assert low < 1e-9 * np.exp(1.1 / (K * 358.15)) < high < 2 * low


def test_retention_with_no_failure_is_a_bound_and_is_not_extrapolated(rng):
    time, conductance, _, kelvin = baked([300, 320, 340], rng, until=1e4)
    conductance[0, 30] /= 10  # a stray reading
    results = analyse_retention(time, conductance, None, kelvin).results
    assert (results["verdict"], results["retention_at_least"]) == ("no failure", pytest.approx(1e4))
    assert np.isnan(results["retention_seconds"])
    assert "activation_energy" not in results


def test_a_temperature_with_no_failure_stays_out_of_the_arrhenius_fit(rng):
    results = analyse_retention(*baked([300, 450, 475], rng)).results
    assert results["activation_energy"] == pytest.approx(1.1, rel=0.05)
    assert "measure at a third" in results["extrapolation"]
    assert list(results["survived_seconds"]) == ["state (300 K)"]


def test_each_state_has_its_own_lifetime_and_one_in_the_noise_does_not_fail(rng):
    time = np.geomspace(1, 1e4, 41).repeat(3)
    rising = 1e-6 * (1 + time / 500)
    state = np.tile(["low", "high", "dark"], 41)
    conductance = np.select([state == "low", state == "high"], [1e-4, rising], rng.normal(0, 1e-9, len(time)))
    results = analyse_retention(time, conductance, state).results
    assert results["failure_seconds"] == {"high": pytest.approx(500, rel=0.02)}
    assert list(results["survived_seconds"]) == ["low", "dark"]


@pytest.mark.parametrize(("a", "label"), [(1.2517, 1.0), (0.4992, 2.40), (-0.2003, -4.88), (1e9, 0)])
def test_the_nonlinearity_label_is_that_of_neurosim(a, label):
    assert nonlinearity_label(1 / a) == pytest.approx(label, abs=0.005)


def trains(up, down, repeats=3, pulses=60):
    x = np.arange(1, pulses + 1) / pulses
    shape = np.r_[neurosim_curve(x, up), neurosim_curve(1 - x, down)]
    return 1e-6 + 9e-6 * np.r_[0, np.tile(shape, repeats)], np.r_[0, np.tile(np.repeat([1, -1], pulses), repeats)]


@pytest.mark.parametrize("told", [1, -1, None], ids=["directions", "reversed", "unaided"])
@pytest.mark.parametrize("noise", [0, 3e-8])
def test_plasticity_recovers_its_labels(told, noise, rng):
    conductance, direction = trains(1 / 0.4992, -1 / 0.2003)
    results = analyse_plasticity(conductance + rng.normal(0, noise, 361), told and told * direction).results
    found = [results[name] for name in ("nonlinearity_up", "nonlinearity_down", "asymmetry", "dynamic_range")]
    assert found == pytest.approx([2.40, -4.88, 7.28, 10], rel=0.07 if noise else 0.002)
    assert (results["verdict"], results["repeats"], results["pulses_up"]) == ("plastic", 3, pytest.approx(60, abs=2))


def test_separable_states_follow_the_noise(rng):
    conductance, direction = trains(0, 0, pulses=400)
    assert analyse_plasticity(conductance, direction).results["states"] == 401
    noisy = analyse_plasticity(conductance + rng.normal(0, 2e-7, len(direction)), direction).results
    assert noisy["states"] == pytest.approx(9e-6 / 4e-7, rel=0.25)
    assert noisy["asymmetry"] < 0.3


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("told", [True, False])
def test_a_resistor_has_no_plasticity(noise, told, rng):
    results = analyse_plasticity(1e-5 * rng.normal(1, noise, 361), trains(0, 0)[1] if told else None).results
    assert (results["verdict"], results["states"]) == ("no plasticity", 1)
    assert np.isnan(results["nonlinearity_up"])


INTERVALS = np.geomspace(0.01, 3, 16)


@pytest.mark.parametrize(
    ("terms", "verdict", "taus"),
    [
        ([(0.5, 0.04), (0.3, 0.6)], "facilitation", [0.04, 0.6]),
        ([(0.4, 0.2), (0.4, 0.3)], "facilitation", [0.25, np.nan]),
        ([(-0.4, 0.1)], "depression", [0.1, np.nan]),
        ([(0.8, np.inf)], "no decay", [np.nan, np.nan]),
        ([], "no facilitation", [np.nan, np.nan]),
    ],
)
def test_ppf_takes_as_many_exponentials_as_there_are(terms, verdict, taus, rng):
    ratio = rng.normal(1, 0.003, 16) + sum(amplitude * np.exp(-INTERVALS / tau) for amplitude, tau in terms)
    results = analyse_ppf(INTERVALS, 2e-6, 2e-6 * ratio).results
    assert results["verdict"] == verdict
    assert [results["tau_fast"], results["tau_slow"]] == pytest.approx(taus, rel=0.1, nan_ok=True)


@pytest.mark.parametrize(
    ("plus", "minus", "verdict"),
    [
        (0.5, -0.3, "Hebbian"),
        (-0.5, 0.3, "anti-Hebbian"),
        (0.5, 0.3, "symmetric"),
        (0.5, 0, "one-sided"),
        (0, 0, "no timing dependence"),
    ],
)
def test_stdp_fits_each_side(plus, minus, verdict, rng):
    change = np.r_[plus * np.exp(-INTERVALS / 0.1), minus * np.exp(-INTERVALS / 0.3)] + rng.normal(0, 0.003, 32)
    results = analyse_stdp(np.r_[INTERVALS, -INTERVALS], change).results
    expected = [*((plus, 0.1) if plus else (np.nan, np.nan)), *((minus, 0.3) if minus else (np.nan, np.nan))]
    assert results["verdict"] == verdict
    assert [results[name] for name in ("a_plus", "tau_plus", "a_minus", "tau_minus")] == pytest.approx(
        expected, rel=0.05, nan_ok=True
    )


GEOMETRY = {"channel_width": 100e-6, "channel_length": 10e-6, "gate_capacitance": 1e-3}


def transistor(gate, drain, swing=0.15, mobility=1e-3):
    """A square law with its threshold at 1 V, which turns into an exponential below that."""
    width = 2 * swing / np.log(10)
    source, far = (width * np.logaddexp(0, (gate - 1 - at) / width) for at in (0, drain))
    return 10 * 1e-3 * mobility / 2 * (source**2 - far**2) + 1e-13


GATES = {
    "one way": np.linspace(-1, 5, 121),
    "from the on side": np.linspace(5, -1, 121),
    "there and back": np.r_[np.linspace(-1, 5, 121), np.linspace(5, -1, 121)],
    "twice": np.tile(np.r_[np.linspace(-1, 5, 121), np.linspace(5, -1, 121)], 2),
    "from the middle": np.roll(np.r_[np.linspace(-1, 5, 121), np.linspace(5, -1, 121)], -50),
}


@pytest.mark.parametrize("polarity", [1, -1])
@pytest.mark.parametrize(("drain", "regime"), [(0.1, "linear"), (10, "saturation")])
@pytest.mark.parametrize("sweep", GATES)
def test_the_swing_and_the_mobility_of_a_known_transistor(sweep, drain, regime, polarity, rng):
    current = transistor(GATES[sweep], drain) * rng.normal(1, 0.001, len(GATES[sweep]))
    results = analyse_transfer(
        polarity * GATES[sweep], polarity * current, drain_voltage=polarity * drain, **GEOMETRY
    ).results
    assert results["subthreshold_swing"] == pytest.approx(0.15, rel=0.05)
    assert (results["mobility"], results["mobility_cm2"]) == pytest.approx((1e-3, 10), rel=0.05)
    assert results["mobility_method"].startswith(regime)
    assert np.isnan(results["hysteresis"]) if "way" in sweep or "side" in sweep else abs(results["hysteresis"]) < 0.02


@pytest.mark.parametrize("floor", ["noise", "leakage"])
def test_a_current_that_passes_through_zero_gives_no_steep_swing(floor, rng):
    gate = GATES["one way"]
    current = transistor(gate, 0.1) + (rng.normal(0, 1e-11, 121) if floor == "noise" else -1e-10)
    assert 0.13 < analyse_transfer(gate, current).results["subthreshold_swing"] < 0.2


def test_a_way_back_that_ends_before_the_transistor_is_off_keeps_its_swing():
    gate = np.linspace(0, 5, 61)
    current = np.r_[transistor(gate, 0.1), transistor(gate[::-1] + 0.5, 0.1)]
    results = analyse_transfer(np.r_[gate, gate[::-1]], current).results
    assert results["subthreshold_swing_back"] == pytest.approx(0.15, abs=0.08)


def test_a_geometry_given_in_part_is_refused():
    with pytest.raises(Refused, match="needs channel_length and gate_capacitance"):
        analyse_transfer([], [], channel_width=1e-4)


def hopping(law, kelvin):
    exponent, t0 = LAWS[law]
    return 1e-3 * np.exp(-((t0 / kelvin) ** exponent))


@pytest.mark.parametrize("points", [8, 3000])
@pytest.mark.parametrize("law", LAWS)
def test_a_wide_range_recovers_the_law_and_its_exponent(law, points, rng):
    kelvin = np.geomspace(300, 40, points)
    results = analyse_conduction(kelvin, hopping(law, kelvin) * rng.normal(1, 0.01, points)).results
    assert (results["verdict"], results["distinguishable"]) == (law, True)
    assert results["exponent_range"][0] < LAWS[law][0] < results["exponent_range"][1]
    assert results["exponent"] == pytest.approx(LAWS[law][0], abs=0.02)
    assert results["t0"][law] == pytest.approx(LAWS[law][1], rel=0.03)


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("law", LAWS)
def test_a_narrow_range_cannot_tell_the_laws_apart(law, noise, rng):
    kelvin = np.linspace(260, 300, 8)
    results = analyse_conduction(kelvin, hopping(law, kelvin) * rng.normal(1, noise, 8)).results
    assert (results["verdict"], results["distinguishable"]) == ("cannot tell", False)
    assert law in results["allowed_laws"]


def test_conduction_that_follows_no_law():
    kelvin = np.linspace(80, 290, 12)
    assert analyse_conduction(kelvin, 1 / kelvin).results["verdict"] == "not activated"
    assert analyse_conduction(kelvin, np.ones(12)).results["verdict"] == "not activated"
    assert analyse_conduction(kelvin, np.exp(-2000 / kelvin) + 1e-6).results["verdict"] == "none fits"
    with pytest.raises(Refused, match="three temperatures"):
        analyse_conduction([80, 80.01, 290], [1, 1, 2])


@pytest.mark.parametrize("drifting", [False, True])
def test_the_low_bias_conductance_ignores_an_offset_and_the_curvature(drifting):
    voltage = np.tile(np.linspace(-1, 1, 101), 20)
    kelvin = np.linspace(290, 80, 2020) if drifting else np.linspace(290, 80, 20).repeat(101)
    found, conductance = low_bias_conductance(kelvin, voltage, hopping("Mott 2D", kelvin) * np.sinh(voltage) + 1e-9)
    assert conductance == pytest.approx(hopping("Mott 2D", found), rel=0.02)
    assert len(found) == 20
