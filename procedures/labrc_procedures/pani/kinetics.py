"""The procedure `pani-kinetics`: how fast a polyaniline memristor switches, and where a neuron does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import BooleanParameter, FloatParameter, Parameter

import labrc
from labrc import Line, NumbersParameter, Plan, Refused, Response, Result, Stimulus, Table
from labrc.learning import Array, sigmoid
from labrc_procedures.pani.board import DEPRESS, POTENTIATE, READ, Board, BoardProcedure, Pulse, in_compliance
from labrc_procedures.pani.programmer import Programmer, Stuck, pulse_table

_ERASE = 200.0  # s: four time constants
_POINTS = 40  # in each curve against time
_TRAIN = {POTENTIATE: 800.0, DEPRESS: 160.0}  # s in all, for each pulse length
_NEURON_WEIGHT = 9.0  # over all its inputs: twice the paper's threshold


class Kinetics(BoardProcedure):
    """How fast one memristor is written and erased, with its time constants, and a neuron's transfer curve.

    These are Figs. 2c, 2d and 2a of Emelyanov et al. (2016). It overwrites the device, and the weights of neuron h1.
    On a bench with one source, that is the memristor, and there is no neuron to measure.
    """

    device = Parameter("Memristor", default="", description="The board's first, or the only one, if empty")
    rise = FloatParameter("Length of the potentiation curve", units="s", minimum=10, default=1200.0)
    fall = FloatParameter("Length of the depression curve", units="s", minimum=10, default=250.0)
    potentiation = NumbersParameter("Pulse lengths at +0.6 V", units="s", default="100,200,400")
    depression = NumbersParameter("Pulse lengths at -0.2 V", units="s", default="10,20,40")
    neuron = BooleanParameter("Measure the transfer curve of neuron h1", default=True, description="On a board")

    quick = {"potentiation": "200,400", "depression": "20,40"}
    curves = Table(pulse="", time="s", conductance="S", in_compliance="")
    changes = Table(pulse="", initial="S", change="S")
    transfer = Table(weighted_sum="", output="V")
    pulses = pulse_table()
    plots: tuple[Line, ...] = (
        Line(
            curves,
            "time",
            "conductance",
            "pulse",
            "Switching kinetics",
            style="both",
            marks="in_compliance",
            x_name="Time under the pulse",
            by_name="Level",
        ),
        Line(
            changes,
            "initial",
            "change",
            "pulse",
            "Change from one pulse",
            style="both",
            x_name="Conductance before the pulse",
            y_name="Change of conductance",
        ),
        Line(
            transfer,
            "weighted_sum",
            "output",
            title="Transfer curve of neuron h1",
            style="points",
            x_name="Weighted sum of the inputs",
            y_name="h1 output voltage",
        ),
    )
    results = (
        Result("verdict"),
        Result("tau_slow", "s", "Potentiation; the paper's mean is 400 s"),
        Result("tau_fast", "s", "Potentiation; the paper's mean is 40 s"),
        Result("tau_down", "s", "Depression; the paper's mean is 50 s"),
        Result("tau_errors", "s", "Standard errors of the three fits. One that the data do not fix is not reported"),
        Result("found_conductance", "S", "Before the first pulse overwrote it"),
        Result("g_min", "S", "The lowest conductance in the switching curves"),
        Result("g_max", "S", "The highest"),
        Result("threshold", about="Weighted sum at which the neuron is half on; the paper's is 4.5"),
        Result("width", about="Of its rising sigmoid; the paper's is 0.5"),
    )

    def plan(self) -> Plan:
        """Build the series of pulses, and plan them and, on a board, the measurement of the neuron."""
        board = self.board = Board(self.bench, self.read_time, or_single=True)
        self.with_neuron = self.neuron and not board.is_single
        self.name = board.known_device(self.device or board.devices[0], "device")
        if len(self.potentiation) != len(self.depression):
            raise Refused("Give as many pulse lengths for potentiation as for depression.", parameter="depression")
        for parameter in ("potentiation", "depression"):
            if min(getattr(self, parameter), default=1) < 1:
                raise Refused(f"The pulse lengths of {parameter} must be 1 s or more.", parameter=parameter)
        # Short steps first, so that the fast and the slow rise both get their share of the points.
        steps = np.diff(np.linspace(0, 1, _POINTS + 1) ** 2)
        self.series = [self.pulse_series((self.rise * steps).round(2) + 0.1, (self.fall * steps).round(2) + 0.1)]
        for up, down in zip(self.potentiation, self.depression, strict=True):
            counts = [int(np.clip(_TRAIN[level] / s, 2, 40)) for level, s in ((POTENTIATE, up), (DEPRESS, down))]
            self.series.append(self.pulse_series([up] * counts[0], [down] * counts[1]))
        plan = sum((Plan(self.stimulus(pulses)) for pulses in self.series), Plan(board.stimulus(read=[self.name])))
        self.plots = Kinetics.plots[: 2 + self.with_neuron]
        if self.with_neuron:
            self.fed = board.devices[: 2 * len(board.inputs)]
            write = board.stimulus([Pulse(self.fed[0], POTENTIATE, 15.0)], self.fed[:1])
            plan += Plan(board.stimulus(read=self.fed), 5) + Plan(board.examples(self.ramp()))
            plan += Plan(write, 16 * len(self.fed), spans=board.spans(self.fed), seconds=60.0 * len(board.inputs))
        return plan

    def defaults_taken(self) -> dict[str, Any]:
        return {"device": self.name}

    def pulse_series(self, up: Sequence[float] | Array, down: Sequence[float] | Array) -> list[Pulse]:
        """Pulses of the lengths `up` that potentiate, and then of the lengths `down` that depress.

        A long pulse that erases the device comes first, so that the series does not depend on what went before.
        """
        steps = [(DEPRESS, _ERASE), *((POTENTIATE, s) for s in up), *((DEPRESS, s) for s in down)]
        return [Pulse(self.name, level, float(seconds)) for level, seconds in steps]

    def stimulus(self, pulses: Sequence[Pulse]) -> Stimulus:
        levels, width = {self.name: [pulse.level for pulse in pulses]}, [pulse.seconds for pulse in pulses]
        return labrc.pulse_stream(levels, {self.name: READ}, width=width, gap=self.read_time, read=self.name)

    def ramp(self) -> Array:
        return np.tile(np.linspace(0, 1, 81)[:, None], len(self.board.inputs))

    def execute(self) -> None:
        """Measure and fit the switching curves, then the change from each pulse, and last the neuron."""
        self.in_series = True
        if np.isnan(found := self.board.play(read=[self.name])[0]):
            self.report(verdict=in_compliance([self.name]))
            return
        self.report(found_conductance=found)
        curve = self.series[0]
        levels, lengths = np.array([(pulse.level, pulse.seconds) for pulse in curve]).T
        rising, falling = levels == POTENTIATE, (levels == DEPRESS) & (np.arange(len(curve)) > 0)
        time = np.where(falling, np.cumsum(lengths * falling), np.cumsum(lengths * rising))
        response = self.bench.play(self.stimulus(curve), partial(self.record_curve, time, falling))
        conductance = response[self.name] / READ
        self.report(g_min=np.fmin.reduce(conductance), g_max=np.fmax.reduce(conductance))
        if np.isnan(conductance).any():
            self.report(verdict=in_compliance([self.name]))
            return
        # Neighbouring readings differ by little more than the noise.
        if conductance[_POINTS] - conductance[0] < 10 * np.median(np.abs(np.diff(conductance))):
            self.report(verdict=f"{self.name} does not respond to pulses. Check its contacts and its electrolyte.")
            return
        self.fit_curves(time, conductance, falling)
        for pulses in self.series[1:]:
            after = self.bench.play(self.stimulus(pulses))[self.name] / READ
            labels = [f"{pulse.level:+g} V, {pulse.seconds:g} s" for pulse in pulses[1:]]
            self.record(self.changes, pulse=labels, initial=after[:-1], change=np.diff(after))
        self.in_series = False
        self.report(verdict=self.measure_neuron() if self.with_neuron else "Measured.")

    def recover(self) -> None:
        """After a break, let a series of pulses begin again, which is safe since it erases the device first.

        Any other write may not be repeated.
        """
        if not self.in_series:
            super().recover()

    def record_curve(self, time: Array, falling: NDArray[np.bool_], piece: Response, rows: slice) -> None:
        labels = [f"{DEPRESS if down else POTENTIATE:+g} V" for down in falling[rows]]
        conductance, limited = piece.unclipped(self.name) / READ, piece.in_compliance[self.name]
        self.record(self.curves, pulse=labels, time=time[rows], conductance=conductance, in_compliance=limited)

    def fit_curves(self, time: Array, conductance: Array, falling: NDArray[np.bool_]) -> None:
        scaled = conductance / conductance.max()
        rise = _fit(_exponentials, time[~falling], scaled[~falling], [1, -0.7, self.rise / 3, -0.3, self.rise / 30])
        fall = _fit(_exponentials, time[falling], scaled[falling], [0, 1, self.fall / 5])
        taus = [*sorted([rise[2], rise[4]], reverse=True), fall[2]]
        named = dict(zip(("tau_slow", "tau_fast", "tau_down"), taus, strict=True))
        self.report(**{name: tau if error < tau else None for name, (tau, error) in named.items()})
        self.report(tau_errors={name: error for name, (_, error) in named.items()})

    def measure_neuron(self) -> str:
        """Write the weights of neuron h1, measure its transfer curve, and fit a sigmoid. Returns the verdict."""
        count = len(self.board.inputs)
        try:
            programmer = Programmer(self, self.fed, self.pulses, np.inf)
            for name in self.board.weights[:count]:
                programmer.write(programmer.pair(name), _NEURON_WEIGHT / count / self.feedback, 0.3 / self.feedback)
        except Stuck as stuck:
            return str(stuck)
        # The mean of several readings, since an error in the weights moves the whole curve.
        conductance = np.mean([self.board.play(read=self.fed) for _ in range(3)], axis=0)
        sums = self.ramp() @ (self.feedback * (conductance[0::2] - conductance[1::2]))
        output = self.board.apply(self.ramp())[:, 0]
        self.record(self.transfer, weighted_sum=sums, output=READ * output)
        if output.min() > 0.1 or output.max() < 0.9:
            return f"Neuron h1 did not switch for sums up to {sums[-1]:.1f}. Check feedback. {programmer.complaint()}"
        guess = [1.0, sums[np.argmin(np.abs(output - 0.5))], 0.5]
        _, threshold, width = _fit(lambda s, top, at, wide: top * sigmoid((s - at) / wide), sums, output, guess)
        self.report(threshold=threshold[0], width=width[0])
        return "Measured."


def _exponentials(time: Array, end: float, *terms: float) -> Array:
    """The paper's fitted form: `end` plus decaying exponentials. `terms` are amplitudes and time constants in turn."""
    return end + np.exp(-time[:, None] / np.abs(terms[1::2])) @ np.array(terms[0::2])


def _fit(model: Callable[..., Any], x: Array, y: Array, guess: Sequence[float]) -> list[tuple[float, float]]:
    """Fit the model, and return the size and the standard error of each parameter, or NaN if the fit fails.

    The noise is taken to grow with the reading.
    """
    from scipy.optimize import curve_fit

    try:
        found, covariance = curve_fit(model, x, y, guess, sigma=np.hypot(y, 0.05), maxfev=5000)
    except RuntimeError:
        return [(np.nan, np.nan)] * len(guess)
    return list(zip(np.abs(found).tolist(), np.sqrt(np.abs(np.diag(covariance))).tolist(), strict=True))
