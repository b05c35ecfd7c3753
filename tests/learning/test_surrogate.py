import io
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from labrc import Refused
from labrc.learning.brains_py import read_brains_py
from labrc.learning.checkpoint import OLD_TORCH_MAGIC
from labrc.learning.off_chip import with_standard_input_range
from labrc.learning.sampling import space_filling_points, wave_points
from labrc.learning.surrogate import ACTIVATIONS, SurrogateNetwork
from labrc.learning.surrogate_training import train_surrogate
from support.formants import small_network

VOLTS = np.random.default_rng(1).uniform(-0.7, 0.3, (20, 3))


def test_a_network_survives_its_file():
    network = small_network("Tanh")
    again = SurrogateNetwork.from_bytes(network.to_bytes(), "file")
    assert np.array_equal(again(VOLTS), network(VOLTS)) and np.array_equal(again.ranges, network.ranges)
    assert (again.inputs, again.outputs) == (network.inputs, network.outputs)
    with pytest.raises(Refused, match="not a surrogate's network"):
        SurrogateNetwork.from_bytes(network.to_bytes()[:500], "file")


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_torch_module_is_the_same_function_and_passes_gradients(activation):
    torch = pytest.importorskip("torch")
    network, volts = small_network(activation), torch.tensor(VOLTS, requires_grad=True)
    module = network.module(torch.float64)
    assert isinstance(module, torch.nn.Module)
    assert np.allclose(module(volts).detach(), network(VOLTS), rtol=1e-12, atol=0)
    module(volts).sum().backward()
    slope = (network(VOLTS + np.array([1e-7, 0, 0])) - network(VOLTS)).sum(axis=1) / 1e-7
    assert np.allclose(volts.grad[:, 0], slope, atol=1e-13)


def test_inputs_can_be_reordered_and_rescaled():
    standard = with_standard_input_range(small_network(), {"c": (-0.7, 0.3), "a": (-1.2, 0.6), "b": (0.0, 1.0)})
    assert np.allclose(standard([1.1, -1.1, 0.0]), small_network()([-1.2, 0.5, 0.3]), atol=1e-20)


@pytest.mark.parametrize(
    ("folder", "name", "nanoamperes"),
    [
        ("dnpu-surrogate-2019", "checkpoint3000_02-07-23h47m.pt", [-0.0621, -0.2219]),
        ("dnpu-surrogate-2020", "default_model.pt", [-0.1432, -1.1468]),
    ],
)
def test_the_surrogates_of_real_devices_give_their_known_currents(dataset, folder, name, nanoamperes):
    data = dataset(f"measured/{folder}/{name}").read_bytes()
    network, rails = read_brains_py(data, name)
    assert network.ranges.tolist() == [[-1.2, 0.6]] * 5 + [[-0.7, 0.3]] * 2 and rails.tolist() == [np.inf]
    assert 1e9 * network([np.zeros(7), network.ranges.mean(axis=1)]).ravel() == pytest.approx(nanoamperes, abs=1e-4)
    for length in range(0, len(data), len(data) // 40):
        with pytest.raises(Refused, match=name):
            read_brains_py(data[:length], name)


@pytest.mark.parametrize("zipped", [True, False])
def test_todays_layout_is_read_as_torch_would(zipped):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Hardtanh(), torch.nn.Linear(5, 2))
    state = {f"raw_model.{key}": tensor for key, tensor in model.state_dict().items()}
    state["raw_model.0.weight"] = state["raw_model.0.weight"].T.contiguous().T  # the same values, with other strides
    electrodes = {
        "activation_electrodes": {"voltage_ranges": np.array([[-1, -0.8, -0.9], [0.5, 0.4, 0.3]], np.float32).T},
        "output_electrodes": {"amplification": [28.5, -100], "clipping_value": np.array([[-114, 114], [-400, 300]])},
    }
    info = {"electrode_info": electrodes, "model_structure": {"activation": "hard-tanh"}}
    saved = {"model_state_dict": state, "info": info, "min_val_loss": np.float64(0.1), "train_losses": torch.ones(3)}
    torch.save(saved, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    network, rails = read_brains_py(file.getvalue(), "training_data.pt")
    expected = model(torch.tensor(VOLTS).float()).detach().numpy() * [28.5, -100]
    assert np.allclose(1e9 * network(VOLTS), expected, atol=1e-4)
    assert network.ranges.tolist() == [[-1, 0.5], [-0.8, 0.4], [-0.9, 0.3]]
    assert 1e9 * rails == pytest.approx([114, 300])

    torch.save(state, file := io.BytesIO())
    with pytest.raises(Refused, match="no `info`"):
        read_brains_py(file.getvalue(), "weights.pt")


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_a_model_file_runs_no_code():
    code = pickle.dumps({"info": MakesFolder()}, 2)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", code)
    for data in (file.getvalue(), OLD_TORCH_MAGIC + code, OLD_TORCH_MAGIC + 2 * pickle.dumps(1) + code):
        with pytest.raises(Refused, match="runs no code"):
            read_brains_py(data, "model.pt")
    assert not Path("made").exists()


def test_plateaus_fill_the_box_evenly_in_short_steps():
    places = np.vstack([space_filling_points(first, 2500, np.full(4, 0.1)) for first in (0, 2500)])
    counts = np.histogramdd(places, bins=3, range=[(-1, 1)] * 4)[0]
    assert counts.std() < 0.6 * np.sqrt(counts.mean())  # random points would scatter by the root
    assert (places.min(axis=0) == -1).all() and (places.max(axis=0) == 1).all()
    assert np.abs(np.diff(places, axis=0)).max(axis=1).mean() < 0.4  # 1.2 in random order


def test_waves_have_the_frequencies_of_brains_py():
    rising = np.diff(np.sign(wave_points(100_000, np.zeros(3), "triangle")), axis=0) > 0
    assert rising.sum(axis=0) == pytest.approx(100 * np.sqrt([2, 3, 5]), abs=1)


def test_the_error_is_that_of_points_that_training_never_saw():
    pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    volts = np.tile(rng.uniform(-1, 1, (600, 8)), (2, 1))  # every point twice
    learnable, random = volts[:, 0] * 1e-8, np.tile(rng.normal(0, 1e-8, 600), 2)
    amperes = np.column_stack([learnable, random]) + rng.normal(0, 1e-10, (1200, 2))
    trained = train_surrogate(volts, amperes, tuple("abcdefgh"), ("x", "y"), epochs=100)
    assert (trained.points, len(trained.measured)) == (540, 60)
    assert trained.network.errors[0] < 2e-9 and trained.network.errors[1] > 8e-9
    assert trained.noise(np.zeros(2)) == pytest.approx(1e-10, rel=0.4)
