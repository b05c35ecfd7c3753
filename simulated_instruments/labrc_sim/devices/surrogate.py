"""A device that is a trained network: a surrogate of a real or a simulated DNPU, made by `labrc fit`.

    I = network(V) + noise,    with a spread of sqrt(noise^2 (I^2 + floor^2) + added_noise^2)

It has no memory, and every seed is the same device.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat

from labrc.errors import Refused
from labrc.learning import SurrogateNetwork
from labrc_sim.device import Columns, Device, DeviceSettings


class Surrogate(Device):
    """A device whose currents come from a trained network."""

    class Settings(DeviceSettings):
        file: str = Field(description="The network, an .npz file, relative to the bench file.")
        sha256: str = Field("", description="The checksum of that file. Another network is refused.")
        floor: NonNegativeFloat = Field(10e-9, description="Smaller currents have the noise of one this large, A.")
        added_noise: NonNegativeFloat = Field(0.0, description="Noise that is the same at every current, A rms.")

    batch = 10_000
    conductance = 20e-9

    def __init__(self, settings: Settings, make_up: np.random.Generator, rng: np.random.Generator) -> None:
        super().__init__(settings, make_up, rng)
        try:
            data = Path(settings.file).read_bytes()
        except OSError as error:
            raise Refused(
                f"Cannot read the surrogate's network, {settings.file}: {error.strerror}. "
                "Keep it beside the bench file."
            ) from error
        self.network = SurrogateNetwork.from_bytes(data, settings.file, settings.sha256)
        self.inputs, self.outputs = self.network.inputs, self.network.outputs

    def respond(self, levels: Columns, seconds: NDArray[np.float64], measured: NDArray[np.bool_]) -> Columns:
        amperes = self.network(np.column_stack([levels[name] for name in self.inputs]))
        return dict(zip(self.outputs, amperes.T, strict=True))

    def observe(self, values: Columns, time: NDArray[np.float64]) -> Columns:
        settings, noisy = self.settings, {}
        for name, value in values.items():
            spread = np.hypot(settings.noise * np.hypot(value, settings.floor), settings.added_noise)
            noisy[name] = value + spread * self.rng.standard_normal(value.shape)
        return noisy
