"""How an acceptance test finds out which of the emulator's assumptions hold on a real source-measure unit.

The commutator is idle meanwhile. A source measures its own level whether or not the resistor is connected to it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nidcpower.errors import DriverError

from labrc import Setup
from labrc.common import format_quantity
from labrc.instrument import Experiments, Observation, Resistor
from labrc_drivers.dcpower.channel import Channel

STEP_SHARE = 0.05  # of the way from rest to the resistor's largest level,
STEP_SECONDS = 0.02  # or what a slew limit allows in one stair of a ramp, if that is less
SOURCE_DELAY = 0.1  # s, far longer than a call takes
IMPOSSIBLE_RANGE = 1000.0  # V or A
IMPOSSIBLE_SHARE_OF_LIMIT = 1e-6


class ChannelExperiments:
    """The experiments on one channel.

    `channel()` gives the channel to try, once that is open. `resistor` is None unless that channel drives it.
    """

    def __init__(self, setup: Setup, channel: Callable[[], Channel], resistor: Resistor | None) -> None:
        self._settings, self._clock, self._channel, self._resistor = setup.settings, setup.clock, channel, resistor

    def all(self) -> Experiments:
        is_4130 = self._settings.is_4130
        needs_a_voltmeter = (
            "The guardian parks the output before anything can read it. To tell, put a voltmeter across the resistor, "
            "start a pulse of 30 s, kill the guardian and then labrc, and see whether the pulse ends."
        )
        return {
            "sequence-dies": Observation(None, "A PXI-4130 has no sequences." if is_4130 else needs_a_voltmeter),
            "no-idle-reading": self.no_idle_reading,
            "silent-limits": self.silent_limits,
            "waits-for-delay": self.waits_for_delay if is_4130 else Observation(None, "This is not a PXI-4130."),
        }

    def no_idle_reading(self) -> Observation:
        """Find out whether a session that is not running yet fails to measure where its output is.

        The output is left one step from rest, and a new session that is set to rest is asked where it is.
        """
        with self._ending_at_rest() as channel:
            rest, at_rest = channel.level, channel.measure(channel.force)
            channel.set(stepped := self._one_step_from(rest))
            left_at = channel.measure(channel.force)
            channel.close()
            channel.level = rest
            channel.connect()
            found = channel.measure_before_running()
        if found is None:
            return Observation(True, "A new session that was not running gave no measurement.")
        unit = "V" if channel.force == "voltage" else "A"
        text = f"A new session that was not running measured {format_quantity(found, unit)}"
        if stepped == rest or not math.isclose(left_at - at_rest, stepped - rest, rel_tol=0.3):
            return Observation(None, f"{text}. That may be its own level, which only moving a resistor here can tell.")
        text += f" on an output that had been left at {format_quantity(left_at, unit)}"
        if abs(found - left_at) < abs(found - at_rest):
            return Observation(False, f"{text}.")
        return Observation(True, f"{text}, so it first applied its own level.")

    def silent_limits(self) -> Observation:
        """Find out whether an impossible limit or range is replaced by another, with no error.

        The session does not run meanwhile, so neither value reaches the output.
        """
        replaced, seen = False, []
        for suffix in ("limit", "limit_range"):
            with self._ending_at_rest() as channel:
                name = f"{channel.limited}_{suffix}"
                asked = channel.sensing.limit * IMPOSSIBLE_SHARE_OF_LIMIT if suffix == "limit" else IMPOSSIBLE_RANGE
                channel.stop()
                try:
                    setattr(channel.session, name, asked)
                    found = getattr(channel.session, name)
                except DriverError as error:
                    seen.append(f"{name} = {asked:g} was refused with error {error.code}")
                else:
                    seen.append(f"{name} = {asked:g} was read back as {found:g}")
                    replaced |= not math.isclose(found, asked, rel_tol=1e-3)
        return Observation(replaced, f"{', and '.join(seen)}.")

    def waits_for_delay(self) -> Observation:
        """Find out whether setting a level, or measuring after it, waits for the source delay.

        The quickest of several calls counts, since a busy PC can only make them slower.
        """
        with self._ending_at_rest() as channel:
            levels = [self._one_step_from(channel.level), channel.level] * 2
            channel.stop()
            channel.session.source_delay = SOURCE_DELAY
            channel.hold(channel.sensing._replace(aperture=0.001))
            setting, measuring = [], []
            for level in levels:
                start = self._clock.now()
                channel.set(level)
                setting.append((level_is_set := self._clock.now()) - start)
                channel.measure(channel.force)
                measuring.append(self._clock.now() - level_is_set)
                self._clock.wait_until(level_is_set + STEP_SECONDS)
        delay, to_set, to_measure = (format_quantity(s, "s", 2) for s in (SOURCE_DELAY, min(setting), min(measuring)))
        return Observation(
            max(min(setting), min(measuring)) > SOURCE_DELAY / 2,
            f"With a source delay of {delay}, a new level took {to_set} and a measurement {to_measure}.",
        )

    def _one_step_from(self, rest: float) -> float:
        """A level that may be reached in one step, or `rest` itself if this channel must stay there."""
        if not (resistor := self._resistor):
            return rest
        step = resistor.part_way(STEP_SHARE) - rest
        most = min(terminal.rate for terminal in self._channel().driven) * STEP_SECONDS
        self._clock.wait_until(self._clock.now() + STEP_SECONDS)  # since the last stair of the ramp to rest
        return float(rest + math.copysign(min(abs(step), most), step))

    @contextmanager
    def _ending_at_rest(self) -> Iterator[Channel]:
        channel = self._channel()
        rest = channel.level
        with channel.explained():
            try:
                yield channel
            finally:
                if not channel.session:
                    channel.connect()
                self._clock.wait_until(self._clock.now() + STEP_SECONDS)
                channel.set(rest)
