"""A Keithley 2600B as a bench's instrument."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Self

from pydantic import model_validator

import labrc
from labrc import Abilities, InstrumentError, Refused, Schedule
from labrc.instrument import Experiments, Finding, Resistor
from labrc_drivers.keithley2600.model import ANY_MODEL, CHANNELS, TspModel, TspWire, model_named
from labrc_drivers.keithley2600.outputs import TspOutputs
from labrc_drivers.keithley2600.settings import CYCLES, integration_of
from labrc_drivers.keithley2600.sweeps import MOST_READINGS, MOST_VALUES, SweepTiming
from labrc_drivers.smu import Sampling, SmuSettings, SmuTerminal, SourceMeasureUnit, extremes
from labrc_drivers.smu.findings import terminal_findings
from labrc_drivers.visa import parse_identity

if TYPE_CHECKING:
    from labrc_drivers.keithley2600.smu import Keithley2600B

_SHORTEST_STEP = 200e-6  # s. Its sources take about half of that to settle
_JOIN_SECONDS, _CHANNEL_SECONDS = 0.006, 0.0015  # as on the emulator, since Keithley states no such times
_SLOW_STEP = 0.02  # s


class Keithley2600(SourceMeasureUnit["Keithley2600B"]):
    """The driver of the Keithley 2600B source-measure units.

    Both channels sweep on the instrument's timers, and it hands over its readings while they do.
    """

    label = "2600B"
    model: TspModel = ANY_MODEL
    abilities = Abilities(
        own_clock=True, forces_current=True, keeps_readings=True, samples=True, diagnoses=True, experiments=True
    )
    _hertz = 50.0  # of the mains, until the instrument has been asked

    Settings = SmuSettings

    class Terminal(SmuTerminal):
        @model_validator(mode="after")
        def _check_channel(self) -> Self:
            if self.drive not in CHANNELS or (self.reader == self.instrument and self.read not in (False, self.drive)):
                raise ValueError('a 2600B drives and reads on one channel: give drive = "a" and read = "a", or "b"')
            (volts, volts_key), (amperes, amperes_key) = extremes(self)
            if volts > ANY_MODEL.most_volts or amperes > ANY_MODEL.most_amperes:
                raise ValueError(
                    f"a 2600B reaches 200 V and 3 A: give the {volts_key} in volts and the {amperes_key} in amperes"
                )
            return self

    def diagnose(self, terminals: Mapping[str, labrc.Terminal]) -> Iterator[Finding]:
        for name, terminal in terminals.items():
            yield from terminal_findings(name, terminal, self._hertz)

    def experiments(self, resistor: Resistor) -> Experiments:
        from labrc_drivers.keithley2600.experiments import EXPERIMENTS, TspChannel
        from labrc_drivers.smu.experiments import experiments_on_resistor

        return experiments_on_resistor(
            EXPERIMENTS, self.name, resistor, partial(self._lend_channel, TspChannel, resistor)
        )

    def _opener(self) -> Callable[[str], Keithley2600B]:
        from labrc_drivers.keithley2600.smu import Keithley2600B

        return lambda library: Keithley2600B(self.settings.address, backend=library, timeout=self.settings.timeout)

    def _identify(self, smu: Keithley2600B) -> dict[str, str]:
        found = parse_identity(answer := smu.identify())
        if not model_named(found["model"]):
            raise InstrumentError(f"{self.link.address} answers as {answer!r}, not as a 2600B. Correct the address.")
        return found

    def _outputs_for(self, smu: Keithley2600B, terminals: Mapping[str, labrc.Terminal]) -> TspOutputs:
        self.model = model_named(self.link.identity["model"]) or ANY_MODEL
        self.model.check(terminals)
        self._hertz = smu.line_frequency()
        wires = (TspWire(*entry, self.model) for entry in terminals.items())
        return TspOutputs(wires, self.model, self._hertz, self.clock)

    def _sampling(self) -> Sampling:
        return Sampling(_SHORTEST_STEP, _SHORTEST_STEP / 2, MOST_VALUES, MOST_READINGS)

    def _timing(self, track: Schedule) -> SweepTiming:
        if (aperture := integration_of(track, self._hertz)) * self._hertz > CYCLES[1] * (1 + 1e-9):
            raise Refused(
                f"A 2600B integrates for at most {CYCLES[1]:g} cycles of the mains, which is "
                f"{CYCLES[1] / self._hertz:.3g} s, not {aperture:g} s. Choose a shorter time."
            )
        wires = [TspWire(name, track.terminals[name], self.model) for name in track.driven]
        for wire in wires:
            if track.compliance_of(wire.name).min() < (least := self.model.least_compliance(wire.terminal)):
                raise Refused(
                    f"A {self.model.name} limits at {least:g} {wire.terminal.compliance_unit} or more. Raise the "
                    f"compliance of {wire.name!r}, if the sample can take that."
                )
        auto_range = not all(wire.sense_range(track.sense[wire.name], wire.compliance) for wire in wires)
        join = _JOIN_SECONDS + _CHANNEL_SECONDS * len(wires)
        return SweepTiming(
            label=self.label,
            aperture=aperture,
            spare=self.settings.spare + auto_range * self.settings.ranging,
            ranging=auto_range * self.settings.ranging,
            shortest_step=_SHORTEST_STEP,
            join=join + 0.002,
            quick_join=join,
            streams=True,
            reads_trips=True,
            slow_step=_SLOW_STEP,
            remedy="Fix the measuring range, since on an automatic one every step is read"
            if auto_range
            else "Ask for fewer steps",
            auto_range=auto_range,
            settle=max((track.sense[name].settle or 0.0 for name in track.read), default=0.0),
        )
