"""The procedure `lock-in`: the amplitude and phase of the response to small sines. `tones` chooses the sines."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter

from labrc import (
    HeatMap,
    Line,
    Plan,
    Result,
    Table,
)
from labrc.analysis import Demodulated, Demodulator, is_near_mains, tone_collisions
from labrc.figures import reading_name
from labrc_procedures.sampled_at_bias import bias_labels, label
from labrc_procedures.tones import ENOUGH_SAMPLES_A_CYCLE, ToneProcedure, Tones

USUAL_REPEATS = 20
SIGNIFICANT = 5.0  # standard errors, above which a response is surely there
LAGGING_DEGREES = 15.0
MOST_SECOND, MOST_THIRD = 0.1, 0.01  # harmonics, as shares of the response. A third one of 1 % changes the gain by 3 %


class LockIn(ToneProcedure):
    """Measure amplitude and phase against frequency or bias, or the output's derivative to many terminals at once.

    Each of the `terminals` gets a small sine, its tone, on top of its level in `hold`. Several terminals get different
    frequencies at once, chosen so that no harmonic or mixing product falls on another tone. `gradient` is the in-phase
    response divided by the tone's amplitude (homodyne gradient extraction). A negative phase is a lag, and errors are
    one standard deviation. The results are those of the first shot, and the table `response` has every shot.
    """

    precision = FloatParameter(
        "Error at which averaging ends", minimum=0, default=0.015, description="As a share of the largest gain"
    )
    repeats = IntegerParameter(
        "Most shots to average", minimum=1, maximum=10_000, description="If not given 20, or 1 in a sweep"
    )

    rarely_set = ("precision", "repeats")
    optional = (*ToneProcedure.optional, "repeats")
    quick = {"frequencies": "100,200,400", "duration": 0.05}

    def plan_at_rate(self) -> Plan:
        self.choose_shots()
        self.most_shots = self.repeats or (USUAL_REPEATS if len(self.sweep) * len(self.biases) == 1 else 1)
        self.declare()
        ends = [self.biases[int(place(self.stepped))] for place in (np.argmin, np.argmax)][: len(self.biases)]
        shares = zip(ends, (len(self.biases) - len(ends) + 1, 1), strict=False)
        between = {self.biased: (min(self.stepped), max(self.stepped))} if len(self.biases) > 2 else {}
        search = self.most_shots > 1
        plans = [
            self.plan_shots(self.stimulus(tones, biases), biases, shots * self.most_shots, between, search=search)
            for biases, shots in shares
            for tones in self.sweep
        ]
        return sum(plans[1:], plans[0])

    def defaults_taken(self) -> dict[str, Any]:
        return super().defaults_taken() | {"repeats": self.most_shots}

    def declare(self) -> None:
        """Set the table, results and plots, which depend on what is swept."""
        unit, gain = self.unit, "" if self.unit == self.tone_unit else f"{self.unit}/{self.tone_unit}"
        self.columns = {
            **{"frequency": "Hz", "amplitude": unit, "amplitude_error": unit, "phase": "deg", "phase_error": "deg"},
            **dict.fromkeys(("gain", "gradient", "gradient_error", "quadrature"), gain),
            **dict.fromkeys(("second_harmonic", "third_harmonic"), unit),
        }
        self.response = table = Table(
            **{"curve": "", "terminal": "", "output": "", "bias": self.bench.terminals[self.biased].level_unit},
            **self.columns,
            **{"mean": unit, "flagged": ""},
        )
        about = {
            "amplitude": "Peak, at the tone's frequency",
            "phase": "Against the tone; negative is a lag",
            "gain": "The amplitude divided by the tone's",
            "gradient": "The in-phase part of the gain: the output's derivative, if the phase is near 0 or 180",
            "gradient_error": "From the noise. It is also the error of the gain",
        }
        self.shown = ["frequency", "amplitude", "phase", "gradient", "gradient_error"]
        if len(self.tone_terminals) * len(self.outputs) == 1:
            self.shown = [name for name in self.columns if name != "quadrature" and "harmonic" not in name]
        self.results = (
            Result("finding"),
            *(Result(name, self.columns[name], about.get(name, "")) for name in self.shown),
            Result("flagged", about="Readings that were clipped or in compliance. Their shot gives no figures"),
        )
        sweeps = len(self.sweep) > 1
        curves = len(self.tone_terminals) * len(self.outputs) * (len(self.biases) if sweeps else 1)
        line = partial(
            Line, table, by="curve" if curves > 1 else None, style="both", by_name="", errors_mean="standard error"
        )
        output = reading_name(self.outputs, unit)
        tone = reading_name(self.tone_terminals, self.tone_unit)
        derivative, bias = f"d({output}) / d({tone})", reading_name([self.biased], table.units["bias"])
        phase = partial(line, y="phase", title="Phase", errors="phase_error", y_name=f"Phase of the {output}")
        if sweeps:
            gain_name = f"{output} / {tone}"
            self.plots = (
                line(
                    "frequency", "gain", title="Gain", log_x=True, log_y=True, errors="gradient_error", y_name=gain_name
                ),
                phase("frequency", log_x=True),
            )
        elif len(self.biases) > 1:
            self.plots = (
                line("bias", "gradient", title="Derivative", errors="gradient_error", x_name=bias, y_name=derivative),
                phase("bias", style="points", x_name=bias),
            )
        else:
            names: dict[str, Any] = {
                "x_name": "Terminal with the tone",
                "y_name": "Terminal read",
                "z_name": derivative,
            }
            self.plots = (
                HeatMap(table, "terminal", "output", "gradient", "Derivative to each terminal", centre=0.0, **names),
                line(
                    "gradient",
                    "quadrature",
                    style="points",
                    errors="gradient_error",
                    x_name="Gain in phase",
                    y_name="Gain in quadrature",
                ),
            )

    def execute(self) -> None:
        """Measure each set of tones at each bias, and report the first shot's results and any warnings."""
        self.remarks: dict[str, None] = {}
        flagged, unit = 0, self.bench.terminals[self.biased].level_unit
        for level, biases, at in zip(self.stepped, self.biases, bias_labels(self.stepped, unit), strict=True):
            for tones in self.sweep:
                found, counts, flat = self.measure(tones, biases)
                rows = self.record_shot(tones, found, counts, level, at if len(self.sweep) > 1 else "")
                if biases is self.biases[0] and tones is self.sweep[0]:
                    self.report_rows(rows, self.shown)
                flagged += int(counts.sum())
                self.remarks |= dict.fromkeys(self.doubts(tones, found, counts, flat))
                self.report(
                    flagged=flagged,
                    finding=" ".join(self.remarks) or "The response is clear of the noise, with little distortion.",
                )

    def measure(self, tones: Tones, biases: dict[str, float]) -> tuple[Demodulated, Any, Any]:
        """Repeat one shot until it is precise enough.

        Gives the response at each tone, and for each output the count of flagged readings and whether it never varied.
        """
        demodulator, flagged = Demodulator(tones.hertz, tones.rate, tones.count), np.zeros(len(self.outputs), int)
        stimulus = self.stimulus(tones, biases)
        lowest, highest = np.full(len(self.outputs), np.inf), np.full(len(self.outputs), -np.inf)
        for _ in range(self.most_shots):
            response = self.play_at(stimulus, biases)
            for block in self.settled(response, tones.skipped):
                demodulator.add(block)
                flagged += np.isnan(block).sum(axis=0)
                lowest, highest = np.minimum(lowest, block.min(axis=0)), np.maximum(highest, block.max(axis=0))
            found, flat = demodulator.result(), lowest == highest
            found.phasor[:, flat], found.error[:, flat] = 0.0, np.nan  # such readings say nothing of their error
            if not self.is_too_noisy(found):
                break
        # A card that takes its inputs in turn reads each a little before or after the middle of its sample.
        read_at = np.array([response.notes.get("read_at", {}).get(name, 0.5) for name in self.outputs])
        late = tones.skipped + read_at - 0.5
        found.phasor[:] *= np.exp(-2j * np.pi * np.outer(tones.hertz, late) / tones.rate)
        return found, flagged, flat

    def is_too_noisy(self, found: Demodulated) -> bool:
        """Whether any error exceeds `precision` times its output's largest gain."""
        gains, errors = (each / self.amplitudes[:, None] for each in (np.abs(found.phasor), found.error))
        return bool((errors > self.precision * gains.max(axis=0)).any())

    def record_shot(self, tones: Tones, found: Demodulated, flagged: Any, bias: float, at: str) -> dict[str, Any]:
        """Record a row for each tone and output, and return the rows by their labels. `at` is the bias's label."""
        rows = {}
        for tone, place in np.ndindex(found.phasor.shape):
            phasor, error = complex(found.phasor[tone, place]), float(found.error[tone, place])
            terminal, output, drive = self.tone_terminals[tone], self.outputs[place], float(self.amplitudes[tone])
            pair = [name for name, among in ((terminal, self.tone_terminals), (output, self.outputs)) if len(among) > 1]
            curve = label(" to ".join(pair), at)
            rows[curve] = {
                "frequency": tones.hertz[tone],
                "amplitude": abs(phasor),
                "amplitude_error": error,
                "phase": float(np.angle(phasor, deg=True)) if phasor else math.nan,
                "phase_error": min(math.degrees(error / abs(phasor)), 180.0) if phasor else math.nan,
                "gain": abs(phasor) / drive,
                "gradient": phasor.real / drive,
                "gradient_error": error / drive,
                "quadrature": phasor.imag / drive,
                "second_harmonic": float(found.second_harmonic[tone, place]),
                "third_harmonic": float(found.third_harmonic[tone, place]),
            }
            where = {"curve": curve or output, "terminal": terminal, "output": output, "bias": bias}
            self.record(self.response, **where, **rows[curve], mean=found.mean[place], flagged=flagged[place])
        return rows

    def doubts(self, tones: Tones, found: Demodulated, flagged: Any, flat: Any) -> Iterable[str]:
        """Yield a warning for each thing that the user should know before trusting this shot."""
        size, seconds = np.nan_to_num(np.abs(found.phasor)), tones.count / tones.rate
        clear, largest = size > SIGNIFICANT * found.error, size.max(axis=0)
        if flagged.any():
            yield "Some shots clipped, and give no figures. Lower the bias, or the amplifier's gain."
        elif flat.any():
            names = ", ".join(name for name, is_flat in zip(self.outputs, flat, strict=True) if is_flat)
            yield (f"[{names}] " if len(self.outputs) > 1 else "") + self.flat_readings_finding()
        elif not clear.any():
            yield "In some shots nothing stands clear of the noise. Raise the amplitude or the duration."
        elif self.precision and self.is_too_noisy(found):
            yield f"Some errors are over {100 * self.precision:g} % of the largest gain. Average for longer."
        for harmonic, most in ((found.second_harmonic, MOST_SECOND), (found.third_harmonic, MOST_THIRD)):
            if (harmonic > np.maximum(most * largest, SIGNIFICANT * found.error)).any():
                yield "Some shots have strong harmonics. For a true derivative, lower the amplitude."
        lag = np.abs(found.phasor.imag) - 3 * found.error > math.sin(math.radians(LAGGING_DEGREES)) * largest
        if len(self.sweep) == 1 and (lag & clear).any():
            yield "The response is over 15 degrees out of phase, so this gradient is not the steady one."
        if tones.rate < ENOUGH_SAMPLES_A_CYCLE * max(tones.hertz) * (1 - 1e-9):
            yield (
                f"Some tones have under {ENOUGH_SAMPLES_A_CYCLE} samples a cycle. Their steps, and any filter in the "
                "card, then lower the amplitude and shift the phase by up to some degrees. Neither is corrected; a "
                "higher rate helps."
            )
        if any(is_near_mains(each, seconds) for each in tones.hertz):
            yield "A tone lies on a multiple of 50 or 60 Hz, where mains pickup would add to it."
        for tone, product in tone_collisions(tones.hertz, seconds, 3) if self.tones else ():
            yield f"The third-order product {product} falls on the tone of {self.tone_terminals[tone]}."
            break
