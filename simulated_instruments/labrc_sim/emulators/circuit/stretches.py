"""The device under all its sources for some stretches of time, and what each channel then shows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from labrc_sim.emulators.circuit.cables import Cables
from labrc_sim.emulators.circuit.meters import Mask, Reading
from labrc_sim.emulators.circuit.output import Array, Line, Output
from labrc_sim.specimen import Specimen


class Stretches:
    """Some spans of time with constant levels, as the device has gone through them.

    Making one applies them. The `lines` can then be read at the end of the `measured` stretches.

    volts:   really across each driven terminal, at the end of every stretch.
    amperes: really through each terminal whose source has a compliance.
    """

    def __init__(
        self,
        specimen: Specimen,
        cables: Cables,
        output_of: Callable[[Line], Output],
        starts: Array,
        ends: Array,
        measured: Mask,
        lines: Sequence[Line],
    ) -> None:
        self.starts, self._measured, self._cables, self._output_of = starts, measured, cables, output_of
        device, terminals, zeros = specimen.device, cables.terminals, np.zeros(len(starts))
        levels, compliance, self._forced = {}, {}, list[str]()
        self._open: set[str] = set()  # the terminals at which a current source finds no path
        for name, line in cables.drivers.items():
            if not cables.connected(name):
                levels[name] = zeros + (terminals[name].rest if terminals[name].force == "voltage" else 0.0)
                continue
            output = output_of(line)
            levels[name] = output.at(starts)
            if not output.is_limited:
                continue
            compliance[name] = output.compliance_at(starts)
            if output.forces_current and name in device.carries_current:
                self._forced.append(name)
            elif output.forces_current:
                levels[name] = np.sign(levels[name]) * compliance[name]
                self._open.add(name)
        names = dict.fromkeys(map(cables.terminal_on, lines))
        read = [name for name in names if name and specimen.can_be_read_at(name) and name not in self._open]
        self._outcome = outcome = specimen.apply(
            levels, ends - starts, measured, read, compliance=compliance, current_sources=self._forced
        )
        self.volts, self.amperes = {**levels, **outcome.volts}, outcome.amperes

    def reading(self, line: Line, rows: Mask) -> Reading:
        """What a channel shows at the end of these stretches, which are among the measured ones."""
        name, output, starts = self._cables.terminal_on(line), self._output_of(line), self.starts[rows]
        level, nothing, never = output.at(starts), np.zeros(len(starts)), np.zeros(len(starts), bool)
        drives = name is not None and self._cables.drivers.get(name) == line
        if name is None or (drives and (name not in self._outcome.readings or not output.on)):
            if output.forces_current and output.on:
                return Reading(np.sign(level) * output.compliance_at(starts), nothing, level, level != 0)
            return Reading(level, nothing, level, never)
        volts, amperes, limited = self._at_terminal(name, rows)
        if drives:
            return Reading(volts, amperes, level, limited)
        # It only measures: as a voltmeter across the terminal, or as an ammeter in series that may have a limit.
        if self._cables.terminals[name].quantity == "voltage":
            shown = Reading(volts, level * output.forces_current, level, never)
            field = "volts" if output.forces_current else None
        else:
            shown = Reading(level * (not output.forces_current), amperes, level, never)
            field = None if output.forces_current else "amperes"
        if not (field and output.is_limited):
            return shown
        value, limit = getattr(shown, field), output.compliance_at(starts)
        return shown._replace(**{field: np.clip(value, -limit, limit)}, in_compliance=np.abs(value) >= limit)

    def _at_terminal(self, name: str, rows: Mask) -> tuple[Array, Array, Mask]:
        """A terminal's volts, its amperes, and whether its source is in compliance.

        The quantity that the source does not set has noise.
        """
        if name not in self._outcome.readings:
            count = np.count_nonzero(rows)
            return (
                self.volts[name][rows] if name in self.volts else np.zeros(count),
                np.zeros(count),
                rows[rows] & False,
            )
        among = rows[self._measured]
        value, limited = self._outcome.readings[name][among], self._outcome.in_compliance[name][among]
        if name in self._forced:
            return value, self.amperes[name][rows], limited
        return self.volts[name][rows] if name in self.volts else value, value, limited
