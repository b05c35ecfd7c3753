"""The cards or modules of one instrument: which the bench file asks for, and what each says of itself."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from nidaqmx.constants import TerminalConfiguration as Mode
from nidaqmx.error_codes import DAQmxErrors as Code

from labrc.hardware import Emulation
from labrc.stepping import channels_of
from labrc_sim.emulators.daqmx.module import PRODUCT_TYPE, SERIAL_NUMBER, Failure, Module
from labrc_sim.emulators.daqmx.profiles import Profile, profile_of

if TYPE_CHECKING:
    from labrc_sim.emulators.daqmx.chassis import Chassis

CATEGORY, IS_SIMULATED, CHASSIS = 0x29A9, 0x22CA, 0x29B7
INPUT_RATE, SHARED_RATE, SIMULTANEOUS, INPUT_RANGES = 0x298C, 0x298D, 0x298F, 0x2990
OUTPUT_CLOCKED, OUTPUT_RATE, OUTPUT_RANGES = 0x2996, 0x2997, 0x299B
_MODE_BITS = {Mode.RSE: 1, Mode.NRSE: 2, Mode.DIFF: 4}
_IN_A_SLOT = re.compile(r"(.+)Mod\d+", re.IGNORECASE)


class Names:
    """The devices that a bench file gives an instrument, and the full name of each channel: "cDAQ1Mod1/ao0"."""

    def __init__(self, emulation: Emulation, instrument: str) -> None:
        settings: Any = emulation.file.settings[instrument]
        self._defaults = {"ao": settings.outputs or settings.device, "ai": settings.inputs or settings.device}
        self._spelling: dict[str, str] = {}
        channels = ["ao0", "ai0", *(settings.loopback or ())]
        for terminals in emulation.file.wirings.values():
            for terminal in terminals.values():
                drive, read = channels_of(instrument, terminal)
                wire = getattr(terminal, "readback", None) if drive else None
                channels += filter(None, [drive, read, wire != "internal" and wire])
        kinds: dict[str, set[str]] = {}
        for device, _, line in (self.full_name(channel).rpartition("/") for channel in channels):
            if device:
                kinds.setdefault(device, set()).add(line[:2])
        models = settings.model if isinstance(settings.model, dict) else dict.fromkeys(kinds, settings.model)
        models = {name.casefold(): model for name, model in models.items()}
        self.profiles: dict[str, Profile] = {}
        for device, used in kinds.items():
            module = len(used) == 1 and (len(kinds) > 1 or _IN_A_SLOT.fullmatch(device))
            usual = ("NI-9264" if "ao" in used else "NI-9202") if module else "PCIe-6363"
            self.profiles[device] = profile_of(models.get(device.casefold(), usual))

    def full_name(self, channel: object) -> str:
        """A bare number can only be the input of a terminal that another instrument drives."""
        device, _, line = str(channel).strip(" /").rpartition("/")
        line = f"ai{line}" if line.isdigit() else line.lower()
        device = device or self._defaults.get(line[:2]) or ""
        return f"{self._spelling.setdefault(device.casefold(), device)}/{line}"

    def short_name(self, channel: str) -> str:
        line = channel.partition("/")[2]
        return line if self.full_name(line) == channel else channel

    def chassis_of(self, device: str) -> str:
        """A module that has been renamed is taken to be in the chassis of the others."""
        if not self.profiles[device].is_module:
            return device
        return next((match[1] for name in (device, *self.profiles) if (match := _IN_A_SLOT.fullmatch(name))), "cDAQ1")


class Device(Module):
    """It hands its tasks to the timing engines of the chassis, which all its modules share. A card has its own."""

    def __init__(self, chassis: Chassis, name: str, profile: Profile) -> None:
        self._chassis, self.name, self.profile = chassis, name, profile
        self.clock_owner = chassis.names.chassis_of(name)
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
        self._chassis.attend()
        self.properties[IS_SIMULATED] = self._chassis.has("max-simulated")

    def engine(self, kind: str, line: str) -> tuple[Module, str] | None:
        if (kind, line) == ("co", "ctr0") and not self.profile.is_module:
            return self._chassis.counter, line
        internal = kind == "ai" and self.profile.shared_rate and line in self.internal_signals
        if not (internal or line in self.lines.get(kind, ())):
            return None
        return self._chassis.inputs if kind == "ai" else self._chassis.outputs, f"{self.name}/{line}"

    def modes(self, line: str) -> list[Mode]:
        """The first is its default."""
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

    def reset(self) -> None:
        self._chassis.outputs.zero([f"{self.name}/{line}" for line in self.lines["ao"]])
