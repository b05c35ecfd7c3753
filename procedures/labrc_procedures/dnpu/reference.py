"""Reference shots: the same few points, measured again and again, tell the noise and whether the device has changed."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import FloatParameter

import labrc
from labrc import DeviceChanged, Line, NamesParameter, Plan, Refused, Response, Stimulus, Table
from labrc.learning import NoiseModel
from labrc_procedures.dnpu.electrodes import Electrodes, Names, best_electrodes, choose_electrodes

Array = NDArray[np.float64]

POINTS, AT_REST = 8, 2  # the points at rest show the noise floor
REPEATS = 2
BEYOND_NOISE = 3.5  # rms standard deviations over the points of one output, which noise alone does not reach


class ReferencedProcedure(labrc.Procedure):
    """A procedure that keeps an eye on its device.

    Add `plan_reference` to the plan and `drift_plot` to the plots. Call `start_reference` first and after rewiring,
    use `self.play` for `self.bench.play`, and call `check_reference` before reporting. `recover` comes with it.
    """

    exclude = NamesParameter(
        "Electrodes to leave out", default="", description="Such as dead ones. They get no role, and stay at rest"
    )
    reference_interval = FloatParameter(
        "Time between reference shots", units="s", minimum=0, default=10.0, description="0 puts one after every shot"
    )
    tolerance = FloatParameter(
        "Change that stops the run",
        minimum=0,
        default=0.2,
        description="As a share of an output's rms reference current",
    )

    default_bench = "sim-dnpu"
    made_for = "dnpu"
    drift = Table(time="s", output="", change="", noise="", tolerance="")  # of the output that has changed most
    drift_plot = Line(
        drift, "time", ("change", "noise", "tolerance"), title="Drift of the reference shot", style="both"
    )

    noise: NoiseModel  # of the outputs, from the first reference shot
    _checked = 0.0  # bench seconds at the end of the last reference shot
    _latest: tuple[Array, int] | None = None  # the mean readings of the last reference shot, and its repeats

    def choose_electrodes(self, inputs: Names, controls: int | None, outputs: Names = ()) -> Electrodes:
        """The roles in the present wiring, or `WrongWiring` if another suits better."""
        return choose_electrodes(self.bench, inputs, controls, outputs, exclude=self.exclude)

    def best_electrodes(self, inputs: Names, controls: int | None, outputs: Names = ()) -> Electrodes:
        """The roles in whichever wiring suits best."""
        return best_electrodes(self.bench, inputs, controls, outputs, exclude=self.exclude)

    def plan_reference(self, electrodes: Electrodes, seconds: float) -> Plan:
        """The reference shots of a run whose own shots take up to `seconds`."""
        later, wiring = _probe(electrodes, REPEATS)[0], electrodes.wiring
        shots = 1 + math.ceil(seconds / max(self.reference_interval, self.bench.check(later, wiring), 1e-3))
        return Plan(_probe(electrodes, _first_repeats(electrodes))[0], wiring=wiring) + Plan(
            later, shots, wiring=wiring
        )

    def start_reference(self, electrodes: Electrodes) -> int:
        """Measure the noise, and what later reference shots are held against. Gives the number of readings taken."""
        self._latest, self._watched = None, electrodes
        raw, unclipped = self._measure(_first_repeats(electrodes))
        self.noise = NoiseModel(unclipped)
        self._first = self._latest = raw.mean(axis=0), len(raw)
        self._judge(self._first[0])
        return len(raw) * POINTS

    def play(self, stimulus: Stimulus) -> Response:
        """Play a shot, and then a reference shot if one is due."""
        response = self.bench.play(stimulus)
        if self.bench.seconds - self._checked >= self.reference_interval:
            self.check_reference()
        return response

    def rewire(self, wiring: str) -> None:
        """Change the cables. The reference shot ends with the old wiring, so start another."""
        self._latest = None
        self.bench.rewire(wiring)

    def check_reference(self) -> None:
        """Play the reference shot, and raise `DeviceChanged` if an output is off by more than noise and tolerance."""
        if self.bench.seconds != self._checked:  # else it was the last shot
            self._latest = self._measure(REPEATS)[0].mean(axis=0), REPEATS
            self._judge(self._latest[0])

    def recover(self) -> None:
        """Repeat the last reference shot, and go on only if the device still answers as it did."""
        if self._latest is None:
            return
        change, _, deviations = self._compare(self._measure(REPEATS)[0].mean(axis=0), *self._latest)
        worst = np.argmax(deviations)
        finding = (
            f"Over the break, the reference currents of {self._watched.outputs[worst]} moved by {change[worst]:.1%}, "
            f"which is {deviations[worst]:.1f} times their noise."
        )
        if deviations[worst] > BEYOND_NOISE:
            if not self.seam.insist:
                raise Refused(f"{finding} Check the nitrogen and the cables, start a new run, or resume with --insist.")
            self._first = self._measure(_first_repeats(self._watched))[0].mean(axis=0), _first_repeats(self._watched)
        self.log(finding)

    def _judge(self, now: Array) -> None:
        change, noise, deviations = self._compare(now, *self._first)
        changed = (change > self.tolerance) & (deviations > BEYOND_NOISE)
        worst = np.argmax(change * changed if changed.any() else change - noise)
        before, self._checked, output = self._checked, self.bench.seconds, self._watched.outputs[worst]
        shares = {"change": change[worst], "noise": noise[worst], "tolerance": self.tolerance}
        self.record(self.drift, time=self._checked, output=output, **shares)
        if changed.any():
            raise DeviceChanged(
                f"The device has changed: at {self._checked:.1f} s the reference currents of "
                f"{output} are off by {change[worst]:.0%}, and the tolerance is "
                f"{self.tolerance:.0%}. They were still within it at {before:.1f} s. The outputs are at rest. "
                "Check the nitrogen level and the bond wires; `labrc resume` then goes on from that time.",
                sound_until=before,
            )

    def _measure(self, repeats: int) -> tuple[Array, Array]:
        """Readings as (repeats, points, outputs): as they came, and with NaN where clipped."""
        stimulus, order = _probe(self._watched, repeats)
        response, outputs = self.bench.play(stimulus), self._watched.outputs
        raw = np.column_stack([response.raw[name] for name in outputs])
        return in_order(raw, order), in_order(response.matrix(outputs), order)

    def _compare(self, now: Array, then: Array, repeats: int) -> tuple[Array, Array, Array]:
        """For each output: the rms change and its noise as shares of its current, and the change in deviations."""
        noise = self.noise(np.maximum(np.abs(now), np.abs(then))) * math.sqrt(1 / REPEATS + 1 / repeats)
        size = _rms(np.hypot(then, self.noise.floor))
        return _rms(now - then) / size, _rms(noise) / size, _rms((now - then) / noise)


def shuffled(sweeps: int, points: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """An order of the points for each sweep.

    In a fixed order, what a slow amplifier keeps of the point before would pass for something that the device computes.
    """
    return rng.permuted(np.tile(np.arange(points), (sweeps, 1)), axis=1)


def in_order(readings: Array, order: NDArray[np.intp]) -> Array:
    """The (readings, outputs) of shuffled sweeps as (sweeps, points, outputs)."""
    return np.take_along_axis(readings.reshape(*order.shape, -1), np.argsort(order, axis=1)[:, :, None], axis=1)


def _probe(electrodes: Electrodes, repeats: int) -> tuple[Stimulus, NDArray[np.intp]]:
    rng = np.random.default_rng(0)  # not the run's: a reference shot must not alter what the run does next
    low, high = np.transpose(list(electrodes.spans.values()))
    rest = np.array([electrodes.terminals[name].rest for name in electrodes.spans])
    levels = rest + 0.9 * (rng.uniform(low, high, (POINTS, len(low))) - rest)
    levels[:AT_REST] = rest
    order = shuffled(repeats, POINTS, rng)
    inputs, controls = np.split(levels[order.ravel()], [len(electrodes.inputs)], axis=1)
    return electrodes.stimulus(inputs, controls), order


def _first_repeats(electrodes: Electrodes) -> int:
    """Many outputs pool what they show of the noise, so they need fewer repeats."""
    return max(5, 16 // len(electrodes.outputs))


def _rms(values: Array) -> Array:
    return np.sqrt(np.mean(values**2, axis=0))
