"""The procedure `sefet-mnist`: handwritten digits from a transistor's recorded answers to pulse patterns."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import FloatParameter, IntegerParameter, ListParameter

from labrc import (
    Confusion,
    HeatMap,
    LabrcError,
    Level,
    Line,
    NumbersParameter,
    PathParameter,
    Plan,
    Plot,
    Refused,
    Result,
    Table,
)
from labrc.learning import MNIST_SIDE, confusion_columns, confusion_counts, is_better, read_mnist
from labrc.shot import Stimulus
from labrc_procedures.sefet.schemes import RAW_PENALTY, SCHEMES, fit_readout
from labrc_procedures.sefet.separation import depends_on_word
from labrc_procedures.sefet.transistor import CONDUCTANCE, HEALTH
from labrc_procedures.sefet.words import Coding, WordProcedure, all_words

Floats = NDArray[np.float64]
CAVEAT = "From recorded patterns, as the paper's is. With no device, a digital code of the patches reaches 0.99"
_CONTACT_TRIES, _CONTACT_PAIRS = 3, 6
_EARLY_RECORDINGS = 2  # recordings of each pattern, after which a dead gate is reported


class Mnist(WordProcedure):
    """MNIST digits through an SE-FET: record every pulse pattern, look the images up in them, and train a readout.

    Streaming one image would take hours, so, as in Gaurav et al. (2022), each pattern is recorded and the images'
    features are built from the recordings. The first half of the recordings serves the training images and the later
    half the test images, since a trace that served both would turn its noise into features. One row of an image is
    then streamed as a check. `rows4`, `rows3` and `rows-columns` are the paper's schemes; the last two take three
    devices in turn. `patches` takes spaced squares and lines of four pixels, erases for a 0, and sums neighbours.
    """

    scheme = ListParameter("Scheme", choices=list(SCHEMES), default="patches")
    recordings = IntegerParameter(
        "Recordings of each pattern", minimum=2, maximum=2000, description="If not given, 18, or 100 with three devices"
    )
    one = NumbersParameter("Pulse for a 1", units="V", default="3", description="One value, or one for each device")
    zero = FloatParameter("Pulse for a 0", units="V", description="If not given, the reset's for patches, else 0")
    folds = IntegerParameter(
        "Folds", minimum=1, maximum=20, default=1, description="1 is the standard split, and 7 the paper's protocol"
    )
    train_images = IntegerParameter("Training images", minimum=100, maximum=60_000, default=60_000)
    test_images = IntegerParameter("Test images", minimum=10, maximum=10_000, default=10_000)
    penalty = FloatParameter("Weight decay at 60,000 images", minimum=0, description="The scheme's if not given")
    data = PathParameter("Folder of the four MNIST files", default="", description="LABRC_DATA or a download if empty")
    shown_digit = IntegerParameter(
        "Digit to draw",
        minimum=0,
        maximum=9,
        default=5,
        description="Its first image is drawn as each device reads it, and one row of that image is streamed",
    )

    rarely_set = ("folds", "train_images", "test_images", "penalty", "shown_digit")
    optional = (*WordProcedure.optional, "recordings", "zero", "penalty")
    made_for = "sefet"
    quick = {"scheme": "rows4", "recordings": 2, "train_images": 300, "test_images": 100}
    patterns = Table(device="", word="", repeat="", use="", pulse="", conductance="S", leakage="A")
    means = Table(device="", word="", pulse="", reading="", conductance="S", spread="S")
    image = Table(row="", column="", bit="")
    digit = Table(row="", column="", conductance="S")
    row = Table(reading="", streamed="S", looked_up="S")
    answers = Table(true="", predicted="", count="")
    plots: tuple[Plot, ...] = (
        Confusion(
            answers,
            count="count",
            title="Test images, from recorded patterns",
            x_name="Predicted digit",
            y_name="True digit",
        ),
        HeatMap(image, "column", "row", "bit", "One image, as bits", y_down=True, square=True),
        HeatMap(digit, "column", "row", "conductance", "That image, looked up", y_down=True, square=True),
        Line(
            patterns,
            "pulse",
            "conductance",
            "word",
            "Recorded patterns",
            style="points",
            x_name="Pulse of the word",
            y_name=CONDUCTANCE,
        ),
        Line(
            row,
            "reading",
            ("streamed", "looked_up"),
            title="One row of that image, streamed",
            style="both",
            y_name=CONDUCTANCE,
        ),
    )
    results = (
        Result("accuracy", about=CAVEAT),
        Result("control_accuracy", about="The same readout on the raw bits, with no device"),
        Result("beats_control", about="The device beats the raw bits by more than the sampling error"),
        Result("fold_accuracies", about="Of each fold, from recorded patterns too"),
        Result("stream_deviation", about="RMS of a streamed row less its looked-up values, as a share of their RMS"),
        Result("recording_scatter", about="The same for the test recordings of those words: what noise alone gives"),
        Result("seconds_per_image", "s", "The bench time that streaming one whole image would take"),
        *HEALTH,
    )

    def plan(self) -> Plan:
        """Choose each device's pulses, and plan the contact tests, the recordings and the streamed row."""
        self.choose_terminals()
        self.chosen = scheme = SCHEMES[self.scheme]
        self.repeats = self.recordings or scheme.recordings
        if len(self.one) not in (1, scheme.devices):
            raise Refused(
                f"{self.scheme} takes {scheme.devices} device(s). Give one voltage, or one for each.", parameter="one"
            )
        if not self.reset_width:
            raise Refused(
                "Patterns can only be looked up if each starts from a reset. Give one.", parameter="reset_width"
            )
        zero = self.zero if self.zero is not None else self.reset_voltage if scheme.erase else 0.0
        self.codings = [Coding(one, zero) for one in list(self.one) * (scheme.devices // len(self.one))]
        self.words, self.device = all_words(scheme.bits), 0
        self.digits = [self.digit]
        if scheme.devices > 1:
            self.compare_devices_in_plots()
        plan = self.words_plan(self.words[-1:] * (MNIST_SIDE // scheme.scans[0].stride[1]), self.codings[-1])
        for coding in self.codings:
            plan = self.words_plan(self.words * self.repeats, coding) + plan + Plan(self.contact_probe(coding))
        return self.with_cable_check(plan + self.reset_plan(2 * scheme.devices), scheme.devices)

    def compare_devices_in_plots(self) -> None:
        """Set the plots for several devices, as in the paper's Fig. 4.

        They show all the devices' answers to each word, and the image as each of them reads it.
        """
        confusion, _, looked_up, _, row = Mnist.plots
        assert isinstance(looked_up, HeatMap)
        maps = [replace(looked_up, title="One image, on device 1")]
        for number in range(2, self.chosen.devices + 1):
            setattr(self, name := f"digit_{number}", table := Table(**self.digit.units))
            self.digits.append(table)
            maps.append(replace(looked_up, table=name, title=f"On device {number}"))
        words = Line(
            self.means,
            "reading",
            "conductance",
            "device",
            "Each device's answer to the words",
            style="points",
            errors="spread",
            x_name="Word, and its pulse",
            y_name=CONDUCTANCE,
        )
        self.plots = (replace(words, main=True), confusion, row, *maps)

    def defaults_taken(self) -> dict[str, Any]:
        taken = {"recordings": self.repeats, "zero": self.codings[0].zero, "penalty": self.chosen.penalty}
        return super().defaults_taken() | taken

    def applied_levels(self) -> Iterator[Level]:
        yield from super().applied_levels()
        yield Level(self.gate, "one", self.one)
        if self.zero is not None:  # otherwise it is 0 V or the reset pulse
            yield Level(self.gate, "zero", self.zero)

    def prepare(self) -> None:
        parts = [
            read_mnist(part, lambda file: self.load(file, self.data), count)
            for part, count in (("train", self.train_images), ("t10k", self.test_images))
        ]
        self.images, self.labels = (np.concatenate(both) for both in zip(*parts, strict=True))
        self.first_test = len(parts[0][0])
        self.shown = self.images[[np.argmax(self.labels == self.shown_digit)]]
        if len(self.images) < 2 * self.folds:
            raise Refused(f"{len(self.images)} images are too few for {self.folds} folds.", parameter="folds")

    def startup(self) -> None:
        """Skip the usual probe for crossed cables at the start of the run.

        The cables are probed with each device's contact instead, so that the operator can put them right and go on.
        """

    def execute(self) -> None:
        tables = []
        for device, coding in enumerate(self.codings):
            self.device = device
            self.make_contact(coding)
            tables.append(self.record_patterns(coding))
            self.record_means(tables[-1])
        half = self.repeats // 2
        self.stream_a_row(tables[-1][:, half:])
        self.draw_digit([table[:, half:].mean(axis=1) for table in tables])
        # A few recordings of pure noise differ from word to word by chance, and can score far from one in ten.
        recordings = np.concatenate([table * depends_on_word(table) for table in tables], axis=2)
        self.score(recordings[:, :half], recordings[:, half:])

    def recover(self) -> None:
        if self.chosen.devices > 1:
            self.ask(f"Check that the probes are on device {self.device + 1}.")
        if cause := self.contact_fault(self.codings[self.device]):
            raise Refused(f"{cause} Set the probes down again, then resume.")

    def contact_probe(self, coding: Coding) -> Stimulus:
        """The stimulus that tests whether a device is in contact.

        A pulse lifts the current out of the noise. Then rest and the read voltage take turns, to cancel offsets.
        """
        rest = {name: self.bench.terminals[name].rest for name in (self.gate, self.biased)}
        turns = rest | {self.biased: np.tile([rest[self.biased], self.read_voltage], _CONTACT_PAIRS)}
        return self.pulses(coding.one, self.width, self.gap, self.read_voltage, False) + self.steps(turns, self.gap)

    def contact_fault(self, coding: Coding) -> str:
        if cause := self.cable_fault():
            return cause
        self.reset()
        response = self.bench.play(self.contact_probe(coding))
        self.reset()
        if any(flags.any() for flags in response.flags.values()):
            return f"Device {self.device + 1} is in compliance or out of range, as a short would be."
        off, on = response[self.drain].reshape(-1, 2).T
        if (np.sign(self.read_voltage) * (on - off)).mean() <= 4 * np.diff(off).std() + 1e-15:
            return f"No current flows through device {self.device + 1}."
        return ""

    def make_contact(self, coding: Coding) -> None:
        for attempt in range(_CONTACT_TRIES):
            if self.device or attempt:
                self.mount(self.device)
            if not (cause := self.contact_fault(coding)):
                return
            logging.getLogger(__name__).warning(cause)
        raise LabrcError(f"{cause} Check the probes and the cables, or take another device.")

    def record_patterns(self, coding: Coding) -> Floats:
        """Play and record every word `repeats` times, and return the conductances as (words, repeats, reads)."""
        order = [self.words[i] for _ in range(self.repeats) for i in self.rng.permutation(len(self.words))]
        taken: dict[str, list[Floats]] = {word: [] for word in self.words}
        for count, (word, conductance, leakage) in enumerate(self.conductances(order, coding), 1):
            taken[word].append(conductance)
            self.record(
                self.patterns,
                device=self.device + 1,
                word=word,
                repeat=len(taken[word]),
                use="train" if len(taken[word]) <= self.repeats // 2 else "test",
                pulse=np.flatnonzero(self.read_mask(word)) + 1,
                conductance=conductance,
                leakage=leakage,
            )
            rounds = count / len(self.words)
            if rounds in (_EARLY_RECORDINGS, self.repeats) and not depends_on_word(np.array(list(taken.values()))):
                logging.getLogger(__name__).warning(
                    f"After {rounds:g} recordings of each pattern, device {self.device + 1} reads the same for all of "
                    "them, so it adds nothing to the accuracy. Check the probe on its gate, or raise the pulse."
                )
        return np.array(list(taken.values()))

    def record_means(self, recordings: Floats) -> None:
        for word, repeats in zip(self.words, recordings, strict=True):
            pulses = np.flatnonzero(self.read_mask(word)) + 1
            self.record(
                self.means,
                device=self.device + 1,
                word=word,
                pulse=pulses,
                reading=[f"{word}: {pulse}" for pulse in pulses],
                conductance=repeats.mean(axis=0),
                spread=repeats.std(axis=0, ddof=1),
            )

    def conductances(self, words: list[str], coding: Coding) -> Iterator[tuple[str, Floats, Floats]]:
        for word, response in self.play_words(words, coding):
            if not np.isfinite(current := response[self.drain]).all():
                raise LabrcError(
                    f"The pattern {word} was in compliance or out of range, so no image can be looked up in it. Lower "
                    "the pulse or the read voltage, or raise the range."
                )
            yield word, current / self.read_voltage, self.leakage(response)

    def stream_a_row(self, recordings: Floats) -> None:
        """Play one row of the shown image on the mounted device, and report how far it lies from the recordings.

        It is the row that has the most kinds of word.
        """
        numbers = max(self.chosen.scans[0].words(self.shown)[..., 0], key=lambda row: len(set(row)))
        played = self.conductances([self.words[number] for number in numbers], self.codings[-1])
        streamed, looked_up = np.array([readings for _, readings, _ in played]), recordings[numbers].mean(axis=1)
        self.record(
            self.row, reading=np.arange(streamed.size) + 1, streamed=streamed.ravel(), looked_up=looked_up.ravel()
        )
        size, repeats = np.linalg.norm(looked_up) or np.nan, recordings.shape[1]
        variance = recordings[numbers].var(axis=1, ddof=1).sum() if repeats > 1 else np.nan
        words = self.chosen.devices * sum(scan.count(MNIST_SIDE) for scan in self.chosen.scans)
        self.report(
            stream_deviation=np.linalg.norm(streamed - looked_up) / size,
            recording_scatter=np.sqrt(variance * (1 + 1 / repeats)) / size,
            seconds_per_image=words * self.word_seconds(self.chosen.bits, self.codings[-1]),
        )

    def draw_digit(self, means_by_device: list[Floats]) -> None:
        """Record the shown image, as bits and as each device's readings, for the paper's Figs. 3C and 4B.

        Where words overlap, only the last reading of each is shown.
        """
        scan = self.chosen.scans[0]
        self.record_picture(self.image, "bit", self.shown[0])
        for table, means in zip(self.digits, means_by_device, strict=True):
            readings = means[scan.words(self.shown)[..., 0]][..., -scan.stride[1] :]
            self.record_picture(table, "conductance", readings.reshape(MNIST_SIDE, -1))

    def record_picture(self, table: Table, name: str, pixels: NDArray[Any]) -> None:
        row, column = np.indices(pixels.shape).reshape(2, -1) + 1
        self.record(table, row=row, column=column, **{name: pixels.ravel()})

    def score(self, seen: Floats, unseen: Floats) -> None:
        """Train and test the readout, and the control on raw bits, and report their accuracies.

        The training images are looked up in the recordings `seen`, and the test images in `unseen`.
        """
        numbers = np.arange(len(self.images))
        tests = np.array_split(numbers, self.folds) if self.folds > 1 else [numbers[self.first_test :]]
        penalty = self.chosen.penalty if self.penalty is None else self.penalty
        bits = self.images.reshape(len(numbers), -1)
        counts, right, control_right = np.zeros((10, 10), int), [], []
        for test in tests:
            train = np.delete(numbers, test)
            labels, truth = self.labels[train], self.labels[test]
            readout = fit_readout(self.chosen.features(self.images[train], seen, seen, self.rng), labels, penalty)
            answers = readout.classify(self.chosen.features(self.images[test], unseen, seen, self.rng))
            counts += confusion_counts(truth, answers, 10)
            right.append(answers == truth)
            control = fit_readout(bits[train].astype(np.float32), labels, RAW_PENALTY)
            control_right.append(control.classify(bits[test]) == truth)
        self.record(self.answers, **confusion_columns(counts))
        ours, controls = np.concatenate(right), np.concatenate(control_right)
        self.report(accuracy=ours.mean(), control_accuracy=controls.mean(), beats_control=is_better(ours, controls))
        if self.folds > 1:
            self.report(fold_accuracies=[fold.mean() for fold in right])
