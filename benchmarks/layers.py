"""Simulated DNPUs trained through `labrc.DeviceLayer` on rings.

python benchmarks/layers.py [network|twin] [FIRST_SEED LAST_SEED]

network: the 2-2-1 network of five DNPUs on a ring with a gap of 0.1, beside the best of the same five by itself. Each
         starts from the best of several trainings on twins, and is then trained on the bench, through those twins.
twin:    one DNPU trained through a twin that is 10 % off, beside that twin's off-chip solution.

Each seed is another set of devices and another ring. Accuracy is of 1,000 fresh points, measured once after training.
The settings were chosen on seeds 0 to 3.
"""

import copy
import sys
import time

import numpy as np
import torch
from torch import nn

import labrc
from labrc.learning import train_surrogate

INPUTS, CONTROLS = ("e0", "e4"), ("e1", "e3", "e5", "e6", "e7")


def ring(count, gap, rng):
    """As in brains-py: each coordinate is drawn between those of its class's two circles."""
    labels = np.arange(count) % 2
    inner, outer = np.where(labels, (1 + gap) / 2, 0.0), np.where(labels, 1.0, (1 - gap) / 2)
    angle = rng.uniform(0, 2 * np.pi, count)
    radii = rng.uniform(inner, outer, (2, count))
    points = np.column_stack([radii[0] * np.cos(angle), radii[1] * np.sin(angle)])
    return torch.tensor(points, dtype=torch.float32), torch.tensor(labels, dtype=torch.float32)


class ForEach(nn.Module):
    """Gives each of several devices the same two values."""

    def __init__(self, count):
        super().__init__()
        self.count = count

    def forward(self, x):
        return x.repeat(1, self.count)


class OffChip(nn.Module):
    """Twins in place of the devices of one layer."""

    def __init__(self, twins, rng):
        super().__init__()
        self.twins, self.networks = twins, nn.ModuleList(twin.module() for twin in twins)
        self.levels = nn.Parameter(torch.tensor(rng.uniform(-1, 1, (len(twins), 5)), dtype=torch.float32))

    def forward(self, x):
        self.levels.data.clamp_(-1.1, 1.1)
        parts = zip(self.networks, x.split(2, 1), self.levels, strict=True)
        amperes = torch.hstack([net(torch.hstack([own, levels.expand(len(x), -1)])) for net, own, levels in parts])
        # Noise of half the twins' errors keeps the training from relying on what only the twins can do.
        doubt = torch.tensor([float(twin.errors[0]) / 2 for twin in self.twins]) * self.training
        return 1e9 * (amperes + doubt * torch.randn_like(amperes))

    def on(self, bench):
        """The same layer with the devices themselves, at the controls that have been found."""
        names = [name for twin in self.twins for name in twin.inputs[2:]]
        found = dict(zip(names, self.levels.detach().clamp(-1.099, 1.099).ravel().tolist(), strict=True))
        return devices(bench, [twin.outputs[0][0] for twin in self.twins], backward=self.twins, initial=found)


def devices(bench, names, **settings):
    inputs = [f"{name}_{electrode}" for name in names for electrode in INPUTS]
    return labrc.DeviceLayer(bench, inputs, outputs=[f"{name}_e2" for name in names], unit="nA", **settings)


def network(layer, groups):
    """`layer(names)` makes the layer of these devices. Between layers, currents are standardised and become volts."""
    parts = []
    for names in groups:
        parts += [ForEach(len(names)), layer(names), nn.BatchNorm1d(len(names)), nn.Tanh()]
    return nn.Sequential(*parts[:-1], nn.Flatten(0))


def on_the_bench(model, bench):
    return nn.Sequential(*(part.on(bench) if isinstance(part, OffChip) else part for part in model))


def train(model, x, labels, steps, rng, batch=96, rate=0.08):
    """Gives the mean loss of its last steps."""
    optimiser = torch.optim.Adam(model.parameters(), rate, betas=(0.9, 0.99))
    schedule, losses = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps, rate / 20), []
    model.train()
    for _ in range(steps):
        rows = rng.choice(len(x), batch, replace=False)
        loss = nn.functional.binary_cross_entropy_with_logits(3 * model(x[rows]), labels[rows])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
    return np.mean(losses[-15:])


def accuracy(model, x, labels):
    with torch.no_grad():
        return float(((model.eval()(x) > 0) == labels.bool()).float().mean())


def settled(model, x):
    """With the statistics between its layers taken anew, at the controls that it has now."""
    norms = [part for part in model if isinstance(part, nn.BatchNorm1d)]
    for norm in norms:
        norm.momentum = 1.0
    with torch.no_grad():
        model.train()(x[:1000])
    return model


def best(count, models, training, steps, rng, **settings):
    """Trains them all. Only the training loss chooses."""
    return sorted(models, key=lambda model: train(model, *training, steps, rng, **settings))[:count]


def sample(bench, names, count, rng):
    """For each device, its terminals and its current at random levels. All are sampled at once."""
    driven = {name: [f"{name}_{each}" for each in (*INPUTS, *CONTROLS)] for name in names}
    every, outputs = [each for own in driven.values() for each in own], [f"{name}_e2" for name in names]
    volts = rng.uniform(-1.1, 1.1, (count, len(every)))
    amperes = labrc.DeviceFunction(bench, every, outputs, [], reference_interval=None, clipped="rail").measure(volts)
    columns = zip(names, np.split(volts, len(names), 1), np.split(amperes, len(names), 1), strict=True)
    return {name: (v, a, tuple(driven[name]), (f"{name}_e2",)) for name, v, a in columns}


def with_twins(bench, rng):
    training, test, row = ring(2000, 0.1, rng), ring(1000, 0.1, rng), {}
    twins = {
        name: train_surrogate(*own, epochs=25).network for name, own in sample(bench, "abcde", 30_000, rng).items()
    }
    row["minutes of sampling"] = bench.seconds / 60
    starts = {"2-2-1": [("ab", "cd", "e")] * 20, "best single DNPU": [(name,) for name in "abcde"] * 8}
    for label, layouts in starts.items():
        models = [network(lambda names: OffChip([twins[n] for n in names], rng), groups) for groups in layouts]
        models, before = best(3, best(4, models, training, 150, rng), training, 300, rng, rate=0.04), bench.seconds
        (model,) = best(1, [on_the_bench(each, bench) for each in models], training, 80, rng, rate=0.02)
        train(model, *training, 150, rng, batch=192, rate=0.01)
        settled(model, training[0])
        row |= {f"{label}, minutes of training": (bench.seconds - before) / 60, label: accuracy(model, *test)}
    return row


def with_a_rough_twin(bench, rng, off=0.10):
    training, test = ring(2000, 0.5, rng), ring(1000, 0.5, rng)
    volts, amperes, *names = sample(bench, "a", 12_000, rng)["a"]
    fits = [train_surrogate(volts[2000:], amperes[2000:], *names, epochs=n).network for n in (3, 4, 5, 6, 8, 11, 15)]
    errors = [float(np.sqrt(np.mean((fit(volts[:2000]) - amperes[:2000]) ** 2)) / amperes.std()) for fit in fits]
    error, twin = min(zip(errors, fits, strict=True), key=lambda each: abs(each[0] - off))
    (model,) = best(1, [network(lambda _: OffChip([twin], rng), "a") for _ in range(16)], training, 250, rng)
    row = {"twin's error": error, "on the twin": accuracy(settled(model, training[0]), *test)}
    row["off-chip, applied"] = accuracy(model := on_the_bench(model, bench), *test)
    for label, moves_controls in (("off-chip, threshold refitted", False), ("trained through the twin", True)):
        trained = copy.deepcopy(model)
        trained[1].levels.requires_grad_(moves_controls)
        train(trained, *training, 150, rng, rate=0.02)
        row[label] = accuracy(settled(trained, training[0]), *test)
    return row


if __name__ == "__main__":
    torch.set_num_threads(1)
    compare = {"network": with_twins, "twin": with_a_rough_twin}[[*sys.argv, "network"][1]]
    first, last = map(int, sys.argv[2:4] or (100, 109))
    rows = []
    for seed in range(first, last + 1):
        started = time.process_time()
        torch.manual_seed(seed)
        with labrc.open_bench("sim-dnpu-network", seed=seed, sim={"seed": seed}) as bench:
            rows.append(compare(bench, np.random.default_rng(seed)))
        figures = ", ".join(f"{name} {value:.3f}" for name, value in rows[-1].items())
        print(f"seed {seed}: {figures} ({time.process_time() - started:.0f} CPU s)", flush=True)
    for name in rows[0]:
        values = [row[name] for row in rows]
        print(
            f"{name:42} median {np.median(values):.3f}, mean {np.mean(values):.3f}, least {min(values):.3f} (simulated)"
        )
