"""Compiling a shot: a track for each instrument that it involves, all on one timing."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from labrc.bench.rack import Rack
from labrc.bench.rates import check_rate, sampler_of
from labrc.common.text import format_count, format_duration, format_quantity
from labrc.errors import Refused
from labrc.instrument.protocol import WATCH_SECONDS, Program, abilities_of
from labrc.shot.limits import TooShortToRead
from labrc.shot.schedule import Floats, Schedule
from labrc.shot.trips import limited_to_trips

DRIFT = 100e-6  # by which the clocks of two instruments may run apart, as a share of the time
_ROUNDS = 8  # how often the instruments of a shot may stretch its edges, and its holds of no chosen length


@dataclass
class CompiledShot:
    """A schedule, with the times that its rows will really take."""

    schedule: Schedule
    programs: dict[str, Program]  # by instrument, in the order in which they start
    edge: Floats
    hold: Floats
    overhead: float = 0.0
    unwatched: tuple[str, ...] = ()  # terminals with a trip that some step hides from their meter
    longest_away: dict[str, float] = field(default_factory=dict)  # seconds, for each moving terminal with a max_away

    @property
    def seconds(self) -> float:
        return float((self.edge + self.hold).cumsum()[-1]) + self.overhead

    @property
    def overshoot_seconds(self) -> float:
        """How long it may play on after the reading that meets a condition."""
        return max((each.overshoot_seconds + 2 * each.track.guard for each in self.programs.values()), default=0.0)

    def remarks(self, *, on_hardware: bool) -> dict[str, str]:
        """What a dry run says of its trips, its conditions, its instruments and a dead PC."""
        remarks, schedule = {}, self.schedule
        for program in self.programs.values():
            for name in program.track.watched:
                late = (
                    f"noticed within {format_duration(program.trip_seconds)}"
                    if program.trip_seconds
                    else "noticed when read"
                )
                if name in self.unwatched and schedule.terminals[name].trip_current:
                    limit = format_quantity(schedule.sense[name].compliance, "A")
                    late += f"; it cannot be watched in every step, so its compliance is {limit}"
                remarks[f"trip of {name}"] = late
        if schedule.until and self.programs:
            remarks["condition"] = self._overshoot()
        left_on = [name for each in self.programs.values() if not each.returns_by_itself for name in each.track.moving]
        if on_hardware and (names := dict.fromkeys([*schedule.held, *left_on])):
            remarks["if the PC dies"] = f"no timer in the instruments would end the level on {', '.join(names)}"
        if samples := schedule.samples:
            remarks["samples"] = f"{format_count(samples.count, 'sample')} at {samples.rate:.10g} a second"
        elif len(self.programs) > 1:
            remarks["instruments"] = f"{', '.join(self.programs)}: started by the PC, and their skew is stored"
            if schedule.measured.any():
                remarks["readings"] = f"end {format_duration(schedule.guard)} or more before their steps do"
        for program in self.programs.values():
            remarks |= program.remarks
        return remarks

    def _overshoot(self) -> str:
        if not (seconds := self.overshoot_seconds):
            return "ends the shot at the step that meets it"
        if samples := self.schedule.samples:
            count = format_count(math.ceil(seconds * samples.rate), "sample")
            return f"may overshoot by {format_duration(seconds)}, which is {count} at most"
        ends, rows = np.cumsum(self.edge + self.hold), np.flatnonzero(self.schedule.measured)
        last = np.minimum(np.searchsorted(ends, ends[rows] + seconds), len(ends) - 2)
        steps = format_count(int((last - rows).max()), "step")
        return f"may overshoot by {format_duration(seconds)}, which is {steps} at most"


def compile_shot(rack: Rack, wiring: str, schedule: Schedule) -> CompiledShot:
    """Compile a schedule for each instrument that it involves, all on one timing.

    It needs no connection, and raises `Refused` for what an instrument cannot play.
    """
    shot = _on_one_timing(rack, wiring, schedule)
    if not schedule.watched:
        return shot
    hidden = [name for each in shot.programs.values() if _hides_a_trip(schedule, each) for name in each.track.watched]
    if hidden:
        shot = _on_one_timing(rack, wiring, limited_to_trips(schedule, hidden))
        shot.unwatched = tuple(hidden)
    return shot


def _hides_a_trip(schedule: Schedule, program: Program) -> bool:
    """Whether a program cannot watch its trips in a step away from the baseline, or for long while a level is held."""
    if (program.blind & (schedule.levels != schedule.baseline).any(axis=1)).any():
        return True
    return bool(schedule.held) and (program.edge + program.hold).sum(where=program.blind) > WATCH_SECONDS


def _on_one_timing(rack: Rack, wiring: str, schedule: Schedule) -> CompiledShot:
    def compiled(name: str, whole: Schedule) -> Program:
        alone = len(rack.instruments) == 1
        track = whole if alone else whole.track(rack.terminals_of(name, wiring), rack.members[name])
        return rack.instruments[name].compile(track)

    names = _involved(rack, schedule)
    if not names:  # a bench with no drivers, as in a replay on another computer
        return CompiledShot(schedule, {}, schedule.edge, schedule.hold)
    if schedule.samples:
        # One instrument samples. Any other stays at its baseline meanwhile, and watches its trips.
        check_rate(rack, wiring, schedule)
        sampler = sampler_of(rack, schedule)
        waiting = replace(schedule, samples=None, measured=np.zeros(len(schedule), bool), read=(), until=())
        programs = {
            name: compiled(name, schedule if name == sampler else waiting) for name in dict.fromkeys([sampler, *names])
        }
        overhead = sum(program.overhead for program in programs.values())
        return CompiledShot(schedule, programs, programs[sampler].edge, programs[sampler].hold, overhead)
    if len(names) == 1:
        program = compiled(names[0], schedule)
        return CompiledShot(schedule, {names[0]: program}, program.edge, program.hold, program.overhead)
    guard = max(abilities_of(rack.drivers[driver]).start_seconds for name in names for driver in rack.members[name])
    guard += _room_for_drift(schedule, guard)
    timed = replace(schedule, hold=_guarded_holds(schedule, guard), guard=guard)
    for _ in range(_ROUNDS):
        programs = {name: compiled(name, timed) for name in names}
        if all(np.abs(np.cumsum(p.edge + p.hold) - timed.ends).max() <= guard / 10 for p in programs.values()):
            overhead = sum(program.overhead for program in programs.values())
            return CompiledShot(timed, programs, timed.edge, timed.hold, overhead)
        edge = np.max([timed.edge, *(program.edge for program in programs.values())], axis=0)
        hold = np.max([timed.hold, *(program.hold for program in programs.values())], axis=0)
        timed = replace(timed, edge=edge, hold=np.where(timed.exact, timed.hold, hold))
    raise Refused(
        f"The instruments {' and '.join(names)} find no timing for this shot that they can all keep. Give every step a "
        "duration that is a multiple of 0.01 s."
    )


def _involved(rack: Rack, schedule: Schedule) -> list[str]:
    """The names of the instruments that take part in a shot, in the order in which they start.

    Those with their own clock come first, so that the ones that the PC times can count from their start.
    """
    if len(rack.instruments) <= 1:
        return list(rack.instruments)
    terminals = schedule.terminals
    limited = [name for name in schedule.driven if schedule.sense[name].compliance != terminals[name].compliance]
    sources = [terminals[name].instrument for name in (*schedule.moving, *limited, *schedule.compliance)]
    meters = [terminals[name].reader for name in (*schedule.read, *schedule.watched)]
    drivers = sources + meters or [next(iter(terminals.values())).instrument]
    drivers.sort(key=lambda driver: not abilities_of(rack.drivers[driver]).own_clock)
    return list(dict.fromkeys(rack.instrument_of[driver] for driver in drivers))


def reading_window(schedule: Schedule) -> float:
    """How long a plateau must last for every terminal to settle and be read."""
    senses = [schedule.sense[name] for name in schedule.read]
    return max(((sense.settle or 0.0) + (sense.integration or 0.0) for sense in senses), default=0.0)


def _room_for_drift(schedule: Schedule, guard: float) -> float:
    """The seconds to add to the guard, for as far as the instruments' clocks may drift apart while levels change.

    It is a whole number of guards. Half a guard of room is there already.
    """
    changing = np.flatnonzero((schedule.levels != schedule.origins).any(axis=1)[:-1])
    seconds = float(np.cumsum(schedule.edge + _guarded_holds(schedule, guard))[changing[-1]]) if len(changing) else 0.0
    return guard * math.ceil(max(2 * DRIFT * seconds / guard - 1, 0.0))


def in_doubt_from_drift(schedule: Schedule, skew: float) -> NDArray[np.bool_]:
    """The rows whose reading is so close to a change of level that another instrument may be on its other side."""
    changes = (schedule.levels != schedule.origins).any(axis=1)
    arrives, leaves = schedule.ends - schedule.hold, np.append(schedule.ends[:-1], math.inf)
    steady_since = np.maximum.accumulate(np.where(changes, arrives, -math.inf))
    steady_until = np.minimum.accumulate(np.where(np.append(changes[1:], False), leaves, math.inf)[::-1])[::-1]
    read_until = schedule.ends - schedule.guard
    margin = np.minimum(steady_until - read_until, read_until - reading_window(schedule) - steady_since)
    return np.asarray(DRIFT * schedule.ends + skew > margin + 1e-9)


def _guarded_holds(schedule: Schedule, guard: float) -> Floats:
    least = reading_window(schedule) + 2 * guard
    if (short := schedule.measured & schedule.exact & (schedule.hold < least * (1 - 1e-9))).any():
        raise TooShortToRead(
            int(np.flatnonzero(short)[schedule.hold[short].argmin()]),
            f"A step of {schedule.hold[short].min():.4g} s is too short to be read in a shot with several instruments, "
            f"which may be up to {guard:g} s apart. Make it at least {least:.4g} s.",
        )
    return np.where(schedule.measured, np.maximum(schedule.hold, least), schedule.hold)
