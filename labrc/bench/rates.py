"""Which instrument plays a sampled shot, and at which rates it can."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, cast

from labrc.bench.rack import Rack
from labrc.errors import Refused
from labrc.instrument.protocol import Sampler, abilities_of
from labrc.shot.limits import Limits
from labrc.shot.sampled import Sampled, same_rate
from labrc.shot.schedule import Levels, Schedule


def sampler_of(rack: Rack, schedule: Schedule) -> str:
    """The one instrument whose clock a sampled shot is played on, or `Refused`."""
    terminals, parts = schedule.terminals, dict[str, list[str]]()
    for name in schedule.read:
        parts.setdefault(rack.instrument_of[terminals[name].reader], []).append(f"reads {name!r}")
    for name in schedule.moving:
        parts.setdefault(rack.instrument_of[terminals[name].instrument], []).append(f"drives {name!r}")
    able = [name for name in parts or rack.instruments if _samples(rack, name)]
    if not able:
        raise Refused(
            f"{' and '.join(parts or rack.instruments)} cannot play or read sample for sample. Play steps, as with "
            "labrc.Stimulus, or wire these terminals to a DAQ card."
        )
    if len(parts) > 1:
        found = ", and ".join(f"{name} {', '.join(does)}" for name, does in parts.items())
        raise Refused(
            f"A sampled shot is played on one instrument's clock, but here {found}. Set the other instrument's "
            "levels first with `hold`, and read it in a shot of its own."
        )
    return able[0]


def nearest_rate(rack: Rack, wiring: str, schedule: Schedule) -> float:
    """The rate nearest to that of a sampled schedule at which its instrument can play it.

    A bench with no drivers, as in a replay on another computer, has every rate.
    """
    assert schedule.samples
    if not rack.instruments:
        return schedule.samples.rate
    sampler = cast(Sampler, rack.instruments[name := sampler_of(rack, schedule)])
    return float(sampler.nearest_rate(schedule.samples.rate, rack.terminals_of(name, wiring), schedule.read))


def check_rate(rack: Rack, wiring: str, schedule: Schedule) -> None:
    assert schedule.samples
    if not same_rate(nearest := nearest_rate(rack, wiring, schedule), asked := schedule.samples.rate):
        raise Refused(
            f"{sampler_of(rack, schedule)} cannot play this shot at {asked:.12g} samples a second. The nearest rate "
            f"that it has is {nearest:.12g}. Use that, or have the levels resampled to it (`resample`).",
            parameter="rate",
        )


def outline(limits: Limits, rate: Any, read: str | Iterable[str], drive: str | Iterable[str]) -> Schedule:
    """A shot of one sample that uses these terminals, to ask an instrument about its rates. It is never played."""
    names = [drive] if isinstance(drive, str) else drive
    levels = {name: max(limits.span(name), key=lambda end: abs(end - limits.terminals[name].rest)) for name in names}
    return limits.schedule(Sampled(levels, rate, read, samples=1))


def at_nearest_rate(stimulus: Sampled, baseline: Levels, limits: Limits, nearest: Callable[..., float]) -> Sampled:
    """The stimulus, resampled if need be to the rate that `nearest(rate, read, drive)` gives."""
    stays = {name: baseline.get(name, terminal.rest) for name, terminal in limits.terminals.items()}
    drive = [
        name for name in stimulus.levels if name in stimulus.varying or stimulus.constants[name] != stays.get(name)
    ]
    read = [*stimulus.read, *(condition.terminal for condition in stimulus.until)]
    return stimulus.resampled(nearest(stimulus.rate, read, drive)).surveyed()


def _samples(rack: Rack, instrument: str) -> bool:
    return all(abilities_of(rack.drivers[driver]).samples for driver in rack.members[instrument])
