"""Colours, given out so that one thing has the same one in every panel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

# The first six are Okabe and Ito's, which stay apart in colour blindness. Grey is kept for what is not data.
CURVES = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#6a4c9c",
    "#8c564b",
    "#a3a617",
    "#0b6e6e",
    "#e0218a",
    "#7ccf5a",
)
PLAIN, GUIDE, FLAGGED, GAP = "#1c2f4a", "#555555", "#c62828", "#d9dfe6"
VALUES = ("#440154", "#472d7b", "#3b528b", "#2c728e", "#21918c", "#28ae80", "#5ec962", "#addc30", "#fde725")  # viridis
COUNTS = ("#f6f9fd", "#7db3e0", "#0b3f80")
AROUND_A_CENTRE = ("#59a3cd", "#b0d3e8", "#fafafa", "#f4cdae", "#e49659")  # tints of the first two curves
_IN_ORDER = ("#0d0887", "#6a00a8", "#b12a90", "#e16462", "#fca636")  # plasma, without its pale end


def blend(colours: Sequence[str], share: float) -> str:
    """The colour at this share of the way through a list of them."""
    channels = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]).T
    return "#" + bytes(round(np.interp(share, np.linspace(0, 1, len(colours)), each)) for each in channels).hex()


def in_order(count: int) -> list[str]:
    """Colours that run from dark to light."""
    return [blend(_IN_ORDER, number / max(count - 1, 1)) for number in range(count)]


class Palette:
    """The colours of one picture. A thing is anything that has a name, such as a label in a legend."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}

    def plain(self, quantity: str) -> str:
        """The colour of a curve that is alone in its panel.

        Unless it is the picture's first curve, it is dark, which leaves the colours to things that need them.
        """
        return self._given.setdefault(quantity, PLAIN if self._given else CURVES[0])

    def fix(self, colours: Mapping[str, str]) -> None:
        self._given.update(colours.items())

    def colours(self, things: Sequence[Hashable]) -> dict[Hashable, str]:
        """A different colour for each of the things that share a panel. More than twelve get colours in their order."""
        things = list(dict.fromkeys(things))
        if len(things) > len(CURVES):
            return dict(zip(things, in_order(len(things)), strict=True))
        chosen: dict[Hashable, str] = {}
        for thing in sorted(things, key=lambda thing: thing not in self._given):
            if (colour := self._given.get(thing)) is None or colour in chosen.values():
                uses = Counter(self._given.values())
                colour = min((each for each in CURVES if each not in chosen.values()), key=uses.__getitem__)
                self._given.setdefault(thing, colour)
            chosen[thing] = colour
        return chosen
