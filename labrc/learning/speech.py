"""Spoken digits: the recordings, features of an utterance, and the classifier of Coulombe et al. (2017)."""

from __future__ import annotations

import io
import itertools
import re
import wave
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.learning.readout import fit_ridge

Array = NDArray[np.float64]
RATE = 8000  # samples a second
DIGITS = 10
LONGEST, MOST_SAMPLES = 10 * RATE, 40_000_000
_NAME = re.compile(r"(?:.*/)?(\d)_([^/]+)_(\d+)\.wav", re.IGNORECASE)


@dataclass(frozen=True)
class Utterance:
    digit: int
    speaker: str
    take: int
    sound: Array  # with zero mean and unit variance


def read_utterances(archive: bytes, takes: int) -> list[Utterance]:
    """The first takes of each digit and speaker in a zip of `DIGIT_SPEAKER_TAKE.wav` files, in a fixed order."""
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as folder:
            named = [(entry, match) for entry in folder.infolist() if (match := _NAME.fullmatch(entry.filename))]
            named = [(entry, match) for entry, match in named if int(match[3]) < takes]
            if sum(entry.file_size for entry, _ in named) > 2 * MOST_SAMPLES:
                raise Refused(f"The recordings hold over {MOST_SAMPLES:,} samples. Use fewer takes.", parameter="takes")
            found = [Utterance(int(m[1]), m[2].casefold(), int(m[3]), _sound(folder.read(e), m[0])) for e, m in named]
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise Refused(f"The recordings are not a readable zip file ({error}). Give one.", parameter="data") from error
    if not found:
        raise Refused("The zip file holds no recording named like 7_anna_0.wav. Rename them.", parameter="data")
    return sorted(found, key=lambda each: (each.digit, each.speaker, each.take))


def _sound(data: bytes, name: str) -> Array:
    remedy = "Save it as mono 16-bit PCM at 8 kHz, up to 10 s long."
    try:
        with wave.open(io.BytesIO(data)) as file:
            shape = file.getparams()
            samples = np.frombuffer(file.readframes(shape.nframes), "<i2").astype(float)
    except (wave.Error, EOFError, ValueError) as error:
        raise Refused(f"{name} is not a plain WAV file. {remedy}", parameter="data") from error
    if shape[:3] != (1, 2, RATE) or len(samples) > LONGEST:
        found = f"{shape.nframes} samples of {8 * shape.sampwidth} bits at {shape.framerate} Hz on {shape.nchannels}"
        raise Refused(f"{name} has {found} channel(s). {remedy}", parameter="data")
    if not len(samples) or not np.ptp(samples):
        raise Refused(f"{name} is silent. Record it again, or remove it.", parameter="data")
    return (samples - samples.mean()) / samples.std()


def mel_spaced(low: float, high: float, count: int) -> Array:
    """Frequencies in Hz, evenly spaced in pitch."""
    return np.geomspace(700 + low, 700 + high, count) - 700


def mel_power(sound: Array, bands: int = 24, window: int = 256, hop: int = 80) -> Array:
    """The power in triangular mel bands, with a row for each frame: the usual digital front end."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(sound, window // 2), window)[::hop]
    hertz, edges = np.fft.rfftfreq(window, 1 / RATE)[:, None], mel_spaced(60.0, 3900.0, bands + 2)
    rising, falling = (hertz - edges[:-2]) / np.diff(edges)[:-1], (edges[2:] - hertz) / np.diff(edges)[1:]
    return np.abs(np.fft.rfft(frames * np.hanning(window))) ** 2 @ np.maximum(np.minimum(rising, falling), 0)


def segment_means(frames: Array, segments: int) -> Array:
    """The mean of each channel over equal parts of an utterance, as one row. A frame may straddle two parts."""
    edges, starts = np.linspace(0, len(frames), segments + 1)[:, None], np.arange(len(frames))
    shares = np.maximum(np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts), 0)
    return (shares @ frames).ravel() * segments / len(frames)


def log_power_features(frames: Array, segments: int) -> Array:
    """Segment means of the logarithm. The floor, 60 dB under the utterance's mean, keeps silence finite."""
    power = np.abs(frames)
    return segment_means(np.log(power + 1e-6 * power.mean() + np.finfo(float).tiny), segments)


def sections(channels: int, length: int, stride: int) -> list[slice]:
    """Stretches of a chain. A device with fewer channels than that is one section."""
    return [slice(start, start + length) for start in range(0, max(channels - length, 0) + 1, stride)]


def vote_by_sections(train: Sequence[Array], digits: NDArray[Any], test: Sequence[Array]) -> NDArray[np.intp]:
    """The paper's classifier, from each utterance's frames.

    Every overlapping section of 40 channels gives a score for each digit, summed over the utterance. Then each pair
    of digits is compared by Fisher's discriminant on the differences of their scores, and the most votes win.
    """
    lengths = np.array([len(frames) for frames in (*train, *test)])
    means = np.array([frames.mean(axis=0) for frames in (*train, *test)])
    targets = np.eye(DIGITS)[np.repeat(digits, lengths[: len(train)])]
    parts = sections(means.shape[1], 40, 20)
    fits = [fit_ridge(np.concatenate([frames[:, part] for frames in train]), targets) for part in parts]
    scores = np.stack([fit.scores(means[:, part]) for fit, part in zip(fits, parts, strict=True)], axis=2)
    known, new = np.split(scores * lengths[:, None, None], [len(train)])
    votes = np.zeros((len(test), DIGITS))
    for a, b in itertools.combinations(np.unique(digits), 2):
        first, second = ((known[:, a] - known[:, b])[digits == digit] for digit in (a, b))
        spread = sum(np.atleast_2d(np.cov(each.T, bias=True)) for each in (first, second))
        spread += (1e-6 * np.trace(spread) + np.finfo(float).eps) * np.eye(len(parts))
        direction = np.linalg.solve(spread, first.mean(axis=0) - second.mean(axis=0))
        above, below = np.sort(first @ direction), np.sort(second @ direction)
        values = np.sort(np.concatenate([above, below]))
        cuts = (values[1:] + values[:-1]) / 2
        merit = np.searchsorted(below, cuts) / len(below) - np.searchsorted(above, cuts) / len(above)
        wins = (new[:, a] - new[:, b]) @ direction > cuts[merit.argmax()]
        votes[:, a] += wins
        votes[:, b] += ~wins
    return votes.argmax(axis=1)
