import numpy as np
import pytest

from labrc import Refused
from labrc.analysis import analyse_switching, contact_verdict, fit_weibull
from support.cells import loops, triangle

KNOWN = {"v_set": 0.91, "v_reset": -0.71, "r_high": 1e5, "r_low": 5e3}
SWEEP = np.tile(np.r_[triangle(1.5), triangle(-1.5)], 10)


def figures(*readings, **settings):
    return analyse_switching(*readings, **settings).results


def assert_known(results, volts=0.021, ohms=0.03, cycles=10, **other):
    known = KNOWN | other
    assert (results["verdict"], results["cycles"]) == ("switching", cycles)
    for name in ("v_set", "v_reset"):
        assert results[name] == pytest.approx(known[name], abs=volts), results[f"{name}_method"]
    for name in ("r_high", "r_low"):
        assert results[name] == pytest.approx(known[name], rel=ohms)


CELLS = {
    "in compliance": ({"compliance": 1e-4}, "compliance crossing", "current maximum"),
    "never in compliance": ({}, "steepest rise", "current maximum"),
    "read in compliance": ({"compliance": 2e-5}, "compliance crossing", "current maximum"),
    "small window": ({"r_high": 6e3}, "steepest rise", "steepest fall"),
    "small window in compliance": ({"r_high": 7e3, "compliance": 2e-4}, "steepest rise", "steepest fall"),
    "noisy": ({"compliance": 1e-4, "noise": 1e-7, "relative_noise": 0.005}, "compliance crossing", "current maximum"),
    "low voltages": ({"v_set": 0.25, "v_reset": -0.19}, "steepest rise", "current maximum"),
    "very low voltages": ({"v_set": 0.091, "v_reset": -0.091, "step": 0.005}, "steepest rise", "current maximum"),
    "high voltages": ({"v_set": 9.01, "v_reset": -7.01, "peaks": (12, -10)}, "steepest rise", "current maximum"),
    "unequal sweeps": ({"peaks": (5, -1), "compliance": 1e-4}, "compliance crossing", "current maximum"),
    "unipolar": ({"v_set": 2.01, "v_reset": 0.71, "peaks": (3, 1), "compliance": 1e-4}, "compliance", "current max"),
}


@pytest.mark.parametrize("cycles", [1, 10])
@pytest.mark.parametrize("polarity", [1, -1])
@pytest.mark.parametrize("cell", CELLS)
def test_a_known_cell_gives_its_figures_and_names_the_methods(cell, polarity, cycles):
    settings, set_method, reset_method = CELLS[cell]
    voltage, current = loops(cycles, **settings)
    results = figures(polarity * voltage, polarity * current)
    known = KNOWN | {name: settings[name] for name in KNOWN.keys() & settings.keys()}
    assert_known(results, cycles=cycles, **known | {name: polarity * known[name] for name in ("v_set", "v_reset")})
    assert results["v_set_method"].startswith(set_method)
    assert results["v_reset_method"].startswith(reset_method)
    assert results["polarity"].startswith("unipolar" if cell == "unipolar" else "bipolar")


def with_reads(v, i):
    """A small sweep after each large one."""
    read = triangle(0.1)
    parts = [
        (np.r_[x, read], np.r_[y, read * y[-1] / x[-1]]) for x, y in zip(*np.reshape([v, i], (2, 20, -1)), strict=True)
    ]
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


RECORDINGS = {
    "magnitudes of the current": lambda v, i: (v, np.abs(i)),
    "the other electrode": lambda v, i: (v, -i),
    "a noisy voltmeter": lambda v, i: (v + np.random.default_rng(0).normal(0.002, 0.002, len(v)), i),
    "RESET first": lambda v, i: (np.roll(v, 150), np.roll(i, 150)),
    "from a turning point": lambda v, i: (np.roll(v, 75), np.roll(i, 75)),
    "no way back": lambda v, i: (v[rows := np.arange(len(v)) % 150 <= 75], i[rows]),
    "missing readings": lambda v, i: (v, np.where(np.arange(len(v)) % 37 == 0, np.nan, i)),
    "compliance as NaN": lambda v, i: (v, np.where(i >= 1e-4, np.nan, i)),
    "every reading twice": lambda v, i: (v.repeat(2), i.repeat(2)),
    "reads between": with_reads,
    "a loop on each line": lambda v, i: (v.reshape(10, -1), i.reshape(10, -1)),
    "the cell's own voltage": lambda v, i: (np.where(i >= 1e-4, 0.5, v), i),
    "cut short": lambda v, i: (np.r_[v, v[:30]], np.r_[i, i[:30]]),
}


@pytest.mark.parametrize("recording", RECORDINGS)
def test_the_figures_do_not_depend_on_how_the_loops_were_recorded(recording):
    assert_known(figures(*RECORDINGS[recording](*loops(compliance=1e-4))))


@pytest.mark.parametrize("noise", [0, 0.003, 0.02])
@pytest.mark.parametrize("window", [1.2, 1.5, 20])
def test_a_gradual_cell_switches_within_its_transition(window, noise):
    results = figures(*loops(r_high=window * 5e3, width=0.2, relative_noise=noise))
    assert_known(results, volts=0.3, r_high=window * 5e3)
    assert results["window"] == pytest.approx(window, rel=0.03)


@pytest.mark.parametrize("cycles", [2, 10])
@pytest.mark.parametrize("step", [0.001, 0.1, 0.25])
def test_any_step_will_do(step, cycles):
    results = figures(*loops(cycles, step=step, compliance=1e-4, relative_noise=0.01))
    assert_known(results, volts=max(step, 0.02), cycles=cycles)


def test_the_resistance_of_a_curved_state_is_that_at_the_read_voltage():
    results = figures(*loops(cubic=10, compliance=1e-3), read_voltage=-0.3)
    assert results["r_high"] == pytest.approx(1e5 / 1.9, rel=1e-3)
    assert results["r_high_by_method"]["slope"] > results["r_high"]


def test_an_offset_changes_the_chord_and_not_the_slope():
    voltage, current = loops()
    results = figures(voltage, current + 5e-7, resistance_method="slope")
    assert results["r_high"] == pytest.approx(1e5)
    assert results["r_high_by_method"]["chord"] == pytest.approx(0.8e5)


def test_a_high_state_under_the_noise_is_a_bound():
    results = figures(*loops(r_high=1e10, noise=1e-8))
    assert 1e7 < results["r_high"] < 1e9
    assert "lower bound" in results["reason"]


NOT_CELLS = {
    "resistor": (lambda v: v / 1e4, "no switching"),
    "small resistor": (lambda v: v / 100, "no switching"),
    "unformed cell": (lambda v: v / 1e9, "no switching"),
    "resistor in compliance": (lambda v: (v / 1e3).clip(-1e-3, 3e-4), "no switching"),
    "diode": (lambda v: (1e-12 * np.expm1(v / 0.04)).clip(max=1e-2), "no switching"),
    "selector": (lambda v: 1e-9 * np.sinh(v / 0.12), "no switching"),
    "resistor and capacitor": (lambda v: v / 1e6 + 1e-6 * np.gradient(v), "no switching"),
    "warming resistor": (lambda v: v / 1e4 * np.linspace(1, 1.06, len(v)), "no switching"),
    "open": (lambda v: 0 * v, "open"),
    "open with an offset": (lambda v: 0 * v + 1e-9, "open"),
    "leaking cable": (lambda v: v / 1e12 + 1e-10 * np.gradient(v), "open"),
    "short": (lambda v: v / 3, "short"),
    "short in compliance": (lambda v: (v / 3).clip(-1e-3, 1e-4), "short"),
}


@pytest.mark.parametrize("noise", [0, 0.01, 0.1])
@pytest.mark.parametrize("cycles", [1, 10])
@pytest.mark.parametrize("device", NOT_CELLS)
def test_what_is_no_cell_gets_its_own_verdict_and_no_figures(device, cycles, noise):
    curve, verdict = NOT_CELLS[device]
    voltage = SWEEP[: 300 * cycles]
    for seed in range(3):
        rng = np.random.default_rng(seed)
        current = curve(voltage) * rng.normal(1, noise * (0.1 if verdict == "short" else 1), len(voltage))
        results = figures(voltage, current + rng.normal(0, noise * 1e-10, len(voltage)))
        assert results["verdict"] == verdict
        assert np.isnan([results[name] for name in KNOWN]).all()


def test_loud_noise_alone_is_an_open_and_a_resistor_has_its_resistance():
    noise = np.random.default_rng(0).normal(1e-6, 1e-6, len(SWEEP))
    assert figures(SWEEP, noise)["verdict"] == contact_verdict(SWEEP, noise) == "open"
    assert figures(SWEEP, SWEEP / 1e4 + noise)["resistance"] == pytest.approx(1e4, rel=0.02)


def test_no_cycle_of_a_long_noisy_resistor_passes_by_chance():
    voltage = np.tile(SWEEP, 200)
    current = voltage / 1e4 * (1 + 0.05 * np.random.default_rng(0).standard_t(3, len(voltage)))
    assert figures(voltage, current)["verdict"] == "no switching"


@pytest.mark.parametrize("fate", [0.0, 1 / 5e3, 1.0], ids=["open", "set", "short"])
def test_a_cell_that_dies_keeps_the_figures_of_its_life(fate):
    voltage, current = loops(200, compliance=1e-4, noise=1e-9)
    current[900:] = (fate * voltage[900:]).clip(-1e-3, 1e-4) + np.random.default_rng(0).normal(
        0, 1e-9, len(voltage) - 900
    )
    found = analyse_switching(voltage, current)
    assert_known(found.results, cycles=200)
    assert found.tables["per_cycle"]["switched"].tolist() == [True] * 3 + [False] * 197


def test_a_cell_that_never_resets_is_stuck():
    voltage, current = loops()
    current[150:] = voltage[150:] / 5e3
    results = figures(voltage, current)
    assert (results["verdict"], results["switched_cycles"]) == ("stuck", 1)
    assert np.isnan(results["v_reset"])


@pytest.mark.parametrize("rows", [48, 76, 150])
def test_a_single_set_sweep_has_its_voltage(rows):
    results = figures(*(each[:rows] for each in loops(compliance=1e-4)))
    assert (results["verdict"], results["v_set"]) == ("switching", pytest.approx(0.91, abs=0.021))


def test_a_reset_sweep_alone_has_its_voltage():
    results = figures(*(each[150:300] for each in loops()))
    assert [results[name] for name in KNOWN] == pytest.approx([np.nan, -0.7, 1e5, 5e3], nan_ok=True)


def test_a_curved_cell_that_is_lost_in_the_noise_at_low_bias_is_read_higher_up():
    cell = {"v_set": 3, "v_reset": -3, "peaks": (5, -5), "width": 0.5, "cubic": 2, "r_low": 5e7, "noise": 3e-9}
    results = figures(*loops(r_high=1e8, **cell))
    assert (results["switched_cycles"], results["read_voltage"] > 0.5) == (10, True)
    assert [results[name] for name in ("v_set", "v_reset", "window")] == pytest.approx([3, -3, 2], rel=0.2)
    assert figures(*loops(r_high=5e7, **cell))["verdict"] == "no switching"


def test_the_spread_and_the_weibull_fit_are_those_of_the_cycles():
    found = analyse_switching(*loops(400, scatter=0.05, step=0.01))
    assert found.results["v_set_spread"]["sd"] == pytest.approx(0.05, rel=0.1)
    assert found.results["v_set_weibull"]["shape"] == fit_weibull(found.tables["per_cycle"]["v_set"]).shape


def test_weibull_fits_recover_a_known_distribution():
    from scipy.stats import weibull_min

    values = -0.9 * np.random.default_rng(0).weibull(12, 5000)
    assert fit_weibull(values) == pytest.approx((12, 0.9), rel=0.04)
    assert fit_weibull(values, likelihood=True) == pytest.approx(weibull_min.fit(-values, floc=0)[::2], rel=1e-4)
    assert np.isnan(fit_weibull([1.0] * 9)).all()


@pytest.mark.parametrize("voltage", [[], [0.0], [0.0] * 9, [0.2] * 9, [np.nan] * 9])
def test_readings_with_no_sweep_say_so(voltage):
    assert figures(voltage, np.multiply(voltage, 1e-4))["verdict"] == "no loops"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"read_voltage": 2}, "reach only 1.5 V"),
        ({"read_voltage": 0}, "above 0"),
        ({"set_method": "kne"}, "Did you mean 'knee'"),
        ({"cycle": [1, 2]}, "one for each"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(Refused, match=message):
        figures(*loops(), **settings)
