import numpy as np
import pytest

from labrc.learning.mnist import read_mnist
from labrc.learning.patches import PixelScan, image_features, informative_components

IMAGE = np.array([[[1, 0, 1, 1], [0, 0, 1, 0], [0, 0, 0, 0], [1, 1, 1, 1]]], np.uint8)
PAIRS = PixelScan(((0, 0), (0, 1)), stride=(1, 2))


def test_words_have_their_first_pixel_highest_and_blanks_beyond_the_edge():
    assert PAIRS.words(IMAGE)[..., 0].tolist() == [[2, 3], [0, 2], [0, 0], [3, 3]]
    assert PixelScan(((0, 0), (1, -1))).words(IMAGE)[0, :, 0].tolist() == [0, 2, 3, 0]


def test_pooling_sums_the_readings_of_neighbours():
    recordings = np.array([[[0, 0]], [[1, 10]], [[2, 20]], [[3, 30]]], np.float32)
    assert image_features(IMAGE, [PAIRS], 2, recordings, np.random.default_rng(0)).tolist() == [[7, 70, 6, 60]]


def test_every_word_draws_its_own_recording():
    recordings = np.broadcast_to(np.arange(5, dtype=np.float32)[:, None], (4, 5, 1))
    features = image_features(np.zeros((300, 4, 4), np.uint8), [PAIRS], 1, recordings, np.random.default_rng(0))
    assert set(features.ravel()) == set(range(5))
    assert np.abs(np.corrcoef(features.T) - np.eye(8)).max() < 0.25


def test_distilling_keeps_what_tells_words_apart_and_drops_the_noise():
    rng = np.random.default_rng(0)
    recordings = 1e-6 * (rng.normal(size=(16, 1, 2)) @ rng.normal(size=(2, 5)) + rng.normal(0, 0.01, (16, 30, 5)))
    assert np.cov(informative_components(recordings, recordings).reshape(480, -1).T) == pytest.approx(
        np.eye(2), abs=0.01
    )
    assert not informative_components(np.ones((4, 2, 2)), np.ones((4, 1, 2))).any()


def test_mnist_is_cut_to_24_pixels_of_one_bit(dataset):
    folder = dataset("mnist")
    images, labels = read_mnist("t10k", lambda file: (folder / file.name).read_bytes(), 60_000)
    assert (images.shape, images.max(), list(labels[:3])) == ((10_000, 24, 24), 1, [7, 2, 1])
