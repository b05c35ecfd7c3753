"""The experiment that both DAQmx drivers make on an analog input: how far beyond its range does it read?"""

from __future__ import annotations

from typing import Any

from numpy.polynomial.polynomial import polyval

from labrc.instrument import Observation

# As multiples of the range. NI's converters that read beyond it do so by 4 to 6 %.
LEAST_OVERRANGE, PLAUSIBLE = 1.01, (0.9, 1.25)


def clips_at_its_range(name: str, channel: Any) -> Observation:
    """Find out whether an input's readings end at its range, or go a few percent beyond it.

    `channel` is that of a committed task. No resistor can overdrive a 10 V input, so its calibration is asked.

    That is the polynomial by which DAQmx turns the converter's codes into volts.
    """
    largest_code, reach = 2 ** (round(channel.ai_resolution) - 1) - 1, channel.ai_max
    volts = float(polyval(largest_code, channel.ai_dev_scaling_coeff))
    text = f"By the calibration of {name}, its largest reading in the range of ±{reach:g} V is {volts:.6g} V"
    if not PLAUSIBLE[0] < volts / reach < PLAUSIBLE[1]:
        return Observation(None, f"{text}, which cannot be. To tell, give it 3 % more than its range from a supply.")
    return Observation(volts < LEAST_OVERRANGE * reach, f"{text}.")
