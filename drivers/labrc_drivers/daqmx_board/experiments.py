"""How an acceptance test finds out which of the emulator's assumptions hold on a real board. No output moves."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import Any

from nidaqmx import DaqError

from labrc.instrument import Observation
from labrc_drivers.daqmx import nidaqmx_for

IMPOSSIBLE_VOLTS, IMPOSSIBLE_RATE = 1000.0, 1e9


def silent_inputs(instrument: str, channel: str) -> Observation:
    """Find out whether an input accepts a range or a rate that no board has, with no error.

    The tasks that ask for those are never started.
    """

    def too_wide(task: Any) -> float:
        added = task.ai_channels.add_ai_voltage_chan(channel, min_val=-IMPOSSIBLE_VOLTS, max_val=IMPOSSIBLE_VOLTS)
        return float(added.ai_max)

    def too_fast(task: Any) -> float:
        task.ai_channels.add_ai_voltage_chan(channel)
        task.timing.cfg_samp_clk_timing(IMPOSSIBLE_RATE)
        return float(task.timing.samp_clk_rate)

    def outcome(ask: Callable[[Any], float], unit: str) -> tuple[bool, str]:
        with closing(nidaqmx_for(instrument).Task()) as task:
            try:
                return True, f"read back as {ask(task):g} {unit}"
            except DaqError as error:
                return False, f"refused with error {error.error_code}"

    (took_range, of_range), (took_rate, of_rate) = outcome(too_wide, "V"), outcome(too_fast, "Hz")
    return Observation(
        took_range or took_rate,
        f"A range of {IMPOSSIBLE_VOLTS:g} V was {of_range}, and a rate of {IMPOSSIBLE_RATE:g} Hz was {of_rate}.",
    )
