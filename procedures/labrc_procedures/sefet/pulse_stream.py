"""The procedure `pulse-stream`: how many binary words a device tells apart."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter

from labrc import Level, Line, NamesParameter, Plan, Refused, Result, Table
from labrc_procedures.sefet.separation import APART, Floats, beats_guessing, separation
from labrc_procedures.sefet.transistor import CONDUCTANCE, HEALTH
from labrc_procedures.sefet.words import Coding, WordProcedure, all_words, check_pulses


class PulseStream(WordProcedure):
    """Binary words as pulses, read after every pulse and reset between words: how many states can be told apart.

    Each repeat plays every word once, in a new order, so that drift cannot pass for a difference between words. The
    defaults are those of Figs. 2E and 2F of Gaurav et al. (2022). On a single channel, the read voltage follows each
    pulse on the same terminal.
    """

    words = NamesParameter("Words", default="", description="As in 0110,1011. If empty, all words of so many bits")
    bits = IntegerParameter("Bits in a word", minimum=1, maximum=64, default=4)
    repeats = IntegerParameter("Repeats of each word", minimum=1, default=5)
    one = FloatParameter("Pulse for a 1", units="V", default=3.0)
    zero = FloatParameter("Pulse for a 0", units="V", default=0.0)

    quick = {"bits": 2, "repeats": 2}
    currents = Table(
        time="s", word="", repeat="", pulse="", current="A", conductance="S", leakage="A", in_compliance=""
    )
    resets = Table(time="s", word="", before="A", after="A")
    states = Table(word="", pulse="", conductance="S", spread="S")
    plots = (
        Line(
            currents,
            "time",
            "conductance",
            title="Readings as they came",
            style="points",
            marks="in_compliance",
            y_name=CONDUCTANCE,
        ),
        Line(
            states,
            "pulse",
            "conductance",
            "word",
            "Mean of each word",
            style="both",
            main=True,
            errors="spread",
            x_name="Pulse of the word",
            y_name=CONDUCTANCE,
        ),
    )
    results = (
        Result("separable_states", about=f"Words whose readings lie {APART:g} noise s.d. apart. It needs two repeats"),
        Result(
            "distinct_words",
            about="How many different words were played, which is the most that separable_states could be",
        ),
        Result("word_accuracy", about="Share of the words nearest to their own other repeats. Flagged words miss"),
        Result("control_accuracy", about="The same for a resistor, which can only guess: it keeps nothing of a pulse"),
        Result("beats_control", about="The device beats a resistor by more than the sampling error"),
        Result("reset_residue", about="Share of a word's last reading that is still there after the reset"),
        *HEALTH,
    )

    def plan(self) -> Plan:
        self.choose_terminals()
        for word in self.words:
            if word.strip("01"):
                raise Refused(f"{word!r} is not a binary word. Give words such as 0110,1011.", parameter="words")
        pulses = sum(map(len, self.words)) or self.bits * 2**self.bits
        check_pulses(pulses, "words" if self.words else "bits")
        check_pulses(pulses * self.repeats, "repeats")
        self.vocabulary = list(dict.fromkeys(self.words)) or all_words(self.bits)
        self.coding = Coding(self.one, self.zero, after_reset=self.gap)
        plan = self.words_plan(self.vocabulary * self.repeats, self.coding) + Plan(self.stream([""], self.coding))
        return self.with_cable_check(plan)

    def applied_levels(self) -> Iterator[Level]:
        yield from super().applied_levels()
        for name, bit in (("one", "1"), ("zero", "0")):
            yield Level(self.gate, name, getattr(self, name), played=any(bit in word for word in self.vocabulary))

    def execute(self) -> None:
        """Play the words, in a new order for each repeat, and report how well their readings tell them apart."""
        order = [self.vocabulary[i] for _ in range(self.repeats) for i in self.rng.permutation(len(self.vocabulary))]
        taken: dict[str, list[Floats]] = {word: [] for word in self.vocabulary}
        fresh = self.bench.play(self.stream([""], self.coding))[self.drain][0]
        pairs = [(fresh, fresh)]
        for word, response in self.play_words(order, self.coding):
            time, current = response.start + response.time, response[self.drain]
            shown = response.unclipped(self.drain)[:-1]
            self.record(
                self.currents,
                time=time[:-1],
                word=word,
                repeat=len(taken[word]) + 1,
                pulse=np.flatnonzero(self.read_mask(word)) + 1,
                current=shown,
                conductance=shown / self.read_voltage,
                leakage=self.leakage(response)[:-1],
                in_compliance=response.in_compliance[self.drain][:-1],
            )
            self.record(self.resets, time=time[-1], word=word, before=current[-2], after=current[-1])
            taken[word].append(current[:-1] / self.read_voltage)
            pairs.append((current[-2], current[-1]))
        self.summarise({word: np.array(repeats) for word, repeats in taken.items()})
        self.report(reset_residue=residue(np.array(pairs)))

    def summarise(self, taken: dict[str, Floats]) -> None:
        for word, repeats in taken.items():
            spread = repeats.std(axis=0, ddof=1) if self.repeats > 1 else np.nan
            pulse = np.flatnonzero(self.read_mask(word)) + 1
            self.record(self.states, word=word, pulse=pulse, conductance=repeats.mean(axis=0), spread=spread)
        self.report(separable_states=np.nan, distinct_words=len(taken), word_accuracy=np.nan)
        if self.repeats == 1:
            return
        shared = min(repeats.shape[1] for repeats in taken.values())  # words of unequal length: their last reads
        readings = np.array([repeats[:, -shared:] for repeats in taken.values()])
        states, accuracy = separation(readings)
        self.report(separable_states=states, word_accuracy=accuracy)
        if len(taken) > 1:
            self.report(control_accuracy=1 / len(taken), beats_control=beats_guessing(readings, accuracy))


def residue(pairs: Floats) -> float:
    """The slope of the reading after a reset against the one before it. NaN if the words wrote nothing."""
    before, after = pairs[np.isfinite(pairs).all(axis=1)].T
    if len(before) < 2 or np.ptp(before) <= 0.2 * np.abs(before).max():
        return np.nan
    return float(np.cov(before, after)[0, 1] / before.var(ddof=1))
