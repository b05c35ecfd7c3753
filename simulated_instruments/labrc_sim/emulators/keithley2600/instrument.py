"""The emulated 2600B as a whole: messages and replies, starting and stopping, and what outlives the host."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from labrc.hardware import Emulation
from labrc_sim.emulators import has_bare_resistor
from labrc_sim.emulators.circuit import circuit_of
from labrc_sim.emulators.keithley2600.assumptions import LONGEST_MESSAGE, assumed_by, model_of
from labrc_sim.emulators.keithley2600.buffers import Column
from labrc_sim.emulators.keithley2600.channel import Channel
from labrc_sim.emulators.keithley2600.events import BUS, TIMERS, Events
from labrc_sim.emulators.keithley2600.lua import Interpreter, Names, RunTimeError
from labrc_sim.emulators.keithley2600.values import between
from labrc_sim.emulators.scpi.grammar import ScpiError
from labrc_sim.emulators.scpi.instrument import ScpiInstrument

# Keithley states no such times, so they are guesses: for any message, for each of its characters, and for a byte sent.
MESSAGE_SECONDS, CHARACTER_SECONDS, BYTE_SECONDS = 0.001, 2e-6, 1e-6
_LONGEST_SCRIPT = 10_000  # lines
_INDEX = between(-1e6, 1e6)


class Emulated2600(ScpiInstrument):
    """An emulated Keithley 2600B.

    Only the common commands, such as *IDN?, are SCPI. The model in `identity` decides its limits.

    settings: by their full names in TSP.
    now:      the bench time of the statement that it is carrying out.
    """

    identity = "Keithley Instruments Inc., Model 2636B, 4000000, 3.3.5"

    def __init__(
        self, emulation: Emulation, name: str, declare_commands: Callable[[Emulated2600], tuple[Names, dict[str, Any]]]
    ) -> None:
        super().__init__(emulation.clock)
        self.emulation, self.assumed, self.model = emulation, assumed_by(emulation), model_of(self.identity)
        self.settings: dict[str, Any] = {}
        self.channel = {c: Channel((name, c), self.settings, self.model, self.assumed) for c in self.model.channels}
        self.buffers = {key: buffer for channel in self.channel.values() for key, buffer in channel.buffers.items()}
        self.events = Events(self.settings, self.assumed)
        self.circuit = circuit_of(emulation)
        self.circuit.attach(name, resolution=0.0)
        self.now, self.undisturbed = self.circuit.now, self.circuit.lock
        names, self._factory_settings = declare_commands(self)
        self._lua = Interpreter(names, self.note_error)
        self._memories = {part: emulation.memory(f"{name} {part}") for part in ("settings", "sweeps", "state")}
        self._written: dict[str, object] = {}
        self._told: dict[str, object] = {}  # what the circuit knows of each channel
        self._script: list[str] | None = None  # the lines so far of one that is being loaded
        self._replies: list[bytes] = []
        self.command("*TRG", lambda *_: self.fire(BUS))
        emulation.offer("protection", "open_sense")
        if has_bare_resistor(emulation, name):
            self._open_sense_leads()
        self.restore_defaults("")
        with self.undisturbed:
            self._restore()
            self.changed()

    def handle(self, message: str) -> bytes | None:
        """Carry out one message, as TSP or as a common command, and give the lines that it prints."""
        message = message.strip()
        if message.startswith("*") and self._script is None:
            return super().handle(message)
        with self._turn:
            self.clock.sleep(MESSAGE_SECONDS + CHARACTER_SECONDS * len(message))
            with self.undisturbed:
                self.catch_up()
                replies = self._replies = []
                self._take(message)
                self.changed()
            if "prompts_add_lines" in self.assumed:
                while self.settings["localnode.showerrors"] and self.errors:
                    replies.append(f"{self.errors[0].code}, {self.errors.pop(0)}".encode())
                if self.settings["localnode.prompts"]:
                    replies.append(b"TSP?" if self.errors else b"TSP>")
            self.clock.sleep(BYTE_SECONDS * sum(map(len, replies)))
        return b"\n".join(replies) if replies else None

    def catch_up(self) -> None:
        self._tell_circuit()
        self.now = self.circuit.catch_up()
        for channel in self.channel.values():
            channel.catch_up(self.now, self.buffers)
        if self.emulation.strikes("protection"):
            self.switch(self.channel["a"], 0)
        if self.emulation.strikes("open_sense"):
            self._open_sense_leads()

    def busy_until(self) -> float:
        return max(channel.end for channel in self.channel.values())

    def changed(self) -> None:
        """Store the settings, and tell the circuit all that the outputs will do if no further command comes."""
        self._tell_circuit()
        channels = self.channel.items()
        if self._has_changed("settings", dict(self.settings)):
            self._memories["settings"].try_write(self.settings)
        if self._has_changed("sweeps", [(c.meter, len(c.meter.starts)) for _, c in channels]):
            self._memories["sweeps"].try_write({letter: channel.sweep_as_table() for letter, channel in channels})
        state: dict[str, Any] = {letter: channel.as_table() for letter, channel in channels}
        if self._has_changed(
            "state", (state, [len(buffer.rows) for buffer in self.buffers.values()], dict(self._told))
        ):
            buffers = {name: buffer.as_table() for name, buffer in self.buffers.items()}
            self._memories["state"].try_write(state | buffers | {"now": self.now})

    def restore_defaults(self, root: str) -> None:
        self.settings.update({key: value for key, value in self._factory_settings.items() if key.startswith(root)})

    def reset(self) -> None:
        for channel in self.channel.values():
            self.reset_channel(channel)
        for timer in TIMERS:
            self.events.stop(timer, self.now)
        self.restore_defaults("trigger")
        self.restore_defaults("format")

    def reset_channel(self, channel: Channel) -> None:
        """Switch a channel off and restore its default settings. Its buffers stay as they are."""
        self.switch(channel, 0)
        kept = {key: value for key, value in self.settings.items() if ".nvbuffer" in key}
        self.restore_defaults(channel.name)
        self.settings.update(kept)
        channel.stand_at(self.now, 0.0)

    def require_idle(self, channel: Channel) -> None:
        if channel.is_sweeping:
            raise ScpiError(5042, "Cannot perform requested action while an overlapped operation is in progress")

    def follow_settings(self, channel: Channel) -> None:
        """Bring a channel's output into line with its source settings, after one of them has changed."""
        if not channel.held:
            channel.stand_at(self.now, channel.base)
        self._tell_circuit()
        is_sensing = channel["source.output"] and channel["sense"]
        if is_sensing and "open_sense_runs_away" in self.assumed and not channel.has_open_sense:  # else it runs away
            name = self._terminal_of(channel)
            if name and not getattr(self.circuit.cables.terminals[name], "remote_sense", False):
                self.emulation.trace.violation(f"{name} was sensed with four wires, and has no sense leads.")

    def switch(self, channel: Channel, state: int) -> None:
        """Switch a channel's output: 1 is on, 0 is off in the off mode, and 2 is off with the relay open."""
        if state == 1:
            channel.check_level(abs(channel.base))
            channel.check_power()
        if (state == 1) == bool(channel["source.output"]):
            return
        channel.abort(self.now)
        channel["source.output"], channel.held = int(state == 1), False
        self.follow_settings(channel)
        mode = channel["source.offmode"]
        floats = state == 2 or mode == 2 or (mode == 0 and not channel["source.offfunc"])
        if state != 1 and floats and (name := self._terminal_of(channel)):
            self.emulation.trace.violation(f"{name} was left floating by its off mode.")

    def in_compliance(self, channel: Channel) -> bool:
        return bool(self.circuit.measure([channel.line])[0].in_compliance)

    def measure(self, channel: Channel, targets: list[tuple[str, str]]) -> tuple[float, ...]:
        """Take `measure.count` readings now, and give the last."""
        wait, aperture, whole = channel.reading_times([letter for letter, _ in targets])
        count = int(channel["measure.count"])
        starts = self.now + wait + max(channel["measure.interval"], whole) * np.arange(count)
        channel.expect(targets, self.buffers)
        channel.meter.expect(starts, starts + aperture)
        self._tell_circuit()
        self.wait(lambda: float(starts[-1]) + whole - wait)
        if channel.meter.done(self.now) < count:
            raise RunTimeError("the measurement was interrupted")
        return tuple(float(channel.rows(letter, count - 1, count)[0, 0]) for letter, _ in targets)

    def initiate(self, channel: Channel) -> None:
        self.require_idle(channel)
        if not any(each.is_sweeping for each in self.channel.values()):
            self.events.forget_before(self.now)
        channel.initiate(self.now, self.events, self.buffers)
        self.plan()

    def abort(self, channel: Channel) -> None:
        channel.abort(self.now)
        if "timers_outlive_abort" not in self.assumed and not any(c.is_sweeping for c in self.channel.values()):
            for timer in TIMERS:
                self.events.stop(timer, self.now)

    def fire(self, event: int) -> None:
        self.events.emit(event, np.array([self.now]))
        self.plan()

    def plan(self) -> None:
        """Work out what the sweeps do, now that an event has come or a timer has stopped."""
        while any(channel.arm(self.events) for channel in self.channel.values()):
            pass  # one channel's arming may arm the other
        for channel in self.channel.values():
            channel.plan(self.now, self.events)

    def print(self, *values: Any) -> None:
        self._replies.append("\t".join(map(self._printed, values)).encode("latin-1"))

    def print_buffer(self, first: Any, last: Any, *columns: Any) -> None:
        """Carry out `printbuffer`. It waits for readings that a sweep has still to take."""
        if not columns or not all(isinstance(column, Column) for column in columns):
            raise RunTimeError("a reading buffer was expected")
        first, last, replies = int(_INDEX(first)), int(_INDEX(last)), self._replies
        self.wait(lambda: max(self._time_of_reading(column, last) for column in columns))
        if not 1 <= first <= last <= min(len(column.buffer.rows) for column in columns):
            self.note_error(ScpiError(5038, "Index exceeds maximum reading"))
        values = np.column_stack([each.buffer.column(each.name, first, max(first, last)) for each in columns]).ravel()
        if (form := self.settings["format.data"]) == 1:
            replies.append(", ".join(map(self._printed, values.tolist())).encode())
        else:
            order = "<" if self.settings["format.byteorder"] else ">"
            replies.append(b"#0" + values.astype(f"{order}f{4 if form == 2 else 8}").tobytes())

    def _open_sense_leads(self) -> None:
        for channel in self.channel.values():
            channel.has_open_sense = "open_sense_runs_away" in self.assumed

    def _take(self, message: str) -> None:
        if len(message) > LONGEST_MESSAGE and "short_messages" in self.assumed:
            self.note_error(ScpiError(-363, "Input buffer overrun"))
        elif self._script is None:
            if message == "loadandrunscript":
                self._script = []
            elif message != "abort":  # no script is running when a message is taken, so there is none to abort
                self._lua.run(message)
        elif message == "endscript":
            lines, self._script = self._script, None
            self._lua.run("\n".join(lines))
        elif message == "abort" or len(self._script) >= _LONGEST_SCRIPT:
            self._script = None
        else:
            self._script.append(message)

    def _printed(self, value: Any) -> str:
        if value is None or isinstance(value, bool):
            return "nil" if value is None else str(value).lower()
        if isinstance(value, int | float):
            return f"{value:.{self.settings['format.asciiprecision'] - 1}e}"
        return value if isinstance(value, str) else "table"

    def _time_of_reading(self, column: Column, index: int) -> float:
        """When a sweep will have filled a buffer so far, or will have ended."""
        for channel in self.channel.values():
            missing = index - len(column.buffer.rows)
            if missing > 0 and channel.is_sweeping and any(name == column.buffer.name for _, name in channel.targets):
                place, ends = channel.stored + missing - 1, channel.meter.ends
                return float(ends[place]) if place < len(ends) else channel.end
        return -math.inf

    def _terminal_of(self, channel: Channel) -> str | None:
        cables = self.circuit.cables
        return name if (name := cables.terminal_on(channel.line)) and cables.drivers.get(name) == channel.line else None

    def _tell_circuit(self) -> None:
        for letter, channel in self.channel.items():
            output = channel.output()
            mark = channel.plans, output.compliance, output.forces_current, output.on, channel.is_blind
            if self._told.get(letter) != mark:
                self._told[letter] = mark
                self.circuit.play(channel.line, output)
                self.circuit.listen(channel.line, channel.meter)

    def _has_changed(self, part: str, mark: object) -> bool:
        is_news, self._written[part] = self._written.get(part) != mark, mark
        return is_news

    def _restore(self) -> None:
        """Load the state that an earlier process left, and take the readings that its sweep has made since."""
        settings, sweeps, state = (memory.read() for memory in self._memories.values())
        if not state:
            return
        self.settings.update(settings)
        for name, buffer in self.buffers.items():
            buffer.restore(state[name])
        for letter, channel in self.channel.items():
            channel.restore(state[letter], sweeps.get(letter, {}), self.circuit.output(channel.line))
        self._tell_circuit()
        if any(channel.is_sweeping for channel in self.channel.values()):
            self.circuit.now = min(self.circuit.now, state["now"])
        self.catch_up()
