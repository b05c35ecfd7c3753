"""Three ways to find how a device's outputs depend on its levels, at every point of a batch that is being measured."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from labrc.bench.bench import Bench
from labrc.errors import Refused
from labrc.learning.surrogate import SurrogateNetwork, load_surrogate
from labrc.shot.sampled import Sampled
from labrc.tuning.function import DeviceFunction
from labrc.tuning.shuffling import Array

Mask = NDArray[np.bool_]
Slopes = Callable[[], Array]  # gives (points, outputs, levels) when it is called, which may be never
_SAMPLES_IN_A_CYCLE = 6  # in one cycle of the fastest tone
# Cycles of the fastest tone in the settling time. An amplifier that settles in five time constants then loses 6 %.
_CYCLES_IN_SETTLING = 0.2
_FASTEST_TONE = 500.0  # Hz, where the bench file gives no settling time


class Derivatives(Protocol):
    """A way to measure a batch of points, together with the slopes of the outputs at each."""

    def measure(self, levels: Array, wanted: Mask) -> tuple[Array, Slopes]:
        """The readings at these rows of levels, from one shot, and their slopes to the `wanted` columns."""


class _Measured(Derivatives):
    """Slopes that the bench measures. Separate devices do not feel each other, so they are moved at the same time.

    step: how far a level is moved, as a share of its range.
    """

    def __init__(self, device: DeviceFunction, step: float) -> None:
        self._device, terminals = device, device.bench.terminals
        self._low, self._high = np.transpose(list(device.spans.values()))
        self._step = step * (self._high - self._low)
        self._owners = [terminals[name].device for name in device.spans]
        readers = [terminals[name].device for name in device.outputs]
        self._reaches = np.array([[None in (owner, own) or owner == own for owner in self._owners] for own in readers])

    def _turns(self, wanted: Mask) -> NDArray[np.intp]:
        """For each column the turn in which it is moved, or -1. Those of one turn reach no output in common."""
        turns, reached = np.full(len(wanted), -1), list[Mask]()
        for column in np.flatnonzero(wanted & (self._step > 0)):
            own = self._reaches[:, column]
            turns[column] = turn = next((n for n, taken in enumerate(reached) if not (taken & own).any()), len(reached))
            reached[turn : turn + 1] = [own | reached[turn] if turn < len(reached) else own]
        return turns


class Perturbation(_Measured):
    """Finds slopes by finite differences.

    Each point is measured as it is, and once more for each level, with that level moved a little.

    The direction is drawn anew each time, so that neither curvature nor the first reading's noise biases the slope.
    """

    def measure(self, levels: Array, wanted: Mask) -> tuple[Array, Slopes]:
        turns = self._turns(wanted)
        moves = self._step * self._device.rng.choice([-1.0, 1.0], levels.shape)
        moves = np.where((levels + moves < self._low) | (levels + moves > self._high), -moves, moves)
        copies = np.stack([levels, *(levels + moves * (turns == turn) for turn in range(turns.max() + 1))])
        readings = self._device.measure(copies.reshape(-1, levels.shape[1])).reshape(len(copies), len(levels), -1)
        changes = np.moveaxis(readings[turns + 1] - readings[0], 0, -1)
        slopes = changes * self._reaches / np.where(moves == 0, 1.0, moves)[:, None, :]
        return readings[0], lambda: slopes


class Homodyne(_Measured):
    """Finds slopes with a lock-in.

    Each point is held while every level carries a small tone of its own, and a lock-in finds each in the outputs.

    The tones are odd multiples of one frequency, so that no harmonic or mixing product of second order falls on one.
    """

    def __init__(self, device: DeviceFunction, step: float) -> None:
        super().__init__(device, step / 2)  # all the tones act at once
        terminals = device.bench.terminals
        self._settle = max(terminals[name].settle for name in device.outputs)
        self._slews = np.array([terminals[name].rate for name in device.spans])
        within_slew = np.min(self._slews / (2 * np.pi * np.maximum(self._step, 1e-30))) / 2
        fastest = min(_CYCLES_IN_SETTLING / self._settle if self._settle else _FASTEST_TONE, within_slew)
        self._rate = device.bench.nearest_rate(_SAMPLES_IN_A_CYCLE * fastest, device.outputs, device.spans)
        self._cycle = max(math.ceil(self._rate / fastest), _SAMPLES_IN_A_CYCLE)  # samples

    def measure(self, levels: Array, wanted: Mask) -> tuple[Array, Slopes]:
        turns, device = self._turns(wanted), self._device
        cycles, amplitude = 2 * turns + 1, self._step * (turns >= 0)
        window = self._cycle * max(int(cycles.max()), 1)
        centres = np.clip(levels, self._low + amplitude, self._high - amplitude)
        # Before each window comes a ramp from the point before, at half the slew limit since the tones ride on it.
        ramp = math.ceil(2 * self._rate * np.max((self._high - self._low) / self._slews)) + 1
        lead = ramp + math.ceil(self._settle * self._rate)
        tones = np.sin(2 * np.pi * np.outer(np.arange(len(levels) * (lead + window)), cycles) / window)
        tones = tones.reshape(len(levels), lead + window, -1)
        share = np.minimum(np.arange(1, lead + window + 1) / ramp, 1.0)[:, None]
        before = np.vstack([centres[:1], centres[:-1]])[:, None]
        path = np.clip(before + (centres[:, None] - before) * share + amplitude * tones, self._low, self._high)
        columns = dict(zip(device.spans, path.reshape(-1, levels.shape[1]).T, strict=True))
        response = device.play(Sampled(columns, self._rate, device.outputs))
        readings = np.column_stack([response.raw[name][:] for name in device.outputs])
        readings = readings.reshape(len(levels), lead + window, -1)[:, lead:]
        in_phase = np.einsum("pso,psl->pol", readings, tones[:, lead:]) * 2 / window
        slopes = in_phase * (self._reaches & (turns >= 0)) / np.where(amplitude > 0, amplitude, 1.0)
        # A point at the end of a range was moved inwards to make room for its tone.
        return readings.mean(axis=1) + np.einsum("pol,pl->po", slopes, levels - centres), lambda: slopes


class Twins:
    """Takes slopes from networks that were fitted to the devices, which costs no reading (physics-aware training)."""

    def __init__(self, device: DeviceFunction, twins: Sequence[SurrogateNetwork], names: Mapping[str, str]) -> None:
        self._device, self._twins, self._names = device, twins, names
        terminals = device.bench.terminals
        for output in device.outputs:
            twin = next((twin for twin in twins if output in self._renamed(twin.outputs)), None)
            if twin is None:
                known = ", ".join(name for twin in twins for name in self._renamed(twin.outputs))
                raise Refused(
                    f"No twin gives the output {output!r}; they give {known}. Fit one to that output, or say which "
                    "terminal each of its names stands for with `twin_names`."
                )
            for name in device.spans:
                same_device = None in (own := (terminals[name].device, terminals[output].device)) or own[0] == own[1]
                if same_device and name not in self._renamed(twin.inputs):
                    raise Refused(
                        f"The twin of {output!r} takes {', '.join(self._renamed(twin.inputs))}, and knows nothing of "
                        f"{name!r}. Leave that terminal out of `controls`, or sample it and fit again."
                    )
        self._modules: list[Any] = []

    def measure(self, levels: Array, wanted: Mask) -> tuple[Array, Slopes]:
        baseline = self._device.bench.baseline
        return self._device.measure(levels), lambda: self._slopes(levels, baseline)

    def _slopes(self, levels: Array, baseline: Mapping[str, float]) -> Array:
        import torch

        device, driven = self._device, list(self._device.spans)
        self._modules = self._modules or [twin.module(torch.float64) for twin in self._twins]
        slopes, columns = (
            np.zeros((len(levels), len(device.outputs), len(driven))),
            dict(zip(driven, levels.T, strict=True)),
        )
        resting = {name: terminal.rest for name, terminal in device.bench.terminals.items()} | dict(baseline)
        for twin, module in zip(self._twins, self._modules, strict=True):
            inputs = self._renamed(twin.inputs)
            volts = [columns.get(name, np.full(len(levels), resting.get(name, 0.0))) for name in inputs]
            with torch.enable_grad():
                currents = module(at := torch.tensor(np.column_stack(volts), requires_grad=True))
                for number, output in enumerate(self._renamed(twin.outputs)):
                    if output in device.outputs:
                        (found,) = torch.autograd.grad(currents[:, number].sum(), at, retain_graph=True)
                        for name in columns.keys() & set(inputs):
                            place = device.outputs.index(output), driven.index(name)
                            slopes[:, place[0], place[1]] = found[:, inputs.index(name)].numpy()
        return slopes

    def _renamed(self, names: Sequence[str]) -> list[str]:
        return [self._names.get(name, name) for name in names]


def read_twins(given: Any) -> list[SurrogateNetwork]:
    """The twins' networks, from a bench file that `labrc fit` wrote, a network loaded from one, or a list of those."""
    twins = []
    for each in given if isinstance(given, list | tuple) else [given]:
        if not (isinstance(each, SurrogateNetwork) or (isinstance(each, str | Path) and Path(each).is_file())):
            raise Refused(
                f'backward cannot be {each!r}. Give "perturb", "homodyne", or the bench file of a twin that `labrc '
                "fit` has made."
            )
        twins.append(each if isinstance(each, SurrogateNetwork) else load_surrogate(each))
    return twins


def sampled_ranges(
    bench: Bench, twins: Sequence[SurrogateNetwork], names: Mapping[str, str]
) -> dict[str, tuple[float, float]]:
    """For each terminal that a twin takes, the part of its range in which the twin was fitted."""
    ranges = {}
    for twin in twins:
        for own, (low, high) in zip(twin.inputs, twin.ranges.tolist(), strict=True):
            if (name := names.get(own, own)) in bench.driven:
                least, most = bench.limits().span(name)
                # Samples never quite reach the ends of a range, and that is no reason to give those up.
                margin = 0.01 * (most - least)
                ranges[name] = max(least, low - margin), min(most, high + margin)
    return ranges
