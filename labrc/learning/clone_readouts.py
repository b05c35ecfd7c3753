"""Linear readouts behind clones: copies of one device, each at its own control voltages.

Features are shaped (clones, recordings, outputs).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labrc.errors import LabrcError
from labrc.learning.readout import Readout, fit_logistic, fit_ridge

Array = NDArray[np.float64]
Labelled = tuple[Array, NDArray[np.intp]]

PENALTIES = (1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6)
TOLERANCE = 5e-4  # a closer fit takes several times as long, and classifies alike
MOST_CLIPPED = 0.02  # of an output's readings. Beyond it, the readout would learn the amplifier and not the device
ALL_OUTPUTS_CLIP = "Every output clips. Check the sample for a short, or use less sensitive IV converters."


@dataclass(frozen=True)
class CloneReadouts:
    """A readout for the first clone, one for the first two, and so on: one measurement gives the whole curve."""

    readouts: tuple[Readout, ...]
    used: NDArray[np.bool_]  # clones x outputs

    @classmethod
    def fit(cls, training: Labelled, validation: Labelled, clipped: NDArray[np.bool_] | None = None) -> CloneReadouts:
        """Train the readouts. The validation part only picks the penalty, and `clipped` flags training features."""
        clones, _, outputs = training[0].shape
        used = np.ones((clones, outputs), bool) if clipped is None else clipped.mean(axis=1) <= MOST_CLIPPED
        if not used.any():
            raise LabrcError(ALL_OUTPUTS_CLIP)
        readouts = (
            fit_logistic(
                _side_by_side(training[0], used[:count]),
                training[1],
                penalty=PENALTIES,
                tolerance=TOLERANCE,
                validation=(_side_by_side(validation[0], used[:count]), validation[1]),
            )
            for count in range(1, clones + 1)
        )
        return cls(tuple(readouts), used)

    @classmethod
    def only(cls, readout: Readout, clones: int) -> CloneReadouts:
        """Hold a single readout that was trained together with all the clones, so that there is none for fewer."""
        return cls((readout,), np.ones((clones, len(readout.weights) // clones), bool))

    def classify(self, features: Array) -> NDArray[np.intp]:
        """The labels that each readout gives, as (readouts, recordings). The last is of all the clones."""
        pairs = enumerate(self.readouts, len(self.used) - len(self.readouts) + 1)
        return np.array([readout.classify(_side_by_side(features, self.used[:count])) for count, readout in pairs])


def _side_by_side(features: Array, used: NDArray[np.bool_]) -> Array:
    """The features of the clones that `used` covers, as one row for each recording. Unused outputs read 0."""
    return np.hstack(list(np.where(used[:, None], features[: len(used)], 0.0)))


def lost_input_share(levels: Array, currents: Array) -> float:
    """The share of the inputs' variance that no linear readout gets back from the outputs that never clipped (NaN).

    It needs no labels, so a few dozen points tell a good control setting from a bad one. An accuracy needs thousands.
    """
    whole = currents[:, np.isfinite(currents).all(axis=0)]
    if not whole.size:
        return 1.0
    missed = fit_ridge(whole, levels, penalty=1e-9).scores(whole) - levels
    return float(np.mean(missed.var(axis=0) / levels.var(axis=0)))
