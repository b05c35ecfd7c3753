"""Simulated DNPUs trained through `labrc.DeviceLayer` on rings.

python benchmarks/layers.py [network|twin] [FIRST_SEED LAST_SEED]

network: the 2-2-1 network of five DNPUs beside one DNPU, on a ring with a gap of 0.1.
twin:    one DNPU trained through a twin that is 10 % off, beside that twin's off-chip solution.

Each seed is another set of devices and another ring. Accuracy is of 1,000 fresh points, measured once after training.
"""

import sys
import time

import numpy as np
import torch
from torch import nn

import labrc
from labrc.learning import train_surrogate

BENCH, INPUTS = "sim-dnpu-network", ("e0", "e4")


def ring(count, gap, rng):
    """As in brains-py: each coordinate is drawn between those of its class's two circles."""
    labels = np.arange(count) % 2
    inner, outer = np.where(labels, (1 + gap) / 2, 0.0), np.where(labels, 1.0, (1 - gap) / 2)
    angle = rng.uniform(0, 2 * np.pi, count)
    radii = rng.uniform(inner, outer, (2, count))
    points = np.column_stack([radii[0] * np.cos(angle), radii[1] * np.sin(angle)])
    return torch.tensor(points, dtype=torch.float32), torch.tensor(labels, dtype=torch.float32)


class ToEach(nn.Module):
    """Gives every device of the next layer the same two values."""

    def forward(self, x):
        return x.repeat(1, 2)


def devices(bench, names, seed, **settings):
    inputs = [f"{name}_{electrode}" for name in names for electrode in INPUTS]
    return labrc.DeviceLayer(bench, inputs, outputs=[f"{n}_e2" for n in names], unit="nA", seed=seed, **settings)


def readout():
    return nn.Sequential(nn.BatchNorm1d(1), nn.Flatten(0))


def network(bench, rng):
    def between():
        return nn.BatchNorm1d(2), nn.Tanh()

    layers = [devices(bench, names, rng) for names in ("ab", "cd", "e")]
    return nn.Sequential(ToEach(), layers[0], *between(), ToEach(), layers[1], *between(), layers[2], readout())


def single(bench, rng):
    return nn.Sequential(devices(bench, "a", rng), readout())


def train(model, x, labels, steps, rng, batch=48, rate=0.08):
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


def best_of(models, x, labels, rng, steps):
    """A short training of each start, and then a long one of the best. Only the training loss chooses."""
    model = min(models, key=lambda each: train(each, x, labels, steps // 5, rng))
    train(model, x, labels, steps, rng)
    return model


def compare_networks(seed):
    rng, row = np.random.default_rng(seed), {}
    training, test = ring(2000, 0.1, rng), ring(1000, 0.1, rng)
    # One DNPU gets more starts and more steps, so that both take about as many readings.
    for name, build, starts, steps in (("2-2-1", network, 2, 200), ("one DNPU", single, 12, 300)):
        with labrc.open_bench(BENCH, seed=seed, sim={"seed": seed}) as bench:
            model = best_of([build(bench, rng) for _ in range(starts)], *training, rng, steps)
            row |= {f"{name}, bench minutes": bench.seconds / 60, name: accuracy(model, *test)}
    return row


def rough_twin(bench, rng, off=0.10):
    """Fitted for ever more epochs, until its error on fresh readings is about `off` of their standard deviation."""
    device = labrc.DeviceFunction(
        bench, [f"a_{each}" for each in INPUTS], ["a_e2"], reference_interval=None, clipped="rail"
    )
    volts = rng.uniform(-1.1, 1.1, (42_000, len(device.spans)))
    amperes = device.measure(volts)
    for epochs in (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64):
        twin = train_surrogate(volts[2000:], amperes[2000:], tuple(device.spans), device.outputs, epochs=epochs).network
        if (error := float(np.std(twin(volts[:2000]) - amperes[:2000]) / np.std(amperes[:2000]))) <= 1.1 * off:
            break
    return twin, error


class OffChip(nn.Module):
    """The twin in place of the device."""

    def __init__(self, twin, rng):
        super().__init__()
        self.twin, self.levels = twin.module(), nn.Parameter(torch.tensor(rng.uniform(-1, 1, 5), dtype=torch.float32))

    def forward(self, x):
        self.levels.data.clamp_(-1.1, 1.1)
        return 1e9 * self.twin(torch.hstack([x, self.levels.expand(len(x), -1)]))


def compare_twins(seed):
    rng = np.random.default_rng(seed)
    training, test = ring(2000, 0.5, rng), ring(1000, 0.5, rng)
    with labrc.open_bench(BENCH, seed=seed, sim={"seed": seed}) as bench:
        twin, error = rough_twin(bench, rng)
        model = best_of([nn.Sequential(OffChip(twin, rng), readout()) for _ in range(16)], *training, rng, 400)
        row = {"twin's error": error, "on the twin": accuracy(model, *test)}
        found = dict(zip(twin.inputs[2:], model[0].levels.detach().clamp(-1.09, 1.09).tolist(), strict=True))
        model[0] = devices(bench, "a", rng, backward=twin, initial=found)
        row["off-chip, applied"] = accuracy(model, *test)
        model[0].levels.requires_grad_(False)
        train(model, *training, 100, rng)
        row["off-chip, threshold refitted"] = accuracy(model, *test)
        model[0].levels.requires_grad_(True)
        train(model, *training, 200, rng, rate=0.03)
        return row | {"trained through the twin": accuracy(model, *test)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    compare = {"network": compare_networks, "twin": compare_twins}[sys.argv[1] if sys.argv[1:] else "network"]
    first, last = map(int, sys.argv[2:4] or (100, 109))
    rows = []
    for seed in range(first, last + 1):
        started = time.process_time()
        rows.append(compare(seed))
        figures = ", ".join(f"{name} {value:.3f}" for name, value in rows[-1].items())
        print(f"seed {seed}: {figures} ({time.process_time() - started:.0f} CPU s)", flush=True)
    print("medians (simulated):", ", ".join(f"{name} {np.median([row[name] for row in rows]):.3f}" for name in rows[0]))
