"""The ways in which sefet-mnist cuts an image into words, and scores them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labrc.learning import (
    ByteArray,
    FeatureArray,
    PixelScan,
    Readout,
    fit_logistic,
    image_features,
    informative_components,
)

FULL_SIZE = 60_000  # training images for which the penalties hold. Fewer images need a stronger one
RAW_PENALTY = 2e-4
ITERATIONS = 60


@dataclass(frozen=True)
class Scheme:
    """One way to cut an image into words, with the settings that suit it.

    erase: a 0 is a pulse at the reset voltage, not no pulse. Each read then tells the length of a run of 1s.
    recordings: how often each pattern is recorded. What three devices add lies in their small differences, which take
        many recordings to measure.
    penalty: the readout's weight decay. It was chosen on the last 10,000 training images, with device seeds that no
        reported figure uses.
    """

    scans: tuple[PixelScan, ...]
    penalty: float
    devices: int = 1
    recordings: int = 18
    pool: int = 1
    erase: bool = False

    @property
    def bits(self) -> int:
        return len(self.scans[0].offsets)

    def features(self, images: ByteArray, recordings: NDArray, like: NDArray, rng: np.random.Generator) -> FeatureArray:
        """The features of these images, looked up in `recordings`.

        `like` holds the recordings that training may see, which alone decide how the reads are combined.
        """
        return image_features(images, self.scans, self.pool, informative_components(recordings, like), rng)


def fit_readout(features: FeatureArray, labels: ByteArray, penalty: float) -> Readout:
    """Fit a logistic readout, with a penalty that is stronger for fewer training images.

    The features are not scaled, since that would raise the noise of pixels that are nearly always blank to the size of
    a signal.
    """
    penalty *= FULL_SIZE / len(labels)
    return fit_logistic(features, labels, penalty=penalty, standardise=False, iterations=ITERATIONS)


def _line(down: int, right: int, bits: int = 4, stride: tuple[int, int] = (1, 1)) -> PixelScan:
    return PixelScan(tuple((down * bit, right * bit) for bit in range(bits)), stride)


_SQUARES = tuple(
    PixelScan(((0, 0), *middle, (gap, gap)))
    for gap in (2, 3)
    for middle in (((0, gap), (gap, 0)), ((gap, 0), (0, gap)))
)
_LINES = tuple(_line(gap * down, gap * right) for gap in (1, 2) for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)))
_ROWS, _COLUMNS = _line(0, 1, 3, (1, 3)), _line(1, 0, 3, (3, 1))

SCHEMES = {
    "patches": Scheme(_SQUARES + _LINES, 3e-3, pool=4, erase=True),
    "rows4": Scheme((_line(0, 1, 4, (1, 4)),), 5e-4),
    "rows3": Scheme((_ROWS,), 1e-3, devices=3, recordings=100),
    "rows-columns": Scheme((_ROWS, _COLUMNS), 2e-3, devices=3, recordings=100),
}
