"""A counter as the sample clock, for inputs that would otherwise be read at the very end of each output sample.

The outputs move on its rising edges, and the inputs are read on its falling ones.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from nidaqmx.constants import AcquisitionType, Edge, TaskMode

from labrc import InstrumentError
from labrc_drivers.daq.channels import Channels, Scan
from labrc_drivers.daq.tasks import new_task

NEAR_THE_MIDDLE = 0.05  # of a sample


def wanted_phase(channels: Channels, scan: Scan, turns: Mapping[str, float]) -> float | None:
    """The share of a sample by which the inputs should wait, or None if they need not or cannot."""
    cards = [channels.devices.card(channel) for channel in scan.inputs]
    read = [turns.get(channel, 0.0) for channel in scan.inputs if channel in channels.input_of.values()]
    if not (scan.sampled and scan.outputs and read) or any(card.filtered or not card.timebase for card in cards):
        return None
    phase = 0.5 - (min(read) + max(read)) / 2
    return phase if phase > NEAR_THE_MIDDLE else None


class CounterClock:
    """A counter that gives the sample clock.

    Making one puts the input task on it, or raises.

    terminal: its name as the source of a sample clock.
    phase:    the share of a sample from its rising edge to its falling one.
    """

    def __init__(self, channels: Channels, scan: Scan, inputs: Any, phase: float, stack: ExitStack) -> None:
        card, rate = channels.devices.card(scan.inputs[0]), inputs.timing.samp_clk_rate
        assert card.timebase
        ticks, in_a_chassis = round(card.timebase / rate), not card.outputs
        self.task = new_task(channels, stack)
        pulses = self.task.co_channels.add_co_pulse_chan_freq(
            f"{card.chassis}/{'_' * in_a_chassis}ctr0", freq=rate, duty_cycle=round(phase * ticks) / ticks
        )
        pulses.co_pulse_term = ""  # or else the pulses would appear on a pin, to which something may be wired
        self.task.timing.cfg_implicit_timing(AcquisitionType.CONTINUOUS)
        self.task.control(TaskMode.TASK_COMMIT)
        if not math.isclose(pulses.co_pulse_freq, rate, rel_tol=1e-9):
            raise InstrumentError(f"The counter has no rate of {rate:.10g} Hz.")
        self.terminal, self.phase = f"/{card.chassis}/Ctr0InternalOutput", float(pulses.co_pulse_duty_cyc)
        inputs.timing.cfg_samp_clk_timing(rate, self.terminal, Edge.FALLING, AcquisitionType.CONTINUOUS)
