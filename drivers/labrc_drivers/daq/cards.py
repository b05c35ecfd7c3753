"""What a card or a module can do: from its data sheet for a dry run, and from the device once it is connected."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from labrc_drivers.daqmx import ask, nidaqmx_for

_ALL_MODES, _FOUR_RANGES = ("RSE", "NRSE", "DIFF"), (0.2, 1.0, 5.0, 10.0)
_M_SERIES_TIMEBASE, _X_SERIES_TIMEBASE = 20e6, 100e6  # Hz


@dataclass(frozen=True)
class Card:
    """A card or a C Series module. The defaults are for one of which nothing is known yet, and refuse nothing."""

    model: str = ""
    inputs: int | None = None  # how many it has
    outputs: int | None = None
    input_rate: float = math.inf  # the most samples a second on one input
    shared_rate: float | None = None  # of all its inputs together, if they take turns on one converter
    output_rate: float = math.inf  # 0 if its outputs have no sample clock
    input_ranges: tuple[float, ...] = (10.0,)  # V, in rising order
    output_span: tuple[float, float] = (-10.0, 10.0)
    input_modes: tuple[str, ...] = ()
    filtered: bool = True  # it may have a delta-sigma converter, whose filter delays the samples
    # How it reads its own outputs: as further channels of a scan, or by switching all its inputs to one of them.
    internal_readback: Literal["channels", "input source"] | None = None
    timebase: float | None = None  # Hz. Its rates are this divided by a whole number,
    rates: tuple[float, ...] = ()  # or these
    delay: float = 1.5  # in samples, as an estimate for a dry run
    chassis: str | None = None  # devices with the same share a clock. A card is its own
    serial: int | None = None
    simulated: bool = False  # in NI MAX

    @property
    def is_m_series(self) -> bool:
        return bool(self.internal_readback) and self.timebase == _M_SERIES_TIMEBASE

    def range_for(self, volts: float) -> float:
        """The narrowest input range that holds so much, or else the widest."""
        return next((reach for reach in self.input_ranges if reach >= volts * (1 - 1e-9)), self.input_ranges[-1])


def _unfiltered(inputs: int, outputs: int, input_rate: float, timebase: float, **facts: Any) -> Card:
    known: dict[str, Any] = {"input_modes": _ALL_MODES if "shared_rate" in facts else ("DIFF",), **facts}
    return Card("", inputs, outputs, input_rate, filtered=False, delay=0.0, timebase=timebase, **known)


def _multifunction(inputs: int, outputs: int, input_rate: float, timebase: float, **facts: Any) -> Card:
    known = {"input_ranges": _FOUR_RANGES, "internal_readback": "channels", "shared_rate": input_rate, **facts}
    return _unfiltered(inputs, outputs, input_rate, timebase, **known)


_9202_RATES = (10, 50, 60, 100, 125, 200, 250, 400, 500, 1000, 2000, 2500, 3125, 5000, 6250, 10_000)
_9239_RATES = tuple(50e3 / divisor for divisor in range(31, 0, -1))
_SEVEN_RANGES = (0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0)
DATA_SHEETS = {
    "9264": Card(inputs=0, outputs=16, output_rate=25e3),
    "9263": Card(inputs=0, outputs=4, output_rate=100e3),
    "9202": Card(inputs=16, outputs=0, input_rate=10e3, input_modes=("DIFF",), rates=_9202_RATES),
    "9239": Card(inputs=4, outputs=0, input_rate=50e3, input_modes=("DIFF",), rates=_9239_RATES, delay=40.2),
    "9215": _unfiltered(4, 0, 100e3, 80e6),
    "9205": _unfiltered(32, 0, 250e3, 80e6, shared_rate=250e3, input_ranges=_FOUR_RANGES),
    "6008": _unfiltered(8, 2, 10e3, 24e6, shared_rate=10e3, output_rate=0.0, output_span=(0.0, 5.0)),
    "6216": _multifunction(16, 2, 400e3, 20e6, output_rate=250e3),
    "6343": _multifunction(32, 4, 500e3, 100e6, output_rate=900e3),
    "6363": _multifunction(32, 4, 2e6, 100e6, shared_rate=1e6, output_rate=100e6 / 35, input_ranges=_SEVEN_RANGES),
    "6366": _unfiltered(
        8, 2, 2e6, 100e6, output_rate=100e6 / 30, input_ranges=(1.0, 2.0, 5.0, 10.0), internal_readback="input source"
    ),
}


def model_number(model: str) -> str:
    """The part that "NI-9205", "NI 9205 (DSUB)" and "9205" have in common."""
    return match[0] if (match := re.search(r"\d{4}", model)) else model


def from_data_sheet(name: str, model: str) -> Card:
    card = DATA_SHEETS.get(model_number(model), Card())
    in_a_slot = re.fullmatch(r"(.+)mod\d+", name.casefold())
    chassis = in_a_slot[1] if in_a_slot else name.casefold() if card.inputs and card.outputs else None
    return replace(card, model=model, chassis=chassis)


def from_device(instrument: str, name: str) -> Card | None:
    """Ask a device what it can do. It gives None if the device does not answer.

    What the device does not tell is taken from the data sheet of the model that it names.
    """
    from nidaqmx.constants import ProductCategory

    system = nidaqmx_for(instrument).system
    device = system.Device(name)
    if (model := ask(lambda: device.product_type)) is None:
        return None
    sheet, category = from_data_sheet(name, model), ask(lambda: device.product_category)
    told: dict[str, Any] = {
        "serial": ask(lambda: device.serial_num),
        "simulated": ask(lambda: bool(device.is_simulated)),
        "inputs": ask(lambda: len(device.ai_physical_chans.channel_names)),
        "outputs": ask(lambda: len(device.ao_physical_chans.channel_names)),
        "chassis": name.casefold(),
    }
    if category == ProductCategory.C_SERIES_MODULE:
        told["chassis"] = ask(lambda: device.compact_daq_chassis_device.name.casefold())
    if told["outputs"]:
        ends = ask(lambda: device.ao_voltage_rngs)
        told["output_span"] = (min(ends), max(ends)) if ends else None
        clocked = ask(lambda: bool(device.ao_samp_clk_supported)) is not False
        told["output_rate"] = ask(lambda: device.ao_max_rate) if clocked else 0.0
    if told["inputs"]:
        ends = ask(lambda: device.ai_voltage_rngs)
        told["input_ranges"] = tuple(sorted({abs(end) for end in ends} - {0.0})) if ends else None
        told["input_rate"] = ask(lambda: device.ai_max_single_chan_rate)
        first_input = system.PhysicalChannel(f"{name}/ai0")
        told["input_modes"] = ask(lambda: tuple(mode.name for mode in first_input.ai_term_cfgs))
        multiplexed = ask(lambda: bool(device.ai_simultaneous_sampling_supported)) is False
        if multiplexed:
            told |= {"shared_rate": ask(lambda: device.ai_max_multi_chan_rate), "filtered": False}
        if category in (ProductCategory.M_SERIES_DAQ, ProductCategory.X_SERIES_DAQ):
            told["timebase"] = _X_SERIES_TIMEBASE if category == ProductCategory.X_SERIES_DAQ else _M_SERIES_TIMEBASE
            told |= {"filtered": False, "internal_readback": "channels" if multiplexed else "input source"}
    return replace(sheet, **{key: value for key, value in told.items() if value is not None})
