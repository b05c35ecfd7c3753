"""The procedure `noise-spectrum`: the spectral density of a device's noise, and its fit."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from pymeasure.experiment import FloatParameter, Parameter

import labrc
from labrc import Line, NumbersParameter, Plan, Refused, Response, Result, Stimulus, Table
from labrc.analysis import MAINS_HERTZ, NoiseFit, SpectralLine, Spectrum, SpectrumAverager, find_lines, fit_noise
from labrc.common import VOLTS_OR_AMPERES, format_quantity
from labrc.figures import reading_name
from labrc_procedures.sampled_at_bias import SampledAtBias, bias_labels, label, refuse_too_many
from labrc_procedures.terminals import gentle_bias, to_drive

USUAL_RATE = 10e3
SEGMENTS = 8  # a recording is this many segments long, not counting their overlap, unless the resolution is given
SHORTEST_SEGMENT, LONGEST_SEGMENT = 128, 1 << 22  # samples
LONGEST_DEFAULT_SEGMENT = 1 << 18
FITTED_SHARE = 0.4  # of the rate. Above it an input's own filter sets in
BAND = 0.01  # the stored spectrum is averaged over bands of this share of their frequency
POOR_FIT = 2.0
DRIFT_EXPONENT = 3.5  # no noise falls so steeply. The fit goes up to 4
COARSEST_FOR_MAINS = 10.0  # Hz


class NoiseSpectrum(SampledAtBias):
    """Measure the spectral density of the noise at one or more biases: the 1/f exponent, white floor and mains lines.

    Each bias is one sampled shot. Densities are one-sided, and errors are one standard deviation. A part that the data
    do not show is reported as nan, and `finding` says so. With several biases or outputs each result has an entry for
    each, and the table `fits` a row. What is measured includes the noise of the amplifier and the card, so measure at
    zero bias too.
    """

    terminal = Parameter("Biased terminal", default="", description="The first source if empty")
    bias = NumbersParameter(
        "Biases",
        units=VOLTS_OR_AMPERES,
        default="",
        description="One spectrum at each. If empty, and nothing is held, 0.1 V or at most 1 µA from rest",
    )
    duration = FloatParameter("Recording at each bias", units="s", minimum=0, default=10.0)
    settle = FloatParameter("Wait at each bias", units="s", minimum=0, default=0.2)
    resolution = FloatParameter(
        "Frequency resolution",
        units="Hz",
        minimum=0,
        description="The spectrum starts at twice this. If not given, 8 divided by the duration",
    )
    fit_up_to = FloatParameter(
        "Highest frequency of the fit",
        units="Hz",
        minimum=0,
        description="If not given 0.4 of the rate, or less where the spectrum rolls off",
    )
    mains = FloatParameter("Mains frequency", units="Hz", minimum=1, description="If not given, 50 or 60 as found")

    rarely_set = ("settle", "resolution", "fit_up_to", "mains")
    optional = (*SampledAtBias.optional, "resolution", "fit_up_to", "mains")
    quick = {"bias": "0.1,0.5,0.9", "duration": 0.15, "settle": 0.02}

    def plan_at_rate(self) -> Plan:
        """Choose the biases, the rate and the length of a segment, and plan one shot at each bias."""
        refuse_too_many(len(self.bias), "bias")
        self.choose_biases()
        self.sample_rate = rate = self.choose_rate(USUAL_RATE, list(self.biases_in_shot(self.biases[0])))
        self.skipped, self.count = math.ceil(self.settle * rate), round(self.duration * rate)
        self.segment = self.segment_length()
        self.highest = min(self.fit_up_to, rate / 2) if self.fit_up_to is not None else FITTED_SHARE * rate
        if self.highest < (least := 16 * rate / self.segment):
            raise Refused(
                f"A fit up to {self.highest:.4g} Hz would have too few points. Give fit_up_to from {least:.4g} Hz up, "
                "or record for longer.",
                parameter="fit_up_to",
            )
        self.declare()
        plans = [self.plan_shots(self.stimulus(biases), biases, 1) for biases in self.biases]
        return sum(plans[1:], plans[0])

    def defaults_taken(self) -> dict[str, Any]:
        biased = [name for name in self.biases[0] if name not in self.hold]
        return {
            "terminal": biased or "none",
            "bias": self.stepped if biased else "none",
            "rate": self.sample_rate,
            "resolution": self.sample_rate / self.segment,
            "fit_up_to": f"{format_quantity(self.highest, 'Hz')} at most",
            "mains": "50 or 60 Hz, as found",
        }

    def choose_biases(self) -> None:
        """Set `biases`, with all the levels of each shot, and `stepped`, the level that tells them apart."""
        bench, self.stepped, self.bias_unit = self.bench, list(self.bias), "V"
        if not (self.bias or self.terminal) and (self.hold or bench.held_for_the_run or not bench.driven):
            self.choose_outputs(next(iter(self.hold), ""))
            self.stepped, self.biases = [math.nan], [dict(self.hold)]
            return
        name = self.terminal or next((each for each in bench.driven if each not in self.hold), to_drive(bench, ""))
        self.require_unit("bias", name, self.bias)
        if name in self.hold:
            raise Refused(f"{name!r} is the biased terminal, so it cannot be held too.", parameter="hold")
        source = bench.terminals[name]
        self.stepped, self.bias_unit = self.stepped or [gentle_bias(source)], source.level_unit
        self.biases = [{name: float(level), **self.hold} for level in self.stepped]
        self.choose_outputs(name)

    def segment_length(self) -> int:
        """The samples in each of the segments whose spectra are averaged."""
        from scipy.fft import prev_fast_len

        rate, count = self.sample_rate, self.count
        if count < 2 * SHORTEST_SEGMENT:
            raise Refused(
                f"A spectrum needs {2 * SHORTEST_SEGMENT} samples, which take {2 * SHORTEST_SEGMENT / rate:.3g} s at "
                f"{rate:g} a second. Give a longer duration.",
                parameter="duration",
            )
        if self.resolution is None:
            return 2 * int(
                prev_fast_len(min(max(count // SEGMENTS, SHORTEST_SEGMENT), LONGEST_DEFAULT_SEGMENT) // 2, real=True)
            )
        longest = min(count // 2, LONGEST_SEGMENT)
        if not rate / (longest + 0.5) <= self.resolution <= rate / SHORTEST_SEGMENT:
            raise Refused(
                f"At {rate:g} samples a second for {self.duration:g} s, the resolution can be from "
                f"{rate / longest:.4g} to {rate / SHORTEST_SEGMENT:.4g} Hz. For a finer one, record for longer or "
                "more slowly.",
                parameter="resolution",
            )
        return round(rate / self.resolution)

    def declare(self) -> None:
        """Set the results, tables and plots, whose units depend on what is read."""
        unit, density = self.unit, f"{self.unit}/sqrt(Hz)"
        which = {"curve": "", "output": "", "bias": self.bias_unit}
        self.results = (
            Result("finding"),
            Result("white_floor", density, "Amplitude density of the part that is the same at all frequencies"),
            Result("white_floor_error", density),
            Result("exponent", about="The n of the part whose power density falls as 1/f^n"),
            Result("exponent_error"),
            Result("density_at_1_hz", density, "Amplitude density of the 1/f part at 1 Hz"),
            Result("density_at_1_hz_error", density),
            Result("corner_frequency", "Hz", "Where the 1/f part equals the white floor"),
            Result("roll_off", "Hz", "Where the amplifier, the card's filter or the device itself halves the power"),
            Result("mains_frequency", "Hz"),
            Result("mains_rms", unit, "All the mains lines together. The table `lines` has each"),
            Result("rms", unit, "Of the whole spectrum, with its lines"),
            Result("mean", unit),
            Result("flagged", about="Readings that were clipped or in compliance. Their segments are left out"),
        )
        self.fits = Table(**which, **{result.name: result.unit for result in self.results}, misfit="")
        self.lines = Table(**which, frequency="Hz", rms=unit, rms_error=unit, mains_harmonic="")
        self.spectrum = Table(
            **which,
            frequency="Hz",
            bandwidth="Hz",
            density=density,
            density_error=density,
            power_density=f"{unit}^2/Hz",
            fit=density,
        )
        by = "curve" if len(self.biases) * len(self.outputs) > 1 else None
        noise, bias = (
            f"{reading_name(self.outputs, unit)} noise",
            reading_name([next(iter(self.biases[0]), "bias")], self.bias_unit),
        )
        title = "Noise spectrum, fitted with a 1/f part and a white floor"
        self.plots = (
            Line(
                self.spectrum,
                "frequency",
                "density",
                by,
                title,
                log_x=True,
                log_y=True,
                fits="fit",
                errors="density_error",
                errors_mean="standard error",
                y_name=noise,
                by_name="",
            ),
        )
        if len(self.biases) > 1:
            by = "output" if len(self.outputs) > 1 else None
            self.plots += (
                Line(
                    self.fits,
                    "bias",
                    "rms",
                    by,
                    "Noise against bias",
                    style="both",
                    x_name=bias,
                    y_name=f"{noise}, RMS",
                ),
            )

    def stimulus(self, biases: dict[str, float]) -> Stimulus:
        samples = self.skipped + self.count
        return labrc.sampled(
            self.biases_in_shot(biases), self.sample_rate, self.outputs, samples=samples, sense=self.sense
        )

    def execute(self) -> None:
        rows: dict[str, dict[str, Any]] = {}
        for level, biases, at in zip(self.stepped, self.biases, bias_labels(self.stepped, self.bias_unit), strict=True):
            response = self.play_at(self.stimulus(biases), biases)
            for output, (averager, mean, flagged) in zip(self.outputs, self.average(response), strict=True):
                curve = label(output if len(self.outputs) > 1 or not at else "", at)
                which = {"curve": curve, "output": output, "bias": level}
                rows[curve] = self.analyse(averager.spectrum(), flagged, which) | {"mean": mean, "flagged": flagged}
                self.record(self.fits, **which, **rows[curve])
            self.report_rows(rows, [result.name for result in self.results if result.name != "finding"])
            self.report(finding=_joined_findings({curve: row["finding"] for curve, row in rows.items()}))

    def average(self, response: Response) -> list[tuple[SpectrumAverager, float, int]]:
        """For each output: the average of its segments' spectra, its mean, and how many readings were flagged."""
        averagers = [SpectrumAverager(self.sample_rate, self.segment) for _ in self.outputs]
        sums, flagged = np.zeros(len(averagers)), np.zeros(len(averagers), int)
        for block in self.settled(response, self.skipped):
            sums, flagged = sums + np.nansum(block, axis=0), flagged + np.isnan(block).sum(axis=0)
            for averager, readings in zip(averagers, block.T, strict=True):
                averager.add(readings)
        means = sums / np.where(flagged < self.count, self.count - flagged, np.nan)
        return list(zip(averagers, means.tolist(), flagged.tolist(), strict=True))

    def analyse(self, spectrum: Spectrum | None, flagged: int, which: dict[str, Any]) -> dict[str, Any]:
        """Record a spectrum and its lines, and give its row of the table `fits`."""
        lines, fit = list[SpectralLine](), NoiseFit()
        if spectrum is None:
            finding = "No spectrum: every segment holds clipped readings. Lower the bias, or the amplifier's gain."
        else:
            lines = find_lines(spectrum, [self.mains] if self.mains else MAINS_HERTZ)
            fit = fit_noise(spectrum, lines, self.highest)
            self.record_spectrum(spectrum.in_bands(BAND), fit, lines, which)
            finding = self.in_words(spectrum, fit, lines)
            finding += " Some readings clipped, so the noise may be larger than this." if flagged else ""
        mains = [line for line in lines if line.harmonic]
        strongest = max(mains, key=lambda line: line.rms, default=None)
        return {
            "finding": finding,
            "white_floor": fit.white,
            "white_floor_error": fit.white_error,
            "exponent": fit.exponent,
            "exponent_error": fit.exponent_error,
            "density_at_1_hz": fit.flicker,
            "density_at_1_hz_error": fit.flicker_error,
            "corner_frequency": fit.corner,
            "roll_off": fit.roll_off,
            "mains_frequency": strongest.frequency / strongest.harmonic if strongest else math.nan,
            "mains_rms": math.hypot(*(line.rms for line in mains)) if mains else math.nan,
            "rms": spectrum.rms if spectrum else math.nan,
            "misfit": fit.misfit,
        }

    def record_spectrum(self, bands: Spectrum, fit: NoiseFit, lines: list[SpectralLine], which: dict[str, Any]) -> None:
        self.record(
            self.spectrum,
            **which,
            frequency=bands.frequency,
            bandwidth=bands.bins * bands.resolution,
            density=np.sqrt(bands.density),
            density_error=np.sqrt(bands.density) * bands.relative_error / 2,
            power_density=bands.density,
            fit=np.sqrt(fit.density(bands.frequency)),
        )
        for line in lines:
            sizes = {"frequency": line.frequency, "rms": line.rms, "rms_error": line.rms_error}
            self.record(self.lines, **which, **sizes, mains_harmonic=line.harmonic)

    def in_words(self, spectrum: Spectrum, fit: NoiseFit, lines: list[SpectralLine]) -> str:
        """Describe one spectrum's shape and its lines in a few sentences, for the result `finding`."""
        lowest, highest = (format_quantity(float(f), "Hz", digits=3) for f in (spectrum.frequency[0], fit.highest))
        if not spectrum.density.any():
            return self.flat_readings_finding()
        if math.isnan(fit.misfit):
            shape = "Too little of the spectrum lies between its lines for a fit."
        elif fit.exponent > DRIFT_EXPONENT:
            shape = (
                "The lowest frequencies rise too steeply for 1/f noise. That is drift, or the bias still settling, so "
                "the exponent, the density at 1 Hz, the corner and the rms do not describe noise. Give a longer "
                "--settle."
            )
        elif fit.misfit > POOR_FIT:
            shape = (
                "The spectrum is not a 1/f part on a white floor, so these figures are rough. Look at the plot; "
                "--fit-up-to ends the fit earlier."
            )
        elif math.isnan(fit.exponent):
            shape = f"White noise, with no 1/f part down to {lowest}."
        elif math.isnan(fit.white):
            shape = f"1/f noise, with no white floor up to {highest}."
        else:
            shape = "1/f noise on a white floor."
        if not math.isnan(fit.roll_off):
            shape += f" It rolls off, which the fit allows for up to {highest}."
        elif fit.highest < self.highest / 1.4:
            shape += f" Above {highest} it has another shape, and is not fitted."
        mains, hertz = sum(line.harmonic > 0 for line in lines), [self.mains] if self.mains else MAINS_HERTZ
        if mains:
            hum = f"{mains} mains line{'s' * (mains > 1)}."
        elif spectrum.resolution > COARSEST_FOR_MAINS or spectrum.frequency[-1] < 1.1 * max(hertz):
            hum = "This rate and resolution cannot show the mains."
        else:
            hum = "No mains line."
        others = len(lines) - mains
        return f"{shape} {hum}" + (f" {others} other line{'s' * (others > 1)}." if others else "")


def _joined_findings(findings: dict[str, str]) -> str:
    """Join the curves' findings. Each is given once, after the names of its curves unless they all share it."""
    curves: dict[str, list[str]] = {}
    for curve, finding in findings.items():
        curves.setdefault(finding, []).append(curve)
    if len(curves) == 1:
        return next(iter(curves))
    return " ".join(f"[{'; '.join(names)}] {finding}" for finding, names in curves.items())
