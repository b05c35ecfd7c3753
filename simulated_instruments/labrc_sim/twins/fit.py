"""Fitting a model to a history, and judging it on readings that it has not seen."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from labrc.common import format_count
from labrc.errors import Refused
from labrc_sim.twins.estimate import MISFIT, Estimate, Floats, Problem, Unknown, Values, loosened
from labrc_sim.twins.history import Mask
from labrc_sim.twins.model import Model

FEWEST_READINGS = 12
GOOD, POOR = 2.0, 0.1  # the error over the noise; and the error beyond the noise, over the readings' own spread
_CHANCE = 1e-4  # the probability that noise alone frees the further unknowns
_HOLD_OUT_EVERY = 5  # one shot in so many is held out


@dataclass(frozen=True)
class Parameter:
    """One fitted parameter, with its error."""

    unknown: Unknown
    value: float
    uncertainty: float  # one standard deviation
    pinned: bool
    fitted: bool  # or left at the model's default


@dataclass(frozen=True)
class Trial:
    """How a fit to the other readings predicts the held-out ones. The figures are RMS amperes."""

    held_out: Mask
    how: str
    predicted: Mapping[str, Floats]  # for every row
    error: float
    noise: float
    control: float  # the error of a straight line through the present voltages, which has no memory
    spread: float  # of all the readings about their mean

    @property
    def mostly_noise(self) -> bool:
        """Whether the noise is over half the readings' spread. Any model fits such readings."""
        return self.noise > self.spread / 2

    @property
    def verdict(self) -> str:
        beyond = np.sqrt(max(self.error**2 - self.noise**2, 0.0))
        if self.mostly_noise or (self.error > GOOD * self.noise and beyond > POOR * self.spread):
            return "poor"
        return "good" if self.error <= GOOD * self.noise else "fair"


@dataclass(frozen=True)
class Fit:
    """The fitted parameters of a model, and how well they predict the readings."""

    values: Values
    noise: float
    pulse_noise: float
    parameters: list[Parameter]
    trial: Trial


def fit_model(model: Model, on_progress: Callable[[float], None] = lambda _: None) -> Fit:
    """Fit a model to its history. It is judged on a fit to a part of the readings, and then fitted to them all."""
    history = model.history
    readings = {name: history.readings[name] for name in model.fitted}
    usable = np.logical_or.reduce([np.isfinite(y) for y in readings.values()])
    if (rows := np.count_nonzero(usable)) < FEWEST_READINGS:
        raise Refused(f"The run has {rows} readings that are not flagged, and a fit needs {FEWEST_READINGS}.")
    held_out, how = _hold_out(history.shot, usable)
    whole = Problem(model.simulate, readings, model.pulse_noise, model.device.floor)
    part = replace(whole, readings={name: np.where(held_out, np.nan, y) for name, y in readings.items()})
    first = _estimate(model, part)
    on_progress(0.5)
    trial = _judge(model, first, held_out, how)
    final = _estimate(model, whole, first)
    on_progress(0.9)
    free = {unknown.key for unknown in final.unknowns}
    # A default that was left alone is no more certain for that, so the uncertainties are those with all set free.
    everything = final.widened(loosened([*model.usual, *model.further], final.values))
    parameters, values = _parameters(everything, free), final.values
    if model.afterwards:
        others = {name: y for name, y in history.readings.items() if name not in readings}
        rest = Estimate(replace(whole, readings=others), model.afterwards, values).descend().refine(1)
        parameters, values = parameters + _parameters(rest, set(rest.values)), rest.values
    return Fit(values, final.noise, final.pulse_noise, parameters, trial)


def _hold_out(shot: NDArray[np.intp], usable: Mask) -> tuple[Mask, str]:
    """Choose the readings to hold out of the first fit, and describe the choice in words.

    They are every fifth shot. Of a shot that is too large a part of the run to be done without, they are only the end.
    """
    numbers, counts = np.unique(shot[usable], return_counts=True)
    large = counts * _HOLD_OUT_EVERY > counts.sum()
    whole = numbers[~large][_HOLD_OUT_EVERY - 1 :: _HOLD_OUT_EVERY]
    held_out = np.isin(shot, whole) & usable
    for number in numbers[large]:
        rows = np.flatnonzero(usable & (shot == number))
        held_out[rows[-max(len(rows) // 4, 1) :]] = True
    parts = {
        f"{len(whole)} of {len(numbers)} shots": len(whole),
        f"the last quarter of {format_count(large.sum(), 'long shot')}": large.any(),
    }
    return held_out, ", and ".join(part for part, some in parts.items() if some)


def _estimate(model: Model, problem: Problem, earlier: Estimate | None = None) -> Estimate:
    """Fit as few unknowns as explain the readings. One that is free and not needed spoils what the twin predicts."""
    everything = [*model.usual, *model.further]
    if earlier and len(earlier.unknowns) == len(everything):
        return Estimate(problem, earlier.unknowns, earlier.values).refine(3)
    plain = Estimate(problem, model.usual, earlier.values if earlier else {})
    plain = (plain if earlier else plain.descend()).refine()
    typical = max(abs(unknown.place(plain.values[unknown.key])) for unknown in model.usual) < 4
    unlike = plain.roughness > MISFIT or not typical
    if not unlike and plain.gain(model.further) < chdtri(len(model.further), _CHANCE):
        return plain
    starts = [plain.values, *(model.guesses() if unlike else ())]
    tries = [Estimate(problem, loosened(everything, start), start).descend(15) for start in starts]
    return min(tries, key=lambda estimate: estimate.cost).descend().refine(3)


def _judge(model: Model, estimate: Estimate, held_out: Mask, how: str) -> Trial:
    """Compare the fit's error on the held-out readings with the noise, and with that of a straight line."""
    history = model.history
    predicted, scatter = model.simulate(estimate.values, 0.0, 0), estimate.spread()
    errors, noises, controls, spreads = [], [], [], []
    for name in model.fitted:
        y = history.readings[name]
        seen, unseen = np.isfinite(y) & ~held_out, np.isfinite(y) & held_out
        if not seen.any():  # a memristor that only a held-out shot read
            continue
        inputs = [name] if len(model.fitted) > 1 else history.varied
        volts = np.column_stack([np.ones(len(y)), *(history.levels[key][history.measured] for key in inputs)])
        volts = volts[:, np.isfinite(volts).all(axis=0)]
        errors.append((predicted[name] - y)[unseen])
        noises.append(scatter[name][unseen])
        controls.append(volts[unseen] @ np.linalg.lstsq(volts[seen], y[seen])[0] - y[unseen])
        spreads.append(y[seen | unseen])
    error, noise, control = (
        float(np.sqrt(np.mean(np.concatenate(parts) ** 2))) for parts in (errors, noises, controls)
    )
    fitted = {name: predicted[name] for name in model.fitted}
    return Trial(held_out, how, fitted, error, noise, control, float(np.concatenate(spreads).std()))


def _parameters(estimate: Estimate, free: set[tuple[str, str]]) -> list[Parameter]:
    """Each unknown of an estimate, with its value and its uncertainty.

    One is pinned down if the data narrow its prior to a third, and to within 30 % if it is a positive one.
    """
    parameters = []
    for unknown, share in zip(estimate.unknowns, estimate.deviations().tolist(), strict=True):
        value, deviation = estimate.values[unknown.key], share * unknown.width
        pinned = share < 1 / 3 and (bool(unknown.bounds) or deviation < 0.3)
        uncertainty = deviation if unknown.bounds else deviation * value
        parameters.append(Parameter(unknown, value, uncertainty, pinned, unknown.key in free))
    return parameters
