"""The cards or modules that a bench file asks for, and the names of their channels."""

from __future__ import annotations

import re
from typing import Any

from labrc.hardware import Emulation
from labrc.stepping import channels_of
from labrc_sim.emulators.daqmx.profiles import Profile, profile_of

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
        """A channel's name with its device, as in "cDAQ1Mod1/ao0", however the bench file writes it.

        A bare number can only be the input of a terminal that another instrument drives.
        """
        device, _, line = str(channel).strip(" /").rpartition("/")
        line = f"ai{line}" if line.isdigit() else line.lower()
        device = device or self._defaults.get(line[:2]) or ""
        return f"{self._spelling.setdefault(device.casefold(), device)}/{line}"

    def short_name(self, channel: str) -> str:
        line = channel.partition("/")[2]
        return line if self.full_name(line) == channel else channel

    def chassis_of(self, device: str) -> str:
        """The name of a module's chassis, or a card's own name.

        A module that has been renamed is taken to be in the chassis of the others.
        """
        if not self.profiles[device].is_module:
            return device
        return next((match[1] for name in (device, *self.profiles) if (match := _IN_A_SLOT.fullmatch(name))), "cDAQ1")
