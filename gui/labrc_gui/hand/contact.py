"""A resistance from a level and a reading, and whether it means that a probe is in contact. It needs no Qt."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping
from itertools import pairwise
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from labrc.shot import Terminal

CONTACT_OHMS = 2e9  # 50 pA at 0.1 V, which a pristine oxide cell passes and a probe in the air does not
HYSTERESIS = 2.0  # contact is lost only at so many times the threshold
AGREEING = 2  # readings in a row that it takes to make or lose contact
LANDING_VOLTS, LANDING_AMPERES = 0.1, 1e-6
FIRST_READINGS, _NOISE_READINGS = 10, 60  # the fewest and the most from which the noise is judged
_STANDS_OUT = 5.0  # by how many standard deviations a current must exceed the noise
_MEDIAN_STEP = 0.954  # the median difference between two readings of white noise, in standard deviations


class Point(NamedTuple):
    """The voltage and the current between a source and a meter. What cannot be known is NaN."""

    voltage: float
    current: float
    is_biased: bool

    @property
    def resistance(self) -> float:
        """The resistance as a magnitude, since an amplifier may invert the current. NaN where nothing is applied."""
        if not self.is_biased:
            return math.nan
        return abs(self.voltage / self.current) if self.current else math.inf


def point_of(
    terminals: Mapping[str, Terminal], held: Mapping[str, float], source: str, meter: str, value: float
) -> Point:
    """The voltage and current between source and meter, if the meter read `value` while these levels were `held`."""
    levels = {name: held.get(name, terminal.rest) for name, terminal in terminals.items() if terminal.is_driven}
    forced = levels[source] if source in levels and terminals[source].force != terminals[meter].quantity else math.nan
    if terminals[meter].quantity == "voltage":
        return Point(value, forced, abs(forced) > 0)
    across = forced - (levels.get(meter, 0.0) if meter != source else 0.0)
    return Point(across, value, abs(across) > 0)


def landing_level(terminal: Terminal) -> float:
    """The level at which to land a probe: 0.1 V or 1 µA from rest, and no further than the bench check would go."""
    from labrc.bench import probe_levels

    below, above = (level - terminal.rest for level in probe_levels(terminal))
    most = LANDING_VOLTS if terminal.force == "voltage" else LANDING_AMPERES
    return terminal.rest + (min(above, most) if above else max(below, -most))


class ContactJudge:
    """Decides from successive readings whether a probe is in contact.

    Contact is a resistance below the `threshold`, from a current that stands out of the meter's noise.

    closed:   None until it is known, and again when no resistance can be measured.
    in_noise: whether the latest current did not stand out.
    """

    def __init__(self) -> None:
        self.threshold = CONTACT_OHMS
        self.closed: bool | None = None
        self.in_noise = False
        self._margins: deque[float] = deque(maxlen=AGREEING)  # by what factor each reading passed for contact
        self._noise_currents: deque[float] = deque(maxlen=_NOISE_READINGS)  # the latest currents that were only noise

    def take(self, ohms: float, amperes: float | None = None) -> None:
        """Judge one more reading. `amperes` is the current that was read, or None if it was forced or at a limit."""
        least = 0.0 if amperes is None else self._least_current(amperes)
        self.in_noise = amperes is not None and abs(amperes) < least
        if math.isnan(ohms) or math.isnan(least):
            self.closed = None
            self._margins.clear()
            return
        margin = self.threshold / ohms if ohms else math.inf
        self._margins.append(min(margin, abs(amperes) / least) if least and amperes is not None else margin)
        if len(self._margins) == AGREEING:
            if min(self._margins) > 1:
                self.closed = True
            elif self.closed is None or max(self._margins) < 1 / HYSTERESIS:
                self.closed = False

    def forget_noise(self) -> None:
        self._noise_currents.clear()

    def _least_current(self, amperes: float) -> float:
        """The least current that stands out of the noise, or NaN until there are enough readings to tell.

        The noise is taken from the steps between readings. If `amperes` does not stand out, it joins those readings.
        """
        least = math.nan
        if len(self._noise_currents) >= FIRST_READINGS:
            steps = [abs(after - before) for before, after in pairwise(self._noise_currents)]
            least = _STANDS_OUT * median(steps) / _MEDIAN_STEP
        if math.isfinite(amperes) and not abs(amperes) > least > 0:
            self._noise_currents.append(amperes)
        return least
