"""Telling open, shorted and saturated terminals from healthy ones, by moving each a little way from rest."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from labrc.bench import Bench
from labrc.errors import Tripped
from labrc.findings import Finding
from labrc.response import Response
from labrc.stimulus import Stimulus
from labrc.terminal import Terminal

SHOT_SECONDS = 1.0  # a measurement is repeated for about this long
CERTAIN = 6.0  # standard errors by which a reading must follow a level
SHORT_OHMS = 20.0


def probe_levels(terminal: Terminal) -> tuple[float, float]:
    """A level below rest and one above, as far as its range allows."""
    low, high = terminal.span
    if terminal.probe is None:
        return terminal.rest + (low - terminal.rest) / 10, terminal.rest + (high - terminal.rest) / 10
    return max(terminal.rest - terminal.probe, low), min(terminal.rest + terminal.probe, high)


def meters_for(bench: Bench, name: str) -> list[str]:
    """The terminals that can be read in one shot with this one: on its route, and on its instrument's clock."""
    route, player = bench.terminals[name].route, bench.rack.player_of[bench.terminals[name].instrument]
    return [
        other
        for other, terminal in bench.terminals.items()
        if terminal.is_read and terminal.route in (None, route) and bench.rack.player_of[terminal.instrument] == player
    ]


class Prober:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self._noise: dict[str, NDArray[np.float64]] = {}
        self._followed: set[str] = set()  # the terminals whose readings have followed some level
        self._saturated: set[str] = set()

    def findings(self) -> Iterator[Finding]:
        bench, name = self.bench, ""
        try:
            for name in bench.readable:
                if name not in self._noise:
                    yield from self._at_rest(name)
            for name in bench.driven:
                low, high = probe_levels(bench.terminals[name])
                if low < high and set(meters_for(bench, name)) - self._saturated:
                    yield self._probe(name, low, high)
        except Tripped as trip:
            yield Finding(name, "problem", f"Shorted, and probing stopped here. {trip}")
            return
        for name in bench.readable:
            terminal = bench.terminals[name]
            silent = name not in self._followed | self._saturated
            if silent and bench.driven and not (terminal.is_driven or terminal.insulated or terminal.probe == 0):
                yield Finding(name, "problem", "Open: it follows no other terminal. Check its cable and amplifier.")

    def _at_rest(self, first: str) -> Iterator[Finding]:
        meters = [name for name in meters_for(self.bench, first) if name not in self._noise]
        response = self._repeat({}, meters, 1, least=4)
        for name in meters:
            unit, readings = self.bench.terminals[name].unit, response.raw[name]
            self._noise[name] = readings.std(axis=0, ddof=1)
            offset, noise = float(readings.mean()), float(self._noise[name].mean())
            if response.flags[name].any():
                self._saturated.add(name)
                text = f"Saturated at rest, at {offset:.3g} {unit}. Check its amplifier's power, offset and gain."
                yield Finding(name, "problem", text, {"offset": offset})
            else:
                text = f"At rest it reads {offset:.3g} {unit}, with {noise:.2g} {unit} rms of noise."
                yield Finding(name, "ok", text, {"offset": offset, "noise": noise})

    def _probe(self, name: str, low: float, high: float) -> Finding:
        terminal = self.bench.terminals[name]
        meters = [meter for meter in meters_for(self.bench, name) if meter not in self._saturated]
        # A tenth first, so that a short is found before it draws the full current.
        gentle = [terminal.rest + (level - terminal.rest) / 10 for level in (low, high)]
        response = self.bench.play(Stimulus({name: gentle}, read=meters))
        if flagged := self._flagged(response, meters):
            text = f"Shorted: {_span(*gentle)} is enough to saturate {flagged}. Check its cable and bond wire."
            return Finding(name, "problem", text)
        response = self._repeat({name: [low, high]}, meters, 2, least=2)
        if flagged := self._flagged(response, meters):
            return Finding(
                name, "problem", f"Saturated: {_span(low, high)} saturates {flagged}. Lower the gain or `probe`."
            )
        slopes = {meter: change / (high - low) for meter in meters if (change := self._change(response, meter))}
        self._followed.update(slopes)
        if terminal.quantity == "current" and abs(slopes.get(name, 0.0)) > 1 / SHORT_OHMS:
            text = f"Shorted: it has only {1 / abs(slopes[name]):.2g} Ω. Check its cable and contacts."
            return Finding(name, "problem", text, slopes)
        if slopes:
            meter = name if name in slopes else max(slopes, key=lambda key: abs(slopes[key]))
            text = f"Connected: {meter} follows it by {slopes[meter]:.3g} {self.bench.terminals[meter].unit}/V."
            return Finding(name, "ok", text, slopes)
        if terminal.insulated:
            return Finding(name, "ok", f"Insulated: no current flows at {_span(low, high)}.")
        text = (
            f"Open: nothing follows it at {_span(low, high)}. Check its cable, or raise `probe` if that is too little."
        )
        return Finding(name, "problem", text)

    def _repeat(self, levels: dict[str, list[float]], meters: list[str], steps: int, least: int) -> Response:
        def stimulus(repeats: int) -> Stimulus:
            tiled = {name: np.tile(values, repeats) for name, values in levels.items()}
            return Stimulus(tiled, np.zeros(steps * repeats), read=meters)

        each = self.bench.check(stimulus(2)) - self.bench.check(stimulus(1))
        return self.bench.play(stimulus(int(np.clip(SHOT_SECONDS / max(each, 1e-9), least, 64))))

    def _flagged(self, response: Response, meters: list[str]) -> str:
        flagged = [meter for meter in meters if response.flags[meter].any()]
        self._followed.update(flagged)
        return ", ".join(flagged)

    def _change(self, response: Response, meter: str) -> float:
        """By how much a reading differs between the two levels, or 0 if that may be noise."""
        changes = response.raw[meter][1::2] - response.raw[meter][::2]
        spread = np.maximum(changes.std(axis=0, ddof=1), np.sqrt(2) * self._noise[meter])
        mean = changes.mean(axis=0)
        certain = np.atleast_1d(np.where(np.abs(mean) > CERTAIN * spread / np.sqrt(len(changes)), mean, 0.0))
        return float(certain[np.argmax(np.abs(certain))])


def _span(low: float, high: float) -> str:
    return f"{low:.3g} to {high:.3g} V"
