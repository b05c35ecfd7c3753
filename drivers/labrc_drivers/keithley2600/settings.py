"""The settings of a 2600B, by their names in TSP, and how they are written.

One event starts a sweep. It gives both sources their first level and starts two timers: one that steps the sources, and
one that waits for the first reading. That in turn starts a third, for the further readings. Two blenders join each
first event to those that follow, so no timer has to pass an event through.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from labrc import Schedule
from labrc_drivers.keithley2600.model import TspWire
from labrc_drivers.keithley2600.sweeps import Sweep
from labrc_drivers.smu import Stretch

Settings = dict[str, float]  # in the order in which they are set
CYCLES = 0.001, 25.0  # of the mains, for which a reading may integrate
START, EDGES, READS = "trigger.generator[1]", "trigger.blender[1]", "trigger.blender[2]"
STEPS, FIRST_READ, NEXT_READS = TIMERS = "trigger.timer[1]", "trigger.timer[2]", "trigger.timer[3]"
# The instrument's numbers for its choices.
OFF, ON, ASYNC = 0, 1, 2
IDLE, HOLD, OFF_MODE_ZERO, AUTOZERO_ONCE = 0, 1, 1, 1
FORMAT: Settings = {"format.asciiprecision": 10, "format.data": 3, "format.byteorder": 1}  # doubles, little-endian
_AUTO_RANGE_FLOOR = {"CURR": 1e-7, "VOLT": 0.0}  # the lower ranges are slow, so they are only used when asked for
_PIECE = 36  # values of a table, which fit a message whatever their digits
_FIXED: Settings = {
    **dict.fromkeys(("sense", "source.delay", "source.highc", "source.limitp", "source.settling"), OFF),
    **dict.fromkeys(("measure.delay", "measure.filter.enable", "measure.rel.enablei", "measure.rel.enablev"), OFF),
    **dict.fromkeys(("measure.autozero", "trigger.autoclear", "nvbuffer1.cachemode", "nvbuffer1.fillmode"), OFF),
    **dict.fromkeys(("nvbuffer1.appendmode", "nvbuffer1.collecttimestamps", "nvbuffer1.collectsourcevalues"), ON),
    "measure.count": 1,
}
# A sweep that only takes one level and stays there. Every other sweep is a change to this one.
ONE_POINT: Settings = {
    **{f"trigger.{layer}.stimulus": 0 for layer in ("arm", "source", "measure", "endpulse")},
    **dict.fromkeys(("trigger.arm.count", "trigger.count"), 1),
    **dict.fromkeys(("trigger.source.limiti", "trigger.source.limitv"), 0),  # a sweep has no limit of its own
    **dict.fromkeys(("trigger.endpulse.action", "trigger.endsweep.action"), HOLD),
    "trigger.source.action": ON,
    "trigger.measure.action": OFF,
}


def integration_of(track: Schedule, hertz: float) -> float:
    """The integration time in seconds. It is the same for both channels, since one timer starts their readings."""
    return max([CYCLES[0] / hertz, *(track.sense[name].integration or 0.0 for name in track.read)])


def on_channel(wire: TspWire, settings: Settings) -> Settings:
    return {f"{wire.smu}.{name}": value for name, value in settings.items()}


def level_name(wire: TspWire) -> str:
    return f"{wire.smu}.source.level{wire.forced_letter}"


def limit_name(wire: TspWire) -> str:
    return f"{wire.smu}.source.limit{wire.sensed_letter}"


def source_settings(wire: TspWire) -> Settings:
    """The settings that choose what a channel sources, and on which range."""
    letter = wire.forced_letter
    own = {"func": int(wire.forced == "VOLT"), f"autorange{letter}": OFF, f"range{letter}": wire.source_range}
    return {f"{wire.smu}.source.{name}": value for name, value in own.items()}


def fixed_settings(wire: TspWire) -> Settings:
    """The settings of a channel that no shot changes."""
    floor = wire.range_holding(_AUTO_RANGE_FLOOR[wire.sensed])
    return on_channel(wire, _FIXED | {f"measure.lowrange{wire.sensed_letter}": floor})


def meter_settings(wire: TspWire, fixed_range: float, cycles: float) -> Settings:
    """The settings of a channel's integration time and measuring range. A `fixed_range` of 0 is automatic."""
    own = {"measure.nplc": cycles, f"measure.autorange{wire.sensed_letter}": OFF if fixed_range else ON}
    return on_channel(wire, own | ({f"measure.range{wire.sensed_letter}": fixed_range} if fixed_range else {}))


def sweep_settings(stretch: Stretch, events: Mapping[str, float], *, auto_range: bool) -> Settings:
    """The settings with which each channel sweeps this stretch, to be given to `on_channel`.

    `events` has the number of each trigger object's event.
    """
    sweep: Sweep = stretch.details
    reads = len(stretch.reads)
    return ONE_POINT | {
        "trigger.count": sweep.passes,
        "trigger.source.stimulus": events[EDGES],
        "trigger.endpulse.stimulus": events[STEPS] if sweep.holds_last else 0,
        "trigger.endsweep.action": IDLE if sweep.returns else HOLD,
        "trigger.measure.stimulus": events[READS] if reads else 0,
        "trigger.measure.action": (ON if auto_range else ASYNC) if reads else OFF,
        "nvbuffer1.timestampresolution": 1e-6 * 2 ** (stretch.length // 2**31).bit_length(),  # stamps have 32 bits
    }


def timer_settings(stretch: Stretch, events: Mapping[str, float]) -> Settings:
    """The settings of the timers and blenders that time this stretch.

    A count of 0 would be endless, so a timer with nothing to do gets no stimulus.
    """
    sweep: Sweep = stretch.details
    settings: Settings = {f"{FIRST_READ}.delay": sweep.first_reading}
    counts = sweep.step_count, min(len(stretch.reads), 1), len(stretch.reads) - 1
    for timer, count, cause in zip(TIMERS, counts, (START, START, FIRST_READ), strict=True):
        settings |= {f"{timer}.count": max(count, 1), f"{timer}.stimulus": events[cause] * (count > 0)}
    for blender, causes in {EDGES: (START, STEPS), READS: (FIRST_READ, NEXT_READS)}.items():
        settings[f"{blender}.orenable"] = True
        settings |= {f"{blender}.stimulus[{n}]": events[cause] for n, cause in enumerate(causes, 1)}
    return settings


def assignment(name: str, value: float) -> str:
    return f"{name} = {str(value).lower() if isinstance(value, bool) else _number(value)}"


def listed(values: Sequence[float]) -> str:
    return f"{{{','.join(map(_number, values))}}}"


def table_of(name: str, values: Sequence[float]) -> Iterator[str]:
    """Statements that put these values into a global variable, in short pieces."""
    yield f"{name} = {listed(values[:_PIECE])}"
    for first in range(_PIECE, len(values), _PIECE):
        piece = values[first : first + _PIECE]
        yield f"labrc_piece = {listed(piece)} for i = 1, {len(piece)} do {name}[{first} + i] = labrc_piece[i] end"


def _number(value: float) -> str:
    return f"{float(value):.12g}"
