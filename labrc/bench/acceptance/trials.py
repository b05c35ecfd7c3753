"""The trials that every bench gets, played as ordinary shots on the resistor."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from labrc.bench.acceptance.resistor import MOST_VOLTS, MOST_WATTS, SHARE_OF_LIMIT, where_it_is
from labrc.bench.bench import Bench
from labrc.bench.control import Control
from labrc.bench.probing import probe_levels
from labrc.common.text import format_quantity
from labrc.errors import Aborted, LabrcError, Refused, Tripped
from labrc.instrument.experiments import Resistor
from labrc.instrument.findings import Finding, Verdict
from labrc.shot.response import Response
from labrc.shot.schedule import Floats
from labrc.shot.stimulus import Sense, Stimulus

SETTLED_SECONDS = 0.25  # a step this long is taken to have settled, or longer if the bench file says so
GAIN_TOLERANCE = 0.06  # a common resistor is good to 5 %
NOT_THE_RESISTOR = 0.25  # a slope or a bend that is further off than this ends the test at the gentle levels
LEVEL_TOLERANCE = 0.02  # as a share of the change in the reading from rest to the largest level
LAG_TOLERANCE = 0.01
PULSE_SECONDS = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
WIDTH_TOLERANCE = 0.1
ABORTED_SHOT_SECONDS, ABORT_AFTER_SECONDS, MOST_STOPPING_SECONDS = 6.0, 0.7, 2.0


class NotTheResistor(LabrcError):
    """The readings do not fit the resistor. The sample may still be connected, so nothing more may be applied."""


class Trials:
    """The trials of the acceptance test that are played as ordinary shots on the open bench.

    Each method that `all` lists is one trial. `gain` comes first, and the others rely on it.

    A share says how far a level or a reading is from rest (0) towards the resistor's largest level (1).
    """

    def __init__(self, bench: Bench, resistor: Resistor, control: Control) -> None:
        self.bench, self.resistor, self.control = bench, resistor, control
        self.source, self.meter = bench.terminals[resistor.source], bench.terminals[resistor.meter]
        self._at_rest, self._swing, self._noise = 0.0, 1.0, 0.0  # of the readings, once `gain` has measured them

    def all(self) -> dict[str, Callable[[], Finding]]:
        return {
            "gain and sign": self.gain,
            "second shot": self.second_shot,
            "level after a list": self.level_after_a_list,
            "lag": self.lag,
            "pulse widths": self.pulse_widths,
            "compliance": self.compliance,
            "abort": self.abort,
            "overheads": self.overheads,
        }

    def gain(self) -> Finding:
        """Check that the readings have the size, the sign and the linearity that the resistor should give.

        It starts at the gentle levels of the ordinary check, and goes on to larger ones only if they show the resistor.
        """
        resistor = self.resistor
        whole = resistor.level - resistor.rest
        gentle = min(max((level - resistor.rest) / whole for level in probe_levels(self.source)), 1.0) or 0.1
        self._ramp_readings(gentle / 10)  # so that a short is found before it draws the full current
        for share in (gentle, 1.0):
            readings = self._ramp_readings(share)
            rest, half, full = readings.mean(axis=0)
            noise = float(readings.std(axis=0, ddof=1).max())
            expected = share * whole * resistor.slope
            ratio, doubt = (full - rest) / expected, 3 * noise / abs(expected)
            bend = abs(2 * half - rest - full) / max(abs(full - rest), 1e-300)
            if cause := self._wrong_load(ratio, bend, doubt):
                raise NotTheResistor(f"{cause} No larger level was applied.")
        self._at_rest, self._swing, self._noise = rest, full - rest, noise / abs(full - rest)
        offset = rest - resistor.rest * resistor.slope * ratio
        values = {"ratio": ratio, "bend": bend, "offset": offset, "noise": noise}
        text = (
            f"It reads {ratio:.4g} times what {where_it_is(resistor)} should give, with the right sign, an offset of "
            f"{format_quantity(offset, self.meter.unit, 2)} and {format_quantity(noise, self.meter.unit, 2)} of noise."
        )
        if self.source.compliance_unit != self.meter.unit:
            text += " A voltmeter draws no current, so it cannot tell the resistor from another, or from a short."
        if abs(ratio - 1) > GAIN_TOLERANCE + doubt:
            return self._finding("problem", f"{text} {self._gain_remedy(ratio)}", values)
        if bend > 2 * LEVEL_TOLERANCE + 2 * doubt:
            text = f"Its readings bend by {bend:.0%}. Lower `full_scale` to where the amplifier is still linear."
            return self._finding("problem", text, values)
        return self._finding("ok", text, values)

    def second_shot(self) -> Finding:
        """Check that each of several shots in a row plays its own levels.

        They have different lengths, since what one leaves behind in the instrument shows in the next.
        """
        for shares in ([1, 0.8, 0.6, 1, 0.9], [0.2, 0.5], [0.7, 0, 0.4, 0.1]):
            if wrong := self._wrong_levels(shares):
                return self._finding("problem", f"A shot that follows another {wrong}. Do not measure with it.")
        return self._finding("ok", "Three shots in a row each played their own levels.")

    def level_after_a_list(self) -> Finding:
        """Check that after a list of levels the output is back at rest, or at the level that is held."""
        for baseline in (0.0, 0.3):
            self.bench.hold({self.resistor.source: self.resistor.part_way(baseline)})
            try:
                self.bench.play(self._steps([0.5, 1.0], 0.0))
                (found,) = self._shares(self.bench.play(Stimulus({}, self._settled_seconds(), self.resistor.meter)))
            finally:
                self.bench.rest()
            if not abs(found - baseline) <= self._tolerance():
                text = f"After a list it reads as at {self._level(found)}, and should be at {self._level(baseline)}."
                return self._finding("problem", f"{text} Do not mount a sample.")
        return self._finding("ok", "After a list the output is back at rest, or at the level that is held.")

    def lag(self) -> Finding:
        """Check that `settle` is long enough, by comparing the shortest steps that it allows with settled ones."""
        shares, settle = np.array([0.0, 1.0] * 6), self.meter.settle
        errors: dict[float, float] = {}
        while not errors or (min(errors.values()) > LAG_TOLERANCE + 2 * self._noise and settle < SETTLED_SECONDS):
            settle = float(f"{max(2 * settle, 1e-3):.2g}") if errors else settle
            found = self._shares(self.bench.play(self._steps(shares, 0.0, sense=self._sense(settle=settle))))
            errors[settle] = abs(1 - float(np.mean(found[1::2] - found[::2])))
        error, values = errors[self.meter.settle], {"errors_by_settle": errors}
        text = f"With `settle` at {format_quantity(self.meter.settle, 's')}, a reading misses {error:.1%} of a step."
        if len(errors) == 1 and error <= LAG_TOLERANCE + 2 * self._noise:
            return self._finding("ok", text, values)
        if not errors[settle] <= LAG_TOLERANCE + 2 * self._noise:
            return self._finding("problem", f"{text} Nor does {settle:g} s cure that. Check the cables.", values)
        text += f" The cables or the amplifier lag, so raise it to {format_quantity(settle, 's')}."
        return self._finding("problem", text, values, {f"terminals.{self.resistor.meter}.settle": settle})

    def pulse_widths(self) -> Finding:
        """Check that steps last as long as they are asked to, for each width in `PULSE_SECONDS`.

        The steps alternate between two levels and are read at their ends, so the readings' times give their lengths.
        """
        clock, misses = self.bench.rack.clock, dict[float, float]()
        for seconds in PULSE_SECONDS:
            shares = [0.5, 1.0] * (2 if seconds >= 1 else 5)
            quick = self._sense(settle=0.0, integration=min(self.meter.integration, seconds / 5))
            pulses = self._steps(shares, seconds, sense=quick)
            try:
                edge = float(self.bench.compile(pulses).edge[1])
            except Refused:
                continue
            start, response = clock.now(), self.bench.play(pulses)
            if (took := clock.now() - start) < (1 - LEVEL_TOLERANCE) * seconds * len(shares):
                text = f"{len(shares)} steps of {seconds:g} s were over after {took:.3g} s by the PC's clock."
                return self._finding("problem", f"{text} Its pulses are too short, so do not measure with it.")
            misses[seconds] = round(float(np.abs(np.diff(response.time) - edge - seconds).max()), 7)
        if not misses:
            raise Refused("The bench cannot read a pulse of 1 s or less.")
        listed = ", ".join(f"{format_quantity(w, 's')} ± {format_quantity(m, 's', 2)}" for w, m in misses.items())
        text = f"By the times of the readings, its steps last {listed}. Only an oscilloscope can show the edges."
        if off := [format_quantity(width, "s") for width, miss in misses.items() if miss > WIDTH_TOLERANCE * width]:
            text += (
                f" Steps of {' and '.join(off)} are off by over {WIDTH_TOLERANCE:.0%}. That is usual where the PC "
                "times steps that are read. Where their length matters, use longer ones."
            )
        return self._finding("note" if off else "ok", text, {"misses_by_width": misses})

    def compliance(self) -> Finding:
        """Check that the source keeps to a compliance, and that the reading is then flagged.

        If the source has no compliance, or the meter does not read what it limits, the meter's saturation is checked in
        its place.
        """
        if not (self.source.compliance and self.source.compliance_unit == self.meter.unit):
            return self._saturation()
        if self.meter.trip_clipping:
            raise Refused("Reaching the compliance would trip `trip_clipping`.")
        limit = float(f"{SHARE_OF_LIMIT * abs(self._at_rest + self._swing):.2g}")
        steps = self._steps([1.0], sense={self.resistor.source: Sense(compliance=limit)})
        response = self.bench.play(steps)
        reading, unit = abs(float(response.raw[self.resistor.meter][0])), self.meter.unit
        text = f"Asked to stop at {format_quantity(limit, unit)}, it gave {format_quantity(reading, unit)}"
        values = {"limit": limit, "reading": reading}
        if reading > limit * (1 + GAIN_TOLERANCE):
            return self._finding("problem", f"{text}. Its compliance does not protect a sample.", values)
        if not response.flags[self.resistor.meter][0]:
            return self._finding("problem", f"{text}, and did not flag that. Such readings would pass as true.", values)
        return self._finding("ok", f"{text}, and flagged that.", values)

    def abort(self) -> Finding:
        """Stop a long shot part of the way, and check that rest is reached quickly and that the next shot is right."""
        clock, control = self.bench.rack.clock, self.control
        long = self._steps(np.resize([1.0, 0.8], 24), max(ABORTED_SHOT_SECONDS / 24, self._settled_seconds()))
        asked_at: list[float] = []

        def stop(*_: object) -> None:
            if not asked_at:
                asked_at.append(clock.now())
                control.fail(LabrcError("The acceptance test has stopped its own shot."))
                control.stopped.set()

        # A fast clock stands still while the PC waits, so there the first readings give the moment.
        timer = threading.Timer(ABORT_AFTER_SECONDS, stop if clock.realtime else lambda: None)
        timer.start()
        try:
            self.bench.play(long, None if clock.realtime else stop)
        except Aborted:
            if not asked_at:
                raise
        finally:
            timer.cancel()
            timer.join()
            control.forget_failure()
        seconds = clock.now() - asked_at[0]
        if wrong := self._wrong_levels([0.0, 0.4, 0.2]):
            return self._finding("problem", f"The shot after an abort {wrong}. Do not mount a sample.")
        text = f"A stop in mid-shot took {format_quantity(seconds, 's', 2)} to reach rest, and the next shot was right."
        if seconds > MOST_STOPPING_SECONDS + abs(self.resistor.level - self.resistor.rest) / self.source.rate:
            return self._finding("problem", f"{text} That is too slow to protect a sample.", {"seconds": seconds})
        return self._finding("ok", text, {"seconds": seconds})

    def overheads(self) -> Finding:
        """Measure the time that a shot and each further step take, and compare it with a dry run's estimate."""
        clock, true, estimated = self.bench.rack.clock, [], []
        for steps in (1, 21):
            shot, times = self._steps(np.linspace(1, 0.5, steps), 0.0), []
            for _ in range(3):
                start = clock.now()
                self.bench.play(shot)
                times.append(clock.now() - start)
            true.append(float(np.median(times)))
            estimated.append(self.bench.check(shot))
        step, estimated_step = ((pair[1] - pair[0]) / 20 for pair in (true, estimated))
        values = {"shot": true[0], "step": step, "estimated_shot": estimated[0], "estimated_step": estimated_step}
        shot_text, step_text, *guesses = (format_quantity(seconds, "s", 2) for seconds in values.values())
        text = f"A shot of one reading takes {shot_text}, and each further step {step_text}."
        text += f" A dry run allows {guesses[0]} and {guesses[1]}."
        declared = getattr(self.bench.rack.file.settings[self.source.instrument], "overhead", None)
        if declared is None or math.isclose(true[0], estimated[0], rel_tol=0.2):
            return self._finding("ok", text, values)
        overhead = float(f"{max(declared + true[0] - estimated[0], 0.0):.2g}")
        return self._finding("note", text, values, {f"instruments.{self.source.instrument}.overhead": overhead})

    def is_at_rest(self) -> bool:
        """Whether a reading shows the rest level, on a bench that may have been opened again."""
        return not self._wrong_levels([0.0])

    def _saturation(self) -> Finding:
        """Check that a reading past `full_scale` is flagged. This trial is for a source with no compliance."""
        resistor, full_scale = self.resistor, self.meter.full_scale
        if not full_scale or self.meter.has_trip:
            raise Refused("The source has no compliance, and the meter has no `full_scale` that it may reach.")
        level = math.copysign(1.2 * full_scale / resistor.slope, resistor.level)
        is_safe = abs(level) <= min(MOST_VOLTS, math.sqrt(MOST_WATTS * resistor.ohms))
        if not (is_safe and self.source.span[0] <= level <= self.source.span[1]):
            smaller = " A smaller resistor would do it." * (self.meter.quantity == "current")
            raise Refused(f"The source has no compliance, and its range cannot saturate {resistor.meter}.{smaller}")
        response = self.bench.play(Stimulus({resistor.source: level}, self._settled_seconds(), resistor.meter))
        reading = float(response.raw[resistor.meter][0])
        text = f"Driven 20 % past `full_scale`, it reads {format_quantity(reading, self.meter.unit)}"
        if response.flags[resistor.meter][0]:
            return self._finding("ok", f"{text}, and flags that.", {"reading": reading})
        key = {f"terminals.{resistor.meter}.full_scale": float(f"{0.95 * abs(reading):.2g}")}
        return self._finding("problem", f"{text} with no flag, so its amplifier saturates sooner.", {}, key)

    def _ramp_readings(self, share: float) -> Floats:
        """Four rounds of readings, at rest, half way to this share and at it."""
        meter, level = self.resistor.meter, self._level(share)
        try:
            response = self.bench.play(self._steps(share * np.array([0, 0.5, 1] * 4)))
        except Tripped as trip:
            raise NotTheResistor(f"Shorted, or far less than {where_it_is(self.resistor)}. {trip}") from None
        if response.flags[meter].any():
            raise NotTheResistor(
                f"Shorted, or far less than {where_it_is(self.resistor)}: {level} is enough to saturate {meter}. Check "
                f"the resistor and the cables{'' if self.meter.is_driven else ', and `gain`'}."
            )
        return response.raw[meter].reshape(4, 3)

    def _wrong_load(self, ratio: float, bend: float, doubt: float) -> str:
        """Why these readings cannot come from the resistor, or ""."""
        place = where_it_is(self.resistor)
        if doubt > NOT_THE_RESISTOR:
            return "The noise hides the resistor. Shield the cables, raise `integration`, or raise `probe`."
        if abs(ratio) < max(doubt, 1e-3):
            return (
                f"Open, or the sample is still in place: {self.resistor.meter} does not follow. Take the sample out "
                f"and connect {place}, or name the resistor's place with --between."
            )
        if bend > NOT_THE_RESISTOR + 2 * doubt / abs(ratio):
            return f"What is connected is not linear, and may be the sample. Put {place} in its place."
        if ratio < 0:
            return f"The sign is wrong: it reads {ratio:.3g} times what {place} gives. {self._gain_remedy(ratio)}"
        if abs(ratio - 1) > NOT_THE_RESISTOR + doubt:
            return f"It reads {ratio:.3g} times what {place} gives. {self._gain_remedy(ratio)}"
        return ""

    def _gain_remedy(self, ratio: float) -> str:
        first = "Check that the sample is out, and measure the resistor with a multimeter."
        if self.meter.is_driven:  # a source-measure unit has no gain to set
            return f"{first} Then check the leads, and the instrument's calibration."
        return f"{first} If it is right, set gain = {self.meter.gain / ratio:.3g} for {self.resistor.meter}."

    def _wrong_levels(self, shares: list[float]) -> str:
        """Play these shares, and say how the readings differ from them, if they do."""
        found = self._shares(self.bench.play(self._steps(shares)))
        worst = int(np.argmax(np.nan_to_num(errors := np.abs(found - shares), nan=np.inf)))
        if errors[worst] <= self._tolerance():
            return ""
        return f"reads as at {self._level(found[worst])} in its step {worst + 1}, of {self._level(shares[worst])}"

    def _steps(self, shares: ArrayLike, seconds: float | None = None, **options: Any) -> Stimulus:
        levels = {self.resistor.source: self.resistor.part_way(np.asarray(shares, float))}
        return Stimulus(levels, self._settled_seconds() if seconds is None else seconds, self.resistor.meter, **options)

    def _settled_seconds(self) -> float:
        return max(SETTLED_SECONDS, 2 * (self.meter.settle + self.meter.integration))

    def _sense(self, **settings: float) -> dict[str, Sense]:
        return {self.resistor.meter: Sense(**settings)}

    def _shares(self, response: Response) -> Floats:
        return (response[self.resistor.meter] - self._at_rest) / self._swing

    def _tolerance(self) -> float:
        return LEVEL_TOLERANCE + 5 * self._noise

    def _level(self, share: float) -> str:
        return format_quantity(float(self.resistor.part_way(share)), self.source.level_unit, 3)

    @staticmethod
    def _finding(verdict: Verdict, text: str, values: Any = None, keys: Any = None) -> Finding:
        """A finding with an empty subject. Whoever runs the trial fills in the trial's name."""
        return Finding("", verdict, text, values or {}, keys or {})
