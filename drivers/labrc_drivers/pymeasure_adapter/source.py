"""One output of a PyMeasure instrument: taking it over as it is found, and setting its level."""

from __future__ import annotations

import re
import time
from typing import Any

from labrc import InstrumentError, Refused, Setup
from labrc.stepping import level_when_off
from labrc_drivers.pymeasure_adapter.connection import Connection
from labrc_drivers.pymeasure_adapter.properties import Property, Value, near
from labrc_drivers.restart import boot_time, level_after_restart, same_boot

OTHER = {"current": "voltage", "voltage": "current"}
_OFF: dict[Value, Value] = {True: False, "ON": "OFF", "on": "off"}  # for each `enable_value`


class Source:
    """One output of a PyMeasure instrument.

    Its methods are called while the connection is `talking`.

    present: the level that it was found at, or last given.
    """

    def __init__(self, name: str, terminal: Any, connection: Connection, setup: Setup) -> None:
        self.name, self.terminal, self._connection, self._setup = name, terminal, connection, setup
        self._label, self.present = connection.link.label, terminal.rest
        self._is_sent = False  # whether the instrument is known to have taken `present`
        self._widest = max(map(abs, terminal.span))
        self._rounding = 1e-6 if terminal.force == "voltage" else 1e-6 * self._widest  # V or A
        self._switch_on_at_rest, self._boot = False, boot_time()
        # The instruments behind one serial device server share a lock and a record, and differ in their port.
        port = re.search(r"(\d+)::SOCKET", connection.link.address, re.IGNORECASE)
        is_shared = port and "127.0.0.1" not in connection.link.resource
        self._entry = f"level of {terminal.drive}" + (f" on port {port[1]}" if port and is_shared else "")

    @property
    def level(self) -> Property:
        return self._connection.find(str(self.terminal.drive))

    @property
    def switch(self) -> Property | None:
        """The property or method that switches the output on, or None if there is none.

        A 2400 measures only with its output on, so its switch need not be named.
        """
        path = self.terminal.enable_property or ("source_enabled" if self._connection.meter.is_2400 else "")
        return self._connection.find(path, methods=True) if path else None

    def check(self) -> None:
        """Refuse what would be unsafe or wrong, before anything has been set."""
        terminal = self.terminal
        for value in (*terminal.span, terminal.rest):
            self.level.check(value, near(value, margin=self._rounding))
        if terminal.compliance:
            self._connection.find(terminal.compliance_property).check(terminal.compliance)
        if (switch := self.switch) and not (switch.is_method or switch.is_settable):
            raise Refused(
                f"{switch.path} of {self._label} can be read but not set. As `enable_property`, name the method that "
                'switches the output on, such as "enable_source".'
            )
        # Switched on as the other kind of source, it would obey neither the range nor the compliance.
        mode = self.level.beside("source_mode")
        if mode and mode.path not in self._connection.settings.setup and forced_in(mode.get()) != terminal.force:
            raise InstrumentError(
                f"{self._label} was left as a {OTHER[terminal.force]} source. Add "
                f'"{mode.path}" = "{terminal.force}" to its `setup`.'
            )

    def check_rounding(self, value: float) -> None:
        """Refuse a level that PyMeasure's class would round too much.

        A level may be rounded by a percent, or by a microvolt or a millionth of a current source's range.
        """
        self.level.check(value, near(value, 0.01, self._rounding))

    def is_on(self) -> bool | None:
        """Whether the output is on, or None if it has a switch and cannot say how that stands."""
        if not (switch := self.switch):
            return True
        if switch.is_readable:
            return switch.means(switch.get(), self.terminal.enable_value)
        state = switch.beside("source_enabled") if switch.attribute == "enable_source" else None
        return state.means(state.get(), True) if state else None

    def take_over(self, is_on: bool | None) -> None:
        """Take the output over as it is found, and leave it within its compliance.

        If it may be live it stays where it is, for the stepper to ramp.
        """
        found = None if is_on is False else self._live_level(is_on)
        is_away = found not in (None, self.terminal.rest)
        if self.terminal.compliance:
            self._limit(is_away)
        self.present = level_when_off(self.terminal) if found is None else found
        self._record_level()
        self._is_sent = found is not None
        if found is None or not self.level.is_readable:  # so that it is where it is taken to be
            self._send(read_back=True)
        # If it is off after all, switching it on now would apply the level that was found.
        self._switch_on_at_rest = is_away and not is_on
        if not (is_on or is_away):
            self._switch_on()

    def set(self, value: float) -> None:
        """Set the level.

        The rest level is read back, so parking succeeds only if the instrument says that it is there.
        """
        is_sharp, rests = self.terminal.slew == "step", value == self.terminal.rest
        if is_sharp:  # the stairs of a ramp may be rounded, so its end is checked when it is read
            self.check_rounding(value)
        self.present = value
        if not (is_sharp or self.level.is_readable):
            self._record_level()
        self._send(read_back=rests or (is_sharp and not self._connection.has_errors))
        if rests and self._switch_on_at_rest:
            self._switch_on()

    def release(self) -> None:
        """Switch off a current source that rests at 0 A. Left on, its offset may charge the sample."""
        terminal, switch = self.terminal, self.switch
        if not (switch and terminal.force == "current" and self._is_sent and self.present == terminal.rest == 0):
            return
        if switch.attribute == "enable_source":
            switch = self._connection.find(switch.path.replace("enable_source", "disable_source"), methods=True)
        elif switch.is_method or terminal.enable_value not in _OFF:
            return
        self._connection.meter.choose_off_state()
        switch.put(_OFF.get(terminal.enable_value, False), self._connection.has_errors)
        if self.is_on():
            raise InstrumentError(f"The output of {self._label} stays on, at 0 A. Switch it off by hand.")

    def _live_level(self, is_on: bool | None) -> float | None:
        """Where a source that may be on is. None if that is not known, and it may step to rest."""
        terminal, level, recorded = self.terminal, self.level, self._setup.record.read().get(self._entry)
        if terminal.slew == "step":
            return float(level.get()) if level.is_readable and is_on else None
        if is_on is None and terminal.rest and recorded is None and not terminal.starts_at_rest:
            doubt = "whether its output is on"
        elif level.is_readable:
            return float(level.get())
        elif terminal.starts_at_rest and (recorded is None or recorded["level"] == terminal.rest):
            return float(terminal.rest)
        elif recorded is not None:
            value = float(recorded["level"])
            if same_boot(recorded["boot"], self._boot):
                return value
            return level_after_restart(self._setup, f"Terminal {self.name!r}", value, must_park=value != terminal.rest)
        else:
            doubt = "where its output is"
        raise Refused(
            f"{self._label} cannot say {doubt}, so terminal {self.name!r} might jump despite its `slew`. Bring it to "
            f"{terminal.rest:g} {terminal.level_unit} by hand, with the output on, and add starts_at_rest = true "
            'to that terminal. Or give slew = "step", if the sample can take a jump.'
        )

    def _limit(self, is_away: bool) -> None:
        terminal = self.terminal
        compliance = self._connection.find(terminal.compliance_property)
        if is_away and compliance.is_readable and 0 < float(compliance.get()) <= terminal.compliance:
            return  # a shot that was cut may have had a lower one, and it stays until the next shot
        if terminal.auto_range_property:
            self._connection.put(terminal.auto_range_property, True)
        self._connection.put(compliance.path, terminal.compliance)
        compliance.confirm(terminal.compliance)

    def _switch_on(self) -> None:
        if switch := self.switch:
            switch.put(self.terminal.enable_value, self._connection.has_errors)
            if self.is_on() is False:
                raise InstrumentError(f"The output of {self._label} stays off. Check its interlock and its display.")
        self._switch_on_at_rest = False

    def _send(self, read_back: bool) -> None:
        level, settings = self.level, self._connection.settings
        self._is_sent = False
        level.put(self.present, self._connection.has_errors)
        widest, deadline = self._widest, time.monotonic() + settings.timeout
        resolution = min(0.005, 0.05 * widest) if self.terminal.force == "voltage" else 1e-3 * widest
        accepts = near(self.present, margin=resolution + 5e-4 * widest)
        while read_back and level.is_readable and not level.means(level.get(), self.present, accepts):
            time.sleep(settings.latency)  # some supplies answer with a measured level, which takes a moment to arrive
            if time.monotonic() > deadline:
                level.confirm(self.present, accepts)
        self._is_sent = True

    def _record_level(self) -> None:
        """Store the present level in the instrument's record.

        The record is for parking, after a crash, a source that cannot say where it is or whether it is on.
        """
        record = self._setup.record
        record.try_write(record.read() | {self._entry: {"level": self.present, "boot": self._boot}})


def forced_in(mode: object) -> str:
    """What an instrument forces in this `source_mode`, which may be in its own spelling."""
    return "current" if str(mode).casefold().startswith("curr") else "voltage"
