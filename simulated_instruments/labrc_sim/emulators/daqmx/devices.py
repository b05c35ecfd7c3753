"""One emulated card or C Series module: what it says of itself, and which engine runs each of its channels."""

from __future__ import annotations

from nidaqmx.constants import TerminalConfiguration as Mode
from nidaqmx.error_codes import DAQmxErrors as Code

from labrc_sim.emulators.clibrary import Failure
from labrc_sim.emulators.daqmx.backplane import Backplane
from labrc_sim.emulators.daqmx.hardware import PRODUCT_TYPE, SERIAL_NUMBER, Hardware
from labrc_sim.emulators.daqmx.outputs import Outputs

CATEGORY, IS_SIMULATED, CHASSIS = 0x29A9, 0x22CA, 0x29B7
INPUT_RATE, SHARED_RATE, SIMULTANEOUS, INPUT_RANGES = 0x298C, 0x298D, 0x298F, 0x2990
OUTPUT_CLOCKED, OUTPUT_RATE, OUTPUT_RANGES = 0x2996, 0x2997, 0x299B
_MODE_BITS = {Mode.RSE: 1, Mode.NRSE: 2, Mode.DIFF: 4}


class Device(Hardware):
    """An emulated card or module.

    It hands its tasks to the timing engines of the chassis, which all its modules share. A card has its own.
    """

    def __init__(self, backplane: Backplane, name: str, inputs: Hardware, outputs: Outputs, counter: Hardware) -> None:
        self._backplane, self._inputs, self._outputs, self._counter = backplane, inputs, outputs, counter
        self.name = name
        self.profile = profile = backplane.names.profiles[name]
        self.clock_owner = backplane.names.chassis_of(name)
        self.lines = {
            "ai": [f"ai{number}" for number in range(profile.inputs)],
            "ao": [f"ao{number}" for number in range(profile.outputs)],
        }
        self.internal_signals = [f"_{line}_vs_aognd" for line in self.lines["ao"] if profile.reads_its_outputs]
        self.properties = {PRODUCT_TYPE: profile.product, SERIAL_NUMBER: 0, CATEGORY: profile.category.value}
        if profile.is_module:
            self.properties[CHASSIS] = self.clock_owner
        if profile.inputs:
            self.properties |= {
                INPUT_RATE: profile.input_rate,
                SHARED_RATE: profile.shared_rate or profile.input_rate,
                SIMULTANEOUS: not profile.shared_rate,
                INPUT_RANGES: tuple(end for reach in profile.ranges for end in (-reach, reach)),
            }
        if profile.outputs:
            self.properties |= {OUTPUT_CLOCKED: bool(profile.output_rate), OUTPUT_RANGES: profile.output_span}
            self.properties |= {OUTPUT_RATE: profile.output_rate} if profile.output_rate else {}

    def attend(self) -> None:
        self._backplane.attend()
        self.properties[IS_SIMULATED] = self._backplane.has("max-simulated")

    def is_listed(self) -> bool:
        return not self._backplane.has("missing")

    def engine(self, kind: str, line: str) -> tuple[Hardware, str] | None:
        if (kind, line) == ("co", "ctr0") and not self.profile.is_module:
            return self._counter, line
        internal = kind == "ai" and self.profile.shared_rate and line in self.internal_signals
        if not (internal or line in self.lines.get(kind, ())):
            return None
        return self._inputs if kind == "ai" else self._outputs, f"{self.name}/{line}"

    def modes(self, line: str) -> list[Mode]:
        """The terminal configurations that an input allows. The first is its default."""
        if not self.profile.shared_rate or line in self.internal_signals:
            return [Mode.DIFF]
        negative_side = int(line[2:]) & min(8, self.profile.inputs // 2)
        return [Mode.RSE, Mode.NRSE] if negative_side else [Mode.DIFF, Mode.RSE, Mode.NRSE]

    def input_modes(self, line: str) -> int:
        return sum(_MODE_BITS[mode] for mode in self.modes(line))

    def input_range(self, volts: float) -> float:
        if volts > self.profile.ranges[-1]:
            raise Failure(Code.INVALID_ATTRIBUTE_VALUE, "Requested value is not supported. Possible values: -10 to 10.")
        return next(reach for reach in self.profile.ranges if reach >= volts)

    def largest_reading(self, volts: float) -> tuple[float, int]:
        overrange = 1.0 if "no-overrange" in self._backplane.assumed else self.profile.overrange
        return overrange * self.input_range(volts), self.profile.bits

    def reset(self) -> None:
        self._outputs.zero([f"{self.name}/{line}" for line in self.lines["ao"]])
