"""One channel of an NI source-measure unit, with its own NI-DCPower session.

The output stays on through `abort` and `close`, which is what rest needs. It is never reset or disabled: that gives
0 V, which erases a polyaniline memristor.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

from labrc import InstrumentError, Setup, Terminal
from labrc.stepping import channels_of
from labrc_drivers.dcpower.errors import explained
from labrc_drivers.dcpower.last_levels import LastLevels
from labrc_drivers.dcpower.models import (
    LEAST_APERTURE,
    LEVEL_DELAY_OF_4130,
    RATINGS,
    SAMPLE_RATE_OF_4130,
    SUPPLY_VOLTS,
    aperture_for,
    limit_of,
)
from labrc_drivers.overheard_calls import overheard_package

_LONGEST_DELAY = 160.0  # s; NI-DCPower's limit is 167
_LEAST_VOLTS, _LEAST_AMPERES = 0.01, 1e-9  # to ask for as a range


class Sensing(NamedTuple):
    """How a channel measures for one reading."""

    limit: float  # the compliance, which is also the measuring range
    aperture: float  # s


class Channel:
    """One channel, and the session that controls it.

    Its methods raise the errors of `nidcpower`, so call them within `explained()`.

    driven:  the terminals that it drives. Several share it behind a commutator.
    force:   "voltage" or "current". The session's properties for the level begin with this word,
    limited: and those for the limit with this one.
    sensing: what the module last accepted.
    running: whether it has that, and follows each new level.
    """

    def __init__(self, setup: Setup, number: str, terminals: Sequence[Terminal], last: LastLevels) -> None:
        self._setup, self._settings, self.number, self._last = setup, setup.settings, number, last
        self._is_supply = self._settings.is_4130 and number == "0"
        self.driven = [terminal for terminal in terminals if channels_of(setup.name, terminal)[0]]
        self.force = self.driven[0].force if self.driven else "voltage"
        self.limited = "current" if self.force == "voltage" else "voltage"
        self._slews = any(terminal.rate < math.inf for terminal in self.driven)
        if self._slews:
            self.level = last.recorded(number, self.force)
        elif self.driven:
            self.level = self.driven[0].rest
        else:  # in the return lead of a terminal that another instrument drives, it holds 0 V
            self.level = 0.0 if terminals[0].is_driven else terminals[0].rest
        limit = min(limit_of(setup.name, terminal) for terminal in terminals)
        self.sensing = Sensing(limit, aperture_for(self._settings.model, terminals[0].sense))
        self.session: Any = None
        self.running = False
        self._largest_level = 0.0  # that its range must hold
        self._ends_step: list[bool] = []  # for each point of the sequence that has not been fetched
        self._last_of_sequence = self.level

    def explained(self) -> AbstractContextManager[None]:
        return explained(self._description())

    def open(self) -> Mapping[str, Any]:
        """Start sourcing, and say what was found. One that slews stays where its output is."""
        identity = self.connect()
        if self._slews:
            recorded, measured = self.level, self.measure_before_running()
            self.level = self._last.best(self.number, self.driven) if measured is None else measured
            self._set_level_range(recorded)
        self._last.note(self.number, self.level, self.force)
        self.hold()
        found = {
            self.force: getattr(self.session, f"{self.force}_level_range"),
            self.limited: getattr(self.session, f"{self.limited}_limit_range"),
        }
        return identity | {f"ranges of channel {self.number}": {"volts": found["voltage"], "amperes": found["current"]}}

    def connect(self) -> dict[str, Any]:
        """Make a session, which does not run yet and so leaves the output as it is. Gives the module's identity."""
        import nidcpower

        settings, package = self._settings, overheard_package(self._setup.name, nidcpower)
        session = self.session = package.Session(f"{settings.resource}/{self.number}", reset=False)
        identity = {"model": (found := session.instrument_model), "serial": session.serial_number}
        if settings.model[-4:] not in found:
            raise InstrumentError(
                f"{settings.resource} is a {found}, and [instruments.{self._setup.name}] says {settings.model}. "
                "Correct `resource` or `model`."
            )
        self._setup.confirm_identity(identity)
        session.output_function = nidcpower.OutputFunction[f"DC_{self.force.upper()}"]
        session.source_delay = 0.0
        if not settings.is_4130:
            session.aperture_time_units = nidcpower.ApertureTimeUnits.SECONDS
            session.output_connected = True
        session.output_enabled = True
        self._set_level_range()
        return identity

    def close(self) -> None:
        if self.running:
            self._last.note(self.number, self.level, self.force, closed=True)
        session, self.session, self.running = self.session, None, False
        if session:
            session.close()

    def stop(self) -> None:
        """Stop the session. The output stays as it is, and every property of the session may then be set."""
        self.running = False
        self.session.abort()

    def hold(self, sensing: Sensing | None = None) -> None:
        """Source `level`, one point at a time, with this limit and aperture or else the last ones."""
        self.stop()
        self._apply(sensing := sensing or self.sensing)
        self.session.initiate()
        self.sensing, self.running = sensing, True
        self._await_level()

    def set(self, level: float) -> None:
        if not self.running:  # it would ignore the level, with no error
            self.hold()
        if self._slews:
            self._last.note(self.number, level, self.force)
        setattr(self.session, f"{self.force}_level", level)
        self.level = level
        self._await_level()

    def measure(self, quantity: str) -> float:
        """Measure the "voltage" or the "current" now."""
        return float(getattr(self.session.measure_multiple()[0], quantity))

    def measure_before_running(self) -> float | None:
        """Where the output is, or None if the module does not measure until its session runs."""
        from nidcpower import errors

        self._apply(self.sensing)  # so that a module that starts in order to measure applies nothing worse
        with suppress(errors.DriverError):
            if math.isfinite(level := self.measure(self.force)):
                return max(level, 0.0) if self._is_supply else level
        return None

    def start_sequence(self, levels: Sequence[float], seconds: Sequence[float], read: bool) -> None:
        """Start playing these levels, each for its seconds, on the module's own timer.

        A step that is longer than the longest source delay becomes several points.
        """
        from nidcpower import MeasureWhen, SourceMode

        aperture = self.sensing.aperture if read else LEAST_APERTURE
        points, delays, self._ends_step, self._last_of_sequence = [], [], [], levels[-1]
        for level, length in zip(levels, seconds, strict=True):
            parts = math.ceil(length / _LONGEST_DELAY)
            points += [level] * parts
            delays += [max(length / parts - aperture, 0.0)] * parts
            self._ends_step += [False] * (parts - 1) + [True]
        self.stop()
        session = self.session
        session.source_mode = SourceMode.SEQUENCE
        session.measure_when = MeasureWhen.AUTOMATICALLY_AFTER_SOURCE_COMPLETE
        session.aperture_time = aperture
        session.set_sequence(points, delays)
        session.commit()
        session.initiate()

    def fetch_sequence(self) -> list[Any]:
        """The measurements of the steps that have ended since the last call."""
        count = self.session.fetch_backlog
        points = self.session.fetch_multiple(count) if count else []
        ends = self._ends_step[:count]
        del self._ends_step[:count]
        return [point for point, ends_step in zip(points, ends, strict=True) if ends_step]

    def finish_sequence(self) -> None:
        """Go to the sequence's last level, which is the baseline.

        Only a channel with sharp edges plays sequences, so that jump is allowed.
        """
        self.level = self._last_of_sequence
        self.hold()

    def _set_level_range(self, *further_levels: float) -> None:
        levels = [self.level, *further_levels, *(end for terminal in self.driven for end in terminal.span)]
        rating = RATINGS[self._settings.model]
        if self.force == "current":
            self._largest_level = max(_LEAST_AMPERES, *map(abs, levels))
            self.session.current_level_range = min(self._largest_level, rating["A"])
            return
        self._largest_level = max(_LEAST_VOLTS, *map(abs, levels))
        top = SUPPLY_VOLTS if self._is_supply else rating["V"]
        # A little over, since 0.6 V lies on the edge of a range.
        self.session.voltage_level_range = min(1.01 * self._largest_level, top)

    def _apply(self, sensing: Sensing) -> None:
        """Give the settings to a session that is not running, and read the limit and the ranges back."""
        from nidcpower import MeasureWhen, SourceMode

        session, force, limited, (limit, aperture) = self.session, self.force, self.limited, sensing
        session.source_mode, session.measure_when = SourceMode.SINGLE_POINT, MeasureWhen.ON_DEMAND
        if self._settings.is_4130:
            session.samples_to_average = round(aperture * SAMPLE_RATE_OF_4130)
        else:
            session.aperture_time = aperture
        setattr(session, f"{limited}_limit_range", limit)
        setattr(session, f"{limited}_limit", limit)
        setattr(session, f"{force}_level", self.level)
        # Only now: reading any property verifies all the settings together, and would fail between two of them.
        for what, name, least, most, keys in (
            (f"{limited} limit", f"{limited}_limit", limit, limit, "`compliance` and `sense_range`"),
            (f"{limited} range", f"{limited}_limit_range", limit, math.inf, "`compliance`"),
            (f"{force} range", f"{force}_level_range", self._largest_level, math.inf, "`range`"),
        ):
            if not least * (1 - 1e-6) <= (found := getattr(session, name)) <= most * (1 + 1e-3):
                raise InstrumentError(
                    f"{self._description()} made its {what} {found:g}, where {least:g} was asked for. Keep {keys} "
                    "within what this module has."
                )

    def _await_level(self) -> None:
        if self._settings.is_4130:
            self._setup.clock.wait_until(self._setup.clock.now() + LEVEL_DELAY_OF_4130)

    def _description(self) -> str:
        return f"{self._settings.resource}/{self.number} (instrument {self._setup.name!r})"
