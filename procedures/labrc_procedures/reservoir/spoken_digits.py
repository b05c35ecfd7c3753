"""Recognising spoken digits from a device's response to the sound."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import FloatParameter, IntegerParameter, ListParameter, Parameter

import labrc
from labrc import (
    Confusion,
    DataFile,
    LevelsParameter,
    NamesParameter,
    PathParameter,
    Plan,
    Refused,
    Result,
    Stimulus,
    Table,
)
from labrc.common import cache_folder
from labrc.learning import (
    DIGITS,
    SPEECH_RATE,
    Array,
    confusion_columns,
    confusion_counts,
    fit_logistic,
    is_better,
    log_power_features,
    mel_power,
    pack_utterances,
    read_utterances,
    vote_by_sections,
)
from labrc_procedures.reservoir.stream import channels, unclipped, usual_drive
from labrc_procedures.terminals import prefer, require_voltage_sources, to_drive, to_read


class Recordings(DataFile):
    """The data set of spoken digits, which may also be given as an unpacked folder."""

    def find(self, given: str = "", *, download: bool = True) -> Path:
        """The path of the data set's zip file.

        An unpacked folder is zipped into the cache, so that one checksum names it for a replay or a sweep.
        """
        path = super().find(given, download=download)
        if path.is_file() or not Path(given).is_dir():
            return path
        data = pack_utterances(Path(given))
        path = cache_folder() / "data" / self.folder / f"{hashlib.sha256(data).hexdigest()[:16]}.zip"
        if not path.is_file():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_bytes(data)
            partial.replace(path)
        return path


# GitHub does not promise the same bytes for an archive, so there is no checksum; the zip checks each recording.
FSDD = Recordings(
    "fsdd",
    "free-spoken-digit-dataset.zip",
    "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/refs/tags/v1.0.10.zip",
    None,
)
SILENCE = 112  # samples before an utterance: the paper's 70 time units
MEAN_SAMPLES, PER_TAKE, PEAK = 3500, 60, 20.0  # of this data set, for the plan; the peak in standard deviations
SHOT_UTTERANCES = 12  # in one shot. This many fit even if they are the longest that are read
MOST_VALUES = 60e6  # this many readings, together with the samples played, fill a run file of 1 GB
PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4)


@dataclass(frozen=True)
class Method:
    """How one method drives the device, and what it reads."""

    terminal: str
    read: str
    gain: float  # volts for one standard deviation of the sound
    hold: dict[str, float] = field(default_factory=dict)


METHODS = {
    "graded": Method("sound", "bands", 1.0),
    "uniform": Method("signal", "power", 0.7, {"pump": 0.8}),
    "paper": Method("signal", "envelope", 6.0, {"pump": 2.0, "tuning": 1.0}),
}


class SpokenDigits(labrc.Procedure):
    """Recognise the spoken digits of the Free Spoken Digit Dataset from the device's response, cross-validated.

    Each recording is played once, in random order, as a voltage at 8 kHz, or slower where the bench needs that. `paper`
    is the method of Coulombe et al. (2017): the rectified sound drives the uniform chain hard, and sections of
    envelopes vote. `uniform` drives that chain gently with the sound itself, and classifies the logarithm of each
    oscillator's power over parts of the utterance. `graded` does the same on a chain whose resonances span the speech
    band.
    """

    method = ListParameter("Method", choices=list(METHODS), default="graded")
    takes = IntegerParameter("Takes of each digit and speaker", minimum=2, maximum=50, default=50)
    folds = IntegerParameter("Folds", minimum=2, maximum=20, default=5)
    segments = IntegerParameter("Parts of an utterance", minimum=1, maximum=16, default=4)
    frame = FloatParameter("Sound between readings", units="s", minimum=1 / SPEECH_RATE, maximum=0.1, default=0.02)
    period = FloatParameter(
        "Time of each sample", units="s", minimum=0, default=0.0, description="0 is 125 µs, or the bench's least"
    )
    gain = FloatParameter("Level of the sound, RMS", units="V", minimum=0, description="The method's if not given")
    terminal = Parameter("Input terminal", default="", description="The method's, or the first source, if empty")
    read = NamesParameter("Terminals to read", default="", description="The method's, or the outputs, if empty")
    hold = LevelsParameter("Other biases", description="As in pump=0.5. `gate` brings drain=-1")
    data = PathParameter("Recordings", default="", description="A zip file or a folder. Found or downloaded if empty")

    default_bench = "sim-duffing"
    optional = ("gain",)
    rarely_set = ("folds", "segments", "frame", "period")
    quick = {"takes": 2, "folds": 2, "segments": 2}
    counts = Table(true="", predicted="", count="")
    predictions = Table(speaker="", take="", fold="", true="", predicted="")
    plots = (
        Confusion(
            counts,
            count="count",
            title="Spoken digits, cross-validated",
            x_name="Predicted digit",
            y_name="Spoken digit",
        ),
    )
    results = (
        Result("accuracy", about="Cross-validated, with every speaker on both sides"),
        Result("control_accuracy", about="No reservoir: the same readout on the input's own level"),
        Result(
            "beats_control",
            about="The device beats the same readout on the sound's own level by more than the sampling error",
        ),
        Result("log_mel_accuracy", about="No reservoir: the power readout on 24 digital log-mel bands"),
        Result("new_speaker_accuracy", about="With each speaker held out in turn"),
        Result("utterances"),
        Result("limited", about="Share of the samples that were cut to the terminal's range"),
    )

    def plan(self) -> Plan:
        """Choose the terminals, the gain and the timing, and plan the shots from a sound of typical length."""
        method, bench = METHODS[self.method], self.bench
        self.input = to_drive(bench, self.terminal or (method.terminal if prefer(bench, method.terminal) else ""))
        usual = usual_drive(bench, self.input)
        read = [method.read] if method.read in bench.readable else usual.read
        self.outputs = to_read(bench, self.read or read, self.input)
        quickest = float(bench.compile(Stimulus({}, read=self.outputs)).hold[0])  # an instrument may need spare time
        self.seconds = self.period or max(1 / SPEECH_RATE, quickest)
        self.held = {name: volts for name, volts in method.hold.items() if name in bench.driven}
        self.held |= usual.hold | self.hold
        require_voltage_sources(bench, [self.input, *self.held])
        if self.input in self.hold:
            raise Refused(f"{self.input!r} is the input, so it cannot be held too.", parameter="hold")
        self.span = bench.limits().span(self.input)
        self.volts = method.gain if self.gain is None else self.gain
        if not 0 < self.volts <= self.span[1] * (1 + 2e-7):  # rounding may pass the limit, and the levels are cut to it
            message = f"The sound's level must be above 0 and within the {self.span[1]:g} V of {self.input!r}."
            raise Refused(f"{message} Give another gain.", parameter="gain")
        if self.folds > self.takes:
            raise Refused(f"{self.folds} folds need at least {self.folds} takes.", parameter="folds")
        self.frame_samples = round(self.frame * SPEECH_RATE)
        self.check_file_size(PER_TAKE * self.takes * MEAN_SAMPLES)
        sample = np.sin(np.arange(MEAN_SAMPLES) / 3)
        sample[:2] = -PEAK, PEAK
        return Plan(self.shot([sample] * SHOT_UTTERANCES), -(-PER_TAKE * self.takes // SHOT_UTTERANCES))

    def defaults_taken(self) -> dict[str, Any]:
        return {"terminal": self.input, "gain": self.volts}

    def check_file_size(self, samples: int) -> None:
        if samples / self.frame_samples * channels(self.bench, self.outputs) > MOST_VALUES:
            raise Refused("The run file would pass 1 GB. Use a longer frame or fewer takes.", parameter="frame")

    def prepare(self) -> None:
        self.utterances = read_utterances(self.load(FSDD, self.data), self.takes)
        counts = np.bincount([each.digit for each in self.utterances])
        if np.count_nonzero(counts) < 2 or counts[counts > 0].min() < max(self.folds, 4):
            least = max(self.folds, 4)
            raise Refused(f"It takes two digits or more, with {least} recordings of each.", parameter="data")
        self.check_file_size(sum(len(each.sound) for each in self.utterances))
        longest = sorted((each.sound for each in self.utterances), key=len)[-SHOT_UTTERANCES:]
        self.bench.check(self.shot(longest))

    def levels(self, sound: Array) -> Array:
        """The voltages for one sound, before they are cut to the terminal's range.

        Silence comes first, and more follows the sound, up to a whole number of frames.
        """
        sound = np.pad(sound, (SILENCE, -(SILENCE + len(sound)) % self.frame_samples))
        return self.volts * (np.abs(sound) if self.method == "paper" else sound)

    def shot(self, sounds: Sequence[Array]) -> Stimulus:
        levels = np.clip(np.concatenate([self.levels(sound) for sound in sounds]), *self.span)
        measured = np.arange(1, len(levels) + 1) % self.frame_samples == 0
        return Stimulus({**self.held, self.input: levels}, self.seconds, self.outputs, measured)

    def execute(self) -> None:
        """Play every recording once, and cross-validate the readout on the device's response and on the controls."""
        played = [self.utterances[number] for number in self.rng.permutation(len(self.utterances))]
        device: list[Array] = []
        plain: list[Array] = []
        limited = samples = 0
        for first in range(0, len(played), SHOT_UTTERANCES):
            sounds = [each.sound for each in played[first : first + SHOT_UTTERANCES]]
            frames = unclipped(self.bench.play(self.shot(sounds)), self.outputs)
            for levels in map(self.levels, sounds):
                own, frames = np.split(frames, [len(levels) // self.frame_samples])
                device.append(own)
                level = levels if self.method == "paper" else levels**2
                plain.append(level.reshape(len(own), -1).mean(axis=1, keepdims=True))
                limited += int(np.count_nonzero(levels != np.clip(levels, *self.span)))
                samples += len(levels)
            self.progress(0.7 * len(device) / len(played))
        self.report(utterances=len(played), limited=limited / samples)

        digits, speakers = np.array([each.digit for each in played]), np.array([each.speaker for each in played])
        folds = np.empty(len(played), int)  # dealt out in turn, so that each has its share of every digit and speaker
        folds[np.lexsort((speakers, digits))] = np.arange(len(played)) % self.folds
        paper = self.method == "paper"
        predicted = self.cross_validate(device, digits, folds, paper)
        takes = np.array([each.take for each in played])
        self.record(self.predictions, speaker=speakers, take=takes, fold=folds, true=digits, predicted=predicted)
        self.record(self.counts, **confusion_columns(confusion_counts(digits, predicted, DIGITS)))
        self.report(accuracy=np.mean(predicted == digits))
        self.progress(0.85)
        control_right = self.cross_validate(plain, digits, folds, paper) == digits
        self.report(control_accuracy=control_right.mean(), beats_control=is_better(predicted == digits, control_right))
        mel = [mel_power(each.sound) for each in played]
        self.report(log_mel_accuracy=np.mean(self.cross_validate(mel, digits, folds, paper=False) == digits))
        if len(set(speakers)) > 1:
            self.report(new_speaker_accuracy=np.mean(self.cross_validate(device, digits, speakers, paper) == digits))

    def cross_validate(self, frames: list[Array], digits: NDArray, groups: NDArray, paper: bool) -> NDArray[np.intp]:
        """The digit of each utterance, by a readout that was fitted and tuned without its group."""
        if not paper:
            features = np.array([log_power_features(each, self.segments) for each in frames], np.float32)
        predicted = np.empty(len(digits), np.intp)
        for group in np.unique(groups):
            train, test = np.flatnonzero(groups != group), np.flatnonzero(groups == group)
            if paper:
                known, new = ([frames[number] for number in part] for part in (train, test))
                predicted[test] = vote_by_sections(known, digits[train], new)
            else:
                readout = fit_logistic(features[train], digits[train], penalty=PENALTIES, iterations=50, tolerance=1e-3)
                predicted[test] = readout.classify(features[test])
        return predicted
