"""The bench as a function of arrays."""

import numpy as np
import pytest

import labrc
from labrc.tuning import DeviceFunction

X = np.array([[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0], [0.2, 0.3]])


def test_a_population_is_one_shuffled_shot_and_comes_back_in_order():
    with labrc.connect("sim-dnpu", sim={"noise": 0}, seed=1) as bench:
        device = DeviceFunction(bench, ["e0", "e6"], "e3")
        settings = np.random.default_rng(0).uniform(*device.bounds.T, (3, 9)) / 2
        currents = device(X, settings)
        one_by_one = [
            bench.play(labrc.plateaus(dict(zip(device.spans, [*X.T, *row], strict=True)), read="e3"))["e3"]
            for row in settings
        ]
        np.testing.assert_allclose(currents, one_by_one, rtol=1e-4)
        np.testing.assert_allclose(device(X, settings[1]), one_by_one[1], rtol=1e-4)
        rows = np.hstack([X, np.tile(settings[2], (5, 1))])
        np.testing.assert_allclose(device.measure(rows), one_by_one[2], rtol=1e-4)
    _, population, *_ = bench.run.iter_shots()
    assert len(population.stimulus) == 15
    assert not np.array_equal(population.stimulus["e0"], np.tile(X[:, 0], 3))
    assert device.readings == 128 + 15 + 5 + 5


def test_held_terminals_are_no_controls_and_the_noise_is_known():
    with labrc.open_bench("sim-dnpu", wiring="tuneable") as bench:
        bench.hold(e7=0.3)
        device = DeviceFunction(bench, "e0,e6", ["e2", "e3"])
        currents = device(np.tile(X[3], (400, 1)), {"e1": 0.5})
    assert (device.controls, currents.shape) == (("e1",), (400, 2))
    np.testing.assert_allclose(device.noise(currents.mean(axis=0)), currents.std(axis=0), rtol=0.4)


def test_a_device_that_changes_is_noticed_and_left_at_rest():
    with labrc.open_bench("sim-dnpu", sim={"fault": "ohmic@3"}) as bench:
        bench.hold(e1=0.2)
        device = DeviceFunction(bench, ["e0", "e6"], "e3", reference_interval=1.0, shot_readings=200)
        with pytest.raises(labrc.DeviceChanged, match="has changed"):
            device(np.tile(X, (400, 1)))
        assert not bench.baseline
        assert bench.seconds < 6
    assert device.drift[-1]["change"] > 0.2


@pytest.mark.parametrize(
    ("x", "controls", "cause"),
    [
        (2 * X, None, "Scale x"),
        (X, np.full(9, 1.2), "Keep the controls"),
        (X, np.zeros(8), "rows of 9 numbers"),
        (X.T, None, "rows of 2 numbers"),
        (X * [1, np.nan], None, "NaN"),
        (X, {"e3": 0.1}, "control"),
    ],
)
def test_bad_arrays_are_refused_before_any_level_is_applied(x, controls, cause):
    with labrc.open_bench("sim-dnpu") as bench:
        with pytest.raises(labrc.Refused, match=cause):
            DeviceFunction(bench, ["e0", "e6"], "e3")(x, controls)
        assert bench.seconds == 0


def test_pandas_labels_are_matched_by_name():
    pd = pytest.importorskip("pandas")
    with labrc.connect("sim-dnpu", sim={"noise": 0}, seed=1) as bench:
        device = DeviceFunction(bench, ["e0", "e6"], "e3")
        setting = pd.Series(np.linspace(-0.4, 0.4, 9), device.controls)
        table, expected = pd.DataFrame(X, columns=["e0", "e6"]), device(X, setting.to_numpy())
        np.testing.assert_allclose(device(table[["e6", "e0"]], setting[::-1]), expected, rtol=1e-4)
        np.testing.assert_allclose(device(X, pd.DataFrame([setting[::-1]]))[0], expected, rtol=1e-4)
        with pytest.raises(labrc.Refused, match="should be e0, e6"):
            device(table.rename(columns={"e0": "e1"}))
        with pytest.raises(labrc.Refused, match="e0"):
            device(X, setting.rename({"e1": "e0"}))


def test_outputs_with_commas_between_them_are_all_given():
    with labrc.open_bench("sim-dnpu-network") as bench:
        assert DeviceFunction(bench, "a_e0,b_e0", "a_e2,b_e2")(X).shape == (5, 2)


def test_a_reference_check_measures_on_an_idle_bench_too_and_replays():
    def script(bench, lift_probes):
        device = DeviceFunction(bench, "e0", "e3")
        device.check_reference()
        assert len(device.drift) == 1
        lift_probes(True)
        with pytest.raises(labrc.DeviceChanged):
            device.check_reference()

    with labrc.connect("sim-dnpu", seed=1, out="run.h5") as bench:
        script(bench, bench.rack.lift_probes)
    with labrc.recorded_bench("run.h5") as bench:
        script(bench, lambda lifted: None)


def test_reference_shots_keep_to_a_range_that_leaves_out_rest():
    with labrc.connect("sim-dnpu") as bench:
        DeviceFunction(bench, "e0", "e3", ranges={"e1": (0.5, 1.0)}).check_reference()
    assert bench.run.shot(0).stimulus["e1"].min() == 0.5
