"""What each model of the 2600B series can do, and what TSP calls a terminal's channel and quantities."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from labrc import InstrumentError, Terminal
from labrc_drivers.smu import Model, Wire, extremes

CHANNELS = "a", "b"
_DECADES = 1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0
_REACH = 1.01


@dataclass(frozen=True)
class TspModel(Model):
    """The ranges and the power limit of one model.

    corner: on a range or under a limit of more than so many volts, it gives at most so many amperes.
    """

    channels: tuple[str, ...]
    corner: tuple[float, float]

    def least_compliance(self, terminal: Terminal) -> float:
        """The lowest compliance that this terminal can have, which is a tenth of the lowest range."""
        return float(f"{(self.current_ranges if terminal.force == 'voltage' else self.voltage_ranges)[0] / 10:g}")

    def check(self, terminals: Mapping[str, Terminal]) -> None:
        super().check(terminals)
        for name, terminal in terminals.items():
            (volts, volts_key), (amperes, amperes_key) = extremes(terminal)
            if terminal.drive not in self.channels:
                raise InstrumentError(f'The {self.name} has one channel. Give drive = "a" for {name!r}.')
            if (terminal.compliance or 0.0) < (least := self.least_compliance(terminal)):
                raise InstrumentError(
                    f"The {self.name} limits at {least:g} {terminal.compliance_unit} or more. Raise the compliance of "
                    f"{name!r}, if the sample can take that."
                )
            if volts > self.corner[0] * self.reach and amperes > self.corner[1] * self.reach:
                raise InstrumentError(
                    f"Beyond {self.corner[0]:g} V the {self.name} gives at most {self.corner[1]:g} A. Lower the "
                    f"{volts_key} or the {amperes_key} of {name!r}."
                )


class TspWire(Wire):
    """A terminal on its channel, with the names that TSP gives them."""

    @property
    def channel(self) -> int:
        return CHANNELS.index(str(self.terminal.drive)) + 1

    @property
    def smu(self) -> str:
        return f"smu{CHANNELS[self.channel - 1]}"

    @property
    def forced_letter(self) -> str:
        return "v" if self.forced == "VOLT" else "i"

    @property
    def sensed_letter(self) -> str:
        return "i" if self.forced == "VOLT" else "v"


def model_named(text: str) -> TspModel | None:
    """The model of this name, or None if it is not of this series.

    The A models do not count, since they have neither trigger generators nor asynchronous readings.
    """
    if not (match := re.fullmatch(r"(?:Model )?(26(?:0[124]|1[124]|3[456])B)(?:-L)?", text)):
        return None
    name, channels = match[1], CHANNELS[:1] if match[1][3] in "15" else CHANNELS
    if name.startswith("260"):
        return TspModel(name, 40.0, 3.0, (0.1, 1.0, 6.0, 40.0), (*_DECADES[2:], 3.0), _REACH, channels, (6.0, 1.0))
    amperes = *_DECADES[0 if name.startswith("263") else 2 :], 1.5
    return TspModel(name, 200.0, 1.5, (0.2, 2.0, 20.0, 200.0), amperes, _REACH, channels, (20.0, 0.1))


# Until the instrument has said what it is, only what no model can do is refused.
ANY_MODEL = TspModel("2600B", 200.0, 3.0, (0.1, 2.0, 20.0, 200.0), (*_DECADES, 3.0), _REACH, CHANNELS, (200.0, 3.0))
