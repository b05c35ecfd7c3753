import numpy as np

from labrc_sim.device import Columns, Device, DeviceSettings


class Diode(Device):
    """I = I_s (exp(V / n kT) - 1), at 300 K."""

    class Settings(DeviceSettings):
        saturation: float = 1e-11
        ideality: float = 1.6

    inputs = outputs = ("anode",)

    def respond(self, levels: Columns, seconds: np.ndarray, measured: np.ndarray) -> Columns:
        return {"anode": self.settings.saturation * np.expm1(levels["anode"] / (0.02585 * self.settings.ideality))}
