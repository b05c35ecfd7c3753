"""When each input of a task really looks at its pin: filters make it earlier than the tick, and multiplexers later."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import nidaqmx
from nidaqmx.constants import DigitalWidthUnits

from labrc import InstrumentError
from labrc_drivers.daq.channels import Channels, by_device
from labrc_drivers.daqmx import ask

PADDING_SECONDS = 10e-6  # that DAQmx adds between two conversions where it can
LONGEST_TURN_SECONDS = 1e-3
AT_THE_TICK_SECONDS = 0.2e-6  # an output has not begun to move by then


def filter_delays(channels: Channels, inputs: Sequence[str], task: Any) -> dict[str, float | None]:
    """The filter delay of each input, in samples. It is None for an input that may have a filter and does not tell."""
    rate, delays = task.timing.samp_clk_rate, dict[str, float | None]()
    scales = {DigitalWidthUnits.SECONDS: rate, DigitalWidthUnits.SAMPLE_CLOCK_PERIODS: 1.0}
    for own in by_device(inputs).values():
        card, first = channels.devices.card(own[0]), task.ai_channels[inputs.index(own[0])]
        delay = None if card.filtered and not card.simulated else 0.0
        if card.filtered:
            with suppress(nidaqmx.DaqError):  # a module may have fixed units
                task.ai_channels[",".join(own)].ai_filter_delay_units = DigitalWidthUnits.SAMPLE_CLOCK_PERIODS
            with suppress(nidaqmx.DaqError):
                if (units := first.ai_filter_delay_units) in scales:
                    delay = float(first.ai_filter_delay * scales[units])
        delays |= dict.fromkeys(own, delay)
    return delays


def spread_conversions(channels: Channels, inputs: Sequence[str], task: Any) -> dict[str, float]:
    """Set when each multiplexed input is converted, and give that in samples after the tick.

    The terminals are read around the middle of a sample. They get as long to settle as the rate allows, against
    ghosting. Only if the bench file tells that all of them need less are they read closer together.
    """
    period, turns, devices = 1 / task.timing.samp_clk_rate, {}, by_device(inputs)
    for device, own in devices.items():
        if not (shared_rate := channels.devices.cards[device].shared_rate):
            continue
        timing = task.timing[device] if len(devices) > 1 else task.timing
        rows = [row for row, channel in enumerate(own) if channel in channels.input_of.values()] or [0]
        middle = (rows[0] + rows[-1]) / 2
        if len(own) > 1:
            needed = max(1 / shared_rate, *map(channels.settling_seconds, own))
            stated = all(channels.inputs[channel].resistance is not None for channel in own)
            wanted = max(needed, 1 / shared_rate + PADDING_SECONDS if stated else LONGEST_TURN_SECONDS)
            centred = period / (2 * max(middle, len(own) - 1 - middle) + 1)
            _try_setting(timing, "ai_conv_rate", 1 / min(wanted, max(centred, needed), period / len(own)))
        gap = 1 / timing.ai_conv_rate
        if len(own) > 1 and gap < 0.95 * needed:
            raise InstrumentError(
                f"{device} converts its inputs {gap * 1e6:.3g} µs apart, and they need {needed * 1e6:.3g} µs to "
                "settle, so each would show part of the one before. Lower the rate, or add a buffer amplifier."
            )
        latest = period - (len(own) - 1) * gap - min(gap, period, 1 / shared_rate) / 2
        _try_setting(timing, "delay_from_samp_clk_delay_units", DigitalWidthUnits.SECONDS)
        first = 0.0
        if ask(lambda: timing.delay_from_samp_clk_delay_units) == DigitalWidthUnits.SECONDS:  # noqa: B023
            _try_setting(timing, "delay_from_samp_clk_delay", min(period / 2 - middle * gap, latest))
            first = ask(lambda: timing.delay_from_samp_clk_delay) or 0.0  # noqa: B023
        for row, channel in enumerate(own):
            seconds = first + row * gap
            turns[channel] = seconds / period if seconds > AT_THE_TICK_SECONDS else 0.0
    return turns


def _try_setting(timing: Any, name: str, value: Any) -> None:
    """Set a timing property, or put it back to its default if DAQmx refuses the value.

    DAQmx checks a value only when a property is next read.
    """
    if isinstance(value, float) and not 0 < value < math.inf:
        return
    try:
        setattr(timing, name, value)
        getattr(timing, name)
    except nidaqmx.DaqError:
        with suppress(nidaqmx.DaqError):
            delattr(timing, name)
