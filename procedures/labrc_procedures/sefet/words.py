"""Binary words as gate pulses: a read after each bit, and a reset after each word."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import FloatParameter, ListParameter

import labrc
from labrc import Level, Plan, Refused, Response, Stimulus
from labrc_procedures.sefet.transistor import TransistorProcedure

MAX_PULSES = 2_000_000  # in one run: eight weeks at the paper's pace
_SHOT_PULSES = 100_000


@dataclass(frozen=True)
class Coding:
    """The gate voltages of a 1 and a 0, and the seconds for which the drain is read after a reset; 0 for no reading."""

    one: float
    zero: float
    after_reset: float = 0.0


def all_words(bits: int) -> list[str]:
    return [format(number, f"0{bits}b") for number in range(2**bits)]


def check_pulses(count: float, parameter: str) -> None:
    if count > MAX_PULSES:
        raise Refused(
            f"A run plays at most {MAX_PULSES:,} pulses, and this one needs {count:.4g}. Ask for fewer {parameter}.",
            parameter=parameter,
        )


class WordProcedure(TransistorProcedure):
    """A procedure that plays words. Each shot ends in a reset, so nothing depends on the time between shots."""

    reads = ListParameter("Read after", choices=["all", "last"], default="all", description="Every pulse, or the last")
    width = FloatParameter("Pulse width", units="s", minimum=1e-6, default=1.5)
    gap = FloatParameter("Time from a pulse to its reading", units="s", minimum=1e-6, default=1.0)
    read_voltage = FloatParameter("Read voltage", units="V", default=-1.0)
    reset_width = FloatParameter("Length of the reset", units="s", minimum=0, default=0.5, description="0 for none")
    shot_seconds = FloatParameter(
        "Least length of a shot",
        units="s",
        minimum=0,
        default=5.0,
        description="Shorter words share a shot. Readings are stored, and a run is resumed, shot by shot",
    )

    rarely_set: ClassVar[tuple[str, ...]] = ("shot_seconds",)

    def applied_levels(self) -> Iterator[Level]:
        yield from super().applied_levels()
        yield Level(self.biased, "read_voltage", self.read_voltage)

    def read_mask(self, word: str) -> NDArray[np.bool_]:
        """Which of a word's pulses are read."""
        return (np.arange(len(word)) == len(word) - 1) | (self.reads == "all")

    def stream(self, words: Sequence[str], coding: Coding) -> Stimulus:
        """The stimulus that plays these words, with a reset after each. An empty word gives the reset alone."""
        slots = np.frombuffer("".join(f"{word}R" for word in words).encode(), "S1")
        labrc.check_size(2 * len(slots), parameter="words")
        reset = slots == b"R"
        return self.pulses(
            np.where(reset, self.reset_voltage, np.where(slots == b"1", coding.one, coding.zero)),
            np.where(reset, self.reset_width, self.width),
            np.where(reset, coding.after_reset, self.gap),
            self.read_voltage,
            measured=reset | np.roll(reset, -1) | (self.reads == "all"),
            split=reset & (self.reset_width > 0),
        )

    def words_per_shot(self, words: Sequence[str], coding: Coding) -> int:
        if not self.reset_width:  # each word then starts from what the last one left, so timing matters throughout
            return len(words)
        lengths = list(map(len, words))
        wanted = np.ceil(self.shot_seconds / self.word_seconds(min(lengths), coding))
        return int(max(1, min(wanted, len(words), _SHOT_PULSES // (max(lengths) + 1))))

    def words_plan(self, words: Sequence[str], coding: Coding) -> Plan:
        """The plan of `play_words`, in whatever order the words come."""
        size = self.words_per_shot(words, coding)
        sample = sorted(words, key=lambda word: (len(word), word.count("1")), reverse=True)[:size]
        stimulus, shots = self.stream(sample, coding), -(-len(words) // size)
        overhead = self.bench.check(stimulus) - stimulus.duration.sum()
        seconds = sum(self.word_seconds(len(word), coding) for word in words) + shots * overhead
        spans = {name: (levels.min(), levels.max()) for name, levels in self.stream(["01"], coding).levels.items()}
        return Plan(stimulus, shots, spans=spans, seconds=seconds)

    def play_words(self, words: Sequence[str], coding: Coding) -> Iterator[tuple[str, Response]]:
        """Play the words, and yield each with its readings. Any reading after the reset is the last of them."""
        size = self.words_per_shot(words, coding)
        for first in range(0, len(words), size):
            group = words[first : first + size]
            response = self.bench.play(self.stream(group, coding))
            self.note_health(response)
            row = 0
            for word in group:
                rows = slice(row, row := row + int(self.read_mask(word).sum()) + bool(coding.after_reset))
                yield word, response.rows(rows)

    def word_seconds(self, bits: int, coding: Coding) -> float:
        return bits * (self.width + self.gap) + self.reset_width + coding.after_reset
