"""The formant table of Hillenbrand, Getty, Clark and Wheeler (1995)."""

from __future__ import annotations

import csv
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from labrc.common.input_files import DataFile
from labrc.errors import Refused

VOWDATA = DataFile(
    "hillenbrand",
    "vowdata.dat",
    "https://raw.githubusercontent.com/kleinschmidt/hdp-bayes-vowels/0787a1ab4007217f0ad2a756e0d1c4385f676fd2/"
    "hillenbrand-data/vowdata.dat",
    "05a4a69e2c6b0f444077245b1427d12bc86f8d7a32ae7a4b63f7e06e5712e4b1",
)
VOWDATA_RECORDINGS, HELD_OUT = 1373, 256  # complete ones, and how many of them validate and how many test
# As in van de Ven et al. (2023), the duration of a vowel is not among its features.
VOWEL_FREQUENCIES = ("f0", "F1", "F2", "F3", "F4", *(f"F{n} at {share} %" for share in (20, 50, 80) for n in (1, 2, 3)))
FEATURES = len(VOWEL_FREQUENCIES)
FEWEST = 20  # complete recordings of each vowel
MOST = 20_000
AUDIBLE = (20.0, 20_000.0)  # Hz

_ROW = re.compile(r"""[,;\t]*["']?([mwbg]\d+[a-z]{2})["']?(?: *([,;\t|])| +|$)(.*)""", re.IGNORECASE)
_MISSING = ("", "na", "n/a", "#n/a", "nan")


@dataclass(frozen=True)
class VowelRecordings:
    """Recordings of spoken vowels: the formant frequencies of each, and which vowel it is."""

    formants: NDArray[np.float64]  # recordings x 14, in Hz
    labels: NDArray[np.intp]
    vowels: tuple[str, ...]  # the name of each label

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> VowelRecordings:
        return VowelRecordings(self.formants[rows], self.labels[rows], self.vowels)

    def split(self, rng: np.random.Generator) -> list[VowelRecordings]:
        """The training, validation and test parts, each in random order: 861, 256 and 256 of the whole table."""
        held = count_held_out(len(self))
        return [self[rows] for rows in np.split(rng.permutation(len(self)), [-2 * held, -held])]

    @cached_property
    def centres(self) -> NDArray[np.float64]:
        """For each recording, the mean formants of its vowel."""
        _, labels, counts = np.unique(self.labels, return_inverse=True, return_counts=True)
        return np.column_stack([np.bincount(labels, column) / counts for column in self.formants.T])[labels]

    @cached_property
    def spread(self) -> NDArray[np.float64]:
        """How recordings of one vowel differ: `white noise @ spread` has their covariance."""
        offsets = self.formants - self.centres
        rounding = np.eye(FEATURES) / 12  # to whole hertz
        return np.linalg.cholesky(offsets.T @ offsets / len(self) + rounding).T.astype(float)

    def scattered(self, rows: NDArray[np.intp], dimensions: int, rng: np.random.Generator) -> VowelRecordings:
        """Made-up recordings near those of `rows`, for a readout that will see so many `dimensions` of them.

        A readout that has seen a device around the training points, and not only at them, does not follow its kinks.
        This is a smoothed bootstrap that keeps each vowel's spread, with Silverman's rule for the width.
        """
        width = (4 * len(self.vowels) / ((dimensions + 2) * len(self))) ** (1 / (dimensions + 4))
        kept = np.sqrt(1 - width**2)
        drawn = kept * self.formants[rows] + (1 - kept) * self.centres[rows]
        return VowelRecordings(
            drawn + width * rng.standard_normal(drawn.shape) @ self.spread, self.labels[rows], self.vowels
        )

    def with_copies(self, copies: int, dimensions: int, rng: np.random.Generator) -> VowelRecordings:
        """These recordings, and after them so many scattered copies of each."""
        more = self.scattered(np.tile(np.arange(len(self)), copies), dimensions, rng)
        return VowelRecordings(
            np.vstack([self.formants, more.formants]), np.append(self.labels, more.labels), self.vowels
        )


def count_held_out(recordings: int) -> int:
    """The size of the validation part for a table of so many recordings. The test part is as large."""
    return round(recordings * HELD_OUT / VOWDATA_RECORDINGS)


def read_vowels(data: bytes, source: str) -> VowelRecordings:
    """The recordings in which every frequency could be measured, in the order of their names."""
    if b"\0" in data:
        raise _refusal(f"{source} is not plain text in UTF-8. A spreadsheet has to be saved as CSV.")
    rows: dict[str, list[float]] = {}
    for number, line in enumerate(data.decode("utf-8-sig", errors="replace").splitlines(), 1):
        where = f"Line {number} of {source}"
        if match := _ROW.fullmatch(line.strip(" ")):
            if (name := match[1].casefold()) in rows:
                raise _refusal(f"{where} repeats the recording {name}, which could then be in training and test.")
            rows[name] = _frequencies(match[3], match[2], where)
            if len(rows) > MOST:
                raise _refusal(f"{source} has more than {MOST:,} recordings.")
        elif len(re.findall(r"\d{3,}", line)) >= FEATURES // 2:
            raise _refusal(f"{where} holds frequencies, but does not start with a name such as m01ae.")
    names = sorted(name for name, row in rows.items() if all(row))
    counts = Counter(name[-2:] for name in names)
    if len(counts) < 3:
        raise _refusal(f"{source} has complete recordings of {len(counts)} vowels, and needs three or more.")
    for vowel, count in counts.items():
        if count < FEWEST:
            raise _refusal(f"{source} has {count} complete recordings of {vowel!r}, and a split needs {FEWEST}.")
    vowels, labels = np.unique([name[-2:] for name in names], return_inverse=True)
    return VowelRecordings(np.array([rows[name] for name in names]), labels, tuple(map(str, vowels)))


def _frequencies(text: str, separator: str | None, where: str) -> list[float]:
    """The frequencies in one line of the table, which follow the duration. 0 is one that could not be measured."""
    cells = (
        [cell.strip() for cell in next(csv.reader([text[:1000]], delimiter=separator))] if separator else text.split()
    )
    if len(cells) <= FEATURES or any(cells[FEATURES + 1 :]):
        raise _refusal(f"{where} has {len(cells)} values after the name, and needs a duration and 14 frequencies.")
    values = []
    for cell in cells[1 : FEATURES + 1]:
        try:
            # Whether 2,012 has a decimal comma is unknown, but as 2.012 it is refused below.
            value = 0.0 if cell.casefold() in _MISSING else float(cell.replace(",", "."))
        except ValueError:
            value = np.nan
        if value and not AUDIBLE[0] <= value <= AUDIBLE[1]:
            raise _refusal(f"{where} has {cell!r} for a frequency in Hz, which is written as in 2012, or 0 if unknown.")
        values.append(value)
    return values


def _refusal(cause: str) -> Refused:
    return Refused(f"{cause} Give Hillenbrand's vowdata.dat, or a table laid out like it.", parameter="data")
