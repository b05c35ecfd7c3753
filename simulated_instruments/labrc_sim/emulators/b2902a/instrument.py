"""The emulated B2902A as a whole: starting and stopping, the outputs, the status, and what outlives the host."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from labrc.hardware import Emulation
from labrc_sim.emulators.b2902a.assumptions import CHANNEL_SKEW, assumed_by, model_of
from labrc_sim.emulators.b2902a.channel import ACTIONS, Channel
from labrc_sim.emulators.b2902a.circuit import Circuit
from labrc_sim.emulators.b2902a.data import DataCommands
from labrc_sim.emulators.b2902a.readings import ELEMENTS, other
from labrc_sim.emulators.b2902a.settings import ACTION_NODES, declare_settings
from labrc_sim.emulators.b2902a.triggers import Machine
from labrc_sim.emulators.scpi.grammar import ScpiError, channel_list, only, short
from labrc_sim.emulators.scpi.instrument import ScpiInstrument

_IDLE_BITS = {(1, "TRAN"): 2, (1, "ACQ"): 16, (2, "TRAN"): 128, (2, "ACQ"): 1024}
_LOST_BITS = {(1, "TRAN"): 2048, (1, "ACQ"): 4096, (2, "TRAN"): 8192, (2, "ACQ"): 16384}
_SLOW_FILTER = 0.25  # of a step


class EmulatedB2902A(ScpiInstrument):
    """`zero` is the bench time from which its time stamps count. The model in `identity` decides its limits."""

    identity = "Keysight Technologies,B2902A,MY00000000,3.4.2011.5100"

    def __init__(self, emulation: Emulation, name: str) -> None:
        self.assumed = assumed_by(emulation)
        self.model = model_of(self.identity, self.assumed)
        self.channels = self.model.channels
        super().__init__(emulation.clock)
        self.emulation, self.memory = emulation, emulation.memory(name)
        emulation.offer("protection")
        self.channel = {number: Channel(values) for number, values in self.values.items()}
        self.circuit = Circuit(emulation, name, self.channel, self._trip)
        self._traced: dict[int, Any] = {}
        self._lost_events = 0
        declare_settings(self)
        DataCommands(self)
        self._declare_control()
        kept = self.memory.read()
        self.reset()
        for number, channel in self.channel.items():
            if state := kept.get(str(number)):
                channel.values.update(state["values"])
                channel.times, channel.levels = np.array(state["times"]), np.array(state["levels"])
                channel.machines = {action: Machine(end) for action, end in state["ends"].items()}
                channel.held = state["held"]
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
        self.zero = self.circuit.now
        for channel in self.channel.values():
            channel.values.update({"VOLT.list": [0.0], "CURR.list": [0.0], "functions": ["VOLT", "CURR"]})
            channel.values.update(format="ASC", elements=list(map(short, ELEMENTS)))
            channel.values.update({f"{quantity}.ranges": steps for quantity, steps in self.model.ranges.items()})
            channel.trace = []
            channel.clear()
            channel.plan(self.circuit.now, 0.0)
        for number in was_on:
            self.warn(number, "was left floating by *RST")

    def catch_up(self) -> None:
        now = self.clock.now()
        for number, channel in sorted(self.channel.items(), key=lambda entry: entry[1].end):
            if channel.running and channel.end <= now:
                self.circuit.advance(channel.end)
                channel.finish()
                if channel.values["auto_off"]:
                    self.switch(number, False)
                    self.changed()
        self.circuit.advance(now)
        if self.emulation.strikes("protection"):
            self._trip(1)
        for channel in self.channel.values():
            channel.feed_trace(now)

    def busy_until(self) -> float:
        return max(channel.end for channel in self.channel.values())

    def changed(self) -> None:
        """Write down the registers, and all that the outputs will do if nobody speaks again."""
        state, now = {}, self.circuit.now
        for number, channel in self.channel.items():
            later = channel.times > now
            times = np.append(now, channel.times[later])
            levels = np.append(channel.level_at(now), channel.levels[later])
            ends = {action: machine.end for action, machine in channel.machines.items()}
            state[str(number)] = {
                "values": channel.values,
                "times": times.tolist(),
                "levels": levels.tolist(),
                "ends": ends,
                "held": channel.held,
            }
            sourcing = channel.values["output"] and channel.values["source"] == "VOLT"
            if number in self.circuit.wired and self._traced.get(number) != (mark := (channel.plans, sourcing)):
                self._traced[number] = mark
                self.emulation.trace.write(times, {self.circuit.wired[number]: levels * sourcing})
        self.memory.try_write(state)

    def listed(self, arguments: list[str]) -> list[int]:
        """With no channel list, the command reference says channel 1 and the programming guide both."""
        return channel_list(only(arguments), self.channels) if arguments else [1]

    def warn(self, number: int, text: str) -> None:
        if number in self.circuit.wired:
            self.emulation.trace.violation(f"{self.circuit.wired[number]} {text}.")

    def set_level(self, number: int, level: float) -> None:
        channel = self.channel[number]
        channel.values[f"{channel.values['source']}.level"] = level
        if not channel.held:
            channel.plan(self.circuit.now, level)

    def change_source(self, number: int, source: str) -> None:
        channel = self.channel[number]
        if source != channel.values["source"]:
            channel.abort(self.circuit.now)
            channel.plan(self.circuit.now, channel.values[f"{source}.level"])

    def switch(self, number: int, on: bool) -> None:
        channel, now = self.channel[number], self.circuit.now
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
        numbers, now = self.listed(arguments), self.circuit.now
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

    def _lost(self, numbers: Collection[int], actions: Collection[str]) -> int:
        return sum(
            _LOST_BITS[c, action] for c in numbers for action in actions if self.channel[c].machines[action].lost
        )

    def _take_lost(self, *_: object) -> str:
        events, self._lost_events = self._lost_events, 0
        return self.register_text(events)

    def _trip(self, number: int) -> None:
        """Protection opens the output switch, whatever the off mode."""
        self.switch(number, False)
        self.changed()

    def _abort(self, actions: Collection[str], _channel: int, arguments: list[str]) -> None:
        for number in self.listed(arguments):
            channel = self.channel[number]
            if "TRAN" in actions and channel.machines["TRAN"].end > self.circuit.now:
                channel.held = "abort_holds_level" in self.assumed
            channel.abort(self.circuit.now, actions)

    def _release(self, actions: Collection[str], source: str | None, _channel: int, arguments: list[str]) -> None:
        now, heard = self.circuit.now, False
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
            busy = {(c, a) for c in self.channel for a in ACTIONS if self.channel[c].machines[a].end > self.circuit.now}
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
        self.command(":SYSTem:TIME:TIMer:COUNt:RESet[:IMMediate]", lambda *_: setattr(self, "zero", self.circuit.now))
        self.command(":SYSTem:TIME:TIMer:COUNt", query=lambda *_: float(self.circuit.now - self.zero))
        self.command(":SYSTem:PRESet", lambda *_: self.reset(), seconds=self.reset_seconds)
        self.command(":SYSTem:INTerlock:TRIPped", query=lambda *_: False)
        for silent in (":STATus:PRESet", ":SYSTem:BEEPer[:IMMediate]"):
            self.command(silent, lambda *_: None)
