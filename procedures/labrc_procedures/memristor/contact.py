"""Telling an open and a short from a device that merely does not respond."""

from __future__ import annotations

import numpy as np

from labrc import Bench, Sense, Stimulus, analysis

REASONS = {
    "open": "A small sweep after the last pulse found no current. Check the probes and the cables.",
    "short": "A small sweep after the last pulse found a short. Check that the probes do not touch.",
}
_POINTS = 16


class ContactProbe:
    """A test for an open or a short: a sweep from rest to the read voltage, on an automatic range if there is one.

    Reads at one voltage could not tell an open from a meter's offset, nor a short from a read that is in compliance.
    """

    def __init__(self, bench: Bench, driven: str, read: str, volts: float, compliance: float | None) -> None:
        self._bench, self._driven, self._read = bench, driven, read
        sense = Sense(range=0.0 if bench.terminals[read].compliance else None, compliance=compliance)
        levels = np.linspace(bench.terminals[driven].rest, volts, _POINTS)
        self.stimulus = Stimulus({driven: levels}, 0.0, read, sense={read: sense})

    def fault(self) -> str:
        """Play the sweep, and return "open" or "short", or an empty string if it finds neither."""
        found, read = self._bench.play(self.stimulus), self._read
        return analysis.contact_verdict(self.stimulus[self._driven], found.raw[read], found.in_compliance[read])
