"""The emulated B2902A as a whole: starting and stopping, the outputs, the status, and what outlives the host."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from labrc.hardware import Emulation
from labrc_sim.emulators import has_bare_resistor
from labrc_sim.emulators.b2902a.assumptions import CHANNEL_SKEW, assumed_by, model_of
from labrc_sim.emulators.b2902a.channel import ACTION_NODES, ACTIONS, Channel
from labrc_sim.emulators.b2902a.readings import ELEMENTS, Readings, other
from labrc_sim.emulators.b2902a.triggers import Machine
from labrc_sim.emulators.circuit import circuit_of
from labrc_sim.emulators.scpi.grammar import ScpiError, channel_list, only, short
from labrc_sim.emulators.scpi.instrument import ScpiInstrument

_IDLE_BITS = {(1, "TRAN"): 2, (1, "ACQ"): 16, (2, "TRAN"): 128, (2, "ACQ"): 1024}
_LOST_BITS = {(1, "TRAN"): 2048, (1, "ACQ"): 4096, (2, "TRAN"): 8192, (2, "ACQ"): 16384}
_SLOW_FILTER = 0.25  # of a step
_RESTART, _RESTART_SECONDS = re.compile(r":?ABOR.*;:INIT", re.IGNORECASE), 0.3
_SAVES_PER_RUN = 16  # how often the readings of one run are written to disk


class EmulatedB2902A(ScpiInstrument):
    """An emulated B2900.

    The model in `identity` decides its limits.

    now:  the bench time of the command that it is carrying out.
    zero: the bench time from which its time stamps count.
    """

    identity = "Keysight Technologies,B2902A,MY00000000,3.4.2011.5100"

    def __init__(self, emulation: Emulation, name: str, declare_commands: Callable[[EmulatedB2902A], None]) -> None:
        self.assumed = assumed_by(emulation)
        self.model = model_of(self.identity, self.assumed)
        self.channels = self.model.channels
        super().__init__(emulation.clock)
        self.emulation, self.memory = emulation, emulation.memory(name)
        emulation.offer("protection", "open_sense")
        self._buffer, self._buffered = emulation.memory(f"{name} readings"), list[object]()
        self.channel = {number: Channel((name, str(number)), values) for number, values in self.values.items()}
        self.circuit = circuit_of(emulation)
        self.circuit.attach(name, resolution=0.0)
        self.now, self.undisturbed = self.circuit.now, self.circuit.lock
        self._told: dict[int, object] = {}  # what the circuit knows of each channel
        self._lost_events, self._is_restarting = 0, False
        declare_commands(self)
        self._declare_control()
        kept = self.memory.read()
        self.reset()
        for number, channel in self.channel.items():
            if state := kept.get(str(number)):
                channel.values.update(state["values"])
                left = self.circuit.output(channel.line)
                channel.times, channel.levels = left.times, left.levels
                channel.values["output"] = left.on and left.off_at > self.now
                channel.machines = {action: Machine(end) for action, end in state["ends"].items()}
                channel.held = state["held"]
        if has_bare_resistor(emulation, name):
            self._open_sense_leads()
        self._find_readings()
        self.changed()

    def handle(self, message: str) -> bytes | None:
        """Carry out one line, and treat a line that aborts and then starts again as a single step.

        The instrument finishes a line even if its host dies meanwhile, but the emulator dies with the host. So if one
        line stops the outputs at steady levels and starts them again, nothing is stored in between, and a kill then
        looks as if the line had not been sent.
        """
        if not _RESTART.match(message):
            return super().handle(message)
        with self.undisturbed:
            now = self.clock.now()
            coming = [each.times[1:][np.diff(each.levels) != 0] - now for each in self.channel.values()]
            self._is_restarting = not any(((times > 0) & (times < _RESTART_SECONDS)).any() for times in coming)
        try:
            return super().handle(message)
        finally:
            with self.undisturbed:
                self._is_restarting = False
                self.changed()

    def number_text(self, value: float) -> str:
        digits, exponent = f"{value:+.8E}".split("E")
        return f"{digits}E{int(exponent):+04}"

    def register_text(self, value: int) -> str:
        forms = {"ASC": "{:d}", "BIN": "#B{:b}", "OCT": "#Q{:o}", "HEX": "#H{:X}"}
        return forms[self.values[1]["register_format"]].format(value)

    def reset(self) -> None:
        was_on = [number for number, values in self.values.items() if values.get("output")]
        super().reset()
        self.zero = self.now
        for channel in self.channel.values():
            channel.values.update({"VOLT.list": [0.0], "CURR.list": [0.0], "functions": ["VOLT", "CURR"]})
            channel.values.update(format="ASC", elements=list(map(short, ELEMENTS)))
            channel.values.update({f"{quantity}.ranges": steps for quantity, steps in self.model.ranges.items()})
            channel.values.update({"VOLT.sides": None, "CURR.sides": None})
            channel.trace = []
            channel.clear()
            channel.plan(self.now, 0.0)
        for number in was_on:
            self.warn(number, "was left floating by *RST")

    def catch_up(self) -> None:
        """Bring the instrument up to the present: end finished runs, apply trips and faults, and store readings."""
        self._tell_circuit()  # a rejected command may have changed something before it failed
        now, switched_off = self.circuit.catch_up(), False
        for number, channel in self.channel.items():
            tripped_at = self.circuit.output(channel.line).tripped_at
            ends = channel.running and channel.end <= min(now, tripped_at)
            self.now = channel.end if ends else tripped_at
            if ends:
                channel.finish(adopt_level="held_level_is_no_setting" not in self.assumed)
            if tripped_at <= now or (ends and channel.values["auto_off"]):
                self.switch(number, False)
                switched_off = True
        self.now = now
        if switched_off:
            self.changed()
        if self.emulation.strikes("protection"):
            self._trip(1)
        if self.emulation.strikes("open_sense"):
            self._open_sense_leads()
            self.changed()
        for channel in self.channel.values():
            channel.feed_trace(now)
        self._keep_readings()

    def busy_until(self) -> float:
        return max(channel.end for channel in self.channel.values())

    def changed(self) -> None:
        """Store the settings, and tell the circuit all that the outputs will do if no further command comes."""
        if self._is_restarting:
            return
        self._tell_circuit()
        state = {}
        for number, channel in self.channel.items():
            ends = {action: machine.end for action, machine in channel.machines.items()}
            state[str(number)] = {"values": channel.values, "ends": ends, "held": channel.held}
        self.memory.try_write(state)
        self._keep_readings()

    def in_compliance(self, number: int) -> bool:
        return bool(self.circuit.measure([self.channel[number].line])[0].in_compliance)

    def listed(self, arguments: list[str]) -> list[int]:
        """The channels that a command's channel list names, or channel 1 if it has no list.

        For that case Keysight's command reference says channel 1, and its programming guide says both.
        """
        return channel_list(only(arguments), self.channels) if arguments else [1]

    def warn(self, number: int, text: str) -> None:
        line, cables = self.channel[number].line, self.circuit.cables
        if (name := cables.terminal_on(line)) and cables.drivers.get(name) == line:
            self.emulation.trace.violation(f"{name} {text}.")

    def set_level(self, number: int, level: float) -> None:
        channel = self.channel[number]
        channel.values[f"{channel.values['source']}.level"] = level
        if not channel.held:
            channel.plan(self.now, level)

    def change_source(self, number: int, source: str) -> None:
        channel = self.channel[number]
        if source != channel.values["source"]:
            channel.abort(self.now)
            channel.plan(self.now, channel.values[f"{source}.level"])

    def switch(self, number: int, on: bool) -> None:
        channel, now = self.channel[number], self.now
        if on != channel.values["output"]:
            channel.values["output"], channel.held = on, False
            channel.abort(now)
            channel.plan(now, channel.base)
            if not on and channel.values["off_mode"] != "ZERO":
                self.warn(number, f"was left floating by the off mode {channel.values['off_mode']}")

    def switch_on_by_itself(self, number: int) -> None:
        if self.values[number]["auto_on"]:
            self.switch(number, True)

    def initiate(self, actions: Collection[str], arguments: list[str]) -> None:
        """Carry out :INITiate: start these actions on the listed channels, if all of those can start."""
        numbers, now, self._is_restarting = self.listed(arguments), self.now, False
        for number in numbers:
            self.channel[number].check_start(now, actions)
        if self.values[1]["zero_at_start"]:
            self.zero = now
        step = max(self.channel[number].step_seconds() for number in numbers)
        ranging = any(self.values[number][f"sense.{other(self.values[number]['source'])}.auto"] for number in numbers)
        skew = CHANNEL_SKEW * (ranging and "auto_range_skews_channels" in self.assumed)
        for place, number in enumerate(numbers):
            self.switch_on_by_itself(number)
            self.channel[number].start(now + place * skew, actions, step, self.zero)
            values = self.values[number]
            if values["filter"] and values["filter.seconds"] > _SLOW_FILTER * values["trigger.TRAN.timer"]:
                self.warn(number, f"had its edges rounded by the output filter of {values['filter.seconds']:g} s")
        self._lost_events |= self._lost(numbers, actions)

    def clear_status(self) -> None:
        super().clear_status()
        self._lost_events = 0

    def _open_sense_leads(self) -> None:
        for channel in self.channel.values():
            channel.values["sense_open"] = "open_sense_runs_away" in self.assumed

    def _keep_readings(self) -> None:
        """Write the readings to disk, with those that the meters have still to take, so they outlive the process.

        A long run is written down only now and then, since `_find_readings` takes the newer ones again.
        """
        runs = {str(number): channel.readings for number, channel in self.channel.items() if channel.readings}
        marks: list[object] = [
            (run, len(run.stamps), _SAVES_PER_RUN * run.done(self.now) // max(len(run.stamps), 1))
            for run in runs.values()
        ]
        if marks != self._buffered:
            self._buffered = marks
            self._buffer.try_write({"now": self.now} | {number: run.as_table() for number, run in runs.items()})

    def _find_readings(self) -> None:
        """Load the readings of a run that an earlier process began.

        The circuit goes back in time to take those that came due meanwhile.
        """
        kept = self._buffer.read()
        for number, channel in self.channel.items():
            if table := kept.get(str(number)):
                channel.readings = run = Readings.from_table(channel.line, table)
                acquire, run.traced = channel.machines["ACQ"], run.done(kept["now"])
                acquire.triggers = run.stamps + run.zero
                acquire.delay = float(np.sum(run.meter.starts[:1] - acquire.triggers[:1]))
                if run.traced < len(run.stamps):
                    self.circuit.now = min(self.circuit.now, kept["now"])
                    self.circuit.listen(channel.line, run.meter)
        self.now = self.circuit.catch_up()

    def _tell_circuit(self) -> None:
        for number, channel in self.channel.items() if not self._is_restarting else ():
            output = channel.output()
            is_blind = channel.values["remote"] and channel.values["sense_open"]
            limits = np.asarray(output.compliance).tobytes(), output.forces_current, output.protected, is_blind
            mark = channel.plans, output.on, output.off_at, limits
            if self._told.get(number) != mark:
                self._told[number] = mark
                self.circuit.play(channel.line, output)
                self.circuit.listen(channel.line, channel.readings.meter if channel.readings else None)

    def _lost(self, numbers: Collection[int], actions: Collection[str]) -> int:
        return sum(
            _LOST_BITS[c, action] for c in numbers for action in actions if self.channel[c].machines[action].lost
        )

    def _take_lost(self, *_: object) -> str:
        events, self._lost_events = self._lost_events, 0
        return self.register_text(events)

    def _trip(self, number: int) -> None:
        """Trip a channel's protection, which opens the output switch whatever the off mode."""
        self.switch(number, False)
        self.changed()

    def _abort(self, actions: Collection[str], _channel: int, arguments: list[str]) -> None:
        for number in self.listed(arguments):
            channel = self.channel[number]
            if "TRAN" in actions and channel.machines["TRAN"].end > self.now:
                channel.held = "abort_holds_level" in self.assumed
            channel.abort(self.now, actions)

    def _release(self, actions: Collection[str], source: str | None, _channel: int, arguments: list[str]) -> None:
        now, heard = self.now, False
        for number in self.channel if source else self.listed(arguments):
            if any([self.channel[number].machines[action].release(now, source) for action in actions]):  # noqa: C419
                self.channel[number].plan(now)
                heard = True
        if not heard:
            raise ScpiError(-211)

    def _idle(self, actions: Collection[str], channel: int, _arguments: list[str]) -> int:
        self.wait(lambda: max(self.channel[channel].machines[action].end for action in actions))
        return 1

    def _declare_control(self) -> None:
        def operation(*_: object) -> str:
            busy = {(c, a) for c in self.channel for a in ACTIONS if self.channel[c].machines[a].end > self.now}
            return self.register_text(sum(bit for machine, bit in _IDLE_BITS.items() if machine not in busy))

        def initiate(actions: Collection[str], _channel: int, arguments: list[str]) -> None:
            self.initiate(actions, arguments)

        for node, actions in ACTION_NODES.items():
            self.command(f":INITiate[:IMMediate]{node}", partial(initiate, actions), seconds=0.005)
            self.command(f":ABORt{node}", partial(self._abort, actions))
            self.command(f":IDLE#{node}", query=partial(self._idle, actions))
            for root in (":ARM", ":TRIGger"):
                self.command(f"{root}{node}[:IMMediate]", partial(self._release, actions, None))
                self.command(f"{root}#{node}:LXI:LAN:DISable:ALL", lambda *_: None)
        self.command("*TRG", partial(self._release, ACTION_NODES["[:ALL]"], "BUS"))
        self.command(":STATus:OPERation:CONDition", query=operation)
        self.command(
            ":STATus:QUEStionable:CONDition", query=lambda *_: self.register_text(self._lost(self.channel, ACTIONS))
        )
        self.command(":STATus:QUEStionable[:EVENt]", query=self._take_lost)
        self.command(":SYSTem:TIME:TIMer:COUNt:RESet[:IMMediate]", lambda *_: setattr(self, "zero", self.now))
        self.command(":SYSTem:TIME:TIMer:COUNt", query=lambda *_: float(self.now - self.zero))
        self.command(":SYSTem:PRESet", lambda *_: self.reset(), seconds=self.reset_seconds)
        self.command(":SYSTem:INTerlock:TRIPped", query=lambda *_: False)
        for silent in (":STATus:PRESet", ":SYSTem:BEEPer[:IMMediate]"):
            self.command(silent, lambda *_: None)
