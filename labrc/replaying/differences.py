"""How what a procedure asks for now differs from what the recording shows, in words."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from labrc.shot.sampled import Sampled, same_rate
from labrc.shot.signals import BLOCK, stretches
from labrc.shot.stimulus import Sense, Stimulus
from labrc.shot.terminal import Terminal

VOLTS = 1e-6  # levels this close are the same: far below a DAC step, and far above rounding
SHARE = 1e-6  # the same for durations, currents and limits, relative to their size


def different_stimulus(
    recorded: Stimulus, asked: Stimulus, terminals: Mapping[str, Terminal], with_compliance: bool = True
) -> str | None:
    """The first difference between a recorded stimulus and the one asked for now, in words. None if there is none.

    A recording of format 1 has no compliance for each step, so for one of those `with_compliance` is False.
    """
    for name in {**recorded.levels, **asked.levels}:
        if name not in asked.levels or name not in recorded.levels:
            return f"terminal {name!r} is driven {'now, and was not' if name in asked.levels else 'no longer'}"
    if isinstance(recorded, Sampled) or isinstance(asked, Sampled):
        clauses = _different_samples(recorded, asked, terminals)
    else:
        clauses = _different_steps(recorded, asked, terminals, with_compliance)
    if clauses:
        return "; ".join(clauses)
    if set(recorded.read) != set(asked.read):
        return f"it read {', '.join(recorded.read) or 'nothing'} and now reads {', '.join(asked.read) or 'nothing'}"
    old_until, new_until = ([condition.to_json() for condition in each.until] for each in (recorded, asked))
    if not _alike(old_until, new_until):
        return f"its conditions were {list(recorded.until)} and are now {list(asked.until)}"
    for name in {**recorded.sense, **asked.sense}:
        then, now = (asdict(stimulus.sense.get(name, Sense())) for stimulus in (recorded, asked))
        for key in then:
            uncompared = key == "compliance" and name in asked.compliance and not with_compliance
            if not (uncompared or _alike(then[key], now[key])):
                return f"the {key} of terminal {name!r} was {then[key]} and is now {now[key]}"
    return None


def _different_steps(
    recorded: Stimulus, asked: Stimulus, terminals: Mapping[str, Terminal], with_compliance: bool
) -> list[str]:
    """Clauses that name the first step at which two stimuli differ, and any change in the number of steps."""
    shared = min(len(recorded), len(asked))
    found: list[tuple[int, str]] = []

    def compare(what: str, old: np.ndarray, new: np.ndarray, unit: str, tolerance: float | None = None) -> None:
        old, new = old[:shared], new[:shared]
        differs = np.abs(old - new) > (SHARE * np.abs(old) if tolerance is None else tolerance)
        for step in np.flatnonzero(differs | (np.isnan(old) != np.isnan(new)))[:1]:
            found.append((step, f"at step {step}, {what} was {old[step]:.9g}{unit} and is now {new[step]:.9g}{unit}"))

    for name, levels in recorded.levels.items():
        compare(f"terminal {name!r}", levels, asked[name], f" {terminals[name].level_unit}", _near(terminals[name]))
    compare("the duration", recorded.duration, asked.duration, " s")
    compare("`measured`", recorded.measured.astype(int), asked.measured.astype(int), "", 0)
    for name in {**recorded.compliance, **asked.compliance} if with_compliance else ():
        old, new = (each.compliance.get(name, np.full(shared, np.nan)) for each in (recorded, asked))
        compare(f"the compliance of {name!r}", old, new, f" {terminals[name].compliance_unit}")
    clauses = [min(found, key=lambda entry: entry[0])[1]] if found else []
    if len(recorded) != len(asked):
        clauses.append(f"it had {len(recorded)} steps and now has {len(asked)}")
    return clauses


def _different_samples(recorded: Stimulus, asked: Stimulus, terminals: Mapping[str, Terminal]) -> list[str]:
    """A clause that names the first difference between two stimuli, of which at least one is sampled. Empty if none."""
    if not (isinstance(recorded, Sampled) and isinstance(asked, Sampled)):
        return [
            "it had samples and now has steps" if isinstance(recorded, Sampled) else "it had steps and now has samples"
        ]
    if not same_rate(recorded.rate, asked.rate):
        return [f"it had {recorded.rate:.12g} samples a second and now has {asked.rate:.12g}"]
    if len(recorded) != len(asked):
        return [f"it had {len(recorded):,} samples and now has {len(asked):,}"]
    for name in recorded.levels:
        constant, unit = name in recorded.constants and name in asked.constants, terminals[name].level_unit
        for first, stop in stretches(0, 1 if constant else len(recorded), 4 * BLOCK):
            old, new = recorded[name][first:stop], asked[name][first:stop]
            for row in np.flatnonzero(np.abs(old - new) > _near(terminals[name]))[:1]:
                change = f"was {old[row]:.9g} {unit} and is now {new[row]:.9g} {unit}"
                return [f"at sample {first + row:,}, terminal {name!r} {change}"]
    return []


def different_event(recorded: Mapping[str, Any], asked: Mapping[str, Any], terminals: Mapping[str, Terminal]) -> str:
    """The first difference in a hold, a wait, or a change of wiring or device, in words. "" if there is none."""
    for key, now in asked.items():
        then = recorded.get(key)
        if key == "levels" and then is not None and then.keys() == now.keys():
            same = all(abs(then[name] - now[name]) <= _near(terminals[name]) for name in now)
        else:
            same = _alike(then, now)
        if not same:
            return f"its {key} {'were' if key.endswith('s') else 'was'} {then}, and now {now}"
    return ""


def _near(terminal: Terminal) -> float:
    """How close two levels of this terminal have to be to count as the same."""
    return VOLTS if terminal.force == "voltage" else SHARE**2 * max(map(abs, terminal.span))


def _alike(then: Any, now: Any) -> bool:
    if isinstance(then, dict) and isinstance(now, dict):
        return then.keys() == now.keys() and all(_alike(then[key], now[key]) for key in then)
    if isinstance(then, list) and isinstance(now, list):
        return len(then) == len(now) and all(map(_alike, then, now))
    if isinstance(then, int | float) and isinstance(now, int | float) and float in (type(then), type(now)):
        return math.isclose(then, now, rel_tol=SHARE)
    return bool(then == now)
