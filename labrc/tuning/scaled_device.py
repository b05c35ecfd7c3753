"""A `DeviceFunction` as the searches see it: with inputs and controls between -1 and 1."""

from __future__ import annotations

import numpy as np

from labrc.errors import LabrcError
from labrc.learning.noise import NoiseModel
from labrc.tuning.function import DeviceFunction
from labrc.tuning.shuffling import Array

# If over this share of at least this many readings have clipped, the voltage is being applied to a short.
HOPELESS, ENOUGH_TO_TELL = 0.95, 300


def shot_timing(device: DeviceFunction) -> tuple[float, float]:
    """The bench seconds that a shot costs in itself, and those of each reading in it."""
    levels = device.onto_ranges(np.random.default_rng(0).uniform(-1, 1, (41, len(device.spans))), device.spans)
    one, many = (device.bench.check(device.stimulus(rows)) for rows in (levels[:1], levels))
    each = max((many - one) / 40, 1e-9)
    return max(one - each, 0.0), each


class ScaledDevice:
    """A `DeviceFunction` with its inputs and controls scaled to lie between -1 and 1, for the searches.

    `timing` is from `shot_timing`. `check_readings` is the length of the final check, over which `drift` is estimated.
    """

    def __init__(self, device: DeviceFunction, timing: tuple[float, float], check_readings: int) -> None:
        self.device, self._check_seconds = device, timing[0] + check_readings * timing[1]
        self.shot_cost = round(timing[0] / timing[1], 3)
        self._readings = 0

    @property
    def controls(self) -> int:
        return len(self.device.controls)

    @property
    def noise(self) -> NoiseModel:
        return self.device.started_reference().noise

    @property
    def readings(self) -> int:
        return self.device.readings

    def drift(self) -> float:
        return self.device.started_reference().rate * self._check_seconds

    def measure(self, points: Array, settings: Array) -> Array:
        device = self.device
        return self._usable(device(device.onto_ranges(points, device.inputs), self.control_levels(settings)))

    def measure_rows(self, levels: Array) -> Array:
        """Measure rows of scaled inputs and controls, and give the readings in standard deviations of the noise."""
        readings = self.device.measure(self.device.onto_ranges(levels, self.device.spans))
        return self.noise.in_deviations(self._usable(readings))

    def control_levels(self, settings: Array) -> Array:
        return self.device.onto_ranges(settings, self.device.controls)

    def _usable(self, readings: Array) -> Array:
        self._readings += readings[..., 0].size
        if self._readings >= ENOUGH_TO_TELL and self.device.flagged > HOPELESS * self._readings:
            raise LabrcError(
                f"{self.device.flagged} of {self._readings} readings clipped, so the search has stopped. Check for a "
                "short, or use a less sensitive IV converter."
            )
        return as_a_readout_takes(readings)


def as_a_readout_takes(readings: Array) -> Array:
    """The readings with 0 wherever the meter gave no finite number, since a readout needs numbers."""
    return np.nan_to_num(readings, posinf=0.0, neginf=0.0)
