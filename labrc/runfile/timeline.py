"""What a recorded device went through, in order: its shots, and the levels that were held between them."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from labrc.common.text import format_quantity
from labrc.runfile.environment import waiting_in_words
from labrc.runfile.run import Run
from labrc.runfile.stored_shots import Event, Shot


@dataclass(frozen=True)
class Hold:
    """A move of the baseline to these levels. Terminals that are not named went to rest."""

    levels: Mapping[str, float]
    end: float | None  # bench seconds at the end of the ramp; None if the file does not say when it was
    ramp_seconds: float = 0.0  # as the slew limits give it


@dataclass(frozen=True)
class Waited:
    """A time that passed at the baseline, because the bench was asked to wait."""

    seconds: float
    end: float  # bench seconds


def iter_timeline(run: Run) -> Iterator[Shot | Hold | Waited | Event]:
    """Every shot, hold and wait as it really went, and the other events that lay between them.

    An interrupt, a trip or a failure takes the outputs to rest, which shows as a `Hold` of no levels.
    """
    held: Mapping[str, float] = {}
    wiring, clock, dropped = run.facts.get("wiring"), 0.0, False
    for entry in _in_order(run):
        if isinstance(entry, Event) and entry.kind == "rest":
            dropped = True  # a hold or a wait that it cut short is stored after it, so that comes first
            continue
        cut = isinstance(entry, Event) and "cut_by" in entry.details
        if dropped and held and not cut:
            held = {}
            yield Hold(held, None)
        dropped = False
        if isinstance(entry, Shot):
            if entry.baseline != held:
                held = entry.baseline
                yield Hold(held, entry.response.start)
            clock, cut = entry.end, not entry.complete
            yield entry
        elif entry.kind == "wait":
            start, clock = clock, entry.details["end"]
            yield Waited(
                min(entry.details["seconds"], max(clock - start, 0.0)) if cut else entry.details["seconds"], clock
            )
        elif entry.kind == "hold":
            clock = entry.details["end"]
            if not cut:
                before, held = held, entry.details["levels"]
                yield Hold(held, clock, _ramp_seconds(run.facts["wirings"][wiring], before, held))
        else:
            wiring = entry.details["wiring"] if entry.kind == "rewire" else wiring
            yield entry
        if cut and held:
            held = {}
            yield Hold(held, clock)


def _ramp_seconds(terminals: Mapping[str, Any], before: Mapping[str, float], after: Mapping[str, float]) -> float:
    moved = {name: terminals[name] for name in {**before, **after} if terminals[name]["slew"] != "step"}
    times = (abs(after.get(n, t["rest"]) - before.get(n, t["rest"])) / t["slew"] for n, t in moved.items())
    return float(max(times, default=0.0))


def _in_order(run: Run) -> Iterator[Shot | Event]:
    events = deque(event for event in run.iter_events() if event.kind not in ("notes", "load"))
    for shot in run.iter_shots():
        while events and events[0].shot <= shot.number:
            yield events.popleft()
        yield shot
    yield from events


def held_now(run: Run) -> dict[str, float]:
    """The levels that a run which is still going holds between its shots."""
    at_rest_for_the_operator = run.facts.get("prompt") or (
        run.facts.get("paused") and (run.facts.get("emulated") or not run.simulated)
    )
    if run.status != "running" or at_rest_for_the_operator:
        return {}
    events = run.table("events")
    kinds = events["kind"] if events.rows else np.empty(0, object)
    for row in np.flatnonzero((kinds == "hold") | (kinds == "rest"))[-1:].tolist():
        details = json.loads(events.read("json", row, row + 1)[0])
        return {} if "cut_by" in details else dict(details.get("levels", {}))
    return dict(run.facts.get("hold") or {})  # no hold is stored yet, but the outputs may be ramping to this one


def describe_waiting(run: Run) -> str:
    """What a run that is still going waits for in its environment, and how far that has got; "" if nothing."""
    if run.status != "running" or not (awaited := run.facts.get("waiting_for")):
        return ""
    logs = run.environment.items()
    return waiting_in_words(awaited, {name: (log.read("value", -1)[0], log.unit) for name, log in logs if log.rows})


def describe_levels(run: Run, levels: Mapping[str, float]) -> str:
    """Levels of a run's terminals with their units, as in `gate = 300 mV, top = 10 µA`."""
    terminals = {name: table for wiring in run.facts.get("wirings", {}).values() for name, table in wiring.items()}
    units = {name: "A" if terminals.get(name, {}).get("force") == "current" else "V" for name in levels}
    return ", ".join(f"{name} = {format_quantity(float(level), units[name])}" for name, level in levels.items())
