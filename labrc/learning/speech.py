"""Spoken digits: the recordings, features of an utterance, and the classifier of Coulombe et al. (2017)."""

from __future__ import annotations

import io
import itertools
import re
import wave
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.learning.readout import fit_ridge

Array = NDArray[np.float64]
SPEECH_RATE = 8000  # samples a second
DIGITS = 10
LONGEST, MOST_SAMPLES = 10 * SPEECH_RATE, 40_000_000
_NAME = re.compile(r"(?:.*[/\\])?(\d)_([^/\\]+)_(\d{1,9})\.wav", re.IGNORECASE)


@dataclass(frozen=True)
class Utterance:
    """One recording of a spoken digit."""

    digit: int
    speaker: str
    take: int
    sound: Array  # with zero mean and unit variance


def pack_utterances(folder: Path) -> bytes:
    """The recordings anywhere under a folder as a zip, whose bytes depend only on their names and contents."""
    archive, size = io.BytesIO(), 0
    names = sorted(
        path.relative_to(folder).as_posix() for path in folder.rglob("[0-9]_*") if _NAME.fullmatch(path.name)
    )
    if not names:
        raise Refused(f"{folder} holds no recording named like 7_anna_0.wav. Give another folder.", parameter="data")
    try:
        with zipfile.ZipFile(archive, "w") as packed:
            for name in names:
                if (size := size + (folder / name).stat().st_size) > 2 * MOST_SAMPLES:
                    raise Refused(f"{folder} holds over {MOST_SAMPLES:,} samples. Give fewer.", parameter="data")
                entry = zipfile.ZipInfo(name)
                entry.create_system = 0
                packed.writestr(entry, (folder / name).read_bytes())
    except OSError as error:
        raise Refused(f"Cannot read {error.filename}: {error.strerror}.", parameter="data") from error
    return archive.getvalue()


def read_utterances(archive: bytes, takes: int) -> list[Utterance]:
    """The first takes of each digit and speaker in a zip of `DIGIT_SPEAKER_TAKE.wav` files, in a fixed order."""
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as folder:
            chosen = _first_takes(folder.infolist(), takes)
            if sum(entry.file_size for entry in chosen.values()) > 2 * MOST_SAMPLES:
                raise Refused(f"The recordings hold over {MOST_SAMPLES:,} samples. Use fewer takes.", parameter="takes")
            found = [Utterance(*key, _sound(folder.read(entry), entry.filename)) for key, entry in chosen.items()]
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise Refused(f"The recordings are not a readable zip file ({error}). Give one.", parameter="data") from error
    if not found:
        raise Refused("The zip file holds no recording named like 7_anna_0.wav. Rename them.", parameter="data")
    return found


def _first_takes(entries: list[zipfile.ZipInfo], takes: int) -> dict[tuple[int, str, int], zipfile.ZipInfo]:
    """The zip entries of the first `takes` takes of each digit and speaker, keyed by digit, speaker and take.

    A copy is left out, since it would be tested on after being trained on.
    """
    groups: dict[tuple[int, str], dict[int, zipfile.ZipInfo]] = defaultdict(dict)
    for entry in entries:
        if match := _NAME.fullmatch(entry.filename):
            first = groups[int(match[1]), match[2].casefold()].setdefault(int(match[3]), entry)
            if first.CRC != entry.CRC:
                message = f"{first.filename} and {entry.filename} are the same take, but differ. Rename or remove one."
                raise Refused(message, parameter="data")
    return {(*key, take): groups[key][take] for key in sorted(groups) for take in sorted(groups[key])[:takes]}


def _sound(data: bytes, name: str) -> Array:
    """The samples of a WAV file, with zero mean and unit variance. Any but mono 16-bit at 8 kHz is refused."""
    remedy = "Save it as mono 16-bit PCM at 8 kHz, up to 10 s long."
    try:
        with wave.open(io.BytesIO(data)) as file:
            shape = file.getparams()
            samples = np.frombuffer(file.readframes(shape.nframes), "<i2").astype(float)
    except (wave.Error, EOFError, ValueError) as error:
        raise Refused(f"{name} is not a plain WAV file. {remedy}", parameter="data") from error
    if shape[:3] != (1, 2, SPEECH_RATE) or len(samples) > LONGEST:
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
    hertz, edges = np.fft.rfftfreq(window, 1 / SPEECH_RATE)[:, None], mel_spaced(60.0, 3900.0, bands + 2)
    rising, falling = (hertz - edges[:-2]) / np.diff(edges)[:-1], (edges[2:] - hertz) / np.diff(edges)[1:]
    return np.abs(np.fft.rfft(frames * np.hanning(window))) ** 2 @ np.maximum(np.minimum(rising, falling), 0)


def segment_means(frames: Array, segments: int) -> Array:
    """The mean of each channel over equal parts of an utterance, as one row. A frame may straddle two parts."""
    edges, starts = np.linspace(0, len(frames), segments + 1)[:, None], np.arange(len(frames))
    shares = np.maximum(np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts), 0)
    return (shares @ frames).ravel() * segments / len(frames)


def log_power_features(frames: Array, segments: int) -> Array:
    """The features of one utterance: the `segment_means` of the logarithm of its frames.

    The floor, 60 dB under the utterance's mean, keeps silence finite.
    """
    power = np.abs(frames)
    return segment_means(np.log(power + 1e-6 * power.mean() + np.finfo(float).tiny), segments)


def channel_sections(channels: int, length: int, stride: int) -> list[slice]:
    """Slices of `length` neighbouring channels, one every `stride`. A device with fewer channels is one section."""
    return [slice(start, start + length) for start in range(0, max(channels - length, 0) + 1, stride)]


def vote_by_sections(train: Sequence[Array], digits: NDArray[Any], test: Sequence[Array]) -> NDArray[np.intp]:
    """Train the paper's classifier on the frames of `train`, and return the digit of each utterance in `test`.

    Every overlapping section of 40 channels gives a score for each digit, summed over the utterance. Then each pair
    of digits is compared by Fisher's discriminant on the differences of their scores, and the most votes win.

    The discriminant is one linear solve. scikit-learn's would add 0.5 s of importing, and refuses to train on one
    utterance of each digit.
    """
    lengths = np.array([len(frames) for frames in (*train, *test)])
    means = np.array([frames.mean(axis=0) for frames in (*train, *test)])
    targets = np.eye(DIGITS)[np.repeat(digits, lengths[: len(train)])]
    parts = channel_sections(means.shape[1], 40, 20)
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
