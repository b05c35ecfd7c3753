from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import registry
from labrc.procedure import Job
from support import cdaq, daq_cards

CONTROLS = ["e1", "e2", "e4", "e5", "e7", "e8", "e9", "e10", "e11"]


def on_the_card(procedure, **parameters):
    return labrc.run(procedure, bench=daq_cards.bench_file(), emulate=True, seed=0, **parameters)


def test_a_known_noise_density_is_recovered_through_the_card():
    results = on_the_card("noise-spectrum", duration=2, sim={"noise_density": 50e-6}).results
    assert results["white_floor"] == pytest.approx(50e-6, rel=0.05)
    assert "no 1/f part" in results["finding"]
    assert "No mains line" in results["finding"]
    assert np.isnan([results["exponent"], results["mains_rms"]]).all()


def test_each_bias_has_its_own_floor_exponent_and_mains():
    sim = {"flicker": 0.02, "mains": 1e-9, "mains_frequency": 60}
    run = labrc.run("noise-spectrum", terminal="e2", bias=[0.0, 0.3], duration=4, seed=0, sim=sim)
    fits = run.table("fits")
    np.testing.assert_allclose(fits["white_floor"], 0.01 * np.hypot(fits["mean"], 10e-9) / np.sqrt(5e3), rtol=0.1)
    assert run.results["exponent"] == pytest.approx({"0 V": 1, "300 mV": 1}, abs=0.1)
    np.testing.assert_allclose(fits["mains_frequency"], 60, atol=0.5)


def test_the_filter_of_the_ni_9202_is_not_taken_for_1_over_f_noise():
    results = labrc.run("noise-spectrum", bench=cdaq.bench_file(), emulate=True, seed=0, duration=3).results
    assert np.isnan(results["exponent"])
    assert results["white_floor"] == pytest.approx(0.01 * 10e-9 / np.sqrt(5e3), rel=0.06)


@pytest.mark.parametrize(
    ("procedure", "parameters", "figure"),
    [("noise-spectrum", {"duration": 0.2}, "white_floor"), ("lock-in", {"frequencies": [400]}, "amplitude")],
)
def test_a_clipped_shot_gives_no_figures_and_says_so(procedure, parameters, figure):
    results = labrc.run(procedure, hold="e0=0.5", sim={"fault": "short"}, **parameters).results
    assert np.isnan(results[figure])
    assert results["flagged"] > 0
    assert "clipped" in results["finding"]


def test_the_lock_in_gives_the_amplitude_and_phase_of_a_resistor_and_capacitor():
    table = on_the_card("lock-in", frequencies="20,700", points=4, amplitude=0.5).table("response")
    theory = 1 / (1 + 2j * np.pi * table["frequency"] * 1e-3)
    np.testing.assert_allclose(table["amplitude"], 0.5 * np.abs(theory), rtol=0.01)
    np.testing.assert_allclose(table["phase"], np.angle(theory, deg=True), atol=1)


def test_nine_gradients_from_one_shot_agree_with_finite_differences():
    point = dict(zip(CONTROLS, np.linspace(-0.4, 0.4, 9).tolist(), strict=True)) | {"e0": 0.5, "e6": -0.5}
    steps = 0.0064 * np.vstack([np.eye(9, 11), -np.eye(9, 11)])
    with labrc.open_bench("sim-dnpu", sim={"noise": 0}) as bench:
        levels = dict(zip(point, (list(point.values()) + steps).T, strict=True))
        above, below = bench.play(labrc.plateaus(levels, read="e3"))["e3"].reshape(2, 9)
    differences = (above - below) / 0.0128
    settings = {"terminals": CONTROLS, "hold": point, "repeats": 1}
    run = labrc.run("lock-in", bench=cdaq.bench_file(), emulate=True, seed=0, **settings)
    assert (run.shots, list(run.results["gradient"])) == (1, CONTROLS)
    np.testing.assert_allclose(run.table("response")["gradient"], differences, atol=0.05 * np.abs(differences).max())


def test_shots_are_averaged_until_the_error_is_small_enough():
    run = on_the_card("lock-in", frequencies=[400], amplitude=0.005, precision=0.012)
    assert 1 < run.shots < 20
    assert run.results["gradient_error"] <= 0.012 * run.results["gain"]
    assert (
        "Average for longer" in on_the_card("lock-in", frequencies=[400], precision=1e-4, repeats=2).results["finding"]
    )


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"terminals": "e2", "frequencies": [400], "amplitude": 0.15}, "strong harmonics"),
        ({"terminals": "e2", "frequencies": [400], "sim": {"settling": 1e-3}}, "out of phase"),
        ({"terminals": "e2", "frequencies": [300]}, "mains"),
        ({"terminals": "e2", "frequencies": [400], "rate": 4000}, "shift the phase"),
        ({"frequencies": [400], "sim": {"fault": "open"}}, "nothing stands clear"),
        ({"tones": "e1=340,e2=400,e4=460"}, "third-order product"),
    ],
)
def test_the_lock_in_says_what_to_doubt(parameters, words):
    assert words in labrc.run("lock-in", duration=0.02, repeats=1, seed=0, **parameters).results["finding"]


def test_a_bias_from_another_instrument_is_held_around_the_shot():
    text = registry.read_toml("benches", "sim-dnpu").replace("[defaults]", '[defaults]\ninstrument = "daq"')
    text = text.replace("e2 = {}", 'e2 = { instrument = "smu" }') + '[instruments.smu]\ndriver = "simulated"'
    Path("two.toml").write_text(text, encoding="utf-8")
    run = labrc.run("noise-spectrum", bench="two.toml", terminal="e2", bias=[0.2, 0.4], duration=0.1)
    assert [shot.baseline for shot in run.iter_shots()] == [{"e2": 0.2}, {"e2": 0.4}]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("noise-spectrum --duration 0.001", "longer duration"),
        ("noise-spectrum --resolution 0.01", "record for longer"),
        ("noise-spectrum --bias 2", "outside the range"),
        ("noise-spectrum --terminal e0 --hold e0=0.1", "cannot be held too"),
        ("noise-spectrum --duration 1e9", "at most"),
        ("noise-spectrum --bench dnpu.toml --emulate --rate 7000", "nearest rate"),
        ("lock-in --tones e1=10,e2=20", "mixes 10 Hz + 10 Hz onto the tone of 'e2'"),
        ("lock-in --tones e1=10,e2=10", "of its own"),
        ("lock-in --terminals e1,e1", "once"),
        ("lock-in --amplitude 0.2 --hold e0=1", "would leave the range"),
        ("lock-in --amplitude 1 --frequencies 1000", "slew"),
        ("lock-in --frequencies 0", "above 0"),
        ("lock-in --frequencies 1e-9", "at most"),
        ("lock-in --bench dnpu.toml --emulate --frequencies 3000", "up to 2000 Hz"),
    ],
)
def test_mistakes_are_refused(cli, words, message):
    cdaq.bench_file()
    assert message in cli("run", *words.split(), status=2).stderr


def test_on_hardware_the_default_tone_is_no_larger_than_a_typed_bias():
    with pytest.raises(labrc.Refused, match="--amplitude"):
        Job("lock-in", {"bias": [0.001, 0.002]}, bench=cdaq.bench_file(), emulate=True)


@pytest.mark.parametrize("procedure", ["noise-spectrum", "lock-in"])
@pytest.mark.parametrize("template", ["daq", "dnpu", "memristor"])
def test_with_no_flags_the_shots_fit_the_instrument(procedure, template):
    Path("bench.toml").write_text(registry.read_toml("templates", template), encoding="utf-8")
    assert Job(procedure, bench="bench.toml", emulate=True).estimate.readings > 1000


def test_a_current_below_one_step_of_the_meter_calls_for_a_finer_range():
    Path("smu.toml").write_text(registry.read_toml("templates", "keithley2600"), encoding="utf-8")
    settings = {"bench": "smu.toml", "emulate": True, "seed": 0, "frequencies": [10], "amplitude": [1]}
    coarse = labrc.run("lock-in", **settings).results
    assert "--current-range" in coarse["finding"]
    assert "amplitude" not in coarse["finding"]
    assert np.isnan(coarse["gradient_error"])
    assert labrc.run("lock-in", current_range=1e-6, **settings).results["gradient"] == pytest.approx(1e-9, rel=0.2)


def test_a_settling_bias_is_not_called_1_over_f_noise():
    finding = on_the_card("noise-spectrum", duration=1, settle=0, bias=[1]).results["finding"]
    assert "drift" in finding
    assert "--settle" in finding
