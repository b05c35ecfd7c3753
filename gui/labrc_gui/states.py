"""What a step is doing, in the words that the header and the queue both show."""

from __future__ import annotations

import time

from labrc.batch import Repeat
from labrc.common import format_duration
from labrc.runfile import describe_levels, describe_waiting, held_now
from labrc_gui.activity import Activity, in_shot
from labrc_gui.batch_activity import BatchActivity
from labrc_gui.dispatcher import Dispatcher
from labrc_gui.entry import Entry


def state_of(entry: Entry, dispatcher: Dispatcher) -> str:
    """The state of a step in words, for its line in the queue."""
    if entry is dispatcher.current:
        activity = dispatcher.activity
        if activity and activity.paused and not (activity.stopping or (activity.run and in_shot(activity.run))):
            return "paused"
        text = doing(dispatcher)
        return text if text.startswith("waiting for") else f"running: {text}"
    if not entry.status:
        if entry is dispatcher.editing:
            return "being edited"
        return "" if isinstance(entry.step, Repeat) else "waiting to resume" if entry.resumes else "waiting"
    return ending_of(entry) + (f": {entry.cause}" if entry.cause and entry.status != "aborted" else "")


def ending_of(entry: Entry) -> str:
    return "stopped" if entry.status == "aborted" else entry.status


def doing(dispatcher: Dispatcher) -> str:
    """What the step that is under way is doing now, in words, such as "waiting for you" or "paused at rest"."""
    entry, activity = dispatcher.current, dispatcher.activity
    assert entry
    if activity and activity.stopping:
        return "stopping…"
    if dispatcher.prompt:
        return "waiting for you, at rest" if entry.moves_probes else "waiting for you"
    if activity is None:
        return f"at rest, {_rounded(dispatcher.wait_ends - time.monotonic())} left"
    if activity.paused:
        return _paused(activity)
    if isinstance(activity, BatchActivity):
        return _doing_in_batch(activity)
    if not (run := activity.run):
        return "under way…"
    if run.status != "running":  # its process is still closing the file
        return run.status
    if waiting := describe_waiting(run):
        return waiting
    if activity.is_connection or entry.is_by_hand:
        levels = describe_levels(run, held_now(run))
        if entry.is_by_hand:
            return f"holding {levels}" if levels else "in a shot" if in_shot(run) else "at rest"
        return "in a shot" if in_shot(run) else f"holding {levels}" if levels else "between shots"
    if entry.kind == "own" and not activity.progress:  # it need not report any
        return "under way…"
    left, bound = activity.seconds_left, " at most" if run.facts.get("planned", {}).get("search") else ""
    return f"{activity.progress:.0%}" + (f", {_rounded(left)} left{bound}" if left else "")


def _rounded(seconds: float) -> str:
    return format_duration(max(1, round(seconds)))


def _paused(activity: Activity) -> str:
    run = activity.run
    if run and in_shot(run):
        return "pausing after this shot…"
    # A paused simulation, whose time stands still, goes on holding its levels.
    levels = describe_levels(run, held_now(run)) if run else ""
    return f"paused, holding {levels}" if levels else "paused at rest"


def _doing_in_batch(batch: BatchActivity) -> str:
    if not batch.outcomes:
        return "under way…"
    if batch.point is None:
        return f"{batch.ended:,} of {len(batch.outcomes.points):,} done"
    point, count = batch.outcomes.points[batch.point], f"{batch.point + 1:,} of {len(batch.outcomes.points):,}"
    if batch.run and (waiting := describe_waiting(batch.run)):
        return f"{waiting} (run {count})"
    return (
        f"checking the contact of {point.device}"
        if batch.is_contact_check
        else f"measuring {point.label} (run {count})"
    )
