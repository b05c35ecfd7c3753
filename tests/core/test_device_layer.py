"""The bench as a layer of a PyTorch network."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import Refused, registry
from labrc.hardware.emulation import read_trace
from labrc.learning import SurrogateNetwork

torch = pytest.importorskip("torch")
X = np.random.default_rng(0).uniform(-0.9, 0.9, (6, 4)).astype(np.float32)
TWO = {"inputs": ["a_e0", "a_e4", "b_e0", "b_e4"], "outputs": ["a_e2", "b_e2"]}


def quiet(bench="sim-dnpu-network", **settings):
    return labrc.connect(bench, sim={"noise": 0}, **settings)


def gradients(layer, x):
    x = torch.tensor(x, requires_grad=True)
    (layer(x) * torch.tensor([1.0, -2.0])[: len(layer.outputs)]).sum().backward()
    return np.concatenate([x.grad.numpy().ravel(), layer.levels.grad.numpy()])


def central_differences(bench, layer, x, step=0.01):
    device = labrc.DeviceFunction(bench, layer.inputs, layer.outputs, layer.controls, reference_interval=None)
    rows = np.hstack([x, np.tile(list(layer.control_levels.values()), (len(x), 1))])
    weights, moves = np.array([1.0, -2.0])[: len(layer.outputs)], step * np.eye(rows.shape[1])
    slopes = (
        np.column_stack([(device.measure(rows + d) - device.measure(rows - d)) @ weights for d in moves]) / 2 / step
    )
    return 1e9 * np.concatenate([slopes[:, : x.shape[1]].ravel(), slopes[:, x.shape[1] :].sum(axis=0)])


def linear_twin(inputs, output, slopes):
    layers = ((np.array([slopes]) * 1e-9, np.zeros(1)),)
    return SurrogateNetwork(layers, tuple(inputs), (output,), np.tile([-1.0, 1.0], (len(inputs), 1)))


@pytest.mark.parametrize("backward", ["perturb", "homodyne"])
def test_measured_gradients_of_two_devices_agree_with_central_differences_and_take_one_shot(backward):
    with quiet() as bench:
        layer = labrc.DeviceLayer(bench, **TWO, backward=backward, unit="nA", step=0.004)
        found = gradients(layer, X)
        assert bench.run.shots == 1 and (backward == "homodyne" or bench.run.readings == len(X) * (1 + 7))
        expected = central_differences(bench, layer, X)
    assert np.abs(found - expected).max() < 0.05 * np.abs(expected).max()


def test_the_forward_pass_is_the_measurement_and_costs_no_more_without_gradients():
    with quiet() as bench, torch.no_grad():
        layer = labrc.DeviceLayer(bench, ["a_e0", "a_e4"], ["a_e1"], ["a_e2"], initial={"a_e1": 0.25})
        currents = layer(torch.tensor(X.reshape(3, 4, 2), dtype=torch.float64))
        assert currents.shape == (3, 4, 1) and bench.run.readings == 12
        levels = {"a_e0": X.reshape(-1, 2)[:, 0], "a_e4": X.reshape(-1, 2)[:, 1], "a_e1": 0.25}
        np.testing.assert_allclose(currents.ravel(), bench.play(labrc.Stimulus(levels, read="a_e2"))["a_e2"], rtol=1e-6)


def test_a_twin_gives_the_gradient_and_the_bench_the_values():
    twin = linear_twin(["in0", "in1", "in2"], "out", [1.0, 2.0, 3.0])
    names = {"in0": "a_e4", "in1": "a_e0", "in2": "a_e1", "out": "a_e2"}
    with quiet() as bench:
        layer = labrc.DeviceLayer(bench, ["a_e0", "a_e4"], ["a_e1"], ["a_e2"], twin, twin_names=names, unit="nA")
        assert gradients(layer, X[:, :2]) == pytest.approx([*[2.0, 1.0] * len(X), 3.0 * len(X)])
        assert bench.run.readings == len(X)
        with pytest.raises(Refused, match="knows nothing of 'a_e3'"):
            labrc.DeviceLayer(bench, ["a_e0", "a_e4"], ["a_e1", "a_e3"], ["a_e2"], twin, twin_names=names)


@pytest.mark.parametrize("backward", ["perturb", "homodyne"])
def test_no_optimiser_and_no_input_takes_a_level_out_of_its_limits_on_the_emulated_card(backward):
    Path("dnpu.toml").write_text(registry.read_toml("templates", "dnpu"), encoding="utf-8")
    with labrc.connect("dnpu.toml", emulate=True) as bench:
        layer = labrc.DeviceLayer(
            bench, ["e0", "e6"], ["e1", "e2"], ["e3"], backward, unit="nA", ranges={"e1": (0, 0.5)}
        )
        optimiser = torch.optim.SGD(layer.parameters(), 1e6)
        for _ in range(3):
            layer(torch.tensor(5 * X[:3, :2])).sum().backward()
            optimiser.step()
        assert layer.clamped and layer.control_levels["e1"] in (0, 0.5)
    trace = read_trace("dnpu.toml")
    assert trace.violations(bench.terminals) == [] and -1e-3 <= trace["e1"][1].min() <= trace["e1"][1].max() <= 0.501


def xor_training(bench, rate=0.1):
    x, labels = torch.tensor([[-1.0, -1], [-1, 1], [1, -1], [1, 1]]).repeat(2, 1), torch.tensor([0.0, 1, 1, 0] * 2)
    first = labrc.DeviceLayer(bench, TWO["inputs"], outputs=TWO["outputs"], unit="nA")
    last = labrc.DeviceLayer(bench, ["c_e0", "c_e4"], outputs=["c_e2"], unit="nA")
    nn, losses = torch.nn, []
    model = nn.Sequential(first, nn.BatchNorm1d(2, affine=False), nn.Tanh(), last, nn.BatchNorm1d(1), nn.Flatten(0))
    optimiser = torch.optim.Adam(model.parameters(), rate)
    for _ in range(40):
        optimiser.zero_grad()
        (loss := nn.functional.binary_cross_entropy_with_logits(model(x.repeat(1, 2)), labels)).backward()
        optimiser.step()
        losses.append(loss.item())
    return losses, model


def test_composed_layers_learn_and_their_training_replays():
    with labrc.connect("sim-dnpu-network", seed=1, out="training.h5") as bench:
        losses, model = xor_training(bench)
    assert min(losses) < np.log(2) < losses[0] and bench.run.shots == 2 * 40  # a guess has a loss of log 2
    with labrc.recorded_bench("training.h5") as recording:
        again, twin = xor_training(recording)
    assert again == losses and twin[0].control_levels == model[0].control_levels
    with pytest.raises(labrc.Diverged, match="Shot 2 differs"), labrc.recorded_bench("training.h5") as recording:
        xor_training(recording, rate=0.2)


def test_a_copy_shares_the_bench_and_only_the_state_can_be_saved():
    with quiet() as bench:
        layer = labrc.DeviceLayer(bench, **TWO)
        other = copy.deepcopy(layer)
        layer.levels.data += 0.1
        assert other.control_levels != layer.control_levels and other(torch.tensor(X)).shape == (6, 2)
        other.load_state_dict(pickle.loads(pickle.dumps(layer.state_dict())))
        assert other.control_levels == layer.control_levels
        with pytest.raises(Refused, match="state_dict"):
            pickle.dumps(layer)


@pytest.mark.parametrize(
    ("settings", "x", "message"),
    [
        ({"backward": "perturbation"}, X, '"perturb", "homodyne"'),
        ({"unit": "mV"}, X, "such as 'nA'"),
        ({"initial": {"a_e1": 2.0}}, X, "cannot start at 2 V"),
        ({"controls": ["a_e0"]}, X, "named twice"),
        ({}, X[:, :3], "last axis"),
        ({}, X * np.nan, "nothing was applied"),
    ],
)
def test_mistakes_are_refused_before_any_shot(settings, x, message):
    with quiet() as bench, pytest.raises(Refused, match=message):
        labrc.DeviceLayer(bench, **TWO | settings)(torch.tensor(x))
    assert bench.run.shots == 0


def test_saved_levels_do_not_load_onto_other_electrodes():
    with quiet("sim-dnpu") as bench:
        saved, same, other = (
            torch.nn.Sequential(labrc.DeviceLayer(bench, ["e0"], controls, ["e3"], seed=seed))
            for seed, controls in enumerate(["e1,e2", "e1,e2", "e2,e4"])
        )
        state, before = {key: value.clone() for key, value in saved.state_dict().items()}, other[0].control_levels
        with pytest.raises(Refused, match="saved for the controls e1, e2"):
            other.load_state_dict(state)
        assert other[0].control_levels == before
        same.load_state_dict(state)
        assert same[0].control_levels == saved[0].control_levels


def test_homodyne_starts_its_reference_shots():
    with quiet("sim-dnpu") as bench:
        layer = labrc.DeviceLayer(bench, ["e0", "e6"], outputs=["e3"], backward="homodyne", reference_interval=0.01)
        assert layer(torch.zeros(2, 2)).shape == (2, 1)
    assert bench.run.shots == 3
