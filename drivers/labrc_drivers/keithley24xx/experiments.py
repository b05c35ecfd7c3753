"""How an acceptance test finds out what a 2400 or 2450 does where Keithley's manuals are silent.

Each function is named after the assumption of the emulator that it tries.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable
from typing import TYPE_CHECKING

from labrc import InstrumentError, Sense
from labrc.common import format_quantity
from labrc.instrument import Observation, Resistor
from labrc_drivers.keithley24xx.connection import Connection, Range, Value, command_for, means
from labrc_drivers.smu.experiments import CannotTell, ResistorChannel, open_sense_runs_away

if TYPE_CHECKING:
    from labrc_drivers.keithley24xx.output import Output

_INTEGRATION = 0.02  # s
_LONG_STEP = 30.0  # s. It is always aborted
_LEAST_RANGING = 0.02  # s
_RESET_COMPLIANCE = {"VOLT": 21.0, "CURR": 105e-6}  # what a 2400's :MEAS? sets


class SourceMeterChannel(ResistorChannel[Connection]):
    """The output of a 2400 or 2450, with the acceptance test's resistor on it.

    source, sense: the start of its commands for the quantity that it forces, and for the one that it measures.
    """

    def __init__(self, output: Output, resistor: Resistor) -> None:
        super().__init__(output.smu, output.wire, resistor, output.clock)
        self.output, self.dialect = output, output.dialect
        self.source, self.sense = f":SOUR:{self.wire.forced}", f":SENS:{self.wire.sensed}"
        self.limit_header = self.dialect.limit_header(self.wire.forced)
        output.configure(Sense(None, _INTEGRATION))

    @property
    def is_on(self) -> bool:
        return bool(self.smu.number(":OUTP"))

    def reading(self) -> float:
        """Measure the quantity that is not forced. Unlike other models, a 2400 sets its level before each reading."""
        return float(self.output.read()[0])

    def read_with_four_wires(self, level: float, limit: float, source_range: float) -> float:
        smu, forced = self.smu, self.wire.forced
        self.output.configure(Sense(None, _INTEGRATION, compliance=limit))
        smu.put({":OUTP": False})
        try:
            smu.put_each({f"{self.source}:RANG": Range(source_range), self.source: level})
            smu.put_each(self.dialect.sensing(forced, True))
            smu.put({":OUTP": True})
            return self.settled_reading()
        finally:
            smu.put_each({":OUTP": False, self.source: 0.0, **self.dialect.sensing(forced, False)})

    def try_setting(self, header: str, value: Value) -> tuple[bool, str]:
        """Send a setting. Gives whether the instrument took it, and the end of a sentence on what it did."""
        self.smu.write(command := command_for(header, value))
        error, answer = self.smu.ask(":SYST:ERR?").strip(), self.smu.ask(f"{header}?").strip()
        self.smu.send("*CLS")
        outcome = error if int(error.partition(",")[0]) else "no error"
        return means(answer, value), f"{command} gave {outcome}, and read back as {answer}."

    def start_2450_sweep(self, first: float, last: float, seconds: float) -> None:
        """Start a sweep of two points, which plays once, on the present source range."""
        self.require_rest_at_zero()
        self.require_sharp_edges()
        self.smu.send(f":SOUR:SWE:{self.wire.forced}:LIN {first!r},{last!r},2,{seconds!r},1,FIX")
        self.smu.send(":INIT")

    def has_switched_off(self, done: str) -> Observation:
        is_off = not self.is_on
        return Observation(is_off, f"After {done}, the output was {'off' if is_off else 'still on'}.")


def sweep_keeps_level(channel: SourceMeterChannel) -> Observation:
    channel.require_sharp_edges()
    channel.output.set(channel.low)
    channel.start_2450_sweep(channel.high, channel.rest, _LONG_STEP)
    channel.wait(0.5)
    channel.smu.send(":ABOR")
    low, high = map(channel.level_in_words, (channel.low, channel.high))
    done = f"A sweep that began from {low} was aborted at {high}"
    if not channel.is_on:
        return Observation(False, f"{done}, which switched the output off.")
    setting = channel.smu.number(channel.source)
    done += f". With the setting then at {channel.level_in_words(setting)}"
    seen = channel.judge(done, channel.present_level(), holds_at=channel.high, ruled_out_at=channel.low)
    return seen._replace(holds=seen.holds and not channel.is_near(setting, channel.high))


def function_switches_off(channel: SourceMeterChannel) -> Observation:
    """Find out whether a change between sourcing a voltage and a current switches the output off.

    The other kind of source is at 0 too, and is limited to a level that the resistor may have.
    """
    channel.require_rest_at_zero()
    smu, dialect, forced, other = channel.smu, channel.dialect, channel.wire.forced, channel.wire.sensed
    limit = max(abs(channel.high), dialect.least_limits[forced])
    smu.put({f":SOUR:{other}": 0.0})
    channel.output.set_limit(other, limit, 0.0)
    smu.put({":SOUR:FUNC": other})
    try:
        return channel.has_switched_off(f":SOUR:FUNC {other}")
    finally:
        channel.output.switch_off(other)


def ranging_is_slow(channel: SourceMeterChannel) -> Observation:
    """Find out whether a reading takes much longer when its automatic range has to change.

    Each of two levels, a hundred times apart, is read twice. Only the first reading has to change its range.
    """
    channel.require_rest_at_zero()
    output, clock = channel.output, channel.clock
    output.configure(Sense(0.0, _INTEGRATION))

    def seconds_of_reading() -> float:
        began = clock.now()
        output.read()
        return clock.now() - began

    delays, ranges = [], set()
    for level in [channel.high, channel.high / 100] * 3:
        output.ramp_to(level)
        channel.wait(channel.wire.terminal.settle)
        delays.append(seconds_of_reading() - seconds_of_reading())
        ranges.add(channel.smu.number(f"{channel.sense}:RANG"))
    output.ramp_to(channel.rest)
    if len(ranges) < 2:
        raise CannotTell("All the readings were on one range. Repeat the test with a resistor that gives larger ones.")
    delay = statistics.median(delays)
    evidence = f"A reading that changed its automatic range took {format_quantity(delay, 's', 2)} longer than the next."
    return Observation(delay > _LEAST_RANGING, evidence)


def measure_resets_range(channel: SourceMeterChannel) -> Observation:
    channel.require_rest_at_zero()
    smu, wire = channel.smu, channel.wire
    if wire.compliance < (reset := _RESET_COMPLIANCE[wire.sensed]):
        limit = channel.reading_in_words(reset)
        raise CannotTell(f":MEAS? sets a compliance of {limit}. Repeat the test with a `compliance` that allows that.")
    smu.put({f"{channel.sense}:NPLC": 0.1, f"{channel.sense}:RANG:AUTO": False})
    smu.ask(f":MEAS:{wire.sensed}?")
    cycles, is_automatic = smu.number(f"{channel.sense}:NPLC"), bool(smu.number(f"{channel.sense}:RANG:AUTO"))
    return Observation(
        is_automatic and cycles == 1,
        f"On a fixed range and 0.1 cycles, :MEAS? left it on {'an automatic' if is_automatic else 'a fixed'} range "
        f"and {cycles:g} cycles.",
    )


def limit_needs_range(channel: SourceMeterChannel) -> Observation:
    channel.smu.put({f"{channel.sense}:RANG:AUTO": True})
    return _refuses_limit(channel, "automatic", share_of_range=5e-4)


def limit_follows_range(channel: SourceMeterChannel) -> Observation:
    return _refuses_limit(channel, "fixed", share_of_range=0.05)


def _refuses_limit(channel: SourceMeterChannel, kind: str, share_of_range: float) -> Observation:
    """Find out whether it refuses a compliance that is this small a share of its measuring range.

    The instrument is on the range that holds the bench's compliance.
    """
    channel.require_rest_at_zero()
    present = channel.wire.range_holding(channel.wire.compliance)
    if not channel.smu.has({f"{channel.sense}:RANG": Range(present)}):
        raise CannotTell("It left its range before the compliance could be tried.")
    if (limit := share_of_range * present) < channel.dialect.least_limits[channel.wire.sensed]:
        raise CannotTell("The compliance is too near its least value. Repeat the test with a higher one.")
    is_taken, outcome = channel.try_setting(channel.limit_header, limit)
    return Observation(not is_taken, f"On the {kind} range of {channel.reading_in_words(present)}, {outcome}")


def ranges_read_high(channel: SourceMeterChannel) -> Observation:
    name, answer = channel.wire.source_range, channel.smu.number(f"{channel.source}:RANG")
    return Observation(answer > 1.02 * name, f"It gave its range of {channel.level_in_words(name)} as {answer:g}.")


def sweep_ends_off(channel: SourceMeterChannel) -> Observation:
    channel.start_2450_sweep(channel.low, channel.rest, 0.0)
    if channel.smu.number("*OPC") != 1:
        raise InstrumentError(f"{channel.smu.name} did not finish a sweep of two points.")
    return channel.has_switched_off("a sweep of two points")


def sensing_switches_off(channel: SourceMeterChannel) -> Observation:
    """Find out whether a change from two wires to four switches the output off.

    The sense leads may be open, so the compliance is first lowered to what a small level would draw.
    """
    channel.require_rest_at_zero()
    small = float(f"{abs(channel.low) * channel.resistor.slope / 10:.2g}")
    channel.output.configure(Sense(compliance=max(small, channel.dialect.least_limits[channel.wire.sensed])))
    try:
        channel.smu.put({f"{channel.sense}:RSEN": True})
        return channel.has_switched_off("a change from two wires to four")
    finally:
        channel.smu.put_each({":OUTP": False, f"{channel.sense}:RSEN": False})


def _by_name(*experiments: Callable[[SourceMeterChannel], Observation]) -> _Table:
    return {experiment.__name__: experiment for experiment in experiments}


_Table = dict[str, Callable[[SourceMeterChannel], Observation] | Observation]
_ON_BOTH_MODELS = function_switches_off, ranging_is_slow, open_sense_runs_away
EXPERIMENTS: dict[str, _Table] = {  # by model
    "2400": _by_name(*_ON_BOTH_MODELS, measure_resets_range, limit_needs_range, ranges_read_high)
    | {
        "sweep_keeps_level": Observation(
            None, "A 2400 sets its level before each reading. A voltmeter across the resistor after a sweep would tell."
        )
    },
    "2450": _by_name(*_ON_BOTH_MODELS, sweep_keeps_level, limit_follows_range, sweep_ends_off, sensing_switches_off)
    | {
        "emulation_hides_model": Observation(
            None,
            "Another command set takes a restart. Choose SCPI2400 on the front panel and run `labrc bench check`: its "
            "refusal says whether the instrument answers as a 2400.",
        )
    },
}
