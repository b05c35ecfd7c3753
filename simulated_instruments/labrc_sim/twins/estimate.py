"""Least squares for a device whose pulses do not all have the same effect.

A pulse that happened to be strong shifts every reading after it. Plain least squares would bend the parameters to
explain that, and be sure of them. So the model is run many times with its own pulse noise, and the residuals count for
less in the directions in which those runs scatter (generalised least squares). Each unknown also has a wide Gaussian
prior, which holds it where the data say nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, cho_factor, cho_solve
from scipy.optimize import least_squares

Floats = NDArray[np.float64]
Key = tuple[str, str]  # the terminal whose own value it is ("" for the whole device), and the setting
Values = Mapping[Key, float]
# The readings of each terminal, with so much pulse noise from this seed.
Simulate = Callable[[Values, float, int], Mapping[str, Floats]]

MISFIT = 1.5  # a `roughness` above this is more than noise gives, so the model does not fit
_RUNS = 40  # how many times the model is run with pulse noise
_STEP = 1e-5  # for derivatives, in widths of the prior
_WIDE = 2.0  # a factor of 7 either way
_LEAST_NOISE = 1e-4
_MAD_TO_SD = 1.4826


@dataclass(frozen=True)
class Unknown:
    """One parameter to be fitted, with its Gaussian prior.

    `width` is the standard deviation of the prior: of the logarithm, unless it has `bounds`.
    """

    setting: str
    unit: str
    centre: float
    width: float
    owner: str = ""
    bounds: tuple[float, float] | None = None

    @property
    def key(self) -> Key:
        return self.owner, self.setting

    def value(self, z: float) -> float:
        return self.centre + self.width * z if self.bounds else self.centre * float(np.exp(self.width * z))

    def place(self, value: float) -> float:
        """How many widths of the prior a value lies from its centre. This is the inverse of `value`."""
        return (value - self.centre if self.bounds else float(np.log(value / self.centre))) / self.width

    @property
    def limits(self) -> tuple[float, float]:
        return (self.place(self.bounds[0]), self.place(self.bounds[1])) if self.bounds else (-8.0, 8.0)


@dataclass(frozen=True)
class Problem:
    """The readings to fit, and the model that predicts them."""

    simulate: Simulate
    readings: Mapping[str, Floats]  # NaN takes no part
    pulse_noise: float | None  # the usual, from which it is estimated; None if it equals the read noise
    floor: float  # a reading smaller than this has the noise of one this large


class Estimate:
    """The fit of some unknowns, with the others at their `values`. Its residuals are in units of their noise."""

    def __init__(self, problem: Problem, unknowns: Sequence[Unknown], values: Values) -> None:
        self.problem, self.unknowns = problem, list(unknowns)
        self.values = {unknown.key: unknown.centre for unknown in unknowns} | dict(values)
        self._rows = {name: rows for name, y in problem.readings.items() if (rows := np.isfinite(y)).any()}
        self._owner = np.repeat(list(self._rows), [rows.sum() for rows in self._rows.values()])
        self._y = self._joined(problem.readings)
        self.noise, self.pulse_noise = 0.02, problem.pulse_noise or 0.0
        self._sigma = 0.05 * np.hypot(self._y, 0.1 * _rms(self._y) or problem.floor)
        self._scatter: dict[str, tuple[Floats, Floats]] = {}  # by terminal: its directions and their sizes
        self.cost = np.inf  # comparable between estimates that have only been through `descend`
        self.roughness = 1.0  # the residuals over their scatter from one reading to the next: 1 if they are noise

    def descend(self, steps: int = 30) -> Estimate:
        z, (low, high) = self._z, np.array([unknown.limits for unknown in self.unknowns]).T

        def residuals(z: Floats) -> Floats:
            return np.append(self._whitened((self._model(self._at(z)) - self._y) / self._sigma), z)

        def jacobian(z: Floats) -> Floats:
            return np.vstack([self._whitened(self._slopes(z)), np.eye(len(z))])

        found = least_squares(residuals, z.clip(low, high), jacobian, (low, high), max_nfev=steps, ftol=1e-4)
        self.values, self.cost = self._at(found.x), found.cost
        return self

    def refine(self, rounds: int = 2) -> Estimate:
        """Learn the noise from the residuals, and fit again with it."""
        for _ in range(rounds):
            self.learn_noise()
            self.descend()
        return self

    def widened(self, unknowns: Sequence[Unknown]) -> Estimate:
        """A new estimate of other unknowns, which starts at the same values and with the same noise."""
        other = Estimate(self.problem, unknowns, self.values)
        other.noise, other.pulse_noise, other.roughness = self.noise, self.pulse_noise, self.roughness
        other._sigma, other._scatter = self._sigma, self._scatter
        return other

    def gain(self, unknowns: Sequence[Unknown]) -> float:
        """By how much chi-squared would fall if these were free too, to first order."""
        both = self.widened([*self.unknowns, *unknowns])
        z = both._z
        slopes = both._whitened(both._slopes(z))
        pull = slopes.T @ both._whitened((self._model(self.values) - self._y) / self._sigma) + z
        return float(pull @ np.linalg.solve(slopes.T @ slopes + np.eye(len(z)), pull))

    def deviations(self) -> Floats:
        """The standard deviation of each unknown, as a share of its prior's: near 1 if the data say nothing of it."""
        # Residuals that are a smooth misfit and not noise hold fewer independent readings than they seem to.
        residuals = self._whitened((self._model(self.values) - self._y) / self._sigma)
        lagged = np.clip(residuals[1:] @ residuals[:-1] / (residuals @ residuals or 1.0), 0.0, 1 - 2 / len(residuals))
        slopes = self._whitened(self._slopes(self._z)) * np.sqrt((1 - lagged) / (1 + lagged))
        return np.sqrt(np.diag(np.linalg.inv(slopes.T @ slopes + np.eye(slopes.shape[1]))))

    def spread(self) -> dict[str, Floats]:
        """The standard deviation that read noise and pulse noise give each reading, also those that took no part."""
        mean, runs = self.problem.simulate(self.values, 0.0, 0), self._runs(self.pulse_noise)
        return {
            name: np.hypot(
                self.noise * np.hypot(mean[name], self.problem.floor), np.std([run[name] for run in runs], axis=0)
            )
            for name in self.problem.readings
        }

    def learn_noise(self) -> None:
        """Estimate the read noise and the pulse noise from the residuals, and weight the readings by them."""
        model = self._model(self.values)
        size = np.hypot(model, self.problem.floor)
        self.noise = _step_noise((self._y - model) / size)
        if not self._scatter:  # until the pulses' part is known, all that is not noise from row to row might be theirs
            self._sigma = max(self.noise, _LEAST_NOISE) * np.hypot(size, 0.01 * _rms(model))
        tried = self.problem.pulse_noise or min(max(self.noise, _LEAST_NOISE), 0.1)
        shifts = np.column_stack([self._joined(run) - model for run in self._runs(tried)]) / np.sqrt(_RUNS)
        self._find_scatter(shifts)
        self.pulse_noise = tried * (self._likeliest_scale(model) if self.problem.pulse_noise else 1.0)
        shifts *= self.pulse_noise / tried
        self._find_scatter(shifts)
        left = self._whitened(self._whitened((self._y - model) / self._sigma)) * self._sigma
        self.roughness = _rms(left / size) / max(_step_noise(left / size), _LEAST_NOISE)
        self._sigma = _likeliest_sigma(left, model, 0.5 if self.roughness > MISFIT else 1e-3)
        self._find_scatter(shifts)

    @property
    def _z(self) -> Floats:
        return np.array([unknown.place(self.values[unknown.key]) for unknown in self.unknowns])

    def _at(self, z: Floats) -> dict[Key, float]:
        return self.values | {
            unknown.key: unknown.value(x) for unknown, x in zip(self.unknowns, z.tolist(), strict=True)
        }

    def _joined(self, readings: Mapping[str, Floats]) -> Floats:
        return np.concatenate([readings[name][rows] for name, rows in self._rows.items()])

    def _model(self, values: Values) -> Floats:
        return self._joined(self.problem.simulate(values, 0.0, 0))

    def _runs(self, pulse_noise: float) -> list[Mapping[str, Floats]]:
        return [self.problem.simulate(self.values, pulse_noise, seed) for seed in range(_RUNS if pulse_noise else 1)]

    def _slopes(self, z: Floats) -> Floats:
        """The derivative of each reading, in units of its noise, by each unknown.

        A terminal's own value moves only its own readings, so one run serves that setting of every terminal.
        """
        base, slopes = self._model(self._at(z)), np.zeros((len(self._y), len(z)))
        steps = np.array([-_STEP if x + _STEP > u.limits[1] else _STEP for u, x in zip(self.unknowns, z, strict=True)])
        groups = [(bool(unknown.owner), unknown.setting) for unknown in self.unknowns]
        for group in dict.fromkeys(groups):
            members = np.array([other == group for other in groups])
            change = (self._model(self._at(z + steps * members)) - base) / self._sigma
            for column in np.flatnonzero(members):
                owner = self.unknowns[column].owner
                slopes[:, column] = change * (self._owner == owner if owner else 1.0) / steps[column]
        return slopes

    def _find_scatter(self, shifts: Floats) -> None:
        scaled = shifts / self._sigma[:, None]
        self._scatter = {
            name: np.linalg.svd(scaled[self._owner == name], full_matrices=False)[:2] for name in self._rows
        }

    def _whitened(self, values: Floats) -> Floats:
        values = values.copy()
        for name, (directions, sizes) in self._scatter.items():
            rows = self._owner == name
            values[rows] -= (directions * (1 - 1 / np.hypot(1, sizes))) @ (directions.T @ values[rows])
        return values

    def _likeliest_scale(self, model: Floats) -> float:
        """The likeliest factor on the pulse noise.

        It allows for what the unknowns could take up, and has a prior that is a factor of 2 wide.
        """
        z = self._z
        slopes = self._slopes(z)
        basis = np.hstack([slopes, block_diag(*(directions * sizes for directions, sizes in self._scatter.values()))])
        gram, pull = basis.T @ basis, basis.T @ ((self._y - model) / self._sigma + slopes @ z)

        def deviance(scale: float) -> float:
            weights = np.where(np.arange(len(gram)) < len(z), 1.0, scale)
            factor = cho_factor(gram * np.outer(weights, weights) + np.eye(len(gram)))
            explained = (pull * weights) @ cho_solve(factor, pull * weights)
            return float(2 * np.log(np.diag(factor[0])).sum() - explained + np.log2(scale) ** 2)

        return min(2 ** np.arange(-6, 1.6, 0.25), key=deviance)


def loosened(unknowns: Sequence[Unknown], values: Values) -> list[Unknown]:
    """The same unknowns, with priors about these values that are wide enough for a device of another make."""
    return [replace(u, centre=values.get(u.key, u.centre), width=u.width if u.bounds else _WIDE) for u in unknowns]


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _step_noise(residuals: Floats) -> float:
    """The noise from one reading to the next, which neither a slow misfit nor a few edges disturb."""
    return _MAD_TO_SD * float(np.median(np.abs(np.diff(residuals)))) / np.sqrt(2)


def _likeliest_sigma(residuals: Floats, model: Floats, least: float) -> Floats:
    """The likeliest noise of each reading, as a share of the reading and a constant in quadrature.

    The constant counts as a reading of at least `least` times the RMS reading. A model that cannot fit is given a large
    one, or it would give up the large currents for the sake of the small.
    """
    scale = _rms(model) or _rms(residuals) or 1.0
    shapes = [np.hypot(model, floor * scale) for floor in np.geomspace(least, 10, 17)]
    return min((max(_rms(residuals / shape), _LEAST_NOISE) * shape for shape in shapes), key=lambda s: np.log(s).sum())
