"""The sources that drive a device, with their limits, as a model with memory is handed them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labrc.shot import MOST_VOLTS

Array = NDArray[np.float64]
Columns = Mapping[str, NDArray[Any]]
Compliance = Mapping[str, float | Array]
_STEADY = 1e-4  # V: a voltage that moves less than this within a step is taken as constant


class Sources(NamedTuple):
    """What drives each input, row by row. A positive current flows into the device."""

    levels: Columns  # of every input: volts, or amperes for a current source
    compliance: Compliance  # one number, or one for each row: amperes, or volts for a current source
    current_sources: Collection[str] = ()  # each of them has a compliance

    def limit(self, name: str) -> Array:
        """The compliance in each row; infinite if the input has none."""
        return np.full(len(self.levels[name]), self.compliance.get(name, math.inf))

    def least_limit(self) -> float:
        """The lowest compliance of any input in any row, for a quick proof that none is reached."""
        return min(
            (c if isinstance(c, float) else float(np.min(c)) for c in self.compliance.values()), default=math.inf
        )

    def as_voltage_source(self, name: str) -> tuple[Array, Array]:
        """The volts that the source tries to apply in each row, and the most amperes that it gives for them.

        To a passive two-terminal device, a current source is a voltage source that is set to its voltage compliance
        and limited to its current. So such a model needs one calculation for both kinds.
        """
        level, limit = self.levels[name], self.limit(name)
        return (np.sign(level) * limit, np.abs(level)) if name in self.current_sources else (level, limit)

    def at(self, rows: NDArray[Any]) -> Sources:
        """The same sources, in only these rows."""
        return Sources(
            {name: level[rows] for name, level in self.levels.items()},
            {name: c[rows] if isinstance(c, np.ndarray) else c for name, c in self.compliance.items()},
            self.current_sources,
        )


class Solution(NamedTuple):
    """The state of the circuit at the end of the measured rows."""

    values: Columns  # every output, and the current of every input in the model's `carries_current`
    volts: Columns  # across the inputs. A voltage source that stayed at its level may be left out

    def at(self, rows: NDArray[Any]) -> Solution:
        """The same solution, in only these rows."""
        return Solution(*({name: column[rows] for name, column in part.items()} for part in self))


def across(level: Any, limit: Any, is_current_source: Any, conductance: Any, neutral: Any = 0.0) -> Any:
    """The voltage at which a source settles on a load that takes `conductance * (V - neutral)` amperes."""
    conductance = np.maximum(conductance, 1e-30)
    forced, reach = neutral + level / conductance, limit / conductance
    return np.where(
        is_current_source, _between(forced, -limit, limit), _between(level, neutral - reach, neutral + reach)
    )


def follow(
    state: Array, seconds: float, volts_at: Callable[[Array], Array], rates_at: Callable[[Array], tuple[Array, Array]]
) -> Array:
    """The state after one step in which the voltages follow the state, as they do in compliance.

    Each element x of the state lies in [0, 1] and obeys dx/dt = gain - rate x, where `rates_at(volts_at(state))`
    gives the gain and the rate.
    """
    volts = volts_at(state)
    gain, rate = rates_at(volts)
    ended: Array = state - np.expm1(-rate * seconds) * (gain / np.maximum(rate, 1e-300) - state)
    if np.abs(volts_at(ended) - volts).max() < _STEADY:
        return ended

    from scipy.integrate import odeint

    def slope(flat: Array, _time: float) -> Array:
        now = flat.reshape(state.shape)
        gain, rate = rates_at(volts_at(_between(now, 0.0, 1.0)))
        return (gain - rate * now).ravel()

    path = odeint(slope, state.ravel(), [0.0, seconds], rtol=1e-6, atol=1e-10, mxstep=100_000)
    return np.asarray(_between(path[-1].reshape(state.shape), 0.0, 1.0))


def voltage_limits(compliance: Compliance, current_sources: Collection[str]) -> Compliance:
    """The compliance of each current source. None gives more than 1,000 V, even into an open circuit."""
    return {name: np.minimum(compliance.get(name, MOST_VOLTS), MOST_VOLTS) for name in current_sources}


def _between(value: Any, low: Any, high: Any) -> Any:
    """`np.clip`, at a third of its cost on a few numbers."""
    return np.minimum(np.maximum(value, low), high)
