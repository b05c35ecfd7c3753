"""Making DAQmx tasks from channels, and the short-lived ones that find where the outputs are and park them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import nidaqmx
import numpy as np
from nidaqmx.constants import TerminalConfiguration

from labrc import InstrumentError
from labrc_drivers.daq.channels import Channels, Input, by_device, device_of, internal_channel
from labrc_drivers.daq.rates import RoundUp
from labrc_drivers.daqmx import ask, explained

PATIENCE_SECONDS = 2.0  # that a read or write may take beyond the length of its samples


def output_task(
    channels: Channels, outputs: Iterable[str], stack: ExitStack, starts: Mapping[str, float] | None = None
) -> Any:
    """Make a task for these outputs, which `stack` will close.

    `starts` has the levels from which outputs are to be ramped, since those may lie outside their ranges.
    """
    task = new_task(channels, stack)
    for output in outputs:
        # DAQmx then refuses any sample beyond the terminal's range: a second line of defence.
        levels = [*channels.spans[output], (starts or channels.rests)[output]]
        low, high = np.clip([min(levels) - 1e-6, max(levels) + 1e-6], *channels.devices.card(output).output_span)
        with explained(channels.describe(output)):
            task.ao_channels.add_ao_voltage_chan(output, min_val=low, max_val=high)
    return task


def input_task(
    channels: Channels, inputs: Iterable[str], stack: ExitStack, name: str = "", *, widest: bool = False
) -> Any:
    """Make a task for these inputs, which `stack` will close. Each gets its mode, and its own range or the `widest`."""
    task = new_task(channels, stack, name)
    for channel in inputs:
        card = channels.devices.card(channel)
        use = channels.inputs.get(channel) or Input("", np.inf, "DIFF" if "DIFF" in card.input_modes else None)
        volts, mode = card.range_for(np.inf if widest else use.volts), TerminalConfiguration[use.mode or "DEFAULT"]
        with explained(channels.describe(channel)):
            task.ai_channels.add_ai_voltage_chan(channel, terminal_config=mode, min_val=-volts, max_val=volts)
    return task


def confirm_inputs(channels: Channels, inputs: Sequence[str], task: Any) -> dict[str, dict[str, Any]]:
    """Read back the range and the mode of each input, which a device may have changed with no error."""
    found = {}
    for row, channel in enumerate(inputs):
        if use := channels.inputs.get(channel):
            volts, own = channels.devices.card(channel).range_for(use.volts), task.ai_channels[row]
            reach, mode = own.ai_max, own.ai_term_cfg.name
            if reach < volts * (1 - 1e-6) or use.mode not in (None, mode):
                raise InstrumentError(
                    f"{channels.describe(channel)} has a range of ±{reach:g} V in mode {mode}, where ±{volts:g} V in "
                    f"{use.mode or mode} was asked for. Correct its `full_scale`, `gain` or `input_mode`."
                )
            found[channel] = {"range": reach, "mode": mode}
    return found


@contextmanager
def rates_of(channels: Channels, inputs: Sequence[str]) -> Iterator[RoundUp]:
    """Give a function that asks the devices to which rate they round one up, for these inputs.

    It uses a task that is never reserved, so that it disturbs no other.
    """
    with ExitStack() as stack:
        timing = input_task(channels, inputs, stack).timing

        def round_up(rate: float) -> float:
            timing.cfg_samp_clk_timing(rate)
            return float(timing.samp_clk_rate)

        yield lambda rate: ask(lambda: round_up(rate))


def read_outputs(channels: Channels) -> tuple[dict[str, tuple[str, float]], list[InstrumentError]]:
    """For each driven terminal whose output can be read: the input that shows it, and the volts there now.

    A card that can read its own outputs does, whatever the bench file says. An input that fails is left out, since the
    outputs may work even so. Those failures are given too.
    """
    inputs, found, failures = {}, {}, []
    for name, output in channels.output_of.items():
        card = channels.devices.card(output)
        if card.simulated:  # its inputs show a sine, whatever the outputs do
            continue
        if card.internal_readback == "input source":
            source = internal_channel(output)
            try:
                found[name] = source, _measure(channels, [f"{device_of(output)}/ai0"], source.partition("/")[2])[0]
            except InstrumentError as error:
                failures.append(error)
        elif card.internal_readback:
            inputs[internal_channel(output)] = name
        elif name in channels.readback_of:
            inputs[channels.readback_of[name]] = name
    for own in by_device(inputs).values():
        try:
            for channel, volts in zip(own, _measure(channels, own), strict=True):
                found[inputs[channel]] = channel, volts
        except InstrumentError as error:
            failures.append(error)
    return found, failures


def _measure(channels: Channels, inputs: Sequence[str], source: str | None = None) -> list[float]:
    """The volts at these inputs now, as the mean of the second half of a short timed reading.

    A delta-sigma module has no on-demand read, and its first samples are stale.
    """
    card = channels.devices.card(inputs[0])
    rate = min(10_000.0, card.input_rate, (card.shared_rate or np.inf) / len(inputs) / 2)
    with ExitStack() as stack, explained(device_of(inputs[0])):
        task, volts = input_task(channels, inputs, stack, widest=True), np.empty((len(inputs), 64))
        if source:
            task.ai_channels.all.ai_input_src = source
            if not task.ai_channels.all.ai_input_src.casefold().endswith(source):
                raise InstrumentError(f"{inputs[0]} has not been switched to {source}.")
        task.timing.cfg_samp_clk_timing(rate, samps_per_chan=volts.shape[1])
        reader_of(channels, task).read_many_sample(volts, volts.shape[1], PATIENCE_SECONDS)
    return list(map(float, volts[:, 32:].mean(axis=1)))


@contextmanager
def on_demand(channels: Channels, starts: Iterable[float]) -> Iterator[Any]:
    """Give a function that sets all the outputs in one call.

    It needs neither the inputs nor a clock, so it works when those have failed.
    """
    with ExitStack() as stack, explained(" and ".join(by_device(channels.outputs))):
        task = output_task(channels, channels.outputs, stack, dict(zip(channels.outputs, starts, strict=True)))
        task.start()
        yield writer_of(channels, task).write_one_sample


def new_task(channels: Channels, stack: ExitStack, name: str = "") -> Any:
    with explained(channels.modules):
        task = channels.devices.nidaqmx.Task(name)
    stack.callback(_close, task)
    return task


def reader_of(channels: Channels, task: Any) -> Any:
    return channels.devices.nidaqmx.stream_readers.AnalogMultiChannelReader(task.in_stream)


def writer_of(channels: Channels, task: Any) -> Any:
    return channels.devices.nidaqmx.stream_writers.AnalogMultiChannelWriter(task.out_stream, auto_start=False)


def _close(task: Any) -> None:
    with suppress(nidaqmx.DaqError):  # it repeats the error that ended the shot
        task.close()
