"""How an acceptance test finds out what a B2900 does where Keysight's manuals are silent.

Each function is named after the assumption of the emulator that it tries.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from labrc import InstrumentError
from labrc.common import Clock, format_quantity
from labrc.instrument import Observation, Resistor
from labrc_drivers.b2902a.outputs import COLUMNS, TIME, B2900Outputs
from labrc_drivers.b2902a.settings import fixed_level
from labrc_drivers.b2902a.smu import channel_list
from labrc_drivers.smu.experiments import CannotTell, ResistorChannel, open_sense_runs_away

if TYPE_CHECKING:
    from labrc_drivers.b2902a.smu import KeysightB2900

_APERTURE = 0.02  # s
_SHORT_STEP, _LONG_STEP = 0.001, 30.0  # s. A long one is always aborted
_LEAST_SKEW = 100e-6  # s
_BL_TIMER, _BL_LOWEST_RANGE, _BL_VOLTS, _BL_AMPERES = 200e-6, 1e-6, 21.0, 1.515


class B2900Channel(ResistorChannel["KeysightB2900"]):
    """The channel of a B2900 that has the acceptance test's resistor.

    source, sense: the start of its commands for the source, and for the quantity that it measures.
    """

    def __init__(self, smu: KeysightB2900, outputs: B2900Outputs, resistor: Resistor, clock: Clock) -> None:
        super().__init__(smu, next(wire for wire in outputs.wires if wire.name == resistor.source), resistor, clock)
        self.outputs, self.number = outputs, self.wire.channel
        self.listed, self.settings = channel_list([self.number]), smu.channels[self.number]
        self.source, self.sense = f":SOUR{self.number}", f":SENS{self.number}:{self.wire.sensed}"
        smu.apply(f"{self.sense}:RANG:AUTO ON", f":SENS{self.number}:CURR:APER {_APERTURE}")

    def reading(self) -> float:
        return self.smu.measure(self.wire.sensed, self.number)

    def read_with_four_wires(self, level: float, limit: float, source_range: float) -> float:
        smu, c = self.smu, self.number
        smu.apply(f":OUTP{c} OFF", f"{self.sense}:RANG:AUTO:LLIM MIN", f"{self.sense}:PROT {limit!r}")
        try:
            smu.apply(f"{self.source}:{self.wire.forced}:RANG {source_range:g}", fixed_level(self.wire, level))
            smu.apply(f":SENS{c}:REM ON")
            smu.apply(f":OUTP{c} ON")
            return self.settled_reading()
        finally:
            smu.apply(f":OUTP{c} OFF", fixed_level(self.wire, 0.0), f":SENS{c}:REM OFF")

    def set_level(self, level: float) -> None:
        self.smu.apply(fixed_level(self.wire, level))

    def load(self, levels: Sequence[float], seconds: float, triggers: int) -> None:
        self.smu.apply(
            f"{self.source}:LIST:{self.wire.forced} {','.join(map(repr, levels))}",
            f":TRIG{self.number}:TRAN:TIM {seconds!r};DEL 0;COUN {triggers}",
        )

    def play_to_the_end(self) -> None:
        self.smu.apply(f":INIT:TRAN {self.listed}")
        self.smu.ask("*OPC?")

    def refusal_of(self, command: str) -> str:
        """The error that this command causes, or ""."""
        errors = self.smu.ask(f"{command}\n:SYST:ERR:ALL?").strip()
        return errors if int(errors.partition(",")[0]) else ""

    def answer_to(self, query: str) -> str:
        """The reply to this query, or "" if the query is rejected."""
        answer = self.smu.ask_if_known(query)
        self.smu.apply("*CLS")
        return answer


def abort_holds_level(channel: B2900Channel) -> Observation:
    channel.load([channel.high, channel.rest], _LONG_STEP, 2)
    channel.smu.apply(f":INIT:TRAN {channel.listed}")
    channel.wait(0.1)
    channel.smu.apply(f":ABOR:ALL {channel.listed}")
    channel.set_level(channel.low)
    high, low = map(channel.level_in_words, (channel.high, channel.low))
    done = f"After a list was aborted at {high} and the level was set to {low}"
    return channel.judge(done, channel.present_level(), holds_at=channel.high, ruled_out_at=channel.low)


def held_level_is_no_setting(channel: B2900Channel) -> Observation:
    """Find out whether a new start takes the output from a list's last value back to its fixed level.

    The second start is read before its first source trigger.
    """
    smu, c = channel.smu, channel.number
    channel.set_level(channel.low)
    channel.load([channel.high], _SHORT_STEP, 1)
    channel.play_to_the_end()
    if not channel.is_near(held := channel.present_level(), channel.high):
        raise InstrumentError(f"The B2900 did not hold the last value of a list: it was at {held:.3g}.")
    setting = channel.settings.level(channel.wire.forced)
    smu.apply(f":TRIG{c}:TRAN:DEL {_LONG_STEP}", f":TRIG{c}:ACQ:COUN 1;DEL 0.1", f":INIT:ALL {channel.listed}")
    channel.wait(1.0)
    smu.apply(f":ABOR:ALL {channel.listed}")
    if not len(readings := smu.fetch([c])):
        raise CannotTell("It gave no reading from before its first source trigger. An oscilloscope would tell.")
    low, high, shown = map(channel.level_in_words, (channel.low, channel.high, setting))
    done = f"A list went from {low} to {high}, and the setting then read {shown}. At the next start"
    found = float(readings[0, 0, COLUMNS[channel.wire.sensed]]) / channel.resistor.slope
    return channel.judge(done, found, holds_at=channel.low, ruled_out_at=channel.high)


def buffer_waits_for_list(channel: B2900Channel) -> Observation:
    if channel.outputs.answers_mid_list(channel.smu, channel.clock):
        return Observation(False, "Asked in the middle of a run, it gave its readings so far and was still busy.")
    return Observation(True, "Asked in the middle of a run, it gave no readings while it was busy.")


def one_compliance(channel: B2900Channel) -> Observation:
    answers = [channel.answer_to(f"{channel.sense}:PROT:{side}?") for side in ("POS", "NEG")]
    if all(answers):
        return Observation(False, f"It answered :PROT:POS? and :PROT:NEG? with {' and '.join(answers)}.")
    return Observation(True, "It did not answer both :PROT:POS? and :PROT:NEG?.")


def list_start_survives(channel: B2900Channel) -> Observation:
    """Find out whether the point at which a list starts is kept when a new list is loaded.

    Not every edition of the command reference has this setting, so it is asked for before it is set.
    """
    start = f"{channel.source}:LIST:{channel.wire.forced}:STAR"
    if not channel.answer_to(f"{start}?"):
        return Observation(False, f"It did not answer {start}?, so it has no such setting.")
    channel.load([channel.rest, channel.rest], _SHORT_STEP, 1)
    channel.smu.apply(f"{start} 2")
    try:
        channel.load([channel.low, channel.high], _SHORT_STEP, 1)
        channel.play_to_the_end()
        found = channel.present_level()
    finally:
        channel.smu.apply(f"{start} 1")
    low, high = map(channel.level_in_words, (channel.low, channel.high))
    done = f"After {start} 2, a new list of {low} and {high}, and one trigger"
    return channel.judge(done, found, holds_at=channel.high, ruled_out_at=channel.low)


def off_mode_needs_output_off(channel: B2900Channel) -> Observation:
    header = f":OUTP{channel.number}:OFF:MODE"
    refusal, mode = channel.refusal_of(f"{header} NORM"), channel.settings.off_mode
    if mode != "ZERO":
        channel.smu.apply(f"{header} ZERO")
    evidence = f"With the output on, {header} NORM gave {refusal or 'no error'}, and the mode was then {mode}."
    return Observation(mode == "ZERO", evidence)


def floor_blocks_compliance(channel: B2900Channel) -> Observation:
    wire = channel.wire
    floor = wire.range_holding(wire.compliance)
    if not (limit := max((each for each in wire.sense_ranges if each < floor), default=0.0)):
        raise CannotTell("The compliance is on the lowest range already. Repeat the test with a higher one.")
    channel.smu.apply(f"{channel.sense}:RANG:AUTO:LLIM {floor:g}")
    refusal = channel.refusal_of(f"{channel.sense}:PROT {limit:g}")
    found = channel.settings.compliance(wire.sensed)
    lowest, asked, taken = map(channel.reading_in_words, (floor, limit, found))
    return Observation(
        found > 1.01 * limit,
        f"With automatic ranges from {lowest} up, a compliance of {asked} gave {refusal or 'no error'}, and read back "
        f"as {taken}.",
    )


def auto_range_skews_channels(channel: B2900Channel) -> Observation:
    """Find out whether the two channels start at different times on automatic ranges.

    Both channels stay at rest. The time stamps are those of the readings, and not of the sources' edges.
    """
    smu, outputs = channel.smu, channel.outputs
    if len(outputs.wires) < 2:
        raise CannotTell("It takes both channels. Repeat the test with a bench file that uses both, such as `sefet`.")
    for wire in outputs.wires:
        c = wire.channel
        smu.apply(
            f":SOUR{c}:LIST:{wire.forced} {wire.terminal.rest!r}",
            f":SENS{c}:{wire.sensed}:RANG:AUTO ON;:SENS{c}:CURR:APER {_APERTURE}",
            f":TRIG{c}:ALL:COUN 1;DEL 0",
        )
    outputs.start(smu)
    smu.ask("*OPC?")
    first, second = smu.fetch(outputs.channels)[0, :, TIME]
    apart = format_quantity(float(second - first), "s", 2)
    evidence = f"On automatic ranges, channel 2 stamped its first reading {apart} after channel 1."
    return Observation(bool(abs(second - first) > _LEAST_SKEW), evidence)


def measuring_switches_on(channel: B2900Channel) -> Observation:
    """Find out whether :MEAS? switches on an output that is off.

    The reading is asked for as text, since an output that stays off may give none.
    """
    channel.require_rest_at_zero()
    output = f":OUTP{channel.number}"
    channel.smu.apply(f"{output} OFF", f"{output}:ON:AUTO ON", ":FORM ASC")
    channel.answer_to(f":MEAS:{channel.wire.sensed}? {channel.listed}")
    is_on = bool(channel.settings.is_on)
    return Observation(is_on, f"With automatic output-on, :MEAS? {'switched it on' if is_on else 'left it off'}.")


def narrow_bl_models(channel: B2900Channel) -> Observation:
    """Find out whether a BL model has the narrower limits that the emulator gives it."""
    model = channel.wire.model
    if not model.name.endswith("BL"):
        raise CannotTell(f"It is about the BL models, and this is a {model.name}.")
    if not (timer := channel.answer_to(":TRIG1:TRAN:TIM? MIN")):
        raise CannotTell("It does not say what its shortest timer is. Its data sheet does.")
    is_narrow = float(timer) >= _BL_TIMER
    if model.name == "B2901BL":
        is_narrow &= model.current_ranges[0] >= _BL_LOWEST_RANGE
        is_narrow &= model.most_volts <= _BL_VOLTS and model.most_amperes <= _BL_AMPERES
    return Observation(
        is_narrow,
        f"The {model.name} has timers from {format_quantity(float(timer), 's')} and ranges from "
        f"{format_quantity(model.current_ranges[0], 'A')}, and gives {model.most_volts:g} V and "
        f"{model.most_amperes:g} A at most.",
    )


EXPERIMENTS: dict[str, Callable[[B2900Channel], Observation]] = {
    experiment.__name__: experiment
    for experiment in (
        abort_holds_level,
        held_level_is_no_setting,
        buffer_waits_for_list,
        one_compliance,
        list_start_survives,
        off_mode_needs_output_off,
        floor_blocks_compliance,
        auto_range_skews_channels,
        measuring_switches_on,
        open_sense_runs_away,
        narrow_bl_models,
    )
}
