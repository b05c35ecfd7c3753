"""How an acceptance test finds out what a 2600B does where Keithley's manuals are silent.

Each function is named after the assumption of the emulator that it tries.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from labrc import InstrumentError
from labrc.common import Clock, format_quantity
from labrc.instrument import Observation, Resistor
from labrc_drivers.keithley2600 import settings as tsp
from labrc_drivers.keithley2600.model import TspWire
from labrc_drivers.keithley2600.outputs import CONDITION, OVERFLOW, SWEEPING, TspOutputs
from labrc_drivers.keithley2600.settings import OFF, ON, START, STEPS, level_name, limit_name, on_channel
from labrc_drivers.smu.experiments import CannotTell, ResistorChannel, open_sense_runs_away

if TYPE_CHECKING:
    from labrc_drivers.keithley2600.smu import Keithley2600B

_NEVER = "trigger.generator[2]"  # an event that nothing asserts
_TICK = 0.1  # s, of the timer, and between two looks at a sweep
_PATIENCE = 10.0  # s, for a sweep that should end by itself
_LONG_MESSAGE, _LONG_LIST = 2000, 2501
_LEAST_DELAY = 0.005  # s
_MOST_EXTRA_LINES = 10


class TspChannel(ResistorChannel["Keithley2600B"]):
    """The channel of a 2600B that has the acceptance test's resistor.

    name: what TSP calls the channel, as in "smua".
    """

    wire: TspWire

    def __init__(self, smu: Keithley2600B, outputs: TspOutputs, resistor: Resistor, clock: Clock) -> None:
        super().__init__(smu, next(wire for wire in outputs.wires if wire.name == resistor.source), resistor, clock)
        self.name, self.buffer = self.wire.smu, f"{self.wire.smu}.nvbuffer1"
        self.use_range(0.0)
        smu.apply(f"{self.name}.measure.autozero = {tsp.AUTOZERO_ONCE}")

    def reading(self) -> float:
        return self.smu.get(f"{self.name}.measure.{self.wire.sensed_letter}()")[0]

    def read_with_four_wires(self, level: float, limit: float, source_range: float) -> float:
        wire, output, sense = self.wire, f"{self.name}.source.output", f"{self.name}.sense"
        self.set({output: OFF, limit_name(wire): limit, f"{self.name}.source.range{wire.forced_letter}": source_range})
        try:
            self.set({level_name(wire): level, sense: ON})
            self.set({output: ON})
            return self.settled_reading()
        finally:
            self.set({output: OFF, level_name(wire): 0.0, sense: OFF})

    def set(self, settings: Mapping[str, float]) -> None:
        self.smu.apply(*(tsp.assignment(*entry) for entry in settings.items()), expecting=settings)

    def use_range(self, fixed_range: float) -> None:
        """Measure on this range, for one cycle of the mains. A range of 0 is automatic."""
        self.set(tsp.meter_settings(self.wire, fixed_range, 1.0))

    def event_of(self, trigger_object: str) -> float:
        return self.smu.get(f"{trigger_object}.EVENT_ID")[0]

    def start_sweep(self, levels: str, changes: Mapping[str, float]) -> None:
        """Start a sweep through `levels`, which is a table in TSP.

        `changes` are the settings in which it differs from a sweep of one point that stays at its level.
        """
        wire, trigger = self.wire, f"{self.name}.trigger"
        self.set(on_channel(wire, {**tsp.ONE_POINT, **changes}))
        self.smu.apply(
            f"{self.buffer}.clear()",
            f"{trigger}.source.list{wire.forced_letter}({levels})",
            f"{trigger}.measure.{wire.sensed_letter}({self.buffer})",
        )
        self.smu.apply(f"{trigger}.initiate()")

    def ends_within(self, seconds: float) -> bool:
        """Whether the sweep ends by itself in that time. If not, it goes on."""
        for _ in range(round(seconds / _TICK)):
            self.wait(_TICK)
            if not int(self.smu.get(CONDITION.format(self.name))[0]) & SWEEPING:
                return True
        return False

    def play_sweep(self, levels: str, changes: Mapping[str, float]) -> None:
        self.start_sweep(levels, changes)
        if not self.ends_within(_PATIENCE):
            raise InstrumentError(f"A short sweep of the 2600B had not ended after {_PATIENCE:g} s.")

    def abort(self) -> None:
        self.smu.apply(f"{self.name}.abort()")

    def set_timer(self, count: int, *, passthrough: bool) -> None:
        """Set the step timer up for `count` events. It runs once `START` is asserted."""
        settings = {"delay": _TICK, "count": count, "passthrough": passthrough, "stimulus": self.event_of(START)}
        self.set({f"{STEPS}.{key}": value for key, value in settings.items()})

    def refusal_of(self, message: str) -> str:
        """The errors that this message causes, or ""."""
        self.smu.write(message)
        return self.smu.take_errors()


def abort_holds_sweep_level(channel: TspChannel) -> Observation:
    channel.start_sweep(tsp.listed([channel.high]), {"trigger.endpulse.stimulus": channel.event_of(_NEVER)})
    channel.wait(_TICK)
    channel.abort()
    channel.set({level_name(channel.wire): channel.low})
    high, low = map(channel.level_in_words, (channel.high, channel.low))
    done = f"After a sweep was aborted at {high} and the level was set to {low}"
    return channel.judge(done, channel.present_level(), holds_at=channel.high, ruled_out_at=channel.low)


def sweep_level_is_no_setting(channel: TspChannel) -> Observation:
    wire = channel.wire
    channel.set({level_name(wire): channel.low})
    channel.play_sweep(tsp.listed([channel.high]), {})
    (setting,) = channel.smu.get(level_name(wire))
    channel.set({limit_name(wire): 0.9 * wire.compliance})
    low, high, shown = map(channel.level_in_words, (channel.low, channel.high, setting))
    done = f"A sweep went from {low} to {high}, and the setting then read {shown}. After a change of limit"
    return channel.judge(done, channel.present_level(), holds_at=channel.low, ruled_out_at=channel.high)


def timers_outlive_abort(channel: TspChannel) -> Observation:
    """Find out whether a timer runs on after a sweep is aborted.

    The output stays at rest. A sweep that waits for the timer shows whether that is running.
    """
    rest = tsp.listed([channel.rest])
    on_the_timer = {"trigger.source.stimulus": channel.event_of(STEPS)}
    channel.set_timer(count=600, passthrough=False)
    channel.smu.apply(f"{START}.assert()")
    channel.play_sweep(rest, on_the_timer)
    channel.start_sweep(rest, {"trigger.source.stimulus": channel.event_of(_NEVER)})
    channel.abort()
    channel.start_sweep(rest, on_the_timer)
    runs = channel.ends_within(5 * _TICK)
    return Observation(runs, f"After an abort, a running timer {'stepped' if runs else 'did not step'} the next sweep.")


def passthrough_is_counted(channel: TspChannel) -> Observation:
    """Find out whether the event that a timer passes through at its start is one of its count.

    The output stays at rest, and each of the timer's events gives one reading.
    """
    count = 3
    channel.use_range(channel.wire.range_holding(channel.wire.compliance))
    channel.set_timer(count, passthrough=True)
    changes = {"trigger.count": 10, "trigger.source.stimulus": channel.event_of(STEPS), "trigger.measure.action": ON}
    channel.start_sweep(tsp.listed([channel.rest]), changes)
    channel.smu.apply(f"{START}.assert()")
    channel.wait(2 * count * _TICK)
    events = int(channel.smu.get(f"{channel.buffer}.n")[0])
    evidence = f"A timer with a count of {count} and pass-through gave {events} events."
    return Observation({count: True, count + 1: False}.get(events), evidence)


def short_messages(channel: TspChannel) -> Observation:
    channel.set({"labrc_mark": 0})
    refusal = channel.refusal_of(f"labrc_mark ={'1':>{_LONG_MESSAGE}}")
    was_run = channel.smu.get("labrc_mark") == [1]
    outcome = f"was {'run' if was_run else 'not run'}, and gave {refusal or 'no error'}"
    return Observation(not was_run, f"A message of over {_LONG_MESSAGE} characters {outcome}.")


def short_lists(channel: TspChannel) -> Observation:
    """Find out whether a long list of delays or levels is cut short or refused.

    A source list cannot be read back, so it is played. Only its last value is away from rest.
    """
    smu, wire = channel.smu, channel.wire

    def table_of(value: float) -> str:
        return f"labrc_long = {{}} for i = 1, {_LONG_LIST} do labrc_long[i] = {value!r} end"

    smu.apply(table_of(_TICK))
    refusal = channel.refusal_of(f"{STEPS}.delaylist = labrc_long")
    (length,) = smu.get(f"table.getn({STEPS}.delaylist)")
    if length < _LONG_LIST:
        return Observation(True, f"Of {_LONG_LIST} delays it kept {length:.0f}, and gave {refusal or 'no error'}.")
    smu.apply(table_of(channel.rest), f"labrc_long[{_LONG_LIST}] = {channel.high!r}")
    if refusal := channel.refusal_of(f"{channel.name}.trigger.source.list{wire.forced_letter}(labrc_long)"):
        return Observation(True, f"It took {_LONG_LIST} delays, but as many levels gave {refusal}.")
    channel.play_sweep("labrc_long", {"trigger.count": _LONG_LIST})
    done = f"It took {_LONG_LIST} delays. After as many levels, the last of them {channel.level_in_words(channel.high)}"
    return channel.judge(done, channel.present_level(), holds_at=channel.rest, ruled_out_at=channel.high)


def overflow_has_no_sign(channel: TspChannel) -> Observation:
    """Find out whether a negative value beyond the measuring range reads as a positive overflow."""
    wire, level = channel.wire, -abs(channel.high)
    if level < wire.terminal.span[0]:
        raise CannotTell(f"It takes a level of {channel.level_in_words(level)}. Repeat the test with a wider `range`.")
    expected = level * channel.resistor.slope
    if not (too_low := max((each for each in wire.sense_ranges if 1.5 * each < -expected), default=0.0)):
        raise CannotTell("The resistor overflows no range. Repeat the test with one that gives larger readings.")
    channel.use_range(too_low)
    channel.set({level_name(wire): level})
    reading = channel.settled_reading()
    true, full = map(channel.reading_in_words, (expected, too_low))
    evidence = f"On the range of {full}, {true} read as {reading:.3g}."
    return Observation(reading > 0 if abs(reading) > OVERFLOW else None, evidence)


def ranging_delays_readings(channel: TspChannel) -> Observation:
    """Find out whether an automatic range makes the readings of a sweep come further apart.

    The steps alternate between two levels a hundred times apart, if the terminal rests at 0.
    """
    wire, count = channel.wire, 6
    levels = tsp.listed([channel.high, channel.resistor.part_way(0.008)])
    intervals = []
    for fixed_range in (wire.range_holding(wire.compliance), 0.0):
        channel.use_range(fixed_range)
        channel.play_sweep(levels, {"trigger.count": count, "trigger.measure.action": ON})
        stamps = channel.smu.read_buffers(0, count, [f"{channel.buffer}.timestamps"])[:, 0]
        intervals.append(float(np.diff(stamps).mean()))
    fixed, automatic = (format_quantity(seconds, "s", 3) for seconds in intervals)
    evidence = f"The readings of a sweep were {fixed} apart on a fixed range, and {automatic} on an automatic one."
    return Observation(intervals[1] - intervals[0] > _LEAST_DELAY, evidence)


def prompts_add_lines(channel: TspChannel) -> Observation:
    smu, mark, lines = channel.smu, secrets.token_hex(4), list[str]()
    smu.write("localnode.prompts = 1")
    smu.write("labrc_mark = 0")
    smu.write(f'print("{mark}")')
    while len(lines) < _MOST_EXTRA_LINES and (line := smu.read().strip()) != mark:
        lines.append(line)
    smu.silence()
    return Observation(bool(lines), f"With prompts on, two settings were answered by {' '.join(lines) or 'nothing'}.")


EXPERIMENTS: dict[str, Callable[[TspChannel], Observation]] = {
    experiment.__name__: experiment
    for experiment in (
        abort_holds_sweep_level,
        sweep_level_is_no_setting,
        timers_outlive_abort,
        passthrough_is_counted,
        short_messages,
        short_lists,
        overflow_has_no_sign,
        ranging_delays_readings,
        prompts_add_lines,
        open_sense_runs_away,
    )
}
