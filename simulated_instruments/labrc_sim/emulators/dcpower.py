"""A stand-in for the NI-DCPower C library, under the real `nidcpower` package: PXI-4130, PXIe-4138 and PXIe-4139.

Methods in CamelCase are the C functions, less their prefix. As on the real modules, settings reach the output only on
`initiate` or while running, and `abort` and `close` leave it where it is. The ranges are recalled, not confirmed.
Faults to inject: `glitch` fails one call, and `unplug` every call from then on.
"""

from __future__ import annotations

import ctypes
import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from nidcpower import MeasureWhen, OutputFunction, SourceMode, _library, _library_singleton

from labrc.hardware import Emulation
from labrc_sim.emulators.circuit import Apertures, Line, circuit_of
from labrc_sim.emulators.clibrary import CFunction, Failure

# Status codes, and attribute numbers, as NI's own tests and package give them.
NOT_FOUND, NO_CHANNEL, UNSUPPORTED, READ_ONLY = -1074097793, -1074135008, -1074118619, -1074135027
TIMEOUT, NO_SESSION, INVALID = -1074097933, -1074130544, -1074135024
LEVEL, LIMIT, ENABLED, LIMIT_RANGE, LEVEL_RANGE = 1250001, 1250005, 1250006, 1150004, 1150005
CURRENT_LEVEL, VOLTAGE_LIMIT, CURRENT_LEVEL_RANGE, VOLTAGE_LIMIT_RANGE = 1150009, 1150010, 1150011, 1150012
SAMPLES, FUNCTION, DELAY, MODE, BACKLOG, WHEN = 1150003, 1150008, 1150051, 1150054, 1150056, 1150057
APERTURE, APERTURE_UNITS, RELAY, MODEL, SERIAL, CHANNELS = 1150058, 1150059, 1150060, 1050512, 1150152, 1050203

ASSUMPTIONS = {
    "sequence-dies": "A sequence stops when its process dies, and the output stays at the level that it had reached.",
    "no-idle-reading": "A session that is not running cannot measure, so a new one cannot ask where the output is.",
    "silent-limits": "A range or a limit that the module lacks is replaced by the nearest, with no error.",
    "waits-for-delay": "A PXI-4130 waits for its source delay after each new level and before each measurement.",
}
_LATE_LEVEL = 8e-4  # s after the call, on a PXI-4130. That it is late is confirmed, and by how much is not
_SEQUENCE, _ON_DEMAND = SourceMode.SEQUENCE.value, MeasureWhen.ON_DEMAND.value
_VOLTAGE, _CURRENT = OutputFunction.DC_VOLTAGE.value, OutputFunction.DC_CURRENT.value
_SOURCE = {  # for each output function: its level, the level's range, its limit and the limit's range
    _VOLTAGE: (LEVEL, LEVEL_RANGE, LIMIT, LIMIT_RANGE),
    _CURRENT: (CURRENT_LEVEL, CURRENT_LEVEL_RANGE, VOLTAGE_LIMIT, VOLTAGE_LIMIT_RANGE),
}
_DYNAMIC = (ENABLED, *_SOURCE[_VOLTAGE], *_SOURCE[_CURRENT])  # what may change while running
_CALL, _STEP_OVERHEAD, _LONGEST_DELAY = 2e-4, 5e-5, 167.0  # s
_DECADES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 3.0)
_RANGES: dict[str, dict[str, tuple[tuple[float, ...], ...]]] = {  # of voltage and of current, for each channel
    "PXI-4130": {"0": ((6.0,), (1.0,)), "1": ((6.0, 20.0), (2e-4, 2e-3, 0.02, 0.2, 2.0))},
    "PXIe-4138": {"0": ((0.6, 6.0, 60.0), _DECADES)},
    "PXIe-4139": {"0": ((0.6, 6.0, 60.0), _DECADES)},
}


class Channel:
    """An NI-DCPower session on one channel. Its settings start from the defaults, whatever the output is doing."""

    def __init__(self, emulation: Emulation, line: Line, model: str, name: str, assumed: set[str]) -> None:
        self.circuit, self.clock = circuit_of(emulation), emulation.clock
        self.line, self.model, self.name, self.assumed = line, model, name, assumed
        volts, amperes = _RANGES[model][line[1]]
        self.ranges = {
            LEVEL_RANGE: volts,
            VOLTAGE_LIMIT_RANGE: volts,
            LIMIT_RANGE: amperes,
            CURRENT_LEVEL_RANGE: amperes,
        }
        self.timed = model != "PXI-4130"
        self.restore()

    def restore(self) -> None:
        self.running, self.sequence = False, list[tuple[float, float]]()
        self.values: dict[int, Any] = {LEVEL: 0.0, LIMIT: 0.1, ENABLED: True, SAMPLES: 1 if self.timed else 10}
        self.values |= {LEVEL_RANGE: 6.0, LIMIT_RANGE: self._range(LIMIT_RANGE, 0.1)}
        self.values |= {FUNCTION: _VOLTAGE, CURRENT_LEVEL: 0.0, CURRENT_LEVEL_RANGE: self.values[LIMIT_RANGE]}
        self.values |= {VOLTAGE_LIMIT: 6.0, VOLTAGE_LIMIT_RANGE: 6.0}
        self.meter, self.fetched = Apertures(self.line), 0
        self.values |= {MODE: SourceMode.SINGLE_POINT.value, WHEN: None, DELAY: 1 / 60}
        if self.timed:
            self.values |= {APERTURE: 1 / 60, APERTURE_UNITS: 1028, RELAY: True}

    def get(self, number: int) -> Any:
        if number == BACKLOG and self.timed:
            return self.meter.done(self.circuit.catch_up()) - self.fetched
        if number == WHEN and self.values[WHEN] is None:
            return MeasureWhen.AUTOMATICALLY_AFTER_SOURCE_COMPLETE.value if self._in_sequence else _ON_DEMAND
        known = {MODEL: f"NI {self.model}", SERIAL: "EMULATED", CHANNELS: 1} | self.values
        if number not in known:
            raise Failure(UNSUPPORTED, f"Property {number} is not supported by the {self.model}.")
        return known[number]

    def set(self, number: int, value: Any) -> None:
        """Set a property. In a running session it acts at once, and is taken back if the settings then conflict."""
        self.get(number)
        if number not in self.values:
            raise Failure(READ_ONLY, f"Property {number} is read-only.")
        if not self.timed and (number, value) == (MODE, _SEQUENCE):
            raise Failure(UNSUPPORTED, f"The {self.model} has no sequences.")
        if self.running and (number not in _DYNAMIC or self._in_sequence):
            raise Failure(INVALID, f"Property {number} cannot be changed while the session is running.")
        before, self.values[number] = (
            self.values[number],
            self._range(number, value) if number in self.ranges else value,
        )
        if self.running:
            try:
                self.initiate(again=True)
            except Failure:
                self.values[number] = before
                raise

    def commit(self) -> None:
        """Verify all the settings together. Reading any property does this too."""
        values = self.values
        if values[FUNCTION] not in _SOURCE:
            raise Failure(UNSUPPORTED, "This emulator sources DC voltage and DC current only.")
        if self._in_sequence and not self.sequence:
            raise Failure(INVALID, "The source mode is sequence, but no sequence has been set.")
        level_key, level_range, limit, limit_range = _SOURCE[values[FUNCTION]]
        forced, limited = ("current", "voltage") if self._forces_current else ("voltage", "current")
        lowest = 0.0 if (self.model, self.line[1]) == ("PXI-4130", "0") else -values[level_range]
        for level, delay in self.sequence if self._in_sequence else [(values[level_key], values.get(DELAY, 0.0))]:
            _within(f"{forced} level", level, lowest, values[level_range])
            _within("source delay", delay, 0.0, _LONGEST_DELAY)
        least, most = values[limit_range] * (0.01 if self.timed else 0.02), values[limit_range]
        if "silent-limits" in self.assumed:
            values[limit] = min(max(values[limit], least), most)
        _within(f"{limited} limit", values[limit], least, most)
        _within("number of samples to average", values[SAMPLES], 1, 511)

    def initiate(self, again: bool = False) -> None:
        """Send the level or the sequence to the output, and start running. `again` allows that while running."""
        if self.running and not again:
            raise Failure(INVALID, "The session is already running.")
        self.commit()
        level, _, limit, _ = _SOURCE[self.values[FUNCTION]]
        on = bool(self.values[ENABLED] and self.values.get(RELAY, True))
        program = partial(
            self.circuit.program, self.line, compliance=self.values[limit], forces_current=self._forces_current, on=on
        )
        if self._in_sequence:
            levels, delays = np.array(self.sequence).T
            seconds = delays + self._aperture + _STEP_OVERHEAD
            with self.circuit.lock:
                begins = program(levels.tolist(), seconds.tolist(), dies_with_process="sequence-dies" in self.assumed)
                ends = np.append(begins[1:], begins[-1] + seconds[-1])
                self._expect(ends - self._aperture, ends)
        else:
            program([self.values[level]], after=0.0 if self.timed else _LATE_LEVEL)
            self._wait_for_delay()
        self.running = True

    def abort(self) -> None:
        if self.running and self._in_sequence:
            self.circuit.hold(self.line)
            self._expect(np.empty(0), np.empty(0))
        self.running = False

    def measure(self) -> tuple[float, float, bool]:
        if self.running or "no-idle-reading" in self.assumed:
            self._needs(on_demand=True)
        self._wait_for_delay()
        self.clock.sleep(self._aperture)
        (reading,) = self.circuit.measure([self.line])
        return reading.volts, reading.amperes, reading.in_compliance

    def in_compliance(self) -> bool:
        self._needs()
        return bool(self.circuit.measure([self.line])[0].in_compliance)

    def fetch(self, count: int, timeout: float) -> list[tuple[float, float, bool]]:
        self._needs(on_demand=False)
        first, last, ends = self.fetched, self.fetched + count, self.meter.ends
        if self.get(BACKLOG) < count:
            self.clock.wait_until(min(ends[last - 1] if last <= len(ends) else np.inf, self.clock.now() + timeout))
            if self.get(BACKLOG) < count:
                raise Failure(TIMEOUT, "Maximum time exceeded before the operation completed.")
        self.fetched, means = last, self.meter.means(first, last)
        return list(zip(means.volts.tolist(), means.amperes.tolist(), means.in_compliance.tolist(), strict=True))

    def _expect(self, starts: Any, ends: Any) -> None:
        """Plan readings over these spans of time, in place of any that have not been fetched."""
        self.meter, self.fetched = Apertures(self.line), 0
        self.meter.expect(starts, ends)
        self.circuit.listen(self.line, self.meter if len(ends) else None)

    @property
    def _forces_current(self) -> bool:
        return bool(self.values[FUNCTION] == _CURRENT)

    @property
    def _in_sequence(self) -> bool:
        return bool(self.values.get(MODE) == _SEQUENCE)

    @property
    def _aperture(self) -> float:
        return float(self.values[SAMPLES] * self.values.get(APERTURE, 1 / 3000))

    def _wait_for_delay(self) -> None:
        if not self.timed and "waits-for-delay" in self.assumed:
            self.clock.sleep(self.values[DELAY])

    def _needs(self, on_demand: bool | None = None) -> None:
        if not self.running:
            raise Failure(INVALID, "The session must be running.")
        if on_demand not in (None, not self.timed or self.get(WHEN) == _ON_DEMAND):
            raise Failure(UNSUPPORTED, "Measuring on demand and fetching exclude each other.")

    def _range(self, number: int, value: float) -> float:
        if "silent-limits" in self.assumed:
            value = min(value, self.ranges[number][-1])
        _within("range", value, 0.0, self.ranges[number][-1])
        return next(step for step in self.ranges[number] if value <= step * (1 + 1e-9))


class Library:
    """The functions of the NI-DCPower library, under their C names."""

    def __init__(self, emulation: Emulation) -> None:
        self.emulation = emulation
        self.modules: dict[str, tuple[str, str]] = {}  # by resource: the instrument's name and its model
        self.sessions: dict[int, Channel] = {}
        self._assumed = {name for name, statement in ASSUMPTIONS.items() if emulation.assumes(name, statement)}
        self._handles, self._error, self._unplugged = itertools.count(1), (0, ""), False

    def __getattr__(self, name: str) -> CFunction:
        if not name.startswith("niDCPower_"):
            raise AttributeError(name)
        function = re.sub(r"(AttributeVi)(Int32|Real64|Boolean)$", r"\1", name.removeprefix("niDCPower_"))
        return CFunction(partial(self._call, function, getattr(self, function)))

    def _call(self, name: str, function: Any, *raw: Any) -> int:
        arguments = [each.value if isinstance(each, ctypes._SimpleCData) else each for each in raw]
        try:
            if name not in ("GetError", "SetRuntimeEnvironment", "InitializeWithIndependentChannels"):
                if arguments[0] not in self.sessions:
                    raise Failure(NO_SESSION, "The session handle is not valid.")
                arguments[0] = channel = self.sessions[arguments[0]]
                if name not in ("LockSession", "UnlockSession", "close"):
                    self._attend(channel.line)
            return int(function(*arguments) or 0)
        except Failure as failure:
            self._error = failure.code, str(failure)
            return failure.code

    def _attend(self, line: Line) -> None:
        self.emulation.clock.sleep(_CALL)
        self._unplugged |= self.emulation.strikes("unplug")
        if self._unplugged:
            circuit_of(self.emulation).lost.add(line)
        if self._unplugged or self.emulation.strikes("glitch"):
            raise Failure(TIMEOUT, "The module did not answer in time. Check the chassis and its link.")

    def InitializeWithIndependentChannels(self, resource: Any, reset: int, _options: Any, handle: Any) -> None:
        name = resource.value.decode()
        module, _, number = name.partition("/")
        if module.casefold() not in self.modules:
            raise Failure(NOT_FOUND, f"Device was not recognized. Device: {module}")
        instrument, model = self.modules[module.casefold()]
        if number not in _RANGES[model]:
            raise Failure(NO_CHANNEL, f"Unknown channel name: {name}")
        self._attend((instrument, number))
        circuit_of(self.emulation).attach(instrument)
        handle[0] = next(self._handles)
        self.sessions[handle[0]] = channel = Channel(self.emulation, (instrument, number), model, name, self._assumed)
        if reset:
            self.ResetWithChannels(channel)

    def close(self, channel: Channel) -> None:
        if not self._unplugged:
            channel.abort()
        self.sessions = {handle: other for handle, other in self.sessions.items() if other is not channel}

    def GetError(self, _session: int, code: Any, size: int, text: Any) -> int:
        code[0] = self._error[0]
        return _text(self._error[1], size, text)

    def SetRuntimeEnvironment(self, *_: Any) -> None: ...

    LockSession = UnlockSession = SetRuntimeEnvironment

    def GetChannelNameFromString(self, channel: Channel, _indices: Any, size: int, text: Any) -> int:
        return _text(channel.name, size, text)

    def ParseChannelCount(self, _channel: Channel, _names: Any, count: Any) -> None:
        count[0] = 1

    def GetAttributeVi(self, channel: Channel, _names: Any, number: int, value: Any) -> None:
        channel.commit()
        value[0] = channel.get(number)

    def GetAttributeViString(self, channel: Channel, _names: Any, number: int, size: int, text: Any) -> int:
        channel.commit()
        return _text(channel.get(number), size, text)

    def SetAttributeVi(self, channel: Channel, _names: Any, number: int, value: Any) -> None:
        channel.set(number, value)

    def CommitWithChannels(self, channel: Channel, _names: Any) -> None:
        channel.commit()

    def InitiateWithChannels(self, channel: Channel, _names: Any) -> None:
        channel.initiate()

    def AbortWithChannels(self, channel: Channel, _names: Any) -> None:
        channel.abort()

    def ResetWithChannels(self, channel: Channel, _names: Any = None) -> None:
        channel.restore()
        channel.circuit.program(channel.line, [0.0], on=False)

    def Disable(self, channel: Channel) -> None:
        self.ResetWithChannels(channel)
        channel.values[ENABLED] = False

    def SetSequence(self, channel: Channel, _names: Any, levels: Any, delays: Any, size: int) -> None:
        channel.get(BACKLOG)  # this fails on a module that has no sequences, since it lacks the property
        if channel.running:
            raise Failure(INVALID, "A sequence cannot be set while the session is running.")
        channel.sequence = list(zip(levels[:size], delays[:size], strict=True))

    def MeasureMultiple(self, channel: Channel, _names: Any, volts: Any, amperes: Any) -> None:
        volts[0], amperes[0], _ = channel.measure()

    def QueryInCompliance(self, channel: Channel, _names: Any, answer: Any) -> None:
        answer[0] = channel.in_compliance()

    def FetchMultiple(self, channel: Channel, _names: Any, timeout: float, count: int, *out: Any) -> None:
        channel.get(BACKLOG)
        for number, point in enumerate(channel.fetch(count, timeout)):
            out[0][number], out[1][number], out[2][number] = point
        out[3][0] = count


def _within(what: str, value: float, low: float, high: float) -> None:
    if not low - 1e-9 * abs(low) <= value <= high * (1 + 1e-9):
        raise Failure(INVALID, f"Invalid value for the {what}: {value:g} is not within {low:g} to {high:g}.")


def _text(text: str, size: int, buffer: Any) -> int:
    """Return text as the C library does. That takes two calls: the first, with no room, gives the size."""
    if size == 0:
        return len(text) + 1
    buffer.value = text.encode("ascii", "replace")
    return 0


def _install(emulation: Emulation) -> Library:
    """Put the emulated library under `nidcpower` until the emulation ends.

    The package has no public hook. A session takes its library from this one private variable.
    """
    library = Library(emulation)
    emulation.stack.callback(setattr, _library_singleton, "_instance", _library_singleton._instance)
    _library_singleton._instance = _library.Library(library)
    return library


@contextmanager
def emulate(emulation: Emulation, name: str) -> Iterator[Mapping[str, Any]]:
    settings: Any = emulation.file.settings[name]
    resource = re.sub(r"\W", "_", f"Emulated_{name}", flags=re.ASCII)
    emulation.shared(_install).modules[resource.casefold()] = name, settings.model
    emulation.offer("glitch", "unplug")
    circuit_of(emulation)
    yield {"resource": resource}
