"""Whether a device beats its control by more than the sampling error."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

CHANCE_OF_FALSE_CREDIT = 0.025  # for a device that is exactly as good as its control


def is_better(right: NDArray[np.bool_], other_right: NDArray[np.bool_]) -> bool:
    """Whether one classifier beats another on the same examples by more than chance gives one time in forty.

    It is McNemar's mid-p test, which counts only the examples on which they differ.
    """
    from scipy.special import bdtr

    wins, losses = np.count_nonzero(right & ~other_right), np.count_nonzero(~right & other_right)
    at_most, fewer = (bdtr(count, wins + losses, 0.5) if count >= 0 else 0.0 for count in (losses, losses - 1))
    return bool(wins > losses and (at_most + fewer) / 2 < CHANCE_OF_FALSE_CREDIT)


def scores_higher(scores: NDArray[np.floating], other_scores: NDArray[np.floating]) -> bool:
    """Whether these scores beat the others by more than chance gives one time in forty.

    Each has one number for each independent trial. It is Student's paired t test, one-sided.

    Pass errors with a minus sign. With a score that is NaN, or fewer than two trials, the answer is no.
    """
    from scipy.special import stdtrit

    gains = np.asarray(scores, float) - other_scores
    if len(gains) < 2 or not np.isfinite(gains).all():
        return False
    standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(gains.mean() > stdtrit(len(gains) - 1, 1 - CHANCE_OF_FALSE_CREDIT) * standard_error)
