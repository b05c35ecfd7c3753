"""The levels of a whole run against time, from its plan, in a bounded number of points however long the run is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from labrc.bench.bench import Bench
from labrc.procedure.plan import Estimate, Part
from labrc.shot.sampled import Sampled
from labrc.shot.schedule import Floats, Levels

MOST_POINTS = 120_000  # of one terminal's line, shared among the parts of the plan
_MOST_SHOTS = 200  # the most shots of one part that are drawn one by one
_FEW_SHOTS = 10  # up to so many shots are thinned so that all can be drawn; more if each has its own level
_MOST_SAMPLES = 2_000_000  # a shot with more samples is not looked through, and is given by its extremes


@dataclass(frozen=True)
class Band:
    """A stretch of time in which only the range of a terminal's level is drawn.

    From `start` to `stop` seconds the terminal stays between `low` and `high`.

    is_open: whether the levels are left open by the plan, as in a search, and not just too many to draw.
    """

    terminal: str
    start: float
    stop: float
    low: float
    high: float
    is_open: bool


@dataclass
class Outline:
    """The levels of a run against time, with the parts of its plan one after another.

    A level is NaN where only a band is known.
    """

    time: Floats
    levels: dict[str, Floats]
    units: Mapping[str, str]
    bands: list[Band] = field(default_factory=list)
    is_thinned: bool = False  # whether only the lowest and highest of some neighbouring levels are kept


def outline_of_run(estimate: Estimate, bench: Bench) -> Outline:
    """The levels against time of the terminals that the run drives or holds.

    The wait for the environment is left out.
    """
    parts = [part for part in estimate.parts if part.seconds]
    pieces, start = list[Outline](), 0.0
    for part in parts:
        pieces.append(_outline_of_part(part, start, bench, estimate.units, max(MOST_POINTS // len(parts), 200)))
        start += part.seconds or 0.0
    return Outline(
        np.concatenate([[], *(piece.time for piece in pieces)]),
        {name: np.concatenate([[], *(piece.levels[name] for piece in pieces)]) for name in estimate.units},
        estimate.units,
        [band for piece in pieces for band in piece.bands],
        any(piece.is_thinned for piece in pieces),
    )


def _outline_of_part(part: Part, start: float, bench: Bench, units: Mapping[str, str], room: int) -> Outline:
    """The outline of one part of a plan, which begins at `start` seconds, in about `room` points.

    Its shots are drawn one by one if they are alike and few enough. Otherwise at most the first is drawn, and bands
    stand for the rest.
    """
    terminals, seconds = bench.limits(part.wiring).terminals, part.seconds or 0.0
    idle = {name: terminals[name].rest if name in terminals else np.nan for name in units} | bench.baseline
    if not part.shots:
        return Outline(np.array([start, start + seconds]), {name: np.full(2, idle[name]) for name in units}, units)
    time, shot, is_thinned = _one_shot(part, bench, idle, room)
    own = {name: (float(levels.min()), float(levels.max())) for name, levels in part.stimulus.levels.items()}
    left_open = {name for name, (low, high) in part.spans.items() if low < high and name not in part.stepped}
    are_alike = bool(np.isclose(seconds, part.shots * part.shot_seconds)) and not left_open
    drawn = part.shots if are_alike and part.shots <= _MOST_SHOTS and part.shots * len(time) <= room else 1
    if are_alike and drawn < part.shots <= (_MOST_SHOTS if part.stepped else _FEW_SHOTS):
        (time, shot, is_thinned), drawn = _one_shot(part, bench, idle, max(room // part.shots, 20)), part.shots
    if not len(time) or part.shot_seconds > seconds * (1 + 1e-9):
        drawn = 0
    stop, drawn_until = start + seconds, start + drawn * part.shot_seconds
    has_more = not np.isclose(drawn * part.shot_seconds, seconds)
    times = (start + part.shot_seconds * np.arange(drawn)[:, None] + time).ravel()
    outline = Outline(np.append(times, [drawn_until, stop] * has_more), {}, units, is_thinned=is_thinned)
    for name in units:
        low, high = part.spans.get(name, own.get(name, (idle[name],) * 2))
        low, high = min(low, own.get(name, (low,))[0]), max(high, own.get(name, (high,))[-1])
        if name in part.stepped:
            line = np.repeat(np.asarray(part.stepped[name][:drawn], float), len(time))
            if drawn:  # each shot begins and ends at the baseline
                line[:: len(time)] = line[len(time) - 1 :: len(time)] = idle[name]
        elif name in shot:
            line = np.tile(shot[name], drawn)
        else:  # a span of one level is a bias that is held beside the shot
            line = np.full(len(times), low if low == high else idle[name])
        outline.levels[name] = np.append(line, [low if low == high else np.nan] * 2 * has_more)
        if name in left_open or (has_more and low < high):
            begins = start if name in left_open else drawn_until
            outline.bands.append(Band(name, begins, stop, low, high, name in left_open))
    return outline


def _one_shot(part: Part, bench: Bench, idle: Levels, room: int) -> tuple[Floats, dict[str, Floats], bool]:
    """The times and levels of one shot of a part, and whether they were thinned to fit into `room` points.

    They are empty for samples that are too many to look through.
    """
    stimulus = part.stimulus
    if isinstance(stimulus, Sampled):
        if stimulus.varying and len(stimulus) > _MOST_SAMPLES:
            return np.empty(0), {}, False
        ramp = max(part.shot_seconds - stimulus.seconds, 0.0) / 2  # at each of its ends
        rows = np.arange(len(stimulus)) if stimulus.varying else np.array([0, len(stimulus) - 1])
        time = np.r_[0.0, ramp + rows / stimulus.rate, part.shot_seconds]
        columns = {name: np.asarray(stimulus.constants.get(name, each)) for name, each in stimulus.levels.items()}
        levels = {
            name: np.r_[idle[name], np.broadcast_to(each, len(rows)), idle[name]] for name, each in columns.items()
        }
    else:
        schedule = bench.limits(part.wiring).schedule(stimulus, bench.baseline)
        if 5 * len(schedule) <= room:
            time, path = schedule.path()
        else:
            time, path = np.column_stack([schedule.ends - schedule.hold, schedule.ends]).ravel(), None
        places = {name: schedule.driven.index(name) for name in stimulus.levels}
        levels = {n: np.repeat(schedule[n], 2) if path is None else path[:, place] for n, place in places.items()}
        if schedule.seconds:  # the instruments' own time is spread over the shot
            time = time * (part.shot_seconds / schedule.seconds)
        else:
            time = np.linspace(0.0, part.shot_seconds, len(time))
    if len(time) <= room:
        return time, levels, False
    starts = np.linspace(0, len(time), room // 4, endpoint=False).astype(int)
    ends = np.append(starts[1:], len(time)) - 1
    thinned = {}
    for name, values in levels.items():
        low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        extremes = np.where(values[starts] <= values[ends], [low, high], [high, low])
        thinned[name] = np.column_stack([values[starts], *extremes, values[ends]]).ravel()
    return np.column_stack([time[starts], time[starts], time[ends], time[ends]]).ravel(), thinned, True
