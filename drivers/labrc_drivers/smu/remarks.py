"""What a dry run says where a plan falls short: gaps that lengthen steps, and readings that wait or come early."""

from __future__ import annotations

from labrc import Schedule
from labrc.common import format_count, format_duration
from labrc_drivers.smu.cutter import Plan

GAPS, WAITING, EARLY = "gaps", "live readings", "uneven readings"
_PROMPT_SECONDS = 2.0  # within which a reading should be stored
_SLIGHT_SECONDS = 0.001  # of a join beyond its room, which is within the error of the estimate


def remarks_on(track: Schedule, plan: Plan) -> dict[str, str]:
    """What a dry run should say of this plan, by subject."""
    remarks, timing, stretches = {}, plan.timing, {entry.stretch for entry in plan.entries}
    joins = zip((entry.join for entry in plan.entries[1:]), plan.added, strict=True)
    added = [seconds for join, seconds in joins if join and seconds > _SLIGHT_SECONDS and join.disturbs_timing(track)]
    if added:
        remarks[GAPS] = (
            f"{format_count(len(added), 'step')} in a shot will be held up by about {format_duration(max(added))} at "
            f"most, while the {timing.label} starts anew"
        )
    waits = (each.seconds - each.reads[each.kept[0]] / 1e6 - timing.aperture for each in stretches if len(each.kept))
    if not timing.streams and (longest := float(max(waits, default=0.0))) + timing.quick_join > _PROMPT_SECONDS:
        limited = [name for name in track.moving if track.terminals[name].max_away]
        cause = f"the level on {' and '.join(limited)} ends on its timer" if limited else "no pulse or sample is cut"
        remarks[WAITING] = f"may wait in the {timing.label} for {format_duration(longest)}, so that {cause}"
    if early := max(each.early for each in stretches):
        remarks[EARLY] = (
            f"come up to {format_duration(early / 1e6)} earlier in their steps; their true times are stored"
        )
    return remarks
