"""The sample rates that a set of channels has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from labrc_drivers.daq.cards import Card

# A device raises a rate to the next that it has. One that it has must not be taken for more, through rounding.
ROUNDING = 1e-10
SLOWEST = 0.1  # samples a second

RoundUp = Callable[[float], float | None]  # to the next rate that the inputs have; None beyond their fastest


def from_data_sheets(cards: Sequence[Card]) -> RoundUp:
    """A function that rounds a rate up to the next one that these cards have, by their data sheets.

    A delta-sigma module gives the clock of any task that it is in.
    """

    def round_up(rate: float) -> float | None:
        if lists := [card.rates for card in cards if card.rates]:
            common = [own for own in lists[0] if all(own in others for others in lists)]
            return next((float(own) for own in common if own >= rate), None)
        timebase = next((card.timebase for card in cards if card.timebase), None)
        if timebase is None:
            return rate
        return timebase / divisor if (divisor := math.floor(timebase / rate)) else None

    return round_up


def nearest(rate: float, fastest: float, round_up: RoundUp) -> float | None:
    """The rate nearest to this one, by ratio, that the channels have and that is no more than `fastest`."""
    rate = max(min(rate, fastest), SLOWEST)

    def allowed(asked: float) -> float | None:
        found = round_up(asked)
        return found if found is not None and found <= fastest * (1 + 1e-9) else None

    above = allowed(asked := rate * (1 - ROUNDING))
    if above == asked:  # nothing is known of its rates
        return rate
    if above is not None and above <= rate * (1 + ROUNDING):
        return above
    # Only rounding up can be asked for, so the next rate below is found by halving.
    below, low, high = None, SLOWEST, asked
    while high > low * (1 + ROUNDING):
        if (found := allowed(middle := math.sqrt(low * high))) is not None and found < rate:
            below, low = found, max(middle, found)
        else:
            high = middle
    return min(filter(None, (below, above)), key=lambda found: abs(math.log(found / rate)), default=None)
