"""The bench as a plain function of arrays, for a fitness function or an optimiser of your own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from labrc.bench.bench import Bench
from labrc.errors import DeviceChanged, Refused, unknown
from labrc.shot.builders import plateaus
from labrc.shot.response import Response
from labrc.shot.stimulus import MAX_STEPS, Stimulus
from labrc.tuning.reference import DriftReference
from labrc.tuning.shuffling import Array, shuffled

SHOT_READINGS = 1500  # about 10 s on a DNPU's usual bench, so that reference shots get their turn
MOST_READINGS = 20_000_000  # of one call: more than a day at 5 ms each
Names = str | Iterable[str]


class DeviceFunction:
    """A device with no memory, as the function `currents = device(x, controls)`.

    A call is played in as few shots as it can be, with its points in a random order, and the bench checks and records
    them as any others. The first call measures the noise. From then on a reference shot is repeated every
    `reference_interval` bench seconds, and `DeviceChanged` is raised if it is off by more than `tolerance`.

    inputs:        the terminals that take the columns of `x`.
    outputs:       the terminals that are read. One name by itself gives results with no axis for the outputs.
    controls:      the terminals that take the columns of `controls`. By default they are all other voltage sources of
                   the inputs' device that are not held.
    ranges:        for some terminals, a narrower range than the bench file's. The reference shots keep to it too.
    clipped:       what a reading that clipped or was in compliance gives: "nan", or "rail" for what the meter showed.
    shot_readings: a longer call is cut into shots of so many readings. None plays each call as one shot.
    seed:          of the order of the points; a number or a NumPy generator.
    reference:     a `DriftReference` to use, such as a procedure's own. `reference_interval=None` plays none at all.
    """

    def __init__(
        self,
        bench: Bench,
        inputs: Names,
        outputs: Names,
        controls: Names | None = None,
        *,
        ranges: Mapping[str, tuple[float, float]] | None = None,
        clipped: str = "nan",
        reference_interval: float | None = 10.0,
        tolerance: float = 0.2,
        shot_readings: int | None = SHOT_READINGS,
        seed: int | np.random.Generator = 0,
        reference: DriftReference | None = None,
    ) -> None:
        if clipped not in ("nan", "rail"):
            raise unknown("value of `clipped`", clipped, ("nan", "rail"))
        if not (tolerance >= 0 and (reference_interval or 0) >= 0 and (shot_readings is None or shot_readings >= 1)):
            raise Refused("tolerance and reference_interval cannot be negative, and shot_readings is at least 1.")
        self.bench, self.clipped, self.rng = bench, clipped, np.random.default_rng(seed)
        self.inputs, self.outputs = as_names(inputs), as_names(outputs)
        self._one_output = isinstance(outputs, str) and len(self.outputs) == 1
        self.controls = other_sources(bench, self.inputs, self.outputs) if controls is None else as_names(controls)
        self.spans = _checked_spans(bench, self.inputs + self.controls, self.outputs, ranges or {})
        self.shot_readings = min(int(shot_readings or MAX_STEPS), MAX_STEPS)
        self.reference = reference
        if reference is None and reference_interval is not None:
            self.reference = DriftReference(
                bench, self.spans, self.outputs, interval=reference_interval, tolerance=tolerance, within_spans=True
            )
        self.flagged = 0  # readings in which every output clipped or was in compliance
        self._own_readings = 0

    @property
    def bounds(self) -> Array:
        """The lowest and the highest level of each control, as (controls, 2). scipy.optimize takes it as it is."""
        return np.reshape([self.spans[name] for name in self.controls], (-1, 2))

    @property
    def rest(self) -> Array:
        """The controls of a device that is not tuned."""
        return np.clip([self.bench.terminals[name].rest for name in self.controls], *self.bounds.T)

    @property
    def readings(self) -> int:
        """How many readings have been taken of each output, with those of the reference shots."""
        return self._own_readings + (self.reference.readings if self.reference else 0)

    @property
    def drift(self) -> list[dict[str, Any]]:
        """For each reference shot, its time and the largest change since the first. `pandas.DataFrame` takes it."""
        return list(self.reference.history) if self.reference else []

    def use_as_inputs(self, inputs: Names) -> None:
        """Let these of its inputs and controls be the inputs, and the others the controls."""
        inputs = as_names(inputs)
        for name in set(inputs) - self.spans.keys():
            raise unknown("input or control", name, self.spans)
        self.inputs, self.controls = (
            inputs,
            tuple(name for name in self.bench.terminals if name in self.spans and name not in inputs),
        )
        self.spans = {name: self.spans[name] for name in self.inputs + self.controls}

    def input_levels(self, x: ArrayLike) -> Array:
        """Points between -1 and 1, moved onto the range of each input."""
        points = _as_rows(x, self.inputs, "x")
        if (np.abs(points) > 1 + 1e-9).any():
            raise Refused(f"These points reach {np.abs(points).max():g}. Scale them to lie between -1 and 1.")
        return self.onto_ranges(points, self.inputs)

    def onto_ranges(self, scaled: Array, names: Iterable[str]) -> Array:
        """Columns between -1 and 1, moved onto the ranges of these terminals."""
        low, high = np.reshape([self.spans[name] for name in names], (-1, 2)).T
        return np.clip((high + low) / 2 + (high - low) / 2 * scaled, low, high)

    def __call__(self, x: ArrayLike, controls: ArrayLike | Mapping[str, float] | None = None) -> Array:
        """Measure every row of `x`, which is (points, inputs) in volts, at each setting of the controls.

        `controls` is one setting, as a row or by name, or (settings, controls) for a whole population. With none they
        rest. The result is (points, outputs), or (settings, points, outputs). A pandas table or row that is labelled
        with terminals is matched by name.
        """
        points = _as_rows(x, self.inputs, "x")
        if not hasattr(controls, "columns") and (named := pandas_names(controls)):
            controls = dict(zip(named, in_order(controls, named, "controls"), strict=True))
        if isinstance(controls, Mapping):
            for name in controls.keys() - set(self.controls):
                raise unknown("control", name, self.controls)
            controls = [controls.get(name, rest) for name, rest in zip(self.controls, self.rest, strict=True)]
        given = self.rest if controls is None else controls
        settings = _as_rows(given, self.controls, "controls", flat_is_a_row=True)
        _refuse_too_many(len(settings) * len(points))
        order = shuffled(len(settings), len(points), self.rng)
        levels = np.hstack([points[order.ravel()], np.repeat(settings, len(points), axis=0)])
        readings = np.empty((len(settings), len(points), len(self.outputs)))
        readings[np.arange(len(settings))[:, None], order] = self._play(levels).reshape(readings.shape)
        readings = readings if np.ndim(given) == 2 else readings[0]
        return readings[..., 0] if self._one_output else readings

    def measure(self, levels: ArrayLike) -> Array:
        """Measure rows that each have their own controls: (rows, inputs + controls) gives (rows, outputs)."""
        rows = _as_rows(levels, self.inputs + self.controls, "levels")
        _refuse_too_many(len(rows))
        order, readings = self.rng.permutation(len(rows)), np.empty((len(rows), len(self.outputs)))
        readings[order] = self._play(rows[order])
        return readings[:, 0] if self._one_output else readings

    def noise(self, readings: ArrayLike) -> Array:
        """The standard deviation of each of these readings, which are shaped as a call gives them."""
        noise, values = self.started_reference().noise, np.asarray(readings, float)
        return noise(values[..., None])[..., 0] if self._one_output else noise(values)

    def check_reference(self, *, always: bool = True) -> None:
        """Play the reference shot now, as before reporting a result. It raises `DeviceChanged` if the device has.

        With `always=False` it is left out if the last shot was one, however long the bench has stood idle since.
        """
        was_started = self.reference is not None and self.reference.started  # if not, starting it plays one
        with self._resting_if_changed():
            self.started_reference().check(always=always and was_started)

    def stimulus(self, levels: Array) -> Stimulus:
        """The shot for rows of (inputs + controls), as for `bench.check` or a `Plan`."""
        return plateaus(dict(zip(self.spans, levels.T, strict=True)), read=self.outputs, split=True)

    def play(self, stimulus: Stimulus) -> Response:
        """Play any shot, with the reference shots that are due before and after it."""
        with self._resting_if_changed():
            return (self.started_reference() if self.reference else self.bench).play(stimulus)

    @contextmanager
    def _resting_if_changed(self) -> Iterator[None]:
        """Give up the held levels too if the block raises `DeviceChanged`, since the device may be warming up."""
        try:
            yield
        except DeviceChanged:
            if self.bench.baseline.keys() - self.bench.held_for_the_run.keys():
                self.bench.rest()
            raise

    def started_reference(self) -> DriftReference:
        """Its `DriftReference`, which first measures the noise if it has not yet done so."""
        if self.reference is None:
            raise Refused("Noise and drift come from the reference shots, and reference_interval=None plays none.")
        if not self.reference.started:
            self.reference.start()
        return self.reference

    def _play(self, levels: Array) -> Array:
        """Play rows of levels in one or more shots, and return their readings.

        All the levels are checked before the first is applied.
        """
        for (name, (low, high)), column in zip(self.spans.items(), levels.T, strict=True):
            slack = 1e-6 * (high - low)  # a float32 or an optimiser's rounding may pass the end by this much
            if not low - slack <= column.min() <= column.max() <= high + slack:
                unit, worst = self.bench.terminals[name].level_unit, column[np.argmax(np.abs(2 * column - low - high))]
                raise Refused(
                    f"Terminal {name!r} would go to {worst:g} {unit}, and its range is {low:g} to {high:g} {unit}. "
                    + ("Scale x, as `input_levels` does." if name in self.inputs else "Keep the controls in `bounds`.")
                )
        levels = np.clip(levels, *np.transpose(list(self.spans.values())))
        parts = []
        for part in np.array_split(levels, -(-len(levels) // self.shot_readings)):
            response = self.play(self.stimulus(part))
            self._own_readings += len(part)
            parts.append(response.matrix(self.outputs))
            self.flagged += int(np.isnan(parts[-1]).all(axis=1).sum())
            if self.clipped == "rail":
                parts[-1] = np.column_stack([response.raw[name] for name in self.outputs])
        return np.concatenate(parts)


def as_names(names: Names) -> tuple[str, ...]:
    """A tuple of names, from one name, several with commas between them, or a list."""
    return tuple(name.strip() for name in names.split(",")) if isinstance(names, str) else tuple(names)


def pandas_names(values: Any) -> tuple[str, ...]:
    """The columns of a DataFrame or the index of a Series, if they are names. Anything else has none."""
    labels = getattr(values, "columns", getattr(values, "index", ())) if hasattr(values, "iloc") else ()
    return tuple(labels) if all(isinstance(label, str) for label in labels) else ()


def in_order(values: Any, names: tuple[str, ...], what: str) -> Any:
    """A DataFrame's columns, or a Series' entries, in the order of `names`, which must be just the ones it has."""
    own = pandas_names(values)
    if sorted(own) != sorted(names) or (len(set(own)) < len(own) and own != names):
        raise Refused(
            f"The names in {what} are {', '.join(own)}, and should be {', '.join(names)}. Rename them, or give "
            f"{what}.to_numpy() to have them taken by position."
        )
    return values if own == names else values[list(names)]


def other_sources(bench: Bench, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> tuple[str, ...]:
    """The voltage sources that have no other role and are not held, on the device that these terminals belong to."""
    terminals, taken = bench.terminals, {*inputs, *outputs, *bench.baseline}
    devices = {terminals[name].device for name in (*inputs, *outputs) if name in terminals}
    free = [name for name in bench.driven if name not in taken and terminals[name].force == "voltage"]
    return tuple(name for name in free if terminals[name].device in devices)


def _checked_spans(
    bench: Bench, driven: tuple[str, ...], outputs: tuple[str, ...], ranges: Mapping[str, tuple[float, float]]
) -> dict[str, tuple[float, float]]:
    if not driven or not outputs:
        raise Refused("Name at least one terminal to drive and one to read, as in inputs=['e0', 'e6'], outputs='e3'.")
    for names in (driven, outputs):
        for name in [name for name in names if names.count(name) > 1]:
            raise Refused(f"Terminal {name!r} is named twice. Give each one role.")
    for name in ranges.keys() - set(driven):
        raise unknown("input or control for `ranges` named", name, driven)
    spans = {}
    for name in driven:
        low, high = (bench.limits().check_level(name, end) for end in ranges.get(name, bench.limits().span(name)))
        if low > high:
            raise Refused(f"The range of {name!r} runs from {low:g} down to {high:g}. Give its lower end first.")
        spans[name] = low, high
    bench.check(plateaus({name: bench.terminals[name].rest for name in driven}, read=outputs))
    for name in [name for name in outputs if bench.terminals[name].width != 1]:
        raise Refused(f"Terminal {name!r} gives a vector at each reading. Name outputs that give one number each.")
    return spans


def _as_rows(values: Any, names: tuple[str, ...], what: str, *, flat_is_a_row: bool = False) -> Array:
    """The values as a checked array with a column for each of `names`.

    A flat array is one row, unless there is one column and it holds the points.
    """
    if hasattr(values, "m_as"):  # NumPy would drop a Pint unit, and play 1 mV as 1 V
        raise Refused(f"Give {what} as plain numbers in volts, as in {what}.m_as('V').")
    if set(pandas_names(values)) & set(names):
        values = in_order(values, names, what)
    try:
        rows: Array = np.ma.filled(np.ma.asarray(values, float), np.nan)
    except (TypeError, ValueError):
        raise Refused(f"{what} must be a table of numbers, with a column for each of {', '.join(names)}.") from None
    if rows.ndim < 2:
        rows = rows.reshape(-1, 1) if len(names) == 1 and not flat_is_a_row else rows.reshape(1, -1)
    if rows.ndim != 2 or rows.shape[1] != len(names) or not len(rows):
        raise Refused(
            f"{what} has the shape {np.shape(values)}. Give one or more rows of {len(names)} numbers, for "
            f"{', '.join(names) or 'no terminal'}."
        )
    if not np.isfinite(rows).all():
        raise Refused(f"Row {np.argmin(np.isfinite(rows).all(axis=1))} of {what} holds NaN or infinity. Leave it out.")
    return rows


def _refuse_too_many(readings: int) -> None:
    if readings > MOST_READINGS:
        raise Refused(f"One call takes at most {MOST_READINGS:,} readings, and this needs {readings:,}. Ask for fewer.")
