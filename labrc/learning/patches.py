"""Black-and-white images as short binary words, and features looked up from recordings of those words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ByteArray = NDArray[np.uint8]
FeatureArray = NDArray[np.float32]
_CHUNK = 128  # images at a time, so that their readings stay in the processor's cache
_FAINTEST = 1e-3  # a direction that varies less than this, against the strongest, is not raised to its size
_LEAST_SHARE = 0.1  # a direction is kept if at least this share of its variance is not noise


@dataclass(frozen=True)
class PixelScan:
    """A way to cut an image into binary words.

    A word is the pixels at `offsets` (down, right), in that order, from each position `stride` apart.
    """

    offsets: tuple[tuple[int, int], ...]
    stride: tuple[int, int] = (1, 1)

    def count(self, side: int) -> int:
        """The number of words in a square image with `side` pixels along each edge."""
        return (side // self.stride[0]) * (side // self.stride[1])

    def words(self, images: ByteArray) -> ByteArray:
        """The number of each word, first pixel highest, as (rows, columns, images). Beyond the edge is blank."""
        height, width = images.shape[1:]
        offsets = np.array(self.offsets) - np.min(self.offsets, axis=0)
        reach = offsets.max(axis=0)
        before = np.where(np.array(self.stride) > 1, 0, reach // 2)  # a sliding word is centred on its position
        padded = np.pad(images.transpose(1, 2, 0), [*zip(before, reach - before, strict=True), (0, 0)])
        words = np.zeros_like(padded[: height : self.stride[0], : width : self.stride[1]], order="C")
        for down, right in offsets:
            words *= 2
            words += padded[down : down + height : self.stride[0], right : right + width : self.stride[1]]
        return words


def informative_components(recordings: NDArray, like: NDArray) -> FeatureArray:
    """Recordings as (words, repeats, reads), with the reads mixed into the directions that tell `like`'s words apart.

    Each is as large as the share of its variance that is not noise. This is linear, so it adds nothing that the readout
    could not do. It keeps the readout from learning the chance differences between the means of a few recordings.
    """
    repeats, reads = like.shape[1:]
    centre = like.mean(axis=(0, 1))
    centred = (like - centre).reshape(-1, reads)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    whitening = axes / np.sqrt(np.maximum(variances, _FAINTEST**2 * variances[-1] or 1.0))
    means = (like.mean(axis=1) - centre) @ whitening
    shares, axes = np.linalg.eigh(means.T @ means / len(means))
    if repeats > 1:  # noise alone gives the means a share of 1 / repeats
        shares = (shares * repeats - 1) / (repeats - 1)
    kept = shares >= min(_LEAST_SHARE, shares[-1])
    return ((recordings - centre) @ whitening @ (axes * shares)[:, kept]).astype(np.float32)


def image_features(
    images: ByteArray, scans: Sequence[PixelScan], pool: int, recordings: FeatureArray, rng: np.random.Generator
) -> FeatureArray:
    """Each image's readings, summed over `pool` x `pool` positions, as (images, features).

    `recordings` is (words, repeats, reads). Every word of every image draws its own repeat, as if it had been played.
    """
    _, repeats, reads = recordings.shape
    table = recordings.reshape(-1, reads)
    features = np.empty(
        (len(images), sum(scan.count(images.shape[1]) for scan in scans) // pool**2 * reads), np.float32
    )
    for first in range(0, len(images), _CHUNK):
        blocks = []
        for scan in scans:
            words = scan.words(images[first : first + _CHUNK])
            rows, columns, count = words.shape
            readings = table.take(words * np.intp(repeats) + rng.integers(repeats, size=words.shape), axis=0)
            cells = readings.reshape(rows // pool, pool, columns // pool, pool, count, reads).sum(axis=(1, 3))
            blocks.append(cells.transpose(2, 0, 1, 3).reshape(count, -1))
        features[first : first + _CHUNK] = np.hstack(blocks)
    return features
