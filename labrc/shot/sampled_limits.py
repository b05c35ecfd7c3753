"""The limits as they apply to a sampled stimulus. They are judged on what its first pass has found."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from labrc.errors import Refused
from labrc.shot.sampled import Sampled, check_sampled_size
from labrc.shot.samples import Samples
from labrc.shot.schedule import Schedule
from labrc.shot.stimulus import Sense, Stimulus, check_size
from labrc.shot.terminal import Terminal

_ROUNDING = 1e-9
_STEP_ROUNDING = 2.0**-23  # of the largest level: what float32 adds to a step between two samples


class TooSteep(Refused):
    """The refusal of samples that break a slew limit, in the step that leads to the sample numbered `sample`."""

    sample = 0


def envelope(
    stimulus: Sampled, terminals: Mapping[str, Terminal], check_level: Callable[[str, float], float]
) -> Stimulus:
    """A stimulus of four steps that outlines the samples: the first, the two extremes, and the last.

    It reaches all the levels that the samples do, so the limits can check it in their place.
    """
    levels = {}
    for name in stimulus.levels:
        survey = stimulus.survey(name)
        extremes = sorted((survey.low, survey.high), key=lambda found: -abs(found[0] - terminals[name].rest))
        for level, sample in extremes if name in stimulus.varying else ():
            try:
                check_level(name, level)
            except Refused as error:
                raise Refused(f"At sample {sample:,}, {error}") from None
        levels[name] = [survey.first, extremes[0][0], extremes[1][0], survey.last]
    routed = {terminals[name].route: name for name, each in levels.items() if each[1] != terminals[name].rest}
    if len(routed.keys() - {None}) > 1:
        names = " and ".join(repr(name) for route, name in routed.items() if route is not None)
        raise Refused(f"The commutator stays on one route while samples play, so drive {names} in separate shots.")
    steps = Stimulus(
        levels, 0.0, stimulus.read, [False, True, False, False], sense=stimulus.sense, until=stimulus.until
    )
    steps.units = stimulus.units
    return steps


def with_samples(outline: Schedule, stimulus: Sampled) -> Schedule:
    """The schedule of a sampled stimulus, from that of its `envelope`; or `Refused`."""
    terminals, rate = outline.terminals, stimulus.rate
    for name in stimulus.varying:
        _check_slew(stimulus, name, terminals[name])
    # Terminals with a trip are sampled too, if they are on an instrument that has a part in the shot anyway.
    asked = [*stimulus.read, *(condition.terminal for condition in stimulus.until)]
    used = {terminals[name].reader for name in asked} | {terminals[name].instrument for name in outline.moving}
    read = tuple(dict.fromkeys([*asked, *(name for name in outline.watched if terminals[name].reader in used)]))
    check_sampled_size(len(stimulus), len(stimulus.varying) + sum(terminals[name].width for name in read))
    lead_in, lead_out = (math.ceil(seconds * rate * (1 - _ROUNDING)) for seconds in outline.edge[[0, -1]].tolist())
    driven = {name: terminals[name] for name in outline.driven}
    playing = np.arange(len(outline)) == 1
    return replace(
        outline,
        samples=Samples(stimulus, driven, outline.baseline, outline.levels[0], outline.levels[-2], lead_in, lead_out),
        edge=np.array([lead_in, 0, 0, 0, lead_out]) / rate,
        hold=playing * stimulus.seconds,
        exact=playing,
        measured=playing & bool(read),
        read=read,
        sense={name: _sense(name, sense, stimulus) for name, sense in outline.sense.items()},
    )


def as_steps(track: Schedule) -> Schedule:
    """A sampled track as an ordinary one, with a row for each sample, for an instrument that plays lists."""
    samples = track.samples
    assert samples, "it is a sampled track"
    check_size(samples.count)
    playing, edge = np.arange(samples.count + 1) < samples.count, np.zeros(samples.count + 1)
    edge[0], edge[-1] = track.edge[0], track.edge[-1]
    return replace(
        track,
        samples=None,
        levels=np.vstack([samples.render(samples.lead_in, samples.lead_in + samples.count), track.baseline]),
        edge=edge,
        hold=playing / samples.rate,
        exact=playing,
        measured=playing & bool(track.read),
        split=np.zeros(len(edge), bool),
    )


def _check_slew(stimulus: Sampled, name: str, terminal: Terminal) -> None:
    survey, unit = stimulus.survey(name), terminal.level_unit
    (step, sample), largest = survey.step, max(abs(survey.low[0]), abs(survey.high[0]))
    allowed = terminal.rate / stimulus.rate
    if step > allowed + min(_STEP_ROUNDING * largest, 0.01 * allowed):
        refusal = TooSteep(
            f"Terminal {name!r} would move by {step:.4g} {unit} from sample {sample - 1:,} to the next, which at "
            f"{stimulus.rate:g} samples a second is {step * stimulus.rate:.4g} {unit}/s, and its slew allows "
            f"{terminal.rate:g} {unit}/s. Nothing is inserted between samples, so smooth the levels or scale them by "
            f"{_rounded_down(allowed / step):g}."
        )
        refusal.sample = sample
        raise refusal


def _rounded_down(share: float) -> float:
    unit = 10.0 ** (math.floor(math.log10(share)) - 1)
    return math.floor(share / unit) * unit


def _sense(name: str, sense: Sense, stimulus: Sampled) -> Sense:
    """A terminal's settings in a sampled shot: no settling, and integration for at most one sample's time.

    The bench file's times are meant for steps, and are cut down. If the stimulus asks for more, it is refused.
    """
    asked, period = stimulus.sense.get(name, Sense()), 1 / stimulus.rate
    if asked.settle or (asked.integration or 0.0) > period * (1 + _ROUNDING):
        raise Refused(
            f"A sampled shot reads terminal {name!r} every {period:.4g} s, so it can neither settle nor integrate for "
            "longer. Leave those out of `sense`, or play steps."
        )
    return replace(sense, settle=0.0, integration=min(sense.integration or 0.0, period))
