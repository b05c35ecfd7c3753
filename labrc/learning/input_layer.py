"""The linear map from a recording's formants to the voltages on the inputs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labrc.learning.vowel_data import VowelRecordings

Array = NDArray[np.float64]

INPUT_LIMIT = 1.1  # V. As in the paper, training data spans +-1 V, which leaves some room for the rest


@dataclass(frozen=True)
class InputLayer:
    """Turns a vowel's formant frequencies into two input voltages for each clone: `formants @ weights + bias`."""

    weights: Array  # formants x levels, in V/Hz
    bias: Array

    def __call__(self, recordings: VowelRecordings) -> Array:
        """The input voltages as (clones, recordings, 2)."""
        levels = np.clip(recordings.formants @ self.weights + self.bias, -INPUT_LIMIT, INPUT_LIMIT)
        return levels.reshape(len(recordings), -1, 2).swapaxes(0, 1)


def fit_discriminants(training: VowelRecordings, clones: int) -> InputLayer:
    """An input layer of two linear discriminant (LDA) components for each clone, best first."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    axes = LinearDiscriminantAnalysis().fit(training.formants, training.labels).scalings_[:, : 2 * clones]
    # The sign of an axis is up to the linear algebra library, and a replay needs the same voltages.
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    components = training.formants @ axes
    low, high = components.min(axis=0), components.max(axis=0)
    return InputLayer(2 * axes / (high - low), -(high + low) / (high - low))
