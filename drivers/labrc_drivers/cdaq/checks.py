"""What the modules say of themselves, and the cDAQ's part of `labrc bench check`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import nidaqmx
import numpy as np
from nidaqmx.system import Device, System

from labrc.common import Clock
from labrc.instrument import Finding
from labrc_drivers.cdaq.settings import Settings
from labrc_drivers.cdaq.tasks import PULSE_SAMPLES, Channels, Stream
from labrc_drivers.daqmx_errors import explained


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
    if not stream.lag_is_known:
        yield Finding(name, "problem", unknown_lag(name, settings))


def unknown_lag(name: str, settings: Settings) -> str:
    return (
        f"{settings.inputs} does not report its filter delay, so a reading could belong to the step before. Fit a "
        f"loop-back wire and name it in `loopback`, or give `lag` in [instruments.{name}]: the input delay from the "
        "module's data sheet, in seconds, which is 0 for a module with no filter."
    )


def _loop_back(name: str, channels: Channels, stream: Stream, clock: Clock) -> Iterator[Finding]:
    """Two pulses, since samples left in the queue by one shot would make the next one late."""
    assert channels.settings.loopback
    (output, wire), timing = channels.settings.loopback, stream.timing
    lags, overheads = [], []
    for _ in range(2):
        start = clock.now()
        if (measured := stream.measure_lag(channels.rests)) is None:
            yield Finding(
                name, "problem", f"No pulse came from {output} to {wire}. Fit the wire, or remove `loopback`."
            )
            return
        lags.append(measured)
        overheads.append(clock.now() - start - 3 * PULSE_SAMPLES / timing.rate)
    lag = float(np.mean(lags))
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
