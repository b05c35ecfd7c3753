import numpy as np
import pytest

from labrc.learning.perceptron import LabelledExamples, PerceptronCalibration, PerceptronNetwork, sigmoid
from labrc.learning.weight_targets import WeightReach, learn_weight_target

NETWORK = PerceptronNetwork(np.full(3, 4.5), 0.5)
CORNERS = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
XOR = LabelledExamples(CORNERS, np.array([0.0, 1, 1, 0]))


def reach(present, low=-18.0, high=18.0):
    present = np.array(present, float)
    return WeightReach(
        present, np.broadcast_to(low, 6), np.broadcast_to(high, 6), lambda w: 10 * np.abs(w - present).sum(-1)
    )


def test_back_propagation_matches_finite_differences():
    rng = np.random.default_rng(0)
    weights, inputs = rng.uniform(2, 7, 6), rng.random((5, 2))
    hidden, drive = NETWORK.forward(weights, inputs)
    gradient = NETWORK.backward(weights, inputs, hidden, NETWORK.slope(sigmoid(drive)), NETWORK.slope(hidden))
    up, down = (NETWORK.outputs(weights + step * np.eye(6), inputs).mean(axis=1) for step in (1e-6, -1e-6))
    assert gradient == pytest.approx((up - down) / 2e-6, abs=1e-6)


@pytest.mark.parametrize("present", [[7, 7, 3, 3, 9, -9], [3, 3, 7, 7, -9, 9], [7, -7, -7, 7, 9, 9]])
def test_it_picks_the_solution_nearest_to_the_present_weights(present):
    target = learn_weight_target(NETWORK, XOR, reach(present), np.random.default_rng(0))
    assert target.right == 1
    assert np.abs(target.weights - present).max() < 2.5


def test_a_stuck_weight_is_worked_around():
    low, high = np.full(6, -18.0), np.full(6, 18.0)
    low[0] = high[0] = -6.0
    target = learn_weight_target(NETWORK, XOR, reach([-6, 7, 3, 3, 9, -9], low, high), np.random.default_rng(0))
    assert (target.right, target.weights[0]) == (1, -6)


def test_what_cannot_be_learned_is_not_claimed():
    nand = LabelledExamples(CORNERS, np.array([1.0, 1, 1, 0]))
    assert learn_weight_target(NETWORK, nand, reach(np.zeros(6)), np.random.default_rng(0)).right == 0.75


def test_calibration_finds_the_gain_and_thresholds_that_explain_the_outputs():
    rng, true = np.random.default_rng(0), PerceptronNetwork(np.array([4.1, 4.9, 4.4]), 0.5, gain=0.6)
    calibration, weights, inputs = (
        PerceptronCalibration(NETWORK),
        np.array([11, 11, 6, 6, 14, -14.0]),
        rng.random((60, 2)),
    )
    hidden, drive = true.forward(weights, inputs)
    calibration.update(weights, np.full(6, 0.05), inputs, np.vstack([hidden, sigmoid(drive)]).T, 0.01)
    assert calibration.network.gain == pytest.approx(0.6, abs=0.02)
    assert calibration.network.thresholds == pytest.approx(true.thresholds, abs=0.15)
