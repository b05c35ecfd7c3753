"""What the devices say of themselves, and this driver's part of `labrc bench check`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from labrc import InstrumentError
from labrc.common import Clock
from labrc.instrument import Finding
from labrc_drivers.daq.cards import model_number
from labrc_drivers.daq.channels import SETTLING_SECONDS_PER_OHM, Channels, Devices, by_device
from labrc_drivers.daq.stream import PULSE_SAMPLES, Stream
from labrc_drivers.daqmx import ask, explained


def identify(devices: Devices) -> dict[str, Any]:
    """The identity of the devices: their models and serial numbers, and the version of DAQmx.

    The modules that the bench file calls `outputs` and `inputs` are under those keys, and others by name.
    """
    roles = {devices.default("ai"): "inputs", devices.default("ao"): "outputs"} if not devices.settings.device else {}
    identity: dict[str, Any] = {"model": " and ".join(card.model for card in devices.cards.values())}
    for name, card in devices.cards.items():
        found = {"name": name, "model": card.model} | ({} if card.serial is None else {"serial": card.serial})
        place = identity if name in roles else identity.setdefault("devices", {})
        place[roles.get(name, name)] = found
    identity["simulated"] = any(card.simulated for card in devices.cards.values())
    return identity | {"daqmx": ask(lambda: ".".join(map(str, devices.nidaqmx.system.System.local().driver_version)))}


def diagnose(name: str, channels: Channels, stream: Stream, clock: Clock) -> Iterator[Finding]:
    """What `labrc bench check` says of the models, the rate, the clock, the read-backs, ghosting and the lag."""
    settings, rate, devices = channels.settings, stream.timing.rate, channels.devices
    for device, stated in devices.stated_models.items():
        if model_number(stated) != model_number(found := devices.cards[device].model):
            text = f"{device} is a {found}, and the file says {stated}. Correct `model`, on which a dry run relies."
            yield Finding(name, "problem", text)
    if math.isclose(rate, settings.rate):
        yield Finding(name, "ok", f"It has the rate and the channels of the file: {rate:g} samples a second.")
    else:
        yield Finding(
            name, "note", f"It runs at {rate:g} samples a second, not {settings.rate:g}. Set rate = {rate:.12g}."
        )
    if not stream.shared:
        yield Finding(name, "note", "The outputs cannot share the inputs' clock, so long shots get margins for drift.")
    if unwired := [
        key
        for key, output in channels.output_of.items()
        if key not in channels.readback_of and not devices.card(output).internal_readback
    ]:
        text = f"{', '.join(unwired)}: no read-back wire, so parking after a crash may begin with a step."
        yield Finding(name, "note", text)
    yield from _ghosting(name, channels, stream)
    if channels.loopback and not devices.card(channels.loopback[1]).simulated:
        with explained(channels.modules):
            yield from _loop_back(name, channels, stream, clock)
    if stream.unknown_lag:
        yield Finding(name, "problem", unknown_lag(name, stream))
    elif stream.facts["filter_delay"] is None:
        source = "the loop-back wire" if settings.lag is None else "`lag`"
        yield Finding(name, "note", f"A module does not report its filter delay, so that is taken from {source}.")


def readback_at_opening(name: str, failures: Sequence[InstrumentError]) -> Iterator[Finding]:
    """Report the read-backs that failed when the driver looked for its outputs' levels.

    The driver goes on without a read-back that fails, so only this check tells of it.
    """
    for cause in dict.fromkeys(map(str, failures)):
        text = f"It could not read where its outputs were, so parking after a crash may begin with a step. {cause}"
        yield Finding(name, "problem", text)


def counter(name: str, sampled: Stream) -> Iterator[Finding]:
    """A note if sampled shots should have a counter as their clock, and cannot get it."""
    if sampled.counter_failure:
        text = f"Sampled shots are read at the end of each sample, not in its middle. {sampled.counter_failure}"
        yield Finding(name, "note", text)


def unknown_lag(name: str, stream: Stream) -> str:
    return (
        f"{' and '.join(stream.unknown_lag)} does not report its filter delay, so a reading could belong to the step "
        f"before. Fit a loop-back wire to it and name that in `loopback`, or give `lag` in [instruments.{name}]: the "
        "input delay from the module's data sheet, in seconds, which is 0 for a module with no filter."
    )


def _ghosting(name: str, channels: Channels, stream: Stream) -> Iterator[Finding]:
    for device, own in by_device(stream.scan.inputs).items():
        if channels.devices.cards[device].shared_rate and len(own) > 1:
            seconds = (stream.lags[own[-2]] - stream.lags[own[-1]]) / stream.timing.rate
            unstated = any(channels.inputs[channel].resistance is None for channel in own)
            text = (
                f"The {len(own)} inputs of {device} are converted {seconds * 1e6:.3g} µs apart, which is free of "
                f"ghosting for sources of up to {seconds / SETTLING_SECONDS_PER_OHM / 1e3:.3g} kΩ."
            )
            advice = " Give each terminal that is read its `source_resistance`, to have that enforced."
            yield Finding(name, "note" if unstated else "ok", text + advice * unstated)


def _loop_back(name: str, channels: Channels, stream: Stream, clock: Clock) -> Iterator[Finding]:
    """Measure the inputs' lag on the loop-back wire, and compare it with what the driver assumes.

    It plays two pulses, since samples left in the queue by one shot would make the next one late.
    """
    (output, wire), timing = channels.loopback, stream.timing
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
    # With no filter to smooth the pulse, the wire cannot tell a fraction of a sample.
    unresolved = lag < 0.9 and not channels.devices.card(wire).filtered
    late = "less than one sample" if unresolved else f"{values['lag'] * 1e3:.3g} ms"
    said = f"The inputs lag by {late}. Starting and stopping take {min(overheads) * 1e3:.2g} ms."
    if abs(lags[1] - lags[0]) > 1:
        yield Finding(
            name, "problem", f"The lag changes between shots, by {np.ptp(lags):.1f} samples. Report this.", values
        )
    elif timing.shift - 0.5 <= lag <= timing.shift + timing.delay + 1:
        yield Finding(name, "ok", said, values)
    else:
        yield Finding(name, "problem", f"{said} Set lag = {values['lag']:.3g} in [instruments.{name}].", values)
