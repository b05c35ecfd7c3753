"""How much the outputs of a device repeat each other."""

from __future__ import annotations

import numpy as np
import pandas

from labrc.learning.margins import Array


def output_correlations(readings: Array) -> Array:
    """Pearson's coefficient between the columns of (points, outputs), over the points that are finite in both."""
    return pandas.DataFrame(readings).corr().to_numpy()


def most_redundant_outputs(readings: Array, count: int) -> list[int]:
    """Outputs that could become controls at least loss, best first.

    Each is one of the two that correlate most among those left, as the paper chose its own. Of the two it is the one
    with more current, which is better joined to the network and so tunes it more.
    """
    alike = np.nan_to_num(np.abs(output_correlations(readings)), nan=-1.0)
    np.fill_diagonal(alike, -2.0)
    strength, chosen = np.nansum(readings**2, axis=0), []
    for _ in range(min(count, len(alike) - 1)):
        pair = np.unravel_index(np.argmax(alike), alike.shape)
        chosen.append(int(max(pair, key=lambda output: strength[output])))
        alike[chosen[-1]] = alike[:, chosen[-1]] = -2.0
    return chosen
