"""The cards and C Series modules that can be emulated.

Channel counts and top rates are NI's. Timebases, delays, noise and overrange are recalled from data sheets: they suit
an emulator, and the driver asks a connected device for whatever it relies on.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from nidaqmx.constants import ProductCategory

from labrc.errors import unknown


@dataclass(frozen=True)
class Profile:
    """What one model of card or module can do."""

    product: str
    category: ProductCategory = ProductCategory.C_SERIES_MODULE
    timebase: float = 80e6  # Hz. Its rates are this divided by a whole number, unless it lists them
    outputs: int = 0
    output_rate: float = 0.0  # 0 if its outputs have no sample clock
    output_span: tuple[float, float] = (-10.0, 10.0)
    output_step: float = 21 / 2**16  # V
    inputs: int = 0
    input_rate: float = 0.0  # of a single input
    shared_rate: float = 0.0  # of all its inputs together, if it is multiplexed
    rates: tuple[float, ...] = ()
    ranges: tuple[float, ...] = (10.0,)
    overrange: float = 1.05
    bits: int = 16
    noise: float = 3e-5  # rms, as a share of the range
    delay: Callable[[float], float] | None = None  # of a delta-sigma filter in samples, at a rate
    flat: bool = False  # that filter passes nearly all up to half the rate, and rings. Otherwise it is a running mean

    @property
    def is_module(self) -> bool:
        return self.category == ProductCategory.C_SERIES_MODULE

    @property
    def reads_its_outputs(self) -> bool:
        return self.category in (ProductCategory.M_SERIES_DAQ, ProductCategory.X_SERIES_DAQ)

    def top_rate(self, inputs: int) -> float:
        return self.shared_rate / inputs if self.shared_rate and inputs > 1 else self.input_rate

    def round_up(self, rate: float) -> float:
        if self.rates:
            return float(next((valid for valid in self.rates if valid >= rate), math.inf))
        return self.timebase / math.floor(self.timebase / rate)


def _delay_of_9202(rate: float) -> float:
    return (0.8 if rate <= 2000 else 1.4 if 10_000 % rate == 0 else 2.6) + 8.5e-6 * rate


_M, _X, _FOUR_RANGES = ProductCategory.M_SERIES_DAQ, ProductCategory.X_SERIES_DAQ, (0.2, 1.0, 5.0, 10.0)
PROFILES = {
    "NI-9264": Profile("NI 9264", timebase=20e6, outputs=16, output_rate=25e3),
    "NI-9263": Profile("NI 9263", outputs=4, output_rate=100e3, output_step=21.4 / 2**16),
    "NI-9202": Profile(
        "NI 9202",
        inputs=16,
        input_rate=10e3,
        rates=(10, 50, 60, 100, 125, 200, 250, 400, 500, 1000, 2000, 2500, 3125, 5000, 6250, 10_000),
        overrange=1.058,
        bits=24,
        noise=2.5e-6,
        delay=_delay_of_9202,
    ),
    "NI-9239": Profile(
        "NI 9239",
        inputs=4,
        input_rate=50e3,
        rates=tuple(50e3 / divisor for divisor in range(31, 0, -1)),
        bits=24,
        noise=7e-6,
        delay=lambda rate: 40 + 5 / 512 + 3.3e-6 * rate,
        flat=True,
    ),
    "NI-9215": Profile("NI 9215", inputs=4, input_rate=100e3, overrange=1.04, noise=3.8e-5),
    "NI-9205": Profile("NI 9205", inputs=32, input_rate=250e3, shared_rate=250e3, ranges=_FOUR_RANGES, noise=2.4e-5),
    "USB-6008": Profile(
        "USB-6008",
        ProductCategory.USBDAQ,
        24e6,
        outputs=2,
        output_span=(0.0, 5.0),
        output_step=5 / 2**12,
        inputs=8,
        input_rate=10e3,
        shared_rate=10e3,
        bits=12,
    ),
    "USB-6216": Profile(
        "USB-6216", _M, 20e6, 2, 250e3, inputs=16, input_rate=400e3, shared_rate=400e3, ranges=_FOUR_RANGES
    ),
    "PCIe-6343": Profile(
        "PCIe-6343", _X, 100e6, 4, 900e3, inputs=32, input_rate=500e3, shared_rate=500e3, ranges=_FOUR_RANGES
    ),
    "PCIe-6363": Profile(
        "PCIe-6363",
        _X,
        100e6,
        outputs=4,
        output_rate=100e6 / 35,
        inputs=32,
        input_rate=2e6,
        shared_rate=1e6,
        ranges=(0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0),
    ),
    "USB-6366": Profile("USB-6366", _X, 100e6, 2, 100e6 / 30, inputs=8, input_rate=2e6, ranges=(1.0, 2.0, 5.0, 10.0)),
}


def profile_of(model: str) -> Profile:
    """The profile of a model. It is found by its number alone, so that a USB-6363 is emulated as a PCIe-6363."""
    number = re.search(r"\d{4}", model)
    for name, profile in PROFILES.items():
        if number and name.endswith(number[0]):
            return profile
    raise unknown("DAQ model in the emulator called", model, PROFILES)
