"""Finding crossed gate and drain cables with levels too small to write: a channel conducts, and a gate does not."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from labrc import Response, Stimulus, Terminal

REMEDY = "Check the cables. If this gate does conduct more than the channel, give it probe = 0 in the bench file."
_LEAST_VOLTS, _MOST_VOLTS = 0.01, 0.1  # from rest
PAIRS, QUICK_PAIRS = 12, 6  # of readings on each terminal, one away from rest and one at rest
_RESOLUTION = 1e-5  # of a fixed range. A smaller current may read as none
_STANDARD_ERRORS = 5.0  # standard errors by which the gate's current must follow its level
_INSULATOR = 1e-8  # S. A sound gate may leak so much, and a channel that is off may conduct even less
_RATIO = 10.0  # how many times better than the drain the gate must conduct


def probe_levels(
    terminals: Mapping[str, Terminal], spans: Mapping[str, tuple[float, float]], pairs: int
) -> dict[str, NDArray[np.float64]]:
    """The levels of a probe in which each terminal in turn steps away from rest and back, `pairs` times.

    It steps in the direction in which the run takes it furthest.
    """
    levels = {}
    for turn, (name, terminal) in enumerate(terminals.items()):
        furthest = max((end - terminal.rest for end in spans.get(name, terminal.span)), key=abs)
        size = min(max(abs(furthest), _LEAST_VOLTS), terminal.probe or _MOST_VOLTS, _MOST_VOLTS)
        steps = np.full((len(terminals), pairs, 2), terminal.rest)
        steps[turn, :, 0] = np.clip(terminal.rest + np.copysign(size, furthest), *terminal.span)
        levels[name] = steps.ravel()
    return levels


def are_clearly_right(probe: Stimulus, response: Response, gate: str, drain: str) -> bool:
    """Whether a quick probe on fixed ranges clearly shows that the gate insulates, or conducts less than the drain.

    `crossing` needs the opposite of both, so the slow probe on automatic ranges could then find nothing.
    """
    if response.flags[gate].any() or response.flags[drain].any():
        return not response.flags[gate].any()
    through_gate, gate_error = _conductance(probe[gate], response.raw[gate])
    through_drain, drain_error = _conductance(probe[drain], response.raw[drain])
    if not (volts := np.ptp(probe[gate])):
        return False
    unseen = _RESOLUTION * (probe.sense[gate].range or np.inf) / volts
    most = through_gate + _STANDARD_ERRORS * gate_error + unseen
    return bool(most < _INSULATOR or most < through_drain - _STANDARD_ERRORS * drain_error)


def crossing(probe: Stimulus, response: Response, gate: str, drain: str) -> str:
    """The evidence that the two cables are crossed, as a sentence, or "" if there is none."""
    if response.flags[drain].any():  # then the drain certainly conducts
        return ""
    through_gate, gate_error = _conductance(probe[gate], response.raw[gate])
    through_drain, drain_error = _conductance(probe[drain], response.raw[drain])
    if response.flags[gate].any():
        evidence = f"A small probe takes terminal {gate!r} into compliance or out of range, and {drain!r} not"
    elif through_gate > max(_INSULATOR, _STANDARD_ERRORS * gate_error, _RATIO * (through_drain + 2 * drain_error)):
        evidence = f"Terminal {gate!r} conducts {through_gate:.2g} S, and {drain!r} only {through_drain:.2g} S"
    else:
        return ""
    return f"{evidence}, so the gate and drain cables are crossed, or the gate is shorted."


def _conductance(levels: NDArray[np.float64], currents: NDArray[np.float64]) -> tuple[float, float]:
    """The size of a terminal's conductance in a probe, and its standard error.

    The differences within pairs of readings cancel the meter's offset and drift.
    """
    volts, amperes = levels[::2] - levels[1::2], currents[::2] - currents[1::2]
    if not (moved := volts != 0).any():
        return np.nan, np.nan
    each = amperes[moved] / volts[moved]
    return float(abs(each.mean())), float(each.std(ddof=1) / np.sqrt(len(each)))
