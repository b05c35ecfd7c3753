"""Small sines on top of biases: which terminals get them, how large, at which frequencies and for how long."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter, Parameter

import labrc
from labrc import (
    Level,
    LevelsParameter,
    NamesParameter,
    NumbersParameter,
    Refused,
)
from labrc.analysis import choose_tones, is_near_mains, tone_collisions
from labrc.common import VOLTS_OR_AMPERES
from labrc_procedures.sampled_at_bias import Array, SampledAtBias, refuse_too_many
from labrc_procedures.terminals import gentle_current, to_drive

MOST_TONES = 32
# The usual amplitudes, as shares of a terminal's range. On a DNPU the second is about kT/e at 77 K.
SHARE_FOR_RESPONSE, SHARE_FOR_DERIVATIVE = 1 / 40, 1 / 300
MOST_USUAL_VOLTS = 0.1
USUAL_TONE = 31.0  # Hz. Its octave is slow enough for an IV converter that settles in 2 ms
USUAL_SWEEP, USUAL_POINTS = (10.0, 1000.0), 13
FEWEST_CYCLES = 8
SAMPLES_A_CYCLE = 50  # asked of the bench
ENOUGH_SAMPLES_A_CYCLE, FEWEST_SAMPLES_A_CYCLE = 40, 5  # under the first is a warning, under the second a refusal
SLOWEST_RATE = 10e3  # that is asked of the bench. More samples average more noise away


@dataclass(frozen=True)
class Tones:
    """The frequencies and the timing of one shot.

    `hertz` has each terminal's frequency, and `rate` is in samples a second. The first `skipped` samples let the device
    settle, and the next `count` are analysed.
    """

    hertz: list[float]
    rate: float
    skipped: int
    count: int


class ToneProcedure(SampledAtBias):
    """The parameters of `lock-in`, and the shots that follow from them."""

    terminals = NamesParameter(
        "Terminals that get a tone",
        default="",
        description="Or `all`. If empty, the first source when frequencies, points or biases are given, and else all",
    )
    amplitude = NumbersParameter(
        "Peak amplitude",
        units=VOLTS_OR_AMPERES,
        default="",
        description="One, or one for each terminal. If empty 1/40 of the terminal's range, or 1/300 with several tones "
        "or with biases, and at most 0.1 V or 1 µA",
    )
    frequencies = NumbersParameter(
        "Frequencies",
        units="Hz",
        default="",
        description="A shot at each; with several tones it is the lowest. If empty, 10 Hz to 1 kHz for one tone at "
        "one bias, and else 31 Hz",
    )
    points = IntegerParameter(
        "Frequencies in a sweep", minimum=2, maximum=1000, description="Spread evenly in log f between two frequencies"
    )
    tones = LevelsParameter(
        "Your own tones", units="Hz", description="As in e1=31,e2=37, in place of terminals and frequencies"
    )
    bias = NumbersParameter("Biases", units=VOLTS_OR_AMPERES, default="", description="The shots are repeated at each")
    bias_terminal = Parameter("Biased terminal", default="", description="The first that gets a tone if empty")
    duration = FloatParameter(
        "Least time to average",
        units="s",
        minimum=0,
        default=0.2,
        description="At least 8 cycles are used, and enough to tell the tones apart",
    )
    settle = FloatParameter("Wait before averaging", units="s", minimum=0, description="If not given a cycle, or 50 ms")

    rarely_set: ClassVar[tuple[str, ...]] = ("rate", "tones", "bias_terminal", "duration", "settle")
    optional = (*SampledAtBias.optional, "points", "settle")

    def choose_shots(self) -> None:
        """Set `tone_terminals`, their `amplitudes`, the `biases`, and `sweep`: the shots to play at each bias."""
        self.choose_terminals()
        self.choose_amplitudes()
        self.choose_biases()
        self.check_ranges()
        self.sweep = [self.own_tones()] if self.tones else [self.tones_from(f) for f in self.lowest_frequencies()]
        refuse_too_many(len(self.sweep) * len(self.biases), "bias")

    def defaults_taken(self) -> dict[str, Any]:
        first = self.sweep[0]
        return {
            "terminals": self.tone_terminals,
            "frequencies": [min(tones.hertz) for tones in self.sweep],
            "points": len(self.sweep),
            "bias_terminal": self.biased,
            "rate": list(dict.fromkeys(tones.rate for tones in self.sweep)),
            "settle": first.skipped / first.rate if len(self.sweep) == 1 else "a cycle, or 50 ms",
        }

    def choose_terminals(self) -> None:
        """Set `tone_terminals`, which get a tone, and `tone_unit`, the unit of their levels. Choose the outputs too."""
        bench = self.bench
        if self.tones and (self.terminals or self.frequencies or self.points):
            raise Refused("tones names the terminals and their frequencies, so leave those out.", parameter="tones")
        names = list(self.tones or self.terminals)
        if not names and (self.frequencies or self.points or self.bias):
            names = [to_drive(bench, "")]
        elif not names or (names == ["all"] and "all" not in bench.terminals):
            names = self.all_sources()
        if len(set(names)) < len(names) or len(names) > MOST_TONES:
            raise Refused(f"Name each terminal once, and at most {MOST_TONES} of them.", parameter="terminals")
        for name in names:
            self.require_unit("amplitude", name, self.amplitude)
        if len(units := {bench.terminals[name].level_unit for name in names}) > 1:
            raise Refused("Some terminals force a current and some a voltage. Give one kind.", parameter="terminals")
        self.tone_terminals, self.tone_unit = names, units.pop()
        self.choose_outputs(names[0])

    def all_sources(self) -> list[str]:
        """The sources that are not named as outputs, and can be in one shot with the first of them."""
        names = [name for name in self.bench.driven if name not in self.read] or [to_drive(self.bench, "")]
        kinds = [(each.instrument, each.force, each.route) for each in map(self.bench.terminals.__getitem__, names)]
        return [name for name, kind in zip(names, kinds, strict=True) if kind == kinds[0]]

    def choose_biases(self) -> None:
        """Set `biases`, with all the steady levels of each shot, and `stepped`, the level that tells them apart."""
        self.biased = name = self.bias_terminal or self.tone_terminals[0]
        self.require_unit("bias", name, self.bias)
        if self.bias_terminal and not self.bias:
            raise Refused(f"Give the biases for {name!r}, as in --bias -0.5,0,0.5.", parameter="bias")
        if self.bias and name in self.hold:
            raise Refused(f"{name!r} is the biased terminal, so it cannot be held too.", parameter="hold")
        refuse_too_many(len(self.bias), "bias")
        steady = {}
        for each, amplitude in zip(self.tone_terminals, self.amplitudes.tolist(), strict=True):
            source = self.bench.terminals[each]  # if it rests at an end of its range, the tone lies just inside
            steady[each] = min(max(source.rest, source.span[0] + amplitude), source.span[1] - amplitude)
        steady |= self.hold
        self.stepped = list(map(float, self.bias)) or [steady[name]]
        self.biases = [steady | {name: level} for level in self.stepped]

    def choose_amplitudes(self) -> None:
        sources = [self.bench.terminals[name] for name in self.tone_terminals]
        if len(self.amplitude) not in (0, 1, len(sources)) or any(each <= 0 for each in self.amplitude):
            raise Refused("Give one amplitude above 0, or one for each terminal.", parameter="amplitude")
        share = SHARE_FOR_DERIVATIVE if len(sources) > 1 or self.bias else SHARE_FOR_RESPONSE
        most = [gentle_current(each) if each.force == "current" else each.probe or math.inf for each in sources]
        usual = np.minimum([share * np.ptp(each.span) for each in sources], np.minimum(most, MOST_USUAL_VOLTS))
        self.amplitudes = np.resize(self.amplitude or usual, len(sources))

    def check_ranges(self) -> None:
        """Refuse a tone that would leave its terminal's range at any of the biases."""
        for name, amplitude in zip(self.tone_terminals, self.amplitudes.tolist(), strict=True):
            (low, high), unit = self.bench.terminals[name].span, self.tone_unit
            if not 0 < 2 * amplitude <= high - low:
                raise Refused(
                    f"A tone of {amplitude:g} {unit} does not fit the range of terminal {name!r}, {low:g} to {high:g} "
                    f"{unit}. Give a smaller amplitude, in {unit}.",
                    parameter="amplitude",
                )
            for level in {self.bench.limits().check_level(name, biases[name]) for biases in self.biases}:
                if amplitude > min(level - low, high - level) * (1 + 1e-9):
                    raise Refused(
                        f"A tone of {amplitude:g} {unit} about {level:g} {unit} would leave the range of terminal "
                        f"{name!r}, {low:g} to {high:g} {unit}. Lower the amplitude, or move its level with --hold.",
                        parameter="amplitude",
                    )

    def applied_levels(self) -> Iterable[Level]:
        for name, amplitude in zip(self.tone_terminals, self.amplitudes, strict=True):
            yield Level(name, "amplitude", amplitude)
            steady = [biases[name] for biases in self.biases if biases[name]]
            if name in self.hold or (self.bias and name == self.biased):
                yield Level(name, "hold" if name in self.hold else "bias", steady)

    def lowest_frequencies(self) -> list[float]:
        """The lowest tone of each shot at one bias."""
        given = self.frequencies
        if any(each <= 0 for each in given):
            raise Refused("Give frequencies above 0 Hz.", parameter="frequencies")
        if self.points and len(given) not in (0, 2):
            raise Refused("points needs the two ends of the sweep, as in --frequencies 10,1000.", parameter="points")
        if given:
            return list(np.geomspace(given[0], given[1], self.points).tolist() if self.points else given)
        slews = [self.bench.terminals[name].rate for name in self.tone_terminals] / (2 * np.pi * self.amplitudes)
        fastest = self.rate_for(SAMPLES_A_CYCLE * USUAL_SWEEP[1]) / SAMPLES_A_CYCLE
        most = min(USUAL_SWEEP[1], fastest, float(slews.min())) / min(len(self.tone_terminals), 2)
        if not self.points and len(self.tone_terminals) * len(self.biases) > 1:
            return [min(USUAL_TONE, most)]
        sweep = np.geomspace(min(USUAL_SWEEP[0], most / 10), most, self.points or USUAL_POINTS).tolist()
        return sorted(map(self.clear_of_mains, sweep))

    def clear_of_mains(self, frequency: float) -> float:
        """This frequency, lowered in steps of 1 % until it is not near a multiple of the mains frequency."""
        while is_near_mains(frequency, self.least_seconds(frequency)):
            frequency *= 0.99
        return frequency

    def least_seconds(self, frequency: float) -> float:
        return float(max(self.duration, FEWEST_CYCLES / frequency))

    def rate_for(self, wish: float) -> float:
        return self.choose_rate(max(wish, SLOWEST_RATE), [*self.tone_terminals, *self.biases_in_shot(self.biases[0])])

    def tones_from(self, lowest: float) -> Tones:
        return self.timed(*choose_tones(len(self.tone_terminals), lowest, self.least_seconds(lowest)))

    def own_tones(self) -> Tones:
        """The shot for the tones that the user gave."""
        hertz = list(self.tones.values())
        if min(hertz) <= 0 or len(set(hertz)) < len(hertz):
            raise Refused("Give each terminal a frequency of its own, above 0 Hz.", parameter="tones")
        seconds = max(self.least_seconds(min(hertz)), *(2 / np.diff(sorted(hertz))))
        common_period = 1 / math.gcd(*(round(each * 1000) for each in hertz), 1_000_000) * 1000
        if common_period <= 10 * seconds:
            seconds = common_period * math.ceil(seconds / common_period - 1e-9)
        for tone, product in tone_collisions(hertz, seconds, 2):
            raise Refused(
                f"A nonlinear device mixes {product} onto the tone of {self.tone_terminals[tone]!r}, "
                f"{hertz[tone]:g} Hz. Change one of them, or give --terminals and let labrc choose.",
                parameter="tones",
            )
        return self.timed(hertz, seconds)

    def timed(self, hertz: list[float], seconds: float) -> Tones:
        """A shot that analyses these tones for `seconds`. It is refused if the bench's rate or slew is too low."""
        rate, parameter = self.rate_for(SAMPLES_A_CYCLE * max(hertz)), "tones" if self.tones else "frequencies"
        if rate < FEWEST_SAMPLES_A_CYCLE * max(hertz):
            raise Refused(
                f"At {rate:g} samples a second a tone can have up to {rate / FEWEST_SAMPLES_A_CYCLE:g} Hz, and this "
                f"needs {max(hertz):.4g} Hz. Give lower {parameter}.",
                parameter=parameter,
            )
        for name, frequency, amplitude in zip(self.tone_terminals, hertz, self.amplitudes, strict=True):
            if amplitude > (most := self.bench.terminals[name].rate / (2 * math.pi * frequency)) * (1 + 1e-9):
                raise Refused(
                    f"At {frequency:.4g} Hz the slew of terminal {name!r} allows an amplitude of {most:.3g} "
                    f"{self.tone_unit}. Lower the amplitude or the frequency.",
                    parameter="amplitude",
                )
        slowest = max(0.05, 1 / min(hertz), *(self.bench.terminals[name].settle for name in self.outputs))
        settle = slowest if self.settle is None else self.settle
        return Tones(hertz, rate, math.ceil(settle * rate), round(seconds * rate))

    def stimulus(self, tones: Tones, biases: dict[str, float]) -> labrc.Stimulus:
        def sine(level: float, amplitude: float, turns: float, first: int, stop: int) -> Array:
            return level + amplitude * np.sin(2 * np.pi * turns * np.arange(first, stop))

        levels: dict[str, Any] = self.biases_in_shot(biases)
        for name, frequency, amplitude in zip(self.tone_terminals, tones.hertz, self.amplitudes, strict=True):
            wave = partial(sine, biases[name], amplitude, frequency / tones.rate)
            levels[name] = labrc.Signal(wave, tones.skipped + tones.count)
        return labrc.sampled(levels, tones.rate, self.outputs, sense=self.sense)
