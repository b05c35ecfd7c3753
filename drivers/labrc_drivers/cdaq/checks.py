"""What the modules say of themselves, and the cDAQ's part of `labrc bench check`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import nidaqmx
import numpy as np
from nidaqmx.system import Device, System

from labrc.clock import Clock
from labrc.hardware.findings import Finding
from labrc_drivers.cdaq.settings import Settings
from labrc_drivers.cdaq.tasks import Channels, Stream
from labrc_drivers.daqmx_errors import explained

PULSE_VOLTS = 1.0


def identify(settings: Settings) -> dict[str, Any]:
    def describe(name: str) -> dict[str, Any]:
        device = Device(name)
        return {"name": name, "model": _ask(lambda: device.product_type), "serial": _ask(lambda: device.serial_num)}

    outputs, inputs = describe(settings.outputs), describe(settings.inputs)
    version = _ask(lambda: ".".join(map(str, System.local().driver_version)))
    return {
        "model": f"{outputs['model']} and {inputs['model']}",
        "outputs": outputs,
        "inputs": inputs,
        "daqmx": version,
    }


def diagnose(name: str, channels: Channels, stream: Stream, clock: Clock) -> Iterator[Finding]:
    settings, rate = channels.settings, stream.timing.rate
    ranges = _ask(lambda: Device(settings.outputs).ao_voltage_rngs)
    for key, terminal in channels.driven.items():
        if ranges and not min(ranges) <= terminal.span[0] <= terminal.span[1] <= max(ranges):
            text = f"Its range is beyond the {min(ranges):g} to {max(ranges):g} V of {settings.outputs}. Narrow it."
            yield Finding(key, "problem", text)
    if math.isclose(rate, settings.rate):
        yield Finding(name, "ok", f"It has the rate and the channels of the file: {rate:g} samples a second.")
    else:
        yield Finding(
            name, "note", f"It runs at {rate:g} samples a second, not {settings.rate:g}. Set rate = {rate:g}."
        )
    if not stream.shared:
        yield Finding(name, "note", "The outputs cannot share the inputs' clock, so long shots get margins for drift.")
    if unwired := [key for key, terminal in channels.driven.items() if not terminal.readback]:
        text = f"{', '.join(unwired)}: no read-back wire, so parking after a crash may begin with a step."
        yield Finding(name, "note", text)
    if settings.loopback:
        with explained(channels.modules):
            yield from _loop_back(name, channels, stream, clock)
    elif stream.facts["filter_delay"] is None and settings.lag is None:
        yield Finding(
            name, "note", "The module reports no filter delay, so the worst is assumed. Add a loop-back wire."
        )


def _loop_back(name: str, channels: Channels, stream: Stream, clock: Clock) -> Iterator[Finding]:
    """Two pulses, since samples left in the queue by one shot would make the next one late."""
    assert channels.settings.loopback
    (output, wire), timing = channels.settings.loopback, stream.timing
    width = max(round(0.1 * timing.rate), 32)
    levels = np.tile(list(channels.rests.values()), (3 * width + stream.ahead // 2, 1))
    levels[width : 2 * width, channels.outputs.index(output)] = PULSE_VOLTS
    lags, overheads = [], []
    for _ in range(2):
        start = clock.now()
        stream.write(levels)
        stream.start()
        volts = stream.read(3 * width)[channels.inputs.index(wire)]
        stream.finish()
        overheads.append(clock.now() - start - 3 * width / timing.rate)
        seen = (volts - np.median(volts[: width // 2])) / PULSE_VOLTS
        if not 0.9 * width < seen.sum() < 1.1 * width or seen.max() > 1.5:
            yield Finding(
                name, "problem", f"No pulse came from {output} to {wire}. Fit the wire, or remove `loopback`."
            )
            return
        # A level set at one tick lasts until the next, so the pulse's own centre is at 1.5 widths.
        lags.append(float(np.average(np.arange(len(seen)), weights=seen * (np.abs(seen) > 0.01))) - 1.5 * width)
    lag = max(float(np.mean(lags)), 0.0)
    values = {"lag": lag / timing.rate, "overhead": min(overheads)}
    said = f"The inputs lag by {values['lag'] * 1e3:.3g} ms. Starting and stopping take {min(overheads) * 1e3:.2g} ms."
    if abs(lags[1] - lags[0]) > 1:
        yield Finding(
            name, "problem", f"The lag changes between shots, by {np.ptp(lags):.1f} samples. Report this.", values
        )
    elif timing.shift - 0.5 <= lag <= timing.shift + timing.delay + 1:
        yield Finding(name, "ok", said, values)
    else:
        yield Finding(name, "problem", f"{said} Set lag = {values['lag']:.3g} in [instruments.{name}].", values)


def _ask(question: Callable[[], Any]) -> Any:
    """Not every module has every property."""
    with suppress(nidaqmx.DaqError):
        return question()
    return None
