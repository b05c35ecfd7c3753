"""Reference shots: the same few points, measured again and again, tell the noise and whether the device has changed."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.bench.bench import Bench
from labrc.errors import DeviceChanged, Refused
from labrc.learning.noise import NoiseModel
from labrc.procedure.plan import Plan
from labrc.shot.builders import plateaus
from labrc.shot.response import Response
from labrc.shot.stimulus import Stimulus
from labrc.tuning.shuffling import Array, in_order, shuffled

POINTS, AT_REST = 8, 2  # the points at rest show the noise floor
REPEATS = 2
BEYOND_NOISE = 3.5  # rms standard deviations over the points of one output, which noise alone does not reach


class DriftReference:
    """Measures a device's noise, and notices if the device changes, by repeating a reference shot.

    Call `start` first, play through `play`, and call `check` before reporting.

    spans:         the lowest and highest level of each driven terminal. The points lie between these and rest.
    within_spans:  keep the points within the spans, even where those leave out a terminal's rest level.
    interval:      bench seconds between reference shots.
    tolerance:     the change that raises `DeviceChanged`, as a share of an output's rms reference reading.
    first_repeats: how often the first reference shot repeats its points, to measure the noise.
    on_check:      is called with each new row of `history`, as keywords.
    """

    noise: NoiseModel  # of the outputs, from the first reference shot

    def __init__(
        self,
        bench: Bench,
        spans: Mapping[str, tuple[float, float]],
        outputs: Sequence[str],
        *,
        wiring: str | None = None,
        interval: float = 10.0,
        tolerance: float = 0.2,
        first_repeats: int | None = None,
        within_spans: bool = False,
        on_check: Callable[..., None] | None = None,
    ) -> None:
        self.bench, self.spans, self.outputs, self.wiring = bench, dict(spans), tuple(outputs), wiring or bench.wiring
        self.interval, self.tolerance, self._on_check = interval, tolerance, on_check
        self.within_spans = within_spans
        # Many outputs pool what they show of the noise, so they need fewer repeats.
        self.first_repeats = first_repeats or max(5, 16 // len(self.outputs))
        self.history: list[dict[str, Any]] = []  # for each reference shot, of the output that has changed most
        self.readings = 0  # how many the reference shots have taken of each output
        self._checked = 0.0  # bench seconds at the end of the last reference shot
        self._latest: tuple[Array, int] | None = None  # the mean readings of the last reference shot, and its repeats

    @property
    def started(self) -> bool:
        return self._latest is not None

    @property
    def rate(self) -> float:
        """How fast the readings have drifted, beyond their noise, as a share of themselves in each second."""
        first, last = self.history[0], self.history[-1]
        beyond = math.sqrt(max(last["change"] ** 2 - (1.5 * last["noise"]) ** 2, 0.0))
        return beyond / max(last["time"] - first["time"], 1e-3)

    def plan(self, seconds: float) -> Plan:
        """The reference shots of a run whose own shots take up to `seconds`."""
        first, later = self._probe(self.first_repeats)[0], self._probe(REPEATS)[0]
        shots = 1 + math.ceil(seconds / max(self.interval, self.bench.check(later, self.wiring), 1e-3))
        return Plan(first, wiring=self.wiring) + Plan(later, shots, wiring=self.wiring)

    def start(self) -> None:
        """Measure the noise, and what later reference shots are held against."""
        self._latest = None
        raw, unclipped = self._measure(self.first_repeats)
        self.noise = NoiseModel(unclipped)
        self._first = self._latest = raw.mean(axis=0), len(raw)
        self._judge(self._first[0])

    def play(self, stimulus: Stimulus) -> Response:
        """Play a shot, and then a reference shot if one is due."""
        response = self.bench.play(stimulus)
        if self.bench.seconds - self._checked >= self.interval:
            self.check()
        return response

    def check(self, *, always: bool = False) -> None:
        """Play the reference shot, and raise `DeviceChanged` if an output is off by more than noise and tolerance.

        If the last shot played was a reference shot, it is repeated only with `always`.
        """
        if always or self.bench.seconds != self._checked:
            self._latest = self._measure(REPEATS)[0].mean(axis=0), REPEATS
            self._judge(self._latest[0])

    def recover(self, insist: bool) -> str:
        """After a break, repeat the last reference shot, and say how far it has moved.

        A device that no longer answers as it did is refused. With `insist` it becomes the new reference.
        """
        assert self._latest is not None
        readings = self.readings
        change, _, deviations = self._compare(self._measure(REPEATS)[0].mean(axis=0), *self._latest)
        worst = np.argmax(deviations)
        finding = (
            f"Over the break, the reference currents of {self.outputs[worst]} moved by {change[worst]:.1%}, "
            f"which is {deviations[worst]:.1f} times their noise."
        )
        if deviations[worst] > BEYOND_NOISE:
            if not insist:
                raise Refused(f"{finding} Check the nitrogen and the cables, start a new run, or resume with --insist.")
            self._first = self._measure(self.first_repeats)[0].mean(axis=0), self.first_repeats
        self.readings = readings  # a search's budget must not depend on where it was broken off
        return finding

    def _judge(self, now: Array) -> None:
        change, noise, deviations = self._compare(now, *self._first)
        changed = (change > self.tolerance) & (deviations > BEYOND_NOISE)
        worst = np.argmax(change * changed if changed.any() else change - noise)
        before, self._checked, output = self._checked, self.bench.seconds, self.outputs[worst]
        shares = {"change": float(change[worst]), "noise": float(noise[worst]), "tolerance": self.tolerance}
        self.history.append({"time": self._checked, "output": output, **shares})
        if self._on_check:
            self._on_check(**self.history[-1])
        if changed.any():
            in_a_procedure = self.bench.session.planned is not None
            remedy = "`labrc resume` then goes on from that time" if in_a_procedure else "distrust all readings since"
            raise DeviceChanged(
                f"The device has changed: at {self._checked:.1f} s the reference currents of "
                f"{output} are off by {change[worst]:.0%}, and the tolerance is "
                f"{self.tolerance:.0%}. They were still within it at {before:.1f} s. The outputs are at rest. "
                f"Check the nitrogen level and the bond wires; {remedy}.",
                sound_until=before,
            )

    def _measure(self, repeats: int) -> tuple[Array, Array]:
        """Readings as (repeats, points, outputs): as they came, and with NaN where clipped."""
        stimulus, order = self._probe(repeats)
        response = self.bench.play(stimulus)
        self.readings += order.size
        raw = np.column_stack([response.raw[name] for name in self.outputs])
        return in_order(raw, order), in_order(response.matrix(self.outputs), order)

    def _compare(self, now: Array, then: Array, repeats: int) -> tuple[Array, Array, Array]:
        """For each output: the rms change and its noise as shares of its current, and the change in deviations."""
        noise = self.noise(np.maximum(np.abs(now), np.abs(then))) * math.sqrt(1 / REPEATS + 1 / repeats)
        size = _rms(np.hypot(then, self.noise.floor))
        return _rms(now - then) / size, _rms(noise) / size, _rms((now - then) / noise)

    def _probe(self, repeats: int) -> tuple[Stimulus, NDArray[np.intp]]:
        rng = np.random.default_rng(0)  # not the run's: a reference shot must not alter what the run does next
        low, high = np.transpose(list(self.spans.values()))
        rest = np.array([self.bench.limits(self.wiring).terminals[name].rest for name in self.spans])
        rest = np.clip(rest, low, high) if self.within_spans else rest
        levels = rest + 0.9 * (rng.uniform(low, high, (POINTS, len(low))) - rest)
        levels[:AT_REST] = rest
        order = shuffled(repeats, POINTS, rng)
        return plateaus(
            dict(zip(self.spans, levels[order.ravel()].T, strict=True)), read=self.outputs, split=True
        ), order


def _rms(values: Array) -> Array:
    return np.sqrt(np.mean(values**2, axis=0))
