"""Telling open, shorted and saturated terminals from healthy ones, by moving each a little way from rest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from labrc.bench.bench import Bench
from labrc.common.text import format_quantity
from labrc.errors import Refused, Tripped
from labrc.instrument.findings import Finding
from labrc.shot.response import Response
from labrc.shot.stimulus import Sense, Stimulus
from labrc.shot.terminal import Terminal

SHOT_SECONDS = 1.0  # a measurement is repeated for about this long
CERTAIN = 5.0  # standard errors by which a reading must follow a level
SHORT_OHMS = 20.0
CURRENT_SHARES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # of a current source's probe, tried in turn


def probe_levels(terminal: Terminal) -> tuple[float, float]:
    """The two levels with which a terminal is probed: one below rest and one above, as far as its range allows."""
    low, high = terminal.span
    if terminal.probe is None:
        return terminal.rest + (low - terminal.rest) / 10, terminal.rest + (high - terminal.rest) / 10
    return max(terminal.rest - terminal.probe, low), min(terminal.rest + terminal.probe, high)


def meters_for(bench: Bench, name: str) -> list[str]:
    """The terminals that can be read in one shot with this one: those on its route, and those on none."""
    route = bench.terminals[name].route
    return [
        other for other, terminal in bench.terminals.items() if terminal.is_read and terminal.route in (None, route)
    ]


class Prober:
    """Probes the terminals of an open bench with small levels, to find those that are open, shorted or saturated."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self._noise: dict[str, NDArray[np.float64]] = {}
        self._followed: set[str] = set()  # the terminals whose readings have followed some level
        self._saturated: set[str] = set()
        self._levels = {name: probe_levels(bench.terminals[name]) for name in bench.driven}
        self._strength: dict[str, float] = {}  # for each connected terminal, the largest slope that it causes

    def findings(self) -> Iterator[Finding]:
        """Measure each meter at rest, then probe each driven terminal, and yield what is found. A trip ends it."""
        bench, name, silent = self.bench, "", []
        try:
            for name in bench.readable:
                if name not in self._noise:
                    yield from self._at_rest(name)
            for name in bench.driven:
                if self._forces_current(name) and name in bench.readable and len(set(self._levels[name])) > 1:
                    yield self._probe_with_current(name)
                elif len(set(self._levels[name])) > 1 and self._meters(name):
                    if finding := self._probe(name):
                        yield finding
                    else:
                        silent.append(name)
            for name in silent:
                yield self._probe_again(name)
        except Tripped as trip:
            yield Finding(name, "problem", f"Shorted, and probing stopped here. {trip}")
            return
        for name in bench.readable:
            terminal = bench.terminals[name]
            excused = terminal.is_driven or terminal.insulated or terminal.probe == 0 or not bench.driven
            if not excused and name not in self._followed | self._saturated:
                yield self._open(name, [name], "it follows no other terminal", "Check its cable and amplifier.")

    def _meters(self, name: str) -> list[str]:
        return [meter for meter in meters_for(self.bench, name) if meter not in self._saturated]

    def _at_rest(self, first: str) -> Iterator[Finding]:
        meters = [name for name in meters_for(self.bench, first) if name not in self._noise]
        response = self._repeat({}, meters)
        for name in meters:
            unit, readings = self.bench.terminals[name].unit, response.raw[name]
            self._noise[name] = readings.std(axis=0, ddof=1)
            offset, noise = float(readings.mean()), float(self._noise[name].mean())
            if self._floats(name, response):
                self._saturated.add(name)  # probing it tells whether it is open
            elif response.flags[name].any():
                self._saturated.add(name)
                text = f"Saturated at rest, at {offset:.3g} {unit}. Check its amplifier's power, offset and gain."
                yield Finding(name, "problem", text, {"offset": offset})
            else:
                text = f"At rest it reads {offset:.3g} {unit}, with {noise:.2g} {unit} rms of noise."
                yield Finding(name, "ok", text, {"offset": offset, "noise": noise})

    def _probe(self, name: str) -> Finding | None:
        """Move a terminal between its probe levels, and judge the readings. Returns None if no reading follows it."""
        terminal, meters = self.bench.terminals[name], self._meters(name)
        levels = self._levels[name]
        # A tenth first, so that a short is found before it draws the full current.
        gentle = [terminal.rest + (level - terminal.rest) / 10 for level in levels]
        if flagged := self._flagged(self.bench.play(Stimulus({name: gentle}, read=meters)), meters):
            text = (
                f"Shorted: {self._span(name, gentle)} is enough to saturate {flagged}. Check its cable and bond wire."
            )
            return Finding(name, "problem", text)
        response = self._repeat({name: levels}, meters)
        if flagged := self._flagged(response, meters):
            text = f"Saturated: {self._span(name)} saturates {flagged}. Lower the gain, or `probe`."
            return Finding(name, "problem", text)
        return self._connected(name, response, meters)

    def _probe_with_current(self, name: str) -> Finding:
        """Probe a terminal that forces a current.

        The current rises tenfold at a time, and stops well short of taking a healthy device to the compliance.
        """
        terminal, whole = self.bench.terminals[name], self._levels[name]
        limit, sound = terminal.compliance or np.inf, False
        for share in CURRENT_SHARES:
            low, high = (terminal.rest + (level - terminal.rest) * share for level in whole)
            response = self.bench.play(Stimulus({name: (low, high)}, read=name))
            if response.flags[name].any():
                break
            sound, self._levels[name] = True, (low, high)
            if np.abs(response[name]).max() > limit / 20:
                break
        if not sound:
            evidence = f"even {self._span(name, (low, high))} takes it to its compliance of {limit:g} V"
            if not self._floats(name, response):
                return Finding(name, "problem", "Saturated at its smallest current. Check its meter's range and gain.")
            if terminal.insulated:
                return Finding(name, "ok", f"Insulated: {evidence}.")
            return Finding(name, "problem", f"Open: {evidence}. Check its cable, or lower `probe` for this device.")
        self._saturated.discard(name)
        meters = self._meters(name)
        response = self._repeat({name: self._levels[name]}, meters)
        if flagged := self._flagged(response, [meter for meter in meters if meter != name]):
            return Finding(
                name, "problem", f"Saturated: {self._span(name)} saturates {flagged}. Lower the gain, or `probe`."
            )
        ohms = abs(self._change(response, name)) / float(np.ptp(self._levels[name]))
        if ohms >= SHORT_OHMS and (finding := self._connected(name, response, meters)):
            return finding
        evidence = f"it has only {ohms:.2g} Ω" if ohms else f"its voltage does not follow {self._span(name)}"
        remedy = "Check its cable and contacts" + ("." if ohms else ", or raise `probe` if that is too little.")
        return Finding(name, "problem", f"Shorted: {evidence}. {remedy}")

    def _probe_again(self, name: str) -> Finding:
        """Take a closer look at a terminal that no reading has followed, before calling it open.

        Where possible, it is tried with an automatic range, and then with a bias on another electrode. An electrode far
        from the output passes too little current to see, but still gates the current of a near one.
        """
        terminals, meters = self.bench.terminals, self._meters(name)
        levels = self._levels[name]
        if terminals[name].insulated:
            return Finding(name, "ok", f"Insulated: no current flows at {self._span(name)}.")
        if name in meters and terminals[name].compliance and not terminals[name].meter:
            with suppress(Refused):  # the range that holds its compliance is too coarse for a cell that is not formed
                response = self._repeat({name: levels}, [name], sense={name: Sense(range=0)})
                if not self._flagged(response, [name]) and (finding := self._connected(name, response, [name])):
                    text = (
                        f"It barely conducts, by {self._strength.pop(name):.2g} A/V. So does a cell that is not "
                        "formed, but an open cable may leak as much."
                    )
                    return replace(finding, verdict="note", text=text)
        peers = [key for key in self._strength if terminals[key].route is None and self._meters(key) == meters]
        if peers:
            helper = max(peers, key=self._strength.__getitem__)
            for bias in self._levels[helper]:
                response = self._repeat({name: levels, helper: (bias, bias)}, meters, patience=4)
                if not self._flagged(response, meters) and (finding := self._connected(name, response, meters)):
                    return finding
        remedy = "Check its cable, or raise `probe` if that is too little for this device."
        if leaky := [key for key in self._strength if terminals[key].insulated]:
            remedy = f"The insulated {leaky[0]} conducts, so their two cables may be crossed."
        return self._open(name, meters, f"nothing follows it at {self._span(name)}", remedy)

    def _connected(self, name: str, response: Response, meters: list[str]) -> Finding | None:
        terminals = self.bench.terminals
        swing = float(np.ptp(self._levels[name]))
        slopes = {meter: change / swing for meter in meters if (change := self._change(response, meter))}
        if not slopes:
            return None
        self._followed.update(slopes)
        if terminals[name].quantity == "current" and abs(slopes.get(name, 0.0)) > 1 / SHORT_OHMS:
            text = f"Shorted: it has only {1 / abs(slopes[name]):.2g} Ω. Check its cable and contacts."
            return Finding(name, "problem", text, slopes)
        meter = name if name in slopes else max(slopes, key=lambda key: abs(slopes[key]))
        self._strength[name] = abs(slopes[meter])
        unit = f"{terminals[meter].unit}/{terminals[name].level_unit}"
        text = f"Connected: {meter} follows it by {slopes[meter]:.3g} {unit}."
        return Finding(name, "ok", text, slopes)

    def _open(self, name: str, meters: list[str], evidence: str, remedy: str) -> Finding:
        """The finding for a terminal that seems open: a problem if a current is read, and otherwise only a note.

        A healthy contact passes a current, but a voltage may sit behind a threshold.
        """
        if any(self.bench.terminals[meter].quantity == "current" for meter in meters):
            return Finding(name, "problem", f"Open: {evidence}. {remedy}")
        return Finding(name, "note", f"Open, or below a threshold: {evidence}.")

    def _repeat(
        self,
        pairs: Mapping[str, tuple[float, float]],
        meters: list[str],
        patience: int = 1,
        sense: Mapping[str, Sense] | None = None,
    ) -> Response:
        """Play a shot that alternates between two steps, for about `patience` times `SHOT_SECONDS`.

        If `max_away` forbids that, it takes half of that time, which leaves room for ramps and a slow instrument.
        """

        def stimulus(repeats: int) -> Stimulus:
            levels = {name: np.tile(pair, repeats) for name, pair in pairs.items()}
            return Stimulus(levels, np.zeros(2 * repeats), read=meters, sense=sense or {})

        each = max(self.bench.check(stimulus(2)) - self.bench.check(stimulus(1)), 1e-9)
        repeats = patience * int(np.clip(SHOT_SECONDS / each, 3, 64))
        try:
            self.bench.check(stimulus(repeats))
        except Refused:
            max_away = min((self.bench.terminals[name].max_away or np.inf for name in pairs), default=np.inf)
            repeats = int(np.clip(max_away / 2 / each, 3, repeats))
        return self.bench.play(stimulus(repeats))

    def _flagged(self, response: Response, meters: list[str]) -> str:
        flagged = [meter for meter in meters if response.flags[meter].any() and not self._floats(meter, response)]
        self._followed.update(flagged)
        return ", ".join(flagged)

    def _change(self, response: Response, meter: str) -> float:
        """By how much a reading differs between the two levels, or 0 if that may be noise."""
        changes = response.raw[meter][1::2] - response.raw[meter][::2]
        spread = np.maximum(changes.std(axis=0, ddof=1), np.sqrt(2) * self._noise[meter])
        mean = changes.mean(axis=0)
        certain = np.atleast_1d(np.where(np.abs(mean) > CERTAIN * spread / np.sqrt(len(changes)), mean, 0.0))
        return float(certain[np.argmax(np.abs(certain))])

    def _forces_current(self, name: str) -> bool:
        return self.bench.terminals[name].is_driven and self.bench.terminals[name].force == "current"

    def _floats(self, name: str, response: Response) -> bool:
        """Whether it is a current source at its compliance. That shows a high resistance, and never a short."""
        return self._forces_current(name) and bool(response.in_compliance[name].any())

    def _span(self, name: str, levels: Sequence[float] | None = None) -> str:
        low, high = levels or self._levels[name]
        if self._forces_current(name):
            return " to ".join(format_quantity(float(level), "A", 3) for level in (low, high))
        return f"{low:.3g} to {high:.3g} V"
