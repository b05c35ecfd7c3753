import numpy as np
import pytest

from labrc import Refused
from labrc_sim.specimen import Specimen

VOLTS = np.random.default_rng(0).uniform(-2, 2, (60, 3))


def specimen(**settings):
    return Specimen({"model": "nanowire", "noise": 0, "sigma": 0, **settings}, 0)


def states(network, volts=VOLTS, seconds=1e-3, **others):
    levels = {f"in{number}": column for number, column in enumerate(volts.T)} | others
    return network.drive(levels, np.full(len(volts), seconds), np.ones(len(volts), bool), ["nodes"])[1]["nodes"]


def matrix(network):
    net, weights = network.device.network, np.zeros((100, 100))
    weights[tuple(net.links)] = net.weights
    return weights


@pytest.mark.parametrize("weights", ["normal", "uniform", "identical"])
@pytest.mark.parametrize("transfer", ["tanh", "linear"])
def test_it_follows_its_equation(weights, transfer):
    network = specimen(weights=weights, transfer=transfer, variable_gain=True, radius=0.9, input_density=0.5)
    net, recurrent, x, expected = network.device.network, matrix(network), np.zeros(100), []
    for row in VOLTS:
        total = net.gains * (recurrent @ x + row @ net.input_weights[:3])
        expected.append(x := np.tanh(total) if transfer == "tanh" else np.clip(total, -1, 1))
    np.testing.assert_allclose(states(network), expected, atol=1e-13)
    assert np.abs(np.linalg.eigvals(recurrent)).max() == pytest.approx(0.9, rel=1e-5)
    assert (np.mean(recurrent != 0), np.mean(net.input_weights != 0)) == pytest.approx((0.1, 0.5), rel=0.1)


def test_its_states_are_those_of_reservoirpy():
    nodes, network = pytest.importorskip("reservoirpy.nodes"), specimen()
    peer = nodes.Reservoir(W=matrix(network), Win=network.device.network.input_weights[:3].T, bias=0.0)
    np.testing.assert_allclose(states(network), peer.run(VOLTS), atol=1e-14)


@pytest.mark.parametrize("count", [1, 3])
def test_temporal_noise_is_on_so_many_weights_and_does_not_add_up(count):
    network = specimen(sigma=0.1, noisy_weights=count, input_scale=0.1)
    noisy, inputs = states(network), network.device.network.input_weights[:3]
    extra = np.arctanh(noisy[1:]) - noisy[:-1] @ matrix(network).T - VOLTS[1:] @ inputs
    assert np.median((np.abs(extra) > 1e-9).sum(axis=1)) == (np.abs(extra) > 1e-9).sum(axis=1).max() == count


@pytest.mark.parametrize(("choice", "fewest", "most"), [("once", 1, 1), ("each_update", 20, 59)])
def test_the_noisy_weight_is_chosen_once_or_at_each_update(choice, fewest, most):
    network = specimen(sigma=0.1, noisy_choice=choice, input_scale=0.1)
    noisy, inputs = states(network), network.device.network.input_weights[:3]
    extra = np.arctanh(noisy[1:]) - noisy[:-1] @ matrix(network).T - VOLTS[1:] @ inputs
    assert fewest <= (np.abs(extra) > 1e-9).any(axis=0).sum() <= most


def test_a_long_step_is_many_updates():
    assert (states(specimen(), seconds=3e-3) == states(specimen(), np.repeat(VOLTS, 3, axis=0))[2::3]).all()


def test_nodes_die_at_their_bench_second_and_at_each_kill_pulse():
    kill = np.isin(np.arange(60), [40, 41, 50]) * 1.0
    silent = (states(specimen(dead=20, dead_at=0.0305), kill=kill) == 0).sum(axis=1)
    assert silent.tolist() == [0] * 30 + [20] * 10 + [21] * 10 + [22] * 10


def test_output_density_leaves_nodes_unread():
    assert states(specimen(output_density=0.3)).any(axis=0).sum() == 30


def test_more_dead_nodes_than_nodes_are_refused():
    with pytest.raises(Refused, match="more than the 100 nodes"):
        specimen(dead=101)
