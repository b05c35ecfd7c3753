"""The device between the two channels, carried forward in time whenever the instrument is spoken to."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from labrc.hardware import Emulation
from labrc_sim.emulators import specimen_of
from labrc_sim.emulators.b2902a.channel import Channel
from labrc_sim.emulators.b2902a.readings import Floats, other

_PROBE = 0.1  # V, at which a current source finds the conductance that it drives


class Circuit:
    """`now` is how far it has got. `on_trip` is told when a channel with output protection is in compliance."""

    def __init__(
        self, emulation: Emulation, name: str, channels: Mapping[int, Channel], on_trip: Callable[[int], object]
    ) -> None:
        self.emulation, self.name, self.channels, self.on_trip = emulation, name, channels, on_trip
        self.specimen = specimen_of(emulation)
        self.specimen.check_terminals({key: t for key, t in emulation.terminals.items() if t.instrument == name})
        self.now = emulation.clock.now()

    @property
    def wired(self) -> dict[int, str]:
        """The terminal on each channel that has one."""
        terminals = self.emulation.terminals.items()
        own = {int(t.drive): key for key, t in terminals if t.instrument == self.name and t.is_driven}
        return {number: key for number, key in own.items() if number in self.channels}

    def advance(self, until: float) -> None:
        if until <= self.now:
            return
        marks = [channel.times for channel in self.channels.values()]
        for readings in filter(None, (channel.readings for channel in self.channels.values())):
            marks += [readings.starts, readings.ends]
        inside = [times[slice(*np.searchsorted(times, [self.now, until]))] for times in marks]
        cuts = np.unique(np.concatenate([[self.now, until], *inside]))
        on = [channel.values for channel in self.channels.values() if channel.values["output"]]
        if not any(values["protection"] or values["source"] == "CURR" for values in on):
            self._pass(cuts, watch=False)
            return
        for first in range(len(cuts) - 1):  # each stretch depends on what the one before it did
            for number, state in self._pass(cuts[first : first + 2], watch=True).items():
                if state[0, 3] and self.channels[number].values["protection"]:
                    self.on_trip(number)

    def in_compliance(self, number: int) -> bool:
        return bool(self._states(np.array([self.now]), np.zeros(1), np.ones(1, bool))[number][0, 3])

    def _pass(self, cuts: Floats, watch: bool) -> dict[int, Floats]:
        middles, seconds = (cuts[1:] + cuts[:-1]) / 2, np.diff(cuts)
        taking = {n: channel.readings.during(middles) for n, channel in self.channels.items() if channel.readings}
        measured = np.any([np.full(len(middles), watch), *(numbers >= 0 for numbers in taking.values())], axis=0)
        states = self._states(middles, seconds, measured)
        for number, channel in self.channels.items():
            if channel.readings and measured.any():
                channel.readings.add(taking[number][measured], seconds[measured], states[number])
        self.now = float(cuts[-1])
        return states

    def _states(self, times: Floats, seconds: Floats, measured: NDArray[np.bool_]) -> dict[int, Floats]:
        """Drive the device. For each channel and measured stretch: voltage, current, set value and compliance."""
        wired = self.wired
        asked = {n: channel.level_at(times) * channel.values["output"] for n, channel in self.channels.items()}
        volts = {n: asked[n] * (channel.values["source"] == "VOLT") for n, channel in self.channels.items()}
        for number, channel in self.channels.items():
            if channel.values["source"] == "CURR" and channel.values["output"]:
                volts[number] = asked[number] / self._conductance(number, volts)
        limits = {n: channel.values[f"{other(channel.values['source'])}.limit"] for n, channel in self.channels.items()}
        applied = {
            n: np.clip(volts[n], -limits[n], limits[n]) if channel.values["source"] == "CURR" else volts[n]
            for n, channel in self.channels.items()
        }
        read = list(wired.values()) if measured.any() else []
        _, currents = self.specimen.drive({key: applied[n] for n, key in wired.items()}, seconds, measured, read)
        states = {}
        for number, channel in self.channels.items():
            level, wanted = asked[number][measured], volts[number][measured]
            if channel.values["source"] == "CURR":
                needed, current = np.abs(wanted), level
            else:
                current = currents.get(wired.get(number, ""), 0 * level) * channel.values["output"]
                needed = np.abs(current)
            share = limits[number] / np.maximum(needed, limits[number])
            states[number] = np.column_stack([wanted * share, current * share, level, share < 1])
        return states

    def _conductance(self, number: int, volts: Mapping[int, Floats]) -> float:
        wired = self.wired
        if number not in wired:
            return 1e-15
        levels = {key: np.array([_PROBE]) if n == number else volts[n] for n, key in wired.items()}
        _, current = self.specimen.drive(levels, np.zeros(1), np.ones(1, bool), [wired[number]])
        return max(abs(float(current[wired[number]][0])) / _PROBE, 1e-15)
