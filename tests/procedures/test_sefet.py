import gzip
import struct
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import Refused
from labrc.analysis import analyse_transfer, fit_decay
from labrc.learning.mnist import FILES
from labrc.procedure.job import Job
from labrc_procedures.sefet.schemes import Scheme
from labrc_procedures.sefet.separation import beats_guessing, depends_on_word, separation
from support.sefet import assert_safe, bench_file

SMALL = {"seed": 1, "train_images": 400, "test_images": 200, "recordings": 4}


def test_a_pulse_stream_keeps_and_marks_its_readings_in_compliance():
    free = labrc.run("pulse-stream", seed=1, words="1111", repeats=1).table("currents")["current"]
    limit = np.abs(free).mean()
    table = labrc.run("pulse-stream", seed=1, words="1111", repeats=1, compliance=limit).table("currents")
    assert list(table["in_compliance"]) == [False, False, True, True]
    assert np.abs(table["current"][2:]) == pytest.approx(limit, rel=0.05)


def test_reading_after_every_pulse_separates_more_words_than_reading_last():
    every, last = (labrc.run("pulse-stream", seed=1, reads=reads) for reads in ("all", "last"))
    assert (every.results["separable_states"], every.results["word_accuracy"]) == (16, 1)
    assert (every.results["control_accuracy"], every.results["beats_control"]) == (1 / 16, True)
    assert 8 <= last.results["separable_states"] < 16
    assert set(last.table("currents")["pulse"]) == {4}
    orders = np.reshape(every.table("resets")["word"], (5, 16))
    assert all(len(set(order)) == 16 for order in orders) and len(set(map(tuple, orders))) == 5


def test_a_resistor_has_one_state_no_decay_and_no_threshold():
    results = {}
    for procedure in ("pulse-stream", "retention", "transfer"):
        results |= labrc.run(procedure, seed=2, sim={"fault": "ohmic"}).results
    assert (results["separable_states"], results["beats_control"]) == (1, False)
    assert not any(np.isfinite(results[name] or np.nan) for name in ("reset_residue", "decay_seconds", "threshold"))


def test_read_pulses_leave_the_drain_at_rest_between_them_so_the_state_fades_sooner():
    run = labrc.run("retention", seed=1, read_voltages="-1", read_width=1, interval=2.5)
    decay = run.shot(1).stimulus
    assert (list(decay["drain"][-4:]), list(decay.duration[-4:])) == ([0, -1, 0, -1], [1.5, 1, 1.5, 1])
    assert run.results["decay_seconds"] == pytest.approx(1 / (0.4 / 11 + 0.6 / 5.4), rel=0.03)


def test_a_weak_reset_shows_as_residue():
    assert labrc.run("pulse-stream", seed=1, repeats=2, reset_voltage=-1).results["reset_residue"] > 0.4


def test_words_may_differ_in_length_and_short_ones_share_a_shot():
    run = labrc.run("pulse-stream", seed=1, words="1,011,11", width=0.5, gap=0.1, repeats=4, one=4)
    assert run.shots == 1 + 3
    assert list(run.table("states")["pulse"]) == [1, 1, 2, 3, 1, 2]


def test_one_terminal_may_be_both_pulsed_and_read():
    run = labrc.run("pulse-stream", words="10", repeats=1, gate_terminal="drain", one=2, reset_voltage=-2, seed=1)
    assert {name: list(levels) for name, levels in run.shot(1).stimulus.levels.items()} == {
        "drain": [2, -1, 0, -1, -2, -1]
    }


@pytest.mark.parametrize(
    ("procedure", "parameters", "cause"),
    [
        ("pulse-stream", {"bits": 40}, "fewer bits"),
        ("pulse-stream", {"repeats": 10**9}, "fewer repeats"),
        ("pulse-stream", {"words": "012"}, "not a binary word"),
        ("pulse-stream", {"one": 3000}, "outside the range"),
        ("pulse-stream", {"words": "11,1", "zero": 30}, "outside the range"),
        ("pulse-stream", {"read_voltage": 0}, "No current flows"),
        ("pulse-stream", {"gate_terminal": "gaet"}, "Did you mean 'gate'"),
        ("transfer", {"gate_voltages": "0.0,9.0"}, "outside the range"),
        ("transfer", {"gate_terminal": "drain"}, "iv-sweep"),
        ("pulse-train", {"frequencies": "0"}, "in hertz"),
        ("pulse-train", {"count": 10**9}, "at most"),
        ("retention", {"duration": 1e9, "interval": 1e-3}, "at most"),
        ("retention", {"read_width": 1}, "does not fit"),
        ("sefet-mnist", {"one": "2.0,3.0"}, "one for each"),
        ("sefet-mnist", {"reset_width": 0}, "starts from a reset"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(procedure, parameters, cause):
    with pytest.raises(Refused, match=cause):
        Job(procedure, parameters)


def test_separation_counts_states_under_noise_that_grows_with_the_current():
    levels = np.array([1, 1.2, 10, 10.2, 20, 30])[:, None, None]
    readings = levels * np.random.default_rng(0).normal(1, 0.02, (6, 40, 1))
    assert separation(readings)[0] == 5
    readings[5, 0] = np.nan
    assert separation(readings)[0] == 4


@pytest.mark.parametrize("polarity", [1, -1])
def test_the_figures_of_a_known_transfer_curve(polarity):
    gate = np.r_[np.linspace(-1, 4, 101), np.linspace(4, -1, 101)[1:]]
    current = 1e-8 + 1e-5 * np.clip(gate - np.where(np.arange(201) < 101, 1.5, 1.0), 0, 2)
    expected = {
        "threshold": 1.5 * polarity,
        "transconductance": 1e-5,
        "on_off_ratio": 2001,
        "hysteresis": 0.5 * polarity,
    }
    figures = analyse_transfer(polarity * gate, polarity * current).results
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


def test_the_figures_of_a_measured_p_type_transistor(dataset):
    path = dataset("measured/oect-uw/full_device/03/uc3_400um_kpf6_transfer_0.txt")
    gate, current = np.loadtxt(path, skiprows=1, max_rows=73, usecols=(0, 1), unpack=True)
    figures = analyse_transfer(gate, current).results
    assert figures["threshold"] == pytest.approx(-0.72, abs=0.02)
    assert figures["transconductance"] == pytest.approx(3.8e-3, rel=0.1), "its stray first point would treble this"
    assert figures["on_off_ratio"] > 100


def test_the_uncertainty_of_a_decay_is_its_scatter():
    time, rng = np.arange(1, 101) / 2, np.random.default_rng(0)
    fits = np.array([fit_decay(time, (1 + 100 * np.exp(-time / 11)) * rng.normal(1, 0.03, 100)) for _ in range(60)])
    assert fits[:, 0].mean() == pytest.approx(11, rel=0.005)
    assert fits[:, 0].std() == pytest.approx(fits[:, 1].mean(), rel=0.3)


@pytest.mark.parametrize("procedure", ["transfer", "pulse-train", "retention", "pulse-stream"])
def test_on_the_emulator_it_gives_the_simulated_results_in_the_estimated_time(procedure):
    quick = labrc.registry.load("procedures", procedure).quick | {"seed": 1, "sim": {"noise": 0}}
    quick |= {"transfer": {"points": 41}, "pulse-train": {"frequencies": "0.3"}}.get(procedure, {})
    real, ideal = labrc.run(procedure, bench=bench_file(), emulate=True, **quick), labrc.run(procedure, **quick)
    for name, value in ideal.results.items():
        if name.startswith("steepest_gate"):  # a straight stretch is equally steep all along
            continue
        close = {"rel": 0.05, "abs": 1e-3 * name.endswith("uncertainty"), "nan_ok": True}
        assert real.results[name] == (value if isinstance(value, str) else pytest.approx(value, **close))
    assert real.bench_seconds == pytest.approx(real.facts["planned"]["seconds"], rel=0.1)
    assert_safe()


def test_a_resume_probes_the_cables_resets_the_device_and_repeats_only_the_cut_word():
    bench, words = bench_file(), {"words": "1111,0101,0011", "repeats": 1}
    with pytest.raises(labrc.InstrumentError):
        labrc.run("pulse-stream", bench=bench, emulate=True, out="cut.h5", sim={"inject": "drop@34"}, **words)
    cut, whole = labrc.open_run("cut.h5").shot(4), labrc.resume("cut.h5", bench=bench)
    assert len(whole.table("resets")["word"]) == 3
    played = [list(shot.stimulus["gate"]) for shot in whole.iter_shots()]
    assert played[4:] == [list(cut.stimulus["gate"]), played[0], [-3], list(cut.stimulus["gate"])]


def test_patches_beat_the_control_and_a_resistor_scores_by_chance(dataset, caplog):
    dataset("mnist")
    run, dead = (labrc.run("sefet-mnist", sim={"fault": fault}, **SMALL) for fault in ("none", "ohmic"))
    assert run.results["accuracy"] > run.results["control_accuracy"] + 0.03
    assert (run.results["beats_control"], dead.results["beats_control"]) == (True, False)
    assert run.results["stream_deviation"] < 0.06
    assert run.table("answers")["count"].sum() == 200
    answers = dead.table("answers")
    assert len(set(answers["predicted"][answers["count"] > 0])) == 1, "noise alone must name no digit"
    assert caplog.text.count("reads the same for all") == 2, "early, and at the end"


def test_no_recording_serves_both_training_and_test(dataset, monkeypatch):
    dataset("mnist")
    calls, features = [], Scheme.features
    monkeypatch.setattr(Scheme, "features", lambda self, *given: calls.append(given) or features(self, *given))
    patterns = labrc.run("sefet-mnist", **SMALL | {"scheme": "rows4"}).table("patterns")
    train, test = (set(patterns["conductance"][np.array(patterns["use"]) == use]) for use in ("train", "test"))
    used = [(len(images), set(table.ravel()), set(like.ravel())) for images, table, like, _ in calls]
    assert used == [(400, train, train), (200, test, train)]
    assert not train & test


def test_noise_does_not_pass_for_a_dependence_on_the_word():
    noise = np.random.default_rng(0).normal(1, 0.02, (200, 16, 18, 4))
    assert not any(map(depends_on_word, noise)) and not depends_on_word(np.full((16, 2, 4), 0.1))
    assert all(map(depends_on_word, noise + 0.02 * (np.arange(16) % 2)[:, None, None]))


def test_lucky_guesses_do_not_beat_a_resistor():
    noise = np.random.default_rng(0).normal(1, 0.02, (300, 4, 2, 2))
    accuracies = [separation(readings)[1] for readings in noise]
    assert max(accuracies) > 0.7
    assert not any(map(beats_guessing, noise, accuracies))


def test_patches_take_under_an_hour_of_bench_time():
    assert Job("sefet-mnist", bench=bench_file()).estimate.seconds < 3600


def test_three_devices_are_mounted_in_turn_each_with_its_own_voltage(dataset):
    dataset("mnist")
    options = SMALL | {"scheme": "rows3", "one": "2.5,3,3.5", "recordings": 2, "reads": "last", "folds": 2}
    options |= {"width": 0.5, "gap": 0.1}
    run = labrc.run("sefet-mnist", bench=bench_file(), emulate=True, **options)
    assert [event.kind for event in run.events].count("mount") == 2
    peaks = [shot.stimulus["gate"].max() for shot in run.iter_shots()]
    assert list(dict.fromkeys(peak for peak in peaks if peak > 0.1)) == [2.5, 3, 3.5]
    assert peaks.count(0.1) == 3, "the cables are probed for each device"
    assert run.table("answers")["count"].sum() == 600
    assert run.results["accuracy"] == pytest.approx(np.mean(run.results["fold_accuracies"]))
    means = run.table("means")
    for device, name in enumerate(("digit", "digit_2", "digit_3"), 1):
        largest = means["conductance"][means["device"] == device].max()
        assert run.table(name)["conductance"].max() == pytest.approx(largest, rel=0.1), "each device draws its own"
    assert_safe()


@pytest.mark.parametrize(("fault", "cause"), [("open@120", "No current flows through device 2"), ("short", "a short")])
def test_a_bad_contact_is_found_before_its_patterns_are_recorded(dataset, fault, cause):
    dataset("mnist")
    with pytest.raises(labrc.LabrcError, match=cause):
        labrc.run("sefet-mnist", sim={"fault": fault}, **SMALL | {"scheme": "rows3", "recordings": 2})


@pytest.mark.parametrize(
    "content",
    [b"", b"not gzip", gzip.compress(struct.pack(">4I", 2051, 500, 28, 28) + bytes(99)), gzip.compress(bytes(99))],
    ids=len,
)
def test_a_file_that_is_not_mnist_is_refused(content):
    for name in FILES:
        Path(name).write_bytes(content)
    with pytest.raises(Refused, match="not the gzipped MNIST file"):
        labrc.run("sefet-mnist", data=".")


def test_a_sweep_that_is_cut_short_leaves_its_readings_in_the_table():
    with pytest.raises(labrc.InstrumentError):
        labrc.run("transfer", bench=bench_file(), emulate=True, out="cut.h5", sim={"inject": "drop@6.7"})
    run = labrc.open_run("cut.h5")
    *_, sweep = run.iter_shots()
    assert not sweep.complete
    assert len(run.table("transfer")["current"]) == len(sweep.response.time) > 30
    assert sweep.response.start + sweep.response.time[-1] == pytest.approx(6.7, abs=0.2), "up to the drop"


def test_a_leak_during_the_pulses_is_reported(caplog):
    sim = {"leakage": 2e-6, "noise": 0}
    results = labrc.run("pulse-stream", bench=bench_file(), emulate=True, sim=sim, words="1", repeats=1).results
    assert (results["gate_leakage"], results["peak_leakage"]) == pytest.approx((1e-6, 6e-6), rel=0.01)
    assert "crossed" not in caplog.text
