"""Which electrodes of a many-electrode device are dead, leaky or shorted, from the I-V curves between them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Pair = tuple[str, str]  # the electrode that was swept, and the one that was read
_BEYOND_NOISE = 2.5  # a flat curve does not scatter by so many times the noise
_STRAIGHT = 0.04  # a curve that is within this share of its span of a straight line counts as a resistor's


@dataclass(frozen=True)
class Curve:
    """The current of one electrode against the voltage of another. Clipped readings are NaN.

    noise:   the standard deviation of one reading at rest.
    shorted: a small probe already saturated the output.
    """

    volts: Array
    amperes: Array
    noise: float
    shorted: bool = False

    @property
    def span(self) -> float:
        known = self.amperes[np.isfinite(self.amperes)]
        return float(np.ptp(known)) if len(known) else 0.0

    @property
    def responds(self) -> bool:
        if self.shorted or not len(self.amperes) or np.isnan(self.amperes).any():
            return True
        return bool(np.std(self.amperes) > _BEYOND_NOISE * self.noise + 1e-18)

    @property
    def conductance(self) -> float:
        """The size of the slope of the best straight line; NaN if too few readings are left."""
        return abs(self._line()[0])

    @property
    def is_straight(self) -> bool | None:
        """Whether the curve is straight, as a resistor's is. None if it is too weak, or too short, to tell."""
        residual = self._line()[1]
        if not (self.responds and np.isfinite(residual) and self.span * _STRAIGHT > 2 * self.noise):
            return None
        return bool(residual**2 - self.noise**2 < (_STRAIGHT * self.span / 2) ** 2)

    def _line(self) -> tuple[float, float]:
        known = np.isfinite(self.amperes)
        if len(np.unique(volts := self.volts[known])) < 5:
            return np.nan, np.nan
        line = np.polyfit(volts, self.amperes[known], 1)
        return float(line[0]), float(np.std(self.amperes[known] - np.polyval(line, volts)))


def electrodes_to_blame(faulty: Mapping[Pair, bool], least_share: float = 0.0) -> list[str]:
    """The fewest electrodes that account for the faulty pairs, each with at least this share of its own pairs faulty.

    Where several would do equally well, as for one pair alone, all of them are named.
    """
    left, blamed = dict(faulty), set[str]()
    if all(left.values()) and all(len(set(names)) > 1 for names in zip(*left, strict=True)):
        return _electrodes(left)
    while True:
        counts = {}
        for name in _electrodes(left):
            own = [is_faulty for pair, is_faulty in left.items() if name in pair]
            if any(own) and sum(own) >= least_share * len(own):
                counts[name] = sum(own)
        if not counts:
            return [name for name in _electrodes(faulty) if name in blamed]
        blamed |= {name for name, count in counts.items() if count == max(counts.values())}
        left = {pair: is_faulty for pair, is_faulty in left.items() if not blamed & set(pair)}


def screen_electrodes(curves: Mapping[Pair, Curve]) -> dict[str, str]:
    """For each electrode: "ok", "dead", "leaky", "shorted", or "untested" if all its partners are faulty.

    A dead one shows nothing in any pair. A leaky one is joined to at least half of its partners as by a resistor.
    """
    verdicts = dict.fromkeys(_electrodes(curves), "ok")

    def sound() -> dict[Pair, Curve]:
        return {pair: curve for pair, curve in curves.items() if all(verdicts[name] == "ok" for name in pair)}

    verdicts |= dict.fromkeys(electrodes_to_blame({pair: c.shorted for pair, c in sound().items()}), "shorted")
    verdicts |= dict.fromkeys(electrodes_to_blame({pair: not c.responds for pair, c in sound().items()}, 1.0), "dead")
    straight = {pair: curve.is_straight for pair, curve in sound().items() if curve.is_straight is not None}
    verdicts |= dict.fromkeys(electrodes_to_blame(straight, 0.5), "leaky")
    tested = _electrodes(sound())
    return {name: "untested" if own == "ok" and name not in tested else own for name, own in verdicts.items()}


def _electrodes(pairs: Mapping[Pair, object]) -> list[str]:
    return list(dict.fromkeys(name for pair in pairs for name in pair))
