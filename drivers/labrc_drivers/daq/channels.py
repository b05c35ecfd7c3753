"""Which channel of which device serves each terminal, and whether those devices can. It needs no connection."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from labrc import Refused, Setup
from labrc.stepping import channels_of
from labrc_drivers.daq.cards import Card, from_data_sheet
from labrc_drivers.daq.settings import INTERNAL, Settings, input_of
from labrc_drivers.daqmx import nidaqmx_for

PULSE_VOLTS = 1.0  # on the loop-back wire
SATURATED = 0.99  # of full scale, since an amplifier flattens before its rail
TOP_OF_RANGE = 0.999  # of an input's range, which its largest reading may fall just short of
# A multiplexed input starts from the voltage of the one before. Its 100 pF need nine time constants for 0.01 %.
SETTLING_SECONDS_PER_OHM = 9 * 100e-12


def device_of(channel: str) -> str:
    return channel.partition("/")[0]


def internal_channel(output: str) -> str:
    """The input by which a card reads one of its own outputs."""
    return output.replace("/", "/_") + "_vs_aognd"


class Devices:
    """The cards or modules that an instrument uses in any wiring.

    cards: by name, what each can do. The driver replaces the data sheets by what the devices say when it connects.
    """

    def __init__(self, setup: Setup) -> None:
        self.instrument, self.settings = setup.name, setup.settings
        settings: Settings = setup.settings
        named = [settings.outputs, settings.device, settings.inputs]
        channels: list[str | None] = [*(settings.loopback or ())]
        for terminals in setup.wirings.values():
            for terminal in terminals.values():
                drive, read = channels_of(setup.name, terminal)
                channels += [drive, read, getattr(terminal, "readback", None) if drive else None]
        named += [device_of(channel.strip(" /")) for channel in channels if channel and "/" in channel]
        self._spelling: dict[str, str] = {}  # DAQmx takes a name in any letter case
        for name in filter(None, named):
            self._spelling.setdefault(name.casefold(), name)
        self.stated_models = self._stated_models()
        self.cards = {name: from_data_sheet(name, self.stated_models.get(name, "")) for name in self._spelling.values()}

    @property
    def nidaqmx(self) -> Any:
        """The package, from which to make whatever speaks to these devices."""
        return nidaqmx_for(self.instrument)

    def default(self, kind: str) -> str | None:
        """The device of the "ao" or "ai" channels that name none."""
        name = (self.settings.outputs if kind == "ao" else self.settings.inputs) or self.settings.device
        return name and self._spelling[name.casefold()]

    def full_name(self, channel: str, user: str) -> str:
        device, _, line = channel.rpartition("/")
        if not (name := self._spelling.get(device.casefold()) or device or self.default(line[:2])):
            key = "outputs" if line.startswith("ao") else "inputs"
            raise Refused(
                f'{channel} ({user}) names no device. Write it as in "cDAQ1Mod1/{line}", or give [instruments.'
                f"{self.instrument}] a card as `device` or a module as `{key}`."
            )
        return f"{name}/{line}"

    def card(self, channel: str) -> Card:
        return self.cards.get(device_of(channel), Card())

    def _stated_models(self) -> dict[str, str]:
        models, names, where = self.settings.model, list(self._spelling.values()), f"[instruments.{self.instrument}]"
        if isinstance(models, str):
            if len(names) > 1:
                table = ", ".join(f'{name} = "..."' for name in names)
                raise Refused(f"{where} has several devices, so give the model of each: model = {{ {table} }}.")
            return dict.fromkeys(names, models)
        # A module that no terminal uses at present may stay in the table.
        return {self._spelling[name.casefold()]: models[name] for name in models if name.casefold() in self._spelling}


@dataclass(frozen=True)
class Input:
    """One analog input, as it is set up in a task."""

    user: str  # what it is for, as in "terminal 'e3'"
    volts: float  # the most that it must read
    mode: str | None
    resistance: float | None = 0.0  # of its source, if the bench file tells. An output has next to none


@dataclass(frozen=True)
class Scan:
    """What one pair of tasks plays and reads. Channels are in the order of the tasks' rows."""

    rate: float
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    sampled: bool = False


class Channels:
    """The channels of one wiring, by their full names, such as "cDAQ1Mod1/ao0". Making one checks them.

    users:       what each channel is for.
    output_of, input_of, readback_of: by terminal.
    spans, rests: by output.
    """

    def __init__(self, devices: Devices, terminals: Mapping[str, Any]) -> None:
        self.devices, self.settings, self.terminals = devices, devices.settings, terminals
        self.users: dict[str, str] = {}
        self.inputs: dict[str, Input] = {}
        self.output_of: dict[str, str] = {}
        self.input_of: dict[str, str] = {}
        self.readback_of: dict[str, str] = {}
        self.loopback: tuple[str, ...] = ()
        if wire := self.settings.loopback:
            user = "the loop-back wire"
            self.loopback = (self._use(wire[0], user), self._use_input(wire[1], user, 1.5 * PULSE_VOLTS))
        for name, terminal in terminals.items():
            self._add(name, terminal)
        self.driven = {name: terminals[name] for name in self.output_of}
        self.spans = {output: terminals[name].span for name, output in self.output_of.items()}
        self.rests = {output: terminals[name].rest for name, output in self.output_of.items()}
        if self.loopback:
            self.spans[self.loopback[0]], self.rests[self.loopback[0]] = (-PULSE_VOLTS, PULSE_VOLTS), 0.0
        self.outputs = list(self.spans)
        self.modules = " and ".join(devices.cards)
        self._check_clock()
        self._check_channels()
        self._check_modes()

    def levels_at(self, baseline: Mapping[str, float]) -> dict[str, float]:
        """The level of each output at a baseline."""
        return self.rests | {output: baseline[name] for name, output in self.output_of.items() if name in baseline}

    def driven_by(self, outputs: Iterable[str]) -> list[str]:
        """The terminals of these outputs."""
        names = {output: name for name, output in self.output_of.items()}
        return [names[output] for output in outputs if output in names]

    def describe(self, channel: str) -> str:
        return f"{channel} ({self.users.get(channel, 'the sample clock')})"

    def rail(self, name: str, sense_range: float | None = None) -> float:
        """The reading from which a sample of this terminal counts as clipped, by its amplifier or by the input."""
        terminal, channel = self.terminals[name], self.input_of[name]
        reach = self.devices.card(channel).range_for(self.inputs[channel].volts)
        amplifier = SATURATED * min(terminal.full_scale, sense_range or math.inf)
        return float(min(amplifier, TOP_OF_RANGE * reach * abs(terminal.gain)))

    def scan_for_steps(self) -> Scan:
        """The scan for shots of steps, which has every channel, at the bench file's rate."""
        scan = Scan(self.settings.rate, self._in_order(self.inputs), tuple(self.outputs))
        fastest, reason = self.fastest_rate(scan.inputs, scan.outputs)
        if scan.rate > fastest * (1 + 1e-9):
            raise Refused(
                f"[instruments.{self.devices.instrument}] has rate = {scan.rate:g}, but {reason}. Set rate = "
                f"{math.floor(fastest)} or less."
            )
        return scan

    def scan_for_samples(self, rate: float, read: Iterable[str], moving: Sequence[str], *, loopback: bool) -> Scan:
        """The scan for a sampled shot, which has only the channels that the shot needs.

        Its read-backs come along if the converter has time for them.
        """
        inputs = [self.input_of[name] for name in read]
        outputs = [self.output_of[name] for name in moving]
        if loopback and self.loopback:
            outputs, inputs = [*outputs, self.loopback[0]], [*inputs, self.loopback[1]]
        for readback in filter(None, map(self.readback_of.get, moving)):
            if rate <= self.fastest_rate([*inputs, readback], ())[0]:
                inputs.append(readback)
        return Scan(rate, self._in_order(inputs), tuple(outputs), sampled=True)

    def fastest_rate(self, inputs: Sequence[str], outputs: Sequence[str]) -> tuple[float, str]:
        """The fastest sample rate of these channels together, and what sets that limit, in words."""
        limits = [(math.inf, "")]
        for device in dict.fromkeys(map(device_of, outputs)):
            rate = self.devices.cards[device].output_rate
            limits.append((rate, f"the outputs of {device} take at most {rate:g} samples a second"))
        for device, own in by_device(inputs or self._in_order(())).items():
            card = self.devices.cards[device]
            limits.append((card.input_rate, f"{device} reads at most {card.input_rate:g} samples a second"))
            if card.shared_rate and len(own) > 1:
                inputs_share = f"{len(own)} inputs of {device} (read-backs included) share"
                limits.append((card.shared_rate / len(own), f"{inputs_share} {card.shared_rate:g} samples a second"))
                slowest = max(own, key=self.settling_seconds)
                if seconds := self.settling_seconds(slowest):
                    reason = (
                        f"{inputs_share} one converter, and {self.describe(slowest)} needs {seconds * 1e6:.3g} µs "
                        "through its source_resistance to lose the voltage of the input before it (ghosting), unless "
                        "you give it a buffer amplifier"
                    )
                    limits.append((1 / seconds / len(own), reason))
        return min(limits)

    def settling_seconds(self, channel: str) -> float:
        return SETTLING_SECONDS_PER_OHM * (self.inputs[channel].resistance or 0.0)

    def _add(self, name: str, terminal: Any) -> None:
        (drive, read), user = channels_of(self.devices.instrument, terminal), f"terminal {name!r}"
        own_keys = terminal.instrument == self.devices.instrument
        mode = terminal.input_mode if own_keys else None
        if drive:
            self.output_of[name] = output = self._use(drive, user)
        if read:
            try:
                channel, volts = input_of(terminal), terminal.full_scale / abs(terminal.gain)
            except ValueError as error:
                raise Refused(f"Terminal {name!r} is read by {self.devices.instrument!r}: {error}.") from None
            resistance = terminal.source_resistance if own_keys else None
            self.input_of[name] = self._use_input(channel, user, volts, mode, resistance)
        if drive and terminal.readback:
            user, volts = f"the read-back of {user}", 1.02 * max(map(abs, terminal.span))
            card = self.devices.card(output)
            if terminal.readback != INTERNAL:
                self.readback_of[name] = self._use_input(terminal.readback, user, volts, mode)
            elif card.internal_readback == "channels":
                self.readback_of[name] = self._use_input(internal_channel(output), user, volts, "DIFF")
            elif card.outputs and not card.internal_readback:
                raise Refused(
                    f"{device_of(output)} ({card.model}) cannot read its own outputs. Wire {output} to a spare input "
                    f"and name that as the `readback` of terminal {name!r}, or remove `readback`."
                )

    def _use(self, channel: str, user: str) -> str:
        channel = self.devices.full_name(channel, user)
        if self.users.setdefault(channel, user) != user:
            raise Refused(f"{channel} is wired to both {self.users[channel]} and {user}. Give each its own channel.")
        return channel

    def _use_input(
        self, channel: str, user: str, volts: float, mode: str | None = None, resistance: float | None = 0.0
    ) -> str:
        channel = self._use(channel, user)
        modes = self.devices.card(channel).input_modes
        # In a chassis of mixed modules, the instrument's mode is for those that have a choice.
        mode = mode or (modes[0] if len(modes) == 1 and len(self.devices.cards) > 1 else self.settings.input_mode)
        self.inputs[channel] = Input(user, volts, mode or (modes[0] if len(modes) == 1 else None), resistance)
        return channel

    def _in_order(self, inputs: Iterable[str]) -> tuple[str, ...]:
        """These inputs in the order in which they are scanned.

        Each device's terminals come in the middle of its scan, to be converted near the middle of a sample.
        """
        ordered: list[str] = []
        for own in by_device(inputs).values():
            others = [channel for channel in own if channel not in self.input_of.values()]
            half = len(others) // 2
            ordered += [*others[:half], *(channel for channel in own if channel not in others), *others[half:]]
        return tuple(ordered) or (self._clock_input(),)

    def _clock_input(self) -> str:
        """The input to scan if nothing is read. The inputs make the clock, so one of them has to run even then."""
        cards = self.devices.cards
        known = [name for name, card in cards.items() if card.inputs]
        maybe = [name for name, card in cards.items() if card.inputs is None]
        if device := next(map(device_of, self.inputs), None) or self.devices.default("ai") or [*known, *maybe, ""][0]:
            return next(iter(self.inputs), f"{device}/ai0")
        raise Refused(
            f"The outputs of [instruments.{self.devices.instrument}] run on the sample clock of its inputs, and it has "
            "none. Name an input module of the same chassis as `inputs`."
        )

    def _check_clock(self) -> None:
        chassis = {card.chassis: name for name, card in self.devices.cards.items() if card.chassis}
        if len(chassis) > 1:
            raise Refused(
                f"{' and '.join(chassis.values())} are not modules of one chassis, so they have no common clock. Give "
                "each card or chassis its own [instruments.NAME] table."
            )

    def _check_channels(self) -> None:
        for channel in self.users:
            card, line = self.devices.card(channel), channel.partition("/")[2]
            kind, count = ("outputs", card.outputs) if channel in self.spans else ("inputs", card.inputs)
            if count is not None and not line.startswith("_") and int(line[2:]) >= count:
                has = f"the {kind} {line[:2]}0 to {line[:2]}{count - 1}" if count else f"no {kind}"
                raise Refused(
                    f"Cannot use {self.describe(channel)}: it has no such channel. The {card.model} has {has}."
                )
        for output, (low, high) in self.spans.items():
            card = self.devices.card(output)
            if not card.output_rate:
                raise Refused(
                    f"Cannot use {self.describe(output)}: the outputs of the {card.model} have no sample clock. Drive "
                    "it from an M or X Series card, a C Series module or a source-measure unit."
                )
            if not card.output_span[0] <= low <= high <= card.output_span[1]:
                raise Refused(
                    f"{self.describe(output)} gives {card.output_span[0]:g} to {card.output_span[1]:g} V, which does "
                    f"not cover {low:g} to {high:g} V. Narrow its range."
                )

    def _check_modes(self) -> None:
        for channel, use in self.inputs.items():
            card, (device, _, line) = self.devices.card(channel), channel.partition("/")
            if line.startswith("_") or not card.input_modes:
                continue
            if use.mode is None:
                raise Refused(
                    f"Say how {self.describe(channel)} is wired, since a wrong guess gives wrong readings: add "
                    f'input_mode = "DIFF" (across two pins), "RSE" (against AI GND) or "NRSE" (against AI SENSE) to '
                    f"[instruments.{self.devices.instrument}] or to the terminal."
                )
            if use.mode not in card.input_modes:
                raise Refused(
                    f'{self.describe(channel)} has input_mode = "{use.mode}", and the {card.model} has only '
                    f"{' and '.join(card.input_modes)}. Correct it."
                )
            if not card.shared_rate or not (number := int(line[2:])) & (half := min(8, (card.inputs or 16) // 2)):
                continue
            partner = f"{device}/ai{number - half}"
            if partner in self.inputs and self.inputs[partner].mode == "DIFF":
                raise Refused(
                    f"The pin of {self.describe(channel)} is the negative side of the differential input "
                    f'{self.describe(partner)}. Move one of them, or wire both single-ended and set input_mode = "RSE".'
                )
            if use.mode == "DIFF":
                raise Refused(
                    f"{self.describe(channel)} cannot be a differential input, since its pin is the negative side of "
                    f'{partner}. Use that, or wire it single-ended and set input_mode = "RSE".'
                )


def by_device(channels: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for channel in channels:
        groups.setdefault(device_of(channel), []).append(channel)
    return groups
